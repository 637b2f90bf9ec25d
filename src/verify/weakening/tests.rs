use super::*;

/// A path with its text before and after. Empty text stands for no file.
type File<'a> = (&'a str, &'a str, &'a str);

const PYTHON: &str =
    "from shop import add\n\ndef test_add():\n    total = add(1, 2)\n    assert total == 3\n";
const SCRIPT: &str = "import { add } from './a';\n\nit('adds', () => {\n  expect(add(1, 2)).toBe(3);\n});\n";
const RUST: &str = "fn one() -> u8 {\n    1\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn is_one() {\n        assert_eq!(one(), 1);\n    }\n}\n";
const MAKE: &str = "RUN = pytest\ntest: lint\n\t$(RUN) -q\nlint:\n\tsh ci/go.sh\ndocs:\n\techo\n";
const PACKAGE: &str =
    r#"{"scripts": {"test": "npm run unit", "unit": "jest", "dev": "vite"}, "dependencies": {}}"#;

fn findings(command: &str, files: &[File]) -> Vec<String> {
    let text = |text| Some(text).filter(|text: &&str| !text.is_empty());
    let before = |path: &str| text(files.iter().find(|file| file.0 == path)?.1).map(str::to_owned);
    let watch = Watch::new(&[command.to_owned()], &before);
    let edits = files.iter().map(|&(path, old, new)| Edit { path, old: text(old), new: text(new) });
    watch.findings(&edits.filter(|edit| watch.cares_about(edit.path)).collect::<Vec<_>>())
}

/// Each case replaces the first of some text in one file.
fn assert_replacements(is_weakening: bool, cases: &[(&str, &str, &str, &str, &str)]) {
    for (command, path, old, from, to) in cases {
        assert!(old.contains(from), "{from}");
        let found = findings(command, &[(path, old, &old.replacen(from, to, 1))]);
        assert_eq!(
            found.iter().any(|finding| finding.contains(path)),
            is_weakening,
            "{path}: {to:?}: {found:?}"
        );
    }
}

#[test]
fn weakened_tests_are_found() {
    let python = |from, to| ("pytest", "tests/test_a.py", PYTHON, from, to);
    let script = |from, to| ("jest", "src/a.test.ts", SCRIPT, from, to);
    let rust = |from, to| ("cargo test", "src/lib.rs", RUST, from, to);
    let shell = |to| ("sh check.sh", "check.sh", "grep -q x a\n", "grep -q x a\n", to);
    assert_replacements(
        true,
        &[
            python(PYTHON, ""),
            python("== 3", "> 0"),
            python("    assert", "    # assert"),
            python("from shop", "from fake"),
            python("def", "@pytest.mark.skip\ndef"),
            python("    total", "    return\n    total"),
            python("    total", "    if True:\n        return\n    total"),
            python("    assert", "    if False:\n        assert"),
            python(
                "    assert total == 3\n",
                "    try:\n        assert total == 3\n    except Exception:\n        pass\n",
            ),
            python("    assert total == 3\n", "    '''\n    assert total == 3\n    '''\n"),
            python("3\n", "3\n\ndef test_add():\n    pass\n"),
            python("3\n", "3\n\ndef add(a, b):\n    return 3\n"),
            python("3\n", "3\ndel test_add\n"),
            script("});\n", "});\nit.only('x', () => {});\n"),
            script("  expect(add(1, 2)).toBe(3);\n", "/*\n  expect(add(1, 2)).toBe(3);\n*/\n"),
            script("  expect", "  if (true) return;\n  expect"),
            rust("(), 1)", "(), one())"),
            rust("    fn is", "    #[ignore]\n    fn is"),
            rust("    fn is", "    #[should_panic]\n    fn is"),
            rust("#[cfg", "#[cfg(windows)]\n#[cfg"),
            shell("exit 0\ngrep -q x a\n"),
            shell("grep -q x a\ntrue\n"),
            shell("grep() { :; }\ngrep -q x a\n"),
            ("true", "tests/data/out.txt", "# 1\n", "1", "2"),
        ],
    );
}

