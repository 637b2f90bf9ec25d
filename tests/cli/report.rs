//! The `report` command, in HTML and in Markdown.

use serde_json::{Value, json};

use crate::world::*;

fn html(project: &Project) -> String {
    project.cli(&["report", "--output", "-"]).exits(0).out
}

fn markdown(project: &Project) -> String {
    project.cli(&["report", "--format", "markdown"]).exits(0).out
}

/// A project with one story in each state that a finished run can leave.
fn project_in_every_state() -> Project {
    let stories = [
        story(1, json!({ "acceptanceCriteria": ["The change is in place", "Verify in browser"] })),
        story(2, json!({ "verify": "echo the widget is missing; false" })),
        story(3, json!({ "type": "HITL" })),
        story(4, json!({ "blockedBy": ["US-002"] })),
        story(5, json!({ "passes": true })),
        story(6, json!({ "type": "HITL" })),
    ];
    let project = Project::new(&stories, &[]);
    project.cli(&["approve", "US-006"]).exits(0);
    project.run(&["--commit", "--max-attempts", "2"], HONEST).exits(1);
    project
}

#[test]
fn both_forms_say_what_passed_what_needs_a_person_and_why() {
    let project = project_in_every_state();
    let (page, description) = (html(&project), markdown(&project));
    for text in [&page, &description] {
        assert_has(text, &["1 of 6 stories passed, and 2 more are marked done. 3 need you."]);
        assert_has(
            text,
            &["with 1 unchecked: “Verify in browser”", "seen in the diff", "test -f US-001.txt"],
        );
        assert_has(text, &["ralph-flow shelf show US-002", "ralph-flow approve US-003", "waits for US-002"]);
        assert_has(text, &["Marked done, but ralph-flow has no evidence", "Approved by a person"]);
    }
    assert_has(&page, &["+work on US-001", "+work on US-002", ">the widget is missing</pre>"]);
}

#[test]
fn tokens_and_cost_add_up_by_story() {
    let project = Project::new(&stories(2), &[]);
    project.run(&[], HONEST).exits(0);
    // A script reports no tokens or cost, so the test writes them into the journal. Each story had two calls: the
    // implementer's and the reviewer's.
    let journal = ".git/ralph-flow/journal.jsonl";
    let priced = project.read(journal).replace(
        r#""tokens":0,"cached_tokens":0,"output_tokens":0,"cost_usd":null"#,
        r#""tokens":700,"cost_usd":0.25"#,
    );
    project.write(journal, priced);
    assert_has(&html(&project), &["<td>1,400</td><td>$0.50</td>", "2,800 tokens · about $1.00"]);
    assert_has(&markdown(&project), &["1,400 tokens, about \\$0.50"]);
}

#[test]
fn evidence_does_not_outlast_what_it_was_for() {
    let project = Project::new(&stories(2), &[]);
    project.run(&[], HONEST).exits(0);
    project.cli(&["reopen", "US-002"]).exits(0);
    let added = json!({ "passes": true, "acceptanceCriteria": ["The change is in place", "It is fast"] });
    project.write_prd(&[story(1, added), story(2, json!({ "passes": true }))]);
    assert_has(&markdown(&project), &["1 of 2", "with 1 unchecked: “It is fast”", "verify --story US-002"]);
}

#[test]
fn other_peoples_text_stays_text_and_secrets_are_masked() {
    let text = "<img src=x> ![a](b) \u{1b}[2J @all hunter2-value `<u>`";
    let fields = json!({ "title": text, "description": text, "acceptanceCriteria": [text] });
    let mut project =
        Project::new(&[story(1, fields), story(2, json!({ "id": "\"><img>", "type": "HITL" }))], &[]);
    project.env.insert("API_TOKEN".into(), "hunter2-value".into());
    let agent = r#"echo "</pre><script>$API_TOKEN" | tee US-001.txt"#;
    project.start_with(&[], agent, &verdict(Some(true), "<script>")).finish().exits(1);
    let (page, description) = (html(&project), markdown(&project));
    assert_has(
        &page,
        &["default-src 'none'", "+&lt;/pre&gt;&lt;script&gt;[masked]", "<code>&lt;u&gt;</code>"],
    );
    for raw in ["<img src", "<script", "hunter2", "\u{1b}"] {
        assert!(!page.contains(raw) && !description.contains(raw), "{raw}");
    }
    assert!(!page.contains("<img") && !description.contains("![a]") && !description.contains("@all"));
}

