//! Turning a PRD in Markdown or prose into `prd.json`.

mod markdown;

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::prd::{TYPECHECK, is_house_id, is_typecheck};
use crate::base::text;
pub use markdown::structured;

const BROWSER: &str = "Verify in browser";

/// A PRD before the house rules are applied. An agent's answer to `CONVERT_SCHEMA` is one.
#[derive(Debug, Default, Deserialize)]
pub struct Draft {
    project: String,
    description: String,
    stories: Vec<DraftStory>,
    /// The author gave the order, which then outranks the layers.
    #[serde(skip)]
    is_ordered: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DraftStory {
    id: String,
    title: String,
    description: String,
    acceptance_criteria: Vec<String>,
    layer: Layer,
    needs_human: bool,
    blocked_by: Vec<String>,
    notes: String,
    /// Only an author gives these; an agent's commands would run unread.
    #[serde(skip)]
    verify: Vec<String>,
    #[serde(skip)]
    priority: Option<f64>,
}

/// In the order that they are built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Layer {
    Schema,
    Migration,
    #[default]
    Backend,
    Ui,
    Aggregate,
    Other,
}

impl Draft {
    /// The text of a `prd.json` that keeps the house rules.
    pub fn to_prd(&self, fallback_name: &str) -> String {
        let project = first_given(&[&self.project, fallback_name, "Project"]);
        let description = first_given(&[&self.description, project]);
        let mut stories = self.stories.clone();
        if stories.is_empty() {
            stories.push(DraftStory {
                title: project.into(),
                description: description.into(),
                ..DraftStory::default()
            });
        }
        if !self.is_ordered {
            stories.sort_by_key(|story| story.layer);
        }
        let stories = linked(stories);
        let prd = json!({
            "project": project,
            "branchName": format!("ralph/{}", first_given(&[&text::slug(project), "feature"])),
            "description": description,
            "userStories": stories.iter().zip(1..).map(|(story, rank)| story.to_json(rank)).collect::<Value>(),
        });
        format!("{prd:#}\n")
    }
}

impl DraftStory {
    fn to_json(&self, priority: usize) -> Value {
        let given = self.acceptance_criteria.iter().map(|criterion| criterion.trim());
        let mut criteria: Vec<&str> = given.filter(|criterion| !criterion.is_empty()).collect();
        let title = first_given(&[&self.title, &self.id]);
        let description = first_given(&[&self.description, title]);
        // A typecheck alone would pass a story that does nothing.
        if criteria.iter().all(|criterion| is_typecheck(criterion)) {
            criteria.insert(0, description);
        }
        if !criteria.iter().any(|criterion| is_typecheck(criterion)) {
            criteria.push(TYPECHECK);
        }
        let is_visible = matches!(self.layer, Layer::Ui | Layer::Aggregate);
        if is_visible && !criteria.iter().any(|criterion| criterion.to_lowercase().contains("browser")) {
            criteria.push(BROWSER);
        }
        let mut story = json!({
            "id": self.id,
            "title": title,
            "description": description,
            "acceptanceCriteria": criteria,
            "priority": priority,
            "type": if self.needs_human { "HITL" } else { "AFK" },
            "blockedBy": self.blocked_by,
            "passes": false,
            "notes": self.notes.trim(),
        });
        if !self.verify.is_empty() {
            story["verify"] = json!(self.verify);
        }
        story
    }
}

fn first_given<'a>(texts: &[&'a str]) -> &'a str {
    texts.iter().map(|text| text.trim()).find(|text| !text.is_empty()).unwrap_or_default()
}

/// The stories with house ids, each after its blockers. A link that can't be kept becomes a note.
fn linked(stories: Vec<DraftStory>) -> Vec<DraftStory> {
    let names =
        stories.iter().enumerate().rev().map(|(index, story)| (story.id.trim().to_lowercase(), index));
    let names: HashMap<String, usize> = names.collect();
    let find = |name: &String| names.get(&name.trim().to_lowercase()).copied();
    let blockers: Vec<Vec<usize>> =
        stories.iter().map(|s| s.blocked_by.iter().filter_map(find).collect()).collect();
    let keeps_ids = names.len() == stories.len() && stories.iter().all(|story| is_house_id(&story.id));

    let mut placed: HashMap<usize, String> = HashMap::new();
    let mut result = Vec::new();
    for (index, number) in blockers_first(&blockers).into_iter().zip(1..) {
        let mut story = stories[index].clone();
        if !keeps_ids {
            story.id = format!("US-{number:03}");
        }
        let mut seen = HashSet::new();
        for name in std::mem::take(&mut story.blocked_by) {
            match find(&name).and_then(|blocker| placed.get(&blocker)) {
                Some(id) => story.blocked_by.extend(seen.insert(id).then(|| id.clone())),
                None => story.notes += &format!("\nAlso said to depend on: {name}"),
            }
        }
        placed.insert(index, story.id.clone());
        result.push(story);
    }
    result
}

