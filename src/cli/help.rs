//! The layout of `--help`: the commands in groups, on one screen, and for each command the options that it uses.
//!
//! The top-level help leaves out a run's options by its template and does not hide them, so completions and the man
//! page still have them.

use clap::{Args, Command};

use crate::settings::Flags;

const GROUPS: &[(&str, &[&str])] = &[
    ("Start", &["demo", "init", "convert", "add", "doctor"]),
    ("Run", &["run", "loop", "plan", "hook", "pr", "worker"]),
    ("Look", &["status", "watch", "report", "explain", "validate", "verify"]),
    ("Step in", &["answer", "steer", "pause", "resume", "cancel", "approve", "reopen", "shelf"]),
    ("Other", &["schema", "completions", "man"]),
];

const FOOTER: &str = "\
The word `run` is optional, as in `ralph-flow --max-iterations 5 --commit`.
`ralph-flow run --help` lists a run's options; `--version` prints the version.";

/// What `run --help` and the man page end with.
pub const EXAMPLES: &str = "\
Examples:
  ralph-flow --dry-run                      Show the first story, its checks and its prompt
  ralph-flow --checkout-branch --commit     Run the PRD on its branch, one commit a story
  ralph-flow --agent claude --jobs 3        Run three stories at once";

/// The options with which an agent is called.
const AGENT: &str =
    "agent agent-cmd agent-arg model effort fallback agent-timeout idle-timeout max-tokens max-cost";
const REVIEWER: &str = "reviewer reviewer-cmd reviewer-model";

/// Whether a command has any use for an option of a run, or of the project.
fn uses(command: &str, option: &str) -> bool {
    let is_in = |lists: &[&str]| lists.iter().flat_map(|list| list.split(' ')).any(|it| it == option);
    match command {
        "run" | "worker" | "answer" | "approve" | "reopen" => true,
        "loop" => !is_in(&["prd tag auto-split checkout-branch"]),
        "plan" => !is_in(&["prd tag story auto-split checkout-branch independent"]),
        "pr" => !is_in(&["story checkout-branch commit json detach"]),
        "init" => is_in(&[AGENT, "project prd progress fresh network dry-run"]),
        "add" => is_in(&[AGENT, "project prd progress dry-run"]),
        "convert" => is_in(&[AGENT, "project prd dry-run"]),
        "verify" => is_in(&[
            AGENT,
            REVIEWER,
            "project prd tag progress story check check-timeout writable confine-checks no-confine",
        ]),
        "start" => !is_in(&["prd tag progress"]),
        "status" | "report" | "explain" | "validate" | "doctor" | "shelf" | "list" | "show" | "apply" => {
            option != "progress"
        }
        "schema" | "completions" | "man" => false,
        _ => option == "project",
    }
}

/// Hides from each command's help the options that do nothing there. They are still accepted, so that a script can pass
/// the same options to every command.
pub fn hide_unused(program: Command) -> Command {
    let of_run = Flags::augment_args(Command::new("run"));
    program.mut_subcommands(|command| hide_in(command, &of_run))
}

fn hide_in(command: Command, of_run: &Command) -> Command {
    let name = command.get_name().to_owned();
    // A command's own option, such as `--json` of `status`, may share its name with a run's. The heading tells them
    // apart.
    let is_unused = |option: &clap::Arg| {
        let is_same = |it: &clap::Arg| {
            it.get_id() == option.get_id() && it.get_help_heading() == option.get_help_heading()
        };
        of_run.get_arguments().any(is_same) && !uses(&name, option.get_long().unwrap_or_default())
    };
    let command = command.mut_args(|option| if is_unused(&option) { option.hide(true) } else { option });
    command.mut_subcommands(|inner| hide_in(inner, of_run))
}

/// Gives the program a help template with the commands in `GROUPS`, since clap can list them under only one heading.
pub fn grouped(program: Command) -> Command {
    let heading = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();
    let width = program.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        template += &format!("\n{heading}{title}:{heading:#}\n");
        for name in *names {
            let about = program.find_subcommand(name).and_then(Command::get_about).cloned();
            template += &format!("  {literal}{name:width$}{literal:#}  {}\n", about.unwrap_or_default());
        }
    }
    program.help_template(format!("{template}\n{FOOTER}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let program = crate::cli::CommandLine::command();
        let mut commands: Vec<&str> = program.get_subcommands().map(Command::get_name).collect();
        let mut listed: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
