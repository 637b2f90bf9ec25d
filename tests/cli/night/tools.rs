//! What `setup`, the checks, the reviewer and the commit hooks do.

use std::collections::HashSet;

use super::log::Log;
use super::plan::{Hook, Plan};
use super::project::{self, BYPRODUCT, GENERATED};
use super::run::Meeting;
use crate::world::verdict;

#[derive(Default)]
pub struct Tools {
    checks: usize,
    has_objected: bool,
    has_refused: bool,
    /// The stories that the reviewer has passed.
    pub approved: HashSet<String>,
}

impl Tools {
    pub fn setup(&self, log: &mut Log) -> String {
        log.record("setup: overwrites", GENERATED);
        format!("echo Generated > {GENERATED}")
    }

    /// The first half of a check. It writes any byproduct before its next meeting, so that a kill there finds the file.
    pub fn begin_check(&mut self, plan: &Plan, meeting: &Meeting, log: &mut Log) -> String {
        let meet = format!("meet Check {}", meeting.story);
        if !plan.has_byproducts {
            return meet;
        }
        self.checks += 1;
        log.count("check: writes a byproduct");
        format!("echo check {} > {BYPRODUCT}; {meet}", self.checks)
    }

    pub fn check(&self, meeting: &Meeting, log: &mut Log) -> String {
        let work = project::read(meeting.dir.join(format!("{}.txt", meeting.story)));
        let passes = project::passes(&meeting.story, &work, &meeting.dir);
        log.record(if passes { "check: passes" } else { "check: fails" }, &meeting.story);
        format!("exit {}", u8::from(!passes))
    }

    pub fn review(&mut self, plan: &Plan, meeting: &Meeting, log: &mut Log) -> String {
        let objects = plan.reviewer_objects && !self.has_objected;
        self.has_objected |= objects;
        if !objects {
            self.approved.insert(meeting.story.clone());
        }
        log.record(if objects { "reviewer: objects" } else { "reviewer: agrees" }, &meeting.story);
        verdict(Some(!objects), "seen in the diff")
    }

    pub fn pre_commit(&mut self, plan: &Plan, meeting: &Meeting, log: &mut Log) -> String {
        let is_untidy = |file: &String| project::read(meeting.dir.join(file)).contains("untidy");
        let untidy = plan.stories.iter().map(|id| format!("{id}.txt")).find(is_untidy);
        match (plan.hook, untidy) {
            (Some(Hook::RefusesOnce), _) if !self.has_refused => {
                self.has_refused = true;
                log.record("hook: refuses", "");
                "echo Not yet; exit 1".into()
            }
            (Some(Hook::FixesAndRefuses), Some(file)) => {
                log.record("hook: fixes and refuses", &file);
                format!(r#"text=$(grep -v untidy {file}); echo "$text" > {file}; echo Fixed {file}; exit 1"#)
            }
            (Some(Hook::Stashes), _) => {
                log.record("hook: stashes", "");
                r#"git diff --binary > "$SIDE/patch" && git checkout -q -- . && meet HookHasStashed"#.into()
            }
            _ => {
                log.record("hook: passes", "");
                "exit 0".into()
            }
        }
    }

    pub fn unstash(&self, log: &mut Log) -> String {
        log.record("hook: puts its stash back", "");
        r#"[ ! -s "$SIDE/patch" ] || git apply "$SIDE/patch""#.into()
    }
}
