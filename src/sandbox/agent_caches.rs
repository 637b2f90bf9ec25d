//! The caches of a sandboxed agent. Each project has its own, so that no other project builds from what an agent wrote.

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::caches::{self, CACHES, Cache, ForAgent, ToolSigns};
use super::{layer, places};
use crate::base::{files, locked, text};
use crate::process::which;

/// How many of a project's folders are searched for manifests.
const MOST_FOLDERS: usize = 200;

/// The caches that this process has filled, each with the depth that it was filled to. The lock also keeps two jobs
/// from filling at once.
static FILLED: Mutex<BTreeSet<(PathBuf, usize)>> = Mutex::new(BTreeSet::new());

/// The folders to make writable in an agent's sandbox, and the variables to set there.
#[derive(Default)]
pub struct Needs {
    pub folders: Vec<PathBuf>,
    pub variables: Vec<(&'static str, String)>,
}

fn folder_for(project: &Path) -> Option<PathBuf> {
    Some(
        caches::system_folder()?
            .join("ralph-flow/agents")
            .join(text::digest(project.as_os_str().as_encoded_bytes())),
    )
}

pub fn remove_agent_caches(project: &Path) -> Result<()> {
    folder_for(project).map_or(Ok(()), |folder| files::remove(&folder))
}

/// The folder, and those near its top that may hold a project of their own.
fn project_folders(dir: &Path) -> Vec<PathBuf> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.file_type().is_dir() && (entry.depth() == 0 || !name.starts_with('.') && name != "node_modules")
    };
    let folders = walkdir::WalkDir::new(dir).max_depth(2).into_iter().filter_entry(is_searched).flatten();
    folders.take(MOST_FOLDERS).map(walkdir::DirEntry::into_path).collect()
}

impl Needs {
    /// What an agent needs in order to work in `dir`, which is `project` or a copy of it. This also brings its caches
    /// up to date.
    pub fn of(project: &Path, dir: &Path, is_online: bool) -> Result<Self> {
        let mut needs = Self::default();
        if cfg!(target_os = "macos") {
            needs.folders =
                [places::of_macos(), vec!["/private/tmp".into(), "/private/var/tmp".into()]].concat();
        }
        let Some(top) = folder_for(project) else { return Ok(needs) };
        // Only the owner may enter the folder, because tools keep credentials beside their caches.
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&top);
        made.with_context(|| format!("cannot create {}", top.display()))?;
        needs.folders.push(top.clone());

        // A project that has yet to be created may come to use pnpm.
        let signs = ToolSigns::of(&Vec::from_iter(is_online.then_some("pnpm")), &project_folders(dir));
        for cache in CACHES.iter().filter(|cache| cache.is_used(&signs) || which(cache.program()).is_some()) {
            let Some(users) = cache.folders().next() else { continue };
            let layer = match &cache.for_agent {
                ForAgent::Own(layer) => layer,
                ForAgent::OwnIfOnline(layer) if is_online => layer,
                ForAgent::UsersIfOnline if is_online && which(cache.program()).is_some() => {
                    needs.add_users(users);
                    continue;
                }
                _ => continue,
            };
            let own = top.join(cache.variable().unwrap_or(cache.program()).to_lowercase());
            // A tool that the project does not use yet gets only the user's settings.
            let depth = if cache.is_used(&signs) { usize::MAX } else { 1 };
            let mut filled = locked(&FILLED);
            let is_first = filled.insert((own.clone(), depth));
            if is_first {
                layer::remove_dead_links(&own);
            }
            // An agent with no network depends on what `setup` has added to the user's cache since.
            if (is_first || !is_online) && !own.is_symlink() && std::fs::create_dir_all(&own).is_ok() {
                layer.fill(&users, &own, depth);
            }
            needs.redirect(cache, &own, &users);
        }
        if let Some(store) = caches::pnpm_store(dir, &signs) {
            needs.variables.extend(caches::pnpm_variables(&store));
            if is_online {
                needs.add_users(store);
            }
        }
        Ok(needs)
    }

    fn add_users(&mut self, folder: PathBuf) {
        self.folders.extend(std::fs::create_dir_all(&folder).ok().map(|()| folder));
    }

    /// Sets the variables that make a tool use `own` in place of `users`.
    fn redirect(&mut self, cache: &Cache, own: &Path, users: &Path) {
        let shown = |path: &Path| path.display().to_string();
        self.variables.extend(cache.variable().map(|variable| (variable, shown(own))));
        self.variables.extend(match cache.program() {
            "gradle" if users.join("caches/modules-2").is_dir() => {
                Some(("GRADLE_RO_DEP_CACHE", shown(&users.join("caches"))))
            }
            "mvn" => {
                let earlier = std::env::var("MAVEN_OPTS").unwrap_or_default();
                Some(("MAVEN_OPTS", format!("{earlier} -Dmaven.repo.local={}", own.display())))
            }
            _ => None,
        });
    }
}
