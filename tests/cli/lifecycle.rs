//! A PRD's life: from an idea, through added and split stories, to the archive.

use serde_json::json;

use crate::world::*;

fn ids(p: &Project) -> Vec<String> {
    p.status()["stories"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
}

#[test]
fn an_idea_becomes_a_prd_after_at_most_five_questions() {
    let p = Project::new(&[], &[]);
    let questions: Vec<String> = (1..=7).map(|number| format!("Question {number}?")).collect();
    let agent =
        drafting(&["Store", "Show"], json!({ "questions": questions, "assumptions": ["No colours"] }));
    let agent = format!(r#"cat >> "$SIDE/prompts"; echo junk > junk.txt; {agent}"#);
    let asked = p.spawn(&["init", "Add tags", "--agent-cmd", &agent], "\nlower case\n").finish().exits(0);
    assert_has(&asked.err, &["5. Question 5?"]);
    assert_lacks(&asked.err, &["6. Question 6?"]);
    assert_has(&asked.out, &["US-002 - Show", "No colours"]);
    assert_has(&p.trace("prompts"), &["Question 2?\n  lower case"]);
    assert!(!p.has("junk.txt"));
    p.cli(&["validate", "--strict"]).exits(0);
}

#[test]
fn the_next_prd_starts_clean_and_the_last_keeps_its_report() {
    let p = Project::new(&stories(2), &[]);
    let learning = format!(r#"{HONEST}; echo '{{"status":"done","learnings":["Ids are ULIDs"]}}'"#);
    p.run(&["--commit", "--max-iterations=1"], &learning).exits(1);
    p.cli(&["answer", "US-001", "An old answer"]).exits(0);
    let init = |more: &[&str]| {
        p.run(&[&["init", "Add tags", "--yes"], more].concat(), &drafting(&["Tags"], json!({})))
    };
    assert_has(&init(&[]).exits(2).err, &["US-002", "--force"]);
    let before = [p.read("prd.json"), p.read("progress.txt")];
    init(&["--force"]).exits(0);

    let archive = p.sh("echo archive/*-demo");
    assert_eq!(["prd.json", "progress.txt"].map(|name| p.read(&format!("{archive}/{name}"))), before);
    let report =
        p.cli(&["report", "--format=markdown", "--prd", &format!("{archive}/prd.json")]).exits(0).out;
    assert_has(&report, &["seen in the diff"]);
    assert_lacks(&p.cli(&["report", "--output=-"]).out, &["seen in the diff"]);

    p.run(&["--commit"], "echo tags > tags.txt").stops("complete", 1);
    assert_has(&p.prompt("implement", 2), &["Ids are ULIDs"]);
    assert_lacks(&p.prompt("implement", 2), &["An old answer", "Story 1"]);
    assert_eq!(p.sh("git status --porcelain"), "");
}

#[test]
fn an_agent_that_gives_no_stories_leaves_the_prd_as_it_was() {
    let p = Project::new(&[story(1, json!({ "passes": true }))], &[]);
    for command in ["init", "add"] {
        assert_ne!(p.run(&[command, "Add tags", "--yes"], "echo sorry").code, 0);
        assert_eq!(p.sh("git status --porcelain"), "");
    }
}

#[test]
fn stories_are_added_only_on_a_yes() {
    let p = Project::new(&stories(1), &[]);
    let agent = drafting(&["Store", "Show"], json!({}));
    let add = |answer: &str| p.spawn(&["add", "Tags", "--agent-cmd", &agent], answer).finish();
    assert_has(&add("").exits(2).err, &["--yes"]);
    assert_has(&add("n\n").exits(1).out, &["US-002 - Store", "- Store works"]);
    assert_eq!(ids(&p), ["US-001"]);
    add("y\n").exits(0);
    assert_eq!(p.status()["stories"][2]["blocked_by"], json!(["US-002"]));
}

#[test]
fn a_split_story_keeps_its_criteria_and_its_parts_get_its_work() {
    let p = Project::new(&stories(1), &[]);
    p.run(&["--max-attempts=1"], "echo half > half.txt").exits(1);
    p.cli(&["answer", "US-001", "Keep it short"]).exits(0);
    p.run(&["add", "--split", "US-001", "--yes"], &drafting(&["One", "Two"], json!({}))).exits(0);
    p.run(&[], HONEST).stops("complete", 3);
    assert_eq!(p.calls("implement")[1..], ["US-002", "US-003", "US-001"]);
    assert_has(&p.prompt("implement", 2), &["+half", "Keep it short"]);
    assert_has(&p.prompt("implement", 4), &["The change is in place"]);
}

#[test]
fn a_story_is_split_once_and_a_part_never() {
    let split = drafting(&["One", "Two"], json!({}));
    let agent = |works: &str| {
        format!("case $RALPH_ROLE-$RALPH_STORY_ID in plan-*) {split};; {works}) {HONEST};; *) true;; esac")
    };
    let args = ["--auto-split", "--max-attempts=1", "--commit"];
    let p = Project::new(&stories(1), &[]);
    p.run(&args, &agent("*-US-00[23]")).exits(1);
    assert_eq!(p.calls("implement"), ["US-001", "US-002", "US-003", "US-001"]);
    assert_eq!(p.calls("plan").len(), 1);

    let p = Project::new(&stories(1), &[]);
    p.start_with(&args, &agent("none"), &verdict(Some(false), "not there")).finish().exits(1);
    assert_eq!((p.calls("plan").len(), ids(&p).len()), (1, 3));
}

#[test]
fn history_follows_a_reworded_story_and_not_its_id() {
    for (fields, is_same) in [
        (json!({ "title": "Reworded" }), true),
        (json!({ "acceptanceCriteria": ["Other"] }), true),
        (json!({ "title": "Reworded", "acceptanceCriteria": ["Other"] }), false),
    ] {
        let p = Project::new(&stories(1), &[]);
        p.run(&[], ASK).exits(1);
        p.cli(&["answer", "US-001", "In euros"]).exits(0);
        p.write_prd(&[story(1, fields)]);
        assert_eq!(p.cli(&["--dry-run"]).exits(0).out.contains("In euros"), is_same);
    }
}

#[test]
fn work_from_the_shelf_is_committed_with_its_story() {
    let p = Project::new(&stories(1), &[]);
    p.run(&["--commit", "--max-attempts=1"], "echo half > half.txt").exits(1);
    p.cli(&["shelf", "apply", "US-001"]).exits(0);
    p.run(&["--commit"], HONEST).exits(0);
    assert_has(&p.sh(FILES_OF_HEAD), &["half.txt"]);
}

#[test]
fn checking_out_the_branch_never_goes_back_to_an_older_prd() {
    for (on_branch, code) in [("true", 0), ("git commit -q --allow-empty -m apart", 2)] {
        let p = Project::new(&[story(1, json!({ "passes": true }))], &[]);
        p.sh(&format!("git switch -qc ralph/demo && {on_branch} && git switch -q main"));
        p.write_prd(&stories(2));
        p.sh("git commit -qam next");
        p.run(&["--checkout-branch"], HONEST).exits(code);
        assert_eq!(p.passed().len(), if code == 0 { 2 } else { 0 });
    }
}
