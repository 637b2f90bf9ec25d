//! spec-kit's `tasks.md`: a story is a box with a T number, and file order is run order.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::outline::{self, BoxedTask, Outline};
use super::{Related, links};
use crate::backlog::document::Place;
use crate::backlog::{Backlog, Criterion, Story, StoryId, TestGate};
use crate::base::diagnostic::Diagnostic;
use crate::base::markdown::{LineKind, plain_label};
use crate::base::text::pattern;

/// Matches `T012 [P] [US1] text`, also with the id in bold or brackets, or with a suffix as in `T012a` and `T012-TEST`.
static TASK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[*_`~\[]*(T-?[0-9]+[a-zA-Z]?[0-9]*(?:\.[0-9]+|-[A-Z0-9]+\b)*)[*_`\]:.]*(?:\s+|$)((?:\**\[[^\]]{1,20}\]\**\s+)*)(.*)$",
    )
});
static DEPENDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:depends(?: on)?|blocked by):? +(T-?[0-9][^()]*)"));
static TESTS_FIRST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\btests? first\b|\bfailing tests\b|\bred phase\b"));
static WRITES_TESTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\btests? (?:for|in|first)\b|\b(?:write|add|create)\b.{0,30}\btests?\b"));

pub fn has_tasks(outline: &Outline) -> bool {
    outline.tasks.iter().any(is_numbered)
}

fn is_numbered(task: &BoxedTask) -> bool {
    TASK.is_match(task.checkbox.text)
}

pub fn read(markdown: &str, related: &Related, faults: &mut Vec<Diagnostic>) -> Backlog {
    let outline = Outline::of(markdown);
    // spec-kit names a feature's branch after its folder.
    let mut backlog =
        Backlog { has_dependencies: true, branch: Some(related.name.clone()), ..related.backlog() };
    let tasks: Vec<&BoxedTask> = outline.tasks.iter().filter(|task| is_numbered(task)).collect();
    let mut batch = 0;
    let mut are_tests_red = false;
    for phase in tasks.chunk_by(|a, b| phase_of(&outline, a) == phase_of(&outline, b)) {
        let section = phase_of(&outline, phase[0]);
        let mut previous: Option<&BoxedTask> = None;
        for (task, number) in phase.iter().zip(1..) {
            let (mut story, place, is_parallel) = story(&outline, task);
            let is_last = number == phase.len();
            // The last task is judged on the whole phase, so it may not run beside any other.
            let may_overlap = is_parallel && !is_last;
            if !may_overlap || previous.is_none_or(|it| it.section != task.section) {
                batch += 1;
            }
            previous = may_overlap.then_some(task);
            story.batch = batch;
            story.test_gate = match is_last && !TESTS_FIRST.is_match(outline.sections[section].title) {
                true if std::mem::take(&mut are_tests_red) => TestGate::Required,
                true => TestGate::Usual,
                false => {
                    are_tests_red |= WRITES_TESTS.is_match(&story.title);
                    TestGate::Later
                }
            };
            if is_last {
                story.criteria.extend(independent_test(&outline, section));
            }
            Outline::push(&mut backlog, story, place, steps(&outline, task));
        }
    }
    add_blockers(&mut backlog.stories);
    links::resolve(&mut backlog);

    let is_a_step = |task: &BoxedTask| {
        std::iter::successors(task.parent, |parent| outline.tasks[*parent].parent)
            .any(|it| is_numbered(&outline.tasks[it]))
    };
    for task in
        outline.tasks.iter().filter(|task| !task.checkbox.is_ticked && !is_numbered(task) && !is_a_step(task))
    {
        backlog.notice("These open boxes are not run, because they have no T number", task.checkbox.text);
    }
    outline.name_strays(&mut backlog);
    if backlog.stories.is_empty() {
        let fix =
            "write each as `- [ ] T001 Add the model`, or run any other list with `ralph-flow loop --tasks`";
        faults.push(Diagnostic::new(0..0, "this spec-kit file has no tasks", fix));
    }
    backlog
}

/// The task's story and place, and whether its `[P]` tag lets it run beside its neighbours.
fn story(outline: &Outline, task: &BoxedTask) -> (Story, Place, bool) {
    let text = task.text();
    let [id, tags, words] = TASK.captures(&text).map(|found| found.extract().1).unwrap_or_default();
    let title = if words.is_empty() { id } else { words };
    let (story, place) = outline.story(task, "[X]");
    let criteria =
        [Criterion::new(title)].into_iter().chain(steps(outline, task).map(BoxedTask::criterion)).collect();
    (
        Story { id: id.into(), key: id.into(), title: title.to_owned(), criteria, ..story },
        place,
        tags.contains("[P]"),
    )
}

/// The boxes under a task that are not tasks themselves.
fn steps<'a>(outline: &'a Outline, task: &BoxedTask) -> impl Iterator<Item = &'a BoxedTask<'a>> {
    outline.nested(task).iter().take_while(|nested| !is_numbered(nested))
}

/// The section of the task's phase: the nearest that is called one, or else the outermost below the title.
fn phase_of(outline: &Outline, task: &BoxedTask) -> usize {
    let enclosing = || outline.enclosing(task.section);
    let named =
        enclosing().find(|section| plain_label(outline.sections[*section].title).starts_with("phase"));
    named
        .or_else(|| enclosing().filter(|section| outline.sections[*section].level > 1).last())
        .unwrap_or(task.section)
}

/// The phase's "Independent Test" text, as a criterion.
fn independent_test(outline: &Outline, phase: usize) -> Option<Criterion> {
    let inside = (phase..outline.sections.len())
        .take_while(|section| outline.enclosing(*section).any(|it| it == phase));
    inside
        .map(|section| &outline.sections[section])
        .find_map(|section| {
            let is_label = |words: &str| plain_label(words).starts_with("independent test");
            if is_label(section.title) {
                return Some(outline::joined(&section.intro));
            }
            let mut lines = section.intro.iter().skip_while(|line| line.is_code() || !is_label(line.words()));
            let first =
                lines.next()?.words().split_once([':', '：'])?.1.trim_start_matches(['*', '_']).trim();
            let rest =
                lines.take_while(|line| line.kind != LineKind::Text || !line.text.starts_with(['*', '>']));
            Some(format!("{first}\n{}", outline::joined(rest)).trim().to_owned())
        })
        .filter(|text| !text.is_empty())
        .map(Criterion::new)
}

fn add_blockers(stories: &mut [Story]) {
    let ids: Vec<StoryId> = stories.iter().map(|story| story.id.clone()).collect();
    let places: HashMap<&str, usize> =
        ids.iter().enumerate().rev().map(|(place, id)| (&**id, place)).collect();
    for story in stories {
        let lists = [&story.title, &story.description]
            .into_iter()
            .flat_map(|text| text.lines())
            .flat_map(|line| DEPENDS.captures_iter(line));
        let lists: Vec<String> = lists.map(|found| found[1].replace(" and ", ",")).collect();
        for name in lists
            .iter()
            .flat_map(|list| list.split([',', ';', '&', '+']))
            .map(|name| name.trim_matches([' ', '.', ']', '*']))
        {
            match links::range(name, |id| places.get(id).copied()) {
                Some(range) => story.blocked_by.extend_from_slice(ids.get(range).unwrap_or_default()),
                None => story.blocked_by.extend(TASK.captures(name).map(|found| found[1].into())),
            }
        }
    }
}
