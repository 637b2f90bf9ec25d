//! Any agent that speaks the Agent Client Protocol: JSON-RPC on its stdin and stdout, one message to a line.

use std::io;
use std::sync::mpsc;

use anyhow::Result;

use super::acp_client::Client;
use super::custom::Custom;
use super::{Cli, Launch};
use crate::agent::facts::{Confinement, Facts, Output};
use crate::agent::stream::Stream;
use crate::process::{Child, Ending, Transcript};

/// An ACP agent, which is started in the same way as a custom command.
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
            caches_by_conversation: false,
            takes_effort: true,
            reports_windows: false,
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
            self.hear(&line, stream)
        })?;
        // Once the prompt has its reply the turn is over, so the code with which the agent then exits is ignored.
        Ok(if client.has_ended() && matches!(ending, Ending::Exited(_)) { Ending::Exited(0) } else { ending })
    }
}
