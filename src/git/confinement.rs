//! What a command may touch, given the tree that it runs in.

use std::path::PathBuf;

use anyhow::Result;

use super::Project;
use crate::process::{Child, Fence};
use crate::sandbox::{Bounds, Level, WriteRules};

/// What a command may do in the user's own tree, beyond what the sandbox decides.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowance {
    Usual,
    NoReading,
    /// The control for an experiment with [`Self::NoReading`]: the command may read the tree, but has the same kind of
    /// fence. If it fails here too, the fence is at fault, and not the lack of the tree.
    Control,
    NoWriting,
}

pub fn bounds(project: &Project, allowance: Allowance) -> Bounds<'_> {
    let users = project.relocation.as_ref().map_or(&project.root, |relocation| &relocation.original);
    let mut reading = WriteRules::all(true);
    match allowance {
        Allowance::NoReading => {
            reading.set([users.clone()], false);
            reading.set([project.common_dir.clone()], true);
        }
        Allowance::Control => reading.set([users.join(".no-such-file")], false),
        Allowance::Usual | Allowance::NoWriting => {}
    }
    let mut users = vec![users.clone(), project.common_dir.clone()];
    let (own, sealed) = match &project.copys_place {
        Some(place) => {
            users.extend(place.parent().map(Into::into));
            (vec![place.join("tree"), place.join("git")], users)
        }
        None if allowance == Allowance::NoWriting => (Vec::new(), users),
        None => (users, Vec::new()),
    };
    Bounds { dir: &project.dir, own, sealed, is_always_sealed: allowance == Allowance::NoWriting, reading }
}

/// `command` is the name under which the sandbox knows the child.
pub fn apply(project: &Project, child: Child, command: &str, allowance: Allowance) -> Result<Child> {
    let fence = project.sandbox.fence(command, &bounds(project, allowance))?;
    Ok(child.relocated(project.relocation.as_deref()).fenced(fence))
}

/// The fence for an agent that has no sandbox of its own here. It may also write to the places that hold its
/// `state`.
pub fn fence_for_agent(project: &Project, state: Vec<PathBuf>) -> Result<Fence> {
    let mut bounds = bounds(project, Allowance::Usual);
    bounds.own.extend(state);
    project.sandbox.at(Level::Loose).fence("", &bounds)
}
