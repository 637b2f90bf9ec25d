//! The ways to make one line wrong. They go by its text, so a result may not build.

use std::ops::Range;

use super::lines::{SourceFile, SourceLine};
use crate::toolchain::source::Language::{self, *};
use crate::toolchain::{extension, matches};

/// Each of these swaps changes a result nearly every time that the line runs.
const OPERATORS: &[[&str; 2]] = &[
    [" === ", " !== "],
    [" !== ", " === "],
    [" == ", " != "],
    [" != ", " == "],
    [" is not ", " is "],
    [" not in ", " in "],
    [" >= ", " < "],
    [" <= ", " > "],
    [" > ", " <= "],
    [" < ", " >= "],
    [" -= ", " += "],
    [" - ", " + "],
    [" // ", " * "],
    [" / ", " * "],
    [" % ", " * "],
    [" * ", " + "],
    [" + ", " - "],
    ["max(", "min("],
    ["min(", "max("],
];
/// A good test may well miss these swaps.
const SUBTLE_OPERATORS: &[[&str; 2]] = &[
    [" && ", " || "],
    [" || ", " && "],
    [" and ", " or "],
    [" or ", " and "],
    ["True", "False"],
    ["False", "True"],
    ["true", "false"],
    ["false", "true"],
];
/// A line that starts with one of these words is not mutated. It declares something, or steers a loop that a mutant
/// could keep from ending.
const UNTOUCHED: &str = "import from use using package include require require_relative export module mod def \
    class fn func function fun pub async impl trait struct enum interface type where public private protected \
    for while loop until break continue global nonlocal";

pub struct MutationSite<'a> {
    pub file: &'a SourceFile<'a>,
    pub at: usize,
    pub is_in_function: bool,
}

pub struct Mutation {
    pub text: String,
    pub is_subtle: bool,
}

/// The mutations of a line, the most telling first.
pub fn of(site: &MutationSite) -> Vec<Mutation> {
    if site.language() == Shell || site.is_untouched() {
        return Vec::new();
    }
    let plain = [site.switched_off(), site.operator(OPERATORS), site.dropped(), site.wrong_result()];
    let subtle = [site.negated(), site.operator(SUBTLE_OPERATORS), site.constant(), site.wrong_value()];
    let plain = plain.into_iter().flatten().map(|text| Mutation { text, is_subtle: false });
    let subtle = subtle.into_iter().flatten().map(|text| Mutation { text, is_subtle: true });
    let mut all: Vec<_> = plain.chain(subtle).filter(|it| it.text != site.line().text).collect();
    all.dedup_by(|a, b| a.text == b.text);
    all
}

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// How many brackets the code opens and leaves open. `None` if it closes one from an earlier line.
fn depth(code: &str) -> Option<usize> {
    code.chars().try_fold(0_usize, |depth, c| match c {
        '(' | '[' | '{' => Some(depth + 1),
        ')' | ']' | '}' => depth.checked_sub(1),
        _ => Some(depth),
    })
}

