//! Each story gets one commit, in any kind of repository, whatever the agent does with git.

use serde_json::json;

use crate::world::*;

#[test]
fn the_agents_git_commands_never_reach_the_branch() {
    let moves = [
        "git add -A; git commit -qm wip; git commit -q --amend -m again",
        "git checkout -qb side; git add -A; git commit -qm side",
        "git add -A; git commit -qm wip; git checkout -qb side",
        "git checkout -q other",
        "git checkout -q --detach; git branch -qD main",
        "git commit -qa --amend -m rewritten",
        "git stash -qu; git stash pop -q",
    ];
    for (mode, agent_move) in MODES.into_iter().flat_map(|mode| moves.map(|it| (mode, it))) {
        let project = Project::new(&stories(1), &[]);
        project.sh("git checkout -qb other; echo o > other.txt; git add .; git commit -qm other; git checkout -q main");
        let start = project.sh("git rev-parse HEAD");
        if mode == IN_PLACE && agent_move.contains("branch -qD") {
            // The branch's reflog has gone with it, so nothing shows who deleted it, and nothing is undone.
            project.run(mode, &format!("{HONEST}; {agent_move}")).stops("blocked", 1);
            assert_eq!(project.sh("git rev-parse HEAD"), start);
            continue;
        }
        project.run(mode, &format!("{HONEST}; {agent_move}")).exits(0);
        assert_eq!(
            project.sh("git branch --show-current; git rev-parse HEAD~"),
            format!("main\n{start}"),
            "{agent_move}"
        );
        assert_eq!(project.sh(FILES_OF_HEAD), "US-001.txt\nprd.json\nprogress.txt", "{agent_move}");
        assert_eq!(project.sh("git status --porcelain"), "", "{agent_move}");
    }
}

#[test]
fn a_persons_commit_between_two_of_the_agents_stays_alone() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(
        &["--commit"],
        &format!(
            "{HONEST}; git add -A; git commit -qm wip; {WAIT_FOR_GO}; git commit -qm more --allow-empty"
        ),
    );
    project.wait_for_trace("waiting");
    project.sh("echo urgent > hotfix.txt; git add hotfix.txt; git commit -qm hotfix");
    project.go();
    run.finish().exits(0);
    assert_eq!(project.subjects(), ["hotfix", "feat: [US-001] - Story 1"]);
    assert_eq!(project.sh(&format!("{FILES_OF_HEAD} HEAD~; git status --porcelain")), "hotfix.txt");
}

#[test]
fn work_that_passed_uncommitted_goes_first_in_a_commit_of_its_own() {
    let project = Project::new(&stories(3), &[]);
    project.write("diary.txt", "private\n");
    let agent = format!("{HONEST}; echo $RALPH_STORY_ID >> app.txt");
    project.run(&["--max-iterations=2"], &agent).exits(1);
    project.run(&["--commit"], &agent).exits(0);
    assert_eq!(
        project.sh(&format!("{FILES_OF_HEAD} HEAD~")),
        "US-001.txt\nUS-002.txt\napp.txt\nprd.json\nprogress.txt"
    );
    assert_eq!(project.sh("git status --porcelain"), "?? diary.txt");
}

#[test]
fn what_checks_write_is_committed_only_in_lock_files_and_the_storys_own() {
    for mode in MODES {
        let check = "echo $$ > report.out; echo locked > Cargo.lock; echo formatted >> US-001.txt";
        let project = Project::new(&[story(1, json!({ "verify": [check] }))], &[]);
        let agent = format!(
            "mkdir -p target/x src/build; touch target/CACHEDIR.TAG target/x/a src/build/mod.rs; {HONEST}"
        );
        project.run(mode, &agent).exits(0);
        assert_eq!(
            project.sh(FILES_OF_HEAD),
            "Cargo.lock\nUS-001.txt\nprd.json\nprogress.txt\nsrc/build/mod.rs"
        );
        assert_eq!(project.sh("git show HEAD:US-001.txt"), "work on US-001\nformatted");
    }
}

