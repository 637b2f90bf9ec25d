//! One attempt at one story: prompt, agent, guard, checks, review. It neither marks nor commits.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::prompts::Briefing;
use super::review::{self, Reviewed};
use super::run::Run;
use super::stop::Stop;
use super::work::{self, ActiveStory};
use super::{Source, gates};
use crate::agent::{Outcome, Reply, Request, Role};
use crate::base::{secrets, text};
use crate::journal::{self, CheckPhase};
use crate::verify::browser::Visit;
use crate::verify::gate::Gates;
use crate::verify::{Evidence, Failure, Plan, Verdict, promise};
use crate::workspace::{Delta, Snapshot};

const IMPLEMENT_SCHEMA: &str = include_str!("../../schemas/implement.schema.json");

#[derive(Clone, Copy)]
pub struct AttemptNumber {
    /// Per story and run, from 1.
    pub attempt: u32,
    pub iteration: u32,
}

pub struct Attempted {
    pub turn: AttemptNumber,
    /// An error if the run is ending, so that there was no verdict.
    pub verdict: Result<Verdict, Stop>,
    /// `files` is the story's change.
    pub report: journal::AttemptReport,
    pub gates: Gates,
    /// What the agent said, if it exited with an error and had changed nothing.
    pub idle_error: Option<String>,
}

#[derive(Default)]
struct Answer {
    status: String,
    summary: String,
    learnings: Vec<String>,
}

impl Answer {
    /// Field by field, so that a slip in one does not lose a `blocked` in another.
    fn read(answer: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(|text| text.trim().to_owned());
        let learnings = &answer["learnings"];
        let learnings = learnings.as_array().map_or(std::slice::from_ref(learnings), Vec::as_slice);
        Self {
            status: text(&answer["status"]).unwrap_or_default().to_lowercase(),
            summary: text(&answer["summary"]).unwrap_or_default(),
            learnings: learnings.iter().filter_map(text).collect(),
        }
    }
}

pub struct Attempt<'a> {
    pub run: &'a Run<'a>,
    pub work: &'a mut ActiveStory,
    pub turn: AttemptNumber,
    /// The tree as the guard last left it.
    pub now: Snapshot,
    pub evidence: Evidence,
    pub visits: Vec<Visit>,
    report: journal::AttemptReport,
    gates: Gates,
    pub idle_error: Option<String>,
}

impl<'a> Attempt<'a> {
    pub fn new(run: &'a Run<'a>, work: &'a mut ActiveStory, turn: AttemptNumber) -> Result<Self> {
        let (story, title) = (work.story.id.clone(), work.story.title.clone());
        Ok(Self {
            report: journal::AttemptReport { story, title, attempt: turn.attempt, ..Default::default() },
            now: work.slot.checkout.recent_snapshot()?,
            gates: work.gates.clone(),
            evidence: Evidence::default(),
            visits: Vec::new(),
            idle_error: None,
            run,
            work,
            turn,
        })
    }

    pub fn make(mut self) -> Result<Attempted> {
        let verdict = self.implement_and_verify();
        self.conclude(verdict)
    }

    /// Runs a passed story's commands again, now that its change is on top of other stories.
    pub fn check_again(mut self, passed: Attempted) -> Result<Attempted> {
        self.plan();
        let failure = self
            .check(CheckPhase::Landing)
            .map(|tampering| tampering.or(Failure::of_checks(&self.evidence.results)));
        let verdict = failure.map(|failure| match failure {
            None => Verdict::Pass,
            Some(failure) => Verdict::Fail(Failure {
                detail: format!(
                    "It passed alone, but not on top of the stories that landed meanwhile.\n\n{}",
                    failure.detail
                ),
                ..failure
            }),
        });
        let again = self.conclude(verdict)?;
        let report = journal::AttemptReport {
            files: again.report.files,
            checks: again.report.checks,
            ..passed.report
        };
        Ok(Attempted { report, ..again })
    }

