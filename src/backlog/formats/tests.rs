//! Tests of reading, marking and guarding other tools' backlogs, and checklists.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::backlog::{Reconciled, Story, TestGate};

const SPEC_KIT: &str = "specs/001-loans";
const KIRO: &str = ".kiro/specs/loans";
const OPENSPEC: &str = "openspec/changes/add-loans";
const TASK_MASTER: &str = ".taskmaster";
const BACKLOG_MD: &str = "backlog";
const ALL: &[&str] = &[SPEC_KIT, KIRO, OPENSPEC, TASK_MASTER, BACKLOG_MD];

struct Sample {
    format: Format,
    path: PathBuf,
    text: String,
}

impl Sample {
    fn of(name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/backlogs").join(name);
        let (format, path) = Format::detect(path, None).unwrap();
        Self { text: String::from_utf8(format.read_bytes(&path).unwrap()).unwrap(), format, path }
    }

    fn parse(&self, text: &str) -> Backlog {
        Backlog::parse(&self.format, &self.path, text.as_bytes()).unwrap()
    }

    fn load(&self) -> Backlog {
        self.parse(&self.text)
    }

    #[track_caller]
    fn with(&self, from: &str, to: &str) -> String {
        assert!(self.text.contains(from), "{from}");
        self.text.replace(from, to)
    }
}

fn checklist(markdown: &str) -> Backlog {
    Backlog::parse(&Format::Checklist, Path::new("plan.md"), markdown.as_bytes()).unwrap()
}

/// Marks each story that is ready in turn, and gives their ids.
fn finish(backlog: &mut Backlog) -> Vec<String> {
    let mut order = Vec::new();
    while let Some(next) = backlog.ready().first().map(|story| Story::clone(story)) {
        backlog.mark(&next.key, true).unwrap();
        order.push(next.id.to_string());
    }
    order
}

fn criteria(backlog: &Backlog, id: &str) -> String {
    backlog.by_id(id).unwrap().criteria.iter().map(|it| &*it.text).collect::<Vec<_>>().join(" | ")
}

fn notices(backlog: &Backlog) -> String {
    backlog.notices(|_| false).join("\n")
}

