//! What a story's agents have been told already, so that a repair or a second review is told only what is new.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::agent::{Outcome, Reply};
use crate::git::{Delta, TreeId};
use crate::tree::Ledger;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conversations {
    pub(super) implementer: Option<Conversation>,
    pub(super) reviewer: Option<Conversation>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Conversation {
    pub id: String,
    /// A digest of what the agent was asked for.
    terms: String,
    /// The files that the story stood on at its last turn.
    pub base: TreeId,
    /// The story's change at that time.
    change: Vec<Delta>,
}

impl Conversation {
    /// The conversation of a call that has just ended, if it has ended in order. `terms` are [`AttemptInput::terms`].
    ///
    /// [`AttemptInput::terms`]: super::AttemptInput::terms
    pub fn of(reply: &Reply, terms: Option<String>, ledger: &Ledger) -> Result<Option<Self>> {
        let id = reply.conversation.clone().filter(|_| reply.outcome == Outcome::Finished);
        let Some((id, terms)) = id.zip(terms) else { return Ok(None) };
        Ok(Some(Self { id, terms, base: ledger.base().snapshot.tree.clone(), change: ledger.change()? }))
    }

    /// Whether the story, and what people have said of it, are unchanged since the conversation's last turn.
    pub fn is_about(&self, terms: Option<String>) -> bool {
        terms.as_ref() == Some(&self.terms)
    }

    /// How the story's files have changed since the conversation's last turn, given the story's whole current change.
    pub fn edits_since(&self, change: &[Delta]) -> Vec<Delta> {
        let mut edits: BTreeMap<_, _> =
            self.change.iter().map(|seen| (&seen.path, seen.reversed())).collect();
        for delta in change {
            edits.entry(&delta.path).or_insert_with(|| delta.clone()).new.clone_from(&delta.new);
        }
        edits.into_values().filter(|edit| edit.old != edit.new).collect()
    }
}
