//! Real toolchains inside the real sandboxes: those of Codex and Claude Code, and our own.

use serde_json::json;

use crate::real_agents::{once, scripted_model, shell, write};
use crate::world::*;

/// Each of these commands needs something outside the project: a cache, a socket, or a place on `PATH`.
const BUILD: &str =
    "go build ./... && uv venv -q --offline --clear node_modules/venv && tsx main.ts && own-tool";

fn project(config: &str) -> Project {
    let files = [
        ("go.mod", "module shop\n\ngo 1.21\n"),
        ("cart/cart.go", "package cart\n"),
        ("main.ts", "console.log(1 as number);\n"),
        (".gitignore", "node_modules\n"),
        ("ralph-flow.toml", config),
    ];
    let p = Project::outside_tmp(&stories(1), &files);
    p.sh("mkdir -p node_modules/.bin");
    p.lend(&["go", "node", "python3", "tsx", "uv"]);
    p.program(&p.dir.join("node_modules/.bin/own-tool"), "true");
    p
}

fn the_agent_builds_and_writes_nowhere_else(agent: &str, flags: &[&str]) {
    let mut p = project("[gates]\nalways = []");
    let users = "~/go/bin ~/go/pkg/mod ~/.npm ~/.cache/go-build ~/.cache/uv ~/.cargo/registry";
    p.sh(&format!("mkdir -p {users}"));
    let command =
        format!("for it in {users}; do touch $it/x; done; ({BUILD}) > said 2>&1 && touch US-001.txt");
    let _model =
        scripted_model(&mut p, agent, &[once("# Implement", &[shell(&command), json!({ "say": "Done." })])]);
    p.cli(&[&["--agent", agent, "--no-review", "--max-iterations", "1"], flags].concat());
    assert_eq!(p.passed(), ["US-001"], "{}", p.read("said"));
    assert_eq!(p.sh(&format!("find {users} -type f")), "");
}

fn doctor_tries_the_gates_in_the_sandbox(agent: &str) {
    let gates = format!(
        "agent = '{agent}'\n[gates]\nbuild = '{BUILD}'\ntest = 'touch ~/out/results'\nlint = 'false'"
    );
    let mut p = project(&gates);
    let _model = scripted_model(&mut p, agent, &[]);
    p.sh("mkdir ~/out");
    let said = p.cli(&["doctor"]).exits(1).out;
    assert_has(
        &said,
        &[
            "own-tool passes",
            "false fails, but so",
            "results fails only in the sandbox",
            "--add-dir",
            "1 problem",
        ],
    );
    p.write("ralph-flow.toml", format!("agent_args = ['--add-dir={}/out']\n{gates}", p.home.display()));
    p.cli(&["doctor"]).exits(0);
}

#[test]
#[ignore = "needs Codex in $AGENT_BIN_DIR, go, tsx and uv"]
fn codex() {
    the_agent_builds_and_writes_nowhere_else("codex", &[]);
    the_agent_builds_and_writes_nowhere_else("codex", &["--network"]);
    doctor_tries_the_gates_in_the_sandbox("codex");
}

#[test]
#[ignore = "needs Claude Code in $AGENT_BIN_DIR, bubblewrap, socat, go, tsx and uv"]
fn claude() {
    the_agent_builds_and_writes_nowhere_else("claude", &[]);
    the_agent_builds_and_writes_nowhere_else("claude", &["--network"]);
    doctor_tries_the_gates_in_the_sandbox("claude");
}

#[test]
#[ignore = "needs go, tsx and uv"]
fn confined_checks() {
    let p = project("[gates]\nalways = []");
    p.run(&["--confine-checks", "--check", BUILD, "--max-iterations", "1"], HONEST).exits(0);
}

#[test]
fn setup_may_update_a_lock_file_and_a_check_may_not() {
    let note = |name: &str| format!(r#"echo "{name} $CI $pnpm_config_frozen_lockfile" >> "$SIDE/said""#);
    let p = Project::new(&stories(1), &[("ralph-flow.toml", &format!("setup = '{}'", note("setup")))]);
    p.run(&["--check", &note("check")], HONEST).exits(0);
    assert_has(&p.trace("said"), &["setup true false\n", "check true \n"]);
}

#[test]
#[ignore = "needs Claude Code in $AGENT_BIN_DIR"]
fn claude_is_confined_where_its_own_sandbox_cannot_start() {
    let mut p = Project::outside_tmp(&[story(1, json!({ "verify": "sh check.sh" }))], &[]);
    p.program(&p.bin.join("bwrap"), "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
    let check = write("check.sh", r#"touch ~/escaped; echo "$RALPH_ROLE" >> "$SIDE/ran""#);
    let steps = [check, shell("sh check.sh"), json!({ "say": "Done." })];
    let _model = scripted_model(&mut p, "claude", &[once("# Implement", &steps)]);
    p.cli(&["--agent", "claude", "--no-review", "--max-iterations", "1"]).exits(0);
    assert_has(&p.trace("ran"), &["implement"]);
    assert!(!p.home.join("escaped").exists());
}
