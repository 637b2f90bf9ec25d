//! No secret is committed or shown, and what is the user's own is never masked.

use serde_json::json;

use crate::world::*;

const SECRET: &str = "made-up-value-81723";

#[test]
fn a_secret_is_masked_before_a_title_is_cut() {
    let title = format!("{} {SECRET}", "x".repeat(49));
    let mut project = Project::new(&[story(1, json!({ "title": title }))], &[]);
    project.env.insert("SHOP_TOKEN".into(), SECRET.into());
    let status = project.cli(&["status"]).exits(0).out;
    assert_has(&status, &["[masked]"]);
    assert_lacks(&status, &["made-up"]);
}

#[test]
fn the_users_own_files_and_commands_are_not_masked() {
    let mut project = Project::empty();
    project.env.insert("SHOP_TOKEN".into(), SECRET.into());
    let story = format!(
        "### US-001: Log in\n**Verify:** `echo {SECRET} > ran`\n\n**Acceptance Criteria:**\n- [ ] It works"
    );
    project.write("plan.md", format!("# PRD: Shop\n\nThe test account is {SECRET}.\n\n{story}\n"));
    project.cli(&["convert", "plan.md"]).exits(0);
    assert_has(&project.read("prd.json"), &[&format!("The test account is {SECRET}.")]);
    project.cli(&["verify", "--story", "US-001"]).exits(0);
    assert_eq!(project.read("ran").trim(), SECRET);
}

fn with_dotenv(stories: &[serde_json::Value], path: &str) -> Project {
    let p = Project::new(
        stories,
        &[(".gitignore", ".vercel\n.env*\n!.env.example\n"), (".env.example", "DEV_KEY=known-to-all\n")],
    );
    p.write(path, format!("\u{feff}URL=http://localhost:3000\r\nDEV_KEY=known-to-all\r\nexport PAY_KEY=\"{SECRET}\" # live\r\n"));
    p
}

#[test]
fn a_change_that_holds_a_secret_fails_and_the_agent_is_told_its_name() {
    let leaks =
        [format!("echo {SECRET} > pay"), format!(r"printf '\0{SECRET}' > pay"), format!("touch pay{SECRET}")];
    for (leak, path) in leaks.iter().zip([".env", ".vercel/.env.production", "a/b/c/d/e/.env.local"]) {
        for mode in MODES {
            let p = with_dotenv(&stories(1), path);
            let agent =
                format!("{HONEST}; rm -f pay*; echo known-to-all > dev; [ $RALPH_ATTEMPT = 2 ] || {leak}");
            p.run(mode, &agent).stops("complete", 2);
            assert_has(&p.prompt("implement", 2), &["holds the value of PAY_KEY"]);
            assert_has(&p.prompt("review", 1), &["known-to-all"]);
            assert_lacks(&(p.sh("git log -p --text") + &p.prompt("implement", 2)), &[SECRET]);
        }
    }
}

#[test]
fn a_secret_in_an_agents_words_or_a_checks_output_is_never_printed_logged_or_committed() {
    for mode in MODES {
        let p =
            with_dotenv(&[story(1, json!({ "verify": "cat .env; test $(wc -l < US-001.txt) = 2" }))], ".env");
        let answer =
            json!({ "status": "done", "summary": SECRET, "learnings": [SECRET], "assumptions": [SECRET] });
        let notes = format!(r#"s/"passes"/"notes": "{SECRET}", &/"#);
        let agent = format!(
            r#"echo >> US-001.txt; echo {SECRET} >> progress.txt; echo '{answer}'
            grep -q notes prd.json || {{ sed '{notes}' prd.json > "$SIDE/prd"; cat "$SIDE/prd" > prd.json; }}"#
        );
        let run = p.start_with(&[mode, &["--json"]].concat(), &agent, &verdict(Some(true), SECRET)).finish();
        let run = run.stops("complete", 2);
        let shown =
            [&["report", "--output", "-"][..], &["status", "US-001", "--log"]].map(|args| p.cli(args).out);
        assert_lacks(&(run.out + &run.err + &shown.concat() + &p.sh("git log -p")), &[SECRET]);
        assert_has(&p.read("prd.json"), &[r#""notes": "[masked]""#]);
        let stored = format!(
            r#"grep -rl {SECRET} .git/ralph-flow/runs .git/ralph-flow/journal.jsonl "$SIDE"/prompt-*"#
        );
        assert_eq!(p.sh(&format!("{stored} || true")), "");
    }
}

#[test]
fn a_secret_that_a_hook_stages_or_that_the_prd_has_gained_is_not_committed() {
    let p = with_dotenv(&stories(1), ".env");
    p.hook("pre-commit", "cp .env generated; git add generated");
    assert_has(
        &p.run(&["--commit", "--max-iterations", "1"], HONEST).exits(1).err,
        &["generated holds the value of PAY_KEY"],
    );
    p.sh("rm .git/hooks/pre-commit generated");
    p.write_prd(&[story(1, json!({ "description": SECRET }))]);
    assert_has(&p.run(&["--commit"], HONEST).exits(1).out, &["prd.json holds the value of PAY_KEY"]);
    assert_eq!(p.subjects(), [""; 0]);
}

#[test]
fn a_drafted_story_and_a_shelved_patch_show_no_secret() {
    let p = with_dotenv(&stories(1), ".env");
    p.run(&["add", "Pay", "--yes"], &drafting(&[&format!("Pay with {SECRET}")], json!({}))).exits(0);
    p.run(&["--max-iterations", "1"], "cp .env pay").exits(1);
    let shown = p.read("prd.json") + &p.cli(&["shelf", "show", "US-001"]).out;
    assert_has(&shown, &["Pay with [masked]", "PAY_KEY=\"[masked]\""]);
    assert_lacks(&shown, &[SECRET]);
}

#[test]
fn a_criterion_that_holds_a_secret_still_shows_its_evidence() {
    let criterion = format!("The key {SECRET} is refused");
    let mut project = Project::new(&[story(1, json!({ "acceptanceCriteria": [criterion] }))], &[]);
    project.env.insert("SHOP_TOKEN".into(), SECRET.into());
    project.start_with(&[], HONEST, &verdict(None, "only a person can tell")).finish().stops("blocked", 1);
    project.cli(&["approve", "--unchecked"]).exits(0);
    let status = project.cli(&["status", "US-001"]).exits(0).out;
    assert_has(&status, &["The key [masked] is refused"]);
    assert_lacks(&status, &[SECRET, "unchecked"]);
}
