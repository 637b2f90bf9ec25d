//! The commands that finished stories must still pass. The closing pass of a run and `verify` both run them.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::attempt::{CheckPhase, Host, Progress, Rules, Tools};
use crate::backlog::{Story, TestGate};
use crate::engine::story::briefing::Known;
use crate::engine::users_code;
use crate::journal::{Journal, StoryRecord};
use crate::settings::Options;
use crate::stop;
use crate::toolchain::Tooling;
use crate::verify::{Baseline, Check, Evidence, Verified};

/// A story, with what is kept of its pass.
#[derive(Clone)]
pub struct Passed {
    pub story: Story,
    pub evidence: Evidence,
    pub is_signed_off: bool,
    /// The files that the story has changed, as paths from the project's folder.
    pub changed: Vec<String>,
    /// Whether no story comes after it in the backlog.
    is_last: bool,
}

impl Passed {
    pub fn all<'a>(
        options: &Options,
        known: Known<'a>,
        stories: impl IntoIterator<Item = &'a Story>,
    ) -> Vec<Self> {
        let last = known.backlog.in_order().into_iter().rfind(|story| story.skipped().is_none());
        let one = |story: &Story| {
            let record: StoryRecord = known.record(story).filter(|_| story.done).cloned().unwrap_or_default();
            Self {
                story: record.amend(story),
                changed: record.files().iter().map(|path| options.project.path_from_folder(path)).collect(),
                is_last: last.is_some_and(|last| last.key == story.key),
                is_signed_off: record.is_signed_off,
                evidence: record.evidence,
            }
        };
        stories.into_iter().map(one).collect()
    }

    fn has_left_tests_failing(&self) -> bool {
        !self.evidence.left_failing.is_empty()
    }
}

/// How each gate stood after the latest passed story that ran it.
pub fn last_known_gates(known: Known) -> Baseline {
    let mut gates = Baseline::default();
    known.passed().iter().rev().for_each(|(_, record)| _ = gates.update(record.evidence.gates.clone()));
    gates
}

/// Each story with the checks that it must still pass. `is_final` says that no story is left to make tests pass.
pub fn checks_of<'a>(
    stories: &'a [Passed],
    rules: &Rules,
    tooling: &Tooling,
    mut baseline: Baseline,
    is_final: bool,
) -> Vec<(&'a Passed, Vec<Check>)> {
    let guards = stories.iter().flat_map(|it| &it.evidence.reviewed).filter_map(|it| it.test.as_ref());
    baseline.demand(|test| guards.clone().any(|guard| guard.is_called(test)));
    let (due, pending): (Vec<_>, Vec<_>) = stories.iter().partition(|it| is_final && !it.is_last);
    due.iter().flat_map(|it| &it.evidence.left_failing).for_each(|left| baseline.demand_green(left));
    let pending: Vec<_> = pending.iter().flat_map(|it| &it.evidence.left_failing).collect();

    let plan =
        |it: &'a Passed| (it, rules.plan_for_change(&it.story, tooling, &baseline, &it.changed).checks);
    let mut planned: Vec<_> = stories.iter().map(plan).collect();
    let wanted: HashSet<String> =
        planned.iter().flat_map(|(_, checks)| checks).map(|it| tooling.identity(&it.command)).collect();
    for (passed, checks) in planned.iter_mut().filter(|(passed, _)| passed.story.done) {
        checks.retain_mut(|check| {
            // A story that leaves tests failing may have a check that they do fail, which a later story makes untrue.
            let is_reversed = check
                .command
                .strip_prefix('!')
                .is_some_and(|it| wanted.contains(&tooling.identity(it.trim())));
            if check.own
                && check.gate.is_none()
                && (passed.has_left_tests_failing() || is_reversed && !passed.is_last)
            {
                return false;
            }
            let is_it = |command: &str| tooling.identity(command) == tooling.identity(&check.command);
            let Some(left) = pending.iter().find(|left| is_it(&left.command)) else { return true };
            check.known_failures = baseline.known_failures(&left.command).map(<[String]>::to_vec);
            check.known_failures.is_some() || baseline.passed(&left.command) == Some(true)
        });
    }
    planned
}

/// Each distinct command once, with the first of the stories to use it.
pub fn distinct<'a>(planned: &[(&'a Passed, Vec<Check>)], tooling: &Tooling) -> Vec<(&'a Passed, Check)> {
    let all = planned.iter().flat_map(|(story, checks)| checks.iter().map(|check| (*story, check)));
    all.unique_by(|(_, check)| tooling.identity(&check.command))
        .map(|(story, check)| (story, check.clone()))
        .collect()
}

/// `verify`: runs the commands of the stories that are marked done, or of the one that `--story` names.
///
/// Nothing watches what the commands write, because `verify` owns no change, and must work beside a run and in a
/// read-only clone.
pub fn verify(options: &Options, listener: &dyn Fn(Progress)) -> stop::Result<Vec<Verified>> {
    let (backlog, history) = (options.load_backlog()?, Journal::history(&options.project.journal())?);
    let known = Known { name: &options.backlog_name(), backlog: &backlog, history: &history };
    let (rules, tooling) = (options.rules(&backlog), options.tooling());
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    let is_wanted = |story: &Story| only.map_or(story.done, |only| only.key == story.key);
    let stories = Passed::all(options, known, backlog.stories.iter().filter(|it| it.done || is_wanted(it)));

    let mut planned = checks_of(&stories, &rules, &tooling, last_known_gates(known), backlog.is_complete());
    planned.retain(|(passed, _)| is_wanted(&passed.story));
    // A fresh clone has no journal to name the tests that the latest story has left failing.
    let latest = backlog.in_order().into_iter().rfind(|story| story.done);
    if latest.is_some_and(|story| story.test_gate == TestGate::Later && known.record(story).is_none()) {
        planned.iter_mut().for_each(|(_, checks)| checks.retain(|check| !check.runs_tests()));
    }
    let checks: Vec<Check> = distinct(&planned, &tooling).into_iter().map(|(_, check)| check).collect();

    options.project.sandbox.require()?;
    let host = Host::new(&options.project);
    let tools = Tools { code: users_code::find(options), ..Tools::new(&host, listener) };
    let results =
        tools.run_checks(&options.project, &checks, rules.check_timeout, CheckPhase::Closing, "")?;
    let by_command: HashMap<_, _> = results.iter().map(|it| (tooling.identity(&it.command), it)).collect();
    let verified = |(passed, checks): &(&Passed, Vec<Check>)| {
        let results =
            checks.iter().filter_map(|check| by_command.get(&tooling.identity(&check.command)).copied());
        Verified {
            story: passed.story.clone(),
            evidence: passed.evidence.clone(),
            results: results.cloned().collect(),
        }
    };
    Ok(planned.iter().map(verified).collect())
}
