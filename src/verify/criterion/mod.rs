//! Sorting a criterion into gates, commands, a browser check and a question for the reviewer.
//!
//! Running the wrong thing is far worse than asking, so every doubt goes to the reviewer.

mod browser;
mod claim;
mod command;
mod names;
mod predicate;
mod prose;
#[cfg(test)]
mod tests;
mod unsafe_args;
mod vocabulary;

use self::command::{Extent, SafeCommand};
use self::prose::Word;
use self::vocabulary::Meaning;
use crate::toolchain::gate::Gate;

/// Longer text is an essay, and goes to the reviewer unread.
const LONGEST: usize = 2000;

/// How a criterion is checked. At least one part is always set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classified {
    pub gates: Vec<Gate>,
    pub commands: Vec<String>,
    pub browser: bool,
    /// The text says something that the other parts do not cover.
    pub review: bool,
    /// The text speaks of warnings, of which an exit code says nothing.
    pub names_warnings: bool,
}

/// Sorts an acceptance criterion.
pub fn sort(text: &str) -> Classified {
    let mut sorted = Classified::default();
    if text.len() <= LONGEST {
        let (mut words, checks) = read(without_bullet(text));
        for clause in
            words.split_mut(|word| word.meaning == Meaning::Stop).filter(|clause| !clause.is_empty())
        {
            prose::resolve(clause);
            sort_clause(clause, &checks, &mut sorted);
        }
    }
    sorted.gates.sort();
    sorted.gates.dedup();
    sorted.review |= sorted == Classified::default();
    sorted
}

/// Sorts an entry of a key that is meant to hold commands, though people put prose there too.
pub fn sort_declared(text: &str) -> Classified {
    let bare = text.trim();
    let bare = bare.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')).unwrap_or(bare);
    let sorted = sort(text);
    if sorted.review && predicate::is_condition(bare) {
        return Classified { commands: vec![bare.to_owned()], ..Classified::default() };
    }
    match vocabulary::meaning(&bare.to_lowercase()) {
        Meaning::Names(gate) | Meaning::Hints(gate) if sorted.review => {
            Classified { gates: vec![gate], ..Classified::default() }
        }
        _ => sorted,
    }
}

/// Whether the text has a word for tests and one for failing. The answer only decides whether to ask the reviewer.
pub fn speaks_of_failing_tests(text: &str) -> bool {
    let lower = text.to_lowercase();
    let mut words = Vec::new();
    prose::read(&lower, &mut words);
    [Meaning::Fail, Meaning::Names(Gate::Test)].iter().all(|it| words.iter().any(|word| word.meaning == *it))
}

/// Whether a shell command runs a test suite.
pub fn runs_tests(command: &str) -> bool {
    runs_gate(command, Gate::Test)
}

/// Whether a shell command does what this gate is for.
pub fn runs_gate(command: &str, gate: Gate) -> bool {
    command.split(['&', '|', ';', '(', ')', '\n']).any(|step| {
        let words: Vec<&str> = step.split_whitespace().take(32).collect();
        let is_wrapped =
            words.first().is_some_and(|word| names::lists("env time timeout nice xvfb-run docker", word));
        let starts = if is_wrapped { words.len() } else { 1 };
        (0..starts).any(|start| command::gate_of(&words[start..]) == Some(gate))
    })
}

fn without_bullet(text: &str) -> &str {
    ["- ", "* ", "[ ] ", "[x] "]
        .iter()
        .fold(text.trim(), |text, bullet| text.strip_prefix(bullet).unwrap_or(text))
}

