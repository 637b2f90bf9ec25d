//! The report's dependency graph.

use serde_json::json;

use crate::world::*;

/// The report's section with the graph, for a backlog in which each story waits for the one with half its number.
fn section(count: usize) -> String {
    let story = |number: usize| {
        let blockers = Vec::from_iter((number > 1).then(|| format!("US-{:03}", number / 2)));
        story(number, json!({ "title": format!("Step {number}"), "blockedBy": blockers }))
    };
    let project = Project::new(&Vec::from_iter((1..=count).map(story)), &[]);
    let page = project.cli(&["report", "--output", "-"]).exits(0).out;
    page.split("<section>").find(|section| section.contains(r#"id="graph""#)).unwrap().to_owned()
}

#[test]
fn every_story_has_a_label_and_a_link_until_there_are_too_many() {
    let graph = section(500);
    for number in 1..=500 {
        let link = format!(r##"href="#story-{}""##, number - 1);
        assert_has(&graph, &[&link, &format!(">US-{number:03}</text>"), &format!(">Step {number}</text>")]);
    }
    assert_has(&graph, &["○ ready</text>", "… blocked</text>", "after US-100</text>"]);

    let graph = section(2001);
    assert_has(&graph, &["The graph is left out, because 2001 stories are too many to draw."]);
    assert_lacks(&graph, &["<svg"]);
}
