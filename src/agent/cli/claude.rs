//! Anthropic's Claude Code, as `claude -p --output-format stream-json`.

use std::path::Path;

use anyhow::Result;
use chrono::DateTime;
use serde_json::{Value, json};
use shell_words::quote;

use super::{Access, Cli, Confinement, Facts, Fallback, Fields, Launch, Output, words};
use crate::agent::Usage;
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::base::{files, shell, text};
use crate::process::{self, Child, Ending};

/// The categories that it gives to API errors.
const CATEGORIES: &[(&str, Cause)] = &[
    ("authentication_failed", Cause::Login),
    ("billing_error", Cause::Credit),
    ("model_not_found", Cause::Model),
    ("rate_limit", Cause::Outage),
    ("overloaded", Cause::Outage),
    ("server_error", Cause::Outage),
];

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
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("-p --output-format stream-json --verbose");
        args.extend(words(match launch.access {
            // No Bash, which the user's own allow rules could open up for writing.
            Access::ReadOnly => "--permission-mode dontAsk --tools Read,Grep,Glob --strict-mcp-config",
            Access::Workspace if launch.fallback => "--permission-mode acceptEdits",
            Access::Workspace | Access::Full => "--permission-mode acceptEdits --allowedTools Bash",
            Access::Dangerous => "--dangerously-skip-permissions",
        }));
        if let Some((command, server_args)) = launch.browser_server() {
            let servers = json!({"mcpServers": {"playwright": {"command": command, "args": server_args}}});
            args.extend(words("--allowedTools mcp__playwright --mcp-config"));
            args.push(servers.to_string());
        }
        // It may read only under its own folder, and a reviewer needs the rest of the repository too.
        let repository = launch.repository().filter(|_| launch.access == Access::ReadOnly);
        for folder in launch.image_folders().into_iter().chain(repository.map(Path::to_string_lossy)) {
            args.extend(["--add-dir".into(), folder.into()]);
        }
        args.extend(["--settings".into(), settings(launch).to_string()]);
        if let Some(schema) = launch.schema {
            args.extend(["--json-schema".into(), schema.json.to_string()]);
        }
        args.extend(launch.choices("--model"));
        args
    }

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        // A background task would keep it alive after its result. Without them, a command is killed
        // at this timeout, whose default is too short for a build.
        let patience = std::env::var_os("BASH_DEFAULT_TIMEOUT_MS").unwrap_or_else(|| "600000".into());
        let child = child.env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
        let child = child.env("BASH_DEFAULT_TIMEOUT_MS", patience).env_remove("CLAUDECODE");
        if launch.needs.variables.is_empty() {
            return Ok(child);
        }
        // This file is run before each command. In its own environment, the project's programs could be
        // started outside the sandbox.
        let users = std::env::var("CLAUDE_ENV_FILE").map(|file| format!(". {}\n", quote(&file)));
        let exports =
            launch.needs.variables.iter().map(|(name, value)| format!("export {name}={}\n", quote(value)));
        let file = launch.request.file("env.sh");
        files::store(&file, exports.chain(users).collect::<String>().as_bytes())?;
        Ok(child.env("CLAUDE_ENV_FILE", file))
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        match (event["type"].text(), event["subtype"].text()) {
            ("assistant", _) => read_assistant(event, stream),
            ("result", _) => read_result(event, stream),
            ("system", "api_retry") => read_retry(event, stream),
            ("rate_limit_event", _) => {
                let limit = &event["rate_limit_info"];
                if limit["status"] == "rejected" && limit["isUsingOverage"] != true {
                    let reset = limit["resetsAt"].as_i64().and_then(|time| DateTime::from_timestamp(time, 0));
                    stream.stumble(Fault::new(Cause::Limit(reset), "usage limit reached"));
                }
            }
            _ => {}
        }
    }

    fn fallback_for(&self, fault: &Fault) -> Option<Fallback> {
        // The rest of the message is advice to run with no sandbox.
        let why = fault.message.split(" · ").next()?.rsplit(": ").next()?;
        (fault.cause == Cause::NoSandbox).then(|| Fallback::Restricted(why.to_owned()))
    }

    /// It reports a missing bubblewrap by itself, but not one that the system won't let work.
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

