//! The names that checking scripts go by, and the flags that take a value.

use crate::toolchain::gate::Gate::{self, *};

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
    // The `PROVIDED` words count at the end of a name, after `-` or `_`. After a colon, or in a test file's name, they
    // more often stand for a part of the project, so only `db` and `docker` count beside a colon.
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
    // A script that is only called `types` often generates types, and does not check them.
    if parts.last().is_some_and(|last| lists("type types", last)) && !has("check test lint") {
        return None;
    }
    CHECKING_NAMES.iter().find(|(_, names)| has(names)).map(|(gate, _)| *gate)
}

/// Places with real users. Building for one is harmless; testing against one is not.
pub const LIVE_SYSTEMS: &str = "prod production staging";
