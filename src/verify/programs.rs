//! Where a check finds its programs, and which of them are not installed.

use std::path::{Path, PathBuf};

use super::toolchain;
use crate::base::shell;
use crate::process::toolchains::search_path;
use crate::process::{self, Child, Ending};

/// The first program of a command line that is not installed. Files of the project don't count.
pub fn missing_program(command: &str, project: &Path) -> Option<String> {
    const BUILT_IN: &[&str] = &["cd", "set", "exit", "exec", "command", "source"];
    let is_name = |word: &str| word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains('/');
    let chained = shell::commands(command).into_iter().filter(|command| command.is_chained);
    chained.filter_map(|command| command.words.into_iter().next()).find(|program| {
        let is_there = |folder: &PathBuf| process::which(folder.join(program)).is_some();
        let looked_up =
            program.starts_with('/') || (is_name(program) && !BUILT_IN.contains(&program.as_str()));
        looked_up && !search_path(project).iter().any(is_there)
    })
}

/// The same for a gate, which may start its tool through a script, Cargo or Python. The gate itself is not run.
pub fn missing_tool(command: &str, project: &Path) -> Option<String> {
    let is_missing = |words: Vec<String>| match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["cargo", tool @ ("clippy" | "fmt"), ..] => {
            fails(Child::new("cargo").args([tool, "--version"]), project).then(|| format!("cargo {tool}"))
        }
        [python, "-m", module, ..] if python.contains("python") => {
            let find = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))";
            let program = if python.contains('/') { project.join(python) } else { python.into() };
            let package = module.split('.').next().unwrap_or_default();
            fails(Child::new(program).args(["-c", find, package]), project).then(|| module.to_string())
        }
        _ => None,
    };
    let lines = [vec![command.to_owned()], toolchain::script_behind(project, command)].concat();
    // After a `cd`, the folder's own programs may be on the path too.
    lines.iter().filter(|line| *line == command || !line.contains("cd ")).find_map(|line| {
        let started = shell::commands(line).into_iter().filter(|command| command.is_chained);
        let mut here =
            started.map(|command| command.words).take_while(|words| !words.starts_with(&["cd".into()]));
        missing_program(line, project).or_else(|| here.find_map(is_missing))
    })
}

fn fails(probe: Child, project: &Path) -> bool {
    probe.dir(project).probe().is_ok_and(|(ending, _)| matches!(ending, Ending::Exited(1..)))
}
