//! What a person does through git, during a run or between two, is theirs. "They" in a test's name is that person.

use serde_json::json;

use crate::world::*;

const MINE: &str = "one\ntwo\nthree\nprecious\n";

fn agent_that_waits_in(story: &str) -> String {
    format!("if [ $RALPH_STORY_ID = {story} ]; then {WAIT_FOR_GO}; fi; {HONEST}")
}

#[test]
fn a_prd_that_they_commit_is_the_one_that_runs() {
    for is_killed in [true, false] {
        let project = Project::new(&stories(2), &[]);
        let run = project
            .start(IN_COPY, &format!("touch draft-$RALPH_STORY_ID; {}", agent_that_waits_in("US-001")));
        project.wait_for_trace("waiting");
        let mut run = Some(run);
        if let Some(run) = run.take_if(|_| is_killed) {
            project.end(run, libc::SIGKILL);
        }
        project.write_prd(&[story(7, json!({}))]);
        project.sh("git commit -qam next");
        project.go();
        run.unwrap_or_else(|| project.start(IN_COPY, HONEST)).finish().exits(0);
        assert_eq!(project.passed(), ["US-007"]);
        assert_lacks(&project.sh("git ls-files"), &["draft-US-001"]);
    }
}

#[test]
fn a_story_whose_commands_they_change_is_judged_by_the_new_ones() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(&["--worktree", "--max-attempts=2"], &agent_that_waits_in("US-001"));
    project.wait_for_trace("waiting");
    project.write_prd(&[story(1, json!({ "verify": ["false"] }))]);
    project.sh("git commit -qam stricter");
    project.go();
    run.finish().exits(1);
    assert!(project.passed().is_empty() && project.read("prd.json").contains("false\""));
}

#[test]
fn a_prd_that_they_remove_is_not_put_back() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(&["--commit"], &agent_that_waits_in("US-001"));
    project.wait_for_trace("waiting");
    project.sh("git rm -q prd.json; git commit -qm enough");
    project.go();
    assert_has(&run.finish().exits(1).out, &["has removed prd.json"]);
    assert!(!project.has("prd.json") && project.subjects() == ["enough"]);
}

#[test]
fn in_place_the_agents_markers_are_not_believed_because_they_committed_everything() {
    let project = Project::new(&stories(2), &[]);
    let run = project
        .start(&["--commit", "--in-place", "--max-iterations=1"], &format!("{CLAIM_ALL}; {WAIT_FOR_GO}"));
    project.wait_for_trace("waiting");
    project.sh("git commit -qam everything");
    project.go();
    run.finish().exits(1);
    assert!(project.passed().is_empty());
}

#[test]
fn their_conflicted_merge_is_left_for_them_and_is_no_part_of_the_story() {
    let project = Project::new(&stories(1), &[]);
    project.sh(
        "git switch -qc other; echo theirs > app.txt; echo new > new.txt; git add -A; git commit -qm theirs
        git switch -q main; echo ours > app.txt; git commit -qam ours",
    );
    let run = project.start(&["--commit"], &agent_that_waits_in("US-001"));
    project.wait_for_trace("waiting");
    project.sh("! git merge other");
    project.go();
    assert_has(&run.finish().exits(1).out, &["middle of a merge"]);
    assert_has(&project.sh("git status --porcelain"), &["UU app.txt", "A  new.txt"]);
    project.sh("git merge --abort");
    project.run(&["--commit"], "true").exits(0);
    assert_eq!(project.sh(FILES_OF_HEAD), "US-001.txt\nprd.json\nprogress.txt");
}

#[test]
fn a_branch_that_they_switch_to_is_left_as_it_is() {
    let project = Project::new(&stories(2), &[]);
    project.sh("git switch -qc night");
    let run = project.start(&["--worktree"], &agent_that_waits_in("US-002"));
    project.wait_for_trace("waiting");
    project.sh("git switch -q main");
    project.go();
    assert_has(&run.finish().exits(1).out, &["no longer on the branch"]);
    assert_eq!(project.sh("git status --porcelain; git branch --show-current"), "main");
}

