//! What a project is built with, and which command each gate is there.

mod defaults;
mod folder;
mod node;
mod python;
pub mod recipes;
mod scripts;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use self::folder::{lenient_json, matches};

use self::defaults::TOOLCHAINS;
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

const OTHER_MANIFESTS: &str =
    "package.json pnpm-workspace.yaml go.work CMakeLists.txt *.gemspec libs.versions.toml";
const LOCK_FILES: &str = "*.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json *.lock.hcl \
    npm-shrinkwrap.json go.sum go.work.sum Package.resolved";
const GENERATED_FILES: &str = "*.min.js *.min.mjs *.min.css *.js.map *.mjs.map *.css.map *.ts.map \
    *.bundle.js *.pb.go *.pb.cc *.pb.h *_pb2.py *_pb2.pyi *_pb2_grpc.py *_pb.js *_pb.ts *.g.dart \
    *.freezed.dart *.g.cs *.Designer.cs *.gen.go *_gen.go *.gen.ts *.generated.ts *.generated.cs \
    zz_generated* *.tsbuildinfo *.pyc .pnp.cjs";
const GENERATED_FOLDERS: &str = "node_modules __generated__ __pycache__ .next .nuxt .svelte-kit .venv";

/// A framework's name, the manifests that may declare it, and how they do.
const FRAMEWORKS: &[(&str, &str, &str)] = &[
    ("Next.js", "package.json", "\"next\""),
    ("React", "package.json", "\"react\""),
    ("React Native", "package.json", "\"react-native\""),
    ("Vue", "package.json", "\"vue\""),
    ("Nuxt", "package.json", "\"nuxt\""),
    ("Svelte", "package.json", "\"svelte\""),
    ("Angular", "package.json", "\"@angular/core\""),
    ("Astro", "package.json", "\"astro\""),
    ("Express", "package.json", "\"express\""),
    ("NestJS", "package.json", "\"@nestjs/core\""),
    ("Django", python::MANIFESTS, "django"),
    ("FastAPI", python::MANIFESTS, "fastapi"),
    ("Flask", python::MANIFESTS, "flask"),
    ("Axum", "Cargo.toml", "axum"),
    ("Gin", "go.mod", "gin-gonic/gin"),
    ("Spring", "pom.xml build.gradle*", "springframework"),
    ("Flutter", "pubspec.yaml", "sdk: flutter"),
    ("Rails", "Gemfile", "rails"),
    ("Phoenix", "mix.exs", ":phoenix"),
    ("Laravel", "composer.json", "laravel/framework"),
];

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

/// The project's languages, package managers and main frameworks.
pub fn stack(project: &Path) -> Vec<String> {
    let mut stack: Vec<String> = Vec::new();
    for name in projects(project).iter().flat_map(stack_in) {
        if !name.is_empty() && !stack.iter().any(|known| known == name) {
            stack.push(name.to_owned());
        }
    }
    stack
}

fn stack_in(folder: &Folder) -> Vec<&'static str> {
    let present = TOOLCHAINS.iter().filter(|toolchain| folder.has(toolchain.manifests));
    let mut names: Vec<&str> = present.flat_map(|toolchain| [toolchain.language, toolchain.tool]).collect();
    if let Some(package) = node::Package::open(folder) {
        let is_typed = folder.has("tsconfig.json") || package.depends_on("typescript");
        names.extend([if is_typed { "TypeScript" } else { "JavaScript" }, package.manager]);
    }
    if folder.has(python::MANIFESTS) {
        names.extend(["Python", python::Project::open(folder).manager.unwrap_or("pip")]);
    }
    let used = FRAMEWORKS.iter().filter(|(_, files, sign)| folder.read(files).to_lowercase().contains(sign));
    names.extend(used.map(|(name, ..)| *name));
    names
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

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Whether the file declares a project and its dependencies.
pub fn is_manifest(path: &str) -> bool {
    let mut lists =
        TOOLCHAINS.iter().map(|toolchain| toolchain.manifests).chain([python::MANIFESTS, OTHER_MANIFESTS]);
    lists.any(|patterns| matches(patterns, file_name(path)))
}

pub fn is_lock_file(path: &str) -> bool {
    matches(LOCK_FILES, file_name(path))
}

/// Whether a tool wrote the file, so that its content is not worth reading.
pub fn is_generated(path: &str) -> bool {
    matches(GENERATED_FILES, file_name(path))
        || path.split('/').rev().skip(1).any(|folder| matches(GENERATED_FOLDERS, folder))
}
