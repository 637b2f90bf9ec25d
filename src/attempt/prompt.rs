//! What the prompts about a story are made from.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::stage_order::Stage;
use super::{AttemptInput, Briefing, Handover, Installs, WordsKind};
use crate::backlog::{Story, TestGate};
use crate::base::text;
use crate::git::{Objects, Project, ShelfId, patch, shelf};
use crate::verify::proof::Mode;
use crate::verify::{self, Check, FailureKind, Plan};

const SHELVED_PATCH_LIMIT: usize = 12_000;
const STORY_LIMIT: usize = 200_000;
const MOST_ATTEMPTS: usize = 5;
const MOST_FILES: usize = 40;
const MOST_KNOWN_FAILURES: usize = 20;
const MOST_VETOES: usize = 3;

/// `files` are those that the story has changed so far.
pub fn implement_prompt(input: &AttemptInput, plan: &Plan, files: &[String]) -> Result<String> {
    let AttemptInput { rules, tooling, baseline, .. } = input;
    let questions = plan.criteria.iter().filter(|criterion| criterion.review || criterion.browser);
    let red_gates = tooling.gates.iter().filter(|(gate, _)| baseline.is_red(**gate));
    let red_gates: Vec<&String> = red_gates.map(|(_, command)| command).collect();
    let required = tooling.every_command().filter(|command| plan.names(command, tooling));
    let old_failures =
        required.filter_map(|command| Some(format!("$ {command}\n{}", baseline.failure(command)?)));
    let is_run = |command: &str| {
        plan.checks.iter().any(|it| tooling.identity(&it.command) == tooling.identity(command))
    };
    let known_failures: Vec<&String> =
        plan.checks.iter().flat_map(|check| &check.known_failures).flatten().collect();
    let own = json!({
        "promise": rules.task.promise(),
        "checks": plan.commands(),
        "questions": questions.map(|criterion| &criterion.text).collect::<Vec<_>>(),
        "has_reviewer": rules.has_reviewer,
        "red_gates": red_gates,
        "ignored_gates": red_gates.iter().filter(|command| !is_run(command)).collect::<Vec<_>>(),
        "known_failures": text::listed(&known_failures, MOST_KNOWN_FAILURES),
        "may_leave_failing": input.story.test_gate == TestGate::Later,
        "old_failures": old_failures.collect::<Vec<_>>(),
        "must_change": input.must_change,
        "proves": rules.proof != Mode::Off && !input.story.waives_proof && plan.checks.iter().any(Check::runs_tests),
        "has_browser_steps": !input.story.browser.is_empty() && rules.may_browse(),
        "site": (plan.needs_browser() && rules.may_browse()).then(|| rules.browser_in(tooling).unwrap_or_default().describe()),
        "wants_browser_steps": input.wants_browser_steps(plan),
        "files": text::listed(files, MOST_FILES),
        "setup": rules.setup,
        "installs": rules.installs == Installs::WithoutScripts && tooling.can_install,
        "attempt": input.number.of_story,
    });
    let context =
        merged([story_context(&input.story, &input.briefing), history_context(&input.briefing), own]);
    input.templates.render_with_words(rules.task.template(), &context)
}

/// The prompt for an implementer that still has the story's conversation, which says only what is new. `moved` are the
/// files that others have changed since.
pub(super) fn repair_prompt(input: &AttemptInput, moved: &[String]) -> Result<String> {
    let own = json!({ "moved": text::listed(moved, MOST_FILES) });
    let context =
        merged([story_context(&input.story, &input.briefing), history_context(&input.briefing), own]);
    input.templates.render("repair.md", &context)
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
    implement_prompt(input, &input.plan(&input.tooling, &[]), &[])?;
    repair_prompt(input, &[])?;
    let context = bare_review_context(input);
    ["review.md", "review-again.md"]
        .iter()
        .try_for_each(|name| input.templates.render(name, &context).map(drop))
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
    let is_in_failure = |text: &str| failure.as_ref().is_some_and(|failure| failure.detail.contains(text));
    let earlier = |attempt: &Handover| {
        let outcome = match attempt.is_partial {
            true => "It did part of the work.".to_owned(),
            false if is_answered(&attempt.failure) => {
                "It stopped, and the person has answered below.".to_owned()
            }
            false if Some(&attempt.failure) == last_failure => "It failed as is described below.".to_owned(),
            false => format!("It failed: {}", attempt.failure),
        };
        json!({ "outcome": outcome, "summary": attempt.summary, "learnings": attempt.learnings, "assumptions": attempt.assumptions })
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
        "concerns": attempts.iter().rev().map(|it| &it.concerns[..]).find(|it| !it.is_empty()).unwrap_or_default(),
        "files": "",
        "unmerged": briefing.unresolved.unmerged.iter().filter(|it| !is_in_failure(it)).collect::<Vec<_>>(),
        "is_answered": was_stopped && last_failure.is_some_and(is_answered),
        "shelved_patch": briefing.shelved_patch,
        "notes": briefing.notes,
        "other_stories": if other_stories.is_empty() { String::new() } else { format!("## Other stories{other_stories}") },
        "backlog_file": briefing.backlog_file,
        "progress_file": briefing.progress_file,
        "conventions_file": briefing.conventions_file,
    })
}

/// The shelf's entry as a patch, if it is the work of one of these stories in this PRD.
pub fn shelved_patch(project: &Project, id: &ShelfId, stories: &[&Story]) -> Option<String> {
    let objects = Objects::open(project);
    let entry = shelf::find(project, id).ok()?;
    let deltas = entry
        .deltas(&objects)
        .ok()
        .filter(|_| stories.iter().any(|story| entry.is_work_of(project, &story.id)))?;
    Some(patch::render(&objects, &deltas, SHELVED_PATCH_LIMIT, verify::weight_in_diff))
}

/// The context of a review with no patch, results or questions, which is the least that its template needs.
pub fn bare_review_context(AttemptInput { story, briefing, stages, is_closing, .. }: &AttemptInput) -> Value {
    let vetoes: Vec<&String> =
        briefing.attempts.iter().filter_map(|attempt| attempt.veto.as_ref()).unique().collect();
    let own = json!({
        "vetoes": vetoes[vetoes.len().saturating_sub(MOST_VETOES)..],
        "is_audit": stages == Stage::AUDIT,
        "is_closing": is_closing,
        "patch": "", "results": [], "pages": [], "questions": [""], "complaint": "",
    });
    merged([story_context(story, briefing), own])
}
