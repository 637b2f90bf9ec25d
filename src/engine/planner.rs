//! From a request to a plan: its kind, its size, its phases and its prompt.
//!
//! The phases are a backlog like any other, kept in the plan's handoff file.

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::prompts::Prompts;
use super::{Options, Source, consult, hook, preview};
use crate::backlog::{self, Backlog, Format, Phase};
use crate::base::{files, text};
use crate::report::Reporter;
use crate::verify::gate::Gate;
use crate::verify::toolchain;

const PLAN_SCHEMA: &str = include_str!("../../schemas/plan.schema.json");
const MOST_PHASES: usize = 20;
const IN_BROWSER: &str = "Verify in browser";

/// The words that tell each kind. English ones match whole words, and a final `*` any ending.
const KIND_WORDS: &[(Kind, &[&str])] = &[
    (
        Kind::Feature,
        &[
            "add",
            "adds",
            "adding",
            "implement",
            "implementing",
            "create",
            "build",
            "introduce",
            "new feature",
        ],
    ),
    (Kind::Feature, &["기능 추가", "새 기능", "구현", "만들어", "추가"]),
    (Kind::Bugfix, &["fix", "fixes", "fixing", "bug*", "error", "errors", "crash*", "broken", "repair"]),
    (Kind::Bugfix, &["버그", "수정", "고쳐", "에러", "오류"]),
    (Kind::Refactor, &["refactor*", "clean up", "cleanup", "restructur*", "tidy", "simplify"]),
    (Kind::Refactor, &["리팩토링", "리팩터링", "정리", "구조 변경"]),
    (Kind::Optimize, &["optimi*", "performance", "faster", "speed up"]),
    (Kind::Optimize, &["최적화", "성능", "빠르게"]),
];
const UI_WORDS: &[&str] = &[
    "ui",
    "ux",
    "css",
    "style",
    "styles",
    "styling",
    "layout*",
    "button*",
    "page",
    "pages",
    "screen*",
    "modal*",
    "theme*",
    "dark mode",
    "responsive",
    "color*",
    "colour*",
    "font*",
    "icon*",
    "navbar",
    "sidebar",
    "animation*",
    "frontend",
    "화면",
    "스타일",
    "레이아웃",
    "버튼",
    "디자인",
    "다크모드",
    "다크 모드",
    "페이지",
    "모달",
    "테마",
    "색상",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Feature,
    Bugfix,
    Refactor,
    Optimize,
}

impl Kind {
    /// Of several kinds, the main verb's: the first word in English, and the last in Korean.
    pub fn of(request: &str) -> Option<Self> {
        let request = request.to_lowercase();
        let mut found = Vec::new();
        for (kind, words) in KIND_WORDS {
            found.extend(
                words.iter().filter_map(|word| Some((position(&request, word)?, word.is_ascii(), *kind))),
            );
        }
        found.sort_by_key(|(position, ..)| *position);
        let (&(start, _, first), &(_, is_english, last)) = (found.first()?, found.last()?);
        if !is_english {
            return Some(last);
        }
        let leads = ["", "please", "can you", "could you", "let's"].contains(&request[..start].trim());
        (leads || found.iter().all(|(.., kind)| *kind == first)).then_some(first)
    }

    pub fn promise(self) -> String {
        format!("{self:?}_DONE").to_uppercase()
    }
}

fn position(text: &str, word: &str) -> Option<usize> {
    let stem = word.trim_end_matches('*');
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let stands_alone = |at: &usize| {
        !text[..*at].ends_with(is_letter) && (stem != word || !text[at + stem.len()..].starts_with(is_letter))
    };
    let mut places = text.match_indices(stem).map(|(at, _)| at);
    if word.is_ascii() { places.find(stands_alone) } else { places.last() }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    Small,
    Medium,
    Large,
}

#[derive(Deserialize)]
struct Study {
    size: Size,
    #[serde(default)]
    touches_ui: bool,
    phases: Vec<StudiedPhase>,
}

#[derive(Deserialize)]
struct StudiedPhase {
    title: String,
    #[serde(default)]
    commit_message: String,
    #[serde(default)]
    criteria: Vec<String>,
}

pub struct Planned {
    request: String,
    pub kind: Kind,
    size: Option<Size>,
    pub slug: String,
    /// From `--max-iterations` or the config, which beat the size.
    limit: Option<u32>,
    touches_ui: bool,
    phases: Vec<Phase>,
    /// Whether the phases come from a handoff file that an earlier run left.
    is_resumed: bool,
    pub checks: Vec<String>,
}

impl Planned {
    pub fn new(
        options: &Options,
        request: &str,
        kind: Kind,
        size: Option<Size>,
        slug: Option<&str>,
    ) -> Result<Self> {
        let named = text::slug(slug.unwrap_or(request));
        if request.trim().is_empty() || named.is_empty() {
            bail!("the plan needs a request in words, and a --slug of letters or digits if you give one");
        }
        let (gates, lower) = (preview::gates(options), request.to_lowercase());
        let mut checks = options.checks.clone();
        checks.extend(
            [Gate::Typecheck, Gate::Lint, Gate::Test].iter().filter_map(|gate| gates.get(gate)).cloned(),
        );
        let mut planned = Self {
            request: request.to_owned(),
            slug: named,
            limit: options.max_iterations,
            touches_ui: UI_WORDS.iter().any(|word| position(&lower, word).is_some()),
            phases: Vec::new(),
            is_resumed: false,
            kind,
            size,
            checks,
        };
        let handoff = options.project.dir.join(planned.handoff());
        if handoff.exists() {
            let phase = |story: backlog::Story| Phase {
                criteria: story.criteria.into_iter().map(|criterion| criterion.text).collect(),
                commit_message: story.commit_message.unwrap_or_default(),
                title: story.title,
            };
            planned.phases =
                Backlog::load(Format::Handoff, &handoff)?.stories.into_iter().map(phase).collect();
            planned.touches_ui |=
                planned.phases.iter().any(|phase| phase.criteria.iter().any(|text| text == IN_BROWSER));
            planned.is_resumed = true;
        }
        Ok(planned)
    }

