//! Our side of one session of the Agent Client Protocol, with one prompt.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::Sender;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    ContentBlock, ContentChunk, Error, ErrorCode, ImageContent, Implementation, InitializeRequest,
    InitializeResponse, MessageId, NewSessionRequest, NewSessionResponse, PermissionOptionKind,
    PromptRequest, PromptResponse, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome, SessionConfigKind, SessionConfigOption,
    SessionConfigOptionCategory, SessionConfigSelectOptions, SessionConfigValueId, SessionNotification,
    SessionUpdate, SetSessionConfigOptionRequest, SetSessionModeRequest, StopReason, TextContent, ToolCallId,
    ToolCallStatus, ToolCallUpdate, ToolKind,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Fields, Launch, Permission};
use crate::agent::Usage;
use crate::agent::fault::{Cause, Fault};
use crate::agent::stream::Stream;
use crate::base::text;

/// The client speaks version 1, because in the draft of version 2 the reply to a prompt does not end the turn.
const VERSION: ProtocolVersion = ProtocolVersion::V1;
/// These two codes are not yet a stable part of the protocol.
const QUOTA_EXCEEDED: i32 = -32003;
const OVERLOADED: i32 = -32004;
/// The kinds of tool call that a reviewer or a planner is allowed.
const READING: [ToolKind; 3] = [ToolKind::Read, ToolKind::Search, ToolKind::Think];
/// The names that agents give to a mode in which they can't write. A planning mode won't do, because it ends in a plan
/// and no answer.
const READ_ONLY: [&str; 4] = ["read-only", "readonly", "read_only", "ask"];
const MOST_OPEN_CALLS: usize = 1000;

