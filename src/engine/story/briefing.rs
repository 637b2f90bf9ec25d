//! Gathering what a story's agents are told, from the backlog, the journal and progress.txt.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::attempt::{self, About, Blocker, Briefing, EarlierStory, FromPerson, WordsKind};
use crate::backlog::{Backlog, Format, Story};
use crate::base::text;
use crate::git::Project;
use crate::journal::{History, StoryName, StoryRecord, StoryStatus};
use crate::progress;
use crate::settings::{Options, Source};
use crate::verify::LeftFailing;

/// How many of the stories that passed last are looked at for what a later one may break.
const MOST_EARLIER: usize = 200;
const MOST_DOCUMENTS: usize = 30;
/// How many stories a prompt lists of each kind: done, running, still to come and parked.
const MOST_OTHER_STORIES: usize = 15;
/// How many of the stories that are done come with their agent's summary.
const MOST_SUMMARIES: usize = 3;
const MOST_BLOCKER_FILES: usize = 20;
/// How many bytes a prompt gets of the project's description, of its ground rules, and of the blockers' criteria.
const MOST_BYTES: usize = 8000;

/// A backlog with what the journal knows of it.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    /// The name that the journal knows the backlog by.
    pub name: &'a str,
    pub backlog: &'a Backlog,
    pub history: &'a History,
}

