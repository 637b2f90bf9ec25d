//! Telling the user's own code from what the stories of earlier runs have written.

use crate::backlog::Backlog;
use crate::base::files;
use crate::git::UsersCode;
use crate::journal::{History, Journal, StoryStatus};
use crate::settings::Options;
use crate::tree::hindered::Code;

/// Records in the project which code is the user's, and returns whose code the user's tree holds.
pub fn find(options: &Options) -> Code {
    match Journal::history(&options.project.journal()) {
        Ok(history) => find_in(&history, options, options.load_backlog().ok().as_ref()),
        Err(_) => Code::Storys,
    }
}

/// Does what [`find`] does, with a history that is already read. Work that passed under another backlog counts as the
/// user's.
pub(super) fn find_in(history: &History, options: &Options, backlog: Option<&Backlog>) -> Code {
    let (project, name) = (&options.project, options.backlog_name());
    // Nothing records what a conversation under the Stop hook has written.
    if files::entries(&project.scratch().join("hook")).iter().any(|folder| folder.join("state.json").exists())
    {
        project.set_users_code(None);
        return Code::Storys;
    }
    let mut records: Vec<_> =
        backlog.iter().flat_map(|it| history.of_backlog(&name, it)).map(|(_, it)| it).collect();
    records.sort_by_key(|record| if let StoryStatus::Passed(place) = record.status { place } else { 0 });
    let passed = records.iter().flat_map(|record| &record.passes).flat_map(|pass| &pass.change);
    let written: Vec<_> = passed.chain(history.all_left_edits()).cloned().collect();
    let in_place = history.in_progress().flat_map(|record| &record.start).find(|start| !start.slot.is_copy());
    let start = in_place.map(|start| start.base.snapshot.tree.to_string());
    let code = if written.is_empty() && start.is_none() { Code::Users } else { Code::Landed };
    project.set_users_code(Some(UsersCode { start, written }));
    code
}
