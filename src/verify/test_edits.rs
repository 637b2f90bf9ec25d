//! Applying the rules of [`weakening`] to a change between two snapshots.

use super::Texts;
use super::weakening::Watch;
use crate::workspace::{Checkout, Delta, TreeId};

/// More findings than this make one question that no reviewer would read.
const MOST_FINDINGS: usize = 30;

/// How the `deltas` since the tree `base` may have weakened a test, or what `commands` run.
pub fn test_edits(checkout: &Checkout, base: &TreeId, deltas: &[Delta], commands: &[String]) -> Vec<String> {
    let objects = &checkout.objects;
    let prefix = checkout.project.prefix();
    let read_before = |path: &str| objects.text(Some(&objects.file(base, &from_root(&prefix, path)?).ok()??));
    let watch = Watch::new(commands, &read_before);

    let texts = Texts::read(checkout, deltas, |path| watch.cares_about(path));
    let edits: Vec<_> = texts.iter().map(Texts::edit).collect();
    let mut findings = watch.findings(&edits);
    if findings.len() > MOST_FINDINGS {
        let more = findings.split_off(MOST_FINDINGS).len();
        findings.push(format!("There are {more} more such edits."));
    }
    findings
}

fn from_root(prefix: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in prefix.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    (!parts.is_empty()).then(|| parts.join("/"))
}
