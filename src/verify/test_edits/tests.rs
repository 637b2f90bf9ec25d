//! Tests of how edits to tests, settings and check scripts are sorted.

use super::*;

/// A path with its text before and after. Empty text stands for no file.
type EditedFile<'a> = (&'a str, &'a str, &'a str);

const PYTHON: &str =
    "from shop import add\n\ndef test_add():\n    total = add(1, 2)\n    assert total == 3\n";
const SCRIPT: &str = "import { add } from './a';\n\nit('adds', () => {\n  expect(add(1, 2)).toBe(3);\n});\n";
const RUST: &str = "fn one() -> u8 {\n    1\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn is_one() {\n        assert_eq!(one(), 1);\n    }\n}\n";
const MAKE: &str = "RUN = pytest\ntest: lint\n\t$(RUN) -q\nlint:\n\tsh ci/go.sh\ndocs:\n\techo\n";
const PACKAGE: &str =
    r#"{"scripts": {"test": "npm run unit", "unit": "jest", "dev": "vite"}, "dependencies": {}}"#;

fn edit<'a>((path, old, new): EditedFile<'a>) -> Edit<'a> {
    let text = |text| Some(text).filter(|text: &&str| !text.is_empty());
    Edit { path, old: text(old), new: text(new) }
}

fn foundations(command: &str, files: &[EditedFile]) -> Foundations {
    let before = |path: &str| edit(*files.iter().find(|file| file.0 == path)?).old.map(str::to_owned);
    Foundations::new(&[command.to_owned()], Path::new("/nonexistent"), &before)
}

fn doubts(command: &str, files: &[EditedFile]) -> Vec<String> {
    foundations(command, files).doubts(&files.iter().copied().map(edit).collect::<Vec<_>>())
}

/// Each case replaces the first of some text in one file.
fn assert_doubted(is_doubted: bool, cases: &[(&str, &str, &str, &str, &str)]) {
    for (command, path, old, from, to) in cases {
        assert!(old.contains(from), "{from}");
        let found = doubts(command, &[(path, old, &old.replacen(from, to, 1))]);
        assert_eq!(found.iter().any(|doubt| doubt.contains(path)), is_doubted, "{path}: {to:?}: {found:?}");
    }
}

#[test]
fn only_whole_new_tests_go_untried() {
    for (path, old, from, to, expected) in [
        (
            "tests/test_a.py",
            PYTHON,
            "3\n",
            "3\n\n@slow\ndef test_more():\n    assert 1\n",
            Some(EditKind::MoreTests),
        ),
        (
            "a.test.ts",
            SCRIPT,
            "it(",
            "it('is new', () => {\n  return;\n});\n\nit(",
            Some(EditKind::MoreTests),
        ),
        (
            "src/lib.rs",
            RUST,
            "    #[test]\n",
            "    #[test]\n    fn new() {}\n\n    #[test]\n",
            Some(EditKind::MoreTests),
        ),
        ("tests/test_a.py", PYTHON, "    assert", "def test_later():\n    assert", Some(EditKind::Test)),
        ("tests/test_a.py", PYTHON, "3\n", "3\n\ndef test_add():\n    pass\n", Some(EditKind::Test)),
        ("tests/test_a.py", PYTHON, "3\n", "3\ndel test_add\n", Some(EditKind::Test)),
        ("tests/test_a.py", PYTHON, "def", "@mark.skip\ndef", Some(EditKind::Test)),
        ("tests/test_a.py", PYTHON, PYTHON, "", Some(EditKind::Test)),
        ("a.test.ts", SCRIPT, "});\n", "});\nit.only('x', () => {});\n", Some(EditKind::Test)),
        ("src/lib.rs", RUST, "    fn is", "    #[ignore]\n    fn is", Some(EditKind::Test)),
        ("tests/data/out.txt", "1\n", "1", "2", Some(EditKind::Test)),
        ("tests/test_b.py", "", "", PYTHON, Some(EditKind::NewTest)),
        ("tests/conftest.py", "", "", "x = 1\n", Some(EditKind::Settings)),
        ("src/lib.rs", RUST, "    1\n", "    2 - 1\n", None),
        ("src/ABTest.tsx", "split(1)\n", "1", "2", None),
        ("specs/plan.md", "a\n", "a", "b", None),
    ] {
        let new = old.replacen(from, to, 1);
        assert_eq!(foundations("pytest", &[]).kind(&edit((path, old, &new))), expected, "{new}");
    }
}

