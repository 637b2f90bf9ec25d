//! Making a change's old source and mutants of its new source, to find out whether the tests notice it. There is no
//! I/O.

mod added_tests;
mod lines;
mod mutants;
mod mutations;
mod reach;
#[cfg(test)]
mod tests;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::added_tests::{AddedTests, failing};
pub use self::mutants::Mutant;
pub use self::reach::{TestedLanguages, is_compiled, narrowed};
use super::Edit;
use super::test_files::{self, split_inline_tests};
use crate::toolchain::source::Language;
use crate::toolchain::{self, file_name, matches};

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
    /// The tests notice the story's change.
    Tested,
}

/// Files that tests need, and that are no tests themselves.
const TEST_SUPPORT: &str = "conftest.py sitecustomize.py setupTests.* *.setup.js *.setup.ts *.setup.mjs \
    jest.config.* vitest.config.* vitest.workspace.* vite.config.* babel.config.* .babelrc* .mocharc* .rspec \
    pytest.ini tox.ini tsconfig*.json phpunit.xml* Makefile GNUmakefile justfile Taskfile.*";
/// Code that configures, builds or shows the product. No one expects tests of it.
const AUXILIARY_FILES: &str = "*.config.js *.config.ts *.config.mjs *.config.cjs *.config.mts .*rc.js .*rc.cjs \
    *.d.ts *.stories.tsx *.stories.jsx *.stories.ts noxfile.py build.rs manage.py";
const AUXILIARY_FOLDERS: &str = "doc docs example examples bench benches benchmark benchmarks fuzz migrations migrate alembic \
    vendor third_party dist build .*";

#[derive(Clone, Copy, PartialEq)]
enum FileRole {
    Source(Language),
    Test,
    /// A file that tests need, such as a manifest. It stays as the story left it when the old source is tried.
    Support,
    /// Data, prose and the like.
    Other,
}

fn role(edit: &Edit) -> FileRole {
    let path = edit.path;
    // In Java, `com/example` is the name of a package.
    let mut folders = path.split('/').rev().skip(1).filter(|_| !path.contains("src/main/"));
    let is_auxiliary = matches(AUXILIARY_FILES, file_name(path))
        || folders.any(|folder| folder != ".." && matches(AUXILIARY_FOLDERS, folder))
        || toolchain::is_generated(path);
    if matches(TEST_SUPPORT, file_name(path)) || toolchain::is_manifest(path) || toolchain::is_lock_file(path)
    {
        FileRole::Support
    } else if test_files::is_test(path, edit.new.or(edit.old).unwrap_or_default()) {
        FileRole::Test
    } else {
        Language::of(path).filter(|_| !is_auxiliary).map_or(FileRole::Other, FileRole::Source)
    }
}

/// The content that a file gets when the tests are tried on the old source.
#[derive(Debug, PartialEq)]
pub enum OldSource {
    AsNow,
    AsBefore,
    Text(String),
}

pub fn old_source(edit: &Edit) -> OldSource {
    match (role(edit), edit.old, edit.new) {
        (FileRole::Test | FileRole::Support, ..) => OldSource::AsNow,
        (FileRole::Source(Language::Rust), Some(old), Some(new)) => {
            let [code, _] = split_inline_tests(old);
            let [_, tests] = split_inline_tests(new);
            OldSource::Text(code + &tests)
        }
        // The compiler would leave its earlier output for a file that is gone.
        (FileRole::Source(Language::TypeScript), None, _) => OldSource::Text("export {};\n".to_owned()),
        _ => OldSource::AsBefore,
    }
}

/// The lines of code that a story has written.
pub struct NewCode<'a> {
    files: Vec<lines::SourceFile<'a>>,
}

impl<'a> NewCode<'a> {
    pub fn of(edits: &'a [Edit<'a>]) -> Self {
        let sources = edits.iter().filter_map(|edit| match role(edit) {
            FileRole::Source(language) => Some((edit, language)),
            _ => None,
        });
        Self { files: lines::written(&sources.collect::<Vec<_>>()) }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether any of the new code could end the process that the tests run in.
    pub fn may_exit(&self) -> bool {
        let mut lines = self.files.iter().flat_map(|file| &file.lines).filter(|line| line.is_written);
        lines.any(|line| line.code.contains("exit(") || line.code.contains("Exit("))
    }

    /// Whether the file is one that a runner loads before the tests, as `conftest.py` is, and names any of these files.
    pub fn is_named_in_set_up(&self, edit: &Edit) -> bool {
        let is_named = |file: &lines::SourceFile| {
            edit.new.is_some_and(|text| text.contains(test_files::stem(file.path)))
        };
        role(edit) == FileRole::Support
            && Language::of(edit.path).is_some()
            && self.files.iter().any(is_named)
    }

    /// Leaves out the files that the tests could not run.
    pub fn keep_within(&mut self, reach: &TestedLanguages) {
        self.files.retain(|file| reach.includes(file.language));
    }

    /// Each file with its mutants, the most telling first. Files with more of the story's logic come first.
    pub fn mutants(&self) -> Vec<(&'a str, Vec<Mutant<'a>>)> {
        let mut files: Vec<_> = self.files.iter().map(|file| (file.path, mutants::of(file))).collect();
        files.sort_by_key(|(_, mutants)| std::cmp::Reverse(mutants.len()));
        files
    }
}
