//! Splitting a story that is too big into smaller ones. The story keeps its criteria, and waits for those parts.

use anyhow::Result;

use crate::attempt::{self, AttemptInput, Consultation, Context, Progress};
use crate::backlog::convert::Draft;
use crate::backlog::{CONVERT_SCHEMA, Story};
use crate::base::text;
use crate::engine::records::Records;
use crate::journal::{Event, Step};
use crate::progress;
use crate::stop;

const MOST_PARTS: usize = 8;

/// Asks the agent to draft the story's parts. Returns `None` if it gives no usable answer.
pub fn ask_for_parts(input: &AttemptInput, cx: &mut Context) -> stop::Result<Option<Draft>> {
    let story = &input.story;
    cx.tools.tell(Progress::Doing("splitting the story".to_owned()));
    let prompt = attempt::split_prompt(input, MOST_PARTS)?;
    let consultation = Consultation { subject: story.id.to_string(), prompt, schema: CONVERT_SCHEMA };
    consultation.ask(cx, Draft::has_stories)
}

/// Fits the agent's draft to the project. A part's `verify` may hold only commands from the story's own `verify`, since
/// those run unvetted.
pub fn fitted(draft: Draft, input: &AttemptInput, cx: &Context) -> Draft {
    draft
        .quoting(&input.story.verify.join("\n"))
        .for_project(&cx.tree.project().dir, &input.briefing.project.description)
}

/// Adds the draft's stories to the PRD, as the parts of `parent` if there is one. Returns the added stories.
pub fn add_stories(records: &mut Records, draft: &Draft, parent: Option<&Story>) -> Result<Vec<Story>> {
    let (longer, added) = records.backlog().with_stories(draft, parent.map(|parent| &parent.key))?;
    records.files.trusted.replace(longer)?;
    records.serve_shelf();
    if let Some(parent) = parent {
        let names = added.iter().map(|part| records.name_of(part)).collect();
        records.step(Step::Split { story: records.name_of(parent), parts: names })?;
        let parts: Vec<_> = added.iter().map(|part| part.id.clone()).collect();
        records.add_progress(&progress::split(&parent.id, &text::listed(&parts, 30)))?;
        records.emit(Event::StorySplit { story: parent.id.clone(), parts });
    }
    records.list_stories();
    Ok(added)
}
