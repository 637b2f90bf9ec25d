//! Recognising a shell command that only checks, and where it ends in a sentence.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;

use super::names::{self, checking_name, lists};
use super::unsafe_args::{acts, is_literal};
use super::vocabulary::{Meaning, meaning};
use crate::toolchain::gate::Gate;
use crate::toolchain::tools::{self, READ_ONLY_FLAGS, Takes, Tool};

const MAX_WORDS: usize = 200;
const MAX_WRAPPERS: usize = 3;
const FOLDERS: &str = "src lib app apps tests test spec packages scripts internal cmd pkg";

/// Whether the command is set apart from prose, so that its end is known.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// The whole text must be the command, as in a code span.
    Whole,
    /// The text starts with the command, and prose may follow it.
    Prefix,
}

/// A command that is safe to run.
#[derive(Debug)]
pub struct SafeCommand<'a> {
    pub text: &'a str,
    pub gates: Vec<Gate>,
}

/// The tools of each program, each with its subcommands.
static BY_PROGRAM: LazyLock<HashMap<&str, Vec<(&str, &Tool)>>> = LazyLock::new(|| {
    let split = tools::all().map(|(name, tool)| (name.split_once(' ').unwrap_or((name, "")), tool));
    split.map(|((program, subcommands), tool)| (program, (subcommands, tool))).into_group_map()
});

/// A command's words up to its free arguments.
struct CommandHead<'a> {
    program: &'a str,
    gate: Option<Gate>,
    takes: Takes,
    length: usize,
    is_wrapped: bool,
}

/// The words of `text` as the shell splits them, quotes kept, each with the offset of its end.
/// Prose after a command is split too, but not past punctuation or a change of script.
///
/// A shell parser does not suit this: to it, an apostrophe or a bracket in the prose is a syntax error.
pub fn words(text: &str, extent: Extent) -> Option<Vec<(&str, usize)>> {
    let mut words = Vec::new();
    let mut at = 0;
    while let Some(offset) = text[at..].find(|c| c != ' ' && c != '\t') {
        let start = at + offset;
        let mut quote = None;
        let ends = |c: char| match quote {
            Some(open) => {
                quote = (c != open).then_some(open);
                false
            }
            None if c == '\'' || c == '"' => {
                quote = Some(c);
                false
            }
            None => {
                c == ' ' || c == '\t' || extent == Extent::Prefix && (!c.is_ascii() || "\n`()".contains(c))
            }
        };
        at = text[start..].find(ends).map_or(text.len(), |length| start + length);
        let raw = &text[start..at];
        let is_broken = quote.is_some() || words.len() == MAX_WORDS;
        match extent {
            Extent::Whole if is_broken => return None,
            Extent::Whole => words.push((raw, at)),
            // The start of an accented word is no argument.
            Extent::Prefix
                if is_broken || text[at..].starts_with(|c| ('À'..='ỿ').contains(&c) && c < '\u{e00}') =>
            {
                break;
            }
            Extent::Prefix => {
                let word = without_punctuation(raw);
                words.extend((!word.is_empty()).then_some((word, start + word.len())));
                if word.len() < raw.len() || raw.is_empty() {
                    break;
                }
            }
        }
    }
    Some(words)
}

fn without_punctuation(raw: &str) -> &str {
    let word = raw.trim_end_matches([',', ';', ':', '!', '?']);
    let word = word.strip_suffix("**").filter(|rest| !rest.ends_with('/')).unwrap_or(word);
    let is_path = word == "." || word.ends_with("...") && !word.ends_with("....");
    if is_path { word } else { word.strip_suffix('.').unwrap_or(word) }
}

/// Whether a command could start with this word. This must be cheap, since it is asked of every word.
pub fn may_start(word: &str) -> bool {
    word == "cd" || is_assignment(word) || is_script(word) || BY_PROGRAM.contains_key(program_name(word))
}

fn program_name(word: &str) -> &str {
    match word.rsplit_once('/') {
        Some((folder, name)) if folder == "." || folder.ends_with("bin") && !folder.starts_with('/') => name,
        _ => word,
    }
}

