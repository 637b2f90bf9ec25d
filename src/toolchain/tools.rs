//! The one table of the programs that check a project, and of those that start them.

use itertools::Itertools;

use self::Home::*;
use self::Takes::*;
use super::gate::Gate::{self, *};
use super::source::Language::{self, Go, JavaScript, LikeC, Python, Ruby, Rust, TypeScript};

/// A row of the table. Tools share a row when all their fields are equal.
#[derive(Clone, Copy)]
pub struct Tool {
    /// Comma-separated names, each a program and its subcommands.
    names: &'static str,
    /// The gate that the tool checks. It is `None` if the gate depends on what the tool is told to run.
    pub gate: Option<Gate>,
    pub takes: Takes,
    pub home: Home,
    /// The only languages whose code the program's tests can run. It is empty if they may run any.
    pub languages: &'static [Language],
    /// The flags that change neither which tests it runs nor its summary, if we know them.
    pub harmless_flags: Option<&'static str>,
    /// This is set if the tool takes test files as its last arguments. It holds the flags that stop the tool at the first
    /// failure, with a space before each.
    pub stop_flags: Option<&'static str>,
}

/// What may follow a tool's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Paths,
    /// Paths, or a plain word that selects tests.
    Filter,
    /// A path, without which the tool does nothing useful. In prose, its bare name therefore means the gate.
    Target,
    /// One of [`READ_ONLY_FLAGS`], without which the tool rewrites or watches files.
    CheckFlag,
    /// One script of the project, whose name must be that of a check.
    Script,
    /// One or more tasks, each of whose names must be that of a check.
    Tasks,
    /// A script file, whose name must be that of a check.
    File,
    /// Another tool.
    Runner,
}

/// Where a project keeps its own copy of a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    /// It has none, and the program is found on PATH.
    System,
    NodeModules,
    PythonEnvironment,
    Composer,
    Bundler,
}

pub const READ_ONLY_FLAGS: &str = "--check -check --check-only --check-formatted --verify-no-changes --test \
    --output=none --watch=false --no-watch --single-run";

const WEB: &[Language] = &[JavaScript, TypeScript];

