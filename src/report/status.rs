//! The output of `status`, as a table for people and as JSON.

use chrono::Local;
use console::style;
use serde_json::{Value, json};

use super::history::{RunHistory, SignOff};
use super::view::{Overview, State, StoryView};
use crate::base::text;
use crate::journal::Pace;
use crate::verify::proof::Proof;

pub fn json(overview: &Overview, history: &RunHistory) -> Value {
    json!({
        "backlog": overview.backlog,
        "next": overview.next,
        "running": overview.running,
        "stories": overview.stories.iter().map(|view| story_json(view, history)).collect::<Vec<_>>(),
        "steering": overview.steering,
        "warnings": overview.notices,
        "tokens": history.spent.tokens,
        "cached_tokens": history.spent.cached_tokens,
        "output_tokens": history.spent.output_tokens,
        "cost_usd": history.spent.cost_usd,
    })
}

pub fn story_json(view: &StoryView, history: &RunHistory) -> Value {
    let StoryView { story, state, why, record, .. } = view;
    let reviewed = record.evidence.reviewed.iter().filter(|_| view.is_proven());
    let SignOff { unchecked, concerns, assumptions } = history.sign_off(view);
    json!({
        "id": story.id,
        "state": state,
        "title": story.title,
        "blocked_by": story.blocked_by,
        "why": why,
        "proof": view.proof(),
        "reviewed": reviewed.map(|it| json!({ "criterion": it.criterion, "files": it.files, "test": it.test })).collect::<Vec<_>>(),
        "approved": view.is_approved(),
        "unchecked": unchecked,
        "concerns": concerns,
        "assumptions": assumptions,
    })
}

pub fn table(overview: &Overview, history: &RunHistory) -> String {
    let in_state = |state| overview.stories.iter().filter(move |view| view.state == state);
    let activity = match (&history.latest_run.outage, overview.running) {
        (Some((reason, until)), true) if history.is_latest => {
            format!("A run is waiting until {}: {reason}.", until.format("%a %H:%M"))
        }
        (_, true) if !history.is_latest => "A run is live, on other work.".to_owned(),
        (_, true) if history.latest_run.pace == Pace::Paused => {
            "A run is paused, until `ralph-flow resume`.".to_owned()
        }
        (_, true) if history.latest_run.waiting_for_person.is_some() => {
            "A run is waiting for you.".to_owned()
        }
        (_, true) => {
            let pausing = if history.latest_run.pace == Pace::Pausing {
                ", and will pause when its work in hand ends"
            } else {
                ""
            };
            let doing = overview.doing.of_run().map(|doing| format!(" Now: {}", text::one_line(doing, 200)));
            format!("A run is live{pausing}.{}", doing.unwrap_or_default())
        }
        (_, false) => "No run is live.".to_owned(),
    };
    let done = in_state(State::Passed).count();
    let all = text::counted(overview.stories.len(), "story");
    let mut lines = vec![format!(
        "{}: {done} of {all} done. {activity}\n",
        style(text::one_line(&overview.backlog, 200)).bold()
    )];

    let ids: Vec<String> = overview.stories.iter().map(|view| text::one_line(&view.story.id, 40)).collect();
    let width = ids.iter().map(|id| id.chars().count()).max().unwrap_or(0);
    let state_width = overview.stories.iter().map(|view| label(view).len()).fold(7, usize::max);
    for (view, id) in overview.stories.iter().zip(&ids) {
        let state = style(format!("{:state_width$}", label(view)));
        let state = match view.state {
            State::Passed => state.green(),
            State::Running => state.cyan().bold(),
            State::Human | State::Parked => state.yellow(),
            State::Blocked | State::Skipped => state.dim(),
            State::Ready => state,
        };
        let detail = detail(view, overview, history)
            .map(|detail| style(format!("  ← {}", text::one_line(&detail, 200))).dim().to_string());
        lines.push(format!(
            "  {state}  {id:width$}  {}{}",
            text::one_line(&view.story.title, 60),
            detail.unwrap_or_default()
        ));
    }

    lines.push(String::new());
    let needy = || overview.stories.iter().filter(|view| view.needs_person());
    let for_people: Vec<&str> = needy().filter(|view| !view.story.done).map(|view| &*view.story.id).collect();
    if !for_people.is_empty() {
        lines.push(format!("For a person: {}", text::one_line(&text::listed(&for_people, 20), 1000)));
    }
    let to_read: Vec<&str> = needy().filter(|view| view.story.done).map(|view| &*view.story.id).collect();
    if !to_read.is_empty() {
        let ids = text::one_line(&text::listed(&to_read, 20), 1000);
        lines.push(format!("To sign off: {ids} (`status ID` shows what, and `approve ID` signs it off)"));
    }
    lines.extend(overview.notices.iter().cloned());
    lines.extend(overview.steering.iter().map(|note| format!("Steering: {}", text::one_line(note, 300))));
    if history.spent.tokens > 0 {
        lines.push(format!("Tokens so far: {}", history.spent));
    }
    lines.extend(
        history.latest_run.forecast.filter(|_| overview.running).map(|forecast| format!("{forecast}.")),
    );
    let none = if in_state(State::Running).next().is_some() {
        "nothing else can start yet"
    } else {
        "nothing can run"
    };
    lines.push(format!("Next: {}", overview.next.as_ref().map_or(none.into(), |id| text::one_line(id, 100))));
    lines.join("\n")
}

fn label(view: &StoryView) -> &'static str {
    if view.is_approved() { "approved" } else { view.state.name() }
}

fn detail(view: &StoryView, overview: &Overview, history: &RunHistory) -> Option<String> {
    if view.state == State::Running {
        let latest = history.attempts_at(view).pop().filter(|it| it.finished.is_none());
        let Some(latest) = latest else { return Some("getting ready for an attempt".to_owned()) };
        let elapsed = text::duration((Local::now() - latest.started).to_std().unwrap_or_default());
        let doing = overview.doing.of_story(&view.story.id).map(|doing| format!(": {doing}"));
        return Some(format!("attempt {}, for {elapsed}{}", latest.number, doing.unwrap_or_default()));
    }
    let blockers = &view.story.blocked_by;
    let after = || (!blockers.is_empty()).then(|| format!("after {}", text::listed(blockers, 8)));
    let tested = || (view.proof() == Proof::Tested).then(|| "the tests notice this change".to_owned());
    let SignOff { unchecked, concerns, assumptions } = history.sign_off(view);
    let counts =
        [(unchecked.len(), "unchecked item"), (concerns.len(), "concern"), (assumptions.len(), "assumption")];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| text::counted(*count, noun))
        .collect();
    view.why.clone().or((!counts.is_empty()).then(|| counts.join(", "))).or_else(tested).or_else(after)
}
