//! Whole calls, on shell scripts that stand in for the CLIs.

use std::cell::RefCell;
use std::time::Duration;

use super::*;
use crate::agent::cli::sample;
use crate::agent::{Activity, AgentRequest, Outcome, recordings};

struct Bench(tempfile::TempDir);

impl Bench {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `play CASE` in the script replays a recording. Each real launch adds a line to `launches`.
    fn agent(&self, kind: AgentKind, config: AgentConfig, script: &str) -> Result<Agent> {
        let program = self.0.path().join("agent");
        let recordings = recordings::folder().join(kind.to_string());
        let script = format!(
            "#!/bin/sh\nplay() {{ cd '{}'; cat $1.jsonl; test ! -e $1.stderr || cat $1.stderr >&2; }}\n\
             [ $1 = sandbox ] || echo \"$*\" >> launches\n{script}",
            recordings.display()
        );
        // A child writes the script, so that no other test's fork can hold the file open while it is run.
        duct::cmd!("sh", "-c", r#"cat > "$0"; chmod +x "$0""#, &program).stdin_bytes(script).run().unwrap();
        Agent::at(program, Backend::Known(kind), config)
    }

    /// Calls the agent, and gives its reply and the warnings.
    fn call(&self, agent: &Agent, role: Role, model: Option<&str>) -> (Reply, Vec<String>) {
        let stem = self.0.path().join("logs/1.2");
        let warnings = RefCell::new(Vec::new());
        let schema = Some(r#"{"properties":{"status":{"enum":["done"]}}}"#);
        let request = AgentRequest { role, model, schema, ..sample::request(self.0.path(), &stem) };
        let reply = agent.call(&request, &|activity| {
            if let Activity::Warning(warning) = activity {
                warnings.borrow_mut().push(warning);
            }
        });
        (reply.unwrap(), warnings.into_inner())
    }

    /// For each launch, whether its argv held `word`.
    fn launches_with(&self, word: &str) -> Vec<bool> {
        let launches = std::fs::read_to_string(self.0.path().join("launches")).unwrap();
        launches.lines().map(|argv| argv.contains(word)).collect()
    }
}

fn defaults() -> AgentConfig {
    sample::config(Program::Auto)
}

#[test]
fn a_rejected_full_auto_is_tried_once() {
    let bench = Bench::new();
    let script = r#"case "$*" in *--full-auto*) play full-auto-rejected; exit 2;; esac; play structured"#;
    let agent = bench.agent(AgentKind::Codex, defaults(), script).unwrap();
    for _ in 0..2 {
        let (reply, warnings) = bench.call(&agent, Role::Implement, None);
        assert_eq!((reply.outcome, reply.answer.is_some(), warnings.len()), (Outcome::Finished, true, 0));
    }
    assert_eq!(bench.launches_with("--full-auto"), [true, false, false]);
}

#[test]
fn claude_without_a_sandbox_is_restricted_and_says_so_once() {
    let bench = Bench::new();
    let script = r#"case "$*" in *failIfUnavailable*) play sandbox-unavailable; exit 1;; esac; play success"#;
    let agent = bench.agent(AgentKind::Claude, defaults(), script).unwrap();
    agent.fallback.store(false, SeqCst);
    let (reply, warnings) = bench.call(&agent, Role::Implement, None);
    assert!(reply.outcome == Outcome::Finished && warnings[0].contains("(socat not installed)"));
    assert!(bench.call(&agent, Role::Implement, None).1.is_empty());
    assert_eq!(bench.launches_with("--allowedTools Bash"), [true, false, false]);
}

#[test]
fn only_a_storys_model_gives_way_to_the_default() {
    let bench = Bench::new();
    let script = r#"case "$*" in *--model*) play unknown-model; exit 1;; esac; play success"#;
    let agent = bench.agent(AgentKind::Codex, defaults(), script).unwrap();
    let (reply, warnings) = bench.call(&agent, Role::Implement, Some("odd"));
    assert!(reply.outcome == Outcome::Finished && warnings[0].contains("`odd`"));
    bench.call(&agent, Role::Implement, Some("odd"));
    let agent = bench
        .agent(AgentKind::Codex, AgentConfig { model: Some("mine".into()), ..defaults() }, script)
        .unwrap();
    assert!(matches!(bench.call(&agent, Role::Implement, Some("odd")).0.outcome, Outcome::Unavailable(_)));
    assert_eq!(bench.launches_with("--model odd"), [true, false, false, false]);
}

#[test]
fn a_bad_key_is_not_waited_out() {
    for kind in [AgentKind::Codex, AgentKind::Claude] {
        let bench = Bench::new();
        let started = std::time::Instant::now();
        let agent =
            bench.agent(kind, defaults(), "[ $1 = sandbox ] && exit; play bad-key | head -3; sleep 60");
        let (reply, _) = bench.call(&agent.unwrap(), Role::Implement, None);
        assert!(matches!(reply.outcome, Outcome::Unavailable(why) if why.contains("login")));
        assert!(started.elapsed() < Duration::from_secs(20));
    }
}

#[test]
fn reviewers_are_read_only_wherever_the_sandbox_works() {
    for (probe, is_read_only) in [(0, true), (2, true), (1, false)] {
        let bench = Bench::new();
        let script = format!("[ $1 = sandbox ] && exit {probe}; play success");
        let confined = bench.agent(AgentKind::Codex, defaults(), &script);
        assert_eq!(confined.is_err_and(|error| error.is::<Unavailable>()), !is_read_only);
        let agent =
            bench.agent(AgentKind::Codex, AgentConfig { dangerous: true, ..defaults() }, &script).unwrap();
        bench.call(&agent, Role::Review, None);
        assert_eq!(bench.launches_with("--sandbox read-only"), [is_read_only]);
    }
}

#[test]
fn agents_without_a_sandbox_need_dangerous() {
    for kind in [AgentKind::Gemini, AgentKind::Opencode] {
        let error = Agent::new(sample::config(Program::Known(kind))).err().unwrap();
        assert!(!error.is::<Unavailable>() && error.to_string().contains("--dangerous"));
    }
}

#[test]
fn a_custom_command_is_judged_by_its_exit() {
    let bench = Bench::new();
    for (script, outcome, message) in [
        ("cat; echo $RALPH_ROLE $RALPH_MODEL; echo noise >&2; mv logs gone", "Finished", "Do it.plan m\n"),
        ("echo 'usage limit, status 401' >&2; exit 1", r#"Failed("exit 1: usage limit"#, ""),
        ("./no-such-agent", "Unavailable", ""),
        ("echo half; sleep 60", "TimedOut", "half\n"),
    ] {
        let idle_timeout = Duration::from_secs(if outcome == "TimedOut" { 1 } else { 30 });
        let agent = Agent::new(AgentConfig { idle_timeout, ..sample::config(Program::Shell(script.into())) });
        let (reply, _) = bench.call(&agent.unwrap(), Role::Plan, Some("m"));
        assert!(format!("{:?}", reply.outcome).starts_with(outcome) && reply.message == message, "{reply:?}");
    }
    assert_eq!(std::fs::read_to_string(bench.0.path().join("logs/1.2.log")).unwrap(), "half\n");
}
