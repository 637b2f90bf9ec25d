//! Anthropic's Claude Code, as `claude -p --output-format stream-json`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use chrono::DateTime;
use itertools::Itertools;
use serde_json::{Value, json};
use shell_words::quote;

use super::trust::{self, ForClaude};
use super::{Cli, Extra, Fallback, Fields, Launch, Permission, words};
use crate::agent::facts::{Confinement, Facts, Output};
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::agent::{Role, Usage, Window};
use crate::base::{files, shell, text};
use crate::process::{self, Child, Ending, Transcript};

/// The categories that Claude Code gives to API errors, each with its cause.
const CATEGORIES: &[(&str, Cause)] = &[
    ("authentication_failed", Cause::Login),
    ("billing_error", Cause::Credit),
    ("model_not_found", Cause::Model),
    ("rate_limit", Cause::Outage),
    ("overloaded", Cause::Outage),
    ("server_error", Cause::Outage),
];

/// These tools wait for a person, schedule later work, talk to other sessions or leave the tree that is checked.
const USELESS_TOOLS: &str = "AskUserQuestion,EnterPlanMode,ExitPlanMode,EnterWorktree,ExitWorktree,CronCreate,CronDelete,\
    CronList,ScheduleWakeup,Monitor,TaskStop,TaskOutput,RemoteTrigger,PushNotification,ListAgents,ReportFindings,Workflow,Artifact";

/// Claude Code's own skills. They stay available, but their long descriptions would go uncached into every conversation.
const BUNDLED_SKILLS: &str = "dataviz update-config keybindings-help code-review simplify fewer-permission-prompts loop \
    schedule claude-api workflow-authoring plugin-authoring security-review";

pub struct Claude;

