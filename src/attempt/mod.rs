//! One attempt at one story, as a function from an input to an output: prompt, agent, then each stage.
//!
//! An attempt neither marks nor commits, and knows nothing of the journal. Its input and output hold no
//! local path, so it can run in any clone that has the trees which they name.

mod answer;
mod briefing;
mod consult;
mod context;
mod finding;
mod input;
mod prompt;
pub mod setup;
mod stages;
mod suite;
mod templates;
#[cfg(test)]
mod tests;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::answer::Answer;
pub use self::briefing::{About, Blocker, Briefing, FromPerson, Handover, WordsKind};
pub use self::consult::Consultation;
pub use self::context::{Context, Host, Progress, Tools};
pub use self::finding::{Finding, Findings, Verdict};
pub use self::input::{AttemptInput, AttemptNumber, EarlierStory, Rules, Task};
pub use self::prompt::{implement_prompt, shelved_patch, split_prompt, try_templates};
pub use self::stages::{CheckPhase, Stage};
pub use self::templates::{OVERRIDES, Templates};
use crate::agent::{Outcome, Reply, Request, Role};
use crate::base::swap::Replacement;
use crate::base::text;
use crate::stop::{self, Stop};
use crate::tree::{Writes, Written};
use crate::verify::toolchain::{self, Tooling};
use crate::verify::{Baseline, Plan};
use crate::workspace::{CommitId, Delta, Project, TreeId};

#[derive(Clone, Serialize, Deserialize)]
pub struct AttemptOutput {
    /// The commit that the work stands on. It is later than the input's if somebody committed meanwhile.
    pub base: Option<CommitId>,
    /// The files as the attempt left them.
    pub tree: TreeId,
    /// The story's whole change, with what earlier attempts did.
    pub files: Vec<Delta>,
    /// Equal for two attempts that left the work in the same state.
    pub fingerprint: String,
    /// Whether the agent changed any file in this attempt.
    pub has_written: bool,
    pub answer: Answer,
    /// How the gates stand now, as far as the attempt has run them.
    pub baseline: Baseline,
    /// A gate that has failed just as it did before any work.
    pub broken_gate: Option<String>,
    pub findings: Findings,
    /// What the guard undid, and how the agent's call went wrong.
    pub remarks: Vec<String>,
    /// The error of an agent that failed and achieved nothing.
    pub agent_error: Option<String>,
    /// A stop means that the run is ending, so that there was no verdict.
    pub end: Result<Verdict, Stop>,
}

/// Has the agent work on the story, and judges the result. An error is only ever a fault.
pub fn run(input: &AttemptInput, cx: &mut Context) -> Result<AttemptOutput> {
    let mut attempt = Attempt::new(input, cx, CheckPhase::Story)?;
    let end = attempt.implement().and_then(|()| attempt.judge());
    attempt.into_output(end)
}

/// Judges work that is in the tree already. `answer` is what its agent said of it.
pub fn check(
    input: &AttemptInput,
    answer: Answer,
    phase: CheckPhase,
    cx: &mut Context,
) -> Result<AttemptOutput> {
    let mut attempt = Attempt { answer, ..Attempt::new(input, cx, phase)? };
    let end = attempt.judge();
    attempt.into_output(end)
}

/// The output of an attempt that came to this end elsewhere, and brought nothing back.
#[cfg(feature = "temporal")]
pub fn without_work(
    input: &AttemptInput,
    end: Result<Verdict, Stop>,
    cx: &mut Context,
) -> Result<AttemptOutput> {
    Attempt::new(input, cx, CheckPhase::Story)?.into_output(end.map_err(Into::into))
}

/// An attempt in progress, which is what a stage works with.
struct Attempt<'a, 'cx> {
    input: &'a AttemptInput,
    cx: &'a mut Context<'cx>,
    phase: CheckPhase,
    tooling: Tooling,
    has_written: bool,
    answer: Answer,
    findings: Findings,
    remarks: Vec<String>,
    agent_error: Option<String>,
}

impl<'a, 'cx> Attempt<'a, 'cx> {
    fn new(input: &'a AttemptInput, cx: &'a mut Context<'cx>, phase: CheckPhase) -> Result<Self> {
        cx.tree.move_to(input.base.as_ref(), &input.start)?;
        Ok(Self {
            input,
            cx,
            phase,
            tooling: Tooling::default(),
            has_written: false,
            answer: Answer::default(),
            findings: Findings::new(input.earlier.clone()),
            remarks: Vec::new(),
            agent_error: None,
        })
    }

    /// Works out the checks. The input's gates win, so that an agent can add a gate but not swap one.
    fn make_plan(&mut self) -> Result<()> {
        let project = self.cx.tree.project();
        let change = self.cx.tree.change()?;
        let changed: Vec<String> = change.iter().map(|delta| project.path_from_folder(&delta.path)).collect();
        self.tooling = self.input.tooling.clone();
        self.tooling.add_new(toolchain::detect(&project.dir, &changed).configured(&self.input.rules.gates));
        self.tooling.parts.retain(|part| part.is_still_in(&project.dir));
        self.findings.plan = self.input.plan(&self.tooling, &changed);
        Ok(())
    }

    fn plan(&self) -> &Plan {
        &self.findings.plan
    }

