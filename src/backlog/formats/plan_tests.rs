//! Markdown plans whose work is under headings.

use super::*;
use crate::backlog::{Editor, Reconciled, Story};

const PLAN: &str = "# Loans

> **For agents:** use the skill.

**Goal:** Lend books.

## Phase 1
Keep it small.

### Task 1: Store a loan
- [ ] **Step 1: Write the failing test**

```markdown
```python
x = 1
```
- [ ] a sample
### Task 9: No task
```
- [x] **Step 2: Commit**

### Task 2 - Name the table
Call it `loans`.

### **Task 3: List loans**
#### Task 3.1: Query
- [ ] Overdue loans come first
- [ ] Run the tests

### Task 4: Manual smoke test
- [ ] Open the page

## Verification
- [ ] Tests pass
- [ ] No loan is lost

## Out of scope
### Task 5: Fines
- [ ] Charge them
";

fn read(text: &str) -> Result<Backlog> {
    Backlog::parse(&Format::Checklist, Path::new("plan.md"), text.as_bytes())
}

fn outline(backlog: &Backlog) -> Vec<String> {
    let line = |story: &Story| {
        let state = if story.human { " manual" } else { story.skip.as_ref().map_or("", |_| " skipped") };
        format!("{} {} ({}){state}", story.id, story.title, story.criteria.len())
    };
    backlog.stories.iter().map(line).collect()
}

#[test]
fn a_task_is_one_story_and_no_work_is_passed_over() {
    let backlog = read(PLAN).unwrap();
    assert_eq!(
        outline(&backlog),
        [
            "1 Store a loan (1)",
            "2 Name the table (1)",
            "3 List loans (2)",
            "4 Manual smoke test (2) manual",
            "#5 Verification (2)",
            "5 Fines (2) skipped"
        ]
    );
    assert_eq!(
        (&*backlog.project, &*backlog.description),
        ("Loans", "**Goal:** Lend books.\n## Phase 1\nKeep it small.")
    );
    let told = backlog.by_id("3").unwrap().as_text();
    assert!(told.contains("Keep it small.") && !told.contains("Open the page"));
}

#[test]
fn a_tasks_boxes_are_ticked_with_it_and_nothing_else_changes() {
    for text in [PLAN.to_owned(), PLAN.replace('\n', "\r\n")] {
        let mut backlog = read(&text).unwrap();
        let key = backlog.stories[0].key.clone();
        backlog.mark(&key, true).unwrap();
        let marked = String::from_utf8(backlog.bytes()).unwrap();
        assert_eq!(marked, text.replacen("[ ]", "[x]", 1));
        assert!(read(&marked).unwrap().stories[0].done);
        backlog.mark(&key, false).unwrap();
        assert_eq!(backlog.bytes(), text.as_bytes());
    }
}

#[test]
fn an_agent_can_neither_tick_a_step_nor_rewrite_one() {
    let backlog = read(PLAN).unwrap();
    let judge = |text: String| backlog.reconcile(Path::new("plan.md"), Some(text.as_bytes()), Editor::Agent);
    let ticked = judge(PLAN.replace("[ ] Run", "[x] Run"));
    assert!(matches!(ticked, Reconciled::Edited { backlog, .. } if backlog.bytes() == PLAN.as_bytes()));
    for (old, new) in [("x = 1", "x = 2"), ("Call it `loans`.", ""), ("Lend books", "Nothing")] {
        assert!(matches!(judge(PLAN.replace(old, new)), Reconciled::Rejected(_)), "{old}");
    }
}

#[test]
fn work_without_boxes_is_one_story_that_its_checks_judge() {
    for (work, checks) in [
        ("### Step 1: Edit the footer\nNow.", "Verification Steps"),
        ("## Changes\nEdit the footer.", "Validation"),
        ("## Changes\n### 1. Edit the footer", "Checklist"),
        ("## Files to modify\n- Edit the footer", "Verification"),
        ("## How\n1. Edit the footer", "Validation"),
    ] {
        let backlog =
            read(&format!("# Footer\n{work}\n## {checks}\n- [ ] It loads\n- [ ] It fits\n")).unwrap();
        assert_eq!(outline(&backlog), ["#1 Footer (3)"]);
        assert!(backlog.stories[0].as_text().contains("Edit the footer"));
    }
}

#[test]
fn checks_after_the_tasks_are_one_story_whatever_else_their_heading_says() {
    for heading in ["Verification checklist (run after Task 1)", "Validation steps", "Self-Review Checklist"]
    {
        let backlog = read(&format!("## Task 1: A\n- [ ] Step 1\n## {heading}\n- [ ] a\n- [ ] b\n")).unwrap();
        assert_eq!(outline(&backlog), ["1 A (1)".to_owned(), format!("#2 {heading} (2)")]);
    }
}

