//! task-master's `tasks.json`: a story is a task of one tag, and its subtasks are marked with it.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;
use jsonc_parser::ast::{Object, Value as Node};
use jsonc_parser::common::Ranged;

use super::{Format, Related, links};
use crate::backlog::document::{Marker, Place, Template, Words};
use crate::backlog::prd::dialect::{self, STORY_LISTS, member};
use crate::backlog::prd::syntax::{self, items, scalar, span};
use crate::backlog::status::{Status, reason_to_skip};
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::diagnostic::Diagnostic;
use crate::base::{files, text};

const DEFAULT_TAG: &str = "master";
const DONE: &str = r#""done""#;
const PENDING: &str = r#""pending""#;

pub fn related(path: &Path) -> Related {
    Related::default().with_inputs(path.parent().map(|tasks| tasks.with_file_name("state.json")))
}

/// Outside task-master's own folder, a file that has no tags is a PRD like any other.
pub fn detect(path: &Path, tag: Option<&str>) -> Result<Option<Format>> {
    let has_tags = || {
        let text = files::read_text(path).ok().filter(|text| text.contains(r#""tasks""#))?;
        let json = syntax::unwrapped(&text);
        let root = syntax::parse(&json).ok()?;
        let root = root.as_object().filter(|root| member(root, STORY_LISTS).is_none())?;
        tags(root).any(|(name, tag)| name == DEFAULT_TAG || tag.get("metadata").is_some()).then_some(())
    };
    if !path.ends_with(".taskmaster/tasks/tasks.json") && has_tags().is_none() {
        return Ok(None);
    }
    let tag = tag.map_or_else(|| current_tag(path), |tag| Ok(tag.to_owned()))?;
    Ok(Some(Format::TaskMaster { tag }))
}

fn current_tag(path: &Path) -> Result<String> {
    let Some((file, state)) = related(path).inputs.pop_first() else { return Ok(DEFAULT_TAG.to_owned()) };
    let json = syntax::unwrapped(&state);
    let Ok(Node::Object(state)) = syntax::parse(&json) else {
        bail!(
            "{} is not a JSON object, so the current tag is not known; fix it, or pass --tag",
            file.display()
        );
    };
    let tag = text_of(&state, "currentTag");
    Ok(if tag.is_empty() { DEFAULT_TAG } else { tag }.to_owned())
}

/// Each tag's name and object. A file from before task-master had tags counts as having only the default one.
fn tags<'a>(root: &'a Object<'a>) -> impl Iterator<Item = (&'a str, &'a Object<'a>)> {
    let named = root.properties.iter().filter_map(|tag| Some((tag.name.as_str(), tag.value.as_object()?)));
    named.chain([(DEFAULT_TAG, root)]).filter(|(_, tag)| tag.get_array("tasks").is_some())
}

fn list<'a>(object: &'a Object<'a>, key: &str) -> &'a [Node<'a>] {
    member(object, &[key]).map_or(&[], items)
}

fn text_of<'a>(object: &'a Object<'a>, key: &str) -> &'a str {
    member(object, &[key]).and_then(scalar).unwrap_or_default()
}

pub fn read(text: &str, tag: &str, faults: &mut Vec<Diagnostic>) -> Backlog {
    let json = syntax::unwrapped(text);
    syntax::parse(&json)
        .and_then(|root| backlog(&json, &root, tag))
        .map_err(|fault| faults.push(fault))
        .unwrap_or_default()
}

fn backlog(json: &str, root: &Node, tag: &str) -> Result<Backlog, Diagnostic> {
    let (chosen, others): (Vec<_>, Vec<_>) =
        root.as_object().into_iter().flat_map(tags).partition(|(name, _)| *name == tag);
    let tasks = chosen.first().map_or(&[][..], |(_, tag)| list(tag, "tasks"));
    if tasks.is_empty() {
        let names: Vec<&str> = others.iter().map(|(name, _)| *name).collect();
        let fix = match names.is_empty() {
            true => "add some with task-master".to_owned(),
            false => format!("choose one of these with --tag: {}", text::listed(&names, 20)),
        };
        return Err(Diagnostic::new(
            0..0,
            format!("this task-master file has no tasks under the tag `{tag}`"),
            fix,
        ));
    }
    let name = if tag == DEFAULT_TAG { "tasks" } else { tag };
    let mut backlog = Backlog {
        has_dependencies: true,
        ..Related { name: name.to_owned(), ..Related::default() }.backlog()
    };
    let mut ranks = Vec::new();
    for (node, place) in tasks.iter().zip(0..) {
        let example = r#"write it like {"id": 1, "title": "...", "status": "pending"}"#;
        let task = node.as_object().filter(|task| !task.properties.is_empty());
        let task = task
            .ok_or_else(|| Diagnostic::new(span(node), "a task must be an object with a title", example))?;
        let story = story(json, task, tag, place + 1);
        if story.human {
            backlog.notice_if_unknown(&story.id, text_of(task, "status"));
        }
        let priority = dialect::priority_rank(text_of(task, "priority")).unwrap_or(2.0);
        ranks.push((priority as u32, story.blocked_by.len(), story.id.parse().unwrap_or(u64::MAX), place));
        let open_subtasks: Vec<_> = subtasks(task).filter(|it| story.done && !is_done(it)).collect();
        backlog.push(story, self::place(json, task));
        open_subtasks.iter().for_each(|subtask| backlog.notice_open_box(text_of(subtask, "title")));
    }
    ranks.sort_unstable();
    for ((.., place), rank) in ranks.iter().zip(0..) {
        backlog.stories[*place].priority = Some(f64::from(rank));
    }

    // A dependency on a subtask, such as `12.3`, becomes a dependency on its task.
    let ids: HashSet<_> = backlog.stories.iter().map(|story| story.id.clone()).collect();
    for name in backlog
        .stories
        .iter_mut()
        .flat_map(|story| &mut story.blocked_by)
        .filter(|name| !ids.contains(&**name))
    {
        *name = name.split('.').next().filter(|task| ids.contains(*task)).unwrap_or(name).into();
    }
    links::resolve(&mut backlog);
    let squeezed = |tag: &Object| json[span(tag)].split_whitespace().collect::<String>();
    backlog.other_lists = text::digest(others.iter().map(|(_, tag)| squeezed(tag)).collect::<String>());
    Ok(backlog)
}

fn story(json: &str, task: &Object, tag: &str, number: usize) -> Story {
    let given = |keys: &[&str]| keys.iter().map(|key| text_of(task, key)).find(|text| !text.is_empty());
    let id = given(&["id"]).map_or_else(|| format!("#{number}"), str::to_owned);
    let status = given(&["status"]).unwrap_or("pending");
    let subtask = |subtask| {
        let parts = ["title", "description"].map(|key| text_of(subtask, key));
        parts.into_iter().filter(|text| !text.is_empty()).join(": ")
    };
    // A subtask names another task's subtask as `2.1`. A plain number means a sibling, and so is left out.
    let of_subtasks =
        subtasks(task).filter(|it| !is_done(it)).flat_map(dependencies).filter(|id| id.contains('.'));
    let strategy = list(task, "testStrategy").iter().filter_map(scalar).map(str::to_owned);
    let criteria = strategy.chain(subtasks(task).map(subtask)).filter(|text| !text.is_empty());
    Story {
        // Each tag numbers its tasks from 1, and must not inherit another's history.
        key: format!("{tag}/{id}").into(),
        title: given(&["title", "description"]).unwrap_or(&id).to_owned(),
        id: id.into(),
        description: given(&["description", "details"]).unwrap_or_default().to_owned(),
        criteria: criteria.map(Criterion::new).collect(),
        blocked_by: dependencies(task).chain(of_subtasks).map(Into::into).collect(),
        done: is_done(task),
        human: matches!(Status::of(status), Status::Held | Status::Unknown),
        skip: reason_to_skip(status),
        source: json[span(task)].to_owned(),
        ..Story::default()
    }
}

fn dependencies<'a>(task: &'a Object<'a>) -> impl Iterator<Item = &'a str> {
    list(task, "dependencies").iter().filter_map(scalar)
}

fn is_done(task: &Object) -> bool {
    Status::of(text_of(task, "status")) == Status::Done
}

/// The task's subtasks that are not skipped.
fn subtasks<'a>(task: &'a Object<'a>) -> impl Iterator<Item = &'a Object<'a>> {
    let all = list(task, "subtasks").iter().filter_map(Node::as_object);
    all.filter(|subtask| reason_to_skip(text_of(subtask, "status")).is_none())
}

fn place(json: &str, task: &Object) -> Place {
    let marker = |task: &Object| {
        let status = task.properties.iter().find(|it| dialect::same(it.name.as_str(), "status"))?;
        let written = &json[span(&status.value)];
        let words = if is_done(task) { Words::new(written, PENDING) } else { Words::new(DONE, written) };
        Some(Marker {
            start: status.start(),
            ..Marker::new("status", span(&status.value), is_done(task), words)
        })
    };
    let own = marker(task);
    let template = own.is_none().then(|| Template {
        name: "status",
        lead: r#""status": "#.into(),
        words: Words::new(DONE, PENDING),
    });
    let following = subtasks(task)
        .zip(1..)
        .filter_map(|(subtask, nth)| Some(marker(subtask)?.following(nth, is_done(task))));
    let last = task.properties.last().map_or(span(task), span);
    Place {
        span: span(task),
        markers: own.into_iter().chain(following).collect(),
        append_at: last.end,
        separator: format!(",{}", syntax::space_before(json, last.start)),
        template,
    }
}
