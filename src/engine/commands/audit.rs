//! `verify --review`: finding the stories that were ticked and never built.

use anyhow::{Result, anyhow};

use super::preview;
use crate::attempt::{self, AttemptInput, CheckPhase, Context, Finding, Progress, Stage, Verdict};
use crate::backlog::Story;
use crate::base::text;
use crate::engine::records::Records;
use crate::engine::story::briefing::Known;
use crate::engine::{Consultant, RunLock};
use crate::journal::{Event, Journal, Step, StoryStatus};
use crate::progress;
use crate::report::Reporter;
use crate::settings::Options;
use crate::stop;
use crate::verify::{CheckResult, CriterionStanding, Failure, FailureKind, Verified};

pub enum Judgement {
    Met,
    NotMet(Failure),
    /// The reviewer could not tell, or gave no usable answer.
    Unknown(String),
}

/// Has the reviewer judge the stories that have no evidence, or the one that `--story` names. Returns one entry for
/// each of `checked`, which is `None` if that story was not judged.
pub fn review(
    options: &Options,
    checked: &[Verified],
    reporter: impl Reporter,
) -> stop::Result<Vec<Option<Judgement>>> {
    if options.agents.reviewer.is_none() {
        return Err(
            anyhow!("--review needs a reviewer; drop --no-review, or name one with --reviewer").into()
        );
    }
    let (backlog, templates) = (options.load_backlog()?, options.templates()?);
    let history = Journal::history(&options.project.journal())?;
    let known = Known { name: &options.backlog_name(), backlog: &backlog, history: &history };
    let is_due = |story: &Story| {
        let is_vouched_for = known
            .record(story)
            .is_some_and(|it| matches!(it.status, StoryStatus::Passed(_) | StoryStatus::Approved));
        options.story.is_some() || !is_vouched_for
    };
    if !checked.iter().any(|it| is_due(&it.story)) {
        return Ok(checked.iter().map(|_| None).collect());
    }
    Consultant::find(options)?.ask(reporter, |cx| {
        let one = |Verified { story, results, .. }: &Verified| {
            let input = || AttemptInput {
                tooling: options.tooling(),
                ..preview::input(options, &templates, known, story)
            };
            is_due(story).then(|| judge(input(), results, cx)).transpose()
        };
        checked.iter().map(one).collect::<stop::Result<_>>().map(Some)
    })
}

fn judge(input: AttemptInput, results: &[CheckResult], cx: &mut Context) -> stop::Result<Judgement> {
    cx.tools.tell(Progress::Note(format!(
        "{} - {}",
        input.story.id,
        text::one_line(&input.story.title, 100)
    )));
    // A failed command may be another story's fault, so its criterion goes to the reviewer too.
    let passed = results.iter().filter(|result| result.passed).cloned();

    let input = AttemptInput {
        is_repair: false,
        stages: Stage::AUDIT.to_vec(),
        earlier: passed.map(|result| Finding::of_check(Stage::Commands, result)).collect(),
        ..input
    };
    let all_logs = cx.tools.logs.clone();
    cx.tools.logs = all_logs.join(text::slug(&input.story.id));
    let output = attempt::check(&input, Default::default(), CheckPhase::Closing, cx)?;
    cx.tools.logs = all_logs;
    if let Some(error) = output.agent_error {
        return Err(stop::Stop::unavailable(text::one_line(&format!("The agent failed {error}"), 600)).into());
    }
    let mut criteria = output.findings.criteria().into_iter();
    Ok(match output.end? {
        Verdict::Fail(failure) if failure.kind == FailureKind::Veto => Judgement::NotMet(failure),
        Verdict::Fail(failure) => Judgement::Unknown(failure.summary),
        Verdict::Park(_) => Judgement::Unknown("the reviewer could not tell".to_owned()),
        Verdict::Pass => match criteria.find(|it| it.standing == CriterionStanding::Unchecked) {
            Some(criterion) => Judgement::Unknown(format!("the reviewer could not tell: {}", criterion.text)),
            None => Judgement::Met,
        },
    })
}

/// Marks the stories not done. Their next attempts get the reviewer's reasons.
pub fn reopen(options: &Options, rejected: &[(&Story, &Failure)]) -> Result<()> {
    let (mut records, _lock) = Records::between_runs(RunLock::take(&options.project)?, options)?;
    for (story, failure) in rejected {
        let name = records.name_of(story);
        let reason = format!("in an audit, {}", failure.summary);
        let detail = format!(
            "The story was marked done, and an audit of the project found this:\n\n{}",
            failure.detail
        );
        records.files.trusted.mark(&story.key, false)?;
        records.step(Step::Overruled { story: name.clone(), done: Some(false) })?;
        records.step(Step::Failed {
            story: name,
            failure: Failure { detail, ..(*failure).clone() },
            shelf: None,
        })?;
        records.add_progress(&progress::reopened(&story.id, &reason))?;
        records.emit(Event::StoryReopened { story: story.id.clone(), reason });
    }
    Ok(())
}
