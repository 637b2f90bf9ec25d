//! Showing stories before they are added.

use super::say;
use crate::backlog::Story;
use crate::base::text;

/// Prints new stories, with every command that they would run, and what their agent assumed.
pub fn show(stories: &[Story], assumptions: &[String]) {
    for story in stories {
        let person = if story.human { " (for a person)" } else { "" };
        let mut lines = vec![format!("\n{} - {}{person}", story.id, text::one_line(&story.title, 200))];
        if !story.blocked_by.is_empty() {
            lines.push(format!("  after {}", text::listed(&story.blocked_by, 20)));
        }
        lines.extend(story.criteria.iter().map(|it| format!("  - {}", text::one_line(&it.text, 1000))));
        lines.extend(story.verify.iter().map(|command| format!("  $ {command}")));
        say(&lines.join("\n"));
    }
    if !assumptions.is_empty() {
        say("\nThe agent assumed:");
        assumptions.iter().for_each(|it| say(&format!("  - {}", text::one_line(it, 1000))));
    }
    say("");
}
