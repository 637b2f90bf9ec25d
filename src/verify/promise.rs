//! The completion promise of a prompt loop.

use super::Failure;
use crate::base::text;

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
    let lines: Vec<(usize, &str)> = text::unfenced_lines(message).collect();
    let ends_message =
        |&(offset, line): &(usize, &str)| line.trim() == promise && message[offset..].trim() == promise;
    lines.iter().any(|(_, line)| line.trim() == tagged) || lines.iter().any(ends_message)
}

#[test]
fn only_a_line_of_its_own_counts() {
    for given in ["ok\n<promise>DONE</promise>\r\nbye", "ok\nDONE\n\n"] {
        assert!(is_given(given, "DONE"), "{given}");
    }
    for not in [
        "not <promise>DONE</promise>",
        "```\n<promise>DONE</promise>\n```",
        "DONE\nsoon",
        "```\nDONE",
        "done",
    ] {
        assert!(!is_given(not, "DONE"), "{not}");
    }
}
