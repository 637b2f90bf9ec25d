//! The lines at the foot of a terminal: a bar over the stories, and what each job is doing.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Local};
use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use crate::base::text;
use crate::journal::{Event, RunState, Stamped};
use crate::process::terminal;

const TICK: Duration = Duration::from_millis(120);

pub struct Live {
    display: MultiProgress,
    run: RunState,
    stories: Option<ProgressBar>,
    /// Each job's line, by story id. Work that belongs to no story has the empty id.
    jobs: HashMap<String, ProgressBar>,
    countdown: Option<ProgressBar>,
    /// Lines that are held back while a child process is asking a question on the terminal.
    held: Vec<String>,
}

impl Live {
    pub fn new() -> Self {
        let display = super::screen::display();
        Self {
            display,
            run: RunState::default(),
            stories: None,
            jobs: HashMap::new(),
            countdown: None,
            held: Vec::new(),
        }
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

    pub fn follow(&mut self, Stamped { event, time }: &Stamped) {
        self.print_held();
        self.run.add(event, *time);
        match event {
            Event::RunStarted { .. } => {
                self.stories =
                    Some(self.add("{bar:30.green/dim} {pos}/{len} stories  {elapsed_precise}", None))
            }
            Event::RunFinished(_) => self.stories = None,
            Event::Waiting { until, .. } => {
                self.countdown = Some(self.add("{spinner:.yellow} trying again in {countdown}", Some(*until)))
            }
            _ => _ = self.countdown.take_if(|_| self.run.outage.is_none()),
        }
        if let Some(bar) = &self.stories {
            bar.set_length(self.run.stories.len() as u64);
            bar.set_position(self.run.count_done() as u64);
        }
        self.jobs.retain(|story, _| self.run.doing.of_story(story).is_some());
        for (story, activity) in self.run.doing.all() {
            if !self.jobs.contains_key(story) {
                let line = self.add("{spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}", None);
                self.jobs.insert(story.clone(), line.with_prefix(text::one_line(story, 40)));
            }
            self.jobs[story].set_message(text::one_line(activity, 200));
        }
    }

    /// Adds a live line, which clears itself when it is dropped. `until` is the time that `{countdown}` counts down to.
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
