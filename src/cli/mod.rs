//! A file for each subcommand: arguments in, one call down, and the result printed.

mod add;
mod arguments;
mod ask;
mod completions;
mod control;
mod conversation;
mod convert;
mod demo;
mod detach;
mod doctor;
mod explain;
mod help;
mod hook;
mod init;
mod new_stories;
mod plan;
mod pr;
mod prompt_loop;
mod report;
mod run;
mod shelf;
mod starters;
mod status;
mod talk;
mod validate;
mod verify;
mod watch;
mod worker;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use console::style;

use crate::base::diagnostic::Faulty;
use crate::base::text;
use crate::engine::RunLock;
use crate::git::{self, Project};
use crate::journal::control::Request;
use crate::process::watchdog;
use crate::report::{err, out};
use crate::settings::{self, Flags, Options, ProjectArgs, WorkerArgs};
use crate::stop::{self, Stop};

/// Runs the stories of a prd.json through a coding agent, and marks one done only on evidence.
#[derive(Parser)]
#[command(name = "ralph-flow", version, args_conflicts_with_subcommands = true, args_override_self = true)]
#[command(after_help = help::EXAMPLES, max_term_width = 110)]
struct CommandLine {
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
    Loop(Box<prompt_loop::PromptLoopArgs>),
    /// Turn a request into phases, and run them with a commit each
    Plan(Box<plan::PlanArgs>),
    /// Loop inside a live Claude Code or Codex conversation
    #[command(subcommand)]
    Hook(hook::HookCommand),
    /// Push the branch, open its pull request, and repair what CI finds
    Pr(Box<pr::PrArgs>),
    /// Run attempts for other machines, through a Temporal server
    Worker(Box<WorkerArgs>),
    /// Run a small project with recorded edits in place of a model
    Demo(demo::DemoArgs),
    /// Turn an idea into a PRD, or write a starter one
    Init(Box<init::InitArgs>),
    /// Add stories or GitHub issues to the PRD, or split a story
    Add(Box<add::AddArgs>),
    /// Turn a Markdown PRD into prd.json
    Convert(Box<convert::ConvertArgs>),
    /// Check git, the agents and the browser, and try the gates in the sandbox
    Doctor(ProjectArgs),
    /// Show every fault in the PRD and the config
    Validate(validate::ValidateArgs),
    /// Show how each criterion will be checked
    Explain(explain::ExplainArgs),
    /// Show where every story stands, or all about one
    Status(status::StatusArgs),
    /// Follow the live run, and talk back to it
    Watch(watch::WatchArgs),
    /// Write a page about the runs so far, with each story's evidence
    Report(report::ReportArgs),
    /// Pause the live run after its current attempt
    Pause(ProjectArgs),
    /// Carry on after a pause, or end the wait for a usage limit
    Resume(ProjectArgs),
    /// Add a note to the live run's later prompts
    Steer(control::Steer),
    /// Stop the live run, or a hook loop, at once
    Cancel(control::CancelArgs),
    /// Answer a story's question, or hand a story to the agent
    Answer(talk::AnswerArgs),
    /// Mark a story done on your word, or sign off one that has passed
    Approve(talk::Approve),
    /// Send a story back, with a reason or without its commits
    Reopen(talk::Reopen),
    /// Check the stories that are marked done
    Verify(Box<verify::RecheckArgs>),
    /// List, show or apply work that was set aside
    Shelf(shelf::ShelfArgs),
    /// Print the PRD's JSON Schema
    Schema(ProjectArgs),
    /// Print a shell's completions
    Completions(completions::CompletionsArgs),
    /// Print the man page
    Man(ProjectArgs),
}

fn parse(mut args: impl Iterator<Item = OsString>) -> Result<CommandLine, clap::Error> {
    let (program, name) = (program(), args.next());
    let words = arguments::command_first(&program, args.collect());
    let matches = help::grouped(program).try_get_matches_from(name.into_iter().chain(words))?;
    let mut cli = CommandLine::from_arg_matches(&matches)?;
    if let Some((Command::Init(args), (_, matches))) = cli.command.as_mut().zip(matches.subcommand()) {
        args.given = arguments::options_of_run(matches);
    }
    Ok(cli)
}

pub fn main() -> ExitCode {
    if watchdog::serve_if_asked() {
        return ExitCode::SUCCESS;
    }
    // NO_COLOR must win over CLICOLOR_FORCE, and `console` would have it the other way round.
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
    let cli = parse(std::env::args_os()).unwrap_or_else(|error| error.exit());
    match dispatch(cli.command.unwrap_or(Command::Run(Box::new(cli.flags)))) {
        Ok(code) => ExitCode::from(code),
        Err(error) => ExitCode::from(print_error(error)),
    }
}

fn program() -> clap::Command {
    help::hide_unused(CommandLine::command())
}

/// Runs the command, and returns its exit code.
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
fn print_error(error: anyhow::Error) -> u8 {
    let is_read_only = |cause: &(dyn std::error::Error + 'static)| {
        cause
            .downcast_ref::<std::io::Error>()
            .is_some_and(|it| it.kind() == std::io::ErrorKind::ReadOnlyFilesystem)
    };
    let fix = if error.chain().any(is_read_only) {
        "; if this is an agent's sandbox, run the command outside it"
    } else {
        ""
    };
    let message = text::safe(&format!("{error:#}{fix}"));
    // A `Faulty` has its own `error:` labels, and an error relayed from a live run may have one already too.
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
        .inspect(git::dotenv::learn_secrets)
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
    if let Some(lock) = RunLock::take_if_used(project)? {
        lock.remarks.iter().for_each(|remark| err(&text::safe(remark)));
    }
    Ok(())
}

/// A person's text from the words of a command line. `None` if it is empty.
fn persons_text(words: &[String]) -> Option<String> {
    Some(words.join(" ").trim().to_owned()).filter(|text| !text.is_empty())
}

/// Prints text that may come from an agent or a file, made safe for the terminal first.
fn say(text: &str) {
    out(&text::safe(text));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_in_the_manual_is_accepted() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut pages = crate::base::files::entries(&root.join("docs"));
        pages.retain(|page| page.extension().is_some_and(|it| it == "md") && !page.ends_with("commands.md"));
        let in_block = regex::Regex::new(r"(?ms)^```(?:sh|yaml)$(.*?)^```").unwrap();
        let command = regex::Regex::new(r"(?m)(?:^|run: )(ralph-flow .*)|`(ralph-flow [^`]*)`").unwrap();
        let mut count = 0;
        for page in pages.into_iter().chain([root.join("README.md")]) {
            let text = std::fs::read_to_string(&page).unwrap();
            let blocks = in_block.captures_iter(&text).map(|found| found[1].to_owned());
            let prose = in_block.replace_all(&text, "").replace('\n', " ");
            for part in blocks.chain([prose]) {
                for (_, [line]) in command.captures_iter(&part).map(|found| found.extract()) {
                    let words = shell_words::split(line).unwrap().into_iter().map(OsString::from);
                    assert_eq!(
                        parse(words).err().map(|why| why.to_string()),
                        None,
                        "{line} in {}",
                        page.display()
                    );
                    count += 1;
                }
            }
        }
        assert!(count > 50, "{count}");
    }
}
