//! What a model and a person get to read, word for word. `INSTA_UPDATE=always cargo test` accepts a change.

use serde_json::json;

use crate::world::*;

/// Compares the text with the stored one, apart from times, commit ids and folders.
#[track_caller]
fn assert_snapshot(name: &str, project: &Project, text: &str) {
    let text = text.replace(project.dir.to_str().unwrap(), "PROJECT");
    let filters = vec![
        (r"\d{4}-\d\d-\d\d \d\d:\d\d", "DATE"),
        (r"\b(\d+m )?\d+(\.\d)?s\b", "TIME"),
        (r"\w{3} \d+ \w{3} \d{4}, \d\d:\d\d", "DATE"),
        (r"commit [0-9a-f]{7}|\b[0-9a-f]{10}\b", "commit ID"),
    ];
    insta::with_settings!({ filters => filters, omit_expression => true, prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn a_run_that_fails_a_check_is_vetoed_passes_and_parks() {
    let first = json!({
        "description": "Shoppers need a cart.\n\nIt keeps its items.",
        "acceptanceCriteria": ["The cart keeps its items", "Tests pass", "Verify in browser"],
    });
    let stories = [story(1, first), story(2, json!({})), story(3, json!({ "blockedBy": ["US-002"] }))];
    let config = "[gates]\ntest = 'echo 3 passed'\ntypecheck = 'echo bad types; false'";
    let p = Project::new(
        &stories,
        &[("ralph-flow.toml", config), ("progress.txt", "- Learning: ids are ULIDs\n")],
    );
    let agent = format!(
        r#"echo "try $RALPH_ATTEMPT" >> app.txt
        case $RALPH_STORY_ID-$RALPH_ATTEMPT in
        US-001-1) {CLAIM_ALL};;
        US-001-*) {HONEST}; echo '{{"status":"done","summary":"Added the cart.","learnings":["Carts are lists"]}}';;
        *) echo '{{"status":"blocked","summary":"It needs an API key."}}';;
        esac"#
    );
    let (no, yes) = (verdict(Some(false), "app.txt:4 drops an item"), verdict(Some(true), "app.txt:5"));
    let reviewer = format!("if [ $RALPH_ATTEMPT = 2 ]; then {no}; else {yes}; fi");
    let run = p.start_with(&["--commit"], &agent, &reviewer).finish().exits(1);

    assert_snapshot("terminal", &p, &run.err);
    assert_snapshot("closing_report", &p, &run.out);
    assert_snapshot("progress", &p, &p.read("progress.txt"));
    assert_snapshot("status", &p, &p.cli(&["status"]).out);
    assert_snapshot("story_status", &p, &p.cli(&["status", "US-001"]).out);
    assert_snapshot("commit_message", &p, &p.sh("git log -1 --format=%B"));
}

/// The story has a blocker, a gate that was red at the start, a veto, an answered question and shelved work.
#[test]
fn the_prompts_about_a_story_in_their_fullest_form() {
    let second = json!({
        "description": "Shoppers need a total.\n\nIt includes \"tax\".",
        "acceptanceCriteria": ["The total includes tax", "Tests pass", "Lint passes"],
        "blockedBy": ["US-001"], "notes": "See cart.rs",
    });
    let prd = json!({
        "project": "Shop", "description": "A small web shop.", "groundRules": ["Add no dependency"],
        "userStories": [story(1, json!({})), story(2, second)],
    });
    let config = "[gates]\ntest = 'seq 200; echo 3 passed'\nlint = 'test -f US-002.txt || ! echo cart.rs: unused import'\n\
                  typecheck = 'false'";
    let p = Project::new(&[], &[("prd.json", &prd.to_string()), ("ralph-flow.toml", config)]);
    let done = |learning: &str| {
        format!(r#"echo '{{"status":"done","summary":"Did it.","learnings":["{learning}"]}}'"#)
    };
    p.run(&["--commit", "--story=US-001"], &format!("{HONEST}; {}", done("Carts are lists"))).exits(0);
    let agent =
        format!("{HONEST}; if [ $RALPH_ATTEMPT = 1 ]; then {}; else {ASK}; fi", done("Tax is optional"));
    let veto = verdict(Some(false), "US-002.txt:1 leaves tax out");
    p.start_with(&["--commit"], &agent, &veto).finish().exits(1);
    p.cli(&["answer", "US-002", "Use euros"]).exits(0);

    let run = p.start_with(&["--commit", "--max-attempts=2"], &format!("{HONEST}; {WAIT_FOR_GO}"), &veto);
    p.wait_for_trace("waiting");
    p.cli(&["steer", "Use tabs"]).exits(0);
    p.go();
    run.finish().exits(1);
    assert_snapshot("answered_prompt", &p, &p.prompt("implement", 4));
    assert_snapshot("implement_prompt", &p, &p.prompt("implement", 5));
    assert_snapshot("review_prompt", &p, &p.prompt("review", 4));

    let commands: [(&str, &[&str]); 4] = [
        ("split_prompt", &["add", "--split=US-002", "--dry-run"]),
        ("add_prompt", &["add", "Coupons", "--dry-run"]),
        ("idea_prompt", &["init", "A wish list", "--dry-run"]),
        ("convert_prompt", &["convert", "app.txt", "--prd=other.json"]),
    ];
    for ((name, args), number) in commands.into_iter().zip(1..) {
        p.run(args, &drafting(&["One", "Two"], json!({}))).exits(0);
        assert_snapshot(name, &p, without_schema(&p.prompt("plan", number)));
    }
}

fn without_schema(prompt: &str) -> &str {
    prompt.split_inclusive("fits this schema:").next().unwrap()
}

#[test]
fn a_plan_hands_on_what_its_study_found() {
    let p = Project::new(&[], &[("ralph-flow.toml", "[gates]\ntest = 'echo 3 passed'")]);
    let study = json!({
        "size": "small", "touches_ui": false, "findings": ["Prices are in app.txt"],
        "phases": [{ "title": "Sum the prices", "commit_message": "Sum prices", "criteria": ["The total is shown"] }],
    });
    let agent = format!("if [ $RALPH_ROLE = plan ]; then echo '{study}'; else echo sum >> app.txt; fi");
    p.run(&["plan", "Add a total to the cart", "--yes"], &agent).exits(0);
    assert_snapshot("study_prompt", &p, without_schema(&p.prompt("plan", 1)));
    assert_snapshot("phase_prompt", &p, &p.prompt("implement", 1));
}

#[test]
fn a_loop_that_has_failed_once() {
    let p = Project::new(&[], &[]);
    let args = ["loop", "Fix the cart", "--check", "echo no cart; false", "--completion-promise", "DONE"];
    p.run(&[&args[..], &["--max-iterations=2"]].concat(), "echo more >> app.txt").exits(1);
    assert_snapshot("loop_prompt", &p, &p.prompt("implement", 2));
}