#[test]
fn each_format_runs_in_its_own_order_and_is_marked_in_its_own_form() {
    type Changes = &'static [(&'static str, &'static str)];
    let cases: &[(&str, &[&str], Changes)] = &[
        (SPEC_KIT, &["T002", "T003", "T004"], &[("[ ] T", "[X] T"), ("[-]", "[X]")]),
        (KIRO, &["2.1", "2.2", "3"], &[("[ ] ", "[x] "), ("[-]", "[x]")]),
        (OPENSPEC, &["1.2", "1.2.1", "#4"], &[("[ ]", "[x]")]),
        (TASK_MASTER, &["4", "3", "2"], &[("pending", "done"), ("in-progress", "done")]),
        (
            BACKLOG_MD,
            &["task-3.1", "task-3", "task-2"],
            &[("To Do", "Done"), ("In Progress", "Done"), ("[ ]", "[x]"), ("[x] #1 Send", "[ ] #1 Send")],
        ),
    ];
    for (name, order, changes) in cases {
        let sample = Sample::of(name);
        let mut backlog = sample.load();
        assert_eq!(finish(&mut backlog), *order);
        assert!(backlog.is_complete());
        let (other_tag, ours) = sample.text.split_at(sample.text.find(r#""loans""#).unwrap_or(0));
        let marked = changes.iter().fold(ours.to_owned(), |text, (from, to)| text.replace(from, to));
        assert_eq!(backlog.document.text, other_tag.to_owned() + &marked);
    }
}

#[test]
fn criteria_come_from_where_each_format_keeps_them() {
    let sixth = "Requirement 1.2: WHEN a member has five books THEN the system SHALL refuse a sixth";
    let first = "Requirement 1.1: WHEN a book is lent THEN the system SHALL list it";
    for (name, id, expected) in [
        (SPEC_KIT, "T003", "Add the due date | Closed days don't count"),
        (
            SPEC_KIT,
            "T004",
            "Show the card (depends on T002 through T003) | Lend a book and find it on the member's card",
        ),
        (KIRO, "2.1", &format!("Keep dates in UTC | {sixth}")),
        (KIRO, "3", &format!("Show the card | {first} | {sixth}")),
        (OPENSPEC, "1.2", "Add the Loan model"),
        (
            OPENSPEC,
            "#4",
            "Show the card | Lending, scenario “A sixth book”: WHEN a member has five books THEN another is refused",
        ),
        (TASK_MASTER, "4", "Lend a sixth book | Keep dates in UTC"),
        (BACKLOG_MD, "task-2", "Show the card works"),
    ] {
        assert_eq!(criteria(&Sample::of(name).load(), id), expected);
    }
}

#[test]
fn what_is_not_run_is_skipped_or_named() {
    for (name, id, why) in
        [(KIRO, "2.3", "optional"), (TASK_MASTER, "5", "deferred"), (BACKLOG_MD, "task-4", "cancelled")]
    {
        assert_eq!(Sample::of(name).load().by_id(id).unwrap().skipped(), Some(why));
    }
    for (name, from, to, notice) in [
        (SPEC_KIT, "tried", "tried", "no T number: “A librarian has tried it”"),
        (SPEC_KIT, "T002 through T003", "T009", "can't be found: “T004 for T009”"),
        (SPEC_KIT, "Loan model", "Loan model (depends on T004)", "wait for each other"),
        (SPEC_KIT, "T004", "T002", "go by another: “T002~2”"),
        (SPEC_KIT, "[-]", "[x]", "under a ticked item: “Closed days don't count”"),
        (KIRO, "1.2_", "7.1_", "“2.1 cites 7.1”"),
        (KIRO, "3. Show", "Show", "no number: “Show the card”"),
        (TASK_MASTER, "in-progress", "done", "under a ticked item: “Keep dates in UTC”"),
        (TASK_MASTER, "deferred", "someday", "status is unknown: “5: someday”"),
        (BACKLOG_MD, "TASK-3", "task-99", "“task-2 for task-99”"),
        (BACKLOG_MD, "---\nid: task-2", "id: task-2", "no front matter: “task-2 - Show-the-card.md”"),
        (BACKLOG_MD, "Cancelled", "Someday", "status is unknown: “task-4: Someday”"),
    ] {
        let sample = Sample::of(name);
        let notices = notices(&sample.parse(&sample.with(from, to)));
        assert!(notices.contains(notice), "{notice} in {notices}");
    }
}

#[test]
fn a_story_waits_for_a_blocker_that_is_skipped_or_missing() {
    let sample = Sample::of(BACKLOG_MD);
    for blocker in ["task-4", "task-99"] {
        let mut backlog = sample.parse(&sample.with("TASK-3", blocker));
        assert_eq!(finish(&mut backlog), ["task-3.1", "task-3"]);
        assert!(!backlog.is_complete());
    }
}

#[test]
fn spec_kit_overlaps_marked_tasks_and_wants_green_tests_at_a_phases_end() {
    let sample = Sample::of(SPEC_KIT);
    let backlog = sample.parse(&sample.with("Add the Loan model", "Write a contract test for lending"));
    let [_, tests, model, last] = &backlog.stories[..] else { panic!() };
    assert!(tests.batch == model.batch && model.batch < last.batch);
    assert_eq!(
        [tests.test_gate, model.test_gate, last.test_gate],
        [TestGate::Later, TestGate::Later, TestGate::Required]
    );
}

#[test]
fn a_kiro_parent_follows_its_children() {
    let mut backlog = Sample::of(KIRO).load();
    for (id, done, parent) in [("2.1", true, "[ ] 2. "), ("2.2", true, "[x] 2. "), ("2.1", false, "[ ] 2. ")]
    {
        backlog.mark(&id.into(), done).unwrap();
        assert!(backlog.document.text.contains(parent), "{id}");
    }
}

#[test]
fn a_tag_is_chosen_and_a_task_in_review_is_a_persons() {
    let path = Sample::of(TASK_MASTER).path;
    let load = |tag| Backlog::load(&Format::detect(path.clone(), Some(tag))?.0, &path);
    assert_eq!(load("master").unwrap().stories.iter().map(|it| it.human).collect::<Vec<_>>(), [false, true]);
    assert!(load("nope").unwrap_err().to_string().contains("--tag: master"));
    assert!(Format::detect(Sample::of(KIRO).path, Some("master")).is_err());
}

#[test]
fn the_guard_puts_marks_back_and_rejects_changed_terms() {
    for (name, from, to, rejection) in [
        (SPEC_KIT, "[ ] T004", "[X] T004", None),
        (SPEC_KIT, "Lend a book and find", "Find", Some("criteria of T004")),
        (SPEC_KIT, "- [ ] T002", "- T002", Some("T002 was removed")),
        (KIRO, "[ ] 2. ", "[x] 2. ", None),
        (KIRO, "[ ] 3.", "[ ]* 3.", Some("status of 3")),
        (KIRO, "_Requirements: 1_", "_Requirements: 1.1_", Some("criteria of 3")),
        (OPENSPEC, "[ ]", "[x]", None),
        (TASK_MASTER, "in-progress", "done", None),
        (TASK_MASTER, "in-progress", "cancelled", Some("status of 4")),
        (TASK_MASTER, "review", "done", Some("another tag")),
        (BACKLOG_MD, "To Do", "Done", None),
        (BACKLOG_MD, "[ ] #1 Show", "[x] #1 Show", None),
        (BACKLOG_MD, "In Progress", "Cancelled", Some("")),
        (BACKLOG_MD, "  - TASK-3\n", "", Some("dependencies of task-2")),
    ] {
        let sample = Sample::of(name);
        match (
            sample.load().reconcile(
                &sample.path,
                Some(sample.with(from, to).as_bytes()),
                crate::backlog::Editor::Agent,
            ),
            rejection,
        ) {
            (Reconciled::Edited { backlog, .. }, None) => assert_eq!(backlog.document.text, sample.text),
            (Reconciled::Rejected(why), Some(part)) => assert!(why.contains(part), "{part} in {why}"),
            (other, _) => panic!("{from} to {to} gave {other:?}"),
        }
    }
}

#[test]
fn a_folder_keeps_each_files_encoding_and_rewrites_only_what_changed() {
    let folder = tempfile::tempdir().unwrap();
    let task = |status: &str| format!("\u{feff}---\r\ntitle: Café\r\nassignee: @me\r\n{status}---\r\n");
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let [first, second] = ["task-1.md", "task-2.md"].map(|name| folder.path().join(name));
    fs::write(&first, utf16(task(""))).and_then(|()| fs::write(&second, task("status: To Do\r\n"))).unwrap();
    let written = || fs::metadata(&second).unwrap().modified().unwrap();
    let before = written();

    let mut backlog = Backlog::load(&Format::BacklogMd, folder.path()).unwrap();
    backlog.mark(&"task-1".into(), true).unwrap();
    Format::BacklogMd.write_bytes(folder.path(), &backlog.bytes()).unwrap();
    assert_eq!((fs::read(&first).unwrap(), written()), (utf16(task("status: Done\r\n")), before));
}

#[test]
fn a_damaged_file_beside_the_backlog_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let load = |backlog: &str, text: &str, other: &str, damage: &str| {
        let path = folder.path().join(backlog);
        files::replace(&path, text.as_bytes())?;
        files::replace(&folder.path().join(other), damage.as_bytes())?;
        Backlog::load(&Format::detect(path.clone(), None)?.0, &path)
    };
    let change =
        load("openspec/tasks.md", "- [ ] No\u{a0}break", "openspec/specs/spec.md", "# A spec\0").unwrap();
    assert!(notices(&change).contains("can't be read") && criteria(&change, "#1") == "No break");
    let refusal = load(".taskmaster/tasks/tasks.json", "{}", ".taskmaster/state.json", "{").unwrap_err();
    assert!(refusal.to_string().contains("or pass --tag"));
}

#[test]
fn a_checklist_runs_its_tasks_before_its_success_criteria_and_names_the_rest() {
    let mut backlog = checklist(
        "# Plan\n## Success criteria\n- [ ] fast\n## Steps\n### Shifts\nSee rota.py\n- [~] begun\nnot indented\n\
         - [x] ticked\n  - [ ] hidden\n\u{a0}-\u{a0}[\u{a0}]\u{a0}pasted\n   wrapped\n    - [ ] nested\n\
         ```\n- [ ] example\n```\n| [ ] | in a table |\n## Out of scope\n- [ ] never\n",
    );
    let begun = backlog.by_id("#2").unwrap().as_text();
    assert!(["not indented", "### Shifts", "See rota.py"].iter().all(|part| begun.contains(part)), "{begun}");
    assert_eq!(criteria(&backlog, "#4"), "nested");
    assert!(["“hidden”", "“example”", "in a table"].iter().all(|part| notices(&backlog).contains(part)));
    assert_eq!(backlog.by_id("#5").unwrap().skipped(), Some("out of scope"));
    assert_eq!(finish(&mut backlog), ["#2", "#4", "#1"]);
}

/// The backlog that `--prd NAME` gives among these files.
fn among(name: &str, others: &[(&str, &str)]) -> Result<Backlog> {
    let folder = tempfile::tempdir()?;
    others.iter().try_for_each(|(name, text)| files::replace(&folder.path().join(name), text.as_bytes()))?;
    let (format, path) = Format::detect(folder.path().join(name), None)?;
    Backlog::load(&format, &path)
}

#[test]
fn a_kiro_bug_fix_cites_its_own_file() {
    let tasks = ("a/tasks.md", "- [ ] 1. Mend it\n  - _Requirements: 2.1_\n");
    let backlog =
        among("a", &[tasks, ("a/bugfix.md", "### Expected\n\n2.1 WHEN empty THEN show 0\n")]).unwrap();
    assert!(criteria(&backlog, "1").contains("THEN show 0"));
}

#[test]
fn a_task_waits_for_other_tasks_subtasks_and_not_for_its_own() {
    let tasks = r#"{"master": {"tasks": [
        {"id": 1, "title": "A", "subtasks": [{"id": 1, "dependencies": ["2.1", "1.2", 3]}]},
        {"id": 2, "title": "B"}, {"id": 3, "title": "C"}]}}"#;
    let backlog = among("tasks.json", &[("tasks.json", tasks)]).unwrap();
    assert_eq!(backlog.stories[0].blocked_by, ["2"]);
}

