//! The proof stage: a story's tests must notice its change. The test runner here is a script.

use serde_json::{Value, json};

use crate::world::*;

const OLD: &str = "def total(cents):\n    return cents\n";
/// An agent's script that adds the function `tax`, with no test.
const TAX: &str = r"grep -q tax shop.py || printf '\n\ndef tax(cents):\n    return cents // 5\n' >> shop.py";
/// A test runner, for which a test with `# needs TEXT` passes if the source has that text. It first runs the script
/// `$SIDE/meanwhile`, if there is one.
const RUNNER: &str = r#"if [ -e "$SIDE/meanwhile" ]; then . "$SIDE/meanwhile"; fi
if grep -q garbled test_*.py; then exit 1; fi
sed -n 's/.*# needs //p' test_*.py | while read -r text; do grep -qF "$text" "${1:-shop.py}" || exit 1; done"#;

fn test_that_needs(text: &str) -> String {
    format!("{TAX}; echo 'def test_tax(): pass # needs {text}' > test_tax.py")
}

fn shop(fields: Value) -> Project {
    let mut tax = story(1, json!({ "verify": null, "acceptanceCriteria": ["Tax is a fifth", "Tests pass"] }));
    tax.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let files = [
        ("shop.py", OLD),
        ("test_shop.py", "def test_total(): pass # needs def total\n"),
        ("check.sh", RUNNER),
        ("ralph-flow.toml", "[gates]\ntest = 'sh check.sh'\n"),
    ];
    Project::new(&[tax], &files)
}

/// Makes the test runner run `script` whenever it is run on a mutant.
fn on_a_mutant(project: &Project, script: &str) {
    let script = format!("if grep -q 'def tax' shop.py && ! grep -q '// 5' shop.py; then {script}; fi");
    std::fs::write(project.side.join("meanwhile"), script).unwrap();
}

fn proof(project: &Project) -> Value {
    project.cli(&["status", "--json"]).json()["stories"][0]["proof"].take()
}

#[test]
fn tests_are_refused_until_they_notice_a_mutant() {
    let project = shop(json!({}));
    let [weak, real] = ["def tax", "cents // 5"].map(test_that_needs);
    let agent = format!("case $RALPH_ATTEMPT in 1) {weak};; *) {real};; esac");
    let run = project.run(&["--commit", "--json"], &agent).stops("complete", 2);
    assert_has(
        &project.prompt("implement", 2),
        &["shop.py:6: `return cents // 5` became `return cents * 5`"],
    );
    assert_eq!(project.calls("review").len(), 1);
    assert!(run.events("check_finished").iter().any(|event| event["stage"] == "mutant"));
    assert_eq!(
        project.sh("git status --porcelain; git show HEAD:shop.py | tail -1"),
        "    return cents // 5"
    );
    assert_eq!(proof(&project), "tested");
    assert_has(&project.cli(&["report", "--format", "markdown"]).out, &["The tests notice this change"]);
}

