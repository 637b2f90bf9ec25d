//! A read-only agent, in a conversation apart from the implementer's, answers the questions that earlier stages left.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::agent::{Outcome, Role};
use crate::attempt::backing::Backer;
use crate::attempt::finding::{Ask, Finding, Seen, Standing};
use crate::attempt::prompt::{self, bare_review_context};
use crate::attempt::stage_order::Stage;
use crate::attempt::{AgentCall, Attempt, Conversation, answer};
use crate::base::text;
use crate::git::{self, Delta, patch};
use crate::stop;
use crate::tree::{Author, Writes};
use crate::verify::test_files::{has_test_path, is_code};
use crate::verify::{self, CheckResult, Failure, FailureKind, ReviewAnswer, output};

const PATCH_LIMIT: usize = 60_000;
const WHOLE_FILES_LIMIT: usize = 16_000;
const MOST_WHOLE_FILES: usize = 10;
/// How many lines the reviewer gets from the end of a passed check's output, where a runner has its summary.
const PASSED_OUTPUT_LINES: usize = 5;
/// A longer line of that output is usually a row of dots, so only its end is shown.
const PASSED_LINE_BYTES: usize = 160;
/// A reviewer can find fault with anything, and nobody reads a long list.
const MOST_CONCERNS: usize = 3;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if !attempt.findings.need_review() || !attempt.input.rules.has_reviewer {
        return Ok(());
    }
    let asks = attempt.findings.all.iter().filter_map(Finding::ask);
    let is_needed: Vec<bool> = asks.clone().map(|ask| *ask != Ask::InPassing).collect();
    let must_answer = asks.into_iter().any(|ask| matches!(ask, Ask::Must | Ask::MustVouch(_)));
    attempt.doing(format!("review: {}", text::counted(is_needed.len(), "question")));

    let change = attempt.cx.tree.ledger().change()?;
    let mut context = context(attempt);
    context["patch"] = json!(shown_change(attempt, &change, WHOLE_FILES_LIMIT)?);
    let mut complaint = String::new();
    let mut outcome = Outcome::Finished;
    for log in ["review", "review-again"] {
        context["complaint"] = json!(complaint);
        let prompt = attempt.input.templates.render_with_words("review.md", &context)?;
        let earlier =
            attempt.conversations.reviewer.take().filter(|earlier| earlier.is_about(attempt.input.terms()));
        let sequel = earlier.map(|earlier| -> Result<_> {
            let news = json!({ "patch": shown_change(attempt, &earlier.edits_since(&change), 0)? });
            Ok((
                earlier.id,
                attempt
                    .input
                    .templates
                    .render("review-again.md", &prompt::merged([context.clone(), news]))?,
            ))
        });
        let call = AgentCall {
            role: Role::Review,
            prompt: &prompt,
            sequel: sequel.transpose()?,
            schema: Some(verify::REVIEW_SCHEMA),
            log,
        };
        let (reply, _) = attempt.ask(&call, Writes::Undo(Author::Reviewer))?;
        attempt.conversations.reviewer =
            Conversation::of(&reply, attempt.input.terms(), attempt.cx.tree.ledger())?;
        match verify::read_answers(reply.answer.as_ref(), &is_needed) {
            Ok(answers) => {
                settle_all(attempt, answers)?;
                let concerns = reply
                    .answer
                    .iter()
                    .flat_map(|reply| answer::short_list(&reply["concerns"]))
                    .take(MOST_CONCERNS);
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

/// `answers` has one entry for each open question.
fn settle_all(attempt: &mut Attempt, answers: Vec<Option<ReviewAnswer>>) -> stop::Result<()> {
    let open: Vec<usize> =
        (0..attempt.findings.all.len()).filter(|at| attempt.findings.all[*at].ask().is_some()).collect();
    // Evidence is kept only where it will be used, which is not for a rejected attempt or an audit.
    let is_rejected = answers.iter().flatten().any(|answer| answer.met == Some(false));
    let is_kept = attempt.input.is_closing || !is_rejected && attempt.input.stages != Stage::AUDIT;
    let mut backer = Backer::new(attempt);
    for (at, answer) in open.into_iter().zip(answers).filter_map(|(at, answer)| Some((at, answer?))) {
        let question = &mut attempt.findings.all[at];
        let earlier = question.reviewed().map(|it| it.files.clone()).unwrap_or_default();
        settle(question, &answer);
        if is_kept && question.stage == Stage::Criteria && question.standing == Standing::Met {
            let criterion = question.subject.clone();
            attempt.findings.all[at].evidence =
                Seen::Backed(backer.back(attempt, &criterion, &answer, &earlier)?);
        }
    }
    Ok(())
}

fn settle(question: &mut Finding, answer: &ReviewAnswer) {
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
    question.evidence = Seen::Review(answer.evidence.clone());
}

/// These edits as a patch, with what the story has done that no patch of its files would show. A reviewer would spend a
/// turn on opening the source files that have changed, so those that fit in `room` bytes are shown whole.
fn shown_change(attempt: &mut Attempt, edits: &[Delta], mut room: usize) -> Result<String> {
    let withheld = attempt.withheld();
    let tree = &attempt.cx.tree;
    let objects = &tree.ledger().checkout().objects;
    let mut patch = patch::render(objects, edits, PATCH_LIMIT, verify::weight_in_diff);
    room = room.min(PATCH_LIMIT.saturating_sub(patch.len()));
    let is_source = |edit: &&Delta| edit.old.is_some() && is_code(&edit.path) && !has_test_path(&edit.path);
    let fits = |edit: &&Delta| {
        let size = objects.text(edit.new.as_ref()).map(|text| text.len() + text.lines().count());
        size.and_then(|size| room.checked_sub(size)).map(|left| room = left).is_some()
    };
    let whole: Vec<&Delta> = edits.iter().filter(is_source).take(MOST_WHOLE_FILES).filter(fits).collect();
    if !whole.is_empty() {
        patch = patch::render_with_whole(objects, edits, PATCH_LIMIT, verify::weight_in_diff, &whole);
        patch += &format!(
            "Shown whole, so no need to open: {}\n",
            text::listed(&Vec::from_iter(whole.iter().map(|it| &it.path)), MOST_WHOLE_FILES)
        );
    }
    for nested in tree.ledger().nested_changes().iter().take(5) {
        let inside = git::nested::patch(
            tree.ledger().checkout(),
            nested,
            &tree.ledger().base().snapshot,
            tree.ledger().snapshot(),
        )?;
        patch += &text::abridged(&inside, PATCH_LIMIT / 5);
    }
    if !withheld.is_empty() {
        patch += &format!(
            "Also written, and ignored by git, so no part of the work: {}\n",
            text::listed(&withheld, 30)
        );
    }
    Ok(patch)
}

/// What the reviewer is shown besides the change. Nothing that the implementer said is in it.
fn context(attempt: &Attempt) -> Value {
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
        "results": results.collect::<Vec<_>>(),
        "pages": pages.collect::<Vec<_>>(),
        "questions": questions.map(|question| text::one_line(&question.subject, 12_000)).collect::<Vec<_>>(),
    });
    prompt::merged([bare_review_context(attempt.input), own])
}

/// The output that the reviewer is shown. For a check that has passed, that is only its warnings and its last lines.
fn shown_output(result: &CheckResult) -> String {
    let whole = result.output.trim_end();
    if !result.passed || result.is_browser_check() {
        return whole.to_owned();
    }
    let cut = whole.rmatch_indices('\n').nth(PASSED_OUTPUT_LINES - 1).map(|(at, _)| at);
    let warnings = cut.into_iter().flat_map(|cut| output::warnings(&whole[..cut]).take(10).chain(["[…]"]));
    let last = whole[cut.map_or(0, |cut| cut + 1)..].lines().map(|line| text::tail(line, PASSED_LINE_BYTES));
    warnings.chain(last).join("\n")
}
