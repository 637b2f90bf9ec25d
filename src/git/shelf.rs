//! Work that was set aside. Each entry is a commit under `refs/ralph-flow/shelf/` whose parent holds
//! the files as they were before that work.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Local};
use serde::{Deserialize, Serialize};

use super::shelf_owners::{Digests, Stories, owner_key};
use super::{Checkout, CommitId, Delta, Objects, Project, ShelfId, TreeId, merge, store};
use crate::base::{locked, text};

const REFS: &str = "refs/ralph-flow/shelf/";
/// Starts the last line of an entry's message, where its [`Origin`] follows as JSON.
const ORIGIN: &str = "Origin: ";

pub struct ShelfEntry {
    pub id: ShelfId,
    /// The story's id, or a word for whose work it was.
    pub owner: String,
    pub reason: String,
    pub time: DateTime<Local>,
    /// `None` in an entry that the first release made.
    origin: Option<Origin>,
    commit: CommitId,
}

/// Where an entry comes from. A repository has one shelf, and every PRD in it has a US-001.
#[derive(Serialize, Deserialize)]
struct Origin {
    /// The project's path from the root.
    project: String,
    backlog: Option<String>,
    /// A digest of the title, which tells the story from one with the same id in a PRD that has since replaced this
    /// one.
    title: Option<String>,
    /// A digest of the criteria, which still identifies the story after its title has been reworded.
    #[serde(default)]
    criteria: String,
    /// This field and those after it tell apart PRDs that have the same name. Earlier releases recorded none of them.
    #[serde(default)]
    description: Option<String>,
    #[serde(default)]
    branch: Option<String>,
    #[serde(default)]
    working_tree: Option<String>,
}

impl Origin {
    fn is_of(&self, story: &Digests) -> bool {
        let has_same_terms = !self.criteria.is_empty()
            && self.criteria == story.criteria
            && self.description.as_ref().is_none_or(|description| *description == story.description);
        self.title.as_ref() == Some(&story.title) || has_same_terms
    }
}

/// Sets the backlog whose stories are shelved and looked up through this project from now on.
pub fn serve(project: &Project, stories: Stories) {
    *locked(&project.stories) = Some(stories);
}

