//! Files that earlier releases stored can still be read in full.

use serde_json::json;

use crate::world::*;

const VERSION_1: [(&str, &str); 4] = [
    ("prd.json", include_str!("../../fixtures/released/1/prd.json")),
    ("progress.txt", include_str!("../../fixtures/released/1/progress.txt")),
    (".git/ralph-flow/journal.jsonl", include_str!("../../fixtures/released/1/journal.jsonl")),
    (
        ".git/ralph-flow/hook/af63dc4c8601ec8c/state.json",
        include_str!("../../fixtures/released/1/hook-state.json"),
    ),
];

fn project_of_version_1() -> Project {
    let project = Project::new(&[], &[]);
    for (name, content) in VERSION_1 {
        project.write(name, content);
    }
    project.write("one", "");
    project
}

#[test]
fn a_journal_of_version_1_is_reported_and_carried_on() {
    let project = project_of_version_1();
    assert_eq!(project.cli(&["status", "--json"]).json()["stories"][1]["state"], "parked");
    assert!(project.cli(&["report", "--format=markdown"]).out.contains("test -f one"));
    project.run(&["--commit"], "touch two").exits(0);
    assert!(project.prompt("implement", 1).contains("## The last attempt failed"));
    assert_eq!(project.sh("git show --name-only --format= HEAD~"), "one\nprd.json\nprogress.txt");
}

#[test]
fn hook_state_of_version_1_still_holds_its_session() {
    let project = project_of_version_1();
    let stop = json!({ "session_id": "a", "cwd": project.dir, "last_assistant_message": "" }).to_string();
    assert_eq!(project.spawn(&["hook", "stop"], &stop).finish().json()["decision"], "block");
    project.cli(&["cancel"]).exits(0);
}
