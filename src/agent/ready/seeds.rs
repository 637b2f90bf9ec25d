//! Sharing a cache between conversations, for a CLI that would pay in full for the start of each.
//!
//! One short conversation, the seed, is told the rules and no story. Each story's conversation then branches from it.

use std::collections::HashMap;

use anyhow::Result;

use super::Agent;
use crate::agent::{Activity, AgentRequest, Outcome, Reply, Sequel, Usage};
use crate::base::{locked, text};

/// A seed costs a call, which is not worth it unless this many stories are still to come.
const LEAST_STORIES: usize = 4;
const HEADING: &str = "# Before the story";
const WAIT: &str =
    "The story follows in the next message. For now use no tool, and answer at once with empty fields.";

#[derive(Default)]
pub(super) struct Seeds {
    /// The id of each seed, by a digest of all that its conversations have in common.
    ids: HashMap<String, String>,
    /// Whether making a seed or a branch has failed, as it may with another version of the CLI. No more are tried.
    has_failed: bool,
}

impl Agent {
    /// Makes a call in a conversation of its own.
    pub(super) fn call_afresh(&self, request: &AgentRequest, observe: &dyn Fn(Activity)) -> Result<Reply> {
        let can_branch = self.cli().facts().caches_by_conversation
            && !self.config.is_always_fresh
            && !locked(&self.seeds).has_failed;
        let Some((rules, story)) = request.rules_and_story().filter(|_| can_branch) else {
            return self.call_with_fallbacks(request, observe);
        };
        let key = text::digest(format!("{:?}", (request.role, request.dir, request.model, rules)));
        let known = locked(&self.seeds).ids.get(&key).cloned();
        let (seed, spent) = match known {
            Some(id) => (Some(id), Usage::default()),
            None if request.stories_to_come < LEAST_STORIES => {
                return self.call_with_fallbacks(request, observe);
            }
            None => match self.make_seed(request, rules, observe)? {
                Reply { outcome: Outcome::Finished, conversation, usage, .. } => (conversation, usage),
                Reply { outcome: Outcome::Failed(_) | Outcome::TimedOut(_), usage, .. } => (None, usage),
                // The story's own call would meet the same limit, outage or signal.
                reply => return Ok(reply),
            },
        };
        let call = self.prepare(request)?;
        let launch = self.plan(&call, None)?;
        let branch = seed.as_ref().and_then(|seed| self.cli().branch(&self.program, &launch, seed));
        match seed.filter(|_| branch.is_some()) {
            Some(seed) => _ = locked(&self.seeds).ids.insert(key, seed),
            None => locked(&self.seeds).has_failed = true,
        }

        let sequel = branch.as_deref().map(|conversation| Sequel { conversation, prompt: story });
        let mut reply = self.call_with_fallbacks(&AgentRequest { sequel, ..request.clone() }, observe)?;
        reply.usage.add(spent);
        Ok(reply)
    }

    /// Starts a conversation with the rules and no story, to serve as a seed.
    fn make_seed(&self, request: &AgentRequest, rules: &str, observe: &dyn Fn(Activity)) -> Result<Reply> {
        let (prompt, log_stem) = (format!("{rules}{HEADING}\n\n{WAIT}\n"), request.file("seed"));
        let seed = AgentRequest {
            prompt: &prompt,
            heading: Some(HEADING),
            images: &[],
            log_stem: &log_stem,
            ..request.clone()
        };
        self.call_with_fallbacks(&seed, observe)
    }
}
