//! What the commands other than `run` do to a backlog and its history.

pub mod archive;
pub mod audit;
pub mod consult;
pub mod editing;
pub mod new_repository;
pub mod preview;
pub mod requests;
pub mod revert;
pub mod status;
