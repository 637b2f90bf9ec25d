//! What people do to a backlog: add stories, take work off the shelf, and drop the steering.

use anyhow::{Result, bail};

use crate::backlog::{Backlog, Story};
use crate::base::{files, text};
use crate::engine::RunLock;
use crate::engine::jobs::split;
use crate::engine::records::Records;
use crate::engine::story::active::ActiveStory;
use crate::git::{Checkout, Delta, Project, RepoPath, shelf};
use crate::journal::Step;
use crate::journal::control::{self, Addition, Request};
use crate::settings::Options;
use crate::tree::{InUse, Tree, land};

/// Adds stories to the PRD, through the run if one is live. Returns the reply for the user.
pub fn add(options: &Options, addition: Addition) -> Result<String> {
    let path = options.prd_to_write()?;
    let request = |_: &_| Ok(Request::Add { backlog: path.to_owned(), addition: addition.clone().into() });
    if let Some(reply) = control::send(&options.project, request)? {
        return Ok(reply);
    }
    let lock = RunLock::take(&options.project)?;
    if let Addition::Imported { project, stories } = &addition
        && !path.exists()
    {
        files::replace(path, &Backlog::default().with_imported(project, stories)?.bytes())?;
        return Ok(format!("Wrote {}.", options.backlog_name()));
    }
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    add_to(&mut records, &addition)
}

pub fn add_to(records: &mut Records, addition: &Addition) -> Result<String> {
    let (draft, parent) = match addition {
        Addition::Drafted { draft, parent } => (draft, parent.as_deref()),
        Addition::Imported { project, stories } => {
            records.files.trusted.replace(records.backlog().with_imported(project, stories)?)?;
            records.serve_shelf();
            records.list_stories();
            return Ok(format!("Wrote {}.", records.backlog_name));
        }
    };
    if let Some(parent) = parent {
        let name = records.name_of(parent);
        if name.find_in(records.backlog()).is_none_or(|it| it.done) || records.record(&name).is_running() {
            bail!("{} has changed or been started meanwhile, so nothing was added; try again", parent.id);
        }
    }
    let ids: Vec<_> = split::add_stories(records, draft, parent)?.into_iter().map(|story| story.id).collect();
    let waits = parent
        .map(|it| format!(" “{}” keeps its criteria, and comes after them.", text::one_line(&it.title, 60)));
    Ok(format!("Added {} to {}.{}", text::listed(&ids, 20), records.backlog_name, waits.unwrap_or_default()))
}

/// Merges a shelf entry into the user's tree. If the entry is the work of an open story, that story goes on with it.
/// Returns the paths that changed, and that story.
pub fn unshelve(
    lock: RunLock,
    options: Option<&Options>,
    project: &Project,
    entry: &shelf::ShelfEntry,
) -> Result<(Vec<RepoPath>, Option<Story>)> {
    let is_its_story = |story: &Story| !story.done && entry.is_work_of(project, &story.id);
    let story = options.and_then(|it| it.load_backlog().ok()?.stories.into_iter().find(is_its_story));
    let change = entry.fitted(&mut Checkout::open(project.clone())?)?;
    let write = |tree: &mut InUse| match land::write(tree.ledger_mut(), &change)? {
        Ok(()) => Ok(Delta::paths(&change)),
        Err(_) => bail!("the files of {} have just been edited, so nothing was applied; try again", entry.id),
    };
    let (Some(options), Some(story), false) = (options, story, change.is_empty()) else {
        return Ok((write(&mut InUse::open(project, Default::default(), &Default::default())?)?, None));
    };
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    let mut tree = InUse::open(project, records.files.reserved()?, &records.history().own_changes)?;
    let mut active = ActiveStory { name: records.name_of(&story), story, ..ActiveStory::default() };
    let baseline = records.record(&active.name).parked_baseline.unwrap_or_default();
    records.step(Step::Unshelved { story: active.name.clone() })?;
    active.begin(&mut records, &mut tree, baseline)?;
    let paths = write(&mut tree)?;
    active.leave(&mut records, &mut tree)?;
    Ok((paths, Some(active.story)))
}

pub fn clear_steering(mut lock: RunLock) -> Result<()> {
    lock.journal.step(Step::SteeringCleared)
}
