//! Running the `gh` program, which no other file does.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::Address;
use crate::base::{secrets, text};
use crate::process::{self, Child, halt};

/// The oldest version of `gh` that is known to list an issue's blockers.
pub const TESTED_VERSION: [u32; 2] = [2, 102];
const TIME_LIMIT: Duration = Duration::from_mins(10);
const NOT_LOGGED_IN: i32 = 4;
/// How many seconds to wait before each retry. `gh` itself never retries.
const PAUSES: [u64; 5] = [1, 2, 4, 8, 15];
/// What `gh` says of a failure that is usually temporary.
const TEMPORARY_ERRORS: &[&str] = &[
    "HTTP 500",
    "HTTP 502",
    "HTTP 503",
    "HTTP 504",
    "i/o timeout",
    "handshake timeout",
    "connection reset",
    "error connecting",
    ": EOF",
];

pub struct Gh {
    program: PathBuf,
    dir: PathBuf,
    /// Whether each login may write to a repository, where GitHub tells.
    writers: RefCell<HashMap<(String, String), Option<bool>>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub login: String,
}

/// What `gh` said when one call failed. A failure that every call would meet, such as a missing login, is an error.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

impl Gh {
    /// `dir` is a folder of the repository whose remotes `gh` is to use.
    pub fn find(dir: &Path) -> Result<Self> {
        let program =
            process::which("gh").context("gh is not installed; get it from https://cli.github.com")?;
        Ok(Self { program, dir: dir.to_owned(), writers: RefCell::default() })
    }

    pub fn try_run(&self, args: &[&str], input: &str) -> Result<Result<String, Refusal>> {
        let mut pauses = PAUSES.into_iter().map(Duration::from_secs);
        loop {
            let result = self.run_once(args, input)?;
            let is_temporary = result
                .as_ref()
                .is_err_and(|Refusal(said)| TEMPORARY_ERRORS.iter().any(|it| said.contains(it)));
            if !is_temporary || pauses.next().is_none_or(|pause| halt::sleep(pause).is_some()) {
                return Ok(result);
            }
        }
    }

    fn run_once(&self, args: &[&str], input: &str) -> Result<Result<String, Refusal>> {
        let name = args[..args.len().min(2)].join(" ");
        let child = Child::new(&self.program).args(args).dir(&self.dir).timeout(TIME_LIMIT);
        let child = ["GH_FORCE_TTY", "CLICOLOR_FORCE"].into_iter().fold(child, Child::env_remove);
        let output = child
            .env("GH_PROMPT_DISABLED", "1")
            .env("GH_NO_UPDATE_NOTIFIER", "1")
            .capture(secrets::mask(input).as_bytes());
        let Ok(output) = output.context("cannot run gh")? else {
            bail!("`gh {name}` did not finish; try again")
        };
        let said = text::one_line(&String::from_utf8_lossy(&output.stderr), 600);
        match output.status.code() {
            Some(0) => Ok(Ok(String::from_utf8_lossy(&output.stdout).into_owned())),
            code if code == Some(NOT_LOGGED_IN) || said.contains("HTTP 401") => {
                bail!("gh is not logged in; run `gh auth login`, or set GH_TOKEN")
            }
            _ if said.to_lowercase().contains("rate limit") => {
                bail!(
                    "GitHub's rate limit is used up; try again later, as `gh api rate_limit` shows ({said})"
                )
            }
            _ if said.starts_with("Unknown JSON field") || said.starts_with("unknown flag") => {
                bail!("this gh is too old; install {}.{} or later", TESTED_VERSION[0], TESTED_VERSION[1])
            }
            _ => Ok(Err(Refusal(format!("`gh {name}` failed: {said}")))),
        }
    }

    pub fn run(&self, args: &[&str], input: &str) -> Result<String> {
        Ok(self.try_run(args, input)??)
    }

    pub fn json<T: DeserializeOwned>(&self, args: &[&str]) -> Result<T> {
        serde_json::from_str(&self.run(args, "")?)
            .with_context(|| format!("`gh {}` gave JSON of another shape", args[0]))
    }

    /// Calls the REST API at this path of the repository, which may be empty.
    pub fn api(
        &self,
        repo: &Address,
        path: &str,
        flags: &[&str],
        input: &str,
    ) -> Result<Result<String, Refusal>> {
        let path = format!("repos/{}/{path}", repo.repo);
        self.try_run(&[&["api", path.trim_end_matches('/'), "--hostname", &repo.host], flags].concat(), input)
    }

    /// What the REST API has at this path. `None` if nothing is there, or this login may not see it.
    pub fn get(&self, repo: &Address, path: &str) -> Result<Option<Value>> {
        match self.api(repo, path, &[], "")? {
            Ok(json) => serde_json::from_str(&json).context("GitHub's answer is not JSON"),
            Err(Refusal(said)) if ["HTTP 403", "HTTP 404", "HTTP 410"].iter().any(|it| said.contains(it)) => {
                Ok(None)
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Every page of a list.
    pub fn list<T: DeserializeOwned>(&self, repo: &Address, path: &str) -> Result<Vec<T>> {
        let json = self.api(repo, &format!("{path}?per_page=100"), &["--paginate", "--slurp"], "")??;
        let pages: Vec<Vec<T>> =
            serde_json::from_str(&json).context("GitHub gave a list of another shape")?;
        Ok(pages.into_iter().flatten().collect())
    }

    /// Whether the user may write to the repository. `None` if GitHub won't tell, since it tells only those who may
    /// write themselves.
    pub fn can_write(&self, repo: &Address, user: Option<&User>) -> Result<Option<bool>> {
        let is_login = |login: &&str| {
            !login.is_empty() && login.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let Some(login) = user.map(|user| &*user.login).filter(is_login) else { return Ok(Some(false)) };
        let key = (repo.repo.clone(), login.to_owned());
        if let Some(known) = self.writers.borrow().get(&key) {
            return Ok(*known);
        }
        let can_write = match self.api(repo, &format!("collaborators/{login}/permission"), &[], "")? {
            Ok(json) => {
                let answer: Value = serde_json::from_str(&json).context("GitHub's answer is not JSON")?;
                Some(matches!(answer["permission"].as_str(), Some("admin" | "maintain" | "write")))
            }
            Err(Refusal(said)) if said.contains("HTTP 403") => {
                repo.owner().eq_ignore_ascii_case(login).then_some(true)
            }
            Err(Refusal(said)) if said.contains("HTTP 404") => Some(false),
            Err(refusal) => return Err(refusal.into()),
        };
        self.writers.borrow_mut().insert(key, can_write);
        Ok(can_write)
    }
}
