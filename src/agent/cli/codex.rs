//! OpenAI's Codex, as `codex exec --json`.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cli, Extra, Fallback, Fields, Launch, Permission, codex_threads, trust, words};
use crate::agent::facts::{Confinement, Facts, Output};
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::agent::{AgentRequest, Role, Usage, Window};
use crate::base::text;
use crate::process::{self, Child, Ending};
use crate::sandbox::Needs;

/// The settings for tools that wait for a person, or for later.
const USELESS_TOOLS: [&str; 3] =
    ["features.goals", "features.sleep_tool", "tools.experimental_request_user_input.enabled"];
/// The settings for features that a reviewer has no use for. Codex's memories could hold what an implementer has said.
const USELESS_TO_REVIEW: [&str; 4] =
    ["agents.enabled", "skills.include_instructions", "include_environment_context", "features.memories"];

pub struct Codex;

impl Cli for Codex {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "codex",
            package: "@openai/codex",
            login: "run `codex login`, or set CODEX_API_KEY to a valid key",
            billed_key: Some("CODEX_API_KEY"),
            confinement: Confinement::Sandbox,
            output: Output::Events,
            reports_cost: false,
            caches_by_conversation: true,
            takes_effort: true,
            reports_windows: true,
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("exec --json");
        args.extend(words(match launch.access {
            Permission::ReadOnly => "--sandbox read-only -c approval_policy=never",
            Permission::Workspace if launch.fallback => "--sandbox workspace-write -c approval_policy=never",
            Permission::Workspace => "--full-auto",
            Permission::Full => "--sandbox danger-full-access -c approval_policy=never",
            Permission::Dangerous => "--dangerously-bypass-approvals-and-sandbox",
        }));
        if launch.access == Permission::Workspace && launch.config.network {
            args.extend(words("-c sandbox_workspace_write.network_access=true"));
        }
        args.extend(
            launch.needs.folders.iter().flat_map(|cache| ["--add-dir".into(), cache.display().to_string()]),
        );
        // A login shell reads the system's profile, which may replace PATH.
        args.extend(words("-c allow_login_shell=false"));
        for (name, value) in &launch.needs.variables {
            args.extend(["-c".into(), format!("shell_environment_policy.set.{name}={}", json!(value))]);
        }
        let request = launch.request;
        let trusted = request.relocation.and_then(|relocation| trust::for_codex(relocation, request.dir));
        args.extend(trusted.into_iter().flat_map(|setting| ["-c".into(), setting]));
        if launch.repository().is_none() {
            args.push("--skip-git-repo-check".into());
        }
        if let Some((program, server_args)) = launch.browser_server() {
            let settings = [
                ("command", json!(program)),
                ("args", json!(server_args)),
                ("default_tools_approval_mode", json!("approve")),
                ("startup_timeout_sec", json!(120)),
                ("required", json!(true)),
            ];
            for (key, value) in settings {
                args.extend(["-c".into(), format!("mcp_servers.playwright.{key}={value}")]);
            }
        }
        // The path is joined with `=`, because `--image` would otherwise take every word after it.
        args.extend(launch.request.images.iter().map(|image| format!("--image={}", image.display())));
        if let Some(schema) = launch.schema {
            args.extend(["--output-schema".into(), schema.file.display().to_string()]);
        }
        args.extend(launch.choices("--model"));
        // The options must come before `resume`, because that subcommand accepts few of them itself.
        args.extend(launch.continues.into_iter().flat_map(|id| ["resume".into(), id.into()]));
        args.push("-".into());
        args
    }

    fn extras(&self, launch: &Launch) -> Vec<Extra> {
        let set = |key: &str, value: Value| Extra::new(key, ["-c", &format!("{key}={value}")]);
        let mut unwanted = USELESS_TOOLS.to_vec();
        let mut extras = Vec::new();
        if launch.request.role == Role::Review {
            unwanted.extend(USELESS_TO_REVIEW);
            unwanted.extend(launch.request.images.is_empty().then_some("features.view_image"));
            // Codex's own system prompt is about writing code, and is ten times as long as the reviewer's rules.
            if let Some(rules) = launch.rules.filter(|_| !launch.user_sets("instructions_file")) {
                let file = set("model_instructions_file", json!(rules.to_string_lossy()));
                extras.push(Extra { carries_rules: true, ..file });
            }
        }
        extras.extend(unwanted.into_iter().map(|key| set(key, json!(false))));
        let effort =
            |level| Extra { name: format!("effort={level}"), ..set("model_reasoning_effort", json!(level)) };
        extras.extend(launch.effort().map(effort));
        extras
    }

    /// Sets nothing, because the variables are passed as arguments. If they were in Codex's own environment, it could
    /// start the project's programs outside the sandbox.
    fn environment(&self, _launch: &Launch, child: Child) -> Result<Child> {
        Ok(child)
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        match event["type"].text() {
            "thread.started" => {
                let id = event["thread_id"].text();
                if stream.conversation.replace(id.to_owned()).is_some_and(|wanted| wanted != id) {
                    stream.abandon(Fault::new(Cause::Other, "it has started another thread"));
                }
            }
            "item.started" => read_started(&event["item"], stream),
            "item.completed" => read_completed(&event["item"], stream),
            "turn.completed" => {
                let [input, cached, output] = ["input_tokens", "cached_input_tokens", "output_tokens"]
                    .map(|kind| event["usage"].sum(&[kind]));
                stream.spent.total = Some(Usage::of(input.saturating_sub(cached), cached, output));
                stream.end(Ok(()));
            }
            "turn.failed" => stream.end(Err(Fault::from_error(event["error"]["message"].text(), None))),
            "error" => {
                let message = event["message"].text();
                let fault = Fault::from_error(message, None);
                // Only a 401 is final. Codex can still get around other refusals, such as a 403 on its WebSocket.
                if fault.cause == Cause::Login && message.contains("401") {
                    // The reason is taken out of the `Reconnecting... 1/5 (…)` around it.
                    let reason = message.strip_suffix(')').and_then(|rest| rest.split_once(" ("));
                    stream.abandon(reason.map_or(fault, |(_, reason)| Fault::new(Cause::Login, reason)));
                } else {
                    stream.stumble(fault);
                }
            }
            _ => {}
        }
    }

    /// A line on stderr is the only sign that Codex gives of a blocked edit.
    fn read_stderr(&self, line: &str, stream: &mut Stream) {
        if let Some((_, reason)) = line.split_once("error=patch rejected") {
            stream.deny("", &format!("patch rejected{reason}"));
        }
    }

    fn branch(&self, program: &Path, launch: &Launch, seed: &str) -> Option<String> {
        // Given no prompt, `fork` makes the thread and calls no model. It refuses the options that are about a turn, so
        // the images and the schema are left out.
        let request = &AgentRequest { images: &[], ..launch.request.clone() };
        let mut args = self.arguments(&Launch { request, schema: None, continues: None, ..launch.clone() });
        args.pop();
        let (_, output) =
            Child::new(program).args(args).args(["fork", seed]).dir(request.dir).probe().ok()?;
        let mut events = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let thread = events.find_map(|event| Some(event["thread_id"].as_str()?.to_owned()))?;
        codex_threads::join_session(&thread, seed).map(|()| thread)
    }

    fn windows_after(&self, conversation: &str) -> Vec<Window> {
        let limits = codex_threads::last_limits(conversation).unwrap_or_default();
        let window = |it: &Value| Window::new(it["used_percent"].as_f64(), it["resets_at"].as_i64());
        ["primary", "secondary"].iter().filter_map(|name| window(&limits[name])).collect()
    }

    fn fallback_for(&self, fault: &Fault) -> Option<Fallback> {
        (fault.cause == Cause::FullAutoRejected).then_some(Fallback::Equivalent)
    }

    fn sandbox_fault(&self, program: &Path) -> Option<String> {
        process::which("git")?;
        match Child::new(program).args(["sandbox", "--", "git", "--version"]).probe().ok()? {
            // 2 is a usage error: older versions spell this command differently.
            (Ending::Exited(code), output) if code != 0 && code != 2 => {
                Some(format!("exit {code}: {}", text::one_line(&text::safe_tail(&output, 300), 300)))
            }
            _ => None,
        }
    }

    fn sandbox_command(&self, program: &Path, needs: &Needs, is_online: bool) -> Option<Child> {
        let folders: Vec<_> = needs.folders.iter().map(|folder| folder.to_string_lossy()).collect();
        let settings = [
            "sandbox_mode=workspace-write".to_owned(),
            format!("sandbox_workspace_write.network_access={is_online}"),
            format!("sandbox_workspace_write.writable_roots={}", json!(folders)),
        ];
        let child =
            Child::new(program).args(["sandbox"]).args(settings.iter().flat_map(|value| ["-c", value]));
        let variables = needs.variables.iter().map(|(name, value)| format!("{name}={value}"));
        Some(child.args(["--", "env"]).args(variables))
    }

    fn is_logged_in(&self, program: &Path) -> Option<bool> {
        // `login status` knows of neither this key nor a custom provider, though `exec` uses both.
        if std::env::var_os("CODEX_API_KEY").is_some_and(|key| !key.is_empty()) || has_custom_provider() {
            return Some(true);
        }
        Some(Child::new(program).args(["login", "status"]).probe().ok()?.0 == Ending::Exited(0))
    }
}

