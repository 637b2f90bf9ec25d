//! Comparing two lists of lines.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

/// After this time, the comparison may report more changed lines than it needs to.
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// The steps that turn `old` into `new`, each with the lines of both that it covers.
pub fn steps(
    old: &[impl AsRef<[u8]>],
    new: &[impl AsRef<[u8]>],
) -> Vec<(DiffTag, Range<usize>, Range<usize>)> {
    let old: Vec<&[u8]> = old.iter().map(AsRef::as_ref).collect();
    let new: Vec<&[u8]> = new.iter().map(AsRef::as_ref).collect();
    let deadline = Some(Instant::now() + TIME_LIMIT);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Patience, &old, &new, deadline);
    steps.iter().map(DiffOp::as_tag_tuple).collect()
}
