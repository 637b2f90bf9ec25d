//! Making a copy's files like the user's, by comparing both trees with how they were last seen.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rayon::prelude::*;

use crate::base::mark::{Mark, UNSETTLED, digest, mark, settled_mark};
use crate::base::relocation::Relocation;
use crate::base::{files, locked};
use crate::git;

/// Stands for a path. It is a digest, because a project can have a million files.
type Key = u64;

/// These are never copied. Gradle's folder holds the project's path in binary files.
const NOT_COPIED: &[&str] = &[".gradle", ".ralph/runs", ".ralph/ralph-flow", ".ralph/copy"];

/// With fewer subfolders than this, comparing them takes less time than waking another thread.
const FEWEST_FOR_THREADS: usize = 8;

fn key(path: &Path) -> Key {
    digest(path.as_os_str())
}

/// Whether the folder holds a build or a cache. Once it is copied, the copy's own builds keep it up to date.
pub(super) fn is_build(folder: &Path) -> bool {
    ["CACHEDIR.TAG", "CMakeCache.txt"].iter().any(|sign| folder.join(sign).exists())
        && !folder.join("pyvenv.cfg").exists()
}

pub(super) struct Mirror {
    /// For each file that was copied, the marks of the user's file and of ours at that time. For each folder, a digest
    /// of all the marks in the user's, and the mark of ours.
    known: HashMap<Key, [Mark; 2]>,
    /// No source in the copy is older than this, and no ignored file that came from the user is as new.
    pub seeded: SystemTime,
}

/// A file to copy, by its path from the root.
pub(super) struct Wanted {
    pub path: PathBuf,
    pub size: u64,
    pub is_new: bool,
    pub mark: Mark,
}

/// What it takes to bring a copy up to date, once the files that must go are gone.
#[derive(Default)]
pub(super) struct CopyPlan {
    pub folders: Vec<PathBuf>,
    pub files: Vec<Wanted>,
    /// The folders that are repositories in the user's tree.
    pub repositories: Vec<PathBuf>,
    /// The files and folders that have been removed from the copy.
    pub removed: Vec<PathBuf>,
}

/// How a folder of the copy is treated.
#[derive(Clone, Copy, PartialEq)]
enum Zone {
    /// What checks and `setup` have written to ignored files stays.
    Usual,
    /// The folder holds installed packages. As in `Usual`, the copy's writes stay, and so do its removals.
    Installed,
    /// Everything becomes as the user has it.
    Reset,
}

/// One comparison of the two trees.
pub(super) struct Comparison<'a> {
    pub roots: &'a Relocation,
    /// Whether snapshots of the copy hold the file.
    pub is_source: &'a (dyn Fn(&Path) -> bool + Sync),
    /// The folders in which the copy has edited files that snapshots hold, since the last comparison.
    pub edited: &'a HashSet<PathBuf>,
    /// The folders that were too large to copy.
    pub left_behind: &'a [PathBuf],
}

impl Mirror {
    pub fn new() -> Self {
        // Git must read every file again that is as new as its index, so the sources get a time just past.
        Self { known: HashMap::new(), seeded: SystemTime::now() - Duration::from_secs(1) }
    }

    /// Reads what [`Self::save`] wrote. A later Rust may hash differently, so the file starts with a known hash, which
    /// must match.
    pub fn load(file: &Path) -> Option<Self> {
        let bytes = fs::read(file).ok()?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let ([check, seeded], rest) = words.split_first_chunk()?;
        let known = rest.as_chunks().0.iter().map(|[key, theirs, ours]| (*key, [*theirs, *ours])).collect();
        (*check == key(Path::new("check")))
            .then(|| Self { known, seeded: UNIX_EPOCH + Duration::from_nanos(*seeded) })
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        let seeded = self.seeded.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let known = self.known.iter().flat_map(|(key, [theirs, ours])| [*key, *theirs, *ours]);
        let words = [key(Path::new("check")), seeded].into_iter().chain(known);
        files::store(file, &words.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())
    }

