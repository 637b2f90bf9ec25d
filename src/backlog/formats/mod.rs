//! The formats that a backlog may be in, and how one is told from another.

mod backlog_md;
mod checklist;
pub mod folder;
pub mod handoff;
mod headings;
mod kiro;
pub mod links;
mod manual;
mod openspec;
mod outline;
mod plan;
#[cfg(test)]
mod plan_tests;
mod spec_kit;
mod task_master;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Backlog, prd};
use crate::base::diagnostic::Diagnostic;
use crate::base::{files, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Prd,
    Checklist,
    Handoff,
    SpecKit,
    Kiro,
    OpenSpec,
    TaskMaster { tag: String },
    BacklogMd,
}

/// What a format takes from the files around its own.
#[derive(Clone, Debug, Default)]
pub struct Related {
    /// The name of the backlog's folder, which is that of the feature.
    name: String,
    /// The files that criteria or settings come from, with their text.
    pub inputs: BTreeMap<PathBuf, String>,
    /// The paths of the inputs that exist but can't be read.
    unreadable: Vec<String>,
    /// The files that say more of the work.
    pub documents: Vec<PathBuf>,
    /// The ids of finished stories that have left the backlog.
    finished: Vec<String>,
    /// The subfolders of the backlog's folder, whose stories are not read.
    folders: Vec<String>,
}

impl Related {
    /// Lists every Markdown file beside `path` as a document, and takes the name of their folder.
    fn beside(path: &Path) -> Self {
        let folder = path.parent().unwrap_or(path);
        let mut documents = files::entries(folder);
        documents.retain(|file| is_markdown(file));
        Self { name: file_name(folder), documents, ..Self::default() }
    }

    fn with_inputs(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        for path in paths.into_iter().filter(|path| path.exists()) {
            match files::read_text(&path) {
                Ok(text) => _ = self.inputs.insert(path, text),
                Err(_) => self.unreadable.push(path.display().to_string()),
            }
        }
        self
    }

    /// An empty backlog with the feature's name.
    fn backlog(&self) -> Backlog {
        let slug = text::slug(&self.name);
        let branch = (!slug.is_empty()).then(|| format!("ralph/{slug}"));
        Backlog { project: self.name.clone(), branch, ..Backlog::default() }
    }
}

impl Format {
    /// The format of what `--prd` names, and its file. `tag` chooses among task-master's lists.
    pub fn detect(path: PathBuf, tag: Option<&str>) -> Result<(Self, PathBuf)> {
        let inner = ["tasks.md", "tasks.json", "tasks/tasks.json", "tasks"].map(|name| path.join(name));
        let path = inner.into_iter().find(|inner| inner.exists()).unwrap_or(path);
        let format = if path.is_dir() {
            folder::files_of(&path).next().is_some().then_some(Self::BacklogMd)
        } else if is_markdown(&path) {
            Self::of_markdown(&path)
        } else {
            task_master::detect(&path, tag)?
        };
        match (format.unwrap_or(Self::Prd), tag) {
            (format @ Self::TaskMaster { .. }, _) | (format, None) => Ok((format, path)),
            _ => bail!(
                "--tag is for a task-master file, and {} is not one; name yours with --prd",
                path.display()
            ),
        }
    }

    /// Returns `None` if the file can't be read, or is a PRD in a code fence.
    fn of_markdown(path: &Path) -> Option<Self> {
        let text = files::read_text(path).ok()?;
        let outline = outline::Outline::of(&text);
        let is_under = |name: &str| path.ancestors().take(5).any(|folder| folder.ends_with(name));
        let is_beside = |name: &str| path.ends_with("tasks.md") && path.with_file_name(name).exists();
        if prd::is_in(&text) {
            return None;
        }
        Some(if outline.tasks.is_empty() && !path.ends_with("tasks.md") {
            Self::Checklist
        } else if is_under("openspec") || is_beside("proposal.md") {
            Self::OpenSpec
        } else if spec_kit::has_tasks(&outline) {
            Self::SpecKit
        } else if is_under(".kiro")
            || is_beside("requirements.md")
            || is_beside("bugfix.md")
            || kiro::cites_requirements(&outline)
        {
            Self::Kiro
        } else if is_beside("spec.md") {
            Self::SpecKit
        } else {
            Self::Checklist
        })
    }

    pub(super) fn related(&self, path: &Path) -> Related {
        match self {
            Self::Prd | Self::Handoff => Related::default(),
            Self::Checklist => Related { documents: vec![path.to_owned()], ..Related::default() },
            Self::SpecKit => Related::beside(path),
            Self::Kiro => kiro::related(path),
            Self::OpenSpec => openspec::related(path),
            Self::TaskMaster { .. } => task_master::related(path),
            Self::BacklogMd => backlog_md::related(path),
        }
    }

    /// The backlog is whole only if no error was added to `faults`.
    pub(super) fn read(&self, text: &str, related: &Related, faults: &mut Vec<Diagnostic>) -> Backlog {
        let mut backlog = match self {
            Self::Prd => prd::read(text, faults),
            Self::Checklist => checklist::read(text, faults),
            Self::Handoff => handoff::read(text, faults),
            Self::SpecKit => spec_kit::read(text, related, faults),
            Self::Kiro => kiro::read(text, related, faults),
            Self::OpenSpec => openspec::read(text, related, faults),
            Self::TaskMaster { tag } => task_master::read(text, tag, faults),
            Self::BacklogMd => backlog_md::read(text, related, faults),
        };
        for path in &related.unreadable {
            backlog.notice("These files can't be read as text, so nothing in them counts", path);
        }
        backlog
    }

    /// What is at `path` now, in the form that [`Backlog::bytes`] has.
    pub fn read_bytes(&self, path: &Path) -> Result<Vec<u8>> {
        if *self == Self::BacklogMd { folder::read(path) } else { files::read(path) }
    }

    pub fn write_bytes(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if *self == Self::BacklogMd { folder::write(path, bytes) } else { files::replace(path, bytes) }
    }

    /// What to do about a backlog that is not at `path`.
    pub(super) fn advice_if_missing(&self, path: &Path) -> String {
        let found = found_in(path.parent().unwrap_or(path));
        match self {
            Self::Checklist => "name a Markdown file with items like `- [ ] Add a login page`".into(),
            Self::Handoff => "make a new plan with `ralph-flow plan`".into(),
            _ if found.is_empty() => "create one with `ralph-flow init`, or name yours with --prd".into(),
            _ => {
                let flags =
                    found.iter().take(30).map(|path| format!("\n  --prd {}", shell_words::quote(path)));
                format!(
                    "create one with `ralph-flow init`, or run a backlog that is here:{}",
                    flags.collect::<String>()
                )
            }
        }
    }
}

/// The backlogs that other tools keep in this project, as paths relative to its folder.
fn found_in(project: &Path) -> Vec<String> {
    let features =
        ["specs", ".kiro/specs", "openspec/changes"].map(|name| files::entries(&project.join(name)));
    let lists = features.iter().flatten().map(|feature| feature.join("tasks.md"));
    let others =
        [".taskmaster/tasks/tasks.json", "backlog/tasks", ".backlog/tasks"].map(|name| project.join(name));
    let found = lists.chain(others).filter(|path| path.exists());
    found.filter_map(|path| Some(path.strip_prefix(project).ok()?.display().to_string())).collect()
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("md") || it == "markdown")
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
