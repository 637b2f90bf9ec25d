//! `plan`: turning a request into phases, and running them.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::json;

use super::conversation::{self, SlashOutcome};
use super::{ask, detach};
use crate::agent::hooks::{self, HookHost};
use crate::agent::{self, Program};
use crate::base::text;
use crate::git::Project;
use crate::plan::{Planned, Size, WorkKind};
use crate::process::halt;
use crate::process::watchdog::Watchdog;
use crate::report::{Terminal, err, out};
use crate::settings::{self, Flags, Options};

#[derive(clap::Args)]
pub struct PlanArgs {
    /// What you want done, in English or Korean
    request: String,
    /// The kind of work [default: told from the request]
    #[arg(long = "type", value_name = "T", ignore_case = true)]
    kind: Option<WorkKind>,
    /// One file, 2 to 5, or more: 10, 30 or 50 iterations [default: an agent studies the code]
    #[arg(long, value_name = "S", ignore_case = true)]
    size: Option<Size>,
    /// Names docs/ralph-NAME/. A plan that has this name already is carried on
    #[arg(long, value_name = "NAME")]
    slug: Option<String>,
    /// Run without asking
    #[arg(long, short)]
    yes: bool,
    /// Run it in a live conversation, under the Stop hook
    #[arg(long, conflicts_with_all = ["jobs", "worktree", "protect", "strict", "max_tokens", "max_cost", "detach", "wait"])]
    hook: bool,
    /// The conversation [default: the one that runs this, else the terminal]
    #[arg(long, value_name = "ID", requires = "hook")]
    session: Option<String>,
    #[command(flatten)]
    pub flags: Flags,
}

impl PlanArgs {
    fn plan(&self, options: &Options) -> Result<Planned> {
        let kind = self.kind.or_else(|| WorkKind::of(&self.request)).map_or_else(ask_for_kind, Ok)?;
        Planned::new(options, &self.request, kind, self.size, self.slug.as_deref())
    }
}

pub fn run(args: &PlanArgs) -> Result<u8> {
    let options = settings::resolve(super::project(&args.flags.project_args)?, &args.flags)?;
    let mut planned = args.plan(&options)?;
    let session = (args.hook && !args.flags.output.dry_run)
        .then(|| conversation::session(args.session.as_deref()))
        .transpose()?;
    if !args.flags.output.dry_run {
        if !args.yes && !std::io::stdin().is_terminal() {
            bail!("there is no terminal to ask in; pass --yes to run the plan, or --dry-run to see it");
        }
        let _watchdog = Watchdog::start()?;
        super::or_stopped(planned.study(&options, Terminal::new()))?;
    }

    let prompt = planned.prompt(&options, args.hook)?;
    if args.flags.output.dry_run && args.flags.output.json {
        let shown = json!({
            "type": planned.kind, "size": planned.size(), "max_iterations": planned.max_iterations(),
            "completion_promise": planned.kind.promise(), "handoff": planned.handoff(), "prompt": prompt,
        });
        out(&shown.to_string());
        return Ok(0);
    }
    let shown = text::safe(&format!("{prompt}\n{}", planned.summary()));
    if args.flags.output.dry_run {
        out(&shown);
        return Ok(0);
    }
    if !crate::process::detach::is_detached() {
        err(&shown);
    }
    if !args.yes && !ask::confirm("Run it? Each finished phase will be committed.")? {
        err("Nothing was run.");
        return Ok(1);
    }
    if session.is_none() && detach::is_due(&options) {
        // The run in the background finds the handoff file, and carries the plan on.
        planned.write_handoff(&options)?;
        let (kind, size) = (format!("--type={:?}", planned.kind), format!("--size={:?}", planned.size()));
        return detach::start(&options, &["--yes", &kind, &size]);
    }
    let Some(session) = session else {
        return super::run::run(&args.flags, |options| planned.adopt(options, prompt));
    };
    conversation::announce(&options.project, &planned.start_in_hook(options.clone(), session)?);
    Ok(0)
}

/// Carries out `/ralph-plan`. A hook can't wait for an answer, so the user agrees by sending the command again with
/// `--yes`.
pub fn in_conversation(
    project: Project,
    args: &PlanArgs,
    host: HookHost,
    session: String,
) -> Result<SlashOutcome> {
    let mut options = settings::resolve(project, &args.flags)?;
    let planners = [&mut options.agents.implementer].into_iter().chain(&mut options.agents.fallbacks);
    for planner in planners.filter(|planner| planner.program == Program::Auto) {
        planner.program = Program::Known(match host {
            HookHost::Claude => agent::AgentKind::Claude,
            HookHost::Codex => agent::AgentKind::Codex,
        });
    }
    let mut planned = args.plan(&options)?;
    if !args.flags.output.dry_run {
        let _watchdog = Watchdog::start()?;
        halt::set_deadline(hooks::time_to_answer(&options.project.dir));
        super::or_stopped(planned.study(&options, Terminal::new()))?;
        planned.write_handoff(&options)?;
    }
    if args.yes && !args.flags.output.dry_run {
        return planned.start_in_hook(options, session).map(SlashOutcome::Started);
    }
    let prompt = planned.prompt(&options, true)?;
    let summary = planned.summary();
    let size = if args.size.is_some() { String::new() } else { format!(" --size {:?}", planned.size()) };
    Ok(SlashOutcome::Told(format!(
        "the plan\n\n{prompt}\n{summary}\nEach finished phase will be committed. To run it, send the command again with{} --yes",
        size.to_lowercase()
    )))
}

fn ask_for_kind() -> Result<WorkKind> {
    if std::io::stdin().is_terminal() {
        let answer =
            ask::line("Is this a feature, a bugfix, a refactor or to optimize?")?.unwrap_or_default();
        if let Some(kind) = WorkKind::from_str(&answer, true).ok().or_else(|| WorkKind::of(&answer)) {
            return Ok(kind);
        }
    }
    bail!(
        "the request does not say what kind of work it is; pass --type feature, bugfix, refactor or optimize"
    )
}