#[test]
fn an_archived_blocker_is_out_of_the_way_only_if_it_is_done() {
    for (status, ready) in [("Done", 1), ("To Do", 0)] {
        let archived = format!("---\nid: task-1\nstatus: {status}\n---\n");
        let waiting = ("backlog/tasks/task-2 - B.md", "---\nid: task-2\ndependencies: [task-1]\n---\n");
        let backlog =
            among("backlog", &[("backlog/archive/tasks/task-1 - A.md", &archived), waiting]).unwrap();
        assert_eq!(backlog.ready().len(), ready);
    }
}

#[test]
fn markdown_is_a_prd_only_if_its_fence_holds_stories() {
    let read = |text| among("plan.md", &[("plan.md", text)]);
    assert_eq!(
        read("Here:\n```json\n[{\"id\": \"A-1\", \"title\": \"A\"}]\n```").unwrap().stories[0].id,
        "A-1"
    );
    assert!(read("# Plan\n```bicep\n{ name: 'a' }\n```").unwrap_err().to_string().contains("convert"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn marks_read_back_in_any_order(
        name in prop::sample::select(ALL),
        crlf in any::<bool>(),
        marks in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>()), 1..8),
    ) {
        let sample = Sample::of(name);
        let mut backlog = sample.parse(&sample.text.replace('\n', if crlf { "\r\n" } else { "\n" }));
        for (which, done) in marks {
            backlog.mark(&which.get(&backlog.stories).key.clone(), done).unwrap();
            let states = |it: &Backlog| it.stories.iter().map(|it| (it.key.clone(), it.done)).collect::<Vec<_>>();
            prop_assert_eq!(states(&sample.parse(&backlog.document.text)), states(&backlog));
        }
    }

    #[test]
    fn no_damage_panics_or_leaves_less_to_do(
        name in prop::sample::select(ALL),
        (at, length) in (any::<prop::sample::Index>(), 0..12_usize),
        insert in prop::sample::select(&["", "한", "\"", "x", "*", "\0", "```\n", "<!--", "\n---\n", "\n- [x] 2.9 ", "\n  ", "\n## "]),
    ) {
        let sample = Sample::of(name);
        let original = sample.load();
        let mut damaged = sample.text.clone().into_bytes();
        let start = at.index(damaged.len());
        damaged.splice(start..damaged.len().min(start + length), insert.bytes());
        if let Reconciled::Edited { mut backlog, .. } = original.reconcile(&sample.path, Some(&damaged), crate::backlog::Editor::Agent) {
            prop_assert!(original.open().all(|story| backlog.by_key(&story.key).is_some_and(Story::is_open)));
            finish(&mut backlog);
        }
    }
}