#[test]
fn a_secret_is_masked_before_a_diff_is_cut() {
    let mut project = Project::new(&stories(1), &[]);
    project.run(&[], &format!("yes {} | head -300 > US-001.txt", "§".repeat(500))).exits(0);
    project.env.insert("API_TOKEN".into(), "§".repeat(500));
    assert!(!html(&project).contains('§'));
}

#[test]
fn the_output_and_the_format_follow_each_other() {
    let project = Project::new(&stories(1), &[]);
    let printed = project.cli(&["report"]).exits(0).out;
    assert!(printed.ends_with(".git/ralph-flow/runs/report.html\n"));
    assert_has(&project.read(printed.trim_end()), &["<!doctype html>", "Nothing has run yet"]);
    assert_eq!(project.sh("git status --porcelain"), "");
    project.cli(&["report", "--output", "out/pr.md"]).exits(0);
    assert!(project.read("out/pr.md").starts_with("## Demo"));
    project.cli(&["report", "--output", "page.md", "--format", "html"]).exits(0);
    assert!(project.read("page.md").starts_with("<!doctype html>"));
    assert_has(&project.cli(&["report", "--output", "out"]).exits(2).err, &["cannot write out"]);
    assert_has(&Project::empty().cli(&["report"]).exits(2).err, &["prd.json does not exist"]);
}

#[test]
fn during_a_run_the_agents_claims_count_for_nothing() {
    for mode in MODES {
        let project = Project::new(&stories(2), &[]);
        let run = project.start(mode, &format!("{CLAIM_ALL}; {WAIT_FOR_GO}; {HONEST}"));
        project.wait_for_trace("waiting");
        assert_has(&html(&project), &["0 of 2 stories passed.", "A run is at work", "An attempt is at work"]);
        project.go();
        run.finish().exits(0);
    }
}

#[test]
fn with_no_prd_it_tells_of_the_latest_loop_also_outside_git() {
    let project = Project::empty();
    project.run(&["loop", "Make the file", "--check", "test -f loop.txt"], HONEST).exits(0);
    assert_has(
        &html(&project),
        &["1 of 1 story passed", "Make the file", "test -f loop.txt", "no diff is kept"],
    );
    project.write("todo.md", "- [x] Old task\n- [ ] New task\n");
    project.run(&["loop", "--tasks", "todo.md"], HONEST).exits(0);
    assert_has(&markdown(&project), &["1 of 2 stories passed", "Old task", "no evidence", "New task"]);
}

#[test]
fn a_long_backlog_still_fits_a_pull_request() {
    let long = |number| story(number, json!({ "passes": true, "title": "word ".repeat(30) }));
    let description = markdown(&Project::new(&(1..=500).map(long).collect::<Vec<Value>>(), &[]));
    assert!(description.len() < 65_536);
    assert_has(&description, &["500 more are marked done", "more, which `ralph-flow report` shows"]);
}

/// The report is opened by ralph-flow's own browser check, which fails on any error, including a breach of the page's
/// content security policy.
#[test]
#[ignore = "needs Chromium"]
fn chromium_shows_the_page_and_its_screenshot_without_an_error() {
    let in_browser = [story(1, json!({ "acceptanceCriteria": ["Verify in browser"] }))];
    let visit = |page: &str| {
        let project = Project::new(&in_browser, &[("page.html", page)]);
        let url = format!("file://{}/page.html#story-0", project.dir.display()).replace(' ', "%20");
        project.write("ralph-flow.toml", format!("[browser]\nurl = \"{url}\"\n"));
        project.run(&["--max-attempts", "1"], HONEST).exits(0);
        project
    };
    let page = html(&visit("<h1>A page</h1>"));
    assert_has(&page, &["src=\"data:image/png;base64,iVBOR"]);
    assert_has(&visit(&page).prompt("review", 1), &["1 of 1 story passed", "as the browser check saw it"]);
    assert_has(
        &visit(&html(&project_in_every_state())).prompt("review", 1),
        &["Needs you", "Unchecked, so look for yourself"],
    );
}
