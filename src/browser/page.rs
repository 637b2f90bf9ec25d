//! Opening one page, and recording what it shows and what goes wrong in it.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde_json::{Value, json};

use super::devtools::{self, Chromium};
use super::{Clock, Visit, address, tree};
use crate::backlog::BrowserStep;
use crate::base::{files, text};

const VIEWPORT: [u16; 2] = [1280, 800];
/// A longer screenshot would be scaled down until no model could read it.
const TALLEST: u64 = 2400;
const PAGE_LIMIT: Duration = Duration::from_secs(90);
/// After loading, a page has settled once its network has been quiet this long.
const QUIET: Duration = Duration::from_millis(700);
/// The longest wait for a page to settle, since a page that polls never does.
const SETTLING_LIMIT: Duration = Duration::from_secs(5);
const MOST_NOTES: usize = 30;
const MOST_EXCEPTIONS: usize = 1000;

/// Opens a page and plays the steps on it. The page's own problems are in the visit, and an error means that the check
/// itself must end.
pub(super) fn visit(
    chromium: &mut Chromium,
    url: String,
    steps: &[BrowserStep],
    screenshot: &Path,
    clock: Clock,
) -> Result<Visit> {
    let failed = || format!("cannot open {url}");
    let target = chromium.call(None, "Target.createTarget", json!({"url": "about:blank"}), clock);
    let target = target.with_context(failed)?["targetId"].take();
    let attached =
        chromium.call(None, "Target.attachToTarget", json!({"targetId": target, "flatten": true}), clock);
    let mut page = Tab {
        session: string(&attached.with_context(failed)?["sessionId"]).to_owned(),
        chromium,
        clock: clock.step(PAGE_LIMIT),
        requests: HashMap::new(),
        last_traffic: Instant::now(),
        is_loaded: false,
        viewport: VIEWPORT,
        frame: string(&target).to_owned(),
        off_site: None,
        dialogs: Vec::new(),
        exceptions: Vec::new(),
        visit: Visit { url, ..Visit::default() },
    };
    let shown = page.load(steps).and_then(|()| {
        if !steps.is_empty() {
            page.clock = clock;
            let played = page.play(&page.visit.url.clone(), steps);
            page.visit.errors.splice(..0, played.err().map(|why| why.to_string()));
        }
        page.clock = clock.step(PAGE_LIMIT);
        page.capture(screenshot)
    });
    for (_, exception) in std::mem::take(&mut page.exceptions) {
        page.note("error", &exception);
    }
    if let Err(why) = shown {
        page.visit.errors.push(format!("the page did not load: {why:#}"));
    }
    // If Chromium is gone, the next visit says so.
    let _ = page.chromium.send(None, "Target.closeTarget", json!({"targetId": target}));
    Ok(page.visit)
}

pub(super) struct Tab<'a> {
    chromium: &'a mut Chromium,
    session: String,
    clock: Clock,
    /// The URL of each request that is under way, by its id.
    requests: HashMap<String, String>,
    last_traffic: Instant,
    is_loaded: bool,
    viewport: [u16; 2],
    /// The id of the page's own frame.
    frame: String,
    /// The URL outside the site to which a step has tried to lead, if any.
    pub off_site: Option<String>,
    /// What dialogs have said since the last click or key.
    pub dialogs: Vec<String>,
    /// Uncaught exceptions with their ids. They are noted last, because Chromium may take one back.
    exceptions: Vec<(Value, String)>,
    pub visit: Visit,
}