    pub fn size(&self) -> Size {
        self.size.unwrap_or(Size::Medium)
    }

    pub fn max_iterations(&self) -> u32 {
        self.limit.unwrap_or(match self.size() {
            Size::Small => 10,
            Size::Medium => 30,
            Size::Large => 50,
        })
    }

    pub fn handoff(&self) -> String {
        hook::handoff_file(&self.slug)
    }

    /// Has an agent read the code and name the phases, unless an earlier run did.
    pub fn study(&mut self, options: &Options, reporter: impl Reporter) -> Result<()> {
        if !options.project.in_git {
            bail!("a plan commits each phase, so it needs a git repository; run `git init`");
        }
        if self.is_resumed {
            return Ok(());
        }
        let context = json!({ "request": self.request, "kind": self.kind, "stack": toolchain::stack(&options.project.dir), "checks": self.checks });
        let study: Study = consult(options, "study.md", &context, PLAN_SCHEMA, reporter)?;
        if study.phases.is_empty() || study.phases.len() > MOST_PHASES {
            bail!(
                "the agent named {} phases, and a plan has 1 to {MOST_PHASES}; reword or split the request",
                study.phases.len()
            );
        }
        self.size = self.size.or(Some(study.size));
        self.touches_ui |= study.touches_ui;
        for StudiedPhase { title, commit_message, mut criteria } in study.phases {
            if criteria.is_empty() {
                criteria.push(title.clone());
            }
            criteria.extend(self.touches_ui.then(|| IN_BROWSER.to_owned()));
            let commit_message =
                if commit_message.trim().is_empty() { title.clone() } else { commit_message };
            self.phases.push(Phase { title, commit_message, criteria });
        }
        Ok(())
    }

    /// `in_hook` words it for one long conversation, as opposed to a fresh call for each phase.
    pub fn prompt(&self, options: &Options, in_hook: bool) -> Result<String> {
        let phase = |phase: &Phase| json!({ "title": phase.title, "commit_message": phase.commit_message, "criteria": phase.criteria });
        let context = json!({
            "title": self.title(),
            "request": self.request,
            "kind": self.kind,
            "stack": toolchain::stack(&options.project.dir),
            "checks": self.checks,
            "handoff": self.handoff(),
            "phases": self.phases.iter().map(phase).collect::<Vec<_>>(),
            "promise": self.kind.promise(),
            "touches_ui": self.touches_ui,
            "in_hook": in_hook,
        });
        Prompts::load(options)?.render("plan.md", &context)
    }

    fn title(&self) -> String {
        format!("{:?}: {}", self.kind, text::one_line(&self.request, 80))
    }

    pub fn summary(&self) -> String {
        let kind_and_size =
            format!("Type        {:?}\nSize        {:?}", self.kind, self.size()).to_lowercase();
        let resumed = if self.is_resumed { " (there already, so the plan carries on)" } else { "" };
        format!(
            "{kind_and_size}\niterations  {}\npromise     {}\nhandoff     {}{resumed}\n",
            self.max_iterations(),
            self.kind.promise(),
            self.handoff()
        )
    }

    pub fn write_handoff(&self, options: &Options) -> Result<std::path::PathBuf> {
        let path = options.project.dir.join(self.handoff());
        if !self.is_resumed {
            files::replace(&path, backlog::new_handoff(&self.title(), &self.phases).as_bytes())?;
        }
        Ok(files::resolved(&path))
    }

    /// Makes the phases the run's backlog.
    pub fn adopt(&self, options: &mut Options, prompt: String) -> Result<()> {
        options.source = Source::File(Format::Handoff, self.write_handoff(options)?);
        options.instructions = prompt;
        options.checks = self.checks.clone();
        options.max_iterations = Some(self.max_iterations());
        options.commit = true;
        Ok(())
    }

    /// Runs the plan in a conversation, under the Stop hook.
    pub fn start_in_hook(&self, mut options: Options, session: String) -> Result<hook::Started> {
        options.project.refuse_unknown_committer()?;
        let prompt = self.prompt(&options, true)?;
        self.adopt(&mut options, prompt)?;
        options.browser = options.browser.filter(|_| self.touches_ui);
        let (promise, slug) = (Some(self.kind.promise()), Some(self.slug.clone()));
        hook::start(&options, hook::Task { session, promise, slug, is_plan: true })
    }
}

#[test]
fn the_main_verb_tells_the_kind() {
    let cases = [
        ("Add an error page", Some(Kind::Feature)),
        ("Please fix the bug when adding items", Some(Kind::Bugfix)),
        ("Make search faster", Some(Kind::Optimize)),
        ("에러 페이지 만들어줘", Some(Kind::Feature)),
        ("추가 버튼 버그 고쳐줘", Some(Kind::Bugfix)),
        ("The prefix of the address", None),
        ("Checkout: performance and errors", None),
    ];
    for (request, kind) in cases {
        assert_eq!(Kind::of(request), kind, "{request}");
    }
}
