//! A plan's HANDOFF.md: its phases are the stories, and the rest is notes for whoever carries on.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::outline::{BoxedTask, Outline};
use crate::backlog::document::Document;
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::diagnostic::Diagnostic;
use crate::base::markdown::{self, Line};
use crate::base::{encoding, files, text};

const TASKS: &str = "## Tasks";
const COMMIT: &str = "- Commit: ";
const CRITERION: &str = "- Done when: ";
const LAST_UPDATE: &str = "Last update: ";
const CURRENT_PHASE: &str = "Working on: ";
const NEXT_STEP: &str = "Next step: ";

#[derive(Clone, Debug)]
pub struct Phase {
    pub title: String,
    pub commit_message: String,
    pub criteria: Vec<String>,
}

/// The text of a new handoff file. A loop under the Stop hook has no phases.
pub fn new_handoff(title: &str, findings: &[String], phases: &[Phase]) -> String {
    let findings: String = findings.iter().map(|finding| format!("- Found: {}\n", inline(finding))).collect();
    let study = if findings.is_empty() { findings } else { format!("## Study of the code\n\n{findings}\n") };
    let mut tasks = String::new();
    for (phase, number) in phases.iter().zip(1..) {
        tasks += &format!("- [ ] {}\n", phase_title(phase, number));
        let criteria = phase.criteria.iter().map(|criterion| (CRITERION, criterion));
        for (label, value) in [(COMMIT, &phase.commit_message)].into_iter().chain(criteria) {
            let value = inline(value);
            if !value.is_empty() {
                tasks += &format!("  {label}{value}\n");
            }
        }
    }
    let [updated, current, next] = match phases.first() {
        Some(first) => status_lines(&format!("phase 1 of {}", phases.len()), &phase_title(first, 1)),
        None => {
            tasks += "None listed yet.\n";
            status_lines("the task as a whole", "List the tasks above, then start on the first.")
        }
    }
    .map(|(label, value)| format!("{label}{value}"));
    format!(
        "# Handoff: {}\n\n{updated}\n\n{TASKS}\n\n{tasks}\n## Current phase\n\n{current}\n\n\
         {study}## Decisions\n\nNone yet.\n\n## Issues found\n\nNone yet.\n\n## What to do next\n\n{next}\n",
        inline(title)
    )
}

/// Removes a handoff file. Its folder and `docs/` go too, unless somebody keeps other files there.
pub fn remove_handoff(path: &Path) -> Result<()> {
    files::remove_with_empty_folders(path, 2)
}

fn phase_title(phase: &Phase, number: usize) -> String {
    let title = inline(&phase.title);
    if title.is_empty() { format!("Phase {number}") } else { title }
}

/// Joins a value into one line. Markdown structure begins at the start of a line, so a one-line value that follows a
/// label can't forge a heading or a task.
fn inline(value: &str) -> String {
    let clean = text::printable(value);
    clean.lines().map(str::trim).filter(|line| !line.is_empty()).join(" ")
}

fn status_lines(current: &str, next: &str) -> [(&'static str, String); 3] {
    let now = chrono::Local::now().format("%Y-%m-%d %H:%M").to_string();
    [(LAST_UPDATE, now), (CURRENT_PHASE, current.to_owned()), (NEXT_STEP, next.to_owned())]
}

pub fn read(markdown: &str, faults: &mut Vec<Diagnostic>) -> Backlog {
    let title = prose(markdown).find_map(|line| line.text.strip_prefix("# ")).unwrap_or_default();
    let mut backlog = Backlog { project: title.trim_start_matches("Handoff: ").into(), ..Backlog::default() };
    let section = task_section(markdown).unwrap_or_default();
    let lines = markdown::lines(markdown).into_iter().filter(|line| section.contains(&line.offset));
    let outline = Outline::of_lines(markdown, lines);
    for (task, number) in outline.items().zip(1..) {
        let (story, place) = outline.story(task, "[x]");
        let labelled = |label| story.description.lines().filter_map(move |line| line.strip_prefix(label));
        let criteria = outline.boxes_under(task).map(BoxedTask::criterion);
        let mut others = story
            .description
            .lines()
            .filter(|line| !line.starts_with(COMMIT) && !line.starts_with(CRITERION));
        let phase = Story {
            id: format!("phase-{number}").into(),
            key: format!("phase-{number}").into(),
            commit_message: labelled(COMMIT).next().map(str::to_owned),
            criteria: criteria.chain(labelled(CRITERION).map(Criterion::new)).collect(),
            description: others.join("\n"),
            // The rest of the file is the agent's notes.
            text_below: String::new(),
            context: String::new(),
            ..story
        };
        backlog.push(phase, place);
    }
    if backlog.stories.is_empty() {
        let fix = format!("list them under `{TASKS}` as `- [ ] Title`, or delete the file to plan afresh");
        faults.push(Diagnostic::new(section, "this handoff file has no phases", fix));
    }
    backlog
}

fn prose(markdown: &str) -> impl Iterator<Item = Line<'_>> {
    markdown::lines(markdown).into_iter().filter(|line| !line.is_code())
}

