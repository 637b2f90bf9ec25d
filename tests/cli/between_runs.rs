//! What happens to a project after a run has stopped or been killed, and before the next.

use serde_json::json;

use crate::world::*;

/// An agent's script that does part of its work, and then waits.
fn half_done() -> String {
    format!("echo half >> app.txt; echo precious > half.txt; {WAIT_FOR_GO}")
}

fn interrupt_half_done(project: &Project, mode: &[&str]) {
    let run = project.start(mode, &half_done());
    project.wait_for_trace("waiting");
    project.end(run, libc::SIGINT);
}

fn rename(project: &mut Project) {
    let renamed = project.dir.with_file_name("renamed");
    std::fs::rename(&project.dir, &renamed).unwrap();
    project.dir = renamed;
}

#[test]
fn in_place_a_stopped_story_owns_its_edits_and_not_its_paths() {
    let mine = r#"text=$(cat app.txt); printf 'mine\n%s\n' "$text" > app.txt"#;
    for (meanwhile, committed) in [
        (format!("git checkout -q app.txt; {mine}"), "one\ntwo\nthree"),
        (mine.to_owned(), "one\ntwo\nthree\nhalf"),
    ] {
        let project = Project::new(&stories(1), &[]);
        interrupt_half_done(&project, IN_PLACE);
        project.sh(&meanwhile);
        project.run(IN_PLACE, HONEST).exits(0);
        assert_eq!(project.sh("git show HEAD:app.txt"), committed);
        assert!(project.read("app.txt").starts_with("mine\n"));
    }
}

#[test]
fn in_place_a_correction_of_its_own_lines_goes_with_the_story_and_is_stored() {
    let project = Project::new(&stories(1), &[]);
    project
        .run(&["--commit", "--in-place", "--max-iterations=1"], "printf 'a\\nb\\ntypo\\n' > new.txt")
        .exits(1);
    project.write("new.txt", "a\nb\ncorrected\n");
    project.run(IN_PLACE, HONEST).exits(0);
    assert_has(&project.sh("git show HEAD:new.txt"), &["corrected"]);
    assert_has(&project.cli(&["shelf", "show", "yours"]).out, &["+corrected"]);
}

#[test]
fn a_stopped_storys_edits_outlast_a_stash_and_another_prd() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        interrupt_half_done(&project, mode);
        project.sh("touch mine.txt; git stash -qu; git switch -qc urgent");
        project.write_prd(&[story(1, json!({ "title": "Urgent", "acceptanceCriteria": ["It is fixed"] }))]);
        project.sh("git commit -qam urgent");
        project.run(mode, HONEST).exits(0);
        assert!(!project.has("half.txt"));
        project.sh("git switch -q main; git stash pop -q");
        if mode == IN_COPY {
            // The urgent story has taken this one's place in the journal, so the user must apply the shelved work.
            project.cli(&["shelf", "apply", "US-001"]).exits(0);
        }
        project.run(mode, HONEST).exits(0);
        assert_eq!(
            project.sh("git show HEAD:half.txt; git for-each-ref refs/ralph-flow/snapshots"),
            "precious"
        );
    }
}

#[test]
fn a_stopped_story_that_breaks_setup_can_be_continued() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[("ralph-flow.toml", "setup = 'test ! -f half.txt'\n")]);
        interrupt_half_done(&project, mode);
        project.run(mode, &format!("rm half.txt; {HONEST}")).exits(0);
    }
}

#[test]
fn what_is_saved_after_a_kill_is_the_users() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        project.kill_at("waiting", mode, &half_done());
        project.write("mine.txt", "mine\n");
        project.run(mode, HONEST).exits(0);
        assert_eq!(project.sh("git status --porcelain; git show HEAD:half.txt"), "?? mine.txt\nprecious");
    }
}

