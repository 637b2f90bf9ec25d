//! What one clause claims: that a command or gate passes, or that a browser shows something.

use super::prose::{Word, is_unspaced};
use super::runners::lists;
use super::vocabulary::Meaning::*;
use crate::verify::gate::Gate;

/// Words that show a gate is being built or described, and not required to pass.
const AUTHORING: &str = "add adds create creates write implement document documents display displays show track \
    record parse detect calculate count log logs report mark set define configure remove";
/// Where a command may have to run, in place of the project's root.
const PLACES: &str =
    "frontend backend client server web mobile docker container subdirectory directory folder";

/// Whether the clause requires the command at `at` to succeed.
pub fn requires_command(clause: &[Word], at: usize) -> bool {
    let (before, after) = (&clause[..at], &clause[at + 1..]);
    if clause.iter().any(|word| matches!(word.meaning, Fail | If)) || is_authoring(clause) {
        return false;
    }
    if clause.iter().all(|word| word.is_glue() || word.is_success()) {
        return true;
    }
    // In these scripts the verb comes last, after its object.
    let is_skipped =
        |word: &&Word| word.is_glue() || word.meaning == Other && word.text.starts_with(is_unspaced);
    let passes_after = outside_brackets(after).find(|word| !is_skipped(word)).is_some_and(Word::is_success);

    let lead = before.iter().rposition(|word| !word.is_glue()).map_or(0, |last| last + 1);
    let is_set_apart = before[lead..].iter().any(|word| matches!(word.meaning, Comma | Colon | Open | And));
    let subject = before[..lead].last();
    let stands_alone =
        is_set_apart || subject.is_none_or(|word| word.is_success() || word.text.starts_with(is_unspaced));
    let names_gate = before[lead..].iter().any(|word| matches!(word.meaning, Names(_)));
    let is_described = subject.is_some_and(|word| !word.is_success())
        && before[lead..].iter().any(|word| word.text == "runs");

    let is_the_means = before[lead..].iter().any(|word| matches!(word.meaning, Colon | Open | With));
    let ends_there = after.iter().find(|word| word.meaning != Close).is_none_or(|word| word.meaning != Other);
    let is_about_checks = |word: &Word| matches!(word.meaning, Names(_) | Compiles | Command(_));
    let passes_before = match before.iter().rposition(|word| word.meaning == Pass) {
        Some(pass) if pass + 1 == lead => true,
        Some(pass) => is_the_means && before[..pass].iter().any(is_about_checks),
        None => false,
    };
    !is_described && (passes_after && (stands_alone || names_gate) || passes_before && ends_there)
}

/// The folder that the clause says to run its command in: "succeeds in docs/". Empty if it is vague.
pub fn place<'a>(clause: &[Word<'a>]) -> Option<&'a str> {
    clause.iter().enumerate().filter(|(_, word)| word.meaning == In).find_map(|(at, _)| {
        let mut rest = clause[at + 1..].iter().skip_while(|word| lists("the a each", word.text));
        let (name, next) = (rest.next()?.text, rest.next().map_or("", |word| word.text));
        if lists("root project repo", name) {
            None
        } else if name.ends_with('/') && !name.contains(['\'', '’', '.']) {
            Some(name)
        } else {
            (name.contains('/') && !name.contains('.') || lists(PLACES, name) || lists(PLACES, next))
                .then_some("")
        }
    })
}

fn is_authoring(clause: &[Word]) -> bool {
    clause.first().is_some_and(|word| lists(AUTHORING, &word.text.to_ascii_lowercase()))
}

fn outside_brackets<'a, 'b>(words: &'a [Word<'b>]) -> impl Iterator<Item = &'a Word<'b>> {
    let mut depth = 0_usize;
    words.iter().filter(move |word| {
        depth = match word.meaning {
            Open => depth + 1,
            Close => depth.saturating_sub(1),
            _ => depth,
        };
        depth == 0
    })
}

/// The gates that the clause requires to pass.
pub fn gates(clause: &[Word]) -> Vec<Gate> {
    let is_plain = clause.iter().all(|word| word.is_glue() || word.is_success());
    let mut named: Vec<&Word> = Vec::new();
    if is_plain {
        let is_claimed = |word: &Word| word.is_success() || matches!(word.meaning, Compiles | Run | Verify);
        let is_label = clause.iter().filter(|word| word.meaning != Filler).count() == 1;
        if clause.iter().any(is_claimed)
            || is_label && clause.iter().any(|word| word.text.ends_with("checks"))
        {
            named.extend(clause);
        }
    } else {
        let words: Vec<&Word> = outside_brackets(clause).collect();
        for at in (0..words.len()).filter(|&at| words[at].is_success() || words[at].meaning == Compiles) {
            named.extend(subjects(&words, at, is_authoring(clause)));
        }
    }
    let mut gates: Vec<Gate> = named.iter().filter_map(|word| gate_of(word)).collect();
    // "TypeScript compiles" is about types, and "build succeeds" about the build.
    let compiles = |word: &&Word| {
        word.meaning == Compiles
            || word.text.eq_ignore_ascii_case("compilation")
            || lists("编译 コンパイル 컴파일", word.text)
    };
    if gates.contains(&Gate::Typecheck)
        && named.iter().any(compiles)
        && !named.iter().any(|word| word.text.eq_ignore_ascii_case("build"))
    {
        gates.retain(|gate| *gate != Gate::Build);
    }
    gates.sort();
    gates.dedup();
    gates
}

