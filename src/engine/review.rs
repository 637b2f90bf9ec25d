//! Putting an attempt's open questions to the reviewer.

use anyhow::Result;
use serde_json::{Value, json};

use super::attempt::Attempt;
use super::{ignored, prompts, work};
use crate::agent::{Outcome, Role};
use crate::backlog::Story;
use crate::base::text;
use crate::journal::Event;
use crate::verify::{self, Failure, Question};
use crate::workspace::patch;

const PATCH_LIMIT: usize = 60_000;

pub enum Reviewed {
    /// Or there was nothing to ask, or nobody.
    Answered,
    Unanswered(Failure),
}

pub fn review(attempt: &mut Attempt) -> Result<Reviewed> {
    let (run, work) = (attempt.run, &*attempt.work);
    if !run.options.allow_test_edits {
        // What the checks wrote counts here too: a test can be gutted at run time.
        let deltas = work.tracker.differences(&work.slot, &run.guard, &attempt.now)?;
        let (base, commands) = (&work.tracker.start.snapshot.tree, attempt.evidence.plan.commands());
        attempt.evidence.test_edits = verify::test_edits(&work.slot.checkout, base, &deltas, &commands);
    }
    let questions = attempt.evidence.questions();
    if questions.is_empty() || run.options.reviewer.is_none() {
        return Ok(Reviewed::Answered);
    }
    let text = format!("review: {}", text::counted(questions.len(), "question"));
    run.emit(Event::Activity { story: Some(work.story.id.clone()), text });

    let (mut context, mut complaint) = (context(attempt, &questions)?, String::new());
    let mut crash = None;
    let edited_before = ignored::edited(&work.slot.checkout.project);
    for log in ["review", "review-again"] {
        context["complaint"] = json!(complaint);
        let prompt = run.prompts.render("review.md", &context)?;
        let reply = attempt.call(Role::Review, &prompt, Some(verify::REVIEW_SCHEMA), log);
        undo_reviewers_changes(attempt)?;
        ignored::roll_back(&attempt.work.slot.checkout.project, &edited_before)?;
        let reply = reply?;
        match verify::read_answers(reply.answer.as_ref(), questions.len()) {
            Ok(answers) => {
                attempt.evidence.answers = questions.into_iter().zip(answers).collect();
                return Ok(Reviewed::Answered);
            }
            Err(fault) => complaint = fault,
        }
        crash = if let Outcome::Failed(cause) = reply.outcome {
            Some(format!("as reviewer, {cause}"))
        } else {
            None
        };
    }
    attempt.idle_error = crash;
    let detail = format!("The work may be sound, but the review could not be used: {complaint}.");
    Ok(Reviewed::Unanswered(Failure::new(
        "the reviewer gave no valid answer, twice",
        detail,
        "check the reviewer's log",
    )))
}

fn undo_reviewers_changes(attempt: &mut Attempt) -> Result<()> {
    let verified = attempt.now.clone();
    attempt.restore()?;
    let written = attempt.written_since(&verified)?;
    if !written.is_empty() {
        attempt.work.slot.undo("review", "written during a review", &verified.tree, &written)?;
        attempt.now = attempt.work.slot.checkout.snapshot()?;
    }
    Ok(())
}

/// The least that the template may be given.
pub fn bare_context(story: &Story) -> Value {
    let story = prompts::story_context(story);
    json!({ "story": story, "patch": "", "results": [], "pages": [], "questions": [""], "complaint": "" })
}

/// Nothing that the implementer said is in it.
fn context(attempt: &Attempt, questions: &[Question]) -> Result<Value> {
    let (work, evidence) = (&*attempt.work, &attempt.evidence);
    let (checkout, start) = (&work.slot.checkout, &work.tracker.start.snapshot);
    let mut patch = patch::render(
        &checkout.objects,
        &work.change(attempt.run, &attempt.now)?,
        PATCH_LIMIT,
        work::is_shown_by_name,
    );
    for nested in attempt.now.nested_changes(start).iter().take(5) {
        patch += &text::abridged(&checkout.nested_patch(nested, start, &attempt.now)?, PATCH_LIMIT / 5);
    }
    let results = evidence
        .results
        .iter()
        .map(|r| json!({ "command": r.command, "outcome": r.outcome(), "output": r.output }));
    let pages = attempt.visits.iter().map(|page| json!({ "url": page.url, "tree": page.tree, "screenshot": page.screenshot.as_ref().map(|path| path.to_string_lossy()) }));
    Ok(json!({
        "story": prompts::story_context(&work.story),
        "patch": patch,
        "results": results.collect::<Vec<_>>(),
        "pages": pages.collect::<Vec<_>>(),
        "questions": questions.iter().map(|question| text::one_line(&evidence.wording(question), 8000)).collect::<Vec<_>>(),
    }))
}
