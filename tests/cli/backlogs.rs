//! Other tools' backlogs, run in place, and the audit of what was ticked.

use serde_json::{Value, json};

use crate::world::*;

const WORK: &str = r#"echo work > "work-$RALPH_STORY_ID.txt""#;

/// What to give `--prd`, and the stories that are left to run there.
const BACKLOGS: [(&str, [&str; 3]); 5] = [
    ("specs/001-loans/tasks.md", ["T002", "T003", "T004"]),
    (".kiro/specs/loans/tasks.md", ["2.1", "2.2", "3"]),
    ("openspec/changes/add-loans/tasks.md", ["1.2", "1.2.1", "#4"]),
    (".taskmaster/tasks/tasks.json", ["4", "3", "2"]),
    ("backlog/tasks", ["task-3.1", "task-3", "task-2"]),
];

/// An agent's script that marks every task under `$PRD` done, whichever format it is in.
const TICK_ALL: &str = r#"find specs .kiro openspec .taskmaster backlog -type f | while read -r file; do
    case $file in "$PRD"*) sed 's/\[[ -]\] /[x] /; s/"in-progress"/"done"/; s/: To Do/: Done/' "$file" > "$SIDE/t$$"
        cat "$SIDE/t$$" > "$file";;
    esac; done"#;

/// A project with every sample backlog in `fixtures/backlogs`, set to run the one at `prd`.
fn sample_project(prd: &str) -> Project {
    let mut p = Project::new(&[], &[("ralph-flow.toml", &format!("prd = '{prd}'"))]);
    p.env.insert("PRD".into(), prd.into());
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/backlogs");
    p.sh(&format!("cp -R '{samples}/.' . && git add -A && git commit -q --amend --no-edit"));
    p
}

