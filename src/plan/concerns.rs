//! Turning the reviewer's concerns into stories, with no agent. Pure.

use crate::backlog::convert::{Draft, DraftStory};
use crate::base::text;
use crate::report::view::{Overview, StoryView, as_mended};

/// One story for each story that has concerns.
pub fn as_stories(overview: &Overview) -> Draft {
    let concerned =
        overview.stories.iter().filter(|view| view.is_proven() && !view.record.concerns.is_empty());
    Draft::of(concerned.map(follow_up).collect())
}

fn follow_up(StoryView { story, record, .. }: &StoryView) -> DraftStory {
    DraftStory {
        id: format!("after {}", story.id),
        title: format!("Mend what the review of {} found", story.id),
        description: format!(
            "{}, “{}”, has passed, but its reviewer had concerns. Mend each, with a test. If one is unfounded, add a test \
             that shows it.",
            story.id,
            text::one_line(&story.title, 200)
        ),
        acceptance_criteria: record.concerns.iter().map(|concern| as_mended(&story.id, concern)).collect(),
        blocked_by: vec![story.id.to_string()],
        // The reviewer of an issue's story may have repeated a stranger's words.
        source: story.origin_of_part(),
        ..DraftStory::default()
    }
}