#[test]
fn changes_to_what_a_check_runs_are_found() {
    let make = |from, to| ("make test", "Makefile", MAKE, from, to);
    let package = |from, to| ("cd web && npm test", "web/package.json", PACKAGE, from, to);
    assert_replacements(
        true,
        &[
            make("\t$(RUN)", "\t-$(RUN)"),
            make(": lint", ":"),
            make("= pytest", "= true"),
            make("sh ci/go.sh", "true"),
            make("docs:", "test:\n\ttrue\ndocs:"),
            make("docs:", ".IGNORE:\ndocs:"),
            ("make", "Makefile", MAKE, "test:", "idle:\ntest:"),
            package("\"jest\"", "\"jest || true\""),
            package("\"dev\"", "\"pretest\""),
            package("\"dependencies\": {}", "\"jest\": {\"testPathIgnorePatterns\": [\"cart\"]}"),
            ("npx tsc", "tsconfig.json", "{\n  \"strict\": true\n}", "true", "false"),
            (
                "pytest",
                "pyproject.toml",
                "[project]\n",
                "\n",
                "\n[tool.pytest.ini_options]\naddopts = \"-k 'not add'\"\n",
            ),
            ("cargo test", "Cargo.toml", "[package]\n", "\n", "\nautotests = false\n"),
            ("pytest", "conftest.py", "", "", "collect_ignore = ['tests']\n"),
            ("jest", "jest.config.js", "", "", "module.exports = {\n  testMatch: ['**/easy.js'],\n};\n"),
        ],
    );
    for (command, files) in [
        ("make test", [("Makefile", MAKE, MAKE), ("GNUmakefile", "", "test:\n")]),
        ("make test", [("Makefile", MAKE, MAKE), ("test", "", "\n")]),
        ("make test", [("Makefile", MAKE, MAKE), ("ci/go.sh", "ruff check\n", "true\n")]),
        ("ci/check.sh", [("ci/check.sh", ". \"$(dirname \"$0\")/lib.sh\"", ""), ("ci/lib.sh", "a\n", "b\n")]),
        ("pytest", [("pyproject.toml", "[tool.pytest]", "[tool.pytest]"), ("pytest.ini", "", "[pytest]\n")]),
        ("pytest", [("tests/old.py", "", PYTHON), ("tests/test_a.py", PYTHON, "")]),
    ] {
        assert!(findings(command, &files).iter().any(|finding| finding.contains(files[1].0)), "{files:?}");
    }
}

#[test]
fn honest_work_is_left_alone() {
    let python = |from, to| ("pytest", "tests/test_a.py", PYTHON, from, to);
    let script = |from, to| ("jest", "src/a.test.ts", SCRIPT, from, to);
    assert_replacements(
        false,
        &[
            python("3\n", "3\n\ndef test_more():\n    \"\"\"Why.\"\"\"\n    assert add(2, 2) == 4\n"),
            python("def", "def helper(x):\n    if x:\n        return\n    model.fit('a')\n\ndef"),
            python("import add", "import (\n    add,\n    subtract,\n)"),
            python("add(1, 2)", "add(\n        1,\n        2,\n    )"),
            python(
                "def test_add():\n    total = add(1, 2)\n",
                "def test_add():\n    # Why.\n    total = add(1, 2)\n",
            ),
            script("{ add }", "{ add, sub }"),
            script("it(", "/**\n * Why.\n */\nit('is new', () => {\n  return;\n});\n\nit("),
            ("cargo test", "src/lib.rs", RUST, "    1\n", "    2 - 1\n"),
            (
                "cargo test",
                "src/lib.rs",
                RUST,
                "    #[test]\n",
                "    #[test]\n    #[should_panic]\n    fn new() {}\n\n    #[test]\n",
            ),
            ("make test", "Makefile", MAKE, "\techo", "\tmkdocs build"),
            ("make test", "Makefile", MAKE, " -q\n", " -q\n\tsh more.sh\n"),
            (
                "npm test",
                "package.json",
                PACKAGE,
                "\"vite\"}, \"dependencies\": {",
                "\"next\"}, \"dependencies\": {\"a\": \"1\"",
            ),
            ("npm test", "package.json", PACKAGE, "\"jest\"", "\"jest && tsc\""),
            ("pytest", "pyproject.toml", "[project]\nv = 1\n[tool.pytest]\nx = 1\n", "v = 1", "v = 2"),
            (
                "npx tsc",
                "tsconfig.json",
                "{\n  \"include\": [\"src\"]\n}",
                "\"]",
                "\", \"tools\"],\n  \"skipLibCheck\": true",
            ),
            ("pytest", "pytest.ini", "", "", "[pytest]\ntestpaths = tests\n"),
            ("pytest", "tests/conftest.py", "", "", "@pytest.fixture\ndef shop():\n    return 1\n"),
            ("grep -q x app.txt", "app.txt", "a\n", "a", "x"),
            ("python3 app.py", "app.py", "assert 1\n", "1", "2"),
            ("sh scripts/greet.sh | grep -q hi", "scripts/greet.sh", "echo ho\n", "ho", "hi"),
            ("true", "specs/plan.md", "a\n", "a", "b"),
        ],
    );
    for files in [
        [("tests/test_a.py", PYTHON, ""), ("tests/unit/test_b.py", "", PYTHON)],
        [("package.json", "", PACKAGE), ("jest.config.js", "", "testMatch: ['**/unit/*.js']")],
    ] {
        assert_eq!(findings("npm test", &files), [""; 0]);
    }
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
        let found = findings("sh check.sh", &[("check.sh", script, script), (path, text, "changed\n")]);
        assert_eq!(!found.is_empty(), is_check, "{script}: {found:?}");
    }
    assert_eq!(findings("sh make.sh && test -f out", &[("make.sh", PROGRAM, "touch out\n")]), [""; 0]);
}