fn ids_in(p: &Project, state: &str) -> Vec<String> {
    let status = p.status();
    let stories = status["stories"].as_array().unwrap().iter().filter(|story| story["state"] == state);
    stories.map(|story| story["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_format_is_run_to_its_end_whatever_the_agent_ticks() {
    for (prd, order) in BACKLOGS {
        let p = sample_project(prd);
        p.run(&["--commit"], &format!("{WORK}; {TICK_ALL}")).stops("complete", 3);
        assert_eq!(p.calls("implement"), order);
        assert_eq!((p.subjects().len(), &*p.sh("git status --porcelain")), (3, ""));

        p.cli(&["reopen", "--revert", order[2], "Again"]).exits(0);
        assert_eq!(ids_in(&p, "ready"), [order[2]]);
        p.run(&["--commit"], WORK).stops("complete", 1);
        for command in
            [&["validate"][..], &["explain"], &["verify"], &["report", "--format=markdown"], &["shelf"]]
        {
            p.cli(command).exits(0);
        }
    }
}

#[test]
fn every_format_runs_in_parallel_copies() {
    for (prd, _) in BACKLOGS {
        let p = sample_project(prd);
        p.run(&["--commit", "--jobs=2"], &format!("{WORK}; {TICK_ALL}")).stops("complete", 3);
        assert_eq!((ids_in(&p, "ready").len(), &*p.sh("git status --porcelain")), (0, ""));
    }
}

#[test]
fn ticks_that_a_killed_agent_left_do_not_count() {
    for (prd, order) in BACKLOGS {
        let p = sample_project(prd);
        p.kill_at("waiting", &["--commit"], &format!("{WORK}; {TICK_ALL}; {WAIT_FOR_GO}"));
        p.run(&["--commit"], WORK).exits(0);
        assert_eq!(p.calls("implement")[1..], order);
    }
}

#[test]
fn a_task_file_that_an_agent_moves_or_deletes_comes_back() {
    let p = sample_project("backlog/tasks");
    let agent = format!("{WORK}; mv backlog/tasks/task-2* backlog/completed; rm -f backlog/tasks/task-3\\ *");
    p.run(&["--max-iterations=1"], &agent).exits(1);
    assert_eq!(p.sh("ls backlog/tasks | wc -l").trim(), "5");
    assert_eq!(ids_in(&p, "blocked").last().unwrap(), "task-2");
}

#[test]
fn the_agent_is_pointed_at_the_spec_and_cannot_change_the_requirements() {
    let p = sample_project(BACKLOGS[1].0);
    p.run(&["--max-iterations=1"], &format!("{WORK}; echo > .kiro/specs/loans/requirements.md")).exits(1);
    assert_has(&p.prompt("implement", 1), &[".kiro/specs/loans/requirements.md", "SHALL refuse a sixth"]);
    assert_eq!(p.sh("git status --porcelain .kiro/specs/loans/requirements.md"), "");
}

#[test]
fn with_no_prd_the_backlogs_that_are_there_are_named() {
    let p = sample_project("prd.json");
    let refusal = p.cli(&["--dry-run"]).exits(2).err;
    for (prd, _) in BACKLOGS {
        assert_has(&refusal, &[&format!("--prd {prd}\n")]);
    }
    p.write("tasks.yml", "tasks:\n  - title: Add a ledger\n");
    assert_has(&p.cli(&["status", "--prd=tasks.yml"]).exits(2).err, &["YAML"]);
}

#[test]
fn another_tools_backlog_is_never_overwritten() {
    let p = sample_project(BACKLOGS[3].0);
    p.write("spec.md", "### US-001: Lend\n- [ ] It works\n");
    for command in
        [&["add", "More", "--yes"][..], &["init", "More", "--yes"], &["convert", "spec.md", "--force"]]
    {
        p.start(command, &drafting(&["More"], json!({}))).finish().exits(2);
    }
    assert_eq!(p.sh("git status --porcelain"), "?? spec.md");
}

#[test]
fn what_is_not_run_is_named_and_does_not_prevent_complete() {
    let p = sample_project(BACKLOGS[0].0);
    let run = p.run(&[], WORK).stops("complete", 3);
    for text in [
        run.out,
        p.cli(&["status"]).out,
        p.cli(&["validate"]).err,
        p.cli(&["report", "--format=markdown"]).out,
    ] {
        assert_has(&text, &["A librarian has tried it"]);
    }

    let p = Project::new(&[story(1, json!({ "status": "Cancelled" })), story(2, json!({}))], &[]);
    assert_has(&p.run(&[], HONEST).stops("complete", 1).out, &["US-001", "cancelled"]);
    assert_eq!(ids_in(&p, "skipped"), ["US-001"]);
}

#[test]
fn a_story_behind_a_skipped_one_waits() {
    let p = Project::new(
        &[story(1, json!({ "status": "deferred" })), story(2, json!({ "blockedBy": ["US-001"] }))],
        &[],
    );
    assert_has(&p.run(&[], HONEST).stops("blocked", 0).out, &["US-002", "deferred"]);
}

#[test]
fn a_prds_quality_gates_bind_the_stories_that_are_converted_from_it() {
    let spec = "# PRD: Bees\n## Quality Gates\n- `test ! -f untidy` - style\n## Non-Goals\n- Selling honey\n## Stories\n\
                ### US-001: Count\n- [x] a\n### US-001a: Weigh\n- [ ] b\n";
    let p = Project::new(&[], &[("spec.md", spec)]);
    p.cli(&["convert", "spec.md"]).exits(0);
    p.run(&["--max-iterations=1"], "touch untidy").exits(1);
    assert_eq!(p.passed(), ["US-001"]);
    assert_has(&p.prompt("implement", 1), &["Weigh", "Selling honey", "spec.md"]);
}

#[test]
fn a_failing_post_checkout_hook_is_only_a_warning() {
    let p = Project::new(&stories(1), &[]);
    p.hook("post-checkout", "echo 'no helper' >&2; false");
    assert_has(&p.run(&["--checkout-branch"], HONEST).stops("complete", 1).err, &["no helper"]);
}

#[test]
fn a_post_checkout_hook_gets_ids_of_the_repositorys_length() {
    let p = Project::empty();
    p.sh("git init -q --object-format=sha256");
    p.write_prd(&stories(1));
    p.hook("post-checkout", r#"echo "$1" > "$SIDE/before""#);
    p.run(&["--checkout-branch"], HONEST).stops("complete", 1);
    assert_eq!(p.trace("before").trim(), "0".repeat(64));
}

#[test]
fn an_audit_judges_only_what_has_no_evidence_and_reopens_what_it_rejects() {
    let ticked = || json!({ "passes": true, "verify": "true" });
    let p =
        Project::new(&[story(1, json!({})), story(2, ticked()), story(3, ticked()), story(4, ticked())], &[]);
    p.run(&["--commit", "--no-review"], HONEST).exits(0);
    let [no, unsure, yes] = [Some(false), None, Some(true)].map(|met| verdict(met, "no such code"));
    let reviewer =
        format!("touch stray; case $RALPH_STORY_ID in US-002) {no};; US-003) {unsure};; *) {yes};; esac");

    let audit = p.start_with(&["verify", "--review"], "false", &reviewer).finish().exits(1);
    assert_has(&audit.out, &["FAILED    US-002", "no such code", "unchecked US-003", "ok        US-004"]);
    assert_eq!(p.calls("review"), ["US-002", "US-003", "US-004"]);
    assert_eq!(p.sh("git status --porcelain"), "");

    p.start_with(&["verify", "--review", "--reopen"], "false", &reviewer).finish().exits(1);
    assert_eq!(p.passed(), ["US-001", "US-003", "US-004"]);
    p.run(&["--commit"], HONEST).stops("complete", 1);
    assert_has(&p.prompt("implement", 2), &["audit", "no such code"]);
}

#[test]
#[ignore = "needs OpenSpec, Backlog.md and task-master, which .ci/run installs"]
fn each_formats_own_tool_agrees_on_what_is_done() {
    let tool = |prd: &str, command: &str| -> Value {
        let mut p = sample_project(prd);
        p.run(&["--commit", "--max-iterations=2"], WORK).exits(1);
        p.lend(&["node"]);
        p.lend_offline(&which(command.split(' ').next().unwrap()).unwrap());
        p.env.extend(
            [("OPENSPEC_TELEMETRY", "0"), ("DO_NOT_TRACK", "1"), ("TASKMASTER_SKIP_AUTO_UPDATE", "1")]
                .map(|(k, v)| (k.into(), v.into())),
        );
        let out = p.sh(command);
        serde_json::Deserializer::from_str(&out[out.find('{').unwrap()..])
            .into_iter()
            .next()
            .unwrap()
            .unwrap()
    };
    let done = |list: &Value| {
        let tasks = list["tasks"].as_array().unwrap().iter();
        let done = tasks.filter(|task| task["status"].as_str().unwrap().eq_ignore_ascii_case("done"));
        let mut ids: Vec<String> =
            done.map(|task| task["id"].to_string().replace('"', "").to_lowercase()).collect();
        ids.sort();
        ids
    };
    let change = tool(BACKLOGS[2].0, "openspec instructions apply --change add-loans --json");
    assert_eq!(change["progress"], json!({ "total": 4, "complete": 3, "remaining": 1 }));
    assert_eq!(done(&tool(BACKLOGS[3].0, "task-master list --json")), ["1", "3", "4"]);
    assert_eq!(done(&tool(BACKLOGS[4].0, "backlog task list --json")), ["task-3", "task-3.1", "task-5"]);
}
