//! What is kept of a story's pass, so that later work can be held to it.

use serde::{Deserialize, Serialize};

use super::{Baseline, LeftFailing, declarations};
use crate::backlog::BrowserStep;
use crate::base::text;
use crate::git::{Checkout, RepoPath};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The criteria that the reviewer has found true.
    pub reviewed: Vec<Reviewed>,
    /// The criteria that nothing could settle, although there was a reviewer.
    pub unchecked: Vec<String>,
    /// The steps that the browser played, if the story's pages were opened.
    pub browser: Option<Vec<BrowserStep>>,
    pub left_failing: Vec<LeftFailing>,
    /// How the gates stood when the story passed.
    pub gates: Baseline,
}

/// A criterion that the reviewer has found true, and what keeps it so.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reviewed {
    pub criterion: String,
    /// The reviewer's words.
    pub words: String,
    pub files: Vec<RepoPath>,
    pub test: Option<GuardingTest>,
    /// A digest of the test's code if there is a test, and otherwise of the content of the files.
    digest: String,
}

/// A test that would fail were a criterion untrue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardingTest {
    pub file: RepoPath,
    pub name: String,
}

impl Evidence {
    pub fn of(&self, criterion: &str) -> Option<&Reviewed> {
        self.reviewed.iter().find(|it| it.criterion == criterion)
    }

    /// Takes what a later look at some of the story's criteria has found.
    pub fn update(&mut self, later: Self) {
        let is_judged = |text: &String| later.of(text).is_some() || later.unchecked.contains(text);
        self.reviewed.retain(|it| !is_judged(&it.criterion));
        self.unchecked.retain(|text| !is_judged(text));
        self.reviewed.extend(later.reviewed);
        self.unchecked.extend(later.unchecked);
        self.browser = later.browser.or(self.browser.take());
        self.gates.update(later.gates);
    }
}

impl Reviewed {
    pub fn new(
        criterion: &str,
        words: &str,
        files: Vec<RepoPath>,
        test: Option<GuardingTest>,
        now: &Checkout,
    ) -> Self {
        let (criterion, words) = (criterion.to_owned(), text::safe(words));
        let reviewed = Self { criterion, words, files, test, digest: String::new() };
        Self { digest: reviewed.digest_in(now), ..reviewed }
    }

    /// This review under another text, for a criterion that the reviewer was given in other words.
    pub fn of(self, criterion: String) -> Self {
        Self { criterion, ..self }
    }

    /// Whether the test or the files that the review rests on have changed, so that it must be done again.
    pub fn is_stale(&self, now: &Checkout) -> bool {
        self.digest != self.digest_in(now)
    }

    fn digest_in(&self, now: &Checkout) -> String {
        let id = |path: &RepoPath| Some(now.objects.file(&now.last_snapshot().tree, path).ok()??.id);
        text::digest(match &self.test {
            Some(test) => test.code(now).unwrap_or_default(),
            None => format!("{:?}", self.files.iter().map(id).collect::<Vec<_>>()),
        })
    }
}

impl GuardingTest {
    fn code(&self, now: &Checkout) -> Option<String> {
        let text = now.text_at(&self.file)?;
        // A word outside the test's own lines may skip its whole group.
        let may_skip = declarations::speaks_of_skipping(&text);
        Some(format!("{} {may_skip}", declarations::find(&text, &self.name)?.1))
    }

    /// Whether a runner means this test by that name.
    pub fn is_called(&self, name: &str) -> bool {
        declarations::is_named(name, &self.name)
    }
}

impl std::fmt::Display for GuardingTest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "`{}` in {}", text::one_line(&self.name, 200), self.file)
    }
}
