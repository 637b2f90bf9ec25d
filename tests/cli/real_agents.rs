//! The real agent CLIs in their real sandboxes, with only the model behind them scripted.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::world::{BINARY, Project, assert_has, assert_lacks, stories, story};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// A server from `fixtures/`, which listens on loopback until this is dropped.
pub struct Server {
    child: Child,
    pub port: String,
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

/// The path of an agent's real CLI in `$AGENT_BIN_DIR`. It is never looked for on `PATH`.
pub fn agent_program(agent: &str) -> PathBuf {
    let folder = std::env::var_os("AGENT_BIN_DIR").expect("set AGENT_BIN_DIR, as .ci/run does");
    Path::new(&folder).join(agent).canonicalize().expect("AGENT_BIN_DIR should hold this agent")
}

/// Starts a scripted model that follows these rules. The project then uses the agent's real CLI, which asks that model.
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

/// A rule by which the scripted model takes these steps, in the next conversation whose prompt holds `when`.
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
    repairs_and_second_reviews_continue_their_own_conversations,
    a_bad_key_ends_the_run_at_once,
    network_lets_the_agent_install_packages,
    without_network_setup_installs_packages,
    works_in_parallel_copies,
    its_own_commit_and_push_go_nowhere,
    a_plan_of_two_phases_makes_two_commits,
    answers_to_init_continue_its_conversation,
    the_skill_starts_a_run_that_outlives_the_conversation,
);

fn answers_to_init_continue_its_conversation(agent: &str) {
    let mut p = Project::new(&[], &[]);
    let draft = |title: &str, questions: &[&str]| {
        let story = json!({ "id": "NEW-1", "title": title, "description": "", "acceptanceCriteria": ["It works"],
            "verify": [], "layer": "backend", "needsHuman": false, "blockedBy": [], "notes": "" });
        json!({ "answer": { "project": "Tags", "description": "", "groundRules": [], "stories": [story],
            "questions": questions, "assumptions": [] } })
    };
    let rules = [
        once("Revise your draft", &[draft("Five tags", &[])]),
        once("Turn this idea", &[shell("cat app.txt"), draft("Some tags", &["How many?"])]),
    ];
    let _model = scripted_model(&mut p, agent, &rules);
    p.spawn(&["init", "Add tags", "--agent", agent], "Five\n").finish().exits(0);
    assert_has(&p.read("prd.json"), &["Five tags"]);
    let last = requests(&p).pop().unwrap().to_string();
    assert_has(&last, &["Revise your draft", "cat app.txt"]);
    assert_lacks(&last, &["wrote this draft"]);
}

