//! A read-only agent call that must answer in a schema, for planning work rather than doing it.

use serde::de::DeserializeOwned;

use super::Context;
use crate::agent::{AgentRequest, Role, Sequel};
use crate::base::{secrets, text};
use crate::git;
use crate::stop;
use crate::tree::{Author, Writes};

pub struct Consultation {
    /// What `RALPH_STORY_ID` says.
    pub subject: String,
    pub prompt: String,
    pub schema: &'static str,
}

impl Consultation {
    /// Asks twice at most for an answer that fits the schema and `is_usable`. Whatever the agent changes is undone.
    pub fn ask<T: DeserializeOwned>(
        &self,
        cx: &mut Context,
        is_usable: impl Fn(&T) -> bool,
    ) -> stop::Result<Option<T>> {
        Ok(self.converse(cx, None, is_usable)?.map(|(answer, _)| answer))
    }

    /// Like [`Self::ask`], but continues the `sequel`'s conversation if the agent still has it. Also gives the id of
    /// the conversation.
    pub fn converse<T: DeserializeOwned>(
        &self,
        cx: &mut Context,
        mut sequel: Option<Sequel>,
        is_usable: impl Fn(&T) -> bool,
    ) -> stop::Result<Option<(T, Option<String>)>> {
        let prompt = format!("{}\n{}\n", self.prompt, text::fenced(self.schema, "json"));
        for number in 1..=2 {
            let (reply, _) = cx.watch(Writes::Undo(Author::Planner), |tools, project| {
                let own = [
                    ("RALPH_STORY_ID", self.subject.replace('\0', "")),
                    ("RALPH_ITERATION", "0".to_owned()),
                    ("RALPH_ATTEMPT", number.to_string()),
                ];
                tools.call_agent(&AgentRequest {
                    role: Role::Plan,
                    prompt: &prompt,
                    heading: None,
                    sequel: sequel.take(),
                    attempt: number,
                    stories_to_come: 0,
                    dir: &project.dir,
                    relocation: project.relocation.as_deref(),
                    env: &[&tools.env[..], &own].concat(),
                    schema: Some(self.schema),
                    model: None,
                    checks: &[],
                    images: &[],
                    sealed: &[tools.host.project.scratch()],
                    confine: &|state| git::confinement::fence_for_agent(project, state),
                    log_stem: &tools.logs.join(format!("plan-{number}")),
                    escalates: false,
                    cancel: tools.cancel.clone(),
                })
            })?;
            let reply = reply?;
            let mut answer = reply.answer.unwrap_or_default();
            // Secrets are masked, because what the agent drafts is written to files that get committed.
            secrets::edit_strings(&mut answer, &|text| secrets::mask(text).into_owned());
            let answer = serde_json::from_value(answer).ok();
            if let Some(answer) = answer.filter(&is_usable) {
                return Ok(Some((answer, reply.conversation)));
            }
        }
        Ok(None)
    }
}
