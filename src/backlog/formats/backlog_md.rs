//! Backlog.md's `tasks` folder: a story is a Markdown file with front matter, and its boxes are ticked with it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::outline::{self, BoxedTask, Outline};
use super::{Related, file_name, folder, links};
use crate::backlog::document::{Marker, Place, Template, Words};
use crate::backlog::prd::dialect::{priority_rank, same};
use crate::backlog::status::{Status, reason_to_skip};
use crate::backlog::{Backlog, Criterion, Story, StoryId};
use crate::base::diagnostic::Diagnostic;
use crate::base::markdown::{self, Line, plain_label};
use crate::base::{encoding, files, yaml};

const CRITERIA: &[&str] = &["acceptance criteria", "definition of done"];

pub fn related(tasks: &Path) -> Related {
    let id = |file| id_in_name(&file_name(file)).to_lowercase();
    let mut completed: Vec<_> = folder::files_of(&tasks.with_file_name("completed")).collect();
    let inputs = Related::default().with_inputs(config_file(tasks));
    // The archive also holds tasks that were given up, so an archived task is finished only if its status says so.
    let config = StatusNames::read(inputs.inputs.values().next().map_or("", String::as_str));
    let is_done = |file: &PathBuf| {
        let text = files::read_text(file).unwrap_or_default();
        Keys::new(&text, &markdown::lines(&text))
            .get("status")
            .is_some_and(|word| config.status(&word) == Status::Done)
    };
    completed.extend(folder::files_of(&tasks.with_file_name("archive").join("tasks")).filter(is_done));
    let folders = files::entries(tasks).into_iter().filter(|path| path.is_dir());
    Related {
        name: "backlog".to_owned(),
        finished: completed.iter().map(|file| id(file)).collect(),
        folders: folders.map(|path| file_name(&path)).collect(),
        ..inputs
    }
}

/// The first of the config files that Backlog.md looks for.
fn config_file(tasks: &Path) -> Option<PathBuf> {
    let names = ["config.yml", "config.yaml", "../backlog.config.yml"];
    names.iter().map(|name| files::resolved(&tasks.with_file_name(name))).find(|path| path.exists())
}

fn id_in_name(name: &str) -> &str {
    name.split(' ').next().unwrap_or(name).trim_end_matches(".md")
}

/// The top-level keys of some YAML, each parsed alone. Backlog.md accepts lines that YAML does not, such as
/// `assignee: @me`, and such a line must not make the other keys unreadable.
struct Keys<'a> {
    text: &'a str,
    /// Each key, with where its value is.
    values: Vec<(&'a str, Range<usize>)>,
}

impl<'a> Keys<'a> {
    fn new(text: &'a str, lines: &[Line<'a>]) -> Self {
        let mut values: Vec<(&str, Range<usize>)> = Vec::new();
        for line in lines.iter().filter(|line| !line.text.is_empty() && !line.text.starts_with('#')) {
            match line.text.split_once(':').filter(|_| line.text.starts_with(char::is_alphabetic)) {
                Some((key, value)) => values.push((key.trim(), line.end() - value.len()..line.end())),
                None => {
                    if let Some((_, value)) = values.last_mut() {
                        value.end = line.end();
                    }
                }
            }
        }
        Self { text, values }
    }

    fn span(&self, key: &str) -> Option<Range<usize>> {
        self.values.iter().find(|(name, _)| same(name, key)).map(|(_, span)| span.clone())
    }

    fn list(&self, key: &str) -> Vec<String> {
        let written = markdown::plain_spaces(self.span(key).map_or("", |span| &self.text[span]));
        let scalar = |value: &Yaml| match value {
            Yaml::String(text) | Yaml::Real(text) => Some(text.trim().to_owned()),
            other => other.as_i64().map(|number| number.to_string()),
        };
        match &yaml::parse(&format!("key:{written}"))["key"] {
            Yaml::BadValue => vec![written.trim().to_owned()],
            Yaml::Array(items) => items.iter().filter_map(scalar).collect(),
            value => Vec::from_iter(scalar(value)),
        }
    }

    fn get(&self, key: &str) -> Option<String> {
        self.list(key).into_iter().find(|text| !text.is_empty())
    }
}

/// The project's own words for an open task and a done one, and the prefix of its ids.
struct StatusNames {
    open: String,
    done: String,
    prefix: String,
}

