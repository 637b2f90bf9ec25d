//! `watch` in a terminal: a full-screen reader of a run's events, with keys to talk back.

mod board;
mod controls;
mod draw;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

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

pub enum Ending {
    /// The person has left, and the run goes on.
    Left,
    /// With its summary, unless it was killed.
    RunEnded(Option<Box<Summary>>),
}

/// What the other threads tell the one that draws.
enum Message {
    Event(Stamped),
    Ended(Result<Option<Summary>>),
    Reply(Result<String>),
}

/// `follow` hands over the run's events until it ends. `send` makes a request of the run, and gives its reply.
pub fn show(
    follow: impl FnOnce(&mut dyn FnMut(Stamped)) -> Result<Option<Summary>> + Send + 'static,
    send: impl Fn(Request) -> Result<String> + Send + 'static,
) -> Result<Ending> {
    let (tell, messages) = mpsc::channel();
    let (requests, asked) = mpsc::channel();
    let reply = tell.clone();
    // Both can take long, and end with the process.
    std::thread::spawn(move || {
        asked.into_iter().try_for_each(|it| reply.send(Message::Reply(send(it))).ok())
    });
    std::thread::spawn(move || {
        let ended = follow(&mut |event| _ = tell.send(Message::Event(event)));
        let _ = tell.send(Message::Ended(ended));
    });

    let must_leave = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, must_leave.clone())?;
    }
    let mut terminal = ratatui::try_init()?;
    // Without this, a pasted line break would send the answer, and the rest would be taken for keys.
    let _ = execute!(std::io::stdout(), EnableBracketedPaste);
    let ending = converse(&mut terminal, &messages, &requests, &must_leave);
    let _ = execute!(std::io::stdout(), DisableBracketedPaste);
    ratatui::restore();
    ending
}

fn converse(
    terminal: &mut DefaultTerminal,
    messages: &mpsc::Receiver<Message>,
    requests: &mpsc::Sender<Request>,
    must_leave: &AtomicBool,
) -> Result<Ending> {
    let mut board = Board::default();
    let mut controls = Controls::default();
    while !must_leave.load(SeqCst) {
        for message in messages.try_iter() {
            match message {
                Message::Event(event) => board.add(&event),
                Message::Reply(reply) => controls.take_reply(reply),
                Message::Ended(summary) => return Ok(Ending::RunEnded(summary?.map(Box::new))),
            }
        }
        controls.follow(&board);
        terminal.draw(|frame| draw::screen(frame, &board, &mut controls, chrono::Local::now()))?;
        if event::poll(FRAME)? {
            match controls.take(event::read()?, &board) {
                Some(Wish::Leave) => break,
                Some(Wish::Send(request)) => requests.send(request)?,
                None => {}
            }
        }
    }
    Ok(Ending::Left)
}
