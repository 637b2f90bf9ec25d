//! Running a story's tests on wrong code, in as few runs as will show whether they notice.

use super::suite::{Suite, SuiteOutcome};
use super::{Attempt, CheckPhase};
use crate::git::RepoPath;
use crate::stop;
use crate::tree::{PrivateCopy, Replacement};
use crate::verify::Texts;
use crate::verify::proof::{self, AddedTests, Mutant, NewCode, OldSource};

/// How many files get a mutant.
const MOST_FILES: usize = 6;
/// How many more mutants the files that the tests load get, before the tests are refused.
const MORE_MUTANTS: usize = 4;
/// A mutant that does not build counts for nothing, and this many others of its file may take its place.
const MOST_TRIES: usize = 3;

/// What the runs on wrong code have shown. A mutant dies if a test fails on it, and otherwise survives.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Shown {
    #[default]
    Nothing,
    /// A mutant has died, or a new test has failed an assertion on the old source.
    Noticed,
    /// The story's tests ran, and no mutant died in any file that they load, or they load none.
    NotNoticed,
    /// The new code ends the process before its tests have run.
    EndsEarly,
    /// The story's only tests are in files where no runner would look, and no check runs them.
    NeverRun,
    OutOfTime,
}

#[derive(Default)]
pub struct Testimony {
    pub shown: Shown,
    /// A sentence for each thing that the tests did not notice.
    pub doubts: Vec<String>,
    /// The files in which no mutant was tried.
    pub untried: Vec<String>,
}

/// A story's changed files, new code and new tests, from which the proof is made.
pub struct Witness<'a> {
    pub texts: &'a [Texts<'a>],
    pub code: &'a NewCode<'a>,
    pub added: &'a AddedTests,
}

/// A file of the story's, with the mutants that have yet to be tried.
struct Target<'a> {
    file: &'a Texts<'a>,
    mutants: std::vec::IntoIter<Mutant<'a>>,
    survivors: Vec<String>,
    is_unloaded: bool,
}

#[derive(PartialEq)]
enum Fate {
    Died,
    Survived,
    /// The file has no mutant left that builds, or the one that did took too much memory.
    Unknown,
    OutOfTime,
}

impl<'a> Witness<'a> {
    pub fn testify(&self, attempt: &mut Attempt, suite: &mut Suite) -> stop::Result<Testimony> {
        let is_built =
            attempt.cx.tree.as_copy().map(PrivateCopy::built_files).transpose()?.is_some_and(|it| it.exist());
        suite.then_rebuild(attempt, |suite, attempt| {
            if self.code.may_exit() && self.ends_early(attempt, suite)? {
                return Ok(Testimony { shown: Shown::EndsEarly, ..Testimony::default() });
            }
            if self.added.are_only_strays() && self.strays_never_run(attempt)? {
                let doubts = self.added.strays.iter().map(|file| format!("No check runs {file}.")).collect();
                return Ok(Testimony { shown: Shown::NeverRun, doubts, untried: Vec::new() });
            }
            let testimony = self.try_all(attempt, suite)?;
            // Tests that run what a build has written see no change until it runs again.
            let may_be_stale = is_built
                && matches!(testimony.shown, Shown::NotNoticed | Shown::Nothing)
                && !testimony.doubts.is_empty();
            if may_be_stale && suite.build_first(attempt)? {
                self.try_all(attempt, suite)
            } else {
                Ok(testimony)
            }
        })
    }

    /// Whether every check passes even when each assertion in the stray files is made to fail. A stray file has tests
    /// but lies where no runner would look.
    fn strays_never_run(&self, attempt: &mut Attempt) -> stop::Result<bool> {
        let mut all = Suite::of(attempt, "strays", |_| true);
        let copy = attempt.cx.tree.as_copy();
        let strays = self.texts.iter().filter(|file| self.added.strays.contains(&file.path));
        let failing =
            |file: &Texts| copy.as_deref()?.with_text(file.delta, &proof::failing(file.edit().new?));
        let failing: Vec<Replacement> = strays.filter_map(failing).collect();
        Ok(!failing.is_empty()
            && matches!(all.run_with(attempt, &failing, CheckPhase::Garbled)?, SuiteOutcome::Passed { .. }))
    }