fn task_section(markdown: &str) -> Option<Range<usize>> {
    let mut headings = prose(markdown).filter(|line| line.text.starts_with("## "));
    let start = headings.find(|line| line.text.eq_ignore_ascii_case(TASKS))?.offset;
    Some(start..headings.next().map_or(markdown.len(), |line| line.offset))
}

/// Brings the status lines up to date. A line whose label the agent has removed is left alone.
pub fn refresh(document: &mut Document, phases: &[Story]) {
    let lines = match phases.iter().zip(1..).find(|(phase, _)| !phase.done) {
        Some((phase, number)) => status_lines(&format!("phase {number} of {}", phases.len()), &phase.title),
        None => status_lines("nothing; every phase is done", "Review the commits."),
    };
    for (label, value) in lines {
        let found = prose(&document.text).find(|line| line.text.starts_with(label));
        if let Some(range) = found.map(|line| line.offset + label.len()..line.offset + line.text.len()) {
            document.splice(range, &value);
        }
    }
}

pub fn note(document: &mut Document, line: &str) {
    let ending = encoding::line_ending(&document.text);
    let gap = if document.text.ends_with('\n') { "" } else { ending };
    document.text += &format!("{gap}{ending}{}{ending}", text::one_line(line, 600));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backlog::{Editor, Format, Reconciled};

    fn phase(title: &str) -> Phase {
        Phase { title: title.into(), commit_message: format!("feat: {title}"), criteria: vec![title.into()] }
    }

    fn parse(markdown: &str) -> Backlog {
        Backlog::parse(&Format::Handoff, Path::new("HANDOFF.md"), markdown.as_bytes()).unwrap()
    }

    #[test]
    fn marking_moves_the_status_lines_on() {
        let mut plan = parse(&new_handoff("Tags", &[], &[phase("Store"), phase("Show")]));
        assert_eq!(plan.stories[1].commit_message.as_deref(), Some("feat: Show"));
        for (key, expected) in [("phase-1", "Next step: Show\n"), ("phase-2", "every phase is done")] {
            plan.mark(&key.into(), true).unwrap();
            assert!(plan.document.text.contains(expected));
            assert_eq!(parse(&plan.document.text).stories, plan.stories);
        }
    }

    #[test]
    fn a_title_or_finding_cannot_forge_a_phase() {
        for forged in
            ["a\n- [x] b", "a\r## Decisions\n## Tasks", "```", "<!--", "[x] a", "(a)", "a\n  - Commit: b"]
        {
            let plan = parse(&new_handoff(forged, &[forged.into()], &[phase(forged), phase("Last")]));
            let seen: Vec<_> = plan.stories.iter().map(|story| (story.done, story.criteria.len())).collect();
            assert_eq!(seen, [(false, 1), (false, 1)], "{forged}");
        }
    }

    #[test]
    fn an_agent_may_edit_its_notes_but_not_tick_a_phase() {
        let before = new_handoff("Tags", &[], &[phase("Store")]);
        let noted = before.replace("None yet.", "- [x] chose SQLite");
        let ticked = noted.replace("[ ] Store", "[x] Store");
        let outcome =
            parse(&before).reconcile(Path::new("HANDOFF.md"), Some(ticked.as_bytes()), Editor::Agent);
        assert!(matches!(outcome, Reconciled::Edited { backlog, .. } if backlog.bytes() == noted.as_bytes()));
    }
}
