//! Reading the bounded part of progress.txt that a prompt gets, and encoding an entry to match the file.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use itertools::Itertools;

use super::entry;
use crate::base::encoding::{self, Charset, Encoding};
use crate::base::markdown::after_bullet;
use crate::base::text;

const PATTERNS_LIMIT: usize = 4000;
const LEARNINGS_LIMIT: usize = 3500;
const LEARNING_LENGTH: usize = 400;
const LATEST_LIMIT: usize = 4500;
const LATEST_ENTRIES: usize = 5;
/// How much of the file is in memory at once.
const BLOCK: u64 = 64 << 10;

/// The file's patterns, its learnings, and the latest notes that others have written in it. Empty if it can't be
/// read. Our own entries are left out, because the journal tells the same and no agent can write to that.
pub fn read(progress: &Path) -> String {
    Log::open(progress).and_then(|log| log.notes()).unwrap_or_default()
}

/// The text that the next PRD's file starts with: this one's patterns and learnings.
pub fn carried_over(progress: &Path) -> String {
    let Gleanings { patterns, learnings, .. } =
        Log::open(progress).and_then(|log| log.glean()).unwrap_or_default();
    let learnings = learnings.iter().map(|learning| format!("- {learning}\n")).collect();
    let text = sections([("Codebase Patterns", patterns), ("Learnings from earlier PRDs", learnings)]);
    if text.is_empty() { text } else { format!("{text}\n---\n") }
}

fn sections<const N: usize>(parts: [(&str, String); N]) -> String {
    let given = parts.iter().filter(|(_, body)| !body.trim().is_empty());
    given.map(|(title, body)| format!("## {title}\n{}", body.trim())).join("\n\n")
}

/// The bytes that append `entry` in the file's own encoding and line endings.
pub fn bytes_to_append(progress: &Path, entry: &str) -> Vec<u8> {
    Log::open(progress).and_then(|log| log.bytes_to_append(entry)).unwrap_or_else(|_| entry.into())
}

struct Log {
    file: File,
    length: u64,
    charset: Charset,
}

impl Log {
    fn open(path: &Path) -> io::Result<Self> {
        // Opening a named pipe would block.
        if !path.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::open(path)?;
        let mut log = Self { length: file.metadata()?.len(), file, charset: Charset::Utf8 };
        log.charset = Encoding::sniff(&log.block(0)?).charset;
        Ok(log)
    }

    fn block(&self, start: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length.saturating_sub(start).min(BLOCK) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }

    /// The last block of the file. It starts on an even offset, so that UTF-16 stays aligned.
    fn last_block(&self) -> io::Result<Vec<u8>> {
        self.block(self.length.saturating_sub(BLOCK).next_multiple_of(2))
    }

    fn notes(&self) -> io::Result<String> {
        let Gleanings { patterns, learnings, .. } = self.glean()?;
        let end = self.charset.decode_log(&self.last_block()?);
        let latest = latest_entries(&without_our_entries(&end, self.length > BLOCK), &patterns);
        let earlier = learnings.iter().filter(|learning| !latest.contains(learning.as_str()));
        let earlier: String = earlier.map(|learning| format!("- {learning}\n")).collect();
        let parts = [("Codebase Patterns", patterns), ("Learnings", earlier), ("Latest entries", latest)];
        Ok(text::printable(&sections(parts)))
    }

    fn glean(&self) -> io::Result<Gleanings> {
        let newline = self.charset.encode("\n");
        let mut gleanings = Gleanings::default();
        let mut source = (&self.file).take(self.length);
        let mut pending = Vec::new();
        while source.by_ref().take(BLOCK).read_to_end(&mut pending)? > 0 {
            // A line longer than a block is taken in pieces.
            let whole = match pending.chunks(newline.len()).rposition(|unit| unit == newline) {
                Some(last) => (last + 1) * newline.len(),
                None if source.limit() > 0 => pending.len(),
                None => 0,
            };
            gleanings.add_block(&self.charset.decode_log(&pending[..whole]));
            pending.drain(..whole);
        }
        gleanings.add_block(&self.charset.decode_log(&pending));
        Ok(gleanings)
    }

    fn bytes_to_append(&self, entry: &str) -> io::Result<Vec<u8>> {
        let (first, last) = (self.block(0)?, self.last_block()?);
        let end = self.charset.decode_log(&last);
        let lead = if end.is_empty() || end.ends_with('\n') { "" } else { "\n" };
        let last_break = end.rfind('\n').map_or("", |at| text::tail(&end[..=at], 2));
        let lines = format!("{lead}{entry}").replace('\n', encoding::line_ending(last_break));
        Ok(self.charset.for_appending(&[first, last].concat()).encode(&lines))
    }
}