#[test]
fn ignored_files_are_never_committed() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[(".gitignore", ".env\n*.tmp\n")]);
        project.write(".env", "KEY=1\n");
        let agent = format!(
            "if [ $RALPH_ATTEMPT = 1 ]; then touch cache.bin forced.tmp; git add -f forced.tmp
        else printf 'cache.bin\\n*.tmp\\n' > .gitignore; {HONEST}; fi"
        );
        project.run(mode, &agent).exits(0);
        assert_eq!(project.sh(FILES_OF_HEAD), ".gitignore\nUS-001.txt\nprd.json\nprogress.txt");
        assert!(!project.prompt("review", 1).contains("KEY=1"));
    }
}

#[test]
fn a_refused_message_is_committed_by_the_next_run_with_no_agent_call() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        project.hook("commit-msg", r#"grep -q JIRA- "$1""#);
        let run = project.run(mode, HONEST).exits(1);
        assert!(project.has("US-001.txt") && project.passed().is_empty() && !run.out.contains(COMPLETE));
        project.write("ralph-flow.toml", "commit_message = 'JIRA-1 {{ title }} ({{ id }})'");
        project.run(mode, HONEST).exits(0);
        assert_eq!(
            (project.subjects(), project.calls("implement").len()),
            (vec!["JIRA-1 Story 1 (US-001)".into()], 1)
        );
        assert_eq!(project.read("progress.txt").matches("Passed").count(), 1);
        assert_eq!(project.sh("git status --porcelain"), "?? ralph-flow.toml");
    }
}

#[test]
fn a_signing_failure_ends_the_run_even_with_a_pre_commit_hook() {
    let project = Project::new(&stories(2), &[]);
    project.hook("pre-commit", "true");
    project.sh("git config commit.gpgsign true; git config gpg.program false");
    assert_eq!(project.run(&["--commit", "--json"], HONEST).exits(1).json()["reason"], "blocked");
    assert_eq!(project.calls("implement"), ["US-001"]);
}

#[test]
fn a_hook_that_formats_and_stages_leaves_a_clean_tree() {
    for mode in MODES {
        let project = Project::new(&stories(2), &[]);
        project.hook("pre-commit", "for f in US-*.txt; do echo tidy > $f; git add $f; done");
        project.run(mode, HONEST).exits(0);
        assert_eq!(project.sh("git show HEAD:US-002.txt; git status --porcelain"), "tidy");
    }
}

/// Parks one story and commits another, in a repository that the script `make` sets up. Gives `None` if `make` fails.
fn parks_and_commits_in(make: &str, mode: &[&str]) -> Option<Project> {
    let project = Project::empty();
    project.write_prd(&[story(1, json!({ "verify": ["false"] })), story(2, json!({}))]);
    project.sh("mkdir in out; echo kept > in/a.dat; echo far > out/b");
    // An older git lacks some formats of repository.
    if !project.command("sh").args(["-ec", make]).output().unwrap().status.success() {
        return None;
    }
    let before = project.sh("git status --porcelain -- in out");
    let agent = format!(
        "if [ $RALPH_STORY_ID = US-001 ]; then echo broken > in/a.dat; else {HONEST}; echo new > in/c.dat; fi"
    );
    project.run(&[mode, &["--stall=1"]].concat(), &agent).exits(1);
    assert_eq!(project.read("in/a.dat"), "kept\n", "{make}");
    assert_eq!(project.sh(FILES_OF_HEAD), "US-002.txt\nin/c.dat\nprd.json\nprogress.txt", "{make}");
    if project.has("out") || before.is_empty() {
        assert_eq!(
            project.sh("git status --porcelain -- in/a.dat out").is_empty(),
            before.is_empty(),
            "{make}"
        );
    }
    assert!(project.cli(&["shelf", "show", "US-001"]).out.contains("in/a.dat"), "{make}");
    Some(project)
}

#[test]
fn unusual_repositories_work() {
    let commit = "git add -A; git commit -qm start";
    let made = [
        "git init -q".to_owned(),
        format!("git init -q --object-format=sha256; {commit}"),
        format!("git init -q --ref-format=reftable; {commit}"),
        format!("git init -q; {commit}; git checkout -q --detach"),
        format!("git init -q; {commit}; git update-index --split-index; git config core.splitIndex true"),
        format!("git init -q; {commit}; git sparse-checkout set --cone --sparse-index in"),
        format!(
            "git init -q; {commit}; mkdir ../first; mv .git ../first; rm -r ./*; git -C ../first worktree add -q -b b \"$PWD\""
        ),
    ];
    for mode in MODES {
        assert!(made.iter().filter_map(|make| parks_and_commits_in(make, mode)).count() >= 6);
    }
}