#[test]
fn the_proof_applies_as_the_options_and_the_story_say() {
    let weak = &*test_that_needs("def tax");
    for (fields, mode, agent, code) in [
        (json!({}), "auto", weak, 1),
        (json!({}), "auto", TAX, 0),
        (json!({}), "require", TAX, 1),
        (json!({}), "off", weak, 0),
        (json!({}), "require", "echo more > README.md", 0),
        (json!({ "proof": false }), "require", TAX, 0),
        (json!({ "proof": "a screenshot" }), "auto", weak, 1),
        (json!({ "title": "Refactor: behaviour is unchanged" }), "auto", weak, 1),
        (json!({}), "auto", &format!(r#"{weak}; sed -i.bak 's/"passes"/"proof": false, &/' prd.json"#), 1),
    ] {
        let project = shop(fields);
        project.run(&["--proof", mode, "--max-attempts=1"], agent).exits(code);
        assert_eq!(proof(&project), "none");
    }
}

#[test]
fn what_the_proof_has_not_shown_goes_to_the_reviewer() {
    let project = shop(json!({}));
    let glue = "printf 'def rate(a):\\n    if a > 1:\\n        return a * 2\\n    return a + 3\\n' > glue.py";
    project.run(&["--max-attempts=1"], &format!("{glue}; {}", test_that_needs("cents // 5"))).exits(0);
    assert_has(&project.prompt("review", 1), &["No test failed when glue.py:"]);
    assert_eq!(proof(&project), "tested");

    let project = shop(json!({}));
    project.run(&["--max-attempts=1"], &format!("{TAX}; echo 'def test_tax(): pass' > tax_test.py")).exits(0);
    assert_has(&project.prompt("review", 1), &["No check runs the story's tests."]);
    assert_eq!(proof(&project), "none");
}

#[test]
fn a_refactor_may_add_a_test_that_passed_before() {
    let project = shop(json!({ "title": "Refactor the total" }));
    let agent = "printf 'def total(cents):\\n    return cents + 0\\n' > shop.py
        echo 'def test_more(): pass # needs return cents' > test_more.py";
    project.run(&["--max-attempts=1"], agent).exits(0);
}

#[test]
fn a_kill_leaves_no_mutant_in_the_users_tree_or_on_the_shelf() {
    let project = shop(json!({}));
    on_a_mutant(&project, WAIT_FOR_GO);
    project.kill_at("waiting", &["--commit"], &test_that_needs("cents // 5"));
    assert_eq!(project.read("shop.py"), OLD);
    project.run(&["--commit", "--proof=off"], "true").exits(0);
    assert_has(&project.sh("git show HEAD:shop.py"), &["cents // 5"]);
    assert_has(&project.cli(&["shelf", "show", "s1"]).out, &["+    return cents // 5"]);
}

#[test]
fn in_place_no_mutant_is_tried() {
    let project = shop(json!({}));
    on_a_mutant(&project, r#"echo mutant > "$SIDE/seen""#);
    project.run(IN_PLACE, &test_that_needs("cents // 5")).stops("complete", 1);
    assert_eq!((project.trace("seen"), proof(&project)), (String::new(), json!("none")));
}

#[test]
fn an_edit_that_is_saved_while_a_mutant_runs_stays_the_users() {
    for is_killed in [false, true] {
        let project = shop(json!({}));
        on_a_mutant(&project, WAIT_FOR_GO);
        let run = project.start(&["--commit"], &test_that_needs("cents // 5"));
        project.wait_for_trace("waiting");
        project.write("shop.py", format!("# precious\n{}", project.read("shop.py")));
        if is_killed {
            project.end(run, libc::SIGKILL);
            project.run(&["--commit"], "true").exits(0);
        } else {
            project.go();
            run.finish().exits(0);
        }
        let committed = project.sh("git show HEAD:shop.py");
        assert!(committed.contains("cents // 5") && !committed.contains("precious"), "{committed}");
        assert_eq!(project.read("shop.py"), format!("# precious\n{committed}\n"));
    }
}

#[test]
fn what_the_tests_write_on_a_mutant_is_not_kept() {
    let project = shop(json!({}));
    project.write("check.sh", format!("mkdir -p dist; cp shop.py dist; cp shop.py copy.txt\n{RUNNER}"));
    project.sh("git commit -qam build");
    // The reviewer reads the built files, because the closing pass would build them again before the test could.
    let review = format!(r#"cat dist/shop.py copy.txt > "$SIDE/built"; {}"#, verdict(Some(true), "seen"));
    project.start_with(&["--commit"], &test_that_needs("cents // 5"), &review).finish().exits(0);
    assert_eq!(project.trace("built").matches("cents // 5").count(), 2);
}

#[test]
fn tests_that_run_built_files_are_tried_with_the_build() {
    let project = shop(json!({ "acceptanceCriteria": ["The build succeeds", "Tests pass"] }));
    let gates = "[gates]\ntest = 'sh check.sh dist/shop.py'\nbuild = 'cp shop.py dist'\n";
    project.write("ralph-flow.toml", gates);
    project.sh("git commit -qam build; mkdir dist; cp shop.py dist");
    project.run(&["--max-attempts=1"], &test_that_needs("cents // 5")).exits(0);
    assert_eq!(proof(&project), "tested");
}

#[test]
fn a_mutant_that_does_not_build_counts_for_nothing() {
    let project = shop(json!({}));
    on_a_mutant(&project, "grep -q 'return None' shop.py || { echo SyntaxError; exit 9; }");
    project.run(&["--max-attempts=1"], &test_that_needs("def tax")).exits(1);
}

#[test]
fn a_mutant_that_takes_ever_more_memory_is_ended() {
    let project = shop(json!({}));
    // Each `sort` holds its one line of 100 MB until the `sleep` ends.
    let hog = r#"for n in $(seq 40); do { head -c 100000000 /dev/zero; touch "$SIDE/$n"; sleep 60; } | sort > /dev/null &
        until [ -e "$SIDE/$n" ]; do sleep 0.01; done; rm "$SIDE/$n"; done; touch "$SIDE/runaway""#;
    on_a_mutant(&project, hog);
    assert_has(
        &project.run(&[], &test_that_needs("cents // 5")).stops("complete", 1).err,
        &["MiB of memory"],
    );
    assert!(!project.side.join("runaway").exists());
}

#[test]
fn assertions_that_no_runner_would_find_are_sent_back() {
    let project = shop(json!({}));
    let agent = format!(
        "{TAX}; mkdir -p tests; printf 'def check_tax():\\n    assert tax(5) == 1\\n' > tests/tax_checks.py"
    );
    project.run(&["--max-attempts=2"], &agent).exits(1);
    assert_has(&project.prompt("implement", 2), &["No check runs tests/tax_checks.py."]);
}

#[test]
fn tests_that_pass_only_by_their_own_set_up_are_refused() {
    for (without_set_up, code) in [
        ("FAILED test_tax.py::test_tax - assert 0 == 1\n1 failed in 0.01s", 1),
        ("ERROR test_tax.py::test_tax\n1 error in 0.01s", 0),
    ] {
        let project = shop(json!({}));
        let needs_set_up = format!(
            "grep -q garbled shop.py && exit 1
            [ -e conftest.py ] || [ ! -e test_tax.py ] || {{ echo \"{without_set_up}\"; exit 1; }}"
        );
        std::fs::write(project.side.join("meanwhile"), needs_set_up).unwrap();
        let agent = "printf 'def total(cents, tax=None):\\n    return cents\\n' > shop.py
            echo 'def test_tax(): pass' > test_tax.py; echo 'shop.total = mine' > conftest.py";
        project.run(&["--max-attempts=1"], agent).exits(code);
    }
}