pub(super) struct Client<'a> {
    launch: &'a Launch<'a>,
    /// Lines for the agent's stdin. Dropping the sender closes that stdin, which ends the agent.
    outbox: Option<Sender<String>>,
    /// The id and the method of the request that has yet to be answered.
    asked: (u64, &'static str),
    to_ask: VecDeque<(&'static str, Value)>,
    takes_images: bool,
    /// The kind and the title of each unfinished tool call, because a request for permission need not repeat them.
    open_calls: HashMap<ToolCallId, (ToolKind, String)>,
    message_id: Option<MessageId>,
    /// What Codex's adapter has said since it reported an error. The adapter then ends the turn as if all were well.
    error: Option<String>,
}

impl<'a> Client<'a> {
    pub fn start(launch: &'a Launch<'a>, outbox: Sender<String>) -> Self {
        let us = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let folder = launch.request.dir.to_string_lossy().into_owned();
        let mut client = Self {
            launch,
            outbox: Some(outbox),
            asked: (0, ""),
            to_ask: VecDeque::from([
                ("initialize", json!(InitializeRequest::new(VERSION).client_info(us))),
                ("session/new", json!(NewSessionRequest::new(folder))),
            ]),
            takes_images: false,
            open_calls: HashMap::new(),
            message_id: None,
            error: None,
        };
        client.ask_next();
        client
    }

    pub fn has_ended(&self) -> bool {
        self.outbox.is_none()
    }

    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        // A failed send is ignored, because an agent that has stopped reading will soon exit or time out.
        if let Some(outbox) = &self.outbox {
            let _ = outbox.send(format!("{message}\n"));
        }
    }

    fn ask_next(&mut self) {
        if let Some((method, params)) = self.to_ask.pop_front() {
            self.asked = (self.asked.0 + 1, method);
            self.send(json!({"id": self.asked.0, "method": method, "params": params}));
        }
    }

    pub fn read(&mut self, message: &Value, stream: &mut Stream) {
        let (id, params) = (&message["id"], &message["params"]);
        match message["method"].as_str() {
            _ if self.has_ended() => {}
            // An update that can't be parsed is from a later version of the protocol, and is not needed.
            Some("session/update") => {
                if let Ok(SessionNotification { update, .. }) = typed(params) {
                    self.read_update(update, stream);
                }
            }
            Some("session/request_permission") => match typed(params).map(|it| self.permission(it, stream)) {
                Ok(answer) => self.send(json!({"id": id, "result": answer})),
                Err(_) => self.send(json!({"id": id, "error": Error::invalid_params()})),
            },
            Some(_) if !id.is_null() => self.send(json!({"id": id, "error": Error::method_not_found()})),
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
            return Err(fault(typed(&reply["error"])?));
        }
        let result = &reply["result"];
        match self.asked.1 {
            "initialize" => {
                let InitializeResponse { protocol_version, agent_capabilities, .. } = typed(result)?;
                if protocol_version != VERSION {
                    return Err(Fault::new(
                        Cause::Setup,
                        &format!("it speaks version {protocol_version}, not {VERSION}"),
                    ));
                }
                self.takes_images = agent_capabilities.prompt_capabilities.image;
                Ok(())
            }
            "session/new" => self.plan_turn(typed(result)?, stream),
            "session/prompt" => self.end_turn(typed(result)?, stream),
            _ => Ok(()),
        }
    }

    /// Queues the requests that set a new session's model and mode, and then its prompt.
    fn plan_turn(&mut self, session: NewSessionResponse, stream: &mut Stream) -> Result<(), Fault> {
        let (id, options) = (session.session_id, session.config_options.unwrap_or_default());
        let setting = |category: SessionConfigOptionCategory, name: &str| {
            options.iter().find(|it| it.category.as_ref() == Some(&category) || *it.id.0 == *name)
        };
        let mut choose = |setting: &SessionConfigOption, value: SessionConfigValueId| {
            let is_set = matches!(&setting.kind, SessionConfigKind::Select(it) if it.current_value == value);
            let request = SetSessionConfigOptionRequest::new(id.clone(), setting.id.clone(), value);
            if !is_set {
                self.to_ask.push_back(("session/set_config_option", json!(request)));
            }
        };
        match (self.launch.model, setting(SessionConfigOptionCategory::Model, "model")) {
            (Some(model), Some(models)) => {
                // Left to itself, opencode would send the prompt to a model of its own choosing.
                let missing = || Fault::new(Cause::Model, &format!("it does not offer `{model}`"));
                choose(models, offered(models, &[model]).ok_or_else(missing)?);
            }
            (Some(model), None) => stream.warn(format!(
                "the ACP agent lists no models, so only RALPH_MODEL tells it to use `{model}`"
            )),
            (None, _) => {}
        }
        // Some agents never ask for permission, but have a mode in which they can't write.
        if self.launch.access == Permission::ReadOnly {
            let modes = setting(SessionConfigOptionCategory::Mode, "mode");
            if let Some((modes, mode)) = modes.and_then(|modes| Some((modes, offered(modes, &READ_ONLY)?))) {
                choose(modes, mode);
            } else if let Some(modes) = session.modes {
                let named = |name: &&str| {
                    modes.available_modes.iter().find(|mode| mode.id.0.eq_ignore_ascii_case(name))
                };
                let mode = READ_ONLY.iter().find_map(named).filter(|mode| mode.id != modes.current_mode_id);
                let request = mode.map(|mode| SetSessionModeRequest::new(id.clone(), mode.id.clone()));
                self.to_ask.extend(request.map(|request| ("session/set_mode", json!(request))));
            }
        }

        let request = self.launch.request;
        let images = request.images.iter().filter(|_| self.takes_images).flat_map(std::fs::read);
        let images = images
            .map(|png| ContentBlock::Image(ImageContent::new(BASE64_STANDARD.encode(png), "image/png")));
        let blocks = [ContentBlock::Text(TextContent::new(request.prompt))].into_iter().chain(images);
        self.to_ask.push_back(("session/prompt", json!(PromptRequest::new(id, blocks.collect()))));
        Ok(())
    }

    fn end_turn(&mut self, response: PromptResponse, stream: &mut Stream) -> Result<(), Fault> {
        if let Some(usage) = response.usage {
            let uncached = usage.input_tokens.saturating_add(usage.cached_write_tokens.unwrap_or(0));
            let parts = Usage::of(uncached, usage.cached_read_tokens.unwrap_or(0), usage.output_tokens);
            stream.spend(Usage { tokens: usage.total_tokens, ..parts });
        }
        match (self.error.take(), response.stop_reason) {
            // The model was not reached, so this is an outage unless the adapter's words name another cause.
            (Some(words), _) => Err(with_default_cause(Cause::Outage, Fault::from_error(&words, None))),
            (None, StopReason::EndTurn) => Ok(()),
            (None, reason) => Err(Fault::new(
                Cause::Other,
                &format!("it stopped early: {}", json!(reason).text().replace('_', " ")),
            )),
        }
    }

    fn read_update(&mut self, update: SessionUpdate, stream: &mut Stream) {
        match update {
            SessionUpdate::AgentMessageChunk(ContentChunk {
                content: ContentBlock::Text(piece),
                message_id,
                ..
            }) => {
                if let Some(words) = self.error.as_mut().filter(|_| message_id.is_none()) {
                    return words.push_str(text::head(&piece.text, 4000usize.saturating_sub(words.len())));
                }
                if message_id.is_some() && message_id != self.message_id {
                    (self.message_id, self.error) = (message_id, None);
                    stream.set_message("");
                }
                stream.add_to_message(&piece.text);
            }
            SessionUpdate::ToolCall(call) => {
                // What the agent said before a tool call is not its final message.
                stream.set_message("");
                stream.act("", &call.title);
                self.error = None;
                self.note_call(&call.into());
            }
            SessionUpdate::ToolCallUpdate(call) => self.note_call(&call),
            SessionUpdate::SessionInfoUpdate(info)
                if json!(info.meta)["codex"]["threadStatus"]["type"] == "systemError" =>
            {
                self.error.get_or_insert_default();
            }
            // The cost is a running total.
            SessionUpdate::UsageUpdate(usage) => {
                if let Some(cost) = usage.cost.filter(|cost| cost.currency == "USD") {
                    stream.spent.seen.cost_usd = Some(cost.amount);
                }
            }
            _ => {}
        }
    }

    fn note_call(&mut self, ToolCallUpdate { tool_call_id, fields, .. }: &ToolCallUpdate) {
        let (kind, title) = self.open_calls.remove(tool_call_id).unwrap_or_default();
        let has_ended = matches!(fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed));
        if !has_ended && self.open_calls.len() < MOST_OPEN_CALLS {
            let title = fields.title.as_deref().map_or(title, |title| text::head(title, 400).to_owned());
            self.open_calls.insert(tool_call_id.clone(), (fields.kind.unwrap_or(kind), title));
        }
    }

    fn permission(
        &mut self,
        request: RequestPermissionRequest,
        stream: &mut Stream,
    ) -> RequestPermissionResponse {
        self.note_call(&request.tool_call);
        let (kind, title) = self.open_calls.get(&request.tool_call.tool_call_id).cloned().unwrap_or_default();
        // The one-time options are preferred, because an "always" could be stored and so outlast this call.
        let wanted = if self.launch.access != Permission::ReadOnly || READING.contains(&kind) {
            [PermissionOptionKind::AllowOnce, PermissionOptionKind::AllowAlways].as_slice()
        } else {
            stream.deny(json!(kind).text(), &title);
            &[PermissionOptionKind::RejectOnce]
        };
        let option = wanted.iter().find_map(|kind| request.options.iter().find(|it| it.kind == *kind));
        RequestPermissionResponse::new(option.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
        }))
    }
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(value).map_err(|why| {
        Fault::new(
            Cause::Other,
            &format!("it broke the protocol ({why}): {}", text::head(&value.to_string(), 400)),
        )
    })
}

