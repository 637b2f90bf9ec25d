//! Any agent that speaks the Agent Client Protocol: JSON-RPC on its stdin and stdout, one message to a line.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Sender};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::custom::Custom;
use super::{Access, Cli, Confinement, Facts, Fields, Launch, Output};
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::base::text;
use crate::process::{Child, Ending, Transcript};

/// In the draft of version 2, the reply to a prompt no longer ends the turn.
const VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;
const METHOD_NOT_FOUND: i64 = -32601;
/// The kinds of tool call that a reviewer or a planner is allowed.
const READING: [&str; 3] = ["read", "search", "think"];

/// It is started just as a custom command is.
pub struct Acp(pub Custom);

impl Cli for Acp {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "ACP agent",
            package: "",
            login: "log in with the agent's own command, or give it a valid key",
            billed_key: None,
            confinement: Confinement::None,
            output: Output::Conversation,
            reports_cost: false,
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        self.0.arguments(launch)
    }

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        self.0.environment(launch, child)
    }

    fn run(
        &self,
        child: Child,
        launch: &Launch,
        stream: &mut Stream,
        log: &mut Transcript,
    ) -> io::Result<Ending> {
        let (outbox, lines) = mpsc::channel();
        let mut client = Client::start(launch, outbox);
        let ending = child.exchange(lines, &mut |line| {
            log.push(line.text);
            if !line.is_stderr
                && let Ok(message) = serde_json::from_str(line.text)
            {
                client.read(&message, stream);
            }
            stream.hear(&line)
        })?;
        // The turn has ended with its reply, however the agent takes the closing of its stdin.
        Ok(if client.outbox.is_none() && matches!(ending, Ending::Exited(_)) {
            Ending::Exited(0)
        } else {
            ending
        })
    }
}