fn has_custom_provider() -> bool {
    let provider = trust::codex_config().and_then(|mut config| config.remove("model_provider"));
    provider.is_some_and(|name| name.as_str() != Some("openai"))
}

fn read_started(item: &Value, stream: &mut Stream) {
    match item["type"].text() {
        "command_execution" => stream.act("$", &unwrapped(item["command"].text())),
        "mcp_tool_call" => stream.act(item["server"].text(), item["tool"].text()),
        "web_search" => stream.act("search", item["query"].text()),
        // Nothing of a sub-agent's work is printed.
        "collab_tool_call" if item["tool"].text().starts_with("wait") => stream.wait_for("a sub-agent"),
        _ => {}
    }
}

fn read_completed(item: &Value, stream: &mut Stream) {
    match item["type"].text() {
        "agent_message" => stream.say(item["text"].text()),
        "collab_tool_call" => stream.act("", ""),
        "reasoning" => stream.act("", item["text"].text()),
        "file_change" => {
            for change in item["changes"].list() {
                stream.act(if change["kind"] == "delete" { "delete" } else { "edit" }, change["path"].text());
            }
        }
        "command_execution" if item["status"] == "declined" => {
            stream.deny("$", &unwrapped(item["command"].text()));
        }
        "mcp_tool_call" if item["error"]["message"].text().contains("approval") => {
            stream.deny(item["server"].text(), item["tool"].text());
        }
        _ => {}
    }
}

