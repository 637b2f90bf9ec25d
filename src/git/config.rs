//! Git's settings, as `git config --list` gives them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::command::{self, Git};

/// A key and its value. Git gives the key's section and name in lower case.
pub type Setting = (String, String);

/// The settings in the order that git reads them. A key may have several values.
#[derive(Debug, Default)]
pub struct GitConfig(Vec<Setting>);

impl GitConfig {
    /// Reads the settings of one file, or of all that apply.
    pub(super) fn read(git: &Git, file: Option<&Path>) -> Result<Self> {
        let mut command = git.command(["config", "--list", "-z"]).with_hooks().with_housekeeping();
        if let Some(file) = file {
            command = command.arg("--file").arg(file);
        }
        let records = command.list()?;
        let settings = records.iter().map(|record| key_and_value(record));
        Ok(Self(settings.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }

    pub fn all(&self) -> &[Setting] {
        &self.0
    }

    /// The last value of `key`, which is the one that git uses.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    /// Whether `key` is on or off. `None` if it is not set, or is set to neither.
    pub(super) fn flag(&self, key: &str) -> Option<bool> {
        git2::Config::parse_bool(self.get(key)?).ok()
    }

    /// The files that git reads settings from because another includes them. `repository` is the folder of the
    /// repository's own settings.
    pub(super) fn included_files(&self, repository: &Path) -> Vec<PathBuf> {
        let is_include = |(key, _): &&Setting| key.starts_with("include") && key.ends_with(".path");
        let home = std::env::home_dir().unwrap_or_default();
        // A relative path starts at the file that names it, which is in one of these folders.
        let starts = [&home, &command::users_git_folder(), repository];
        let found = |(_, path): &Setting| match path.strip_prefix("~/") {
            Some(in_home) => Some(home.join(in_home)),
            None => starts.iter().map(|start| start.join(path)).find(|path| path.is_file()),
        };
        self.0.iter().filter(is_include).filter_map(found).collect()
    }
}

/// Splits one record of `git config --list -z`. Git takes a key without a value for a setting that is on.
pub(super) fn key_and_value(record: &str) -> (&str, &str) {
    record.split_once('\n').unwrap_or((record, "true"))
}
