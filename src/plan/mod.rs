//! From a request to a plan: its kind, its size, its phases and its prompt.
//!
//! The phases are a backlog like any other, kept in the plan's handoff file. [`stories`] plans for a PRD instead.

pub mod concerns;
mod kind;
pub mod stories;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::kind::WorkKind;
use crate::attempt::Consultation;
use crate::backlog::{self, Backlog, Format, Phase};
use crate::base::{files, text};
use crate::browser::IN_BROWSER;
use crate::engine::Consultant;
use crate::git;
use crate::hook;
use crate::report::Reporter;
use crate::settings::{Options, Source};
use crate::stop;
use crate::toolchain;
use crate::toolchain::gate::Gate;
use crate::verify;

const PLAN_SCHEMA: &str = include_str!("../../schemas/plan.schema.json");
/// Every phase must pass these.
const GATES: [Gate; 3] = [Gate::Typecheck, Gate::Lint, Gate::Test];
const MOST_PHASES: usize = 20;
const MOST_FINDINGS: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    Small,
    Medium,
    Large,
}

#[derive(Deserialize)]
struct Study {
    size: Size,
    #[serde(default)]
    touches_ui: bool,
    #[serde(default)]
    findings: Vec<String>,
    phases: Vec<StudiedPhase>,
}

#[derive(Deserialize)]
struct StudiedPhase {
    title: String,
    #[serde(default)]
    commit_message: String,
    #[serde(default)]
    criteria: Vec<String>,
}

pub struct Planned {
    request: String,
    pub kind: WorkKind,
    size: Option<Size>,
    slug: String,
    /// The iteration limit from `--max-iterations` or the config. It overrides the limit that the size implies.
    limit: Option<u32>,
    touches_ui: bool,
    /// What the agent found in studying the code.
    findings: Vec<String>,
    phases: Vec<Phase>,
    /// Whether the phases come from a handoff file that an earlier run left.
    is_resumed: bool,
    checks: Vec<String>,
}

impl Planned {
    pub fn new(
        options: &Options,
        request: &str,
        kind: WorkKind,
        size: Option<Size>,
        slug: Option<&str>,
    ) -> Result<Self> {
        let named = text::slug(slug.unwrap_or(request));
        if request.trim().is_empty() || named.is_empty() {
            bail!("the plan needs a request in words, and a --slug of letters or digits if you give one");
        }
        let tooling = options.tooling();
        let mut checks = options.verifying.basic.checks.clone();
        checks.extend(GATES.into_iter().flat_map(|gate| tooling.commands(gate)).cloned());
        let mut planned = Self {
            request: request.to_owned(),
            slug: named,
            limit: options.limits.basic.max_iterations,
            touches_ui: kind::mentions_ui(request),
            findings: Vec::new(),
            phases: Vec::new(),
            is_resumed: false,
            kind,
            size,
            checks,
        };
        let handoff = options.project.dir.join(planned.handoff());
        if handoff.exists() {
            let phase = |story: backlog::Story| Phase {
                criteria: story.criteria.into_iter().map(|criterion| criterion.text).collect(),
                commit_message: story.commit_message.unwrap_or_default(),
                title: story.title,
            };
            planned.phases =
                Backlog::load(&Format::Handoff, &handoff)?.stories.into_iter().map(phase).collect();
            planned.touches_ui |=
                planned.phases.iter().any(|phase| phase.criteria.iter().any(|text| text == IN_BROWSER));
            planned.is_resumed = true;
        }
        Ok(planned)
    }

    pub fn size(&self) -> Size {
        self.size.unwrap_or(Size::Medium)
    }

    pub fn max_iterations(&self) -> u32 {
        self.limit.unwrap_or(match self.size() {
            Size::Small => 10,
            Size::Medium => 30,
            Size::Large => 50,
        })
    }

    pub fn handoff(&self) -> String {
        hook::handoff_file(&self.slug)
    }

