//! A pseudo-terminal to run a program in, where the test types the keys and reads the screen.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use crate::world::wait_until;

const SIZE: Winsize = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };

/// A terminal, and the program that leads its session.
pub struct Terminal {
    program: Child,
    /// The test's end of the terminal, until it is closed.
    far_end: Option<File>,
    emulator: vt100::Parser,
    /// All that the program has printed.
    pub seen: String,
}

impl Terminal {
    pub fn open(command: &mut Command, on_hangup: libc::sighandler_t) -> Self {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&ours).and_then(|()| pty::unlockpt(&ours)).unwrap();
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        let name = pty::ptsname(&ours, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(std::ffi::OsStr::from_bytes(name.as_bytes()), flags, Mode::empty());
        let theirs = File::from(theirs.unwrap());
        termios::tcsetwinsize(&theirs, SIZE).unwrap();
        command.env("TERM", "xterm");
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
        Self {
            program: command.spawn().unwrap(),
            far_end: Some(ours.into()),
            emulator: vt100::Parser::new(SIZE.ws_row, SIZE.ws_col, 0),
            seen: String::new(),
        }
    }

    /// Reads what is printed until the condition holds.
    #[track_caller]
    pub fn read_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        wait_until(|| {
            let holds = condition(self);
            let mut bytes = Vec::new();
            let _ = self.far_end.as_mut().map(|terminal| terminal.read_to_end(&mut bytes));
            self.emulator.process(&bytes);
            self.seen += &String::from_utf8_lossy(&bytes);
            holds
        });
    }

    #[track_caller]
    pub fn wait_for_screen(&mut self, parts: &[&str]) {
        self.read_until(|it| parts.iter().all(|part| it.emulator.screen().contents().contains(part)));
    }

    pub fn press(&mut self, keys: &str) {
        self.far_end.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn close(&mut self) {
        self.far_end = None;
    }

    /// Whether the program has put the terminal's modes back, as a shell expects to find them.
    pub fn is_restored(&self) -> bool {
        let screen = self.emulator.screen();
        !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.read_until(|it| it.program.try_wait().unwrap().is_some());
        self.program.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The test harness shows this only for a test that fails.
        println!("{}", self.emulator.screen().contents());
        let _ = (self.program.kill(), self.program.wait());
    }
}
