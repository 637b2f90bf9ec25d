//! `pr --fix`: wait for CI, run a repair story for what it or a reviewer objects to, push, and wait again.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::ci::{Ci, CiCheck, CiStanding, PullHead};
use super::conflict;
use super::feedback::{Feedback, ReplyPlace};
use super::gh::Gh;
use super::pull::{Proposal, PullRequest};
use crate::agent::Usage;
use crate::backlog::convert::DraftStory;
use crate::backlog::{Backlog, Format, Story};
use crate::base::{files, text};
use crate::engine;
use crate::engine::commands::editing;
use crate::git;
use crate::journal::control::Addition;
use crate::process::halt;
use crate::report::Reporter;
use crate::settings::{DEFAULT_ITERATIONS, LimitArgs, Options, Source};
use crate::stop::{self, Reason, Stop, StopOrFault};

/// How long a commit may have no check before the repository is taken to have no CI.
const TIME_TO_START: Duration = Duration::from_mins(3);
/// How long GitHub gets to list a commit's workflows and to work out whether it conflicts.
const TIME_TO_SETTLE: Duration = Duration::from_secs(30);
/// How long GitHub may go on reporting a conflict that a push has ended.
const TIME_TO_FORGET: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Fixer<'a> {
    pub gh: &'a Gh,
    pub proposal: &'a Proposal<'a>,
    pub pull: &'a PullRequest,
    pub tell: &'a dyn Fn(&str),
    pub reporters: &'a dyn Fn() -> Vec<Box<dyn Reporter>>,
}

/// What the wait for CI ends with.
enum WaitEnd {
    /// The pull request conflicts with this base branch. No workflow runs for it until that is resolved.
    Conflict(String),
    Ended(Ci),
}

/// What the repairs so far have taken.
#[derive(Default)]
struct Used {
    iterations: u32,
    usage: Usage,
}