    /// Whether more tests run on the old source than on the new. That reveals code which ends the process, because Node
    /// reports a file whose process has ended as one test that passed.
    fn ends_early(&self, attempt: &mut Attempt, suite: &mut Suite) -> stop::Result<bool> {
        let outcome = self.on_old_source(attempt, suite)?;
        Ok(matches!(outcome, SuiteOutcome::Failed { now, before } if now.summary.size > before.size))
    }

    fn on_old_source(&self, attempt: &mut Attempt, suite: &mut Suite) -> stop::Result<SuiteOutcome> {
        let replacement = |copy: &PrivateCopy, file: &Texts| match proof::old_source(&file.edit()) {
            OldSource::AsNow => None,
            OldSource::AsBefore => copy.as_before(file.delta),
            OldSource::Text(text) => copy.with_text(file.delta, &text),
        };
        let copy = attempt.cx.tree.as_copy();
        let old: Vec<Replacement> =
            self.texts.iter().filter_map(|file| replacement(copy.as_deref()?, file)).collect();
        suite.run_with(attempt, &old, CheckPhase::OldSource)
    }

    /// Whether the story's tests fail an assertion on its source, once its changes to their set-up are taken back.
    fn set_up_does_the_work(&self, attempt: &mut Attempt, suite: &mut Suite) -> stop::Result<bool> {
        let copy = attempt.cx.tree.as_copy();
        let set_up = self.texts.iter().filter(|file| self.code.is_named_in_set_up(&file.edit()));
        let old: Vec<Replacement> =
            set_up.filter_map(|file| copy.as_deref()?.as_before(file.delta)).collect();
        Ok(!old.is_empty()
            && matches!(
                suite.run_with(attempt, &old, CheckPhase::OldTests)?,
                SuiteOutcome::Failed { now, .. } if now.summary.has_failed_assertion && !now.summary.has_errors
            ))
    }

    fn try_all(&self, attempt: &mut Attempt, suite: &mut Suite) -> stop::Result<Testimony> {
        let target = |(path, mutants): (&str, Vec<Mutant<'a>>)| {
            let file = self.texts.iter().find(|file| file.path == path)?;
            Some(Target { file, mutants: mutants.into_iter(), survivors: Vec::new(), is_unloaded: false })
        };
        let mut targets: Vec<Target> = self.code.mutants().into_iter().filter_map(target).collect();
        // The suite is narrowed to the new tests only if the count shows that it runs them, because a runner that is
        // given a file runs it even if the whole suite leaves it out.
        suite.narrow(if self.added.exist && suite.runs_more(attempt) {
            self.added.files.clone()
        } else {
            Vec::new()
        });

        let mut testimony = Testimony::default();
        let tried = first_round(attempt, suite, &mut targets, &mut testimony.shown)?;
        let untried = targets[tried..].iter().filter(|target| target.mutants.len() > 0);
        testimony.untried = untried.map(|target| target.file.path.clone()).collect();
        if testimony.shown == Shown::Nothing {
            self.look_closer(attempt, suite, &mut targets, &mut testimony)?;
        }
        for Target { file, survivors, is_unloaded, .. } in targets {
            match is_unloaded {
                true => testimony.doubts.push(format!("No test of the story loads {}.", file.path)),
                false => {
                    testimony.doubts.extend(survivors.iter().map(|it| format!("No test failed when {it}.")))
                }
            }
        }
        Ok(testimony)
    }

