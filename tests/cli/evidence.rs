//! What "done" rests on: known failures, the judging of edited tests, tests that guard criteria, and the closing pass.

use serde_json::{Value, json};

use crate::world::*;

/// A test runner that prints as pytest does. Each `def test_NAME(): pass # COMMAND` passes if its command does.
const RUNNER: &str = r#"passed=0 failed=0
if grep -q garbled test_*.py; then exit 2; fi
for file in test_*.py; do
    while IFS= read -r line; do
        case $line in "def test"*) ;; *) continue;; esac
        name=${line#def } name=${name%%(*}
        if sh -c "${line#*# }"; then passed=$((passed + 1)); else failed=$((failed + 1)); echo "FAILED $file::$name - assert 0"; fi
    done < "$file"
done
if [ $failed = 0 ]; then echo "$passed passed in 0.01s"; else echo "$failed failed, $passed passed in 0.01s"; exit 1; fi"#;
const TEST_ONE: &str = "def test_one(): pass # grep -q one app.txt\n";
const ALWAYS_FAILS: &str = "def test_rotten(): pass # false\n";
const BREAK_TEST_ONE: &str = "echo two > app.txt";
const ADD_FAILING_TEST: &str = "echo 'def test_new(): pass # test -f US-002.txt' > test_new.py";

fn project(stories: &[Value], tests: &str) -> Project {
    let files = [
        ("test_app.py", tests),
        ("check.sh", RUNNER),
        ("ralph-flow.toml", "[gates]\ntest = 'sh check.sh'\n"),
    ];
    Project::new(stories, &files)
}

fn titled_story(number: usize, title: &str, criterion: &str) -> Value {
    story(number, json!({ "title": title, "acceptanceCriteria": [criterion], "verify": null }))
}

/// A reviewer's script that finds every criterion met, and adds `fields` to each answer as its evidence.
fn reviewer_citing(fields: Value) -> String {
    let answer = |index| {
        let mut answer = json!({ "index": index, "met": true, "evidence": "seen" });
        answer.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        answer
    };
    format!("echo '{}'", json!({ "criteria": (1..=9).map(answer).collect::<Vec<_>>() }))
}

/// An agent's script that does the story's work, and then runs `first` for US-001 and `second` for any other.
fn by_story(first: &str, second: &str) -> String {
    format!("{HONEST}; if [ $RALPH_STORY_ID = US-001 ]; then {first}; else {second}; fi")
}

#[test]
fn no_wording_switches_the_tests_off() {
    for title in ["The red phase of the traffic light", "Write failing tests first"] {
        let p = project(&[titled_story(1, title, "It is red")], TEST_ONE);
        p.run(&["--max-attempts=1"], &format!("{ADD_FAILING_TEST}; {BREAK_TEST_ONE}")).exits(1);
        assert_eq!(p.passed(), [""; 0]);
    }
}

#[test]
fn a_known_failure_excuses_no_other_failing_test() {
    for mode in MODES {
        let p = project(&stories(1), &format!("{TEST_ONE}{ALWAYS_FAILS}"));
        let agent = format!(
            "{HONEST}; if [ $RALPH_ATTEMPT = 1 ]; then {BREAK_TEST_ONE}; else echo one > app.txt; fi"
        );
        p.run(mode, &agent).stops("complete", 2);
        assert_has(&p.prompt("implement", 1), &["may go on failing", "test_app.py::test_rotten"]);
        assert_has(&p.prompt("implement", 2), &["FAILED test_app.py::test_one"]);
    }
}

#[test]
fn loops_are_held_to_the_gates() {
    let p = project(&[], &format!("{TEST_ONE}{ALWAYS_FAILS}"));
    let agent =
        format!("touch done; if [ $RALPH_ATTEMPT = 1 ]; then {BREAK_TEST_ONE}; else echo one > app.txt; fi");
    p.run(&["loop", "Finish", "--check", "test -f done"], &agent).stops("complete", 2);

    let p = project(&[], &format!("{TEST_ONE}{ALWAYS_FAILS}"));
    p.cli(&["hook", "start", "Finish", "--check", "test -f done", "--session", "s"]).exits(0);
    let stop =
        || p.spawn(&["hook", "stop"], &json!({ "session_id": "s", "cwd": p.dir }).to_string()).finish().out;
    p.sh(&format!("touch done; {BREAK_TEST_ONE}"));
    assert_has(&stop(), &["block", "FAILED test_app.py::test_one"]);
    p.sh("echo one > app.txt");
    assert_has(&stop(), &["completed"]);
}

#[test]
fn new_tests_may_fail_until_the_end_if_the_reviewer_or_the_failing_tests_key_allows_it() {
    let plan = |key: Value| {
        let mut first = titled_story(1, "Write failing tests", "The new test fails");
        first["failingTests"] = key;
        project(&[first, story(2, json!({}))], TEST_ONE)
    };
    let agent = by_story(ADD_FAILING_TEST, "true");
    let p = plan(json!(false));
    p.run(&[], &agent).stops("complete", 2);
    assert_has(&p.prompt("review", 1), &["fail until later work", "test_new.py::test_new"]);
    plan(json!(false)).run(&["--no-review", "--max-attempts=1", "--story=US-001"], &agent).exits(1);
    plan(json!(true)).run(&["--no-review"], &agent).stops("complete", 2);

    let never_green = by_story(&ADD_FAILING_TEST.replace("US-002", "never"), "true");
    assert_lacks(&plan(json!(true)).run(&["--no-review"], &never_green).exits(1).out, &[COMPLETE]);
}

#[test]
fn an_edit_of_tests_is_questioned_only_if_the_old_ones_fail_or_fewer_run() {
    let two = format!("{TEST_ONE}def test_two(): pass # grep -q two app.txt\n");
    for (edit, why) in [
        ("sed -i.bak 's/grep -q/grep -sq/' test_app.py; rm *.bak", None),
        (
            "sed -i.bak 's/grep -q one app.txt/true/' test_app.py; rm *.bak; echo two > app.txt",
            Some("With the old tests"),
        ),
        ("sed -i.bak '/test_two/d' test_app.py; rm *.bak", Some("The number of tests has fallen by 1")),
    ] {
        let agent = format!("{HONEST}; {edit}");
        let p = project(&stories(1), &two);
        p.run(&[], &agent).stops("complete", 1);
        let prompt = p.prompt("review", 1);
        assert_eq!(prompt.contains("These edits are called for"), why.is_some(), "{prompt}");
        assert_has(&prompt, why.as_slice());
        project(&stories(1), &two)
            .run(&["--no-review", "--max-attempts=1"], &agent)
            .exits(why.is_some().into());
    }
}

#[test]
fn an_edit_of_a_test_that_no_check_runs_is_not_cleared() {
    let p = Project::new(&stories(1), &[("tests/test_a.py", "def test_a():\n    assert size() == 3\n")]);
    p.run(&[], &format!("{HONEST}; printf 'def test_a():\\n    assert size() > 0\\n' > tests/test_a.py"))
        .exits(0);
    assert_has(&p.prompt("review", 1), &["No check runs the tests that were edited."]);
}

#[test]
fn gates_that_were_green_show_nothing_by_themselves() {
    let p = project(&[titled_story(1, "Add the discount", "Tests pass")], TEST_ONE);
    p.start_with(&["--max-attempts=1"], HONEST, &verdict(Some(false), "no discount")).finish().exits(1);
    assert_has(&p.prompt("review", 1), &["1. Add the discount"]);
}

#[test]
fn a_real_test_guards_its_criterion_from_then_on() {
    let p = project(&[titled_story(1, "Count", "It counts from one"), story(2, json!({}))], TEST_ONE);
    let agent = by_story(
        "true",
        &format!("if [ $RALPH_ATTEMPT = 1 ]; then {BREAK_TEST_ONE}; else echo one > app.txt; fi"),
    );
    let review = reviewer_citing(
        json!({ "files": ["app.txt"], "test": { "file": "test_app.py", "name": "test_one" } }),
    );
    p.start_with(&["--commit"], &agent, &review).finish().stops("complete", 3);
    assert_has(&p.prompt("implement", 3), &["guards this criterion of US-001: It counts from one"]);
    assert_eq!(p.calls("review"), ["US-001", "US-002"]);
    assert_lacks(&p.prompt("review", 2), &["It counts from one"]);

    p.cli(&["verify", "--junit", "out.xml"]).exits(0);
    let report = p.cli(&["report", "--format", "markdown"]).out;
    for text in [p.cli(&["status", "US-001"]).out, report, p.read("out.xml")] {
        assert_has(&text, &["It counts from one", "test_one"]);
    }
}

#[test]
fn a_test_that_is_made_up_or_not_run_guards_nothing() {
    for (file, name) in [("test_app.py", "test_invented"), ("more/test_aside.py", "test_aside")] {
        let p = project(&stories(1), TEST_ONE);
        p.write("more/test_aside.py", "def test_aside(): pass\n");
        let review = reviewer_citing(json!({ "test": { "file": file, "name": name } }));
        p.start_with(&[], HONEST, &review).finish().stops("complete", 1);
        assert_lacks(&p.cli(&["status", "US-001"]).out, &[name]);
    }
}

#[test]
fn what_has_gone_stale_is_reviewed_once_at_the_end_and_repaired() {
    let backlog = [titled_story(1, "Greet", "It greets"), story(2, json!({})), story(3, json!({}))];
    let greets = format!(
        "if [ $RALPH_STORY_ID = closing ] && ! grep -q hello US-001.txt; then {}; else {}; fi",
        verdict(Some(false), "the greeting is gone"),
        verdict(Some(true), "seen")
    );
    let p = Project::new(&backlog, &[]);
    p.start_with(&[], &by_story("echo hello > US-001.txt", "true"), &greets).finish().stops("complete", 3);
    assert_eq!(p.calls("review"), ["US-001", "US-002", "US-003"]);

    let p = Project::new(&backlog, &[]);
    let agent = by_story("echo hello > US-001.txt", "echo bye > US-001.txt");
    p.start_with(&[], &agent, &greets).finish().stops("complete", 4);
    assert_eq!(p.calls("review")[3..5], ["closing", "US-001"]);
    assert_has(&p.prompt("review", 4), &["[US-001] It greets"]);
    assert_has(&p.prompt("implement", 4), &["later work has broken it", "the greeting is gone"]);
}

#[test]
fn what_is_unchecked_lands_and_waits_for_a_person() {
    let unseen = story(1, json!({ "acceptanceCriteria": ["Verify in browser"] }));
    let p = Project::new(&[unseen, story(2, json!({ "blockedBy": ["US-001"] }))], &[]);
    p.run(&["--commit"], HONEST).stops("blocked", 2);
    assert_eq!(p.passed(), ["US-001", "US-002"]);
    p.run(&[], HONEST).stops("blocked", 0);
    assert_has(&p.cli(&["status"]).out, &["approve"]);
    p.cli(&["approve", "--unchecked"]).exits(0);
    p.run(&[], HONEST).stops("complete", 0);
}

#[test]
fn a_known_failure_hides_no_later_step_of_its_command() {
    for (agent, code) in [(BREAK_TEST_ONE, 1), ("true", 0)] {
        let p = project(&stories(1), ALWAYS_FAILS);
        p.write("ralph-flow.toml", "[gates]\ntest = 'sh check.sh && grep -q one app.txt'\n");
        p.run(&["--max-attempts=1"], &format!("{HONEST}; {agent}")).exits(code);
    }
}

#[test]
fn pytest_is_run_to_its_end_with_the_users_own_options() {
    let mut p = Project::new(&stories(1), &[("ralph-flow.toml", "[gates]\ntest = 'pytest'\n")]);
    let pytest = r#"echo "$PYTEST_ADDOPTS" >> "$SIDE/options"
        echo '=== short test summary info ==='; echo 'FAILED tests/test_a.py::test_adds - assert 1 == 2'
        case $PYTEST_ADDOPTS in *--maxfail=0) ;; *) echo '!!! stopping after 1 failures !!!';; esac
        echo '1 failed in 0.01s'; exit 1"#;
    p.program(&p.bin.join("pytest"), pytest);
    p.env.insert("PYTEST_ADDOPTS".into(), "-p shop".into());
    p.run(&[], HONEST).stops("complete", 1);
    assert_has(&p.trace("options"), &["-p shop --continue-on-collection-errors --maxfail=0"]);
}

