//! Runs with no PRD: `loop` with one prompt or with a checklist, and `plan`.

use serde_json::json;

use crate::world::*;

const GROW: &str = "echo more >> app.txt";

fn project() -> Project {
    Project::new(&[], &[("PROMPT.md", "Keep {{ it }} simple.")])
}

#[test]
fn a_loop_needs_a_prompt_a_way_to_succeed_and_a_bound() {
    let p = Project::new(&[], &[]);
    let cases: [(&[&str], &str); 5] = [
        (&["loop", "--check", "true"], "PROMPT.md"),
        (&["loop", "--check", "true", "--prompt-file", "gone.md"], "gone.md"),
        (&["loop", "Go"], "--completion-promise"),
        (&["loop", "Go", "--check", "true", "--max-iterations", "0"], "--timeout"),
        (&["loop", "--tasks", "gone.md"], "gone.md"),
    ];
    for (args, named) in cases {
        assert_has(&p.run(args, GROW).exits(2).err, &[named]);
    }
    assert_eq!(p.trace("calls"), "");
}

#[test]
fn a_loop_that_moves_goes_on_for_ten_iterations_and_keeps_its_edits() {
    let p = project();
    p.run(&["loop", "--check", "false", "--max-attempts", "2"], GROW).stops("max_iterations", 10);
    assert_eq!(p.read("app.txt").matches("more").count(), 10);
    assert_has(&p.prompt("implement", 10), &["Keep {{ it }} simple.", "push"]);
    assert!(p.subjects().is_empty() && p.calls("review").is_empty());
}

#[test]
fn a_loop_that_goes_in_circles_stalls_and_keeps_its_edits() {
    let p = project();
    let args = ["loop", "--check", "false", "--max-iterations", "0", "--timeout", "1h"];
    p.run(&args, "echo $((RALPH_ITERATION % 2)) > flag").stops("convergence", 4);
    assert_eq!(p.read("flag"), "0\n");
}

#[test]
fn only_an_exact_promise_counts() {
    let messages = [
        ("<promise>ALL *DONE</promise>\nBye", 0),
        ("Finished.\r\nALL *DONE\r\n\r\n", 0),
        ("ALL *DONE\nbut not quite", 1),
        ("I will say <promise>ALL *DONE</promise> later", 1),
        ("```\n<promise>ALL *DONE</promise>\n```", 1),
        ("~~~text\n<promise>ALL *DONE</promise>", 1),
        ("<promise>all *done</promise>", 1),
    ];
    for (message, code) in messages {
        let p = Project::empty();
        p.write("said", message);
        p.run(&["loop", "Go", "--completion-promise", "ALL *DONE", "--max-iterations", "1"], "cat said")
            .exits(code);
    }
}

#[test]
fn an_agent_that_echoes_its_prompt_has_promised_nothing() {
    let args = ["loop", "Go", "--completion-promise", "DONE", "--max-iterations", "2", "--agent-cmd", "cat"];
    project().cli(&args).stops("max_iterations", 2);
}

#[test]
fn checks_and_promise_must_hold_in_the_same_iteration() {
    let agent = "case $RALPH_ITERATION in 1) echo DONE;; 2) touch ok;; *) echo DONE;; esac";
    project()
        .run(&["loop", "--check", "test -f ok", "--completion-promise", "DONE"], agent)
        .stops("complete", 3);
}

#[test]
fn a_loop_keeps_the_agents_commits_and_makes_its_own_when_told() {
    let p = project();
    p.run(&["loop", "--check", "test -f ok", "--commit"], &format!("{GROW}; git commit -qam mine; touch ok"))
        .stops("complete", 1);
    assert_eq!((&*p.subjects()[0], p.subjects().len()), ("mine", 2));
    assert_eq!(p.sh("git status --porcelain"), "");
}

#[test]
fn a_new_loop_inherits_nothing_from_another_prompt() {
    let p = project();
    p.run(&["loop", "First", "--check", "printf 'old-%s' trouble; false", "--max-iterations", "1"], GROW)
        .exits(1);
    p.run(&["loop", "Second", "--check", "true"], GROW).stops("complete", 1);
    assert_lacks(&p.prompt("implement", 2), &["old-trouble"]);
    p.run(&["loop", "Second", "--check", "true"], GROW).stops("complete", 1);
}

#[test]
fn every_kind_of_task_item_is_a_story_and_only_its_box_changes() {
    let list = "# Plan\r\n- [x] old\r\n* [@] star\r\n  - [ ] nested\r\n\r\n```\r\n- [ ] fenced\r\n```\r\n1. [@] same\r\n2) [@] same\r\n+ [@] plus";
    let p = project();
    p.write("plan.md", list.replacen('@', "\u{a0}", 1).replace('@', " "));
    p.run(&["loop", "--tasks", "plan.md", "--progress", "notes.md"], GROW).stops("complete", 4);
    assert_eq!(p.read("plan.md").replace("[x] nested", "[ ] nested"), list.replace('@', "x"));
    assert_has(&p.prompt("implement", 1), &["Keep {{ it }} simple.", "star", "nested"]);
    assert_has(&p.prompt("review", 1), &["nested"]);
    assert!(p.has("notes.md") && !p.has("progress.txt"));
}

