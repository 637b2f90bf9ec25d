//! The readers of events. None of them can change a run.

pub mod closing;
pub mod history;
pub mod junit;
mod live;
mod notify;
pub mod page;
mod screen;
pub mod status;
mod terminal;
pub mod view;
pub mod watch;

use std::io::Write;

pub use notify::Notifier;
pub use terminal::{Terminal, check_line};

use crate::journal::Stamped;

pub trait Reporter: Send {
    fn report(&mut self, event: &Stamped);
}

/// The reporter for `--json`, which prints each event as a line of JSON.
pub struct JsonLines;

impl Reporter for JsonLines {
    fn report(&mut self, event: &Stamped) {
        out(&event.to_json());
    }
}

/// Prints a line. A reader that has gone away is no reason to stop, or to panic.
pub fn out(text: &str) {
    let _ = writeln!(std::io::stdout().lock(), "{text}");
}

/// Prints JSON with every control character escaped, including those that JSON allows as they are.
pub fn out_json(value: &serde_json::Value) {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    let json = value.to_string();
    out(&if json.contains(char::is_control) { json.chars().map(escape).collect() } else { json });
}

pub fn err(text: &str) {
    let _ = std::io::stderr().lock().write_all(format!("{text}\n").as_bytes());
}
