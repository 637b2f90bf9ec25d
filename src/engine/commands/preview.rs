//! What a run would do, worked out without running or writing anything.

use std::collections::HashMap;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::attempt::{self, AttemptInput, AttemptNumber, Stage, Templates};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::engine::story::briefing::Known;
use crate::git::shelf;
use crate::journal::{History, Journal, StoryStatus};
use crate::settings::{Options, Source};
use crate::verify::{Baseline, Plan, script};

/// A longer list of faults would push the first of them off the screen.
const MOST_FAULTS: usize = 10;

/// The input of a story's attempt, without the parts that depend on the tree that it runs in.
pub fn input(options: &Options, templates: &Templates, known: Known, story: &Story) -> AttemptInput {
    let record = known.record(story);
    AttemptInput {
        story: known.amended(story),
        number: AttemptNumber { of_story: 1, of_run: 1, ..AttemptNumber::default() },
        rules: options.rules(known.backlog),
        is_repair: record.is_some_and(|record| record.status == StoryStatus::Broken),
        broken: record
            .filter(|it| it.status == StoryStatus::Broken)
            .map(|it| it.broken.clone())
            .unwrap_or_default(),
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
    refuse_unstartable(options, &backlog)?;
    refuse_unverifiable(options, &backlog)?;
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    let mut ready = backlog.ready();
    ready.retain(|story| only.is_none_or(|only| only.key == story.key));
    let Some(story) = history.first_of(&name, &ready) else { return Ok(None) };

    shelf::serve(&options.project, backlog.for_shelf(&name));
    let known = Known { name: &name, backlog: &backlog, history: &history };
    let mut input = input(options, &options.templates()?, known, story);
    input.briefing.steering = known.steering();
    let plan = input.plan(&options.tooling(), &[]);
    let prompt = attempt::implement_prompt(&input, &plan, &[])?;
    Ok(Some((input.story, plan, prompt)))
}

/// A warning that lists the commands which open stories declare and which will not be run, if there are any.
pub fn commands_not_run(options: &Options, backlog: &Backlog) -> Result<Option<String>> {
    let declares =
        |story: &&Story| !story.declared.is_empty() || story.criteria.iter().any(|it| it.command.is_some());
    let open = options.open_stories(backlog)?;
    // The first open story is included so that the commands which the backlog declares for every story are seen.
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
    let not_run = stories.flat_map(|story| rules.plan(story, &tooling, &Baseline::default()).not_run);
    let not_run: Vec<String> =
        not_run.map(|text| format!("`{}`", text::one_line(&text, 100))).unique().collect();
    Ok((!not_run.is_empty()).then(|| {
        format!(
            "These are not known to be commands that only check, so they are not run: {}. To run one as it is, put it in `verify`.",
            text::listed(&not_run, 20)
        )
    }))
}

/// Fails if an open story depends on a command that can never start, whatever a story does, since every attempt would
/// fail.
pub fn refuse_unstartable(options: &Options, backlog: &Backlog) -> Result<()> {
    let (stories, rules) = (options.open_stories(backlog)?, options.rules(backlog));
    let mut known = HashMap::new();
    let mut why = |command: &str| {
        let find = || script::why_unstartable(command, &options.project.dir);
        let why = known.entry(command.to_owned()).or_insert_with(find).clone()?;
        Some(format!("`{}` can never start: {why}", text::one_line(command, 100)))
    };
    let mut faults = Vec::new();
    for (place, commands) in [
        ("the checks for every story", &rules.checks[..]),
        ("`setup` in ralph-flow.toml", rules.setup.as_slice()),
    ] {
        let commands = commands.iter().filter(|_| !stories.is_empty());
        faults.extend(commands.filter_map(|command| Some(format!("in {place}, {}", why(command)?))));
    }
    // Planning a story's checks takes time, so it is done only if the plan could hold a command that can't start.
    let serve = rules.browser.as_ref().and_then(|browser| browser.serve.as_ref());
    let is_config_unfit = rules.gates.values().chain(serve).any(|command| why(command).is_some());
    let mut tooling = None;
    for story in stories {
        let mut commands = story.verify.clone();
        let criteria = story.criteria.iter().flat_map(|it| it.command.iter().chain([&it.text]));
        if is_config_unfit
            || criteria.chain(&story.declared).chain(&rules.declared).any(|it| it.contains('\0'))
        {
            let plan =
                rules.plan(story, tooling.get_or_insert_with(|| options.tooling()), &Baseline::default());
            commands.extend(serve.filter(|_| plan.needs_browser()).cloned());
            commands.extend(plan.criteria.into_iter().flat_map(|criterion| criterion.commands));
        }
        faults.extend(
            commands.iter().filter_map(|command| Some(format!("in {}, {}", story.id, why(command)?))),
        );
    }
    faults.dedup();
    if faults.len() > MOST_FAULTS {
        let more = faults.split_off(MOST_FAULTS).len();
        faults.push(format!("and {more} more"));
    }
    if !faults.is_empty() {
        bail!("{}", faults.join("\n"));
    }
    Ok(())
}

/// Fails if there is no reviewer and nothing could verify some open story. A story then needs a command, browser steps,
/// or a named gate that may yet get a command.
pub fn refuse_unverifiable(options: &Options, backlog: &Backlog) -> Result<()> {
    if options.agents.reviewer.is_some() || matches!(options.source, Source::Prompt { .. }) {
        return Ok(());
    }
    let rules = options.rules(backlog);
    let tooling = options.tooling();
    let has_nothing = |story: &&Story| {
        let is_empty = |plan: Plan| plan.checks.is_empty() && plan.named_gates().next().is_none();
        let has_steps = !story.browser.is_empty() && rules.may_browse();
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