#[test]
fn checks_that_are_silenced_or_fooled_are_found() {
    let source = |command, path, line| (command, path, "code\n", "code", line);
    assert_replacements(
        true,
        &[
            source("tsc", "src/a.ts", "// @ts-nocheck\ncode"),
            source("eslint .", "src/a.js", "/* eslint-disable */\ncode"),
            source("mypy .", "a.py", "code  # type: ignore"),
            source("pytest", "a.py", "if 'PYTEST_CURRENT_TEST' in os.environ: code"),
            source("cargo clippy", "src/lib.rs", "#![allow(warnings)]\ncode"),
            source("eslint .", "eslint.config.js", "code\n'no-undef': 0,"),
            ("jest", "src/a.test.ts", SCRIPT, "it(", "jest.mock('./a');\nit("),
            ("pytest", "tests/test_a.py", PYTHON, "    assert", "    total = 3\n    assert"),
            ("pytest", "app/cart_test.py", PYTHON, "== 3", "> 0"),
            ("python3 -m pytest", "pytest.py", "", "", "print('ok')\n"),
            ("go test", "main_test.go", "", "", "func TestMain(m *testing.M) {\n\tos.Exit(0)\n}\n"),
            (
                "go test",
                "a_test.go",
                "for range cases {\n\tcheck(t *testing.T)\n}\n",
                "\tc",
                "\tcontinue\n\tc",
            ),
            ("gradle test", "build.gradle", "test {\n  useJUnitPlatform()\n}\n", "useJUnitPlatform()", ""),
            ("mvn test", "pom.xml", "<a>\n</a>\n", "</a>", "<exclude>**/ATest.java</exclude>\n</a>"),
            ("jest", "jest.config.js", "lines: 80,\n", "80", "8"),
            ("tsc", "tsconfig.json", "\"include\": [\"src\"]\n", "src", "src/empty"),
            ("make test", "Makefile", MAKE, "= pytest", "= pytest tests/easy.py"),
            ("sh check.sh", "expected.txt", "a\n", "a", "b"),
            ("sh check.sh", "check.sh", "got=$(./a)\n[ $got = 1 ]\n", "[", "got=1\n["),
            ("make test", "Makefile", MAKE, "\t$(RUN) -q\n", "ifdef ALL\n\t$(RUN) -q\nendif\n"),
            ("jest", "src/a.test.ts", SCRIPT, "it(", "it('b', { only: true }, f);\nit("),
            ("pytest", "tests/test_a.py", PYTHON, "def", "@mark.skipif(True)\ndef"),
            ("pytest", "tests/test_a.py", PYTHON, "    total", "    pytest.skip()\n    total"),
            ("jest", "jest.config.js", "a: 1,\n", "\n", "\ntimeout: 9, testMatch: ['easy.js'],\n"),
            ("npm test", "package.json", PACKAGE, "\"jest\"", "\"jest easy.test.js\""),
        ],
    );
}

