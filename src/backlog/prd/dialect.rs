//! Tables of the keys and words that PRDs use. To support a new spelling, add it to its table.

use std::collections::{HashMap, HashSet};

use jsonc_parser::ast::{Object, ObjectProp, Value as Node};

use super::syntax::{self, span};
use crate::base::diagnostic::Diagnostic;
use crate::base::text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Project,
    Branch,
    Stories,
    Phases,
    Id,
    Title,
    Description,
    Criteria,
    Verify,
    Declared,
    Priority,
    Type,
    BlockedBy,
    Done,
    Status,
    Model,
}

/// The keys of each field: the canonical one first, then the others in the order that they are preferred.
type Table = &'static [(Field, &'static [&'static str])];

pub const STORY_LISTS: &[&str] = &["userStories", "stories", "tasks", "features", "issues", "units", "items"];

#[rustfmt::skip]
const DECLARED: &[&str] = &[
    "testCommands", "testCommand", "testSteps", "qualityGates", "qualityChecks",
    "verifyCommands", "verifyCommand", "validation", "validationCommands", "verificationCommands",
];

pub const TOP_KEYS: Table = &[
    (Field::Stories, STORY_LISTS),
    (Field::Phases, &["phases"]),
    (Field::Project, &["project", "projectName", "name", "title"]),
    (Field::Description, &["description", "projectDescription", "overview"]),
    (Field::Branch, &["branchName", "branch"]),
    (Field::Verify, &["verify"]),
    (Field::Declared, DECLARED),
];

#[rustfmt::skip]
pub const STORY_KEYS: Table = &[
    (Field::Id, &["id", "storyId", "taskId"]),
    (Field::Title, &["title", "name", "summary", "story", "task", "feature"]),
    (Field::Description, &["description", "userStory", "details"]),
    (Field::Criteria, &[
        "acceptanceCriteria", "acceptance", "criteria", "successCriteria", "definitionOfDone", "stepsToVerify", "steps",
    ]),
    (Field::Verify, &["verify"]),
    (Field::Declared, DECLARED),
    (Field::Priority, &["priority"]),
    (Field::Type, &["type"]),
    (Field::BlockedBy, &["blockedBy", "dependsOn", "dependencies", "deps", "dependency", "depends"]),
    (Field::Done, &["passes", "passed", "done", "completed", "complete", "tested"]),
    (Field::Status, &["status"]),
    (Field::Model, &["model"]),
];

/// The keys for the text and for the command, in an object that stands for a criterion or a command.
pub const TEXT_KEYS: &[&str] = &["text", "criterion", "description", "title", "name"];
pub const COMMAND_KEYS: &[&str] = &["testCommand", "command", "commands", "cmd", "run", "verify"];

pub const HUMAN_TYPES: &[&str] = &["HITL", "human-in-the-loop"];
pub const NO_BLOCKER: &[&str] = &["", "none", "n/a"];

/// The rank of each priority word. `P0` to `P4` have the same ranks.
const PRIORITY_WORDS: &[(f64, &[&str])] = &[
    (0.0, &["critical", "blocker", "urgent", "highest", "very high"]),
    (1.0, &["high", "must", "must have", "major"]),
    (2.0, &["medium", "med", "normal", "should", "should have"]),
    (3.0, &["low", "could", "could have", "minor", "nice to have", "optional"]),
    (4.0, &["lowest", "very low", "trivial", "wont", "won't", "won't have"]),
];

/// The key that a story's field has in the canonical form.
pub fn canonical_key(field: Field) -> &'static str {
    STORY_KEYS.iter().find(|(known, _)| *known == field).map_or("", |(_, keys)| keys[0])
}

/// Whether two words are the same but for case, `_`, `-` and spaces.
pub fn same(a: &str, b: &str) -> bool {
    folded(a).eq(folded(b))
}

pub fn is_any(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| same(word, known))
}

fn folded(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).map(|c| c.to_ascii_lowercase())
}

/// The one of `words` that `word` is likely a misspelling of.
pub fn near_miss(word: &str, words: &[&'static str]) -> Option<&'static str> {
    text::nearest(&folded(word).collect::<String>(), words.iter().copied())
}

/// The rank of `high`, `P1`, `P1-High`, `1 (urgent)` and the like.
pub fn priority_rank(words: &str) -> Option<f64> {
    let named =
        |word: &str| PRIORITY_WORDS.iter().find(|(_, known)| is_any(word, known)).map(|(rank, _)| *rank);
    let level = |word: &str| word.trim_start_matches(['p', 'P']).parse::<u32>().ok().map(f64::from);
    let first = words.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())?;
    named(words).or_else(|| level(first)).or_else(|| named(first))
}

/// The value of the first of `keys` that the object has.
pub fn member<'a>(object: &'a Object<'a>, keys: &[&str]) -> Option<&'a Node<'a>> {
    let named =
        |key| object.properties.iter().find(|p| same(p.name.as_str(), key) && !syntax::is_null(&p.value));
    keys.iter().copied().find_map(named).map(|property| &property.value)
}