#[test]
fn what_a_check_wrote_before_a_kill_is_not_committed() {
    let gc = "git gc -q --prune=now";
    for (mode, meanwhile, status) in
        [(IN_COPY, gc, ""), (IN_PLACE, "true", "?? junit.xml"), (IN_PLACE, gc, "?? junit.xml")]
    {
        let check = format!("echo $$ > junit.xml; {WAIT_FOR_GO}");
        let project = Project::new(&[story(1, json!({ "verify": [check] }))], &[]);
        project.kill_at("waiting", mode, HONEST);
        project.sh(meanwhile);
        project.run(mode, "true").exits(0);
        assert_eq!(project.sh("git status --porcelain"), status);
        assert_eq!(project.sh("git ls-files junit.xml US-001.txt"), "US-001.txt");
    }
}

#[test]
fn in_place_work_that_the_killed_agent_had_wiped_outlasts_a_commit_and_git_gc() {
    for meanwhile in ["echo other > app.txt; git commit -qam other", "git gc -q --prune=now"] {
        let project = Project::new(&stories(1), &[]);
        project.sh("echo staged > new.txt; git add new.txt; echo later > new.txt; echo precious >> app.txt");
        project.kill_at("waiting", IN_PLACE, &format!("git reset -q --hard; {WAIT_FOR_GO}"));
        project.sh(meanwhile);
        project.run(IN_PLACE, HONEST).exits(0);
        let everywhere =
            "cat app.txt new.txt; git diff --cached; git log -p --format= --glob='refs/ralph-flow/shelf/*'";
        assert_has(&project.sh(everywhere), &["precious", "later", "+staged"]);
    }
}

#[test]
fn git_gc_after_a_refused_commit_bars_no_later_run() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        project.hook("commit-msg", "exit 1");
        project.write("app.txt", "mine\none\ntwo\nthree\n");
        project.run(mode, &format!("echo four >> app.txt; {HONEST}")).exits(1);
        project.sh("rm .git/hooks/commit-msg; git gc -q --prune=now");
        project.run(mode, "false").stops("complete", 0);
        assert_eq!(project.sh("git show HEAD:app.txt"), "one\ntwo\nthree\nfour");
    }
}

#[test]
fn a_landing_that_the_next_run_cannot_finish_goes_to_the_shelf() {
    let project = Project::new(&stories(1), &[]);
    project.hook("commit-msg", "exit 1");
    project.run(&["--worktree"], &format!("echo precious > half.txt; {HONEST}")).exits(1);
    project.hook("pre-commit", "exit 1");
    project.run(&["--worktree", "--max-iterations=1"], "true").exits(1);
    assert!(!project.has("half.txt") && project.passed().is_empty());
    assert_has(&project.cli(&["shelf", "show", "US-001"]).out, &["+precious"]);
}

#[test]
fn a_file_that_was_half_written_is_finished() {
    let project = Project::new(&stories(1), &[]);
    project.hook("commit-msg", "exit 1");
    project.run(&["--worktree"], HONEST).exits(1);
    project.sh("rm .git/hooks/commit-msg; printf work > US-001.txt");
    project.run(&["--worktree"], "false").stops("complete", 0);
    assert_eq!(project.read("US-001.txt"), "work on US-001\n");
}

#[test]
fn the_killed_agents_markers_are_not_believed_after_a_rename_or_git_init() {
    for is_renamed in [true, false] {
        let mut project = Project::empty();
        project.write_prd(&stories(1));
        project.kill_at("waiting", &["--in-place"], &format!("{CLAIM_ALL}; {WAIT_FOR_GO}"));
        if is_renamed {
            rename(&mut project)
        } else {
            _ = project.sh("git init -q")
        }
        project.run(&["--max-attempts=1"], "true").exits(1);
        assert!(project.passed().is_empty());
    }
}

#[test]
fn a_killed_copys_work_follows_a_renamed_project() {
    let mut project = Project::new(&stories(1), &[]);
    project.kill_at("waiting", &["--worktree"], &half_done());
    rename(&mut project);
    project.run(&["--worktree"], HONEST).exits(0);
    assert_has(&project.cli(&["shelf", "show", "US-001"]).out, &["+precious"]);
    assert_eq!(project.sh("git show HEAD:half.txt; ls ~/.local/state/ralph-flow"), "precious");
}

