//! Secrets are masked before text is cut, and never in what is the user's own.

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
