//! In a copy, a story must not depend on edits inside a submodule, because those can't land.

use crate::attempt::Attempt;
use crate::attempt::finding::{Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::base::text;
use crate::stop;
use crate::verify::Failure;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let edited = attempt.cx.tree.as_copy().map(|copy| copy.edited_submodules()).unwrap_or_default();
    if !edited.is_empty() {
        let failure = Failure::new(
            format!("edits inside the submodule {} can't land", text::listed(&edited, 5)),
            "They belong to another repository, so no commit here can hold them. Undo them. If the story needs \
             them, answer `blocked`: it must then be run with --in-place.",
            "undo the edits inside the submodule",
        );
        attempt.findings.all.push(Finding::new(
            Stage::Submodules,
            "No submodule is edited.",
            Standing::NotMet(failure),
        ));
    }
    Ok(())
}
