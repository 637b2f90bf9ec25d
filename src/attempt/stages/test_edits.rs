//! Edits that may weaken a test, or what a check runs, fail the attempt unless the reviewer vouches for them.

use super::Stage;
use crate::attempt::Attempt;
use crate::attempt::finding::{Ask, Finding, Standing};
use crate::base::text;
use crate::stop;
use crate::verify::{self, Failure};

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if attempt.input.rules.allow_test_edits {
        return Ok(());
    }
    let tree = &attempt.cx.tree;
    // What the checks wrote counts here too, since a test can be gutted at run time.
    let deltas = tree.differences()?;
    let edits =
        verify::test_edits(tree.checkout(), &tree.base().snapshot.tree, &deltas, &attempt.plan().commands());
    if edits.is_empty() {
        return Ok(());
    }
    let failure = Failure {
        summary: format!("tests or checks were changed: {}", text::one_line(&edits.join(" "), 200)),
        detail: edits.iter().map(|edit| format!("- {edit}\n")).collect(),
        next_fix: "restore them and fix the code (--allow-test-edits permits such edits)".to_owned(),
        // Trying one such edit after another is no progress.
        signature: "TestEdits".to_owned(),
        ..Failure::default()
    };
    let statement = format!(
        "These edits are called for by the story, and do not weaken a test or a check to get past it: {}",
        edits.join(" ")
    );
    let standing = Standing::AskReviewer(Ask::MustVouch(failure));
    attempt.findings.all.push(Finding::new(Stage::TestEdits, statement, standing));
    Ok(())
}
