//! One attempt at one story, as a function from an input to an output: prompt, agent, then each stage.
//!
//! An attempt neither marks nor commits, and knows nothing of the journal. Its input and output hold no
//! local path, so it can run in any clone that has the trees which they name.

mod answer;
mod backing;
mod briefing;
mod check_phase;
mod consult;
mod context;
mod conversation;
mod finding;
mod flaky;
mod hidden_failures;
mod input;
mod old_tests;
mod own_failures;
pub mod probes;
mod prompt;
pub mod setup;
mod stage_order;
mod stages;
mod suite;
mod templates;
pub mod trial;
mod witness;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::answer::Answer;
pub use self::briefing::{About, Blocker, Briefing, FromPerson, Handover, Unresolved, WordsKind};
pub use self::consult::Consultation;
pub use self::context::{Context, Host, Progress, Tools};
use self::conversation::Conversation;
pub use self::conversation::Conversations;
pub use self::finding::{Ask, Finding, Findings, Verdict};
pub use self::input::{AttemptInput, AttemptNumber, Broken, EarlierStory, Installs, Rules, Task};
pub use self::prompt::{implement_prompt, shelved_patch, split_prompt, try_templates};
pub use self::templates::{OVERRIDES, Templates};
use crate::agent::{AgentRequest, Outcome, Reply, Role, Sequel};
use crate::backlog::BrowserStep;
use crate::base::text;
use crate::git::{self, CommitId, Delta, Project, RepoPath, TreeId};
use crate::stop::{self, Stop};
use crate::toolchain::{self, Tooling};
use crate::tree::{Replacement, Writes, Written};
use crate::verify::{Baseline, CheckResult, Counts, Evidence, Plan};
pub use check_phase::CheckPhase;
pub use stage_order::Stage;
pub use stages::broken_criteria;

#[derive(Clone, Serialize, Deserialize)]
pub struct AttemptOutput {
    /// The commit that the work stands on.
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
    /// What later work will be held to, if it has passed.
    #[serde(default)]
    pub evidence: Evidence,
    /// A gate that has failed just as it did before any work.
    pub broken_gate: Option<String>,
    pub findings: Findings,
    /// What the guard undid, and how the agent's call went wrong.
    pub remarks: Vec<String>,
    /// The error of an agent that failed and achieved nothing.
    pub agent_error: Option<String>,
    #[serde(default)]
    pub conversations: Conversations,
    /// The verdict, or the stop that ended the run before there was one.
    pub end: Result<Verdict, Stop>,
}

/// Has the agent work on the story, and judges the result. An error is only ever a fault.
pub fn run(input: &AttemptInput, cx: &mut Context) -> Result<AttemptOutput> {
    let mut attempt = Attempt::new(input, cx, CheckPhase::Story);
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
    let mut attempt = Attempt { answer, ..Attempt::new(input, cx, phase) };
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
    Attempt::new(input, cx, CheckPhase::Story).into_output(end.map_err(Into::into))
}

/// An attempt in progress, which is what a stage works with.
struct Attempt<'a, 'cx> {
    input: &'a AttemptInput,
    cx: &'a mut Context<'cx>,
    phase: CheckPhase,
    tooling: Tooling,
    has_written: bool,
    answer: Answer,
    conversations: Conversations,
    findings: Findings,
    remarks: Vec<String>,
    agent_error: Option<String>,
    /// The browser steps that have been played.
    played: Option<Vec<BrowserStep>>,
    /// The errors that pages have logged, and also logged before the story.
    old_browser_errors: Vec<String>,
}

impl<'a, 'cx> Attempt<'a, 'cx> {
    fn new(input: &'a AttemptInput, cx: &'a mut Context<'cx>, phase: CheckPhase) -> Self {
        Self {
            input,
            cx,
            phase,
            tooling: Tooling::default(),
            has_written: false,
            answer: Answer::default(),
            conversations: input.conversations.clone(),
            findings: Findings::new(input.earlier.clone()),
            remarks: Vec::new(),
            agent_error: None,
            played: None,
            old_browser_errors: Vec::new(),
        }
    }

