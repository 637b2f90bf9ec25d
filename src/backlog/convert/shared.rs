//! What a Markdown PRD says of every story: its quality gates and its non-goals.

use crate::base::markdown::{Line, LineKind, plain_label};

const GATES: &[&str] = &[
    "quality gates",
    "quality checks",
    "validation commands",
    "verification commands",
    "definition of done",
];
const NON_GOALS: &[&str] = &["non-goals", "non goals", "nongoals", "out of scope", "out-of-scope"];
/// A quality gate with one of these words holds only for some stories, so it becomes a ground rule and is not run.
const CONDITIONS: &[&str] = &["if", "when", "only", "ui", "optional", "optionally", "manual", "manually"];

#[derive(Default)]
pub struct Shared {
    pub commands: Vec<String>,
    pub criteria: Vec<String>,
    pub rules: Vec<String>,
}

impl Shared {
    pub fn is_heading(title: &str) -> bool {
        GATES.iter().chain(NON_GOALS).any(|name| plain_label(title).starts_with(name))
    }

    pub fn add(&mut self, title: &str, lines: &[Line]) {
        if NON_GOALS.iter().any(|name| plain_label(title).starts_with(name)) {
            let items = paragraphs(lines).into_iter().filter(|(_, text)| !text.ends_with(':'));
            self.rules.extend(items.map(|(_, text)| format!("Out of scope: {text}")));
            return;
        }
        let mut condition = None;
        for (kind, text) in paragraphs(lines) {
            let quoted = text.trim_start_matches('*').strip_prefix('`').and_then(|rest| rest.split_once('`'));
            let is_lead = matches!(kind, LineKind::Heading { .. })
                || (kind == LineKind::Text && text.trim_end_matches('*').ends_with(':'));
            let is_conditional = |text: &str| {
                text.split(|c: char| !c.is_alphabetic())
                    .any(|word| CONDITIONS.contains(&&*word.to_lowercase()))
            };
            match (&condition, quoted) {
                _ if is_lead => condition = is_conditional(&text).then_some(text),
                (Some(condition), _) => self.rules.push(format!("{condition} {text}")),
                _ if kind == LineKind::Code => self.commands.push(text),
                (_, Some((command, rest)))
                    if !is_conditional(rest)
                        && (command.contains(' ') || command.starts_with("./") || command == "make") =>
                {
                    self.commands.push(command.to_owned())
                }
                _ if is_conditional(&text) => self.rules.push(text),
                _ => self.criteria.push(text),
            }
        }
    }
}

/// Each item, paragraph, heading and command in `lines`, with its wrapped lines joined into one.
fn paragraphs<'a>(lines: &[Line<'a>]) -> Vec<(LineKind<'a>, String)> {
    let mut all: Vec<(LineKind, String)> = Vec::new();
    let mut previous: Option<&Line> = None;
    for line in lines {
        let carries_on = previous.replace(line).is_some_and(|it| match it.kind {
            LineKind::Code => it.content.ends_with('\\'),
            LineKind::Text | LineKind::Item(_) => line.kind == LineKind::Text && !line.content.ends_with(':'),
            _ => false,
        });
        let is_command = !line.content.is_empty() && !line.content.starts_with(['`', '~', '#', '<']);
        match (all.last_mut().filter(|_| carries_on), line.kind) {
            (Some((_, text)), _) => {
                *text = format!("{} {}", text.trim_end_matches('\\').trim_end(), line.content)
            }
            (_, LineKind::Blank) => {}
            (_, LineKind::Code) if is_command => {
                all.push((LineKind::Code, line.content.trim_start_matches("$ ").to_owned()))
            }
            (_, LineKind::Code) => {}
            (_, LineKind::Heading { title, .. }) => all.push((line.kind, format!("{title}:"))),
            (_, kind) => all.push((kind, line.words().to_owned())),
        }
    }
    all
}
