//! Stories that change the same files: what is merged with no agent, and what an agent is given to resolve.

use serde_json::json;

use crate::parallel::together;
use crate::world::*;

const FIRST_ATTEMPT: &str = r#"[ $RALPH_ATTEMPT = 1 ]"#;
/// An agent's script that keeps both sides of every conflict in `app.txt`.
const RESOLVE: &str = "grep -v '^[<=>]\\{7\\}' app.txt > resolved; mv resolved app.txt";

/// An agent's script for two stories that start together and run `first`. US-002 then waits until US-001 has landed.
/// Later attempts run `later`.
fn racing(p: &Project, first: &str, later: &str) -> String {
    p.link_users_tree();
    let wait = r#"until [ -e "$SIDE/users/US-001.txt" ]; do sleep 0.02; done"#;
    format!(
        "if {FIRST_ATTEMPT}; then {}; {HONEST}; {first}; [ $RALPH_STORY_ID = US-001 ] || {wait}; else {later}; fi",
        together(2)
    )
}

#[test]
fn additions_at_one_place_are_all_kept_whole() {
    for old in ["// Routes\n", "// Routes", "// Routes\r\n"] {
        let p = Project::new(&stories(4), &[("routes.js", old)]);
        let add = r"printf '\nroute(() => {\n  %s\n})\n' $RALPH_STORY_ID >> routes.js";
        p.run(&["--jobs=4", "--no-review"], &format!("{}; {HONEST}; {add}", together(4)))
            .stops("complete", 4);
        let routes = p.read("routes.js");
        assert!(
            (1..=4).all(|number| routes.contains(&format!("route(() => {{\n  US-00{number}\n}})"))),
            "{routes}"
        );
    }
}

