//! The stored list of commands that can't work confined on the user's own code.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Project;
use crate::base::note;

/// The commands that have been shown to need more than confinement allows, with what was `writable` then. A later run
/// can't always show that again, because by then stories have changed the code.
#[derive(Default, Serialize, Deserialize)]
struct Hindered {
    writable: Vec<PathBuf>,
    commands: BTreeSet<String>,
}

fn hindered_file(project: &Project) -> PathBuf {
    project.own_folder().join("hindered.json")
}

fn hindered(project: &Project) -> Hindered {
    let writable = project.sandbox.settings().writable.clone();
    let stored = note::read(&hindered_file(project)).filter(|it: &Hindered| it.writable == writable);
    stored.unwrap_or(Hindered { writable, ..Hindered::default() })
}

pub fn was_hindered(project: &Project, command: &str) -> bool {
    hindered(project).commands.contains(command)
}

pub fn note_hindered(project: &Project, command: &str, is_hindered: bool) {
    let mut hindered = hindered(project);
    let commands = &mut hindered.commands;
    let has_changed =
        if is_hindered { commands.insert(command.to_owned()) } else { commands.remove(command) };
    if has_changed {
        // Where there is no folder to write to, it is found out again next time.
        let _ = note::write(&hindered_file(project), &hindered);
    }
}
