//! `hook`, and the commands that are typed into a conversation.

use std::io::Read;
use std::path::PathBuf;

use anyhow::Result;
use clap::FromArgMatches;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use serde_json::{Value, json};

use super::conversation::{CONVERSATION_IDS, SlashOutcome, TERMINAL_IDS, announce, ids, session};
use super::prompt_loop::{Prompt, promise};
use super::{plan, say};
use crate::agent::hooks::slash::{self, Slash};
use crate::agent::hooks::{HookHost, Payload};
use crate::base::{files, text};
use crate::git::Project;
use crate::hook::{self, HookReply, LoopTask, Started};
use crate::process;
use crate::report::{err, out};
use crate::settings::{self, CheckArgs, Flags, LoopLimitArgs, ProjectArgs};

#[derive(clap::Subcommand)]
pub enum HookCommand {
    /// Add the hooks, a skill, /ralph-loop, /ralph-plan and /cancel-ralph to the agent's project settings
    Install(InstallArgs),
    /// Take them out again
    Uninstall(InstallArgs),
    /// Start a loop in one conversation
    Start(Box<StartArgs>),
    /// Judge a turn (the agent calls this, with the Stop payload on stdin)
    Stop(ProjectArgs),
    /// Carry out a slash command (the agent calls this, with the UserPromptSubmit payload on stdin)
    Prompt(ProjectArgs),
}

