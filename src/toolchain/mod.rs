//! Detecting how a project builds, checks, installs and serves itself.

mod defaults;
mod folder;
pub mod gate;
pub mod install;
mod kinds;
mod launchers;
mod node;
mod parts;
mod paths;
mod python;
pub mod reach;
pub mod recipes;
mod role;
mod scripts;
mod site;
pub mod source;
pub mod spelling;
mod stack;
mod steps;
mod suite;
pub mod taskfile;
#[cfg(test)]
mod tests;
mod tooling;
pub mod tools;

use std::path::Path;

pub use folder::{lenient_json, matches};
pub use install::missing_install;
pub use kinds::{is_generated, is_lock_file, is_manifest, is_prose, names_packages};
pub use paths::{extension, file_name, is_shell};
pub use site::Site;
pub use stack::stack;
pub use tooling::Tooling;

use self::folder::{Folder, in_turn};
use self::gate::{Gate, Gates};

/// For each gate the first answer is used, so the project's own scripts come first.
const DETECTORS: &[fn(&Folder) -> Gates] = &[
    node::scripts,
    |folder| scripts::deno(folder).gates(),
    |folder| scripts::composer(folder).gates(),
    |folder| scripts::make(folder).gates(),
    |folder| scripts::just(folder).gates(),
    defaults::gates,
    node::tools,
    python::gates,
    // Task is seldom installed, so a toolchain's own command is the safer guess.
    |folder| scripts::task(folder).gates(),
];

/// Folders whose manifests are not the project's own.
const SKIPPED_FOLDERS: &str = "node_modules vendor third_party target dist build out venv doc docs example examples \
    samples test tests fixtures testdata templates scripts tools tmp archive";
/// Folders that hold projects without being one.
const GROUPS: &str = "apps packages services crates src";
/// A project with more sub-projects than this is a collection, and no one command fits it.
const MOST_PARTS: usize = 4;
const MOST_FOLDERS: usize = 64;

/// How the project checks itself. Projects in its folders are looked for near its top, and above the
/// `changed` paths.
pub fn detect(project: &Path, changed: &[String]) -> Tooling {
    let root = Folder::open(project);
    let mut folders = sub_projects(&root);
    let mut gates = gates_in(&root);
    let mut parts = parts::other_languages(&root, &gates);
    if (gates.is_empty() || !has_manifest(&root)) && folders.len() <= MOST_PARTS {
        let found: Vec<_> = folders.iter().map(|folder| (folder, gates_in(folder))).collect();
        for gate in Gate::ALL {
            let commands: Vec<_> =
                found.iter().filter_map(|(folder, gates)| Some(folder.entered(gates.get(&gate)?))).collect();
            if let Some(command) = in_turn(&commands) {
                gates.entry(gate).or_insert(command);
            }
        }
    }
    add_deeper(&mut folders, &root, changed);
    parts.extend(folders.iter().flat_map(|folder| parts::nested(&root, &gates, folder)));

    let launchers = folders.iter().chain([&root]).flat_map(|folder| {
        launchers::of(folder)
            .into_iter()
            .map(|(program, words)| (format!("{}/{program}", folder.relative), words))
    });
    let scripts = scripts::all(&root);
    Tooling {
        gates,
        parts,
        launchers: launchers.collect(),
        aliases: scripts.iter().flat_map(|scripts| scripts.aliases()).collect(),
        site: site::find(&root, &folders),
        can_install: folders.iter().chain([&root]).any(install::is_possible),
        files: tooling::ProjectFiles::new(project),
        ..Tooling::default()
    }
}

/// The lines that a command runs, if it only calls one of the project's scripts or targets.
pub fn script_behind(project: &Path, command: &str) -> Vec<String> {
    let scripts = scripts::all(&Folder::open(project));
    scripts.iter().flat_map(|scripts| scripts.lines_behind(command)).map(str::to_owned).collect()
}

fn gates_in(folder: &Folder) -> Gates {
    DETECTORS.iter().rev().flat_map(|detector| detector(folder)).collect()
}

fn has_manifest(folder: &Folder) -> bool {
    kinds::manifests().any(|patterns| folder.has(patterns))
}

fn sub_projects(root: &Folder) -> Vec<Folder> {
    let inside = |folder: &Folder| -> Vec<Folder> {
        folder
            .children()
            .filter(|name| !matches(SKIPPED_FOLDERS, name))
            .take(MOST_FOLDERS)
            .map(|name| folder.child(name))
            .collect()
    };
    let opened = |child: Folder| {
        if matches(GROUPS, &child.relative) && !has_manifest(&child) { inside(&child) } else { vec![child] }
    };
    inside(root).into_iter().flat_map(opened).filter(has_manifest).collect()
}

/// Adds the projects that are above the `changed` paths, at any depth.
fn add_deeper(folders: &mut Vec<Folder>, root: &Folder, changed: &[String]) {
    let mut deeper = parts::around(root, changed);
    deeper.retain(|folder| folders.iter().all(|known| known.relative != folder.relative));
    folders.extend(deeper);
}

/// The root if it has a manifest, and otherwise its sub-projects.
fn projects(project: &Path) -> Vec<Folder> {
    let root = Folder::open(project);
    if has_manifest(&root) { vec![root] } else { sub_projects(&root) }
}

/// Whether the project has no manifest, Makefile or justfile yet.
pub fn is_empty_project(project: &Path) -> bool {
    let root = Folder::open(project);
    !root.has(recipes::MAKEFILES)
        && !root.has(recipes::JUSTFILES)
        && !has_manifest(&root)
        && sub_projects(&root).is_empty()
}