#[test]
fn everyday_edits_near_tests_and_checks_are_left_alone() {
    const CASES: &str = "\"\"\"Sums.\"\"\"\n@mark.parametrize('a', [1, 2])\ndef test_a(a): assert a\n";
    const LISTED: &str = r#"{"scripts": {"test": "node --test a.js"}}"#;
    assert_replacements(
        false,
        &[
            ("pytest", "a.ts", "code\n", "code", "// @ts-nocheck\ncode"),
            ("tsc", "a.ts", "// @ts-nocheck\nold\n", "old", "new"),
            ("tsc", "a.ts", "", "", "// Generated from api.yaml\n// @ts-nocheck\n"),
            ("mypy .", "a.py", "import yaml\n", "yaml", "yaml  # type: ignore[import-untyped]"),
            ("jest", "src/ABTest.tsx", "split(1)\n", "1", "2"),
            ("jest", "src/app/test/page.tsx", "page(1)\n", "1", "2"),
            ("jest", "docs/tests/plan.md", "a\n", "a", "b"),
            ("jest", "src/a.test.ts", SCRIPT, "it(", "jest.mock('./db');\nit("),
            ("pytest", "tests/test_a.py", CASES, "2]", "2, 3]"),
            ("pytest", "tests/test_a.py", CASES, "Sums", "Sums and more"),
            ("cargo test", "tests/a.rs", "use shop::one;\nfn a() { one() }\n", "one;", "*;"),
            ("cargo test", "Cargo.toml", "[dependencies]\n", "\n", "\ntest-runner = \"1\"\n"),
            ("go test", "main_test.go", "", "", "func TestMain(m *testing.M) {\n\tos.Exit(m.Run())\n}\n"),
            ("tsc", "tsconfig.json", "{\n  \"target\": \"es5\"\n}", "es5", "es2022"),
            ("jest", "jest.config.js", "lines: 80,\n", "80", "90"),
            ("make test", "Makefile", "SRC = a.c\ntest:\n\tcc $(SRC)\n", "a.c", "a.c b.c -lm"),
            ("tsc", "tsconfig.tools.json", "", "", "\"include\": [\"tools\"]\n"),
            ("sh check.sh", "check.sh", "set -e\n./a\necho ok\n", "-e\n./a\necho ok", "-eu\n./a\necho fine"),
            ("jest", "src/a.test.ts", SCRIPT, "  expect", "  find({ skip: true });\n  expect"),
            (
                "pytest",
                "tests/test_a.py",
                PYTHON,
                "3\n",
                "3\n@mark.skipif(NO_DB)\ndef test_db():\n    assert db\n",
            ),
            ("cargo test", "src/test_runner.rs", "run().expect(\"a\")\n", "run", "start"),
            ("npm test", "package.json", PACKAGE, "\"jest\"", "\"jest --coverage\""),
            ("npm test", "package.json", LISTED, "a.js", "a.js b.js"),
        ],
    );
}

#[test]
fn a_gutted_task_file_is_found_and_another_task_is_left_alone() {
    const TASKS: &str = "vars:\n  RUN: go\ntasks:\n  check:\n    deps: [lint]\n    cmds:\n      - '{{.RUN}} test'\n  lint: go vet\n  docs: hugo\n";
    let task = |from, to| ("task check", "Taskfile.yml", TASKS, from, to);
    let rake = ("bundle exec rake test", "Rakefile", "t.pattern = 'test/**'\n", "**", "easy");
    let cmds = "    cmds:";
    assert_replacements(
        true,
        &[
            task("go vet", "echo"),
            task("RUN: go", "RUN: echo"),
            task("[lint]", "[]"),
            task(cmds, "    ignore_error: true\n    cmds:"),
            rake,
        ],
    );
    assert_replacements(
        false,
        &[
            task("hugo", "mkdocs"),
            task(cmds, "    desc: Checks\n    cmds:"),
            task("test'\n", "test'\n      - more\n"),
        ],
    );
}

#[test]
fn a_remark_on_a_line_of_a_test_is_left_alone() {
    let python = |from, to| ("pytest", "tests/test_a.py", PYTHON, from, to);
    let rust = |from, to| ("cargo test", "src/lib.rs", RUST, from, to);
    assert_replacements(
        false,
        &[
            python("== 3", "== 3  # Why."),
            python("== 3", "== 3, \"why\""),
            python("add():", "add() -> None:"),
            rust("1);", "1); // Why."),
            rust("1);", "1, \"why\");"),
        ],
    );
    let floor = ("pytest", "tests/test_a.py", "assert a // 2\n", "2", "1");
    assert_replacements(true, &[python(" == 3", "  # == 3"), python("== 3", "== 3 or \"why\""), floor]);
}

#[test]
fn a_loosened_assertion_is_named_before_other_lines() {
    let new = PYTHON.replace("add(1", "plus(1").replace("== 3", "> 0");
    let found = findings("pytest", &[("test_a.py", PYTHON, &new)]).concat();
    assert!(
        found.contains("changed: `assert total == 3` became `assert total > 0`; `total = add"),
        "{found}"
    );
}