/// All the entries on the shelf, oldest first.
pub fn list(project: &Project) -> Result<Vec<ShelfEntry>> {
    if !project.git_dir.join("HEAD").exists() {
        return Ok(Vec::new());
    }
    let format =
        "--format=%(refname:lstrip=3)%09%(objectname)%09%(committerdate:unix)%09%(subject)%09%(body)%00";
    let listing = project.git.command(["for-each-ref", "--sort=version:refname", format, REFS]).list()?;
    let parse = |record: &String| {
        let [id, commit, time, owner, body] = record.trim_start().splitn(5, '\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let last_line = body.lines().next_back().unwrap_or_default();
        let origin = last_line.strip_prefix(ORIGIN).and_then(|json| serde_json::from_str(json).ok());
        let reason = body.lines().next().filter(|line| origin.is_none() || *line != last_line);
        Some(ShelfEntry {
            id: id.into(),
            owner: owner.into(),
            reason: reason.unwrap_or_default().into(),
            time: DateTime::from_timestamp(time.parse().ok()?, 0)?.into(),
            origin,
            commit: commit.into(),
        })
    };
    Ok(listing.iter().filter_map(parse).collect())
}

pub(super) fn has_entries(project: &Project) -> bool {
    list(project).ok().is_none_or(|entries| !entries.is_empty())
}

/// Takes over the entries that are in another repository of ours, as after `git init` or a rename outside git.
pub fn import(project: &Project, from: &Path) -> Result<()> {
    if from.join("HEAD").exists() && list(project)?.is_empty() {
        let fetch = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--"];
        project.git.command(fetch).arg(from).arg(format!("{REFS}*:{REFS}*")).run()?;
    }
    Ok(())
}

/// An entry by its id, or the latest of a story of this project's.
pub fn find(project: &Project, name: &str) -> Result<ShelfEntry> {
    let mut entries = list(project)?;
    if let Some(position) = entries.iter().position(|entry| entry.id == name) {
        return Ok(entries.swap_remove(position));
    }
    entries.retain(|entry| owner_key(&entry.owner) == owner_key(name));
    if entries.is_empty() {
        bail!("nothing on the shelf is named {name:?}; `ralph-flow shelf list` shows what is there");
    }
    let ids: Vec<ShelfId> = entries.iter().map(|entry| entry.id.clone()).collect();
    let stories = locked(&project.stories).clone();
    entries.retain(|entry| entry.belongs_to(project, stories.as_ref()));

    // If the PRD has no such story, the entries may come from a checklist or another file. The name is ambiguous if
    // they come from more than one.
    let is_in_prd = stories.is_some_and(|stories| stories.known.contains_key(&owner_key(name)));
    let mut backlogs = entries.iter().filter_map(|entry| entry.origin.as_ref()?.backlog.as_ref());
    let first = backlogs.next();
    let is_clear = is_in_prd || backlogs.all(|other| Some(other) == first);
    entries.pop().filter(|_| is_clear).with_context(|| {
        format!(
            "the shelf has work on a story named {name:?}, but not on this PRD's; give --project or --prd, or \
             the id of an entry: {}",
            text::listed(&ids, 10)
        )
    })
}

/// Shelves the change that `deltas` make to the tree `base`, and gives the entry's id.
pub fn put(
    checkout: &Checkout,
    owner: &str,
    reason: &str,
    base: &TreeId,
    deltas: &[Delta],
) -> Result<ShelfId> {
    let git = &checkout.project.git;
    let parent = checkout.objects.commit_aside(base, None, "Before the shelved work\n")?;
    let stories = locked(&checkout.project.stories).clone();
    let story = stories.as_ref().and_then(|stories| stories.known.get(&owner_key(owner)).cloned());
    let origin = serde_json::to_string(&Origin {
        project: checkout.project.prefix(),
        title: story.as_ref().map(|story| story.title.clone()),
        description: story.as_ref().map(|story| story.description.clone()),
        criteria: story.map(|story| story.criteria).unwrap_or_default(),
        branch: stories.as_ref().map(|stories| stories.branch.clone()),
        working_tree: Some(checkout.project.name_in_repository()),
        backlog: stories.map(|stories| stories.backlog),
    })?;
    let subject = text::unmasked_one_line(owner, 200);
    let message = format!("{subject}\n\n{}\n\n{ORIGIN}{origin}\n", text::one_line(reason, 200));
    let entry = checkout.objects.commit_aside(&checkout.build(base, deltas)?, Some(&parent), &message)?;

    let committed = checkout.objects.tree_of(checkout.project.head()?.commit.as_ref())?;
    let publish = || {
        [&parent, &entry]
            .iter()
            .try_for_each(|it| store::publish_commit(&checkout.project, &checkout.objects, &committed, it))
    };
    let mut tries = 0;
    loop {
        publish()?;
        let ids = git.command(["for-each-ref", "--format=%(refname:lstrip=3)", REFS]).run()?;
        let id = format!("s{}", advance_count(&checkout.project, highest(ids.lines()), 1)?);
        tries += 1;
        // The empty old value makes git refuse an id that something else has taken meanwhile.
        match git.command(["update-ref", &format!("{REFS}{id}"), &entry, ""]).run() {
            Err(_) if tries < 3 => {}
            // Until the ref was there, `git gc` could take the objects again.
            made => return made.and_then(|_| publish()).map(|()| id.into()),
        }
    }
}

/// Keeps these ids from being given out again. The first release kept no count of those that it gave.
pub fn retire<'a>(project: &Project, ids: impl Iterator<Item = &'a ShelfId>) -> Result<()> {
    match highest(ids.map(|id| &**id)) {
        0 => Ok(()),
        number => advance_count(project, number, 0).map(drop),
    }
}