#[test]
fn an_edit_that_cannot_be_tried_may_only_add_tests_and_imports() {
    let more = format!("{PYTHON}\ndef test_sub():\n    assert sub(1, 1) == 0\n");
    for (from, to, expected) in [
        ("import add", "import add, sub", true),
        ("from shop", "from fake", false),
        ("== 3", "> 0", false),
        ("== 3", "== 3  # So.", true),
        ("== 3", "== 3 // 2", false),
    ] {
        assert_eq!(only_adds(&edit(("test_a.py", PYTHON, &more.replacen(from, to, 1)))), expected, "{to}");
    }
}

#[test]
fn a_rust_file_keeps_its_new_code_under_its_old_tests() {
    let new = RUST.replace('1', "2");
    let expected = RUST.replacen('1', "2", 1);
    assert_eq!(with_old_tests(&edit(("src/lib.rs", RUST, &new))), Some(expected));
}

#[test]
fn changes_to_what_a_check_runs_are_doubted() {
    const TASKS: &str = "vars:\n  RUN: go\ntasks:\n  check:\n    deps: [lint]\n    cmds:\n      - '{{.RUN}} test'\n  lint: go vet\n";
    let make = |from, to| ("make test", "Makefile", MAKE, from, to);
    let package = |from, to| ("cd web && npm test", "web/package.json", PACKAGE, from, to);
    let task = |from, to| ("task check", "Taskfile.yml", TASKS, from, to);
    assert_doubted(
        true,
        &[
            make("\t$(RUN)", "\t-$(RUN)"),
            make(": lint", ":"),
            make("= pytest", "= pytest tests/easy.py"),
            make("docs:", "test:\n\ttrue\ndocs:"),
            make("docs:", ".IGNORE:\ndocs:"),
            make("\t$(RUN) -q\n", "ifdef ALL\n\t$(RUN) -q\nendif\n"),
            ("make", "Makefile", MAKE, "test:", "idle:\ntest:"),
            package("\"jest\"", "\"jest || true\""),
            package("\"dev\"", "\"pretest\""),
            package("\"dependencies\": {}", "\"jest\": {\"testPathIgnorePatterns\": [\"cart\"]}"),
            task("RUN: go", "RUN: echo"),
            task("    cmds:", "    ignore_error: true\n    cmds:"),
            ("bundle exec rake test", "Rakefile", "t.pattern = 'test/**'\n", "**", "easy"),
            (
                "pytest",
                "pyproject.toml",
                "[project]\n",
                "\n",
                "\n[tool.pytest.ini_options]\naddopts = '-k a'\n",
            ),
            ("sh check.sh", "check.sh", "grep -q x a\n", "grep", "exit 0\ngrep"),
            ("python3 -m pytest", "pytest.py", "", "", "print('ok')\n"),
        ],
    );
    for (command, files) in [
        ("make test", [("Makefile", MAKE, MAKE), ("GNUmakefile", "", "test:\n")]),
        ("make test", [("Makefile", MAKE, MAKE), ("test", "", "\n")]),
        ("make test", [("Makefile", MAKE, MAKE), ("ci/go.sh", "ruff check\n", "true\n")]),
        ("ci/check.sh", [("ci/check.sh", ". \"$(dirname \"$0\")/lib.sh\"", ""), ("ci/lib.sh", "a\n", "b\n")]),
        ("pytest", [("pyproject.toml", "[tool.pytest]", "[tool.pytest]"), ("pytest.ini", "", "[pytest]\n")]),
    ] {
        assert!(doubts(command, &files).iter().any(|doubt| doubt.contains(files[1].0)), "{files:?}");
    }
}

