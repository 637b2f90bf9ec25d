//! Runs in a real terminal: questions from hooks, Ctrl-C at one, and a terminal that closes.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::world::*;

const ASKING_HOOK: &str =
    r#"echo $$ >> "$SIDE/pids"; exec < /dev/tty; printf 'Go on? ' >&2; read answer; test "$answer" = yes"#;

/// A run that leads a session, with a terminal whose far end is ours.
struct Seat {
    run: Child,
    terminal: Option<File>,
    seen: String,
}

impl Seat {
    fn new(p: &Project, args: &[&str], agent: &str, on_hangup: libc::sighandler_t) -> Self {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&ours).and_then(|()| pty::unlockpt(&ours)).unwrap();
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        let name = pty::ptsname(&ours, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(std::ffi::OsStr::from_bytes(name.as_bytes()), flags, Mode::empty());
        let theirs = File::from(theirs.unwrap());
        let mut command = p.command(BINARY);
        command.args(["--commit", "--no-review", "--agent-cmd", agent]).args(args).env("TERM", "xterm");
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs.try_clone().unwrap()).stderr(theirs);
        // SAFETY: these calls are async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                for signal in [libc::SIGINT, libc::SIGTTIN, libc::SIGTTOU] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                libc::signal(libc::SIGHUP, on_hangup);
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        Self { run: command.spawn().unwrap(), terminal: Some(ours.into()), seen: String::new() }
    }

    /// Reads the screen until the condition holds.
    fn watch(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        wait_until(|| {
            let holds = condition(self);
            let mut bytes = Vec::new();
            let _ = self.terminal.as_mut().map(|terminal| terminal.read_to_end(&mut bytes));
            self.seen += &String::from_utf8_lossy(&bytes);
            holds
        });
    }

    fn answer(&mut self, keys: &str) {
        self.watch(|seat| seat.seen.ends_with("Go on? "));
        self.terminal.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        self.watch(|seat| seat.run.try_wait().unwrap().is_some());
        println!("{}", self.seen);
        self.run.wait().unwrap().code()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = (self.run.kill(), self.run.wait());
    }
}

fn with_asking_hook() -> Project {
    let p = Project::new(&stories(1), &[]);
    p.hook("pre-commit", ASKING_HOOK);
    p
}

#[test]
fn a_hooks_question_is_shown_and_gets_its_answer_or_ctrl_c() {
    for (keys, code, commits) in [("yes\n", 0, 1), ("\x03", 130, 0)] {
        let p = with_asking_hook();
        let mut seat = Seat::new(&p, &[], HONEST, libc::SIG_DFL);
        seat.answer(keys);
        assert_eq!((seat.exit_code(), p.subjects().len()), (Some(code), commits));
        assert_eq!(p.survivors(), [""; 0]);
    }
}

#[test]
fn a_question_that_nobody_answers_ends_the_run_and_costs_no_attempt() {
    let p = with_asking_hook();
    let mut seat = Seat::new(&p, &["--check-timeout=4"], HONEST, libc::SIG_DFL);
    assert_eq!(seat.exit_code(), Some(1));
    assert_has(&seat.seen, &["nobody answered", "1 of 10"]);
    assert_eq!(p.survivors(), [""; 0]);
}

#[test]
fn a_closed_terminal_ends_the_run_in_order_unless_the_hangup_is_ignored() {
    for (on_hangup, code) in [(libc::SIG_DFL, 129), (libc::SIG_IGN, 0)] {
        let p = Project::new(&stories(1), &[]);
        let agent = format!("{HONEST}; {WAIT_FOR_GO}");
        let mut seat = Seat::new(&p, &["--notify", r#"cat >> "$SIDE/notified""#], &agent, on_hangup);
        seat.watch(|_| p.side.join("waiting").exists());
        seat.terminal = None;
        if code == 0 {
            p.go();
        }
        assert_eq!(seat.exit_code(), Some(code));
        assert_has(&p.trace("notified"), &["run_finished"]);
    }
}
