//! Lending our terminal to a child that asks a question, as a shell does for a job.
//!
//! The child runs in a background group of our session, so the system stops it when it reads the terminal.
//! Only then is it put in the foreground. Until then, Ctrl-C and Ctrl-Z come to us.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::{Signal, WaitId, WaitIdOptions};
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU};

use super::supervise::Pieces;
use super::{Child, Ending, Flow, Running, Transcript, halt};
use crate::base::{locked, text};

/// How much of what a child printed before it asked is shown with its question.
const CONTEXT: usize = 2000;

static IS_LENT: AtomicBool = AtomicBool::new(false);
static SCREEN: Mutex<ScreenLoans> = Mutex::new(ScreenLoans { loans: 0, hide: None });

struct ScreenLoans {
    /// How many children may be writing to the terminal.
    loans: usize,
    hide: Option<Box<dyn Fn(bool) + Send>>,
}

/// Has `hide` called with true before a child may write to the terminal, and with false afterwards.
pub fn share_with(hide: impl Fn(bool) + Send + 'static) {
    locked(&SCREEN).hide = Some(Box::new(hide));
}

/// Whether a child has the terminal now, so that whatever we print would land in its question.
pub fn is_lent() -> bool {
    IS_LENT.load(SeqCst)
}

pub fn exists() -> bool {
    open().is_some()
}

/// Whether a child that asks now would get the terminal.
pub fn can_be_lent() -> bool {
    open().is_some_and(|terminal| is_ours(&terminal))
}

fn open() -> Option<File> {
    File::options().read(true).write(true).open("/dev/tty").ok()
}

/// Whether the terminal is ours to lend. With all our streams redirected, it is in use by whatever started us, such as
/// an agent.
fn is_ours(terminal: &File) -> bool {
    let is_attached = io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    is_attached && foreground_is_ours(terminal)
}

fn foreground_is_ours(terminal: &File) -> bool {
    use std::os::fd::AsRawFd;
    // rustix's calls can't return 0, which is the id of a group that began outside our container.
    // SAFETY: both calls only read.
    let [foreground, ours] = unsafe { [libc::tcgetpgrp(terminal.as_raw_fd()), libc::getpgrp()] };
    ours > 0 && foreground == ours
}

/// Whether a child asked for the terminal, and what came of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Asked {
    #[default]
    No,
    AndGotIt,
    /// We are in the background, so the child was ended.
    InVain,
}

impl Child {
    /// Like [`Self::transcribe`], for a child that may ask a person something.
    pub fn converse(self, transcript: &mut Transcript) -> io::Result<(Ending, Asked)> {
        if !exists() {
            return Ok((self.transcribe(transcript)?, Asked::No));
        }
        let loan = RefCell::new(TerminalLoan::default());
        // The screen is cleared in advance, because a child prints its question before the read that tells us of it.
        loan.borrow_mut().clear_screen();
        let ending = self.in_our_session().supervise(
            Pieces::AsTheyCome,
            &mut |line| {
                transcript.push(line.text);
                loan.borrow_mut().relay(line.text);
                Flow::Continue
            },
            &mut |running| loan.borrow_mut().attend(running),
        )?;
        let loan = loan.into_inner();
        let ending = loan.pass_on_interruption(ending);
        Ok((ending, loan.asked))
    }
}

/// One child's use of the terminal. Dropping it takes the terminal back.
#[derive(Default)]
pub(super) struct TerminalLoan {
    pub(super) asked: Asked,
    has_screen: bool,
    lent: Option<Lent>,
    /// The end of what the child has printed to us and not to the person.
    unseen: String,
}

impl TerminalLoan {
    /// Lends the terminal if the child has been stopped for want of it.
    pub(super) fn attend(&mut self, running: &Running) -> Flow {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = rustix::process::waitid(WaitId::Pid(running.pid), options).ok().flatten();
        match status.and_then(|status| status.stopping_signal()) {
            Some(SIGTTIN | SIGTTOU) => return self.lend(running),
            // This Ctrl-Z was meant for the whole run. The child asks again when it is continued.
            Some(SIGTSTP) if self.lent.take().is_some() => _ = signal_hook::low_level::raise(SIGTSTP),
            _ => {}
        }
        Flow::Continue
    }

    fn lend(&mut self, running: &Running) -> Flow {
        self.lent = None;
        if IS_LENT.swap(true, SeqCst) {
            // Another child has the terminal, so this one stays stopped until its turn.
            return Flow::Continue;
        }
        self.clear_screen();
        self.lent = Lent::to(running);
        if self.lent.is_none() {
            IS_LENT.store(false, SeqCst);
            self.asked = Asked::InVain;
            return Flow::Abort;
        }
        self.asked = Asked::AndGotIt;
        self.relay("");
        running.signal(Signal::CONT);
        Flow::Continue
    }

    /// Shows the child's output on the terminal while it is lent, because a hook often prints its question to stderr,
    /// which is our pipe.
    fn relay(&mut self, output: &str) {
        self.unseen.push_str(output);
        if let Some(lent) = &mut self.lent {
            let _ = lent.terminal.write_all(text::safe(&std::mem::take(&mut self.unseen)).as_bytes());
        } else if self.unseen.len() > 2 * CONTEXT {
            self.unseen = text::safe_tail(&self.unseen, CONTEXT);
        }
    }

    /// A Ctrl-C at the child's question reached only the child, but was meant for the run.
    pub(super) fn pass_on_interruption(&self, ending: Ending) -> Ending {
        let signal = [SIGINT, SIGQUIT].into_iter().find(|signal| ending == Ending::Exited(128 + signal));
        let Some(signal) = signal.filter(|_| self.lent.is_some()) else { return ending };
        halt::interrupt(signal);
        Ending::Halted
    }

    fn clear_screen(&mut self) {
        if !std::mem::replace(&mut self.has_screen, true) {
            let mut screen = locked(&SCREEN);
            screen.loans += 1;
            if let Some(hide) = &screen.hide {
                hide(true);
            }
        }
    }
}

impl Drop for TerminalLoan {
    fn drop(&mut self) {
        self.lent = None;
        if self.has_screen {
            let mut screen = locked(&SCREEN);
            screen.loans -= 1;
            if let Some(hide) = &screen.hide {
                hide(screen.loans > 0);
            }
        }
    }
}

/// The terminal while a child is in its foreground, and what to put back.
struct Lent {
    terminal: File,
    modes: Termios,
    on_background_write: libc::sighandler_t,
}

impl Lent {
    fn to(child: &Running) -> Option<Self> {
        let terminal = open().filter(is_ours)?;
        let modes = termios::tcgetattr(&terminal).ok()?;
        // SAFETY: no handler is installed. In the background, taking the terminal back would stop us.
        let on_background_write = unsafe { libc::signal(SIGTTOU, libc::SIG_IGN) };
        let lent = Self { terminal, modes, on_background_write };
        termios::tcsetpgrp(&lent.terminal, child.pid).is_ok().then_some(lent)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let _ = termios::tcsetpgrp(&self.terminal, rustix::process::getpgrp());
        // A child that is ended at a passphrase prompt leaves the echo off.
        let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &self.modes);
        // SAFETY: this is the action that was there before.
        unsafe { libc::signal(SIGTTOU, self.on_background_write) };
        IS_LENT.store(false, SeqCst);
    }
}
