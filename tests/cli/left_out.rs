//! A story passes on what lands, even where it wrote files in a worktree that no commit can hold.

use serde_json::json;

use crate::world::*;

fn needing(file: &str) -> serde_json::Value {
    story(1, json!({ "verify": [format!("grep -q precious {file}")] }))
}

#[test]
fn ignored_files_and_nested_repositories_reach_the_users_tree_and_later_worktrees() {
    for (folder, then) in
        [("lib", "true"), ("web", "git init -q web; git -C web add -A; git -C web commit -qm app")]
    {
        let file = format!("{folder}/code");
        let project = Project::new(&[needing(&file), story(2, json!({}))], &[(".gitignore", "lib/\n")]);
        let agent = format!("mkdir {folder}; echo precious > {file}; {then}; {HONEST}");
        project.run(&["--worktree", "--story=US-001"], &agent).exits(0);
        assert_eq!(project.read(&file), "precious\n");
        project.run(&["--worktree"], HONEST).stops("complete", 1);
    }
}

#[test]
fn a_story_does_not_pass_on_a_file_whose_place_is_taken() {
    let project = Project::new(&[needing("local.env")], &[(".gitignore", "*.env\n")]);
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
    let project = Project::new(&[needing("sub/code")], &[("ralph-flow.toml", setup)]);
    project.sh(r#"git init -q "$SIDE/sub"; (cd "$SIDE/sub"; touch code; git add -A; git commit -qm first)
        git -c protocol.file.allow=always submodule add -q "$SIDE/sub" sub; git commit -qm submodule"#);
    project.run(&["--worktree", "--stall=1"], &format!("echo precious > sub/code; {HONEST}")).exits(1);
    assert_eq!(project.sh("cat sub/code .git/ralph-flow/kept/*/sub/code"), "precious");
}

#[test]
fn an_ignored_file_is_not_taken_for_a_cache_or_a_log_by_its_name_alone() {
    for file in ["src/target/code", "src/coverage/code", "tests/data/sample.log"] {
        let project = Project::new(&[needing(file)], &[(".gitignore", "target/\ncoverage/\n*.log\n")]);
        let agent = format!("mkdir -p $(dirname {file}); echo precious > {file}; {HONEST}");
        project.run(&["--worktree"], &agent).exits(0);
        assert_eq!(project.read(file), "precious\n");
    }
}
