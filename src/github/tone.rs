//! Telling thanks from a request, so that a comment which asks for nothing costs no agent call. Pure.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::text::{pattern, words};

const PRAISE: &str = "thanks thank thx ty cheers lgtm sgtm good great nice awesome perfect excellent cool neat love \
    approved approve ship done fixed addressed resolved ok okay merging";
const FILLERS: &str = "you to me it this that is now all a lot so very much many really looks look well work job i and \
    overall one again";

/// Matches the parts of a comment that are ignored: what somebody is thanked for, `@names` and `:emoji:`.
static ASIDES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?<thanks>thanks?(?: \w+){0,3}?) for [^.,;:!?\n]*|@[\w-]+|:[\w+-]+:"));
static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?im)\b(?:please|pls|(?:could|can|would|will) (?:you|we)|should(?:n't)?|must|needs?|let's|nit|instead|missing)\b",
        r"|(?:^|[.!:,;] |[-*] )(?:also |and |but )?(?:add|remove|delete|drop|rename|fix|change|update|move|use|make|handle|",
        r"extract|replace|revert|document|split|avoid|don't|do not|keep)\b"
    ))
});

pub fn is_thanks(comment: &str) -> bool {
    let rest = ASIDES.replace_all(comment, "$thanks").to_lowercase();
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_praise = words(&rest).any(|word| is_in(PRAISE, word)) || words(&rest).next().is_none();
    let is_doubtful = comment.contains(['?', '👎']) || comment.contains(" but ") || is_request(comment);
    is_praise && !is_doubtful && words(&rest).all(|word| is_in(PRAISE, word) || is_in(FILLERS, word))
}

pub fn is_request(comment: &str) -> bool {
    REQUEST.is_match(comment)
}

#[test]
fn only_a_comment_that_asks_for_nothing_is_thanks() {
    for comment in [
        "Thanks!",
        "LGTM 🚀",
        "Looks good to me, thank you for the quick fix @ann",
        "👍",
        "Done.",
        "Nice work :tada:",
    ] {
        assert!(is_thanks(comment), "{comment}");
    }
    for comment in [
        "Thanks, but rename it",
        "Thanks for this but it leaks",
        "Nice. Fix this",
        "Is this ok?",
        "Not good",
        "Good catch",
        "+1",
    ] {
        assert!(!is_thanks(comment), "{comment}");
    }
    assert!(["Please name it.", "Rename the constant", "Nice. Also add a test"].into_iter().all(is_request));
    assert!(!["I'll look at it tomorrow", "/retest"].into_iter().any(is_request));
}
