//! The layout of `ralph-flow --help`: the commands in groups, on one screen.
//!
//! A run's options are left out of this layout and not hidden, so completions and the man page have them.

use clap::Command;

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

/// The program with this layout. clap itself can put commands under only one heading.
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
        let program = crate::cli::Cli::command();
        let mut commands: Vec<&str> = program.get_subcommands().map(Command::get_name).collect();
        let mut listed: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
