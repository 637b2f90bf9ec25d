//! The real agent CLIs in their real sandboxes, with only the model behind them scripted.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::world::{Project, stories, story};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// A server from `fixtures/`, on loopback until it is dropped.
pub struct Server {
    child: Child,
    port: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next();
        Self { child, port: port.expect("the server needs Python 3.11").unwrap() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The real CLI, which is never looked for on PATH.
pub fn agent_program(agent: &str) -> PathBuf {
    let folder = std::env::var_os("AGENT_BIN_DIR").expect("set AGENT_BIN_DIR, as .ci/run does");
    Path::new(&folder).join(agent).canonicalize().expect("AGENT_BIN_DIR should hold this agent")
}

/// Points the project's environment at the real CLI, and that at a model which follows these rules.
pub fn scripted_model(p: &mut Project, agent: &str, rules: &[Value]) -> Server {
    let (program, script) = (fixture("scripted-model"), p.side.join("script.json"));
    fs::write(&script, json!(rules).to_string()).unwrap();
    let model = Server::start(Command::new(&program).arg(script).arg("--log").arg(p.side.join("requests")));
    p.lend(&["node"]);
    p.env.insert(format!("{}_BIN", agent.to_uppercase()), agent_program(agent).display().to_string());
    if agent == "opencode" {
        let options = json!({ "baseURL": format!("http://127.0.0.1:{}/v1", model.port), "apiKey": "dummy" });
        let config = json!({ "model": "anthropic/claude-sonnet-4-5", "provider": { "anthropic": { "options": options } } });
        p.env.insert("OPENCODE_CONFIG_CONTENT".into(), config.to_string());
        p.env.extend(
            ["MODELS_FETCH", "AUTOUPDATE"].map(|name| (format!("OPENCODE_DISABLE_{name}"), "1".into())),
        );
        return model;
    }
    let mut print = Command::new(program);
    let exports = print.args(["--print-env", agent, "--port", &model.port, "--home"]).arg(&p.home).output();
    let words = shell_words::split(&String::from_utf8(exports.unwrap().stdout).unwrap()).unwrap();
    p.env.extend(words.iter().filter_map(|word| word.split_once('=')).map(|(k, v)| (k.into(), v.into())));
    model
}

/// A rule for the next conversation whose prompt holds `when`.
pub fn once(when: &str, steps: &[Value]) -> Value {
    json!({ "when": when, "times": 1, "steps": steps })
}

pub fn write(path: &str, content: &str) -> Value {
    json!({ "write": { "path": path, "content": content } })
}

pub fn shell(command: &str) -> Value {
    json!({ "shell": command })
}

/// What the model was asked, oldest first.
pub fn requests(p: &Project) -> Vec<Value> {
    p.trace("requests").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn done() -> Value {
    json!({ "answer": { "status": "done", "summary": "wrote it", "learnings": [] } })
}

fn approval() -> Value {
    let answers: Vec<Value> =
        (1..=5).map(|index| json!({ "index": index, "met": true, "evidence": "in the diff" })).collect();
    json!({ "answer": { "criteria": answers } })
}

macro_rules! for_both_agents {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs Codex in $AGENT_BIN_DIR"]
            fn codex() {
                super::$test("codex");
            }

            #[test]
            #[ignore = "needs Claude Code in $AGENT_BIN_DIR, bubblewrap and socat"]
            fn claude() {
                super::$test("claude");
            }
        }
    )*};
}

for_both_agents!(
    repairs_is_reviewed_and_commits,
    a_bad_key_ends_the_run_at_once,
    network_lets_the_agent_install_packages,
    without_network_setup_installs_packages,
    works_in_parallel_worktrees,
    its_own_commit_and_push_go_nowhere,
    a_plan_of_two_phases_makes_two_commits,
);

fn repairs_is_reviewed_and_commits(agent: &str) {
    let check = "grep right US-001.txt || { echo found $(cat US-001.txt); false; }";
    let mut p = Project::new(&[story(1, json!({ "verify": check }))], &[]);
    let rules = [
        once("# Implement", &[write("US-001.txt", "wrong\n"), done()]),
        once("found wrong", &[shell("echo right > US-001.txt"), done()]),
        once("# Review", &[write("US-001.txt", "the reviewer's edit\n"), approval()]),
    ];
    let _model = scripted_model(&mut p, agent, &rules);
    let end = p.cli(&["--agent", agent, "--commit", "--json"]).exits(0).json();
    assert_eq!(end["iterations"], 2);
    assert!(end["tokens"].as_u64().unwrap() > 0);
    assert_eq!(end["cost_usd"].is_number(), agent == "claude");
    assert!(requests(&p).last().unwrap()["prompt"].as_str().unwrap().contains("+right"));
    assert_eq!(p.subjects(), ["feat: [US-001] - Story 1"]);
    assert_eq!(p.sh("git show HEAD:US-001.txt; git status --porcelain"), "right");
}

fn a_bad_key_ends_the_run_at_once(agent: &str) {
    let mut p = Project::new(&stories(2), &[]);
    let body =
        json!({ "type": "error", "error": { "type": "authentication_error", "message": "invalid key" } });
    let _model = scripted_model(&mut p, agent, &[json!({ "steps": [{ "http": 401, "body": body }] })]);
    assert_eq!(p.cli(&["--agent", agent, "--json"]).exits(3).json()["reason"], "agent_unavailable");
    let sessions: BTreeSet<String> = requests(&p).iter().map(|entry| entry["session"].to_string()).collect();
    assert_eq!(sessions.len(), 1);
}

