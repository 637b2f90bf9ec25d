//! Which command each gate is in a project.

mod defaults;
mod folder;
mod kinds;
mod launchers;
mod node;
mod parts;
mod python;
pub mod recipes;
mod scripts;
pub mod spelling;
mod stack;
pub mod taskfile;
#[cfg(test)]
mod tests;
mod tooling;

use std::path::Path;

pub use self::folder::{lenient_json, matches};
pub use self::kinds::{extension, file_name, is_generated, is_lock_file, is_manifest, is_prose};
pub use self::stack::stack;
pub use self::tooling::Tooling;

use self::folder::{Folder, in_turn};
use crate::verify::gate::{Gate, Gates};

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
const ASIDE: &str = "node_modules vendor third_party target dist build out venv doc docs example examples \
    samples test tests fixtures testdata templates scripts tools tmp archive";
/// Folders that hold projects without being one.
const GROUPS: &str = "apps packages services crates src";
/// With more sub-projects than this, it is a collection, and no one command fits it.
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
            in_turn(&commands).into_iter().for_each(|command| _ = gates.entry(gate).or_insert(command));
        }
    }
    let mut deeper = parts::around(&root, changed);
    deeper.retain(|folder| folders.iter().all(|known| known.relative != folder.relative));
    folders.extend(deeper);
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
        chosen: Default::default(),
        launchers: launchers.collect(),
        aliases: scripts.iter().flat_map(|scripts| scripts.aliases()).collect(),
        harmful: scripts.iter().flat_map(|scripts| scripts.harmful()).collect(),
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
