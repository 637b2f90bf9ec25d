//! What the coordinator and a worker say to each other.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::agent::Budget;
use crate::attempt::Progress;
use crate::base::{files, text};
use crate::engine::story_job::{StoryDone, StoryJob};
use crate::process::Cancel;
use crate::settings::Options;
use crate::tree::{Reserved, SharedEdit};
use crate::workspace::parcel::{self, Files};
use crate::workspace::{CommitId, Delta};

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

/// All that Temporal is told of its end.
#[derive(Serialize, Deserialize)]
pub enum Receipt {
    /// A worker that was given up for dead may push too, so only this parcel counts.
    Done { name: String, parcel: CommitId },
    /// With the cause and the fix. Another try would go the same way.
    Refused(String),
    /// Every worker that took it has died.
    Lost,
    /// No worker had begun it.
    Cancelled,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub job: StoryJob,
    pub base: CommitId,
    /// What the story has done so far.
    pub change: Vec<Delta>,
    pub reserved: Reserved,
    pub budget: Budget,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub worker: String,
    pub done: StoryDone,
    pub progress: Vec<Progress>,
    /// What the agent added to its copies of the PRD and of progress.txt.
    pub edits: Vec<SharedEdit>,
}

pub fn as_files(message: &impl Serialize) -> Result<Files> {
    Ok(vec![(MESSAGE.to_owned(), serde_json::to_vec(message)?)])
}

/// Takes the message out, and leaves the logs.
pub fn take_message<T: DeserializeOwned>(files: &mut Files) -> Result<T> {
    let (_, json) = files.extract_if(.., |(name, _)| name == MESSAGE).next().unwrap_or_default();
    serde_json::from_slice(&json)
        .context("cannot read what the other machine sent; run the same ralph-flow on both")
}

/// Each repository has a queue of its own, so that no worker is handed a job which it would have to refuse.
pub fn queue(options: &Options, url: &str) -> String {
    format!("{}/{}", options.remote.queue.as_deref().unwrap_or("ralph-flow"), repository(url))
}

/// The same for every way of writing a repository's URL, and with no login in it.
pub fn repository(url: &str) -> String {
    let url = &*parcel::without_login(url);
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

/// Tries for half a minute, since a remote that fails once is usually back by then.
pub fn patiently(cancel: &Cancel, transfer: impl Fn() -> Result<()>) -> Result<()> {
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
