//! Opening one page, and recording what it shows and what goes wrong in it.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::devtools::{self, Chromium};
use super::{Clock, Visit, tree};
use crate::base::{files, text};

const WIDTH: u32 = 1280;
const HEIGHT: u32 = 800;
/// A longer screenshot would be scaled down until no model could read it.
const TALLEST: u64 = 2400;
const PAGE_LIMIT: Duration = Duration::from_secs(90);
/// After loading, a page has settled once its network has been quiet this long.
const QUIET: Duration = Duration::from_millis(700);
/// A page that polls never settles.
const SETTLING_LIMIT: Duration = Duration::from_secs(5);
const MOST_NOTES: usize = 30;

/// What goes wrong with the page is in the visit. An error means that the check itself must end.
pub(super) fn visit(chromium: &mut Chromium, url: String, screenshot: &Path, clock: Clock) -> Result<Visit> {
    let failed = || format!("cannot open {url}");
    let target = chromium.call(None, "Target.createTarget", json!({"url": "about:blank"}), clock);
    let target = target.with_context(failed)?["targetId"].take();
    let attached =
        chromium.call(None, "Target.attachToTarget", json!({"targetId": target, "flatten": true}), clock);
    let mut page = Page {
        session: string(&attached.with_context(failed)?["sessionId"]).to_owned(),
        chromium,
        clock: clock.step(PAGE_LIMIT),
        requests: HashMap::new(),
        last_traffic: Instant::now(),
        is_loaded: false,
        visit: Visit { url, ..Visit::default() },
    };
    if let Err(why) = page.load().and_then(|()| page.capture(screenshot)) {
        page.visit.errors.push(format!("the page did not load: {why:#}"));
    }
    // If Chromium is gone, the next visit says so.
    let _ = page.chromium.send(None, "Target.closeTarget", json!({"targetId": target}));
    Ok(page.visit)
}

struct Page<'a> {
    chromium: &'a mut Chromium,
    session: String,
    clock: Clock,
    /// The URL of each request that is under way, by its id.
    requests: HashMap<String, String>,
    last_traffic: Instant,
    is_loaded: bool,
    visit: Visit,
}

impl Page<'_> {
    fn load(&mut self) -> Result<()> {
        for domain in ["Page", "Runtime", "Log", "Network", "Inspector"] {
            self.call(&format!("{domain}.enable"), json!({}))?;
        }
        let screen = json!({"width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen)?;
        self.is_loaded = false;
        if let Some(error) = self.call("Page.navigate", json!({"url": self.visit.url}))?["errorText"].as_str()
        {
            bail!("{error}");
        }
        while !self.is_loaded {
            self.listen()?;
        }
        let loaded = Instant::now();
        self.last_traffic = loaded;
        while loaded.elapsed() < SETTLING_LIMIT
            && (!self.requests.is_empty() || self.last_traffic.elapsed() < QUIET)
        {
            self.listen()?;
        }
        Ok(())
    }

    fn capture(&mut self, path: &Path) -> Result<()> {
        let content = self.call("Page.getLayoutMetrics", json!({}))?["cssContentSize"]["height"].as_f64();
        let height = (content.unwrap_or_default() as u64).clamp(HEIGHT.into(), TALLEST);
        let clip = json!({"x": 0, "y": 0, "width": WIDTH, "height": height, "scale": 1});
        let image =
            self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}))?;
        files::store(path, &BASE64_STANDARD.decode(string(&image["data"]))?)?;
        self.visit.screenshot = Some(path.to_owned());
        let tree = self.call("Accessibility.getFullAXTree", json!({}))?;
        self.visit.tree = tree::outline(list(&tree["nodes"]));
        Ok(())
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = self.chromium.send(Some(&self.session), method, params)?;
        loop {
            if let Some(reply) = self.listen()?.filter(|message| message["id"] == id) {
                return devtools::result(reply);
            }
        }
    }

    /// Takes note of the next message, if one comes soon, and gives it.
    fn listen(&mut self) -> Result<Option<Value>> {
        self.clock.check()?;
        let message = self.chromium.receive()?.filter(|message| message["sessionId"] == *self.session);
        let Some(message) = message else { return Ok(None) };
        let method = string(&message["method"]);
        let event = &message["params"];
        match method {
            "Page.loadEventFired" => self.is_loaded = true,
            "Inspector.targetCrashed" => bail!("it crashed its tab"),
            // A dialog stops the page until it is answered.
            "Page.javascriptDialogOpening" => {
                self.chromium.send(
                    Some(&self.session),
                    "Page.handleJavaScriptDialog",
                    json!({"accept": false}),
                )?;
                self.note("warning", &format!("a dialog opened: {}", string(&event["message"])));
            }
            "Runtime.consoleAPICalled" => {
                let level = string(&event["type"]);
                self.note(level, &format!("console {level}: {}", logged(list(&event["args"]))));
            }
            "Runtime.exceptionThrown" => self.note("error", &thrown(&event["exceptionDetails"])),
            // Failed requests have their own events, which say more.
            "Log.entryAdded" if event["entry"]["source"] != "network" => {
                self.note(string(&event["entry"]["level"]), string(&event["entry"]["text"]));
            }
            _ => self.follow_request(method, event),
        }
        Ok(Some(message))
    }

    fn follow_request(&mut self, method: &str, event: &Value) {
        let id = string(&event["requestId"]);
        let failure = match (method, event["response"]["status"].as_u64()) {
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
                self.note("error", &format!("request failed: {url} ({failure})"));
            }
        }
    }

    fn note(&mut self, level: &str, note: &str) {
        let notes = match level {
            "error" | "assert" => &mut self.visit.errors,
            "warning" => &mut self.visit.warnings,
            _ => return,
        };
        if notes.len() < MOST_NOTES {
            let note = text::one_line(text::head(note, 4000), 500);
            if !notes.contains(&note) {
                notes.push(note);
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
            format!(
                "{{{}}}",
                list(&object["preview"]["properties"]).iter().map(field).collect::<Vec<_>>().join(", ")
            )
        }
        (_, Some(description)) => description.to_owned(),
        (value, None) => value.to_string(),
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
