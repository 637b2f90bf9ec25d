//! A new user's path: `init` in an empty folder, adding stories, a first run, and reading its report.

use serde_json::json;

use crate::world::*;

fn markdown(p: &Project) -> String {
    p.cli(&["report", "--format=markdown"]).exits(0).out
}

fn reviewer_with_concerns(concerns: &[&str]) -> String {
    let criteria: Vec<_> =
        (1..=9).map(|index| json!({ "index": index, "met": true, "evidence": "a:1" })).collect();
    format!("echo '{}'", json!({ "criteria": criteria, "concerns": concerns }))
}

#[test]
fn init_in_an_empty_folder_makes_all_that_its_suggestion_needs() {
    let p = Project::empty();
    let stories = ["Set up", "List"]
        .map(|title| json!({ "id": title, "title": title, "acceptanceCriteria": ["It works"] }));
    let agent = format!(
        r#"cat >> "$SIDE/prompts"; case $RALPH_ROLE in plan) echo '{}';; review) {};; *) {HONEST};; esac"#,
        json!({ "stories": stories }),
        verdict(Some(true), "seen")
    );
    let said = p.spawn(&["init", "A shop", "--agent-cmd", &agent], "y\n").finish().exits(0).out;
    assert_has(&p.trace("prompts"), &["does not exist yet"]);
    assert_has(&p.read("ralph-flow.toml"), &["\nnetwork = true"]);
    assert_has(&said, &["US-002 - List\n  after US-001"]);
    assert_eq!(p.sh("git status --porcelain; git ls-files"), "prd.json\nralph-flow.toml");
    assert!(!p.has(".ralph"));

    let suggested = said.split_once("Next: `ralph-flow ").unwrap().1.rsplit_once("`, with").unwrap().0;
    let words = shell_words::split(suggested).unwrap();
    p.cli(&words.iter().map(String::as_str).collect::<Vec<_>>()).stops("complete", 2);
    assert_eq!(p.subjects().len(), 2);
}

#[test]
fn the_first_commit_has_the_users_source_and_none_of_their_secrets() {
    let p = Project::empty();
    let private =
        ".env certs/site.key dev.sqlite3 .ssh/deploy secrets/token.txt serviceAccountKey.json .venv/lib/a.py";
    for name in private.split(' ').chain(["app.js", ".env.example", "node_modules/a/index.js"]) {
        p.write(name, "text\n");
    }
    p.run(&["init", "Add tags", "--yes"], &drafting(&["Tags"], json!({}))).exits(0);
    assert_eq!(p.sh("git ls-files"), ".env.example\napp.js\nprd.json\nralph-flow.toml");
    assert_lacks(&p.read("ralph-flow.toml"), &["\nnetwork"]);
    p.run(&["--commit"], "echo more >> app.js").stops("complete", 1);
    assert_eq!(p.sh("git status --porcelain"), "?? node_modules/");
}

