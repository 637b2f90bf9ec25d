//! The subcommands besides `run`, such as `status`, `explain`, `verify`, `init` and `doctor`.

use serde_json::{Value, json};

use crate::world::*;

fn parsed(run: Finished) -> Value {
    serde_json::from_str(&run.exits(0).out).unwrap()
}

#[test]
fn status_names_each_state_and_the_next_story() {
    let fields = [
        json!({ "passes": true }),
        json!({}),
        json!({ "blockedBy": ["US-002"] }),
        json!({ "type": "HITL" }),
        json!({}),
    ];
    let p = Project::new(&(1..).zip(fields).map(|(n, fields)| story(n, fields)).collect::<Vec<_>>(), &[]);
    p.run(&["--story", "US-005", "--stall", "1"], ":").exits(1);
    let status = p.status();
    let states: Vec<&Value> =
        status["stories"].as_array().unwrap().iter().map(|story| &story["state"]).collect();
    assert_eq!(states, ["passed", "ready", "blocked", "human", "parked"]);
    assert_eq!((&status["next"], &status["running"]), (&json!("US-002"), &json!(false)));
}

#[test]
fn stories_without_ids_are_numbered_for_every_command() {
    let p = Project::new(&[], &[("prd.json", r#"[{"title": "a"}, {"title": "b"}]"#)]);
    p.cli(&["approve", "#1"]).exits(0);
    assert_eq!(p.status()["next"], "#2");
    p.run(&["--story", "#2"], "touch work").stops("complete", 1);
}

#[test]
fn commands_that_only_look_write_and_run_nothing() {
    let p = Project::new(
        &[story(1, json!({ "verify": "touch ran" }))],
        &[("ralph-flow.toml", "setup = 'touch ran'\n[gates]\ntest = 'touch ran'")],
    );
    let before = p.sh("find . | sort");
    for command in ["status", "explain", "validate", "shelf", "--dry-run"] {
        assert!(p.cli(&[command]).code < 2);
        assert_eq!(p.sh("find . | sort"), before, "{command}");
    }
}

#[test]
fn explain_shows_how_each_criterion_is_checked() {
    let criteria = ["Tests pass", "Tests pass for expired tokens", "Verify in browser", "The list is sorted"];
    let stories = [story(1, json!({})), story(2, json!({ "acceptanceCriteria": criteria }))];
    let p = Project::new(&stories, &[("ralph-flow.toml", "[gates]\ntest = 'make check'")]);
    let explained = parsed(p.cli(&["explain", "--story", "US-002", "--json"]));
    let brief = |c: &Value| json!([c["gates"], c["commands"], c["browser"], c["review"]]);
    let found: Value = explained["stories"][0]["criteria"].as_array().unwrap().iter().map(brief).collect();
    let expected = json!([
        [["test"], ["make check"], false, false],
        [["test"], ["make check"], false, true],
        [[], [], true, false],
        [[], [], false, true]
    ]);
    assert_eq!(found, expected);
}

#[test]
fn verify_runs_only_done_stories_and_edits_nothing() {
    let stories = [
        story(1, json!({ "passes": true })),
        story(2, json!({ "passes": true, "verify": "printf '<&\\033'; false" })),
        story(3, json!({})),
    ];
    let p = Project::new(&stories, &[("US-001.txt", "")]);
    p.cli(&["verify", "--story", "US-001"]).exits(0);
    p.cli(&["verify", "--story", "US-404"]).exits(2);
    p.cli(&["verify", "--junit", p.side.join("out/junit.xml").to_str().unwrap()]).exits(1);
    assert_has(&p.trace("out/junit.xml"), &["US-001", "US-002", "<failure", "&lt;&amp;"]);
    assert_lacks(&p.trace("out/junit.xml"), &["US-003", "\x1b"]);
    assert_eq!(p.sh("git status --porcelain"), "");
}

#[test]
fn junit_holds_nothing_that_xml_forbids() {
    let fields = json!({ "title": "a\u{fffe}", "passes": true, "verify": ["echo '\u{ffff}'; false"] });
    let p = Project::new(&[story(1, fields)], &[]);
    p.cli(&["verify", "--junit", "junit.xml"]).exits(1);
    assert_lacks(&p.read("junit.xml"), &["\u{fffe}", "\u{ffff}"]);
}

#[test]
fn approve_and_reopen_flip_one_marker_and_are_recorded() {
    let p = Project::new(&stories(2), &[]);
    p.cli(&["approve", "US-002"]).exits(0);
    assert_eq!(p.passed(), ["US-002"]);
    p.cli(&["reopen", "US-002"]).exits(0);
    assert_has(&p.cli(&["approve", "US-020"]).exits(2).err, &["US-020"]);
    assert_eq!(p.sh("git diff; grep -c '^## .* - US-002$' progress.txt"), "2");
}

#[test]
fn the_shelf_gives_back_a_storys_latest_work() {
    let p = Project::new(&stories(1), &[]);
    p.run(&["--stall", "1"], "echo first > draft").exits(1);
    p.run(&["--stall", "1"], "echo second > draft; rm app.txt").exits(1);
    assert_has(&p.cli(&["shelf"]).exits(0).out, &["US-001"]);
    p.cli(&["shelf", "show", "US-002"]).exits(2);
    p.write("../patch", p.cli(&["shelf", "show", "US-001"]).exits(0).out);
    p.sh("git apply --check ../patch");
    p.cli(&["shelf", "apply", "US-001"]).exits(0);
    assert!(p.read("draft") == "second\n" && !p.has("app.txt"));
}

#[test]
fn init_detects_gates_writes_a_strict_prd_and_keeps_what_is_there() {
    let p = Project::new(&[], &[("Cargo.toml", "[package]\nname = 'a'\n")]);
    p.cli(&["init"]).exits(0);
    assert_has(&p.read("ralph-flow.toml"), &["cargo test", "# "]);
    p.cli(&["validate", "--strict"]).exits(0);
    let prd: Value = serde_json::from_str(&p.read("prd.json")).unwrap();
    assert_eq!(p.read(prd["$schema"].as_str().unwrap()).trim(), p.cli(&["schema"]).out.trim());
    p.write("prd.json", "mine");
    p.cli(&["init"]).exits(0);
    assert_eq!(p.read("prd.json"), "mine");
}

#[test]
fn doctor_gives_the_fix_for_each_problem() {
    let config =
        "[gates]\ntest = 'no-such-runner'\n[browser]\nurl = 'file:///x'\nprogram = 'no-such-browser'";
    let p = Project::new(&stories(1), &[("ralph-flow.toml", config)]);
    assert_has(
        &p.cli(&["doctor"]).exits(1).out,
        &["@openai/codex", "install `no-such-runner`", "no-such-browser"],
    );
    p.write("ralph-flow.toml", "agent_cmd = 'cat'");
    assert_has(&p.cli(&["doctor"]).exits(0).out, &["Ready"]);
}

#[test]
fn help_and_completions_know_the_commands() {
    let p = Project::empty();
    for args in [&["--help"][..], &["completions", "bash"], &["completions", "zsh"], &["completions", "fish"]]
    {
        assert_has(&p.cli(args).exits(0).out, &["steer", "max-iterations"]);
    }
    assert_has(&p.cli(&["stauts"]).exits(2).err, &["status"]);
}

#[test]
fn the_demo_repairs_a_false_done_and_spares_a_folder_in_use() {
    let p = Project::empty();
    let run = p.cli(&["demo", "show"]).exits(0);
    assert!(run.out.trim_end().ends_with(COMPLETE));
    assert_has(&p.read("show/progress.txt"), &["Attempt 1 failed", "Passed on attempt 2"]);
    p.write("mine/prd.json", "mine");
    p.cli(&["demo", "mine"]).exits(2);
    assert_eq!(p.sh("ls -A mine; cat mine/prd.json"), "prd.json\nmine");
}

#[test]
fn convert_needs_no_agent_for_a_structured_prd_and_overwrites_only_by_force() {
    let markdown = "# Shop\n\n## User Stories\n\n### US-001: Add an orders table\n\n**Acceptance Criteria:**\n- [ ] It has a total\n\n\
                    ### US-002: Show a checkout button\n\n**Acceptance Criteria:**\n- [ ] The button is on the cart page\n";
    let p = Project::new(&[], &[("shop.md", markdown), ("prd.json", "mine")]);
    assert_has(&p.cli(&["convert", "shop.md"]).exits(2).err, &["--force"]);
    assert_eq!(p.read("prd.json"), "mine");
    p.cli(&["convert", "shop.md", "--force"]).exits(0);
    p.cli(&["validate", "--strict"]).exits(0);
    assert_has(&p.read("prd.json"), &["It has a total", "browser"]);
}

#[test]
fn convert_writes_nothing_when_the_agent_makes_nothing_of_prose() {
    let p = Project::new(&[], &[("idea.md", "I would like a shop.")]);
    p.cli(&["convert", "idea.md"]).exits(3);
    assert_ne!(p.run(&["convert", "idea.md"], "echo no idea").code, 0);
    assert_has(&p.prompt("plan", 1), &["I would like a shop."]);
    assert!(!p.has("prd.json"));
}

#[test]
fn verify_spares_a_check_that_tests_fail_once_a_later_story_has_made_them_pass() {
    let red = json!({ "title": "Write failing tests for add", "verify": ["! sh t.sh"], "passes": true });
    let mut stories = [story(1, red), story(2, json!({ "verify": ["sh t.sh"] }))];
    let p = Project::new(&stories, &[("t.sh", "true")]);
    p.cli(&["verify"]).exits(1);
    stories[1]["passes"] = json!(true);
    p.write_prd(&stories);
    p.cli(&["verify"]).exits(0);
}

#[test]
fn doctor_judges_the_agent_that_a_run_would_use() {
    let mut p = Project::new(&stories(1), &[]);
    p.program(&p.bin.join("claude"), "echo 1.0");
    p.env.insert("CLAUDE_BIN".into(), p.bin.join("claude").display().to_string());
    p.cli(&[]).exits(3);
    assert_has(&p.cli(&["doctor"]).exits(1).out, &["problem codex installed", "CODEX_BIN"]);
}

#[test]
fn a_piped_patch_has_every_byte_of_the_shelved_work() {
    let p = Project::new(&stories(1), &[]);
    let write = r"printf 'caf\351 \033[1m\f\r\n'";
    p.run(&["--stall", "1"], &format!("{write} > legacy")).exits(1);
    p.sh(&format!("'{BINARY}' shelf show s1 | git apply && {write} | cmp - legacy"));
}

#[test]
fn the_configs_reviewer_model_reaches_only_the_configs_reviewer() {
    let reviewer = r#"echo "[$RALPH_MODEL]" > "$SIDE/model""#;
    let same = format!("reviewer_cmd = '{reviewer}'");
    for (configured, expected) in
        [("reviewer = 'claude'", "[]"), ("agent = 'claude'", "[]"), (&same, "[opus]")]
    {
        let config = format!("{configured}\nreviewer_model = 'opus'");
        let p = Project::new(&stories(1), &[("ralph-flow.toml", &config)]);
        p.run(&["--max-iterations=1", "--reviewer-cmd", reviewer], HONEST).exits(1);
        assert_eq!(p.trace("model").trim(), expected, "{configured}");
    }
}
