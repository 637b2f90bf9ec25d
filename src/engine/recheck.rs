//! Does what passed still pass? The closing pass of a run and `verify` both ask that.

use std::collections::HashSet;

use anyhow::Result;

use super::records::Records;
use crate::attempt::{CheckPhase, Context, Host, Progress, Rules, Tools, setup};
use crate::backlog::{Story, StoryKey};
use crate::base::text;
use crate::journal::{Event, Step};
use crate::progress;
use crate::settings::Options;
use crate::stop;
use crate::tree::Writes;
use crate::verify::toolchain::Tooling;
use crate::verify::{Baseline, Check, CheckResult, Failure};
use crate::workspace::TreeId;

/// Each story with the checks that it must still pass, now that `latest` is done.
fn checks_of<'a>(
    stories: impl IntoIterator<Item = &'a Story>,
    latest: Option<&Story>,
    rules: &Rules,
    tooling: &Tooling,
    baseline: &Baseline,
) -> Vec<(&'a Story, Vec<Check>)> {
    let with_checks = |story: &'a Story| {
        let mut checks = rules.plan(story, tooling, baseline).checks;
        checks.retain(|check| !story.done || latest.is_none_or(|latest| check.still_applies(story, latest)));
        (story, checks)
    };
    stories.into_iter().map(with_checks).collect()
}

/// Each distinct command once, with the first of the stories to use it.
fn distinct<'a>(planned: &[(&'a Story, Vec<Check>)], tooling: &Tooling) -> Vec<(&'a Story, Check)> {
    let mut seen = HashSet::new();
    let all = planned.iter().flat_map(|(story, checks)| checks.iter().map(|check| (*story, check)));
    all.filter(|(_, check)| seen.insert(tooling.identity(&check.command)))
        .map(|(story, check)| (story, check.clone()))
        .collect()
}

/// `verify`: runs the commands of the stories that are marked done, or of the one that `--story` names.
///
/// They run unwatched, because `verify` owns no change, and must work beside a run and in a read-only clone.
pub fn verify(
    options: &Options,
    listener: &dyn Fn(Progress),
) -> stop::Result<Vec<(Story, Vec<CheckResult>)>> {
    let backlog = options.load_backlog()?;
    let rules = options.rules(&backlog);
    let stories = match &options.story {
        Some(id) => vec![backlog.find(id)?],
        None => backlog.stories.iter().filter(|story| story.done).collect(),
    };
    let latest = backlog.in_order().into_iter().rfind(|story| story.done);
    let tooling = options.tooling();
    let planned = checks_of(stories, latest, &rules, &tooling, &Baseline::default());
    let checks: Vec<Check> = distinct(&planned, &tooling).into_iter().map(|(_, check)| check).collect();

    let host = Host::new(&options.project, options.verifying.confine_checks)?;
    let tools = Tools::new(&host, listener);
    let results =
        tools.run_checks(&options.project, &checks, rules.check_timeout, CheckPhase::Closing, "")?;
    let by_command: std::collections::HashMap<_, _> =
        results.iter().map(|it| (tooling.identity(&it.command), it)).collect();
    let with_results = |(story, checks): &(&Story, Vec<Check>)| {
        (
            (*story).clone(),
            checks
                .iter()
                .filter_map(|check| Some((*by_command.get(&tooling.identity(&check.command))?).clone()))
                .collect(),
        )
    };
    Ok(planned.iter().map(with_results).collect())
}

pub(super) struct ClosingPass {
    rules: Rules,
    /// The stories that we passed, the latest first.
    stories: Vec<Story>,
    /// `None` if this run has not tried the gates.
    baseline: Option<Baseline>,
    last_in_queue: Option<Checked>,
}

/// Commands that have passed in the queue, and the files that they passed on.
#[derive(Clone)]
pub(super) struct Checked {
    pub files: TreeId,
    pub commands: Vec<String>,
}

/// A story that passed, and the commands of it that now fail.
pub(super) struct Broken {
    story: Story,
    results: Vec<CheckResult>,
}