    fn implement(&mut self) -> stop::Result<()> {
        self.make_plan()?;
        let schema = self.input.schema(self.plan());
        let prompt = implement_prompt(self.input, self.plan())?;
        let call =
            Call { role: Role::Implement, prompt: &prompt, schema: schema.as_deref(), log: "implement" };
        let (reply, written) = self.ask(&call, Writes::Story)?;
        self.has_written = written.anything;
        self.answer = Answer::read(reply.answer, reply.message);

        if let Outcome::Failed(cause) | Outcome::TimedOut(cause) = &reply.outcome {
            self.warn(format!("The agent did not end well: {}", text::one_line(cause, 400)));
        }
        if !reply.denied.is_empty() {
            self.warn(format!(
                "Tool calls were denied: {}",
                text::one_line(&text::listed(&reply.denied, 8), 800)
            ));
        }
        if let Outcome::Failed(cause) = reply.outcome
            && !written.anything
        {
            self.agent_error = Some(cause);
        }
        Ok(())
    }

    /// Runs the stages in order, until one finds a failure.
    fn judge(&mut self) -> stop::Result<Verdict> {
        if let Some(verdict) = self.answer.own_verdict() {
            return Ok(verdict);
        }
        self.make_plan()?;
        let mut stages = self.input.stages.clone();
        loop {
            let checked_on = self.cx.tree.base().head.commit.clone();
            for stage in &stages {
                stage.run(self)?;
                if self.findings.have_failed() {
                    return Ok(self.findings.verdict(self.input.rules.strict));
                }
            }
            if self.cx.tree.base().head.commit == checked_on {
                return Ok(self.findings.verdict(self.input.rules.strict));
            }
            // Somebody has committed meanwhile, as during the review, so the commands have not seen what will land.
            stages.retain(|stage| Stage::ON_NEW_TIP.contains(stage));
            self.findings.all.retain(|finding| !stages.contains(&finding.stage));
        }
    }

    fn into_output(self, end: stop::Result<Verdict>) -> Result<AttemptOutput> {
        let mut baseline = Baseline::default();
        let mut broken_gate = None;
        for command in self.tooling.every_command().chain(&self.input.rules.checks) {
            let identity = self.tooling.identity(command);
            let mut results = self.findings.checks();
            match results.find(|result| self.tooling.identity(&result.command) == identity) {
                Some(result) if result.passed => baseline.record(command, result, &self.tooling.gates),
                Some(result)
                    if self.input.baseline.failed_alike(command, result)
                        && self.findings.has_failed(result) =>
                {
                    broken_gate = broken_gate.or(Some(command.clone()));
                }
                _ => {}
            }
        }
        let tree = &self.cx.tree;
        Ok(AttemptOutput {
            end: stop::as_value(end)?,
            base: tree.base().head.commit.clone(),
            tree: tree.snapshot().tree.clone(),
            files: tree.change()?,
            fingerprint: tree.fingerprint()?,
            has_written: self.has_written,
            answer: self.answer,
            baseline,
            broken_gate,
            findings: self.findings,
            remarks: self.remarks,
            agent_error: self.agent_error,
        })
    }

    /// Runs children in the tree, and keeps what the guard had to say.
    fn watch<T>(
        &mut self,
        writes: Writes,
        children: impl FnOnce(&Tools, &Project) -> stop::Result<T>,
    ) -> stop::Result<(T, Written)> {
        let (outcome, written) = self.cx.watch(writes, children)?;
        self.remarks.extend(written.remarks.iter().cloned());
        Ok((outcome?, written))
    }

    /// The same, with these files replaced for that time.
    fn with_files<T>(
        &mut self,
        replacements: &[Replacement],
        children: impl FnOnce(&Tools, &Project) -> stop::Result<T>,
    ) -> stop::Result<T> {
        let (outcome, written) = self.cx.with_files(replacements, children)?;
        self.remarks.extend(written.remarks);
        outcome
    }

    fn ask(&mut self, call: &Call, writes: Writes) -> stop::Result<(Reply, Written)> {
        let AttemptInput { story, number, .. } = self.input;
        let checks = self.plan().commands();
        let screenshots: Vec<String> = self.findings.screenshots().cloned().collect();
        self.watch(writes, |tools, project| {
            let mut env = tools.env.clone();
            env.push(("RALPH_STORY_ID", story.id.replace('\0', "")));
            env.push(("RALPH_ATTEMPT", number.of_story.to_string()));
            env.push(("RALPH_ITERATION", number.of_run.to_string()));
            tools.call_agent(&Request {
                role: call.role,
                prompt: call.prompt,
                schema: call.schema,
                dir: &project.dir,
                env: &env,
                model: story.model.as_deref().filter(|_| call.role == Role::Implement),
                checks: &checks,
                images: &screenshots.iter().map(|name| tools.logs.join(name)).collect::<Vec<_>>(),
                sealed: &[tools.host.project.scratch()],
                log_stem: &tools.logs.join(call.log),
                escalates: number.escalates,
                cancel: tools.cancel.clone(),
            })
        })
    }

    fn doing(&self, what: String) {
        self.cx.tools.tell(Progress::Doing(what));
    }

    fn warn(&mut self, remark: String) {
        self.cx.tools.tell(Progress::Warning(format!("{}: {remark}", self.input.story.id)));
        self.remarks.push(remark);
    }
}

/// One call of an agent.
struct Call<'a> {
    role: Role,
    prompt: &'a str,
    schema: Option<&'a str>,
    /// How the names of its log files start.
    log: &'a str,
}
