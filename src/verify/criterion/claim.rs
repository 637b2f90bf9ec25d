//! What one clause claims: that a command or a gate passes.

use super::names::lists;
use super::prose::{Word, is_unspaced};
use super::vocabulary::Meaning::*;
use crate::toolchain::gate::Gate;

/// Words that show a gate is being built or described, and not required to pass.
const AUTHORING: &str = "add adds create creates write implement document documents display displays show \
    track record parse detect calculate count log logs report mark set define configure remove";
/// Words that show a command need not pass as it stands.
const CAVEATS: &str = "against once except excluding optional optionally example todo or scaffolded";
/// Systems on which a command may have to pass, in place of this machine.
const SYSTEMS: &str = "windows macos mac osx linux ubuntu debian alpine wsl android ios arm arm64 gpu ci github \
    gitlab jenkins pipeline vercel netlify heroku device devices simulator emulator hardware platforms machine \
    node python";
/// Where a command may have to run, in place of the project's root.
const PLACES: &str =
    "frontend backend client server web mobile docker container subdirectory directory folder";

/// Words that may follow a success without being its object.
const QUALIFIERS: &str = "for on after before unchanged de";
const COMPILATION: &str =
    "compilation compiler compilación compilação compilazione コンパイル 编译 編譯 컴파일";
const MOST_CLAIMS: usize = 8;

/// Whether the clause requires the command at `at` to succeed.
pub fn requires_command(clause: &[Word], at: usize) -> bool {
    let (before, after) = (&clause[..at], &clause[at + 1..]);
    let is_doubtful = |word: &Word| {
        matches!(word.meaning, Fail | If | ByHand) || lists(CAVEATS, &word.text.to_ascii_lowercase())
    };
    let needs_server = clause.windows(3).any(|words| {
        lists("server servers", words[0].text) && words[1..].iter().any(|word| word.text == "running")
    });
    let place = after.iter().skip_while(|word| word.meaning != In && !lists("on under across", word.text));
    let is_elsewhere = place.take(5).any(|word| lists(SYSTEMS, &word.text.to_ascii_lowercase()));
    if clause.iter().any(is_doubtful) || is_elsewhere || needs_server || is_authoring(clause) {
        return false;
    }
    if is_plain(clause) {
        // "Run npm test" requires it, but "npm test runs Jest" describes it.
        return clause.iter().any(Word::is_success)
            || !after.iter().any(|word| matches!(word.meaning, Run | Exit));
    }
    let (subject, lead) =
        before.split_at(before.iter().rposition(|word| !word.is_glue()).map_or(0, |last| last + 1));
    let is_run_by_subject =
        subject.last().is_some_and(|word| !word.is_success()) && lead.iter().any(|word| word.text == "runs");
    !is_run_by_subject
        && (opens_statement(subject, lead) && passes_next(after) || shows_earlier_claim(subject, lead, after))
}

/// Whether every word of the clause is about a check or its success, or only connects such words.
fn is_plain(clause: &[Word]) -> bool {
    clause.iter().all(|word| word.is_glue() || word.is_success())
}

/// Whether the command is the subject of a statement, and not the object of `subject`. `lead` is the run of connecting
/// words just before the command, and `subject` is all that comes before those.
fn opens_statement(subject: &[Word], lead: &[Word]) -> bool {
    let mut before_commands = lead.iter().take_while(|word| !matches!(word.meaning, Command(_)));
    before_commands.any(|word| matches!(word.meaning, Comma | Colon | Open | And | Names(_)))
        || subject.last().is_none_or(|word| word.is_success() || word.text.starts_with(is_unspaced))
}

fn passes_next(after: &[Word]) -> bool {
    // In writing without spaces, such as Japanese, the verb comes last, so unknown words before it are skipped.
    let is_skipped =
        |word: &&Word| word.is_glue() || word.meaning == Other && word.text.starts_with(is_unspaced);
    outside_brackets(after).find(|word| !is_skipped(word)).is_some_and(Word::is_success)
}

/// Whether the command says how to see a success that was already claimed: "Tests pass: make check".
fn shows_earlier_claim(subject: &[Word], lead: &[Word], after: &[Word]) -> bool {
    let Some(pass) = subject.iter().rposition(|word| word.meaning == Pass) else { return false };
    let is_introduced = lead.iter().any(|word| matches!(word.meaning, Colon | Open | With));
    let is_about_checks =
        subject[..pass].iter().any(|word| matches!(word.meaning, Names(_) | Compiles | Command(_)));
    let ends_there = after.iter().find(|word| word.meaning != Close).is_none_or(|word| word.meaning != Other);
    ends_there && (pass + 1 == subject.len() || is_introduced && is_about_checks)
}

