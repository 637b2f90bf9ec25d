//! A private copy of the project, in which one story works at a time.
//!
//! It has the user's uncommitted work and ignored files, and a git directory of its own. Nobody else works there, so
//! whatever changes is the doing of the child that ran.

mod left_out;
mod mirror;
mod other_code;
mod refresh;
#[cfg(feature = "temporal")]
mod remote;
mod salvage;
mod source;
mod spare;
mod surroundings;
mod transfer;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub(super) use self::left_out::store_left_out;
pub use self::other_code::Replacement;
pub use self::refresh::Conflicts;
use self::refresh::CopyFiles;
pub(super) use self::salvage::Salvage;
pub use self::salvage::salvage;
pub use self::source::{CopySource, Copying};
pub(super) use self::spare::Spare;
use super::sources::{Listing, Sources};
use super::{Author, Base, Ledger, Owner, Reserved, RolledBack, SharedEdit, Slot, Tree, Writes, Written};
use crate::base::{files, text};
use crate::git::{
    self, Checkout, CommitId, Delta, Head, PrivateRepository, Project, RepoPath, Snapshot, TreeId,
};
use crate::process::Transcript;
use crate::stop;

/// Between runs, this file holds [`PrivateCopy::mirrored`].
const MIRRORED: &str = "mirrored";

pub struct PrivateCopy {
    ledger: Ledger,
    /// The number of the copy, counted from 1.
    number: usize,
    files: CopyFiles,
    /// The copy's own git directory. `None` outside git.
    repository: Option<PrivateRepository>,
    /// The user's files as the story found them, before `setup` had run here.
    origin: TreeId,
    /// The snapshot that was taken when the files were last made like the user's.
    mirrored: TreeId,
    sources: Sources,
    /// What [`Self::note_work`] wrote last.
    noted_work: Vec<u8>,
    /// What `setup` wrote to files that git sees.
    prepared: Vec<Delta>,
    /// The ignored files that `setup` wrote.
    made_by_setup: HashSet<PathBuf>,
    /// The submodules that the story's agent has edited.
    edited_submodules: BTreeSet<RepoPath>,
    variables: Vec<(&'static str, String)>,
}

impl PrivateCopy {
    /// Makes the copy, or takes up the one that the last run left. Gives a stop if the project can't be copied.
    pub fn open(source: Arc<CopySource>, number: usize, reserved: Reserved) -> stop::Result<Self> {
        let mut files = CopyFiles::open(source, number)?;
        let project = files.project.clone();
        let checkout = match Checkout::reopen(project.clone(), &[]) {
            Ok(checkout) => checkout,
            // What an earlier run left may name objects that are gone.
            Err(_) => {
                files.seed()?;
                Checkout::reopen(project.clone(), &[])?
            }
        };
        let users = &files.source.users;
        let kept = std::fs::read_to_string(files.place.join(MIRRORED)).ok().map(TreeId::from);
        let mirrored = kept.unwrap_or_else(|| checkout.last_snapshot().tree.clone());
        Ok(Self {
            origin: checkout.last_snapshot().tree.clone(),
            mirrored,
            sources: Sources::default(),
            noted_work: Vec::new(),
            repository: users
                .in_git
                .then(|| PrivateRepository::new(users, files.place.join("git"), project.root.clone())),
            variables: surroundings::variables(users, &project),
            ledger: Ledger::new(checkout, reserved, &Default::default())?,
            number,
            files,
            prepared: Vec::new(),
            made_by_setup: HashSet::new(),
            edited_submodules: BTreeSet::new(),
        })
    }

    /// Keeps what the next run needs in order to go on with this copy.
    pub fn close(&mut self) -> Result<()> {
        files::remove(&self.files.place.join(source::WORK_FILE))?;
        files::store(&self.files.place.join(MIRRORED), self.mirrored.as_bytes())?;
        self.files.save()
    }

