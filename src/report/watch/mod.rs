//! `watch` in a terminal: a full-screen reader of a run's events, with keys to talk back.

mod board;
mod controls;
mod draw;

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::board::Board;
use self::controls::{Controls, Wish};
use crate::journal::control::Request;
use crate::journal::{Stamped, Summary};

const FRAME: Duration = Duration::from_millis(100);

pub enum WatchEnding {
    /// The person has left, and the run goes on.
    Left,
    /// The run has ended. It has a summary unless it was killed.
    RunEnded(Option<Box<Summary>>),
}

/// What the other threads tell the one that draws.
enum ScreenMessage {
    Event(Stamped),
    Ended(Result<Option<Summary>>),
    Reply(Result<String>),
    Input(event::Event),
}

/// `follow` hands over the run's events until it ends. `send` makes a request of the run, and gives its reply.
pub fn show(
    follow: impl FnOnce(&mut dyn FnMut(Stamped)) -> Result<Option<Summary>> + Send + 'static,
    send: impl Fn(Request) -> Result<String> + Send + 'static,
) -> Result<WatchEnding> {
    let (tell, messages) = mpsc::channel();
    let (requests, asked) = mpsc::channel();
    let (reply, input) = (tell.clone(), tell.clone());
    // Sending a request and following the run can both block for long, so each has a thread that ends with the process.
    std::thread::spawn(move || {
        asked.into_iter().try_for_each(|it| reply.send(ScreenMessage::Reply(send(it))).ok())
    });
    std::thread::spawn(move || {
        let ended = follow(&mut |event| _ = tell.send(ScreenMessage::Event(event)));
        let _ = tell.send(ScreenMessage::Ended(ended));
    });

    let must_leave = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, must_leave.clone())?;
    }
    let mut terminal = ratatui::try_init()?;
    // Without this, a pasted line break would send the answer, and the rest would be taken for keys.
    let _ = execute!(std::io::stdout(), EnableBracketedPaste);
    // Reading keys never returns once the terminal has gone, so it gets a thread that ends with the process.
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| input.send(ScreenMessage::Input(event)).is_ok()) {}
    });
    let ending = run_screen(&mut terminal, &messages, &requests, &must_leave);
    if is_terminal_gone() {
        // The terminal's destructor would fail to restore it, and then panic on failing to print that error.
        std::mem::forget(terminal);
        return Ok(WatchEnding::Left);
    }
    let _ = execute!(std::io::stdout(), DisableBracketedPaste);
    ratatui::restore();
    ending
}

/// Whether the terminal has closed. This is polled, since only a process's controlling terminal sends a signal then.
fn is_terminal_gone() -> bool {
    !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal()
}

fn run_screen(
    terminal: &mut DefaultTerminal,
    messages: &mpsc::Receiver<ScreenMessage>,
    requests: &mpsc::Sender<Request>,
    must_leave: &AtomicBool,
) -> Result<WatchEnding> {
    let mut board = Board::default();
    let mut controls = Controls::default();
    while !must_leave.load(SeqCst) && !is_terminal_gone() {
        let started = Instant::now();
        // Take messages for at most one frame, so that a steady stream of events can't keep the screen from being
        // drawn.
        while let Some(Ok(message)) =
            FRAME.checked_sub(started.elapsed()).map(|left| messages.recv_timeout(left))
        {
            match message {
                ScreenMessage::Event(event) => board.add(&event),
                ScreenMessage::Reply(reply) => controls.take_reply(reply),
                ScreenMessage::Ended(summary) => return Ok(WatchEnding::RunEnded(summary?.map(Box::new))),
                ScreenMessage::Input(input) => {
                    match controls.take(input, &board) {
                        Some(Wish::Leave) => return Ok(WatchEnding::Left),
                        Some(Wish::Send(request)) => requests.send(request)?,
                        None => {}
                    }
                    break;
                }
            }
        }
        controls.follow(&board);
        terminal.draw(|frame| draw::screen(frame, &board, &mut controls, chrono::Local::now()))?;
    }
    Ok(WatchEnding::Left)
}