fn is_script(word: &str) -> bool {
    word.starts_with("./") || word.contains('/') && word.ends_with(".sh")
}

fn is_assignment(word: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// The check, or `&&` chain of checks, that `text` is or starts with.
pub fn check(text: &str, extent: Extent) -> Option<SafeCommand<'_>> {
    let (words, ends): (Vec<&str>, Vec<usize>) = words(text, extent)?.into_iter().unzip();
    let mut at = 0;
    let mut gates = Vec::new();
    loop {
        let rest = &words[at..];
        let step = &rest[..rest.iter().position(|word| *word == "&&").unwrap_or(rest.len())];
        if enters_folder(step) && step.len() < rest.len() {
            at += step.len() + 1;
            continue;
        }
        let (length, gate) = simple(step, extent)?;
        gates.extend(gate);
        at += length;
        match words.get(at) {
            Some(&"&&") => at += 1,
            Some(_) if extent == Extent::Whole => return None,
            _ => return Some(SafeCommand { text: text[..ends[at - 1]].trim_start(), gates }),
        }
    }
}

pub fn enters_folder(words: &[&str]) -> bool {
    matches!(words, ["cd", folder] if is_literal(folder) && !folder.starts_with(['/', '~', '-']))
}

/// How many of the words are one checking command, and its gate.
pub fn simple(words: &[&str], extent: Extent) -> Option<(usize, Option<Gate>)> {
    let settings = words.iter().take_while(|word| is_assignment(word)).count();
    let head = head(&words[settings..], 0)?;
    let start = settings + head.length;
    let length =
        (start..words.len()).find(|&at| !is_argument(words, at, &head, extent)).unwrap_or(words.len());
    let command = &words[..length];
    let arguments = &words[start..length];

    let is_complete = match head.takes {
        Takes::CheckFlag => arguments.iter().any(|word| lists(READ_ONLY_FLAGS, word)),
        Takes::Target => head.is_wrapped || arguments.iter().any(|word| !word.starts_with('-')),
        // In prose, a tool's bare name stands for the project's way of running it.
        _ => length > 1 || extent == Extent::Whole || words[0].contains('/') || words[0] == "pytest",
    };
    let is_safe = command.iter().all(|word| is_literal(word) && !acts(word, head.program, head.gate));
    (is_safe && is_complete).then_some((length, head.gate))
}

/// The gate of the runner that the words start with, whatever its arguments.
pub fn gate_of(words: &[&str]) -> Option<Gate> {
    let settings = words.iter().take_while(|word| is_assignment(word)).count();
    head(&words[settings..], 0)?.gate
}

fn head<'a>(words: &[&'a str], depth: usize) -> Option<CommandHead<'a>> {
    let first = *words.first()?;
    let program = program_name(first);
    let Some(runners) = BY_PROGRAM.get(program) else {
        let gate = checking_file(first).filter(|_| is_script(first))?;
        return Some(CommandHead { program, gate, takes: Takes::File, length: 1, is_wrapped: depth > 0 });
    };
    runners.iter().find_map(|(subcommands, runner)| {
        let mut at = 1;
        for subcommand in subcommands.split_whitespace() {
            at = if subcommand.starts_with('-') { at } else { after_flags(words, at) };
            if *words.get(at)? != subcommand {
                return None;
            }
            at += 1;
        }
        let mut head = CommandHead {
            program,
            gate: runner.gate,
            takes: runner.takes,
            length: at,
            is_wrapped: depth > 0,
        };
        at = after_flags(words, at);
        match runner.takes {
            Takes::Runner if depth < MAX_WRAPPERS => {
                let inner = self::head(&words[at..], depth + 1)?;
                return Some(CommandHead { length: at + inner.length, ..inner });
            }
            Takes::Runner => return None,
            Takes::File => (head.gate, head.length) = (checking_file(words.get(at)?)?, at + 1),
            Takes::Script | Takes::Tasks => {
                let is_jvm = lists("gradle gradlew mvn mvnw", program);
                at = after_flags(words, at + usize::from(is_jvm && words.get(at) == Some(&"clean")));
                let name = *words.get(at)?;
                // Without `run`, these are the package manager's own verbs.
                let is_builtin = runner.takes == Takes::Script && subcommands.is_empty();
                if is_builtin && (name == "ci" || program == "npm" && name != "test") {
                    return None;
                }
                head.gate =
                    if is_jvm && name == "package" { Some(Gate::Build) } else { checking_name(name)? };
                head.length = at + 1;
            }
            _ => {}
        }
        Some(head)
    })
}

