//! The completion promise of a prompt loop.

use super::Failure;
use crate::base::markdown::{self, Line, LineKind};

/// The failure of a message that does not give the promise.
pub fn missing(message: &str, promise: &str) -> Option<Failure> {
    let detail = "The task is not finished until the whole of it is done and the promise says so.";
    (!is_given(message, promise)).then(|| {
        Failure::new(format!("the promise {promise} was not given"), detail, "carry on with the task")
    })
}

/// Whether the message gives the promise, as opposed to mentioning or quoting it.
fn is_given(message: &str, promise: &str) -> bool {
    let tagged = format!("<promise>{promise}</promise>");
    let mut lines = markdown::lines(message);
    lines.retain(|line| line.kind != LineKind::Blank);
    let is_own = |line: &&Line| !line.is_code() && !line.text.trim_start().starts_with('>');
    // Models decorate their last line, with bold, with backticks or as a heading.
    let is_decorated_promise = |line: &Line| {
        let words = if let LineKind::Heading { title, .. } = line.kind { title } else { line.words() };
        let is_decoration = |around: &str| around.chars().all(|c| c.is_whitespace() || "*_`.!".contains(c));
        [&*tagged, promise]
            .iter()
            .filter_map(|form| words.split_once(form))
            .any(|(a, b)| is_decoration(a) && is_decoration(b))
    };
    // The tags may have lines of their own, and then the lines from one to the other count as one.
    let is_whole = |some: &[Line]| {
        some.iter().all(|line| is_own(&line))
            && some.iter().map(|line| line.content).collect::<String>() == tagged
    };
    (1..=3).any(|count| lines.windows(count).any(is_whole))
        || lines.last().filter(is_own).is_some_and(is_decorated_promise)
}

#[test]
fn only_a_line_of_its_own_counts() {
    for given in [
        "ok\n<promise>DONE</promise>\r\nbye",
        "ok\nDONE\n\n",
        "ok\n<promise>\n  DONE\n\n</promise>\nbye",
        "<promise>DONE\n</promise>",
        "ok\n\n**<promise>DONE</promise>**",
        "`<promise>DONE</promise>`.",
        "## DONE\n\n---",
    ] {
        assert!(is_given(given, "DONE"), "{given}");
    }
    for not in [
        "not <promise>DONE</promise>",
        "```\n<promise>DONE</promise>\n```",
        "DONE\nsoon",
        "<promise>\nNOT\nDONE\n</promise>",
        "```\n<promise>\nDONE\n</promise>\n```",
        "```\nDONE",
        "done",
        "> <promise>DONE</promise>",
        "`<promise>DONE</promise>`\nis what I will say",
        "**NOT DONE**",
    ] {
        assert!(!is_given(not, "DONE"), "{not}");
    }
}
