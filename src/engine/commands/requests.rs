//! `answer`, `approve` and `reopen`, which do the same whether or not a run is live.

use anyhow::{Result, anyhow, bail};

use super::revert::Revert;
use crate::attempt::{FromPerson, WordsKind};
use crate::backlog::{Story, StoryKey};
use crate::base::text;
use crate::engine::RunLock;
use crate::engine::records::Records;
use crate::git::{self, CommitId, NotCommitted};
use crate::journal::control::{Act, StoryRequest};
use crate::journal::{Event, Step, StoryName, StoryRecord, StoryStatus};
use crate::progress;
use crate::report::history::RunHistory;
use crate::report::view::StoryView;
use crate::settings::Options;
use crate::tree::land::{self, Delivery, Landed};
use crate::tree::{InUse, Ledger, Nobody, Tree};

/// The most bytes that a person can say at once, since it goes into many prompts.
const LONGEST_TEXT: usize = 8000;

pub struct RequestOutcome {
    pub reply: String,
    /// The story, if it is still open. The scheduler then forgets its failed attempts.
    pub retry: Option<StoryKey>,
}

pub fn apply_in_run(
    records: &mut Records,
    options: &Options,
    request: &StoryRequest,
) -> Result<RequestOutcome> {
    refuse_in_run(records, options, request)?;
    apply(records, options, request)
}

/// Fails if the live run can't take the request.
pub fn refuse_in_run(records: &mut Records, options: &Options, request: &StoryRequest) -> Result<()> {
    let is_for_this_run = match (options.backlog_file(), &request.backlog) {
        (Some(path), named) => named.as_ref().is_none_or(|named| named == path),
        // A prompt loop has no done marker to set, but its agent may have asked a question.
        (None, named) => named.is_none() && request.act == Act::Answer,
    };
    refuse_unless(records, is_for_this_run)
}

/// Fails if the request is not for this run, or if the run is ending. Also reads the backlog afresh.
pub fn refuse_unless(records: &mut Records, is_for_this_run: bool) -> Result<()> {
    if !is_for_this_run {
        bail!("a run on {} is at work here; try again when it has ended", records.backlog_name);
    }
    records.reconcile()?;
    if let Some(stop) = records.files.reason_to_stop()? {
        bail!("the run is ending; try again when it has ({})", stop.message);
    }
    Ok(())
}

pub fn apply_between_runs(lock: RunLock, options: &Options, request: &StoryRequest) -> Result<String> {
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    Ok(apply(&mut records, options, request)?.reply)
}

fn apply(records: &mut Records, options: &Options, request: &StoryRequest) -> Result<RequestOutcome> {
    if request.act == Act::Revert {
        let mut tree =
            InUse::open(&records.project, records.files.reserved()?, &records.history().own_changes)?;
        let (revert, delivery) = begin_revert(records, options, request, tree.ledger_mut())?;
        crate::engine::users_code::find(options);
        let (landed, remarks) = land::land(&mut tree, &mut Nobody, &delivery, None);
        let landed =
            landed.unwrap_or_else(|error| Landed::NotCommitted(NotCommitted::Failed(format!("{error:#}"))));
        git::index::refresh(&records.project);
        let remarks: String = remarks.iter().map(|remark| format!("\n{remark}")).collect();
        let outcome = end_revert(records, revert, landed).map_err(|why| anyhow!("{why:#}{remarks}"))?;
        return Ok(RequestOutcome { reply: outcome.reply + &remarks, ..outcome });
    }
    if request.act == Act::ApproveUnchecked {
        return approve_unchecked(records);
    }
    let mut subject = Subject::of(records, request)?;
    let reply = match request.act {
        Act::Answer if subject.text.is_none() => bail!("the answer is empty; say what the agent should know"),
        Act::Answer => subject.answer()?,
        Act::Approve | Act::ApproveUnchecked => subject.approve()?,
        Act::Reopen | Act::Revert => subject.reopen()?,
    };
    Ok(subject.outcome(reply))
}

