//! Issues in and a pull request out, all through the `gh` program and the user's own login.
//!
//! Strangers write issues and comments. Their text reaches `gh` only on stdin, and a story that is made from it
//! has a `source`, so that none of its criteria becomes a command.

mod address;
mod ci;
mod conflict;
mod feedback;
pub mod fix;
pub mod gh;
pub mod import;
mod issue_text;
pub mod pull;
mod tone;
