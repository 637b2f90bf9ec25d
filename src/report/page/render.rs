//! Filling the templates. Every value passes through one formatter, which masks its secrets and escapes its markup.

use std::fmt::Write;
use std::sync::LazyLock;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};
use regex::Regex;

use super::story::Account;
use super::{Page, line};
use crate::base::text;
use crate::journal::Stamped;

const TEMPLATES: &[(&str, &str)] = &[
    ("page.html", include_str!("templates/page.html")),
    ("story.html", include_str!("templates/story.html")),
    ("story.txt", include_str!("templates/story.txt")),
    ("page.css", include_str!("templates/page.css")),
    ("page.md", include_str!("templates/page.md")),
    ("words", include_str!("templates/words.jinja")),
];

/// An invisible character that keeps GitHub from reading a mention or a reference to an issue.
const WORD_JOINER: &str = "&#8288;";

pub fn html(page: &Page, extras: &serde_json::Value) -> Result<String> {
    let context = context! { page => Value::from(Serde(page)), extras => Value::from(Serde(extras)) };
    Ok(templates(escape_html)?.get_template("page.html")?.render(context)?)
}

pub fn text(story: &Account) -> Result<String> {
    let context = context! { page => Value::from(Serde(story)) };
    Ok(templates(str::to_owned)?.get_template("story.txt")?.render(context)?)
}

/// A page that is converted once and can then be written at several lengths.
pub struct Markdown {
    templates: Environment<'static>,
    page: Value,
}

impl Markdown {
    pub fn of(page: &Page) -> Result<Self> {
        Ok(Self { templates: templates(escape_markdown)?, page: Value::from(Serde(page)) })
    }

    /// The page with at most `most` entries in each list.
    pub fn with_lists_of(&self, most: usize) -> Result<String> {
        let context = context! { page => self.page.clone(), extras => context! { most } };
        Ok(self.templates.get_template("page.md")?.render(context)?)
    }
}

fn templates(escape: fn(&str) -> String) -> Result<Environment<'static>> {
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // Auto-escaping makes minijinja mark a macro's output as safe, so that the formatter does not escape it twice.
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.set_formatter(move |out, _, value| {
        let text = value.to_string();
        let is_ours = value.is_safe() || value.is_number();
        Ok(out.write_str(&if is_ours { text } else { escape(&Stamped::safe(&text)) })?)
    });
    templates.set_loader(|name| {
        Ok(TEMPLATES.iter().find(|(known, _)| *known == name).map(|(_, text)| text.to_string()))
    });
    templates.add_filter("counted", |count: usize, noun: &str| text::counted(count, noun));
    templates.add_filter("line", |text: &str, limit: usize| line(text, limit));
    templates.add_filter("quoted_parts", quoted_parts);
    templates.add_filter("code_span", |text: &str| Value::from_safe_string(code_span(&line(text, 300))));
    templates.add_filter("shell_word", |text: &str| shell_words::quote(text).into_owned());
    Ok(templates)
}

/// Splits text at its backticks, so that prose and code alternate. Text with unpaired or doubled backticks stays whole.
fn quoted_parts(text: &str) -> Vec<String> {
    let text = Stamped::safe(text);
    let parts: Vec<String> = text.split('`').map(str::to_owned).collect();
    if parts.len() % 2 == 1 && !text.contains("``") { parts } else { vec![text] }
}

fn escape_html(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")]
        .iter()
        .fold(text.to_owned(), |text, (plain, entity)| text.replace(plain, entity))
}

/// Escapes text for use within a line, which is enough because the template never starts a line or a list item with a
/// value.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => escaped.push(' '),
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '@' | '#' => _ = write!(escaped, "{c}{WORD_JOINER}"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    // GitHub also closes an issue whose URL or `GH-1` follows "closes", "fixes" or "resolves", so those words are
    // broken up.
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\b([cfr])((?:lose|ix|esolve)\w*:?\s+(?:https?:|GH-|\S*#))")
            .expect("the pattern is valid")
    });
    CLOSING.replace_all(&escaped, format!("${{1}}{WORD_JOINER}${{2}}")).into_owned()
}

fn code_span(code: &str) -> String {
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let gap = if longest > 0 || code.is_empty() { " " } else { "" };
    format!("{fence}{gap}{code}{gap}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_text() {
        assert_eq!(escape_html(r#"<a b="c">&'"#), "&lt;a b=&quot;c&quot;&gt;&amp;&#39;");
        for (raw, escaped) in [
            ("![a](b) <i>", r"!\[a\](b) &lt;i&gt;"),
            ("a\n# b | *c*", r"a #&#8288; b \| \*c\*"),
            ("@all fixes #1", "@&#8288;all f&#8288;ixes #&#8288;1"),
            ("Closes GH-1, fixes it", "C&#8288;loses GH-1, fixes it"),
        ] {
            assert_eq!(escape_markdown(raw), escaped);
        }
        assert_eq!([code_span("a"), code_span("`a`` <b>")], ["`a`", "``` `a`` <b> ```"]);
    }

    #[test]
    fn only_paired_backticks_quote() {
        assert_eq!(quoted_parts("`a` fails"), ["", "a", " fails"]);
        assert_eq!(quoted_parts("a ` b"), ["a ` b"]);
    }
}
