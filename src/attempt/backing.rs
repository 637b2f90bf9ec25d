//! Finding what keeps a criterion true after its review: a test that really runs, or else the files that it rests on.

use std::collections::HashMap;
use std::path::Path;

use super::Attempt;
use super::suite::Suite;
use crate::git::RepoPath;
use crate::stop;
use crate::toolchain::{self, file_name};
use crate::verify::proof::TestedLanguages;
use crate::verify::{self, Check, GuardingTest, ReviewAnswer, Reviewed, declarations};

const MOST_FILES: usize = 100;
/// Every story is asked to add to these files, so a change in them says nothing of a criterion.
const NOTES: &[&str] = &["AGENTS.md", "CLAUDE.md"];

pub struct Backer {
    suite: Suite,
    /// For each test file that has been tried, whether a check runs it.
    is_run: HashMap<RepoPath, bool>,
}

impl Backer {
    pub fn new(attempt: &Attempt) -> Self {
        Self { suite: Suite::of(attempt, "guard", Check::runs_tests), is_run: HashMap::new() }
    }

    /// Makes the evidence for a criterion that the reviewer has found true. `earlier` are the files that it rested on
    /// before, if it has been reviewed before.
    pub fn back(
        &mut self,
        attempt: &mut Attempt,
        criterion: &str,
        answer: &ReviewAnswer,
        earlier: &[RepoPath],
    ) -> stop::Result<Reviewed> {
        let test = match answer.test() {
            Some((file, name)) => self.real_test(attempt, file, name)?,
            None => None,
        };
        let mut files: Vec<RepoPath> = answer.files().filter_map(|path| find(attempt, path)).collect();
        if files.is_empty() {
            files.extend(attempt.cx.tree.ledger().change()?.into_iter().map(|delta| delta.path));
            let is_shared = |path: &RepoPath| {
                NOTES.contains(&file_name(path))
                    || toolchain::is_lock_file(path)
                    || toolchain::is_generated(path)
            };
            let has_others = !files.iter().all(is_shared);
            files.retain(|path| !(has_others && is_shared(path) || earlier.contains(path)));
            files.extend_from_slice(earlier);
            files.sort_by_key(|path| !verify::test_files::is_code(path));
        }
        files.truncate(MOST_FILES);
        Ok(Reviewed::new(criterion, &answer.evidence, files, test, attempt.cx.tree.ledger().checkout()))
    }

    /// The test, if the file declares it and a check has run it and seen it pass.
    fn real_test(
        &mut self,
        attempt: &mut Attempt,
        file: &str,
        mention: &str,
    ) -> stop::Result<Option<GuardingTest>> {
        let Some(file) = find(attempt, file) else { return Ok(None) };
        let text = attempt.cx.tree.ledger().checkout().text_at(&file).unwrap_or_default();
        let Some((name, code)) = declarations::find(&text, mention.trim()) else { return Ok(None) };
        let test = GuardingTest { file, name: name.to_owned() };

        let has_failed = self.suite.results().flat_map(|it| &it.summary.failed).any(|it| test.is_called(it));
        let skips_any = self.suite.results().any(|it| it.summary.skipped > 0);
        // Go says nothing of the tests that it skips.
        let may_be_skipped = skips_any
            && (self.suite.skips_more(attempt) || declarations::speaks_of_skipping(&text))
            || code.contains(".Skip");
        // unittest loads a file, and passes over the plain functions in it.
        let is_passed_over = code.starts_with("def ")
            && !code.contains("(self")
            && self.suite.identities.iter().all(|it| it.contains("unittest"));
        let may_run = !is_passed_over
            && !self.suite.is_empty()
            && TestedLanguages::may_run(&self.suite.identities, &test.file);
        Ok((may_run && !has_failed && !may_be_skipped && self.runs(attempt, &test)?).then_some(test))
    }

    /// Whether a check runs the test. Most runners print the test's name or its file. For any other, the file is
    /// garbled to see whether a check then fails.
    fn runs(&mut self, attempt: &mut Attempt, test: &GuardingTest) -> stop::Result<bool> {
        let path = attempt.cx.tree.project().path_from_folder(&test.file);
        let is_printed = |printed: &str| declarations::is_named(printed, &path) || test.is_called(printed);
        if self.suite.results().any(|result| is_printed(&result.printed)) {
            return Ok(true);
        }
        if !self.is_run.contains_key(&test.file) && attempt.cx.tree.as_copy().is_some() {
            let file = std::slice::from_ref(&test.file);
            let is_run = self.suite.then_rebuild(attempt, |suite, attempt| suite.loads(attempt, file))?;
            self.is_run.insert(test.file.clone(), is_run == Some(true));
        }
        Ok(self.is_run.get(&test.file) == Some(&true))
    }
}

/// The file that the reviewer means. The path may have a line number, and may start at the repository's root or at the
/// project's folder.
fn find(attempt: &Attempt, written: &str) -> Option<RepoPath> {
    let ledger = attempt.cx.tree.ledger();
    let (project, tree) = (ledger.project(), &ledger.snapshot().tree);
    let exists = |path: &RepoPath| {
        ledger.checkout().objects.file(tree, path).is_ok_and(|it| it.is_some_and(|it| it.is_file()))
    };
    [written, written.split(':').next()?]
        .into_iter()
        .flat_map(|path| [project.relative(Path::new(path)), project.path_from_root(path), Some(path.into())])
        .flatten()
        .find(exists)
}
