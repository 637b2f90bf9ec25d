//! A story must not break an earlier one. This stage asks about the criteria that no command or guarding test covers.

use std::collections::HashSet;

use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::attempt::{Attempt, Blocker};
use crate::base::text;
use crate::stop;
use crate::verify::Reviewed;

/// How many bytes of criteria the reviewer gets.
const LIMIT: usize = 6000;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if !attempt.findings.need_review() {
        return Ok(());
    }
    let ledger = attempt.cx.tree.ledger();
    let changed: HashSet<_> = ledger.change()?.into_iter().map(|delta| delta.path).collect();
    let is_at_risk = |reviewed: &Reviewed, blocks: bool| match &reviewed.test {
        Some(test) => changed.contains(&test.file) && reviewed.is_stale(ledger.checkout()),
        None => blocks || reviewed.files.iter().any(|path| changed.contains(path)),
    };
    let criteria = attempt.input.passed.iter().flat_map(|story| {
        let at_risk = story.reviewed.iter().filter(|reviewed| is_at_risk(reviewed, story.blocks));
        at_risk
            .map(|it| format!(" [{}] {}", text::one_line(&story.id, 60), text::one_line(&it.criterion, 500)))
    });

    // A blocker that was marked done outside ralph-flow has no evidence, so all its criteria are listed.
    let is_unknown = |blocker: &&Blocker| attempt.input.passed.iter().all(|story| story.id != blocker.id);
    let promised = attempt.input.briefing.blockers.iter().filter(is_unknown).flat_map(|blocker| {
        blocker.criteria.iter().map(|criterion| format!(" [{}] {criterion}", text::one_line(&blocker.id, 60)))
    });

    let mut list = String::new();
    for criterion in criteria.chain(promised) {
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
