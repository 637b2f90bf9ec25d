//! `status`, for people and as JSON.

use chrono::Local;
use console::style;
use serde_json::{Value, json};

use super::closing;
use super::history::RunHistory;
use super::view::{Overview, State, StoryView};
use crate::base::text;
use crate::verify::proof::Proof;

pub fn json(overview: &Overview, history: &RunHistory) -> Value {
    let story = |view: &StoryView| {
        let StoryView { story, state, why, proof, .. } = view;
        json!({ "id": story.id, "state": state, "title": story.title, "blocked_by": story.blocked_by, "why": why, "proof": proof })
    };
    json!({
        "next": overview.next,
        "running": overview.running,
        "stories": overview.stories.iter().map(story).collect::<Vec<_>>(),
        "tokens": history.tokens,
        "cost_usd": history.cost_usd,
    })
}

pub fn table(overview: &Overview, history: &RunHistory) -> String {
    let in_state = |state| overview.stories.iter().filter(move |view| view.state == state);
    let activity = match (&history.waiting, overview.running) {
        (Some((reason, until)), true) => {
            format!("A run is waiting until {}: {reason}.", until.format("%a %H:%M"))
        }
        (_, true) => "A run is live.".to_owned(),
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
    for (view, id) in overview.stories.iter().zip(&ids) {
        let state = style(format!("{:7}", view.state.name()));
        let state = match view.state {
            State::Passed => state.green(),
            State::Running => state.cyan().bold(),
            State::Human | State::Parked => state.yellow(),
            State::Blocked => state.dim(),
            State::Ready => state,
        };
        let detail = detail(view, history)
            .map(|detail| style(format!("  ← {}", text::one_line(&detail, 200))).dim().to_string());
        lines.push(format!(
            "  {state}  {id:width$}  {}{}",
            text::one_line(&view.story.title, 60),
            detail.unwrap_or_default()
        ));
    }

    lines.push(String::new());
    let for_people: Vec<&str> =
        in_state(State::Human).chain(in_state(State::Parked)).map(|view| &*view.story.id).collect();
    if !for_people.is_empty() {
        lines.push(format!("For a person: {}", text::one_line(&text::listed(&for_people, 20), 1000)));
    }
    if history.tokens > 0 {
        lines.push(format!("Tokens so far: {}", closing::spending(history.tokens, history.cost_usd)));
    }
    lines.push(format!(
        "Next: {}",
        overview.next.as_ref().map_or("nothing can run".into(), |id| text::one_line(id, 100))
    ));
    lines.join("\n")
}

fn detail(view: &StoryView, history: &RunHistory) -> Option<String> {
    if view.state == State::Running {
        let attempts = history.attempts_at(&view.story);
        let elapsed = (Local::now() - attempts.last()?.started).to_std().unwrap_or_default();
        return Some(format!("attempt {}, for {}", attempts.len(), text::duration(elapsed)));
    }
    let after = || {
        Some(format!("after {}", text::listed(&view.story.blocked_by, 8)))
            .filter(|_| !view.story.blocked_by.is_empty())
    };
    let tested = || (view.proof == Proof::Tested).then(|| "the tests notice this change".to_owned());
    view.why.clone().or_else(tested).or_else(after)
}
