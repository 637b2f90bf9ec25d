//! Bringing a copy up to date: with the user's tree as it is now, or with a commit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::mirror::{Comparison, CopyPlan, Mirror};
use super::source::{self, CopySource};
use super::transfer::{self, Transfer};
use super::{PrivateCopy, surroundings};
use crate::base::relocation::Relocation;
use crate::base::{files, text};
use crate::git::{self, CommitId, Delta, Head, PrivateRepository, Project, RepoPath, Snapshot};
use crate::stop::{self, Stop};
use crate::toolchain;
use crate::tree::{Base, OwnChanges, Owner, Tree};

/// The file that stores the [`Mirror`]. It is there only between runs, so a copy without it was in use when its run was
/// killed.
const MIRROR: &str = "mirror";
/// How long a copy that nothing has used is taken to be up to date.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// What an agent must resolve, now that its work stands on other files.
#[derive(Default)]
pub struct Conflicts {
    /// The files that hold conflict markers.
    pub marked: Vec<RepoPath>,
    /// The edits that markers can't show, as when one side has deleted the file. The tree lacks them.
    pub unmerged: Vec<Delta>,
    /// What other work has done to those files.
    pub theirs: Vec<Delta>,
}

/// The files of a copy, as opposed to what git makes of them.
pub(super) struct CopyFiles {
    pub source: Arc<CopySource>,
    /// The folder that holds the tree, the git directory and our own files.
    pub place: PathBuf,
    pub project: Project,
    roots: Arc<Relocation>,
    mirror: Mirror,
    shares_blocks: Option<bool>,
    left_behind: Vec<PathBuf>,
    /// What git ignored in the user's tree when it was last asked.
    ignored: Vec<RepoPath>,
    /// The user's `HEAD`, the number of landings and the time at the last comparison. `None` if the copy has been used
    /// since.
    fresh: Option<(Head, u64, Instant)>,
    /// What the user has yet to be told.
    remarks: Vec<String>,
}

impl CopyFiles {
    pub fn open(source: Arc<CopySource>, number: usize) -> stop::Result<Self> {
        let inside = || {
            Stop::immovable("its copies would be inside it, unless XDG_STATE_HOME names a folder elsewhere")
        };
        let folder = source.folder().ok_or_else(inside)?;
        source.claim(&folder)?;
        let place = folder.join(number.to_string());
        let root = surroundings::root_in(&place, &source.users.root);
        let project = source.users.copied_to(&root, &place);
        let roots = project.relocation.clone().ok_or_else(inside)?;
        let kept = Mirror::load(&place.join(MIRROR)).filter(|_| root.is_dir());
        files::remove(&place.join(MIRROR))?;
        let is_kept = kept.is_some();
        let (left_behind, ignored, remarks) = Default::default();
        let mirror = kept.unwrap_or_else(Mirror::new);
        let mut files = Self {
            source,
            place,
            project,
            roots,
            mirror,
            shares_blocks: None,
            left_behind,
            ignored,
            fresh: None,
            remarks,
        };
        if is_kept {
            surroundings::link_neighbours(&files.place, &files.roots.original, &files.roots.copy)?;
        } else {
            files.seed()?;
        }
        Ok(files)
    }

    /// Makes the copy from nothing.
    pub fn seed(&mut self) -> stop::Result<()> {
        files::remove(&self.place)?;
        surroundings::link_neighbours(&self.place, &self.roots.original, &self.roots.copy)?;
        self.project.prepare()?;
        (self.mirror, self.fresh) = (Mirror::new(), None);
        self.update(&|_| false, &HashSet::new(), self.mirror.seeded).map(drop)
    }

    pub fn save(&self) -> Result<()> {
        self.mirror.save(&self.place.join(MIRROR))
    }

    /// Notes that the copy is about to be written to.
    pub fn note_use(&mut self) {
        self.fresh = None;
    }