#[derive(clap::Args)]
pub struct InstallArgs {
    /// The agent [default: each that the project or this machine has]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    agent: Option<HookHost>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct StartArgs {
    #[command(flatten)]
    prompt: Prompt,
    /// Done when the agent's final message has the line <promise>TEXT</promise>
    #[arg(long, value_name = "TEXT", value_parser = promise)]
    completion_promise: Option<String>,
    /// Keep notes in docs/ralph-NAME/HANDOFF.md, which success removes
    #[arg(long, value_name = "NAME")]
    task_slug: Option<String>,
    /// The conversation [default: the one that runs this, else the terminal]
    #[arg(long, value_name = "ID", value_parser = NonEmpty::new())]
    session: Option<String>,
    #[command(flatten)]
    checks: CheckArgs,
    #[command(flatten)]
    limits: LoopLimitArgs,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct LoopEndArgs {
    /// Keep a hook loop's files in .ralph/
    #[arg(long)]
    keep_logs: bool,
    /// End only this conversation's hook loop [default: the one that runs this, else all]
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
}

pub fn run(command: HookCommand) -> Result<()> {
    match command {
        HookCommand::Install(target) => install(&target)?,
        HookCommand::Uninstall(target) => uninstall(&target)?,
        HookCommand::Start(args) => {
            let project = super::project(&args.project_args)?;
            announce(&project, &start(project.clone(), &args, session(args.session.as_deref())?)?);
        }
        HookCommand::Stop(project_args) => answer(project_args.project, stop),
        HookCommand::Prompt(project_args) => answer(project_args.project, submitted),
    }
    Ok(())
}

fn install(target: &InstallArgs) -> Result<()> {
    let project = super::project(&target.project_args)?.dir;
    for host in target.agent.map_or_else(|| HookHost::in_use(&project), |host| vec![host]) {
        for file in host.install(&project)? {
            err(&format!("{file} is not ralph-flow's, and is left as it is."));
        }
        let usage = match host {
            HookHost::Claude => "In a new Claude Code conversation, type /ralph-loop",
            HookHost::Codex => {
                "Codex runs them once you trust the project and its hooks. Then type $ralph-loop"
            }
        };
        say(&format!("The hooks are in {}. {usage} \"PROMPT\" --check \"COMMAND\".", host.settings_file()));
    }
    say("You can also tell the agent: \"Use ralph-flow to plan this and run it tonight.\"");
    Ok(())
}

fn uninstall(target: &InstallArgs) -> Result<()> {
    let project = super::project(&target.project_args)?.dir;
    for host in target.agent.map_or(HookHost::ALL.to_vec(), |host| vec![host]) {
        let outcome = if host.uninstall(&project)? { "are removed from" } else { "were not in" };
        say(&format!("The hooks {outcome} {}.", host.settings_file()));
    }
    Ok(())
}

fn start(project: Project, args: &StartArgs, session: String) -> Result<Started> {
    let mut flags = Flags::default();
    flags.verifying.basic = args.checks.clone();
    flags.limits.basic = args.limits.clone();
    let mut options = settings::resolve(project, &flags)?;
    options.instructions = args.prompt.read(&options.project.dir)?;
    let promise = args.completion_promise.clone();
    let slug = args.task_slug.clone();
    hook::start(&options, LoopTask { session, promise, slug, is_plan: false })
}

/// Cancels hook loops, and returns a sentence that says so, or `None` if none was cancelled.
pub fn cancel(project: &Project, args: &LoopEndArgs) -> Result<Option<String>> {
    if process::is_supervised() {
        return Ok(None);
    }
    let session = args.session.clone().or_else(|| ids(&CONVERSATION_IDS).into_iter().next());
    Ok(match hook::cancel(project, session.as_deref(), args.keep_logs)? {
        0 => None,
        1 => Some("The hook loop is cancelled.".to_owned()),
        count => Some(format!("{count} hook loops are cancelled.")),
    })
}

/// Runs `hook` on the payload from stdin, and prints its answer. This never fails, because an agent takes a hook's exit
/// code of 2 as an order to block.
fn answer(project: Option<PathBuf>, hook: fn(&Payload) -> Result<Option<Value>>) {
    let mut input = Vec::new();
    let _ = std::io::stdin().take(files::SIZE_LIMIT).read_to_end(&mut input);
    let Some(mut payload) = Payload::parse(&input) else {
        return err("ralph-flow: expected the agent's hook payload, a JSON object, on stdin");
    };
    payload.cwd = project.unwrap_or(payload.cwd);
    let failed = |error| Some(json!({ "systemMessage": notice(&format!("{error:#}")) }));
    if let Some(answer) = hook(&payload).unwrap_or_else(failed) {
        out(&answer.to_string());
    }
}

fn notice(words: &str) -> String {
    format!("ralph-flow: {}", text::safe(words))
}

fn stop(payload: &Payload) -> Result<Option<Value>> {
    Ok(match hook::stop(payload, &ids(&TERMINAL_IDS))? {
        HookReply::Silence => None,
        HookReply::Release { notice: words } => Some(json!({ "systemMessage": notice(&words) })),
        HookReply::SendBack { notice: words, prompt } => {
            Some(json!({ "decision": "block", "reason": prompt, "systemMessage": notice(&words) }))
        }
    })
}

fn submitted(payload: &Payload) -> Result<Option<Value>> {
    let Some((command, rest)) = Slash::of(&payload.typed).filter(|_| !process::is_supervised()) else {
        return Ok(None);
    };
    let outcome = run_slash_command(command, rest, payload);
    Ok(Some(match outcome.unwrap_or_else(|error| SlashOutcome::Told(format!("{error:#}"))) {
        SlashOutcome::Told(words) => json!({ "decision": "block", "reason": notice(&words) }),
        SlashOutcome::Started(started) => json!({
            "systemMessage": notice(&started.notice),
            "hookSpecificOutput": { "hookEventName": "UserPromptSubmit", "additionalContext": started.briefing },
        }),
    }))
}

fn run_slash_command(command: Slash, rest: &str, payload: &Payload) -> Result<SlashOutcome> {
    let session = session(Some(&*payload.session).filter(|id| !id.is_empty()))?;
    let project = |project_args: &ProjectArgs| {
        Project::find(&payload.home().join(project_args.project.clone().unwrap_or_default()))
    };
    match command {
        Slash::Loop => {
            let args: StartArgs = parse(command, rest)?;
            start(project(&args.project_args)?, &args, session).map(SlashOutcome::Started)
        }
        Slash::Plan => {
            let args: plan::PlanArgs = parse(command, rest)?;
            plan::in_conversation(project(&args.flags.project_args)?, &args, payload.host, session)
        }
        Slash::Cancel => {
            let args: LoopEndArgs = parse(command, rest)?;
            let project = project(&ProjectArgs::default())?;
            let mut told = None;
            for session in [session].into_iter().chain(ids(&TERMINAL_IDS)) {
                let session = args.session.clone().or(Some(session));
                told = told.or(cancel(&project, &LoopEndArgs { session, ..args })?);
            }
            Ok(SlashOutcome::Told(told.unwrap_or("This conversation has no loop.".to_owned())))
        }
    }
}

fn parse<T: clap::Args + FromArgMatches>(command: Slash, rest: &str) -> Result<T> {
    let parser = T::augment_args(clap::Command::new(command.name()).no_binary_name(true));
    let is_option =
        |name: &str| name == "help" || parser.get_arguments().any(|arg| arg.get_long() == Some(name));
    let arguments = slash::arguments(rest, is_option);
    Ok(T::from_arg_matches(&parser.try_get_matches_from(arguments)?)?)
}
