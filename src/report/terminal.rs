//! A run's activity on stderr, a line for each event.

use std::io::IsTerminal;

use console::{StyledObject, style};

use super::live::Live;
use super::{Reporter, closing};
use crate::attempt::CheckPhase;
use crate::base::text;
use crate::journal::{AttemptReport, Event, Stamped};
use crate::stop::Reason;
use crate::verify::output::headlines;
use crate::verify::proof::Proof;
use crate::verify::{CheckResult, CriterionStanding, FailureKind};

pub struct Terminal {
    live: Option<Live>,
    /// Whether lines must say which story they are about.
    is_parallel: bool,
}

impl Terminal {
    pub fn new() -> Self {
        let is_terminal =
            std::io::stderr().is_terminal() && !indicatif::ProgressDrawTarget::stderr().is_hidden();
        Self { live: is_terminal.then(Live::new), is_parallel: false }
    }
}

/// What is printed for an event. `is_parallel` makes every line say which story it is about.
pub(super) fn line(event: &Event, is_parallel: bool) -> Option<String> {
    let of = |story: &str| {
        if is_parallel && !story.is_empty() {
            format!("{} ", text::one_line(story, 40))
        } else {
            String::new()
        }
    };
    Some(match event {
        Event::RunStarted { backlog, agent, stories, open, max_iterations, jobs, .. } => {
            let limit = match max_iterations {
                0 => "no limit on iterations".to_owned(),
                most => format!("at most {}", text::counted(*most as usize, "iteration")),
            };
            let jobs = if *jobs > 1 { format!(", {jobs} jobs") } else { String::new() };
            let stories = text::counted(*stories, "story");
            format!(
                "{} {backlog}: {open} of {stories} open. Agent: {agent}{jobs}, {limit}.",
                paint("ralph-flow").bold()
            )
        }
        Event::Note { message } => message.clone(),
        Event::Warning { message } => format!("{} {message}", paint("warning:").yellow().bold()),
        Event::AttemptStarted { story, title, attempt, iteration, .. } => {
            let count = paint(format!("(attempt {attempt}, iteration {iteration})")).dim();
            format!("\n{} {count}", paint(text::one_line(&format!("{story} - {title}"), 100)).bold())
        }
        Event::Activity { story, text } if !text.starts_with("check: ") && !text.starts_with("landing: ") => {
            format!(
                "  {}{}",
                of(story.as_deref().unwrap_or_default()),
                paint(text::one_line(text, 160)).dim()
            )
        }
        Event::Waiting { reason, until } => {
            format!(
                "{} {reason}. Trying again at {}.",
                paint("waiting:").yellow().bold(),
                until.format("%a %H:%M:%S")
            )
        }
        Event::CheckFinished { story, stage, result } => {
            check_line(&story.as_deref().map(of).unwrap_or_default(), *stage, result)
        }
        Event::AttemptFinished(attempt) => verdict_lines(&of(&attempt.story), attempt)?,
        Event::StoryPassed { story, commit, forecast, .. } => {
            let commit =
                commit.as_ref().map(|id| format!(", commit {}", text::head(id, 7))).unwrap_or_default();
            let forecast =
                forecast.map(|it| format!("\n  {}", paint(format!("{it}.")).dim())).unwrap_or_default();
            format!("  {}{commit}{forecast}", paint(format!("{story} passed")).green().bold())
        }
        Event::StoryParked { story, shelf, .. } => {
            let shelf =
                shelf.as_ref().map(|id| format!("; its edits are on the shelf as {id}")).unwrap_or_default();
            format!("  {}{shelf}", paint(format!("{story} parked")).yellow().bold())
        }
        Event::StoryApproved { story } => format!("{story} was approved by a person."),
        Event::StoryReopened { story, reason } => {
            format!("{} {reason}", paint(format!("{story} reopened:")).yellow().bold())
        }
        Event::StoryAnswered { story, text: Some(text) } => {
            format!("A person says of {story}: {}", text::one_line(text, 200))
        }
        Event::StoryAnswered { story, text: None } => format!("{story} is ready again."),
        Event::StorySignedOff { story } => format!("{story} was signed off by a person."),
        Event::StorySplit { story, parts } => {
            format!("  {} into {}", paint(format!("{story} split")).yellow().bold(), text::listed(parts, 20))
        }
        Event::WaitingForPerson { open, next_step } => {
            let open: String = closing::not_done(open)
                .iter()
                .map(|it| format!("\n  {}", it.replace('\n', "\n    ")))
                .collect();
            format!("\n{}{open}\n{next_step}", paint("Waiting for a person:").yellow().bold())
        }
        Event::RunFinished(summary) if summary.reason == Reason::AgentUnavailable => {
            format!("{} {}", paint("error:").red().bold(), summary.message)
        }
        Event::Activity { .. }
        | Event::AgentFinished { .. }
        | Event::StoriesChanged { .. }
        | Event::PaceChanged { .. }
        | Event::Archived { .. }
        | Event::RunFinished(_) => return None,
    })
}

