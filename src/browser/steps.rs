//! Playing a story's steps on a page, with the mouse and the keyboard.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};

use super::find::{self, Purpose};
use super::page::{Tab, list};
use super::{address, keys};
use crate::backlog::BrowserStep;
use crate::process::Stopwatch;

/// How long a step waits for what it needs.
const STEP_TIME_LIMIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const IN_PAGE: &str = include_str!("steps.js");
const VIEWPORTS: std::ops::RangeInclusive<u16> = 50..=4000;

/// What a step is still waiting for, if it is not done.
type Waiting = Option<String>;

impl Tab<'_> {
    /// Plays the steps in order. `site` is the configured URL. An error says which step failed, and why.
    pub(super) fn play(&mut self, site: &str, steps: &[BrowserStep]) -> Result<()> {
        for (step, number) in steps.iter().zip(1..) {
            self.visit.steps.push(step.to_string());
            let played = self.step(site, step).and_then(|()| self.settle(POLL_INTERVAL));
            let stayed =
                self.off_site.take().map_or(Ok(()), |url| Err(anyhow!("it leads off the site, to {url}")));
            stayed.and(played).map_err(|why| anyhow!("step {number}, {step}, failed: {why:#}"))?;
        }
        self.settle_fully()
    }

    fn step(&mut self, site: &str, step: &BrowserStep) -> Result<()> {
        match step {
            BrowserStep::Goto { goto } => self.open(&address::on_site(site, goto)?),
            BrowserStep::Fill { fill, with } => self.wait_for(|page| page.fill(fill, with)),
            BrowserStep::Click { click } => self.wait_for(|page| page.click(click)),
            BrowserStep::Select { select, with } => self.select(select, with),
            BrowserStep::Press { press } => self.press(press),
            BrowserStep::Viewport { viewport } if viewport.iter().all(|side| VIEWPORTS.contains(side)) => {
                self.resize(*viewport)
            }
            BrowserStep::Viewport { .. } => bail!("each side must be 50 to 4,000 pixels"),
            BrowserStep::Expect { expect } => self.wait_for(|page| page.find_text(expect)),
            BrowserStep::ExpectNo { expect_no } => {
                // The page must settle first, or the text could be absent just because the page has not yet answered.
                self.settle_fully()?;
                self.wait_for(|page| {
                    Ok(page.find_text(expect_no)?.is_none().then(|| "the page shows it".to_owned()))
                })
            }
        }
    }

    /// Repeats `attempt` until it is done or time runs out. An error is retried too, since an element can vanish, or
    /// the page be replaced, in the middle of a try.
    fn wait_for(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<Waiting>) -> Result<()> {
        let started = Stopwatch::start();
        while let Some(why) = attempt(self).unwrap_or_else(|error| Some(format!("{error:#}"))) {
            if started.elapsed() > STEP_TIME_LIMIT {
                bail!("{why}");
            }
            self.pause(POLL_INTERVAL)?;
        }
        Ok(())
    }

    fn element(&mut self, name: &str, purpose: Purpose) -> Result<Value> {
        let tree = self.call("Accessibility.getFullAXTree", json!({}))?;
        let id = find::element(list(&tree["nodes"]), name, purpose).map_err(|why| anyhow!(why))?;
        Ok(self.call("DOM.resolveNode", json!({"backendNodeId": id}))?["object"]["objectId"].take())
    }

    /// Runs one of the actions in `steps.js`. The text goes as an argument, so it never becomes code.
    fn act(&mut self, object: &Value, action: &str, text: &str) -> Result<Waiting> {
        let call = json!({
            "objectId": object, "functionDeclaration": format!("function () {{ {IN_PAGE} return act.apply(this, arguments); }}"),
            "arguments": [{"value": action}, {"value": text}], "returnByValue": true,
        });
        let reply = self.call("Runtime.callFunctionOn", call)?;
        if let Some(thrown) = reply["exceptionDetails"]["exception"]["description"].as_str() {
            bail!("{}", thrown.lines().next().unwrap_or_default());
        }
        Ok(reply["result"]["value"].as_str().map(str::to_owned))
    }

    fn find_text(&mut self, text: &str) -> Result<Waiting> {
        if self.dialogs.iter().any(|message| find::squeezed(message).contains(&find::squeezed(text))) {
            return Ok(None);
        }
        let document =
            self.call("Runtime.evaluate", json!({"expression": "document"}))?["result"]["objectId"].take();
        self.act(&document, "find", text)
    }

    fn fill(&mut self, name: &str, text: &str) -> Result<Waiting> {
        let field = self.element(name, Purpose::Fill)?;
        if let Some(why) = self.act(&field, "clear", "")? {
            return Ok(Some(why));
        }
        match self.act(&field, "set", text)? {
            Some(how) if how == "typing" && text.is_empty() => self.press("Delete").map(|()| None),
            Some(how) if how == "typing" => self.input("insertText", json!({"text": text})).map(|()| None),
            waiting => Ok(waiting),
        }
    }

    fn click(&mut self, name: &str) -> Result<Waiting> {
        let element = self.element(name, Purpose::Click)?;
        self.click_on(&element)
    }

    fn click_on(&mut self, element: &Value) -> Result<Waiting> {
        if let Some(why) = self.act(element, "reach", "")? {
            return Ok(Some(why));
        }
        let quads = self.call("DOM.getContentQuads", json!({"objectId": element}))?;
        let corners: Vec<f64> = list(&quads["quads"][0]).iter().filter_map(Value::as_f64).collect();
        let [left, top, _, _, right, bottom, ..] = corners[..] else { bail!("it is not on the screen") };
        for kind in ["mouseMoved", "mousePressed", "mouseReleased"] {
            let button = if kind == "mouseMoved" { "none" } else { "left" };
            let event = json!({"type": kind, "x": left.midpoint(right), "y": top.midpoint(bottom), "button": button, "clickCount": 1});
            self.input("dispatchMouseEvent", event)?;
        }
        Ok(None)
    }

    /// A list that is not a `<select>` is opened, and its option clicked.
    fn select(&mut self, name: &str, option: &str) -> Result<()> {
        let mut is_open = false;
        self.wait_for(|page| {
            if is_open {
                return page.click(option);
            }
            let list = page.element(name, Purpose::Select)?;
            match page.act(&list, "choose", option)? {
                Some(how) if how == "clicking" => {
                    let waiting = page.click_on(&list)?;
                    is_open = waiting.is_none();
                    Ok(waiting.or(Some("it has no such option".to_owned())))
                }
                waiting => Ok(waiting),
            }
        })
    }

    fn press(&mut self, key: &str) -> Result<()> {
        let events = keys::events(key).map_err(|why| anyhow!(why))?;
        events.into_iter().try_for_each(|event| self.input("dispatchKeyEvent", event))
    }

    fn input(&mut self, method: &str, event: Value) -> Result<()> {
        // A release ends the click or key that may have opened a dialog, so that dialog's words are kept.
        if event["type"] != "keyUp" && event["type"] != "mouseReleased" {
            self.dialogs.clear();
        }
        self.call(&format!("Input.{method}"), event).map(drop)
    }
}
