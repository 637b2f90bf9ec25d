//! What the implementer's prompt is made from.

use anyhow::Result;
use serde_json::{Value, json};

use super::{AttemptInput, stages};
use crate::backlog::Story;
use crate::base::text;
use crate::verify::proof::Mode;
use crate::verify::{self, Check, Plan};
use crate::workspace::{Objects, Project, ShelfId, patch, shelf};

const SHELVED_PATCH_LIMIT: usize = 12_000;

pub fn implement_prompt(input: &AttemptInput, plan: &Plan) -> Result<String> {
    let AttemptInput { rules, briefing, .. } = input;
    let questions = plan.criteria.iter().filter(|criterion| criterion.review || criterion.browser);
    let red_gates = input.tooling.gates.iter().filter(|(gate, _)| input.baseline.is_red(**gate));
    let must_fix = input.tooling.every_command().filter(|command| plan.names(command, &input.tooling));
    let old_failures =
        must_fix.filter_map(|command| Some(format!("$ {command}\n{}", input.baseline.failure(command)?)));
    let context = json!({
        "story": story_context(&input.story),
        "project": briefing.project,
        "instructions": briefing.instructions,
        "promise": rules.task.promise(),
        "checks": plan.commands(),
        "questions": questions.map(|criterion| &criterion.text).collect::<Vec<_>>(),
        "has_reviewer": rules.has_reviewer,
        "red_gates": red_gates.map(|(_, command)| command).collect::<Vec<_>>(),
        "old_failures": old_failures.collect::<Vec<_>>(),
        "proves": rules.proof != Mode::Off && !input.story.waives_proof && plan.checks.iter().any(Check::runs_tests),
        "has_browser_steps": rules.browser.is_some() && !input.story.browser.is_empty(),
        "wants_browser_steps": input.wants_browser_steps(plan),
        "attempt": input.number.of_story,
        "failure": briefing.failure,
        "shelved_patch": briefing.shelved_patch,
        "steering": briefing.steering,
        "notes": briefing.notes,
        "backlog_file": briefing.backlog_file,
        "progress_file": briefing.progress_file,
        "conventions_file": briefing.conventions_file,
    });
    input.templates.render(rules.task.template(), &context)
}

/// Fails if an override can't be used. A misspelt name shows only when a template is rendered, which for a
/// review would be after paid work.
pub fn try_templates(input: &AttemptInput) -> Result<()> {
    implement_prompt(input, &input.plan(&input.tooling, &[]))?;
    input.templates.render("review.md", &stages::bare_review_context(&input.story)).map(drop)
}

pub(super) fn story_context(story: &Story) -> Value {
    json!({
        "id": story.id,
        "title": text::one_line(&story.title, 200),
        "description": story.description,
        "criteria": story.criteria.iter().map(|criterion| &criterion.text).collect::<Vec<_>>(),
        "source": text::abridged(&story.source, 200_000),
    })
}

pub fn shelved_patch(project: &Project, id: &ShelfId) -> Option<String> {
    let objects = Objects::open(project);
    let deltas = shelf::find(project, id).ok()?.deltas(&objects).ok()?;
    Some(patch::render(&objects, &deltas, SHELVED_PATCH_LIMIT, verify::weight_in_diff))
}