    /// Has an agent read the code and name the phases, unless an earlier run did.
    pub fn study(&mut self, options: &Options, reporter: impl Reporter) -> stop::Result<()> {
        if !options.project.in_git {
            return Err(
                anyhow!("a plan commits each phase, so it needs a git repository; run `git init`").into()
            );
        }
        refuse_missing_tools(options)?;
        if self.is_resumed {
            return Ok(());
        }
        let context = json!({ "request": self.request, "kind": self.kind, "stack": toolchain::stack(&options.project.dir), "checks": self.checks });
        let prompt = options.templates()?.render("study.md", &context)?;
        let consultation = Consultation { subject: "plan".to_owned(), prompt, schema: PLAN_SCHEMA };
        let study: Study = Consultant::find(options)?.ask(reporter, |cx| consultation.ask(cx, |_| true))?;
        if study.phases.is_empty() || study.phases.len() > MOST_PHASES {
            let count = study.phases.len();
            let advice = "reword or split the request";
            return Err(anyhow!(
                "the agent named {count} phases, and a plan has 1 to {MOST_PHASES}; {advice}"
            )
            .into());
        }
        self.size = self.size.or(Some(study.size));
        self.touches_ui |= study.touches_ui;
        self.findings = study.findings.iter().take(MOST_FINDINGS).map(|it| text::one_line(it, 600)).collect();
        for StudiedPhase { title, commit_message, mut criteria } in study.phases {
            if criteria.is_empty() {
                criteria.push(title.clone());
            }
            if self.touches_ui {
                criteria.push(IN_BROWSER.to_owned());
            }
            let commit_message =
                if commit_message.trim().is_empty() { title.clone() } else { commit_message };
            self.phases.push(Phase { title, commit_message, criteria });
        }
        Ok(())
    }

    /// The plan's prompt. With `in_hook` it is worded for one long conversation, and not for a fresh call per phase.
    pub fn prompt(&self, options: &Options, in_hook: bool) -> Result<String> {
        let phase = |phase: &Phase| json!({ "title": phase.title, "commit_message": phase.commit_message, "criteria": phase.criteria });
        let context = json!({
            "title": self.title(),
            "request": self.request,
            "kind": self.kind,
            "stack": toolchain::stack(&options.project.dir),
            "checks": self.checks,
            "handoff": self.handoff(),
            "phases": self.phases.iter().map(phase).collect::<Vec<_>>(),
            "promise": self.kind.promise(),
            "touches_ui": self.touches_ui,
            "in_hook": in_hook,
            "findings": self.findings,
            "max_iterations": self.max_iterations(),
        });
        options.templates()?.render("plan.md", &context)
    }

    fn title(&self) -> String {
        format!("{:?}: {}", self.kind, text::one_line(&self.request, 80))
    }

    pub fn summary(&self) -> String {
        let kind_and_size =
            format!("Type        {:?}\nSize        {:?}", self.kind, self.size()).to_lowercase();
        let resumed = if self.is_resumed { " (there already, so the plan carries on)" } else { "" };
        format!(
            "{kind_and_size}\niterations  {}\npromise     {}\nhandoff     {}{resumed}\n",
            self.max_iterations(),
            self.kind.promise(),
            self.handoff()
        )
    }

    pub fn write_handoff(&self, options: &Options) -> Result<std::path::PathBuf> {
        let path = options.project.dir.join(self.handoff());
        if !self.is_resumed {
            files::replace(
                &path,
                backlog::new_handoff(&self.title(), &self.findings, &self.phases).as_bytes(),
            )?;
        }
        Ok(files::resolved(&path))
    }

    /// Makes the phases the run's backlog.
    pub fn adopt(&self, options: &mut Options, prompt: String) -> Result<()> {
        options.source = Source::File(Format::Handoff, self.write_handoff(options)?);
        options.instructions = prompt;
        options.verifying.basic.checks = self.checks.clone();
        options.limits.basic.max_iterations = Some(self.max_iterations());
        options.git.commit = true;
        Ok(())
    }

    /// Runs the plan in a conversation, under the Stop hook.
    pub fn start_in_hook(&self, mut options: Options, session: String) -> Result<hook::Started> {
        git::readiness::refuse_unknown_committer(&options.project)?;
        let prompt = self.prompt(&options, true)?;
        self.adopt(&mut options, prompt)?;
        options.config.browser = options.config.browser.filter(|_| self.touches_ui);
        let (promise, slug) = (Some(self.kind.promise()), Some(self.slug.clone()));
        hook::start(&options, hook::LoopTask { session, promise, slug, is_plan: true })
    }
}

/// Fails if a gate's program is missing, since no phase could then pass. A program that `setup` or an install may yet
/// bring does not count.
fn refuse_missing_tools(options: &Options) -> Result<()> {
    let folder = &options.project.dir;
    if options.config.setup.is_some() || toolchain::missing_install(folder).is_some() {
        return Ok(());
    }
    let tooling = options.tooling();
    for (gate, command) in GATES.into_iter().flat_map(|gate| tooling.commands(gate).map(move |it| (gate, it)))
    {
        if let Some(tool) = verify::missing_tool(command, folder) {
            bail!(
                "every phase must pass the {gate} gate, `{command}`, but `{tool}` is not installed; install it, or set \
                 `{gate}` under [gates] in ralph-flow.toml"
            );
        }
    }
    Ok(())
}
