//! What snapshots leave out although git would add it. They are never committed or rolled back.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Project, RepoPath, git};
use crate::base::files;

/// Folders that hold installed or built files wherever they are.
const ALWAYS: &[&str] = &[
    "node_modules",
    "bower_components",
    "__pycache__",
    ".venv",
    ".tox",
    ".nox",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    ".dart_tool",
    ".pnpm-store",
    ".terraform",
];
const PATTERNS: &[&str] = &[
    "**/target/debug/",
    "**/target/release/",
    "*.egg-info/",
    "**/.ralph/runs/",
    "**/.ralph/ralph-flow/",
    // File managers and editors leave these wherever a person looks.
    ".DS_Store",
    "._*",
    "Thumbs.db",
    ".*.sw[a-p]",
    ".#*",
];

/// Folders that are a tool's output only beside one of these files. An empty name means the project's top.
const BESIDE: &[(&str, &[&str])] = &[
    ("target", &["", "Cargo.toml", "pom.xml", "build.sbt"]),
    ("dist", &["", "package.json", "pyproject.toml", "setup.py"]),
    ("build", &["package.json", "pyproject.toml", "setup.py", "CMakeLists.txt", "pubspec.yaml"]),
    ("build", &["build.gradle", "build.gradle.kts"]),
    ("coverage", &["package.json"]),
    ("venv", &["", "venv/pyvenv.cfg"]),
    ("env", &["env/pyvenv.cfg"]),
    ("vendor", &["vendor/autoload.php", "vendor/bundle"]),
    ("_build", &["mix.exs", "dune-project"]),
    ("deps", &["mix.exs"]),
    (".build", &["Package.swift"]),
    ("obj", &["obj/project.assets.json"]),
    ("bin", &["obj/project.assets.json"]),
];

/// Whether the path is, or is in, a folder named like a tool's output.
pub fn is_installed_or_built(path: &str) -> bool {
    let is_output = |name| {
        ["out", "tmp", "cache", ".cache"].contains(&name) || BESIDE.iter().any(|(folder, _)| *folder == name)
    };
    path.split('/').any(|name| ALWAYS.contains(&name) || is_output(name))
}

/// Whether the folder holds installed packages or a tool's cache, which belong to the place where they are.
pub fn is_installed(folder: &Path) -> bool {
    const SIGNS: &[&str] = &["pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "project.assets.json"];
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_beside = |sign: &&str| !sign.is_empty() && folder.with_file_name(sign).exists();
    // What is built into these two is often what the checks run.
    let is_output = |(output, signs): &(&str, &[&str])| {
        *output == name && !["dist", "build"].contains(output) && signs.iter().any(is_beside)
    };
    ALWAYS.iter().chain(&[".cache", ".ralph"]).any(|known| *known == name)
        || BESIDE.iter().any(is_output)
        || name.ends_with(".egg-info")
        || SIGNS.iter().any(|sign| folder.join(sign).exists())
}

/// The folder above `path` that a tool seems to have made.
pub fn output_folder<'a>(project: &Project, path: &'a str) -> Option<&'a str> {
    path.match_indices('/').map(|(end, _)| &path[..end]).find(|folder| {
        let (parent, name) = folder.rsplit_once('/').unwrap_or(("", folder));
        let present = |sign: &&str| match *sign {
            "" => project.absolute(parent) == project.dir,
            sign => project.absolute(parent).join(sign).exists(),
        };
        BESIDE.iter().any(|(output, signs)| *output == name && signs.iter().any(present))
    })
}

/// An ignore pattern for exactly this path.
pub(super) fn pattern(path: &str) -> String {
    let escape = |c: char| match c {
        '*' | '?' | '[' | '\\' | ' ' => format!("\\{c}"),
        '\n' | '\r' => "?".to_owned(),
        c => c.to_string(),
    };
    format!("/{}", path.chars().map(escape).collect::<String>())
}

pub(super) struct Excluded {
    /// Files and folders that stay unseen even if the agent stops git from ignoring them.
    paths: BTreeSet<RepoPath>,
    patterns: Vec<u8>,
    file: PathBuf,
}

impl Excluded {
    /// Our patterns take the place of the user's global ignore file, so they include it.
    pub fn new(project: &Project, config: &[(String, String)]) -> Result<Self> {
        let home = std::env::home_dir().unwrap_or_default();
        let global = match config.iter().rfind(|(key, _)| key == "core.excludesfile") {
            Some((_, path)) => {
                path.strip_prefix("~/").map_or_else(|| project.root.join(path), |rest| home.join(rest))
            }
            None => super::users_git_folder().join("ignore"),
        };
        let mut patterns = files::read(&global).unwrap_or_default();
        let folders = ALWAYS.iter().map(|name| format!("{name}/"));
        let ours = folders.chain(PATTERNS.iter().map(ToString::to_string));
        for line in ours.chain([format!("{}*", files::TEMPORARY_PREFIX)]) {
            patterns.extend(format!("\n{line}").bytes());
        }
        let excluded = Self { paths: BTreeSet::new(), patterns, file: project.scratch().join("excludes") };
        files::store(&excluded.file, &excluded.patterns)?;
        Ok(excluded)
    }

    pub fn is_on_disk(&self) -> bool {
        self.file.exists()
    }

    pub fn setting(&self) -> OsString {
        let mut setting = OsString::from("core.excludesFile=");
        setting.push(&self.file);
        setting
    }

    /// Notes a path that git ignores now.
    pub fn remember(&mut self, path: &str) {
        self.paths.insert(path.trim_end_matches('/').into());
    }

    pub fn forget(&mut self, path: &str) {
        self.paths.remove(path);
    }

    /// Leaves out a path that git does not ignore.
    pub fn leave_out(&mut self, path: &str) -> Result<()> {
        if self.paths.insert(path.into()) {
            self.patterns.extend(git::to_os(&format!("\n{}", pattern(path))).into_vec());
            files::store(&self.file, &self.patterns)?;
        }
        Ok(())
    }

    pub fn covers(&self, path: &str) -> bool {
        let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.any(|end| self.paths.contains(&path[..end]))
    }

    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.paths.iter()
    }
}