fn after_flags(words: &[&str], mut at: usize) -> usize {
    while let Some(word) = words.get(at) {
        // pnpm's `-w` takes no value, npm's does.
        let takes_value = lists(names::VALUE_FLAGS, word) && !(*word == "-w" && words[0] == "pnpm");
        if takes_value {
            at += 2;
        } else if word.starts_with(['-', '+']) && word.len() > 1 && !lists("-m -c -e", word) {
            at += 1;
        } else {
            break;
        }
    }
    at.min(words.len())
}

/// `Some` if the script at this path checks something, going by its name. The inner value is its gate, if it has one.
fn checking_file(path: &str) -> Option<Option<Gate>> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_file =
        (name.contains('.') || !folder.is_empty()) && !path.starts_with(['/', '~']) && !path.contains(':');
    let gate = checking_name(name).filter(|_| is_file)?;
    let is_among_tests = folder.split('/').any(|part| lists("test tests", part));
    Some(gate.or(is_among_tests.then_some(Gate::Test)))
}

/// Whether the word at `at` still belongs to the command, and is not the prose after it.
fn is_argument(words: &[&str], at: usize, head: &CommandHead, extent: Extent) -> bool {
    let (previous, word, next) = (words[at - 1], words[at], words.get(at + 1).copied().unwrap_or(""));
    if is_flag(word) || is_assignment(word) || word.starts_with(['\'', '"']) {
        return true;
    }
    let sense = meaning(&word.to_ascii_lowercase());
    if !word.is_ascii() || lists("- -> & +", word) || matches!(sense, Meaning::Pass | Meaning::Fine) {
        return false;
    }
    if lists(names::VALUE_FLAGS, previous) || lists(names::LATER_VALUE_FLAGS, previous) {
        return true;
    }
    // In "pytest tests passes" the word `tests` ends the command, whereas in "pytest tests pass" it is English.
    let ends_command = lists("passes succeeds exits", next) || next.is_empty() || is_flag(next);
    let is_value = is_flag(previous) && !previous.contains('=');
    if head.takes == Takes::Tasks {
        // Only the name of a check is taken as a further task, because any other might be `deploy`.
        let is_check = checking_name(word).is_some()
            && !word.starts_with(char::is_uppercase)
            && (word != "tests" || ends_command);
        return is_check || is_value && word.parse::<u16>().is_ok();
    }
    if is_value && word == "0" {
        return meaning(next) != Meaning::Fault;
    }
    if word.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-') {
        let is_score = word.split('/').all(|part| part.parse::<u32>().is_ok());
        return sense == Meaning::Other && !is_score;
    }
    if lists(FOLDERS, word) && head.takes != Takes::File {
        let is_listed = lists(FOLDERS, next) || lists(FOLDERS, previous) && previous != "test";
        return ends_command || is_listed || !lists("test tests", word);
    }
    let is_noun = matches!(sense, Meaning::Other | Meaning::Names(_) | Meaning::Hints(_));
    let is_followed_by_prose = next != "pass" && meaning(next) != Meaning::Other;
    let is_last = if extent == Extent::Whole { next.is_empty() } else { lists("passes succeeds", next) };
    match head.takes {
        _ if !is_noun => false,
        _ if is_value => ends_command || is_followed_by_prose || extent == Extent::Whole,
        _ if word.ends_with("ly") => false,
        Takes::Filter | Takes::Target => is_last || is_flag(next),
        Takes::Paths | Takes::CheckFlag => is_last && extent == Extent::Whole || is_flag(next),
        _ => false,
    }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() > 1 && word != "->"
}