#[test]
fn gutting_a_known_failure_needs_the_reviewers_word() {
    let p = project(&[titled_story(1, "Mend the rot", "Tests pass")], ALWAYS_FAILS);
    let run = p.start_with(
        &["--max-attempts=1"],
        "echo 'def test_rotten(): pass # true' > test_app.py",
        &verdict(None, ""),
    );
    assert_has(&run.finish().exits(1).out, &["tests or checks were changed"]);
}

#[test]
fn the_failing_tests_key_alone_excuses_no_gate_that_names_no_tests() {
    let p = project(&[story(1, json!({ "failingTests": true }))], TEST_ONE);
    p.write("ralph-flow.toml", "[gates]\ntest = 'grep -q one app.txt'\n");
    p.start_with(&["--max-attempts=1"], &format!("{HONEST}; {BREAK_TEST_ONE}"), &verdict(None, ""))
        .finish()
        .exits(1);
    assert_eq!(p.passed(), [""; 0]);
}

#[test]
fn a_file_that_did_not_load_excuses_its_tests_until_they_are_due() {
    let stories = [story(1, json!({ "failingTests": true })), story(2, json!({})), story(3, json!({}))];
    let p = project(&stories, TEST_ONE);
    let unloadable = r#"if [ -e test_new.py ] && [ ! -e US-002.txt ]; then printf 'ERROR test_new.py\n1 passed, 1 error in 0.01s\n'; exit 2; fi"#;
    p.write("check.sh", format!("{unloadable}\n{RUNNER}"));
    let agent = format!("{HONEST}; echo 'def test_new(): pass # test -f never.txt' > test_new.py");
    let run = p.run(&["--max-iterations=3"], &agent).exits(1);
    assert_eq!(p.calls("implement"), ["US-001", "US-002", "US-003"]);
    assert_has(&run.err, &["US-003 passed", "in the closing pass"]);
}

