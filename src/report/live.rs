//! The lines at the foot of a terminal: a bar over the stories, and what each job is doing.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Local};
use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use crate::base::text;
use crate::journal::Event;
use crate::process::terminal;

const TICK: Duration = Duration::from_millis(120);

pub struct Live {
    display: MultiProgress,
    stories: Option<ProgressBar>,
    /// By story id. What belongs to no story has the empty one.
    jobs: HashMap<String, ProgressBar>,
    countdown: Option<ProgressBar>,
    /// Lines that wait for a child's question to be over.
    held: Vec<String>,
}

impl Live {
    pub fn new() -> Self {
        let display = super::screen::display();
        Self { display, stories: None, jobs: HashMap::new(), countdown: None, held: Vec::new() }
    }

    /// Prints a line that stays, above the live ones.
    pub fn print(&mut self, line: String) {
        self.held.push(line);
        self.print_held();
    }

    fn print_held(&mut self) {
        if !self.held.is_empty() && !terminal::is_lent() {
            self.display.suspend(|| self.held.drain(..).for_each(|line| super::err(&line)));
        }
    }

    pub fn follow(&mut self, event: &Event) {
        self.print_held();
        if !matches!(event, Event::Note { .. } | Event::Warning { .. }) {
            self.countdown = None;
        }
        match event {
            Event::RunStarted { stories, story_list, .. } => {
                let bar = self.add("{bar:30.green/dim} {pos}/{len} stories  {elapsed_precise}", None);
                bar.set_length(*stories as u64);
                bar.set_position(story_list.iter().filter(|story| story.done).count() as u64);
                self.stories = Some(bar);
            }
            Event::AttemptStarted { story, .. } => self.job(story).set_message("starting the agent"),
            Event::Activity { story, text } => {
                self.job(story.as_deref().unwrap_or_default()).set_message(text::one_line(text, 200))
            }
            Event::Waiting { until, .. } => {
                self.countdown = Some(self.add("{spinner:.yellow} trying again in {countdown}", Some(*until)))
            }
            Event::CheckFinished { story: None, .. } => _ = self.jobs.remove(""),
            Event::AttemptFinished(attempt) => _ = self.jobs.remove(&*attempt.story),
            Event::StoryPassed { .. } | Event::StoryApproved { .. } => {
                self.stories.iter().for_each(|bar| bar.inc(1))
            }
            Event::StoryReopened { .. } => self.stories.iter().for_each(|bar| bar.dec(1)),
            Event::StoriesChanged { story_list } => {
                if let Some(bar) = &self.stories {
                    bar.set_length(story_list.len() as u64);
                    bar.set_position(story_list.iter().filter(|story| story.done).count() as u64);
                }
            }
            Event::StorySplit { story, .. } | Event::StoryParked { story, .. } => {
                _ = self.jobs.remove(&**story)
            }
            Event::RunFinished(_) => {
                self.jobs.clear();
                self.stories = None;
            }
            _ => {}
        }
    }

    fn job(&mut self, story: &str) -> ProgressBar {
        let new = || {
            self.add("{spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}", None)
                .with_prefix(text::one_line(story, 40))
        };
        let bar = self.jobs.get(story).cloned().unwrap_or_else(new);
        self.jobs.insert(story.to_owned(), bar.clone());
        bar
    }

    /// A line that clears itself when dropped.
    fn add(&self, template: &str, until: Option<DateTime<Local>>) -> ProgressBar {
        let countdown = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
            let left = until.and_then(|until| (until - Local::now()).to_std().ok()).unwrap_or_default();
            let _ = line.write_str(&text::duration(left));
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = self.display.add(ProgressBar::no_length());
        bar.set_style(style.progress_chars("━━─").with_key("countdown", countdown));
        bar.enable_steady_tick(TICK);
        bar
    }
}