    /// Finds out whether the tests are to blame when no mutant has died in the first round.
    fn look_closer(
        &self,
        attempt: &mut Attempt,
        suite: &mut Suite,
        targets: &mut [Target],
        testimony: &mut Testimony,
    ) -> stop::Result<()> {
        for target in targets.iter_mut().filter(|target| !target.survivors.is_empty()) {
            target.is_unloaded =
                suite.loads(attempt, std::slice::from_ref(&target.file.delta.path))? == Some(false);
        }
        let loaded: Vec<usize> = (0..targets.len())
            .filter(|at| !targets[*at].is_unloaded && !targets[*at].survivors.is_empty())
            .collect();
        for at in loaded.iter().cycle().take(MORE_MUTANTS) {
            match try_next(attempt, suite, &mut targets[*at])? {
                Fate::Died => testimony.shown = Shown::Noticed,
                Fate::OutOfTime => testimony.shown = Shown::OutOfTime,
                Fate::Survived | Fate::Unknown => continue,
            }
            return Ok(());
        }

        let others = targets.iter().filter(|target| !target.is_unloaded);
        let others: Vec<RepoPath> = others.map(|target| target.file.delta.path.clone()).collect();
        if loaded.is_empty() && !others.is_empty() {
            // The tests may use code that has no mutant, and then only the old source can show that they notice it.
            match self.on_old_source(attempt, suite)? {
                SuiteOutcome::Failed { now, .. } => {
                    let is_new = now.summary.failed.iter().any(|test| self.added.include(test));
                    let is_red = now.summary.has_failed_assertion && (is_new || !self.added.exist);
                    testimony.shown = if is_red { Shown::Noticed } else { Shown::Nothing };
                    return Ok(());
                }
                SuiteOutcome::Passed { .. } => {
                    testimony.doubts.push("The tests pass on the old source too.".to_owned());
                    if self.set_up_does_the_work(attempt, suite)? {
                        testimony
                            .doubts
                            .push("They fail an assertion without your changes to their set-up.".to_owned());
                        testimony.shown = Shown::NotNoticed;
                        return Ok(());
                    }
                }
                SuiteOutcome::OutOfTime | SuiteOutcome::OutOfMemory => return Ok(()),
            }
            if suite.loads(attempt, &others)? != Some(false) {
                return Ok(());
            }
            targets.iter_mut().for_each(|target| target.is_unloaded = true);
        }

        suite.narrow(Vec::new());
        match self.why_tests_may_not_run(attempt, suite)? {
            Some(why) => testimony.doubts.push(why.to_owned()),
            None if testimony.untried.is_empty() || others.is_empty() => testimony.shown = Shown::NotNoticed,
            None => {}
        }
        Ok(())
    }

    fn why_tests_may_not_run(
        &self,
        attempt: &mut Attempt,
        suite: &mut Suite,
    ) -> stop::Result<Option<&'static str>> {
        // Go says nothing of the tests that it skips.
        let is_silent =
            self.added.may_be_skipped && self.added.files.iter().any(|file| file.ends_with(".go"));
        if suite.skips_more(attempt) || is_silent {
            return Ok(Some("Tests of the story are skipped on this machine."));
        }
        let AddedTests { files, inline_files, .. } = self.added;
        let files =
            self.texts.iter().filter(|it| files.contains(&it.path) || inline_files.contains(&it.path));
        let files: Vec<RepoPath> = files.map(|file| file.delta.path.clone()).collect();
        let is_run = files.is_empty() || suite.loads(attempt, &files)? == Some(true);
        Ok((!is_run).then_some("No check runs the story's tests."))
    }
}

/// Tries one mutant in each file, and gives how many files were tried. One mutant that dies is enough if a reviewer
/// will look at the other files.
fn first_round(
    attempt: &mut Attempt,
    suite: &mut Suite,
    targets: &mut [Target],
    shown: &mut Shown,
) -> stop::Result<usize> {
    for (target, tried) in targets.iter_mut().take(MOST_FILES).zip(1..) {
        match try_next(attempt, suite, target)? {
            Fate::Died => *shown = Shown::Noticed,
            Fate::OutOfTime if *shown == Shown::Nothing => *shown = Shown::OutOfTime,
            Fate::Survived | Fate::Unknown | Fate::OutOfTime => {}
        }
        if *shown == Shown::OutOfTime || *shown == Shown::Noticed && attempt.input.rules.has_reviewer {
            return Ok(tried);
        }
    }
    Ok(targets.len().min(MOST_FILES))
}

fn try_next(attempt: &mut Attempt, suite: &mut Suite, target: &mut Target) -> stop::Result<Fate> {
    for mutant in target.mutants.by_ref().take(MOST_TRIES) {
        let wrong =
            attempt.cx.tree.as_copy().and_then(|copy| copy.with_text(target.file.delta, &mutant.file()));
        let Some(wrong) = wrong else { break };
        attempt.doing(format!("mutant: {mutant}"));
        return Ok(match suite.run_with(attempt, &[wrong], CheckPhase::Mutant)? {
            SuiteOutcome::Failed { now, before } if now.failed_to_build(&before) => continue,
            SuiteOutcome::Failed { .. } => Fate::Died,
            SuiteOutcome::Passed { .. } => {
                target.survivors.push(mutant.to_string());
                Fate::Survived
            }
            SuiteOutcome::OutOfMemory => Fate::Unknown,
            SuiteOutcome::OutOfTime => Fate::OutOfTime,
        });
    }
    Ok(Fate::Unknown)
}