/// The script inside `bash -lc '…'`.
fn unwrapped(command: &str) -> String {
    match shell_words::split(command).as_deref() {
        Ok([_, flag, script]) if flag == "-lc" || flag == "-c" => script.clone(),
        _ => command.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::cli::sample;
    use crate::agent::{AgentConfig, Program};

    #[test]
    fn each_access_has_its_flags() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join(".git")).unwrap();
        let config = AgentConfig { network: true, args: words("--oss"), ..sample::config(Program::Auto) };
        let request = sample::request(folder.path(), Path::new("log"));
        let online = "-c sandbox_workspace_write.network_access=true";
        for (access, fallback, flags) in [
            (Permission::ReadOnly, false, "--sandbox read-only -c approval_policy=never".to_owned()),
            (Permission::Workspace, false, format!("--full-auto {online}")),
            (
                Permission::Workspace,
                true,
                format!("--sandbox workspace-write -c approval_policy=never {online}"),
            ),
            (Permission::Full, true, "--sandbox danger-full-access -c approval_policy=never".to_owned()),
            (Permission::Dangerous, true, "--dangerously-bypass-approvals-and-sandbox".to_owned()),
        ] {
            let model = Some("m");
            let needs = &Needs { folders: vec!["/cache".into()], variables: vec![("PATH", "/a b".into())] };
            let granted =
                r#"--add-dir /cache -c allow_login_shell=false -c shell_environment_policy.set.PATH="/a b""#;
            let launch = Launch { fallback, model, needs, ..sample::launch(&config, &request, access) };
            assert_eq!(
                Codex.arguments(&launch).join(" "),
                format!("exec --json {flags} {granted} --model m --oss -")
            );
        }
    }

    #[test]
    fn outside_git_the_repository_check_is_skipped() {
        let config = sample::config(Program::Auto);
        let request = sample::request(Path::new("/"), Path::new("log"));
        let args = Codex.arguments(&sample::launch(&config, &request, Permission::ReadOnly));
        assert!(args.contains(&"--skip-git-repo-check".into()));
    }
}
