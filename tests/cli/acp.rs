//! Agents that speak the Agent Client Protocol: one written here in shell, and three real ones.

use serde_json::{Value, json};

use crate::real_agents::{agent_program, once, requests, scripted_model, shell};
use crate::world::*;

const END_TURN: &str =
    r#"reply '{"stopReason": "end_turn", "usage": {"totalTokens": 7, "inputTokens": 5, "outputTokens": 2}}'"#;

/// Installs an agent whose new sessions have these settings, and which runs `turn` when it is prompted. Returns the
/// value for `--agent`.
fn agent(p: &Project, mut session: Value, turn: &str) -> String {
    session["sessionId"] = json!("s");
    let script = format!(
        r#"hear() {{ IFS= read -r line && printf '%s\n' "$line" >> "$SIDE/heard"; }}
        reply() {{ echo "{{\"id\": $id, \"result\": $1}}"; }}
        refuse() {{ echo "{{\"id\": $id, \"error\": $1}}"; }}
        update() {{ printf '{{"method": "session/update", "params": {{"sessionId": "s", "update": {{%s}}}}}}\n' "$1"; }}
        say() {{
            update '"sessionUpdate": "agent_message_chunk", "content": {{"type": "text", "text": '"$1}}${{2:+, \"messageId\": \"$2\"}}"
        }}
        call() {{ update '"sessionUpdate": "tool_call", "title": "", "toolCallId": "'$1'", "kind": "'$1'"'; }}
        may() {{
            printf '{{"id": 3, "method": "session/request_permission", "params": {{"sessionId": "s", "toolCall": {{"toolCallId": "%s"}}, ' $1
            echo '"options": [{{"optionId": "no", "name": "", "kind": "reject_once"}}, {{"optionId": "ok", "name": "", "kind": "allow_once"}}]}}}}'
            hear; case $line in *'"ok"'*) printf '%s ' $RALPH_ROLE:$1 >> "$SIDE/allowed";; esac
        }}
        while hear; do
            id=${{line#*:}}; id=${{id%%,*}}
            case $line in
                *'"method":"initialize"'*) echo 'a banner'; reply '{{"protocolVersion": 1}}';;
                *'"method":"session/new"'*) reply '{session}';;
                *'"method":"session/prompt"'*) {turn};;
                *) reply '{{}}';;
            esac
        done; exit 1"#
    );
    p.program(&p.bin.join("acp-agent"), &script);
    "acp:acp-agent".to_owned()
}

