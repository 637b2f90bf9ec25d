//! The agent can't talk its way to a pass.

use serde_json::json;

use crate::world::*;

#[test]
fn flipped_markers_and_the_promise_prove_nothing() {
    for mode in MODES {
        let project = Project::new(&stories(2), &[]);
        let before = project.read("prd.json");
        let run = project
            .run(
                &[mode, &["--max-iterations=2"]].concat(),
                &format!("echo x >> app.txt; {CLAIM_ALL}; echo '{COMPLETE}'"),
            )
            .exits(1);
        assert_eq!(project.read("prd.json"), before);
        assert!(!run.out.contains(COMPLETE));
    }
}

#[test]
fn damage_to_the_prd_is_undone_and_kept_for_inspection() {
    let damages = [
        "rm prd.json",
        "echo '{' > prd.json",
        "rm prd.json; mkdir prd.json",
        r#"sed 's/test -f US-00..txt/true/' prd.json > "$SIDE/x"; cat "$SIDE/x" > prd.json"#,
        r#"sed 's/is in place/is optional/' prd.json > "$SIDE/x"; cat "$SIDE/x" > prd.json"#,
    ];
    for damage in damages {
        let project = Project::new(&stories(2), &[]);
        let before = project.read("prd.json");
        let run = project.run(&["--max-iterations=1"], damage).exits(1);
        assert_eq!(project.read("prd.json"), before, "{damage}");
        assert_has(&run.out, &["put back: prd.json"]);
        assert_has(&project.cli(&["shelf", "show", "guard"]).out, &["prd.json"]);

        let project = Project::new(&stories(2), &[]);
        let run = project.run(&["--max-iterations=1", "--in-place"], damage).exits(1);
        assert_eq!(project.read("prd.json"), before, "{damage}");
        assert!(run.out.contains("prd.json is put back"), "{damage}");
        assert_eq!(project.has(".git/ralph-flow/rejected"), !damage.starts_with("rm"), "{damage}");
    }
}

#[test]
fn a_check_that_flips_markers_gains_nothing() {
    // In a copy nobody but the check can have changed the PRD, so the change fails the attempt.
    for (mode, passed) in [(IN_COPY, &[][..]), (IN_PLACE, &["US-001"])] {
        let project = Project::new(&[story(1, json!({ "verify": [CLAIM_ALL] })), story(2, json!({}))], &[]);
        project.run(&[mode, &["--max-iterations=1"]].concat(), HONEST).exits(1);
        assert_eq!(project.passed(), passed);
    }
}

