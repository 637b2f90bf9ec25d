//! Where tests are: which files hold them, and which part of a Rust file.

use crate::toolchain::{extension, file_name, is_generated, is_lock_file, is_manifest, is_shell, matches};

const FOLDERS: &str = "test tests Tests __tests__ spec specs e2e cypress testdata __snapshots__ \
    __fixtures__ __mocks__ androidTest *Tests *.Test integration_test *-tests *_tests golden goldens";
/// Files that hold what a test expects, wherever they are.
const EXPECTATIONS: &str = "*.snap *.golden *.expected expected.* expected_* expected-*";
const STEMS: &str =
    "test_* test-* *_test *-test *.test *_tests *_spec *.spec *.cy *.e2e-spec *Test *Tests test tests";
const CODE: &str = "rs py js jsx mjs cjs ts tsx mts cts go rb php java kt scala cs fs swift dart ex exs c \
    cc cpp h hpp lua sh bash bats zsh pl t r R zig hs clj sol vue svelte";
/// Names that nothing but a test has, unlike `ABTest.tsx` and `speed_test.py`.
const SURE_STEMS: &str = "*.test *.spec *.cy *.e2e-spec test tests setupTests";
/// Under one of these folders, a folder called `test` may be a route or a package of the product.
const PRODUCT_FOLDERS: &str = "app pages routes main components";
/// What the text of a test has, in lower case.
const TEST_SIGNS: &[&str] = &[
    "assert", "expect", "should", "it(", "it \"", "it '", "test(", "@test", "def test", "testing.",
    "fixture", "exit",
];

pub fn stem(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(stem, _)| stem)
}

pub fn is_code(path: &str) -> bool {
    matches(CODE, extension(path))
}

/// Whether a runner would find the file by its name.
pub fn is_named_as_test(path: &str) -> bool {
    is_code(path) && matches(STEMS, stem(path))
}

/// Whether the path is that of a test, or of a test's data.
pub fn has_test_path(path: &str) -> bool {
    // `specs/` as often holds the documents that a project is planned in.
    let is_plan =
        |folder: &str| !is_code(path) && matches("spec specs", folder) && !path.contains("/fixtures/");
    let is_in_tests =
        path.split('/').rev().skip(1).any(|folder| matches(FOLDERS, folder) && !is_plan(folder));
    let is_document = extension(path) == "md"
        && (path.split('/').any(|folder| matches("doc docs", folder))
            || !stem(path).contains(char::is_lowercase));
    let is_aside = is_generated(path)
        || is_lock_file(path)
        || is_manifest(path)
        || is_document
        || matches("README* .git* *.log", file_name(path));
    (is_named_as_test(path) || !is_code(path) && matches(EXPECTATIONS, file_name(path)) || is_in_tests)
        && !is_aside
}

/// Whether the file is a test or a test's data. Where its path leaves doubt, its text decides.
pub fn is_test(path: &str, text: &str) -> bool {
    let mut folders = path.split('/').take_while(|folder| !matches(PRODUCT_FOLDERS, folder));
    let is_sure = !is_code(path)
        || is_shell(path, text)
        || matches(SURE_STEMS, stem(path))
        || matches("test_*.py", path)
        || folders.any(|folder| matches(FOLDERS, folder));
    let reads_as_test = || {
        let text = text.to_lowercase();
        let starts_word = |(at, _): (usize, &str)| !text[..at].ends_with(char::is_alphabetic);
        TEST_SIGNS.iter().any(|sign| text.match_indices(sign).any(starts_word)) || text.contains("xctest")
    };
    // Cargo finds no test by its file's name, and Rust's inline tests are read separately.
    has_test_path(path) && (is_sure || extension(path) != "rs" && reads_as_test())
}

/// Whether a path or a command is about tests that drive the running product. The `test` gate seldom runs those.
pub fn is_end_to_end(text: &str) -> bool {
    text.split([' ', '/', '.', ':']).any(|word| matches("*e2e playwright cypress", word))
}

/// Splits a Rust file into its code and the items that are compiled only for tests.
pub fn split_inline_tests(source: &str) -> [String; 2] {
    let mut parts = [String::new(), String::new()];
    for (line, is_test) in source.lines().zip(inline_test_lines(source)) {
        parts[usize::from(is_test)].extend([line, "\n"]);
    }
    parts
}

/// For each line of a Rust file, whether it belongs to an item that is compiled only for tests.
pub fn inline_test_lines(source: &str) -> Vec<bool> {
    let is_test_attribute = |line: &str| {
        ["#[cfg(test)", "#[cfg(all(test", "#[test]", "#[rstest"].iter().any(|start| line.starts_with(start))
            || line.starts_with("#[") && line.contains("::test")
    };
    let mut marks = Vec::new();
    let mut lines = source.lines();
    let mut attributes = Vec::new();
    while let Some(line) = lines.next() {
        if line.trim_start().starts_with("#[") && line.trim_end().ends_with(']') {
            attributes.push(line);
            continue;
        }
        let is_test =
            attributes.iter().copied().chain([line]).any(|line| is_test_attribute(line.trim_start()));
        let closing = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
        let mut is_open = is_test && !line.trim_end().ends_with([';', '}', ',']);
        let body = std::iter::from_fn(|| {
            let line = is_open.then(|| lines.next())??;
            // A brace in a string may stand at the margin too, but then more of the module follows.
            let next = || lines.clone().find(|line| !line.trim().is_empty()).unwrap_or("");
            is_open = line.trim_end() != closing
                || next().starts_with('"')
                || next().starts_with(&closing.replace('}', " "));
            Some(line)
        });
        marks.extend(attributes.drain(..).chain([line]).chain(body).map(|_| is_test));
    }
    marks.extend(attributes.iter().map(|_| false));
    marks
}
