//! A story must not break an earlier one. Commands are run again at the end, so this is for the other criteria.

use std::collections::HashSet;

use super::Stage;
use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::{Attempt, EarlierStory};
use crate::base::text;
use crate::stop;
use crate::verify::criterion;
use crate::verify::toolchain::{self, file_name};

/// How many bytes of criteria the reviewer gets.
const LIMIT: usize = 6000;
/// Every story is asked to add to these.
const NOTES: &[&str] = &["AGENTS.md", "CLAUDE.md"];

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if !attempt.findings.need_review() {
        return Ok(());
    }
    let change = attempt.cx.tree.change()?;
    let is_shared = |path: &str| NOTES.contains(&file_name(path)) || toolchain::is_lock_file(path);
    let changed: HashSet<_> =
        change.iter().map(|delta| &delta.path).filter(|path| !is_shared(path)).collect();
    let is_at_risk =
        |story: &&EarlierStory| story.blocks || story.files.iter().any(|path| changed.contains(path));
    let criteria = attempt.input.passed.iter().filter(is_at_risk).flat_map(|story| {
        let reviewed = story.criteria.iter().filter(|text| criterion::sort(text).review);
        reviewed.map(|text| format!(" [{}] {}", text::one_line(&story.id, 60), text::one_line(text, 500)))
    });
    let mut list = String::new();
    for criterion in criteria {
        if list.len() + criterion.len() > LIMIT {
            break;
        }
        list += &criterion;
    }
    if !list.is_empty() {
        let statement = format!(
            "The change breaks none of these criteria of earlier stories, unless this story asks for that:{list}"
        );
        attempt.findings.all.push(Finding::new(
            Stage::Earlier,
            statement,
            Standing::AskReviewer(Ask::InPassing),
        ));
    }
    Ok(())
}
