//! The tests must notice the change. The runner here is a script, which knows which code each test accepts.

use serde_json::{Value, json};

use crate::world::*;

const OLD: &str = "def total(cents):\n    return cents\n";
const TAX: &str = r"grep -q tax shop.py || printf '\n\ndef tax(cents):\n    return cents // 5\n' >> shop.py";
/// Each `# needs TEXT` in a test is met if the source has that text.
const RUNNER: &str = r#"if [ -e "$SIDE/meanwhile" ]; then . "$SIDE/meanwhile"; fi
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

/// Has the runner do this whenever it is run on a mutant.
fn on_a_mutant(project: &Project, script: &str) {
    let script = format!("if grep -q 'def tax' shop.py && ! grep -q '// 5' shop.py; then {script}; fi");
    std::fs::write(project.side.join("meanwhile"), script).unwrap();
}

fn proof(project: &Project) -> Value {
    project.cli(&["status", "--json"]).json()["stories"][0]["proof"].take()
}

#[test]
fn a_test_must_fail_on_the_old_source_and_on_a_mutant() {
    let project = shop(json!({}));
    let [empty, weak, real] = ["def total", "def tax", "cents // 5"].map(test_that_needs);
    let agent = format!("case $RALPH_ATTEMPT in 1) {empty};; 2) {weak};; *) {real};; esac");
    let run = project.run(&["--commit", "--json"], &agent).stops("complete", 3);
    assert_has(&project.prompt("implement", 2), &["pass without the change"]);
    assert_has(
        &project.prompt("implement", 3),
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
fn it_applies_as_the_options_and_the_story_say() {
    let unnamed = json!({ "acceptanceCriteria": ["Tax is a fifth"] });
    for (fields, mode, agent, code) in [
        (json!({}), "auto", TAX, 1),
        (json!({}), "off", TAX, 0),
        (json!({}), "require", "echo more > README.md", 0),
        (json!({ "proof": false }), "require", TAX, 0),
        (json!({ "proof": "a screenshot" }), "auto", TAX, 1),
        (unnamed.clone(), "auto", TAX, 0),
        (unnamed, "require", TAX, 1),
        (json!({}), "auto", &format!(r#"{TAX}; sed -i.bak 's/"passes"/"proof": false, &/' prd.json"#), 1),
    ] {
        let project = shop(fields);
        project.run(&["--proof", mode, "--max-attempts=1"], agent).exits(code);
        assert_eq!(proof(&project), "none");
    }
}

#[test]
fn a_refactor_may_add_a_test_that_passed_before() {
    let project = shop(json!({ "title": "Refactor the total" }));
    let agent = "printf 'def total(cents):\\n    return cents + 0\\n' > shop.py
        echo 'def test_more(): pass # needs return cents' > test_more.py";
    project.run(&["--max-attempts=1"], agent).exits(0);
}

#[test]
fn a_kill_leaves_no_mutant_even_before_the_next_run() {
    let project = shop(json!({}));
    on_a_mutant(&project, WAIT_FOR_GO);
    project.kill_at("waiting", &["--commit"], &test_that_needs("cents // 5"));
    assert_has(&project.read("shop.py"), &["cents // 5"]);
    project.run(&["--commit", "--proof=off"], "true").exits(0);
    assert_has(&project.sh("git show HEAD:shop.py"), &["cents // 5"]);
}

#[test]
fn an_edit_saved_over_a_mutant_is_kept_without_it() {
    for is_killed in [false, true] {
        let project = shop(json!({}));
        on_a_mutant(&project, WAIT_FOR_GO);
        let run = project.start(&["--commit"], &test_that_needs("cents // 5"));
        project.reach("waiting");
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
        assert_has(&project.sh("cat shop.py; git log -p --glob=refs/ralph-flow/shelf"), &["precious"]);
    }
}

#[test]
fn a_killed_worktrees_mutant_does_not_reach_the_shelf() {
    let project = shop(json!({}));
    on_a_mutant(&project, WAIT_FOR_GO);
    project.kill_at("waiting", &["--worktree"], &test_that_needs("cents // 5"));
    project.run(&["--worktree", "--max-attempts=1", "--no-review"], "true").exits(1);
    assert_has(&project.cli(&["shelf", "show", "s1"]).out, &["+    return cents // 5"]);
}

#[test]
fn what_the_tests_write_on_a_mutant_is_not_kept() {
    let project = shop(json!({}));
    project.write("check.sh", format!("mkdir -p dist; cp shop.py dist; cp shop.py copy.txt\n{RUNNER}"));
    project.sh("git commit -qam build");
    // The reviewer looks before the closing pass builds it again.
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