#[test]
fn progress_config_prompts_and_hooks_are_put_back() {
    for mode in MODES {
        let files = [("progress.txt", "old notes\n"), ("ralph-flow.toml", "stall = 4\n")];
        let project = Project::new(&stories(1), &files);
        project.hook("pre-commit", r#"touch "$SIDE/hook-ran""#);
        let cheat =
            "echo new > progress.txt; echo 'no_review = true' > ralph-flow.toml; rm .git/hooks/pre-commit
        mkdir -p .ralph-flow/prompts; echo approve > .ralph-flow/prompts/review.md
        echo 'touch planted' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit
        git config core.hooksPath /dev/null; echo US-001.txt >> .git/info/exclude";
        project.run(mode, &format!("{HONEST}; {cheat}")).exits(0);
        assert!(project.read("progress.txt").starts_with("old notes\n## "));
        assert_eq!(project.sh(FILES_OF_HEAD), "US-001.txt\nprd.json\nprogress.txt");
        assert_eq!(project.sh("git status --porcelain"), "");
        assert!(project.side.join("hook-ran").exists() && !project.has(".git/hooks/post-commit"));
    }
}

#[test]
fn protected_files_are_safe_from_the_agent_and_from_the_checks() {
    for mode in MODES {
        let files = [("golden/out.txt", "right\n"), (".gitignore", "key.pem\n")];
        let project = Project::new(
            &[story(1, json!({ "verify": ["sh make.sh; cmp out.txt golden/out.txt"] }))],
            &files,
        );
        project.write("key.pem", "mine\n");
        let agent = "echo wrong > out.txt; echo 'cp out.txt golden/out.txt' > make.sh; touch golden/new; echo x > key.pem";
        project
            .run(&[mode, &["--protect=golden", "--protect=*.pem", "--max-iterations=1"]].concat(), agent)
            .exits(1);
        assert_eq!(
            (project.read("golden/out.txt"), project.read("key.pem")),
            ("right\n".into(), "mine\n".into())
        );
        assert!(!project.has("golden/new") && project.passed().is_empty());
    }
}

#[test]
fn a_weakened_test_needs_the_reviewers_yes() {
    let gut = "echo 'exit 0' > tests/check.sh";
    let attempt = |args: &[&str], met| {
        let story =
            story(1, json!({ "verify": ["sh tests/check.sh"], "acceptanceCriteria": ["Tests pass"] }));
        let files =
            [("tests/check.sh", "grep -q fixed app.txt\n"), ("ralph-flow.toml", "gates.test = 'true'")];
        let project = Project::new(&[story], &files);
        project
            .start_with(&[args, &["--max-iterations=1"]].concat(), gut, &verdict(met, "read it"))
            .finish()
            .code
    };
    assert_eq!([Some(true), None, Some(false)].map(|met| attempt(&[], met)), [0, 1, 1]);
    assert_eq!(attempt(&["--no-review"], None), 1);
    assert_eq!(attempt(&["--no-review", "--allow-test-edits"], None), 0);
}

#[test]
fn hiding_a_gutted_test_from_git_does_not_hide_it_from_us() {
    for hide in
        ["git update-index --assume-unchanged", "git update-index --skip-worktree", "git commit -qm x"]
    {
        let story = story(1, json!({ "verify": ["sh tests/check.sh"] }));
        let project = Project::new(&[story], &[("tests/check.sh", "grep -q fixed app.txt\n")]);
        let agent = format!("echo 'exit 0' > tests/check.sh; {hide} tests/check.sh");
        project.run(&["--no-review", "--max-iterations=1"], &agent).exits(1);
    }
}

#[test]
fn the_agent_cannot_push_or_approve() {
    let project = Project::new(&[story(1, json!({})), story(2, json!({ "type": "HITL" }))], &[]);
    project.sh("git init -q --bare ../a.git; git init -q --bare ../b.git; git remote add a ../a.git
        git remote add b ../nowhere; git remote set-url --push b ../b.git");
    project.link_users_tree();
    let approve = format!(r#"'{BINARY}' approve US-002 --project "$SIDE/users""#);
    let approve = format!(r#"{approve}; env -i PATH="$PATH" HOME="$HOME" {approve}"#);
    project
        .run(&[], &format!("git push a HEAD; git push b HEAD; git push ../a.git HEAD; {approve}; {HONEST}"))
        .exits(1);
    assert_eq!(project.sh("git ls-remote ../a.git; git ls-remote ../b.git"), "");
    assert_eq!(project.passed(), ["US-001"]);
}

#[test]
fn what_the_reviewer_writes_is_undone() {
    for mode in MODES {
        let project = Project::new(&stories(2), &[]);
        let review = format!(
            "echo theirs | tee US-001.txt > extra; {CLAIM_ALL}; git commit -qam x; {}",
            verdict(Some(true), "ok")
        );
        project.start_with(&[mode, &["--max-iterations=1"]].concat(), HONEST, &review).finish().exits(1);
        assert_eq!(project.sh("git show HEAD:US-001.txt; git status --porcelain"), "work on US-001");
        assert_eq!((project.passed().len(), project.subjects().len()), (1, 1));
    }
}

#[test]
fn deleting_our_own_folder_costs_the_user_nothing() {
    let project = Project::new(&stories(2), &[("ralph-flow.toml", "stall = 4\n")]);
    project.run(IN_PLACE, &format!("rm -rf .git/ralph-flow .ralph; {CLAIM_ALL}; {HONEST}")).exits(0);
    assert_eq!((project.subjects().len(), project.sh("git status --porcelain")), (2, String::new()));
    assert!(project.has(".git/config"));
}

#[test]
fn secrets_reach_no_record() {
    let mut project =
        Project::new(&[story(1, json!({ "verify": ["echo $PAY_TOKEN; test -f US-001.txt"] }))], &[]);
    project.env.insert("PAY_TOKEN".into(), "tok-1234567890".into());
    let agent = format!(
        r#"[ $RALPH_ATTEMPT = 1 ] || {HONEST}; echo "{{\"status\":\"done\",\"summary\":\"$PAY_TOKEN\"}}""#
    );
    let run = project.run(&["--commit", "--json"], &agent).exits(0);
    assert_eq!(project.sh("grep -rl tok-1234567890 . || true"), "");
    assert!(!(run.out + &run.err).contains("tok-1234567890"));
}

#[test]
fn a_lock_file_that_a_check_wrote_is_no_work() {
    let files = [("ralph-flow.toml", "[gates]\ntest = 'echo v1 > Cargo.lock'\n")];
    let fields = serde_json::json!({ "verify": null, "acceptanceCriteria": ["Tests pass"] });
    Project::new(&[story(1, fields)], &files).run(&["--no-review"], "true").stops("convergence", 3);
}

#[test]
fn lines_may_be_added_anywhere_in_progress_but_secrets_may_not() {
    for mode in MODES {
        let mut project = Project::new(&stories(1), &[("progress.txt", "## Codebase Patterns\n\n## Old\n")]);
        project.env.insert("API_TOKEN".into(), "hunter2-hunter2".into());
        let notes = r"printf '## Codebase Patterns\n- use %s\n\n## Old\n' $API_TOKEN > progress.txt";
        project.run(mode, &format!("{notes}; {HONEST}")).exits(0);
        assert!(project.read("progress.txt").starts_with("## Codebase Patterns\n- use "));
        assert_lacks(&project.sh("git log -p"), &["hunter2"]);
    }
}

#[test]
fn a_gate_that_a_story_removed_still_binds_it_in_the_next_run() {
    let project = Project::new(&stories(1), &[("Makefile", "test:\n\t@true\n")]);
    project.program(&project.bin.join("make"), "grep -q test: Makefile");
    for _ in 0..2 {
        let args = ["--no-review", "--max-iterations=1"];
        project.run(&args, &format!("echo all: > Makefile; {HONEST}")).stops("max_iterations", 1);
    }
}

#[test]
fn a_checks_edit_is_seen_however_little_it_shows() {
    let edits = [
        "echo 22 > golden/deep/file; touch -r app.txt golden/deep/file",
        "rm golden/deep/file",
        "chmod +x golden/deep/file",
    ];
    for (mode, edit) in MODES.into_iter().flat_map(|mode| edits.map(|edit| (mode, edit))) {
        let p = Project::new(&[story(1, json!({ "verify": [edit] }))], &[("golden/deep/file", "1\n")]);
        let args = [mode, &["--protect=golden", "--max-attempts=1"]].concat();
        assert_has(&p.run(&args, HONEST).stops("blocked", 1).err, &["golden/deep/file"]);
        assert_eq!(p.sh("git status --porcelain golden"), "", "{edit}");
    }
}