    fn conclude(mut self, verdict: Result<Verdict>) -> Result<Attempted> {
        let verdict = match verdict {
            Ok(verdict) => Ok(verdict),
            Err(error) => Err(Stop::from_error(error)?),
        };
        let screenshots = self.visits.iter().filter_map(|visit| visit.screenshot.as_deref());
        let report = journal::AttemptReport {
            files: self.work.change(self.run, &self.now)?,
            criteria: self.evidence.criteria(),
            unchecked: if matches!(verdict, Ok(Verdict::Pass)) {
                self.evidence.unchecked()
            } else {
                Vec::new()
            },
            checks: std::mem::take(&mut self.evidence.results),
            screenshots: screenshots.map(|path| self.run.options.stored_path(path)).collect(),
            ..self.report
        };
        Ok(Attempted { turn: self.turn, verdict, report, gates: self.gates, idle_error: self.idle_error })
    }

    fn implement_and_verify(&mut self) -> Result<Verdict> {
        let before = self.now.clone();
        let reply = self.implement();
        self.restore()?;
        let reply = reply?;
        let answer = self.take_account(&reply, &before)?;
        if answer.status == "blocked" {
            return Ok(Verdict::Park(format!(
                "the agent is blocked: {}",
                text::one_line(&self.report.summary, 500)
            )));
        }

        self.plan();
        let changed_nested = !self.now.nested_changes(&self.work.tracker.start.snapshot).is_empty();
        let changed = changed_nested || !self.work.change(self.run, &self.now)?.is_empty();
        self.evidence.changed = changed || self.work.is_repair || self.run.options.is_prompt_loop();
        if let Some(tampering) = self.check(CheckPhase::Story)? {
            return Ok(Verdict::Fail(tampering));
        }
        let promise = match &self.run.options.source {
            Source::Prompt { promise } => promise.as_deref(),
            Source::File(..) => None,
        };
        if let Some(missing) = promise.and_then(|promise| promise::missing(&reply.message, promise)) {
            return Ok(Verdict::Fail(Failure::of_checks(&self.evidence.results).unwrap_or(missing)));
        }
        self.evidence.promised = promise.is_some();
        Ok(match review::review(self)? {
            Reviewed::Unanswered(failure) => Verdict::Fail(failure),
            Reviewed::Answered => self.evidence.verdict(self.run.options.strict),
        })
    }

    /// Fixes the checks. Asked again after the agent, it can only add gates that had no command.
    fn plan(&mut self) {
        self.gates = gates::resolve(self.run.options, &self.work.slot.checkout.project.dir);
        self.gates.extend(self.work.gates.clone());
        let (baseline, trusted_files) = (&self.work.tracker.start.baseline, self.run.guard.trusted_files());
        let plan =
            gates::plan(self.run.options, &trusted_files.backlog, &self.work.story, &self.gates, baseline);
        let by_commands_alone = self.work.is_repair && !plan.checks.is_empty();
        self.evidence.plan = if by_commands_alone { Plan { criteria: Vec::new(), ..plan } } else { plan };
    }

    fn implement(&mut self) -> Result<Reply> {
        self.plan();
        let (run, work) = (self.run, &*self.work);
        let briefing = Briefing {
            attempt: self.turn.attempt,
            failure: work.failure.clone(),
            shelved_patch: work.shelf.as_ref().and_then(|id| work::shelved_patch(&run.options.project, id)),
            red_gates: gates::red(&self.gates, &work.tracker.start.baseline),
            steering: run.steering.notes(),
        };
        let prompt = run.prompts.implement(
            run.options,
            &run.guard.trusted_files().backlog,
            &work.story,
            &self.evidence.plan,
            &briefing,
        )?;
        // A loop's promise is a line of prose, which a schema would rule out.
        let schema = (!run.options.is_prompt_loop()).then_some(IMPLEMENT_SCHEMA);
        self.call(Role::Implement, &prompt, schema, "implement")
    }

