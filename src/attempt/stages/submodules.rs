//! In a worktree, a story must not depend on edits inside a submodule, because those can't land.

use super::Stage;
use crate::attempt::Attempt;
use crate::attempt::finding::{Finding, Standing};
use crate::base::text;
use crate::stop;
use crate::verify::Failure;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let edited = attempt.cx.tree.edited_submodules();
    if !edited.is_empty() {
        let failure = Failure::new(
            format!("edits inside the submodule {} can't land from a worktree", text::listed(&edited, 5)),
            "They belong to another repository, so no commit here can hold them. Undo them. If the story needs \
             them, answer `blocked`: it must then be run without --jobs and --worktree.",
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