#[test]
fn a_task_with_no_box_is_marked_in_its_heading() {
    let text = "# Shop\n## Task 1: Cart\nSoon.\n## Task 2: Manual test\n## [ ] Task 3\n## Done when\n- [ ] It sells\n";
    let mut backlog = read(text).unwrap();
    assert_eq!(
        outline(&backlog),
        ["1 Cart (1)", "2 Manual test (1) manual", "3 Task 3 (1)", "#4 Done when (1)"]
    );
    let keys: Vec<_> = backlog.stories.iter().map(|story| story.key.clone()).collect();
    keys.iter().for_each(|key| backlog.mark(key, true).unwrap());
    let marked = text.replace("## Task", "## [x] Task").replace("[ ]", "[x]");
    assert_eq!(backlog.bytes(), marked.as_bytes());
    assert!(
        read(&marked)
            .unwrap()
            .stories
            .iter()
            .zip(&backlog.stories)
            .all(|(new, old)| new.done && new.has_same_terms(old))
    );
    keys.iter().for_each(|key| backlog.mark(key, false).unwrap());
    assert_eq!(backlog.bytes(), text.as_bytes());

    let judged = backlog.reconcile(Path::new("plan.md"), Some(marked.as_bytes()), Editor::Agent);
    assert!(matches!(judged, Reconciled::Edited { backlog, .. } if backlog.bytes() == text.as_bytes()));
}

#[test]
fn a_plan_whose_only_boxes_are_a_persons_is_marked_in_its_title() {
    let text = "# Auth\n## Steps\n1. Add it\n## Manual testing\n- [ ] It works\n";
    let mut backlog = read(text).unwrap();
    assert_eq!(outline(&backlog), ["#1 Auth (1)", "#2 Manual testing (1) manual"]);
    backlog.mark(&backlog.stories[0].key.clone(), true).unwrap();
    let marked = read(&text.replace("# Auth", "# [x] Auth")).unwrap();
    assert_eq!(marked.bytes(), backlog.bytes());
    assert!(marked.stories[0].done && marked.stories[0].has_same_terms(&backlog.stories[0]));
}

#[test]
fn no_single_box_of_a_plan_becomes_a_story() {
    let text = "## Overview\n- [ ] Task 1: Store\n## Task 1: Store\n- [ ] Stage and commit\n- [ ] Login fails with no name\n\
        ## Task A: Tidy\n- [ ] Step 1\n- [ ] Step 2\n## Final task\n- [ ] Step 1\n- [ ] Step 2\n## Final checklist\n- [ ] a\n- [ ] b";
    let mut backlog = read(text).unwrap();
    assert_eq!(
        outline(&backlog),
        ["1 Store (2)", "A Tidy (1)", "#3 Final task (1)", "#4 Final checklist (2)"]
    );
    backlog.mark(&backlog.stories[0].key.clone(), true).unwrap();
    assert_eq!(backlog.bytes(), text.replacen("[ ]", "[x]", 3).as_bytes());
}

#[test]
fn words_outside_the_tasks_reach_an_agent() {
    let backlog =
        read("> Never touch the ledger.\n## Task 1: A\n- [ ] Step 1\n## Update the docs\nRewrite it.")
            .unwrap();
    assert!(
        backlog.description.contains("the ledger") && backlog.stories[0].as_text().contains("Rewrite it.")
    );
}

#[test]
fn a_persons_boxes_are_never_ticked_with_an_agents_work() {
    let phase = "## Phase N: Part N\n### Changes\nEdit it.\n### Success criteria\n#### Automated\n- [ ] Tests pass\n\
        #### Manual verification\n- [ ] It looks right\n";
    let text = ["1", "2"].map(|number| phase.replace('N', number)).concat() + "## Open questions\n- [ ] SSO?";
    let mut backlog = read(&text).unwrap();
    let manual = |number| format!("#{number} Manual verification (1) manual");
    assert_eq!(
        outline(&backlog),
        ["1 Part 1 (2)", &manual(2), "2 Part 2 (2)", &manual(4), "#5 Open questions (1) skipped"]
    );
    assert_eq!(&*backlog.stories[3].blocked_by[0], "2");
    backlog.mark(&backlog.stories[0].key.clone(), true).unwrap();
    assert_eq!(backlog.bytes(), text.replacen("[ ]", "[x]", 1).as_bytes());
    assert_eq!(outline(&read("- [ ] a\n## Manual steps\n- [ ] b").unwrap()), ["#1 a (0)", "#2 b (0) manual"]);
}

#[test]
fn a_list_of_work_keeps_a_story_for_each_box() {
    for text in [
        "# Chores\nSome words.\n## Testing\n- [ ] a\n- [ ] b",
        "## Phase 1\n- [ ] Task: a\n  - [ ] step\n- [ ] Task: b",
        "## Todo\n- [ ] a\n- [ ] b\n## Details\n### Step 1: a\nWords.",
        "## Background\nWords.\n## Scope\nMore.\n## Checklist\n- [ ] a\n- [ ] b",
        "# Task 7: Chores\n- [ ] a\n- [ ] b",
    ] {
        assert_eq!(read(text).unwrap().stories.len(), 2, "{text}");
    }
}

#[test]
fn a_plan_with_no_box_is_for_convert() {
    let refusal = read("### Task 1: A\n**Step 1: Write it**\n").unwrap_err();
    assert!(refusal.to_string().contains("ralph-flow convert"));
}
