//! A file for each subcommand: arguments in, one call down, and the result printed.

mod add;
mod ask;
mod completions;
mod control;
mod convert;
mod demo;
mod detach;
mod doctor;
mod explain;
mod help;
mod hook;
mod idea;
mod init;
mod issues;
mod plan;
mod pr;
mod prompt_loop;
mod report;
mod run;
mod shelf;
mod status;
mod talk;
mod validate;
mod verify;
mod watch;
mod worker;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use console::style;

use crate::base::diagnostic::Faulty;
use crate::base::text;
use crate::engine::RunLock;
use crate::journal::control::Request;
use crate::process::watchdog;
use crate::report::{err, out};
use crate::settings::Options;
use crate::settings::{self, Flags, ProjectArgs, WorkerArgs};
use crate::stop::{self, Stop};
use crate::workspace::Project;

/// Runs the stories of a prd.json through a coding agent, and marks one done only on evidence.
#[derive(Parser)]
#[command(name = "ralph-flow", version, args_conflicts_with_subcommands = true, args_override_self = true)]
#[command(after_help = help::EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the PRD (what plain `ralph-flow` does)
    #[command(after_help = help::EXAMPLES)]
    Run(Box<Flags>),
    /// Repeat a prompt until its checks pass, or follow a checklist
    Loop(Box<prompt_loop::Args>),
    /// Turn a request into phases, and run them with a commit each
    Plan(Box<plan::Args>),
    /// Loop inside a live Claude Code or Codex conversation
    #[command(subcommand)]
    Hook(hook::Command),
    /// Push the branch, open its pull request, and repair what CI finds
    Pr(Box<pr::Args>),
    /// Run attempts for other machines, through a Temporal server
    Worker(Box<WorkerArgs>),
    /// Run a small project with recorded edits in place of a model
    Demo(demo::Args),
    /// Turn an idea into a PRD, or write a starter one
    Init(Box<init::Args>),
    /// Add stories or GitHub issues to the PRD, or split a story
    Add(Box<add::Args>),
    /// Turn a Markdown PRD into prd.json
    Convert(Box<convert::Args>),
    /// Check git, the agents and the browser, and try the gates in the sandbox
    Doctor(ProjectArgs),
    /// Show every fault in the PRD and the config
    Validate(validate::Args),
    /// Show how each criterion will be checked
    Explain(explain::Args),
    /// Show where every story stands, or all about one
    Status(status::Args),
    /// Follow the live run, and talk back to it
    Watch(watch::Args),
    /// Write a page about the runs so far, with each story's evidence
    Report(report::Args),
    /// Pause the live run after its current attempt
    Pause(ProjectArgs),
    /// Carry on after a pause, or end the wait for a usage limit
    Resume(ProjectArgs),
    /// Add a note to the live run's later prompts
    Steer(control::Steer),
    /// Stop the live run, or a hook loop, at once
    Cancel(control::Cancel),
    /// Answer a story's question, or hand a story to the agent
    Answer(talk::Answer),
    /// Mark a story done on your word, or sign off one that has passed
    Approve(talk::Approve),
    /// Send a story back, with a reason or without its commits
    Reopen(talk::Reopen),
    /// Check the stories that are marked done
    Verify(Box<verify::Args>),
    /// List, show or apply work that was set aside
    Shelf(shelf::Args),
    /// Print the PRD's JSON Schema
    Schema(ProjectArgs),
    /// Print a shell's completions
    Completions(completions::Args),
    /// Print the man page
    Man(ProjectArgs),
}

pub fn main() -> ExitCode {
    if watchdog::serve_if_asked() {
        return ExitCode::SUCCESS;
    }
    // `console` would let CLICOLOR_FORCE win.
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
    let matches = help::grouped(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match dispatch(cli.command.unwrap_or(Command::Run(Box::new(cli.flags)))) {
        Ok(code) => ExitCode::from(code),
        Err(error) => ExitCode::from(complain(error)),
    }
}

/// Gives the exit code.
fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(flags) => return run::run(&flags, |_| Ok(())),
        Command::Loop(args) => return prompt_loop::run(&args),
        Command::Plan(args) => return plan::run(&args),
        Command::Pr(args) => return pr::run(&args),
        Command::Demo(args) => return demo::run(&args),
        Command::Doctor(project_args) => return doctor::run(&project_args),
        Command::Verify(args) => return verify::run(&args),
        Command::Worker(args) => worker::run(*args)?,
        Command::Hook(command) => hook::run(command)?,
        Command::Add(args) => return add::run(&args),
        Command::Watch(args) => return watch::run(&args),
        Command::Init(args) => init::run(&args)?,
        Command::Convert(args) => convert::run(&args)?,
        Command::Validate(args) => validate::run(&args)?,
        Command::Explain(args) => explain::run(args)?,
        Command::Status(args) => status::run(&args)?,
        Command::Report(args) => report::run(&args)?,
        Command::Pause(project_args) => control::ask(&project_args, &Request::Pause)?,
        Command::Resume(project_args) => control::ask(&project_args, &Request::Resume)?,
        Command::Steer(args) => control::steer(args)?,
        Command::Cancel(args) => control::cancel(&args)?,
        Command::Answer(args) => talk::answer(&args)?,
        Command::Approve(args) => talk::approve(&args)?,
        Command::Reopen(args) => talk::reopen(&args)?,
        Command::Shelf(args) => shelf::run(&args)?,
        Command::Schema(_) => out(crate::backlog::PRD_SCHEMA.trim_end()),
        Command::Completions(args) => completions::print(&args),
        Command::Man(_) => completions::man()?,
    }
    Ok(0)
}

/// Prints the cause, and gives the exit code.
fn complain(error: anyhow::Error) -> u8 {
    let message = text::safe(&format!("{error:#}"));
    // A live run's reply may be worded in full too.
    match error.is::<Faulty>() || message.starts_with("error: ") {
        true => err(&message),
        false => err(&format!("{} {message}", style("error:").for_stderr().red().bold())),
    }
    error.downcast_ref().map_or(2, |Stopped(stop)| stop.exit_code())
}

/// A stop outside a run, where no closing report tells of it. It is printed as an error, with its own exit code.
#[derive(Debug)]
struct Stopped(Stop);

impl std::fmt::Display for Stopped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Stopped {}

fn or_stopped<T>(result: stop::Result<T>) -> Result<T> {
    Ok(stop::as_value(result)?.map_err(Stopped)?)
}

fn project(project_args: &ProjectArgs) -> Result<Project> {
    Project::find(project_args.project.as_deref().unwrap_or(Path::new(".")))
}

/// The settings for a command that takes none of a run's flags.
fn options(project_args: &ProjectArgs) -> Result<Options> {
    settings::resolve(
        project(project_args)?,
        &Flags { project_args: project_args.clone(), ..Flags::default() },
    )
}

/// Clears up after a killed run, whose agent may have changed the files that a command is about to read.
fn recover(project: &Project) -> Result<()> {
    RunLock::take_if_used(project)?
        .iter()
        .flat_map(|lock| &lock.remarks)
        .for_each(|remark| err(&text::safe(remark)));
    Ok(())
}

/// A person's text from the words of a command line. `None` if it is empty.
fn persons_text(words: &[String]) -> Option<String> {
    Some(words.join(" ").trim().to_owned()).filter(|text| !text.is_empty())
}

/// Prints text that holds other people's words.
fn say(text: &str) {
    out(&text::safe(text));
}
