//! All that is known of how a project checks itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::folder::in_turn;
use super::gate::{Gate, Gates};
use super::{Site, extension, matches, reach, spelling, suite};
use crate::base::{files, locked, shell};

/// How a project checks itself. An older journal holds the gates alone, so the other fields are stored beside the gates
/// and may be missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tooling {
    #[serde(flatten)]
    pub gates: Gates,
    /// The second languages and nested projects that `gates` leaves out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// The gates for which the config has a command of the user's own.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub chosen: BTreeSet<Gate>,
    /// How the project starts its own copy of a program, by `FOLDER/PROGRAM`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub launchers: BTreeMap<String, String>,
    /// The one command that a script or target runs. Both are in their [plain](spelling::plain) spelling.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    /// Whether the project has a package manager that we know how to run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub can_install: bool,
    /// Older journals list the harmful scripts, and that key must not be taken for a gate.
    #[serde(skip_serializing)]
    pub(super) harmful: serde::de::IgnoredAny,
    /// Only a freshly detected tooling has access to the files, because a path means nothing to a later run or a
    /// worker.
    #[serde(skip)]
    pub(super) files: ProjectFiles,
}

/// Answers questions about commands from the project's files. A command can name any folder, so files are read on
/// demand, and each answer is cached.
#[derive(Clone, Debug, Default)]
pub(super) struct ProjectFiles {
    project: Option<PathBuf>,
    suites: Answers<Option<String>>,
    harm: Answers<bool>,
}

type Answers<T> = Arc<Mutex<BTreeMap<String, T>>>;

/// A tooling that was read from the journal has no files, and must equal the one that was written.
impl PartialEq for ProjectFiles {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl ProjectFiles {
    pub(super) fn new(project: &Path) -> Self {
        Self { project: Some(project.to_owned()), ..Self::default() }
    }

    fn ask<T: Clone + Default>(&self, kept: &Answers<T>, command: &str, find: fn(&Path, &str) -> T) -> T {
        let Some(project) = &self.project else { return T::default() };
        let mut kept = locked(kept);
        kept.entry(command.to_owned()).or_insert_with(|| find(project, command)).clone()
    }
}

/// A second language of the project, or a project in one of its folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Empty for the project's own folder.
    pub folder: String,
    /// The extensions of the language's files. Empty for any file.
    pub extensions: String,
    /// The part's commands, written to be run from the project's own folder.
    pub gates: Gates,
}

impl Part {
    pub fn is_nested(&self) -> bool {
        !self.folder.is_empty()
    }

    /// Whether its folder still has files, and not just what was installed there.
    pub fn is_still_in(&self, project: &Path) -> bool {
        !self.is_nested() || files::entries(&project.join(&self.folder)).iter().any(|entry| entry.is_file())
    }

    pub fn holds(&self, path: &str) -> bool {
        let is_inside = path.strip_prefix(&self.folder).is_some_and(|rest| rest.starts_with('/'));
        (is_inside || !self.is_nested())
            && (self.extensions.is_empty() || matches(&self.extensions, extension(path)))
    }
}

impl Tooling {
    /// The gate's command for each language of the project's own folder.
    pub fn commands(&self, gate: Gate) -> impl Iterator<Item = &String> {
        let languages = self.parts.iter().filter(|part| !part.is_nested()).map(|part| &part.gates);
        std::iter::once(&self.gates).chain(languages).filter_map(move |gates| gates.get(&gate))
    }

    /// The commands of every gate and every part.
    pub fn every_command(&self) -> impl Iterator<Item = &String> {
        self.gates.values().chain(self.parts.iter().flat_map(|part| part.gates.values()))
    }

    /// Each gate as one command.
    pub fn combined(&self) -> Gates {
        let combined = |gate| Some((gate, in_turn(&self.commands(gate).cloned().collect::<Vec<_>>())?));
        Gate::ALL.into_iter().filter_map(combined).collect()
    }

    /// This tooling with the config's gates in place of the detected ones. An empty command turns a gate off.
    pub fn configured(mut self, config: &Gates) -> Self {
        // `init` copies the detected commands into the config, which is no choice of the user's.
        let detected = self.combined();
        let is_chosen = |(gate, command): &(&Gate, &String)| detected.get(gate) != Some(command);
        self.chosen = config.iter().filter(is_chosen).map(|(gate, _)| *gate).collect();
        for part in &mut self.parts {
            let is_nested = part.is_nested();
            part.gates
                .retain(|gate, _| !self.chosen.contains(gate) && (is_nested || !config.contains_key(gate)));
        }
        self.gates.extend(config.clone());
        self.gates.retain(|_, command| !command.trim().is_empty());
        self
    }

    /// Adds what a `later` detection has found. A gate that is already known keeps its command.
    pub fn add_new(&mut self, later: Self) {
        self.gates = later.gates.into_iter().chain(std::mem::take(&mut self.gates)).collect();
        for mut part in later.parts {
            let is_same =
                |known: &&mut Part| known.folder == part.folder && known.extensions == part.extensions;
            match self.parts.iter_mut().find(is_same) {
                Some(known) => {
                    known.gates =
                        std::mem::take(&mut part.gates).into_iter().chain(known.gates.clone()).collect()
                }
                None => self.parts.push(part),
            }
        }
        // A site of plain files may have gained a server.
        self.site = later.site.or(self.site.take());
        self.can_install |= later.can_install;
        self.files = later.files;
    }

    /// A text that is equal for two commands that run the same thing.
    pub fn identity(&self, command: &str) -> String {
        let shortest = |command: String| {
            self.files.ask(&self.files.suites, &command, suite::shortest).unwrap_or(command)
        };
        let plain = spelling::plain(command);
        // A script passes its arguments to its one command, so those that don't affect the command don't affect the
        // script.
        let through_script = self.aliases.iter().find_map(|(script, body)| {
            let rest = plain.strip_prefix(script).filter(|rest| rest.is_empty() || rest.starts_with(' '))?;
            let rest = rest.strip_prefix(" -- ").unwrap_or(rest).trim_start();
            let bare = shortest(body.clone());
            let is_same = || script.starts_with("run ") && shortest(format!("{body} {rest}")) == bare;
            (rest.is_empty() || is_same()).then_some(bare)
        });
        through_script.unwrap_or_else(|| shortest(plain))
    }

    /// Whether the command runs a script that publishes, destroys or never ends.
    pub fn is_harmful(&self, command: &str) -> bool {
        self.files.ask(&self.files.harm, command, reach::reaches_harm)
    }

    /// The command, with the project's own copy of each program that it starts.
    pub fn localised(&self, command: &str) -> String {
        // Each folder comes with the offset at which the `cd` into it stops having an effect.
        let mut folders: Vec<(usize, String)> = Vec::new();
        shell::replace_words(command, |step, mut written| {
            folders.retain(|(end, _)| step.start < *end);
            let folder = folders.last().map_or("", |(_, folder)| folder);
            let launcher = self.launchers.get(&format!("{folder}/{}", written[0]));
            if let [cd, to] = &step.words[..]
                && cd == "cd"
            {
                let inside = format!("{folder}/{}", to.trim_start_matches("./"));
                folders.push((step.shell_end, inside.trim_matches('/').to_owned()));
            }
            written[0] = launcher.filter(|_| step.is_chained)?;
            Some(written.join(" "))
        })
    }
}
