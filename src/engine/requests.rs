//! `answer`, `approve` and `reopen`, which do the same whether or not a run is live.

use anyhow::{Result, bail};

use super::RunLock;
use super::records::Records;
use super::revert::Revert;
use crate::attempt::{FromPerson, WordsKind};
use crate::backlog::{Story, StoryKey};
use crate::base::text;
use crate::journal::control::{Act, StoryRequest};
use crate::journal::{Event, Step, StoryName, StoryRecord, StoryStatus};
use crate::progress;
use crate::report::history::RunHistory;
use crate::report::view::StoryView;
use crate::settings::Options;

/// The most bytes that a person can say at once, since it goes into many prompts.
const LONGEST_TEXT: usize = 8000;

pub(super) struct Outcome {
    pub reply: String,
    /// The story, if it is to have its attempts afresh.
    pub retry: Option<StoryKey>,
}

pub(super) fn apply_in_run(
    records: &mut Records,
    options: &Options,
    request: &StoryRequest,
) -> Result<Outcome> {
    let is_for_this_run = match (options.backlog_file(), &request.backlog) {
        (Some(path), named) => named.as_ref().is_none_or(|named| named == path),
        // A prompt has no marker to set, but its agent may have asked something.
        (None, named) => named.is_none() && request.act == Act::Answer,
    };
    if !is_for_this_run {
        bail!("a run on {} is at work here; try again when it has ended", records.backlog_name);
    }
    records.reconcile()?;
    if let Some(stop) = records.files.reason_to_stop()? {
        bail!("the run is ending; try again when it has ({})", stop.message);
    }
    apply(records, options, request)
}

pub fn apply_between_runs(lock: RunLock, options: &Options, request: &StoryRequest) -> Result<String> {
    let (mut records, _lock) = Records::between_runs(lock, options)?;
    Ok(apply(&mut records, options, request)?.reply)
}

fn apply(records: &mut Records, options: &Options, request: &StoryRequest) -> Result<Outcome> {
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
    let mut subject = Subject { record: records.record(&name), records, story, name, text };
    let reply = match request.act {
        Act::Answer if subject.text.is_none() => bail!("the answer is empty; say what the agent should know"),
        Act::Answer => subject.answer()?,
        Act::Approve => subject.approve()?,
        Act::Reopen => subject.reopen()?,
        Act::Revert => subject.revert(options)?,
    };
    let Subject { records, story, .. } = subject;
    let is_open = records.backlog().by_key(&story.key).is_some_and(Story::is_open);
    Ok(Outcome { reply, retry: is_open.then_some(story.key) })
}

/// A story as it stood when a person said something of it.
struct Subject<'a> {
    records: &'a mut Records,
    story: Story,
    name: StoryName,
    record: StoryRecord,
    text: Option<String>,
}

impl Subject<'_> {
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
            return Ok(format!(
                "Signed off {id}: its unchecked criteria, concerns and assumptions no longer need you."
            ));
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

    fn revert(&mut self, options: &Options) -> Result<String> {
        let revert = Revert::plan(self.records, options, &self.story)?;
        let entry = progress::from_person(&self.story.id, progress::REVERTED, self.text.as_deref());
        let (commit, remarks) = revert.carry_out(self.records, &entry, self.text.as_deref())?;
        self.records.step(Step::Reverted { story: self.name.clone() })?;
        let commit = text::head(&commit, 7);
        self.record_reopening(&format!("by a person, and reverted in {commit}"))?;
        let has_parts = self
            .record
            .was_split
            .then(|| "The commits of its parts stay; revert each of those too.".to_owned());
        let remarks: String = remarks.iter().chain(&has_parts).map(|remark| format!("\n{remark}")).collect();
        Ok(format!(
            "{}\nCommit {commit} takes its work out.{}{remarks}",
            self.marked("not done"),
            self.new_criterion()
        ))
    }

    fn record_reopening(&mut self, reason: &str) -> Result<()> {
        self.keep_words(WordsKind::Feedback)?;
        // One that later work has broken stays a repair, unless the person asks for more.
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
