//! Telling a source file's code from its strings and comments, without a parser.

use super::folder::matches;
use super::paths::extension;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Python,
    JavaScript,
    TypeScript,
    Rust,
    Go,
    /// This includes Elixir, which looks much the same.
    Ruby,
    /// The languages that write `if (a) { b; }`.
    LikeC,
    Shell,
}

use Language::*;

const EXTENSIONS: &[(Language, &str)] = &[
    (Python, "py"),
    (JavaScript, "js jsx mjs cjs vue svelte"),
    (TypeScript, "ts tsx mts cts"),
    (Rust, "rs"),
    (Go, "go"),
    (Ruby, "rb ex exs"),
    (LikeC, "java kt scala cs swift dart php c cc cpp h hpp zig sol"),
    (Shell, "sh bash zsh bats"),
];

/// What stands for each byte inside a string.
pub const IN_STRING: char = '_';

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        EXTENSIONS.iter().find(|(_, known)| matches(known, extension(path))).map(|(language, _)| *language)
    }

    /// The text with its comments blanked and its strings filled with [`IN_STRING`]. No byte changes its place.
    pub fn masked(self, text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        let fill = |masked: &mut String, part: &str, filler: char| {
            masked.extend(part.bytes().map(|byte| if byte == b'\n' { '\n' } else { filler }));
        };
        while let Some(first) = text[masked.len()..].chars().next() {
            let (before, rest) = text.split_at(masked.len());
            if let Some(length) = self.comment(before, rest) {
                fill(&mut masked, &rest[..length], ' ');
            } else if let Some((open, length)) = self.string(rest) {
                masked.push_str(&rest[..open]);
                fill(&mut masked, &rest[open..length - 1], IN_STRING);
                masked.push_str(&rest[length - 1..length]);
            } else {
                masked.push(first);
            }
        }
        masked
    }

    /// The text less the comments that follow code on a line. One on a line of its own stays, as it may be a directive.
    pub fn without_remarks(self, text: &str) -> String {
        let masked = self.masked(text);
        let lengths = masked.lines().map(|line| line.trim_end().len());
        let lines = text.lines().zip(lengths);
        lines.flat_map(|(line, code)| [line.get(..code).filter(|_| code > 0).unwrap_or(line), "\n"]).collect()
    }

    /// The length of the comment that `rest` starts with.
    fn comment(self, before: &str, rest: &str) -> Option<usize> {
        let line_end = || rest.find('\n').unwrap_or(rest.len());
        match self {
            Python | Ruby => rest.starts_with('#').then(line_end),
            Shell => {
                (rest.starts_with('#') && !before.ends_with(|c: char| !c.is_whitespace())).then(line_end)
            }
            _ if rest.starts_with("/*") => Some(rest[2..].find("*/").map_or(rest.len(), |end| end + 4)),
            // After a backslash or a colon, `//` is more likely part of a pattern or a URL.
            _ => (rest.starts_with("//") && !before.ends_with(['\\', ':'])).then(line_end),
        }
    }

    /// The lengths of the opening quote and of the whole string that `rest` starts with.
    fn string(self, rest: &str) -> Option<(usize, usize)> {
        let (open, close, has_escapes) = match (self, rest.as_bytes()) {
            (Rust, [b'r', b'#', b'"', ..]) => (3, "\"#", false),
            (Rust, [b'\'', b'\\', ..] | [b'\'', _, b'\'', ..]) => (1, "'", true),
            // Any other quote begins a lifetime.
            (Rust, [b'\'', ..]) => return None,
            (Python | Ruby | LikeC, [b'"', b'"', b'"', ..]) => (3, "\"\"\"", true),
            (Python, [b'\'', b'\'', b'\'', ..]) => (3, "'''", true),
            (JavaScript | TypeScript | Go, [b'`', ..]) => (1, "`", self != Go),
            (_, [b'"', ..]) => (1, "\"", true),
            (_, [b'\'', ..]) => (1, "'", self != Shell),
            _ => return None,
        };
        let spans_lines = open > 1 || close == "`" || matches!(self, Rust | Shell);
        let bytes = rest.as_bytes();
        let mut at = open;
        while at < bytes.len() && (spans_lines || bytes[at] != b'\n') {
            if bytes[at..].starts_with(close.as_bytes()) {
                return Some((open, at + close.len()));
            }
            at += if has_escapes && bytes[at] == b'\\' { 2 } else { 1 };
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn strings_and_comments_are_masked() {
        for (language, text, masked) in [
            (Python, "a // 2  # it's\n'''b\n#''' + \"é\"", "a // 2        \n'''_\n___' + \"__\""),
            (Rust, "fn a<'b>(c: &'b u8) { '\"'; } // d", "fn a<'b>(c: &'b u8) { '_'; }     "),
            (JavaScript, "a.#b /* c\n */ `d\n${e}` it's", "a.#b     \n    `_\n____` it's"),
            (Shell, "echo $# 'a\\' # b", "echo $# '__'    "),
        ] {
            assert_eq!(language.masked(text), masked);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_text_keeps_its_length(text in "(\"\"\"|r#|//|/\\*|\\*/|é|\r\n|[\"'`#\\\\\n a]){0,16}") {
            for (language, _) in EXTENSIONS {
                prop_assert_eq!(language.masked(&text).len(), text.len());

            }
        }
    }
}