#[test]
fn the_agents_ticks_are_undone_and_its_new_items_are_run() {
    let p = Project::new(&[], &[("plan.md", "- [ ] first\n- [ ] second\n")]);
    let agent = format!(
        r"{GROW}; [ $RALPH_ITERATION != 1 ] || printf -- '- [ ] found\n- [x] first\n- [x] second\n' > plan.md"
    );
    p.run(&["loop", "--tasks", "plan.md", "--commit"], &agent).stops("complete", 3);
    assert_eq!(p.read("plan.md"), "- [x] found\n- [x] first\n- [x] second\n");
    assert!(p.subjects()[0].ends_with("first") && p.subjects()[1].ends_with("found"));
}

#[test]
fn a_failed_item_starts_clean_with_its_error_and_ends_the_list() {
    let p = Project::new(&[], &[("plan.md", "- [ ] first\n- [ ] second\n")]);
    let args = [
        "loop",
        "--tasks",
        "plan.md",
        "--on-fail",
        "revert",
        "--check",
        "grep -c more app.txt | sed s/^/count=/; false",
    ];
    p.run(&args, GROW).stops("convergence", 3);
    assert_has(&p.prompt("implement", 3), &["count=1"]);
    assert_eq!(p.sh("git diff"), "");
}

#[test]
fn a_plan_takes_its_type_from_the_request_and_its_budget_from_the_size() {
    let p = Project::empty();
    let cases = [
        ("Fix the add button", "small", json!(["bugfix", 10, "BUGFIX_DONE"])),
        ("Add an error page", "medium", json!(["feature", 30, "FEATURE_DONE"])),
        ("결제 모듈 리팩토링", "large", json!(["refactor", 50, "REFACTOR_DONE"])),
        ("검색을 빠르게 해줘", "small", json!(["optimize", 10, "OPTIMIZE_DONE"])),
    ];
    for (request, size, expected) in cases {
        let plan = p.cli(&["plan", request, "--size", size, "--dry-run", "--json"]).exits(0).json();
        assert_eq!(json!([plan["type"], plan["max_iterations"], plan["completion_promise"]]), expected);
        let is_visual = plan["prompt"].as_str().unwrap().contains("Visual Verification");
        assert_eq!(is_visual, request.is_ascii());
    }
    assert_has(&p.cli(&["plan", "The address book", "--dry-run"]).exits(2).err, &["--type"]);
    assert_has(&p.run(&["plan", "Add a book"], GROW).exits(2).err, &["--yes"]);
    assert_eq!(p.sh("ls -A") + &p.trace("calls"), "");
}

#[test]
fn a_stopped_plan_carries_on_from_its_handoff_file() {
    let p = project();
    let phases = ["one", "two"].map(
        |name| json!({ "title": name, "commit_message": format!("Do {name}"), "criteria": ["It works"] }),
    );
    let study = json!({ "size": "small", "touches_ui": false, "phases": phases });
    let agent = format!("if [ $RALPH_ROLE = plan ]; then echo '{study}'; else {GROW}; fi");
    let args = ["plan", "Add things", "--slug", "things", "--yes", "--max-iterations", "1"];
    p.run(&args, &agent).stops("max_iterations", 1);
    assert_has(&p.sh("git show HEAD:docs/ralph-things/HANDOFF.md"), &["[x]", "[ ]"]);
    p.run(&args, &agent).stops("complete", 1);
    assert_eq!((p.subjects(), p.calls("plan").len()), (vec!["Do one".into(), "Do two".into()], 1));
    assert!(!p.has("docs/ralph-things") && p.sh("git status --porcelain").is_empty());
}

#[test]
fn a_plan_neither_removes_nor_commits_the_users_files_beside_its_handoff() {
    let p = project();
    p.write("docs/ralph-x/mine.md", "precious");
    let study = r#"echo '{"size":"small","phases":[{"title":"One"},{"title":"Two"}]}'"#;
    let agent = format!("if [ $RALPH_ROLE = plan ]; then {study}; else {GROW}; fi");
    p.run(&["plan", "Add x", "--slug", "x", "--yes"], &agent).exits(0);
    assert_eq!(p.sh("git status --porcelain -uall"), "?? docs/ralph-x/mine.md");
    assert_eq!(p.sh("git log --format=%s -- docs/ralph-x/mine.md"), "");
}

#[test]
fn work_in_a_nested_repository_is_progress() {
    let p = project();
    p.sh("git init -q sub && cd sub && echo 0 > n && git add n && git commit -qm start");
    p.run(&["loop", "--check", "test $(wc -l < sub/n) -ge 6"], "echo x >> sub/n").stops("complete", 5);
}
