//! Byte-for-byte copies of files that no snapshot holds, kept on disk so that they outlive a crash.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::files;
use crate::git::{Project, RepoPath};

/// A larger file is known by its length and time alone.
const LARGEST_COMPARED: u64 = 1 << 20;

pub struct Backups {
    /// Each folder of copies, with the folder that it mirrors. Paths in the working tree are stored
    /// relative to it, so that a moved project is not restored to its old place.
    mirrors: [(PathBuf, PathBuf); 2],
}

impl Backups {
    pub fn new(project: &Project, name: &str) -> Self {
        let folder = project.scratch().join(name);
        Self {
            mirrors: [(folder.join("inside"), project.root.clone()), (folder.join("outside"), "/".into())],
        }
    }

    pub fn copy_of(&self, original: &Path) -> PathBuf {
        let place = |(copies, mirrored): &(PathBuf, PathBuf)| {
            Some(copies.join(original.strip_prefix(mirrored).ok()?))
        };
        self.mirrors.iter().find_map(place).unwrap_or_default()
    }

    pub fn originals(&self) -> Vec<PathBuf> {
        let mut originals = Vec::new();
        for (folder, mirrored) in &self.mirrors {
            let copies = files::walk(folder, usize::MAX);
            let whole = copies.iter().filter(|copy| !files::is_half_written(copy));
            originals.extend(whole.filter_map(|copy| Some(mirrored.join(copy.strip_prefix(folder).ok()?))));
        }
        originals
    }

    /// Holds copies of exactly these files from now on.
    pub fn keep(&self, originals: &[PathBuf]) -> Result<()> {
        let wanted: HashSet<&PathBuf> = originals.iter().collect();
        for unwanted in self.originals().iter().filter(|path| !wanted.contains(path)) {
            files::remove(&self.copy_of(unwanted))?;
        }
        for original in originals.iter().filter(|path| self.differs(path)) {
            // A file that can't be read, or has just gone, can't be kept. That is not an error.
            let is_readable = || original.is_symlink() || fs::File::open(original).is_ok();
            files::copy(original, &self.copy_of(original))
                .or_else(|why| if is_readable() { Err(why) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// Whether the file has been changed, removed or added since it was copied.
    pub fn differs(&self, original: &Path) -> bool {
        let copy = self.copy_of(original);
        let (Ok(now), Ok(then)) = (original.symlink_metadata(), copy.symlink_metadata()) else { return true };
        if now.is_symlink() || then.is_symlink() {
            return fs::read_link(original).ok() != fs::read_link(&copy).ok();
        }
        if now.len() != then.len() || now.permissions() != then.permissions() {
            return true;
        }
        if now.len() > LARGEST_COMPARED {
            return now.modified().ok() != then.modified().ok();
        }
        !files::starts_with(original, &copy).unwrap_or(false)
    }

    /// Makes the file as it was, which is absent if there is no copy.
    pub fn put_back(&self, original: &Path) -> Result<()> {
        let copy = self.copy_of(original);
        if copy.symlink_metadata().is_ok() { files::copy(&copy, original) } else { files::remove(original) }
    }
}

/// Saves a file that is about to be replaced, and says where. `None` if there is no such file.
pub fn set_aside(project: &Project, path: &Path) -> Result<Option<PathBuf>> {
    let Some(name) = path.file_name().filter(|_| path.is_file()) else { return Ok(None) };
    let time = chrono::Local::now().format("%Y%m%d-%H%M%S%.6f");
    let saved = project.scratch().join("rejected").join(format!("{time}-{}", name.to_string_lossy()));
    files::copy(&files::resolved(path), &saved)?;
    Ok(Some(saved))
}

/// Clears the way for a file to be put back, and gives a sentence on where the rejected version is.
pub fn reject(project: &Project, path: &Path) -> Result<String> {
    let saved = set_aside(project, path)?;
    // A link or a folder in its place could lead the write astray.
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
        files::remove(path)?;
    }
    Ok(saved.map(|saved| format!(" The rejected version is {}", saved.display())).unwrap_or_default())
}

/// A new folder for files that are stored for good.
pub fn new_folder(project: &Project, name: &str) -> PathBuf {
    let time = chrono::Local::now().format("%Y%m%d-%H%M%S%.6f");
    project.own_folder().join("kept").join(format!("{time}-{name}"))
}

/// Stores files in a [`new_folder`], each under its own path, and gives the folder.
pub fn store(
    project: &Project,
    name: &str,
    paths: &[RepoPath],
    source: impl Fn(&RepoPath) -> PathBuf,
) -> Result<PathBuf> {
    let folder = new_folder(project, name);
    for path in paths {
        let place = project.absolute(path);
        files::copy(&source(path), &folder.join(place.strip_prefix(&project.root)?))?;
    }
    Ok(folder)
}

#[test]
fn a_half_written_copy_is_no_backup() {
    let folder = tempfile::tempdir().unwrap();
    let (copies, project) = (folder.path().join("copies"), folder.path().join("project"));
    for name in [".env", ".ralph-flow-tmpAbC123"] {
        files::store(&copies.join(name), b"text").unwrap();
    }
    let backups = Backups { mirrors: [(copies, project.clone()), (folder.path().join("none"), "/".into())] };
    assert_eq!(backups.originals(), [project.join(".env")]);
}