impl Tab<'_> {
    fn load(&mut self, steps: &[BrowserStep]) -> Result<()> {
        for domain in ["Page", "Runtime", "Log", "Network", "Inspector"] {
            self.call(&format!("{domain}.enable"), json!({}))?;
        }
        self.resize(VIEWPORT)?;
        let documents = (!steps.is_empty()).then(|| json!({"resourceType": "Document"}));
        let files = self.visit.url.starts_with("file:").then(|| json!({"urlPattern": "file:*"}));
        let patterns: Vec<Value> = documents.into_iter().chain(files).collect();
        if !patterns.is_empty() {
            self.call("Fetch.enable", json!({"patterns": patterns}))?;
        }
        self.open(&self.visit.url.clone())
    }

    pub fn resize(&mut self, [width, height]: [u16; 2]) -> Result<()> {
        self.viewport = [width, height];
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen).map(drop)
    }

    pub fn open(&mut self, url: &str) -> Result<()> {
        self.is_loaded = false;
        let reply = self.call("Page.navigate", json!({"url": url}))?;
        if let Some(error) = reply["errorText"].as_str() {
            bail!("{error}");
        }
        // Nothing is loaded for another fragment of the same page.
        let clock = self.clock.step(PAGE_LIMIT);
        while !self.is_loaded && !reply["loaderId"].is_null() {
            clock.check()?;
            self.listen()?;
        }
        self.settle_fully()
    }

    pub fn settle_fully(&mut self) -> Result<()> {
        self.settle(QUIET)
    }

    /// Waits until the network has been quiet for this long.
    pub fn settle(&mut self, quiet: Duration) -> Result<()> {
        let started = Instant::now();
        self.last_traffic = started;
        while started.elapsed() < SETTLING_LIMIT
            && (!self.requests.is_empty() || self.last_traffic.elapsed() < quiet)
        {
            self.listen()?;
        }
        Ok(())
    }

    pub fn pause(&mut self, time: Duration) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < time {
            self.listen()?;
        }
        Ok(())
    }

    fn capture(&mut self, path: &Path) -> Result<()> {
        let content = self.call("Page.getLayoutMetrics", json!({}))?["cssContentSize"]["height"].as_f64();
        let [width, least] = self.viewport;
        let height = (content.unwrap_or_default() as u64).max(least.into()).min(TALLEST);
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let image =
            self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}))?;
        files::store(path, &BASE64_STANDARD.decode(string(&image["data"]))?)?;
        self.visit.screenshot = Some(path.to_owned());
        let tree = self.call("Accessibility.getFullAXTree", json!({}))?;
        self.visit.tree = tree::outline(list(&tree["nodes"]));
        Ok(())
    }

    pub fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = self.chromium.send(Some(&self.session), method, params)?;
        loop {
            if let Some(reply) = self.listen()?.filter(|message| message["id"] == id) {
                return devtools::result(reply);
            }
        }
    }

    /// Records and returns the next message for this tab, if one comes soon.
    fn listen(&mut self) -> Result<Option<Value>> {
        self.clock.check()?;
        let message = self.chromium.receive()?.filter(|message| message["sessionId"] == *self.session);
        let Some(message) = message else { return Ok(None) };
        let method = string(&message["method"]);
        let event = &message["params"];
        match method {
            "Page.loadEventFired" => self.is_loaded = true,
            "Fetch.requestPaused" => self.keep_to_site(event)?,
            "Page.frameNavigated" if event["frame"]["id"] == *self.frame && !self.visit.steps.is_empty() => {
                let url = string(&event["frame"]["url"]);
                if url.starts_with("file:") && !address::is_on_site(&self.visit.url, url) {
                    self.off_site = Some(text::safe_head(url, 300));
                }
            }
            "Inspector.targetCrashed" => bail!("it crashed its tab"),
            // A dialog stops the page until it is answered. Whoever has clicked Delete goes on to confirm it.
            "Page.javascriptDialogOpening" => {
                self.chromium.send(
                    Some(&self.session),
                    "Page.handleJavaScriptDialog",
                    json!({"accept": !self.visit.steps.is_empty()}),
                )?;
                self.dialogs.truncate(MOST_NOTES);
                self.dialogs.push(text::head(string(&event["message"]), 4000).to_owned());
                self.note("warning", &format!("a dialog opened: {}", string(&event["message"])));
            }
            "Runtime.consoleAPICalled" => {
                let level = string(&event["type"]);
                self.note(level, &format!("console {level}: {}", logged(list(&event["args"]))));
            }
            "Runtime.exceptionThrown" if self.exceptions.len() < MOST_EXCEPTIONS => {
                let details = &event["exceptionDetails"];
                let note = text::head(&thrown(details), 4000).to_owned();
                self.exceptions.push((details["exceptionId"].clone(), note));
            }
            // The page has handled a rejected promise after all.
            "Runtime.exceptionRevoked" => self.exceptions.retain(|(id, _)| *id != event["exceptionId"]),
            // Failed requests have their own events, which say more.
            "Log.entryAdded" if event["entry"]["source"] != "network" => {
                self.note(string(&event["entry"]["level"]), string(&event["entry"]["text"]));
            }
            _ => self.follow_request(method, event),
        }
        Ok(Some(message))
    }

    fn keep_to_site(&mut self, event: &Value) -> Result<()> {
        let url = string(&event["request"]["url"]);
        let is_leaving = event["resourceType"] == "Document"
            && event["frameId"] == *self.frame
            && !address::is_on_site(&self.visit.url, url);
        // The configured address may redirect anywhere, so leaving the site is refused only once steps have begun.
        let (method, reply) = if let Some(file) = address::from_sites_root(&self.visit.url, url) {
            ("Fetch.continueRequest", json!({"requestId": event["requestId"], "url": file}))
        } else if is_leaving && !self.visit.steps.is_empty() {
            self.off_site = Some(text::safe_head(url, 300));
            ("Fetch.failRequest", json!({"requestId": event["requestId"], "errorReason": "Aborted"}))
        } else {
            ("Fetch.continueRequest", json!({"requestId": event["requestId"]}))
        };
        self.chromium.send(Some(&self.session), method, reply).map(drop)
    }

    fn follow_request(&mut self, method: &str, event: &Value) {
        let id = string(&event["requestId"]);
        let status = event["response"]["status"].as_u64();
        // Steps may well try a wrong password, which the server is right to refuse.
        let is_refusal =
            !self.visit.steps.is_empty() && matches!(status, Some(400..500)) && status != Some(404);
        let failure = match (method, status) {
            ("Network.requestWillBeSent", _) => {
                let url = text::safe_head(text::head(string(&event["request"]["url"]), 4000), 300);
                // Chromium asks for the icon by itself.
                if !url.ends_with("/favicon.ico") {
                    self.requests.insert(id.to_owned(), url);
                }
                return;
            }
            ("Network.responseReceived", Some(status @ 400..)) => Some(format!("HTTP {status}")),
            ("Network.responseReceived", _) if event["type"] == "EventSource" => None,
            ("Network.loadingFailed", _) if event["canceled"] != true => {
                Some(string(&event["errorText"]).into())
            }
            ("Network.loadingFailed" | "Network.loadingFinished", _) => None,
            _ => return,
        };
        if let Some(url) = self.requests.remove(id) {
            self.last_traffic = Instant::now();
            if let Some(failure) = failure {
                let level = if event["type"] == "Document" { "fatal" } else { "error" };
                self.note(
                    if is_refusal { "warning" } else { level },
                    &format!("request failed: {url} ({failure})"),
                );
            }
        }
    }

    fn note(&mut self, level: &str, note: &str) {
        let is_fatal = level == "fatal";
        let notes = match level {
            "fatal" | "error" | "assert" => &mut self.visit.errors,
            "warning" => &mut self.visit.warnings,
            _ => return,
        };
        if notes.len() < MOST_NOTES {
            let note = text::one_line(text::head(note, 4000), 500);
            if !notes.contains(&note) {
                notes.push(note.clone());
                self.visit.logged.extend((!is_fatal && level != "warning").then_some(note));
            }
        }
    }
}

