//! Sending work between machines through a git remote.
//!
//! A parcel is a commit on no branch. It holds some named files, and the new content of a change. Its parent brings
//! along the history that the change is made to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail};

use super::command::Git;
use super::remote::{FETCH, without_login};
use super::{CommitId, Delta, Objects, Project, project};
use crate::base::{files, locked, text};
use crate::process::Ending;

/// The folder in a parcel whose files are named by their ids.
const CONTENT: &str = "content/";
const REFS: &str = "refs/ralph-flow/jobs/";
/// Whatever the user's settings, this moves the named refs and does nothing else.
const PUSH: &str = "push -q --no-verify --no-follow-tags --no-signed --no-recurse-submodules";
pub type NamedFiles = Vec<(String, Vec<u8>)>;

/// A git remote, by its name or its URL.
pub struct Remote {
    git: Git,
    /// Git without our store, for a fetch into a local ref, whose objects must be in the repository itself.
    plain: Git,
    place: String,
    pushes: Batch,
    fetches: Batch,
}

/// Lets the transfers that are asked for while one is under way share the next git command, and its connection.
#[derive(Default)]
struct Batch {
    waiting: Mutex<Vec<String>>,
    /// Locked for as long as a command runs. Holds the refspecs that were sent along for other threads.
    done: Mutex<HashSet<String>>,
}

impl Batch {
    fn run(&self, refspec: String, transfer: impl Fn(&[String]) -> Result<()>) -> Result<()> {
        locked(&self.waiting).push(refspec.clone());
        let mut done = locked(&self.done);
        if done.remove(&refspec) {
            return Ok(());
        }
        let mut all = std::mem::take(&mut *locked(&self.waiting));
        if all.len() > 1 && all.contains(&refspec) && transfer(&all).is_ok() {
            all.retain(|other| *other != refspec);
            done.extend(all);
            return Ok(());
        }
        // After a failure each refspec is sent alone, so that one bad ref can't spoil the rest.
        transfer(&[refspec])
    }
}

/// Where workers keep their clones.
pub fn workers_folder() -> PathBuf {
    project::cache_for(Path::new("")).with_file_name("workers")
}

/// A repository with no branch, into which parcels are fetched. `prefix` is the project's folder in it.
pub fn make_repository(root: &Path, prefix: &str, id_length: usize) -> Result<Project> {
    std::fs::create_dir_all(root.join(prefix))?;
    let format = if id_length == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    Git::at(root).command(["init", "-q", "--template=", format]).run()?;
    // Parcels hold only the pointers of Git LFS, so its filter would fail for want of the files.
    for (key, value) in [("process", ""), ("smudge", ""), ("clean", ""), ("required", "false")] {
        Git::at(root).command(["config", &format!("filter.lfs.{key}"), value]).run()?;
    }
    Project::find(&root.join(prefix))
}

pub fn remote(project: &Project, place: &str) -> Remote {
    Remote { git: project.store(), plain: project.git.clone(), ..Remote::at(place, &project.root) }
}

pub fn pack(project: &Project, parent: &CommitId, change: &[Delta], files: &NamedFiles) -> Result<CommitId> {
    let branch = format!("{REFS}packing");
    let who = "ralph-flow <ralph-flow@localhost>";
    let mut script =
        format!("commit {branch}\nmark :1\ncommitter {who} now\ndata 0\nfrom {parent}\ndeleteall\n")
            .into_bytes();
    for entry in change.iter().filter_map(|delta| delta.new.as_ref()).filter(|entry| !entry.is_repository()) {
        script.extend(format!("M 644 {0} {CONTENT}{0}\n", entry.id).bytes());
    }
    for (name, bytes) in files {
        script.extend(format!("M 644 inline {name}\ndata {}\n", bytes.len()).bytes());
        script.extend(bytes);
    }
    // A branch that is reset to nothing is not written.
    script.extend(format!("\nget-mark :1\nreset {branch}\n").bytes());
    project.store().command(["fast-import", "--quiet", "--date-format=now"]).input(script).id()
}

/// A name that tells this working tree's parcels from those of other clones that share the remote.
pub fn sender_name(project: &Project) -> String {
    text::digest(format!(
        "{:?} {}",
        sysinfo::System::host_name(),
        files::resolved(&project.git_dir).display()
    ))
}

/// The named files of a parcel that has been fetched.
pub fn unpack(objects: &Objects, parcel: &CommitId) -> Result<NamedFiles> {
    let read = |Delta { path, new, .. }| {
        let bytes = objects.blob(&new.filter(|_| !path.starts_with(CONTENT))?, 256 << 20).transpose()?;
        Some(bytes.map(|bytes| (path.to_string(), bytes)))
    };
    objects.files_of(parcel)?.into_iter().filter_map(read).collect()
}

impl Remote {
    /// Fails with the reason if the remote can't be read. It does not wait long.
    pub fn probe(&self) -> Result<()> {
        let asking = self.git.command(["ls-remote", "--", &self.place, "HEAD"]).child()?;
        match asking.env("GIT_TERMINAL_PROMPT", "0").probe()? {
            (Ending::Exited(0), _) => Ok(()),
            (ending, said) => bail!("{}", text::one_line(&without_login(&format!("{ending}: {said}")), 400)),
        }
    }

    /// A remote by its URL alone, for use outside any repository. Git runs in `folder`.
    pub fn at(url: &str, folder: &Path) -> Self {
        Self {
            git: Git::at(folder),
            plain: Git::at(folder),
            place: url.to_owned(),
            pushes: Batch::default(),
            fetches: Batch::default(),
        }
    }

    fn run<'a>(git: &Git, args: impl IntoIterator<Item = &'a str>) -> Result<String> {
        git.command(args).run().map_err(|why| anyhow!(without_login(&format!("{why:#}"))))
    }

    pub fn push(&self, parcel: &CommitId, name: &str) -> Result<()> {
        self.pushes
            .run(format!("+{parcel}:{REFS}{name}"), |refspecs| self.transfer(&self.git, PUSH, refspecs))
    }

    /// Fetches a parcel. `keep_as` names a local ref for it, so that the next fetch need not bring the same history
    /// again.
    pub fn fetch(&self, name: &str, keep_as: Option<&str>) -> Result<()> {
        let local = keep_as.map(|local| format!("{REFS}{local}")).unwrap_or_default();
        let git = if keep_as.is_some() { &self.plain } else { &self.git };
        let fetch = |refspecs: &[String]| self.transfer(git, FETCH, refspecs);
        self.fetches.run(format!("+{REFS}{name}:{local}"), fetch)
    }

    /// Removes the parcels whose names begin with `prefix`, apart from those that are still needed.
    pub fn remove(&self, prefix: &str, is_needed: impl Fn(&str) -> bool) -> Result<()> {
        let listed = Self::run(&self.git, ["ls-remote", "--", &self.place, &format!("{REFS}{prefix}*")])?;
        let names = listed.lines().filter_map(|line| line.split_once('\t')?.1.strip_prefix(REFS));
        let stale: Vec<String> =
            names.filter(|name| !is_needed(name)).map(|name| format!(":{REFS}{name}")).collect();
        // In one transaction, the remote rewrites its list of refs only once.
        stale
            .chunks(200)
            .try_for_each(|some| self.transfer(&self.git, &format!("{PUSH} --atomic"), some))
            .context("cannot remove refs")
    }

    fn transfer(&self, git: &Git, command: &str, refspecs: &[String]) -> Result<()> {
        let args = command.split(' ').chain(["--", &self.place]).chain(refspecs.iter().map(|it| &**it));
        Self::run(git, args).map(drop)
    }
}