impl Used {
    /// The limits that are left for one more repair, or else the limit that has been reached.
    fn left_of(&self, limits: &LimitArgs) -> Result<LimitArgs, Reason> {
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
    /// Repairs until CI is green and no comment is left, and gives the closing message. The limits are for all the
    /// repairs together.
    pub fn run(&self, options: &Options) -> stop::Result<String> {
        halt::set_deadline(options.limits.timeout());
        // A halt cuts `gh` and git short, so it is the cause of an error that follows it.
        self.repair_all(&for_repairs(options)).map_err(|error| match error {
            StopOrFault::Fault(_) => Stop::halted().map_or(error, Into::into),
            stop => stop,
        })
    }

    fn repair_all(&self, options: &Options) -> stop::Result<String> {
        let mut used = Used::default();
        loop {
            let commit = options.project.head()?.commit.context("the branch has no commit")?;
            let ci = match self.wait_for_ci(&commit, options)? {
                WaitEnd::Ended(ci) => ci,
                WaitEnd::Conflict(base) => {
                    self.merge(&base, options, &mut used)?;
                    continue;
                }
            };
            let mut feedback = self.pull.feedback(self.gh)?;
            let (backlog, mut repairs) = (load(options)?, std::mem::take(&mut feedback.repairs));
            repairs.retain(|(repair, _)| story_of(&backlog, repair).is_none_or(Story::is_open));
            let failed = ci.all(CiStanding::Failed);
            if !failed.is_empty() {
                repairs.insert(0, (self.pull.repair_of_checks(self.gh, &commit, &failed, self.tell)?, None));
            }
            if repairs.is_empty() {
                return Ok(closing_message(&ci, &feedback, has_workflows(options))?);
            }
            let mut answered = Vec::new();
            let repaired = repairs.iter().try_for_each(|(story, reply)| {
                self.repair(story, options, &mut used).map(|()| answered.push(*reply))
            });
            // What has passed is pushed even if a later repair did not.
            if !answered.is_empty() && Stop::halted().is_none() {
                self.push(options, answered.into_iter().flatten())?;
            }
            repaired?;
        }
    }

    fn wait_for_ci(&self, commit: &str, options: &Options) -> stop::Result<WaitEnd> {
        (self.tell)(&format!("Waiting for CI on {}.", text::head(commit, 7)));
        let (started, mut told) = (Instant::now(), String::new());
        loop {
            let has_waited = |time: Duration| started.elapsed() > time.min(options.limits.check_timeout());
            let head = self.pull.head(self.gh)?;
            if head.head_ref_oid != commit {
                if has_waited(TIME_TO_START) {
                    let message = "The pull request has a commit that this branch lacks.";
                    return Err(Stop::new(Reason::Blocked, message, "Pull it, and run again.").into());
                }
            } else if head.has_conflict() == Some(true) {
                let base = head.base_ref_name;
                return Ok(WaitEnd::Conflict(if base.is_empty() {
                    self.proposal.base.clone()
                } else {
                    base
                }));
            } else {
                let ci = self.pull.ci(self.gh, commit)?;
                let running = ci.all(CiStanding::Running);
                if running.is_empty() && has_waited(time_for_more(&ci, &head, has_workflows(options))) {
                    return Ok(WaitEnd::Ended(ci));
                }
                let news = format!("Still to end: {}.", with_states(&running));
                if !running.is_empty() && news != told {
                    (self.tell)(&news);
                    told = news;
                }
            }
            pause((started.elapsed() / 4).clamp(Duration::from_secs(1), LONGEST_PAUSE))?;
        }
    }

    /// Has a story resolve the conflict, and then merges the base and pushes.
    fn merge(&self, base: &str, options: &Options, used: &mut Used) -> stop::Result<()> {
        let project = &options.project;
        let by_hand = |why: String| {
            let message = format!("The pull request conflicts with {base}, {why}.");
            Stop::new(Reason::Blocked, message, format!("Merge {base} yourself, and run again."))
        };
        let fetched = git::base_branch::fetch(
            project,
            &self.proposal.base_url()?,
            base,
            options.limits.check_timeout(),
        );
        let Some(theirs) = fetched.map_err(|why| by_hand(format!("and git failed: {why:#}")))? else {
            pause(TIME_TO_FORGET)?;
            return match self.pull.head(self.gh)?.has_conflict() {
                Some(true) => {
                    Err(by_hand("GitHub says, though git finds nothing to merge".to_owned()).into())
                }
                _ => Ok(()),
            };
        };
        (self.tell)(&format!("The branch conflicts with {base}."));
        let conflict = git::base_branch::conflict(project, &theirs)?;
        let paths = conflict.as_ref().map_or(&[][..], |conflict| &conflict.paths);
        let is_ours =
            |path: &String| [options.backlog_path(), &options.progress].contains(&&*project.absolute(path));
        if paths.len() > conflict::MOST_FILES || paths.iter().any(is_ours) {
            return Err(
                by_hand(format!("in more than an agent may resolve: {}", text::listed(paths, 8))).into()
            );
        }
        if let Some(conflict) = &conflict {
            let story = conflict::story(conflict, base, &self.pull.url);
            // An earlier run may have been stopped between the story and the merge.
            if story_of(&load(options)?, &story).is_none_or(Story::is_open) {
                self.repair(&story, options, used)?;
            }
        }
        let others = git::base_branch::merge(
            project,
            &theirs,
            paths,
            &format!("Merge branch '{base}' into {}", self.proposal.branch),
        )?;
        if !others.is_empty() {
            return Err(by_hand(format!("now in {}", text::listed(&others, 8))).into());
        }
        Ok(self.push(options, std::iter::empty())?)
    }

    fn repair(&self, repair: &DraftStory, options: &Options, used: &mut Used) -> stop::Result<()> {
        let left = |reason| Stop::resumable(reason, format!("This is left to do: {}.", repair.title));
        let limits = used.left_of(&options.limits).map_err(left)?;
        let backlog = load(options)?;
        let id = match story_of(&backlog, repair) {
            Some(story) if !story.is_open() => {
                return Err(gave_up(format!("{} is done, and CI still fails.", story.id)).into());
            }
            Some(story) => story.id.to_string(),
            None => {
                let mut story = repair.clone();
                story.id = (1..)
                    .map(|nth| format!("FIX-{nth}"))
                    .find(|id| backlog.find(id).is_err())
                    .unwrap_or_default();
                editing::add(
                    options,
                    Addition::Imported { project: "Repairs".to_owned(), stories: vec![story.clone()] },
                )?;
                story.id
            }
        };
        let summary =
            engine::run(None, &Options { story: Some(id), limits, ..options.clone() }, (self.reporters)())?;
        used.iterations += summary.iterations;
        used.usage.add(summary.usage);
        match summary.reason {
            Reason::Complete => Ok(()),
            reason => Err(Stop::halted()
                .unwrap_or_else(|| Stop::new(reason, summary.message, summary.next_step))
                .into()),
        }
    }

    fn push(&self, options: &Options, replies: impl Iterator<Item = ReplyPlace>) -> anyhow::Result<()> {
        self.proposal.publish(false)?;
        let commit = options.project.head()?.commit.unwrap_or_default();
        (self.tell)(&format!("Pushed {}.", text::head(&commit, 7)));
        for reply in replies {
            if let Err(error) = self.pull.reply(self.gh, reply, &commit) {
                (self.tell)(&format!("warning: A reply to a comment could not be posted: {error:#}"));
            }
        }
        Ok(())
    }
}

/// The options for running repairs. Another tool's backlog takes no new stories, so it is protected and the repairs go
/// in a PRD of their own.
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

fn story_of<'a>(backlog: &'a Backlog, repair: &DraftStory) -> Option<&'a Story> {
    backlog.stories.iter().find(|story| story.origin == repair.source)
}