    pub fn note_copied(&mut self, wanted: &Wanted, ours: Mark) {
        self.known.insert(key(&wanted.path), [wanted.mark, ours]);
    }

    /// Notes the folders that were made and filled from nothing, so that the next comparison need not look into them.
    pub fn note_filled(&mut self, copy: &Path, folders: &[PathBuf]) {
        for folder in folders {
            if let (Some([_, ours]), Ok(made)) =
                (self.known.get_mut(&key(folder)), copy.join(folder).metadata())
            {
                *ours = settled_mark(&made, SystemTime::now());
            }
        }
    }

    /// Removes from the copy what the user's tree no longer has, and says what it lacks.
    pub fn compare(&mut self, comparison: &Comparison) -> Result<CopyPlan> {
        let walk = Walk::new(self, comparison);
        walk.folder(Path::new(""), true, Zone::Usual).map(|()| walk.finish())
    }

    /// Like [`Self::compare`] for these paths alone, where nothing that the copy has written is to stay.
    pub fn compare_afresh(&mut self, comparison: &Comparison, paths: &[PathBuf]) -> Result<CopyPlan> {
        let walk = Walk::new(self, comparison);
        for path in paths {
            let [theirs, ours] =
                [&comparison.roots.original, &comparison.roots.copy].map(|root| root.join(path));
            walk.entry(path, theirs.symlink_metadata().ok(), ours.symlink_metadata().ok(), Zone::Reset)?;
        }
        Ok(walk.finish())
    }
}

fn listing(folder: &Path) -> Vec<(OsString, Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?))).collect()
}

/// A comparison in progress. Several threads share it, because looking at every file takes most of a run's start.
struct Walk<'a> {
    known: Mutex<&'a mut HashMap<Key, [Mark; 2]>>,
    comparison: &'a Comparison<'a>,
    now: SystemTime,
    plan: Mutex<CopyPlan>,
}

impl<'a> Walk<'a> {
    fn new(mirror: &'a mut Mirror, comparison: &'a Comparison) -> Self {
        Self {
            known: Mutex::new(&mut mirror.known),
            comparison,
            now: SystemTime::now(),
            plan: Mutex::default(),
        }
    }

    fn finish(self) -> CopyPlan {
        std::mem::take(&mut locked(&self.plan))
    }

    fn folder(&self, folder: &Path, is_theirs: bool, zone: Zone) -> Result<()> {
        let Relocation { original, copy, .. } = self.comparison.roots;
        let theirs = if is_theirs { listing(&original.join(folder)) } else { Vec::new() };
        let has_repository = theirs.iter().any(|(name, _)| name == ".git");
        if has_repository && folder != "" {
            locked(&self.plan).repositories.push(folder.to_owned());
        }
        let marks = [
            self.digest_of(&theirs),
            copy.join(folder).metadata().map_or(UNSETTLED, |it| settled_mark(&it, self.now)),
        ];
        let earlier = if is_theirs { locked(&self.known).insert(key(folder), marks) } else { None };
        let is_unchanged =
            earlier == Some(marks) && !marks.contains(&UNSETTLED) && !self.comparison.edited.contains(folder);
        if is_unchanged && zone != Zone::Reset {
            let inner: Vec<_> =
                theirs.iter().filter(|(name, file)| file.is_dir() && name != ".git").collect();
            let compare = |(name, _): &&(OsString, _)| self.subfolder(&folder.join(name), true, true, zone);
            return if inner.len() < FEWEST_FOR_THREADS {
                inner.iter().try_for_each(compare)
            } else {
                inner.par_iter().try_for_each(compare)
            };
        }
        let mut pairs: BTreeMap<OsString, [Option<Metadata>; 2]> = BTreeMap::new();
        for (side, files) in [theirs, listing(&copy.join(folder))].into_iter().enumerate() {
            files.into_iter().for_each(|(name, file)| pairs.entry(name).or_default()[side] = Some(file));
        }
        pairs.remove(OsStr::new(".git"));
        pairs
            .into_iter()
            .try_for_each(|(name, [theirs, ours])| self.entry(&folder.join(name), theirs, ours, zone))
    }

