//! The command that installs a project's packages, which its lock file gives.

use std::path::Path;

use super::folder::{Folder, in_turn, matches};
use super::{add_deeper, file_name, has_manifest, node, projects, python, sub_projects};
use crate::process;

/// A package manager that must be run before the checks. Cargo, Maven and Gradle fetch what they need by themselves.
struct Manager {
    locks: &'static str,
    manifests: &'static str,
    /// The command that installs the packages. It also brings the lock file up to date, and upgrades nothing.
    command: &'static str,
    /// What is added to the command to keep the packages' own install scripts from running.
    no_scripts: &'static str,
    /// Whether the folder declares packages that are not installed. It is false where that can't be seen.
    is_missing: fn(&Folder) -> bool,
}

const NODE: Manager = Manager {
    locks: "package-lock.json npm-shrinkwrap.json",
    manifests: "package.json pnpm-workspace.yaml",
    command: "npm install",
    no_scripts: " --ignore-scripts",
    is_missing: |folder| node::Package::open(folder).is_some_and(|package| package.lacks_packages()),
};
const PYTHON: Manager = Manager {
    locks: "uv.lock",
    manifests: "pyproject.toml",
    // Without the flag, uv removes the extras and tools that the user has installed.
    command: "uv sync --inexact",
    no_scripts: "",
    is_missing: |folder| python::PythonProject::open(folder).lacks_environment(),
};
/// The defaults for a manager whose missing packages can't be seen in the project's folder.
const OPAQUE: Manager = Manager { is_missing: |_| false, ..PYTHON };

const MANAGERS: &[Manager] = &[
    NODE,
    Manager { locks: "pnpm-lock.yaml", command: "pnpm install", ..NODE },
    Manager { locks: "yarn.lock", command: "yarn install", ..NODE },
    Manager { locks: "bun.lock bun.lockb", command: "bun install", ..NODE },
    PYTHON,
    Manager { locks: "pdm.lock", command: "pdm install", ..PYTHON },
    // Poetry 1 upgrades everything without `--no-update`, and Poetry 2 refuses that flag.
    Manager {
        locks: "poetry.lock",
        command: "poetry lock --no-update || poetry lock && poetry install",
        ..OPAQUE
    },
    Manager { locks: "Pipfile.lock", manifests: "Pipfile", command: "pipenv install --dev", ..OPAQUE },
    Manager { locks: "Gemfile.lock", manifests: "Gemfile *.gemspec", command: "bundle install", ..OPAQUE },
    Manager { locks: "go.sum", manifests: "go.mod", command: "go get -t ./...", ..OPAQUE },
    Manager {
        locks: "composer.lock",
        manifests: "composer.json",
        command: "composer update --minimal-changes",
        no_scripts: " --no-scripts --no-plugins",
        is_missing: |folder| lacks(folder, "vendor", "composer.json", "\"require"),
    },
    Manager {
        locks: "mix.lock",
        manifests: "mix.exs",
        command: "mix deps.get",
        no_scripts: "",
        is_missing: |folder| lacks(folder, "deps", "mix.exs", "{:"),
    },
    Manager {
        locks: "pubspec.lock",
        manifests: "pubspec.yaml",
        command: "dart pub get",
        no_scripts: "",
        is_missing: |folder| lacks(folder, ".dart_tool", "pubspec.yaml", "dependencies:"),
    },
];

fn lacks(folder: &Folder, store: &str, manifest: &str, declaration: &str) -> bool {
    !folder.has(store) && folder.read(manifest).contains(declaration)
}

impl Manager {
    fn program(&self) -> &'static str {
        self.command.split(' ').next().unwrap_or_default()
    }

    /// Whether the folder uses this manager. Several languages have more than one.
    fn is_used_in(&self, folder: &Folder) -> bool {
        match self.manifests {
            _ if !folder.has(self.manifests) => false,
            it if it == NODE.manifests => {
                node::Package::open(folder).is_some_and(|it| it.manager == self.program())
            }
            it if it == PYTHON.manifests => {
                python::PythonProject::open(folder).manager == Some(self.program())
            }
            _ => true,
        }
    }

    fn command_in(&self, folder: &Folder, with_scripts: bool) -> String {
        let command = match self.program() {
            "dart" if folder.read(self.manifests).contains("sdk: flutter") => "flutter pub get",
            "composer" if !folder.has("vendor") => "composer install",
            // Whoever has installed packages and keeps no lock file wants none.
            "npm" if !folder.has(self.locks) && folder.has("node_modules") => "npm install --no-package-lock",
            _ => self.command,
        };
        let flags = match self.program() {
            _ if with_scripts => "",
            "yarn" if folder.read(self.locks).contains("\n__metadata:") => " --mode=skip-build",
            _ => self.no_scripts,
        };
        folder.entered(&format!("{command}{flags}"))
    }
}

fn managers_in(folder: &Folder) -> impl Iterator<Item = &'static Manager> {
    MANAGERS.iter().filter(|manager| manager.is_used_in(folder))
}

#[derive(Debug, PartialEq)]
pub struct Install {
    pub command: String,
    /// Whether its failure fails a story whose checks would pass. It does if a lock file would land out of date.
    pub must_succeed: bool,
}

/// What to run now that these files have `changed`, if anything. A project with no lock file gets a command only when
/// its manifest has changed and names a package that is missing, as a new project's does.
pub fn due(project: &Path, changed: &[String], with_scripts: bool) -> Option<Install> {
    let root = Folder::open(project);
    let (mut commands, mut must_succeed) = (Vec::new(), false);
    let mut folders = sub_projects(&root);
    add_deeper(&mut folders, &root, changed);
    let members = node::members(&root);
    folders.retain(|folder| members.iter().all(|member| member.path != folder.path));
    folders.extend(has_manifest(&root).then_some(root));
    for folder in &folders {
        for manager in managers_in(folder) {
            let is_managers_file = |path: &String| {
                (folder.relative.is_empty() || path.starts_with(&format!("{}/", folder.relative)))
                    && [manager.manifests, manager.locks].iter().any(|names| matches(names, file_name(path)))
            };
            let (is_locked, has_changed) = (folder.has(manager.locks), changed.iter().any(is_managers_file));
            let is_due = match is_locked {
                true => has_changed || (manager.is_missing)(folder),
                false => has_changed && (manager.is_missing)(folder),
            };
            if is_due && process::which(manager.program()).is_some() {
                commands.push(manager.command_in(folder, with_scripts));
                must_succeed |= is_locked;
            }
        }
    }
    in_turn(&commands).map(|command| Install { command, must_succeed })
}

/// Whether a package that is added to the folder's manifest would be installed.
pub(super) fn is_possible(folder: &Folder) -> bool {
    managers_in(folder).any(|manager| folder.has(manager.locks) || manager.manifests == NODE.manifests)
}

/// The command for a person to run, if the project declares packages that are not installed.
pub fn missing_install(project: &Path) -> Option<String> {
    let missing = |folder: &Folder| {
        managers_in(folder).find(|manager| (manager.is_missing)(folder)).map(|it| it.command_in(folder, true))
    };
    in_turn(&projects(project).iter().filter_map(missing).collect::<Vec<_>>())
}
