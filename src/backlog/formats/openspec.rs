//! An OpenSpec change's `tasks.md`: every box is a story, and the last is also judged by the change's scenarios.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::outline::Outline;
use super::{Related, is_markdown, links};
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::diagnostic::Diagnostic;
use crate::base::files;
use crate::base::markdown::{self, Line, LineKind, plain_label};

static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\**([0-9]+(?:\.[0-9]+[a-z]?)+|[0-9]+[a-z](?:\.[0-9]+)+|[0-9]+\.)[.:*]*\s+(.+)$")
        .expect("the pattern is valid")
});

pub fn related(path: &Path) -> Related {
    let mut specs = files::walk(&path.with_file_name("specs"), 1000);
    specs.retain(|file| is_markdown(file));
    let mut related = Related::beside(path).with_inputs(specs);
    related.documents.extend(related.inputs.keys().cloned());
    related
}

pub fn read(markdown: &str, related: &Related, faults: &mut Vec<Diagnostic>) -> Backlog {
    // OpenSpec counts the boxes in code too, and would otherwise never call the change complete.
    let with_boxes = |line: Line<'_>| line.is_code() && line.checkbox().is_some();
    let lines = markdown::lines(markdown).into_iter();
    let lines =
        lines.map(
            |line| if with_boxes(line) { Line { kind: LineKind::Item(line.content), ..line } } else { line },
        );
    let outline = Outline::of_lines(markdown, lines);
    let mut backlog = related.backlog();
    for (task, place) in outline.tasks.iter().zip(1..) {
        let text = task.text();
        let (id, key, title) = match NUMBERED.captures(&text).map(|found| found.extract().1) {
            Some([number, title]) => (number.trim_end_matches('.').to_owned(), number, title),
            None => (format!("#{place}"), &*text, &*text),
        };
        let title = if title.is_empty() { &id } else { title };
        let (story, place) = outline.story(task, "[x]");
        let criteria = vec![Criterion::new(title)];
        backlog.push(
            Story { title: title.to_owned(), id: id.into(), key: key.into(), criteria, ..story },
            place,
        );
    }
    links::resolve(&mut backlog);
    outline.name_strays(&mut backlog);
    match backlog.stories.last_mut() {
        Some(last) => {
            last.criteria.extend(related.inputs.values().flat_map(|spec| scenarios(spec)).map(Criterion::new))
        }
        None => faults.push(Diagnostic::new(
            0..0,
            "this OpenSpec change has no tasks",
            "write each as `- [ ] 1.1 Add the model`",
        )),
    }
    backlog
}

/// Each scenario of a spec on one line, with the name of its requirement. Those of a removed requirement are left out.
fn scenarios(spec: &str) -> Vec<String> {
    let mut scenarios: Vec<String> = Vec::new();
    let mut requirement = "";
    let [mut is_removed, mut is_in_scenario] = [false; 2];
    for line in markdown::lines(spec) {
        let name = |title| str::split_once(title, ':').map_or(title, |(_, name)| name.trim());
        match line.kind {
            LineKind::Heading { level: ..=2, title } => {
                (is_removed, is_in_scenario) = (plain_label(title).starts_with("removed"), false)
            }
            LineKind::Heading { level: 3, title } => (requirement, is_in_scenario) = (name(title), false),
            LineKind::Heading { title, .. } => {
                is_in_scenario = !is_removed;
                if is_in_scenario {
                    scenarios.push(format!("{requirement}, scenario “{}”:", name(title)));
                }
            }
            LineKind::Blank => {}
            _ => {
                if is_in_scenario && let Some(scenario) = scenarios.last_mut() {
                    scenario.extend([" ", &line.words().replace("**", "")]);
                }
            }
        }
    }
    scenarios
}
