//! Turning a PRD in Markdown, or an agent's answer, into stories.

mod markdown;
mod platform;
mod shared;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Story;
use super::order::blockers_first;
use super::prd::{TYPECHECK, is_house_id, is_typecheck};
use crate::base::text;
pub use markdown::structured;

const BROWSER: &str = "Verify in browser";

/// Stories before the house rules of `validate --strict` are applied. An agent's answer to `CONVERT_SCHEMA` is read
/// into this type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Draft {
    project: String,
    description: String,
    ground_rules: Vec<String>,
    stories: Vec<DraftStory>,
    pub questions: Vec<String>,
    pub assumptions: Vec<String>,
    /// The commands that the author requires of every story.
    #[serde(skip)]
    pub verify: Vec<String>,
    /// The open boxes of the document that are in no story.
    #[serde(skip)]
    pub other_boxes: Vec<String>,
    /// Whether the author gave the stories' order. If not, they are sorted by layer.
    #[serde(skip)]
    is_ordered: bool,
    /// Whether the author wrote the ids. If so, those of the form `US-001` are kept.
    #[serde(skip)]
    pub has_authors_ids: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DraftStory {
    pub id: String,
    pub title: String,
    pub description: String,
    pub acceptance_criteria: Vec<String>,
    pub layer: Layer,
    pub needs_human: bool,
    pub blocked_by: Vec<String>,
    pub notes: String,
    pub verify: Vec<String>,
    #[serde(skip)]
    pub priority: Option<f64>,
    /// The criteria that the author requires of every story and that are not commands.
    #[serde(skip)]
    pub shared_criteria: Vec<String>,
    /// Whether the story is for a native app, and so gets no browser check.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_native: bool,
    #[serde(skip)]
    pub done: bool,
    /// The status, such as `cancelled`, that says why the story is not to be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// The layers of a project, in the order in which they are built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Scaffold,
    Schema,
    Migration,
    #[default]
    Backend,
    Ui,
    Aggregate,
    Other,
}

impl Draft {
    pub fn of(stories: Vec<DraftStory>) -> Self {
        Self { stories, ..Self::default() }
    }

    /// Makes every story wait for the one that creates the project, whatever the agent has said of them.
    pub fn after_scaffold(mut self) -> Self {
        let first = self.stories.iter().position(|story| story.layer == Layer::Scaffold).unwrap_or(0);
        let Some(scaffold) = self.stories.get(first).filter(|it| !it.needs_human).map(|it| it.id.clone())
        else {
            return self;
        };
        for (place, story) in self.stories.iter_mut().enumerate() {
            if place == first {
                story.blocked_by.clear();
            } else if story.blocked_by.is_empty() {
                story.blocked_by.push(scaffold.clone());
            }
        }
        self
    }

    pub fn has_stories(&self) -> bool {
        !self.stories.is_empty() && self.stories.iter().all(|story| !story.title.trim().is_empty())
    }

    /// Keeps an agent's `verify` commands only if the person's `source` text spells them out, since nobody reads them
    /// before they run. Any other command becomes a criterion, which is run only if it is known to do nothing but
    /// check.
    pub fn quoting(mut self, source: &str) -> Self {
        let lines = source.lines().map(|line| line.trim().trim_start_matches("$ "));
        let spans = source.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
        let spelt_out: HashSet<&str> = lines.chain(spans.map(str::trim)).collect();
        for story in &mut self.stories {
            // An agent may not skip a story, or say which issue it comes from.
            (story.skip, story.source) = (None, None);
            story.verify.retain(|command| !command.trim().is_empty());
            let own = story.verify.extract_if(.., |command| !spelt_out.contains(command.trim()));
            story.acceptance_criteria.extend(own.map(|command| format!("`{}` passes", command.trim())));
        }
        self
    }

    /// Asks for no browser check if the project, or the `text` that describes the work, is that of a native app.
    pub fn for_project(mut self, project: &Path, text: &str) -> Self {
        let is_native = platform::is_native(&format!("{text}\n{}", self.description), project);
        self.stories.iter_mut().for_each(|story| story.is_native = is_native);
        self
    }

    /// Starts the description with the path of the whole `document`, since a long description is cut short.
    pub fn citing(self, document: &str) -> Self {
        Self { description: format!("The whole PRD is in {document}.\n\n{}", self.description), ..self }
    }