    pub fn call(&self, role: Role, prompt: &str, schema: Option<&str>, log: &str) -> Result<Reply> {
        let (run, work) = (self.run, &*self.work);
        let mut env = run.env(&work.slot);
        env.push(("RALPH_STORY_ID", work.story.id.replace('\0', "")));
        env.push(("RALPH_ATTEMPT", self.turn.attempt.to_string()));
        env.push(("RALPH_ITERATION", self.turn.iteration.to_string()));
        let request = Request {
            role,
            prompt,
            schema,
            dir: &work.slot.checkout.project.dir,
            env: &env,
            model: work.story.model.as_deref().filter(|_| role == Role::Implement),
            checks: &self.evidence.plan.commands(),
            images: &self.visits.iter().filter_map(|visit| visit.screenshot.clone()).collect::<Vec<_>>(),
            sealed: &[run.options.project.scratch()],
            log_stem: &self.logs().join(log),
        };
        run.caller.call(run.options, &work.story.id, &request, &|event| run.emit(event))
    }

    /// Notes what the agent says of its work, and how it ended.
    fn take_account(&mut self, reply: &Reply, before: &Snapshot) -> Result<Answer> {
        let last_line = || serde_json::from_str(reply.message.trim_end().lines().last()?).ok();
        let answer =
            reply.answer.clone().or_else(last_line).filter(Value::is_object).as_ref().map(Answer::read);
        let answer = answer.unwrap_or_else(|| Answer {
            summary: text::tail(&secrets::mask(&reply.message), 400).to_owned(),
            ..Answer::default()
        });
        self.report.summary = text::one_line(&secrets::mask(&answer.summary), 1000);
        self.report.learnings = answer
            .learnings
            .iter()
            .take(10)
            .map(|learning| text::one_line(&secrets::mask(learning), 400))
            .collect();

        let mut remarks = Vec::new();
        if let Outcome::Failed(cause) | Outcome::TimedOut(cause) = &reply.outcome {
            remarks
                .push(format!("The agent did not end well: {}", text::one_line(&secrets::mask(cause), 400)));
        }
        if !reply.denied.is_empty() {
            remarks.push(format!(
                "Tool calls were denied: {}",
                text::one_line(&text::listed(&reply.denied, 8), 800)
            ));
        }
        remarks.iter().for_each(|remark| self.run.warn(format!("{}: {remark}", self.report.story)));
        self.report.remarks.extend(remarks);
        if let Outcome::Failed(cause) = &reply.outcome
            && self.written_since(before)?.is_empty()
        {
            self.idle_error = Some(cause.clone());
        }
        Ok(answer)
    }

    /// Applies the guard. Says whether a protected file had been changed.
    pub fn restore(&mut self) -> Result<bool> {
        let restored = self.work.restore(self.run)?;
        self.now = restored.snapshot;
        self.report.remarks.extend(restored.remarks);
        Ok(restored.tampered)
    }

    /// What has changed since `before`, apart from the books and what other people have committed.
    pub fn written_since(&self, before: &Snapshot) -> Result<Vec<Delta>> {
        let (objects, base) = (&self.work.slot.checkout.objects, &self.work.tracker.start.snapshot.tree);
        let mut written = Vec::new();
        for delta in objects.diff(&before.tree, &self.now.tree)? {
            let is_committed = || Ok::<_, anyhow::Error>(objects.file(base, &delta.path)? == delta.new);
            let was_committed = self.work.tracker.moved.contains(&delta.path) && is_committed()?;
            if !self.run.guard.is_bookkeeping(&delta.path) && !was_committed {
                written.push(delta);
            }
        }
        Ok(written)
    }

    pub fn logs(&self) -> PathBuf {
        self.run.logs.join(format!("{:03}-{}", self.turn.iteration, text::slug(&self.work.story.id)))
    }
}
