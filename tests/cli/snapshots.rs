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
        (r"commit [0-9a-f]{7}", "commit ID"),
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

    // An agent's own lines are left out, since only so many a second are shown.
    let terminal: Vec<&str> = run.err.lines().filter(|line| !line.starts_with("  {")).collect();
    assert_snapshot("terminal", &p, &terminal.join("\n"));
    assert_snapshot("closing_report", &p, &run.out);
    assert_snapshot("progress", &p, &p.read("progress.txt"));
    assert_snapshot("status", &p, &p.cli(&["status"]).out);
    assert_snapshot("implement_prompt", &p, &p.prompt("implement", 3));
    assert_snapshot("review_prompt", &p, &p.prompt("review", 2));
}

#[test]
fn a_loop_that_has_failed_once() {
    let p = Project::new(&[], &[]);
    let args = ["loop", "Fix the cart", "--check", "echo no cart; false", "--completion-promise", "DONE"];
    p.run(&[&args[..], &["--max-iterations=2"]].concat(), "echo more >> app.txt").exits(1);
    assert_snapshot("loop_prompt", &p, &p.prompt("implement", 2));
}
