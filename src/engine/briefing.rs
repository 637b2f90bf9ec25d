//! Gathering what a story's agents are told, from the backlog, the journal and progress.txt.

use std::path::Path;

use crate::attempt::{self, About, Blocker, Briefing, EarlierStory, FromPerson, WordsKind};
use crate::backlog::{Backlog, Format, Story};
use crate::base::text;
use crate::journal::{History, StoryName, StoryRecord, StoryStatus};
use crate::progress;
use crate::settings::{Options, Source};

/// How many of the stories that passed last are looked at for what a later one may break.
const MOST_EARLIER: usize = 200;
const MOST_DOCUMENTS: usize = 30;
const MOST_OTHER_STORIES: usize = 30;
/// How many bytes a prompt gets of the project's description, of its ground rules, and of the blockers' criteria.
const LIMIT: usize = 8000;

/// A backlog with what the journal knows of it.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    /// What the journal knows the backlog by.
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

    /// The stories that we have passed and that are still done, the latest first.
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
        let shown = |path: &Path| path.strip_prefix(dir).unwrap_or(path).display().to_string();
        let uses_claude = !dir.join("AGENTS.md").exists() && dir.join("CLAUDE.md").exists();
        // A plan's name is its request, which its instructions have.
        let is_plan = matches!(options.source, Source::File(Format::Handoff, _));
        Briefing {
            project: if is_plan { About::default() } else { about(self.backlog) },
            documents: self.backlog.documents().iter().take(MOST_DOCUMENTS).map(|path| shown(path)).collect(),
            instructions: options.instructions.clone(),
            blockers: self.blockers(story),
            other_stories: self.other_stories(story),
            shelved_patch: record.shelf.as_ref().and_then(|id| attempt::shelved_patch(&options.project, id)),
            words: self.words(story, &record),
            steering: Vec::new(),
            attempts: record.attempts,
            failure: record.failure,
            notes: progress::read(&options.progress),
            backlog_file: options.backlog_file().map(shown).unwrap_or_default(),
            progress_file: shown(&options.progress),
            conventions_file: if uses_claude { "CLAUDE.md" } else { "AGENTS.md" }.to_owned(),
        }
    }

    /// How many things people have said that an attempt at the story must take into account.
    pub fn directions(&self, story: &Story) -> usize {
        let words = self.words(story, self.record(story).unwrap_or(&StoryRecord::default()));
        words.iter().filter(|said| said.kind != WordsKind::Decision || said.story != story.id).count()
    }

    /// What people have said of the stories that it waits for, of the one that it is a part of, and of itself.
    fn words(&self, story: &Story, record: &StoryRecord) -> Vec<FromPerson> {
        let parent = record.part_of.as_ref().and_then(|key| self.backlog.by_key(key));
        let others = self.backlog.blockers(story).into_iter().rev().chain(parent);
        let records = others.filter_map(|other| self.record(other)).chain([record]);
        records.flat_map(|record| record.words.iter().cloned()).collect()
    }

    fn blockers(&self, story: &Story) -> Vec<Blocker> {
        let mut room = LIMIT;
        let blocker = |story: &Story| {
            let criteria = self.amended(story).criteria.into_iter().map(|it| text::one_line(&it.text, 500));
            Blocker {
                id: story.id.clone(),
                title: text::one_line(&story.title, 200),
                criteria: criteria.take_while(|text| fits(text, &mut room)).collect(),
            }
        };
        story.blocked_by.iter().filter_map(|id| self.backlog.by_id(id)).take(50).map(blocker).collect()
    }

    /// Of those that have passed, the latest; and those that are parked. Why they are parked is their own affair.
    fn other_stories(&self, story: &Story) -> Vec<String> {
        let line = |other: &Story, state: &str, summary: &str| {
            let summary =
                if summary.is_empty() { String::new() } else { format!(". Its agent said: {summary}") };
            text::one_line(&format!("{} ({state}): {}{summary}", other.id, other.title), 240)
        };
        let passed = self.passed().into_iter().take(MOST_OTHER_STORIES).rev();
        let passed = passed
            .map(|(other, record)| line(other, "done", record.passes.last().map_or("", |it| &it.summary)));
        let is_parked = |other: &&Story| {
            other.is_open()
                && other.key != story.key
                && self.record(other).is_some_and(|record| matches!(record.status, StoryStatus::Parked(_)))
        };
        let parked = self.backlog.stories.iter().filter(is_parked).take(MOST_OTHER_STORIES);
        passed.chain(parked.map(|other| line(other, "not done", ""))).collect()
    }

    /// The stories that this one could break: the latest to have passed, and those that it waited for.
    pub fn at_risk(&self, story: &Story) -> Vec<EarlierStory> {
        let mut stories: Vec<&Story> =
            self.passed().into_iter().take(MOST_EARLIER).map(|(it, _)| it).collect();
        for blocker in story.blocked_by.iter().filter_map(|id| self.backlog.by_id(id)) {
            stories.extend(stories.iter().all(|known| known.key != blocker.key).then_some(blocker));
        }
        let earlier = |other: &Story| {
            let criteria = self.amended(other).criteria.into_iter().map(|criterion| criterion.text);
            let title = other.criteria.is_empty().then(|| other.title.clone());
            let mut criteria: Vec<String> = title.into_iter().chain(criteria).collect();
            criteria.dedup();
            EarlierStory {
                id: other.id.clone(),
                criteria,
                blocks: story.blocked_by.contains(&other.id),
                files: self.record(other).map(StoryRecord::files).unwrap_or_default(),
            }
        };
        stories.into_iter().map(earlier).collect()
    }
}

pub fn about(backlog: &Backlog) -> About {
    let mut room = LIMIT;
    let rules = backlog.ground_rules.iter().map(|rule| text::abridged(rule, LIMIT / 2));
    About {
        name: text::one_line(&backlog.project, 200),
        description: text::abridged(backlog.description.trim(), LIMIT),
        ground_rules: rules.take_while(|rule| fits(rule, &mut room)).collect(),
    }
}

/// Takes the text's length from `room`, if there is that much.
fn fits(text: &str, room: &mut usize) -> bool {
    room.checked_sub(text.len()).map(|left| *room = left).is_some()
}
