//! Which files a test command can run.

use super::AddedTests;
use crate::verify::source::Language::{self, *};
use crate::verify::toolchain::matches;

/// Words of a command, in its plain spelling, that show which language it tests.
const RUNNERS: &[(&str, &[Language])] = &[
    ("pytest unittest manage.py tox nox", &[Python]),
    ("jest vitest mocha ava node tsx bun deno ng karma", &[JavaScript, TypeScript]),
    ("cargo", &[Rust]),
    ("go", &[Go]),
    ("rspec rake rails mix", &[Ruby]),
    ("gradle ./gradlew mvn ./mvnw dotnet swift flutter dart phpunit pest", &[LikeC]),
];
/// A script of the project's own may run anything.
const SCRIPTS: &str = "run* make* just* task*";
/// Runners that take the files to run as their last arguments.
const TAKING_FILES: &str = "pytest jest vitest rspec";

/// The languages that some test commands run. `None` if they may run any.
pub struct Reach(Option<Vec<Language>>);

impl Reach {
    /// Each command is given by its [identity](crate::verify::toolchain::Tooling::identity).
    pub fn of(commands: &[String], added: &AddedTests) -> Self {
        let languages = |command: &String| {
            let has = |words| command.split([' ', '(', ')']).any(|word| matches(words, word));
            let known = RUNNERS.iter().filter(|(words, _)| has(words));
            let known: Vec<Language> = known.flat_map(|(_, languages)| languages.to_vec()).collect();
            let calls_script =
                command.split("&& ").any(|step| matches(SCRIPTS, step.trim_start_matches('(')));
            (!known.is_empty() && !calls_script).then_some(known)
        };
        let all = commands.iter().map(languages).collect::<Option<Vec<_>>>();
        Self(all.map(|all| [all.concat(), added.languages.clone()].concat()))
    }

    pub(super) fn includes(&self, language: Language) -> bool {
        self.0.as_ref().is_none_or(|languages| languages.contains(&language))
    }
}

/// The command for these test files alone, where its runner allows that.
pub fn narrowed(command: &str, identity: &str, files: &[String]) -> Option<String> {
    let mut words = identity.split(' ');
    let takes_files = words.next().is_some_and(|runner| matches(TAKING_FILES, runner))
        && words.all(|word| word.starts_with('-') || word == "run");
    let separator = if command.starts_with("npm ") { " --" } else { "" };
    let files = shell_words::join(files.iter().map(|file| format!("./{file}")));
    (takes_files && !matches(SCRIPTS, command) && !files.is_empty())
        .then(|| format!("{command}{separator} {files}"))
}