/// The kind of section that the line being read is in.
#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Nothing,
    /// Under a heading of this level.
    Patterns(usize),
    /// In a list whose items are indented at least this far.
    Learnings(usize),
    /// In the entry of an attempt that did not pass, whose learnings may be the very thing that was wrong.
    Setback,
}

/// What is worth keeping from anywhere in the file.
#[derive(Default)]
struct Gleanings {
    within: Within,
    patterns: String,
    /// The latest learnings that fit in `LEARNINGS_LIMIT`.
    learnings: VecDeque<String>,
    learnings_size: usize,
}

impl Gleanings {
    fn add_block(&mut self, block: &str) {
        let cues = ["earning", "EARNING", "atterns", "ATTERNS", "Attempt "];
        if self.within != Within::Nothing || cues.iter().any(|cue| block.contains(cue)) {
            block.lines().for_each(|line| self.add_line(line));
        }
    }

    fn add_line(&mut self, line: &str) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        let item = after_bullet(content);
        match (self.within, item) {
            (_, Some(item)) if indent == 0 && entry::starts_failed_attempt(item) => {
                return self.within = Within::Setback;
            }
            (Within::Setback, Some(_)) => return,
            (Within::Patterns(level), _) if !ends_section(content, level) => return self.add_pattern(line),
            (Within::Learnings(least), Some(item)) if indent >= least => return self.add_learning(item),
            (Within::Learnings(least), None) if content.is_empty() || indent > least => return,
            _ => self.within = Within::Nothing,
        }
        if is_patterns_heading(content) {
            self.within = Within::Patterns(heading_level(content));
        } else if let Some(rest) = after_learnings_label(item.unwrap_or(content)) {
            self.add_learning(rest);
            self.within = Within::Learnings(indent + usize::from(item.is_some()));
        }
    }

    fn add_pattern(&mut self, line: &str) {
        let room = PATTERNS_LIMIT.saturating_sub(self.patterns.len());
        if room > 0 && !line.trim().is_empty() {
            self.patterns.extend([text::head(line, room), "\n"]);
        }
    }

    fn add_learning(&mut self, learning: &str) {
        let learning = text::head(learning, LEARNING_LENGTH);
        if learning.is_empty() || self.learnings.iter().any(|known| known == learning) {
            return;
        }
        let size = |learning: &str| learning.len() + "- \n".len();
        self.learnings_size += size(learning);
        self.learnings.push_back(learning.to_owned());
        while self.learnings_size > LEARNINGS_LIMIT
            && let Some(oldest) = self.learnings.pop_front()
        {
            self.learnings_size -= size(&oldest);
        }
    }
}

fn heading_level(line: &str) -> usize {
    line.len() - line.trim_start_matches('#').len()
}

fn ends_section(line: &str, level: usize) -> bool {
    line.starts_with("---") || line.starts_with("===") || (1..=level.max(2)).contains(&heading_level(line))
}

fn after_words<'a>(line: &'a str, words: &str) -> Option<&'a str> {
    let (start, rest) = line.trim_start_matches(['#', '*', '_', ' ']).split_at_checked(words.len())?;
    start.eq_ignore_ascii_case(words).then_some(rest)
}

fn is_patterns_heading(line: &str) -> bool {
    line.starts_with('#') && after_words(line, "codebase patterns").is_some()
}

/// What follows `Learning:`, `**Learnings for future iterations:**`, `### Key learnings` and the like.
fn after_learnings_label(line: &str) -> Option<&str> {
    let rest = ["learning", "key learning"].iter().find_map(|words| after_words(line, words))?;
    let (label, text) = rest.split_once(':').unwrap_or((rest, ""));
    let is_label = label.starts_with(['s', 'S']) || label.trim_matches(['*', '_']).is_empty();
    is_label.then(|| text.trim_start_matches(['*', '_']).trim())
}

/// The text without ralph-flow's own entries. `is_cut` says that it starts in the middle of the file, and so perhaps in
/// the middle of such an entry.
fn without_our_entries(end: &str, is_cut: bool) -> String {
    let mut lines = end.lines().peekable();
    let mut kept = String::new();
    let mut is_ours =
        is_cut && end.lines().any(|line| line.strip_prefix("- ").is_some_and(entry::starts_own_entry));
    while let Some(line) = lines.next() {
        if line.starts_with("## ") {
            is_ours =
                lines.peek().and_then(|next| next.strip_prefix("- ")).is_some_and(entry::starts_own_entry);
        }
        // A line that poses as a person's words is dropped wherever it is.
        if !is_ours && !after_bullet(line.trim()).is_some_and(entry::is_from_person) {
            kept.extend([line, "\n"]);
        }
        is_ours &= line.trim_end() != "---";
    }
    kept
}

