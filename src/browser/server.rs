//! Starting the project's server, and waiting until it answers.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::net::TcpStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use url::{Position, Url};

use super::{Browser, Clock, address, ports};
use crate::base::text;
use crate::process::{Child, Running, Transcript};
use crate::toolchain::Site;

const TICK: Duration = Duration::from_millis(50);
/// After this long, a request that got no reply is made again.
const LONGEST_REQUEST: Duration = Duration::from_secs(300);

/// A script that has no port after this long is taken to serve nothing, like a compiler that watches files.
const TIME_TO_LISTEN: Duration = Duration::from_mins(2);
/// How long to wait once a server listens at the port that it was given, since it may be about to print a path too.
const TIME_TO_ANNOUNCE: Duration = Duration::from_millis(500);
/// When a script starts several programs, the others get this long to start after the first one listens.
const TIME_FOR_OTHERS: Duration = Duration::from_secs(4);
const MOST_WAITING_LINES: usize = 5000;

/// The project's running server, which is ended when this is dropped.
pub(super) struct SiteServer {
    running: Option<Running>,
    /// Each line that the server prints. Lines are dropped while too many wait unread.
    lines: Receiver<String>,
    output: Receiver<String>,
}

impl SiteServer {
    /// Starts the server, waits until it answers, and returns it with the URL of its first page.
    pub fn start(command: Child, browser: &Browser, log: &Path, clock: Clock) -> Result<(Self, String)> {
        if browser.url.is_empty() {
            return Self::start_anywhere(command, browser, log, clock);
        }
        let url = &browser.url;
        let endpoint = address::endpoint(url)?;
        let endpoint =
            endpoint.context("`serve` under [browser] needs an http `url`; change one, or drop `serve`")?;
        // A server that is already there would be judged in place of this tree's.
        if is_listening(&endpoint) {
            bail!("something else already listens at {url}; stop it, or give [browser] another port");
        }
        let mut server = Self::launch(&command, log)?;
        while !answers(&endpoint, clock) {
            server.wait(&format!("at {url}"), clock)?;
        }
        Ok((server, url.clone()))
    }

    /// Starts a server whose address is not known, and finds that in what it prints.
    fn start_anywhere(
        mut command: Child,
        browser: &Browser,
        log: &Path,
        clock: Clock,
    ) -> Result<(Self, String)> {
        let has_several = matches!(browser.site, Some(Site::Servers(_)));
        let (taken, given) = (ports::taken(), (!has_several).then(ports::free).transpose()?);
        if let Some(port) = given {
            command = command.env("PORT", port.to_string());
        }
        // `BROWSER` keeps the server from opening the user's browser, and `PYTHONUNBUFFERED` has Python print at once.
        let mut server = Self::launch(&command.env("BROWSER", "none").env("PYTHONUNBUFFERED", "1"), log)?;
        let unannounced = given.and_then(|port| Url::parse(&format!("http://127.0.0.1:{port}/")).ok());
        let (patience, mut announced, mut first_seen) = (clock.step(TIME_TO_LISTEN), Vec::new(), None);
        loop {
            for line in server.lines.try_iter().collect::<Vec<_>>() {
                // A front end would go on without its own back end, and send the steps to the user's.
                if has_several && line.contains("EADDRINUSE") {
                    return server.fail("a port that the server needs is taken; stop what listens there");
                }
                // Dev servers for pages call their address "Local", and those for an API seldom do.
                announced.extend(ports::announced(&line).map(|url| (!line.contains("Local"), url)));
            }
            announced.sort_by_key(|(is_plain, _)| *is_plain);
            let is_ours =
                |url: &&Url| url.port().is_some_and(|port| !taken.contains(&port)) && is_listening(url);
            let best = announced.iter().map(|(_, url)| url).chain(&unannounced).find(is_ours);
            if let Some(url) = best {
                let is_announced = announced.iter().any(|(_, it)| it == url);
                let wait = if has_several {
                    TIME_FOR_OTHERS
                } else if is_announced {
                    Duration::ZERO
                } else {
                    TIME_TO_ANNOUNCE
                };
                if first_seen.get_or_insert_with(Instant::now).elapsed() >= wait && answers(url, clock) {
                    return Ok((server, url.to_string()));
                }
            }
            server.wait("at an address of its own", patience)?;
        }
    }

    fn launch(command: &Child, log: &Path) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        let errors = writer.try_clone()?;
        let running = command.start(|child| child.stdin_null().stdout_file(writer).stderr_file(errors));
        let running = Some(running.context("cannot start the `serve` command")?);
        let (lines, output) = collect(reader, Transcript::logged(log));
        Ok(Self { running, lines, output })
    }

    /// Waits a moment, and fails if there is no point in waiting longer for an answer at that `place`.
    fn wait(&mut self, place: &str, clock: Clock) -> Result<()> {
        if self.running.as_ref().is_none_or(Running::has_exited) {
            return self.fail(&format!("the server ended before it answered {place}; it must keep running"));
        }
        if let Err(why) = clock.check() {
            return self.fail(&format!("the server never answered {place} ({why})"));
        }
        std::thread::sleep(TICK);
        Ok(())
    }

    fn fail<T>(&mut self, problem: &str) -> Result<T> {
        bail!("{}", format!("{problem}\n{}", text::abridged(&text::printable(&self.stop()), 6000)).trim_end())
    }

    /// Ends the server, and returns its output.
    fn stop(&mut self) -> String {
        self.running = None;
        // A descendant that got away may hold the pipe for ever.
        self.output.recv_timeout(Duration::from_secs(1)).unwrap_or_default()
    }
}

impl Drop for SiteServer {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Gives the lines as they come, and the whole output once it has ended.
fn collect(pipe: PipeReader, mut transcript: Transcript) -> (Receiver<String>, Receiver<String>) {
    let (sender, receiver) = mpsc::channel();
    let (line_sender, lines) = mpsc::sync_channel(MOST_WAITING_LINES);
    std::thread::spawn(move || {
        let mut pipe = BufReader::new(pipe);
        let mut line = Vec::new();
        while pipe.by_ref().take(64 << 10).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let text = String::from_utf8_lossy(&line);
            transcript.push(&text);
            let _ = line_sender.try_send(text::printable(text::head(&text, 1000)));
            line.clear();
        }
        let _ = sender.send(transcript.finish());
    });
    (lines, receiver)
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
    // Our HTTP client has no TLS, so for `https` the port is all that can be tried.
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
