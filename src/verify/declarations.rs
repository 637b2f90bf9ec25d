//! Finding the tests that a file declares, by their first lines and their indentation.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::base::text::ascii_pattern;

/// How many lines of attributes may stand between `#[test]` and the function's name.
const MOST_ATTRIBUTES: usize = 8;

/// Matches the first line of a test, and captures the test's name unless that line is an attribute.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"(?:async |public )?(?:def|func|function) (?:\(.*?\) )?((?:test|Test|Example|Fuzz)\w*)",
        r#"(?:await )?(?:t\.|Deno\.|@)?(?:it|test|specify|scenario)(?:\.[a-zA-Z]+(?:\(.*\))?)*[ (]+(?:'(.*?)'|"(.*?)"|`(.*?)`) *(?:[,){]|do|$)"#,
        r"(?:it|test)(?:\.[a-zA-Z]+)*[(`]",
        r"#\[(?:[a-z_]+::)?(?:test|rstest|test_case)[\](]|@(?:Test|ParameterizedTest|test)|\[(?:Fact|Theory|Test)",
        r"TEST(?:_F|_P|_CASE)?\((?:\w+, *)?(.*?)\)",
    ];
    ascii_pattern(&format!("^(?:{})", forms.join("|")))
});
static FUNCTION: LazyLock<Regex> =
    LazyLock::new(|| ascii_pattern(r"\b(?:fn|fun|void|Task|func) +(?:(\w+)|`(.*?)`)"));
static SKIPPING: LazyLock<Regex> = LazyLock::new(|| {
    ascii_pattern(r"(?i)skip|xfail|#\[ignore|\bx(it|test|describe)\b|\.todo|@Disabled|pending")
});

/// A test, with the attributes and decorators above it.
pub struct Test<'a> {
    /// The name is empty if it can't be read.
    pub name: &'a str,
    /// The indexes of the test's lines in its file.
    pub lines: std::ops::Range<usize>,
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_attribute(line: &str) -> bool {
    line.trim_start().starts_with(['@', '[']) || line.trim_start().starts_with("#[")
}

fn captured<'a>(pattern: &Regex, line: &'a str) -> Option<&'a str> {
    let found = pattern.captures(line.as_bytes())?;
    Some(found.iter().skip(1).flatten().next().and_then(|name| line.get(name.range())).unwrap_or_default())
}

pub fn tests<'a>(lines: &[&'a str]) -> Vec<Test<'a>> {
    let mut tests: Vec<Test> = Vec::new();
    let mut at = 0;
    while at < lines.len() {
        let Some(mut name) = captured(&DECLARATION, lines[at].trim()) else {
            at += 1;
            continue;
        };
        let depth = indent(lines[at]);
        let mut head = at;
        if name.is_empty() && is_attribute(lines[at]) {
            let mut following = (at..lines.len()).take(MOST_ATTRIBUTES);
            (head, name) =
                following.find_map(|at| Some((at, captured(&FUNCTION, lines[at])?))).unwrap_or((at, ""));
        }
        let is_inside = |line: &&&str| {
            let text = line.trim();
            let is_bracket = text.starts_with(['{', '}', ')', ']']) || text == "end";
            text.is_empty() || indent(line) > depth || indent(line) == depth && is_bracket
        };
        let end = head + 1 + lines[head + 1..].iter().take_while(is_inside).count();

        // A decorator may take several lines, so the test starts at the highest one before a blank line.
        let floor = tests.last().map_or(0, |test| test.lines.end);
        let is_above = |at: &usize| {
            let line = lines[*at];
            !line.trim().is_empty() && (indent(line) > depth || is_attribute(line) || line.trim() == ")")
        };
        let is_start = |at: &usize| indent(lines[*at]) == depth && is_attribute(lines[*at]);
        let start = (floor..at).rev().take_while(is_above).filter(is_start).last().unwrap_or(at);
        tests.push(Test { name, lines: start..end });
        at = end;
    }
    tests
}

pub fn count(text: &str) -> usize {
    tests(&text.lines().collect::<Vec<_>>()).len()
}

/// Whether `mention` is this test's name, alone or with its file, group or parameters as a runner prints it.
pub fn is_named(mention: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_whole = |(at, _): (usize, &str)| {
        !mention[..at].ends_with(is_word) && !mention[at + name.len()..].starts_with(is_word)
    };
    !name.is_empty() && mention.match_indices(name).any(is_whole)
}

/// The name and the code of the test that `mention` names, without indentation. If tests share the name, their code is
/// joined.
pub fn find<'a>(text: &'a str, mention: &str) -> Option<(&'a str, String)> {
    let lines: Vec<&str> = text.lines().collect();
    let tests = tests(&lines);
    // A runner puts the test's own name after its group, and before its parameters.
    let is_meant = |name: &&str| {
        let after = mention.rsplit_once(*name).map_or("", |(_, after)| after);
        is_named(mention, name) && (after.is_empty() || after.trim_start().starts_with(['[', '(', '/']))
    };
    let name = tests.iter().map(|test| test.name).filter(is_meant).max_by_key(|name| name.len())?;
    let own = tests.iter().filter(|test| test.name == name).flat_map(|test| &lines[test.lines.clone()]);
    Some((name, own.map(|line| line.trim()).collect()))
}

/// The text without the tests whose names are not in `old`, and without blank lines.
pub fn without_new_tests<'a>(new: &'a str, old: &str) -> Vec<&'a str> {
    let known: Vec<&str> = tests(&old.lines().collect::<Vec<_>>()).iter().map(|test| test.name).collect();
    let mut lines: Vec<&str> = new.lines().collect();
    for test in tests(&lines) {
        if !known.contains(&test.name) && !lines[test.lines.clone()].iter().any(|line| line.contains(".only"))
        {
            lines[test.lines].fill("");
        }
    }
    lines.retain(|line| !line.trim().is_empty());
    lines
}

/// Whether the text has a word with which tests are skipped.
pub fn speaks_of_skipping(text: &str) -> bool {
    SKIPPING.is_match(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_found_by_the_name_that_its_runner_prints() {
        for (text, mention, name) in [
            (
                "class T:\n    @slow\n    def test_a(self):\n        assert 1\n",
                "t.py::T::test_a[1]",
                "test_a",
            ),
            ("it('adds it\\'s two', () => {\n  go();\n});\n", "cart > adds it\\'s two", "adds it\\'s two"),
            ("test.each([1])(\"sums\", f);\n", "sums", "sums"),
            ("#[tokio::test]\n#[should_panic]\nasync fn is_one() {\n}\n", "tests::is_one", "is_one"),
            ("func TestAdd(t *testing.T) {\n}\n", "TestAdd/zero", "TestAdd"),
            ("@Test\npublic void adds() {\n}\n", "CartTest.adds", "adds"),
            ("it \"adds\" do\n  go\nend\n", "Cart adds", "adds"),
        ] {
            assert_eq!(find(text, mention).map(|(name, _)| name), Some(name), "{text}");
        }
    }

    #[test]
    fn a_name_in_a_comment_or_in_another_name_is_no_test() {
        let text = "# def test_a():\ndef test_ab():\n    test_a()\n";
        assert_eq!(find(text, "test_a"), None);
        assert_eq!(find("it('adds', f)\n", "adds the tax"), None);
    }

    #[test]
    fn a_tests_code_has_its_decorators_and_not_its_neighbours() {
        let text = "def test_a():\n    a\n\n@cases(\n    1,\n)\ndef test_b():\n    b\n\nx = 1\n";
        assert_eq!(find(text, "test_b").unwrap().1, "@cases(1,)def test_b():b");
    }
}