fn gate_of(word: &Word) -> Option<Gate> {
    match word.meaning {
        Names(gate) | Hints(gate) => Some(gate),
        Compiles => Some(Gate::Build),
        _ => None,
    }
}

/// The words that the success at `at` is said of.
fn subjects<'a, 'b>(words: &[&'a Word<'b>], at: usize, is_authoring: bool) -> Vec<&'a Word<'b>> {
    if words[..at].iter().any(|word| word.meaning == If) {
        return Vec::new();
    }
    let start = words[..at]
        .iter()
        .rposition(|word| !word.is_glue() || word.meaning == Colon)
        .map_or(0, |last| last + 1);
    let end = words[at + 1..]
        .iter()
        .position(|word| !word.is_glue() || matches!(word.meaning, In | With))
        .map_or(words.len(), |offset| at + 1 + offset);
    let is_qualified = start > 0 && words[start - 1].meaning == Other;
    let mut near: Vec<&Word> = words[start..=at].to_vec();
    if is_qualified && near.first().is_some_and(|word| matches!(word.meaning, Hints(_))) {
        near.remove(0);
    }
    if is_authoring && !near.iter().any(|word| matches!(word.meaning, And | Comma)) {
        return Vec::new();
    }
    let has_object = words.get(end).is_some_and(|word| word.meaning == Other) && end == at + 1;
    if has_object && words[at].meaning != Pass && !lists("for on after", words[end].text) {
        return Vec::new();
    }
    // "Passes lint", "pasan los tests"; but not "passes test data".
    if words[at].meaning == Pass
        && words
            .get(end)
            .is_none_or(|word| word.meaning != Other || !word.text.is_ascii() || lists("for de", word.text))
    {
        near.extend(&words[at + 1..end]);
    }
    // "Tests for the parser pass": the subject opens the clause.
    let is_broken =
        words[..at].iter().any(|word| matches!(word.meaning, Colon | Fail) || lists("that which", word.text));
    let opening =
        words[..at].iter().enumerate().skip_while(|(index, word)| *index < 2 && word.meaning == Other);
    let opening: Vec<&Word> = opening.map(|(_, word)| *word).take_while(|word| word.is_glue()).collect();
    let is_imperative =
        words[0].text.eq_ignore_ascii_case("test") || words[0].text.eq_ignore_ascii_case("build");
    if words[at].meaning == Pass
        && !is_broken
        && !is_imperative
        && (!has_object || !words[end].text.is_ascii() || lists("unchanged for on after", words[end].text))
    {
        near.extend(opening.into_iter().filter(|word| matches!(word.meaning, Names(_))));
    }
    near
}

/// Whether the clause asks for a look in a browser.
pub fn asks_for_browser(clause: &[Word]) -> bool {
    let is_look = |word: &Word| word.meaning == Verify || word.meaning == Names(Gate::Test);
    // Portuguese "no" is "in the".
    let is_link = |word: &Word| word.is_glue() || word.text == "no";
    clause.iter().enumerate().filter(|(_, word)| word.meaning == Browser).any(|(at, browser)| {
        let (before, after) = (&clause[..at], &clause[at + 1..]);
        let is_located = before
            .iter()
            .rev()
            .find(|word| word.meaning != Filler)
            .is_some_and(|word| matches!(word.meaning, In | With) || word.text == "no");
        let opens_with_look = before.iter().take_while(|word| is_link(word)).any(is_look);
        let is_in_script = browser.text.starts_with(is_unspaced);
        browser.text.ends_with("-browser") && (at == 0 || before.iter().any(is_look))
            || is_located
                && (opens_with_look
                    || before
                        .iter()
                        .rev()
                        .take_while(|word| is_link(word))
                        .any(|word| word.meaning == Verify))
            || before.iter().all(is_link)
                && after.iter().take_while(|word| is_link(word)).any(|word| word.meaning == Verify)
            || clause.iter().all(|word| is_link(word) || word.meaning == Browser || word.is_success())
                && clause.iter().any(is_look)
                && !clause.iter().any(|word| word.meaning == Pass)
            || is_in_script && after.iter().any(|word| word.meaning == Verify)
    })
}
