//! Google's Gemini CLI, as `gemini --output-format stream-json`.

use serde_json::Value;

use super::{Access, Cli, Confinement, Facts, Fields, Launch, Output, words};
use crate::agent::fault::Fault;
use crate::agent::stream::Stream;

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
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let mut args = words("--output-format stream-json --skip-trust --approval-mode");
        // With nobody to ask, `default` withholds every tool that needs approval.
        args.push(if launch.access == Access::ReadOnly { "default" } else { "yolo" }.into());
        args.extend(launch.image_folders().iter().map(|folder| format!("--include-directories={folder}")));
        args.extend(launch.choices("--model"));
        args
    }

    fn read(&self, event: &Value, stream: &mut Stream) {
        match event["type"].text() {
            "message" if event["role"] == "assistant" => stream.add_to_message(event["content"].text()),
            "tool_use" => {
                // What it said before a tool call is not its final message.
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
                stream.spend(event["stats"].sum(&["total_tokens"]), None);
                stream.end(match event["status"].text() {
                    "success" => Ok(()),
                    _ => Err(Fault::from_error(event["error"]["message"].text(), None)),
                });
            }
            _ => {}
        }
    }
}
