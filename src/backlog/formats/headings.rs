//! What a heading in a Markdown plan says of the section under it.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::markdown::plain_label;
use crate::base::text::pattern;

const CHECKS: &[&str] =
    &["verif", "validat", "criteria", "acceptance", "testing", "test plan", "done", "success", "self-review"];
const WORK: &[&str] =
    &["implement", "step", "change", "approach", "task", "todo", "to do", "to-do", "progress", "phase"];
const ASIDE: &[&str] =
    &["context", "background", "summary", "overview", "goal", "note", "reference", "risk", "handoff", "why"];

/// Matches `Task 3: Title`, `Step 2.1 - Title`, `Phase B: Title`, `US-004: Title` and `4. Title`.
static TITLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:\x1b\[[0-9;]*m|[^\pL\pN])*(?:(?i:(?<task>task|(?:user )?story)|(?<step>step)|(?<phase>phase))",
        r"(?:\s*#?(?<id>[A-Z]?-?[0-9]+(?:\.[0-9]+)*[a-zA-Z]?)|\s+(?<letter>[A-Z]))\b",
        r"|(?<story>US-[0-9]+[a-z]?)\b|[0-9]+[.)]\s)[\s*\]:：.)–—-]*(?<words>.*)$"
    ))
});

/// Splits a heading into its leading box, with the space after it, and the rest. The first is empty if there is no box.
pub fn split_box(heading: &str) -> (&str, &str) {
    let has_box = ["[ ] ", "[x] ", "[X] "].iter().any(|it| heading.starts_with(it));
    heading.split_at(if has_box { "[ ] ".len() } else { 0 })
}

/// What a heading calls its piece of work.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Unit {
    Task,
    Step,
    Phase,
    Numbered,
}

/// A heading that names a piece of work.
pub struct Title<'a> {
    pub unit: Unit,
    pub id: &'a str,
    pub words: &'a str,
}

impl<'a> Title<'a> {
    pub fn of(heading: &'a str) -> Option<Self> {
        let (_, heading) = split_box(heading);
        let found = TITLE.captures(heading)?;
        let part = |name: &str| found.name(name).map(|part| part.as_str());
        let units =
            [("task", Unit::Task), ("story", Unit::Task), ("step", Unit::Step), ("phase", Unit::Phase)];

        let words = part("words").map(|it| it.trim_matches([' ', '*'])).filter(|it| !it.is_empty());
        Some(Self {
            unit: units.into_iter().find(|(name, _)| part(name).is_some()).map_or(Unit::Numbered, |it| it.1),
            id: ["id", "letter", "story"].into_iter().find_map(part).unwrap_or_default(),
            words: words.unwrap_or(heading),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum HeadingRole {
    Work,
    Checks,
    /// The boxes under a "Checklist" heading may be checks, or the work itself.
    Checklist,
    Aside,
    Other,
}

impl HeadingRole {
    pub fn of(heading: &str) -> Self {
        let label = plain_label(heading);
        let has = |words: &[&str]| words.iter().any(|word| label.contains(word));
        // "Verification steps" are checks, while "Implementation and testing" is work.
        if CHECKS.iter().any(|word| label.starts_with(word)) {
            Self::Checks
        } else if has(WORK) {
            Self::Work
        } else if has(CHECKS) {
            Self::Checks
        } else if has(&["checklist"]) {
            Self::Checklist
        } else if has(ASIDE) {
            Self::Aside
        } else {
            Self::Other
        }
    }
}
