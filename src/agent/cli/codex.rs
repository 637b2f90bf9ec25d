//! OpenAI's Codex, as `codex exec --json`.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Access, Cli, Confinement, Facts, Fallback, Fields, Launch, Output, words};
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::base::text;
use crate::process::toolchains::Needs;
use crate::process::{self, Child, Ending};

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
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("exec --json");
        args.extend(words(match launch.access {
            Access::ReadOnly => "--sandbox read-only -c approval_policy=never",
            Access::Workspace if launch.fallback => "--sandbox workspace-write -c approval_policy=never",
            Access::Workspace => "--full-auto",
            Access::Full => "--sandbox danger-full-access -c approval_policy=never",
            Access::Dangerous => "--dangerously-bypass-approvals-and-sandbox",
        }));
        if launch.access == Access::Workspace && launch.config.network {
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
        // With `=`, because the flag would otherwise take every word after it.
        args.extend(launch.request.images.iter().map(|image| format!("--image={}", image.display())));
        if let Some(schema) = launch.schema {
            args.extend(["--output-schema".into(), schema.file.display().to_string()]);
        }
        args.extend(launch.choices("--model"));
        args.push("-".into());
        args
    }

    /// The variables are among its arguments. In its own environment, the project's programs could be started
    /// outside the sandbox.
    fn environment(&self, _launch: &Launch, child: Child) -> Result<Child> {
        Ok(child)
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        match event["type"].text() {
            "item.started" => read_started(&event["item"], stream),
            "item.completed" => read_completed(&event["item"], stream),
            "turn.completed" => {
                stream.spend(event["usage"].sum(&["input_tokens", "output_tokens"]), None);
                stream.end(Ok(()));
            }
            "turn.failed" => stream.end(Err(Fault::from_error(event["error"]["message"].text(), None))),
            "error" => {
                let message = event["message"].text();
                let fault = Fault::from_error(message, None);
                // Other refusals, such as a 403 on its WebSocket, it can still get around.
                if fault.cause == Cause::Login && message.contains("401") {
                    // Without the `Reconnecting... 1/5 (…)` around it.
                    let reason = message.strip_suffix(')').and_then(|rest| rest.split_once(" ("));
                    stream.abandon(reason.map_or(fault, |(_, reason)| Fault::new(Cause::Login, reason)));
                } else {
                    stream.stumble(fault);
                }
            }
            _ => {}
        }
    }

    /// A line on stderr is the only sign that it gives of a blocked edit.
    fn read_stderr(&self, line: &str, stream: &mut Stream) {
        if let Some((_, reason)) = line.split_once("error=patch rejected") {
            stream.deny("", &format!("patch rejected{reason}"));
        }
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
    let provider = || {
        let home = std::env::var_os("CODEX_HOME").map(Into::into);
        let home = home.or_else(|| Some(std::env::home_dir()?.join(".codex")))?;
        let config: toml::Table = std::fs::read_to_string(home.join("config.toml")).ok()?.parse().ok()?;
        config.get("model_provider")?.as_str().map(str::to_owned)
    };
    provider().is_some_and(|name| name != "openai")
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
    use crate::agent::{Config, Program};

    #[test]
    fn each_access_has_its_flags() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join(".git")).unwrap();
        let config = Config { network: true, args: words("--oss"), ..sample::config(Program::Auto) };
        let request = sample::request(folder.path(), Path::new("log"));
        let online = "-c sandbox_workspace_write.network_access=true";
        for (access, fallback, flags) in [
            (Access::ReadOnly, false, "--sandbox read-only -c approval_policy=never".to_owned()),
            (Access::Workspace, false, format!("--full-auto {online}")),
            (Access::Workspace, true, format!("--sandbox workspace-write -c approval_policy=never {online}")),
            (Access::Full, true, "--sandbox danger-full-access -c approval_policy=never".to_owned()),
            (Access::Dangerous, true, "--dangerously-bypass-approvals-and-sandbox".to_owned()),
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
        let args = Codex.arguments(&sample::launch(&config, &request, Access::ReadOnly));
        assert!(args.contains(&"--skip-git-repo-check".into()));
    }
}