#[test]
fn a_fresh_clone_in_a_killed_runs_place_starts() {
    let project = Project::new(&stories(1), &[]);
    project.sh(r#"git clone -q --bare . "$SIDE/origin""#);
    project.kill_at("waiting", &["--worktree"], &half_done());
    project.sh(r#"find . -mindepth 1 -delete; git clone -q "$SIDE/origin" ."#);
    project.run(&["--worktree"], HONEST).exits(0);
    assert_eq!(
        project.sh(r#"find ~/.local/state/ralph-flow/*.orphaned-* -name half.txt -exec cat {} +"#),
        "precious"
    );
}

#[test]
fn a_project_that_is_renamed_during_a_run_does_not_come_back() {
    for mode in MODES {
        let mut project = Project::new(&stories(1), &[]);
        let old = project.dir.clone();
        let run = project.start(mode, WAIT_FOR_GO);
        project.wait_for_trace("waiting");
        rename(&mut project);
        project.go();
        assert_has(&run.finish().exits(1).out, &["has been moved"]);
        assert!(!old.exists());
    }
}

#[test]
fn a_parallel_run_that_is_killed_in_a_pause_keeps_its_work() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(&["--worktree"], &half_done());
    project.wait_for_trace("waiting");
    project.cli(&["pause"]).exits(0);
    project.go();
    run.wait_for("Paused");
    project.end(run, libc::SIGKILL);
    project.run(&["--worktree"], HONEST).exits(0);
    assert_has(&project.cli(&["shelf", "show", "US-001"]).out, &["+precious"]);
}

#[test]
fn what_they_remove_or_move_with_git_after_a_kill_is_no_part_of_the_story() {
    for mode in MODES {
        for (command, status) in
            [("rm -q old.txt", "D  old.txt"), ("mv old.txt new.txt", "R  old.txt -> new.txt")]
        {
            let project = Project::new(&stories(1), &[("old.txt", "old\n")]);
            project.kill_at("waiting", mode, &half_done());
            project.sh(&format!("git {command}"));
            project.run(mode, HONEST).exits(0);
            assert_eq!(project.sh("git status --porcelain"), status);
        }
    }
}

#[test]
fn a_duplicate_of_a_killed_runs_project_leaves_the_original_its_work() {
    let project = Project::new(&stories(1), &[]);
    project.kill_at("waiting", IN_COPY, &half_done());
    project.sh(r#"cp -R . "$SIDE/duplicate""#);
    let duplicate = project.side.join("duplicate");
    project.run(&["--commit", "--project", duplicate.to_str().unwrap()], HONEST).exits(0);
    project.run(IN_COPY, HONEST).exits(0);
    assert_eq!(project.sh("git status --porcelain; git show HEAD:half.txt"), "precious");
}

#[test]
fn the_killed_agents_markers_are_not_believed_in_a_renamed_subfolder() {
    let mut project = Project::new(&stories(1), &[]);
    project.sh("mkdir web; git mv prd.json web; git commit -qm move");
    project.dir.push("web");
    let run = project.start(&["--in-place"], &format!("{CLAIM_ALL}; {WAIT_FOR_GO}"));
    project.wait_for_trace("waiting");
    project.dir.pop();
    project.end(run, libc::SIGKILL);
    project.sh("mv web site");
    project.dir.push("site");
    project.run(&["--max-attempts=1"], "true").exits(1);
    assert!(project.passed().is_empty());
}

#[test]
fn a_line_that_they_add_right_after_a_stopped_storys_is_not_committed() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        project.run(&[mode, &["--max-iterations=1"]].concat(), "echo story >> app.txt").exits(1);
        project.sh("echo precious >> app.txt");
        project.run(mode, HONEST);
        assert_lacks(&project.sh("git show HEAD:app.txt"), &["precious"]);
        assert_has(&project.read("app.txt"), &["precious"]);
    }
}