    fn digest_of(&self, files: &[(OsString, Metadata)]) -> Mark {
        let mut sum: Mark = 1;
        for (name, file) in files {
            match if file.is_dir() { 1 } else { settled_mark(file, self.now) } {
                UNSETTLED => return UNSETTLED,
                mark => sum = sum.wrapping_add(digest((name, mark))),
            }
        }
        sum
    }

    fn entry(
        &self,
        path: &Path,
        theirs: Option<Metadata>,
        mut ours: Option<Metadata>,
        zone: Zone,
    ) -> Result<()> {
        let theirs = theirs.filter(|it| it.is_dir() || it.is_file() || it.is_symlink());
        let here = || self.comparison.roots.copy.join(path);
        if theirs.as_ref().zip(ours.as_ref()).is_some_and(|(theirs, ours)| theirs.is_dir() != ours.is_dir()) {
            locked(&self.plan).removed.push(path.to_owned());
            files::remove(&here())?;
            ours = None;
        }
        if theirs.iter().chain(&ours).any(Metadata::is_dir) {
            return self.subfolder(path, theirs.is_some(), ours.is_some(), zone);
        }
        let known = locked(&self.known).get(&key(path)).copied();
        let is_ours_to_keep = || zone != Zone::Reset && !(self.comparison.is_source)(path);
        let Some(theirs) = theirs else {
            if known.is_some() || !is_ours_to_keep() {
                locked(&self.known).remove(&key(path));
                locked(&self.plan).removed.push(path.to_owned());
                files::remove(&here())?;
            }
            return Ok(());
        };
        let is_current = known.is_some_and(|[their_mark, our_mark]| {
            their_mark == mark(&theirs)
                && match &ours {
                    Some(ours) => our_mark == mark(ours) || is_ours_to_keep(),
                    None => zone == Zone::Installed,
                }
        });
        if !is_current {
            let (size, mark) = (theirs.len(), settled_mark(&theirs, self.now));
            locked(&self.plan).files.push(Wanted {
                path: path.to_owned(),
                size,
                is_new: ours.is_none(),
                mark,
            });
        }
        Ok(())
    }

    fn subfolder(&self, path: &Path, is_theirs: bool, is_ours: bool, zone: Zone) -> Result<()> {
        let here = self.comparison.roots.copy.join(path);
        if NOT_COPIED.iter().any(|name| path.ends_with(name))
            || self.comparison.left_behind.iter().any(|it| it == path)
        {
            return Ok(());
        }
        let was_copied = locked(&self.known).contains_key(&key(path));
        let zone = match zone {
            // Whatever was in a folder that has gone must come again.
            _ if !is_ours => Zone::Reset,
            Zone::Usual if is_build(&here) => return Ok(()),
            Zone::Usual if !is_theirs && git::is_installed(&here) => return Ok(()),
            Zone::Usual if here.ends_with("node_modules") || here.join("pyvenv.cfg").exists() => {
                Zone::Installed
            }
            zone => zone,
        };
        if is_theirs && !is_ours {
            locked(&self.plan).folders.push(path.to_owned());
        }
        let was_empty = !is_theirs && fs::read_dir(&here).is_ok_and(|mut entries| entries.next().is_none());
        self.folder(path, is_theirs, zone)?;
        // An empty folder that `setup` has made stays. A folder that has just been emptied goes, because Python would
        // see a package in it.
        if !is_theirs && (was_copied || !was_empty || zone == Zone::Reset) {
            if files::entries(&here) == [here.join("__pycache__")] {
                files::remove(&here.join("__pycache__"))?;
            }
            if fs::remove_dir(&here).is_ok() {
                locked(&self.known).remove(&key(path));
            }
        }
        Ok(())
    }
}
