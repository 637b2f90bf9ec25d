//! The browser check: serve the project, open its pages in Chromium, and record what happens.

mod address;
mod devtools;
mod find;
mod keys;
mod page;
mod ports;
mod server;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use self::devtools::Chromium;
use self::server::SiteServer;
use crate::backlog::BrowserStep;
use crate::base::relocation::Relocation;
use crate::base::{locked, text};
use crate::process::{self, Child, Stopwatch, halt};
use crate::toolchain::Site;

/// Why a project can't work in a copy if it [uses an outside server](Browser::uses_outside_server).
pub const OUTSIDE_SERVER: &str =
    "the browser check looks at a server that `serve` under [browser] does not start";

/// The criterion that asks for this check.
pub const IN_BROWSER: &str = "Verify in browser";

pub const SERVER_LOG: &str = "server.log";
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

/// A server may insist on one port, so stories that run side by side take turns.
static PORT_TURN: Mutex<()> = Mutex::new(());

/// The `[browser]` table of the config file.
#[derive(Clone, Debug, Default, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Browser {
    pub serve: Option<String>,
    /// If this is empty, the address that the server prints is opened.
    pub url: String,
    /// These pages are opened as well as `url`.
    pub pages: Vec<String>,
    pub program: Option<String>,
    /// The site that was detected, if the config has neither `serve` nor `url`.
    #[serde(skip)]
    pub site: Option<Site>,
}

/// The server gave no page, so nothing has been seen of the story.
#[derive(Debug)]
pub struct NotServed(String);

impl NotServed {
    pub fn is_port_taken(&self) -> bool {
        ["EADDRINUSE", "already in use", "already listens"].iter().any(|sign| self.0.contains(sign))
    }
}

impl std::fmt::Display for NotServed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for NotServed {}

#[derive(Debug, Default)]
pub struct Visit {
    pub url: String,
    /// The steps that were played on the page, the last of which may have failed.
    pub steps: Vec<String>,
    pub screenshot: Option<PathBuf>,
    /// The accessibility tree as an indented outline, cut short if it is long.
    pub tree: String,
    /// A step that has failed, a page that has not loaded, console errors, exceptions and failed requests.
    pub errors: Vec<String>,
    /// Those of the errors that a working page may have too.
    pub logged: Vec<String>,
    pub warnings: Vec<String>,
}

impl Visit {
    /// Writes `PORT` for a port that differs each time, so that two visits can be compared.
    fn hide_port(&mut self, port: u16) {
        let texts = [&mut self.errors, &mut self.logged, &mut self.warnings].into_iter().flatten();
        texts.chain([&mut self.url]).for_each(|text| *text = text.replace(&format!(":{port}"), ":PORT"));
    }
}

fn find_chromium() -> Option<PathBuf> {
    static FOUND: OnceLock<Option<PathBuf>> = OnceLock::new();
    FOUND.get_or_init(|| PROGRAMS.iter().find_map(process::which)).clone()
}

impl Browser {
    /// Whether the user has said what to open.
    pub fn is_configured(&self) -> bool {
        self.site.is_none() && (self.serve.is_some() || !self.url.is_empty())
    }

    /// This config with the project's detected site, unless the user has named one. `None` if there is no site, or no
    /// browser to open it in.
    pub fn with_site(&self, site: Option<&Site>) -> Option<Self> {
        if self.is_configured() {
            return Some(self.clone());
        }
        let serve = match site? {
            Site::Server(serve) | Site::Servers(serve) | Site::WithDatabase { serve, .. } => {
                Some(serve.clone())
            }
            Site::File(_) => None,
        };
        self.locate().is_ok().then(|| Self { serve, site: site.cloned(), ..self.clone() })
    }

    /// This check with the database migrated before serving. That is for a copy, whose database is nobody else's.
    pub fn migrating(self) -> Self {
        match &self.site {
            Some(Site::WithDatabase { migrate_and_serve, .. }) => {
                Self { serve: Some(migrate_and_serve.clone()), ..self }
            }
            _ => self,
        }
    }

