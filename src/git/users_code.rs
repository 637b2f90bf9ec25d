//! The project as it was before any story changed it.

use std::collections::HashSet;

use anyhow::Result;

use super::{Checkout, Delta, TreeId, UsersCode};

/// The user's code as a tree. `None` if its start is no longer stored.
pub fn tree(checkout: &Checkout, UsersCode { start, written }: &UsersCode) -> Result<Option<TreeId>> {
    let Some(start) = checkout.tree_named(start.as_deref().unwrap_or(&checkout.last.tree)) else {
        return Ok(None);
    };
    let mut seen = HashSet::new();
    let earliest: Vec<Delta> =
        written.iter().filter(|it| seen.insert(&it.path)).map(Delta::reversed).collect();
    checkout.build(&start, &earliest).map(Some)
}