/// The first of these values that the setting offers. Its options may come in groups.
fn offered(setting: &SessionConfigOption, values: &[&str]) -> Option<SessionConfigValueId> {
    let SessionConfigKind::Select(select) = &setting.kind else { return None };
    let options: Vec<_> = match &select.options {
        SessionConfigSelectOptions::Ungrouped(options) => options.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.iter().flat_map(|group| &group.options).collect()
        }
        _ => Vec::new(),
    };
    let named = |value: &&str| options.iter().find(|option| option.value.0.eq_ignore_ascii_case(value));
    values.iter().find_map(named).map(|option| option.value.clone())
}

/// Gives the fault this cause if it has no known one.
fn with_default_cause(cause: Cause, fault: Fault) -> Fault {
    if fault.cause == Cause::Other { Fault { cause, ..fault } } else { fault }
}

/// Finds the cause of a JSON-RPC error. The protocol has codes for few causes, so often the message must decide.
fn fault(error: Error) -> Fault {
    let data = error.data.as_ref().unwrap_or(&Value::Null);
    let details = data["message"].as_str().or(data["details"].as_str()).or(data.as_str()).unwrap_or_default();
    // "Internal error" comes before any error at all, and is cut off because it would be taken for an outage.
    let said = format!("{} {details}", error.message);
    let message = said.trim_start_matches("Internal error").trim_start_matches([':', ' ']);
    let kind = format!("{}{}", data["errorKind"].text(), data["errorName"].text());
    let by_words = Fault::from_error(message, None);
    match i32::from(error.code) {
        _ if error.code == ErrorCode::AuthRequired || kind.to_lowercase().contains("auth") => {
            Fault::new(Cause::Login, if message.is_empty() { &kind } else { message })
        }
        QUOTA_EXCEEDED => with_default_cause(Cause::Limit(None), by_words),
        OVERLOADED => Fault::new(Cause::Outage, message),
        _ if message.is_empty() => Fault::new(Cause::Other, text::head(&json!(error).to_string(), 400)),
        _ => by_words,
    }
}