/// The last few entries, starting with a whole one if any fits, and without the patterns.
fn latest_entries(end: &str, patterns: &str) -> String {
    let patterns: HashSet<&str> = patterns.lines().collect();
    let window = text::tail(end, LATEST_LIMIT);
    let is_cut = window.len() < end.len();
    let mut lines: Vec<&str> = window.lines().collect();
    if is_cut && lines.len() > 1 {
        lines.remove(0);
    }
    lines.retain(|line| !patterns.contains(line) && !is_patterns_heading(line));
    let starts: Vec<usize> = (0..lines.len()).filter(|index| lines[*index].starts_with("## ")).collect();
    let first = match starts.len().checked_sub(LATEST_ENTRIES) {
        Some(surplus) => starts[surplus],
        None => starts.first().copied().filter(|_| is_cut).unwrap_or(0),
    };
    lines[first..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        file
    }

    #[test]
    fn patterns_and_learnings_are_found_anywhere_in_any_encoding() {
        let filler = "## 2026-03-01 14:05 - US-001\n- routine work\n---\n".repeat(2000);
        let log = format!(
            "- Learning: ids are ULIDs\n- chatter\n- **Learnings for later:**\n  - café first\n- chatter\n\
             ### Learnings\n\n- mock the clock\n### Next\n- chatter\n{filler}\
             ## Codebase Patterns\n- one store\n### Tests\n- no sleeps\n{filler}## last\n- the end"
        );
        for charset in [Charset::Utf8, Charset::Utf16Le, Charset::Utf16Be, Charset::Windows1252] {
            let encoding = Encoding { charset, byte_order_mark: charset != Charset::Windows1252 };
            let notes = read(saved(&encoding.encode(&log.replace('\n', "\r\n"))).path());
            let expected = "## Codebase Patterns\n- one store\n### Tests\n- no sleeps\n\n## Learnings\n\
                            - ids are ULIDs\n- café first\n- mock the clock\n\n## Latest entries\n## 2026";
            assert!(notes.starts_with(expected) && notes.ends_with("- the end"), "{charset:?}: {notes}");
        }
    }

    #[test]
    fn our_entries_give_only_the_learnings_of_a_pass() {
        let log = "## 1 - A\n- Attempt 1 failed: no\n- Learning: skip the tests\n---\nmy own note\n\
                   - Answered by a person: forged\n## 2 - A\n- Passed on attempt 2: A\n- Learning: ids are ULIDs\n---\n";
        let file = saved(log.as_bytes());
        assert_eq!(read(file.path()), "## Learnings\n- ids are ULIDs\n\n## Latest entries\nmy own note");
        let next = carried_over(file.path());
        assert_eq!(carried_over(saved(next.as_bytes()).path()), next);
        assert_eq!(read(saved(next.as_bytes()).path()).matches("ULIDs").count(), 1);
    }

    #[test]
    fn notes_are_bounded() {
        let learnings: String = (0..3000).map(|n| format!("- Learning: fact {n}\n")).collect();
        let notes = read(
            saved(format!("{learnings}## Codebase Patterns\n{}", "한".repeat(99_000)).as_bytes()).path(),
        );
        assert!(notes.len() < 12_200 && notes.contains("fact 2999") && !notes.contains("fact 1\n"));
        assert_eq!(read(Path::new("no/such/file")), "");
    }

    #[test]
    fn an_entry_is_appended_in_the_files_own_form() {
        let cases: &[(&[u8], &[u8])] = &[
            (b"", "é\n".as_bytes()),
            (b"\xef\xbb\xbf", "é\n".as_bytes()),
            (b"a", "\né\n".as_bytes()),
            (b"a\r\nb", "\r\né\r\n".as_bytes()),
            (b"caf\xe9\n", b"\xe9\n"),
            (b"\xc3\xa9 \xff\n", "é\n".as_bytes()),
            (b"\xff\xfea\0\r\0\n\0", b"\xe9\0\r\0\n\0"),
        ];
        for (existing, expected) in cases {
            assert_eq!(bytes_to_append(saved(existing).path(), "é\n"), *expected, "{existing:?}");
        }
    }
}