/// The words of the text, in which each safe command counts as one.
fn read(text: &str) -> (Vec<Word<'_>>, Vec<SafeCommand<'_>>) {
    let mut words = Vec::new();
    let mut checks = Vec::new();
    let mut unread = 0;
    let mut at = 0;
    while let Some(c) = text[at..].chars().next() {
        let Some((length, check)) = span_at(text, at) else {
            at += c.len_utf8();
            continue;
        };
        prose::read(&text[unread..at], &mut words);
        let span = text[at..at + length].trim_matches(['`', '\'', '"']);
        let meaning = match (&check, vocabulary::meaning(span)) {
            (Some(_), _) => Meaning::Command(checks.len()),
            (None, gate @ Meaning::Names(_)) => gate,
            (None, _) => Meaning::Other,
        };
        words.push(Word { text: span, meaning });
        checks.extend(check);
        at += length;
        unread = at;
    }
    prose::read(&text[unread..], &mut words);
    (words, checks)
}

/// The length of the code span or bare command that starts at `at`, and the check if it is one.
fn span_at(text: &str, at: usize) -> Option<(usize, Option<SafeCommand<'_>>)> {
    let (before, rest) = text.split_at(at);
    let first = rest.chars().next()?;
    let starts_word = || {
        !before.ends_with(|c: char| {
            c.is_ascii_alphanumeric() || "-_./:=@$<{\\".contains(c) && !before.ends_with(':')
        })
    };
    if first == '`' || (first == '\'' || first == '"') && starts_word() {
        let inner = &rest[1..][..rest[1..].find(first)?];
        let check = command::check(inner.trim().trim_start_matches("$ "), Extent::Whole);
        return (first == '`' || check.is_some()).then_some((inner.len() + 2, check));
    }
    if !(first.is_ascii_alphabetic() || first == '.') || !starts_word() {
        return None;
    }
    let word = rest.split(|c: char| !c.is_ascii_graphic() || ",;)".contains(c)).next()?;
    // A command after an operator is the end of a chain whose start was refused, so it must not run alone.
    if !command::may_start(word.trim_end_matches('.'))
        || before.trim_end().ends_with("&&")
        || before.trim_end().ends_with('|')
    {
        return None;
    }
    let check = command::check(rest, Extent::Prefix)?;
    let next = rest[check.text.len()..].split_whitespace().next().unwrap_or("").trim_end_matches(['.', ',']);
    let is_english = names::lists("make just task go", word) && names::lists("that it the whether", next)
        || word == "make" && names::lists("pass succeed work green", next) && !before.contains("make ");
    (!is_english).then_some((check.text.len(), Some(check)))
}

fn sort_clause(clause: &[Word], checks: &[SafeCommand], sorted: &mut Classified) {
    let mut gates = claim::gates(clause);
    let names_one_gate = gates.len() == 1;
    let place = claim::place(clause);
    let mut is_settled = !gates.is_empty();
    for (at, word) in clause.iter().enumerate() {
        let Meaning::Command(index) = word.meaning else { continue };
        let check = &checks[index];
        let place = place.filter(|_| !check.text.starts_with("cd "));
        if !claim::requires_command(clause, at) || place == Some("") {
            sorted.review = true;
            continue;
        }
        let command = match place {
            Some(folder) => format!("cd {folder} && {}", check.text),
            None => check.text.to_owned(),
        };
        if !sorted.commands.contains(&command) {
            sorted.commands.push(command);
        }
        // In "Tests pass (make check)" the command is how the gate is run.
        let is_listed = clause.iter().any(|word| matches!(word.meaning, Meaning::And | Meaning::Comma));
        gates.retain(|gate| !check.gates.contains(gate) && (is_listed || !names_one_gate));
        is_settled = true;
    }
    let needs_browser = browser::is_asked_for(clause);
    if needs_browser {
        // The "test" of "test in the browser" is a verb.
        if !clause.iter().any(|word| word.meaning == Meaning::Pass) {
            gates.clear();
        }
        (sorted.browser, is_settled) = (true, true);
    }
    let is_understood =
        |word: &Word| word.is_glue() || word.is_success() || needs_browser && browser::is_part(word);
    sorted.review |= !is_settled || !clause.iter().all(is_understood);
    sorted.names_warnings |= is_settled && clause.iter().any(|word| vocabulary::is_warning(word.text));
    sorted.gates.extend(gates);
}
