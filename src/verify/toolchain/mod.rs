//! Which command each gate is in a project.

mod defaults;
mod folder;
mod kinds;
mod node;
mod python;
pub mod recipes;
mod scripts;
mod stack;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use self::folder::{lenient_json, matches};
pub use self::kinds::{file_name, is_generated, is_lock_file, is_manifest, is_shown_by_name};
pub use self::stack::stack;

use self::folder::{Folder, in_turn};
use crate::verify::gate::{Gate, Gates};

/// For each gate the first answer is used, so the project's own scripts come first.
const DETECTORS: &[fn(&Folder) -> Gates] = &[
    node::scripts,
    scripts::deno,
    scripts::composer,
    scripts::make,
    scripts::just,
    defaults::gates,
    node::tools,
    python::gates,
];

/// Folders whose manifests are not the project's own.
const ASIDE: &str = "node_modules vendor third_party target dist build out venv doc docs example examples \
    samples test tests fixtures testdata templates scripts tools tmp archive";
/// Folders that hold projects without being one.
const GROUPS: &str = "apps packages services crates src";
/// With more sub-projects than this, it is a collection, and no one command fits it.
const MOST_PARTS: usize = 4;
const MOST_FOLDERS: usize = 64;

/// The shell command of each gate that the project has, to be run from its root.
pub fn detect(project: &Path) -> Gates {
    let root = Folder::open(project);
    let mut gates = gates_in(&root);
    if gates.is_empty() || !has_manifest(&root) {
        let parts = sub_projects(&root);
        let found: Vec<_> = parts.iter().map(|part| (part, gates_in(part))).collect();
        for gate in Gate::ALL {
            let commands: Vec<_> =
                found.iter().filter_map(|(part, gates)| Some(part.entered(gates.get(&gate)?))).collect();
            if let Some(command) = in_turn(&commands).filter(|_| parts.len() <= MOST_PARTS) {
                gates.entry(gate).or_insert(command);
            }
        }
    }
    gates
}

fn gates_in(folder: &Folder) -> Gates {
    DETECTORS.iter().rev().flat_map(|detector| detector(folder)).collect()
}

fn has_manifest(folder: &Folder) -> bool {
    folder.names().any(is_manifest)
}

fn sub_projects(root: &Folder) -> Vec<Folder> {
    let inside = |folder: &Folder| -> Vec<Folder> {
        folder
            .children()
            .filter(|name| !matches(ASIDE, name))
            .take(MOST_FOLDERS)
            .map(|name| folder.child(name))
            .collect()
    };
    let opened = |child: Folder| {
        if matches(GROUPS, &child.relative) && !has_manifest(&child) { inside(&child) } else { vec![child] }
    };
    inside(root).into_iter().flat_map(opened).filter(has_manifest).collect()
}

/// The root if it has a manifest, and otherwise its sub-projects.
fn projects(project: &Path) -> Vec<Folder> {
    let root = Folder::open(project);
    if has_manifest(&root) { vec![root] } else { sub_projects(&root) }
}

/// The install command, if the project declares dependencies and has none installed.
pub fn missing_install(project: &Path) -> Option<String> {
    /// The manifest, how it declares a dependency, where they are installed, and by what.
    const INSTALLS: &[(&str, &str, &str, &str)] = &[
        ("composer.json", "\"require", "vendor", "composer install"),
        ("mix.exs", "{:", "deps", "mix deps.get"),
        ("pubspec.yaml", "sdk: flutter", ".dart_tool", "flutter pub get"),
        ("pubspec.yaml", "dependencies:", ".dart_tool", "dart pub get"),
    ];
    let missing = |folder: &Folder| {
        let listed = INSTALLS
            .iter()
            .find(|(file, sign, store, _)| !folder.has(store) && folder.read(file).contains(sign));
        let command = listed.map(|(.., command)| (*command).to_owned());
        let command = command.or_else(|| node::Package::open(folder)?.missing_install());
        Some(folder.entered(&command.or_else(|| python::Project::open(folder).missing_install())?))
    };
    in_turn(&projects(project).iter().filter_map(missing).collect::<Vec<_>>())
}

/// Whether the project has no manifest, Makefile or justfile yet.
pub fn is_empty_project(project: &Path) -> bool {
    let root = Folder::open(project);
    !root.has(recipes::MAKEFILES)
        && !root.has(recipes::JUSTFILES)
        && !has_manifest(&root)
        && sub_projects(&root).is_empty()
}
