//! Giving files other content for a while, in a way that any later process can undo.
//!
//! The true bytes are on disk before a file is touched. The run puts them back, or its watchdog does if it is
//! killed, or else the next run.

use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use git2::MergeFileInput;

use super::files;

/// What a file is to be.
pub struct Replacement {
    /// From the root of the tree.
    pub path: PathBuf,
    /// `None` removes it.
    pub content: Option<Vec<u8>>,
    pub is_executable: bool,
}

/// The record of a swap. It has a folder for each file, which holds the files that the constants below name.
pub struct Swap {
    folder: PathBuf,
    root: PathBuf,
}

/// The file's path from the root. It is written last and removed first, so without it there is nothing to undo.
const PATH: &str = "path";
/// Either of these is missing if there is no file in that state.
const TRUE: &str = "true";
const SWAPPED: &str = "swapped";
/// The path of the root, beside those folders. A link would lead test runners that search `.git` in a circle.
const ROOT: &str = "root";

/// Waits for the clock to begin a new second. Python and make can take a file for unchanged within one.
pub fn wait_for_new_second() {
    std::thread::sleep(next_second(SystemTime::now()).duration_since(SystemTime::now()).unwrap_or_default());
}

fn next_second(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + 1)
}

impl Swap {
    pub fn new(scratch: &Path, root: &Path) -> Self {
        Self { folder: scratch.join("swap"), root: root.to_owned() }
    }

    /// The swap that is recorded there, if there is one.
    pub fn recorded(scratch: &Path) -> Option<Self> {
        Some(Self::new(scratch, &read_path(&scratch.join("swap").join(ROOT))?))
    }

    pub fn apply(&self, replacements: &[Replacement]) -> Result<()> {
        files::remove(&self.folder)?;
        files::store(&self.folder.join(ROOT), self.root.as_os_str().as_bytes())?;
        for (number, Replacement { path, content, is_executable }) in replacements.iter().enumerate() {
            let record = self.folder.join(number.to_string());
            let file = self.root.join(path);
            if file.is_file() {
                files::copy(&file, &record.join(TRUE))?;
                File::open(record.join(TRUE))?.sync_data()?;
            }
            if let Some(content) = content {
                files::replace(&record.join(SWAPPED), content)?;
                let mode = if *is_executable { 0o755 } else { 0o644 };
                let permissions = file.metadata().map_or(Permissions::from_mode(mode), |it| it.permissions());
                fs::set_permissions(record.join(SWAPPED), permissions)?;
            }
            files::replace(&record.join(PATH), path.as_os_str().as_bytes())?;
            put(&record.join(SWAPPED), &file)?;
        }
        Ok(())
    }

    /// Puts back the files that nobody has touched since.
    pub fn undo_untouched(&self) -> Result<()> {
        for (record, file) in self.files() {
            let now = fs::read(&file).ok();
            if now == fs::read(record.join(SWAPPED)).ok() {
                put(&record.join(TRUE), &file)?;
            } else if now != fs::read(record.join(TRUE)).ok() {
                continue;
            }
            files::remove(&record.join(PATH))?;
        }
        Ok(())
    }

    /// Puts back every file, with any edit that was made to it since. Where that can't be merged, `store` gets
    /// the file before it is replaced.
    pub fn undo(&self, mut store: impl FnMut(&Path) -> Result<()>) -> Result<()> {
        self.undo_untouched()?;
        for (record, file) in self.files() {
            match merged(&record, &file) {
                Some(content) => files::replace(&file, &content)?,
                None => store(&file).and_then(|()| put(&record.join(TRUE), &file))?,
            }
            files::remove(&record.join(PATH))?;
        }
        files::remove(&self.folder)
    }

    /// The record and the place of each file that is still swapped.
    fn files(&self) -> Vec<(PathBuf, PathBuf)> {
        let with_place = |record: PathBuf| {
            let file = self.root.join(read_path(&record.join(PATH))?);
            Some((record, file))
        };
        files::entries(&self.folder).into_iter().filter_map(with_place).collect()
    }
}

fn read_path(file: &Path) -> Option<PathBuf> {
    Some(std::ffi::OsStr::from_bytes(&fs::read(file).ok()?).into())
}

/// Gives `file` this version, and a time that no version before it has had.
fn put(version: &Path, file: &Path) -> Result<()> {
    let _writable = files::Writable::new(file.parent().map(Path::to_owned));
    if !version.exists() {
        return files::remove(file);
    }
    let now = SystemTime::now();
    let earlier = file.metadata().and_then(|it| it.modified()).map_or(now, |time| time.min(now));
    let least = if version.ends_with(TRUE) && file.exists() { next_second(earlier) } else { now };
    files::copy(version, file)?;
    Ok(File::open(file)?.set_modified(now.max(least))?)
}

fn merged(record: &Path, file: &Path) -> Option<Vec<u8>> {
    let [swapped, true_bytes, now] =
        [&record.join(SWAPPED), &record.join(TRUE), file].map(|it| fs::read(it).ok());
    // Unlike the rest of git2, `merge_file` does not start the library.
    git2::Odb::new().ok()?;
    let merged = git2::merge_file(
        MergeFileInput::new().content(&swapped?),
        MergeFileInput::new().content(&true_bytes?),
        MergeFileInput::new().content(&now?),
        None,
    );
    merged.ok().filter(|merged| merged.is_automergeable()).map(|merged| merged.content().to_vec())
}

#[test]
fn undoing_keeps_or_stores_what_was_edited_meanwhile() {
    let [scratch, root] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let write = |name: &str, text: &str| fs::write(root.path().join(name), text).unwrap();
    let replacement = |name: &str, text: Option<&str>| Replacement {
        path: name.into(),
        content: text.map(Into::into),
        is_executable: false,
    };
    let kept = ["untouched", "removed", "apart", "overlapping"];
    kept.iter().for_each(|name| write(name, "right\n1\n2\n"));
    let wrong = Some("wrong\n1\n2\n");
    let replacements = ["untouched", "apart", "overlapping", "added"].map(|name| replacement(name, wrong));
    let replacements: Vec<_> = replacements.into_iter().chain([replacement("removed", None)]).collect();
    Swap::new(scratch.path(), root.path()).apply(&replacements).unwrap();
    write("apart", "wrong\n1\n2\nmine\n");
    write("overlapping", "mine\n1\n2\n");

    let mut stored = Vec::new();
    let store = |file: &Path| {
        stored.push(fs::read_to_string(file)?);
        Ok(())
    };
    Swap::recorded(scratch.path()).unwrap().undo(store).unwrap();
    let texts = kept.map(|name| fs::read_to_string(root.path().join(name)).unwrap());
    assert_eq!(texts, ["right\n1\n2\n", "right\n1\n2\n", "right\n1\n2\nmine\n", "right\n1\n2\n"]);
    assert_eq!(stored, ["mine\n1\n2\n"]);
    assert!(!root.path().join("added").exists() && Swap::recorded(scratch.path()).is_none());
}