    /// Works out the checks. The input's gates win, so that an agent can add a gate but not swap one.
    fn make_plan(&mut self) -> Result<()> {
        let project = self.cx.tree.project();
        let change = self.cx.tree.ledger().change()?;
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

    /// Whether the command is a gate that the project had before the story, and that is not known to have failed then.
    fn was_green_gate(&self, command: &str) -> bool {
        let identity = self.tooling.identity(command);
        let is_it = |gate: &&String| self.tooling.identity(gate) == identity;
        self.input
            .tooling
            .every_command()
            .filter(is_it)
            .any(|gate| self.input.baseline.passed(gate) != Some(false))
    }

    /// How many tests the command ran before the story, perhaps in another spelling.
    fn counts_before(&self, command: &str) -> Option<Counts> {
        let identity = self.tooling.identity(command);
        let mut spellings =
            self.tooling.every_command().filter(|gate| self.tooling.identity(gate) == identity);
        self.input.baseline.counts(spellings.next().map_or(command, String::as_str))
    }

    fn implement(&mut self) -> stop::Result<()> {
        git::dotenv::learn_ignored_secrets(self.cx.tree.ledger().checkout(), &self.cx.tools.host.project);
        self.make_plan()?;
        let schema = self.input.schema(self.plan());
        let ledger = self.cx.tree.ledger();
        let in_project = |paths: Vec<RepoPath>| -> Vec<String> {
            paths.iter().map(|path| ledger.project().path_from_folder(path)).collect()
        };
        let prompt = implement_prompt(self.input, self.plan(), &in_project(Delta::paths(&ledger.change()?)))?;
        let earlier =
            self.conversations.implementer.take().filter(|earlier| earlier.is_about(self.input.terms()));
        let news = earlier.and_then(|earlier| Some((ledger.changed_since(&earlier.base).ok()?, earlier.id)));
        let sequel = news
            .map(|(moved, id)| prompt::repair_prompt(self.input, &in_project(moved)).map(|news| (id, news)));
        let call = AgentCall {
            role: Role::Implement,
            prompt: &prompt,
            sequel: sequel.transpose()?,
            schema: schema.as_deref(),
            log: "implement",
        };
        let (reply, written) = self.ask(&call, Writes::Story)?;
        let conversation = Conversation::of(&reply, self.input.terms(), self.cx.tree.ledger())?;
        self.has_written = written.anything;
        let withheld = self.withheld();
        if !withheld.is_empty() {
            self.remarks.push(format!(
                "Git ignores these files, so they can't land, and the checks run without them: {}. If one is source, \
                 stop ignoring it.",
                text::listed(&withheld, 10)
            ));
        }
        self.answer = Answer::read(reply.answer, reply.message);
        // An agent that has stopped halfway has usually run out of room.
        self.conversations.implementer = conversation.filter(|_| !self.answer.is_partial());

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
        for stage in &self.input.stages {
            stages::run(*stage, self)?;
            if self.findings.have_failed() {
                break;
            }
        }
        Ok(self.findings.verdict(self.input.rules.strict))
    }

    fn into_output(self, end: stop::Result<Verdict>) -> Result<AttemptOutput> {
        let mut baseline = Baseline::default();
        self.old_browser_errors.iter().for_each(|error| baseline.record_browser_error(error));
        let is_left_failing =
            |result: &CheckResult| self.findings.left_failing().any(|it| it.command == result.command);
        let mut broken_gate = None;
        for command in self.tooling.every_command().chain(&self.input.rules.checks) {
            let identity = self.tooling.identity(command);
            let mut results = self.findings.checks();
            match results.find(|result| self.tooling.identity(&result.command) == identity) {
                Some(result) if result.passed || result.is_excused || is_left_failing(result) => {
                    baseline.record(command, result, &self.tooling.gates)
                }
                Some(result)
                    if self.input.baseline.failed_alike(command, result)
                        && self.findings.has_failed(result) =>
                {
                    broken_gate = broken_gate.or(Some(command.clone()));
                }
                _ => {}
            }
        }
        let evidence = Evidence {
            reviewed: self.findings.all.iter().filter_map(Finding::reviewed).cloned().collect(),
            unchecked: if self.input.rules.has_reviewer {
                self.findings.unchecked_criteria()
            } else {
                Vec::new()
            },
            browser: self.played,
            left_failing: self.findings.left_failing().cloned().collect(),
            gates: baseline.clone(),
        };

        let tree = &self.cx.tree;
        Ok(AttemptOutput {
            evidence,
            end: stop::as_value(end)?,
            base: tree.ledger().base().head.commit.clone(),
            tree: tree.ledger().snapshot().tree.clone(),
            files: tree.ledger().change()?,
            fingerprint: tree.ledger().fingerprint()?,
            has_written: self.has_written,
            answer: self.answer,
            conversations: self.conversations,
            baseline,
            broken_gate,
            findings: self.findings,
            remarks: self.remarks,
            agent_error: self.agent_error,
        })
    }

    /// Runs child processes in the tree, and keeps the guard's remarks.
    fn watch<T>(
        &mut self,
        writes: Writes,
        children: impl FnOnce(&Tools, &Project) -> stop::Result<T>,
    ) -> stop::Result<(T, Written)> {
        let (outcome, written) = self.cx.watch(writes, children)?;
        self.remarks.extend(written.remarks.iter().cloned());
        Ok((outcome?, written))
    }

    /// Like [`Self::watch`], but with these files replaced while the children run.
    fn with_files<T>(
        &mut self,
        replacements: &[Replacement],
        children: impl FnOnce(&Tools, &Project) -> stop::Result<T>,
    ) -> stop::Result<T> {
        let (outcome, written) = self.cx.with_files(replacements, children)?;
        self.remarks.extend(written.remarks);
        outcome
    }

    fn ask(&mut self, call: &AgentCall, writes: Writes) -> stop::Result<(Reply, Written)> {
        let AttemptInput { story, number, briefing, .. } = self.input;
        let checks = self.plan().commands();
        let heading =
            format!("# {} {}", if call.role == Role::Review { "Review" } else { "Implement" }, story.id);
        let screenshots: Vec<String> = self.findings.screenshots().cloned().collect();
        self.watch(writes, |tools, project| {
            let mut env = tools.env.clone();
            env.push(("RALPH_STORY_ID", story.id.replace('\0', "")));
            env.push(("RALPH_ATTEMPT", number.of_story.to_string()));
            env.push(("RALPH_ITERATION", number.of_run.to_string()));
            tools.call_agent(&AgentRequest {
                role: call.role,
                prompt: call.prompt,
                heading: Some(&heading),
                sequel: call.sequel.as_ref().map(|(conversation, prompt)| Sequel { conversation, prompt }),
                attempt: number.of_story.saturating_sub(number.races),
                stories_to_come: briefing.stories_to_come,
                schema: call.schema,
                dir: &project.dir,
                relocation: project.relocation.as_deref(),
                env: &env,
                model: story.model.as_deref().filter(|_| call.role == Role::Implement),
                checks: &checks,
                images: &screenshots.iter().map(|name| tools.logs.join(name)).collect::<Vec<_>>(),
                sealed: &[tools.host.project.scratch()],
                confine: &|state| git::confinement::fence_for_agent(project, state),
                log_stem: &tools.logs.join(call.log),
                escalates: number.escalates,
                cancel: tools.cancel.clone(),
            })
        })
    }

    /// The files that the agent has written and that will not land, because git ignores them.
    fn withheld(&mut self) -> Vec<String> {
        self.cx.tree.as_copy().map(|copy| copy.withheld()).unwrap_or_default()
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
struct AgentCall<'a> {
    role: Role,
    prompt: &'a str,
    /// The conversation to continue if that can be done, and the prompt for that case.
    sequel: Option<(String, String)>,
    schema: Option<&'a str>,
    /// How the names of its log files start.
    log: &'a str,
}