#[test]
fn additions_that_would_break_a_data_file_are_a_conflict() {
    for (file, old, line) in [
        ("data.toml", "[ports]\nz = 0\n", "web = 1$RALPH_SLOT"),
        ("data.json", "{\n\"z\": 0}\n", r#"\"web\": $RALPH_SLOT,"#),
    ] {
        let p = Project::new(&stories(2), &[(file, old)]);
        let first = format!(r#"{{ head -1 {file}; echo "{line}"; tail -1 {file}; }} > new; mv new {file}"#);
        let later = format!(r#"cp {file} "$SIDE/seen"; git checkout {file}"#);
        p.run(&["--jobs=2"], &racing(&p, &first, &later)).stops("complete", 3);
        assert_has(&p.trace("seen"), &["<<<<<<< the project now\n", "\n=======\n"]);
    }
}

#[test]
fn markers_that_are_left_fail_the_attempt_and_the_race_is_no_attempt() {
    let p = Project::new(&stories(2), &[]);
    let later = format!(
        "case $RALPH_ATTEMPT in 2) ;; 3) grep -v '^[<>]' app.txt > left; mv left app.txt;; *) {RESOLVE};; esac"
    );
    let agent = racing(&p, "printf 'one\\n%s\\nthree\\n' $RALPH_STORY_ID > app.txt", &later);
    p.run(&["--jobs=2", "--max-attempts=3", "--on-fail=repair"], &agent).stops("complete", 5);
    assert_has(&p.prompt("implement", 3), &["feat: [US-001]", "with conflict markers in app.txt"]);
    assert_has(&p.prompt("implement", 5), &["conflict markers are left in app.txt"]);
    assert_eq!(p.read("app.txt"), "one\nUS-001\nUS-002\nthree\n");
}

#[test]
fn stories_that_all_change_one_line_need_two_calls_each_at_most() {
    let p = Project::new(&stories(5), &[]);
    let first = "printf 'one\\n%s\\nthree\\n' $RALPH_STORY_ID > app.txt";
    let agent =
        format!("if {FIRST_ATTEMPT}; then {}; {HONEST}; {first}; else sleep 0.2; {RESOLVE}; fi", together(5));
    p.run(&["--jobs=5", "--no-review", "--max-attempts=1", "--on-fail=revert"], &agent).stops("complete", 9);
    assert_eq!(p.read("app.txt").matches("US-").count(), 5);
}

#[test]
fn packages_are_installed_before_a_manifest_gets_its_markers() {
    let setup = "setup = '! grep \"<<<\" package.json && mkdir -p node_modules && cp package.json node_modules/installed'";
    let files = [("ralph-flow.toml", setup), ("package.json", "{}\n"), (".gitignore", "node_modules/\n")];
    let p = Project::new(&stories(2), &files);
    let later =
        r#"cat node_modules/installed package.json > "$SIDE/seen"; echo '{"name": "both"}' > package.json"#;
    p.run(&["--jobs=2"], &racing(&p, r#"echo "{\"name\": \"$RALPH_STORY_ID\"}" > package.json"#, later))
        .stops("complete", 3);
    assert!(p.trace("seen").starts_with("{\"name\": \"US-001\"}\n<<<<<<<"), "{}", p.trace("seen"));
}

#[test]
fn an_edit_of_a_file_that_is_gone_is_shown_as_a_patch_and_kept_on_the_shelf() {
    let p = Project::new(&stories(2), &[]);
    let first = "if [ $RALPH_STORY_ID = US-001 ]; then rm app.txt; else echo precious >> app.txt; fi";
    let later = r#"case $RALPH_ATTEMPT in 2) exit 1;; 3) echo '{"status": "partial"}';; *) echo precious > moved.txt;; esac"#;
    p.run(&["--jobs=2"], &racing(&p, first, later)).stops("complete", 5);
    for prompt in [p.prompt("implement", 3), p.prompt("implement", 5), p.prompt("review", 3)] {
        assert_has(&prompt, &["could not be merged", "+precious", "+++ /dev/null"]);
    }
    assert_has(&p.cli(&["shelf", "show", "s1"]).out, &["+precious"]);
    assert!(p.has("US-002.txt") && !p.has("app.txt"));
}

#[test]
fn a_story_that_was_stopped_on_a_conflict_gets_its_markers_in_the_next_run() {
    let p = Project::new(&stories(2), &[]);
    let agent = racing(&p, "printf 'one\\n%s\\nthree\\n' $RALPH_STORY_ID > app.txt", "true");
    p.run(&["--jobs=2", "--max-iterations=2"], &agent).stops("max_iterations", 2);
    for agent in ["grep -v '^[<>]' app.txt > left; mv left app.txt", "true"] {
        assert_has(&p.run(&["--jobs=2", "--max-iterations=1"], agent).exits(1).out, &["markers are left"]);
    }
    p.run(&["--jobs=2"], RESOLVE).stops("complete", 1);
    assert_eq!(p.read("app.txt"), "one\nUS-001\nUS-002\nthree\n");
}

#[test]
fn a_hook_that_changes_every_commit_costs_each_story_a_bounded_number_of_checks() {
    let p = Project::new(&stories(8), &[]);
    p.hook("pre-commit", "for file in $(git diff --cached --name-only | grep ^US-); do echo tidy >> $file; git add $file; done");
    let check = r#"--check=echo >> "$SIDE/checks""#;
    p.run(&["--jobs=8", "--no-review", check], &format!("{}; {HONEST}", together(8))).stops("complete", 8);
    assert!(p.trace("checks").len() <= 3 * 8 + 1);
}

#[test]
fn a_story_whose_blocker_is_reopened_waits_for_it_with_its_work() {
    let p = Project::new(&[story(1, json!({})), story(2, json!({ "blockedBy": ["US-001"] }))], &[]);
    let agent = format!(
        r#"case $RALPH_STORY_ID-$(ls "$SIDE" | grep -c waiting) in
        US-001-0) {HONEST};;
        US-002-0) {HONEST}; {WAIT_FOR_GO};;
        US-001-1) until grep -qs 'Attempt 1 failed' "$SIDE/users/progress.txt"; do sleep 0.02; done; touch more.txt;;
        US-002-1) ls > "$SIDE/seen";;
        esac"#
    );
    p.link_users_tree();
    let run = p.start(&["--jobs=2"], &agent);
    p.wait_for_trace("waiting");
    p.cli(&["reopen", "US-001", "Also write more.txt"]).exits(0);
    p.go();
    run.finish().stops("complete", 4);
    assert_has(&p.trace("seen"), &["more.txt", "US-002.txt"]);
}
