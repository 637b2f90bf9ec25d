//! Telling whether a task of a Markdown plan is for a person. "Manual smoke test" is, and "Write the user manual" is
//! not.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::markdown::Line;
use crate::base::text::pattern;

static TITLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^|[(\[]|[:—–-] )HITL(?:$|[:)\],]| [—–-])|(?i)\buser manual verification\b",
        // A tag: `(manual)`, `[human step]`, `Manual: deploy it`, `Deploy it - by hand`.
        r"|[(\[] *(?:manual(?:ly)?|human|by hand|(?:for|needs|requires) an? (?:person|human))(?:(?:[,;]| [-—–]| (?:step|task|only|verification|test|check|qa|review))[^)\]]{0,40})?[)\]]",
        r"|(?:^|[:—–] |- )(?:manual(?:ly)?|human|for an? (?:person|human))(?: (?:step|task|only))?(?: ?[:—–]| -|$)",
        // A check that a person makes.
        r"|(?:^|[:—–] |- |^(?:final|perform|run|do|do a|run a) )(?:manual|human) (?:[\w/-]+ ){0,2}",
        r"(?:verification|validation|test(?:s|ing)?|qa|checks?|review|approval|sign-off|pass|walk-?through",
        r"|steps?|tasks?|deploy(?:ment)?|release|set-?up)(?:$| ?[^\w ]| (?:of|in|on|to|for|with|and|by|against|via|checklist|steps)\b)",
        r"|(?:^|[:—–] |- )manually (?:verify|test|check|confirm|review|validate|inspect)\b",
        r"|^(?:task:? )?(?:verify|test|check|confirm|review|validate)\b.{0,120}\b(?:manually|by hand)\.?$"
    ))
});
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)^(?:type|mode|owner|who|assignee|executor): *(?:manual|human|hitl|a person)\b",
        r"|^(?:note: )?this (?:task |step )?(?:is (?:an? )?(?:manual\b|for an? (?:person|human))",
        r"|(?:needs|requires|must be done by) an? (?:person|human)\b|must be done (?:manually|by hand))",
        r"|^manual (?:task|step)(?:$|[.:,]| [—–-])"
    ))
});

fn without_emphasis(text: &str) -> String {
    text.replace(['*', '_', '`'], "")
}

pub fn is_in_title(title: &str) -> bool {
    TITLE.is_match(&without_emphasis(title))
}

/// Whether a line of a task's text says that the whole task is for a person.
pub fn is_stated(line: &Line) -> bool {
    !line.is_code() && line.checkbox().is_none() && STATEMENT.is_match(&without_emphasis(line.words()))
}

#[test]
fn only_a_task_that_says_so_is_for_a_person() {
    for title in [
        "Task: Conductor - User Manual Verification 'Phase 1' (Protocol in workflow.md)",
        "Manual smoke test",
        "Manual QA of the form",
        "**Manual:** deploy it",
        "Rotate the key (manual)",
        "Sign the contract [for a person]",
        "Task: Manually verify the email",
        "Test the printer by hand",
        "Pick a logo (HITL)",
        "Manual deploy to production",
        "Manual steps (for a person)",
    ] {
        assert!(is_in_title(title), "{title}");
    }
    for title in [
        "Write the user manual",
        "Add a manual refresh button",
        "Manual review queue for refunds",
        "Manual entry form",
        "Add a HITL approval gate",
        "Automate the manual tests",
        "Let admins add users manually",
        "Show dates (human-readable)",
    ] {
        assert!(!is_in_title(title), "{title}");
    }
}
