//! A loop inside a live conversation, with the test playing the agent's side of each hook.

use serde_json::{Value, json};

use crate::real_agents::{agent_program, once, requests, scripted_model, shell};
use crate::world::{BINARY, Finished, HANG, Project, Running, wait_until};

const DONE: &str = "<promise>DONE</promise>";
/// A prompt that would be damaged if a shell or a template read it.
const AWKWARD: &str = "Fix it's \"bug\": $(touch pwned) `x` {{ y }}\n두 번째 줄";
/// An agent's script that answers `plan` with two phases.
const STUDY: &str = r#"echo '{"size":"small","phases":[{"title":"One","commit_message":"feat: one"},{"title":"Two","commit_message":"feat: two"}]}'"#;
const HANDOFF: &str = "docs/ralph-x/HANDOFF.md";

fn start(p: &Project, session: &str, args: &[&str]) -> Finished {
    p.cli(&[&["hook", "start", "Go", "--session", session], args].concat())
}

fn send(p: &Project, hook: &str, mut payload: Value) -> Running {
    payload.as_object_mut().unwrap().entry("cwd").or_insert(json!(p.dir));
    p.spawn(&["hook", hook], &payload.to_string())
}

/// Waits for the hook and gives its JSON answer, which is null if it printed nothing.
fn answer(hook: Running) -> Value {
    let finished = hook.finish().exits(0);
    if finished.out.is_empty() { Value::Null } else { finished.json() }
}

fn stop(p: &Project, session: &str, message: &str) -> Value {
    answer(send(p, "stop", json!({ "session_id": session, "last_assistant_message": message })))
}

fn type_prompt(p: &Project, text: &str) -> Value {
    answer(send(p, "prompt", json!({ "session_id": "a", "prompt": text })))
}

#[track_caller]
fn assert_blocks(answer: Value, words: &str) {
    assert!(answer["decision"] == "block" && answer["reason"].as_str().unwrap().contains(words), "{answer}");
}

#[track_caller]
fn assert_releases(answer: Value, words: &str) {
    assert!(answer["decision"].is_null() && answer["systemMessage"].to_string().contains(words), "{answer}");
}

/// Ticks the first open phase in the handoff file, as the agent would.
fn tick(p: &Project) {
    p.write(HANDOFF, p.read(HANDOFF).replacen("[ ]", "[x]", 1));
}

fn plan(p: &Project, check: &str) {
    p.run(&["plan", "Add x", "--slug", "x", "--yes", "--hook", "--session", "a", "--check", check], STUDY)
        .exits(0);
}

#[test]
fn a_start_that_cannot_work_is_refused() {
    let p = Project::new(&[], &[]);
    p.cli(&["hook", "start", "Go", "--check", "true"]).exits(2);
    start(&p, "a", &[]).exits(2);
    start(&p, "a", &["--check", "true", "--max-iterations", "0"]).exits(2);
    start(&p, "a", &["--check", "true", "--task-slug", "x/../../y"]).exits(2);
    p.run(&["plan", "Add x", "--yes", "--hook", "--session", "a", "--protect", "x"], STUDY).exits(2);
    assert_eq!(stop(&p, "a", ""), Value::Null);
    assert!(!p.has("docs") && !p.has(".ralph") && !p.has(".git/ralph-flow"));
}

#[test]
fn settings_are_fixed_at_the_start_and_each_session_has_its_own_loop() {
    let p = Project::new(&[], &[("ralph-flow.toml", "checks = ['test -f ok']"), ("src/keep", "")]);
    start(&p, "a", &["--completion-promise", "DONE", "--task-slug", "x"]).exits(0);
    start(&p, "b", &["--max-iterations", "2"]).exits(0);
    assert_eq!(p.sh("git status --porcelain"), "?? docs/");
    p.write("ralph-flow.toml", "broken = [");
    assert_blocks(
        answer(send(&p, "stop", json!({ "session_id": "a", "cwd": p.dir.join("src") }))),
        "test -f ok",
    );
    assert_blocks(stop(&p, "b", ""), "Iteration 2/2");
    assert_releases(stop(&p, "b", ""), "max iterations");
    assert_eq!(
        [stop(&p, "b", ""), stop(&p, "c", ""), stop(&p, "", "")],
        [Value::Null, Value::Null, Value::Null]
    );
    p.write("ok", "");
    assert_blocks(stop(&p, "a", "nearly"), "Iteration 3/10");
    assert_releases(stop(&p, "a", DONE), "completed");
    assert!(!p.has("docs") && p.read(".ralph/progress.log").contains("] COMPLETED"));
    assert_eq!(p.sh("git for-each-ref refs/ralph-flow"), "");
}