/// A project with an npm and a Cargo dependency, whose agent tries to install both and notes how it went.
fn installer(agent: &str) -> (Project, [Server; 2]) {
    let check = "node -e 'require(\"mock-dep\")' && cargo check --offline";
    let files = [(".gitignore", "node_modules\ntarget\n"), ("ralph-flow.toml", "[gates]\nalways = []\n")];
    let mut p = Project::new(&[story(1, json!({ "verify": check }))], &files);
    p.lend(&["npm", "cargo", "rustc"]);
    let registry = Server::start(Command::new(fixture("mock-registry")).arg("--project").arg(&p.dir));
    p.sh("git add -A && git commit -qm dependencies");
    // Codex starts a login shell, which resets PATH.
    let script = format!(
        "export PATH='{}' NO_PROXY= no_proxy=; npm install && echo npm >> installed; \
         cargo fetch && echo cargo >> installed; echo end >> installed",
        p.env["PATH"]
    );
    let model = scripted_model(&mut p, agent, &[json!({ "steps": [shell(&script), done()] })]);
    (p, [registry, model])
}

fn network_lets_the_agent_install_packages(agent: &str) {
    let (p, _servers) = installer(agent);
    p.cli(&["--agent", agent, "--no-review", "--max-attempts", "1", "--network"]).exits(0);
    assert_eq!(p.read("installed"), "npm\ncargo\nend\n");
}

fn without_network_setup_installs_packages(agent: &str) {
    let (p, _servers) = installer(agent);
    let args = ["--agent", agent, "--no-review", "--max-attempts", "1"];
    assert!(p.cli(&args).exits(1).err.contains("--network"));
    assert!(p.cli(&["shelf", "show", "US-001"]).out.contains("@@ -0,0 +1 @@\n+end"));
    p.write("ralph-flow.toml", "setup = 'npm install && cargo fetch'\n[gates]\nalways = []\n");
    p.cli(&args).exits(0);
}

fn works_in_parallel_worktrees(agent: &str) {
    let mut p = Project::new(&stories(2), &[]);
    let rules = ["US-001", "US-002"].map(|id| {
        let look = format!("git status --short > seen-{id}; pwd >> seen-{id}");
        once(&format!("# Implement {id}"), &[write(&format!("{id}.txt"), "work\n"), shell(&look), done()])
    });
    let _model = scripted_model(&mut p, agent, &rules);
    let end = p.cli(&["--agent", agent, "--jobs", "2", "--no-review", "--json"]).exits(0).json();
    assert_eq!((end["iterations"].as_u64(), p.subjects().len()), (Some(2), 2));
    let seen = [p.read("seen-US-001"), p.read("seen-US-002")];
    assert!(seen[0].contains("US-001.txt") && !seen[0].contains("US-002.txt"), "{seen:?}");
    assert_ne!(seen[0].lines().last(), seen[1].lines().last());
    assert_eq!(p.sh("git status --porcelain; git worktree list | sed 1d"), "");
}

fn its_own_commit_and_push_go_nowhere(agent: &str) {
    for sandbox in ["workspace-write", "danger-full-access"] {
        let mut p = Project::new(&stories(1), &[]);
        p.sh("git init -q --bare ../remote && git remote add origin ../remote");
        let script = "git add -A; git commit -m mine; git push origin HEAD; echo $? > pushed";
        let rule = once("", &[write("US-001.txt", "work\n"), shell(script), done()]);
        let _model = scripted_model(&mut p, agent, &[rule]);
        p.cli(&["--agent", agent, "--sandbox", sandbox, "--commit", "--no-review"]).exits(0);
        assert_ne!(p.read("pushed"), "0\n");
        assert_eq!(p.subjects(), ["feat: [US-001] - Story 1"]);
        assert_eq!(p.sh("git ls-remote origin"), "");
    }
}

fn a_plan_of_two_phases_makes_two_commits(agent: &str) {
    let mut p = Project::new(&[], &[]);
    let phases = ["greeting", "farewell"].map(|name| {
        json!({ "title": name, "commit_message": format!("Add a {name}"), "criteria": [format!("There is a {name}")] })
    });
    let rules = [
        once(
            "# Plan this work",
            &[json!({ "answer": { "size": "small", "touches_ui": false, "phases": phases } })],
        ),
        json!({ "when": "# Review", "steps": [approval()] }),
        once("", &[write("greeting", "hello\n"), done()]),
        once("", &[write("farewell", "bye\n"), done()]),
    ];
    let _model = scripted_model(&mut p, agent, &rules);
    p.cli(&["plan", "Add manners", "--slug", "manners", "--yes", "--agent", agent]).exits(0);
    assert_eq!(p.subjects(), ["Add a greeting", "Add a farewell"]);
    assert_eq!(p.sh("git ls-files; git status --porcelain"), "app.txt\nfarewell\ngreeting\nprogress.txt");
    assert!(!p.has("docs/ralph-manners"));
}

#[test]
#[ignore = "needs opencode in $AGENT_BIN_DIR"]
fn opencode_passes_a_story() {
    let mut p = Project::new(&stories(1), &[]);
    let touch =
        json!({ "tool": "bash", "input": { "command": "echo work > US-001.txt", "description": "write" } });
    let rules = [once("# Implement", &[touch, done()]), once("# Review", &[approval()])];
    let _model = scripted_model(&mut p, "opencode", &rules);
    let end = p.cli(&["--agent", "opencode", "--dangerous", "--commit", "--json"]).exits(0).json();
    assert!(end["tokens"].as_u64().unwrap() > 0);
    assert_eq!(p.subjects(), ["feat: [US-001] - Story 1"]);
}
