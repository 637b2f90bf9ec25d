//! The files that snapshots leave out although git would add them. They are never committed or rolled back.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Project, RepoPath, command};
use crate::base::files;

/// Folders with these names never hold source, and nor do links with these names.
const GENERATED: &[&str] = &["node_modules", "__pycache__"];
/// A folder that holds one of these files is generated, and never holds source.
const SIGNS_OF_GENERATED: &[&str] = &["pyvenv.cfg", "CACHEDIR.TAG"];

const PATTERNS: &[&str] = &[
    "**/.ralph/runs/",
    "**/.ralph/ralph-flow/",
    "**/.ralph/copy/",
    // File managers and editors leave these wherever a person looks.
    ".DS_Store",
    "._*",
    "Thumbs.db",
    ".*.sw[a-p]",
    ".#*",
];

/// Folders that belong to a package manager or a build tool, once git ignores them.
const TOOL_FOLDERS: &[&str] = &[
    "bower_components",
    ".tox",
    ".nox",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    ".dart_tool",
    ".pnpm-store",
    ".terraform",
    ".cache",
    ".ralph",
];
/// A folder with one of these entries in it belongs to a tool too.
const SIGNS_OF_TOOL_FOLDER: &[&str] = &["CMakeCache.txt", "project.assets.json", "conda-meta"];
/// A folder with one of these names belongs to a tool if one of the listed files lies beside it.
const TOOL_FOLDERS_BESIDE: &[(&str, &[&str])] = &[
    ("target", &["Cargo.toml", "pom.xml", "build.sbt"]),
    ("build", &["build.gradle", "build.gradle.kts"]),
    ("vendor", &["vendor/autoload.php", "vendor/bundle"]),
    ("_build", &["mix.exs", "dune-project"]),
    ("deps", &["mix.exs"]),
    (".build", &["Package.swift"]),
    ("bin", &["obj/project.assets.json"]),
];

fn is_generated(folder: &Path) -> bool {
    GENERATED.iter().any(|name| folder.ends_with(name))
        || SIGNS_OF_GENERATED.iter().any(|sign| folder.join(sign).exists())
}

/// The generated folder that this untracked file is a sign of, or the file itself if it is a link to such a folder.
pub(super) fn generated<'a>(project: &Project, path: &'a str) -> Option<&'a str> {
    if let Some((folder, name)) = path.rsplit_once('/')
        && SIGNS_OF_GENERATED.contains(&name)
    {
        return Some(folder);
    }
    let file = project.absolute(path);
    (file.is_symlink() && is_generated(&files::resolved(&file))).then_some(path)
}

/// Whether a folder that git ignores holds installed packages or a tool's cache. This never keeps a file out of a
/// commit.
pub fn is_installed(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_beside = |sign: &&str| folder.with_file_name(sign).exists();
    TOOL_FOLDERS.contains(&&*name)
        || name.ends_with(".egg-info")
        || is_generated(folder)
        || TOOL_FOLDERS_BESIDE.iter().any(|(known, signs)| *known == name && signs.iter().any(is_beside))
        || SIGNS_OF_TOOL_FOLDER.iter().any(|sign| folder.join(sign).exists())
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
    pub fn new(project: &Project) -> Result<Self> {
        let home = std::env::home_dir().unwrap_or_default();
        let global = match project.config()?.get("core.excludesfile") {
            Some(path) => {
                path.strip_prefix("~/").map_or_else(|| project.root.join(path), |rest| home.join(rest))
            }
            None => super::users_git_folder().join("ignore"),
        };
        let mut patterns = files::read(&global).unwrap_or_default();
        let ours = GENERATED.iter().chain(PATTERNS).map(ToString::to_string);
        for line in ours.chain([format!("{}*", files::TEMPORARY_PREFIX)]) {
            patterns.extend(format!("\n{line}").bytes());
        }
        let excluded = Self { paths: BTreeSet::new(), patterns, file: project.scratch().join("excludes") };
        files::store(&excluded.file, &excluded.patterns)?;
        Ok(excluded)
    }

    /// The patterns, as an ignore file would hold them.
    pub fn patterns(&self) -> &[u8] {
        &self.patterns
    }

    pub fn is_on_disk(&self) -> bool {
        self.file.exists()
    }

    pub fn setting(&self) -> OsString {
        let mut setting = OsString::from("core.excludesFile=");
        setting.push(self.file.as_os_str());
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
            self.patterns.extend(command::to_os(&format!("\n{}", pattern(path))).into_vec());
            files::store(&self.file, &self.patterns)?;
        }
        Ok(())
    }

    /// Undoes [`Self::leave_out`].
    pub fn take_in(&mut self, path: &str) -> Result<()> {
        self.forget(path);
        let line = command::to_os(&pattern(path)).into_vec();
        let others: Vec<&[u8]> =
            self.patterns.split(|byte| *byte == b'\n').filter(|other| *other != line).collect();
        self.patterns = others.join(&b'\n');
        files::store(&self.file, &self.patterns)
    }

    pub fn covers(&self, path: &str) -> bool {
        let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.any(|end| self.paths.contains(&path[..end]))
    }

    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.paths.iter()
    }
}

/// The files and folders that git ignores now, and the generated ones that it does not.
pub fn ignored_now(project: &Project) -> Result<Vec<RepoPath>> {
    let excluded = Excluded::new(project)?;
    let status = "status --porcelain -z -uall --ignored=matching --no-renames --ignore-submodules=all";
    // Git would otherwise take the lock of the user's index, to store what it has learnt.
    let status =
        project.git.command(status.split(' ')).setting(excluded.setting()).env("GIT_OPTIONAL_LOCKS", "0");
    let ignored = |record: &String| match record.split_at_checked(3)? {
        ("!! ", path) => Some(path.trim_end_matches('/').into()),
        ("?? ", path) => generated(project, path).map(RepoPath::from),
        _ => None,
    };
    Ok(status.list()?.iter().filter_map(ignored).collect())
}

/// Has git ignore one file, in this clone only.
pub fn ignore_in_this_clone(project: &Project, path: &Path) -> Result<()> {
    let (list, Some(path)) = (project.exclude_file(), project.relative(path)) else { return Ok(()) };
    let (known, pattern) = (files::read_text(&list).unwrap_or_default(), pattern(&path));
    if project.in_git && !known.lines().any(|line| line == pattern) {
        files::replace(&list, format!("{}\n{pattern}\n", known.trim_end()).as_bytes())?;
    }
    Ok(())
}
