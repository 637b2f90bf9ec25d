//! Having an agent draft stories: from a document, from an idea, for a PRD that exists, or from one of its stories.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use crate::agent::Sequel;
use crate::attempt::Consultation;
use crate::backlog::convert::Draft;
use crate::backlog::{Backlog, CONVERT_SCHEMA, Story};
use crate::base::{files, text};
use crate::engine::Consultant;
use crate::engine::commands::preview;
use crate::engine::jobs::split;
use crate::engine::story::briefing::{self, Known};
use crate::journal::Journal;
use crate::progress;
use crate::report::Reporter;
use crate::settings::Options;
use crate::stop;
use crate::toolchain;

/// How many of a PRD's latest stories the agent is told of. It can read the file for the rest.
const MOST_LISTED: usize = 300;

#[derive(Serialize)]
pub struct Answered {
    pub question: String,
    /// Empty if the person has left it to the agent.
    pub answer: String,
}

pub fn from_document(options: &Options, markdown: &str, reporter: impl Reporter) -> stop::Result<Draft> {
    let question = DraftRequest {
        template: "convert.md",
        context: json!({ "markdown": markdown }),
        persons_words: markdown,
        sequel: None,
    };
    let mut draft = question.ask(&Consultant::find(options)?, reporter)?.draft;
    draft.has_authors_ids = true;
    Ok(draft)
}

pub struct DraftedStories {
    pub draft: Draft,
    conversation: Option<String>,
}

/// Drafts stories from an idea. With `may_ask`, the draft may have questions in place of stories.
pub fn from_idea(
    agent: &Consultant,
    idea: &str,
    may_ask: bool,
    reporter: impl Reporter,
) -> stop::Result<DraftedStories> {
    let mut context = idea_context(agent.options, idea);
    context["may_ask"] = json!(may_ask);
    DraftRequest { template: "idea.md", context, persons_words: idea, sequel: None }.ask(agent, reporter)
}

/// Has the agent change its draft as far as the answers call for.
pub fn revised(
    agent: &Consultant,
    idea: &str,
    first: &DraftedStories,
    answers: &[Answered],
    reporter: impl Reporter,
) -> stop::Result<Draft> {
    let mut context = idea_context(agent.options, idea);
    context["answers"] = json!(answers);
    context["draft"] = json!(first.draft.has_stories().then(|| json!(first.draft).to_string()));
    let news = agent.options.templates()?.render("revise.md", &context)?;
    let sequel = first.conversation.as_deref().map(|conversation| Sequel { conversation, prompt: &news });
    let persons_words = &answers.iter().fold(idea.to_owned(), |all, pair| format!("{all}\n{}", pair.answer));
    Ok(DraftRequest { template: "idea.md", context, persons_words, sequel }.ask(agent, reporter)?.draft)
}

fn idea_context(options: &Options, idea: &str) -> Value {
    json!({
        "request": idea,
        "may_ask": false,
        "answers": [],
        "draft": null,
        "is_new": is_new_project(&options.project.dir),
        "stack": toolchain::stack(&options.project.dir),
        "notes": progress::carried_over(&options.progress).trim_end_matches("\n---\n"),
    })
}

/// Whether the folder has nothing yet but documents and settings.
pub fn is_new_project(folder: &Path) -> bool {
    const NOT_CODE: &str =
        ".* *.md *.pdf *.png *.jpg LICENSE* README* doc docs tasks prd.json ralph-flow.toml";
    let is_not_code = |path: &PathBuf| {
        toolchain::matches(NOT_CODE, &path.file_name().unwrap_or_default().to_string_lossy())
    };
    files::entries(folder).iter().all(is_not_code)
}

pub fn for_backlog(
    options: &Options,
    backlog: &Backlog,
    request: &str,
    reporter: impl Reporter,
) -> stop::Result<Draft> {
    let line = |story: &Story| {
        let state = story.skipped().unwrap_or(if story.done { "done" } else { "not done" });
        text::one_line(&format!("{} ({state}): {}", story.id, story.title), 200)
    };
    let latest = &backlog.stories[backlog.stories.len().saturating_sub(MOST_LISTED)..];
    let stories: Vec<String> = latest.iter().map(line).collect();
    let context =
        json!({ "request": request, "about": briefing::about(backlog), "documents": [], "stories": stories });
    let question = DraftRequest { template: "add.md", context, persons_words: request, sequel: None };
    Ok(question.ask(&Consultant::find(options)?, reporter)?.draft)
}

pub fn parts_of(
    options: &Options,
    backlog: &Backlog,
    story: &Story,
    reporter: impl Reporter,
) -> stop::Result<Draft> {
    let history = Journal::history(&options.project.journal())?;
    let known = Known { name: &options.backlog_name(), backlog, history: &history };
    let input = preview::input(options, &options.templates()?, known, story);
    Consultant::find(options)?.ask(reporter, |cx| {
        Ok(split::ask_for_parts(&input, cx)?.map(|draft| split::fitted(draft, &input, cx)))
    })
}

struct DraftRequest<'a> {
    template: &'a str,
    context: Value,
    /// What the person wrote. A command in the draft is run as it is only if these words spell it out.
    persons_words: &'a str,
    sequel: Option<Sequel<'a>>,
}

impl DraftRequest<'_> {
    fn ask(self, agent: &Consultant, reporter: impl Reporter) -> stop::Result<DraftedStories> {
        let Self { template, context, persons_words, sequel } = self;
        let prompt = agent.options.templates()?.render(template, &context)?;
        let consultation = Consultation { subject: "plan".to_owned(), prompt, schema: CONVERT_SCHEMA };
        let is_usable = |draft: &Draft| {
            draft.has_stories() || (context["may_ask"] == true && !draft.questions.is_empty())
        };
        let (draft, conversation) = agent.ask(reporter, |cx| consultation.converse(cx, sequel, is_usable))?;
        let draft = draft.quoting(persons_words).for_project(&agent.options.project.dir, persons_words);
        Ok(DraftedStories { draft, conversation })
    }
}
