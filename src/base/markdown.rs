//! The one reader of Markdown: its lines, each with its byte offset and what it is.
//!
//! A CommonMark parser finds the code, comments and headings. Lists are read from each line's start instead,
//! because people indent them in ways that CommonMark would take for code or prose, and an item would be lost.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

const TICKS: &[&str] = &["x", "X", "✓", "✔", "✔️", "✅", "☑", "√"];

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub offset: usize,
    /// The line without white space at its end.
    pub text: &'a str,
    /// The text without its indent or any `>` marks of a quotation.
    pub content: &'a str,
    pub kind: LineKind<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind<'a> {
    /// An empty line, or a horizontal rule.
    Blank,
    /// In a code fence or an HTML comment, where nothing is structure.
    Code,
    Heading {
        level: usize,
        title: &'a str,
    },
    /// A list item, with what follows its bullet or number.
    Item(&'a str),
    Text,
}

#[derive(Clone, Debug)]
pub struct Checkbox<'a> {
    /// The byte range of the box, including its brackets.
    pub span: Range<usize>,
    /// This is false for a box that marks work as only started, such as `[-]`.
    pub is_ticked: bool,
    pub text: &'a str,
}

pub fn lines(markdown: &str) -> Vec<Line<'_>> {
    let mut lines = split(markdown);
    // The parser gets no indents, so a fence in a list holds even if the code in it is not indented.
    let mut flat = String::with_capacity(markdown.len());
    let mut starts = Vec::with_capacity(lines.len());
    let inner = inner_fences(&lines);
    for (place, line) in lines.iter().enumerate() {
        starts.push(flat.len());
        let content = if inner.binary_search(&place).is_ok() { "code" } else { line.content };
        flat.extend([&*plain_spaces(content), "\n"]);
    }
    let line_at = |offset: usize| starts.partition_point(|start| *start <= offset).saturating_sub(1);
    for (event, span) in Parser::new(&flat).into_offset_iter() {
        let Event::Start(tag) = event else { continue };
        let source = flat[span.clone()].trim_end();
        let covered = || line_at(span.start)..=line_at(span.start + source.len());
        let is_code = match tag {
            Tag::CodeBlock(CodeBlockKind::Fenced(_)) => true,
            Tag::HtmlBlock => source.starts_with("<!--"),
            Tag::Heading { level, .. } => {
                mark_heading(&mut lines[covered()], level as usize);
                false
            }
            _ => false,
        };
        if is_code {
            lines[covered()].iter_mut().for_each(|line| line.kind = LineKind::Code);
        }
    }
    lines
}

/// The indexes of the fence lines that stand inside another fence of the same length. CommonMark would end the outer
/// block there, but models nest fences all the same. A fence with a language can only open a block, which lets the
/// fences be paired. If they don't pair up, none is taken to be nested.
fn inner_fences(lines: &[Line]) -> Vec<usize> {
    let (mut inner, mut outer, mut depth) = (Vec::new(), "", 0);
    for (place, line) in lines.iter().enumerate() {
        let Some(mark) = line.content.chars().next().filter(|mark| ['`', '~'].contains(mark)) else {
            continue;
        };
        let language = line.content.trim_start_matches(mark);
        let fence = &line.content[..line.content.len() - language.len()];
        if fence.len() < 3 || language.contains('`') || depth > 0 && !fence.starts_with(outer) {
            continue;
        }
        let opens = depth == 0 || !language.is_empty();
        outer = if depth == 0 { fence } else { outer };
        depth += usize::from(opens);
        inner.extend((depth > 1).then_some(place));
        depth -= usize::from(!opens);
    }
    if depth == 0 { inner } else { Vec::new() }
}

fn split(markdown: &str) -> Vec<Line<'_>> {
    let mut next_offset = 0;
    let ending = if markdown.contains('\n') { '\n' } else { '\r' };
    let line = |whole| {
        let text = str::trim_end(whole);
        let content = text.trim_start_matches(|c: char| c.is_whitespace() || c == '>');
        let is_rule =
            content.len() >= 3 && ['-', '*', '_'].iter().any(|mark| content.trim_matches(*mark).is_empty());
        let kind = if content.is_empty() || is_rule {
            LineKind::Blank
        } else {
            after_bullet(content).map_or(LineKind::Text, LineKind::Item)
        };
        let offset = next_offset;
        next_offset += whole.len();
        Line { offset, text, content, kind }
    };
    markdown.split_inclusive(ending).map(line).collect()
}