impl Cli for Claude {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "claude",
            package: "@anthropic-ai/claude-code",
            login: "run `claude auth login`, or set ANTHROPIC_API_KEY to a valid key",
            billed_key: Some("ANTHROPIC_API_KEY"),
            confinement: Confinement::SandboxOrRules,
            output: Output::Events,
            reports_cost: true,
            caches_by_conversation: false,
            takes_effort: true,
            reports_windows: true,
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("-p --output-format stream-json --verbose");
        args.extend(words(match launch.access {
            // No Bash, which the user's own allow rules could open up for writing.
            Permission::ReadOnly => "--permission-mode dontAsk --tools Read,Grep,Glob --strict-mcp-config",
            Permission::Workspace if launch.fallback => "--permission-mode acceptEdits",
            Permission::Workspace | Permission::Full => "--permission-mode acceptEdits --allowedTools Bash",
            Permission::Dangerous => "--dangerously-skip-permissions",
        }));
        if let Some((command, server_args)) = launch.browser_server() {
            let servers = json!({"mcpServers": {"playwright": {"command": command, "args": server_args}}});
            args.extend(words("--allowedTools mcp__playwright --mcp-config"));
            args.push(servers.to_string());
        }
        // Claude Code may read only under its own folder, and a reviewer needs the rest of the repository too.
        let repository = launch.repository().filter(|_| launch.access == Permission::ReadOnly);
        for folder in launch.image_folders().into_iter().chain(repository.map(Path::to_string_lossy)) {
            args.extend(["--add-dir".into(), folder.into()]);
        }
        args.extend(["--settings".into(), settings(launch).to_string()]);
        if let Some(schema) = launch.schema {
            args.extend(["--json-schema".into(), schema.json.to_string()]);
        }
        args.extend(launch.continues.into_iter().flat_map(|id| ["--resume".into(), id.into()]));
        args.extend(launch.choices("--model"));
        args
    }

    fn extras(&self, launch: &Launch) -> Vec<Extra> {
        let mut extras = Vec::new();
        if launch.access != Permission::ReadOnly {
            extras.push(Extra::new("--disallowedTools", ["--disallowedTools", USELESS_TOOLS]));
        }
        // Only the system prompt is cached from one conversation to the next. The CLI's own is about writing code,
        // so a reviewer does without it.
        if let Some(rules) = launch.rules.filter(|_| !launch.user_sets("system-prompt")) {
            let is_review = launch.request.role == Role::Review;
            let flag = if is_review { "--system-prompt-file" } else { "--append-system-prompt-file" };
            extras.push(Extra { carries_rules: true, ..Extra::new(flag, [flag, &rules.to_string_lossy()]) });
        }
        extras
            .extend(launch.effort().map(|level| Extra::new(format!("effort={level}"), ["--effort", level])));
        extras
    }

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        // Background tasks are turned off, because one would keep Claude Code alive after its result. Without them, a
        // command is killed at this timeout, whose default is too short for a build.
        let bash_timeout = std::env::var_os("BASH_DEFAULT_TIMEOUT_MS").unwrap_or_else(|| "600000".into());
        let child = child.env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
        let mut child = child.env("BASH_DEFAULT_TIMEOUT_MS", bash_timeout).env_remove("CLAUDECODE");
        // A story's agent may not commit, so the instructions for that would only cost tokens.
        if launch.rules.is_some() {
            child = child.env("CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS", "1");
        }
        // The next two variables override the settings and flags for the same things, so they must agree with ours.
        if launch.access == Permission::ReadOnly {
            child = child.env("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
        }
        if launch.effort().is_some() {
            child = child.env_remove("CLAUDE_CODE_EFFORT_LEVEL");
        }
        // Without its own sandbox, Claude Code still runs the story's checks, and so the code that it has written. Our
        // fence confines it instead.
        let child = if launch.fallback && launch.access == Permission::Workspace {
            let [folder, file] = trust::claudes_state();
            std::fs::create_dir_all(&folder)?;
            child.fenced((launch.request.confine)(vec![folder, file])?)
        } else {
            child
        };
        if launch.needs.variables.is_empty() {
            return Ok(child);
        }
        // The variables go in a file that Claude Code runs before each command. If they were in its own environment, it
        // could start the project's programs outside the sandbox.
        let users = std::env::var("CLAUDE_ENV_FILE").map(|file| format!(". {}\n", quote(&file)));
        let exports =
            launch.needs.variables.iter().map(|(name, value)| format!("export {name}={}\n", quote(value)));
        let file = launch.request.file("env.sh");
        files::store(&file, exports.chain(users).collect::<String>().as_bytes())?;
        Ok(child.env("CLAUDE_ENV_FILE", file))
    }

    fn run(
        &self,
        child: Child,
        launch: &Launch,
        stream: &mut Stream,
        log: &mut Transcript,
    ) -> io::Result<Ending> {
        let (Some(relocation), Some(servers)) = (launch.request.relocation, from_project(launch).servers)
        else {
            return self.listen(child, stream, log);
        };
        // A server's settings may hold keys, so they are neither among the arguments nor among the logs.
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(relocation.text(&servers.to_string()).as_bytes())?;
        self.listen(child.args(["--mcp-config".as_ref(), file.path()]), stream, log)
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        match (event["type"].text(), event["subtype"].text()) {
            ("assistant", _) => read_assistant(event, stream),
            ("result", _) => read_result(event, stream),
            ("system", "api_retry") => read_retry(event, stream),
            ("system", "init") => stream.conversation = event["session_id"].as_str().map(str::to_owned),
            ("rate_limit_event", _) => read_limits(&event["rate_limit_info"], stream),
            _ => {}
        }
    }

    fn fallback_for(&self, fault: &Fault) -> Option<Fallback> {
        // The rest of the message is advice to run with no sandbox.
        let why = fault.message.split(" · ").next()?.rsplit(": ").next()?;
        (fault.cause == Cause::NoSandbox).then(|| Fallback::Restricted(why.to_owned()))
    }

    /// Claude Code reports a missing bubblewrap by itself, but not one that the system won't let work.
    fn sandbox_fault(&self, _program: &Path) -> Option<String> {
        let trial = words("--ro-bind / / --dev /dev --unshare-net --unshare-pid --proc /proc /bin/sh -c :");
        match Child::new(process::which("bwrap")?).args(trial).probe().ok()? {
            (Ending::Exited(1..), output) => Some(text::one_line(&output, 300)),
            _ => None,
        }
    }

    fn is_logged_in(&self, program: &Path) -> Option<bool> {
        let (ending, output) = Child::new(program).args(["auth", "status"]).probe().ok()?;
        output.contains("loggedIn").then_some(ending == Ending::Exited(0))
    }
}

/// The user's Claude Code settings for the project, which a copy would lack. A read-only launch gets none of them.
fn from_project(launch: &Launch) -> ForClaude {
    let relocation = launch.request.relocation.filter(|_| launch.access != Permission::ReadOnly);
    relocation.map(|relocation| ForClaude::read(relocation, launch.request.dir)).unwrap_or_default()
}

