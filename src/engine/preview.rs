//! What a run would do, worked out without running or writing anything.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::briefing::Known;
use crate::attempt::{self, AttemptInput, AttemptNumber, Stage, Templates};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::journal::{History, Journal, StoryStatus};
use crate::settings::{Options, Source};
use crate::verify::{Baseline, Plan};

/// The input of a story's attempt, less what depends on the tree that it runs in.
pub fn input(options: &Options, templates: &Templates, known: Known, story: &Story) -> AttemptInput {
    let record = known.record(story);
    AttemptInput {
        story: known.amended(story),
        number: AttemptNumber { of_story: 1, of_run: 1, escalates: false },
        rules: options.rules(known.backlog),
        is_repair: record.is_some_and(|record| record.status == StoryStatus::Broken),
        must_change: record.is_some_and(|record| record.must_change),
        stages: Stage::ALL.to_vec(),
        templates: templates.clone(),
        briefing: known.briefing(options, story),
        ..AttemptInput::default()
    }
}

/// The project's templates, once they have been tried on the backlog's first story.
pub fn checked_templates(options: &Options, backlog: Option<&Backlog>) -> Result<Templates> {
    let templates = options.templates()?;
    if let Some(backlog) = backlog.filter(|_| templates.overrides_a_prompt())
        && let Some(story) = backlog.ready().first()
    {
        let input =
            input(options, &templates, Known { name: "", backlog, history: &History::default() }, story);
        attempt::try_templates(&AttemptInput { tooling: options.tooling(), ..input })?;
    }
    Ok(templates)
}

/// The story that would be attempted first, with its plan and prompt.
pub fn first_attempt(options: &Options, backlog: &Backlog) -> Result<Option<(Story, Plan, String)>> {
    let name = options.backlog_name();
    let history = Journal::history(&options.project.journal())?;
    let mut backlog = backlog.clone();
    history.hand_over(&name, &mut backlog);
    refuse_unverifiable(options, &backlog)?;
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    let mut ready = backlog.ready();
    ready.retain(|story| only.is_none_or(|only| only.key == story.key));
    let Some(story) = history.first_of(&name, &ready) else { return Ok(None) };

    let known = Known { name: &name, backlog: &backlog, history: &history };
    let mut input = input(options, &options.templates()?, known, story);
    input.briefing.steering = known.steering();
    let plan = input.plan(&options.tooling(), &[]);
    let prompt = attempt::implement_prompt(&input, &plan)?;
    Ok(Some((input.story, plan, prompt)))
}

/// Names what the open stories give as commands and is not run, if anything.
pub fn commands_not_run(options: &Options, backlog: &Backlog) -> Result<Option<String>> {
    let declares =
        |story: &&Story| !story.declared.is_empty() || story.criteria.iter().any(|it| it.command.is_some());
    let open = options.open_stories(backlog)?;
    // The first stands for those that have only the commands for every story.
    let mut stories = open
        .first()
        .filter(|_| !backlog.declared.is_empty())
        .into_iter()
        .copied()
        .chain(open.iter().copied().filter(declares))
        .peekable();
    if stories.peek().is_none() {
        return Ok(None);
    }
    let rules = options.rules(backlog);
    let tooling = options.tooling();
    let mut seen = HashSet::new();
    let not_run = stories.flat_map(|story| rules.plan(story, &tooling, &Baseline::default()).not_run);
    let not_run: Vec<String> = not_run
        .map(|text| format!("`{}`", text::one_line(&text, 100)))
        .filter(|text| seen.insert(text.clone()))
        .collect();
    Ok((!not_run.is_empty()).then(|| {
        format!(
            "These are not known to be commands that only check, so they are not run: {}. To run one as it is, put it in `verify`.",
            text::listed(&not_run, 20)
        )
    }))
}

/// With no reviewer, a story needs a command, or a gate that may yet get one.
pub(super) fn refuse_unverifiable(options: &Options, backlog: &Backlog) -> Result<()> {
    if options.agents.reviewer.is_some() || matches!(options.source, Source::Prompt { .. }) {
        return Ok(());
    }
    let rules = options.rules(backlog);
    let tooling = options.tooling();
    let has_nothing = |story: &&Story| {
        let is_empty = |plan: Plan| plan.checks.is_empty() && plan.named_gates().next().is_none();
        let has_steps = rules.browser.is_some() && !story.browser.is_empty();
        story.verify.is_empty() && !has_steps && is_empty(rules.plan(story, &tooling, &Baseline::default()))
    };
    let ids: Vec<_> =
        options.open_stories(backlog)?.into_iter().filter(has_nothing).map(|story| &story.id).collect();
    if !ids.is_empty() {
        let ids = text::listed(&ids, 20);
        bail!(
            "with --no-review, nothing could verify {ids}; add a `verify` command, pass --check, or drop --no-review"
        );
    }
    Ok(())
}
