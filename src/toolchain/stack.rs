//! Naming what a project is built with.

use std::path::Path;

use super::defaults::TOOLCHAINS;
use super::folder::Folder;
use super::{node, projects, python};

/// A row has a framework's name, the manifests that may declare it, and the text by which they do.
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
        names.extend(["Python", python::PythonProject::open(folder).manager.unwrap_or("pip")]);
    }
    let used = FRAMEWORKS.iter().filter(|(_, files, sign)| folder.read(files).to_lowercase().contains(sign));
    names.extend(used.map(|(name, ..)| *name));
    names
}