/// The folder that the clause says to run its command in: "succeeds in docs/". Empty if it is vague.
pub fn place<'a>(clause: &[Word<'a>]) -> Option<&'a str> {
    clause.iter().enumerate().filter(|(_, word)| word.meaning == In).find_map(|(at, _)| {
        let mut rest = clause[at + 1..].iter().skip_while(|word| lists("the a each", word.text));
        let name = rest.next()?.text;
        let next = rest.next().map_or("", |word| word.text);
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
    let named = named_words(clause);
    let mut gates: Vec<Gate> = named.iter().filter_map(gate_of).collect();
    // "TypeScript compiles" is about types alone.
    let names_build =
        |word: &Word| word.meaning == Names(Gate::Build) && !lists(COMPILATION, &word.text.to_lowercase());
    if gates.contains(&Gate::Typecheck) && !named.iter().any(names_build) {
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

/// The words that name what the clause says will succeed.
fn named_words<'a>(clause: &[Word<'a>]) -> Vec<Word<'a>> {
    let is_instruction =
        matches!(clause, [verb, next, ..] if is_verb(verb) && lists(": that the it", next.text));
    if is_instruction || clause.iter().any(|word| word.meaning == ByHand) {
        return Vec::new();
    }
    if is_plain(clause) {
        let is_claimed =
            clause.iter().any(|word| word.is_success() || matches!(word.meaning, Compiles | Run | Verify));
        return if is_claimed { clause.to_vec() } else { Vec::new() };
    }
    let words: Vec<Word> = outside_brackets(clause).copied().take_while(|word| word.meaning != If).collect();
    let successes = (0..words.len()).filter(|&at| words[at].is_success() || words[at].meaning == Compiles);
    let subjects = |at| [adjacent(&words, at), opening(&words, at)].concat();
    successes.take(MOST_CLAIMS).flat_map(subjects).collect()
}

fn is_verb(word: &Word) -> bool {
    word.text.eq_ignore_ascii_case("test") || word.text.eq_ignore_ascii_case("build")
}

/// Whether the word after a success is its object, as in "compiles templates".
fn is_object(word: Option<&Word>) -> bool {
    word.is_some_and(|word| word.meaning == Other && word.text.is_ascii() && !lists(QUALIFIERS, word.text))
}

/// The words on either side of the success at `at`: "lint passes", "passes lint".
fn adjacent<'a>(words: &[Word<'a>], at: usize) -> Vec<Word<'a>> {
    let is_firm = words[at].meaning == Pass;
    let start = words[..at]
        .iter()
        .rposition(|word| !word.is_glue() || word.meaning == Colon)
        .map_or(0, |last| last + 1);
    let is_listed = words[start..at].iter().any(|word| matches!(word.meaning, And | Comma));
    if is_authoring(words) && !is_listed || !is_firm && is_object(words.get(at + 1)) {
        return Vec::new();
    }
    // "The date format passes" is about dates.
    let is_qualified =
        start > 0 && words[start - 1].meaning == Other && matches!(words[start].meaning, Hints(_));
    let after = words[at + 1..]
        .iter()
        .take_while(|word| word.is_glue() && !matches!(word.meaning, In | With))
        .count();
    let takes_gate = is_firm && words[at].text != "successful" && !is_object(words.get(at + 1 + after));
    words[start + usize::from(is_qualified)..=at + if takes_gate { after } else { 0 }].to_vec()
}

/// The gates that open the clause, if they are the subject of the later success at `at`: "Tests for the parser pass".
fn opening<'a>(words: &[Word<'a>], at: usize) -> Vec<Word<'a>> {
    let is_broken = |word: &Word| {
        matches!(word.meaning, Colon | Fail) || lists("that which verify confirm cover", word.text)
    };
    let is_outcome =
        words[at].meaning == Pass && !words[at].text.starts_with("successful") || words[at].text == "green";
    if !is_outcome
        || is_verb(&words[0])
        || is_authoring(words)
        || is_object(words.get(at + 1))
        || words[..at].iter().any(is_broken)
    {
        return Vec::new();
    }
    let adjectives = words[..at].iter().take(2).take_while(|word| word.meaning == Other).count();
    let subject = words[adjectives..at].iter().take_while(|word| word.is_glue());
    subject.filter(|word| matches!(word.meaning, Names(_))).copied().collect()
}
