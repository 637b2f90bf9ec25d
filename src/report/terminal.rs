//! Live activity on stderr: lines that stay, and in a terminal, a bar and a line for each job under them.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use chrono::{DateTime, Local};
use console::{StyledObject, style};
use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use super::Reader;
use crate::base::text;
use crate::journal::{Event, Reason, Stage, Stamped};
use crate::verify::CheckResult;
use crate::verify::output::headlines;

const TICK: Duration = Duration::from_millis(120);

pub struct Terminal {
    live: Option<Live>,
    /// Whether lines must say which story they are about.
    is_parallel: bool,
}

impl Terminal {
    pub fn new() -> Self {
        let is_terminal =
            std::io::stderr().is_terminal() && !indicatif::ProgressDrawTarget::stderr().is_hidden();
        Self { live: is_terminal.then(Live::default), is_parallel: false }
    }

    fn line(&self, event: &Event) -> Option<String> {
        let of = |story: &str| {
            if self.is_parallel { format!("{} ", text::one_line(story, 40)) } else { String::new() }
        };
        Some(match event {
            Event::RunStarted { backlog, agent, stories, open, max_iterations, jobs } => {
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
            Event::Activity { story, text } if self.live.is_none() && !text.starts_with("check: ") => {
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
            Event::AttemptFinished(attempt) => {
                let met = attempt
                    .criteria
                    .iter()
                    .filter(|c| c.review.is_some() && c.standing == crate::verify::Standing::Met);
                let mut lines: Vec<String> = met
                    .map(|c| {
                        format!(
                            "  {} {}review: {}",
                            paint("✓").green(),
                            of(&attempt.story),
                            text::one_line(&c.text, 100)
                        )
                    })
                    .collect();
                lines.extend(attempt.unchecked.iter().map(|text| {
                    format!(
                        "  {} {}unchecked: {}",
                        paint("?").yellow(),
                        of(&attempt.story),
                        text::one_line(text, 100)
                    )
                }));
                lines.extend(attempt.failure.iter().map(|failure| {
                    format!("  {} {}", paint(format!("{} not passed:", attempt.story)).red(), failure.summary)
                }));
                Some(lines.join("\n")).filter(|lines| !lines.is_empty())?
            }
            Event::StoryPassed { story, commit, .. } => {
                let commit =
                    commit.as_ref().map(|id| format!(", commit {}", text::head(id, 7))).unwrap_or_default();
                format!("  {}{commit}", paint(format!("{story} passed")).green().bold())
            }
            Event::StoryParked { story, shelf, .. } => {
                let shelf = shelf
                    .as_ref()
                    .map(|id| format!("; its edits are on the shelf as {id}"))
                    .unwrap_or_default();
                format!("  {}{shelf}", paint(format!("{story} parked")).yellow().bold())
            }
            Event::StoryApproved { story } => format!("{story} was approved by a person."),
            Event::StoryReopened { story, reason } => {
                format!("{} {reason}", paint(format!("{story} reopened:")).yellow().bold())
            }
            Event::RunFinished(summary) if summary.reason == Reason::AgentUnavailable => {
                format!("{} {}", paint("error:").red().bold(), summary.message)
            }
            Event::Activity { .. } | Event::AgentFinished { .. } | Event::RunFinished(_) => return None,
        })
    }
}

impl Reader for Terminal {
    fn read(&mut self, Stamped { event, .. }: &Stamped) {
        if let Event::RunStarted { jobs, .. } = event {
            self.is_parallel = *jobs > 1;
        }
        if let Some(live) = &mut self.live {
            live.follow(event);
        }
        match (self.line(event), &self.live) {
            (Some(line), Some(live)) => live.display.suspend(|| super::err(&line)),
            (Some(line), None) => super::err(&line),
            (None, _) => {}
        }
    }
}

fn paint<T>(text: T) -> StyledObject<T> {
    style(text).for_stderr()
}

pub fn check_line(prefix: &str, stage: Stage, result: &CheckResult) -> String {
    let mark = match (result.passed, result.ran_no_tests) {
        (true, false) => paint("✓").green(),
        (true, true) => paint("?").yellow(),
        (false, _) => paint("✗").red(),
    };
    let stage = match stage {
        Stage::Setup => "setup: ",
        Stage::Baseline => "before any work: ",
        Stage::Landing => "on the new tip: ",
        Stage::Story | Stage::Closing => "",
    };
    let outcome = if result.is_evidence() { String::new() } else { format!("{}, ", result.outcome()) };
    let time = text::duration(Duration::from_secs_f64(result.seconds));
    let mut line = format!(
        "  {mark} {prefix}{stage}{}  {}",
        text::one_line(&result.command, 120),
        paint(format!("{outcome}{time}")).dim()
    );
    if !result.passed {
        let shown = headlines(&result.output, 3);
        line.extend(
            shown.iter().map(|output| format!("\n      {}", paint(text::one_line(output, 160)).dim())),
        );
    }
    line
}

#[derive(Default)]
struct Live {
    display: MultiProgress,
    stories: Option<ProgressBar>,
    /// By story id. What belongs to no story has the empty one.
    jobs: HashMap<String, ProgressBar>,
    countdown: Option<ProgressBar>,
}

impl Live {
    fn follow(&mut self, event: &Event) {
        if !matches!(event, Event::Note { .. } | Event::Warning { .. }) {
            self.countdown = None;
        }
        match event {
            Event::RunStarted { stories, open, .. } => {
                let bar = self.add("{bar:30.green/dim} {pos}/{len} stories  {elapsed_precise}", None);
                bar.set_length(*stories as u64);
                bar.set_position((stories - open) as u64);
                self.stories = Some(bar);
            }
            Event::AttemptStarted { story, .. } => self.job(story).set_message("starting the agent"),
            Event::Activity { story, text } => {
                self.job(story.as_deref().unwrap_or_default()).set_message(text::one_line(text, 200))
            }
            Event::Waiting { until, .. } => {
                self.countdown = Some(self.add("{spinner:.yellow} trying again in {countdown}", Some(*until)))
            }
            Event::CheckFinished { story: None, .. } => _ = self.jobs.remove(""),
            Event::AttemptFinished(attempt) => _ = self.jobs.remove(&attempt.story),
            Event::StoryPassed { .. } | Event::StoryApproved { .. } => {
                self.stories.iter().for_each(|bar| bar.inc(1))
            }
            Event::StoryReopened { .. } => self.stories.iter().for_each(|bar| bar.dec(1)),
            Event::RunFinished(_) => *self = Self::default(),
            _ => {}
        }
    }

    fn job(&mut self, story: &str) -> ProgressBar {
        let new = || {
            self.add("{spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}", None)
                .with_prefix(text::one_line(story, 40))
        };
        let bar = self.jobs.get(story).cloned().unwrap_or_else(new);
        self.jobs.insert(story.to_owned(), bar.clone());
        bar
    }

    /// A line that clears itself when dropped.
    fn add(&self, template: &str, until: Option<DateTime<Local>>) -> ProgressBar {
        let countdown = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
            let left = until.and_then(|until| (until - Local::now()).to_std().ok()).unwrap_or_default();
            let _ = line.write_str(&text::duration(left));
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = self.display.add(ProgressBar::no_length());
        bar.set_style(style.progress_chars("━━─").with_key("countdown", countdown));
        bar.enable_steady_tick(TICK);
        bar
    }
}
