//! All that is known of how a project checks itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::folder::in_turn;
use super::{extension, matches, spelling};
use crate::base::files;
use crate::verify::gate::{Gate, Gates};

/// The journal once held the gates alone, so the other fields stand beside them and may be missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tooling {
    #[serde(flatten)]
    pub gates: Gates,
    /// What those gates leave out.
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
    /// The scripts and targets that do more than check, whatever they are called. In plain spelling too.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub harmful: BTreeSet<String>,
}

/// A second language of the project, or a project in one of its folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Empty for the project's own folder.
    pub folder: String,
    /// The extensions of the language's files. Empty for any file.
    pub extensions: String,
    /// They are run from the project's own folder.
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

    /// Those of every gate and every part.
    pub fn every_command(&self) -> impl Iterator<Item = &String> {
        self.gates.values().chain(self.parts.iter().flat_map(|part| part.gates.values()))
    }

    /// Each gate as one command.
    pub fn combined(&self) -> Gates {
        let combined = |gate| Some((gate, in_turn(&self.commands(gate).cloned().collect::<Vec<_>>())?));
        Gate::ALL.into_iter().filter_map(combined).collect()
    }

    /// With the config's gates in place of the detected ones. An empty command turns a gate off.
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

    /// Takes what the project has gained since, and keeps what it had.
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
        self.harmful.extend(later.harmful);
    }

    /// Equal for two commands that run the same thing.
    pub fn identity(&self, command: &str) -> String {
        let plain = spelling::plain(command);
        self.aliases.get(&plain).cloned().unwrap_or(plain)
    }

    /// Whether the command runs a script that publishes, destroys or never ends.
    pub fn is_harmful(&self, command: &str) -> bool {
        let plain = spelling::plain(command);
        plain.split(" && ").take_while(|step| !step.starts_with("cd ")).any(|step| {
            let (runner, names) = step.split_once(' ').unwrap_or_default();
            names.split(' ').any(|name| self.harmful.contains(&format!("{runner} {name}")))
        })
    }

    /// The command, with the project's own copy of each program that it starts.
    pub fn localised(&self, command: &str) -> String {
        let mut folder = String::new();
        let localise = |step: &str| {
            let mut words = step.split_whitespace().skip_while(|word| word.contains('='));
            let program = words.next().unwrap_or_default();
            if program == "cd" {
                let to = words.next().unwrap_or_default().trim_matches(['\'', '"']);
                folder = format!("{folder}/{}", to.trim_start_matches("./")).trim_matches('/').to_owned();
            }
            let Some(launcher) = self.launchers.get(&format!("{folder}/{program}")) else {
                return step.to_owned();
            };
            let words = step.split(' ').scan(false, |is_done, word| {
                Some(if word == program && !std::mem::replace(is_done, true) { launcher } else { word })
            });
            words.collect::<Vec<_>>().join(" ")
        };
        command.split("&&").map(localise).collect::<Vec<_>>().join("&&")
    }
}
