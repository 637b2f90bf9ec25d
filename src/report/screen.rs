//! Where the live lines are drawn: stderr, for as long as it can be written and no child needs it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use console::Term;
use indicatif::{MultiProgress, ProgressDrawTarget, TermLike};

use crate::process::terminal;

const DRAWS_A_SECOND: u8 = 20;

pub fn display() -> MultiProgress {
    let is_hidden = Arc::new(AtomicBool::new(false));
    let screen = Screen { terminal: Term::buffered_stderr(), is_hidden: is_hidden.clone() };
    let target = ProgressDrawTarget::term_like_with_hz(Box::new(screen), DRAWS_A_SECOND);
    let display = MultiProgress::with_draw_target(target);
    let shared = display.clone();
    // `suspend` wipes the live lines before the flag changes and draws them after it, so hiding only wipes them, and
    // showing only draws them.
    terminal::share_with(move |hide| shared.suspend(|| is_hidden.store(hide, SeqCst)));
    display
}

#[derive(Debug)]
struct Screen {
    terminal: Term,
    is_hidden: Arc<AtomicBool>,
}

impl Screen {
    /// Writes to the terminal and never returns an error, because indicatif panics when a write to a closed terminal
    /// fails.
    fn draw(&self, write: impl FnOnce(&Term) -> io::Result<()>) -> io::Result<()> {
        // Writing stops after a failure, since the terminal's buffer would only grow.
        static IS_CLOSED: AtomicBool = AtomicBool::new(false);
        if !self.is_hidden.load(SeqCst) && !IS_CLOSED.load(SeqCst) {
            let failure = write(&self.terminal).err();
            IS_CLOSED.store(failure.is_some_and(|error| error.kind() != io::ErrorKind::WouldBlock), SeqCst);
        }
        Ok(())
    }
}

impl TermLike for Screen {
    fn width(&self) -> u16 {
        self.terminal.size().1
    }

    fn height(&self) -> u16 {
        self.terminal.size().0
    }

    fn move_cursor_up(&self, count: usize) -> io::Result<()> {
        self.draw(|terminal| terminal.move_cursor_up(count))
    }

    fn move_cursor_down(&self, count: usize) -> io::Result<()> {
        self.draw(|terminal| terminal.move_cursor_down(count))
    }

    fn move_cursor_right(&self, count: usize) -> io::Result<()> {
        self.draw(|terminal| terminal.move_cursor_right(count))
    }

    fn move_cursor_left(&self, count: usize) -> io::Result<()> {
        self.draw(|terminal| terminal.move_cursor_left(count))
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.draw(|terminal| terminal.write_line(text))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.draw(|terminal| terminal.write_str(text))
    }

    fn clear_line(&self) -> io::Result<()> {
        self.draw(Term::clear_line)
    }

    fn flush(&self) -> io::Result<()> {
        self.draw(Term::flush)
    }
}
