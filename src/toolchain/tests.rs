//! Tests of what is detected in small sample projects.

use std::fs;

use super::*;

type SampleFiles<'a> = &'a [(&'a str, &'a str)];

fn project(files: SampleFiles) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

/// An empty command stands for none.
fn assert_detected(cases: &[(SampleFiles, Gate, &str)]) {
    for (files, gate, expected) in cases {
        let gates = detect(project(files).path(), &[]).gates;
        assert_eq!(gates.get(gate).map_or("", String::as_str), *expected, "{gate} of {files:?}");
    }
}

#[test]
fn each_toolchain_has_its_commands() {
    use Gate::*;
    let extra = "[project.optional-dependencies]\ndev = ['pytest>=8']\n";
    assert_detected(&[
        (&[("Cargo.toml", "[workspace]")], Test, "cargo test --workspace"),
        (&[("go.mod", ""), (".golangci.yml", "")], Lint, "golangci-lint run"),
        (&[("deno.jsonc", "{/* x */ \"tasks\": {\"test\": \"deno test -A\"}}")], Test, "deno task test"),
        (&[("build.gradle", ""), ("gradlew", "")], Test, "sh ./gradlew test"),
        (&[("pom.xml", "")], Typecheck, "mvn -B compile"),
        (&[("Shop.sln", "Shop.Tests")], Test, "dotnet test"),
        (&[("Package.swift", "")], Build, "swift build"),
        (&[("pubspec.yaml", "sdk: flutter")], Test, "flutter test"),
        (&[("Gemfile", "gem 'rspec'")], Test, "bundle exec rspec"),
        (&[("mix.exs", "")], Test, "mix test"),
        (&[("composer.json", "{}"), ("phpunit.xml.dist", "")], Test, "vendor/bin/phpunit"),
        (&[("pyproject.toml", extra), ("uv.lock", "")], Test, "uv run --extra dev pytest"),
        (&[("pyproject.toml", "[tool.poetry]\n[tool.mypy]")], Typecheck, "poetry run mypy ."),
        (&[("requirements-dev.txt", "ruff"), (".venv/x", "")], Lint, ".venv/bin/python -m ruff check ."),
        (&[("tests/test_a.py", "unittest.TestCase")], Test, "python3 -m unittest discover -s tests"),
        (&[("Cargo.toml", ""), ("Makefile", "lint test: deps\n\tcargo x\n")], Test, "make test"),
        (&[("justfile", "test *args:\n  pytest {{args}}\n")], Test, "just test"),
        (&[("Taskfile.yml", "tasks:\n  test: ctest\n")], Test, "task test"),
        (&[("pyproject.toml", "[tool.mypy]\npackages = ['a']")], Typecheck, "mypy"),
        (&[("pyproject.toml", "[tool.mypy]\n[tool.other]\nfiles = ['a']")], Typecheck, "mypy ."),
        (&[("justfile", "test name:\n  pytest {{name}}\n")], Test, ""),
    ]);
}

