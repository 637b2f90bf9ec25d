//! Tests of which mutants are made, what the old source is, and which tests count as added.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// A path with its text before and after. Empty text stands for no file.
fn edit<'a>((path, old, new): (&'a str, &'a str, &'a str)) -> Edit<'a> {
    let text = |text: &'a str| Some(text).filter(|text| !text.is_empty());
    Edit { path, old: text(old), new: text(new) }
}

fn mutants(path: &str, old: &str, new: &str) -> Vec<String> {
    let edits = [edit((path, old, new))];
    let mutants = NewCode::of(&edits).mutants().pop().map(|(_, mutants)| mutants).unwrap_or_default();
    mutants.iter().for_each(|mutant| assert!(mutant.file().contains(&mutant.becomes)));
    mutants.into_iter().map(|mutant| mutant.becomes).collect()
}

#[test]
fn each_kind_of_line_has_its_mutant() {
    for (path, line, first) in [
        ("a.py", "return cents // 5  # a - b", "return cents * 5"),
        ("a.py", "if name == 'a':", "if False:"),
        ("a.py", "items.append('a + b')", "pass"),
        ("a.py", "return f'{a}'", "return \"wrong\""),
        ("a.py", "return dict(", "return None; return dict("),
        ("a.py", "name = clean(text)", "name = None"),
        ("a.js", "} else if (has(a)) return 1;", "} else if (false) return 1;"),
        ("a.ts", "return find(a);", "return undefined as never;"),
        ("a.rs", "Some(found)", "None"),
        ("a.rs", "Kind::A => Ok(name),", "Kind::A => Ok(Default::default()),"),
        ("a.go", "if n := len(a); n > 1 {", "if n := len(a); false && (n > 1) {"),
        ("a.rb", "items.first", "nil"),
        ("A.java", "count = 3;", "{}"),
    ] {
        let end = if path.ends_with(".rb") { "end" } else { "}" };
        let file = |body: &str| format!("def f():\n    start();\n    {body}\n{end}\n");
        assert_eq!(mutants(path, &file(""), &file(line)).first().map(String::as_str), Some(first), "{line}");
    }
}

#[test]
fn reports_loops_and_destructive_code_are_not_mutated() {
    for body in [
        "log.info('a %s', b + 1)",
        "raise Error(\n        a + 1\n    )",
        "while a < 3:\n        a += 1",
        "path = base + name\n    shutil.rmtree(path)",
        "'''a + b\n    return 1'''",
    ] {
        assert_eq!(mutants("a.py", "", &format!("def f():\n    {body}\n")), [""; 0], "{body}");
    }
}

#[test]
fn the_file_with_most_logic_comes_first_and_error_handling_last() {
    let source = "def a():\n    try:\n        return 1 + 1\n    except E:\n        return 2 + 2\ndef tax():\n    return 3 + 3\n";
    let edits = [edit(("glue.py", "", "def b():\n    return c\n")), edit(("shop.py", "", source))];
    let files = NewCode::of(&edits).mutants();
    assert_eq!(files.iter().map(|(path, _)| *path).collect::<Vec<_>>(), ["shop.py", "glue.py"]);
    assert_eq!(files[0].1.iter().map(|mutant| mutant.line).collect::<Vec<_>>()[..5], [3, 7, 3, 7, 5]);
}

#[test]
fn only_new_code_of_the_product_counts() {
    let rust = "fn a() {}\n#[cfg(test)]\nmod tests {\n    fn b() { a(1); }\n}\n";
    for files in [
        &[("README.md", "", "return 1\n"), ("data.json", "", "1\n"), ("vite.config.js", "", "a(1)\n")][..],
        &[("tests/test_a.py", "", "assert 1\n"), ("docs/conf.py", "", "a = 1\n")],
        &[("a.js", "b(1)\nexports = { a, b };\n", "exports = { a }; // No b.\n")],
        &[("a.py", "a(1, 2)\n", "# Why.\na(\n    1,\n    2,\n)\n")],
        &[("a.py", "b = 2\nc = 3\n", "c = 3\n"), ("b.py", "", "b = 2\n")],
        &[("src/a.rs", "fn a() {}\n", rust)],
        &[("src/a.rs", "", "#[cfg(feature = \"a\")]\n#[inline]\nfn a() {\n    b(1);\n}\n")],
    ] {
        let edits: Vec<Edit> = files.iter().copied().map(edit).collect();
        assert!(NewCode::of(&edits).is_empty(), "{files:?}");
    }
}

#[test]
fn the_old_source_has_the_new_tests() {
    let file =
        |code: &str, test: &str| format!("fn {code}() {{}}\n#[cfg(test)]\nmod tests {{\n    {test}\n}}\n");
    let grafted = old_source(&edit(("src/a.rs", &file("old", "old"), &file("new", "new"))));
    assert_eq!(grafted, OldSource::Text(file("old", "new")));
    for path in ["conftest.py", "package.json", "tests/data.json"] {
        assert_eq!(old_source(&edit((path, "a", "b"))), OldSource::AsNow);
    }
    assert_eq!(old_source(&edit(("schema.json", "a", "b"))), OldSource::AsBefore);
}

#[test]
fn a_rewritten_or_moved_test_is_not_an_added_one() {
    let one = "it('a', () => {})\n";
    for (files, exist) in [
        (&[("a.test.js", one, "it('a', () => {})\nit.each([1])('b', f)\n")][..], true),
        (&[("tests/test_a.sh", "", "grep a b\n")], true),
        (&[("a.test.js", one, "it('b', () => {})\n")], false),
        (&[("a.test.js", one, ""), ("b.test.js", "", one)], false),
        (&[("e2e/a.spec.ts", "", one)], false),
        (&[("tests/helpers.py", "", "a = 1\n")], false),
    ] {
        let edits: Vec<Edit> = files.iter().copied().map(edit).collect();
        assert_eq!(AddedTests::of(&edits, &["jest".into()]).exist, exist, "{files:?}");
    }
}

#[test]
fn new_tests_are_told_from_old_ones_by_name() {
    let old = "def test_old():\n    assert a\n";
    let new = format!("{old}\n@mark.slow\ndef test_new():\n    assert b\n");
    let added = AddedTests::of(&[edit(("test_a.py", old, &new))], &[]);
    assert!(added.include("test_a.py::test_new") && !added.include("test_a.py::test_old"));
}

#[test]
fn only_a_runner_that_takes_files_is_narrowed() {
    let narrowed = |command, identity| narrowed(command, identity, &["-a b.test.js".into()], false);
    assert_eq!(narrowed("npm run test", "vitest run").as_deref(), Some("npm run test -- './-a b.test.js'"));
    let whole_folder = super::narrowed("pytest tests/ -q", "pytest", &["tests/test_a.py".into()], true);
    assert_eq!(whole_folder.as_deref(), Some("pytest -q -x ./tests/test_a.py"));
    assert_eq!(narrowed("make test", "pytest").or(narrowed("pytest tests", "pytest tests")), None);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_can_be_mutated(text in "(if |return | => | = |; |é|\u{a0}|1|true|\n    |\r\n|[-(){}:;,'\"#a ]){0,20}") {
        for path in ["a.py", "a.ts", "a.rs", "a.go", "a.rb", "a.c"] {
            let text = format!("def f():\n    {text}\n}}\n");
            mutants(path, "", &text);

            AddedTests::of(&[edit((&format!("tests/{path}"), "", &text))], &[]);
        }
    }
}
