//! Which commands judge a story, and when their exit code is not believed.

use serde_json::{Value, json};

use crate::world::*;

/// A project whose `test` gate prints `suite.txt`, and exits with its last line.
fn with_suite(story: Value, output: &str) -> Project {
    let config = "[gates]\ntest = 'cat suite.txt; exit `tail -1 suite.txt`'\n";
    Project::new(&[story], &[("ralph-flow.toml", config), ("suite.txt", output)])
}

#[test]
fn a_suite_that_the_story_broke_fails_it_whatever_the_exit_code() {
    let green = "2 passed in 0.1s\n0\n";
    for (before, after, code) in [
        (green, "1 failed, 1 passed in 0.1s\n0", 1),
        (green, "..\n0", 1),
        (green, "no tests ran in 0.1s\n5", 1),
        ("no tests ran in 0.1s\n5\n", "collected 0 items\n1 error in 0.1s\n2", 1),
        ("no tests ran in 0.1s\n5\n", "no tests ran in 0.2s\n5", 0),
        ("fine\n0\n", "0", 0),
    ] {
        let project = with_suite(story(1, json!({})), before);
        project.run(&["--max-attempts=1"], &format!("{HONEST}; echo '{after}' > suite.txt")).exits(code);
    }
}

#[test]
fn a_command_that_looks_for_a_failure_is_believed() {
    let project =
        Project::new(&[story(1, json!({ "verify": "echo '1 failed in 0.1s' | grep failed" }))], &[]);
    project.run(&[], HONEST).exits(0);
}

#[test]
fn warnings_fail_a_criterion_that_forbids_them_unless_the_reviewer_vouches() {
    for (args, code) in [(&["--no-review"][..], 1), (&[], 0)] {
        let config = "[gates]\nbuild = 'echo a.c: warning: unused; seq 2000'\n";
        let project = Project::new(
            &[story_with_criteria(1, &["It builds with no warnings"])],
            &[("ralph-flow.toml", config)],
        );
        project.run(&[args, &["--max-attempts=1"]].concat(), HONEST).exits(code);
        assert_eq!(project.prompt("review", 1).contains("\na.c: warning"), code == 0);
    }
}

#[test]
fn a_nested_project_judges_the_stories_that_change_it() {
    let gut = "echo '{}' > site/package.json";
    for (page, criterion, agent, code) in [
        ("good", "It works", "echo bad > site/page", 1),
        ("good", "It works", &format!("echo bad > site/page; {gut}"), 1),
        ("bad", "It works", "echo worse > site/page", 0),
        ("bad", "Tests pass", "echo worse > site/page", 1),
        ("bad", "Tests pass", HONEST, 0),
        ("good", "Tests pass", "rm -r site", 0),
    ] {
        let package = r#"{"scripts": {"test": "grep -q good page"}}"#;
        let files = [
            ("package.json", package),
            ("page", "good"),
            ("site/package.json", package),
            ("site/page", page),
        ];
        let project = Project::new(&[story_with_criteria(1, &[criterion])], &files);
        project.program(&project.bin.join("npm"), "grep -q scripts package.json && grep -q good page");
        project.run(&["--max-attempts=1"], agent).exits(code);
    }
}

