//! Reading files within a limit, and writing them whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use walkdir::{DirEntry, WalkDir};

use super::encoding;

/// The largest PRD, checklist, prompt or config file that is read.
pub const SIZE_LIMIT: u64 = 32 << 20;

/// How the names of half-written files start. Snapshots skip them, and recovery removes them.
pub const TEMPORARY_PREFIX: &str = ".ralph-flow-tmp";

/// Whether this is a temporary file that a killed write has left behind.
pub fn is_half_written(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let failed = || format!("cannot read {}", path.display());
    let metadata = fs::metadata(path).with_context(failed)?;
    if !metadata.is_file() {
        bail!("{} is not a regular file; name the file itself", path.display());
    }
    if metadata.len() > SIZE_LIMIT {
        let path = path.display();
        let limit = SIZE_LIMIT >> 20;
        bail!("{path} is over the size limit of {limit} MiB; split it, or check that it is the right file");
    }
    fs::read(path).with_context(failed)
}

/// Reads text in any encoding that editors save.
pub fn read_text(path: &Path) -> Result<String> {
    match encoding::decode(&read(path)?) {
        Some((text, _)) => Ok(text),
        None => bail!("{} is not text; save it as UTF-8", path.display()),
    }
}

/// Replaces a user's file atomically and durably, keeping its mode and any symlink to it.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(&fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()), bytes, true)
}

/// Replaces one of our own files atomically, without waiting for the disk.
pub fn store(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, bytes, false)
}

fn write_atomically(path: &Path, bytes: &[u8], durable: bool) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = make_parent(path)?;
        let mut file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        if let Ok(existing) = fs::metadata(path) {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.write_all(bytes)?;
        if durable {
            file.as_file().sync_data()?;
        }
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Creates the folder that `path` is in, and returns it.
pub fn make_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        fs::create_dir_all(folder)?;
    }
    Ok(folder)
}

/// Creates the folders of a log, from `.ralph` or `ralph-flow` down, but never those of the project, which may have
/// been renamed or removed.
pub fn make_log_parent(path: &Path) -> io::Result<()> {
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    let own = folders
        .iter()
        .position(|folder| folder.ends_with(".ralph") || folder.ends_with("ralph-flow"))
        .unwrap_or(0);
    folders.iter().take(own + 1).rev().try_for_each(|folder| match fs::create_dir(folder) {
        Err(_) if folder.is_dir() => Ok(()),
        made => made,
    })
}

/// Removes a file, link or folder, with any read-only folders in it. One that is not there is no error.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|error| {
            if error.kind() != io::ErrorKind::PermissionDenied {
                return Err(error);
            }
            grant_owner_access(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path).or_else(|_| {
            let _writable = Writable::new(path.parent().map(Path::to_owned));
            fs::remove_file(path)
        }),
        Err(_) => Ok(()),
    };
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

/// Gives the owner every right to a folder and to those in it. Links are not followed.
fn grant_owner_access(folder: &Path) {
    // walkdir does not suit this, because it reads a folder before the folder could be made readable.
    let mut waiting = vec![folder.to_owned()];
    while let Some(path) = waiting.pop() {
        if let Some(folder) = fs::symlink_metadata(&path).ok().filter(|metadata| metadata.is_dir()) {
            let _ = fs::set_permissions(&path, Permissions::from_mode(folder.permissions().mode() | 0o700));
            waiting.extend(entries(&path));
        }
    }
}

/// Lets the owner write in folders that were read-only, and restores their permissions when it is dropped.
pub struct Writable(Vec<(PathBuf, Permissions)>);

impl Writable {
    pub fn new(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let open = |folder: PathBuf| {
            let before = fs::symlink_metadata(&folder)
                .ok()
                .filter(|it| it.is_dir() && it.permissions().readonly())?
                .permissions();
            fs::set_permissions(&folder, Permissions::from_mode(before.mode() | 0o200)).ok()?;
            Some((folder, before))
        };
        Self(folders.into_iter().filter_map(open).collect())
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        for (folder, before) in self.0.drain(..) {
            let _ = fs::set_permissions(folder, before);
        }
    }
}

