//! A fresh, read-only agent answers the questions that the stages before it have left open.

use anyhow::Result;
use serde_json::{Value, json};

use super::Stage;
use crate::agent::{Outcome, Role};
use crate::attempt::finding::{Ask, Evidence, Finding, Standing};
use crate::attempt::{Attempt, AttemptInput, Call, answer, prompt};
use crate::base::text;
use crate::stop;
use crate::tree::{Author, Writes};
use crate::verify::{self, Answer, CheckResult, Failure, FailureKind, output};
use crate::workspace::patch;

const PATCH_LIMIT: usize = 60_000;
/// How many lines the reviewer gets of the end of a passed check's output, where a runner has its summary.
const PASSED_OUTPUT_LINES: usize = 5;
const MOST_VETOES: usize = 3;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if !attempt.findings.need_review() || !attempt.input.rules.has_reviewer {
        return Ok(());
    }
    let asks = attempt.findings.all.iter().filter_map(Finding::ask);
    let is_needed: Vec<bool> = asks.clone().map(|ask| *ask != Ask::InPassing).collect();
    let must_answer = asks.into_iter().any(|ask| matches!(ask, Ask::Must | Ask::MustVouch(_)));
    attempt.doing(format!("review: {}", text::counted(is_needed.len(), "question")));

    let mut context = context(attempt)?;
    let mut complaint = String::new();
    let mut outcome = Outcome::Finished;
    for log in ["review", "review-again"] {
        context["complaint"] = json!(complaint);
        let prompt = attempt.input.templates.render_with_words("review.md", &context)?;
        let call = Call { role: Role::Review, prompt: &prompt, schema: Some(verify::REVIEW_SCHEMA), log };
        let (reply, _) = attempt.ask(&call, Writes::Undo(Author::Reviewer))?;
        match verify::read_answers(reply.answer.as_ref(), &is_needed) {
            Ok(answers) => {
                let questions = attempt.findings.all.iter_mut().filter(|finding| finding.ask().is_some());
                let answered =
                    questions.zip(answers).filter_map(|(question, answer)| Some((question, answer?)));
                answered.for_each(|(question, answer)| settle(question, answer));
                let concerns = reply.answer.iter().flat_map(|reply| answer::short_list(&reply["concerns"]));
                attempt
                    .findings
                    .all
                    .extend(concerns.map(|text| Finding::new(Stage::Review, text, Standing::Concern)));
                return Ok(());
            }
            Err(fault) => complaint = fault,
        }
        outcome = reply.outcome;
    }
    if !must_answer {
        attempt.warn(format!("The review could not be used: {complaint}."));
        return Ok(());
    }
    attempt.agent_error =
        if let Outcome::Failed(cause) = outcome { Some(format!("as reviewer, {cause}")) } else { None };
    let failure = Failure::new(
        "the reviewer gave no valid answer, twice",
        format!("The work may be sound, but the review could not be used: {complaint}."),
        "check the reviewer's log",
    );
    attempt.findings.all.push(Finding::new(
        Stage::Review,
        "The reviewer answers.",
        Standing::NotMet(failure),
    ));
    Ok(())
}

fn settle(question: &mut Finding, answer: Answer) {
    let (statement, words) = (&question.subject, &answer.evidence);
    match answer.met {
        Some(true) => question.standing = Standing::Met,
        Some(false) => {
            let refuted = text::one_line(statement, 100);
            question.standing = Standing::NotMet(Failure {
                summary: format!("the reviewer rejected \"{refuted}\": {}", text::one_line(words, 200)),
                detail: format!("- Not so: {statement}\n  Reviewer: {}", words.replace('\n', "\n    ")),
                next_fix: "fix what the reviewer cited".to_owned(),
                // Two vetoes of one question are the same failure, however they are worded.
                signature: format!("{:?} {:?}", question.stage, question.criterion),
                kind: FailureKind::Veto,
            });
        }
        None => {}
    }
    question.evidence = Evidence::Review(answer.evidence);
}

/// The least that the template may be given.
pub fn bare_context(AttemptInput { story, briefing, stages, .. }: &AttemptInput) -> Value {
    let mut vetoes: Vec<&String> =
        briefing.attempts.iter().filter_map(|attempt| attempt.veto.as_ref()).collect();
    vetoes.dedup();
    let own = json!({
        "vetoes": vetoes[vetoes.len().saturating_sub(MOST_VETOES)..],
        "is_audit": stages == Stage::AUDIT,
        "patch": "", "results": [], "pages": [], "questions": [""], "complaint": "",
    });
    prompt::merged([prompt::story_context(story, briefing), own])
}

/// What the reviewer is shown. Nothing that the implementer said is in it.
fn context(attempt: &Attempt) -> Result<Value> {
    let tree = &attempt.cx.tree;
    let mut patch =
        patch::render(&tree.checkout().objects, &tree.change()?, PATCH_LIMIT, verify::weight_in_diff);
    for nested in tree.nested_changes().iter().take(5) {
        let inside = tree.checkout().nested_patch(nested, &tree.base().snapshot, tree.snapshot())?;
        patch += &text::abridged(&inside, PATCH_LIMIT / 5);
    }
    let findings = &attempt.findings;
    let results = findings
        .checks()
        .map(|it| json!({ "command": it.command, "outcome": it.outcome(), "output": shown_output(it) }));
    let pages = findings.pages().map(|page| {
        let screenshot =
            page.screenshot.as_ref().map(|name| attempt.cx.tools.logs.join(name).display().to_string());
        json!({ "url": page.url, "tree": page.outline, "screenshot": screenshot, "steps": page.steps })
    });
    let questions = findings.all.iter().filter(|finding| finding.ask().is_some());
    let own = json!({
        "patch": patch,
        "results": results.collect::<Vec<_>>(),
        "pages": pages.collect::<Vec<_>>(),
        "questions": questions.map(|question| text::one_line(&question.subject, 12_000)).collect::<Vec<_>>(),
    });
    Ok(prompt::merged([bare_context(attempt.input), own]))
}

/// Of a check that has passed, only its warnings and its last lines say anything.
fn shown_output(result: &CheckResult) -> String {
    let whole = result.output.trim_end();
    let cut = whole.rmatch_indices('\n').nth(PASSED_OUTPUT_LINES - 1);
    let Some((cut, _)) = cut.filter(|_| result.passed && !result.is_browser_check()) else {
        return whole.to_owned();
    };
    let warnings = output::warnings(&whole[..cut]).take(10);
    warnings.chain(["[…]", text::tail(&whole[cut + 1..], 1000)]).collect::<Vec<_>>().join("\n")
}
