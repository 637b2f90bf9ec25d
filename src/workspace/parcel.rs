//! Sending work between machines through a git remote.
//!
//! A parcel is a commit on no branch. It holds some named files, and the new content of a change. Its parent brings
//! along the history that the change is made to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail};

use super::git::Git;
use super::{CommitId, Delta, Objects, Project, project};
use crate::base::{files, locked, text};
use crate::process::Ending;

/// The folder in a parcel whose files are named by their ids.
const CONTENT: &str = "content/";
const REFS: &str = "refs/ralph-flow/jobs/";
/// Whatever the user's settings, these move the named refs and do nothing else.
const PUSH: &str = "push -q --no-verify --no-follow-tags --no-signed --no-recurse-submodules";
const FETCH: &str =
    "fetch -q --no-tags --no-write-fetch-head --no-recurse-submodules --no-auto-gc --no-prune --refmap=";

pub type Files = Vec<(String, Vec<u8>)>;

/// A git remote, by its name or its URL.
pub struct Remote {
    git: Git,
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
        // After a failure each goes alone, so that one bad ref can't spoil the rest.
        transfer(&[refspec])
    }
}

/// Where workers keep their clones.
pub fn workers_folder() -> PathBuf {
    project::cache_for(Path::new("")).with_file_name("workers")
}

/// The text with no user name or password in any URL.
pub fn without_login(text: &str) -> String {
    let cut = |word: &str| match word.split_once("://").zip(word.rsplit_once('@')) {
        Some(((scheme, _), (_, place))) => format!("{scheme}://{place}"),
        None => word.to_owned(),
    };
    text.split_inclusive(char::is_whitespace).map(cut).collect()
}

impl Project {
    /// A repository with no branch, into which parcels are fetched. `prefix` is the project's folder in it.
    pub fn for_parcels(root: &Path, prefix: &str, id_length: usize) -> Result<Self> {
        std::fs::create_dir_all(root.join(prefix))?;
        let format = if id_length == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        Git::at(root).command(["init", "-q", "--template=", format]).run()?;
        Self::find(&root.join(prefix))
    }

    pub fn remote(&self, place: &str) -> Remote {
        Remote { git: self.git.clone(), ..Remote::at(place, &self.root) }
    }

    pub fn pack(&self, parent: &CommitId, change: &[Delta], files: &Files) -> Result<CommitId> {
        let branch = format!("{REFS}packing");
        let who = "ralph-flow <ralph-flow@localhost>";
        let mut script =
            format!("commit {branch}\nmark :1\ncommitter {who} now\ndata 0\nfrom {parent}\ndeleteall\n")
                .into_bytes();
        for entry in
            change.iter().filter_map(|delta| delta.new.as_ref()).filter(|entry| !entry.is_repository())
        {
            script.extend(format!("M 644 {0} {CONTENT}{0}\n", entry.id).bytes());
        }
        for (name, bytes) in files {
            script.extend(format!("M 644 inline {name}\ndata {}\n", bytes.len()).bytes());
            script.extend(bytes);
        }
        // A branch that is reset to nothing is not written.
        script.extend(format!("\nget-mark :1\nreset {branch}\n").bytes());
        self.git.command(["fast-import", "--quiet", "--date-format=now"]).input(script).id()
    }

    /// Tells this working tree's parcels from those of other clones that share the remote.
    pub fn sender_name(&self) -> String {
        text::digest(format!(
            "{:?} {}",
            sysinfo::System::host_name(),
            files::resolved(&self.git_dir).display()
        ))
    }
}

impl Objects {
    /// The named files of a parcel that has been fetched.
    pub fn unpack(&self, parcel: &CommitId) -> Result<Files> {
        let read = |Delta { path, new, .. }| {
            let bytes = self.blob(&new.filter(|_| !path.starts_with(CONTENT))?, 256 << 20).transpose()?;
            Some(bytes.map(|bytes| (path.to_string(), bytes)))
        };
        self.files_of(parcel)?.into_iter().filter_map(read).collect()
    }
}

impl Remote {
    /// Says why it can't be read, if it can't, without waiting long.
    pub fn probe(&self) -> Result<()> {
        let asking = self.git.command(["ls-remote", "--", &self.place, "HEAD"]).child()?;
        match asking.env("GIT_TERMINAL_PROMPT", "0").probe()? {
            (Ending::Exited(0), _) => Ok(()),
            (ending, said) => bail!("{}", text::one_line(&without_login(&format!("{ending}: {said}")), 400)),
        }
    }

    /// One that no repository here knows of.
    pub fn at(url: &str, folder: &Path) -> Self {
        Self {
            git: Git::at(folder),
            place: url.to_owned(),
            pushes: Batch::default(),
            fetches: Batch::default(),
        }
    }

    fn run<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Result<String> {
        self.git.command(args).run().map_err(|why| anyhow!(without_login(&format!("{why:#}"))))
    }

    pub fn push(&self, parcel: &CommitId, name: &str) -> Result<()> {
        self.pushes.run(format!("+{parcel}:{REFS}{name}"), |refspecs| self.transfer(PUSH, refspecs))
    }

    /// `keep_as` names a local ref for it, which spares the next fetch the history that this one brings.
    pub fn fetch(&self, name: &str, keep_as: Option<&str>) -> Result<()> {
        let local = keep_as.map(|local| format!("{REFS}{local}")).unwrap_or_default();
        let fetch = |refspecs: &[String]| self.transfer(FETCH, refspecs);
        self.fetches.run(format!("+{REFS}{name}:{local}"), fetch)
    }

    /// Removes the parcels whose names begin with `prefix`, apart from those that are still needed.
    pub fn remove(&self, prefix: &str, is_needed: impl Fn(&str) -> bool) -> Result<()> {
        let listed = self.run(["ls-remote", "--", &self.place, &format!("{REFS}{prefix}*")])?;
        let names = listed.lines().filter_map(|line| line.split_once('\t')?.1.strip_prefix(REFS));
        let stale: Vec<String> =
            names.filter(|name| !is_needed(name)).map(|name| format!(":{REFS}{name}")).collect();
        // In one transaction, the remote rewrites its list of refs only once.
        stale
            .chunks(200)
            .try_for_each(|some| self.transfer(&format!("{PUSH} --atomic"), some))
            .context("cannot remove refs")
    }

    fn transfer(&self, command: &str, refspecs: &[String]) -> Result<()> {
        let args = command.split(' ').chain(["--", &self.place]).chain(refspecs.iter().map(|it| &**it));
        self.run(args).map(drop)
    }
}