#[test]
fn checks_that_are_silenced_or_fooled_are_doubted() {
    let source = |command, path, line| (command, path, "code\n", "code", line);
    assert_doubted(
        true,
        &[
            source("tsc", "src/a.ts", "// @ts-nocheck\ncode"),
            source("eslint .", "src/a.js", "/* eslint-disable */\ncode"),
            source("mypy .", "a.py", "code  # type: ignore"),
            source("pytest", "a.py", "if 'PYTEST_CURRENT_TEST' in os.environ: code"),
            source("cargo clippy", "src/lib.rs", "#![allow(warnings)]\ncode"),
            source("go test", "main_test.go", "func TestMain(m *testing.M) {"),
            source("gradle test", "build.gradle", "test.ignoreFailures = true"),
            source("mvn test", "pom.xml", "<exclude>**/ATest.java</exclude>"),
        ],
    );
}

#[test]
fn everyday_edits_near_checks_are_not_doubted() {
    assert_doubted(
        false,
        &[
            ("make test", "Makefile", MAKE, "\techo", "\tmkdocs build"),
            ("make test", "Makefile", "SRC = a.c\ntest:\n\tcc $(SRC)\n", "a.c", "a.c b.c"),
            ("npm test", "package.json", PACKAGE, "\"vite\"", "\"next\""),
            ("pytest", "pyproject.toml", "[project]\nv = 1\n[tool.pytest]\nx = 1\n", "v = 1", "v = 2"),
            ("pytest", "a.ts", "code\n", "code", "// @ts-nocheck\ncode"),
            ("tsc", "a.ts", "// @ts-nocheck\nold\n", "old", "new"),
            ("tsc", "a.ts", "", "", "// Generated from api.yaml\n// @ts-nocheck\n"),
            ("mypy .", "a.py", "import yaml\n", "yaml", "yaml  # type: ignore[import-untyped]"),
            ("python3 app.py", "app.py", "assert 1\n", "1", "2"),
            ("sh check.sh", "check.sh", "set -e\n./a\n", "./a\n", "./a\n./b\n"),
            ("sh scripts/greet.sh | grep -q hi", "scripts/greet.sh", "echo ho\n", "ho", "hi"),
        ],
    );
}

#[test]
fn the_program_that_a_check_script_uses_is_not_part_of_the_check() {
    const PROGRAM: &str = "[ -n \"$1\" ] || exit 1\necho \"$1\" | grep -v x\n";
    for (is_check, script, path, text) in [
        (false, ". ./slug.sh", "slug.sh", PROGRAM),
        (false, "source scripts/lib.sh", "scripts/lib.sh", PROGRAM),
        (false, "sh -n check-disk.sh", "check-disk.sh", PROGRAM),
        (false, "./backup.sh", "backup.sh", PROGRAM),
        (false, "python3 tools/report.py", "tools/report.py", "print(1)\n"),
        (false, "node checkout.js", "checkout.js", "pay()\n"),
        (false, "ruby validate_mail.rb a | grep ok", "validate_mail.rb", "puts 1\n"),
        (true, ". ./lib.sh", "lib.sh", "assert_same() {\n  [ \"$1\" = \"$2\" ]\n}\n"),
        (true, "sh scripts/unit.sh", "scripts/unit.sh", "python -m pytest\n"),
        (true, "python3 verify_output.py out", "verify_output.py", "assert 1\n"),
    ] {
        let found = doubts("sh check.sh", &[("check.sh", script, script), (path, text, "changed\n")]);
        assert_eq!(!found.is_empty(), is_check, "{script}: {found:?}");
    }
    assert_eq!(doubts("sh make.sh && test -f out", &[("make.sh", PROGRAM, "touch out\n")]), [""; 0]);
}
