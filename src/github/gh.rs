//! The one door to the `gh` program.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::Address;
use crate::base::text;
use crate::process::{self, Child};

/// The oldest that is known to list an issue's blockers.
pub const TESTED_VERSION: [u32; 2] = [2, 102];
const TIME_LIMIT: Duration = Duration::from_mins(10);
const NOT_LOGGED_IN: i32 = 4;

pub struct Gh {
    program: PathBuf,
    dir: PathBuf,
    /// Whether each login may write to a repository.
    writers: RefCell<HashMap<(String, String), bool>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub login: String,
}

/// What `gh` said when it failed, for a reason that is not the same for every call.
pub struct Refusal(pub String);

impl Gh {
    /// `dir` is in the repository whose remotes it goes by.
    pub fn find(dir: &Path) -> Result<Self> {
        let program =
            process::which("gh").context("gh is not installed; get it from https://cli.github.com")?;
        Ok(Self { program, dir: dir.to_owned(), writers: RefCell::default() })
    }

    pub fn try_run(&self, args: &[&str], input: &str) -> Result<Result<String, Refusal>> {
        let name = args[..args.len().min(2)].join(" ");
        let child = Child::new(&self.program).args(args).dir(&self.dir).timeout(TIME_LIMIT);
        let child = ["GH_FORCE_TTY", "CLICOLOR_FORCE"].into_iter().fold(child, Child::env_remove);
        let output =
            child.env("GH_PROMPT_DISABLED", "1").env("GH_NO_UPDATE_NOTIFIER", "1").capture(input.as_bytes());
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
        self.try_run(args, input)?.map_err(|Refusal(said)| anyhow::anyhow!(said))
    }

    pub fn json<T: DeserializeOwned>(&self, args: &[&str]) -> Result<T> {
        serde_json::from_str(&self.run(args, "")?)
            .with_context(|| format!("`gh {}` gave JSON of another shape", args[0]))
    }

    /// What the REST API has at this path of the repository. `None` if it is not there, or not for this login.
    pub fn get(&self, repo: &Address, path: &str) -> Result<Option<Value>> {
        match self.try_run(&["api", "--hostname", &repo.host, &format!("repos/{}/{path}", repo.repo)], "")? {
            Ok(json) => Ok(serde_json::from_str(&json).ok()),
            Err(Refusal(said)) if ["HTTP 403", "HTTP 404", "HTTP 410"].iter().any(|it| said.contains(it)) => {
                Ok(None)
            }
            Err(Refusal(said)) => bail!(said),
        }
    }

    /// False where GitHub won't tell, as for a bot or a deleted account.
    pub fn can_write(&self, repo: &Address, user: Option<&User>) -> Result<bool> {
        let is_login = |login: &&str| {
            !login.is_empty() && login.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let Some(login) = user.map(|user| &*user.login).filter(is_login) else { return Ok(false) };
        let key = (repo.repo.clone(), login.to_owned());
        if let Some(known) = self.writers.borrow().get(&key) {
            return Ok(*known);
        }
        let answer = self.get(repo, &format!("collaborators/{login}/permission"))?.unwrap_or_default();
        let can_write = matches!(answer["permission"].as_str(), Some("admin" | "maintain" | "write"));
        self.writers.borrow_mut().insert(key, can_write);
        Ok(can_write)
    }
}