impl StatusNames {
    fn read(yaml: &str) -> Self {
        let keys = Keys::new(yaml, &markdown::lines(yaml));
        let statuses = keys.list("statuses");
        let last =
            statuses.iter().rfind(|word| Status::of(word) != Status::Skipped).filter(|_| statuses.len() > 1);
        let done = statuses.iter().find(|word| Status::of(word) == Status::Done).or(last);
        Self {
            open: keys.get("default_status").or(statuses.first().cloned()).unwrap_or("To Do".to_owned()),
            done: done.map_or("Done", |word| word).to_owned(),
            prefix: keys.get("task_prefix").unwrap_or("task".to_owned()),
        }
    }

    fn status(&self, word: &str) -> Status {
        if same(word, &self.done) {
            Status::Done
        } else if same(word, &self.open) {
            Status::NotBegun
        } else {
            Status::of(word)
        }
    }

    /// A bare number stands for the id with the prefix.
    fn full_id(&self, id: &str) -> String {
        if id.starts_with(|c: char| c.is_ascii_digit()) {
            format!("{}-{id}", self.prefix)
        } else {
            id.to_owned()
        }
    }
}

pub fn read(text: &str, related: &Related, faults: &mut Vec<Diagnostic>) -> Backlog {
    let config = StatusNames::read(related.inputs.values().next().map_or("", String::as_str));
    let mut backlog = Backlog { has_dependencies: true, ..related.backlog() };
    let mut children: HashMap<Vec<u64>, Vec<_>> = HashMap::new();
    let mut ranks = Vec::new();
    for file in folder::files(text) {
        let lines = markdown::lines(&text[file.span.clone()]).into_iter();
        let lines: Vec<Line> =
            lines.map(|line| Line { offset: file.span.start + line.offset, ..line }).collect();
        let mut rules =
            lines.iter().enumerate().filter(|(_, line)| line.text == "---").map(|(place, _)| place);
        let first = rules.next().filter(|first| lines[..*first].iter().all(|line| line.text.is_empty()));
        let Some((first, last)) = first.zip(rules.next()) else {
            if !file.name.eq_ignore_ascii_case("readme.md") {
                backlog.notice("These files are not run, because they have no front matter", file.name);
            }
            continue;
        };
        let keys = Keys::new(text, &lines[first + 1..last]);
        let outline = Outline::of_lines(text, lines[last + 1..].iter().copied());
        let id = config.full_id(&keys.get("id").unwrap_or_else(|| id_in_name(file.name).to_owned()));
        let word = keys.get("status").unwrap_or(config.open.clone());
        let status = config.status(&word);
        let boxes = criteria(&outline, &lines);
        let story = Story {
            key: id.to_lowercase().into(),
            title: keys.get("title").unwrap_or_else(|| file.name.trim_end_matches(".md").to_owned()),
            description: description(&outline),
            criteria: boxes.iter().map(|task| criterion(task)).collect(),
            blocked_by: keys.list("dependencies").iter().map(|id| config.full_id(id).into()).collect(),
            done: status == Status::Done,
            human: matches!(status, Status::Held | Status::Unknown),
            skip: reason_to_skip(&word),
            source: text[file.span.clone()].to_owned(),
            id: id.into(),
            ..Story::default()
        };
        if story.human {
            backlog.notice_if_unknown(&story.id, &word);
        }
        if let Some(parent) = keys.get("parent_task_id").filter(|_| story.skip.is_none()) {
            children.entry(numbers(&parent)).or_default().push(story.id.clone());
        }
        // Somebody may be at work on a task that has been started, so such a task comes after the others.
        let priority =
            keys.get("priority").and_then(|word| priority_rank(&word)).map_or(u32::MAX, |rank| rank as u32);
        ranks.push((status != Status::NotBegun, priority, numbers(&story.id), backlog.stories.len()));

        let mut place =
            place(&keys, &config, story.done, lines[last - 1].end(), encoding::line_ending(&story.source));
        let following = boxes
            .iter()
            .zip(1..)
            .map(|(task, nth)| outline::marker(text, &task.checkbox, "[x]").following(nth, story.done));
        place.markers.extend(following);
        Outline::push(&mut backlog, story, Place { span: file.span, ..place }, boxes);
    }
    ranks.sort_unstable();
    for ((.., place), rank) in ranks.iter().zip(0..) {
        backlog.stories[*place].priority = Some(f64::from(rank));
    }
    link(&mut backlog.stories, related, children);
    links::resolve(&mut backlog);
    for name in &related.folders {
        backlog.notice("These folders are not read, as in Backlog.md", name);
    }
    if backlog.stories.is_empty() {
        faults.push(Diagnostic::new(
            0..0,
            "this folder has no task files",
            "name Backlog.md's `tasks` folder, or a PRD's file",
        ));
    }
    backlog
}