fn settings(launch: &Launch) -> Value {
    // Its sandbox would put a placeholder file at a path that does not exist.
    let sealed = launch.request.sealed.iter().filter(|path| path.exists());
    let sealed: Vec<String> = sealed.map(|path| files::resolved(path).display().to_string()).collect();
    let no_edits = sealed.iter().map(|path| format!("Edit(/{})", escaped(path)));
    let mut settings = json!({"permissions": {"deny": no_edits.collect::<Vec<_>>()}});
    match launch.access {
        // A project's hooks run outside any sandbox, and the implementer may have written them.
        Access::ReadOnly => return json!({"disableAllHooks": true}),
        Access::Dangerous => return json!({}),
        Access::Full => {}
        Access::Workspace if launch.fallback => {
            let commands = launch.request.checks.iter().flat_map(|check| with_parts(check));
            let rules = commands.map(|command| format!("Bash({})", escaped(command)));
            settings["permissions"]["allow"] = rules.collect();
        }
        Access::Workspace => {
            let caches: Vec<_> = launch.needs.folders.iter().map(|cache| cache.to_string_lossy()).collect();
            settings["sandbox"] = json!({
                "enabled": true,
                "autoAllowBashIfSandboxed": true,
                "allowUnsandboxedCommands": false,
                "failIfUnavailable": true,
                "filesystem": {"allowWrite": caches, "denyWrite": sealed},
            });
            if launch.config.network {
                settings["sandbox"]["network"] = json!({"allowedDomains": ["*"]});
            }
        }
    }
    settings
}

/// A command and, if it is a pipeline or a list, the commands in it, which are judged one by one.
fn with_parts(command: &str) -> Vec<&str> {
    let parts = shell::commands(command).into_iter().map(|part| part.text).filter(|part| *part != command);
    std::iter::once(command).chain(parts).collect()
}

/// Text inside a permission rule. A `*` stays a wildcard, since an escaped one matches nothing.
fn escaped(text: &str) -> String {
    ['\\', '(', ')'].iter().fold(text.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")))
}

fn category(event: &Value) -> Option<Cause> {
    CATEGORIES.iter().find(|(name, _)| event["error"] == *name).map(|(_, cause)| *cause)
}

fn read_assistant(event: &Value, stream: &mut Stream) {
    let message = &event["message"];
    if event["error"].is_string() {
        let mut fault = Fault::from_error(message["content"][0]["text"].text(), None);
        if !matches!(fault.cause, Cause::Limit(_) | Cause::Refused) {
            fault.cause = category(event).unwrap_or(fault.cause);
        }
        return stream.stumble(fault);
    }
    // A call that is cut short has no result, so its tokens are counted as they come. Each block
    // of one reply repeats the reply's count.
    if stream.is_new_reply(message["id"].text()) {
        let kinds =
            ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
        stream.spend(message["usage"].sum(&kinds), None);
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
    let kinds = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"];
    let models = event["modelUsage"].as_object().into_iter().flat_map(|models| models.values());
    let tokens = models.map(|model| model.sum(&kinds)).reduce(u64::saturating_add);
    let own_tokens = || event["usage"].sum(&["input_tokens", "cache_read_input_tokens", "output_tokens"]);
    stream.usage =
        Usage { tokens: tokens.unwrap_or_else(own_tokens), cost_usd: event["total_cost_usd"].as_f64() };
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
    let errors = errors.iter().map(Value::text).collect::<Vec<_>>().join("; ");
    stream.end(Err(match errors.as_str() {
        "" if result.is_empty() => Fault::new(Cause::Other, event["subtype"].text()),
        "" => Fault::from_error(result, event["api_error_status"].as_u64()),
        _ if errors.starts_with("Sandbox required but unavailable") => Fault::from_start_up(&errors),
        // These can quote the model, so they are not searched for causes.
        _ => Fault::new(Cause::Other, &errors),
    }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::cli::sample;
    use crate::agent::{Config, Program, Request};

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
        assert!(line(Access::ReadOnly).contains(&format!("--add-dir {} ", root.path().display())));
        assert!(!line(Access::Workspace).contains("--add-dir"));
    }

    #[test]
    fn each_access_has_its_flags_and_settings() {
        let config = Config { network: true, ..sample::config(Program::Auto) };
        let checks = ["ls *.rs".to_owned()];
        let sealed = ["/".into(), "/no/such/path".into()];
        let request =
            Request { checks: &checks, sealed: &sealed, ..sample::request(Path::new("/"), Path::new("log")) };
        for (access, fallback, present, absent) in [
            (Access::ReadOnly, false, r#"--tools Read,Grep,Glob "disableAllHooks":true"#, "Bash acceptEdits"),
            (
                Access::Workspace,
                false,
                r#""failIfUnavailable":true "denyWrite":["/"] "allowedDomains""#,
                "danger",
            ),
            (Access::Workspace, true, r#"acceptEdits "allow":["Bash(ls *.rs)"]"#, "--allowedTools sandbox"),
            (Access::Full, true, "--allowedTools", "sandbox danger"),
            (Access::Dangerous, false, "--dangerously-skip-permissions", "sandbox deny"),
        ] {
            let launch = Launch { fallback, ..sample::launch(&config, &request, access) };
            let line = Claude.arguments(&launch).join(" ");
            assert!(present.split(' ').all(|word| line.contains(word)), "{line}");
            assert!(!absent.split(' ').any(|word| line.contains(word)), "{line}");
        }
    }
}
