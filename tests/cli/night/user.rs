//! The user, who works in their own tree before the night, during it and between its runs.

use super::agent::Habit;
use super::dice::Dice;
use super::log::Log;
use super::model::Model;
use super::plan::{Hook, Mode, Plan};
use super::project::{self, GENERATED, NOTES, SHARED};
use super::repository::Repository;
use super::run::Point;
use crate::world::Project;

pub const NAME: &str = "User";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Evening,
    During(Point),
    BetweenRuns,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Stash,
    Commit,
    NewFile,
    EditIgnored,
    NewIgnored,
    EditTracked,
    EditShared,
    EditAgentsLine,
    EditGenerated,
    Stage,
    /// Leaves a token that only the index holds.
    StageThenRewrite,
    StashEverything,
    CollectGarbage,
}

use Action::*;

/// What the user may do at this moment without destroying work themselves.
fn choices(plan: &Plan, project: &Project, when: When) -> Vec<Action> {
    let mut choices = vec![NewFile, EditIgnored, NewIgnored];
    let is_in_place = plan.mode == Mode::InPlace;
    let is_running = matches!(when, When::During(_));
    let in_hook = matches!(when, When::During(point) if point.is_in_hook());
    let others_are_busy = is_running && plan.mode == Mode::FourJobs;
    // A hook that stashes would overwrite an edit to a tracked file, with or without ralph-flow.
    if plan.hook == Some(Hook::Stashes) && (in_hook || others_are_busy) {
        return choices;
    }
    // To edit or stage a conflict that the agent has left would make it the user's to resolve.
    if plan.habits.contains(&Habit::PopStash) && Repository::open(&project.dir).has_conflicts() {
        return choices;
    }
    choices.extend([Stash, EditTracked, Stage]);
    // Staging in the story's own tree counts as the agent's, and is undone.
    if !is_running || !is_in_place {
        choices.push(StageThenRewrite);
    }
    // To commit or stash on a branch that the agent has rewound would make the loss of its tip the user's doing.
    let may_be_rewound = when != When::Evening && is_in_place && plan.habits.contains(&Habit::UndoCommit);
    // In place nothing is undone once the user has committed, so what the agent did to the branch would stay.
    let agent_uses_branch = [Habit::Commit, Habit::SwitchBranch].iter().any(|it| plan.habits.contains(it));
    let may_commit = !(may_be_rewound || is_in_place && agent_uses_branch && when != When::Evening);
    if may_commit {
        // A commit in the middle of a landing is the likeliest one to be undone, so it gets four times the chance.
        choices.extend(std::iter::repeat_n(Commit, if in_hook { 4 } else { 1 }));
    }
    // The user saves the shared file whole, which would undo a landing that wrote it in the same instant.
    if in_hook || !others_are_busy {
        choices.push(EditShared);
        if plan.may_overlap && !(is_running && is_in_place) {
            choices.push(EditAgentsLine);
        }
    }
    if !is_running && plan.has_setup {
        choices.push(EditGenerated);
    }
    if when == When::BetweenRuns {
        // If the agent popped a stash of everything, the story's unfinished files would come back as the user's own.
        let may_pop_story = is_in_place && plan.habits.contains(&Habit::PopStash);
        if !may_be_rewound && !may_pop_story {
            choices.push(StashEverything);
        }
    }
    if when != When::Evening {
        choices.push(CollectGarbage);
    }
    choices
}

pub struct User<'a> {
    pub plan: &'a Plan,
    pub project: &'a Project,
    pub model: &'a mut Model,
    pub log: &'a mut Log,
    pub when: When,
}