/// Every index once: in order, but after its blockers as far as cycles allow.
fn blockers_first(blockers: &[Vec<usize>]) -> Vec<usize> {
    let roots: Vec<usize> = (0..blockers.len()).collect();
    let mut order = Vec::new();
    let mut seen = HashSet::new();
    let mut path = vec![(None, roots.iter())];
    while let Some((current, remaining)) = path.last_mut() {
        match remaining.find(|next| seen.insert(**next)) {
            Some(&next) => path.push((Some(next), blockers[next].iter())),
            None => {
                order.extend(*current);
                path.pop();
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::backlog::{Backlog, CONVERT_SCHEMA, Format, Story};

    /// Each story as `id title <blockers> criteria`, once the PRD has passed the house rules.
    fn outline(draft: &Draft) -> Vec<String> {
        let path = Path::new("prd.json");
        let backlog = Backlog::parse(Format::Prd, path, draft.to_prd("?").as_bytes()).unwrap();
        backlog.check_strict(path).unwrap();
        let shown = |Story { id, title, blocked_by, criteria, human, .. }: &Story| {
            let criteria: Vec<_> = criteria.iter().map(|c| c.text.replace(TYPECHECK, "T")).collect();
            let kind = if *human { "!" } else { "" };
            format!("{id}{kind} {title} <{}> {}", blocked_by.join(","), criteria.join("|"))
        };
        backlog.stories.iter().map(shown).collect()
    }

    #[test]
    fn structured_markdown_needs_no_agent() {
        let cases: &[(&str, &[&str])] = &[
            (
                "# PRD: Tags\n### US-004: Store\n**Acceptance Criteria:**\n- [ ] Typecheck passes\n- [ ] a\n  b\n\
                 ### US-007 - Show\n#### Why\nx\n#### Acceptance\n1. Cards list tags\n## Non-goals\n- [ ] no",
                &["US-004 Store <> T|a b", "US-007 Show <US-004> Cards list tags|T|Verify in browser"],
            ),
            (
                "## 3. Stories\n### 1. Use\nDepends on: #2, Legal\n- [ ] a\n### 2. Sign\n- **Type:** HITL\n- [ ] b",
                &["US-001! Sign <> b|T", "US-002 Use <US-001> a|T"],
            ),
            (
                "## S3 sync\nPriority: low\nDone when:\n- Type: text\n## Log\nPriority: P0\nDone when: b",
                &["US-001 Log <> b|T", "US-002 S3 sync <US-001> Type: text|T"],
            ),
            (
                "**Story 1:** A\r\n- [x] a\r\n**Story 2: B**\r\nwhy",
                &["US-001 A <> a|T", "US-002 B <US-001> why|T"],
            ),
        ];
        for (markdown, expected) in cases {
            assert_eq!(outline(&structured(markdown).unwrap()), *expected);
        }
    }

    #[test]
    fn prose_is_left_to_an_agent() {
        let fenced = "```\n### US-001: Example\n- [ ] a\n```";
        for prose in ["", "# Tags\nWe want tags.", "## Goal\nTags\n### Acceptance criteria\n- Fast", fenced] {
            assert!(structured(prose).is_none(), "{prose}");
        }
    }

    #[test]
    fn a_careless_answer_still_keeps_the_house_rules() {
        let story = |id, layer, blockers: &[&str]| {
            json!({"id": id, "title": id, "description": "", "acceptanceCriteria": [" "], "layer": layer,
                   "needsHuman": false, "blockedBy": blockers, "notes": ""})
        };
        let stories =
            [story("c", "ui", &["c", "x"]), story("b", "backend", &["a"]), story("a", "schema", &["b"])];
        let answer = json!({"project": "", "description": "", "stories": stories});
        assert!(jsonschema::is_valid(&serde_json::from_str(CONVERT_SCHEMA).unwrap(), &answer));
        let expected = ["US-001 b <> b|T", "US-002 a <US-001> a|T", "US-003 c <> c|T|Verify in browser"];
        assert_eq!(outline(&serde_json::from_value(answer).unwrap()), expected);
        assert_eq!(outline(&Draft::default()).len(), 1);
    }
}