    /// What the check does, in words that follow "it will".
    pub fn describe(&self) -> String {
        match (&self.serve, &self.site) {
            (Some(serve), _) if !self.url.is_empty() => format!("run `{serve}`, and open {}", self.url),
            (Some(serve), Some(Site::Servers(_))) => format!("run `{serve}`, and open the address that it prints"),
            (Some(serve), _) => format!("run `{serve}` with a free port in PORT, and open the address that it prints"),
            (None, Some(Site::File(page))) => format!("open {page} as a file"),
            (None, _) if !self.url.is_empty() => format!("open {}", self.url),
            (None, _) => "run the `dev` script of package.json and open the address that it prints, or run Django's or \
                          Rails' own server, or else open index.html as a file"
                .to_owned(),
        }
    }

    /// Finds the Chromium program. It also fails if `url` is not a URL, since no attempt could make that work.
    pub fn locate(&self) -> Result<PathBuf> {
        if !self.url.is_empty() {
            address::endpoint(&self.url)?;
        }
        match &self.program {
            Some(program) => process::which(program)
                .with_context(|| format!("`{program}` is not a program; correct `program` under [browser]")),
            None => find_chromium()
                .context("the browser check found no Chromium; install it, or set `program` under [browser]"),
        }
    }

    /// Whether the check looks at a server that somebody else starts, which would show their files and not a copy's.
    pub fn uses_outside_server(&self) -> bool {
        self.serve.is_none() && address::endpoint(&self.url).is_ok_and(|endpoint| endpoint.is_some())
    }

    /// The same check with each `file:` address leading into this folder, which may be a copy of the project.
    pub fn relocated(&self, folder: &Path, relocation: Option<&Relocation>) -> Self {
        if let Some(Site::File(page)) = &self.site {
            let url = url::Url::from_file_path(folder.join(page)).map(String::from).unwrap_or_default();
            return Self { url, ..self.clone() };
        }
        let moved = |address: &String| {
            let mut url = url::Url::parse(address).ok()?;
            let file = relocation?.path(url.to_file_path().ok().filter(|_| url.scheme() == "file")?);
            url.set_path(url::Url::from_file_path(file).ok()?.path());
            Some(url.to_string())
        };
        let moved = |address: &String| moved(address).unwrap_or_else(|| address.clone());
        Self { url: moved(&self.url), pages: self.pages.iter().map(moved).collect(), ..self.clone() }
    }

    /// Visits every page, then plays the steps, and leaves screenshots and the server's output in the folder `logs`.
    /// `server` prepares the `serve` command. Both it and Chromium are ended before this returns.
    pub fn check(
        &self,
        server: &dyn Fn(&str) -> Result<Child>,
        steps: &[BrowserStep],
        logs: &Path,
        timeout: Duration,
    ) -> Result<Vec<Visit>> {
        let program = self.locate()?;
        let _turn = self.serve.as_ref().map(|_| locked(&PORT_TURN));
        let clock = Clock::new(timeout);
        let log = logs.join(SERVER_LOG);
        let (_server, site) = match &self.serve {
            Some(serve) => {
                let start = SiteServer::start(server(serve)?, self, &log, clock);
                start.map(|(server, url)| (Some(server), url)).map_err(|why| NotServed(format!("{why:#}")))?
            }
            None => (None, self.url.clone()),
        };
        let mut chromium = Chromium::start(&program, site.starts_with("file:"), clock)?;
        let mut pages: Vec<_> =
            address::pages(&site, &self.pages).into_iter().map(|url| (url, &[][..])).collect();
        pages.extend((!steps.is_empty()).then(|| (site.clone(), steps)));
        let port = url::Url::parse(&site).ok().and_then(|url| url.port()).filter(|_| self.url.is_empty());
        let visit = |((url, steps), number): (_, usize)| {
            let mut visit =
                page::visit(&mut chromium, url, steps, &logs.join(format!("page-{number}.png")), clock)?;
            if let Some(port) = port {
                visit.hide_port(port);
            }
            Ok(visit)
        };
        pages.into_iter().zip(1..).map(visit).collect()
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
