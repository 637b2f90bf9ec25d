//! Which files a test command can run.

use itertools::Itertools;

use super::AddedTests;
use crate::toolchain::source::Language::{self, *};
use crate::toolchain::{matches, tools};
use crate::verify::test_files::is_end_to_end;

/// A script of the project's own may run anything.
const SCRIPTS: &str = "run* make* just* task*";

/// The languages that some test commands run. `None` if they may run any.
pub struct TestedLanguages(Option<Vec<Language>>);

impl TestedLanguages {
    /// Each command is given by its [identity](crate::toolchain::Tooling::identity).
    pub fn of(commands: &[String], added: &AddedTests) -> Self {
        let languages = |command: &String| {
            let words: Vec<&str> =
                command.split([' ', '(', ')']).map(|word| word.trim_start_matches("./")).collect();
            let used = tools::all().filter(|(name, _)| words.contains(&tools::program(name)));
            let known: Vec<Language> = used.flat_map(|(_, tool)| tool.languages).copied().collect();
            let calls_script =
                command.split("&&").any(|step| matches(SCRIPTS, step.trim_start_matches([' ', '('])));
            (!known.is_empty() && !calls_script).then_some(known)
        };
        let all = commands.iter().map(languages).collect::<Option<Vec<_>>>();
        Self(all.map(|all| [all.concat(), added.languages.clone()].concat()))
    }

    /// Whether the commands may run this test, or a test that uses this data.
    pub fn may_run(commands: &[String], path: &str) -> bool {
        let reach = Self::of(commands, &AddedTests::default());
        Language::of(path).is_none_or(|language| reach.includes(language))
            && (!is_end_to_end(path) || commands.iter().any(|command| is_end_to_end(command)))
    }

    pub(super) fn includes(&self, language: Language) -> bool {
        self.0.as_ref().is_none_or(|languages| languages.contains(&language))
    }
}

/// The command for these test files alone, where its runner allows that. `is_one_enough` stops it at a failure.
pub fn narrowed(command: &str, identity: &str, files: &[String], is_one_enough: bool) -> Option<String> {
    let (rest, stop) =
        tools::all().find_map(|(name, tool)| identity.strip_prefix(name).zip(tool.stop_flags))?;
    let takes_files = rest.split(' ').all(|word| matches(" -* run", word));
    let stop = if is_one_enough && !rest.contains("bail") { stop } else { "" };
    // A folder argument that holds the files is dropped, because it would run the folder's other tests too.
    let is_folder = |word: &&str| {
        let folder = format!("{}/", word.trim_start_matches("./").trim_end_matches('/'));
        identity.starts_with("pytest")
            && command.contains("pytest")
            && files.iter().any(|it| it.starts_with(&folder))
    };
    let command = command.split(' ').filter(|word| !is_folder(word)).join(" ");
    let separator = if command.starts_with("npm ") && !command.contains(" -- ") { " --" } else { "" };
    let paths = shell_words::join(files.iter().map(|file| format!("./{file}")));
    (takes_files && !matches(SCRIPTS, &command) && !files.is_empty())
        .then(|| format!("{command}{separator}{stop} {paths}"))
}

/// Whether a change to the file starts a compiler, which may take far more memory than the tests do.
pub fn is_compiled(path: &str) -> bool {
    matches!(Language::of(path), Some(Rust | Go | LikeC))
}