/// Our side of one session with one prompt.
struct Client<'a> {
    launch: &'a Launch<'a>,
    /// Dropping it closes the agent's stdin, which ends the agent.
    outbox: Option<Sender<String>>,
    /// The id and the method of the request that has yet to be answered.
    asked: (u64, &'static str),
    to_ask: VecDeque<(&'static str, Value)>,
    takes_images: bool,
    /// A request for permission need not repeat what was said of the call.
    last_call: Value,
}

impl<'a> Client<'a> {
    fn start(launch: &'a Launch<'a>, outbox: Sender<String>) -> Self {
        let us = json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")});
        let to_ask = VecDeque::from([
            ("initialize", json!({"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": us})),
            ("session/new", json!({"cwd": launch.request.dir.to_string_lossy(), "mcpServers": []})),
        ]);
        let mut client = Self {
            launch,
            outbox: Some(outbox),
            asked: (0, ""),
            to_ask,
            takes_images: false,
            last_call: Value::Null,
        };
        client.ask_next();
        client
    }

    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        // An agent that has stopped reading is about to be seen to exit or to time out.
        let _ = self.outbox.as_ref().map(|outbox| outbox.send(format!("{message}\n")));
    }

    fn ask_next(&mut self) {
        if let Some((method, params)) = self.to_ask.pop_front() {
            self.asked = (self.asked.0 + 1, method);
            self.send(json!({"id": self.asked.0, "method": method, "params": params}));
        }
    }

    fn read(&mut self, message: &Value, stream: &mut Stream) {
        let (id, params) = (&message["id"], &message["params"]);
        match message["method"].as_str() {
            _ if self.outbox.is_none() => {}
            Some("session/update") => self.read_update(&params["update"], stream),
            Some("session/request_permission") => {
                let outcome = self.permission(params, stream);
                self.send(json!({"id": id, "result": {"outcome": outcome}}));
            }
            Some(_) if !id.is_null() => {
                self.send(
                    json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}),
                );
            }
            None if *id == self.asked.0 => match self.read_reply(message, stream) {
                Ok(()) if !self.to_ask.is_empty() => self.ask_next(),
                result => {
                    stream.end(result);
                    self.outbox = None;
                }
            },
            _ => {}
        }
    }

    fn read_reply(&mut self, reply: &Value, stream: &mut Stream) -> Result<(), Fault> {
        if !reply["error"].is_null() {
            return Err(fault(&reply["error"]));
        }
        let result = &reply["result"];
        match self.asked.1 {
            "initialize" if result["protocolVersion"] != VERSION => {
                let version = &result["protocolVersion"];
                return Err(Fault::new(Cause::Setup, &format!("it speaks version {version}, not {VERSION}")));
            }
            "initialize" => {
                self.takes_images = result["agentCapabilities"]["promptCapabilities"]["image"] == true
            }
            "session/new" => self.plan_turn(result, stream)?,
            "session/prompt" => {
                let usage = &result["usage"];
                let parts =
                    usage.sum(&["inputTokens", "cachedReadTokens", "cachedWriteTokens", "outputTokens"]);
                stream.spend(usage["totalTokens"].as_u64().unwrap_or(parts), None);
                if result["stopReason"] != "end_turn" {
                    let reason = result["stopReason"].text().replace('_', " ");
                    return Err(Fault::new(Cause::Other, &format!("it stopped early: {reason}")));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Lines up the settings of a new session, and then its prompt.
    fn plan_turn(&mut self, session: &Value, stream: &mut Stream) -> Result<(), Fault> {
        let id = &session["sessionId"];
        let setting = |category: &str| {
            session["configOptions"]
                .list()
                .iter()
                .find(|it| it["category"] == category || it["id"] == category)
        };
        let mut choose = |setting: &Value, value: &str| {
            let params = json!({"sessionId": id, "configId": setting["id"], "value": value});
            self.to_ask
                .extend((setting["currentValue"] != value).then_some(("session/set_config_option", params)));
        };
        match (self.launch.model, setting("model")) {
            (Some(model), Some(models)) if offers(models, model) => choose(models, model),
            // Left to itself, opencode would send the prompt to a model of its own choosing.
            (Some(model), Some(_)) => {
                return Err(Fault::new(Cause::Model, &format!("it does not offer `{model}`")));
            }
            (Some(model), None) => stream.warn(format!(
                "the ACP agent lists no models, so only RALPH_MODEL tells it to use `{model}`"
            )),
            (None, _) => {}
        }
        // Some agents never ask for permission, but have a mode in which they can't write.
        let modes = setting("mode").filter(|modes| offers(modes, "read-only"));
        if let Some(modes) = modes.filter(|_| self.launch.access == Access::ReadOnly) {
            choose(modes, "read-only");
        }

        let request = self.launch.request;
        let images = request.images.iter().filter(|_| self.takes_images).flat_map(std::fs::read);
        let mut blocks = vec![json!({"type": "text", "text": request.prompt})];
        blocks.extend(images.map(
            |png| json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(png)}),
        ));
        self.to_ask.push_back(("session/prompt", json!({"sessionId": id, "prompt": blocks})));
        Ok(())
    }

    fn read_update(&mut self, update: &Value, stream: &mut Stream) {
        match update["sessionUpdate"].text() {
            "agent_message_chunk" => stream.add_to_message(update["content"]["text"].text()),
            "tool_call" => {
                // What it said before a tool call is not its final message.
                stream.set_message("");
                stream.act("", update["title"].text());
                self.last_call = update.clone();
            }
            // The cost is a running total.
            "usage_update" if update["cost"]["currency"] == "USD" => {
                stream.usage.cost_usd = update["cost"]["amount"].as_f64();
            }
            _ => {}
        }
    }

    fn permission(&self, params: &Value, stream: &mut Stream) -> Value {
        let call = &params["toolCall"];
        let earlier = Some(&self.last_call).filter(|last| last["toolCallId"] == call["toolCallId"]);
        let said = |key: &str| call[key].as_str().or_else(|| earlier?[key].as_str()).unwrap_or_default();
        // An answer for always could be stored, and so outlast this call.
        let wanted = if self.launch.access != Access::ReadOnly || READING.contains(&said("kind")) {
            ["allow_once", "allow_always"].as_slice()
        } else {
            stream.deny(said("kind"), said("title"));
            &["reject_once"]
        };
        match wanted.iter().find_map(|kind| params["options"].list().iter().find(|it| it["kind"] == *kind)) {
            Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
            None => json!({"outcome": "cancelled"}),
        }
    }
}

/// A setting's options may come in groups.
fn offers(setting: &Value, value: &str) -> bool {
    setting["options"].list().iter().any(|option| option["value"] == value || offers(option, value))
}

/// The protocol has a code for a missing login and for nothing else, so the agent's own words must do.
fn fault(error: &Value) -> Fault {
    let data = &error["data"];
    let details = data["message"].as_str().or(data["details"].as_str()).or(data.as_str()).unwrap_or_default();
    // These are the words for any error at all, and would read as an outage.
    let said = format!("{} {details}", error["message"].text());
    let message = Some(said.trim_start_matches("Internal error").trim_start_matches([':', ' ']));
    let message = message.filter(|rest| !rest.is_empty());
    let kind = format!("{}{}", data["errorKind"].text(), data["errorName"].text());
    match message {
        _ if error["code"] == AUTHENTICATION_REQUIRED || kind.to_lowercase().contains("auth") => {
            Fault::new(Cause::Login, message.unwrap_or(&kind))
        }
        Some(message) => Fault::from_error(message, None),
        None => Fault::new(Cause::Other, text::head(&error.to_string(), 400)),
    }
}