/// Of the rows that fit a command, the first is used. So a longer name comes before a shorter one that it starts with.
const TOOLS: &[Tool] = &[
    // Test runners.
    checker(Test, Filter, NodeModules, "vitest run"),
    checker(Test, Paths, NodeModules, "vitest")
        .running(WEB)
        .harmless("--run --silent --no-color --reporter=verbose --reporter=dot --reporter=default")
        .taking_files(" --bail=1"),
    checker(Test, Filter, NodeModules, "jest")
        .running(WEB)
        .harmless("--verbose --silent --colors --no-color --no-colors")
        .taking_files(" --bail=1"),
    checker(Test, Paths, NodeModules, "mocha")
        .running(WEB)
        .harmless("--colors --no-colors --reporter=spec --reporter=dot"),
    checker(Test, Paths, NodeModules, "ava,tsx --test").running(WEB),
    checker(Test, CheckFlag, NodeModules, "ng test,karma start").running(WEB),
    checker(Test, Paths, System, "node --test").running(WEB).taking_files(""),
    checker(Test, Filter, System, "bun test").running(WEB).harmless("--dots"),
    checker(Test, Filter, System, "deno test").running(WEB),
    checker(Test, Filter, NodeModules, "playwright test,nx test"),
    checker(Test, Paths, NodeModules, "cypress run,hardhat test"),
    checker(Test, Paths, PythonEnvironment, "pytest")
        .running(&[Python])
        .harmless("-v -vv -vvv --verbose -ra -rA --no-header --tb=* --color=* --durations=*")
        .taking_files(" -x"),
    checker(Test, Paths, System, "unittest discover"),
    checker(Test, Paths, System, "unittest").running(&[Python]).harmless("-v --verbose -q --quiet"),
    checker(Test, Paths, PythonEnvironment, "tox,nox").running(&[Python]),
    checker(Test, Filter, System, "manage.py test").running(&[Python]),
    checker(Test, Filter, System, "cargo test")
        .running(&[Rust])
        .harmless("-v --verbose -q --quiet --color=* --nocapture --show-output"),
    checker(Test, Filter, System, "cargo nextest run"),
    checker(Test, Paths, System, "go test").running(&[Go]).harmless("-v -count=1"),
    checker(Test, Paths, Bundler, "rspec")
        .running(&[Ruby])
        .harmless("--color --no-color -fd -fp --format=documentation --format=progress")
        .taking_files(" --fail-fast"),
    checker(Test, Paths, Bundler, "rails test").running(&[Ruby]),
    checker(Test, Paths, System, "mix test").running(&[Ruby]),
    checker(Test, Paths, Composer, "phpunit,pest").running(&[LikeC]),
    checker(Test, Paths, System, "dotnet test,swift test,flutter test,dart test").running(&[LikeC]),
    checker(Test, Paths, System, "artisan test,ctest,bats,forge test,zig build test,zig test,sbt test"),
    checker(Test, Paths, System, "bazel test,cabal test,stack test,xcodebuild test,cargo llvm-cov"),
    checker(Test, Paths, System, "gleam test,busted"),
    checker(Test, Filter, System, "lein test,meson test,dune test,dune runtest,crystal spec"),
    // Type checkers.
    checker(Typecheck, Paths, NodeModules, "tsc,vue-tsc,tsgo,svelte-check,astro check,nuxi typecheck"),
    checker(Typecheck, Paths, PythonEnvironment, "pyright,basedpyright,ty check"),
    checker(Typecheck, Target, PythonEnvironment, "mypy"),
    checker(Typecheck, Paths, Composer, "phpstan analyse,phpstan analyze,phpstan,psalm"),
    checker(Typecheck, Paths, Bundler, "srb tc"),
    checker(Typecheck, Paths, System, "cargo check,deno check,mix dialyzer,flutter analyze,dart analyze"),
    checker(Typecheck, Target, System, "py_compile,compileall,node --check,bash -n,sh -n,php -l,ruby -c"),
    // Linters.
    checker(Lint, Paths, NodeModules, "biome check,biome lint,biome ci,oxlint,next lint,ng lint"),
    checker(Lint, Paths, NodeModules, "expo lint,prisma validate"),
    checker(Lint, Target, NodeModules, "eslint,stylelint,markdownlint"),
    checker(Lint, Paths, PythonEnvironment, "ruff check,flake8"),
    checker(Lint, Target, PythonEnvironment, "pylint,bandit"),
    checker(Lint, Paths, Composer, "phpcs"),
    checker(Lint, Paths, Bundler, "rubocop,standardrb"),
    checker(Lint, Paths, System, "cargo clippy,cargo deny check,go vet,golangci-lint run,deno lint"),
    checker(Lint, Paths, System, "swiftlint lint,swiftlint,mix credo,ktlint,luacheck,nix flake check"),
    checker(Lint, Paths, System, "actionlint,helm lint,buf lint,tflint,terraform validate"),
    checker(Lint, Target, System, "shellcheck,staticcheck,yamllint,hadolint"),
    // Builders.
    checker(Build, Paths, NodeModules, "vite build,next build,astro build,ng build,nuxt build,expo export"),
    checker(Build, Paths, PythonEnvironment, "mkdocs build"),
    checker(Build, Paths, System, "cargo build,cargo doc,go build,dotnet build,swift build,flutter build"),
    checker(Build, Paths, System, "mix compile,zig build,docker build,docker compose build,cmake --build"),
    checker(Build, Paths, System, "bazel build,forge build,xcodebuild build,cabal build,uv build"),
    checker(Build, Paths, System, "lake build,dune build,anchor build,stack build,gleam build,jekyll build"),
    // Formatters.
    checker(Format, CheckFlag, NodeModules, "prettier"),
    checker(Format, CheckFlag, PythonEnvironment, "ruff format,black,isort"),
    checker(Format, CheckFlag, Composer, "pint"),
    checker(Format, CheckFlag, System, "cargo fmt,rustfmt,deno fmt,dotnet format,mix format,dart format"),
    checker(Format, CheckFlag, System, "terraform fmt,zig fmt,forge fmt"),
    // Programs that start a script, a task or another tool.
    starter(Script, System, "npm run,npm run-script,pnpm run,yarn run,bun run,deno task"),
    starter(Script, System, "composer run,composer run-script"),
    starter(Runner, System, "npx,bunx,npm exec,pnpm exec,yarn exec,bun x,uv run,poetry run,pdm run"),
    starter(Runner, System, "pipenv run,hatch run,bundle exec,python -m,python3 -m,python,python3,php"),
    starter(Runner, System, "pnpm,yarn,bun run"),
    starter(Script, System, "npm,pnpm,yarn,composer,mise run"),
    starter(Script, NodeModules, "nx run,nx"),
    starter(Tasks, System, "make,just,task"),
    starter(Tasks, NodeModules, "turbo run,turbo"),
    starter(Tasks, Bundler, "rake").running(&[Ruby]),
    starter(Tasks, System, "gradle,gradlew,mvn,mvnw").running(&[LikeC]),
    starter(File, System, "sh,bash,zsh,node,python,python3,ruby,php,tsx,bun run,bun,uv run"),
];

const fn starter(takes: Takes, home: Home, names: &'static str) -> Tool {
    Tool { names, gate: None, takes, home, languages: &[], harmless_flags: None, stop_flags: None }
}

const fn checker(gate: Gate, takes: Takes, home: Home, names: &'static str) -> Tool {
    Tool { gate: Some(gate), ..starter(takes, home, names) }
}

impl Tool {
    const fn running(self, languages: &'static [Language]) -> Self {
        Self { languages, ..self }
    }

    const fn harmless(self, flags: &'static str) -> Self {
        Self { harmless_flags: Some(flags), ..self }
    }

    const fn taking_files(self, stop_flags: &'static str) -> Self {
        Self { stop_flags: Some(stop_flags), ..self }
    }
}

/// Every tool by its name, in the order of the table.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Tool)> {
    TOOLS.iter().flat_map(|tool| tool.names.split(',').map(move |name| (name, tool)))
}

/// The first word of a tool's name.
pub fn program(name: &str) -> &str {
    name.split_once(' ').map_or(name, |(program, _)| program)
}

/// The programs that projects keep in this home.
pub(super) fn kept_in(home: Home) -> impl Iterator<Item = &'static str> {
    all().filter(move |(_, tool)| tool.home == home).map(|(name, _)| program(name)).unique()
}