fn approve_unchecked(records: &mut Records) -> Result<RequestOutcome> {
    let ids: Vec<String> =
        records.known().awaiting_approval().iter().map(|(story, _)| story.id.to_string()).collect();
    for id in &ids {
        let request = StoryRequest { id: id.clone(), act: Act::Approve, text: None, backlog: None };
        Subject::of(records, &request)?.approve()?;
    }
    let reply = match &ids[..] {
        [] => "No story has an unchecked criterion that waits for you.".to_owned(),
        ids => format!("Signed off {}.", text::listed(ids, 20)),
    };
    Ok(RequestOutcome { reply, retry: None })
}

/// Marks the story not done, and returns the delivery that takes its work out of the branch.
pub fn begin_revert(
    records: &mut Records,
    options: &Options,
    request: &StoryRequest,
    users: &mut Ledger,
) -> Result<(Revert, Delivery)> {
    let Subject { records, story, text, .. } = Subject::of(records, request)?;
    Revert::begin(records, options, story, text, users)
}

pub fn end_revert(records: &mut Records, revert: Revert, landed: Landed) -> Result<RequestOutcome> {
    let commit = revert.end(records, landed)?;
    let (story, name) = (revert.story.clone(), records.name_of(&revert.story));
    let mut subject = Subject { record: records.record(&name), records, story, name, text: revert.reason };
    let reply = subject.reverted(&commit)?;
    Ok(subject.outcome(reply))
}

/// The story that a person's request is about, as it stood when the request came.
struct Subject<'a> {
    records: &'a mut Records,
    story: Story,
    name: StoryName,
    record: StoryRecord,
    text: Option<String>,
}

impl<'a> Subject<'a> {
    fn of(records: &'a mut Records, request: &StoryRequest) -> Result<Self> {
        let story = records.backlog().find(&request.id)?.clone();
        if request.text.as_ref().is_some_and(|text| text.len() > LONGEST_TEXT) {
            bail!(
                "the text is over the limit of {LONGEST_TEXT} bytes; put it in a file of the project, and name that"
            );
        }
        if let Some(why) = story.skipped().filter(|_| request.act != Act::Approve) {
            bail!(
                "{} is skipped ({why}), so no agent will work on it; change that in {} first",
                story.id,
                records.backlog_name
            );
        }
        let name = records.name_of(&story);
        let text = request
            .text
            .as_deref()
            .map(|text| text::safe(text).trim().to_owned())
            .filter(|text| !text.is_empty());
        Ok(Self { record: records.record(&name), records, story, name, text })
    }

    fn outcome(self, reply: String) -> RequestOutcome {
        let is_open = self.records.backlog().by_key(&self.story.key).is_some_and(Story::is_open);
        RequestOutcome { reply, retry: is_open.then_some(self.story.key) }
    }

    fn answer(&mut self) -> Result<String> {
        let was_for_a_person = self.records.backlog().needs_person(&self.story);
        self.keep_words(WordsKind::Answer)?;
        self.add_progress(progress::ANSWERED)?;
        let Story { id, done, .. } = &self.story;
        if was_for_a_person {
            self.records.files.trusted.hand_over(self.story.clone());
            self.records.list_stories();
        }
        self.records.emit(Event::StoryAnswered { story: id.clone(), text: self.text.clone() });
        let quoted = shell_words::quote(id);
        Ok(match &self.record.status {
            _ if *done => format!(
                "{id} is done, so this is for the stories that it blocks. To send it back, use `ralph-flow reopen {quoted} TEXT`."
            ),
            _ if was_for_a_person => format!("{id} goes to the agent, with your answer."),
            StoryStatus::Parked(_) => format!("{id} is ready again, with your answer."),
            _ => format!("{id} has your answer, and can't pass before its agent has seen it."),
        })
    }