fn the_skill_starts_a_run_that_outlives_the_conversation(agent: &str) {
    let mut p = Project::new(&[], &[]);
    p.cli(&["hook", "install", "--agent", agent]).exits(0);
    let load = match agent {
        "claude" => json!({ "tool": "Skill", "input": { "skill": "ralph-flow" } }),
        _ => shell("cat .agents/skills/ralph-flow/SKILL.md"),
    };
    let prd = json!({ "userStories": [story(1, json!({}))] }).to_string();
    let start = format!("'{BINARY}' validate && '{BINARY}' --commit --detach --wait --agent {agent}");
    let rules = [
        once(
            "# Implement",
            &[shell(r#"until [ -e "$SIDE/go" ]; do sleep 0.1; done; echo a > US-001.txt"#), done()],
        ),
        once("# Review", &[approval()]),
        once("tonight", &[load, write("prd.json", &prd), shell(&start), json!({ "say": "It has started." })]),
    ];
    let _model = scripted_model(&mut p, agent, &rules);
    // These options stand for the user's permission to run the command outside the sandbox.
    let headless = match agent {
        "claude" => "-p --permission-mode acceptEdits --allowedTools Bash,Skill --",
        _ => "exec --sandbox danger-full-access",
    };
    let mut conversation = p.command(agent_program(agent));
    conversation.args(headless.split(' ')).arg("Plan this and run it tonight").stdin(Stdio::null());
    let said = conversation.output().unwrap();
    let (asked, was_live) = (requests(&p), p.status()["running"] == true);
    p.go();
    let run = p.cli(&["watch"]);
    assert!(was_live, "{said:?}");
    run.stops("complete", 1);
    assert_has(&asked[0].to_string(), &["- ralph-flow:"]);
    assert_has(&json!(asked).to_string(), &["Pass on the user"]);
}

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

fn repairs_and_second_reviews_continue_their_own_conversations(agent: &str) {
    let skill = "---\nname: tidy-invoices\ndescription: Tidies invoices\n---\nTidy them.\n";
    let skills =
        [(".claude/skills/tidy-invoices/SKILL.md", skill), (".agents/skills/tidy-invoices/SKILL.md", skill)];
    let mut p = Project::new(&stories(1), &skills);
    let veto = json!({ "answer": { "criteria": [{ "index": 1, "met": false, "evidence": "too short" }] } });
    let rules = [
        once("# Implement", &[write("US-001.txt", "short\n"), write("other.txt", "untouched\n"), done()]),
        once("# Review US-001 again", &[approval()]),
        once("# Review", &[veto]),
        once("too short", &[shell("echo longer >> US-001.txt"), done()]),
    ];
    let _model = scripted_model(&mut p, agent, &rules);
    let run = p.cli(&["--agent", agent, "--json", "--effort=low,high"]).exits(0);

    let log = requests(&p);
    let mut sessions: Vec<&Value> = log.iter().map(|entry| &entry["session"]).collect();
    sessions.dedup();
    assert!(sessions.len() == 4 && sessions[..2] == sessions[2..], "{sessions:?}");
    let (first, last) = (log[0]["request"].to_string(), log[log.len() - 1]["request"].to_string());
    assert_has(&first, &["tidy-invoices", "Do this story only", r#""effort":"low""#]);
    assert_has(&log[log.len() - 2]["request"].to_string(), &[r#""effort":"high""#]);
    assert_lacks(&first, &["ScheduleWakeup", r#""name":"sleep""#]);
    assert_lacks(&last, &["tidy-invoices", "wrote it", "spawn_agent"]);
    assert_eq!((last.matches("+untouched").count(), last.matches("+longer").count()), (1, 1));

    // The model charges the same for each of its replies, and the four calls had three, one, two and one.
    let spent: Vec<u64> =
        run.events("agent_finished").iter().map(|it| it["tokens"].as_u64().unwrap()).collect();
    let mut each: Vec<u64> =
        spent.iter().zip([3, 1, 2, 1]).map(|(tokens, replies)| tokens / replies).collect();
    each.dedup();
    assert_eq!(each.len(), 1, "{spent:?}");
}

#[test]
#[ignore = "needs Codex in $AGENT_BIN_DIR"]
fn codex_stories_share_a_cache_and_no_conversation() {
    let mut p = Project::new(&stories(5), &[("AGENTS.md", "Use tabs.\n")]);
    let work = shell("touch $RALPH_STORY_ID.txt; echo \"Mind $RALPH_STORY_ID.\" >> AGENTS.md");
    // Each story's conversation is forked from the seed, so the model's first step there has gone to the seed's reply.
    let rules =
        [json!({ "when": "# Implement", "steps": [done(), work, done()] }), json!({ "steps": [done()] })];
    let _model = scripted_model(&mut p, "codex", &rules);
    p.cli(&["--agent=codex", "--no-review"]).stops("complete", 5);

    let log = requests(&p);
    let distinct = |of: fn(&Value) -> &Value| {
        log.iter().map(|entry| of(entry).to_string()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((distinct(|it| &it["session"]), distinct(|it| &it["request"]["prompt_cache_key"])), (6, 1));
    let last = log[log.len() - 1]["request"].to_string();
    assert_has(&last, &["# Implement US-005", "Mind US-004.", "spawn_agent"]);
    assert_lacks(&last, &["# Implement US-004"]);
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
    p.write("ralph-flow.toml", "setup = false\n[gates]\nalways = []\n");
    p.cli(&["--agent", agent, "--no-review", "--max-attempts", "1", "--network"]).exits(0);
    assert_eq!(p.read("installed"), "npm\ncargo\nend\n");
    assert_eq!(p.sh("find ~ -name '*.crate' -o -name content-v2"), "");
}

fn without_network_setup_installs_packages(agent: &str) {
    let (p, _servers) = installer(agent);
    let args = ["--agent", agent, "--no-review", "--max-attempts", "1"];
    assert!(p.cli(&args).exits(1).err.contains("--network"));
    assert!(p.cli(&["shelf", "show", "US-001"]).out.contains("@@ -0,0 +1 @@\n+end"));
    p.write("ralph-flow.toml", "setup = 'npm install && cargo fetch'\n[gates]\nalways = []\n");
    p.cli(&args).exits(0);
}

fn works_in_parallel_copies(agent: &str) {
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

/// Runs a story whose agent only writes its file. Gives what the implementer and the reviewer were first sent.
fn first_requests(p: &Project, agent: &str, args: &[&str]) -> [String; 2] {
    p.sh(r#"git reset -q --hard $(git rev-list --max-parents=0 HEAD) && : > "$SIDE/requests""#);
    p.cli(&[&["--agent", agent, "--commit"], args].concat()).exits(0);
    let all = requests(p);
    ["# Implement", "# Review"].map(|role| {
        all.iter().find(|it| it["prompt"].as_str().unwrap().contains(role)).unwrap()["request"].to_string()
    })
}

fn honest_rules(steps: &[Value]) -> [Value; 2] {
    let steps = [steps, &[write("US-001.txt", "work\n"), done()]].concat();
    [json!({ "when": "# Review", "steps": [approval()] }), json!({ "steps": steps })]
}

#[test]
#[ignore = "needs Codex in $AGENT_BIN_DIR"]
fn codex_trusts_a_copy_as_far_as_the_project() {
    let mut p =
        Project::new(&stories(1), &[(".codex/config.toml", "developer_instructions = 'Use tabs.'\n")]);
    let _model = scripted_model(&mut p, "codex", &honest_rules(&[]));
    assert_lacks(&first_requests(&p, "codex", &[])[0], &["Use tabs."]);
    p.sh(r#"printf '[projects."%s"]\ntrust_level = "trusted"\n' "$PWD" >> "$CODEX_HOME/config.toml""#);
    let config = p.sh(r#"cat "$CODEX_HOME/config.toml""#);
    assert_has(&first_requests(&p, "codex", &[])[0], &["Use tabs."]);
    assert_eq!(p.sh(r#"cat "$CODEX_HOME/config.toml""#), config);
}

#[test]
#[ignore = "needs Claude Code in $AGENT_BIN_DIR, bubblewrap and socat"]
fn claude_has_in_a_copy_what_it_has_in_the_project() {
    let settings = json!({ "permissions": { "allow": ["mcp__notes"] } }).to_string();
    let mut p = Project::new(&stories(1), &[(".claude/settings.json", &settings)]);
    let call = json!({ "tool": "mcp__notes__look_up", "input": {} });
    let _model = scripted_model(&mut p, "claude", &honest_rules(&[call]));
    let server = r#"require('readline').createInterface(process.stdin).on('line', line => {
        const { id, method, params } = JSON.parse(line);
        const result = {
            initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: 'notes', version: '1' } },
            'tools/list': { tools: [{ name: 'look_up', inputSchema: { type: 'object' } }] },
            'tools/call': { content: [{ type: 'text', text: 'The server ' + 'answered.' }] },
        }[method];
        if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, result: result ?? {} }));
    })"#;
    fs::write(p.side.join("server.js"), server).unwrap();
    p.sh(r#""$CLAUDE_BIN" mcp add notes -- node "$SIDE/server.js"
        memory=$CLAUDE_CONFIG_DIR/projects/$(printf %s "$PWD" | tr -c a-zA-Z0-9 -)/memory
        mkdir -p "$memory" && echo 'Remember the milk.' > "$memory/MEMORY.md"
        echo 'Use tabs.' > ../CLAUDE.md"#);
    for is_trusted in [false, true] {
        let file = p.home.join(".claude/.claude.json");
        let mut state: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        state["projects"][p.dir.to_str().unwrap()]["hasTrustDialogAccepted"] = is_trusted.into();
        fs::write(file, state.to_string()).unwrap();
        for place in ["--in-place", "--worktree"] {
            let [implementer, reviewer] = first_requests(&p, "claude", &[place]);
            assert_has(&implementer, &["Remember the milk.", "Use tabs.", "mcp__notes__look_up"]);
            assert_lacks(&reviewer, &["Remember the milk.", "mcp__notes__look_up"]);
            assert_eq!(p.trace("requests").contains("The server answered."), is_trusted, "{place}");
        }
    }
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