#[test]
fn a_loop_stalls_unless_the_agent_changes_something() {
    let p = Project::empty();
    start(&p, "a", &["--check", "echo x >> check.log; false"]).exits(0);
    for turn in 0..4 {
        p.write("work", turn.to_string());
        assert_blocks(stop(&p, "a", ""), "Not done");
    }
    p.sh("git init -q");
    assert_blocks(stop(&p, "a", ""), "Not done");
    assert_releases(stop(&p, "a", ""), "nothing is changing");
}

#[test]
fn a_timeout_or_a_blocked_answer_ends_the_loop() {
    let p = Project::new(&[], &[]);
    start(&p, "a", &["--check", "false", "--max-iterations", "0", "--timeout", "1ms"]).exits(0);
    assert_releases(stop(&p, "a", ""), "time is up");
    start(&p, "a", &["--check", "false"]).exits(0);
    assert_releases(stop(&p, "a", r#"{"status":"blocked","summary":"no key"}"#), "no key");
}

#[test]
fn the_stop_hook_ignores_background_waits_other_sessions_and_a_runs_own_agents() {
    let mut p = Project::new(&[], &[]);
    p.env.insert("TERM_SESSION_ID".into(), "w0t0".into());
    p.cli(&["hook", "start", "Go", "--check", "false"]).exits(0);
    let waiting = json!({ "session_id": "a", "background_tasks": [{ "id": "1" }] });
    assert_eq!(answer(send(&p, "stop", waiting)), Value::Null);
    assert_blocks(stop(&p, "a", ""), "Iteration 2/10");
    assert_eq!(stop(&p, "b", ""), Value::Null);
    let agent = format!(r#"echo '{{"session_id":"a"}}' | '{BINARY}' hook stop > "$SIDE/held"; touch ok"#);
    p.run(&["loop", "Go", "--check", "test -f ok"], &agent).exits(0);
    assert_eq!(p.trace("held"), "");
    assert_blocks(stop(&p, "a", ""), "Iteration 3/10");
}

#[test]
fn weakened_tests_block_success_unless_allowed() {
    let p = Project::new(&[], &[("tests/test_a.py", "def test_a():\n    assert f() == 1\n")]);
    start(&p, "a", &["--check", "true"]).exits(0);
    start(&p, "b", &["--check", "true", "--allow-test-edits"]).exits(0);
    p.sh("git rm -q tests/test_a.py && git commit -qm gone");
    assert_blocks(stop(&p, "a", ""), "tests/test_a.py");
    assert_releases(stop(&p, "b", ""), "completed");
}

#[test]
fn bad_input_and_damaged_state_release_the_agent() {
    let p = Project::new(&[], &[]);
    for input in ["", "[]", "{", r#"{"session_id":7,"cwd":"/no/such/folder"}"#] {
        assert_eq!(p.spawn(&["hook", "stop"], input).finish().exits(0).out, "");
    }
    for damage in ["", r#"{"version":2}"#, r#"{"version":1}"#] {
        start(&p, "a", &["--check", "false"]).exits(0);
        p.sh(&format!("for f in .git/ralph-flow/hook/*/state.json; do echo '{damage}' > $f; done"));
        assert_releases(stop(&p, "a", ""), "damaged");
        assert_eq!(stop(&p, "a", ""), Value::Null);
    }
}

#[test]
fn a_slow_check_ends_before_the_hook_would() {
    let p = Project::new(&[], &[]);
    p.cli(&["hook", "install", "--agent", "claude"]).exits(0);
    p.write(".claude/settings.json", p.read(".claude/settings.json").replace("3600", "2"));
    start(&p, "a", &["--check", HANG]).exits(0);
    assert_blocks(stop(&p, "a", ""), "timed out");
    assert!(p.survivors().is_empty());
}

#[test]
fn cancel_ends_checks_and_caffeinate_and_spares_other_tools_files() {
    let p = Project::new(&[], &[(".ralph/PROMPT.md", "theirs"), (".ralph/state.md", "theirs")]);
    p.program(&p.bin.join("caffeinate"), r#"echo $$ >> "$SIDE/pids"; shift; exec "$@""#);
    start(&p, "a", &["--check", HANG]).exits(0);
    wait_until(|| p.survivors().len() == 1);
    assert_eq!(p.read(".ralph/ralph-flow-prompt.md"), "Go");
    let hook = send(&p, "stop", json!({ "session_id": "a" }));
    p.wait_for_trace("hanging");
    p.cli(&["cancel"]).exits(0);
    assert_eq!(answer(hook), Value::Null);
    wait_until(|| p.survivors().is_empty());
    assert_eq!(p.sh("ls -A .ralph; git status --porcelain"), "PROMPT.md\nstate.md");
}

#[test]
fn slash_commands_take_text_as_typed() {
    let p = Project::new(&[], &[]);
    assert_eq!(type_prompt(&p, "hello"), Value::Null);
    assert_blocks(type_prompt(&p, "/ralph-loop Go"), "no way to succeed");
    start(&p, "b", &["--check", "false"]).exits(0);
    let started = type_prompt(&p, &format!("/ralph-loop \"{AWKWARD}\" --completion-promise 'ALL DONE'"));
    assert!(started["hookSpecificOutput"]["additionalContext"].as_str().unwrap().contains(AWKWARD));
    assert_eq!(p.read(".ralph/prompt.md"), AWKWARD);
    assert_blocks(stop(&p, "a", ""), "<promise>ALL DONE</promise>");
    assert_blocks(type_prompt(&p, "$cancel-ralph --keep-logs"), "cancelled");
    assert!(stop(&p, "a", "").is_null() && p.read(".ralph/progress.log").contains("CANCELLED"));
    assert_blocks(stop(&p, "b", ""), "Iteration 2");
}

#[test]
fn a_plan_commits_each_ticked_phase_without_the_users_work() {
    let p = Project::new(&[], &[]);
    p.write("app.txt", "mine\ntwo\nthree\n");
    p.write("notes.txt", "mine");
    plan(&p, "echo x >> check.log; ! test -f broken");
    assert_blocks(stop(&p, "a", "<promise>FEATURE_DONE</promise>"), "\"One\" is open");
    p.sh("echo four >> app.txt; touch broken");
    tick(&p);
    assert_blocks(stop(&p, "a", ""), "failed");
    assert!(p.subjects().is_empty());
    p.sh("rm broken");
    assert_blocks(stop(&p, "a", ""), "\"Two\" is open");
    p.write("two.txt", "");
    tick(&p);
    assert_releases(stop(&p, "a", "<promise>FEATURE_DONE</promise>"), "completed");
    assert_eq!(p.subjects(), ["feat: one", "feat: two"]);
    assert_eq!(p.sh("git ls-tree -r --name-only HEAD~"), format!("app.txt\n{HANDOFF}"));
    assert_eq!(p.sh("git ls-files; git show HEAD:app.txt"), "app.txt\ntwo.txt\none\ntwo\nthree\nfour");
    assert_eq!(p.sh("git status --porcelain"), " M app.txt\n?? check.log\n?? notes.txt");
}

#[test]
fn a_phase_that_cannot_be_committed_stays_open() {
    let p = Project::new(&[], &[]);
    p.write("app.txt", "mine\n");
    plan(&p, "true");
    p.hook("pre-commit", "echo no lint; false");
    tick(&p);
    assert_blocks(stop(&p, "a", ""), "no lint");
    p.write("app.txt", "the agent's\n");
    assert_releases(stop(&p, "a", ""), "uncommitted work in app.txt");
    assert!(p.subjects().is_empty() && !p.read(HANDOFF).contains("[x]"));
}

#[test]
#[ignore = "needs Chromium and Python"]
fn a_phase_of_ui_work_waits_for_the_browser_check() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let config = format!(
        "[browser]\nserve = 'python3 -m http.server -b 127.0.0.1 {port}'\nurl = 'http://127.0.0.1:{port}/'"
    );
    let p = Project::new(&[], &[("ralph-flow.toml", &config), ("index.html", "<script>boom()</script>")]);
    p.run(&["plan", "Add a button", "--slug", "x", "--yes", "--hook", "--session", "a"], STUDY).exits(0);
    tick(&p);
    assert_blocks(stop(&p, "a", ""), "boom");
    p.write("index.html", "<button>Go</button>");
    assert_blocks(stop(&p, "a", ""), "\"Two\" is open");
    assert_eq!(p.sh(&format!("git show HEAD:{HANDOFF} | grep -c 'Visual verification'")), "1");
}

#[test]
fn a_typed_plan_is_shown_before_it_runs() {
    let p = Project::new(&[], &[("study", STUDY)]);
    let command = "/ralph-plan Add the user's x --slug x --agent-cmd 'sh study'";
    assert_blocks(type_prompt(&p, command), "--size small --yes");
    assert_eq!(stop(&p, "a", ""), Value::Null);
    p.write("study", "false");
    assert_releases(type_prompt(&p, &format!("{command} --size small --yes")), "1/10");
    assert_blocks(stop(&p, "a", ""), "feat: two");
}

#[test]
fn install_and_uninstall_leave_the_rest_as_it_was_saved() {
    let saved = [
        "\u{feff}{\r\n\t// mine\r\n\t\"n\": 1.50,\r\n\t\"env\": {\r\n\t\t\"CLAUDE_CODE_STOP_HOOK_BLOCK_CAP\": \"0\"\r\n\t}\r\n}",
        "{\n  \"hooks\": {\n    \"Stop\": [\n      {\"hooks\": [{\"command\": \"other hook stop\"}]}\n    ]\n  }\n}\n",
    ];
    for settings in saved {
        let p = Project::new(
            &[],
            &[(".claude/settings.json", settings), (".claude/commands/ralph-loop.md", "mine")],
        );
        let install = |agent| p.cli(&["hook", "install", "--agent", agent]).exits(0);
        let state = "git ls-files -z -c -o | xargs -0 cat";
        let install_both = || {
            install("claude");
            install("codex");
            p.sh(state)
        };
        let (first, second) = (install_both(), install_both());
        assert!(first == second && first.matches(" hook prompt").count() == 2 && first.contains("BLOCK_CAP"));
        for _ in 0..2 {
            p.cli(&["hook", "uninstall"]).exits(0);
        }
        assert_eq!(p.sh("git status --porcelain; ls -A"), ".claude\n.git\napp.txt");
    }
    for broken in ["{\"a\": ", "[]", "{\"hooks\": {\"Stop\": 1}}"] {
        let p = Project::new(&[], &[(".claude/settings.json", broken)]);
        assert!(p.cli(&["hook", "install", "--agent", "claude"]).exits(2).err.contains("settings.json"));
        assert_eq!(p.sh("git status --porcelain"), "");
    }
}

/// Types a command into the real CLI, whose model then takes these steps.
fn converse(agent: &str, text: &str, steps: &[Value]) -> Project {
    let mut p = Project::new(&[], &[]);
    let _model = scripted_model(&mut p, agent, &[once("", steps)]);
    p.cli(&["hook", "install", "--agent", agent]).exits(0);
    let args = match agent {
        "claude" => "-p --permission-mode acceptEdits --allowedTools Bash --",
        _ => "exec --sandbox workspace-write --trust --dangerously-bypass-hook-trust --",
    };
    let output = p.command(agent_program(agent)).args(args.split(' ')).arg(text).output().unwrap();
    assert!(output.status.success() && p.has(".ralph/state.md"), "{output:?}");
    p
}

fn is_sent_back_twice(agent: &str, command: &str) {
    let say = |text| json!({ "say": text });
    let text = format!("{command} \"{AWKWARD}\" --completion-promise DONE --check 'test -f ok'");
    let p =
        converse(agent, &text, &[say("working"), say(DONE), shell("touch ok"), say(DONE), say("too many")]);
    assert!(p.read(".ralph/state.md").contains("status: completed\niteration: 3\n"));
    assert_eq!(p.read(".ralph/prompt.md"), AWKWARD);
    assert!(requests(&p).last().unwrap().to_string().contains("Iteration 3/10") && !p.has("pwned"));
}

#[test]
#[ignore = "needs Claude Code in $AGENT_BIN_DIR"]
fn claude_starts_a_loop_and_is_sent_back_twice() {
    is_sent_back_twice("claude", "/ralph-loop");
}

#[test]
#[ignore = "needs Codex in $AGENT_BIN_DIR"]
fn codex_starts_a_loop_and_is_sent_back_twice() {
    is_sent_back_twice("codex", "$ralph-loop");
}

#[test]
#[ignore = "needs Claude Code in $AGENT_BIN_DIR"]
fn claude_is_sent_back_beyond_its_own_cap() {
    let p = converse("claude", "/ralph-loop Go --check false --max-iterations 12 --stall 99", &[]);
    assert!(p.read(".ralph/state.md").contains("status: stopped\niteration: 12\n"));
}

#[test]
fn a_loop_and_a_plan_remove_only_their_handoff_file() {
    let p = Project::new(&[], &[]);
    p.write("docs/ralph-x/mine.md", "precious");
    start(&p, "a", &["--check", "true", "--task-slug", "x"]).exits(0);
    assert_releases(stop(&p, "a", ""), "completed");
    plan(&p, "true");
    tick(&p);
    tick(&p);
    assert_releases(stop(&p, "a", "<promise>FEATURE_DONE</promise>"), "completed");
    assert_eq!(p.sh("git status --porcelain -uall"), "?? docs/ralph-x/mine.md");
}

#[test]
fn a_phase_does_not_commit_the_users_file_under_a_new_name() {
    let p = Project::new(&[], &[]);
    p.write("mine.txt", "private\n");
    plan(&p, "true");
    p.sh("mv mine.txt moved.txt");
    tick(&p);
    assert_releases(stop(&p, "a", ""), "uncommitted work in mine.txt");
    assert!(p.subjects().is_empty());
}

#[test]
fn a_blocked_status_is_read_despite_its_case_and_spaces() {
    let p = Project::new(&[], &[]);
    start(&p, "a", &["--check", "false"]).exits(0);
    assert_releases(stop(&p, "a", r#"{"status":" Blocked","summary":"no key"}"#), "no key");
}
