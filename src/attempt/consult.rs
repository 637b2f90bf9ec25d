//! A read-only agent call that must answer in a schema, for planning work rather than doing it.

use serde::de::DeserializeOwned;

use super::Context;
use crate::agent::{Request, Role};
use crate::base::text;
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
        let prompt = format!("{}\n{}\n", self.prompt, text::fenced(self.schema, "json"));
        for number in 1..=2 {
            let (reply, _) = cx.watch(Writes::Undo(Author::Planner), |tools, project| {
                let own = [
                    ("RALPH_STORY_ID", self.subject.replace('\0', "")),
                    ("RALPH_ITERATION", "0".to_owned()),
                    ("RALPH_ATTEMPT", number.to_string()),
                ];
                tools.call_agent(&Request {
                    role: Role::Plan,
                    prompt: &prompt,
                    dir: &project.dir,
                    env: &[&tools.env[..], &own].concat(),
                    schema: Some(self.schema),
                    model: None,
                    checks: &[],
                    images: &[],
                    sealed: &[tools.host.project.scratch()],
                    log_stem: &tools.logs.join(format!("plan-{number}")),
                    escalates: false,
                    cancel: tools.cancel.clone(),
                })
            })?;
            let answer = reply?.answer.and_then(|answer| serde_json::from_value(answer).ok());
            if let Some(answer) = answer.filter(&is_usable) {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }
}
