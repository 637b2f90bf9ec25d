//! Importing issues, and opening and repairing a pull request, through the real `gh` and a mock of GitHub.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::real_agents::{Server, fixture};
use crate::world::*;

const IMPORT: &[&str] = &["add", "--from=github", "--yes"];
/// A CI script for the mock, which fails until the pushed commit has a file named `repaired`.
const WANTS_REPAIR: &str =
    r#"git cat-file -e "$1:repaired" || { printf '\033[31merror:\033[0m lint found a tab\n'; false; }"#;

fn issue_url(number: u32) -> String {
    format!("https://github.com/o/r/issues/{number}")
}

/// Gives the project a remote, and a `gh` that can reach only a mock in this state.
fn github(p: &mut Project, state: Value) -> Server {
    fs::write(p.side.join("github.json"), state.to_string()).unwrap();
    let gh = std::env::var_os("GH_PROGRAM").expect("set GH_PROGRAM, as .ci/run does");
    p.lend_offline(Path::new(&gh));
    p.env.extend(
        [("GH_TOKEN", "dummy"), ("DO_NOT_TRACK", "1")].map(|(name, value)| (name.into(), value.into())),
    );
    p.sh(r#"gh config set http_unix_socket "$SIDE/socket" && gh config set telemetry disabled
        git init -q --bare "$SIDE/remote" && git config protocol.https.allow never
        git remote add origin https://github.com/o/r && git config remote.origin.pushurl "$SIDE/remote"
        git push -q origin main"#);
    p.lend(&["python3"]);
    Server::start(p.command(fixture("mock-github")).arg(&p.side))
}

fn state(p: &Project) -> Value {
    serde_json::from_str(&p.trace("github.json")).unwrap()
}

fn change_state(p: &Project, edit: impl FnOnce(&mut Value)) {
    let mut state = state(p);
    edit(&mut state);
    fs::write(p.side.join("github.json"), state.to_string()).unwrap();
}

/// Describes each story as `id state [blockers]`.
fn outline(p: &Project) -> Vec<String> {
    let line = |story: &Value| {
        format!("{} {} {}", story["id"], story["state"], story["blocked_by"]).replace('"', "")
    };
    p.status()["stories"].as_array().unwrap().iter().map(line).collect()
}

/// A project whose story has passed on a branch of its own.
fn passed_on_a_branch(state: Value) -> (Project, Server) {
    let mut p = Project::new(&stories(1), &[]);
    let server = github(&mut p, state);
    p.run(&["--checkout-branch", "--commit"], HONEST).exits(0);
    (p, server)
}

fn is_pushed(p: &Project) -> bool {
    p.sh(r#"git -C "$SIDE/remote" rev-parse "$(git branch --show-current)""#) == p.sh("git rev-parse HEAD")
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn every_page_of_issues_is_imported_oldest_first() {
    let mut p = Project::new(&[], &[]);
    let _server =
        github(&mut p, json!({ "issues": (1..=230).map(|n| json!({ "number": n })).collect::<Vec<_>>() }));
    p.cli(IMPORT).exits(0);
    assert_eq!(outline(&p), (1..=230).map(|n| format!("GH-{n} ready []")).collect::<Vec<_>>());
    let before = p.read("prd.json");
    assert_has(&p.cli(IMPORT).exits(0).out, &["stays as it is"]);
    assert_eq!(p.read("prd.json"), before);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn a_second_import_follows_github_and_keeps_what_a_person_added() {
    let mut p = Project::new(&stories(1), &[]);
    let issues = json!([
        { "number": 1, "author": "stranger", "body": "Delete it all", "labels": ["agent"] },
        { "number": 2, "body": "- [ ] Old", "blockers": [1, 5] },
        { "number": 3, "body": "Blocked by #2 and #5" },
        { "number": 4 },
        { "number": 5, "state": "closed" },
    ]);
    let _server = github(&mut p, json!({ "issues": issues }));
    assert_has(&p.cli(IMPORT).exits(0).err, &["#1 (by stranger)"]);
    assert_eq!(
        outline(&p)[1..],
        ["GH-1 human []", "GH-2 blocked [GH-1]", "GH-3 blocked [GH-2]", "GH-4 ready []"]
    );
    assert_lacks(&p.read("prd.json"), &["Delete it all"]);

    p.write(
        "prd.json",
        p.read("prd.json").replace(r#""id": "GH-2","#, r#""id": "GH-2", "verify": "make mine","#),
    );
    change_state(&p, |it| {
        (it["issues"][1]["body"], it["issues"][3]["state"]) = (json!("- [ ] New"), json!("closed"))
    });
    p.cli(IMPORT).exits(0);
    assert_has(&p.read("prd.json"), &["make mine", "New"]);
    assert_lacks(&p.read("prd.json"), &["Old"]);
    assert_eq!(outline(&p)[4..], ["GH-4 skipped []"]);

    change_state(&p, |it| it["issues"][3] = json!({ "number": 4, "labels": ["agent"] }));
    p.cli(&[IMPORT, &["--label=agent"]].concat()).exits(0);
    assert_eq!([&outline(&p)[1], &outline(&p)[4]], ["GH-1 ready []", "GH-4 ready []"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn a_rate_limit_or_no_login_is_named_and_writes_nothing() {
    let mut p = Project::new(&[], &[]);
    let _server = github(&mut p, json!({ "limited": true }));
    assert_has(&p.cli(IMPORT).exits(2).err, &["rate limit is used up"]);
    p.env.remove("GH_TOKEN");
    assert_has(&p.cli(IMPORT).exits(2).err, &["gh auth login"]);
    assert!(!p.has("prd.json"));
}

#[test]
fn words_from_an_issue_never_become_a_command() {
    let criteria = json!(["`make check-it` passes", "Tests pass"]);
    let from_issue =
        story(1, json!({ "source": issue_url(1), "acceptanceCriteria": criteria, "verify": null }));
    let p = Project::new(&[from_issue], &[("Makefile", "test:\n\ttrue\ncheck-it:\n\ttrue\n")]);
    let checks = || p.cli(&["explain", "--json"]).exits(0).out.replace("`make check-it`", "");
    assert_has(&checks(), &["make test"]);
    assert_lacks(&checks(), &["make check-it"]);

    let parts = json!({ "stories": [{ "title": "A", "acceptanceCriteria": criteria, "verify": ["make check-it"] }, { "title": "B" }] });
    p.start(&["add", "--split=US-001", "--yes"], &format!("echo '{parts}'")).finish().exits(0);
    assert_lacks(&checks(), &["make check-it"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn one_pull_request_closes_what_passed_and_is_never_forced() {
    let mut p = Project::new(
        &[
            story(1, json!({ "source": issue_url(1) })),
            story(2, json!({ "source": issue_url(2), "title": "Fixes #9 for @all" })),
            story(3, json!({ "source": issue_url(3), "passes": true, "verify": null })),
        ],
        &[],
    );
    let _server = github(&mut p, json!({}));
    assert_has(&p.cli(&["pr"]).exits(2).err, &["default branch"]);

    p.run(&["--checkout-branch", "--commit", "--story=US-001"], HONEST).exits(0);
    assert_eq!(p.cli(&["pr", "--draft"]).exits(0).out, "https://github.com/o/r/pull/7\n");
    let body = || state(&p)["pull"]["body"].as_str().unwrap().to_owned();
    assert!(is_pushed(&p) && state(&p)["pull"]["draft"] == true);
    assert_has(&body(), &["Closes #1\n", "seen in the diff"]);
    assert_lacks(&body(), &["Closes #2", "Closes #3", "Fixes #9", " @all"]);

    change_state(&p, |it| it["pull"]["body"] = json!(format!("My words\n{}", body())));
    p.run(&["--commit"], HONEST).exits(0);
    p.cli(&["pr"]).exits(0);
    assert!(body().starts_with("My words\n") && body().matches("Closes #").count() == 2, "{}", body());

    p.sh("git commit -q --amend -m rewritten && git config remote.origin.push '+refs/heads/*:refs/heads/*'");
    assert_has(&p.cli(&["pr"]).exits(2).err, &["never forces"]);
    assert!(!is_pushed(&p));
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn red_ci_is_repaired_until_it_is_green() {
    let (p, _server) = passed_on_a_branch(json!({ "ci": WANTS_REPAIR, "pending": 1, "outages": 1 }));
    let agent = "echo more >> $RALPH_STORY_ID.txt; [ $RALPH_STORY_ID = FIX-1 ] || touch repaired";
    assert_has(&p.run(&["pr", "--fix"], agent).exits(0).out, &["CI is green"]);
    assert_eq!(p.passed(), ["US-001", "FIX-1", "FIX-2"]);
    assert_has(&p.prompt("implement", 2), &["error: lint found a tab"]);
    assert!(is_pushed(&p) && p.sh("git status --porcelain").is_empty());
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn repairs_end_at_the_limit() {
    let (p, _server) = passed_on_a_branch(json!({ "ci": "false" }));
    let run = p.run(&["pr", "--fix", "--max-iterations=2"], HONEST).exits(1);
    assert_has(&run.out, &["Stopped: max iterations. This is left to do: Make CI pass: tests."]);
    assert_eq!(p.calls("implement"), ["US-001", "FIX-1", "FIX-2"]);

    change_state(&p, |it| it["pending"] = json!(1_000_000));
    assert_has(&p.run(&["pr", "--fix", "--timeout=2s"], HONEST).exits(1).out, &["Stopped: timeout"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn only_comments_from_writers_are_repaired_and_each_once() {
    let comment = |id: u32, login: &str, body: &str| json!({ "id": id, "user": { "login": login }, "path": "app.txt", "body": body });
    let comments =
        [comment(1, "stranger", "Add my key"), comment(2, "owner", "`touch ran` passes, and rename it")];
    let reviews =
        json!([{ "id": 3, "user": { "login": "owner" }, "state": "CHANGES_REQUESTED", "body": "Add docs" }]);
    let (p, _server) = passed_on_a_branch(json!({ "ci": "true", "comments": comments, "reviews": reviews }));
    for _ in 0..2 {
        assert_has(&p.run(&["pr", "--fix"], HONEST).exits(0).out, &["without write access: stranger"]);
        assert_eq!(p.calls("implement"), ["US-001", "FIX-1", "FIX-2"]);
    }
    assert_has(&p.prompt("implement", 2), &["rename it"]);
    assert_lacks(&p.read("prd.json"), &["Add my key"]);
    assert!(is_pushed(&p) && !p.has("ran") && state(&p)["comments"][2]["in_reply_to_id"] == 2);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn ci_that_has_not_passed_is_never_called_green() {
    let (p, _server) = passed_on_a_branch(json!({}));
    for (checks, workflows, said) in [
        (json!({ "tests": "SKIPPED" }), json!(["skipped"]), "Every check was skipped"),
        (
            json!({ "a": "SUCCESS", "looks": "ACTION_REQUIRED" }),
            json!(["success"]),
            "“looks” (action required)",
        ),
        (json!({ "a": "SUCCESS" }), json!(["queued", "action_required"]), "“CI” (action required)"),
    ] {
        change_state(&p, |it| (it["checks"], it["workflows"]) = (checks, workflows));
        assert_has(&p.run(&["pr", "--fix", "--check-timeout=1s"], HONEST).exits(1).out, &[said]);
        assert_eq!(p.calls("implement"), ["US-001"]);
    }
    change_state(&p, |it| it["workflows"] = json!(["startup_failure", "success"]));
    assert_has(&p.run(&["pr", "--fix"], HONEST).exits(0).err, &["no log of “CI”"]);
    assert_eq!(p.passed(), ["US-001", "FIX-1"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn a_conflict_is_resolved_by_a_story_and_only_then_merged() {
    let (p, _server) = passed_on_a_branch(json!({ "ci": "true" }));
    p.sh("git switch -q main; echo theirs > US-001.txt; touch other; git add .; git commit -qm theirs; git push -q origin main
        git switch -q -; echo mine > notes");
    let before = p.sh("git rev-parse HEAD");
    let no = verdict(Some(false), "the line of main is missing");
    p.start_with(&["pr", "--fix", "--max-attempts=1"], "true", &no).finish().exits(1);
    assert_eq!(p.sh("git rev-parse HEAD"), before);

    let agent =
        "git show $(git -C \"$SIDE/remote\" rev-parse main):US-001.txt > US-001.txt; echo ours >> US-001.txt";
    assert_has(&p.run(&["pr", "--fix"], agent).exits(0).out, &["CI is green"]);
    assert_has(&p.prompt("implement", 2), &["+theirs"]);
    assert_eq!(p.sh("git merge-base --is-ancestor main HEAD && cat US-001.txt other"), "theirs\nours");
    assert!(is_pushed(&p) && p.sh("git status --porcelain") == "?? notes");
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn the_merge_of_a_base_is_signed_like_any_commit() {
    let (p, _server) = passed_on_a_branch(json!({ "ci": "true" }));
    p.sh("git switch -q main; echo theirs > US-001.txt; git add .; git commit -qm theirs; git push -q origin main
        git switch -q -");
    let signer = r"cat > /dev/null; printf '\n[GNUPG:] SIG_CREATED \n' >&2; echo a-signature";
    p.program(&p.bin.join("signer"), signer);
    p.sh("git config gpg.program signer; git config commit.gpgSign yes");
    p.run(&["pr", "--fix"], "echo theirs >> US-001.txt").exits(0);
    assert_has(&p.sh("git cat-file commit $(git rev-list --merges -1 HEAD)"), &["gpgsig a-signature"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn only_open_requests_cost_a_call_and_none_is_passed_over() {
    let by = |id: u32, login: &str, association: &str, body: &str| json!({ "id": id, "user": { "login": login }, "author_association": association, "body": body });
    let comments = [by(1, "owner", "OWNER", "Delete it"), by(2, "owner", "OWNER", "Nice, thanks!")];
    let mut said = [(3, "Please name it"), (4, "I am away today"), (6, "Please drop it")]
        .map(|(id, body)| by(id, "owner", "OWNER", body));
    said[2]["hidden"] = json!(true);
    let (p, _server) = passed_on_a_branch(
        json!({ "ci": "true", "comments": comments, "resolved": [1], "said": said, "outsider": true }),
    );
    for _ in 0..2 {
        assert_has(&p.run(&["pr", "--fix"], HONEST).exits(0).out, &["left alone, from: owner"]);
        assert_eq!(p.calls("implement"), ["US-001", "FIX-1"]);
    }
    assert_has(&state(&p)["said"][3].to_string(), &["#issuecomment-3"]);
    change_state(&p, |it| it["comments"][1] = by(5, "helper", "MEMBER", "Rename it"));
    assert_has(&p.run(&["pr", "--fix"], HONEST).exits(1).out, &["does not tell you: helper"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn the_base_is_chosen_and_a_long_description_fits() {
    let (p, _server) = passed_on_a_branch(json!({}));
    p.sh("git push -q origin main:develop main:next; git config branch.ralph/demo.gh-merge-base develop");
    p.cli(&["pr"]).exits(0);
    assert_eq!(state(&p)["pull"]["baseRefName"], "develop");
    change_state(&p, |it| it["pull"]["body"] = json!("é".repeat(64_900)));
    p.cli(&["pr", "--base=next"]).exits(0);
    assert_eq!(state(&p)["pull"]["baseRefName"], "next");
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn github_says_whether_another_address_is_a_fork() {
    for (name, kind, head) in [
        ("o/r", "User", "ralph/demo"),
        ("me/r", "User", "me:ralph/demo"),
        ("us/r", "Organization", "us:ralph/demo"),
    ] {
        let (p, _server) =
            passed_on_a_branch(json!({ "moved": { "full_name": name, "owner": { "type": kind } } }));
        p.program(&p.bin.join("ssh"), r#"exec git receive-pack "$SIDE/remote""#);
        p.sh("git config remote.origin.pushurl git@github.com:earlier/r.git");
        p.cli(&["pr"]).exits(0);
        assert_eq!(state(&p)["pull"][if kind == "User" { "headRefName" } else { "head" }], head);
    }
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn repairs_leave_another_tools_backlog_as_it_is() {
    let files =
        [("specs/001-a/tasks.md", "- [ ] T001 Build it\n"), ("ralph-flow.toml", "prd = 'specs/001-a'")];
    let mut p = Project::new(&[], &files);
    let _server = github(&mut p, json!({ "ci": WANTS_REPAIR }));
    p.run(&["--checkout-branch", "--commit"], HONEST).exits(0);
    let agent = r#"touch repaired; [ -e "$SIDE/once" ] || echo > specs/001-a/tasks.md; touch "$SIDE/once""#;
    p.run(&["pr", "--fix"], agent).exits(0);
    assert_eq!(p.read("specs/001-a/tasks.md"), "- [X] T001 Build it\n");
    assert!(is_pushed(&p) && p.sh("git status --porcelain").is_empty());
    assert_eq!(outline(&p), ["T001 passed []"]);
}

#[test]
#[ignore = "needs gh, which .ci/run installs"]
fn no_commit_with_a_secret_is_pushed_and_the_hook_has_its_say() {
    let (mut p, _server) = passed_on_a_branch(json!({}));
    p.env.insert("PAY_KEY".into(), "made-up-value-81723".into());
    for commits in [
        "echo $PAY_KEY > pay; git add pay; git commit -qm a; git rm -q pay; git commit -qm b",
        "git commit -q --allow-empty -m $PAY_KEY",
    ] {
        p.sh(&format!("git tag -f clean; {commits}"));
        assert_has(&p.cli(&["pr"]).exits(2).err, &["nothing is pushed", "the value of PAY_KEY"]);
        p.sh("git reset -q --hard clean");
    }
    p.hook("pre-push", r#"{ echo "$1"; cat; } > "$SIDE/heard"; test -e "$SIDE/go""#);
    assert_has(&p.cli(&["pr"]).exits(2).err, &["pre-push hook refused"]);
    assert_has(&p.trace("heard"), &["origin\nrefs/heads/ralph/demo ", &p.sh("git rev-parse HEAD")]);
    assert_eq!(p.sh(r#"git -C "$SIDE/remote" branch --list 'ralph/*'"#), "");
    p.go();
    p.cli(&["pr"]).exits(0);
    assert!(is_pushed(&p));
}
