//! The templates of prompts and of the commit message, and the project's overrides of them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backlog::Story;
use crate::base::{files, secrets, text};

/// Where a project keeps its own versions of the templates.
pub const OVERRIDES: &str = ".ralph-flow/prompts";

const BUILT_IN: &[(&str, &str)] = &[
    ("add.md", include_str!("../../prompts/add.md")),
    ("context.md", include_str!("../../prompts/context.md")),
    ("convert.md", include_str!("../../prompts/convert.md")),
    ("hook.md", include_str!("../../prompts/hook.md")),
    ("idea.md", include_str!("../../prompts/idea.md")),
    ("implement.md", include_str!("../../prompts/implement.md")),
    ("loop.md", include_str!("../../prompts/loop.md")),
    ("person.md", include_str!("../../prompts/person.md")),
    ("plan.md", include_str!("../../prompts/plan.md")),
    ("project.md", include_str!("../../prompts/project.md")),
    ("review.md", include_str!("../../prompts/review.md")),
    ("split.md", include_str!("../../prompts/split.md")),
    ("stories.md", include_str!("../../prompts/stories.md")),
    ("study.md", include_str!("../../prompts/study.md")),
];
const COMMIT_MESSAGE: &str = "commit_message";

/// The text of each template that is not the built-in one, by name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Templates(BTreeMap<String, String>);

impl Templates {
    pub fn load(project: &Path, commit_message: &str) -> Result<Self> {
        let mut templates = Self::default();
        for path in files::entries(&project.join(OVERRIDES)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if BUILT_IN.iter().any(|(known, _)| *known == name) {
                let source = files::read_text(&path)?.replace("\r\n", "\n");
                let parsed = environment()?.add_template_owned(name.clone(), source.clone());
                parsed.map_err(|error| anyhow!("{}: {error}", path.display()))?;
                templates.0.insert(name, source);
            } else if let Some(meant) = text::nearest(&name, BUILT_IN.iter().map(|(known, _)| *known)) {
                bail!("{} overrides no prompt; did you mean {meant}?", path.display());
            }
        }
        // `{id}` is what many people try first.
        let single_braces = regex::Regex::new(r"\{\{.*?\}\}|\{(id|title)\}")?;
        let message = single_braces.replace_all(commit_message, |found: &regex::Captures| {
            if found.get(1).is_some() { format!("{{{}}}", &found[0]) } else { found[0].to_owned() }
        });
        templates.0.insert(COMMIT_MESSAGE.to_owned(), message.into_owned());
        let sample = Story { id: "id".into(), title: "title".into(), ..Story::default() };
        if templates.commit_message(&sample, "project", "")?.trim().is_empty() {
            bail!("commit_message is empty, and git needs one; remove the key to use the default");
        }
        Ok(templates)
    }

    pub fn overrides_a_prompt(&self) -> bool {
        self.0.keys().any(|name| name != COMMIT_MESSAGE)
    }

    /// Every prompt passes through here, so this is where its secrets are masked.
    pub fn render(&self, name: &str, context: &Value) -> Result<String> {
        let mut environment = environment()?;
        let own = self.0.clone();
        environment.set_loader(move |name| {
            let built_in =
                || BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| text.to_string());
            Ok(own.get(name).cloned().or_else(built_in))
        });
        let rendered = environment.get_template(name).and_then(|template| template.render(Serde(context)));
        Ok(secrets::mask(&rendered.map_err(|error| explain(name, &error))?).into_owned())
    }

    /// Renders a prompt that a person's words must reach, even if an override has no place for them.
    pub(super) fn render_with_words(&self, name: &str, context: &Value) -> Result<String> {
        let prompt = self.render(name, context)?;
        let listed = |key: &str| context[key].as_array().into_iter().flatten();
        let mut said =
            listed("words").map(|words| &words["text"]).chain(listed("steering")).filter_map(Value::as_str);
        if said.all(|text| prompt.contains(&*secrets::mask(text.trim()))) {
            return Ok(prompt);
        }
        Ok(prompt + &Self::default().render("person.md", context)?)
    }

    /// A message of one line gets the `body`. A longer one is its author's to lay out.
    pub fn commit_message(&self, story: &Story, project: &str, body: &str) -> Result<String> {
        let id = text::one_line(&story.id, 100);
        let title = text::one_line(&story.title, 200);
        let context = json!({
            "id": id, "title": title, "project": project, "body": body, "story": { "id": id, "title": title },
        });
        let message =
            story.commit_message.clone().map_or_else(|| self.render(COMMIT_MESSAGE, &context), Ok)?;
        Ok(if message.contains('\n') || body.is_empty() { message } else { format!("{message}\n\n{body}") })
    }
}

fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    environment.add_filter("fenced", |text: &str, language: Option<&str>| {
        text::fenced(text, language.unwrap_or(""))
    });
    Ok(environment)
}

fn explain(name: &str, error: &minijinja::Error) -> anyhow::Error {
    match name {
        COMMIT_MESSAGE => anyhow!(
            "commit_message is not a usable template ({error}); it can use {{{{ id }}}}, {{{{ title }}}}, {{{{ project }}}} and {{{{ body }}}}"
        ),
        _ => anyhow!(
            "cannot render {OVERRIDES}/{name}: {error}; fix it, or delete it to use the built-in prompt"
        ),
    }
}