    /// Makes the files like the user's. Gives the user's `HEAD` at that time, and the paths that have changed.
    fn update(
        &mut self,
        is_source: &(dyn Fn(&Path) -> bool + Sync),
        edited: &HashSet<PathBuf>,
        time: SystemTime,
    ) -> stop::Result<(Head, Vec<PathBuf>)> {
        let source = self.source.clone();
        let landings = source.wait_for_landing();
        source.users.ensure_present()?;
        let mut head = source.users.head()?;
        if self
            .fresh
            .as_ref()
            .is_some_and(|(then, count, at)| *then == head && *count == *landings && at.elapsed() < FRESH_FOR)
        {
            return Ok((head, Vec::new()));
        }
        let mut changed = Vec::new();
        // A pull or a switch of branch may be writing the user's files, so the comparison is repeated until `HEAD`
        // stays put.
        for _ in 0..5 {
            let comparison =
                Comparison { roots: &self.roots, is_source, edited, left_behind: &self.left_behind };
            let plan = self.mirror.compare(&comparison)?;
            changed.extend(plan.files.iter().map(|file| &file.path).chain(&plan.removed).cloned());
            self.carry_out(plan, is_source, time)?;
            if std::mem::replace(&mut head, source.users.head()?) == head {
                break;
            }
        }
        self.fresh = Some((head.clone(), *landings, Instant::now()));
        Ok((head, changed))
    }

    /// Makes these paths as the user has them, whatever the copy has done to them.
    pub fn reset(&mut self, paths: &[PathBuf]) -> Result<()> {
        let comparison = Comparison {
            roots: &self.roots,
            is_source: &|_| false,
            edited: &HashSet::new(),
            left_behind: &self.left_behind,
        };
        let plan = self.mirror.compare_afresh(&comparison, paths)?;
        stop::as_value(self.carry_out(plan, &|_| false, SystemTime::now()))?
            .map_err(|stop| anyhow::anyhow!(stop.message))
    }

    fn carry_out(
        &mut self,
        mut plan: CopyPlan,
        is_source: &dyn Fn(&Path) -> bool,
        source_time: SystemTime,
    ) -> stop::Result<()> {
        let (users, copying) = (&self.source.users, &self.source.copying);
        let mut ignored = HashSet::new();
        if plan.files.iter().any(|file| !is_source(&file.path)) {
            self.ignored =
                git::excluded::ignored_now(&users.clone().with_scratch(self.place.join("asking")))?;
            ignored.extend(self.ignored.iter().map(RepoPath::to_path));
        }
        if !users.in_git
            && plan.repositories.iter().any(|it| {
                !it.ancestors().any(|top| ignored.contains(top)) && !self.roots.copy.join(it).exists()
            })
        {
            return Err(Stop::immovable(
                "it is a folder of repositories, and no work inside those could land from a copy",
            )
            .into());
        }
        if let Some(sample) =
            plan.files.iter().find(|file| file.size > 0).filter(|_| self.shares_blocks.is_none())
        {
            self.shares_blocks =
                Some(transfer::can_share_blocks(&users.root.join(&sample.path), &self.place));
        }
        let shares_blocks = self.shares_blocks == Some(true);
        let transfer = Transfer {
            roots: &self.roots,
            ignored: &ignored,
            seeded: self.mirror.seeded,
            source_time,
            shares_blocks,
        };
        let left = transfer.trim(&mut plan, &self.source.named()?);
        let data =
            text::listed(&left.data.iter().map(|path| path.display().to_string()).collect::<Vec<_>>(), 5);
        if (left.is_over || !left.data.is_empty()) && !copying.may_leave_data {
            let what = if left.is_over { "it is".to_owned() } else { format!("with {data} it is") };
            return Err(Stop::immovable(format!(
                "{what} too large to copy, unless `copy` in ralph-flow.toml names what to take"
            ))
            .into());
        }
        if !left.data.is_empty() && !left.data.iter().all(|path| self.left_behind.contains(path)) {
            self.remarks.push(format!(
                "The copy lacks {data}, for its size. `copy` in ralph-flow.toml names what to take anyway."
            ));
        }
        for (file, mark) in transfer.carry_out(&plan)? {
            self.mirror.note_copied(file, mark);
        }
        self.mirror.note_filled(&self.roots.copy, &plan.folders);
        self.left_behind.extend(left.builds.into_iter().chain(left.data));
        for path in &plan.repositories {
            let root = self.roots.copy.join(path);
            if !root.join(".git").exists() || plan.files.iter().any(|file| file.path.starts_with(path)) {
                let git_dir =
                    self.place.join("git/modules").join(text::digest(path.as_os_str().as_encoded_bytes()));
                PrivateRepository::for_nested(&users.root.join(path), git_dir, root)?;
            }
        }
        Ok(())
    }
}