#[test]
fn a_second_language_must_pass_too_if_its_tools_are_there() {
    for (bundle, code) in [("exit 1", 1), ("exit 127", 0)] {
        let files = [("package.json", r#"{"scripts": {"lint": "oxlint"}}"#), ("Gemfile", "gem 'rubocop'")];
        let project = Project::new(&[story_with_criteria(1, &["Lint passes"])], &files);
        project.program(&project.bin.join("npm"), "true");
        project.program(&project.bin.join("bundle"), bundle);
        assert_has(&project.run(&["--max-attempts=1"], HONEST).exits(code).err, &["rubocop`, failed before"]);
    }
}

#[test]
fn a_storys_own_narrower_check_stands_for_a_guessed_gate_but_not_for_the_tests() {
    for (tool, gate, code) in [("ruff check", "Lint", 0), ("pytest", "Tests", 1)] {
        let story = story_with_criteria(1, &[&format!("`{tool} pkg/` passes"), &format!("{gate} pass")]);
        let project = Project::new(&[story], &[("requirements.txt", "ruff\npytest\n")]);
        for program in ["ruff", "pytest", "python3"] {
            project.program(&project.bin.join(program), r#"case "$*" in *pkg/) ;; *) exit 1 ;; esac"#);
        }
        project.run(&["--max-attempts=1"], HONEST).exits(code);
    }
}

#[test]
fn a_missing_tool_is_named_before_any_agent_is_called() {
    let project =
        Project::new(&[story_with_criteria(1, &["Tests pass"])], &[("requirements.txt", "pytest\n")]);
    project.program(&project.bin.join("python3"), "echo 'python3: No module named pytest'; exit 1");
    for args in [&["run"][..], &["plan", "Add a cart", "--yes"]] {
        assert_has(&project.run(args, HONEST).exits(2).err, &["pytest", "[gates]"]);
    }
    assert_eq!(project.trace("calls"), "");
}

#[test]
fn a_broken_gate_costs_one_story_until_another_fixes_it() {
    let stories = [
        story_with_criteria(1, &["Lint passes"]),
        story_with_criteria(2, &["Lint passes"]),
        story(3, json!({})),
    ];
    for (fix, calls) in [("true", "US-001 US-003"), ("touch fixed", "US-001 US-003 US-002")] {
        let config = "[gates]\nlint = 'test -f fixed || { echo no rules; false; }'\n";
        let project = Project::new(&stories, &[("ralph-flow.toml", config)]);
        let agent = format!("{HONEST}; if [ $RALPH_STORY_ID = US-003 ]; then {fix}; fi");
        assert_has(&project.run(&["--max-attempts=1"], &agent).exits(1).err, &["2 open stories name it"]);
        assert_eq!(project.calls("implement").join(" "), calls);
        assert_has(&project.prompt("implement", 1), &["\nno rules"]);
    }
}

#[test]
fn one_suite_runs_once_and_a_command_that_does_not_is_named() {
    let criteria = ["npm test passes", "npx vitest run passes", "Tests pass"];
    let story =
        story(1, json!({ "verify": null, "acceptanceCriteria": criteria, "testCommands": ["./try.sh"] }));
    let project = Project::new(&[story], &[("package.json", r#"{"scripts": {"test": "vitest run"}}"#)]);
    assert_eq!(project.cli(&["explain", "--json"]).json()["stories"][0]["checks"], json!(["npm test"]));
    assert_has(&project.cli(&["validate"]).exits(0).err, &["not run: `./try.sh`"]);
}

#[test]
fn a_loop_whose_check_was_green_asks_the_reviewer() {
    let no = verdict(Some(false), "not fixed");
    for (check, review, code, is_unchecked) in
        [("true", &*no, 1, false), ("true", "echo Hello", 0, true), ("test -f loop.txt", &no, 0, false)]
    {
        let project = Project::new(&[], &[]);
        let args = ["loop", "Fix it", "--check", check, "--max-iterations=1", "--json"];
        let run = project.start_with(&args, HONEST, review).finish().exits(code);
        assert_eq!(run.json()["unchecked"] != json!([]), is_unchecked);
    }
}

#[test]
fn the_reviewer_is_asked_about_the_earlier_stories_that_one_could_break() {
    let waiting = story(4, json!({ "blockedBy": ["US-002"] }));
    let stories = [
        story_with_criteria(1, &["Blanks stay"]),
        story_with_criteria(2, &["It is teal"]),
        story_with_criteria(3, &["It is round"]),
        waiting,
    ];
    let project = Project::new(&stories, &[]);
    let agent =
        format!("{HONEST}; echo a >> AGENTS.md; case $RALPH_STORY_ID in *[14]) echo a >> app.txt;; esac");
    let answers = r#"{"criteria": [{"index": 1, "met": true, "evidence": "a"}, {"index": 2, "met": false, "evidence": "b"}]}"#;
    project.start_with(&["--max-attempts=1"], &agent, &format!("echo '{answers}'")).finish().exits(1);
    assert_eq!(project.passed(), ["US-001", "US-002", "US-003"]);
    assert_has(&project.prompt("review", 4), &["[US-002] It is teal [US-001] Blanks stay\n"]);
}

#[test]
fn code_comes_before_prose_in_a_diff_that_is_cut() {
    let project = Project::new(&stories(1), &[]);
    let notes = "for n in a b c d e f g h; do seq -f 'note %g' 3000 > $n.md; done";
    project.run(&[], &format!("{HONEST}; {notes}; seq -f 'let v%g = 1;' 2500 > z.js")).exits(0);
    assert_has(&project.prompt("review", 1), &["v1250 ", "note 1\n"]);
}

#[test]
fn two_gates_with_the_same_recipe_stay_two_commands() {
    let makefile = "test:\n\t./check\nlint:\n\t./check\n";
    let project =
        Project::new(&[story_with_criteria(1, &["Tests pass", "Lint passes"])], &[("Makefile", makefile)]);
    assert_has(&project.cli(&["explain"]).exits(0).out, &["make test", "make lint"]);
}
