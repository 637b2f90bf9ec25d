//! What it takes to find out whether the tests notice a change: its old source, and mutants of its new. Pure.

mod added_tests;
mod lines;
mod mutants;
mod mutations;
mod reach;
#[cfg(test)]
mod tests;
mod wording;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::added_tests::AddedTests;
pub use self::mutants::Mutant;
pub use self::reach::{Reach, narrowed};
pub use self::wording::asks_for_no_new_behaviour;
use super::Edit;
use super::source::Language;
use super::test_files::{self, split_inline_tests};
use super::toolchain::{self, file_name, matches};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum Mode {
    #[default]
    Auto,
    Require,
    Off,
}

/// What is known of a story's tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    #[default]
    None,
    /// They notice its change.
    Tested,
}

/// Files that tests need, and that are no tests themselves.
const TEST_SUPPORT: &str = "conftest.py sitecustomize.py setupTests.* *.setup.js *.setup.ts *.setup.mjs \
    jest.config.* vitest.config.* vitest.workspace.* vite.config.* babel.config.* .babelrc* .mocharc* .rspec \
    pytest.ini tox.ini tsconfig*.json phpunit.xml* Makefile GNUmakefile justfile Taskfile.*";
/// Code that configures, builds or shows the product. No one expects tests of it.
const ASIDE_FILES: &str = "*.config.js *.config.ts *.config.mjs *.config.cjs *.config.mts .*rc.js .*rc.cjs \
    *.d.ts *.stories.tsx *.stories.jsx *.stories.ts noxfile.py build.rs manage.py";
const ASIDE_FOLDERS: &str =
    "doc docs example examples bench benches benchmark benchmarks fuzz migrations vendor third_party .*";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Source(Language),
    Test,
    /// It stays as the story left it when the old source is tried.
    Support,
    /// Data, prose and the like.
    Other,
}

fn role(edit: &Edit) -> Role {
    let path = edit.path;
    // In Java, `com/example` is the name of a package.
    let mut folders = path.split('/').rev().skip(1).filter(|_| !path.contains("src/main/"));
    let is_aside = matches(ASIDE_FILES, file_name(path))
        || folders.any(|folder| folder != ".." && matches(ASIDE_FOLDERS, folder))
        || toolchain::is_generated(path);
    if matches(TEST_SUPPORT, file_name(path)) || toolchain::is_manifest(path) || toolchain::is_lock_file(path)
    {
        Role::Support
    } else if test_files::is_test(path, edit.new.or(edit.old).unwrap_or_default()) {
        Role::Test
    } else {
        Language::of(path).filter(|_| !is_aside).map_or(Role::Other, Role::Source)
    }
}

/// What a file is when the old source is tried.
#[derive(Debug, PartialEq)]
pub enum OldSource {
    AsNow,
    AsBefore,
    Text(String),
}

pub fn old_source(edit: &Edit) -> OldSource {
    match (role(edit), edit.old, edit.new) {
        (Role::Test | Role::Support, ..) => OldSource::AsNow,
        (Role::Source(Language::Rust), Some(old), Some(new)) => {
            let [code, _] = split_inline_tests(old);
            let [_, tests] = split_inline_tests(new);
            OldSource::Text(code + &tests)
        }
        // The compiler would leave its earlier output for a file that is gone.
        (Role::Source(Language::TypeScript), None, _) => OldSource::Text("export {};\n".to_owned()),
        _ => OldSource::AsBefore,
    }
}

/// The lines of code that a story has written.
pub struct NewCode<'a> {
    files: Vec<lines::File<'a>>,
}

impl<'a> NewCode<'a> {
    pub fn of(edits: &'a [Edit<'a>]) -> Self {
        let sources = edits.iter().filter_map(|edit| match role(edit) {
            Role::Source(language) => Some((edit, language)),
            _ => None,
        });
        Self { files: lines::written(&sources.collect::<Vec<_>>()) }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether any of it could end the process that the tests run in.
    pub fn may_exit(&self) -> bool {
        let mut lines = self.files.iter().flat_map(|file| &file.lines).filter(|line| line.is_written);
        lines.any(|line| line.code.contains("exit(") || line.code.contains("Exit("))
    }

    /// Leaves out the files that the tests could not run.
    pub fn keep_within(&mut self, reach: &Reach) {
        self.files.retain(|file| reach.includes(file.language));
    }

    /// Its mutants, the most telling first.
    pub fn mutants(&self, tests: &AddedTests, is_new_behaviour: bool) -> Vec<Mutant<'a>> {
        mutants::choose(&self.files, &tests.text, is_new_behaviour)
    }
}
