//! Where a project outside git was last seen. Our repository for it is named by its path, so a rename must be followed.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Result;

use super::project::{Project, cache_for};
use crate::base::files;

/// The file inside the project that holds its path.
pub fn file(project: &Project) -> PathBuf {
    project.journal().with_file_name("place")
}

pub fn note(project: &Project) -> Result<()> {
    files::store(&file(project), project.dir.as_os_str().as_bytes())
}

/// Moves our repository and its shelf to match the project's path, if the project has been renamed.
pub fn follow_rename(project: &Project) -> Result<()> {
    let noted = std::fs::read(file(project)).ok().filter(|_| !project.in_git);
    let Some(old) = noted.map(|path| PathBuf::from(OsString::from_vec(path))) else { return Ok(()) };
    let [from, to] = [&old, &project.dir].map(|dir| cache_for(dir));
    if !old.exists() && from.exists() && !to.exists() { files::rename(&from, &to) } else { Ok(()) }
}
