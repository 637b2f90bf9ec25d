//! Confining the commands that run an agent's code, so that they can write only to their own tree, to temporary folders
//! and to caches.

mod agent_caches;
mod caches;
#[cfg(target_os = "linux")]
mod landlock;
mod layer;
mod places;
mod refusal;
mod rules;
mod seatbelt;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub use self::agent_caches::{Needs, remove_agent_caches};
use self::places::Made;
pub use self::refusal::{is_systems_refusal, refusals, tells_of_refusal};
pub use self::rules::WriteRules;
use crate::base::{files, locked};
use crate::process::Fence;

/// Variables for whatever is confined. These tools would otherwise write to the home folder, and Astro ends if it
/// can't.
pub const NO_TELEMETRY: [(&str, &str); 2] =
    [("ASTRO_TELEMETRY_DISABLED", "1"), ("NEXT_TELEMETRY_DISABLED", "1")];

const SYSTEM_NEEDS: &str = match cfg!(target_os = "macos") {
    true => "sandbox-exec does not work here",
    false => "it lacks the Landlock of Linux 5.19",
};

static CAN_CONFINE: LazyLock<bool> = LazyLock::new(|| match cfg!(target_os = "macos") {
    true => seatbelt::works(),
    false => build(&WriteRules::all(false), &WriteRules::all(true)).is_some(),
});

/// What the user has asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSettings {
    /// Whether a command that can't work confined is an error.
    pub confine_checks: bool,
    pub no_confine: bool,
    /// More places that commands may write to, as absolute paths.
    pub writable: Vec<PathBuf>,
}

/// How strictly a command is confined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Tight,
    /// Nothing is sealed inside a writable folder. Landlock can seal a project in `/tmp` only by forbidding new files
    /// in `/tmp` itself, which some programs need.
    Loose,
    Unconfined,
}

/// Where a command runs.
pub struct Bounds<'a> {
    pub dir: &'a Path,
    /// The folders that it works in.
    pub own: Vec<PathBuf>,
    /// The folders that it must not change, even where they lie in a temporary folder or a cache.
    pub sealed: Vec<PathBuf>,
    /// Whether the `sealed` folders stay sealed at every level, and not only at [`Level::Tight`].
    pub is_always_sealed: bool,
    pub reading: WriteRules,
}

/// The settings, and what this process has learnt of each command.
#[derive(Debug, Default)]
pub struct Sandbox {
    settings: SandboxSettings,
    /// The level of a command that is not in `levels`. `None` stands for [`Level::Tight`].
    usual: Option<Level>,
    levels: Mutex<HashMap<String, Level>>,
    /// The commands that confinement is known not to hinder on the user's own code.
    unhindered: Mutex<HashSet<String>>,
    has_warned: AtomicBool,
    has_refused: AtomicBool,
    temporary: OnceLock<Option<TempDir>>,
    made: Arc<Mutex<Vec<Made>>>,
}

