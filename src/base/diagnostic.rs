//! Faults in a user's file, shown with their place and a fix.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::text;

/// Only this many faults are shown, because a longer list usually has a single cause.
const MOST_SHOWN: usize = 100;
/// How much of a long line is shown on either side of a fault.
const CONTEXT: usize = 100;
/// How much of a long line is searched for secrets. There is a limit because a whole file may be on one line.
const SEARCHED: usize = 4000;

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub span: Range<usize>,
    pub message: String,
    pub fix: String,
    pub is_warning: bool,
}

impl Diagnostic {
    pub fn new(span: Range<usize>, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { span, message: message.into(), fix: fix.into(), is_warning: false }
    }

    pub fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }

    /// The fault on one line, as `FILE:LINE:COLUMN: MESSAGE`.
    fn headline(&self, path: &Path, source: &str) -> String {
        let before = text::head(source, self.span.start);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!("{}:{line}:{column}: {}", path.display(), text::one_line(&self.message, 600))
    }

    fn render(&self, path: &Path, source: &str) -> String {
        let start = source.floor_char_boundary(self.span.start);
        let line_start = source[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = source[start..].find('\n').map_or(source.len(), |length| start + length);
        let end = source.floor_char_boundary(self.span.end).clamp(start, line_end);
        let line = source[..start].matches('\n').count() + 1;

        let before = text::safe_tail(text::tail(&source[line_start..start], SEARCHED), CONTEXT);
        let marked = text::safe_head(text::head(&source[start..end], SEARCHED), CONTEXT);
        let after = text::safe_head(text::head(&source[end..line_end], SEARCHED), CONTEXT);
        let shown = format!("{before}{marked}{after}");
        let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len());

        let level = if self.is_warning { Level::WARNING } else { Level::ERROR };
        let report = level
            .primary_title(self.headline(path, source))
            .element(Snippet::source(&shown).line_start(line).annotation(mark))
            .element(Level::HELP.message(text::one_line(&self.fix, 600)));
        Renderer::plain().render(&[report])
    }
}

/// Renders the faults in file order, up to [`MOST_SHOWN`] of them.
pub fn render(path: &Path, source: &str, faults: &[Diagnostic]) -> String {
    let mut sorted: Vec<&Diagnostic> = faults.iter().collect();
    sorted.sort_by_key(|fault| fault.span.start);
    let mut parts: Vec<String> =
        sorted.iter().take(MOST_SHOWN).map(|fault| fault.render(path, source)).collect();
    if faults.len() > MOST_SHOWN {
        parts.push(format!("… and {} more", faults.len() - MOST_SHOWN));
    }
    parts.join("\n\n")
}

/// An error that is worded in full already, to be printed as it is.
#[derive(Debug)]
pub struct Faulty {
    /// The file's first error, on one line.
    pub headline: String,
    rendered: String,
}

impl Faulty {
    pub fn new(path: &Path, source: &str, faults: &[Diagnostic]) -> Self {
        let first = faults.iter().min_by_key(|fault| (fault.is_warning, fault.span.start));
        Self {
            headline: first.map(|fault| fault.headline(path, source)).unwrap_or_default(),
            rendered: render(path, source, faults),
        }
    }
}

impl std::fmt::Display for Faulty {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.rendered)
    }
}

impl std::error::Error for Faulty {}