impl PrivateCopy {
    /// Makes the copy like the user's tree, for new work. Gives what the user should be told.
    pub fn refresh(&mut self, owner: &mut dyn Owner) -> stop::Result<Vec<String>> {
        let mut remarks = Vec::from_iter(self.put_away_left_out()?);
        self.take_users_files(owner)?;
        if let Some(repository) = &mut self.repository {
            repository.renew(&self.ledger.checkout)?;
        }
        self.stand_on_origin(&[])?;
        remarks.append(&mut self.files.remarks);
        Ok(remarks)
    }

    /// Makes the copy like the user's tree between two attempts, with the story's change on top. Gives the edits that
    /// conflict there and were left out, in which case the whole change is on the shelf under `name`.
    pub fn catch_up(&mut self, name: &str, owner: &mut dyn Owner) -> stop::Result<Vec<Delta>> {
        let (mut change, earlier) = (self.ledger.change()?, self.ledger.base.snapshot.tree.clone());
        let checkout = &self.ledger.checkout;
        checkout.keep_exact(checkout.unchanged_among(change.iter()))?;
        self.take_users_files(owner)?;
        let mut conflicting = Vec::new();
        loop {
            let conflicts = Delta::paths(&self.stand_on_origin(&change)?);
            if conflicts.is_empty() {
                return Ok(conflicting);
            }
            if conflicting.is_empty() {
                self.ledger.shelve(name, "it conflicts with later work", &earlier, &change)?;
            }
            conflicting.extend(change.extract_if(.., |delta| conflicts.contains(&delta.path)));
        }
    }

    /// Whether catching up now would mean waiting for another story's slow commit hook.
    pub fn is_held_up(&self) -> bool {
        self.files.source.is_landing_slowly()
    }

    /// Adds edits to the story's change, with conflict markers where they overlap what is here.
    pub fn apply_with_markers(&mut self, edits: &[Delta]) -> Result<Conflicts> {
        let (mut edits, mut carried) = self.ledger.carry_here(edits)?;
        let conflicts = Delta::paths(&carried.conflicts);
        // Only a package manager can merge a lock file.
        let markable: Vec<Delta> =
            edits.iter().filter(|it| !toolchain::is_lock_file(&it.path)).cloned().collect();
        git::conflicts::mark(&self.ledger.checkout, &markable, &mut carried)?;
        self.apply(&carried.clean)?;
        edits.retain(|edit| conflicts.contains(&edit.path));
        let theirs_of = |edit: &Delta| {
            let conflict = carried.conflicts.iter().find(|conflict| conflict.path == edit.path)?;
            Some(Delta { new: conflict.old.clone(), ..edit.clone() })
        };
        let theirs = edits.iter().filter_map(theirs_of).collect();
        let (unmerged, marked): (Vec<Delta>, Vec<Delta>) =
            edits.into_iter().partition(|edit| theirs_of(edit).is_some());
        Ok(Conflicts { marked: Delta::paths(&marked), unmerged, theirs })
    }

    /// Moves the copy to another commit with `change` on top, and keeps what it has of the user's uncommitted work.
    /// If the change conflicts there, it stays where it is and gives the conflicts.
    pub fn move_to(&mut self, commit: Option<&CommitId>, change: &[Delta]) -> Result<Vec<Delta>> {
        let checkout = &self.ledger.checkout;
        checkout.keep_exact(checkout.unchanged_among(change.iter()))?;
        let earlier = self.ledger.base.head.clone();
        let committed = checkout.objects.diff_commits(earlier.commit.as_ref(), commit)?;
        let origin = git::merge::overlay(checkout, &self.origin, &committed)?;
        let origin = std::mem::replace(&mut self.origin, origin);
        self.ledger.checkout.stand_on(Head { commit: commit.cloned(), ..earlier.clone() }, &[])?;
        self.files.note_use();
        let conflicts = self.stand_on_origin(change)?;
        if !conflicts.is_empty() {
            self.origin = origin;
            self.ledger.checkout.stand_on(earlier, &[])?;
        }
        Ok(conflicts)
    }

