//! Criteria that ask for a look at the running application.

use super::prose::Word;
use super::runners::lists;
use super::vocabulary::Meaning::*;
use crate::verify::gate::Gate;

/// "In", where it follows its noun.
const POSTPOSITIONS: &str = "で 上 中 里 에서 로";
/// Verbs that send someone to a page: "Open /cart in the browser and confirm the total".
const VISITS: &str = "open load visit navigate take";

/// Whether the clause asks for something to be verified in a browser.
pub fn is_asked_for(clause: &[Word]) -> bool {
    let is_bare = clause.iter().all(is_part) && clause.iter().any(is_look);
    let mut browsers = (0..clause.len()).filter(|&at| clause[at].meaning == Browser);
    browsers.any(|at| is_bare || is_the_means(&clause[..at], clause[at], &clause[at + 1..]))
}

/// Whether the word adds nothing to "verify in the browser".
pub fn is_part(word: &Word) -> bool {
    // Portuguese "no" is "in the".
    word.is_glue() || matches!(word.meaning, Browser | ByHand) || word.text == "no"
}

fn is_look(word: &Word) -> bool {
    word.meaning == Verify
        || word.meaning == Names(Gate::Test) && lists("test teste testen", &word.text.to_lowercase())
}

fn is_the_means(before: &[Word], browser: Word, after: &[Word]) -> bool {
    let preposition = before.iter().rev().find(|word| word.meaning != Filler);
    let is_located = preposition.is_some_and(|word| matches!(word.meaning, In | With) || word.text == "no");
    let opens_with_look = before.iter().take_while(|word| is_part(word)).any(is_look);
    let follows_look =
        before.iter().rev().take_while(|word| is_part(word)).any(|word| word.meaning == Verify);
    let opens_clause = before.iter().all(|word| is_part(word) || word.text.eq_ignore_ascii_case("open"));
    let precedes_look = after.iter().take_while(|word| is_part(word)).any(is_look);
    let has_postposition = after.first().is_some_and(|word| lists(POSTPOSITIONS, word.text));
    let is_visit = before.first().is_some_and(|word| lists(VISITS, &word.text.to_ascii_lowercase()));
    let is_tool = browser.text.ends_with("-browser");

    is_tool && (before.is_empty() || before.iter().any(is_look))
        || is_located && (opens_with_look || follows_look || is_visit && after.iter().any(is_look))
        || opens_clause && precedes_look && !browser.text.eq_ignore_ascii_case("playwright")
        || has_postposition && after.iter().any(|word| word.meaning == Verify)
}
