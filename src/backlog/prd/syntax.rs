//! JSON as people and models save it, parsed into a tree that knows its byte ranges.

use std::borrow::Cow;
use std::ops::Range;

use jsonc_parser::ast::Value as Node;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind as Kind};
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::Value;

use crate::base::diagnostic::Diagnostic;

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The JSON in `text` at the same offsets: a Markdown fence, and any words around it, are blanked.
pub fn unwrapped(text: &str) -> Cow<'_, str> {
    if text.trim_start().starts_with(['{', '[', '/']) {
        return text.into();
    }
    let mut fences =
        lines(text).filter(|(_, line)| ["```", "~~~"].iter().any(|f| line.trim_start().starts_with(f)));
    let Some(start) = fences.next().map(|(offset, line)| offset + line.len()) else { return text.into() };
    let json = &text[start..fences.next().map_or(text.len(), |(offset, _)| offset)];
    if json.trim_start().starts_with(['{', '[', '/']) {
        (" ".repeat(start) + json).into()
    } else {
        text.into()
    }
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)))
}

pub fn parse(json: &str) -> Result<Node<'_>, Diagnostic> {
    let parsed =
        parse_to_ast(json, &CollectOptions::default(), &OPTIONS).map_err(|error| explain(json, &error))?;
    let fix = "add stories to it, or delete it and run `ralph-flow init`";
    parsed.value.ok_or_else(|| Diagnostic::new(0..0, "the file is empty, so it has no stories", fix))
}

fn explain(json: &str, error: &ParseError) -> Diagnostic {
    if let Some((offset, line)) = lines(json).find(|(_, line)| line.starts_with("<<<<<<<")) {
        let fix = "keep one side and delete the <<<<<<<, ======= and >>>>>>> lines";
        return Diagnostic::new(
            offset..offset + line.len(),
            "the file has an unresolved merge conflict",
            fix,
        );
    }
    let span = error.range().start..error.range().end;
    if !json.trim_start().starts_with(['{', '[', '/']) {
        if is_yaml(json) {
            let fix = "write the same keys as JSON, or have an agent do it with `ralph-flow convert FILE`";
            return Diagnostic::new(span, "this file looks like YAML, which is not read", fix);
        }
        let fix = "a PRD starts with `{`; to make one from Markdown, run `ralph-flow convert FILE.md`, and to run a \
                   plan as it is, give it a name that ends in .md";
        return Diagnostic::new(span, "this file is not JSON", fix);
    }
    let rest = json.get(span.start..).unwrap_or_default();
    let fix = match error.kind() {
        Kind::NestingDepthExceeded => {
            return Diagnostic::new(
                span,
                "the nesting is too deep for the limit of 256 objects or 512 lists",
                "flatten it",
            );
        }
        _ if rest.starts_with(['“', '”', '‘', '’', '\'']) => "use straight double quotes",
        _ if ["True", "False", "None"].iter().any(|word| rest.starts_with(word)) => {
            "write true, false or null"
        }
        Kind::ExpectedComma => "add a comma, or write \\\" for a quote that is inside a string",
        Kind::UnexpectedComma => "remove the extra comma, or put the missing value before it",
        Kind::ExpectedColonAfterObjectKey => "put a colon after the key",
        Kind::ExpectedStringObjectProperty | Kind::UnexpectedWord => "put keys and text in double quotes",
        Kind::UnterminatedArray | Kind::UnterminatedObject | Kind::UnterminatedCommentBlock => {
            "close it; the file may have been cut short"
        }
        Kind::MultipleRootJsonValues => {
            "remove what follows the closing bracket, or put the stories in one list"
        }
        Kind::String(_) => "end the string with a quote, and write a backslash in it as \\\\",
        _ => "look just before this for a missing value, quote or bracket",
    };
    Diagnostic::new(span, format!("invalid JSON: {}", error.kind().to_string().to_lowercase()), fix)
}

/// Whether the text looks like YAML: its first line of content starts with `key:` or `- key:`.
fn is_yaml(text: &str) -> bool {
    let is_key = |word: &str| word.starts_with(char::is_lowercase) && word.ends_with(':');
    let starts_object = |line: &str| {
        line.trim_start().strip_prefix("- ").and_then(|rest| rest.split(' ').next()).is_some_and(is_key)
    };
    let mut lines = text
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with(['#', '%']) && *line != "---");
    lines.next().is_some_and(|first| starts_object(first) || first.split(' ').next().is_some_and(is_key))
}

pub fn span(node: &impl Ranged) -> Range<usize> {
    node.start()..node.end()
}

/// The white space before this offset, from its last line break on.
pub fn space_before(json: &str, offset: usize) -> &str {
    let before = &json[..offset];
    let space = &before[before.trim_end().len()..];
    &space[space.rfind("\r\n").or_else(|| space.rfind('\n')).unwrap_or(0)..]
}

pub fn is_null(node: &Node) -> bool {
    matches!(node, Node::NullKeyword(_))
}

pub fn string<'a>(node: &'a Node) -> Option<&'a str> {
    node.as_string_lit().map(|literal| literal.value.trim())
}

/// A string, or a number as it is written.
pub fn scalar<'a>(node: &'a Node) -> Option<&'a str> {
    string(node).or_else(|| node.as_number_lit().map(|number| number.value))
}

/// The elements of a list, or else the value alone.
pub fn items<'a>(node: &'a Node<'a>) -> &'a [Node<'a>] {
    node.as_array().map_or(std::slice::from_ref(node), |array| &array.elements)
}

/// A JSON value of the node's type, with lists and objects left empty. That is enough for the schema to refuse it.
pub fn stand_in(node: &Node) -> Value {
    match node {
        Node::StringLit(literal) => literal.value.as_ref().into(),
        Node::NumberLit(number) => number.value.parse().map_or(Value::Null, Value::Number),
        Node::BooleanLit(literal) => literal.value.into(),
        Node::Object(_) => Value::Object(serde_json::Map::new()),
        Node::Array(_) => Value::Array(Vec::new()),
        Node::NullKeyword(_) => Value::Null,
    }
}