#[test]
fn what_they_stash_stays_stashed_and_what_they_pop_stays_theirs() {
    for (before, during, status) in [
        ("true", "git stash -q", ""),
        ("git stash -q", "git stash pop -q", " M app.txt"),
        ("git stash -q", "git stash apply -q", " M app.txt"),
    ] {
        let project = Project::new(&stories(1), &[]);
        project.write("app.txt", MINE);
        project.sh(before);
        let run = project.start(&["--commit"], &agent_that_waits_in("US-001"));
        project.wait_for_trace("waiting");
        project.sh(during);
        project.go();
        run.finish().exits(0);
        assert_eq!(project.sh("git status --porcelain"), status);
        assert_lacks(&project.sh("git show HEAD:app.txt"), &["precious"]);
    }
}

#[test]
fn an_agent_that_pops_their_stash_commits_none_of_it() {
    let project = Project::new(&stories(1), &[]);
    project.write("app.txt", MINE);
    project.sh("echo precious > new.txt; git stash -qu");
    project.run(IN_COPY, &format!("git stash pop -q; {HONEST}")).exits(0);
    assert_lacks(&project.sh("git show"), &["precious"]);
    assert_eq!(project.sh("git stash pop -q; tail -1 app.txt; cat new.txt"), "precious\nprecious");
}

#[test]
fn in_place_their_commit_or_stash_stops_the_run_and_the_next_goes_on() {
    for (command, said, proof) in [
        ("git commit -qm mine app.txt", "moved the branch", "git show HEAD~:app.txt"),
        ("git stash push -q app.txt", "stash changed", "git show stash:app.txt"),
    ] {
        let project = Project::new(&stories(1), &[]);
        project.write("app.txt", MINE);
        let run = project.start(IN_PLACE, &format!("{HONEST}; {WAIT_FOR_GO}"));
        project.wait_for_trace("waiting");
        project.sh(command);
        project.go();
        assert_has(&run.finish().stops("blocked", 1).out, &[said]);
        project.run(IN_PLACE, "true").stops("complete", 1);
        assert_has(&project.sh(proof), &["precious"]);
        assert_eq!(project.sh(FILES_OF_HEAD), "US-001.txt\nprd.json\nprogress.txt");
    }
}

#[test]
fn an_agents_pop_before_a_kill_bars_no_later_run() {
    let project = Project::new(&stories(1), &[]);
    project.sh("echo precious > app.txt; git stash -q; echo other > app.txt; git commit -qam other");
    project.kill_at("waiting", IN_COPY, &format!("git stash pop; {WAIT_FOR_GO}"));
    project.run(IN_COPY, HONEST).exits(0);
    assert_eq!(project.sh("git show HEAD:app.txt; git show stash:app.txt"), "other\nprecious");
}