/// The numbers in an id, such as `[4, 1]` for `task-004.1`. Ids are compared by these, since a project can change their
/// padding and prefix.
fn numbers(id: &str) -> Vec<u64> {
    id.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// Makes a parent wait for its children, and drops the blockers that have been moved to `completed`.
fn link(stories: &mut [Story], related: &Related, mut children: HashMap<Vec<u64>, Vec<StoryId>>) {
    let numbered = stories.iter().rev().map(|story| (numbers(&story.id), story.id.clone()));
    let ids: HashMap<_, _> = numbered.filter(|(numbers, _)| !numbers.is_empty()).collect();
    let finished: HashSet<_> = related.finished.iter().map(|id| numbers(id)).collect();
    for story in stories {
        let known = |name: StoryId| match ids.get(&numbers(&name)) {
            Some(id) => Some(id.clone()),
            None => (!finished.contains(&numbers(&name))).then_some(name),
        };
        let named = std::mem::take(&mut story.blocked_by).into_iter().filter_map(known);
        story.blocked_by = named.chain(children.remove(&numbers(&story.id)).unwrap_or_default()).collect();
    }
}

fn description(outline: &Outline) -> String {
    let sections =
        outline.sections.iter().filter(|section| ["", "description"].contains(&&*plain_label(section.title)));
    outline::joined(
        sections.flat_map(|section| &section.intro).filter(|line| !line.content.starts_with("<!--")),
    )
}

/// The boxes between Backlog.md's `AC` or `DOD` comments, or under a heading for criteria, which is all that older
/// files have.
fn criteria<'a>(outline: &'a Outline, lines: &[Line]) -> Vec<&'a BoxedTask<'a>> {
    let offsets = |edge: &str| -> Vec<usize> {
        let is_edge =
            |line: &&Line| ["AC", "DOD"].iter().any(|list| line.content == format!("<!-- {list}:{edge} -->"));
        lines.iter().filter(|line| line.is_code()).filter(is_edge).map(|line| line.offset).collect()
    };
    let lists: Vec<_> = offsets("BEGIN").into_iter().zip(offsets("END")).collect();
    let is_criterion = |task: &&BoxedTask| {
        let is_listed = |section: usize| {
            CRITERIA.iter().any(|name| plain_label(outline.sections[section].title).starts_with(name))
        };
        lists.iter().any(|(begin, end)| (*begin..*end).contains(&task.line.offset))
            || outline.enclosing(task.section).any(is_listed)
    };
    outline.tasks.iter().filter(|task| !task.checkbox.text.is_empty()).filter(is_criterion).collect()
}

/// The box as a criterion, without the `#1` that Backlog.md numbers it by.
fn criterion(task: &BoxedTask) -> Criterion {
    let text = task.text();
    let rest = text.strip_prefix('#').map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    Criterion::new(rest.filter(|rest| rest.starts_with(char::is_whitespace)).map_or(&*text, str::trim))
}

/// The place of a task's status marker. If the task has no status, one will be added at `end`, the end of its front
/// matter.
fn place(keys: &Keys, config: &StatusNames, is_done: bool, end: usize, line_ending: &str) -> Place {
    // A marker starts at the colon, so that an empty value has a place too.
    let yaml = |word: &str| {
        let is_plain = word.chars().all(|c| c.is_alphanumeric() || c == ' ');
        if is_plain { format!(": {word}") } else { format!(": {}", serde_json::Value::from(word)) }
    };
    let [done, open] = [&config.done, &config.open].map(|word| yaml(word));
    let Some(span) = keys.span("status").map(|value| value.start - 1..value.end) else {
        let template =
            Some(Template { name: "status", lead: "status".to_owned(), words: Words::new(done, open) });
        return Place { append_at: end, separator: line_ending.to_owned(), template, ..Place::default() };
    };
    let written = &keys.text[span.clone()];
    let words = if is_done { Words::new(written, open) } else { Words::new(done, written) };
    Place { markers: vec![Marker::new("status", span, is_done, words)], ..Place::default() }
}

#[test]
fn the_config_beside_the_tasks_comes_before_the_projects() {
    let project = tempfile::tempdir().unwrap();
    let beside = files::resolved(project.path()).join("backlog/config.yaml");
    for path in [&beside, &project.path().join("backlog.config.yml"), &beside.with_file_name("tasks/a.md")] {
        files::store(path, b"").unwrap();
    }
    assert_eq!(config_file(&beside.with_file_name("tasks")), Some(beside));
}