fn settings(launch: &Launch) -> Value {
    // Missing paths are left out, because Claude Code's sandbox would put a placeholder file there.
    let sealed = launch.request.sealed.iter().filter(|path| path.exists());
    let sealed: Vec<String> = sealed.map(|path| files::resolved(path).display().to_string()).collect();
    let no_edits = sealed.iter().map(|path| format!("Edit(/{})", escaped(path)));
    let mut settings = json!({"permissions": {"deny": no_edits.collect::<Vec<_>>()}});
    let ForClaude { mut allowed, memory, .. } = from_project(launch);
    match launch.access {
        // A project's hooks run outside any sandbox, and the implementer may have written them, or the memory.
        Permission::ReadOnly => return json!({"disableAllHooks": true, "autoMemoryEnabled": false}),
        Permission::Dangerous => settings = json!({}),
        Permission::Full => {}
        Permission::Workspace if launch.fallback => {
            let commands = launch.request.checks.iter().flat_map(|check| with_parts(check));
            allowed.extend(commands.map(|command| json!(format!("Bash({})", escaped(command)))));
        }
        Permission::Workspace => {
            let caches: Vec<_> = launch.needs.folders.iter().map(|cache| cache.to_string_lossy()).collect();
            settings["sandbox"] = json!({
                "enabled": true,
                "autoAllowBashIfSandboxed": true,
                "allowUnsandboxedCommands": false,
                "failIfUnavailable": true,
                "filesystem": {"allowWrite": caches, "denyWrite": sealed},
                // On macOS, a test could otherwise not listen on a local port.
                "network": {"allowLocalBinding": true},
            });
            if launch.config.network {
                settings["sandbox"]["network"]["allowedDomains"] = json!(["*"]);
            }
        }
    }
    let users = trust::users_skills(launch.request.dir);
    let by_name = BUNDLED_SKILLS.split_whitespace().filter(|skill| !users.contains(*skill));
    settings["skillOverrides"] = by_name.map(|skill| (skill, "name-only")).collect();
    if !allowed.is_empty() {
        settings["permissions"]["allow"] = allowed.into();
    }
    if let Some(folder) = memory {
        settings["autoMemoryDirectory"] = folder.to_string_lossy().into();
    }
    settings
}

/// A command and, if it is a pipeline or a list, the commands in it, because Claude Code permits each on its own.
fn with_parts(command: &str) -> Vec<&str> {
    let parts = shell::commands(command).into_iter().map(|part| part.text).filter(|part| *part != command);
    std::iter::once(command).chain(parts).collect()
}