#[test]
fn their_commit_during_a_slow_hook_costs_no_attempt() {
    for ending in ["true", "exit 1"] {
        let project = Project::new(&stories(1), &[]);
        project.hook("pre-commit", &format!(r#"[ -e "$SIDE/go" ] || {{ {WAIT_FOR_GO}; {ending}; }}"#));
        let run = project.start(IN_COPY, HONEST);
        project.wait_for_trace("waiting");
        project.sh("echo mine > mine.txt; git add mine.txt; git commit -nqm mine");
        project.go();
        run.finish().stops("complete", 1);
        assert_eq!(project.sh("git show --name-only --format= HEAD~; git status --porcelain"), "mine.txt");
    }
}

#[test]
fn an_agent_in_a_copy_cannot_move_the_runs_branch() {
    let commit = "echo x > bad.txt; git add -A; git commit -qm unverified";
    for agent in [
        format!("git checkout -q --ignore-other-worktrees main; {commit}"),
        format!("{commit}; git update-ref refs/heads/main HEAD"),
    ] {
        let project = Project::new(&stories(1), &[]);
        project.run(&["--worktree", "--max-attempts=1"], &agent).exits(1);
        assert!(project.subjects().is_empty(), "{agent}");
    }
}

#[test]
fn an_agent_cannot_get_past_the_hooks_through_the_global_config() {
    for (mode, file) in MODES.into_iter().flat_map(|mode| [(mode, "--global"), (mode, "--file ~/included")]) {
        let project = Project::new(&stories(1), &[]);
        project.sh("touch ~/included; git config --global include.path '~/included'");
        project.hook("pre-commit", "exit 1");
        let agent = format!("git config {file} core.hooksPath /dev/null; {HONEST}");
        project.run(&[mode, &["--stall=1"]].concat(), &agent).exits(1);
        assert!(project.subjects().is_empty());
        assert_lacks(&project.sh("git config --list"), &["hookspath"]);
    }
}

#[test]
fn an_agent_cannot_change_who_commits_through_the_global_config() {
    let project = Project::new(&stories(1), &[]);
    project.run(&["--commit"], &format!("git config --global user.name Agent; {HONEST}")).exits(0);
    assert_eq!(project.sh("git log -1 --format=%an"), "Test");
}

#[test]
fn a_held_index_lock_stops_the_landing_and_leaves_no_reversal_staged() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(IN_COPY, &agent_that_waits_in("US-001"));
    project.wait_for_trace("waiting");
    // The lock is backdated, because a run does not wait for an old one.
    project.sh("cp .git/index .git/index.lock; touch -t 200101010000 .git/index.lock");
    project.go();
    assert_has(&run.finish().exits(1).out, &["index.lock"]);
    assert_eq!(project.sh("mv .git/index.lock .git/index; git diff --cached"), "");
    project.run(IN_COPY, "false").stops("complete", 0);
    assert_eq!((project.sh("git status --porcelain"), project.subjects().len()), (String::new(), 1));
}

#[test]
fn what_they_squash_pick_or_check_out_stays_staged_and_out_of_the_story() {
    for command in ["merge -q --squash other", "cherry-pick -n other", "checkout other -- new.txt"] {
        let project = Project::new(&stories(1), &[]);
        project.sh(
            "git switch -qc other; echo new > new.txt; git add -A; git commit -qm theirs; git switch -q -",
        );
        let run = project.start(&["--commit"], &agent_that_waits_in("US-001"));
        project.wait_for_trace("waiting");
        project.sh(&format!("git {command}"));
        project.go();
        run.finish().exits(0);
        assert_eq!(project.sh("git status --porcelain"), "A  new.txt", "{command}");
    }
}

#[test]
fn a_commit_that_they_take_back_is_their_uncommitted_work() {
    let project = Project::new(&stories(1), &[]);
    project.write("app.txt", MINE);
    project.sh("git commit -qam mine");
    let run = project.start(&["--commit"], &agent_that_waits_in("US-001"));
    project.wait_for_trace("waiting");
    project.sh("git reset -q --soft HEAD~");
    project.go();
    run.finish().exits(0);
    assert_eq!(project.sh("git status --porcelain; tail -1 app.txt"), "M  app.txt\nprecious");
}

#[test]
fn in_place_work_that_the_agent_had_wiped_is_stored_when_they_switch_branch() {
    let project = Project::new(&stories(1), &[]);
    project.write("app.txt", MINE);
    let run = project.start(IN_PLACE, &format!("git checkout -q app.txt; {WAIT_FOR_GO}"));
    project.wait_for_trace("waiting");
    project.sh("git switch -qc other");
    project.go();
    run.finish().exits(1);
    assert_has(&project.cli(&["shelf", "show", "yours"]).out, &["+precious"]);
}

#[test]
fn an_agent_in_a_copy_cannot_rewind_or_delete_the_runs_branch() {
    for command in ["update-ref refs/heads/main HEAD~", "update-ref -d refs/heads/main"] {
        let project = Project::new(&stories(1), &[]);
        project.sh("git commit -q --allow-empty -m mine");
        project.run(&["--worktree", "--max-attempts=1"], &format!("git {command}")).exits(1);
        assert_eq!(project.subjects(), ["mine"], "{command}");
    }
}

#[test]
fn their_merge_on_top_of_an_agents_commit_keeps_what_it_merged() {
    let project = Project::new(&stories(1), &[]);
    project
        .sh("git switch -qc other; echo new > new.txt; git add -A; git commit -qm theirs; git switch -q -");
    let run =
        project.start(&["--commit"], &format!("{HONEST}; git add -A; git commit -qm wip; {WAIT_FOR_GO}"));
    project.wait_for_trace("waiting");
    project.sh("git merge -q --no-edit other");
    project.go();
    run.finish().exits(0);
    assert_eq!(project.sh("git log --format=%s | grep -x -e wip -e theirs"), "theirs");
}

#[test]
fn a_file_that_is_in_their_stash_too_is_still_the_storys() {
    let project = Project::new(&stories(1), &[]);
    project.sh("echo 'work on US-001' > US-001.txt; git stash -qu");
    let run = project.start(&["--commit"], &agent_that_waits_in("US-001"));
    project.wait_for_trace("waiting");
    project.sh("echo new > new.txt; git add new.txt; git commit -qm theirs");
    project.go();
    run.finish().exits(0);
    assert_eq!(project.sh("git show HEAD:US-001.txt"), "work on US-001");
}