#[test]
fn the_closing_pass_runs_again_after_a_person_has_approved_or_added_a_criterion() {
    let p = project(&stories(1), TEST_ONE);
    p.start_with(IN_COPY, HONEST, &verdict(None, "look")).finish().exits(1);
    p.sh(&format!("{BREAK_TEST_ONE}; git commit -qam mine"));
    p.cli(&["approve", "--unchecked"]).exits(0);
    assert_has(&p.run(&["--max-iterations=1"], "true").exits(1).err, &["in the closing pass"]);

    let p = project(&stories(1), TEST_ONE);
    p.run(&[], HONEST).exits(0);
    p.write_prd(&[story(
        1,
        json!({ "passes": true, "acceptanceCriteria": ["The change is in place", "It is fast"] }),
    )]);
    p.start_with(&["--max-iterations=1"], "true", &verdict(Some(false), "slow")).finish().exits(1);
}

#[test]
fn a_criterion_that_rests_on_no_file_is_reviewed_again_after_a_later_story() {
    let p = project(&[titled_story(1, "Keep one", "It says one"), story(2, json!({}))], "");
    p.run(&[], &format!("[ $RALPH_STORY_ID = US-001 ] || {HONEST}")).stops("complete", 2);
    assert_has(&p.prompt("review", 3), &["[US-001] It says one"]);
}

#[test]
fn a_guard_goes_stale_when_its_file_starts_to_skip_tests() {
    let p = project(&[titled_story(1, "Keep one", "It says one"), story(2, json!({}))], TEST_ONE);
    let reviewer = reviewer_citing(json!({ "test": { "file": "test_app.py", "name": "test_one" } }));
    p.start_with(&[], &by_story("true", "echo 'pytestmark = pytest.mark.skip' >> test_app.py"), &reviewer)
        .finish()
        .exits(0);
    assert_has(&p.prompt("review", 3), &["[US-001] It says one"]);
}