    /// The variables that its children need.
    pub fn variables(&self) -> &[(&'static str, String)] {
        &self.variables
    }

    /// Whether `commit` holds what the copy stands on, apart from the run's own files.
    pub fn stands_on_same_as(&self, commit: Option<&CommitId>) -> Result<bool> {
        let checkout = &self.ledger.checkout;
        let deltas = checkout.objects.diff(&checkout.head_tree()?, &checkout.objects.tree_of(commit)?)?;
        Ok(deltas.iter().all(|delta| self.ledger.is_run_file(&delta.path)))
    }

    /// A commit on no branch that holds what the branch would, were the story to land.
    pub fn as_it_would_land(&mut self) -> Result<CommitId> {
        let change = self.ledger.separate(&self.ledger.change()?)?.change;
        let checkout = &self.ledger.checkout;
        let files = checkout.build(&checkout.head_tree()?, &change)?;
        checkout.objects.commit_aside(
            &files,
            self.ledger.base.head.commit.as_ref(),
            "The stories ahead in the queue",
        )
    }

    /// The story's change as one to the user's files. A file that it only stops tracking stays on their disk.
    pub fn for_users_tree(&self, change: &[Delta]) -> Result<Vec<Delta>> {
        let checkout = &self.ledger.checkout;
        checkout.keep_exact(checkout.unchanged_among(change.iter()))?;
        let untracked = checkout.ignored_removals(change);
        let from_origin = |delta: &Delta| {
            Ok(Delta { old: checkout.objects.file(&self.origin, &delta.path)?, ..delta.clone() })
        };
        change.iter().filter(|delta| !untracked.contains(delta)).map(from_origin).collect()
    }

    /// The submodules that the story has edited. Such edits can't land.
    pub fn edited_submodules(&self) -> Vec<RepoPath> {
        self.ledger
            .nested_changes()
            .into_iter()
            .filter(|path| self.edited_submodules.contains(path))
            .collect()
    }

    /// Lets the `pre-commit` hook fix the story's files here. The hook has done so in the user's tree too, but there
    /// its changes can't be told from the user's.
    pub fn let_hook_fix(&mut self, owner: &mut dyn Owner, timeout: Duration) -> Result<Written> {
        let hook = git::hooks::pre_commit_in_copy(&self.ledger.checkout)?.timeout(timeout);
        // The hook's result is ignored, because the commit that follows shows whether it is satisfied.
        self.around(Writes::Byproduct, owner, &mut |_| {
            _ = hook.clone().transcribe(&mut Transcript::default())
        })
    }

    /// Gives the copy's own repository a `HEAD` that holds the base, so that `git diff` there shows the story's change.
    fn show_base(&mut self) -> Result<()> {
        let Ledger { checkout, base, story, .. } = &mut self.ledger;
        let Some(repository) = &mut self.repository else { return Ok(()) };
        let holds_base = |commit: &&CommitId| {
            checkout.objects.tree_of(Some(commit)).is_ok_and(|it| it == base.snapshot.tree)
        };
        let commit = match base.head.commit.iter().chain(&repository.head().commit).find(holds_base) {
            Some(commit) => commit.clone(),
            None => checkout.objects.commit_aside(
                &base.snapshot.tree,
                base.head.commit.as_ref(),
                "Uncommitted work\n",
            )?,
        };
        repository.reset(
            checkout,
            Head { branch: base.head.branch.clone(), commit: Some(commit) },
            &story.untracked,
        )
    }

    /// Undoes what a child has done with git, but keeps the changes that only its index shows. Says whether the child
    /// used git.
    fn take_in_repository(&mut self, writes: Writes) -> Result<bool> {
        let Ledger { checkout, story, .. } = &mut self.ledger;
        let Some(repository) = &self.repository else {
            return files::remove(&checkout.project.root.join(".git")).map(|()| false);
        };
        let Some(staged) = repository.take_in(checkout)? else { return Ok(false) };
        if writes == Writes::Story {
            story.untracked.extend(checkout.adopt_staged(&staged)?);
        }
        Ok(true)
    }

    /// Passes harmless edits of the PRD and of progress.txt on to the user's files. Gives the other edits of those two,
    /// which are forbidden.
    fn hand_over_shared_edits(&mut self, owner: &mut dyn Owner) -> Result<Vec<Delta>> {
        let Ledger { checkout, base, reserved, .. } = &self.ledger;
        let objects = &checkout.objects;
        let (mut adopted, mut forbidden) = (Vec::new(), Vec::new());
        for delta in objects.diff(&base.snapshot.tree, &checkout.last_snapshot().tree)? {
            if reserved.is_run_file(&delta.path) {
                let texts = objects.text(delta.old.as_ref()).zip(objects.text(delta.new.as_ref()));
                let edit = texts.map(|(old, new)| SharedEdit { path: delta.path.clone(), old, new });
                let is_adopted = edit.map(|edit| owner.adopt(edit)).transpose()? == Some(true);
                if is_adopted { &mut adopted } else { &mut forbidden }.push(delta);
            }
        }
        self.ledger.take_back(&adopted).map(|()| forbidden)
    }

    /// Deals with what a child has written since the files were `before`.
    fn sort_out(&mut self, writes: Writes, before: &Snapshot, owner: &mut dyn Owner) -> Result<Written> {
        let mut written = Written { remarks: owner.restore_shared_files()?, ..Written::default() };
        self.ledger.checkout.reopen_if_lost()?;
        let has_used_git = self.take_in_repository(writes)?;
        if writes == Writes::Story {
            self.ledger.checkout.follow_letter_case()?;
        }
        self.ledger.rescan_after(writes)?;
        if writes == Writes::Story {
            self.flatten_new_repositories(before)?;
            self.edited_submodules.extend(self.ledger.snapshot().nested_changes(before));
        }
        let forbidden =
            [self.hand_over_shared_edits(owner)?, self.ledger.protected_changes(writes)?].concat();
        let ledger = &mut self.ledger;
        ledger.undo_protected(&forbidden, Vec::new(), &mut written)?;
        let sorted = ledger.sort_out(writes, &before.tree, &mut written)?;
        if let Writes::Undo(author @ (Author::Reviewer | Author::Planner)) = writes
            && !sorted.unwanted.is_empty()
        {
            let paths = text::listed(&Delta::paths(&sorted.unwanted), 10);
            written.remarks.push(format!("What was {} is undone: {paths}", author.describe().1));
        }
        ledger.take_back(&[sorted.unwanted, sorted.lone_locks, sorted.over_users].concat())?;
        ledger.own.add_written(&sorted.byproducts);
        if writes == Writes::Setup {
            self.prepared.retain(|earlier| {
                ledger.own.written.contains_key(&earlier.path)
                    && sorted.byproducts.iter().all(|it| it.path != earlier.path)
            });
            self.prepared
                .extend(sorted.byproducts.iter().filter_map(|it| ledger.own.written.get(&it.path)).cloned());
        }
        // The user's own files were never at risk, so there is nothing to tell them.
        ledger.restore_users_work(&mut Written::default())?;
        if has_used_git {
            self.show_base()?;
        }
        Ok(written)
    }

    /// Takes the git directory out of each repository that the agent has made, as a scaffolder does, so that the files
    /// in it can land.
    fn flatten_new_repositories(&mut self, before: &Snapshot) -> Result<()> {
        let mut made = git::nested::non_submodules(&self.ledger.checkout);
        made.retain(|path| {
            !before.nested.contains_key(path) && !self.files.source.users.absolute(path).join(".git").exists()
        });
        for path in &made {
            let git_dir: RepoPath = format!("{path}/.git").into();
            self.files.withhold_for_good(&git_dir)?;
            git::nested::take_as_plain_folder(&mut self.ledger.checkout, path)?;
        }
        if made.is_empty() { Ok(()) } else { self.ledger.rescan().map(drop) }
    }
}

impl Tree for PrivateCopy {
    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn slot(&self) -> Slot {
        Slot::copy(self.number)
    }

