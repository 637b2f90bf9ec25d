//! Naming an agent in an option.

use std::ffi::OsStr;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};

use crate::agent::{AgentConfig, AgentKind, Program};

/// `AGENT`, `MODEL`, `AGENT:MODEL` or `acp:SHELL`.
#[derive(Clone, Debug, PartialEq)]
pub struct Who {
    pub program: Option<Program>,
    pub model: Option<String>,
}

impl Who {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if let Some(program) = acp(text) {
            return Ok(Self { program: Some(program?), model: None });
        }
        let (name, model) = text.split_once(':').map_or((text, None), |(name, model)| (name, Some(model)));
        let (program, model) = match AgentKind::from_str(name, true) {
            Ok(kind) => (Some(Program::Known(kind)), model),
            // A model's name may have a colon too.
            Err(_) => (None, Some(text)),
        };
        // If a mistyped agent were taken for a model, it would fail only when it is needed.
        let is_meant = |kind: &&AgentKind| strsim::damerau_levenshtein(&kind.to_string(), name) == 1;
        if let Some(kind) = AgentKind::value_variants().iter().find(is_meant).filter(|_| program.is_none()) {
            return Err(format!(
                "did you mean `{kind}`? If `{text}` is a model, put its agent and a colon before it"
            ));
        }
        if model.is_some_and(|model| model.trim().is_empty()) {
            return Err("give an agent, a model, AGENT:MODEL or acp:SHELL".into());
        }
        Ok(Self { program, model: model.map(str::to_owned) })
    }

    /// The settings of `agent`, with this program and model in its place. One agent's model and arguments mean nothing
    /// to another, so they are dropped if the program differs.
    pub(super) fn in_place_of(&self, agent: &AgentConfig) -> AgentConfig {
        let mut config = match self.program.clone().filter(|program| *program != agent.program) {
            Some(program) => AgentConfig { program, model: None, args: Vec::new(), ..agent.clone() },
            None => agent.clone(),
        };
        config.model = self.model.clone().or(config.model);
        config
    }
}

/// Takes the name of an agent with built-in support, or `acp:SHELL`.
#[derive(Clone)]
pub(super) struct ProgramParser;

impl TypedValueParser for ProgramParser {
    type Value = Program;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Program, clap::Error> {
        match value.to_str().and_then(acp) {
            Some(program) => (move |_: &str| program.clone()).parse_ref(command, arg, value),
            None => EnumValueParser::new().parse_ref(command, arg, value).map(Program::Known),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(AgentKind::value_variants().iter().filter_map(AgentKind::to_possible_value)))
    }
}

fn acp(text: &str) -> Option<Result<Program, String>> {
    Some(match text.strip_prefix("acp:").or((text == "acp").then_some(""))?.trim() {
        "" => Err("put the agent's command after `acp:`, as in `acp:opencode acp`".into()),
        command => Ok(Program::Acp(command.to_owned())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        let claude = || Some(Program::Known(AgentKind::Claude));
        for (text, program, model) in [
            ("Claude", claude(), None),
            ("claude:opus", claude(), Some("opus")),
            ("claude:us.model-v1:0", claude(), Some("us.model-v1:0")),
            ("llama3:8b", None, Some("llama3:8b")),
            ("gemini-2.5-pro", None, Some("gemini-2.5-pro")),
            ("acp:goose acp", Some(Program::Acp("goose acp".into())), None),
        ] {
            assert_eq!(Who::parse(text), Ok(Who { program, model: model.map(str::to_owned) }));
        }
        for text in ["", "claude:", "acp: ", "acp", "cluade", "codx:gpt"] {
            assert!(Who::parse(text).is_err(), "{text}");
        }
    }
}
