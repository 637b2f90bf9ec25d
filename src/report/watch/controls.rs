//! What the keys of `watch` do, and what the person has chosen and typed. It does no I/O.

use anyhow::Result;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::widgets::ListState;

use super::board::Board;
use crate::backlog::StoryId;
use crate::base::text;
use crate::journal::Pace;
use crate::journal::control::{Act, Request, StoryRequest};

pub enum Wish {
    Leave,
    Send(Request),
}

#[derive(Default)]
pub struct Controls {
    pub list: ListState,
    /// The story that the person has moved to. Until they do, the cursor goes to where something is happening.
    chosen: Option<StoryId>,
    pub typing: Option<Typing>,
    /// What was sent last, which comes back for another try if the run refuses it.
    sent: Option<Typing>,
    pub reply: Option<Result<String, String>>,
}

#[derive(Clone)]
pub struct Typing {
    /// The act and the story that the text is for, or `None` for a steering note, which is for every story.
    pub about: Option<(Act, StoryId)>,
    pub text: String,
}

impl Controls {
    pub fn follow(&mut self, board: &Board) {
        let rows = board.rows();
        let place = |id: &StoryId| rows.iter().position(|row| row.story.id == *id);
        let typed_about = self.typing.as_ref().and_then(|typing| typing.about.as_ref()).map(|(_, id)| id);
        let busiest = || {
            let needy = rows.iter().position(|row| row.needs_person());
            needy.or_else(|| rows.iter().position(|row| row.running.is_some()))
        };
        let selected = typed_about.or(self.chosen.as_ref()).and_then(place).or_else(busiest);
        self.list.select(selected.or(self.list.selected()).or(Some(0)));
    }

    pub fn take_reply(&mut self, reply: Result<String>) {
        let sent = self.sent.take();
        if reply.is_err() && self.typing.is_none() {
            self.typing = sent;
        }
        self.reply = Some(reply.map_err(|error| format!("{error:#}")));
    }

    pub fn take(&mut self, event: Event, board: &Board) -> Option<Wish> {
        match (event, &mut self.typing) {
            (Event::Paste(pasted), Some(typing)) => {
                typing.text += &text::printable(&pasted.replace('\r', "\n"))
            }
            (Event::Key(key), _) if key.kind == KeyEventKind::Release => {}
            (Event::Key(key), Some(_)) => return self.type_key(key),
            (Event::Key(key), None) => return self.command_key(key, board),
            _ => {}
        }
        None
    }

    fn command_key(&mut self, key: KeyEvent, board: &Board) -> Option<Wish> {
        self.reply = None;
        let (here, stories) = (self.list.selected().unwrap_or(0), &board.run.stories);
        let id_at = |place: usize| stories.get_index(place).or(stories.last()).map(|(id, _)| id.clone());
        let about = |act| Some(Typing { about: Some((act, id_at(here)?)), text: String::new() });
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Some(Wish::Leave),
            KeyCode::Char('q') => return Some(Wish::Leave),
            KeyCode::Char('p') if board.run.pace == Pace::Running => return Some(Wish::Send(Request::Pause)),
            KeyCode::Char('p') => return Some(Wish::Send(Request::Resume)),
            KeyCode::Char('a') => self.typing = about(Act::Answer),
            KeyCode::Char('o') => self.typing = about(Act::Approve),
            KeyCode::Char('r') => self.typing = about(Act::Reopen),
            KeyCode::Char('s') => self.typing = Some(Typing { about: None, text: String::new() }),
            KeyCode::Up | KeyCode::Char('k') => self.chosen = id_at(here.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.chosen = id_at(here + 1),
            KeyCode::PageUp => self.chosen = id_at(here.saturating_sub(10)),
            KeyCode::PageDown => self.chosen = id_at(here + 10),
            KeyCode::Home => self.chosen = id_at(0),
            KeyCode::End => self.chosen = id_at(usize::MAX),
            KeyCode::Esc => self.chosen = None,
            _ => {}
        }
        None
    }

    fn type_key(&mut self, key: KeyEvent) -> Option<Wish> {
        let text = &mut self.typing.as_mut()?.text;
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Enter, _) => return self.send(),
            (KeyCode::Esc, _) | (KeyCode::Char('c'), true) => self.typing = None,
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = text.pop(),
            (KeyCode::Char('u'), true) => text.clear(),
            (KeyCode::Char('w'), true) => {
                text.truncate(text.trim_end().rfind(' ').map_or(0, |space| space + 1))
            }
            (KeyCode::Char(letter), false) => text.push(letter),
            _ => {}
        }
        None
    }

    fn send(&mut self) -> Option<Wish> {
        let Typing { about, text } = self.typing.clone()?;
        let text = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let request = match about {
            Some((Act::Answer, _)) if text.is_none() => return None,
            Some((act, id)) => Request::Story(StoryRequest { id: id.to_string(), act, text, backlog: None }),
            None => Request::Steer { text: text? },
        };
        self.sent = self.typing.take();
        self.reply = Some(Ok("Sending…".to_owned()));
        Some(Wish::Send(request))
    }
}
