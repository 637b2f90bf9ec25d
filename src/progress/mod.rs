//! progress.txt: its entries, the part of it that a prompt gets, and keeping it from losing text.

mod entry;
mod file;
mod notes;

pub use entry::{entry, note};
pub use file::ProgressFile;
pub use notes::read;
