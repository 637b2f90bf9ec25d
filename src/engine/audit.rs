//! `verify`: the commands of the stories marked done, with no agent and no edits.

use std::collections::HashMap;

use anyhow::Result;

use super::stop::Stop;
use super::{Options, preview};
use crate::backlog::Story;
use crate::process::confine::Confinement;
use crate::verify::{CheckResult, Runner};

/// Runs each distinct command once. A story named by `--story` is checked whether it is done or not.
pub fn audit(options: &Options, on_result: &dyn Fn(&CheckResult)) -> Result<Vec<(Story, Vec<CheckResult>)>> {
    let (backlog, gates) = (options.load_backlog()?, preview::gates(options));
    let stories = match &options.story {
        Some(id) => vec![backlog.find(id)?],
        None => backlog.stories.iter().filter(|story| story.done).collect(),
    };
    let latest = backlog.in_order().into_iter().rfind(|story| story.done);
    let confinement = options.confine_checks.then(Confinement::new).transpose()?;
    let runner = Runner {
        project: &options.project,
        env: Vec::new(),
        timeout: options.check_timeout,
        confinement: confinement.as_ref(),
    };

    let (mut known, mut audited) = (HashMap::<String, CheckResult>::new(), Vec::new());
    for story in stories {
        let mut results = Vec::new();
        for check in preview::plan(options, &backlog, story, &gates).checks {
            if story.done && latest.is_some_and(|latest| !check.still_applies(story, latest, &gates)) {
                continue;
            }
            if !known.contains_key(&check.command) {
                let result = runner.run(&check, None)?;
                Stop::if_halted()?;
                on_result(&result);
                known.insert(check.command.clone(), result);
            }
            results.extend(known.get(&check.command).cloned());
        }
        audited.push((story.clone(), results));
    }
    Ok(audited)
}
