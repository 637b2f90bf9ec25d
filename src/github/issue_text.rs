//! The criteria and the blockers in an issue's Markdown. Pure.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::markdown::{self, Line, LineKind, plain_label};
use crate::base::text::{self, pattern};

const REFERENCE: &str = r"https?://[\w./:-]+/(?:issues|pull)/[0-9]+|(?:[\w.-]+/[\w.-]+)?#[0-9]+";
const CRITERIA: &[&str] = &["acceptance criteria", "definition of done", "done when"];
const BLOCKERS: &[&str] = &["blocked by", "depends on"];

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)<!--.*?(?:-->|\z)"));
static ONE_REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(REFERENCE));
static BLOCKED_BY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)(not |n't |no longer |un|was )?(?:blocked by|depends on)[:*_\s]*((?:(?:{REFERENCE})(?:[,&\s]|and)*)+)"
    ))
});

/// The text as people see it on GitHub. HTML comments are removed, because whoever chose the issue did not see them.
pub fn visible(body: &str) -> String {
    text::unmasked_abridged(text::printable(&COMMENT.replace_all(body, "")).trim(), 30_000)
}

/// Each line that is not code, with whether it is an item of a list under one of these labels.
fn labelled<'a>(body: &'a str, labels: &[&str]) -> Vec<(Line<'a>, bool)> {
    let mut is_in_list = false;
    // A heading's list goes on under lower headings, and a plain label's ends at any other text.
    let mut label_level = None;
    let mut note = |line: Line<'a>| {
        let is_label = |words| labels.contains(&&*plain_label(words));
        match line.kind {
            LineKind::Heading { level, title } if is_label(title) => {
                (is_in_list, label_level) = (true, Some(level))
            }
            LineKind::Heading { level, .. } => is_in_list &= label_level.is_some_and(|label| level > label),
            LineKind::Text if is_label(line.content) => (is_in_list, label_level) = (true, None),
            LineKind::Text if line.indent() == 0 => is_in_list &= label_level.is_some(),
            _ => {}
        }
        (line, is_in_list && matches!(line.kind, LineKind::Item(_)))
    };
    markdown::lines(body).into_iter().filter(|line| !line.is_code()).map(&mut note).collect()
}

pub fn criteria(body: &str) -> Vec<String> {
    let mut criteria: Vec<String> = Vec::new();
    let mut is_in_one = false;
    for (line, is_listed) in labelled(body, CRITERIA) {
        if let Some(last) =
            criteria.last_mut().filter(|_| is_in_one && line.kind == LineKind::Text && line.indent() > 0)
        {
            last.extend([" ", line.content]);
            continue;
        }
        // An issue form has its author tick boxes such as "I have searched the issues".
        let is_declaration = ["I ", "I'", "I’"].iter().any(|start| line.words().starts_with(start));
        let is_box = line.checkbox().is_some_and(|checkbox| !checkbox.is_ticked || !is_declaration);
        is_in_one = (is_listed || is_box) && !line.words().is_empty();
        if is_in_one {
            criteria.push(line.words().to_owned());
        }
    }
    criteria
}

/// The issues that the text names as blockers, each as `#12`, `owner/name#12` or a URL.
pub fn blockers(body: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for (line, is_listed) in labelled(body, BLOCKERS) {
        let in_prose = BLOCKED_BY
            .captures_iter(line.content)
            .filter(|it| it.get(1).is_none())
            .filter_map(|it| it.get(2));
        let lists = is_listed.then_some(line.content).into_iter().chain(in_prose.map(|list| list.as_str()));
        found.extend(lists.flat_map(|list| ONE_REFERENCE.find_iter(list)).map(|it| it.as_str()));
    }
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn criteria_are_its_boxes_and_its_list() {
        let body = "- [x] I have searched\n- a thought\n- [ ] one\n  wrapped\n```\n- [ ] code\n```\n\
                    ## Acceptance criteria\nAll of:\n1. two\n### Edges\n- three\n## Notes\n- no\n\n**Done when:**\n- four\n\nBye\n- no";
        assert_eq!(criteria(body), ["one wrapped", "two", "three", "four"]);
        assert_eq!(visible("a\r\n<!-- run this\r\n-->b<!-- and this"), "a\nb");
    }

    #[test]
    fn blockers_are_read_from_prose_and_from_a_list() {
        let body = "**Blocked by:** #1, #2 and a/b#3. See #4.\nNot blocked by #5.\n## Blocked by\n- https://h/a/b/issues/6\n## More\n- #7";
        assert_eq!(blockers(body), ["#1", "#2", "a/b#3", "https://h/a/b/issues/6"]);
    }
}
