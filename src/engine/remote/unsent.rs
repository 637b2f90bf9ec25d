//! Holding back the edits that can't go from a worker through the remote: those with secrets, and filtered files.

use anyhow::{Context as _, Result};

use super::protocol::Order;
use crate::attempt::{Context, Progress, Verdict};
use crate::base::text;
use crate::engine::jobs::story_job::StoryDone;
use crate::git::{Delta, RepoPath};
use crate::verify::Failure;

/// Takes the edits that can't be sent out of the job's change, and turns its verdict into one that says so.
pub fn hold_back(done: &mut StoryDone, order: &Order, cx: &mut Context) -> Result<()> {
    let change = cx.tree.ledger().change()?;
    let new: Vec<Delta> = change.iter().filter(|delta| !order.change.contains(delta)).cloned().collect();
    let (leaks, filtered) = (cx.tree.ledger().leaks_in(&new), filtered(&new, cx)?);
    let unsent: Vec<RepoPath> = leaks.iter().map(|leak| leak.path.clone()).chain(filtered.clone()).collect();
    if unsent.is_empty() {
        return Ok(());
    }

    let earlier = order.change.iter().filter(|delta| unsent.contains(&delta.path));
    let rest: Vec<Delta> =
        change.iter().filter(|delta| !unsent.contains(&delta.path)).chain(earlier).cloned().collect();
    let copy = cx.tree.as_copy().context("a worker has only copies")?;
    let kept = copy.keep_files(&unsent)?;
    copy.take_change(&order.base, &rest, cx.owner)?;

    let (which, verdict) = if filtered.is_empty() {
        let mut failure = Failure::of_leaks(&leaks);
        failure.detail += " This attempt's edits of those files could not be sent back, so make them again.";
        ("that hold a secret", Verdict::Fail(failure))
    } else {
        let reason = format!(
            "{} can't come back from a worker, since Git LFS or another filter stores it; run this story without --temporal",
            text::listed(&filtered, 3)
        );
        ("that can't travel", Verdict::Park(reason))
    };
    if let StoryDone::Attempted(output) | StoryDone::CheckedAgain(output) = done {
        output.files = cx.tree.ledger().change()?;
        if matches!(output.end, Ok(Verdict::Pass | Verdict::Fail(_))) {
            output.end = Ok(verdict);
        }
    }
    cx.tools
        .tell(Progress::Remark(format!("Edits {which} were not sent back, and are in {}", kept.display())));
    Ok(())
}

/// The written files that git stores through a filter.
///
/// With Git LFS only a pointer would come back. With git-crypt the plain text would, since a worker has no key.
fn filtered(change: &[Delta], cx: &Context) -> Result<Vec<RepoPath>> {
    let written: Vec<&RepoPath> = change.iter().filter(|it| it.new.is_some()).map(|it| &it.path).collect();
    let filters = cx.tree.ledger().checkout().attribute("filter", &written)?;
    let has_filter = |filter: &str| !matches!(filter, "unspecified" | "unset");
    Ok(written.into_iter().zip(filters).filter(|it| has_filter(&it.1)).map(|it| it.0.clone()).collect())
}
