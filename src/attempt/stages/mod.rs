//! The stages that judge an attempt. Each is one file with one function, which adds findings.

mod audit;
mod browser;
mod change;
mod commands;
mod conflicts;
mod criteria;
mod earlier;
mod known_failures;
mod promise;
mod proof;
mod review;
mod secrets;
mod submodules;
mod test_edits;
mod title;

pub use self::commands::broken_criteria;

use super::Attempt;
use super::stage_order::Stage;
use crate::stop;

pub(super) fn run(stage: Stage, attempt: &mut Attempt) -> stop::Result<()> {
    match stage {
        Stage::Secrets => secrets::run(attempt),
        Stage::Submodules => submodules::run(attempt),
        Stage::Conflicts => conflicts::run(attempt),
        Stage::Commands => commands::run(attempt),
        Stage::Browser => browser::run(attempt),
        Stage::Promise => promise::run(attempt),
        Stage::Criteria => criteria::run(attempt),
        Stage::KnownFailures => known_failures::run(attempt),
        Stage::Title => title::run(attempt),
        Stage::Change => change::run(attempt),
        Stage::TestEdits => test_edits::run(attempt),
        Stage::Proof => proof::run(attempt),
        Stage::Earlier => earlier::run(attempt),
        Stage::Review => review::run(attempt),
        Stage::Audit => audit::run(attempt),
    }
}