fn highest<'a>(ids: impl Iterator<Item = &'a str>) -> u64 {
    ids.filter_map(|id| id.strip_prefix('s')?.parse::<u32>().ok()).max().map_or(0, u64::from)
}

/// Raises the count of ids given out to `at_least`, adds `more`, and gives it. All of a repository's working
/// trees share the count, as they do the shelf.
fn advance_count(project: &Project, at_least: u64, more: u64) -> Result<u64> {
    let folder = project.common_dir.join("ralph-flow");
    let path = folder.join("shelf-count");
    let advance = || -> io::Result<u64> {
        let _ = std::fs::create_dir(&folder);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.lock()?;
        let before = io::read_to_string(&file).unwrap_or_default().trim().parse::<u32>().map_or(0, u64::from);
        let count = before.max(at_least) + more;
        // One write of a fixed width, so that a kill leaves the old count or the new.
        let written = file.write_all_at(format!("{count:10}\n").as_bytes(), 0);
        // Closing the file would not unlock it, since a child that is being started holds a copy of the descriptor for
        // a moment.
        file.unlock().and(written).map(|()| count)
    };
    advance().with_context(|| format!("cannot write {}", path.display()))
}

impl ShelfEntry {
    /// Whether it is the work of the story with this id, in the backlog that the project [serves](serve).
    pub fn is_work_of(&self, project: &Project, id: &str) -> bool {
        owner_key(&self.owner) == owner_key(id) && self.belongs_to(project, locked(&project.stories).as_ref())
    }

    /// Whether the entry comes from this project. `stories` are those of the project's PRD, if it has one.
    fn belongs_to(&self, project: &Project, stories: Option<&Stories>) -> bool {
        let here = project.prefix();
        let Some(origin) = &self.origin else {
            // With no origin, only the entry's files can tell. A folder without a PRD is no project, so it rules
            // nothing out.
            let deltas = || self.deltas(&Objects::open(project)).unwrap_or_default();
            return stories.is_none() || deltas().iter().any(|delta| delta.path.starts_with(&here));
        };
        if origin.working_tree.as_ref().is_some_and(|tree| *tree != project.name_in_repository()) {
            return false;
        }
        let Some(stories) = stories else { return here.starts_with(&origin.project) };
        match (stories.known.get(&owner_key(&self.owner)), &origin.backlog) {
            (Some(_), _) if origin.branch.as_ref().is_some_and(|branch| *branch != stories.branch) => false,
            (Some(story), Some(backlog)) if *backlog == stories.backlog => origin.is_of(story),
            // The PRD has been moved or renamed.
            (Some(story), Some(backlog)) => origin.is_of(story) && !project.absolute(backlog).exists(),
            _ => origin.project == here,
        }
    }

    pub fn deltas(&self, objects: &Objects) -> Result<Vec<Delta>> {
        objects.change_of(&self.commit)
    }

    /// A patch that `git apply` takes.
    pub fn patch(&self, project: &Project) -> Result<Vec<u8>> {
        let show = ["diff-tree", "-p", "--binary", "--no-commit-id", &self.commit];
        project.git.command(show).setting("core.quotePath=false").bytes()
    }

    /// The work as a change to the files in the tree. Fails unless all of it can be merged.
    pub fn fitted(&self, checkout: &mut Checkout) -> Result<Vec<Delta>> {
        let deltas = self.deltas(&checkout.objects)?;
        let carried = merge::transplant_here(checkout, &deltas)?;
        if !carried.conflicts.is_empty() {
            bail!(
                "{} overlaps later changes to {}, so nothing was applied; to merge by hand, run \
                 `git cherry-pick --no-commit {REFS}{}`",
                self.id,
                text::listed(&Delta::paths(&carried.conflicts), 10),
                self.id,
            );
        }
        Ok(carried.clean)
    }
}
