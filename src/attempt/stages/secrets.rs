//! A story's change must hold no secret.

use crate::attempt::Attempt;
use crate::attempt::finding::{Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::git;
use crate::stop;
use crate::verify::Failure;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let ledger = attempt.cx.tree.ledger();
    git::dotenv::learn_ignored_secrets(ledger.checkout(), &attempt.cx.tools.host.project);
    let leaks = ledger.leaks_in(&ledger.change()?);
    if !leaks.is_empty() {
        let standing = Standing::NotMet(Failure::of_leaks(&leaks));
        attempt.findings.all.push(Finding::new(Stage::Secrets, "The change holds no secret.", standing));
    }
    Ok(())
}
