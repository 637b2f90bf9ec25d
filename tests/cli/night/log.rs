//! The log of a night: lines to read after a failure, and counts that the soak test adds up.

use std::collections::BTreeMap;
use std::fmt::Display;

#[derive(Default)]
pub struct Log {
    pub lines: Vec<String>,
    pub counts: BTreeMap<String, usize>,
}

impl Log {
    pub fn note(&mut self, line: impl Display) {
        self.lines.push(line.to_string());
    }

    pub fn count(&mut self, kind: impl Display) {
        *self.counts.entry(kind.to_string()).or_default() += 1;
    }

    pub fn record(&mut self, kind: impl Display, detail: impl Display) {
        self.note(format!("{kind} {detail}"));
        self.count(kind);
    }
}
