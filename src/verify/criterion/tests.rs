//! Tests of how criteria are sorted into gates, commands, browser checks and reviews.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// The gates, the commands (each after a `$`) and the flags as one list, to keep each case on a line.
fn summary(sorted: &Classified) -> String {
    let gates = sorted.gates.iter().map(Gate::to_string);
    let commands = sorted.commands.iter().map(|command| format!("${command}"));
    let flags = [("browser", sorted.browser), ("review", sorted.review)];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned());
    gates.chain(commands).chain(flags).collect::<Vec<_>>().join(", ")
}

fn assert_sorted(sorter: fn(&str) -> Classified, cases: &[(&str, &str)]) {
    let results = cases.iter().map(|(text, expected)| (text, expected, summary(&sorter(text))));
    let wrong: Vec<_> = results.filter(|(_, expected, got)| got != *expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn gates_are_named_in_many_languages() {
    assert_sorted(
        sort,
        &[
            ("Typecheck passes", "typecheck"),
            ("- [ ] Type checking succeeds.", "typecheck"),
            ("No TypeScript errors or warnings", "typecheck"),
            ("The TypeScript code compiles", "typecheck"),
            ("The project builds without errors", "build"),
            ("Lint, formatting and the test suite are green", "test, lint, format"),
            ("lint/typecheck pass", "typecheck, lint"),
            ("mypy passes", "typecheck"),
            ("make tests pass", "test"),
            ("Tests pass for expired tokens", "test, review"),
            ("Tests for the basket total pass", "test, review"),
            ("Totals are rounded; lint passes", "lint, review"),
            ("Todas las pruebas pasan", "test"),
            ("Les tests passent sans erreur", "test"),
            ("Alle Tests laufen fehlerfrei", "test"),
            ("Проверка типов проходит", "typecheck"),
            ("型チェックでエラーがないこと", "typecheck"),
            ("通过类型检查", "typecheck"),
            ("모든 테스트 통과", "test"),
        ],
    );
}

#[test]
fn commands_are_lifted_whole() {
    assert_sorted(
        sort,
        &[
            ("make smoke passes", "$make smoke"),
            ("cargo test suite passes", "$cargo test"),
            ("go test ./... exits 0.", "$go test ./..."),
            (
                "cargo clippy --all-targets -- -D warnings is clean",
                "$cargo clippy --all-targets -- -D warnings",
            ),
            (
                "cd api && poetry run pytest -m 'not slow' passes",
                "$cd api && poetry run pytest -m 'not slow'",
            ),
            ("`pnpm --filter shop lint` and `pnpm build` succeed", "$pnpm --filter shop lint, $pnpm build"),
            ("make lint and make test pass", "$make lint, $make test"),
            ("Run 'yarn test:unit' and see that it is green", "review"),
            ("Lint is clean (just check)", "$just check"),
            ("./gradlew clean :app:testDebugUnitTest succeeds", "$./gradlew clean :app:testDebugUnitTest"),
            ("CI=1 npx jest basket passes with 90% coverage", "$CI=1 npx jest basket, review"),
            ("ruff check src tests reports no issues", "$ruff check src tests"),
            ("pytest tests pass", "$pytest"),
            ("sh scripts/check-links.sh exits with code 0", "$sh scripts/check-links.sh"),
            ("yarn build succeeds in site/", "$cd site/ && yarn build, review"),
            ("Run dotnet test", "$dotnet test"),
            ("执行npm run build无报错", "$npm run build"),
            ("go vet ./... проходит без ошибок", "$go vet ./..."),
            ("mvn verify réussit", "$mvn verify"),
            ("npm run lint 통과", "$npm run lint"),
        ],
    );
}

#[test]
fn what_only_looks_like_a_check_is_never_run() {
    let traps = [
        "npm run dev works",
        "npm ci succeeds",
        "pnpm ci succeeds",
        "npm install && npm test passes",
        "npm test && npm publish succeeds",
        "make test deploy succeeds",
        "`make test deploy` succeeds",
        "mvn clean install succeeds",
        "npm run db:migrate:test succeeds",
        "npm run test:watch works",
        "npx tsc -w succeeds",
        "jest --watchAll passes",
        "eslint . --fix passes",
        "cargo fmt passes",
        "npm run format passes",
        "docker build --push . succeeds",
        "pytest <file> passes",
        "`cargo test {name}` passes",
        "pytest path/to/test.py passes",
        "npm test | tee log passes",
        "`npm test; rm -rf x` passes",
        "`pytest \"$(rm x)\"` passes",
        "npm test fails",
        "npm test does not pass",
        "npm test ne passe pas",
        "npm test が通らない",
        "npm test 不通过",
        "cargo build exits 101",
        "npm run lint exits 0 when the tree is tidy",
        "CI runs npm test",
        "just check that it works",
        "Finds npm test and cargo test correctly",
        "npm test runs Jest",
        "npm test passes against staging",
        "The hook runs `npm test` successfully",
        "README says that npm test passes",
        "Add a step so that npm test passes",
        "npm test prints a table",
        "npm run test passes --coverage to the runner",
        "make test passes arguments on",
        "docker compose exec web pytest passes",
        "npm test passes in the backend folder",
        "python app.py works",
        "npx create-thing test succeeds",
        "Scripts: npm run build, npm run lint",
        "cd / && make test passes",
    ];
    for trap in traps {
        for sorted in [sort(trap), sort_declared(trap)] {
            assert!(sorted.commands.is_empty() && sorted.review, "{trap}: {sorted:?}");
        }
    }
}

#[test]
fn everyday_senses_name_no_gate() {
    let prose = [
        "",
        "date format passes validation",
        "The date format passes",
        "Tests do not pass",
        "The badge is green when tests pass",
        "Test that login succeeds",
        "Test: the app works",
        "Manual tests pass",
        "Test: upload succeeds",
        "The form passes test data to the API",
        "The pattern compiles once",
        "Build a card that works offline",
        "Data is kept in browser storage",
    ];
    assert_sorted(sort, &prose.map(|text| (text, "review")));
}

#[test]
fn browser_checks_are_recognised() {
    assert_sorted(
        sort,
        &[
            ("Verify in browser", "browser"),
            ("Check in the browser that the menu closes", "browser, review"),
            ("Verificar no navegador", "browser"),
            ("ブラウザで確認する", "browser"),
            ("Lint passes. Confirm visually in a browser.", "lint, browser"),
        ],
    );
}

#[test]
fn declared_entries_may_be_bare_conditions() {
    let commands = [
        "cargo test basket",
        "test -f a.txt && ! grep -qi 'to do\\|later' a.txt",
        "cat a.md | grep x",
        "[ -d out ]",
    ];
    for command in commands {
        assert_eq!(summary(&sort_declared(command)), format!("${command}"));
    }
    let prose = [
        "test the form by hand",
        "grep -c x a.md = 0",
        "grep x a.md finds nothing",
        "grep x a > b",
        "cat a.md",
        "npm test || true",
        "npm test in each package",
    ];
    assert_sorted(sort_declared, &prose.map(|text| (text, "review")));
    assert_sorted(sort_declared, &[("lint", "lint"), ("npm test passes", "$npm test")]);
}

#[test]
fn talk_of_failing_tests_needs_both_words() {
    assert!(
        ["Write failing tests", "TDD: tests are red", "失敗するテストを書く"].map(speaks_of_failing_tests)
            == [true; 3]
    );
    assert!(["The red phase of the traffic light", "Add tests"].map(speaks_of_failing_tests) == [false; 2]);
}

#[test]
fn test_suites_are_told_from_other_commands() {
    let suites = [
        "cd web && npm test",
        "(cd a && uv run pytest -q)",
        "timeout 60 go test ./...",
        "sh tests/check.sh",
        "make test",
    ];
    assert_eq!(suites.iter().find(|command| !runs_tests(command)), None);
    assert_eq!(
        ["test -f a", "cargo check --tests", "grep -q pytest a", ""]
            .iter()
            .find(|command| runs_tests(command)),
        None
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_is_sorted_somewhere(text in "((npm|test|cd|make|uv run|-w|--|no|passes|rm|&&|通る|é|[`'\"(;.]|\\PC) ?){0,12}") {
        speaks_of_failing_tests(&text);
        runs_tests(&text);
        for sorted in [sort(&text), sort_declared(&text)] {
            prop_assert_ne!(&sorted, &Classified::default());
            prop_assert!(sorted.commands.iter().all(|command| !command.contains("&& rm ")));
        }
    }
}

#[test]
fn a_check_with_a_harmful_part_or_a_caveat_is_not_run() {
    for text in [
        "npm run smoke:production succeeds",
        "./scripts/smoke.sh --env staging passes",
        "make build-and-run succeeds",
        "npm run lint:autofix passes",
        "UPDATE_EXPECT=1 cargo test passes",
        "npx cypress run --record passes",
        "cmake --build out --target install succeeds",
        "go build -o /usr/local/bin/tool succeeds",
        "pytest tests/a.py::TEST_NAME passes",
        "Optional: npm run test:e2e passes",
        "With the dev server running, npx playwright test passes",
        "tsc --noEmit passes except for errors in legacy/",
        "make test-db succeeds",
        "npm run ci-image succeeds",
        "./scripts/test_env.sh exits 0",
        "npm run db:check passes",
        "npm run test:load passes",
        "tox -e release succeeds",
        "npm test passes on Windows",
        "cargo test passes in the GitHub pipeline",
        "pytest passes under Python 3.8",
    ] {
        assert_eq!(sort(text).commands, [""; 0], "{text}");
    }
}

#[test]
fn harmless_look_alikes_are_run() {
    for (command, outcome) in [
        ("npm run build:prod", "passes"),
        ("ng test --watch=false", "passes"),
        ("npx eslint src --max-warnings 0", "passes"),
        ("python manage.py test orders", "passes"),
        ("./gradlew assembleDebug", "BUILD SUCCESSFUL"),
    ] {
        assert_eq!(sort(&format!("{command} {outcome}")).commands, [command]);
    }
    assert!(sort("Open /cart in the browser and confirm the total").browser);
}
