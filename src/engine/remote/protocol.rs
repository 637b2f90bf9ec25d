//! What the coordinator and a worker say to each other.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::agent::{Budget, Usage};
use crate::attempt::Progress;
use crate::base::{files, secrets, text};
use crate::engine::jobs::story_job::{StoryDone, StoryJob};
use crate::git::parcel::NamedFiles;
use crate::git::remote::without_login;
use crate::git::{self, CommitId, Delta, Project, UsersCode};
use crate::process::Cancel;
use crate::settings::Options;
use crate::tree::{Reserved, SharedEdit};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The file of a parcel that holds the [`Order`] or the [`Report`]. A report's other files are logs.
const MESSAGE: &str = "message.json";

/// All that Temporal is told of a job. It names no repository, since a worker goes only to its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    /// The workflow's id, and the start of the names of its parcels.
    pub id: String,
    pub parcel: CommitId,
    /// The project's folder in the repository.
    pub prefix: String,
    pub version: String,
}

impl Ticket {
    pub fn parcel_name(&self) -> String {
        format!("{}/order", self.id)
    }
}

/// All that Temporal is told of how a job has ended.
#[derive(Serialize, Deserialize)]
pub enum Receipt {
    /// The result is in this parcel. A worker that was given up for dead may push one too, which does not count.
    Done {
        name: String,
        parcel: CommitId,
        #[serde(default)]
        delivery: u32,
    },
    /// The job can't be run, and another try would go the same way. The text has the cause and the fix.
    Refused(String),
    /// Every worker that took the job has died.
    Lost,
    /// The job was cancelled before a worker had begun it.
    Cancelled,
}

/// What a worker says every few seconds. It is all that is known of the job if the worker dies.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    /// How many times the job has been handed out.
    pub delivery: u32,
    pub worker: String,
    pub agent: String,
    pub doing: String,
    pub spent: Usage,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub job: StoryJob,
    pub base: CommitId,
    /// What the story has done so far.
    pub change: Vec<Delta>,
    pub reserved: Reserved,
    pub budget: Budget,
    #[serde(default)]
    pub users_code: Option<UsersCode>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub worker: String,
    pub done: StoryDone,
    pub progress: Vec<Progress>,
    /// What the agent added to its copies of the PRD and of progress.txt.
    pub edits: Vec<SharedEdit>,
}

/// Turns a message into a parcel's files. They go to the remote, so every secret that the `base` commit lacks is
/// hidden.
pub fn as_files(message: &impl Serialize, project: &Project, base: &CommitId) -> Result<NamedFiles> {
    let mut message = serde_json::to_value(message)?;
    for secret in git::leaks::new_secrets(project, b"", &serde_json::to_vec(&message)?, base) {
        secrets::edit_strings(&mut message, &|text| secret.hide(text));
    }
    Ok(vec![(MESSAGE.to_owned(), serde_json::to_vec(&message)?)])
}

/// Takes the message out, and leaves the logs.
pub fn take_message<T: DeserializeOwned>(files: &mut NamedFiles) -> Result<T> {
    let (_, json) = files.extract_if(.., |(name, _)| name == MESSAGE).next().unwrap_or_default();
    serde_json::from_slice(&json)
        .context("cannot read what the other machine sent; run the same ralph-flow on both")
}

/// The name of a repository's queue. Each has its own, so that no worker is handed a job which it would have to refuse.
pub fn queue(options: &Options, url: &str) -> String {
    format!("{}/{}", options.remote.queue.as_deref().unwrap_or("ralph-flow"), repository(url))
}

/// A name for the repository that is the same for every way of writing its URL, and has no login in it.
pub fn repository(url: &str) -> String {
    let url = &*without_login(url);
    let scp_like = url.split_once(':').filter(|(host, path)| !host.contains('/') && !path.starts_with("//"));
    let with_scheme = scp_like
        .map_or(url.to_owned(), |(host, path)| format!("ssh://{host}/{}", path.trim_start_matches('/')));
    let place = match url::Url::parse(&with_scheme) {
        Ok(url) if url.has_host() => {
            format!("{}{}", url.host_str().unwrap_or_default(), url.path()).to_lowercase()
        }
        parsed => {
            let path = parsed.ok().and_then(|url| url.to_file_path().ok()).unwrap_or(url.into());
            files::resolved(&path).display().to_string()
        }
    };
    text::printable(place.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/'))
}

/// Retries a transfer for half a minute, since a remote that fails once is usually back by then.
pub fn with_retries(cancel: &Cancel, transfer: impl Fn() -> Result<()>) -> Result<()> {
    let mut result = transfer();
    for tenths in [2, 10, 30, 80, 180] {
        if result.is_ok() || cancel.is_requested() {
            break;
        }
        (0..tenths)
            .take_while(|_| !cancel.is_requested())
            .for_each(|_| std::thread::sleep(Duration::from_millis(100)));
        result = transfer();
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_url_names_the_same_repository() {
        for url in [
            "https://example.com/team/shop",
            "https://me:secret@Example.com/Team/shop.git/",
            "ssh://git@example.com:2222/team/shop.git",
            "git@example.com:team/shop.git",
            "https://me:se/cr#et@example.com/team/shop",
        ] {
            assert_eq!(repository(url), "example.com/team/shop");
        }
        for url in ["/no/such/my shop.git", "file:///no/such/my%20shop/.git"] {
            assert_eq!(repository(url), "/no/such/my shop");
        }
    }
}