impl MutationSite<'_> {
    fn line(&self) -> &SourceLine<'_> {
        &self.file.lines[self.at]
    }

    fn language(&self) -> Language {
        self.file.language
    }

    fn code_at(&self, at: Option<usize>) -> &str {
        at.and_then(|at| self.file.lines.get(at)).map_or("", |line| &line.code)
    }

    fn replaced(&self, range: Range<usize>, with: &str) -> String {
        let text = self.line().text;
        [&text[..range.start], with, &text[range.end..]].concat()
    }

    fn is_untouched(&self) -> bool {
        let code = &self.line().code;
        let first = code.split(|c| !is_name(c)).next().unwrap_or_default();
        let is_keyword = matches(UNTOUCHED, first) && !code[first.len()..].starts_with(['.', '(']);
        let is_constant =
            matches("export pub* private protected", first) && code.contains(" = ") && !code.contains('(');
        let is_counter = code.trim_end_matches(';').ends_with("= 1") && !code.contains(" = ");
        (is_keyword && !is_constant) || is_counter || code.starts_with(['#', '<']) || self.is_decorator()
    }

    fn is_decorator(&self) -> bool {
        self.language() != Ruby && self.line().code.starts_with('@')
    }

    /// Whether the line is one statement, and all of it.
    fn is_whole(&self) -> bool {
        let are_joined = |first: &str, second: &str| {
            first.ends_with([',', '\\', '=', '.', '+', '&', '|'])
                || second.starts_with(['.', '?', '&', '|', ':'])
        };
        let code = &self.line().code;
        let opener = self.code_at(self.line().parent);
        let is_in_brackets =
            opener.ends_with(['(', '[', ',']) || (self.language() == Python && opener.ends_with('{'));
        depth(code) == Some(0)
            && !is_in_brackets
            && !code.ends_with(':')
            && !are_joined(self.code_at(self.at.checked_sub(1)), code)
            && !are_joined(code, self.code_at(Some(self.at + 1)))
    }

    /// Where the condition of an `if` is, if all of it is on this line.
    fn condition(&self) -> Option<Range<usize>> {
        let code = &self.line().code;
        let rest = code.trim_start_matches(['}', ' ']);
        let rest = ["if ", "else if ", "elif ", "elsif "].iter().find_map(|word| rest.strip_prefix(word))?;
        let within = match self.language() {
            Python => 0..rest.strip_suffix(':')?.len(),
            Ruby => 0..rest.trim_end_matches(" do").len(),
            JavaScript | TypeScript | LikeC if rest.starts_with('(') => {
                1..rest.match_indices(')').find(|(at, _)| depth(&rest[..=*at]) == Some(0))?.0
            }
            _ if rest.contains("let ") => return None,
            _ => rest.rfind("; ").map_or(0, |at| at + 2)..rest.strip_suffix(" {")?.len(),
        };
        let start = code.len() - rest.len();
        let is_whole = !within.is_empty() && depth(&rest[within.clone()]) == Some(0);
        is_whole.then(|| start + within.start..start + within.end)
    }

    /// Makes a new branch one that is never taken, which only a test of the new behaviour can notice.
    fn switched_off(&self) -> Option<String> {
        let range = self.condition()?;
        let condition = &self.line().text[range.clone()];
        let never = match (self.language(), extension(self.file.path)) {
            (Python, _) => "False".to_owned(),
            (JavaScript | Ruby, _) => "false".to_owned(),
            // The condition stays, since some compilers refuse a name that is not used.
            (_, "c" | "h") => format!("0 && ({condition})"),
            _ => format!("false && ({condition})"),
        };
        Some(self.replaced(range, &never))
    }

    fn negated(&self) -> Option<String> {
        let range = self.condition()?;
        let not = if self.language() == Python { "not " } else { "!" };
        Some(self.replaced(range.clone(), &format!("{not}({})", &self.line().text[range])))
    }

    fn operator(&self, table: &[[&str; 2]]) -> Option<String> {
        let code = &self.line().code;
        table.iter().find_map(|[from, to]| {
            let stands_alone = |(at, _): &(usize, &str)| {
                !(from.starts_with(is_name) && code[..*at].ends_with(is_name)
                    || from.ends_with(is_name) && code[at + from.len()..].starts_with(is_name))
            };
            let (at, _) = code.match_indices(from).find(stands_alone)?;
            Some(self.replaced(at..at + from.len(), to))
        })
    }

    fn constant(&self) -> Option<String> {
        let code = &self.line().code;
        let is_part = |c: char| is_name(c) || c == '.';
        let digits = code.match_indices(|c: char| c.is_ascii_digit());
        digits.filter(|(at, _)| !code[..*at].ends_with(is_part)).find_map(|(at, _)| {
            let length = code[at..].find(|c| !is_part(c)).unwrap_or(code.len() - at);
            let number: u32 = code[at..at + length].parse().ok()?;
            Some(self.replaced(at..at + length, &(u64::from(number) + 1).to_string()))
        })
    }

    /// Leaves out a call, or an assignment to something that exists already.
    fn dropped(&self) -> Option<String> {
        let code = self.line().code.trim_start_matches("await ");
        let target = code.split(|c| !is_name(c) && !".:*$@[]'\"".contains(c)).next().unwrap_or_default();
        let rest = &code[target.len()..];
        let acts =
            ["(", "!(", " += ", " -= ", " *= ", " |= ", " << "].iter().any(|sign| rest.starts_with(sign));
        // In Python and Ruby a plain assignment may declare the variable, and leaving it out would only cause a crash.
        let declares = matches!(self.language(), Python | Ruby) && !target.contains(['.', '[', '@']);
        let is_effect =
            (acts || rest.starts_with(" = ") && !declares) && !matches(" if switch return super", target);
        let nothing = match self.language() {
            Python => "pass",
            Ruby => "nil",
            _ => "{}",
        };
        (is_effect && self.is_in_function && self.is_whole() && self.result().is_none())
            .then(|| nothing.to_owned())
    }

    /// Where the value is that the line returns.
    fn result(&self) -> Option<Range<usize>> {
        let code = &self.line().code;
        let next = self.code_at(Some(self.at + 1));
        let range = match self.language() {
            _ if code.starts_with("return ") => "return ".len()..code.trim_end_matches(';').len(),
            Rust if code.ends_with(',') => code.find(" => ")? + 4..code.len() - 1,
            Rust if next.starts_with('}') && !code.ends_with([';', '}']) && self.is_whole() => 0..code.len(),
            Ruby if next == "end" && code != "end" && self.is_whole() => 0..code.len(),
            _ => return None,
        };
        (!range.is_empty()).then_some(range)
    }

    fn wrong_result(&self) -> Option<String> {
        let range = self.result()?;
        let code = &self.line().code;
        let wrong = self.wrong(&code[range.clone()])?;
        if !code.starts_with("return ") || self.is_whole() {
            return (depth(&code[range.clone()]) == Some(0)).then(|| self.replaced(range, wrong));
        }
        // The value goes on in later lines, which must stay part of a statement.
        let allows_dead_code = matches!(self.language(), Python | JavaScript | TypeScript | Rust);
        allows_dead_code.then(|| format!("return {wrong}; {}", self.line().text))
    }

    /// Assigns a wrong value in place of the result of a call.
    fn wrong_value(&self) -> Option<String> {
        let code = &self.line().code;
        let range = code.find(" = ")? + 3..code.trim_end_matches(';').len();
        let value = code.get(range.clone()).filter(|value| value.contains('('))?;
        let wrong = self.wrong(value).filter(|_| self.is_in_function && self.is_whole())?;
        Some(self.replaced(range, wrong))
    }

    /// A wrong value to put in place of this one. It has the same type where the type can be seen, so that a test which
    /// accepts just any result does not notice it.
    fn wrong(&self, value: &str) -> Option<&'static str> {
        let quotes = ['"', '\'', '`'];
        let is_text = value.trim_start_matches('f').starts_with(quotes) && value.ends_with(quotes);
        let is_list = value.starts_with('[') && value.ends_with(']') && value != "[]";
        Some(match (self.language(), value) {
            (_, "true") => "false",
            (_, "false") => "true",
            (_, "True") => "False",
            (_, "False") => "True",
            (_, "None" | "null" | "undefined" | "nil" | "Ok(())" | "()" | "NotImplemented") => return None,
            _ if is_text => "\"wrong\"",
            (Python | JavaScript | TypeScript | Ruby, _) if is_list => "[]",
            (Python, _) => "None",
            (JavaScript, _) => "undefined",
            (TypeScript, _) => "undefined as never",
            (Ruby, _) => "nil",
            (Rust, _) if value.starts_with("Some(") => "None",
            (Rust, _) if value.starts_with("Ok(") => "Ok(Default::default())",
            (Rust, _) => "Default::default()",
            _ => return None,
        })
    }
}
