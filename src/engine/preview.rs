//! What a run would do, worked out without running or writing anything.

use anyhow::{Result, bail};

use super::prompts::{self, Briefing, Prompts};
use super::{Options, gates, review};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::journal::{Baseline, Journal};
use crate::verify::Plan;
use crate::verify::gate::Gates;

pub fn gates(options: &Options) -> Gates {
    gates::resolve(options, &options.project.dir)
}

pub fn plan(options: &Options, backlog: &Backlog, story: &Story, gates: &Gates) -> Plan {
    gates::plan(options, backlog, story, gates, &Baseline::new())
}

/// Fails if a template can't be used.
pub fn check_templates(options: &Options) -> Result<()> {
    let prompts = Prompts::load(options)?;
    // A misspelt name shows only when an override is rendered, which for a review is after paid work.
    if options.project.dir.join(prompts::OVERRIDES).is_dir()
        && let Ok(backlog) = options.load_backlog()
        && let Some(story) = backlog.ready().first()
    {
        let plan = plan(options, &backlog, story, &gates(options));
        prompts.implement(
            options,
            &backlog,
            story,
            &plan,
            &Briefing { attempt: 1, ..Briefing::default() },
        )?;
        prompts.render("review.md", &review::bare_context(story))?;
    }
    Ok(())
}

/// The story that would be attempted first, with its plan and prompt.
pub fn first_attempt<'a>(
    options: &Options,
    backlog: &'a Backlog,
) -> Result<Option<(&'a Story, Plan, String)>> {
    refuse_unverifiable(options, backlog)?;
    let (history, name) = (Journal::history(&options.project.journal())?, options.backlog_name());
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    let mut ready = backlog.ready();
    ready.retain(|story| only.is_none_or(|only| only.key == story.key));
    let Some(story) = history.first_of(&name, &ready) else { return Ok(None) };

    let plan = plan(options, backlog, story, &gates(options));
    let past = history.of(&name, story).cloned().unwrap_or_default();
    let shelved_patch = past.shelf.and_then(|id| super::work::shelved_patch(&options.project, &id));
    let briefing = Briefing { attempt: 1, failure: past.failure, shelved_patch, ..Briefing::default() };
    let prompt = Prompts::load(options)?.implement(options, backlog, story, &plan, &briefing)?;
    Ok(Some((story, plan, prompt)))
}

/// With no reviewer, a story needs a command, or a gate that may yet get one.
pub(super) fn refuse_unverifiable(options: &Options, backlog: &Backlog) -> Result<()> {
    if options.reviewer.is_some() || options.is_prompt_loop() {
        return Ok(());
    }
    let gates = gates(options);
    let has_nothing = |story: &&Story| {
        let plan = || plan(options, backlog, story, &gates);
        story.verify.is_empty()
            && Some(plan()).is_some_and(|plan| plan.checks.is_empty() && plan.named_gates().next().is_none())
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