impl<'a> Known<'a> {
    pub fn record(&self, story: &Story) -> Option<&'a StoryRecord> {
        self.history.get(&StoryName::new(self.name.to_owned(), story))
    }

    /// The story with the criteria that people have added to it.
    pub fn amended(&self, story: &Story) -> Story {
        self.record(story).map_or_else(|| story.clone(), |record| record.amend(story))
    }

    /// The stories that ralph-flow has passed and that are still done, the latest first.
    pub fn passed(&self) -> Vec<(&'a Story, &'a StoryRecord)> {
        let with_place = |(story, record): (&'a Story, &'a StoryRecord)| match record.status {
            StoryStatus::Passed(place) if story.done => Some((place, story, record)),
            _ => None,
        };
        let mut passed: Vec<_> =
            self.history.of_backlog(self.name, self.backlog).filter_map(with_place).collect();
        passed.sort_by_key(|(place, ..)| std::cmp::Reverse(*place));
        passed.into_iter().map(|(_, story, record)| (story, record)).collect()
    }

    /// Whether somebody has changed the criteria of a story since it passed.
    pub fn has_new_criteria(&self) -> bool {
        let differs = |(story, record): &(&Story, &StoryRecord)| {
            ![String::new(), story.criteria_digest()].contains(&record.name.criteria)
        };
        self.passed().iter().any(differs)
    }

    pub fn notices(&self) -> Vec<String> {
        self.history.notices(self.name, self.backlog)
    }

    /// The notes from `steer` that still hold.
    pub fn steering(&self) -> Vec<String> {
        let holds = |story: &Story| story.is_open() && !self.history.is_steering_cancelled;
        self.history.steering(self.name, self.backlog, holds)
    }

    pub fn briefing(&self, options: &Options, story: &Story) -> Briefing {
        let record = self.record(story).cloned().unwrap_or_default();
        let dir = &options.project.dir;
        // The parts of a story are shown the work that was done on the whole.
        let owners: Vec<&Story> =
            record.part_of.iter().filter_map(|key| self.backlog.by_key(key)).chain([story]).collect();
        let shown = |path: &Path| path.strip_prefix(dir).unwrap_or(path).display().to_string();
        let uses_claude = !dir.join("AGENTS.md").exists() && dir.join("CLAUDE.md").exists();
        // A plan's project name is the user's request, which the instructions already hold.
        let is_plan = matches!(options.source, Source::File(Format::Handoff, _));
        Briefing {
            project: if is_plan { About::default() } else { about(self.backlog) },
            documents: self.documents(options),
            instructions: options.instructions.clone(),
            blockers: self.blockers(&options.project, story),
            other_stories: self.other_stories(story),
            stories_to_come: if options.story.is_some() {
                0
            } else {
                self.backlog.open().count().saturating_sub(1)
            },
            shelved_patch: record
                .shelf
                .as_ref()
                .and_then(|id| attempt::shelved_patch(&options.project, id, &owners)),
            words: self.words(story, &record),
            steering: Vec::new(),
            attempts: record.attempts,
            unresolved: record.unresolved,
            failure: record.failure,
            notes: progress::read(&options.progress),
            backlog_file: options.backlog_file().map(shown).unwrap_or_default(),
            progress_file: shown(&options.progress),
            conventions_file: if uses_claude { "CLAUDE.md" } else { "AGENTS.md" }.to_owned(),
        }
    }

    pub fn documents(&self, options: &Options) -> Vec<String> {
        let documents = self.backlog.documents().iter().take(MOST_DOCUMENTS);
        documents
            .map(|path| path.strip_prefix(&options.project.dir).unwrap_or(path).display().to_string())
            .collect()
    }

    /// How many things people have said that an attempt at the story must take into account.
    pub fn directions(&self, story: &Story) -> usize {
        let words = self.words(story, self.record(story).unwrap_or(&StoryRecord::default()));
        words.iter().filter(|said| said.kind != WordsKind::Decision || said.story != story.id).count()
    }

    /// What people have said about the story's blockers, about the story that it is a part of, and about the story
    /// itself.
    fn words(&self, story: &Story, record: &StoryRecord) -> Vec<FromPerson> {
        let parent = record.part_of.as_ref().and_then(|key| self.backlog.by_key(key));
        let others = self.backlog.blockers(story).into_iter().rev().chain(parent);
        let records = others.filter_map(|other| self.record(other)).chain([record]);
        records.flat_map(|record| record.words.iter().cloned()).collect()
    }

    fn blockers(&self, project: &Project, story: &Story) -> Vec<Blocker> {
        let mut room = MOST_BYTES;
        let blocker = |story: &Story| {
            let criteria = self.amended(story).criteria.into_iter().map(|it| text::one_line(&it.text, 500));
            let files = self.record(story).map(StoryRecord::files).unwrap_or_default();
            let files = BTreeSet::from_iter(files.iter().map(|path| project.path_from_folder(path)));
            Blocker {
                files: text::listed(&Vec::from_iter(files), MOST_BLOCKER_FILES),
                id: story.id.clone(),
                title: text::one_line(&story.title, 200),
                criteria: criteria.take_while(|text| fits(text, &mut room)).collect(),
            }
        };
        story.blocked_by.iter().filter_map(|id| self.backlog.by_id(id)).take(50).map(blocker).collect()
    }

    /// A line for each of the other stories that a prompt lists: the latest to have passed, those that run beside this
    /// one, the next to come, and the parked ones. Why a story is parked is left out.
    fn other_stories(&self, story: &Story) -> Vec<String> {
        let line = |other: &Story, state: &str, summary: &str| {
            let summary =
                if summary.is_empty() { String::new() } else { format!(". Its agent said: {summary}") };
            text::one_line(&format!("{} ({state}): {}{summary}", other.id, other.title), 240)
        };
        let passed = self.passed().into_iter().take(MOST_OTHER_STORIES).enumerate().rev();
        let passed = passed.map(|(age, (other, record))| {
            let pass = record.passes.last().filter(|_| age < MOST_SUMMARIES);
            line(other, "done", pass.map_or("", |it| &it.summary))
        });
        let records: HashMap<_, _> =
            self.history.of_backlog(self.name, self.backlog).map(|(it, record)| (&it.key, record)).collect();
        let state_of = |other: &Story| match records.get(&other.key) {
            Some(record) if record.is_running() => "running beside yours",
            Some(StoryRecord { status: StoryStatus::Parked(_), .. }) => "not done",
            _ => "to come",
        };
        let open = || self.backlog.open().filter(|other| other.key != story.key);
        let in_state = |state| {
            open()
                .filter(move |other| state_of(other) == state)
                .take(MOST_OTHER_STORIES)
                .map(move |other| line(other, state, ""))
        };
        passed.chain(["running beside yours", "to come", "not done"].into_iter().flat_map(in_state)).collect()
    }

    /// The latest stories to have passed, which this one could break.
    pub fn at_risk(&self, story: &Story) -> Vec<EarlierStory> {
        let passed = self.passed().into_iter().filter(|(_, record)| !record.evidence.reviewed.is_empty());
        let earlier = |(other, record): (&Story, &StoryRecord)| EarlierStory {
            id: other.id.clone(),
            blocks: story.blocked_by.contains(&other.id),
            reviewed: record.evidence.reviewed.clone(),
        };
        passed.take(MOST_EARLIER).map(earlier).collect()
    }

    /// The stories that have passed, and wait for a person to approve what is unchecked in them.
    pub fn awaiting_approval(&self) -> Vec<(&'a Story, &'a StoryRecord)> {
        self.passed().into_iter().rev().filter(|(_, record)| record.awaits_approval()).collect()
    }

    /// The tests that stories have left failing for later ones.
    pub fn left_failing(&self) -> impl Iterator<Item = (&'a Story, &'a LeftFailing)> {
        let passed = self.passed().into_iter();
        passed.flat_map(|(story, record)| record.evidence.left_failing.iter().map(move |left| (story, left)))
    }
}

pub fn about(backlog: &Backlog) -> About {
    let mut room = MOST_BYTES;
    let rules = backlog.ground_rules.iter().map(|rule| text::abridged(rule, MOST_BYTES / 2));
    About {
        name: text::one_line(&backlog.project, 200),
        description: text::abridged(backlog.description.trim(), MOST_BYTES),
        ground_rules: rules.take_while(|rule| fits(rule, &mut room)).collect(),
    }
}

/// Whether the text fits in `room`. If it does, its length is subtracted from `room`.
fn fits(text: &str, room: &mut usize) -> bool {
    room.checked_sub(text.len()).map(|left| *room = left).is_some()
}
