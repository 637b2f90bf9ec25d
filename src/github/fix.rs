//! `pr --fix`: wait for CI, run a repair story for what it or a reviewer objects to, push, and wait again.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::feedback::{Ci, Repair};
use super::gh::Gh;
use super::pull::{Proposal, PullRequest};
use crate::agent::Usage;
use crate::backlog::{Backlog, Format, Story};
use crate::base::text;
use crate::engine::{self, RunLock, editing};
use crate::process::halt;
use crate::report::Reporter;
use crate::settings::{DEFAULT_ITERATIONS, LimitArgs, Options, Source};
use crate::stop::{self, Reason, Stop};

/// How long a commit may have no check before the repository is taken to have no CI.
const TIME_TO_START: Duration = Duration::from_mins(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Fixer<'a> {
    pub gh: &'a Gh,
    pub proposal: &'a Proposal<'a>,
    pub pull: &'a PullRequest,
    pub tell: &'a dyn Fn(&str),
    pub reporters: &'a dyn Fn() -> Vec<Box<dyn Reporter>>,
}

/// What the repairs so far have taken.
#[derive(Default)]
struct Used {
    iterations: u32,
    usage: Usage,
}

impl Used {
    /// The limits for one more repair, or the one that has been reached.
    fn taken_from(&self, limits: &LimitArgs) -> Result<LimitArgs, Reason> {
        let mut left = limits.clone();
        left.max_tokens = limits.max_tokens.map(|most| most.saturating_sub(self.usage.tokens));
        left.max_cost = limits.max_cost.map(|most| most - self.usage.cost_usd.unwrap_or(0.0));
        left.basic.max_iterations = Some(match limits.basic.max_iterations.unwrap_or(DEFAULT_ITERATIONS) {
            0 => 0,
            most if most > self.iterations => most - self.iterations,
            _ => return Err(Reason::MaxIterations),
        });
        let is_spent = left.max_tokens == Some(0) || left.max_cost.is_some_and(|cost| cost <= 0.0);
        if is_spent { Err(Reason::Budget) } else { Ok(left) }
    }
}

