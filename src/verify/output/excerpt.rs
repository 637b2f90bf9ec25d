//! Picking the lines of a failed check that explain the failure.

use crate::base::text;

const LONGEST_LINE: usize = 400;
const LINES_BEFORE: usize = 2;
const LINES_AFTER: usize = 14;
const GAP: &str = "[…]\n";

/// Lower-case signs of a line that reports a failure.
const FAILURES: &[&str] = &[
    "error",
    "fail",
    "panic",
    "assert",
    "exception",
    "traceback",
    "expected",
    "not ok",
    "fatal",
    "undefined",
    "✗",
    "✕",
    "✖",
    "×",
    "●",
];
/// How lines start or end that report progress, even if a test's name has "error" in it.
const PROGRESS_STARTS: &[&str] = &[
    "✓",
    "✔",
    "√",
    "ok ",
    "pass ",
    "--- pass",
    "=== run",
    "compiling ",
    "checking ",
    "download",
    "# subtest",
];
const PROGRESS_ENDS: &[&str] = &["... ok", "... ignored", " passed"];

/// The failures with their context, and the last lines, in at most `limit` bytes.
pub fn failing_part(output: &str, limit: usize) -> String {
    let lines: Vec<&str> = output.trim_end().lines().collect();
    let longest = LONGEST_LINE.min(limit / 2);
    let mut excerpt = Excerpt { lines: &lines, kept: vec![false; lines.len()], longest, used: GAP.len() };
    if output.len() <= limit && lines.iter().all(|line| line.len() <= LONGEST_LINE) {
        return output.trim_end().to_owned();
    }
    let from_the_end = || (0..lines.len()).rev();
    excerpt.keep(from_the_end().take(1), limit);
    excerpt.keep(from_the_end(), limit / 4);
    // Earlier failures are kept first, since later ones often follow from them.
    for at in (0..lines.len()).filter(|&at| is_failure(lines[at])) {
        let around =
            (at..lines.len().min(at + LINES_AFTER)).chain((at.saturating_sub(LINES_BEFORE)..at).rev());
        if !excerpt.keep(around.filter(|&at| !is_progress(&lowered(lines[at]))), limit) {
            break;
        }
    }
    excerpt.keep(from_the_end(), limit);
    text::tail(excerpt.render().trim_end(), limit).to_owned()
}

/// The last lines, after any earlier warnings. Each of the two gets at most `limit` bytes.
pub fn passing_part(output: &str, limit: usize) -> String {
    let output = output.trim_end();
    let end = text::tail(output, limit);
    let earlier = super::warnings(&output[..output.len() - end.len()]);
    let earlier: String =
        earlier.take(10).map(|line| format!("{}\n", text::head(line, limit / 10 - 1))).collect();
    if earlier.is_empty() { end.to_owned() } else { format!("{earlier}{GAP}{end}") }
}

/// The few lines to show a person: the first that report a failure, or else the last.
pub fn headlines(output: &str, count: usize) -> Vec<&str> {
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let failures: Vec<&str> = lines.iter().copied().filter(|line| is_failure(line)).take(count).collect();
    if lines.len() > count && !failures.is_empty() {
        failures
    } else {
        lines[lines.len().saturating_sub(count)..].to_vec()
    }
}

/// Splits a long output a little before its first failure, or else before its last lines.
pub fn split_at_failure(output: &str) -> (&str, &str) {
    let lines: Vec<&str> = output.split_inclusive('\n').collect();
    let failure = lines.iter().position(|line| is_failure(line)).map(|at| at.saturating_sub(LINES_BEFORE));
    let hidden = failure.unwrap_or(lines.len()).min(lines.len().saturating_sub(LINES_AFTER));
    output.split_at(if hidden > LINES_BEFORE {
        lines[..hidden].iter().map(|line| line.len()).sum()
    } else {
        0
    })
}

fn lowered(line: &str) -> String {
    text::head(line.trim(), LONGEST_LINE).to_ascii_lowercase()
}

fn is_progress(line: &str) -> bool {
    PROGRESS_STARTS.iter().any(|start| line.starts_with(start))
        || !line.contains(" failed")
            && (PROGRESS_ENDS.iter().any(|end| line.ends_with(end)) || line.contains(" passed  "))
}

fn is_failure(line: &str) -> bool {
    let line = lowered(line);
    let is_side_note = line.starts_with("warn") || line.contains(" 0 failed") || line.contains(" passed [");
    (line.starts_with("e   ") || FAILURES.iter().any(|sign| line.contains(sign)))
        && !is_progress(&line)
        && !is_side_note
}

struct Excerpt<'a> {
    lines: &'a [&'a str],
    kept: Vec<bool>,
    longest: usize,
    used: usize,
}

impl Excerpt<'_> {
    /// Keeps lines while the whole fits in `budget`, and says whether all did.
    fn keep(&mut self, wanted: impl Iterator<Item = usize>, budget: usize) -> bool {
        for at in wanted {
            if self.kept[at] {
                continue;
            }
            let is_joined = at > 0 && self.kept[at - 1] || self.kept.get(at + 1) != Some(&false);
            let cost = self.shown(at).len() + if is_joined { 0 } else { GAP.len() };
            if self.used + cost > budget && self.kept.last() == Some(&true) {
                return false;
            }
            self.used += cost;
            self.kept[at] = true;
        }
        true
    }

    fn shown(&self, at: usize) -> String {
        match self.lines[at] {
            line if line.len() <= self.longest => format!("{line}\n"),
            line => {
                format!("{}…{}\n", text::head(line, self.longest * 3 / 4), text::tail(line, self.longest / 4))
            }
        }
    }

    fn render(&self) -> String {
        let part = |at: usize| match self.kept[at] {
            true => Some(self.shown(at)),
            false => (at == 0 || self.kept[at - 1]).then(|| GAP.to_owned()),
        };
        (0..self.lines.len()).filter_map(part).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buried_failure_and_the_summary_are_both_kept() {
        let noise = "test handles_error ... ok\n".repeat(500);
        let output = format!(
            "{noise}thread 'a' panicked at a.rs:3\n  left: 1\n right: 2\n{noise}1 of 1001 went wrong\n"
        );
        let part = failing_part(&output, 600);
        assert!(part.contains("panicked at a.rs:3\n  left: 1\n right: 2\n[…]"), "{part}");
        assert!(part.ends_with("1 of 1001 went wrong"));
    }

    #[test]
    fn short_output_is_kept_whole() {
        assert_eq!(failing_part("a\n\nb\n", 100), "a\n\nb");
    }

    #[test]
    fn the_limit_always_holds() {
        let output = format!("error: {}\n", "한".repeat(900)).repeat(20) + "end";
        for limit in [0, 1, 7, 50, 999, 5000] {
            let part = failing_part(&output, limit);
            assert!(part.len() <= limit && (limit < 7 || part.ends_with("end")), "{limit}: {part}");
        }
    }
}
