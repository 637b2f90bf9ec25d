//! What a run would do, worked out without running or writing anything.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};

use crate::attempt::{self, AttemptInput, AttemptNumber, Briefing, Stage, Templates};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::journal::{Journal, StoryName, StoryRecord, StoryStatus};
use crate::progress;
use crate::settings::{Options, Source};
use crate::verify::{Baseline, Plan};

/// The input of a story's attempt, less what depends on the tree that it runs in.
pub(super) fn input(
    options: &Options,
    templates: &Templates,
    backlog: &Backlog,
    story: &Story,
    record: &StoryRecord,
) -> AttemptInput {
    let dir = &options.project.dir;
    let shown = |path: &Path| path.strip_prefix(dir).unwrap_or(path).display().to_string();
    let about: Vec<&str> = [backlog.project.trim(), backlog.description.trim()]
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect();
    let uses_claude = !dir.join("AGENTS.md").exists() && dir.join("CLAUDE.md").exists();
    let briefing = Briefing {
        project: text::one_line(&about.join(": "), 2000),
        instructions: options.instructions.clone(),
        failure: record.failure.clone(),
        shelved_patch: record.shelf.as_ref().and_then(|id| attempt::shelved_patch(&options.project, id)),
        steering: Vec::new(),
        notes: progress::read(&options.progress),
        backlog_file: options.backlog_file().map(shown).unwrap_or_default(),
        progress_file: shown(&options.progress),
        conventions_file: if uses_claude { "CLAUDE.md" } else { "AGENTS.md" }.to_owned(),
    };
    AttemptInput {
        story: story.clone(),
        number: AttemptNumber { of_story: 1, of_run: 1 },
        rules: options.rules(backlog),
        is_repair: record.status == StoryStatus::Broken,
        stages: Stage::ALL.to_vec(),
        templates: templates.clone(),
        briefing,
        ..AttemptInput::default()
    }
}

/// The project's templates, once they have been tried on the backlog's first story.
pub fn checked_templates(options: &Options, backlog: Option<&Backlog>) -> Result<Templates> {
    let templates = options.templates()?;
    if let Some(backlog) = backlog.filter(|_| templates.overrides_a_prompt())
        && let Some(story) = backlog.ready().first()
    {
        let input = input(options, &templates, backlog, story, &StoryRecord::default());
        attempt::try_templates(&AttemptInput { tooling: options.tooling(), ..input })?;
    }
    Ok(templates)
}

/// The story that would be attempted first, with its plan and prompt.
pub fn first_attempt<'a>(
    options: &Options,
    backlog: &'a Backlog,
) -> Result<Option<(&'a Story, Plan, String)>> {
    refuse_unverifiable(options, backlog)?;
    let history = Journal::history(&options.project.journal())?;
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    let mut ready = backlog.ready();
    ready.retain(|story| only.is_none_or(|only| only.key == story.key));
    let Some(story) = history.first_of(&options.backlog_name(), &ready) else { return Ok(None) };

    let record = history.get(&StoryName::new(options.backlog_name(), story)).cloned().unwrap_or_default();
    let input = input(options, &options.templates()?, backlog, story, &record);
    let plan = input.plan(&options.tooling(), &[]);
    let prompt = attempt::implement_prompt(&input, &plan)?;
    Ok(Some((story, plan, prompt)))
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
    if options.reviewer.is_some() || matches!(options.source, Source::Prompt { .. }) {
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