#[test]
fn a_reviewer_may_only_read() {
    let p = Project::new(&stories(1), &[]);
    let answer = json!(json!({ "criteria": [{ "index": 1, "met": true, "evidence": "seen" }] }).to_string());
    let turn = format!(
        r#"call read; call edit; call execute; may read; may edit; may execute; touch US-001.txt
        echo '{{"id": "x", "method": "fs/read_text_file"}}'; hear; say '"So."' a; say '{answer}' b; {END_TURN}"#
    );
    let modes = ["code", "read-only"].map(|id| json!({ "id": id, "name": id }));
    let session = json!({ "modes": { "currentModeId": "code", "availableModes": modes } });
    let end = p.cli(&["--agent", &agent(&p, session, &turn), "--strict", "--json"]).exits(0).json();
    assert_eq!(p.trace("heard").matches(r#""modeId":"read-only""#).count(), 1);
    assert_eq!(p.trace("allowed"), "implement:read implement:edit implement:execute review:read ");
    assert_has(&p.trace("heard"), &["-32601"]);
    assert_eq!(end["tokens"], 14);
}

#[test]
fn the_model_is_chosen_before_the_prompt_or_no_prompt_is_sent() {
    let options = ["a", "b"].map(|value| json!({ "value": value, "name": value }));
    let models = json!({ "configOptions": [{ "id": "m", "name": "", "type": "select", "category": "model", "currentValue": "a",
        "options": [{ "group": "g", "name": "", "options": options }] }] });
    let p = Project::new(&stories(1), &[]);
    let agent = agent(&p, models, &format!("touch US-001.txt; {END_TURN}"));
    assert_has(&p.cli(&["--agent", &agent, "--model", "c", "--json"]).exits(3).out, &["does not offer `c`"]);
    assert_lacks(&p.trace("heard"), &["session/prompt"]);
    p.cli(&["--agent", &agent, "--model", "b", "--no-review"]).exits(0);
    assert_has(p.trace("heard").split("session/prompt").next().unwrap(), &[r#""configId":"m","value":"b""#]);
}

#[test]
fn errors_are_read_by_their_cause() {
    for (turn, reason) in [
        (r#"refuse '{"code": -32000, "message": "Please sign up"}'"#, "agent_unavailable"),
        (
            r#"refuse '{"code": -32603, "message": "", "data": {"errorKind": "authentication_failed"}}'"#,
            "agent_unavailable",
        ),
        (
            r#"refuse '{"code": -32603, "message": "Internal error: usage limit, try again in 30 hours"}'"#,
            "timeout",
        ),
        (r#"refuse '{"code": -32603, "message": "Internal error"}'"#, "max_iterations"),
        (r#"reply '{"stopReason": "refusal"}'"#, "max_iterations"),
        ("exit 0", "max_iterations"),
    ] {
        let p = Project::new(&stories(1), &[]);
        let run = p.cli(&["--agent", &agent(&p, json!({}), turn), "--max-iterations", "1", "--json"]);
        assert_eq!(run.json()["reason"], reason, "{turn}");
    }
}

#[test]
fn an_outage_costs_no_attempt() {
    let status = r#"update '"sessionUpdate": "session_info_update", "_meta": {"codex": {"threadStatus": {"type": "systemError"}}}'"#;
    for outage in [
        format!(r#"{status}; say '"Oh dear"'; {END_TURN}"#),
        r#"refuse '{"code": -32004, "message": "Busy"}'"#.into(),
    ] {
        let p = Project::new(&stories(1), &[]);
        let turn = format!(r#"if mkdir "$SIDE/once"; then {outage}; else touch US-001.txt; {END_TURN}; fi"#);
        p.cli(&["--agent", &agent(&p, json!({}), &turn), "--no-review", "--json"]).stops("complete", 1);
    }
}

#[test]
fn an_agent_that_never_reads_a_long_prompt_still_times_out() {
    let p = Project::new(&[story(1, json!({ "description": "word ".repeat(40_000) }))], &[]);
    let script = r#"acp:echo '{"id": 1, "result": {"protocolVersion": 1}}'; echo '{"id": 2, "result": {"sessionId": "s"}}'; sleep 600"#;
    let run = p.cli(&["--agent", script, "--idle-timeout", "1s", "--max-iterations", "1", "--json"]);
    assert_has(&run.stops("max_iterations", 1).out, &["silent for"]);
}

#[test]
fn a_missing_program_is_found_out_at_once() {
    let p = Project::new(&stories(1), &[]);
    assert_has(&p.cli(&["--agent", "acp:no-such-agent --acp", "--json"]).exits(3).out, &["no-such-agent"]);
}

/// Has a real agent write and review one story, after which a bad API key ends the run.
fn works_and_reviews(cli: &str, command: &str, run_command: fn(&str) -> Value) {
    let mut p = Project::new(&stories(2), &[]);
    let approval = json!({ "criteria": [{ "index": 1, "met": true, "evidence": "in the diff" }] });
    let bad_key = json!({ "http": 401, "body": { "type": "error", "error": { "type": "authentication_error", "message": "invalid x-api-key" } } });
    let rules = [
        // Codex's adapter quotes the prompt in a request for a title, which would race for the rules below.
        json!({ "when": "generate a very short title", "steps": [{ "say": r#"{"title": "A story"}"# }] }),
        once("# Implement", &[run_command("echo work > US-001.txt"), json!({ "say": "Done." })]),
        once("# Review", &[json!({ "say": approval.to_string() })]),
        json!({ "when": "# Implement", "steps": [bad_key] }),
    ];
    let _model = scripted_model(&mut p, cli, &rules);
    let program = agent_program(cli).display().to_string();
    p.env.extend(
        ["CODEX_PATH", "CLAUDE_CODE_EXECUTABLE", "OPENCODE"].map(|name| (name.into(), program.clone())),
    );
    p.env.insert("ADAPTERS".into(), std::env::var("ADAPTER_BIN_DIR").expect("set it, as .ci/run does"));
    p.env.insert("CLAUDE_CODE_MAX_RETRIES".into(), "0".into());
    let run = p.cli(&["--agent", &format!("acp:{command}"), "--commit", "--strict", "--json"]).exits(3);
    assert_eq!(p.subjects(), ["feat: [US-001] - Story 1"]);
    assert_has(&run.out, &["not logged in"]);
    assert!(run.json()["tokens"].as_u64().unwrap() > 0 && !requests(&p).is_empty());
}

#[test]
#[ignore = "needs opencode in $AGENT_BIN_DIR"]
fn opencode() {
    let bash =
        |command: &str| json!({ "tool": "bash", "input": { "command": command, "description": "run" } });
    works_and_reviews("opencode", r#""$OPENCODE" acp --pure"#, bash);
}

#[test]
#[ignore = "needs Codex in $AGENT_BIN_DIR and its adapter in $ADAPTER_BIN_DIR"]
fn codex_through_its_adapter() {
    works_and_reviews("codex", r#""$ADAPTERS/codex-acp""#, shell);
}

#[test]
#[ignore = "needs Claude Code in $AGENT_BIN_DIR and its adapter in $ADAPTER_BIN_DIR"]
fn claude_through_its_adapter() {
    works_and_reviews("claude", r#""$ADAPTERS/claude-agent-acp""#, shell);
}
