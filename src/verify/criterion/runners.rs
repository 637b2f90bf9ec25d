//! The programs that only check, and the names that checking scripts go by.

use super::unsafe_args::LIVE_SYSTEMS;
use crate::verify::gate::Gate::{self, *};

/// What may follow a runner's own words.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Paths,
    /// Paths, or a plain word that selects tests.
    Filter,
    /// It does nothing useful without a path, so in prose its bare name means the gate.
    Target,
    /// It rewrites or watches files unless it has one of `READ_ONLY_FLAGS`.
    CheckFlag,
    /// One script of the project, whose name must be that of a check.
    Script,
    /// One or more such names.
    Tasks,
    /// A script file, whose name must be that of a check.
    File,
    /// Another runner.
    Runner,
}

use Takes::*;

/// Comma-separated runners, each a program and its subcommands. The first that fits is used.
pub const RUNNERS: &[(Option<Gate>, Takes, &str)] = &[
    (Some(Test), Filter, "cargo test,cargo nextest run,bun test,vitest run,jest,playwright test,deno test"),
    (
        Some(Test),
        Paths,
        "vitest,mocha,ava,cypress run,node --test,tsx --test,pytest,unittest discover,unittest,tox,nox",
    ),
    (
        Some(Test),
        Paths,
        "go test,dotnet test,swift test,flutter test,dart test,mix test,rspec,rails test,phpunit,pest",
    ),
    (Some(Test), Paths, "artisan test,ctest,bats,forge test,zig build test,zig test,sbt test,bazel test"),
    (
        Some(Test),
        Paths,
        "cabal test,stack test,hardhat test,xcodebuild test,cargo llvm-cov,gleam test,busted",
    ),
    (Some(Test), Filter, "manage.py test,nx test,lein test,meson test,dune test,dune runtest,crystal spec"),
    (Some(Test), CheckFlag, "ng test"),
    (Some(Lint), Paths, "expo lint,prisma validate,luacheck,nix flake check"),
    (
        Some(Build),
        Paths,
        "lake build,dune build,anchor build,stack build,gleam build,jekyll build,expo export",
    ),
    (
        Some(Typecheck),
        Paths,
        "tsc,vue-tsc,tsgo,svelte-check,astro check,nuxi typecheck,cargo check,deno check,pyright",
    ),
    (
        Some(Typecheck),
        Paths,
        "basedpyright,ty check,phpstan analyse,phpstan analyze,phpstan,psalm,srb tc,mix dialyzer",
    ),
    (Some(Typecheck), Paths, "flutter analyze,dart analyze"),
    (Some(Typecheck), Target, "mypy,py_compile,compileall,node --check,bash -n,sh -n,php -l,ruby -c"),
    (
        Some(Lint),
        Paths,
        "cargo clippy,go vet,golangci-lint run,ruff check,flake8,biome check,biome lint,biome ci,oxlint",
    ),
    (
        Some(Lint),
        Paths,
        "next lint,ng lint,deno lint,rubocop,standardrb,phpcs,swiftlint lint,swiftlint,mix credo,ktlint",
    ),
    (Some(Lint), Paths, "actionlint,helm lint,buf lint,tflint,terraform validate,cargo deny check"),
    (
        Some(Lint),
        Target,
        "eslint,stylelint,pylint,shellcheck,staticcheck,yamllint,markdownlint,hadolint,bandit",
    ),
    (
        Some(Build),
        Paths,
        "cargo build,cargo doc,go build,dotnet build,swift build,flutter build,mix compile,zig build",
    ),
    (
        Some(Build),
        Paths,
        "vite build,next build,astro build,ng build,nuxt build,docker build,docker compose build",
    ),
    (
        Some(Build),
        Paths,
        "cmake --build,bazel build,forge build,mkdocs build,xcodebuild build,cabal build,uv build",
    ),
    (
        Some(Format),
        CheckFlag,
        "cargo fmt,rustfmt,prettier,ruff format,black,isort,deno fmt,dotnet format,mix format",
    ),
    (Some(Format), CheckFlag, "dart format,terraform fmt,pint,zig fmt,forge fmt"),
    (
        None,
        Script,
        "npm run,npm run-script,pnpm run,yarn run,bun run,deno task,composer run,composer run-script",
    ),
    (
        None,
        Runner,
        "npx,bunx,npm exec,pnpm exec,yarn exec,bun x,uv run,poetry run,pdm run,pipenv run,hatch run",
    ),
    (None, Runner, "bundle exec,python -m,python3 -m,python,python3,php,pnpm,yarn,bun run"),
    (None, Script, "npm,pnpm,yarn,composer,mise run,nx run,nx"),
    (None, Tasks, "make,just,task,rake,turbo run,turbo,gradle,gradlew,mvn,mvnw"),
    (None, File, "sh,bash,zsh,node,python,python3,ruby,php,tsx,bun run,bun,uv run"),
];

