//! Checks as people write them in shell: pipes, bash's own syntax, and commands that could never start.

use serde_json::{Value, json};

use crate::world::*;

fn verified_by(command: &str) -> Value {
    story(1, json!({ "verify": [command] }))
}

#[test]
fn a_failure_in_a_pipe_fails_the_story_and_is_shown_as_written() {
    let command = "sh build.sh 2>&1 | tail -5";
    let project = Project::new(&[verified_by(command)], &[("build.sh", "echo no such type; exit 1")]);
    let run = project.run(&["--max-attempts=2"], HONEST).exits(1);
    assert_has(&project.prompt("implement", 2), &[command, "no such type"]);
    assert_lacks(&(project.prompt("implement", 2) + &run.out + &run.err), &["_rf_"]);
}

#[test]
fn checks_and_setup_run_under_bash_without_its_start_up_files() {
    let check =
        "source ./env.sh && [[ $COLOUR == gr* ]] && cmp <(yes | head -1) <(echo y) && test -f US-001.txt";
    let files = [("env.sh", "COLOUR=green"), ("ralph-flow.toml", "setup = 'source ./env.sh'")];
    let mut project = Project::new(&[verified_by(check)], &files);
    std::fs::write(project.side.join("start"), "exit 7").unwrap();
    project.env.insert("BASH_ENV".into(), project.side.join("start").display().to_string());
    project.run(&[], HONEST).stops("complete", 1);
}

#[test]
fn a_command_that_can_never_start_is_refused_before_any_agent_call() {
    for (command, cause) in [
        ("test -f 'a", "syntax error"),
        ("Check that the page loads", "prose"),
        ("echo \0", "NUL"),
        (&"true; ".repeat(200_000), "too long"),
    ] {
        let project = Project::new(&[story(2, json!({ "priority": 0 })), verified_by(command)], &[]);
        assert_has(&project.run(&[], HONEST).exits(2).err, &["US-001", cause]);
        assert_has(&project.cli(&["validate"]).exits(2).err, &["US-001", cause]);
        assert_eq!(project.trace("calls"), "");
    }
    let project = Project::new(&stories(1), &[]);
    assert_has(&project.run(&["--check", "true &&"], HONEST).exits(2).err, &["syntax error"]);
    assert_has(
        &project.cli(&["hook", "start", "Work", "--session=a", "--check", "true &&"]).exits(2).err,
        &["syntax error"],
    );
}

#[test]
fn a_command_that_may_yet_start_or_that_nothing_needs_is_not_refused() {
    let config = [("ralph-flow.toml", "[gates]\nlint = 'true &&'")];
    let done = story(2, json!({ "passes": true, "verify": "Look at the page" }));
    let project = Project::new(&[verified_by("./later.sh the page"), done], &config);
    project.run(&[], "echo true > later.sh; chmod +x later.sh").exits(0);
    let project = Project::new(&[story_with_criteria(1, &["Lint passes"])], &config);
    assert_has(&project.run(&[], HONEST).exits(2).err, &["US-001", "syntax error"]);
}

#[test]
fn a_script_that_deploys_is_not_run_from_another_folder() {
    let makefile = [("tools/web/Makefile", "check:\n\t./deploy now && kubectl apply\n")];
    let project = Project::new(&[story_with_criteria(1, &["`make -C tools/web check` passes"])], &makefile);
    project.program(&project.bin.join("make"), r#"echo ran > "$SIDE/make""#);
    project.run(&[], HONEST).exits(0);
    assert_eq!((project.trace("make"), project.calls("review").len()), (String::new(), 1));
}

#[test]
fn the_reviewer_sees_changed_code_before_what_was_deleted_or_moved() {
    let project = Project::new(&stories(1), &[]);
    project.sh("mkdir gone moved cut; for n in $(seq 20); do for f in gone moved cut; do \
         seq -f \"let $f${n}_%g = 1;\" 500 > $f/$n.js; done; done; git add -A; git commit -qm more");
    let change =
        "rm -r gone; mv moved here; for f in cut/*; do : > $f; done; seq -f 'let v%g = 1;' 900 > main.js";
    project.run(&[], &format!("{HONEST}; {change}")).exits(0);
    assert_has(&project.prompt("review", 1), &["v450 ", "gone/9.js", "cut/9.js", "moved/9.js to here/9.js"]);
}

#[test]
fn a_storys_test_command_replaces_the_gate_unless_a_test_is_outside_its_folder() {
    for (change, runs) in [("true", 1), ("touch test_b.py", 2)] {
        let files = [("pytest.ini", ""), ("tests/test_a.py", "")];
        let project =
            Project::new(&[story_with_criteria(1, &["python3 -m pytest tests/ -q passes"])], &files);
        project.program(&project.bin.join("python3"), "echo '1 passed in 0.01s'");
        let run = project.run(&["--json", "--proof=off"], &format!("{HONEST}; {change}")).exits(0);
        let checks = run.events("check_finished");
        assert_eq!(checks.iter().filter(|check| check["stage"] == "story").count(), runs);
    }
}
