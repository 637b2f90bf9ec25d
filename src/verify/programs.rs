//! Where a check finds its programs, and which of them are not installed.

use std::path::{Path, PathBuf};

use crate::base::shell;
use crate::process::{self, Child, Ending, search_path};
use crate::toolchain::{self, matches};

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

/// Like [`missing_program`], for a gate, which may start its tool through a script, Cargo or Python. The gate itself is
/// not run.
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

/// Whether a command is a sentence. A name that is only unknown may be a program that a story is yet to add.
pub fn is_prose(command: &str, project: &Path) -> bool {
    const OPENERS: &str = "a all an check confirm each ensure every it manual manually no open please run see \
        should tests that the there user users verify visit visually when";
    const LINKS: &str = "and are by for in is it of on that the to with";
    const CLAIMS: &str = "correctly must pass passes should succeed succeeds successfully works";
    const BUILT_IN: &str = "case cd command declare eval exec exit export for function if let local read select \
        set source time trap type unset until while";
    let is_sentence = |text: &str| {
        let words: Vec<&str> =
            text.split_whitespace().map(|it| it.trim_end_matches([',', '.', ':', '!'])).collect();
        let Some((first, rest)) = words.split_first() else { return false };
        if matches("N/A n/a None none Manual manual TBD TODO", text.trim()) {
            return true;
        }
        let is_word = |word: &str| !word.is_empty() && word.chars().all(char::is_alphabetic);
        // What is quoted, or follows a flag, is some program's argument.
        let bare: Vec<&str> =
            rest.iter().copied().take_while(|it| !it.starts_with(['-', '"', '\''])).collect();
        let has = |list| bare.iter().any(|word| matches(list, word));
        let plain_words = bare.iter().filter(|word| is_word(word)).count();
        let is_capitalised = first.starts_with(char::is_uppercase);
        let reads_as_sentence = match matches(OPENERS, &first.to_lowercase()) {
            _ if !first.contains(|c: char| c.is_ascii()) => rest.is_empty() || !bare.is_empty(),
            true => is_capitalised && !bare.is_empty() || has(LINKS) || has(CLAIMS) || plain_words > 2,
            false if is_capitalised => has(LINKS) || has(CLAIMS) || plain_words > 1,
            false => has("should must") || bare.last().is_some_and(|it| matches("passes succeeds", it)),
        };
        let is_word =
            is_word(first) || !first.is_ascii() && !first.contains(|c: char| c.is_ascii_punctuation());
        let is_there = |folder: &PathBuf| process::which(folder.join(first)).is_some();
        (*first == "make" && rest.len() > 1 && rest.first() == Some(&"sure"))
            || is_word
                && reads_as_sentence
                && !matches(BUILT_IN, first)
                && !search_path(project).iter().any(is_there)
    };
    // A command that follows prose would still decide the result.
    let mut sentences = command.split([';', '\n', '|']).filter(|text| !text.trim().is_empty());
    sentences.next().is_some_and(is_sentence) && sentences.next_back().is_none_or(is_sentence)
}

fn fails(probe: Child, project: &Path) -> bool {
    probe.dir(project).probe().is_ok_and(|(ending, _)| matches!(ending, Ending::Exited(1..)))
}
