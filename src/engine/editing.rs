//! What people do to a backlog between runs: add stories, take work off the shelf, and drop the steering.

use anyhow::{Result, bail};

use super::records::Records;
use super::story::ActiveStory;
use super::{RunLock, split};
use crate::backlog::convert::{Draft, DraftStory};
use crate::backlog::{Backlog, Story};
use crate::base::files;
use crate::journal::Step;
use crate::settings::Options;
use crate::tree::Tree;
use crate::workspace::{Checkout, Delta, Project, RepoPath, shelf};

/// Adds the draft's stories, as the parts of `parent` if there is one.
pub fn add_stories(
    lock: RunLock,
    options: &Options,
    draft: &Draft,
    parent: Option<&Story>,
) -> Result<Vec<Story>> {
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    let is_open =
        |parent: &Story| records.name_of(parent).find_in(records.backlog()).is_some_and(|it| !it.done);
    if let Some(parent) = parent.filter(|parent| !is_open(parent)) {
        bail!("{} has changed meanwhile, so nothing was added; try again", parent.id);
    }
    split::add_stories(&mut records, draft, parent)
}

/// Adds stories that have their own ids, or updates those that have them. With no PRD, it makes one for `project`.
pub fn import(lock: RunLock, options: &Options, project: &str, stories: &[DraftStory]) -> Result<()> {
    let path = options.prd_to_write()?;
    if !path.exists() {
        return files::replace(path, &Backlog::default().with_imported(project, stories)?.bytes());
    }
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    let later = records.backlog().with_imported(project, stories)?;
    records.files.trusted.replace(later)
}

/// Merges a shelf entry into the tree. If it is the work of an open story, that story goes on with it.
/// Gives the paths that changed, and that story.
pub fn unshelve(
    lock: RunLock,
    options: Option<&Options>,
    project: &Project,
    entry: &shelf::Entry,
) -> Result<(Vec<RepoPath>, Option<Story>)> {
    let is_its_story = |story: &Story| !story.done && entry.is_work_of(project, &story.id);
    let story = options.and_then(|it| it.load_backlog().ok()?.stories.into_iter().find(is_its_story));
    let (Some(options), Some(story)) = (options, story) else {
        let mut checkout = Checkout::open(project.clone())?;
        let change = entry.fitted(&mut checkout)?;
        return checkout.write(&change).map(|()| (Delta::paths(&change), None));
    };
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    let change = entry.fitted(&mut Checkout::open(project.clone())?)?;
    if change.is_empty() {
        return Ok((Vec::new(), None));
    }
    let mut tree = Tree::users(project, records.files.reserved()?, records.history().own_changes.clone())?;
    let active = ActiveStory { name: records.name_of(&story), story, ..ActiveStory::default() };
    let baseline = records.record(&active.name).parked_baseline.unwrap_or_default();
    active.begin(&mut records, &mut tree, baseline)?;
    tree.receive(&change, None)?;
    active.leave(&mut records, &mut tree)?;
    records.step(Step::Unshelved { story: active.name })?;
    Ok((Delta::paths(&change), Some(active.story)))
}

pub fn clear_steering(mut lock: RunLock) -> Result<()> {
    lock.journal.step(Step::SteeringCleared)
}