/// What a key was taken for.
#[derive(Clone, Copy)]
pub struct Alias {
    pub field: Field,
    /// The key as the table spells it.
    pub name: &'static str,
    pub canonical: &'static str,
    rank: usize,
}

#[derive(Clone, Copy)]
enum KeyMeaning {
    Known(Alias),
    NearMiss(Alias),
    Unknown,
}

pub type AliasedProperty<'a> = (Alias, &'a ObjectProp<'a>);

/// One JSON object, with its keys sorted into fields.
pub struct Record<'a> {
    pub object: &'a Object<'a>,
    /// The preferred keys come first.
    pub entries: Vec<AliasedProperty<'a>>,
    pub near_misses: Vec<AliasedProperty<'a>>,
}

impl<'a> Record<'a> {
    pub fn all(&self, field: Field) -> impl Iterator<Item = &'a ObjectProp<'a>> {
        self.entries.iter().filter(move |(alias, _)| alias.field == field).map(|(_, property)| *property)
    }

    /// The field's values, leaving out nulls.
    pub fn values(&self, field: Field) -> impl Iterator<Item = &'a Node<'a>> {
        self.all(field).map(|property| &property.value).filter(|value| !syntax::is_null(value))
    }

    /// The field's first string or number that is not empty.
    pub fn text(&self, field: Field) -> Option<&'a str> {
        self.values(field).filter_map(syntax::scalar).find(|text| !text.is_empty())
    }

    pub fn has(&self, field: Field) -> bool {
        self.all(field).next().is_some()
    }
}

/// Sorts an object's keys into fields, by one table. Stories repeat their keys, so each spelling's meaning is cached.
pub struct Glossary<'a> {
    table: Table,
    meanings: HashMap<&'a str, KeyMeaning>,
    seen: HashSet<&'a str>,
}

impl<'a> Glossary<'a> {
    pub fn new(table: Table) -> Self {
        Self { table, meanings: HashMap::new(), seen: HashSet::new() }
    }

    pub fn record(&mut self, object: &'a Object<'a>, faults: &mut Vec<Diagnostic>) -> Record<'a> {
        let mut record = Record { object, entries: Vec::with_capacity(10), near_misses: Vec::new() };
        self.seen.clear();
        self.seen.shrink_to(64);
        for property in &object.properties {
            let key = property.name.as_str();
            let twice = || {
                Diagnostic::new(span(&property.name), format!("duplicate key `{key}`"), "keep one of the two")
            };
            match *self.meanings.entry(key).or_insert_with(|| meaning(self.table, key)) {
                KeyMeaning::Known(alias) => {
                    let is_repeat = record.entries.iter().any(|(other, _)| other.name == alias.name);
                    // A repeated dependency key is no fault, because its lists can simply be joined.
                    if is_repeat && alias.field != Field::BlockedBy {
                        faults.push(twice());
                    } else {
                        record.entries.push((alias, property));
                    }
                }
                _ if !self.seen.insert(key) => faults.push(twice().warning()),
                KeyMeaning::NearMiss(alias) => record.near_misses.push((alias, property)),
                KeyMeaning::Unknown => {}
            }
        }
        record.entries.sort_by_key(|(alias, _)| alias.rank);
        record
    }
}

fn meaning(table: Table, key: &str) -> KeyMeaning {
    let aliases = || {
        table.iter().flat_map(|&(field, names)| {
            names.iter().zip(0..).map(move |(name, rank)| Alias { field, name, canonical: names[0], rank })
        })
    };
    if let Some(alias) = aliases().find(|alias| same(key, alias.name)) {
        return KeyMeaning::Known(alias);
    }
    // Short aliases are one typo away from many ordinary words, so only canonical keys and dependency keys are tried.
    let is_distinct = |alias: &Alias| alias.rank == 0 || alias.field == Field::BlockedBy;
    let near = aliases().filter(is_distinct).find(|alias| near_miss(key, &[alias.name]).is_some());
    near.map_or(KeyMeaning::Unknown, KeyMeaning::NearMiss)
}
