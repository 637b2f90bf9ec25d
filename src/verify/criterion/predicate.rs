//! Recognising read-only shell conditions, such as `test -f a && grep -q x b`.

use super::command::{self, Extent};
use super::names::lists;
use super::unsafe_args::is_literal;
use super::vocabulary::{Meaning, meaning};

/// Programs whose exit code answers a question.
const DECIDING: &str = "test [ grep egrep fgrep rg cmp diff ls jq";
/// Programs that only feed a pipe.
const READING: &str = "cat head tail wc cut";
const SILENCERS: &[&str] = &[">/dev/null", "2>/dev/null", "2>&1"];

/// Whether the whole text is conditions and checks, joined by `&&`, `||` and pipes.
pub fn is_condition(text: &str) -> bool {
    let text = text.replace("> /dev/null", ">/dev/null");
    let Some(words) = command::words(&text, Extent::Whole) else { return false };
    let words: Vec<&str> =
        words.into_iter().map(|(word, _)| word).filter(|word| !SILENCERS.contains(word)).collect();
    let steps: Vec<&[&str]> = words.split(|word| matches!(*word, "&&" | "||")).collect();
    steps
        .iter()
        .enumerate()
        .all(|(at, step)| at + 1 < steps.len() && command::enters_folder(step) || decides(step))
}

fn decides(pipeline: &[&str]) -> bool {
    let pipeline = pipeline.strip_prefix(&["!"]).unwrap_or(pipeline);
    let is_check = |stage: &[&str]| {
        command::simple(stage, Extent::Whole).is_some_and(|(length, _)| length == stage.len())
    };
    let mut stages = pipeline.rsplit(|word| *word == "|");
    stages.next().is_some_and(|last| reads(last, DECIDING) || is_check(last))
        && stages.all(|stage| reads(stage, DECIDING) || reads(stage, READING) || is_check(stage))
}

fn reads(words: &[&str], programs: &str) -> bool {
    let [program, arguments @ ..] = words else { return false };
    let arguments = if *program == "[" { arguments.strip_suffix(&["]"]).unwrap_or(&[]) } else { arguments };
    let operands = arguments.iter().filter(|word| !word.starts_with('-') && word.parse::<u32>().is_err());
    let is_shaped = match *program {
        "test" | "[" => matches!(arguments, [flag, _] | ["!", flag, _] if flag.starts_with('-')),
        // A pattern may be any word, but what follows it is files, not "finds nothing" or "= 0".
        "grep" | "egrep" | "fgrep" | "rg" | "jq" => {
            !arguments.is_empty() && operands.skip(1).all(|word| is_path(word))
        }
        _ => !arguments.is_empty() && operands.into_iter().all(|word| is_path(word)),
    };
    let acts = |word: &&str| {
        word.starts_with("--pre")
            || word.starts_with("--hostname")
            || *program == "tail" && lists("-f -F", word)
    };
    lists(programs, program) && is_shaped && arguments.iter().all(|word| is_literal(word) && !acts(word))
}

fn is_path(word: &str) -> bool {
    word.contains(['/', '.'])
        || lists("src lib app test tests docs dist build", word)
        || word.starts_with(|c: char| c.is_ascii_uppercase())
            && meaning(&word.to_lowercase()) == Meaning::Other
}
