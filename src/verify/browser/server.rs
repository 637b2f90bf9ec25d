//! Starting the project's server, and waiting until it answers.

use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Clock;
use super::address::{self, Endpoint};
use crate::base::text;
use crate::process::{Child, Running, Transcript};

const TICK: Duration = Duration::from_millis(50);

/// Ended when dropped.
pub(super) struct Server {
    running: Option<Running>,
    output: Receiver<String>,
}

impl Server {
    pub fn start(command: &Child, url: &str, log: &Path, clock: Clock) -> Result<Self> {
        let endpoint = address::endpoint(url)?;
        let endpoint =
            endpoint.context("`serve` under [browser] needs an http `url`; change one, or drop `serve`")?;
        // That other server would be judged in place of this tree's.
        if connect(&endpoint).is_some() {
            bail!("something else already listens at {url}; stop it, or give [browser] another port");
        }
        let (reader, writer) = io::pipe()?;
        let errors = writer.try_clone()?;
        let running = command.start(|child| child.stdin_null().stdout_file(writer).stderr_file(errors));
        let running = Some(running.context("cannot start the `serve` command")?);
        let mut server = Self { running, output: collect(reader, Transcript::logged(log)) };
        let problem = loop {
            if answers(&endpoint, clock) {
                return Ok(server);
            }
            if server.running.as_ref().is_none_or(Running::has_exited) {
                break format!("the server ended before it answered at {url}; `serve` must keep running");
            }
            if let Err(why) = clock.check() {
                break format!("the server never answered at {url} ({why}); check `serve` and `url`");
            }
            std::thread::sleep(TICK);
        };
        bail!(
            "{}",
            format!("{problem}\n{}", text::abridged(&text::printable(&server.stop()), 6000)).trim_end()
        )
    }

    /// Ends it, and gives its output.
    fn stop(&mut self) -> String {
        self.running = None;
        // A descendant that got away may hold the pipe for ever.
        self.output.recv_timeout(Duration::from_secs(1)).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

fn collect(pipe: PipeReader, mut transcript: Transcript) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.by_ref().take(64 << 10).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            transcript.push(&String::from_utf8_lossy(&line));
            line.clear();
        }
        let _ = sender.send(transcript.finish());
    });
    receiver
}

fn connect(endpoint: &Endpoint) -> Option<TcpStream> {
    // Chromium takes these names for loopback, whatever the system's resolver says.
    let host = if endpoint.host.ends_with(".localhost") { "localhost" } else { endpoint.host };
    let mut addresses = (host, endpoint.port).to_socket_addrs().ok()?;
    addresses.find_map(|address| TcpStream::connect_timeout(&address, Duration::from_secs(1)).ok())
}

/// An open port is not enough: a proxy opens it early, and a dev server compiles on first request.
fn answers(endpoint: &Endpoint, clock: Clock) -> bool {
    let Some(mut stream) = connect(endpoint) else { return false };
    if endpoint.is_tls {
        return true;
    }
    let (path, host) = (endpoint.path.replace(' ', "%20"), endpoint.authority);
    let request =
        format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\nAccept: text/html\r\nConnection: close\r\n\r\n");
    if stream.set_read_timeout(Some(TICK)).and_then(|()| stream.write_all(request.as_bytes())).is_err() {
        return false;
    }
    while clock.check().is_ok() {
        match stream.read(&mut [0]) {
            Ok(1) => {
                // Hanging up on a reply makes some servers print a stack trace.
                let _ = io::copy(&mut stream.take(1 << 20), &mut io::sink());
                return true;
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => return false,
        }
    }
    false
}