#[test]
fn answers_revise_the_draft() {
    let p = Project::new(&[], &[]);
    let draft = drafting(&["Keep the tags"], json!({ "questions": ["How many tags?"] }));
    let agent = format!(r#"cat > "$SIDE/prompt"; {draft}"#);
    p.spawn(&["init", "Add tags", "--agent-cmd", &agent], "Five\n").finish().exits(0);
    assert_has(&p.trace("prompt"), &["Keep the tags", "Five", "Revise your draft"]);
}

#[test]
fn a_story_is_added_to_a_live_run() {
    for mode in MODES {
        let p = Project::new(&stories(1), &[]);
        let run = p.start(mode, &format!("{HONEST}; {WAIT_FOR_GO}"));
        p.wait_for_trace("waiting");
        assert_has(&p.run(&["add", "--split=US-001", "--yes"], "false").exits(2).err, &["at work on US-001"]);
        assert_has(
            &p.run(&["add", "Dates", "--yes"], &drafting(&["Dates"], json!({}))).exits(0).out,
            &["Added US-002"],
        );
        p.go();
        run.finish().stops("complete", 2);
        assert_eq!(p.sh("git status --porcelain"), "");
    }
}

#[test]
fn add_with_nobody_to_ask_calls_no_agent() {
    let p = Project::new(&stories(1), &[]);
    assert_has(&p.run(&["add", "Dates"], &drafting(&["Dates"], json!({}))).exits(2).err, &["--yes"]);
    assert!(p.calls("plan").is_empty());
}

#[test]
fn concerns_are_few_are_replaced_and_become_one_story() {
    let p = Project::new(&stories(1), &[]);
    let concerns = |p: &Project| p.status()["stories"][0]["concerns"].take();
    p.start_with(&[], HONEST, &reviewer_with_concerns(&["a", "b", "c", "d"])).finish().exits(0);
    assert_eq!(concerns(&p), json!(["a", "b", "c"]));
    p.cli(&["reopen", "US-001", "Do more"]).exits(0);
    p.start_with(&[], "echo more >> US-001.txt", &reviewer_with_concerns(&["Tags throw", "It is slow"]))
        .finish()
        .exits(0);
    assert_eq!(concerns(&p), json!(["Tags throw", "It is slow"]));

    for _ in 0..2 {
        p.cli(&["add", "--from=concerns", "--yes"]).exits(0);
    }
    assert_eq!((p.status()["stories"].as_array().unwrap().len(), concerns(&p)), (2, json!([])));
    p.run(&[], HONEST).stops("complete", 1);
    assert_has(&p.prompt("implement", 3), &["Tags throw", "It is slow"]);
}

#[test]
fn the_report_asks_only_for_what_can_be_done_now() {
    let unchecked = json!({ "acceptanceCriteria": ["It is in place", "Verify in browser"] });
    let later = json!({ "type": "HITL", "blockedBy": ["US-002"] });
    let p = Project::new(&[story(1, unchecked), story(2, json!({ "type": "HITL" })), story(3, later)], &[]);
    p.run(&[], HONEST).exits(1);
    let page = || p.cli(&["report", "--output=-"]).out;
    assert_has(&page(), &["2 need you", "See to US-002", r##"Depends on <a href="#story-1">US-002</a>"##]);
    assert_lacks(&page(), &["HITL", "approve US-003"]);

    for id in ["US-001", "US-002", "US-003"] {
        p.cli(&["approve", id]).exits(0);
    }
    assert_has(&page(), &["signed it off", "Run once more"]);
    for text in [page(), markdown(&p)] {
        assert_lacks(&text, &["need you", "eeds you", "waits for a person", "look for yourself"]);
    }
}

#[test]
fn a_parked_storys_output_opens_at_the_failure_and_its_diff_is_called_shelved() {
    let p =
        Project::new(&[story(1, json!({ "verify": "seq 100; echo error: no cart; seq 30; false" }))], &[]);
    p.run(&["--stall=1"], HONEST).exits(1);
    let page = p.cli(&["report", "--output=-"]).out;
    assert_has(&page, &["stalled", "\"0\">99\n100\nerror: no cart", "On the shelf as <code>s1</code>"]);
    assert_lacks(&page, &["convergence"]);
}

#[test]
fn status_says_what_is_running_and_pauses_only_when_the_run_has() {
    let p = Project::new(
        &[story(1, json!({ "verify": format!("test -f US-001.txt && {{ {WAIT_FOR_GO}; }}") }))],
        &[],
    );
    p.run(&["--max-attempts=2"], "echo $RALPH_ATTEMPT > draft").exits(1);
    let run = p.start(&[], &format!(r#"{HONEST}; printf 'Done.\n{{\n  "status": "done"\n}}\n'"#));
    p.wait_for_trace("waiting");
    p.cli(&["pause"]).exits(0);
    let status = p.cli(&["status"]).out;
    assert_has(&status, &["will pause", "attempt 1, for", "check: test -f US-001.txt"]);
    p.cli(&["resume"]).exits(0);
    p.go();
    let said = run.finish().exits(0).err;
    assert_has(&said, &["Done."]);
    assert_lacks(&said, &["\"status\"", "\"criteria\"", "\n  }"]);
}

#[test]
fn a_markdown_plan_runs_in_place_with_a_call_for_each_task() {
    let plan = "# Loans\n### Task 1: Store\n- [ ] **Step 1: Test**\nIt is due.\n- [ ] **Step 2: Commit**\n\
                ### Task 2: List\n- [ ] **Step 1: Code**\n### Task 3: Manual check\n- [ ] Look\n";
    let p = Project::new(&[], &[("plan.md", plan)]);
    p.run(&["--prd", "plan.md", "--checkout-branch", "--commit"], HONEST).stops("blocked", 2);
    assert_has(&p.prompt("implement", 1), &["It is due."]);
    p.cli(&["--prd", "plan.md", "approve", "3"]).exits(0);
    assert_eq!(p.read("plan.md"), plan.replace("[ ]", "[x]"));
}

#[test]
fn a_commands_help_has_only_the_options_that_it_uses() {
    let p = Project::new(&stories(1), &[]);
    let help = |command| p.cli(&[command, "--help"]).exits(0).out;
    assert_has(&help("add"), &["--agent-cmd", "--prd", "--yes"]);
    assert_has(&help("status"), &["--json"]);
    for command in ["init", "add", "convert", "verify"] {
        assert_lacks(&help(command), &["--jobs", "--notify"]);
    }
    assert_lacks(&help("pause"), &["--prd"]);
    p.cli(&["verify", "--commit"]).exits(0);
}

#[test]
fn a_long_title_gives_a_short_subject() {
    let title = format!("{}ends here.", "A word ".repeat(20));
    let p = Project::new(&[story(1, json!({ "title": title }))], &[]);
    p.run(&["--commit"], HONEST).exits(0);
    assert!((90..=100).contains(&p.sh("git log -1 --format=%s").len()));
    assert_has(&p.sh("git log -1 --format=%b"), &["ends here."]);
}

#[test]
fn hook_install_adds_a_skill_whose_prd_is_valid() {
    let p = Project::new(&[], &[]);
    for (agent, file) in
        [("claude", ".claude/skills/ralph-flow/SKILL.md"), ("codex", ".agents/skills/ralph-flow/SKILL.md")]
    {
        p.cli(&["hook", "install", "--agent", agent]).exits(0);
        let skill = p.read(file);
        p.write("prd.json", skill.split_once("```json").unwrap().1.split_once("```").unwrap().0);
        p.cli(&["validate", "--strict"]).exits(0);
        p.cli(&["hook", "uninstall"]).exits(0);
        assert!(!p.has(file));
    }
}
