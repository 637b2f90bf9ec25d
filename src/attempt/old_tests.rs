//! A story's edits of tests and settings, and what it takes to run the old ones on its new source.

use super::Attempt;
use crate::git::Delta;
use crate::stop;
use crate::tree::Replacement;
use crate::verify::Texts;
use crate::verify::test_edits::{self, EditKind, Foundations};

/// What the attempt's checks rested on before the story.
pub fn foundations(attempt: &Attempt) -> Foundations {
    let ledger = attempt.cx.tree.ledger();
    let (objects, base) = (&ledger.checkout().objects, &ledger.base().snapshot.tree);
    let read_before = |path: &str| {
        let path = ledger.project().path_from_root(path)?;
        objects.text(Some(&objects.file(base, &path).ok()??))
    };
    Foundations::new(&attempt.plan().commands(), &ledger.project().dir, &read_before)
}

pub fn read<'a>(attempt: &Attempt, foundations: &Foundations, deltas: &'a [Delta]) -> Vec<Texts<'a>> {
    Texts::read(attempt.cx.tree.ledger().checkout(), deltas, |path| foundations.include(path))
}

/// The files that hold tests or settings, each with its kind.
pub fn edited<'a>(foundations: &Foundations, texts: &'a [Texts<'a>]) -> Vec<(EditKind, &'a Texts<'a>)> {
    texts.iter().filter_map(|file| Some((foundations.kind(&file.edit())?, file))).collect()
}

/// The replacements that undo these edits. `None` outside a copy, or if one of the files can't be replaced.
pub fn taken_back(attempt: &mut Attempt, edited: &[(EditKind, &Texts)]) -> Option<Vec<Replacement>> {
    let copy = attempt.cx.tree.as_copy()?;
    let replacement = |(_, file): &(EditKind, &Texts)| match test_edits::with_old_tests(&file.edit()) {
        Some(text) => copy.with_text(file.delta, &text),
        None => copy.as_before(file.delta),
    };
    edited.iter().map(replacement).collect()
}

/// The replacements that undo the story's whole change. `None` outside a copy, because other code is never put in the
/// user's tree.
pub fn all_taken_back(attempt: &mut Attempt) -> stop::Result<Option<Vec<Replacement>>> {
    let change = attempt.cx.tree.ledger().change()?;
    Ok(attempt
        .cx
        .tree
        .as_copy()
        .map(|copy| change.iter().filter_map(|delta| copy.as_before(delta)).collect()))
}
