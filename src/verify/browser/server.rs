//! Starting the project's server, and waiting until it answers.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::net::TcpStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use url::{Position, Url};

use super::{Clock, address};
use crate::base::text;
use crate::process::{Child, Running, Transcript};

const TICK: Duration = Duration::from_millis(50);
/// After this long, a request that got no reply is made again.
const LONGEST_REQUEST: Duration = Duration::from_secs(300);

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
        if is_listening(&endpoint) {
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
        let mut pipe = BufReader::new(pipe);
        let mut line = Vec::new();
        while pipe.by_ref().take(64 << 10).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            transcript.push(&String::from_utf8_lossy(&line));
            line.clear();
        }
        let _ = sender.send(transcript.finish());
    });
    receiver
}

/// The URL with a host that the system can resolve. Chromium takes any `*.localhost` for loopback.
fn resolvable(endpoint: &Url) -> Url {
    let mut url = endpoint.clone();
    if endpoint.domain().is_some_and(|name| name.ends_with(".localhost")) {
        let _ = url.set_host(Some("localhost"));
    }
    url
}

fn is_listening(endpoint: &Url) -> bool {
    let addresses = resolvable(endpoint).socket_addrs(|| None).unwrap_or_default();
    addresses.iter().any(|address| TcpStream::connect_timeout(address, Duration::from_secs(1)).is_ok())
}

/// Whether the server replies to a request, with any status.
///
/// An open port is not enough: a proxy opens it early, and a dev server compiles on first request.
fn answers(endpoint: &Url, clock: Clock) -> bool {
    // We have no TLS, so there the port is all that can be tried.
    if endpoint.scheme() == "https" {
        return is_listening(endpoint);
    }
    // The request gets a thread, because a halt of the run could not interrupt it.
    let (sender, receiver) = mpsc::channel();
    let endpoint = endpoint.clone();
    std::thread::spawn(move || sender.send(get(&endpoint).is_ok()));
    while clock.check().is_ok() {
        match receiver.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => {}
            answered => return answered == Ok(true),
        }
    }
    false
}

fn get(endpoint: &Url) -> Result<(), ureq::Error> {
    let request = ureq::get(&resolvable(endpoint)[..Position::AfterQuery])
        .header("Host", &endpoint[Position::BeforeHost..Position::AfterPort])
        .header("Accept", "text/html")
        .config()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(2)))
        .timeout_recv_response(Some(LONGEST_REQUEST))
        .timeout_recv_body(Some(Duration::from_secs(1)))
        .build();
    let body = request.call()?.into_body().into_reader();
    // Hanging up on a reply makes some servers print a stack trace.
    let _ = io::copy(&mut body.take(1 << 20), &mut io::sink());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn any_reply_is_an_answer_and_silence_is_not() {
        let redirect = "HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n";
        for (reply, expected) in [("HTTP/1.0 500 Oops\r\n\r\n", true), (redirect, true), ("", false)] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let host = format!("app.localhost:{}", listener.local_addr().unwrap().port());
            let url = Url::parse(&format!("http://{host}/a b?c=|#d")).unwrap();
            let server = std::thread::spawn(move || {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                stream.write_all(reply.as_bytes()).unwrap();
                request.join("\n").to_lowercase()
            });
            assert_eq!(answers(&url, Clock::new(Duration::from_secs(30))), expected);
            let request = server.join().unwrap();
            assert!(request.starts_with("get /a%20b?c=| ") && request.contains(&host), "{request}");
        }
    }
}
