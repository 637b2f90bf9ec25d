//! A story is judged on what lands, and not on files in its copy that no commit can hold, such as ignored ones.

use serde_json::json;

use crate::world::*;

fn story_that_needs(file: &str) -> serde_json::Value {
    story(1, json!({ "verify": [format!("grep -q precious {file}")] }))
}

#[test]
fn a_repository_that_the_agent_makes_lands_as_plain_files() {
    let project = Project::new(&[story_that_needs("web/code")], &[]);
    let agent = "git init -q web; echo precious > web/code; git -C web add -A; git -C web commit -qm app";
    project.run(IN_COPY, agent).stops("complete", 1);
    assert_eq!(project.sh("git show HEAD:web/code; git status --porcelain; ls -A web"), "precious\ncode");
}

#[test]
fn a_check_may_need_an_ignored_file_that_setup_makes() {
    let files =
        [(".gitignore", "lib/\n"), ("ralph-flow.toml", "setup = 'mkdir -p lib; echo precious > lib/code'")];
    Project::new(&[story_that_needs("lib/code")], &files).run(IN_COPY, HONEST).stops("complete", 1);
}

#[test]
fn a_story_does_not_pass_on_a_file_whose_place_is_taken() {
    let project = Project::new(&[story_that_needs("local.env")], &[(".gitignore", "*.env\n")]);
    project.write("local.env", "mine\n");
    project.run(&["--worktree", "--stall=1"], &format!("echo precious > local.env; {HONEST}")).exits(1);
    assert_eq!(project.sh("cat local.env .git/ralph-flow/kept/*/local.env"), "mine\nprecious");
}

#[test]
fn a_parked_or_killed_storys_ignored_files_are_stored() {
    for is_killed in [false, true] {
        let project = Project::new(&stories(1), &[(".gitignore", "lib/\n")]);
        let agent = "mkdir lib; echo precious > lib/code";
        if is_killed {
            project.kill_at("waiting", &["--worktree"], &format!("{agent}; {WAIT_FOR_GO}"));
        }
        let run = project.run(&["--worktree", "--stall=1"], if is_killed { "true" } else { agent }).exits(1);
        assert_has(&run.out, &["lib/code", "ralph-flow/kept/"]);
        assert_eq!(project.sh("cat .git/ralph-flow/kept/*/lib/code"), "precious");
    }
}

#[test]
fn a_story_does_not_pass_on_edits_inside_a_submodule() {
    let setup = "setup = 'git -c protocol.file.allow=always submodule update --init'\n";
    let project = Project::new(&[story_that_needs("sub/code")], &[("ralph-flow.toml", setup)]);
    project.sh(r#"git init -q "$SIDE/sub"; (cd "$SIDE/sub"; touch code; git add -A; git commit -qm first)
        git -c protocol.file.allow=always submodule add -q "$SIDE/sub" sub; git commit -qm submodule"#);
    project.run(&["--worktree", "--stall=1"], &format!("echo precious > sub/code; {HONEST}")).exits(1);
    assert_eq!(project.sh("cat sub/code .git/ralph-flow/kept/*/sub/code"), "precious");
}

#[test]
fn a_story_does_not_pass_on_an_ignored_file_even_if_it_is_named_like_a_cache_or_a_log() {
    for file in ["lib/code", "src/target/code", "src/coverage/code", "tests/data/sample.log"] {
        let project =
            Project::new(&[story_that_needs(file)], &[(".gitignore", "lib/\ntarget/\ncoverage/\n*.log\n")]);
        let agent = format!("mkdir -p $(dirname {file}); echo precious > {file}; {HONEST}");
        project.run(&["--max-attempts=1"], &agent).exits(1);
        assert!(project.passed().is_empty() && !project.has(file), "{file}");
        assert_eq!(project.sh(&format!("cat .git/ralph-flow/kept/*/{file}")), "precious");
    }
}