impl Fixer<'_> {
    /// Gives what to say once CI is green and no comment is left. The limits are for all the repairs together.
    pub fn run(&self, options: &Options) -> stop::Result<String> {
        let mut used = Used::default();
        halt::set_deadline(options.limits.timeout());
        let options = for_repairs(options);
        loop {
            let commit = options.project.head()?.commit.context("the branch has no commit")?;
            let ci = self.wait_for_ci(&commit, &options)?;
            let (mut repairs, strangers) = self.pull.repairs_of_comments(self.gh)?;
            let backlog = load(&options)?;
            repairs.retain(|repair| story_of(&backlog, repair).is_none_or(Story::is_open));
            match ci {
                Ci::Failed(checks) => {
                    repairs.insert(0, self.pull.repair_of_checks(self.gh, &commit, &checks)?)
                }
                _ if !repairs.is_empty() => {}
                Ci::Cancelled(name) => {
                    return Err(gave_up(format!("The check “{name}” was cancelled.")).into());
                }
                ci => return Ok(all_clear(&ci, &strangers)),
            }
            let mut answered = Vec::new();
            let repair =
                |repair| self.repair(repair, &options, &mut used).map(|()| answered.push(repair.thread));
            let repaired = repairs.iter().try_for_each(repair);
            // What has passed is pushed even if a later repair did not.
            if !answered.is_empty() && Stop::halted().is_none() {
                self.push(&options, answered.into_iter().flatten())?;
            }
            repaired?;
        }
    }

    fn wait_for_ci(&self, commit: &str, options: &Options) -> stop::Result<Ci> {
        (self.tell)(&format!("Waiting for CI on {}.", text::head(commit, 7)));
        let started = Instant::now();
        loop {
            let is_seen = self.pull.head(self.gh)? == commit;
            let is_late = started.elapsed() > TIME_TO_START.min(options.limits.check_timeout());
            match if is_seen { self.pull.ci(self.gh)? } else { Ci::Absent } {
                _ if is_late && !is_seen => {
                    let message = "The pull request has a commit that this branch lacks.";
                    return Err(Stop::new(Reason::Blocked, message, "Pull it, and run again.").into());
                }
                Ci::Pending => {}
                Ci::Absent if !is_late => {}
                ci => return Ok(ci),
            }
            let until = Instant::now() + (started.elapsed() / 4).clamp(Duration::from_secs(1), LONGEST_PAUSE);
            while Instant::now() < until {
                Stop::halted().map_or(Ok(()), Err)?;
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }

    fn repair(&self, repair: &Repair, options: &Options, used: &mut Used) -> stop::Result<()> {
        let left = |reason| Stop::resumable(reason, format!("This is left to do: {}.", repair.story.title));
        let limits = used.taken_from(&options.limits).map_err(left)?;
        let backlog = load(options)?;
        let id = match story_of(&backlog, repair) {
            Some(story) if !story.is_open() => {
                return Err(gave_up(format!("{} is done, and CI still fails.", story.id)).into());
            }
            Some(story) => story.id.to_string(),
            None => {
                let mut story = repair.story.clone();
                story.id = (1..)
                    .map(|nth| format!("FIX-{nth}"))
                    .find(|id| backlog.find(id).is_err())
                    .unwrap_or_default();
                editing::import(
                    RunLock::take(&options.project)?,
                    options,
                    "Repairs",
                    std::slice::from_ref(&story),
                )?;
                story.id
            }
        };
        let summary =
            engine::run(None, &Options { story: Some(id), limits, ..options.clone() }, (self.reporters)())?;
        used.iterations += summary.iterations;
        used.usage.add(Usage { tokens: summary.tokens, cost_usd: summary.cost_usd });
        match summary.reason {
            Reason::Complete => Ok(()),
            reason => Err(Stop::halted()
                .unwrap_or_else(|| Stop::new(reason, summary.message, summary.next_step))
                .into()),
        }
    }

    fn push(&self, options: &Options, threads: impl Iterator<Item = u64>) -> anyhow::Result<()> {
        self.proposal.publish(false)?;
        let commit = options.project.head()?.commit.unwrap_or_default();
        (self.tell)(&format!("Pushed {}.", text::head(&commit, 7)));
        for thread in threads {
            if let Err(error) = self.pull.reply(self.gh, thread, &commit) {
                (self.tell)(&format!("A reply to a comment could not be posted: {error:#}"));
            }
        }
        Ok(())
    }
}

/// Another tool's backlog takes no new stories, so its repairs go in a PRD of their own, and it is protected.
fn for_repairs(options: &Options) -> Options {
    let mut options = options.clone();
    options.git.commit = true;
    options.git.checkout_branch = false;
    options.limits.auto_split = false;
    if options.prd_to_write().is_err() {
        let backlog =
            options.backlog_path().strip_prefix(&options.project.dir).unwrap_or(options.backlog_path());
        options.verifying.protect.push(format!("/{}", globset::escape(&backlog.to_string_lossy())));
        options.source = Source::File(Format::Prd, options.project.scratch().join("repairs.json"));
    }
    options
}

fn load(options: &Options) -> anyhow::Result<Backlog> {
    if options.backlog_path().exists() { options.load_backlog() } else { Ok(Backlog::default()) }
}

fn story_of<'a>(backlog: &'a Backlog, repair: &Repair) -> Option<&'a Story> {
    backlog.stories.iter().find(|story| story.origin == repair.story.source)
}

fn gave_up(message: String) -> Stop {
    Stop::new(Reason::Blocked, message, "Look at it on GitHub, and run again.")
}

fn all_clear(ci: &Ci, strangers: &[String]) -> String {
    let ci = if matches!(ci, Ci::Green) { "CI is green" } else { "No CI check has started" };
    let ignored = (!strangers.is_empty()).then(|| {
        format!(" Comments were not read from those without write access: {}.", text::listed(strangers, 20))
    });
    format!("{ci}, and no review comment is unanswered.{}", ignored.unwrap_or_default())
}