    /// The text of a `prd.json` that keeps the house rules.
    pub fn to_prd(&self, fallback_name: &str) -> String {
        let project = first_not_blank(&[&self.project, fallback_name, "Project"]);
        let stories = self.linked(self.house_ids(), |_| None).into_iter().zip(1..);
        let mut prd = json!({
            "project": project,
            "branchName": branch_of(project),
            "description": first_not_blank(&[&self.description, project]),
        });
        if !self.ground_rules.is_empty() {
            prd["groundRules"] = json!(self.ground_rules);
        }
        if !self.verify.is_empty() {
            prd["verify"] = json!(self.verify);
        }
        let completed = |(mut story, rank): (DraftStory, usize)| {
            story.complete(true);
            story.into_json(rank)
        };
        prd["userStories"] = stories.map(completed).collect();
        format!("{prd:#}\n")
    }

    /// Gives each story an id like `US-001`. A story keeps its id if its author wrote one in that form.
    fn house_ids(&self) -> impl FnMut(&DraftStory) -> String {
        let given = self
            .stories
            .iter()
            .map(|story| story.id.clone())
            .filter(|id| self.has_authors_ids && is_house_id(id));
        let mut unused: HashSet<String> = given.collect();
        let numbers = unused.iter().filter_map(|id| id.strip_prefix("US-")?.parse::<u32>().ok());
        let mut highest = u64::from(numbers.max().unwrap_or(0));
        move |story| {
            unused.take(&story.id).unwrap_or_else(|| {
                highest += 1;
                format!("US-{highest:03}")
            })
        }
    }

    /// The ids in the author's document that the PRD can't keep, each with the one that it gets.
    pub fn changed_ids(&self) -> Vec<String> {
        let (mut house_id, mut changes) = (self.house_ids(), Vec::new());
        let new_id = |story: &DraftStory| {
            let (old, new) = (&story.id, house_id(story));
            let is_id =
                *old != story.title && old.contains(|c: char| c.is_ascii_digit()) && !old.starts_with("NEW-");
            if is_id && *old != new {
                changes.push(format!("{old} is {new}"));
            }
            new
        };
        self.linked(new_id, |_| None);
        changes
    }

    /// The stories with new ids, each after its blockers. `existing` finds a blocker that is outside the draft.
    /// A link that can't be kept becomes a note.
    pub(super) fn linked(
        &self,
        mut new_id: impl FnMut(&DraftStory) -> String,
        existing: impl Fn(&str) -> Option<String>,
    ) -> Vec<DraftStory> {
        let mut stories = self.stories.clone();
        if !self.is_ordered {
            stories.sort_by_key(|story| story.layer);
        }
        let names: HashMap<String, usize> =
            stories.iter().enumerate().rev().map(|(index, story)| (normalized(&story.id), index)).collect();
        let find = |name: &String| names.get(&normalized(name)).copied();
        let blockers: Vec<Vec<usize>> =
            stories.iter().map(|story| story.blocked_by.iter().filter_map(find).collect()).collect();

        let mut placed: HashMap<usize, String> = HashMap::new();
        let mut result = Vec::new();
        for index in blockers_first(&blockers) {
            let mut story = stories[index].clone();
            story.id = new_id(&story);
            for name in std::mem::take(&mut story.blocked_by) {
                match find(&name)
                    .and_then(|blocker| placed.get(&blocker).cloned())
                    .or_else(|| existing(&name))
                {
                    Some(id) if story.blocked_by.contains(&id) => {}
                    Some(id) => story.blocked_by.push(id),
                    None => story.notes += &format!("\nAlso said to depend on: {name}"),
                }
            }
            placed.insert(index, story.id.clone());
            result.push(story);
        }
        result
    }
}

/// The text of a `prd.json` with just these stories, as they are.
pub(super) fn new_prd(project: &str, stories: &[DraftStory]) -> String {
    let stories: Vec<Value> =
        stories.iter().cloned().zip(1..).map(|(story, rank)| story.into_json(rank)).collect();
    let project = first_not_blank(&[project, "Project"]);
    format!("{:#}\n", json!({ "project": project, "branchName": branch_of(project), "userStories": stories }))
}

fn branch_of(project: &str) -> String {
    format!("ralph/{}", first_not_blank(&[&text::slug(project), "feature"]))
}