/// Copies a file or symlink over whatever is at `to`, keeping its mode and modification time.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || -> Result<()> {
        let metadata = fs::symlink_metadata(from)?;
        let draft = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(make_parent(to)?, |draft| {
            match metadata.is_symlink() {
                true => std::os::unix::fs::symlink(fs::read_link(from)?, draft),
                false => reflink_copy::reflink_or_copy(from, draft).map(drop),
            }
        })?;
        if !metadata.is_symlink() {
            fs::set_permissions(&draft, metadata.permissions())?;
            File::open(&draft)?.set_modified(metadata.modified()?)?;
        }
        if fs::symlink_metadata(to).is_ok_and(|existing| existing.is_dir()) {
            remove(to)?;
        }
        Ok(draft.persist(to).map_err(|failure| failure.error)?)
    };
    copy().with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// Whether the file at `path` begins with all the bytes of the file at `start`.
pub fn starts_with(path: &Path, start: &Path) -> io::Result<bool> {
    let (mut whole, mut start) = (File::open(path)?, File::open(start)?);
    let (mut seen, mut expected) = ([0; 16 << 10], [0; 16 << 10]);
    loop {
        let count = start.read(&mut expected)?;
        if count == 0 {
            return Ok(true);
        }
        if whole.read_exact(&mut seen[..count]).is_err() || seen[..count] != expected[..count] {
            return Ok(false);
        }
    }
}

/// Whether two files hold the same bytes, or two symlinks have the same target.
pub fn are_same(one: &Path, other: &Path) -> bool {
    match (one.symlink_metadata(), other.symlink_metadata()) {
        (Ok(a), Ok(b)) if a.is_symlink() && b.is_symlink() => one.read_link().ok() == other.read_link().ok(),
        (Ok(a), Ok(b)) if a.is_file() && b.is_file() => {
            a.len() == b.len() && starts_with(one, other).unwrap_or(false)
        }
        _ => false,
    }
}

/// Moves a file, link or folder in the place of whatever is at `to`, which may be on another disk.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    remove(to)?;
    let _writable = Writable::new([from, to].iter().filter_map(|path| Some(path.parent()?.to_owned())));
    if make_parent(to).and_then(|_| fs::rename(from, to)).is_ok() {
        return Ok(());
    }
    for file in walk(from, usize::MAX) {
        copy(&file, &to.join(file.strip_prefix(from)?).components().collect::<PathBuf>())?;
    }
    remove(from)
}

/// Gives a file the present time, by which build tools know that it has changed.
pub fn touch(path: &Path) -> io::Result<()> {
    File::open(path)?.set_modified(std::time::SystemTime::now())
}

/// The entries of a folder in name order; none if it can't be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Up to `limit` files and symlinks at or under `path`. They come in reverse name order, and links are not followed.
pub fn walk(path: &Path, limit: usize) -> Vec<PathBuf> {
    let entries =
        WalkDir::new(path).follow_root_links(false).sort_by(|a, b| b.file_name().cmp(a.file_name()));
    let is_wanted = |entry: &DirEntry| entry.file_type().is_file() || entry.file_type().is_symlink();
    entries.into_iter().flatten().filter(is_wanted).take(limit).map(DirEntry::into_path).collect()
}

/// The path with links and `..` resolved, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.to_owned(),
    }
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Removes a file, and then up to `levels` folders above it for as long as they are empty.
pub fn remove_with_empty_folders(path: &Path, levels: usize) -> Result<()> {
    remove(path)?;
    for folder in path.ancestors().skip(1).take(levels) {
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_only_folders_are_removed_and_links_out_of_them_are_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let [cache, module, outside] =
            ["cache", "cache/module", "outside"].map(|name| root.path().join(name));
        [&cache, &module, &outside].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        std::os::unix::fs::symlink(&outside, module.join("link")).unwrap();
        let close = |folder: &Path| fs::set_permissions(folder, Permissions::from_mode(0o500)).unwrap();
        let is_closed = |folder: &Path| fs::metadata(folder).unwrap().permissions().readonly();
        [&module, &outside].iter().for_each(|folder| close(folder));
        // Root can remove a folder without any rights, so granting them is also tested by itself.
        grant_owner_access(&cache);
        assert!(!is_closed(&module) && is_closed(&outside));
        close(&module);
        remove(&cache).unwrap();
        assert!(!cache.exists() && outside.exists());
    }
}

#[test]
fn two_threads_can_copy_into_one_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for name in ["one", "two"] {
            let (from, to) = (folder.path().join(name), folder.path().join("to").join(name));
            fs::write(&from, name).unwrap();
            scope.spawn(move || {
                for _ in 0..200 {
                    copy(&from, &to).unwrap();
                    assert_eq!(read_text(&to).unwrap(), name);
                }
            });
        }
    });
}
