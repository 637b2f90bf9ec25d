//! Headless Chromium, driven by the DevTools protocol as JSON messages that end in a NUL.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::Clock;
use crate::base::text;
use crate::process::{Child, Running};

/// Chromium wants the protocol on descriptors 3 and 4.
const LAUNCHER: &str = r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#;
const FLAGS: &str = "--headless --remote-debugging-pipe --no-first-run --no-default-browser-check \
    --disable-background-networking --disable-component-update --disable-sync --disable-extensions \
    --disable-breakpad --disable-dev-shm-usage --disable-gpu --hide-scrollbars --mute-audio --no-pings \
    --password-store=basic --use-mock-keychain --allow-insecure-localhost";
const LONGEST_MESSAGE: usize = 64 << 20;

/// A running Chromium, which is ended when this is dropped. Fields drop in order, so the profile outlives the process.
pub(super) struct Chromium {
    socket: BufReader<UnixStream>,
    _running: Running,
    _profile: tempfile::TempDir,
    partial: Vec<u8>,
    sent: u64,
}

impl Chromium {
    pub fn start(program: &Path, is_for_files: bool, clock: Clock) -> Result<Self> {
        let profile = tempfile::Builder::new().prefix("ralph-flow-chromium").tempdir()?;
        let log = profile.path().join("stderr");
        let (ours, input) = UnixStream::pair()?;
        let stderr = File::create(&log)?;
        let output = input.try_clone()?;
        ours.set_read_timeout(Some(Duration::from_millis(50)))?;
        ours.set_write_timeout(Some(Duration::from_secs(5)))?;
        let running = Child::shell(LAUNCHER)
            .args([program])
            // Chromium would otherwise keep settings for crash reports in the user's own config folder.
            .env("XDG_CONFIG_HOME", profile.path())
            .args(FLAGS.split_whitespace())
            // A page in a file could otherwise load no module, and fetch none of its own data.
            .args(is_for_files.then_some("--allow-file-access-from-files"))
            // Chromium refuses to start its sandbox as root.
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .args([format!("--user-data-dir={}", profile.path().display()), "about:blank".into()])
            .start(|child| child.stdin_file(input).stdout_file(output).stderr_file(stderr))?;
        let socket = BufReader::new(ours);
        let mut chromium =
            Self { socket, _running: running, _profile: profile, partial: Vec::new(), sent: 0 };
        if let Err(why) =
            chromium.call(None, "Browser.getVersion", json!({}), clock.step(Duration::from_secs(60)))
        {
            let output = std::fs::read_to_string(log).unwrap_or_default();
            let program = program.display();
            let output = text::safe_tail(output.trim(), 2000);
            bail!(
                "{program} did not start ({why}); set `program` under [browser] to a working Chromium\n{output}"
            );
        }
        Ok(chromium)
    }

    /// Sends a command, to a page's session or to the browser, and gives the id of its reply.
    pub fn send(&mut self, session: Option<&str>, method: &str, params: Value) -> Result<u64> {
        self.sent += 1;
        let mut message = json!({"id": self.sent, "method": method, "params": params});
        if let Some(session) = session {
            message["sessionId"] = session.into();
        }
        self.socket.get_mut().write_all(format!("{message}\0").as_bytes()).context("Chromium has ended")?;
        Ok(self.sent)
    }

    /// The next reply or event, or nothing after a short wait.
    pub fn receive(&mut self) -> Result<Option<Value>> {
        let buffer = match self.socket.fill_buf() {
            Ok([_, ..]) => self.socket.buffer(),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return Ok(None);
            }
            _ => bail!("Chromium has ended"),
        };
        let end = buffer.iter().position(|byte| *byte == 0);
        let piece = &buffer[..end.unwrap_or(buffer.len())];
        let used = piece.len() + usize::from(end.is_some());
        if self.partial.len() < LONGEST_MESSAGE {
            self.partial.extend_from_slice(piece);
        }
        self.socket.consume(used);
        Ok(end.map(|_| parsed(&std::mem::take(&mut self.partial))))
    }

    /// Sends a command and waits for its reply, passing over any events.
    pub fn call(
        &mut self,
        session: Option<&str>,
        method: &str,
        params: Value,
        clock: Clock,
    ) -> Result<Value> {
        let id = self.send(session, method, params)?;
        loop {
            clock.check()?;
            if let Some(reply) = self.receive()?.filter(|message| message["id"] == id) {
                return result(reply);
            }
        }
    }
}

pub(super) fn result(mut reply: Value) -> Result<Value> {
    match reply["error"]["message"].as_str() {
        Some(message) => Err(anyhow!("Chromium says: {message}")),
        None => Ok(reply["result"].take()),
    }
}

/// A page's strings may hold half a surrogate pair, which must not cost us the whole message.
fn parsed(message: &[u8]) -> Value {
    let message = String::from_utf8_lossy(message);
    let without_surrogates = || serde_json::from_str(&message.replace("\\ud", "\\\\ud"));
    serde_json::from_str(&message).or_else(|_| without_surrogates()).unwrap_or_default()
}