fn thrown(details: &Value) -> String {
    let exception = shown(&details["exception"]);
    let mut note = format!("{} {exception}", string(&details["text"]));
    // A syntax error has no stack to say where it is.
    if let (Some(url), Some(line)) = (details["url"].as_str(), details["lineNumber"].as_u64())
        && !exception.contains(url)
    {
        note += &format!(" at {url}:{}", line + 1);
    }
    note
}

/// The arguments of a console call, with `%s` and its like filled in.
fn logged(args: &[Value]) -> String {
    let mut args = args.iter().map(shown);
    let format = args.next().unwrap_or_default();
    let mut pieces = format.split('%');
    let mut line = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .strip_prefix(['s', 'd', 'i', 'f', 'o', 'O', 'c'])
            .and_then(|rest| Some((args.next()?, rest)))
        {
            Some((_style, rest)) if piece.starts_with('c') => line += rest,
            Some((arg, rest)) => line.extend([&arg, rest]),
            None => line.extend(["%", piece]),
        }
    }
    args.fold(line, |line, arg| line + " " + &arg)
}

/// A JavaScript value, much as the console shows it.
fn shown(object: &Value) -> String {
    match (&object["value"], object["description"].as_str()) {
        (Value::String(text), _) => text.clone(),
        (_, Some("Object")) => {
            let field = |field: &Value| format!("{}: {}", string(&field["name"]), string(&field["value"]));
            format!("{{{}}}", list(&object["preview"]["properties"]).iter().map(field).join(", "))
        }
        (_, Some(description)) => description.to_owned(),
        (value, None) => value.to_string(),
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
