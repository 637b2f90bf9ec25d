//! One session's loop, as it is kept between turns.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, Local};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::phases::Phases;
use crate::base::{files, text};
use crate::browser::Browser;
use crate::engine::streak::Streak;
use crate::git::{self, Delta, Project, RepoPath, TreeId};
use crate::process;
use crate::sandbox;
use crate::toolchain::Tooling;
use crate::toolchain::gate::{Gate, Gates};
use crate::verify::Baseline;

const VERSION: u32 = 1;
/// How long the machine is kept awake after the last sign of life from a conversation.
const AWAKE_TIME: Duration = Duration::from_secs(3600);

/// What is fixed at the start, so that nothing the agent edits can change it.
#[derive(Serialize, Deserialize)]
pub struct LoopSettings {
    /// The project's folder, as a path from the root of the working tree.
    pub project: String,
    pub prompt: String,
    /// The prompt with the loop's rules.
    pub briefing: String,
    pub promise: Option<String>,
    pub slug: Option<String>,
    pub checks: Vec<String>,
    #[serde(default)]
    pub gating: Gating,
    pub browser: Option<Browser>,
    pub allow_test_edits: bool,
    #[serde(flatten)]
    pub confinement: sandbox::SandboxSettings,
    /// 0 means no limit.
    pub max_iterations: u32,
    pub stall: u32,
    pub timeout: Duration,
    pub check_timeout: Duration,
}

/// The gates that the loop must not break, and how they stood at its start.
#[derive(Default, Serialize, Deserialize)]
pub struct Gating {
    pub always: Vec<Gate>,
    pub configured: Gates,
    pub tooling: Tooling,
    pub baseline: Baseline,
}

#[derive(Serialize, Deserialize)]
pub struct LoopState {
    version: u32,
    pub session: String,
    /// The id of the first conversation whose Stop hook found this loop. It differs from `session` if that is the id of
    /// a terminal.
    pub claimed_by: Option<String>,
    pub started_at: DateTime<Local>,
    #[serde(rename = "terms")]
    pub settings: LoopSettings,
    pub iteration: u32,
    pub streak: Streak,
    /// The tree at the start.
    pub origin: TreeId,
    /// What the checks have written, which is no part of the agent's work.
    pub written: BTreeMap<RepoPath, Delta>,
    /// The commands that have been found not to work confined, so that no later turn has to find that out again.
    #[serde(default)]
    pub unconfined: Vec<String>,
    pub phases: Option<Phases>,
    pub log: Vec<String>,
}

impl LoopState {
    pub fn new(session: &str, settings: LoopSettings, origin: TreeId, phases: Option<Phases>) -> Self {
        Self {
            version: VERSION,
            session: session.to_owned(),
            claimed_by: None,
            started_at: Local::now(),
            iteration: 1,
            streak: Streak::default(),
            written: BTreeMap::new(),
            log: Vec::new(),
            unconfined: Vec::new(),
            settings,
            origin,
            phases,
        }
    }

    pub fn note(&mut self, line: &str) {
        let time = Local::now().format("%Y-%m-%d %H:%M:%S");
        self.log.push(format!("[{time}] {}", text::one_line(line, 600)));
    }

    /// The iteration and its limit, such as `3/10`.
    pub fn count(&self) -> String {
        match self.settings.max_iterations {
            0 => self.iteration.to_string(),
            most => format!("{}/{most}", self.iteration),
        }
    }

    pub fn is_out_of_time(&self) -> bool {
        (Local::now() - self.started_at).to_std().is_ok_and(|spent| spent >= self.settings.timeout)
    }
}

pub fn is_slug(name: &str) -> bool {
    (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// A session's folder in the git directory, with its state and its own index for snapshots.
#[derive(Clone)]
pub struct LoopStore {
    pub project: Project,
    folder: PathBuf,
}

impl LoopStore {
    pub fn new(project: &Project, session: &str) -> Self {
        Self { project: project.clone(), folder: project.scratch().join("hook").join(text::digest(session)) }
    }

    /// Every loop that is kept with this project.
    pub fn all(project: &Project) -> Vec<Self> {
        let folders = files::entries(&project.scratch().join("hook")).into_iter();
        folders.map(|folder| Self { project: project.clone(), folder }).filter(Self::exists).collect()
    }

    /// The loop of the first of these sessions that has one, from `folder` upward.
    pub fn find(folder: &Path, sessions: &[String]) -> Option<Self> {
        Project::enclosing(folder).find_map(|project| {
            let named = sessions.iter().filter(|session| !session.is_empty());
            named.map(|session| Self::new(&project, session)).find(Self::exists)
        })
    }

    fn file(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    pub fn exists(&self) -> bool {
        self.file().exists()
    }

    pub fn load(&self) -> Result<LoopState> {
        let stored: Value = serde_json::from_slice(&files::read(&self.file())?)?;
        ensure!(stored["version"] == VERSION, "it is not in format {VERSION}");
        let state = LoopState::deserialize(stored)?;
        ensure!(state.settings.slug.as_deref().is_none_or(is_slug), "its slug is not a plain name");
        Ok(state)
    }

    pub fn save(&self, state: &LoopState) -> Result<()> {
        files::replace(&self.file(), &serde_json::to_vec(state)?)
    }

    /// The loop's own project.
    pub fn project(&self, settings: &LoopSettings) -> Project {
        let mut project = self.project.clone();
        project.dir = files::resolved(&project.absolute(&settings.project));
        project
    }

    /// The loop's project with its own scratch folder, so that it shares no index with another session or a run.
    pub fn workplace(&self, settings: &LoopSettings) -> Project {
        self.project(settings).with_scratch(self.folder.clone())
    }

    /// Keeps the trees that the loop measures from safe from `git gc`.
    pub fn pin(&self, state: Option<&LoopState>) -> Result<()> {
        let name = self.folder.file_name().unwrap_or_default().to_string_lossy();
        let base = state.and_then(|state| Some(&state.phases.as_ref()?.base));
        git::pins::set_tree(&self.project, &format!("hook-origin-{name}"), state.map(|state| &state.origin))?;
        git::pins::set_tree(&self.project, &format!("hook-base-{name}"), base)
    }

    /// Keeps the machine awake for a while. Each call replaces the last one's lease, and [`Self::remove`] ends it.
    pub fn stay_awake(&self) {
        let lease = self.folder.join("awake").join(std::process::id().to_string());
        if files::remove(&self.folder.join("awake")).and_then(|()| files::store(&lease, b"")).is_ok() {
            process::keep_awake_while(&lease, AWAKE_TIME);
        }
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.file())?;
        // Errors are ignored, because the rest is only litter, and a hook that is still ending may be writing there.
        let _ = (self.pin(None), files::remove(&self.folder));
        Ok(())
    }
}