impl Reporter for Terminal {
    fn report(&mut self, stamped: &Stamped) {
        let event = &stamped.event;
        if let Event::RunStarted { jobs, .. } = event {
            self.is_parallel = *jobs > 1;
        }
        if let Some(live) = &mut self.live {
            live.follow(stamped);
        }
        match (line(event, self.is_parallel), &mut self.live) {
            (Some(_), Some(_)) if matches!(event, Event::Activity { .. }) => {}
            (Some(line), Some(live)) => live.print(line),
            (Some(line), None) => super::err(&line),
            (None, _) => {}
        }
    }
}

fn paint<T>(text: T) -> StyledObject<T> {
    style(text).for_stderr()
}

fn verdict_lines(prefix: &str, attempt: &AttemptReport) -> Option<String> {
    let line =
        |mark, word: &str, text: &str| format!("  {mark} {prefix}{word}: {}", text::one_line(text, 100));
    let met = attempt.criteria.iter().filter(|c| c.review.is_some() && c.standing == CriterionStanding::Met);
    let mut lines: Vec<String> = met.map(|met| line(paint("✓").green(), "review", &met.text)).collect();
    if attempt.proof == Proof::Tested {
        lines.push(format!("  {} {prefix}the tests notice this change", paint("✓").green()));
    }
    lines.extend(attempt.unchecked.iter().map(|text| line(paint("?").yellow(), "unchecked", text)));
    lines.extend(attempt.concerns.iter().map(|text| line(paint("!").yellow(), "concern", text)));
    lines.extend(attempt.assumptions.iter().map(|text| line(paint("!").yellow(), "assumed", text)));
    let story = &attempt.story;
    lines.extend(attempt.failure.as_ref().map(|failure| match failure.kind {
        FailureKind::Partial => {
            format!("  {} {}", paint(format!("{story} partly done:")).yellow(), attempt.summary)
        }
        _ => format!("  {} {}", paint(format!("{story} not passed:")).red(), failure.summary),
    }));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

pub fn check_line(prefix: &str, stage: CheckPhase, result: &CheckResult) -> String {
    let is_on_other_code = stage.is_on_other_code();
    let mark = match (result.passed, result.ran_no_tests) {
        _ if is_on_other_code => paint("·").dim(),
        (true, false) => paint("✓").green(),
        (true, true) => paint("?").yellow(),
        (false, _) => paint("✗").red(),
    };
    let stage = stage.label();
    let goes_without_saying = result.is_evidence() && !is_on_other_code;
    let outcome = if goes_without_saying { String::new() } else { format!("{}, ", result.outcome()) };
    let time = text::duration(result.time());
    let mut line = format!(
        "  {mark} {prefix}{stage}{}  {}",
        text::one_line(&result.command, 120),
        paint(format!("{outcome}{time}")).dim()
    );
    if !result.passed && !is_on_other_code {
        let shown = headlines(&result.output, 3);
        line.extend(
            shown.iter().map(|output| format!("\n      {}", paint(text::one_line(output, 160)).dim())),
        );
    }
    line
}
