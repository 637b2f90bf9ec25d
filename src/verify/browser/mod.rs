//! The browser check: serve the project, open its pages in Chromium, and record what happens.

mod address;
mod devtools;
mod find;
mod keys;
mod page;
mod server;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use self::devtools::Chromium;
use self::server::Server;
use crate::backlog::BrowserStep;
use crate::base::{locked, text};
use crate::process::{self, Child, Stopwatch, halt};

/// The criterion that asks for this check.
pub const IN_BROWSER: &str = "Verify in browser";

const PROGRAMS: &[&str] = &[
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "microsoft-edge",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
];

/// Stories that run side by side share the configured port, so they take turns.
static PORT: Mutex<()> = Mutex::new(());

/// The `[browser]` table of the config file.
#[derive(Clone, Debug, Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct Browser {
    pub serve: Option<String>,
    pub url: String,
    /// Opened as well as `url`.
    #[serde(default)]
    pub pages: Vec<String>,
    pub program: Option<String>,
}

#[derive(Debug, Default)]
pub struct Visit {
    pub url: String,
    /// Those that were played on it, the last of which may have failed.
    pub steps: Vec<String>,
    pub screenshot: Option<PathBuf>,
    /// The accessibility tree as an indented outline, cut short if it is long.
    pub tree: String,
    /// Console errors, exceptions and failed requests.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn find_chromium() -> Option<PathBuf> {
    PROGRAMS.iter().find_map(process::which)
}

impl Browser {
    /// Also fails on a `url` that no attempt could make work.
    pub fn locate(&self) -> Result<PathBuf> {
        address::endpoint(&self.url)?;
        match &self.program {
            Some(program) => process::which(program)
                .with_context(|| format!("`{program}` is not a program; correct `program` under [browser]")),
            None => find_chromium()
                .context("the browser check found no Chromium; install it, or set `program` under [browser]"),
        }
    }

    /// Visits every page, then plays the steps, and leaves screenshots and the server's output in the folder `logs`.
    /// `server` prepares the `serve` command. Both it and Chromium are ended before this returns.
    pub fn check(
        &self,
        server: &dyn Fn(&str) -> Child,
        steps: &[BrowserStep],
        logs: &Path,
        timeout: Duration,
    ) -> Result<Vec<Visit>> {
        let program = self.locate()?;
        let _turn = self.serve.as_ref().map(|_| locked(&PORT));
        let clock = Clock::new(timeout);
        let log = logs.join("server.log");
        let _server = self
            .serve
            .as_ref()
            .map(|serve| Server::start(&server(serve), &self.url, &log, clock))
            .transpose()?;
        let mut chromium = Chromium::start(&program, clock)?;
        let mut visits: Vec<_> =
            address::pages(&self.url, &self.pages).into_iter().map(|url| (url, &[][..])).collect();
        visits.extend((!steps.is_empty()).then(|| (self.url.clone(), steps)));
        let visit = |((url, steps), number): (_, usize)| {
            page::visit(&mut chromium, url, steps, &logs.join(format!("page-{number}.png")), clock)
        };
        visits.into_iter().zip(1..).map(visit).collect()
    }
}

/// A time limit, which a halt of the run also ends.
#[derive(Clone, Copy)]
struct Clock {
    started: Stopwatch,
    limit: Duration,
}

impl Clock {
    fn new(limit: Duration) -> Self {
        Self { started: Stopwatch::start(), limit }
    }

    /// A clock for one step, which runs out no later than this one.
    fn step(self, limit: Duration) -> Self {
        if limit < self.limit.saturating_sub(self.started.elapsed()) { Self::new(limit) } else { self }
    }

    fn check(self) -> Result<()> {
        if halt::requested().is_some() {
            bail!("stopped");
        }
        if self.started.elapsed() > self.limit {
            bail!("timed out after {}", text::duration(self.limit));
        }
        Ok(())
    }
}
