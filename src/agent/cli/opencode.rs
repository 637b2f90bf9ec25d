//! opencode, as `opencode run --format json`.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cli, Fields, Launch, Permission, words};
use crate::agent::Usage;
use crate::agent::facts::{Confinement, Facts, Output};
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::process::Child;

pub struct Opencode;

impl Cli for Opencode {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "opencode",
            package: "opencode-ai",
            login: "run `opencode auth login`, or set the provider's API key",
            billed_key: None,
            confinement: Confinement::None,
            output: Output::OpenEndedEvents,
            reports_cost: true,
            caches_by_conversation: false,
            takes_effort: false,
            reports_windows: false,
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("run --pure --format json --auto --print-logs --log-level ERROR");
        args.extend(launch.request.images.iter().map(|image| format!("--file={}", image.display())));
        args.extend(launch.choices("--model"));
        args
    }

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        // opencode takes its project from PWD, which would otherwise still be ralph-flow's folder.
        let child = child.env("PWD", launch.request.dir).envs(&launch.needs.variables);
        Ok(match launch.access {
            Permission::ReadOnly => {
                child.env("OPENCODE_PERMISSION", json!({"edit": "deny", "bash": "deny"}).to_string())
            }
            _ => child,
        })
    }

    /// opencode waits out a limit or an outage for as long as the provider says, and gives the reason only in its log.
    fn read_stderr(&self, line: &str, stream: &mut Stream) {
        let Some((fields, error)) = line.split_once(" error.error=") else { return };
        // Errors of the small model are ignored, because it only gives the session a title.
        if fields.contains(r#"message="stream error""#) && !fields.contains("small=true") {
            match Fault::from_error(error.trim().trim_matches('"'), None) {
                fault if matches!(fault.cause, Cause::Limit(_)) => stream.abandon(fault),
                fault => stream.stumble(fault),
            }
        }
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        let part = &event["part"];
        match event["type"].text() {
            "text" => stream.say(part["text"].text()),
            "tool_use" if part["tool"] == "invalid" => stream.deny("", part["state"]["input"]["tool"].text()),
            "tool_use" => stream.use_tool(part["tool"].text(), &part["state"]["input"]),
            "step_finish" => {
                let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
                let uncached = tokens.sum(&["input"]).saturating_add(cache.sum(&["write"]));
                let usage = Usage::of(uncached, cache.sum(&["read"]), tokens.sum(&["output", "reasoning"]));
                stream.spend(Usage { cost_usd: part["cost"].as_f64(), ..usage });
                if part["reason"] != "tool-calls" {
                    stream.end(Ok(()));
                }
            }
            "error" => stream.end(Err(fault(&event["error"]))),
            _ => {}
        }
    }
}

fn fault(error: &Value) -> Fault {
    let name = error["name"].text();
    let data = &error["data"];
    let message = data["message"].as_str().unwrap_or(name);
    match name {
        "ProviderAuthError" => Fault::new(Cause::Login, message),
        // opencode's own "unexpected server error" is no outage. The real cause is in the log on stderr.
        "UnknownError" if data["ref"].is_string() => Fault::new(Cause::SeeStderr, message),
        _ => Fault::from_error(message, data["statusCode"].as_u64()),
    }
}