    /// Makes the files like the user's, and records them as the `origin`.
    fn take_users_files(&mut self, owner: &mut dyn Owner) -> stop::Result<()> {
        let own = owner.own_changes()?;
        let ledger = &mut self.ledger;
        let untracked: Vec<Delta> =
            std::mem::take(&mut ledger.story.untracked).iter().map(Delta::reversed).collect();
        ledger.checkout.recent_snapshot()?;
        let sources = self.sources.follow(&ledger.checkout)?;
        let since = ledger.checkout.objects.diff(&self.mirrored, &ledger.snapshot().tree)?;
        let edited: HashSet<PathBuf> =
            since.iter().filter_map(|it| Some(it.path.to_path().parent()?.to_owned())).collect();
        let (head, changed) =
            self.files.update(&|path| sources.contains(path), &edited, SystemTime::now())?;
        let changed_sources: Option<Vec<RepoPath>> =
            changed.iter().map(|path| sources.contains(path).then(|| path.as_path().into())).collect();
        if ledger.checkout.head()? != head
            || self.repository.as_ref().is_some_and(|it| it.head().commit.is_none())
        {
            git::pins::set_commit(
                ledger.project(),
                &source::pin_name(&self.number.to_string()),
                head.commit.as_ref(),
            )?;
        }
        // The files that the story had stopped tracking are still in the commit if it has not landed, and are then
        // tracked again.
        let committed = ledger.checkout.objects.tree_of(head.commit.as_ref())?;
        let is_committed =
            |it: &&Delta| ledger.checkout.objects.file(&committed, &it.path).is_ok_and(|file| file.is_some());
        ledger.checkout.track_again(&untracked.iter().filter(is_committed).cloned().collect::<Vec<_>>())?;
        ledger.checkout.stand_on(head, &self.files.ignored)?;
        let now = match changed_sources.filter(|_| ledger.snapshot().nested.is_empty()) {
            Some(paths) => ledger.checkout.snapshot_of(&paths)?,
            None => ledger.rescan()?,
        };
        self.mirrored = now.tree.clone();
        self.origin = if self.files.source.copying.only_commits { committed.clone() } else { now.tree };
        ledger.own = own.still_in(&ledger.checkout.objects.diff(&committed, &self.origin)?);
        Ok(())
    }

    /// Sets the base to the `origin` plus what `setup` wrote, and the files to that base plus `change`. If the change
    /// conflicts there, it does nothing and gives the conflicts.
    fn stand_on_origin(&mut self, change: &[Delta]) -> Result<Vec<Delta>> {
        let ledger = &mut self.ledger;
        let checkout = &ledger.checkout;
        let still_fits = |delta: &Delta| {
            checkout.objects.file(&self.origin, &delta.path).is_ok_and(|now| now == delta.old)
        };
        if !self.prepared.iter().all(still_fits) {
            (self.prepared, ledger.set_up_for) = (Vec::new(), None);
        }
        let base = checkout.build(&self.origin, &self.prepared)?;
        let mut carried = git::merge::transplant(checkout, change, &base)?;
        git::conflicts::settle_additions(checkout, change, &mut carried)?;
        if !carried.conflicts.is_empty() {
            return Ok(carried.conflicts);
        }
        let uncommitted = checkout.objects.diff(&checkout.head_tree()?, &self.origin)?;
        ledger.own = OwnChanges { rewritten: Default::default(), ..ledger.own.still_in(&uncommitted) };
        ledger.own.add_written(&self.prepared);
        let wanted = checkout.build(&base, &carried.clean)?;
        let edits = checkout.objects.diff(&ledger.snapshot().tree, &wanted)?;
        let snapshot = Snapshot { tree: base, nested: ledger.snapshot().nested.clone() };
        let base = Base { snapshot, head: checkout.head()? };
        let (untracked, renamed) =
            (std::mem::take(&mut ledger.story.untracked), std::mem::take(&mut ledger.story.renamed));
        ledger.checkout.start_from(&base.snapshot.tree);
        ledger.measure_from(base)?;
        if !change.is_empty() {
            (ledger.story.untracked, ledger.story.renamed) = (untracked, renamed);
        }
        self.ledger.apply(&edits)?;
        self.show_base()?;
        self.note_work(false).map(|()| Vec::new())
    }
}