    fn approve(&mut self) -> Result<String> {
        let id = self.story.id.clone();
        if !self.story.done {
            self.records.files.trusted.mark(&self.story.key, true)?;
            self.records.step(Step::Overruled { story: self.name.clone(), done: Some(true) })?;
            self.records.emit(Event::StoryApproved { story: id });
            self.keep_words(WordsKind::Decision)?;
            self.add_progress(progress::APPROVED)?;
            let work = match &self.record {
                StoryRecord { start: Some(start), .. } if start.slot.is_copy() => {
                    "\nIts agent is still at work in a copy. Unless that work passes, it goes to the shelf."
                        .to_owned()
                }
                StoryRecord { start: Some(_), .. } => {
                    "\nIts agent's edits stay in the tree, and are yours to commit.".to_owned()
                }
                StoryRecord { shelf: Some(shelf), .. } => {
                    format!(
                        "\nIts agent's work stays on the shelf. `ralph-flow shelf apply {shelf}` brings it back."
                    )
                }
                _ => String::new(),
            };
            return Ok(self.marked("done") + &work);
        }
        self.keep_words(WordsKind::Decision)?;
        if self.awaits_sign_off()? {
            self.records.step(Step::SignedOff { story: self.name.clone() })?;
            self.records.emit(Event::StorySignedOff { story: id.clone() });
            self.add_progress(progress::SIGNED_OFF)?;
            return Ok(format!("Signed off {id}, with its unchecked criteria, concerns and assumptions."));
        }
        if self.text.is_some() {
            self.add_progress(progress::APPROVED)?;
            return Ok(format!(
                "{id} is marked done already. The stories that it blocks will get your words."
            ));
        }
        Ok(format!("{id} is marked done already."))
    }

    fn awaits_sign_off(&self) -> Result<bool> {
        let Records { project, backlog_name, .. } = &*self.records;
        let view = StoryView::new(self.records.backlog(), &self.story, self.record.clone(), false);
        Ok(!RunHistory::read(&project.journal(), backlog_name)?.sign_off(&view).is_empty())
    }

    fn reopen(&mut self) -> Result<String> {
        let id = self.story.id.clone();
        let is_parked = matches!(self.record.status, StoryStatus::Parked(_));
        if !self.story.done && !is_parked && self.text.is_none() {
            return Ok(format!("{id} is marked not done already."));
        }
        self.records.files.trusted.mark(&self.story.key, false)?;
        self.record_reopening("by a person")?;
        self.add_progress(progress::REOPENED)?;
        let state = match (self.story.done, is_parked) {
            (true, _) => self.marked("not done"),
            (false, true) => format!("{id} is ready again."),
            (false, false) => format!("{id} is marked not done already."),
        };
        Ok(format!("{state}{}", self.new_criterion()))
    }

    fn reverted(&mut self, commit: &CommitId) -> Result<String> {
        self.records.step(Step::Reverted { story: self.name.clone() })?;
        let commit = text::head(commit, 7);
        self.record_reopening(&format!("by a person, and reverted in {commit}"))?;
        let remarks = if self.record.was_split {
            "\nThe commits of its parts stay; revert each of those too."
        } else {
            ""
        };
        Ok(format!(
            "{}\nCommit {commit} takes its work out.{}{remarks}",
            self.marked("not done"),
            self.new_criterion()
        ))
    }

    fn record_reopening(&mut self, reason: &str) -> Result<()> {
        self.keep_words(WordsKind::Feedback)?;
        // A story that later work has broken stays `Broken`, and so gets only a repair, unless the person asks for
        // more.
        if self.story.done || self.text.is_some() || self.record.status != StoryStatus::Broken {
            self.records.step(Step::Overruled { story: self.name.clone(), done: Some(false) })?;
        }
        let (story, text) = (self.story.id.clone(), self.text.clone());
        self.records.emit(match (self.story.done, &text) {
            (true, Some(text)) => Event::StoryReopened { story, reason: format!("{reason}: {text}") },
            (true, None) => Event::StoryReopened { story, reason: reason.to_owned() },
            (false, _) => Event::StoryAnswered { story, text },
        });
        Ok(())
    }

    fn keep_words(&mut self, kind: WordsKind) -> Result<()> {
        let Some(text) = self.text.clone() else { return Ok(()) };
        let question =
            if let StoryStatus::Parked(why) = &self.record.status { Some(why.clone()) } else { None };
        let words = FromPerson { story: self.story.id.clone(), kind, text, question };
        self.records.step(Step::Said { story: self.name.clone(), words })
    }

    fn add_progress(&mut self, what: &str) -> Result<()> {
        self.records.add_progress(&progress::from_person(&self.story.id, what, self.text.as_deref()))
    }

    fn marked(&self, state: &str) -> String {
        format!("Marked {} {state}: {}", self.story.id, text::one_line(&self.story.title, 100))
    }

    fn new_criterion(&self) -> &'static str {
        if self.text.is_some() { "\nYour words are one more of its criteria." } else { "" }
    }
}
