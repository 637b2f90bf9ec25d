//! Having an agent draft stories: from a document, from an idea, for a PRD that exists, or from one of its stories.

use serde::Serialize;
use serde_json::{Value, json};

use crate::attempt::Consultation;
use crate::backlog::convert::Draft;
use crate::backlog::{Backlog, CONVERT_SCHEMA, Story};
use crate::base::text;
use crate::engine::briefing::{self, Known};
use crate::engine::{consult, preview, split};
use crate::journal::Journal;
use crate::report::Reporter;
use crate::settings::Options;
use crate::verify::toolchain;
use crate::{progress, stop};

/// How many of a PRD's latest stories the agent is told of. It can read the file for the rest.
const MOST_LISTED: usize = 300;

#[derive(Serialize)]
pub struct Answered {
    pub question: String,
    /// Empty if the person has left it to the agent.
    pub answer: String,
}

pub fn from_document(options: &Options, markdown: &str, reporter: impl Reporter) -> stop::Result<Draft> {
    let mut draft = draft(options, "convert.md", &json!({ "markdown": markdown }), markdown, reporter)?;
    draft.has_authors_ids = true;
    Ok(draft)
}

/// If it `may_ask`, the draft may have questions in place of stories.
pub fn from_idea(
    options: &Options,
    idea: &str,
    may_ask: bool,
    answers: &[Answered],
    reporter: impl Reporter,
) -> stop::Result<Draft> {
    let context = json!({
        "request": idea,
        "may_ask": may_ask,
        "answers": answers,
        "stack": toolchain::stack(&options.project.dir),
        "notes": progress::carried_over(&options.progress).trim_end_matches("\n---\n"),
    });
    let persons_words = answers.iter().fold(idea.to_owned(), |all, pair| format!("{all}\n{}", pair.answer));
    draft(options, "idea.md", &context, &persons_words, reporter)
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
    draft(options, "add.md", &context, request, reporter)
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
    consult(options, reporter, |cx| {
        Ok(split::ask_for_parts(&input, cx)?.map(|draft| split::fitted(draft, &input, cx)))
    })
}

fn draft(
    options: &Options,
    template: &str,
    context: &Value,
    persons_words: &str,
    reporter: impl Reporter,
) -> stop::Result<Draft> {
    let prompt = options.templates()?.render(template, context)?;
    let consultation = Consultation { subject: "plan".to_owned(), prompt, schema: CONVERT_SCHEMA };
    let is_usable =
        |draft: &Draft| draft.has_stories() || (context["may_ask"] == true && !draft.questions.is_empty());
    let draft = consult(options, reporter, |cx| consultation.ask(cx, is_usable))?;
    Ok(draft.quoting(persons_words).for_project(&options.project.dir, persons_words))
}
