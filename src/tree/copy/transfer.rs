//! Copying the files that a [`CopyPlan`] lists, within a budget.
//!
//! No file is ever hard-linked, because package managers and compilers write through such links.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use globset::GlobSet;
use rayon::prelude::*;

use super::mirror::{self, CopyPlan, Wanted};
use crate::base::files;
use crate::base::mark::{Mark, mark};
use crate::base::relocation::Relocation;
use crate::process::halt;

/// The most bytes that are copied at once where the disk can't share blocks. Half of the free space is a limit too.
const BUDGET: u64 = 4 << 30;
const BLOCK: u64 = 4 << 10;
/// A larger ignored file is not searched for the project's path.
const LARGEST_REWRITTEN: u64 = 4 << 20;
/// Each thread takes this many files at a time, so that two seldom wait for the lock of one folder.
const BATCH: usize = 256;

pub(super) struct Transfer<'a> {
    pub roots: &'a Relocation,
    /// The files and folders that git ignores in the user's tree.
    pub ignored: &'a HashSet<PathBuf>,
    /// See [`Mirror::seeded`](mirror::Mirror::seeded).
    pub seeded: SystemTime,
    /// The time that source files get. With the user's times, a build tool would think that the user's build is up to
    /// date for the copy.
    pub source_time: SystemTime,
    pub shares_blocks: bool,
}

/// The files or folders that were taken out of a plan for their size.
#[derive(Default)]
pub(super) struct LeftBehind {
    pub builds: Vec<PathBuf>,
    pub data: Vec<PathBuf>,
    /// Whether the rest is still over the budget.
    pub is_over: bool,
}

/// Whether the disk can give the copy the blocks of this file, so that its size costs nothing.
pub(super) fn can_share_blocks(sample: &Path, folder: &Path) -> bool {
    let trial = folder.join(files::TEMPORARY_PREFIX);
    let can = reflink_copy::reflink(sample, &trial).is_ok();
    let _ = fs::remove_file(trial);
    can
}

/// A relocation for each other way in which files spell the project's path: that of make and the shell, that of Ninja,
/// and that of URLs. Most paths are spelled alike in all of them, and need none.
fn escaped(roots: &Relocation) -> Vec<Relocation> {
    let escapes: [fn(&Path) -> Option<String>; 3] = [
        |path| Some(path.to_str()?.replace(' ', r"\ ")),
        |path| Some(path.to_str()?.replace(' ', "$ ")),
        |path| Some(url::Url::from_file_path(path).ok()?.path().to_owned()),
    ];
    let pairs = escapes.iter().filter_map(|escape| escape(&roots.original).zip(escape(&roots.copy)));
    pairs
        .filter(|(original, _)| Path::new(original) != roots.original)
        .map(|(original, copy)| Relocation::new(original.as_ref(), None, copy.as_ref()))
        .collect()
}