/// Escapes text for use inside a permission rule. A `*` stays a wildcard, since an escaped one matches nothing.
fn escaped(text: &str) -> String {
    ['\\', '(', ')'].iter().fold(text.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")))
}

fn category(event: &Value) -> Option<Cause> {
    CATEGORIES.iter().find(|(name, _)| event["error"] == *name).map(|(_, cause)| *cause)
}

fn read_limits(limits: &Value, stream: &mut Stream) {
    let each = limits["unifiedWindows"].as_object().into_iter().flat_map(|windows| windows.values());
    let window = |it: &Value| {
        Window::new(it["utilization"].as_f64().map(|share| share * 100.0), it["resetsAt"].as_i64())
    };
    stream.windows = each.chain([limits]).filter_map(window).collect();
    if limits["status"] == "rejected" && limits["isUsingOverage"] != true {
        let reset = limits["resetsAt"].as_i64().and_then(|time| DateTime::from_timestamp(time, 0));
        stream.stumble(Fault::new(Cause::Limit(reset), "usage limit reached"));
    }
}

fn usage_of(usage: &Value) -> Usage {
    let uncached = usage.sum(&[
        "input_tokens",
        "cache_creation_input_tokens",
        "inputTokens",
        "cacheCreationInputTokens",
    ]);
    let cached = usage.sum(&["cache_read_input_tokens", "cacheReadInputTokens"]);
    Usage::of(uncached, cached, usage.sum(&["output_tokens", "outputTokens"]))
}

fn read_assistant(event: &Value, stream: &mut Stream) {
    let message = &event["message"];
    if event["error"].is_string() {
        let mut fault = Fault::from_error(message["content"][0]["text"].text(), None);
        if !fault.cause.is_used_up() && !matches!(fault.cause, Cause::Refused | Cause::Full) {
            fault.cause = category(event).unwrap_or(fault.cause);
        }
        return stream.stumble(fault);
    }
    // A call that is cut short has no result, so its tokens are counted as they come. Each block
    // of one reply repeats the reply's count.
    if stream.is_new_reply(message["id"].text()) {
        stream.spend(usage_of(&message["usage"]));
    }
    for block in message["content"].list() {
        match block["type"].text() {
            "text" if event["parent_tool_use_id"].is_null() => stream.say(block["text"].text()),
            "tool_use" if block["name"] != "StructuredOutput" => {
                stream.use_tool(block["name"].text(), &block["input"]);
            }
            _ => {}
        }
    }
}

fn read_retry(event: &Value, stream: &mut Stream) {
    let attempt = event.sum(&["attempt"]);
    let error = event["error"].text().replace('_', " ");
    let error = match event["error_status"].as_u64() {
        Some(status) => format!("API error {status}, {error}"),
        None => "no connection to the API".to_owned(),
    };
    match category(event).unwrap_or(Cause::Outage) {
        // The first retry may come with a refreshed token.
        cause @ (Cause::Login | Cause::Credit) if attempt > 1 => stream.abandon(Fault::new(cause, &error)),
        cause => stream.stumble(Fault::new(cause, &format!("{error} (retry {attempt})"))),
    }
}

fn read_result(event: &Value, stream: &mut Stream) {
    let mut total = Usage { cost_usd: event["total_cost_usd"].as_f64(), ..Usage::default() };
    match event["modelUsage"].as_object().filter(|models| !models.is_empty()) {
        Some(models) => models.values().for_each(|model| total.add(usage_of(model))),
        None => total.add(usage_of(&event["usage"])),
    }
    stream.spent.total = Some(total);
    for denial in event["permission_denials"].list() {
        stream.deny_tool(denial["tool_name"].text(), &denial["tool_input"]);
    }
    let result = event["result"].text();
    let errors = event["errors"].list();
    if event["is_error"] != true && !event["subtype"].text().starts_with("error") {
        stream.structured = Some(event["structured_output"].clone()).filter(Value::is_object);
        if !result.is_empty() {
            stream.set_message(result);
        }
        return stream.end(Ok(()));
    }
    let errors = errors.iter().map(Value::text).join("; ");
    stream.end(Err(match errors.as_str() {
        "" if result.is_empty() => Fault::new(Cause::Other, event["subtype"].text()),
        "" => Fault::from_error(result, event["api_error_status"].as_u64()),
        _ if errors.starts_with("Sandbox required but unavailable") => Fault::from_start_up(&errors),
        // These errors can quote the model, so they are not searched for causes.
        _ => Fault::new(Cause::Other, &errors),
    }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::cli::sample;
    use crate::agent::{AgentConfig, AgentRequest, Program};

    #[test]
    fn commands_are_split_outside_quotes() {
        for (command, parts) in [
            ("npm test", &[][..]),
            ("make && make test 2>&1 | tail -1", &["make", "make test 2>&1", "tail -1"]),
            (r#"grep "a|\";b" 'c && d' e\;f"#, &[]),
        ] {
            assert_eq!(with_parts(command)[1..], *parts);
        }
    }

    #[test]
    fn a_reviewer_in_a_package_may_read_the_whole_repository() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join(".git")).unwrap();
        let (config, package) = (sample::config(Program::Auto), root.path().join("apps/web"));
        let request = sample::request(&package, Path::new("log"));
        let line = |access| Claude.arguments(&sample::launch(&config, &request, access)).join(" ");
        assert!(line(Permission::ReadOnly).contains(&format!("--add-dir {} ", root.path().display())));
        assert!(!line(Permission::Workspace).contains("--add-dir"));
    }

    #[test]
    fn each_access_has_its_flags_and_settings() {
        let config = AgentConfig { network: true, ..sample::config(Program::Auto) };
        let checks = ["ls *.rs".to_owned()];
        let sealed = ["/".into(), "/no/such/path".into()];
        let request = AgentRequest {
            checks: &checks,
            sealed: &sealed,
            ..sample::request(Path::new("/"), Path::new("log"))
        };
        for (access, fallback, present, absent) in [
            (
                Permission::ReadOnly,
                false,
                r#"--tools Read,Grep,Glob "disableAllHooks":true"#,
                "Bash acceptEdits",
            ),
            (
                Permission::Workspace,
                false,
                r#""failIfUnavailable":true "denyWrite":["/"] "allowLocalBinding":true "allowedDomains""#,
                "danger",
            ),
            (
                Permission::Workspace,
                true,
                r#"acceptEdits "allow":["Bash(ls *.rs)"]"#,
                "--allowedTools sandbox",
            ),
            (Permission::Full, true, "--allowedTools", "sandbox danger"),
            (Permission::Dangerous, false, "--dangerously-skip-permissions", "sandbox deny"),
        ] {
            let launch = Launch { fallback, ..sample::launch(&config, &request, access) };
            let line = Claude.arguments(&launch).join(" ");
            assert!(present.split(' ').all(|word| line.contains(word)), "{line}");
            assert!(!absent.split(' ').any(|word| line.contains(word)), "{line}");
        }
    }
}
