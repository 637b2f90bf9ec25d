//! Stories whose job is to leave tests failing: the red phase of test-driven work.

use super::prose::{self, Word};
use super::runners::lists;
use super::vocabulary::Meaning::*;
use crate::verify::gate::Gate;

const PHASE_NAMES: &[&str] = &[
    "red phase",
    "red-phase",
    "tdd red",
    "tdd: red",
    "tdd (red",
    "[red]",
    "fase roja",
    "红灯阶段",
    "redフェーズ",
];
const WRITING: &str = "write writes add adds create creates commit introduce escribir escribe añadir crear escrever \
    criar écrire ajouter schreiben schreibe написать напиши добавить";
const WRITING_UNSPACED: &[&str] = &["書", "作成", "追加", "编写", "写", "添加", "작성", "추가"];
const MENDING: &str = "fix fixes fixed repair resolve remove delete skip previously formerly then corregir arreglar \
    corrigir corriger beheben исправить";
/// Words that show a failure is meant to last until a later story.
const FOR_NOW: &str = "initially currently yet expected because before until first now red";
/// What may follow "failing tests" when they are tests, and not "failing test count".
const AFTER_TESTS: &str = "for that which covering reproducing demonstrating first against on para pour für";

/// Whether a title, description or criterion asks for tests that fail.
pub fn asks_for_failing_tests(text: &str) -> bool {
    let lower = text.to_lowercase();
    let mut words = Vec::new();
    prose::read(&lower, &mut words);
    // A story that goes on to make them pass leaves the suite green.
    let is_mended = words.iter().any(|word| lists(MENDING, word.text))
        || ["修正", "修复", "수정", "green phase", "red-green", "make them pass", "make it pass"]
            .iter()
            .any(|sign| lower.contains(sign));
    let names_phase = PHASE_NAMES.iter().any(|name| {
        lower.match_indices(name).any(|(at, _)| !lower[..at].ends_with(|c: char| c.is_ascii_alphabetic()))
    });
    let is_labelled = (text.starts_with("RED") && !text[3..].starts_with(char::is_alphabetic)
        || text.contains("(RED)"))
        && words.iter().any(is_test);
    if names_phase || is_labelled {
        return !lower.contains("green")
            && !words.iter().any(|word| lists("pass passes", word.text) && !lower.contains("fail"));
    }
    let is_written = words.iter().any(|word| lists(WRITING, word.text))
        || WRITING_UNSPACED.iter().any(|verb| lower.contains(verb));
    words.split_mut(|word| word.meaning == Stop).any(|clause| {
        prose::resolve(clause);
        (0..clause.len()).any(|at| clause[at].meaning == Fail && is_wanted(clause, at, is_written, is_mended))
    })
}

fn is_test(word: &Word) -> bool {
    word.meaning == Names(Gate::Test)
}

/// Whether the failure at `at` is one of tests, and asked for.
fn is_wanted(clause: &[Word], at: usize, is_written: bool, is_mended: bool) -> bool {
    let (before, after) = (&clause[..at], &clause[at + 1..]);
    let is_conditional = |word: &Word| word.meaning == If && word.text != "until";
    let is_for_now = clause.iter().any(|word| lists(FOR_NOW, word.text));
    let goes_green = after.iter().any(|word| word.meaning == Pass)
        || is_mended && !before.iter().chain(after).any(|word| lists("before until", word.text));
    if goes_green
        || clause.iter().any(is_conditional)
        || lists("rejects crashes breaks break hangs aborts", clause[at].text)
    {
        return false;
    }
    let is_adjective =
        clause[at].text == "failing" || clause[at].text == "red" || !clause[at].text.is_ascii();
    if let Some(test) = after.iter().take(3).position(is_test).filter(|_| is_adjective) {
        let is_head_noun = after.get(test + 1).is_none_or(|word| {
            word.meaning != Other
                || lists(AFTER_TESTS, word.text)
                || lists("exist exists", word.text)
                || !word.text.is_ascii()
        });
        let is_object = before
            .iter()
            .rev()
            .find(|word| word.meaning != Filler && word.meaning != Colon)
            .is_none_or(|word| lists(WRITING, word.text) || !word.text.is_ascii());
        return is_head_noun
            && is_object
            && (is_written
                || before.is_empty()
                    && after.get(test + 1).is_some_and(|word| lists("for exist exists", word.text)));
    }
    let mut subject = before
        .iter()
        .rev()
        .take_while(|word| word.is_glue() || lists(FOR_NOW, word.text) || lists("which qui", word.text));
    let is_complete =
        after.first().is_none_or(|word| !matches!(word.meaning, Other | With) || !word.text.is_ascii());
    subject.any(is_test) && (is_for_now || is_complete)
}