impl Sandbox {
    pub fn new(settings: SandboxSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// A sandbox with the same settings that confines every command at this level.
    pub fn at(&self, level: Level) -> Self {
        Self { usual: Some(level), made: self.made.clone(), ..Self::new(self.settings.clone()) }
    }

    pub fn settings(&self) -> &SandboxSettings {
        &self.settings
    }

    /// Why nothing is confined, if that is so.
    pub fn why_off(&self) -> Option<String> {
        match self.settings.no_confine {
            true => Some("--no-confine is set".to_owned()),
            false => (!*CAN_CONFINE).then(|| format!("this system can't confine, as {SYSTEM_NEEDS}")),
        }
    }

    /// Fails if the user insists on what this system can't do.
    pub fn require(&self) -> Result<()> {
        match self.why_off() {
            Some(why) if self.settings.confine_checks => bail!("{why}; drop --confine-checks to run without"),
            _ => Ok(()),
        }
    }

    /// What to tell a user who expects confinement and gets none. Only the first call gives it.
    pub fn warning(&self) -> Option<String> {
        let why =
            self.why_off().filter(|_| !self.settings.no_confine && !self.has_warned.swap(true, Relaxed))?;
        Some(format!("Commands run unconfined, and no proof is tried: {why}."))
    }

    pub fn level(&self, command: &str) -> Level {
        match self.why_off() {
            Some(_) => Level::Unconfined,
            None => locked(&self.levels).get(command).copied().or(self.usual).unwrap_or(Level::Tight),
        }
    }

    pub fn set_level(&self, command: &str, level: Level) {
        locked(&self.levels).insert(command.to_owned(), level);
    }

    /// The commands that have been found not to work confined.
    pub fn unconfined(&self) -> Vec<String> {
        let levels = locked(&self.levels);
        levels
            .iter()
            .filter(|(_, level)| **level == Level::Unconfined)
            .map(|(command, _)| command.clone())
            .collect()
    }

    /// Notes that confinement does not hinder this command on the user's own code.
    pub fn note_unhindered(&self, command: &str) {
        locked(&self.unhindered).insert(command.to_owned());
    }

    pub fn is_unhindered(&self, command: &str) -> bool {
        locked(&self.unhindered).contains(command)
    }

    /// The error for a command that can't work under `--confine-checks`.
    pub fn refuse(&self, why: String) -> anyhow::Error {
        self.has_refused.store(true, Relaxed);
        anyhow!("{why}; list what it needs under `writable` in ralph-flow.toml, or drop --confine-checks")
    }

    pub fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    /// The writable folders in which a command can create no file, only because something sealed lies under them.
    pub fn folders_closed_by_seals(&self, command: &str, bounds: &Bounds) -> Vec<PathBuf> {
        let is_tight = cfg!(target_os = "linux") && self.level(command) == Level::Tight;
        let mut open = self.shared_places(command, bounds).0;
        open.retain(|folder| is_tight && bounds.sealed.iter().any(|sealed| sealed.starts_with(folder)));
        open
    }

    /// The places outside its tree that a command may write to, and the variables that lead its tools there.
    fn shared_places(&self, command: &str, bounds: &Bounds) -> (Vec<PathBuf>, Vec<(&'static str, String)>) {
        let (mut folders, variables) = caches::for_command(command, bounds.dir);
        folders.extend(places::temporary().iter().cloned());
        locked(&self.made).extend(self.settings.writable.iter().filter_map(|path| Made::if_missing(path)));
        folders.extend(self.settings.writable.iter().map(|path| files::resolved(path)));
        // In a copy, a place inside the project means the same place in the copy.
        folders.retain(|folder| !bounds.sealed.iter().any(|sealed| folder.starts_with(sealed)));
        (folders, variables)
    }

    /// Builds a command's fence. It fails if a command that is meant to be confined can't be, so that none runs
    /// unconfined by accident.
    pub fn fence(&self, command: &str, bounds: &Bounds) -> Result<Fence> {
        let level = self.level(command);
        let (mut writing, mut variables) = (WriteRules::all(level == Level::Unconfined), Vec::new());
        if level != Level::Unconfined {
            let folders;
            (folders, variables) = self.shared_places(command, bounds);
            writing.set(folders, true);
        }
        if level == Level::Tight || bounds.is_always_sealed {
            writing.set(bounds.sealed.clone(), false);
        }
        writing.set(bounds.own.clone(), true);
        if writing.allows_all() && bounds.reading.allows_all() || !*CAN_CONFINE {
            return Ok(Fence::default());
        }
        let usual = places::usual_temporary();
        if (writing.forbids_some_of(usual) || bounds.reading.forbids_some_of(usual))
            && let Some(folder) =
                self.temporary.get_or_init(|| TempDir::with_prefix_in("ralph-flow-", usual).ok())
        {
            writing.set([files::resolved(folder.path())], true);
            variables.push(("TMPDIR", folder.path().display().to_string()));
        }
        let fence =
            build(&writing, &bounds.reading).ok_or_else(|| anyhow!("cannot confine a command; try again"))?;
        Ok(Fence { variables, ..fence })
    }
}

/// Turns the rules into this system's kind of fence. `None` where the system can't enforce them.
fn build(writing: &WriteRules, reading: &WriteRules) -> Option<Fence> {
    #[cfg(target_os = "linux")]
    let ruleset = Some(landlock::ruleset(writing, reading)?.into());
    #[cfg(not(target_os = "linux"))]
    let ruleset = None;
    let wrapper = if cfg!(target_os = "macos") { seatbelt::wrapper(writing, reading) } else { Vec::new() };
    (ruleset.is_some() || !wrapper.is_empty()).then(|| Fence { ruleset, wrapper, variables: Vec::new() })
}