    fn as_copy(&mut self) -> Option<&mut PrivateCopy> {
        Some(self)
    }

    fn begin(&mut self, base: Base) -> Result<()> {
        if base == self.ledger.base && self.repository.as_ref().is_none_or(|it| it.head().commit.is_some()) {
            return self.ledger.measure_from(base);
        }
        self.ledger.measure_from(base)?;
        self.show_base()
    }

    fn around(
        &mut self,
        writes: Writes,
        owner: &mut dyn Owner,
        child: &mut dyn FnMut(&Project),
    ) -> Result<Written> {
        self.files.source.users.ensure_present()?;
        let before = self.ledger.checkout.current_snapshot()?;
        let left_out: Option<Listing> =
            (!matches!(writes, Writes::Byproduct | Writes::Undo(Author::Baseline)))
                .then(|| self.list_left_out())
                .transpose()?;
        self.note_work(writes == Writes::Story)?;
        if writes == Writes::Story {
            self.files.give_back_withheld()?;
        }
        self.files.note_use();
        child(self.ledger.project());

        self.files.source.users.ensure_present()?;
        let mut written = self.sort_out(writes, &before, owner)?;
        match (left_out, writes) {
            (Some(earlier), Writes::Setup | Writes::StorySetup) => {
                let now = self.list_left_out()?.into_iter();
                self.made_by_setup
                    .extend(now.filter(|(path, mark)| earlier.get(path) != Some(mark)).map(|(path, _)| path));
            }
            (Some(earlier), _) => {
                self.restore_left_out(&earlier, writes == Writes::Story, owner, &mut written)?
            }
            (None, _) => {}
        }
        self.note_work(false).map(|()| written)
    }

    fn apply(&mut self, edits: &[Delta]) -> Result<()> {
        self.files.note_use();
        self.ledger.apply(edits)?;
        if !self.ledger.story.untracked.is_empty() {
            self.show_base()?;
        }
        self.note_work(false)
    }

    fn roll_back(&mut self, name: &str, reason: &str) -> Result<RolledBack> {
        let ledger = &mut self.ledger;
        let change = ledger.change()?;
        ledger.checkout.keep_exact(ledger.checkout.unchanged_among(change.iter()))?;
        let shelf = ledger.shelve(name, reason, &ledger.base.snapshot.tree, &change)?;
        let untracked: Vec<Delta> =
            std::mem::take(&mut ledger.story.untracked).iter().map(Delta::reversed).collect();
        ledger.checkout.track_again(&untracked)?;
        ledger.checkout.current_snapshot()?;
        ledger.take_back(&ledger.differences()?)?;
        ledger.own.written.clone_from(&ledger.story.written_before);
        let remarks = Vec::from_iter(self.put_away_left_out()?);
        self.files.note_use();
        self.show_base()?;
        self.note_work(false)?;
        Ok(RolledBack { shelf, paths: Delta::paths(&change), remarks })
    }
}