impl ClosingPass {
    pub fn new(
        options: &Options,
        records: &Records,
        baseline: Option<Baseline>,
        last_in_queue: Option<Checked>,
    ) -> Self {
        let stories =
            records.known().passed().into_iter().map(|(story, record)| record.amend(story)).collect();
        Self { rules: options.rules(records.backlog()), stories, baseline, last_in_queue }
    }
}

/// Runs each distinct command again. One that fails twice is blamed on the latest story to use it.
pub(super) fn closing_pass(pass: &ClosingPass, cx: &mut Context) -> stop::Result<Vec<Broken>> {
    let rules = &pass.rules;
    cx.tree.move_to_tip()?;
    let tooling = rules.tooling_in(&cx.tree.project().dir);
    let baseline = pass.baseline.clone().unwrap_or_default();
    let mut commands =
        distinct(&checks_of(&pass.stories, pass.stories.first(), rules, &tooling, &baseline), &tooling);
    // Without a baseline, a gate that no story names may have been failing all along.
    commands.retain(|(_, check)| pass.baseline.is_some() || !check.implied);
    // Nor is a story held to a second language whose tools are not installed.
    commands.retain(|(_, check)| check.part.is_none() || baseline.passed(&check.command) == Some(true));
    // The last story in the queue was checked on top of all the others, which is what this pass is for.
    if let Some(checked) = &pass.last_in_queue
        && cx.tree.has_same_files_as(&checked.files)?
    {
        commands.retain(|(_, check)| !checked.commands.contains(&check.command));
    }
    commands.reverse();
    if commands.is_empty() {
        return Ok(Vec::new());
    }
    cx.tools.tell(Progress::Note(format!("Closing pass: {}.", text::counted(commands.len(), "command"))));
    setup::between_stories(rules, cx)?;
    cx.tree.begin_here()?;
    let (broken, _) = cx.watch(Writes::Byproduct, |tools, project| {
        let mut broken: Vec<Broken> = Vec::new();
        for ((story, check), number) in commands.into_iter().zip(1..) {
            let failure = |log: String| {
                let result = tools.run_check(project, &check, rules.check_timeout, CheckPhase::Closing, &log);
                result.map(|result| (!result.passed).then_some(result))
            };
            if failure(format!("closing-{number}"))?.is_none() {
                continue;
            }
            let Some(result) = failure(format!("closing-{number}-again"))? else {
                let command = text::one_line(&check.command, 200);
                tools.tell(Progress::Remark(format!(
                    "`{command}` is flaky: in the closing pass it failed, then passed."
                )));
                continue;
            };
            match broken.iter_mut().find(|known| known.story.key == story.key) {
                Some(known) => known.results.push(result),
                None => broken.push(Broken { story: story.clone(), results: vec![result] }),
            }
        }
        Ok(broken)
    })?;
    broken
}

/// Records the closing pass, and opens the stories that it found broken.
pub(super) fn reopen(records: &mut Records, broken: Vec<Broken>) -> Result<Vec<StoryKey>> {
    for Broken { story, results } in &broken {
        let failures: Vec<Failure> = results.iter().map(Failure::of_check).collect();
        let mut failure = Failure::merged(&failures.iter().collect::<Vec<_>>()).unwrap_or_default();
        failure.detail.insert_str(
            0,
            "This story passed earlier, and later work has broken it. Fix it without undoing that work.\n\n",
        );
        let reason = format!("in the closing pass, {}", failure.summary);
        records.files.trusted.mark(&story.key, false)?;
        records.step(Step::Broke { story: records.name_of(story), failure })?;
        records.add_progress(&progress::reopened(&story.id, &reason))?;
        records.emit(Event::StoryReopened { story: story.id.clone(), reason });
    }
    records.step(Step::Audited { backlog: records.backlog_name.clone() })?;
    Ok(broken.into_iter().map(|broken| broken.story.key).collect())
}