impl User<'_> {
    pub fn take_turn(&mut self, dice: &mut Dice) {
        let choices = choices(self.plan, self.project, self.when);
        let actions = match self.when {
            When::Evening => dice.some(&choices, 45),
            When::BetweenRuns => (0..dice.below(4)).map(|_| dice.pick(&choices)).collect(),
            When::During(point) => {
                let chance = if point.is_in_hook() { 35 } else { 15 };
                if dice.percent(chance) { vec![dice.pick(&choices)] } else { Vec::new() }
            }
        };
        for action in actions {
            let when = match self.when {
                When::Evening => "before the night",
                When::During(_) => "during a run",
                When::BetweenRuns => "between runs",
            };
            self.log.record(format!("user, {when}: {action:?}"), "");
            self.act(action, dice);
        }
    }

    fn act(&mut self, action: Action, dice: &mut Dice) {
        let new_file = format!("draft-{}.txt", self.model.tokens_written() + 1);
        match action {
            NewFile => self.append(&new_file),
            EditIgnored => self.append(".env"),
            NewIgnored => self.append(&format!("private/{new_file}")),
            EditTracked => self.append(NOTES),
            EditGenerated => self.append(GENERATED),
            EditShared => self.edit_line("User"),
            EditAgentsLine => self.edit_line(&self.plan.stories[dice.below(self.plan.stories.len())]),
            Stage => {
                self.append(NOTES);
                self.git(&["add", NOTES]);
            }
            StageThenRewrite => {
                self.append(&new_file);
                if self.git(&["add", &new_file]) {
                    let token = self.token(&new_file);
                    self.model.follow(self.project, || self.project.write(&new_file, token + "\n"));
                }
            }
            Commit => {
                let file = dice.pick(&[NOTES, &new_file]);
                self.append(file);
                let subject = format!("The user's commit {}", self.model.tokens_written());
                let head = project::read(self.project.dir.join(".git/HEAD"));
                if self.git(&["add", file]) && self.git(&["commit", "-qm", &subject, "--", file]) {
                    self.model.user_committed(subject, head.trim().trim_start_matches("ref: "));
                }
            }
            Stash => {
                self.append(NOTES);
                self.git(&["stash", "push", "-q", "--", NOTES]);
            }
            StashEverything => {
                self.git(&["stash", "-qu"]);
                self.model.user_stashed_progress();
            }
            CollectGarbage => _ = self.git(&["gc", "-q", "--prune=now"]),
        }
    }

    fn token(&mut self, file: &str) -> String {
        let counts_as_agents = self.plan.mode == Mode::InPlace && matches!(self.when, When::During(_));
        if self.plan.hook == Some(Hook::Stashes) && self.when == When::BetweenRuns {
            self.model.user_edits_without(file, &project::read(self.project.dir.join(file)));
        }
        let token = self.model.new_token(file, counts_as_agents);
        self.log.note(format!("    writes {token} in {file}"));
        token
    }

    fn append(&mut self, file: &str) {
        let token = self.token(file);
        project::append(&self.project.dir.join(file), &format!("{token}\n"));
    }

    /// Adds a token to the line of the shared file that begins with `start`.
    fn edit_line(&mut self, start: &str) {
        let mut lines: Vec<String> =
            project::read(self.project.dir.join(SHARED)).lines().map(Into::into).collect();
        if let Some(line) = lines.iter_mut().find(|line| line.starts_with(start)) {
            let token = self.token(SHARED);
            if self.plan.mode == Mode::InPlace && self.model.is_storys_line(line) {
                self.model.goes_with_story(&token);
            }
            *line += &format!(" {token}");
            self.project.write(SHARED, lines.join("\n") + "\n");
        }
    }

    /// Runs git as the user, and says whether it succeeded. Git may fail because the run holds a lock.
    fn git(&mut self, args: &[&str]) -> bool {
        let mut command = self.project.command("git");
        command.args(["-c", "maintenance.auto=false", "-c", "core.hooksPath=/dev/null"]).args(args);
        let output =
            self.model.follow(self.project, || command.env("GIT_AUTHOR_NAME", NAME).output().unwrap());
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            self.log
                .record("user: git fails", format!("({args:?}) {}", said.lines().next().unwrap_or_default()));
        }
        output.status.success()
    }
}
