//! Making other people's text safe to print and short enough to use.
//!
//! Half a secret would no longer be recognised, so the functions that shorten text for display mask it
//! first. [`head`], [`tail`] and those named `unmasked` do not.

use std::time::Duration;

use itertools::Itertools;

use super::secrets;

/// Drops escape sequences and control characters, keeping newlines and tabs.
pub fn printable(text: &str) -> String {
    // Direction overrides can make a line read as something else.
    let is_override = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_hidden = |c: char| c.is_control() && c != '\t' || is_override(c);
    let mut clean = String::with_capacity(text.len());
    // The text is cleaned a line at a time, so that a sequence that never ends can't swallow the lines after it.
    for line in text.split_inclusive('\n') {
        clean.extend(anstream::adapter::strip_str(line).flat_map(|piece| piece.split(is_hidden)));
        clean.extend(line.ends_with('\n').then_some('\n'));
    }
    clean
}

/// The text as it may be shown or stored: printable, and with secrets masked.
pub fn safe(text: &str) -> String {
    secrets::mask(&printable(text)).into_owned()
}

/// The runs of letters, digits and underscores.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The text on one [`safe`] line, cut to `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    on_one_line(&safe(text), limit)
}

/// Like [`one_line`], for a name that must be the same whatever is in the environment.
pub fn unmasked_one_line(text: &str, limit: usize) -> String {
    on_one_line(&printable(text), limit)
}

fn on_one_line(text: &str, limit: usize) -> String {
    let line = text.split_whitespace().join(" ");
    match line.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// At most the first `limit` bytes.
pub fn head(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// At most the last `limit` bytes.
pub fn tail(text: &str, limit: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..]
}

/// At most the first `limit` bytes of the [`safe`] text.
pub fn safe_head(text: &str, limit: usize) -> String {
    head(&safe(text), limit).to_owned()
}

/// At most the last `limit` bytes of the [`safe`] text.
pub fn safe_tail(text: &str, limit: usize) -> String {
    tail(&safe(text), limit).to_owned()
}

/// The text with secrets masked, or its two ends with a note of what was left out between them.
pub fn abridged(text: &str, limit: usize) -> String {
    unmasked_abridged(&secrets::mask(text), limit)
}

/// Like [`abridged`], for the user's own text on its way into a file of theirs.
pub fn unmasked_abridged(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let (start, end) = (head(text, limit / 2), tail(text, limit / 2));
    let missing = text.len() - start.len() - end.len();
    format!("{start}\n[… {missing} bytes left out …]\n{end}")
}

/// Whether this is the line that stands for text which was left out.
pub fn is_gap(line: &str) -> bool {
    line.starts_with("[… ") && line.ends_with(" left out …]")
}

/// Lists up to `limit` items and counts the rest, as in `a, b, c and 4 more`.
pub fn listed<S: AsRef<str>>(items: &[S], limit: usize) -> String {
    let shown: Vec<&str> = items.iter().take(limit).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Compiles a regular expression that is written in the source, and so is known to be valid.
pub fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}

/// Like [`pattern`], but without Unicode classes, so it takes far less time and memory to compile.
pub fn ascii_pattern(source: &str) -> regex::bytes::Regex {
    regex::bytes::RegexBuilder::new(source).unicode(false).build().expect("the pattern is valid")
}

/// A count with its noun, as in `1 story` and `2 stories`.
pub fn counted(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u']))) {
        (1, _) => format!("1 {noun}"),
        _ if noun == "criterion" => format!("{count} criteria"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        (_, None) => format!("{count} {noun}s"),
    }
}

/// A duration for people to read, as in `0.4s`, `3m 20s` and `2h 05m`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Like [`duration`], for a time that was stored as a number, and so may be any number.
pub fn seconds(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// A number with separators, as in `12,345`.
pub fn thousands(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Lower-case words joined by hyphens, fit for a file or branch name. May be empty.
pub fn slug(text: &str) -> String {
    let lower = text.to_lowercase();
    let mut words = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    head(&words.join("-"), 48).trim_end_matches('-').to_owned()
}

/// A short name for any bytes. The hash is FNV-1a, because stored names must not change between releases.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", bytes.as_ref().iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = if word.len() > 5 { 2 } else { 1 };
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The text in a code fence that nothing inside it can close.
pub fn fenced(text: &str, language: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_controls_are_dropped() {
        assert_eq!(printable("a\x1b[31mb\x1b]0;title\x07c\r\n\u{9b}d\u{202e}"), "abc\nd");
    }

    #[test]
    fn an_escape_that_never_ends_costs_only_its_line() {
        assert_eq!(printable("a\x1b]0;title\nFAILED\x1bP\n\x1b(B한\t글"), "a\nFAILED\n한\t글");
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!((head("한글", 4), tail("한글", 4)), ("한", "글"));
        assert_eq!(one_line("한글\n글자", 3), "한글 …");
    }

    #[test]
    fn plurals_follow_english() {
        assert_eq!(
            [counted(1, "story"), counted(2, "story"), counted(2, "key")],
            ["1 story", "2 stories", "2 keys"]
        );
    }

    #[test]
    fn a_damaged_time_counts_as_none() {
        assert_eq!([-1.0, f64::NAN, 1e300, 75.0].map(seconds), ["0.0s", "0.0s", "0.0s", "1m 15s"]);
    }

    #[test]
    fn a_fence_is_longer_than_any_inside_it() {
        assert_eq!(fenced("```", ""), "````\n```\n````");
    }
}