impl Transfer<'_> {
    fn ignored_top<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().filter(|folder| self.ignored.contains(*folder)).last()
    }

    /// Takes ignored folders out of the plan until it is within the budget: builds first, and the largest first.
    pub fn trim(&self, plan: &mut CopyPlan, named: &GlobSet) -> LeftBehind {
        let free = rustix::fs::statvfs(&self.roots.copy)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let cost = |file: &Wanted| if self.shares_blocks { 0 } else { file.size.max(BLOCK) };
        let counted = || plan.files.iter().filter(|file| file.is_new && !named.is_match(&file.path));
        let (budget, mut total) = (BUDGET.min(free / 2), counted().map(cost).fold(0, u64::saturating_add));
        let mut left = LeftBehind::default();
        if total <= budget {
            return left;
        }
        let mut sizes: BTreeMap<&Path, u64> = BTreeMap::new();
        for (top, file) in counted().filter_map(|file| Some((self.ignored_top(&file.path)?, file))) {
            *sizes.entry(top).or_default() += cost(file);
        }
        let is_build = |top: &Path| mirror::is_build(&self.roots.original.join(top));
        let mut tops: Vec<(bool, u64, &Path)> =
            sizes.into_iter().map(|(top, size)| (is_build(top), size, top)).collect();
        tops.sort();
        while total > budget
            && let Some((is_build, size, top)) = tops.pop()
        {
            total = total.saturating_sub(size);
            if is_build { &mut left.builds } else { &mut left.data }.push(top.to_owned());
        }
        left.is_over = total > budget;
        let is_left = |path: &Path| {
            left.builds.iter().chain(&left.data).any(|top| path.starts_with(top)) && !named.is_match(path)
        };
        plan.files.retain(|file| !is_left(&file.path));
        plan.folders.retain(|folder| !is_left(folder));
        plan.repositories.retain(|folder| !is_left(folder));
        left
    }

    /// Copies the plan's files, and gives each with the mark of its copy. A file that has gone or can't be read is
    /// passed over.
    pub fn carry_out<'p>(&self, plan: &'p CopyPlan) -> Result<Vec<(&'p Wanted, Mark)>> {
        for folder in plan.folders.iter().map(|folder| self.roots.copy.join(folder)) {
            fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let escaped = escaped(self.roots);
        let copy_all = |files: &'p [Wanted]| -> Result<Vec<_>> {
            let mut done = Vec::new();
            for file in files {
                let copied = self
                    .copy(file, &escaped)
                    .with_context(|| format!("cannot copy {}", file.path.display()))?;
                done.extend(copied.map(|ours| (file, mark(&ours))));
            }
            Ok(done)
        };
        if plan.files.len() <= BATCH {
            return copy_all(&plan.files);
        }
        let batches = plan.files.par_chunks(BATCH).map(|files| {
            anyhow::ensure!(
                halt::requested().is_none(),
                "the run was stopped while the project was being copied"
            );
            copy_all(files)
        });
        Ok(batches.collect::<Result<Vec<_>>>()?.concat())
    }

    fn copy(&self, wanted: &Wanted, escaped: &[Relocation]) -> Result<Option<Metadata>> {
        let [from, to] = [&self.roots.original, &self.roots.copy].map(|root| root.join(&wanted.path));
        let is_ignored = self.ignored_top(&wanted.path).is_some();
        if !wanted.is_new {
            // A story's own files come back when it has landed. They are left alone, since new times would cause a
            // rebuild.
            let mode = |path: &Path| path.symlink_metadata().ok().map(|file| file.mode());
            if !is_ignored && mode(&from) == mode(&to) && files::are_same(&from, &to) {
                return Ok(Some(to.symlink_metadata()?));
            }
            files::remove(&to)?;
        }
        let written = self.write(&from, &to, is_ignored, escaped).or_else(|_| {
            let _writable = files::Writable::new(files::make_parent(&to).ok().map(Path::to_owned));
            let _ = fs::remove_file(&to);
            self.write(&from, &to, is_ignored, escaped)
        });
        Ok(written?)
    }

    fn write(
        &self,
        from: &Path,
        to: &Path,
        is_ignored: bool,
        escaped: &[Relocation],
    ) -> io::Result<Option<Metadata>> {
        // The file may have become a link or a pipe since it was listed.
        let Ok(mut source) =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(from)
        else {
            let Ok(target) = from.read_link() else { return Ok(None) };
            std::os::unix::fs::symlink(if is_ignored { self.roots.path(target) } else { target }, to)?;
            return to.symlink_metadata().map(Some);
        };
        let theirs = source.metadata()?;
        if !theirs.is_file() {
            return Ok(None);
        }
        let mut start = Vec::new();
        if is_ignored && theirs.len() <= LARGEST_REWRITTEN {
            start.reserve(theirs.len() as usize + 1);
            Read::by_ref(&mut source).take(LARGEST_REWRITTEN).read_to_end(&mut start)?;
        }
        let start = if memchr::memchr(0, &start).is_none() {
            escaped.iter().fold(self.roots.bytes(&start), |text, roots| match roots.bytes(&text) {
                Cow::Owned(moved) => Cow::Owned(moved),
                Cow::Borrowed(_) => text,
            })
        } else {
            Cow::Borrowed(&*start)
        };
        let copy = if self.shares_blocks
            && matches!(start, Cow::Borrowed(_))
            && reflink_copy::reflink(from, to).is_ok()
        {
            File::open(to)?
        } else {
            let mut copy = File::options().write(true).create_new(true).mode(theirs.mode()).open(to)?;
            copy.write_all(&start)?;
            if start.is_empty() {
                io::copy(&mut source, &mut copy)?;
            }
            copy
        };
        let before_sources = self.seeded - Duration::from_secs(1);
        copy.set_modified(if is_ignored {
            theirs.modified()?.min(before_sources)
        } else {
            self.source_time
        })?;
        copy.metadata().map(Some)
    }
}