fn gave_up(message: String) -> Stop {
    Stop::new(Reason::Blocked, message, "Look at it on GitHub, and run again.")
}

fn pause(time: Duration) -> Result<(), Stop> {
    halt::sleep(time);
    Stop::halted().map_or(Ok(()), Err)
}

fn has_workflows(options: &Options) -> bool {
    !files::entries(&options.project.root.join(".github/workflows")).is_empty()
}

/// How long after the push to wait for more checks, although none is running.
fn time_for_more(ci: &Ci, head: &PullHead, has_workflows: bool) -> Duration {
    let is_decided = [CiStanding::Failed, CiStanding::Held].iter().any(|it| !ci.all(*it).is_empty());
    let is_thin = ci.checks(CiStanding::Passed).is_empty() || has_workflows && ci.lacks_workflows();
    if ci.is_empty() {
        TIME_TO_START
    } else if !is_decided && (is_thin || head.has_conflict().is_none()) {
        TIME_TO_SETTLE
    } else {
        Duration::ZERO
    }
}

fn with_states(checks: &[&CiCheck]) -> String {
    text::listed(&checks.iter().map(|check| check.with_state()).collect::<Vec<_>>(), 8)
}

/// What to say when nothing is left for an agent.
fn closing_message(ci: &Ci, feedback: &Feedback, has_workflows: bool) -> Result<String, Stop> {
    let Feedback { strangers, doubtful, remarking, .. } = feedback;
    let named = [
        (doubtful, "Comments were not read from those whose access GitHub does not tell you"),
        (remarking, "Comments that don't read as requests were left alone, from"),
        (strangers, "Comments were not read from those without write access"),
    ];
    let named = named.iter().filter(|(logins, _)| !logins.is_empty());
    let notes: String = named
        .map(|(logins, what)| format!(" {what}: {}.", text::listed(&Vec::from_iter(*logins), 20)))
        .collect();
    let (held, skipped) = (ci.all(CiStanding::Held), ci.all(CiStanding::Skipped));
    let none_passed = ci.checks(CiStanding::Passed).is_empty();
    let trouble = if !held.is_empty() {
        format!("CI needs a person for {}.", with_states(&held))
    } else if ci.is_empty() && !has_workflows && doubtful.is_empty() {
        return Ok(format!("No CI check has started, and no request is unanswered.{notes}"));
    } else if none_passed && skipped.is_empty() {
        "No CI check has run.".to_owned()
    } else if none_passed {
        format!("Every check was skipped, as many are on a draft: {}.", with_states(&skipped))
    } else if !doubtful.is_empty() {
        "CI is green, but a request may be unanswered.".to_owned()
    } else {
        return Ok(format!("CI is green, and no request is unanswered.{notes}"));
    };
    Err(gave_up(trouble + &notes))
}
