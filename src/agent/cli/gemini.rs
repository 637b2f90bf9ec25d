//! Google's Gemini CLI, as `gemini --output-format stream-json`.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::Value;
use walkdir::WalkDir;

use super::{Cli, Fields, Launch, Permission, words};
use crate::agent::facts::{Confinement, Facts, Output};
use crate::agent::fault::Fault;
use crate::agent::stream::Stream;
use crate::agent::{AgentRequest, Usage};

/// Matches an `@` and the word after it, which Gemini would take for the name of a file.
static MENTION: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(\\?)@([^\s,;!?()\[\]{}"'`]+)"#).ok());

pub struct Gemini;

impl Cli for Gemini {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "gemini",
            package: "@google/gemini-cli",
            login: "run `gemini` once to log in, or set GEMINI_API_KEY to a valid key",
            billed_key: None,
            confinement: Confinement::None,
            output: Output::Events,
            reports_cost: false,
            caches_by_conversation: false,
            takes_effort: false,
            reports_windows: false,
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("--output-format stream-json --skip-trust --approval-mode");
        // With nobody to ask, `default` withholds every tool that needs approval.
        args.push(if launch.access == Permission::ReadOnly { "default" } else { "yolo" }.into());
        args.extend(launch.image_folders().iter().map(|folder| format!("--include-directories={folder}")));
        args.extend(launch.choices("--model"));
        args
    }

    /// If any `@word` in a prompt is part of a file's name, Gemini attaches that file and puts a space before every
    /// `@`. A backslash prevents that but stays in the text, so only the words that match a file get one.
    fn prompt<'a>(&self, request: &AgentRequest<'a>) -> Cow<'a, str> {
        let Some(mention) = MENTION.as_ref().filter(|mention| mention.is_match(request.prompt)) else {
            return request.prompt.into();
        };
        let paths = paths_in(request.dir);
        mention.replace_all(request.prompt, |found: &Captures| {
            let name = found[2].split([':', '#']).next().unwrap_or_default().trim_end_matches('.');
            let is_file = request.dir.join(name).exists() || paths.contains(&name.to_lowercase());
            if is_file { format!("\\@{}", &found[2]) } else { found[0].to_owned() }
        })
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        match event["type"].text() {
            "message" if event["role"] == "assistant" => stream.add_to_message(event["content"].text()),
            "tool_use" => {
                // What the agent said before a tool call is not its final message.
                stream.set_message("");
                stream.use_tool(event["tool_name"].text(), &event["parameters"]);
            }
            "tool_result"
                if matches!(event["error"]["type"].text(), "tool_not_registered" | "policy_violation") =>
            {
                stream.deny("", event["error"]["message"].text());
            }
            "error" => stream.stumble(Fault::from_error(event["message"].text(), None)),
            "result" => {
                let [tokens, cached_tokens, output_tokens] =
                    ["total_tokens", "cached", "output_tokens"].map(|kind| event["stats"].sum(&[kind]));
                stream.spend(Usage { tokens, cached_tokens, output_tokens, cost_usd: None });
                stream.end(match event["status"].text() {
                    "success" => Ok(()),
                    _ => Err(Fault::from_error(event["error"]["message"].text(), None)),
                });
            }
            _ => {}
        }
    }
}

/// The paths among which Gemini looks for an `@word`, one to a line and in lower case.
fn paths_in(dir: &Path) -> String {
    let is_searched =
        |name: &std::ffi::OsStr| ![".git", ".ralph", "node_modules"].iter().any(|skip| name == *skip);
    let entries =
        WalkDir::new(dir).min_depth(1).into_iter().filter_entry(|entry| is_searched(entry.file_name()));
    entries
        .flatten()
        .filter_map(|entry| Some(entry.path().strip_prefix(dir).ok()?.to_str()?.to_lowercase()))
        .join("\n")
}
