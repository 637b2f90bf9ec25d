//! Criteria that ask for a look at the running application.

use super::names::lists;
use super::prose::Word;
use super::vocabulary::Meaning::*;
use crate::toolchain::gate::Gate;

/// Words for "in" from languages that put it after the noun.
const POSTPOSITIONS: &str = "で 上 中 里 에서 로";
/// Verbs that send someone to a page: "Open /cart in the browser and confirm the total".
const VISITS: &str = "open load visit navigate take";

/// Whether the clause asks for something to be verified in a browser.
pub fn is_asked_for(clause: &[Word]) -> bool {
    let is_bare = clause.iter().all(is_part) && clause.iter().any(means_verify);
    let mut browsers = (0..clause.len()).filter(|&at| clause[at].meaning == Browser);
    browsers.any(|at| is_bare || is_where_to_verify(&clause[..at], clause[at], &clause[at + 1..]))
}

/// Whether the word adds nothing to "verify in the browser".
pub fn is_part(word: &Word) -> bool {
    // Portuguese "no" is "in the".
    word.is_glue() || matches!(word.meaning, Browser | ByHand) || word.text == "no"
}

fn means_verify(word: &Word) -> bool {
    word.meaning == Verify
        || word.meaning == Names(Gate::Test) && lists("test teste testen", &word.text.to_lowercase())
}

/// Whether the words around `browser` make it the place or the tool for verifying, and not just a topic.
fn is_where_to_verify(before: &[Word], browser: Word, after: &[Word]) -> bool {
    let preposition = before.iter().rev().find(|word| word.meaning != Filler);
    let is_located = preposition.is_some_and(|word| matches!(word.meaning, In | With) || word.text == "no");
    let opens_with_verify = before.iter().take_while(|word| is_part(word)).any(means_verify);
    let follows_verify =
        before.iter().rev().take_while(|word| is_part(word)).any(|word| word.meaning == Verify);
    let opens_clause = before.iter().all(|word| is_part(word) || word.text.eq_ignore_ascii_case("open"));
    let precedes_verify = after.iter().take_while(|word| is_part(word)).any(means_verify);
    let has_postposition = after.first().is_some_and(|word| lists(POSTPOSITIONS, word.text));
    let is_visit = before.first().is_some_and(|word| lists(VISITS, &word.text.to_ascii_lowercase()));
    let is_tool = browser.text.ends_with("-browser");

    is_tool && (before.is_empty() || before.iter().any(means_verify))
        || is_located && (opens_with_verify || follows_verify || is_visit && after.iter().any(means_verify))
        || opens_clause && precedes_verify && !browser.text.eq_ignore_ascii_case("playwright")
        || has_postposition && after.iter().any(|word| word.meaning == Verify)
}