impl DraftStory {
    pub fn of(story: &Story) -> Self {
        Self {
            id: story.id.to_string(),
            title: story.title.clone(),
            description: story.description.clone(),
            acceptance_criteria: story.criteria.iter().map(|criterion| criterion.text.clone()).collect(),
            needs_human: story.human,
            blocked_by: story.blocked_by.iter().map(ToString::to_string).collect(),
            skip: story.skip.clone(),
            source: story.origin.clone(),
            ..Self::default()
        }
    }

    /// Fills in what a careless author has left out.
    pub fn complete(&mut self, needs_typecheck: bool) {
        self.title = first_not_blank(&[&self.title, &self.id]).to_owned();
        self.description = first_not_blank(&[&self.description, &self.title]).to_owned();
        self.notes = self.notes.trim().to_owned();
        let given = self.acceptance_criteria.iter().map(|criterion| criterion.trim());
        let mut criteria: Vec<&str> = given.filter(|criterion| !criterion.is_empty()).collect();
        // A typecheck alone would pass a story that does nothing.
        if criteria.iter().all(|criterion| is_typecheck(criterion)) {
            criteria.insert(0, &self.description);
        }
        criteria.extend(self.shared_criteria.iter().map(String::as_str));
        if needs_typecheck && !criteria.iter().any(|criterion| is_typecheck(criterion)) {
            criteria.push(TYPECHECK);
        }
        let is_visible = matches!(self.layer, Layer::Ui | Layer::Aggregate) && !self.is_native;
        if is_visible && !criteria.iter().any(|criterion| criterion.to_lowercase().contains("browser")) {
            criteria.push(BROWSER);
        }
        self.acceptance_criteria = criteria.into_iter().map(str::to_owned).collect();
    }

    fn into_json(self, priority: usize) -> Value {
        let mut story = json!({
            "id": self.id,
            "title": self.title,
            "description": self.description,
            "acceptanceCriteria": self.acceptance_criteria,
            "priority": priority,
            "type": if self.needs_human { "HITL" } else { "AFK" },
            "blockedBy": self.blocked_by,
            "passes": self.done,
            "notes": self.notes,
        });
        if !self.verify.is_empty() {
            story["verify"] = json!(self.verify);
        }
        for (key, value) in [("status", self.skip), ("source", self.source)] {
            if let Some(value) = value {
                story[key] = value.into();
            }
        }
        story
    }
}

fn normalized(id: &str) -> String {
    id.trim().to_lowercase()
}

fn first_not_blank<'a>(texts: &[&'a str]) -> &'a str {
    texts.iter().map(|text| text.trim()).find(|text| !text.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backlog::{Backlog, CONVERT_SCHEMA, Format};

    /// Each story as `id title <blockers> criteria`, once the PRD has passed the house rules.
    fn outline(draft: &Draft) -> Vec<String> {
        let path = Path::new("prd.json");
        let backlog = Backlog::parse(&Format::Prd, path, draft.to_prd("?").as_bytes()).unwrap();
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
    fn a_story_that_its_log_names_again_is_one_story() {
        let markdown =
            "# Story 2.1: Weigh\n## Acceptance Criteria\n1. a\n## Log\n**Story 2.1 Finished - May**\n- b";
        assert_eq!(outline(&structured(markdown).unwrap()), ["US-001 Weigh <> a|T"]);
    }

    #[test]
    fn only_an_id_that_cannot_be_kept_changes() {
        let markdown =
            ["US-001: A", "US-001a: B", "US-002: C"].map(|it| format!("### {it}\n- [ ] a\n")).concat();
        let draft = structured(&markdown).unwrap();
        assert_eq!(outline(&draft), ["US-001 A <> a|T", "US-003 B <US-001> a|T", "US-002 C <US-003> a|T"]);
        assert_eq!(draft.changed_ids(), ["US-001a is US-003"]);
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
    }

    #[test]
    fn only_a_command_that_the_person_spelt_out_is_run_as_it_is() {
        let verify = ["make check", "./smoke.sh --all", "rm -rf build", "make"];
        let answer = json!({"stories": [{"title": "a", "verify": verify}]});
        let source = "Run `make check`, and never rm -rf build.\n```\n$ ./smoke.sh --all\n```";
        let story = &serde_json::from_value::<Draft>(answer).unwrap().quoting(source).stories[0];
        assert_eq!(story.verify, verify[..2]);
        assert_eq!(story.acceptance_criteria, ["`rm -rf build` passes", "`make` passes"]);
    }
}
