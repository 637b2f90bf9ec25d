//! progress.txt: its entries, the part of it that a prompt gets, and keeping it from losing text.

mod entry;
mod file;
mod notes;

pub use entry::{ANSWERED, APPROVED, REOPENED, REVERTED, SIGNED_OFF, entry, from_person, reopened, split};
pub use file::ProgressFile;
pub use notes::{carried_over, read};
