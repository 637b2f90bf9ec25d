//! What the prompts about a story are made from.

use anyhow::Result;
use serde_json::{Value, json};

use super::{AttemptInput, Briefing, Handover, WordsKind, stages};
use crate::backlog::Story;
use crate::base::text;
use crate::verify::proof::Mode;
use crate::verify::{self, Check, FailureKind, Plan};
use crate::workspace::{Objects, Project, ShelfId, patch, shelf};

const SHELVED_PATCH_LIMIT: usize = 12_000;
const STORY_LIMIT: usize = 200_000;
const MOST_ATTEMPTS: usize = 5;

pub fn implement_prompt(input: &AttemptInput, plan: &Plan) -> Result<String> {
    let AttemptInput { rules, tooling, baseline, .. } = input;
    let questions = plan.criteria.iter().filter(|criterion| criterion.review || criterion.browser);
    let red_gates = tooling.gates.iter().filter(|(gate, _)| baseline.is_red(**gate));
    let red_gates: Vec<&String> = red_gates.map(|(_, command)| command).collect();
    let required = tooling.every_command().filter(|command| plan.names(command, tooling));
    let old_failures =
        required.filter_map(|command| Some(format!("$ {command}\n{}", baseline.failure(command)?)));
    let own = json!({
        "promise": rules.task.promise(),
        "checks": plan.commands(),
        "questions": questions.map(|criterion| &criterion.text).collect::<Vec<_>>(),
        "has_reviewer": rules.has_reviewer,
        "red_gates": red_gates,
        "ignored_gates": red_gates.iter().filter(|command| !plan.names(command, tooling)).collect::<Vec<_>>(),
        "old_failures": old_failures.collect::<Vec<_>>(),
        "must_change": input.must_change,
        "proves": rules.proof != Mode::Off && !input.story.waives_proof && plan.checks.iter().any(Check::runs_tests),
        "has_browser_steps": rules.browser.is_some() && !input.story.browser.is_empty(),
        "wants_browser_steps": input.wants_browser_steps(plan),
        "attempt": input.number.of_story,
    });
    let context =
        merged([story_context(&input.story, &input.briefing), history_context(&input.briefing), own]);
    input.templates.render_with_words(rules.task.template(), &context)
}

/// The prompt that asks for a story's parts.
pub fn split_prompt(input: &AttemptInput, most_parts: usize) -> Result<String> {
    let own = json!({ "most_parts": most_parts });
    let context =
        merged([story_context(&input.story, &input.briefing), history_context(&input.briefing), own]);
    input.templates.render_with_words("split.md", &context)
}

/// Fails if an override can't be used. A misspelt name shows only when a template is rendered, which for a
/// review would be after paid work.
pub fn try_templates(input: &AttemptInput) -> Result<()> {
    implement_prompt(input, &input.plan(&input.tooling, &[]))?;
    input.templates.render("review.md", &stages::bare_review_context(input)).map(drop)
}

pub(super) fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Default::default() };
    objects.into_iter().flat_map(fields).collect()
}

/// What every agent that deals with the story is told. Nothing that an implementer has said is in it.
pub(super) fn story_context(story: &Story, briefing: &Briefing) -> Value {
    let about = &briefing.project;
    let name_and_description: Vec<&str> =
        [&*about.name, &*about.description].into_iter().filter(|text| !text.is_empty()).collect();
    json!({
        "story": {
            "id": story.id,
            "title": text::one_line(&story.title, 200),
            "description": story.description,
            "criteria": story.criteria.iter().map(|criterion| &criterion.text).collect::<Vec<_>>(),
            "source": text::abridged(&story.source, STORY_LIMIT),
            "text": text::abridged(&story.as_text(), STORY_LIMIT),
        },
        "about": about,
        "documents": briefing.documents,
        "project": text::one_line(&name_and_description.join(": "), 2000),
        "words": briefing.words,
        "steering": briefing.steering,
    })
}

/// What has happened so far, in this story and around it.
fn history_context(briefing: &Briefing) -> Value {
    let Briefing { attempts, failure, words, .. } = briefing;
    let last_failure = failure.as_ref().map(|failure| &failure.summary);
    let was_stopped = failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Stopped);
    let is_answered = |why: &String| {
        words.iter().any(|said| said.kind == WordsKind::Answer && said.question.as_ref() == Some(why))
    };
    let earlier = |attempt: &Handover| {
        let outcome = match attempt.is_partial {
            true => "It did part of the work.".to_owned(),
            false if is_answered(&attempt.failure) => {
                "It stopped, and the person has answered below.".to_owned()
            }
            false if Some(&attempt.failure) == last_failure => "It failed as is described below.".to_owned(),
            false => format!("It failed: {}", attempt.failure),
        };
        json!({ "outcome": outcome, "summary": attempt.summary, "learnings": attempt.learnings })
    };
    let latest = &attempts[attempts.len().saturating_sub(MOST_ATTEMPTS)..];
    let has_news =
        latest.len() > 1 || latest.iter().any(|it| !it.summary.is_empty() || !it.learnings.is_empty());
    let other_stories = briefing.other_stories.iter().map(|line| format!("\n- {line}")).collect::<String>();
    json!({
        "instructions": briefing.instructions,
        "blockers": briefing.blockers,
        "attempts": latest.iter().filter(|_| has_news).map(earlier).collect::<Vec<_>>(),
        "failure": failure,
        "is_answered": was_stopped && last_failure.is_some_and(is_answered),
        "shelved_patch": briefing.shelved_patch,
        "notes": briefing.notes,
        "other_stories": if other_stories.is_empty() { String::new() } else { format!("## Other stories{other_stories}") },
        "backlog_file": briefing.backlog_file,
        "progress_file": briefing.progress_file,
        "conventions_file": briefing.conventions_file,
    })
}

pub fn shelved_patch(project: &Project, id: &ShelfId) -> Option<String> {
    let objects = Objects::open(project);
    let deltas = shelf::find(project, id).ok()?.deltas(&objects).ok()?;
    Some(patch::render(&objects, &deltas, SHELVED_PATCH_LIMIT, verify::weight_in_diff))
}