#[test]
fn scripts_that_watch_write_download_or_check_nothing_are_passed_over() {
    for (gate, scripts, expected) in [
        (Gate::Test, r#""test": "echo \"Error: no test specified\" && exit 1""#, ""),
        (Gate::Test, r#""test": "jest --watch", "test:ci": "jest""#, "npm run test:ci"),
        (Gate::Test, r#""test": "npm run w", "w": "mocha -w""#, ""),
        (Gate::Test, r#""test": "react-scripts test --watchAll=false""#, "npm run test"),
        (Gate::Lint, r#""lint": "eslint --fix .""#, ""),
        (Gate::Lint, r#""lint": "true""#, ""),
        (Gate::Lint, r#""lint": "pnpm dlx oxlint""#, ""),
        (Gate::Format, r#""format": "prettier --write .""#, ""),
        (Gate::Format, r#""format": "prettier --check .""#, "npm run format"),
        (Gate::Typecheck, r#""check": "svelte-check""#, "npm run check"),
    ] {
        assert_detected(&[(&[("package.json", &format!("{{\"scripts\": {{{scripts}}}}}"))], gate, expected)]);
    }
    let package = r#"{"scripts": {"typecheck": "tsc --noEmit"}, "devDependencies": {"typescript": "5"}}"#;
    let references = r#"{"files": [], "references": [{"path": "app"}],}"#;
    assert_detected(&[(
        &[("package.json", package), ("tsconfig.json", references)],
        Gate::Typecheck,
        "tsc --build",
    )]);
}

#[test]
fn workspaces_and_sub_projects_are_entered() {
    let member = r#"{"scripts": {"test": "jest"}}"#;
    let root = ("package.json", r#"{"workspaces": ["libs/*"]}"#);
    let cases: &[(SampleFiles, &str)] = &[
        (&[root, ("libs/a/package.json", member)], "npm run test --workspaces --if-present"),
        (&[root, ("yarn.lock", ""), ("libs/a/package.json", member)], "cd libs/a && yarn run test"),
        (
            &[
                ("package.json", "{}"),
                ("pnpm-workspace.yaml", "packages:\n  - 'a'\n"),
                ("a/package.json", member),
            ],
            "pnpm --recursive run test",
        ),
        (
            &[("my web/package.json", member), ("examples/package.json", member)],
            "cd 'my web' && npm run test",
        ),
        (
            &[("api/go.mod", ""), ("apps/web/package.json", member)],
            "(cd api && go test ./...) && (cd apps/web && npm run test)",
        ),
    ];
    for (files, expected) in cases {
        assert_detected(&[(files, Gate::Test, expected)]);
    }
}

#[test]
fn a_project_is_described() {
    let package = r#"{"packageManager": "pnpm@9", "dependencies": {"react": "19", "typescript": "5"}}"#;
    let web = project(&[("web/package.json", package)]);
    assert_eq!(stack(web.path()), ["TypeScript", "pnpm", "React"]);
    assert_eq!(missing_install(web.path()).as_deref(), Some("cd web && pnpm install"));
    for name in ["react", "typescript"] {
        assert!(missing_install(web.path()).is_some());
        fs::create_dir_all(web.path().join("web/node_modules").join(name)).unwrap();
    }
    assert_eq!(missing_install(web.path()), None);
    assert!(!is_empty_project(web.path()) && is_empty_project(project(&[("README.md", "")]).path()));
}

#[test]
fn files_are_known_by_name() {
    assert!(is_manifest("a/requirements-dev.txt") && !is_manifest("package.json.bak"));
    assert!(is_lock_file("a/pnpm-lock.yaml") && !is_lock_file("src/lock.rs"));
    assert!(
        is_generated("a/app.min.js") && is_generated("a/__generated__/b.ts") && !is_generated("src/map.js")
    );
}

#[test]
fn other_languages_and_nested_projects_are_parts_unless_a_gate_covers_them() {
    let jest = r#"{"scripts": {"test": "jest"}}"#;
    let turbo = r#"{"workspaces": ["libs/*"], "scripts": {"test": "turbo run test"}}"#;
    let cases: &[(SampleFiles, &str, &str)] = &[
        (&[("package.json", jest), ("Cargo.toml", "")], "", "cargo test"),
        (&[("package.json", r#"{"scripts": {"test": "jest && cargo test"}}"#), ("Cargo.toml", "")], "", ""),
        (&[("Makefile", "test:\n\tsh t.sh\n"), ("go.mod", ""), ("Cargo.toml", "")], "", ""),
        (&[("go.mod", ""), ("site/package.json", jest)], "", "cd site && npm run test"),
        (&[("go.mod", ""), ("tools/a/b/go.mod", "")], "tools/a/b/c/d.go", "cd tools/a/b && go test ./..."),
        (&[("go.mod", ""), ("testdata/a/go.mod", "")], "testdata/a/a.go", ""),
        (&[("Cargo.toml", "[workspace]"), ("core/Cargo.toml", "")], "", ""),
        (&[("package.json", turbo), ("libs/a/package.json", jest)], "libs/a/a.js", ""),
        (
            &[("package.json", jest), ("yarn.lock", ""), ("web/package.json", jest)],
            "",
            "cd web && yarn run test",
        ),
        (&[("api/go.mod", ""), ("web/package.json", jest)], "web/a.js", ""),
    ];
    for (files, changed, expected) in cases {
        let parts = detect(project(files).path(), &[changed.to_string()]).parts;
        let tests: String = parts.iter().filter_map(|part| part.gates.get(&Gate::Test).cloned()).collect();
        assert_eq!(tests, *expected, "{files:?}");
    }
}

#[test]
fn a_command_gets_the_projects_own_programs() {
    let files = [
        (".venv/bin/python3", ""),
        (".venv/bin/mypy", ""),
        ("api/pyproject.toml", "[tool.poetry]\npytest = '8'"),
        ("web/package.json", "{}"),
        ("web/node_modules/.bin/tsc", ""),
    ];
    let tooling = detect(project(&files).path(), &[]);
    for (written, run) in [
        ("CI=1 python3 -m mypy python3", "CI=1 .venv/bin/python3 -m mypy python3"),
        ("mypy a && ruff check", ".venv/bin/mypy a && ruff check"),
        ("cd api/ && pytest -q", "cd api/ && poetry run pytest -q"),
        ("cd web && tsc -b", "cd web && node_modules/.bin/tsc -b"),
        ("(cd web && tsc) && mypy a", "(cd web && node_modules/.bin/tsc) && .venv/bin/mypy a"),
        ("grep -q 'a && mypy b' README.md", "grep -q 'a && mypy b' README.md"),
    ] {
        assert_eq!(tooling.localised(written), run);
    }
}

#[test]
fn a_script_is_judged_by_what_it_runs() {
    let make =
        "smoke: ship\n\tcurl a\nship:\n\tkubectl apply -f a\ntest:\n\t@pytest\ncheck:\n\techo deploy\n";
    let package = r#"{"scripts": {"verify": "npm publish", "ci": "npm publish --dry-run"}}"#;
    let project = project(&[("Makefile", make), ("package.json", package)]);
    let tooling = detect(project.path(), &[]);
    let commands = ["make test smoke", "yarn verify", "make check", "npm run ci", "cd a && make smoke"];
    assert_eq!(commands.map(|command| tooling.is_harmful(command)), [true, true, false, false, false]);
    assert_eq!(tooling.identity("make test"), tooling.identity("python3 -m pytest"));
}

#[test]
fn a_harmful_script_is_found_in_any_folder() {
    let root =
        r#"{"workspaces": ["apps/*"], "scripts": {"ci": "cd apps/web && npm run verify", "qa": "deploy"}}"#;
    let project = project(&[
        ("package.json", root),
        ("apps/web/package.json", r#"{"name": "@shop/site", "scripts": {"verify": "deploy", "qa": "jest"}}"#),
        ("apps/web/src/a.js", ""),
        (
            "apps/api/package.json",
            r#"{"scripts": {"verify": "jest", "lint": "eslint", "postlint": "deploy"}}"#,
        ),
        ("tools/a/Makefile", "check:\n\tkubectl apply\nloop:\n\tmake -C ../a loop\n"),
        ("ops.mk", "smoke:\n\t@$(MAKE) -C tools/a check\n"),
    ]);
    let tooling = detect(project.path(), &[]);
    let harmful = "cd apps/web && npm run verify|cd apps && cd ./web/src/ && CI=1 yarn verify|npm run ci|\
        npm --prefix apps/web run verify|npm run verify --prefix=apps/web|pnpm -C apps/web verify|\
        npm run verify -w apps/web|npm run verify --workspace=@shop/site|yarn workspace @shop/site verify|\
        pnpm --filter site verify|pnpm -F 'api...' verify|pnpm -r verify|npm run verify --workspaces|\
        npx turbo run verify|nx run site:verify|yarn --cwd apps/api lint|cd apps/web && pnpm -w run qa|\
        make -C tools/a check|make -Ctools -C a check|make -f ops.mk smoke|(cd apps/web && true) && npm run qa";
    harmful.split('|').for_each(|command| assert!(tooling.is_harmful(command), "{command}"));
    let harmless = "cd apps/api && npm run verify|pnpm --filter api verify|npm --prefix apps/web run qa|\
        npm run qa -w apps/web|make -C tools/a loop";
    harmless.split('|').for_each(|command| assert!(!tooling.is_harmful(command), "{command}"));
}

#[test]
fn a_list_of_harmful_scripts_in_a_journal_is_still_read() {
    let tooling: Tooling =
        serde_json::from_str(r#"{"test": "make test", "harmful": ["make ship"]}"#).unwrap();
    assert_eq!(tooling.gates.len(), 1);
}

#[test]
fn a_spelling_stands_for_the_gate_only_if_it_runs_the_same_tests() {
    let (test, stray) = (("tests/test_a.py", ""), ("lib/b_test.py", ""));
    let listed = ("pyproject.toml", "[tool.pytest.ini_options]\ntestpaths = [\n  'tests',\n]\n[a]\nb = 1");
    let (jest, spec) = (("package.json", r#"{"scripts": {"test": "jest"}}"#), ("tests/a.test.js", ""));
    let case = ("tests/test_a.py", "TestCase");
    let cases: &[(SampleFiles, &str, &str)] = &[
        (
            &[listed, test, stray],
            "pytest ./tests/ -q|pytest -v --tb short",
            "pytest .|pytest -qq|pytest -q -q",
        ),
        (
            &[("pytest.ini", ""), test],
            "pytest tests|pytest .",
            "pytest tests -k a|pytest -x|pytest tests/test_a.py",
        ),
        (&[("pytest.ini", ""), test, stray], "pytest tests lib", "pytest tests|pytest tests lib >out"),
        (
            &[("pytest.ini", "[pytest]\naddopts = -q --doctest-modules"), test],
            "pytest -v",
            "pytest -q|pytest tests",
        ),
        (&[listed, test, ("tests/pytest.ini", "")], "pytest -q", "pytest tests"),
        (
            &[("api/pytest.ini", ""), ("api/setup.py", ""), ("api/t/test_a.py", "")],
            "cd api/ && pytest t",
            "pytest t",
        ),
        (
            &[case, ("tests/__init__.py", "")],
            "python -m unittest -v|unittest discover -s tests",
            "unittest tests",
        ),
        (&[case], "python3 -m unittest discover tests/ -v", "python3 -m unittest"),
        (&[jest, spec], "npm test -- --verbose|npx jest tests/", "npm test -- -t a|jest tests/a.test.js"),
        (&[jest, spec, ("src/b.spec.ts", "")], "yarn test --verbose", "npm test -- tests"),
        (&[jest, spec, ("jest.config.js", "testMatch")], "jest", "jest tests"),
        (&[("Cargo.toml", "[package]")], "cargo test --all -q -- --nocapture", "cargo test --all-targets"),
        (&[("Cargo.toml", "[package]\n[workspace]")], "cargo test --all", "cargo test"),
        (&[("go.mod", "")], "go test -v -count=1 ./...", "go test|go test -short ./..."),
    ];
    for (files, same, others) in cases {
        let project = project(files);
        let tooling = detect(project.path(), &[]);
        let is_gate = |command| tooling.identity(command) == tooling.identity(&tooling.gates[&Gate::Test]);
        same.split('|').for_each(|command| assert!(is_gate(command), "{command} in {files:?}"));
        others.split('|').for_each(|command| assert!(!is_gate(command), "{command} in {files:?}"));
    }
}

#[test]
fn a_taskfile_of_endless_aliases_or_depth_has_no_tasks() {
    let aliases: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for start in [format!("a0: &a0 x\n{aliases}"), format!("a:\n {}x\n", "- ".repeat(100_000))] {
        assert!(taskfile::parse(&format!("{start}tasks:\n  test: a\n")).rules.is_empty());
    }
}

#[test]
fn a_projects_site_is_found() {
    let server = |command: &str| Some(Site::Server(command.to_owned()));
    let scripts = |json: &str| format!(r#"{{"scripts": {json}}}"#);
    let (vite, both) = (scripts(r#"{"dev": "vite"}"#), scripts(r#"{"dev": "node api.js & vite"}"#));
    let (desktop, live) = (scripts(r#"{"dev": "tauri dev"}"#), scripts(r#"{"start": "vercel deploy"}"#));
    let serve = "python3 manage.py runserver --noreload 127.0.0.1:$PORT";
    let migrate_and_serve = format!("python3 manage.py migrate --noinput && {serve}");
    let cases = [
        (&[("package.json", &*vite), ("pnpm-lock.yaml", ""), ("index.html", "")][..], server("pnpm run dev")),
        (&[("package.json", &both)], Some(Site::Servers("npm run dev".to_owned()))),
        (
            &[("api/package.json", &vite), ("web/package.json", &vite), ("web/index.html", "")],
            server("cd web && npm run dev"),
        ),
        (&[("package.json", &desktop)], None),
        (&[("package.json", &live)], None),
        (&[("public/index.html", "")], Some(Site::File("public/index.html".to_owned()))),
        (&[("manage.py", ""), ("shop/settings.py", "sqlite3 if DEBUG else postgresql")], server(serve)),
        (
            &[("manage.py", ""), ("shop/settings.py", "django.db.backends.sqlite3")],
            Some(Site::WithDatabase { serve: serve.to_owned(), migrate_and_serve }),
        ),
        (&[("README.md", "")], None),
    ];
    for (files, expected) in cases {
        let is_ruled_out =
            matches!(expected, Some(Site::WithDatabase { .. })) && std::env::var_os("DATABASE_URL").is_some();
        assert!(is_ruled_out || detect(project(files).path(), &[]).site == expected, "{files:?}");
    }
}
