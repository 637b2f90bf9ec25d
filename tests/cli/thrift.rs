//! No call is wasted, and nothing that an attempt has learnt is lost.

use serde_json::json;

use crate::world::*;

/// A test runner that fails `test` once: the first time that it runs with the story's file there.
fn flaky_once(test: &str) -> String {
    format!(
        r#"echo >> "$SIDE/runs"
        if [ -e US-001.txt ] && mkdir "$SIDE/flaked"; then
            printf 'FAILED tests/test_shop.py::{test} - TimeoutError\n1 failed, 1 passed in 0.01s\n'; exit 1
        fi"#
    )
}

fn done_answer(summary: &str, assumption: &str, learning: &str) -> String {
    format!(
        "echo '{}'",
        json!({ "status": "done", "summary": summary, "assumptions": [assumption], "learnings": [learning] })
    )
}

#[test]
fn an_old_flaky_test_costs_no_call_and_is_named() {
    for mode in MODES {
        let p = Project::new(
            &[story(1, json!({ "verify": "sh check.sh" }))],
            &[("check.sh", &flaky_once("test_old"))],
        );
        assert_has(&p.run(mode, HONEST).stops("complete", 1).out, &["test_old in `sh check.sh` is flaky"]);
    }
}

#[test]
fn a_flaky_test_that_may_be_the_storys_own_fails_the_attempt() {
    let nameless = flaky_once("test_old").replace("FAILED tests/test_shop.py::test_old", "a test");
    for (runner, tests) in [
        (flaky_once("test_new"), "def test_old():\n    pass\ndef test_new():\n    pass"),
        (flaky_once("test_old"), "def test_old():\n    assert luck()"),
        (nameless, "def test_old():\n    pass\ndef test_new():\n    pass"),
    ] {
        let files = [("check.sh", &*runner), ("tests/test_shop.py", "def test_old():\n    pass\n")];
        let p = Project::new(&[story(1, json!({ "verify": "sh check.sh" }))], &files);
        p.run(&[], &format!("{HONEST}; echo '{tests}' > tests/test_shop.py")).stops("complete", 2);
        assert_has(&p.prompt("implement", 2), &["a test of this story is flaky"]);
    }
}

#[test]
fn a_command_that_runs_no_test_is_not_run_again() {
    let p =
        Project::new(&[story(1, json!({ "verify": r#"echo >> "$SIDE/runs"; echo bad style; false"# }))], &[]);
    p.run(&["--max-attempts=1"], HONEST).exits(1);
    assert_eq!(p.trace("runs"), "\n");
}

#[test]
fn a_package_that_an_attempt_asks_for_is_installed_before_the_next() {
    let setup = "setup = 'mkdir -p node_modules && cp package.json node_modules/installed'";
    let files = [("ralph-flow.toml", setup), ("package.json", "{}"), (".gitignore", "node_modules/\n")];
    for mode in MODES {
        let p = Project::new(&stories(1), &files);
        let agent = format!(
            r#"if grep -q name node_modules/installed; then {HONEST}
            else echo '{{"name": "a"}}' > package.json; echo '{{"status": "partial"}}'; fi"#
        );
        p.run(mode, &agent).stops("complete", 2);
    }
}

#[test]
fn what_was_said_of_work_is_kept_only_if_the_work_lands() {
    let agent = format!(
        "if [ $RALPH_ATTEMPT = 1 ]; then touch importer.txt; {}; else {HONEST}; {}; fi",
        done_answer("Built the importer", "Prices are in euros", "Ids are ULIDs"),
        done_answer("Fixed a typo", "None", "None"),
    );
    let said = ["Built the importer", "Prices are in euros"];
    let p = Project::new(&stories(1), &[]);
    p.run(IN_COPY, &agent).stops("complete", 2);
    assert_has(&p.sh("git log -1"), &said);
    assert_has(&p.sh("sed -n '/Passed on/,$p' progress.txt"), &["Ids are ULIDs"]);

    let p = Project::new(&stories(1), &[]);
    p.run(&["--commit", "--on-fail=revert"], &agent).stops("complete", 2);
    assert_lacks(&p.sh("git log -1"), &said);
}

#[test]
fn a_prompt_has_the_storys_files_the_concerns_and_the_stories_around_it() {
    let waits = json!({ "blockedBy": ["US-001"] });
    let p = Project::new(&[story(1, json!({})), story(2, waits.clone()), story(3, waits)], &[]);
    let veto = json!({ "criteria": [{ "index": 1, "met": false, "evidence": "no limit" }], "concerns": ["Tags throw"] });
    let review = format!(
        "if [ $RALPH_STORY_ID-$RALPH_ATTEMPT = US-002-1 ]; then echo '{veto}'; else {}; fi",
        verdict(Some(true), "seen")
    );
    p.start_with(&[], HONEST, &review).finish().stops("complete", 4);
    let known = ["edits to US-002.txt", "- Tags throw", "It changed US-001.txt", "US-003 (to come): Story 3"];
    assert_has(&p.prompt("implement", 3), &known);
}

#[test]
fn the_reviewer_is_shown_a_small_source_file_whole() {
    let lines = |count| (0..count).map(|number| format!("value_{number} = {number}\n")).collect::<String>();
    let p = Project::new(
        &stories(1),
        &[("small.py", &lines(50)), ("large.py", &lines(5000).replace("value", "item"))],
    );
    p.run(&[], &format!("{HONEST}; echo 'more = 1' | tee -a small.py >> large.py")).exits(0);
    assert_has(&p.prompt("review", 1), &["value_0 ", "no need to open: small.py\n"]);
    assert_lacks(&p.prompt("review", 1), &["item_0 "]);
}

#[test]
fn each_attempt_gets_its_effort_and_the_last_one_holds() {
    let p = Project::new(&stories(1), &[("ralph-flow.toml", "effort = ['Low', 'high']")]);
    let note = r#"echo "${RALPH_EFFORT:-none}" >> "$SIDE/efforts""#;
    let review = format!("{note}; {}", verdict(Some(true), "seen"));
    p.start_with(&[], &format!("{note}; [ $RALPH_ATTEMPT != 3 ] || {HONEST}"), &review).finish().exits(0);
    assert_eq!(p.trace("efforts"), "low\nhigh\nhigh\nnone\n");
    assert_has(&p.run(&["--effort=low,hgih"], HONEST).exits(2).err, &["give one of"]);
}