#[test]
fn the_shelf_merges_text_but_not_binary_files_whatever_the_hash() {
    for (format, first_line, merges) in
        [("sha1", "a", true), ("sha256", "a", true), ("sha256", r"\000", false)]
    {
        let project = Project::empty();
        project.write_prd(&[story(1, json!({ "verify": ["false"] }))]);
        let write = |second, last| format!(r"printf '{first_line}\n{second}\nc\nd\ne\n{last}\n' > app.txt");
        project.sh(&format!("git init -q --object-format={format}; {}", write("b", "f")));
        project.sh("git add -A; git commit -qm start");
        project.run(&["--stall=1"], &write("B", "f")).exits(1);
        project.sh(&write("b", "F"));
        project.cli(&["shelf", "apply", "US-001"]).exits(if merges { 0 } else { 2 });
        assert!(project.read("app.txt").ends_with(if merges {
            "B\nc\nd\ne\nF\n"
        } else {
            "b\nc\nd\ne\nF\n"
        }));
    }
}

#[test]
fn filters_apply_to_commits_and_rollbacks() {
    let make =
        "git init -q; git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
        echo '*.dat filter=up' > .gitattributes; git add -A; git commit -qm start";
    for mode in MODES {
        assert_eq!(parks_and_commits_in(make, mode).unwrap().sh("git cat-file -p HEAD:in/c.dat"), "NEW");
    }
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_stay_pointers_in_commits_and_whole_on_disk() {
    let make =
        "git init -q; git lfs install --local; git lfs track '*.dat'; git add -A; git commit -qm start";
    for mode in MODES {
        assert!(
            parks_and_commits_in(make, mode)
                .unwrap()
                .sh("git cat-file -p HEAD:in/c.dat")
                .contains("oid sha256:")
        );
    }
}

#[test]
fn in_place_edits_inside_other_repositories_count_and_are_named() {
    let project = Project::new(&[story(1, json!({ "verify": null }))], &[]);
    project.sh("git init -q ../lib; git -C ../lib commit -qm start --allow-empty; git init -q unborn
        git -c protocol.file.allow=always submodule add -q ../lib lib; git commit -qm lib");
    let run =
        project.run(IN_PLACE, "echo inside-the-submodule > lib/x; git init -q fresh; touch fresh/y").exits(0);
    assert!(project.prompt("review", 1).contains("+inside-the-submodule"));
    assert!(run.out.contains("fresh, lib") && !run.out.contains("unborn"));
    assert_eq!(project.sh(FILES_OF_HEAD), "prd.json\nprogress.txt");
}

#[test]
fn an_unfinished_cherry_pick_is_refused_however_refs_are_stored() {
    let project = Project::new(&stories(1), &[]);
    // Git before 2.45 has no reftable, and stores refs only as files.
    project.sh("rm -rf .git; git init -qb main --ref-format=reftable || git init -qb main; git add -A; git commit -qm a");
    project.run(&["--commit", "--max-iterations", "1"], "true").exits(1);
    project.sh("git add -A; git commit -qm b; git checkout -qb b; echo b > app.txt; git commit -qam b; git checkout -q main
        echo m > app.txt; git commit -qam m; git cherry-pick b || git add app.txt");
    assert!(project.run(&[], HONEST).exits(2).err.contains("git cherry-pick --abort"));
}

#[test]
fn an_unfinished_merge_is_refused() {
    let project = Project::new(&stories(1), &[]);
    project.sh("git checkout -qb b; echo b > app.txt; git commit -qam b; git checkout -q main
        echo m > app.txt; git commit -qam m; git merge -q b || true");
    assert!(project.run(&[], HONEST).exits(2).err.contains("git merge --abort"));
}

#[test]
fn a_repository_that_a_hook_makes_is_not_taken_for_the_projects() {
    let p = Project::new(&stories(1), &[]);
    p.hook(
        "pre-commit",
        r#"unset GIT_INDEX_FILE; cd "$(mktemp -d)" && git init -q && git commit -qn --allow-empty -m test"#,
    );
    p.run(&["--commit"], HONEST).stops("complete", 1);
    assert_eq!(p.subjects(), ["feat: [US-001] - Story 1"]);
}
