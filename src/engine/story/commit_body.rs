//! The body of a story's commit message: what its agent said, and the evidence. Nothing here does I/O.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::base::text;
use crate::journal::AttemptReport;
use crate::verify::CriterionStanding;
use crate::verify::proof::Proof;

const WIDTH: usize = 72;
const MOST_ITEMS: usize = 20;

pub fn of(attempt: &AttemptReport) -> String {
    let checks =
        attempt.checks.iter().map(|it| format!("`{}` {}", text::one_line(&it.command, 200), it.outcome()));
    let reviewed =
        attempt.criteria.iter().filter(|it| it.review.is_some() && it.standing == CriterionStanding::Met);
    let proof = (attempt.proof == Proof::Tested).then(|| "The tests notice this change".to_owned());
    let evidence = checks
        .chain(reviewed.map(|it| match &it.test {
            Some(test) => format!("Reviewed, and guarded by {test}: {}", it.text),
            None => format!("Reviewed: {}", it.text),
        }))
        .chain(proof)
        .collect();
    let summary = Vec::from_iter(Some(attempt.summary.clone()).filter(|summary| !summary.is_empty()));
    let sections = [
        ("The agent says", &summary),
        ("It assumed", &attempt.assumptions),
        ("Evidence", &evidence),
        ("Unchecked", &attempt.unchecked),
        ("The reviewer's concerns", &attempt.concerns),
    ];
    let section = |(title, items): &(&str, &Vec<String>)| {
        let mut lines: Vec<String> = items.iter().take(MOST_ITEMS).map(|text| item(text)).collect();
        lines.extend((items.len() > MOST_ITEMS).then(|| format!("- and {} more", items.len() - MOST_ITEMS)));
        format!("{title}:\n{}\n", lines.join("\n"))
    };
    sections.iter().filter(|(_, items)| !items.is_empty()).map(section).join("\n")
}

/// Formats a text as a list item. No line starts with the text itself, so it can't act as a git trailer. Phrases that
/// would skip CI, close an issue or announce a breaking change are defused.
fn item(raw: &str) -> String {
    static DIRECTIVE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let closing =
            r"\b(?:clos|fix|resolv|implement)\w*:?\s+(?<issue>\S*#\d+|GH-\d+|https?://\S+/issues/\d+)";
        Regex::new(&format!(r"(?i){closing}|\[(?<skip>(?:skip|no)[ -]\w+|\w+[ -]skip)\]|BREAKING[ -]CHANGE"))
            .ok()
    });
    let defuse = |found: &regex::Captures| match (found.name("issue"), found.name("skip")) {
        (Some(issue), _) => found[0].replace(issue.as_str(), &format!("({})", issue.as_str())),
        (_, Some(skip)) => format!("({})", skip.as_str()),
        _ => found[0].to_lowercase(),
    };
    let line = text::one_line(raw, 1000);
    let line =
        DIRECTIVE.as_ref().map_or(line.as_str().into(), |directive| directive.replace_all(&line, defuse));
    let options = textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&line, options.initial_indent("- ").subsequent_indent("  "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_words_give_no_orders() {
        assert_eq!(
            item("Fixes #12 [skip ci]. BREAKING CHANGE: no"),
            "- Fixes (#12) (skip ci). breaking change: no"
        );
        let wrapped = item(&format!("{}\nSigned-off-by: a", "word ".repeat(14)));
        assert!(wrapped.ends_with("\n  Signed-off-by: a") && wrapped.lines().all(|line| line.len() <= WIDTH));
    }
}