pub const READ_ONLY_FLAGS: &[&str] = &[
    "--check",
    "-check",
    "--check-only",
    "--check-formatted",
    "--verify-no-changes",
    "--test",
    "--output=none",
    "--watch=false",
    "--no-watch",
];

/// Flags that may stand before a subcommand, and take the next word.
pub const VALUE_FLAGS: &str = "-C -F -f -p -w -pl --filter --prefix --cwd --dir --directory --workspace \
    --project --package --extra --group --python --manifest-path workspace -scheme -destination -project \
    -workspace -configuration -sdk";

/// Flags among the arguments that take the next word, whatever it is.
pub const LATER_VALUE_FLAGS: &str = "-D -e -k -m -t -run --bin --test --features --example --config";

const CHECKING_NAMES: &[(Option<Gate>, &str)] = &[
    (Some(Typecheck), "typecheck typechecks types type tsc mypy pyright"),
    (Some(Lint), "lint eslint clippy vet ktlint detekt checkstyle analyze analyse phpstan"),
    (Some(Test), "test tests spec specs unit unittest e2e integration smoke coverage pytest vitest jest"),
    (Some(Build), "build compile assemble"),
    (None, "check checks verify validate ci qa quality bench benchmark"),
];

pub const UNSAFE_NAMES: &str = "watch dev serve start up down deploy publish release push upload install setup \
    init migrate migration seed reset drop delete remove rm purge prune clean destroy fix write update \
    upgrade generate gen create sync ui open debug headed live preview apply record send teardown kill \
    stop and submit ship restore rollback wipe autofix watcher report load stress bump";
/// In `test-db` and `ci-image`, the script provides the thing, and checks nothing.
const PROVIDED: &str = "db database server env environment data fixtures container containers docker image \
    images stack cluster infra services deps shell cert certs";

pub fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// The lower-case words of `test:unit`, `run_tests` or `ktlintCheck`.
fn parts(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len());
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// `Some` if a script of this name checks something, with the gate that it is.
pub fn checking_name(name: &str) -> Option<Option<Gate>> {
    let parts = parts(name);
    let has = |list: &str| parts.iter().any(|part| lists(list, part));
    // In Gradle's `assembleRelease` and `testDebugUnitTest`, the word names a variant.
    let is_variant = |part: &str| lists("debug release", part) && !name.contains(part);
    let is_unsafe = |part: &String| lists(UNSAFE_NAMES, part) && !is_variant(part);
    // After a colon, and in a test file's name, these more often stand for a part of the project.
    let last = name.trim_end_matches(".sh").rsplit_once(['-', '_']).map_or("", |(_, last)| last);
    let provides = lists(PROVIDED, last) || name.split(':').any(|part| lists("db docker", part));
    if parts.iter().any(is_unsafe) || provides {
        return None;
    }
    if has(LIVE_SYSTEMS) && !has("build") {
        return None;
    }
    if has("format fmt prettier spotless") {
        return has("check verify").then_some(Some(Format));
    }
    // `types` alone often generates them.
    if parts.last().is_some_and(|last| lists("type types", last)) && !has("check test lint") {
        return None;
    }
    CHECKING_NAMES.iter().find(|(_, names)| has(names)).map(|(gate, _)| *gate)
}
