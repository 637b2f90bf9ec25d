//! The prompt templates, and the project's overrides of them.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::Options;
use crate::backlog::{Backlog, Story, notes};
use crate::base::{files, secrets, text};
use crate::verify::{Failure, Plan};

/// Where a project keeps its own versions of the templates.
pub const OVERRIDES: &str = ".ralph-flow/prompts";

const BUILT_IN: &[(&str, &str)] = &[
    ("context.md", include_str!("../../prompts/context.md")),
    ("convert.md", include_str!("../../prompts/convert.md")),
    ("hook.md", include_str!("../../prompts/hook.md")),
    ("implement.md", include_str!("../../prompts/implement.md")),
    ("loop.md", include_str!("../../prompts/loop.md")),
    ("plan.md", include_str!("../../prompts/plan.md")),
    ("review.md", include_str!("../../prompts/review.md")),
    ("study.md", include_str!("../../prompts/study.md")),
];
const COMMIT_MESSAGE: &str = "commit_message";

/// What an attempt is told besides its story.
#[derive(Default)]
pub struct Briefing {
    pub attempt: u32,
    pub failure: Option<Failure>,
    pub shelved_patch: Option<String>,
    pub red_gates: Vec<String>,
    pub steering: Vec<String>,
}

pub struct Prompts(Environment<'static>);

impl Prompts {
    pub fn load(options: &Options) -> Result<Self> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_auto_escape_callback(|_| AutoEscape::None);
        let syntax =
            minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
        templates.set_syntax(syntax?);
        templates.add_filter("fenced", |text: &str, language: Option<&str>| {
            text::fenced(text, language.unwrap_or(""))
        });
        templates.set_loader(|name| {
            Ok(BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| text.to_string()))
        });

        for path in files::entries(&options.project.dir.join(OVERRIDES)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if BUILT_IN.iter().any(|(known, _)| *known == name) {
                let source = files::read_text(&path)?.replace("\r\n", "\n");
                templates
                    .add_template_owned(name, source)
                    .map_err(|error| anyhow!("{}: {error}", path.display()))?;
            } else if let Some(meant) = text::nearest(&name, BUILT_IN.iter().map(|(known, _)| *known)) {
                bail!("{} overrides no prompt; did you mean {meant}?", path.display());
            }
        }
        // `{id}` is what many people try first.
        let single_braces = regex::Regex::new(r"\{\{.*?\}\}|\{(id|title)\}")?;
        let message = single_braces.replace_all(&options.commit_message, |found: &regex::Captures| {
            if found.get(1).is_some() { format!("{{{}}}", &found[0]) } else { found[0].to_owned() }
        });
        templates
            .add_template_owned(COMMIT_MESSAGE, message.into_owned())
            .map_err(|error| explain(COMMIT_MESSAGE, &error))?;
        let prompts = Self(templates);
        let sample = Story { id: "id".into(), title: "title".into(), ..Story::default() };
        if prompts.commit_message(&sample, "project")?.trim().is_empty() {
            bail!("commit_message is empty, and git needs one; remove the key to use the default");
        }
        Ok(prompts)
    }

    pub fn render(&self, name: &str, context: &Value) -> Result<String> {
        self.0
            .get_template(name)
            .and_then(|template| template.render(Serde(context)))
            .map_err(|error| explain(name, &error))
    }

    pub fn commit_message(&self, story: &Story, project: &str) -> Result<String> {
        let (id, title) = (text::one_line(&story.id, 100), text::one_line(&story.title, 200));
        let context =
            json!({ "id": id, "title": title, "project": project, "story": { "id": id, "title": title } });
        let message =
            story.commit_message.clone().map_or_else(|| self.render(COMMIT_MESSAGE, &context), Ok)?;
        Ok(secrets::mask(&text::printable(&message)).into_owned())
    }

    pub fn implement(
        &self,
        options: &Options,
        backlog: &Backlog,
        story: &Story,
        plan: &Plan,
        briefing: &Briefing,
    ) -> Result<String> {
        let project = &options.project.dir;
        let shown = |path: &Path| path.strip_prefix(project).unwrap_or(path).display().to_string();
        let (template, backlog_file, promise) = match &options.source {
            super::Source::File(_, path) => ("implement.md", shown(path), None),
            super::Source::Prompt { promise } => ("loop.md", String::new(), promise.as_ref()),
        };
        let open = plan.criteria.iter().filter(|criterion| criterion.review || criterion.browser);
        let about: Vec<&str> = [&backlog.project, &backlog.description]
            .map(|text| text.trim())
            .into_iter()
            .filter(|text| !text.is_empty())
            .collect();
        let context = json!({
            "story": story_context(story),
            "project": text::one_line(&about.join(": "), 2000),
            "instructions": options.instructions,
            "promise": promise,
            "checks": plan.commands(),
            "questions": open.map(|criterion| &criterion.text).collect::<Vec<_>>(),
            "has_reviewer": options.reviewer.is_some(),
            "red_gates": briefing.red_gates,
            "attempt": briefing.attempt,
            "failure": briefing.failure,
            "shelved_patch": briefing.shelved_patch,
            "steering": briefing.steering,
            "notes": notes::read(&options.progress),
            "backlog_file": backlog_file,
            "progress_file": shown(&options.progress),
            "conventions_file": conventions_file(project),
        });
        self.render(template, &context)
    }
}

pub fn story_context(story: &Story) -> Value {
    json!({
        "id": story.id,
        "title": text::one_line(&story.title, 200),
        "description": story.description,
        "criteria": story.criteria.iter().map(|criterion| &criterion.text).collect::<Vec<_>>(),
        "source": text::abridged(&story.source, 200_000),
    })
}

fn conventions_file(project: &Path) -> &'static str {
    let uses_claude = !project.join("AGENTS.md").exists() && project.join("CLAUDE.md").exists();
    if uses_claude { "CLAUDE.md" } else { "AGENTS.md" }
}

fn explain(name: &str, error: &minijinja::Error) -> anyhow::Error {
    match name {
        COMMIT_MESSAGE => anyhow!(
            "commit_message is not a usable template ({error}); it can use {{{{ id }}}}, {{{{ title }}}} and {{{{ project }}}}"
        ),
        _ => anyhow!(
            "cannot render {OVERRIDES}/{name}: {error}; fix it, or delete it to use the built-in prompt"
        ),
    }
}
