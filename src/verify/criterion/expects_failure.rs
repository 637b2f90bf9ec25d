//! Stories whose job is to leave tests failing: the red phase of test-driven work.

use super::prose::{self, Word, is_unspaced};
use super::runners::lists;
use super::vocabulary::Meaning::*;
use crate::base::text;
use crate::verify::gate::Gate;

/// A story says what it is for in its first lines.
const LONGEST: usize = 2000;
const PHASE_NAMES: &str =
    "red phase,red-phase,tdd red,tdd: red,tdd (red,[red],fase roja,红灯阶段,redフェーズ";
const WRITING: &str = "write writes add adds create creates commit introduce escribir escribe añadir crear \
    escrever criar écrire ajouter schreiben schreibe написать напиши добавить";
const WRITING_UNSPACED: &str = "書 作成 追加 编写 写 添加 작성 추가";
const FIXING: &str = "fix fixes fixed repair resolve remove delete skip previously formerly then corregir \
    arreglar corrigir corriger beheben исправить";
const FIXING_PHRASES: &str = "修正,修复,수정,green,them pass,it pass,pass after,passes after";
/// Words that show a failure is wanted, and not merely reported.
const INTENDED: &str = "should must expected initially new yet confirm verify red";
/// Words that show a failure is meant to last until a later story.
const FOR_NOW: &str = "initially currently yet expected because before until first now red";
/// What may follow "failing tests" when they are tests, and not a "failing test count".
const AFTER_TESTS: &str =
    "for which covering reproducing demonstrating first against on exist exists para pour für";
/// Failures of the program, which tests are written to cover.
const MISBEHAVING: &str = "rejects crashes breaks break hangs aborts";

/// Whether a title, description or criterion asks for tests that fail.
pub fn asks_for_failing_tests(text: &str) -> bool {
    let lower = text::head(text, LONGEST).to_lowercase();
    let mut words = Vec::new();
    prose::read(&lower, &mut words);
    let has_word = |list: &str| words.iter().any(|word| lists(list, word.text));
    // A story that goes on to make them pass leaves the suite green.
    let is_fixed = has_word(FIXING) && !has_word("before until")
        || FIXING_PHRASES.split(',').any(|sign| lower.contains(sign));
    if is_fixed {
        return false;
    }
    let starts_word = |(at, _): (usize, &str)| !lower[..at].ends_with(|c: char| c.is_ascii_alphabetic());
    let is_labelled = text.strip_prefix("RED").is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        || text.contains("(RED)");
    if PHASE_NAMES.split(',').any(|name| lower.match_indices(name).any(starts_word))
        || is_labelled && words.iter().any(is_test)
    {
        return !has_word("pass passes") || lower.contains("fail");
    }
    let is_written_unspaced = WRITING_UNSPACED.split(' ').any(|verb| lower.contains(verb));
    words.split_mut(|word| word.meaning == Stop).any(|clause| {
        prose::resolve(clause);
        let is_written = is_written_unspaced || clause.iter().any(|word| lists(WRITING, word.text));
        let mut failures = (0..clause.len())
            .filter(|&at| clause[at].meaning == Fail && !lists(MISBEHAVING, clause[at].text));
        let is_conditional = clause.iter().any(|word| word.meaning == If && word.text != "until");
        !is_conditional
            && failures.any(|at| {
                let goes_green = clause[at..].iter().any(|word| word.meaning == Pass);
                !goes_green
                    && (describes_new_tests(clause, at, is_written)
                        || is_said_of_tests(clause, at, is_written))
            })
    })
}

fn is_test(word: &Word) -> bool {
    word.meaning == Names(Gate::Test)
}

/// "Write failing tests", with the failure at `at`.
fn describes_new_tests(clause: &[Word], at: usize, is_written: bool) -> bool {
    let (before, after) = (&clause[..at], &clause[at + 1..]);
    let is_adjective = lists("failing red", clause[at].text) || !clause[at].text.is_ascii();
    let Some(test) = after.iter().take(3).position(is_test).filter(|_| is_adjective) else { return false };
    let next = after.get(test + 1);
    let is_head_noun = next
        .is_none_or(|word| word.meaning != Other || lists(AFTER_TESTS, word.text) || !word.text.is_ascii());
    let verb = before.iter().rev().find(|word| !matches!(word.meaning, Filler | Colon) && word.text != "new");
    let is_asked_for = match verb {
        Some(verb) => lists(WRITING, verb.text) || is_written && verb.text.starts_with(is_unspaced),
        None => is_written || next.is_some_and(|word| lists("for exist exists", word.text)),
    };
    is_head_noun && is_asked_for
}

/// "The new tests fail for now", with the failure at `at`.
fn is_said_of_tests(clause: &[Word], at: usize, is_written: bool) -> bool {
    let has = |list: &str| clause.iter().any(|word| lists(list, word.text));
    let is_link = |word: &&Word| word.is_glue() || lists(FOR_NOW, word.text) || lists("which qui", word.text);
    let has_subject = clause[..at].iter().rev().take_while(is_link).any(is_test);
    let is_complete =
        clause.get(at + 1).is_none_or(|word| !matches!(word.meaning, Other | With) || !word.text.is_ascii());
    let is_bare =
        clause.iter().all(|word| word.is_glue() || word.meaning == Fail) && clause[at].text != "failing";
    has_subject && (is_complete || has(FOR_NOW)) && (is_written || is_bare || has(INTENDED))
}
