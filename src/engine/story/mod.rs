//! One story's way through a run, from its briefing to its commit.

pub mod active;
pub mod briefing;
pub mod commit;
mod commit_body;
pub mod rebase;