fn mark_heading(lines: &mut [Line], level: usize) {
    match lines {
        [line] if line.content.starts_with('#') && line.indent() < 4 => {
            let title = line.content.trim_start_matches('#');
            let bare = title.trim_end_matches('#');
            let title = if bare.ends_with(' ') { bare } else { title };
            line.kind = LineKind::Heading { level, title: title.trim() };
        }
        // A labelled line above a rule, such as `Priority: high`, is not meant as a heading.
        [line, underline]
            if line.kind == LineKind::Text
                && line.indent() == 0
                && (level == 1 || !line.content.contains(':')) =>
        {
            line.kind = LineKind::Heading { level, title: line.content };
            underline.kind = LineKind::Blank;
        }
        _ => {}
    }
}

impl<'a> Line<'a> {
    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    /// The width of the indent in columns.
    pub fn indent(&self) -> usize {
        let indent = self.text[..self.text.len() - self.content.len()].chars();
        indent.fold(0, |column, c| if c == '\t' { column / 4 * 4 + 4 } else { column + 1 })
    }

    pub fn is_code(&self) -> bool {
        self.kind == LineKind::Code
    }

    /// The line's content without any bullet or checkbox.
    pub fn words(&self) -> &'a str {
        let LineKind::Item(item) = self.kind else { return self.content };
        self.checkbox().map_or(item, |checkbox| checkbox.text)
    }

    /// The checkbox of a list item, even inside code. `[x](url)` is a link, and no checkbox.
    pub fn checkbox(&self) -> Option<Checkbox<'a>> {
        let item = after_bullet(self.content)?;
        let (mark, rest) = item.strip_prefix('[')?.split_once(']')?;
        let is_ticked = TICKS.contains(&mark.trim());
        let is_open =
            matches!(mark.trim().as_bytes(), [] | [b'-' | b'~' | b'/' | b'!' | b'?' | b'>' | b'.' | b'_']);
        let span = self.end() - item.len()..self.end() - rest.len();
        ((is_ticked || is_open) && !rest.starts_with(['(', '['])).then(|| Checkbox {
            span,
            is_ticked,
            text: rest.trim(),
        })
    }
}

/// The text of a list item of any kind.
pub fn after_bullet(line: &str) -> Option<&str> {
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let bullets: &[char] = if unnumbered.len() < line.len() { &['.', ')'] } else { &['-', '*', '+', '•'] };
    let rest = unnumbered.strip_prefix(bullets)?;
    let is_tight_box = ["[ ]", "[x]", "[X]"].iter().any(|mark| rest.starts_with(mark));
    (rest.starts_with(char::is_whitespace) || is_tight_box).then(|| rest.trim_start())
}

/// The text with no-break and other odd spaces, which editors and chat windows put in, as plain ones.
pub fn plain_spaces(text: &str) -> String {
    text.replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ")
}

/// A heading or label without its numbering, emphasis and case.
pub fn plain_label(words: &str) -> String {
    plain_spaces(words.trim_matches(|c: char| !c.is_alphabetic())).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(markdown: &str) -> String {
        let letter = |line: &Line| match line.kind {
            LineKind::Blank => '_',
            LineKind::Code => 'c',
            LineKind::Heading { .. } => 'h',
            LineKind::Item(_) => 'i',
            LineKind::Text => 't',
        };
        lines(markdown).iter().map(letter).collect()
    }

    #[test]
    fn each_line_is_told_for_what_it_is() {
        for (markdown, expected) in [
            ("a\n````md\n```\n# b\n~~~~\n````\n```c``` d\n", "tccccct"),
            ("- a\n  ```\nflush\n  ```\n- b", "iccci"),
            ("<!--\n- a\n-->\n<!-- b -->\n- c", "cccci"),
            ("Title\n===\n\nPriority: high\n---\n#\u{a0}Next\n#tag\n    # code", "h__t_htt"),
            ("text\n        - deep\n7. seventh\n> - quoted", "tiii"),
            ("```md\n```sh\nls\n```\n- a\n```\n# b", "cccccch"),
            ("```md\n```sh\n```\n# b", "ccch"),
            ("# a\r- b\r", "hi"),
            ("```\nnever closed\n\n", "cc_"),
        ] {
            assert_eq!(kinds(markdown), expected, "{markdown}");
        }
    }

    #[test]
    fn a_box_is_found_with_its_bytes() {
        for (line, expected) in [
            ("- [ ] a", Some(("[ ]", false))),
            ("\u{a0}12)\u{a0}[\u{a0}]\u{a0}a", Some(("[\u{a0}]", false))),
            ("* [~] a", Some(("[~]", false))),
            ("-[X] a", Some(("[X]", true))),
            ("- [] a", Some(("[]", false))),
            ("- [✓] a", Some(("[✓]", true))),
            ("- [x](url)", None),
            ("- [P] parallel", None),
            ("[ ] bare", None),
        ] {
            assert_eq!(lines(line)[0].checkbox().map(|it| (&line[it.span], it.is_ticked)), expected);
        }
    }
}
