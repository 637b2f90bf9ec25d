//! The templates of prompts and of the commit message, and the project's overrides of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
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
    ("evidence.md", include_str!("../../prompts/evidence.md")),
    ("failure.md", include_str!("../../prompts/failure.md")),
    ("hook.md", include_str!("../../prompts/hook.md")),
    ("idea.md", include_str!("../../prompts/idea.md")),
    ("implement.md", include_str!("../../prompts/implement.md")),
    ("loop.md", include_str!("../../prompts/loop.md")),
    ("person.md", include_str!("../../prompts/person.md")),
    ("plan.md", include_str!("../../prompts/plan.md")),
    ("project.md", include_str!("../../prompts/project.md")),
    ("repair.md", include_str!("../../prompts/repair.md")),
    ("review-again.md", include_str!("../../prompts/review-again.md")),
    ("review.md", include_str!("../../prompts/review.md")),
    ("revise.md", include_str!("../../prompts/revise.md")),
    ("split.md", include_str!("../../prompts/split.md")),
    ("stories.md", include_str!("../../prompts/stories.md")),
    ("study.md", include_str!("../../prompts/study.md")),
];
const COMMIT_MESSAGE: &str = "commit_message";
const DEFAULT_MESSAGE: &str = "feat: [{{ id }}] - {{ title }}";
const LONGEST_SUBJECT: usize = 100;

/// The text of each template that is not the built-in one, by name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Templates(BTreeMap<String, String>);

impl Templates {
    pub fn load(project: &Path, commit_message: Option<&str>) -> Result<Self> {
        let commit_message = commit_message.unwrap_or(DEFAULT_MESSAGE);
        let mut templates = Self::default();
        for path in files::entries(&project.join(OVERRIDES)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if BUILT_IN.iter().any(|(known, _)| *known == name) {
                let source = files::read_text(&path)?.replace("\r\n", "\n");
                let parsed = templates.environment()?.add_template_owned(name.clone(), source.clone());
                parsed.map_err(|error| anyhow!("{}: {error}", path.display()))?;
                templates.0.insert(name, source);
            } else if let Some(meant) = text::nearest(&name, BUILT_IN.iter().map(|(known, _)| *known)) {
                bail!("{} overrides no prompt; did you mean {meant}?", path.display());
            }
        }
        if let Some(found) = text::pattern(r"(?:^|[^{])\{(id|title)\}").captures(commit_message) {
            bail!("commit_message has {{{0}}}, which would stay as it is; write {{{{ {0} }}}}", &found[1]);
        }
        templates.0.insert(COMMIT_MESSAGE.to_owned(), commit_message.to_owned());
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
        static STANDARD: OnceLock<Environment> = OnceLock::new();
        let environment = self.environment()?;
        // An environment keeps what it has compiled, so the prompts that nobody overrides share one.
        let environment = if self.overrides_a_prompt() || name == COMMIT_MESSAGE {
            &environment
        } else {
            STANDARD.get_or_init(|| environment)
        };
        let rendered = environment.get_template(name).and_then(|template| template.render(Serde(context)));
        Ok(secrets::mask(&rendered.map_err(|error| explain(name, &error))?).into_owned())
    }

    fn environment(&self) -> Result<Environment<'static>> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
        environment.add_filter("fenced", |text: &str, language: Option<&str>| {
            text::fenced(text, language.unwrap_or(""))
        });
        let own = self.0.clone();
        environment.set_loader(move |name| {
            let built_in =
                || BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| text.to_string());
            Ok(own.get(name).cloned().or_else(built_in))
        });
        Ok(environment)
    }

    /// Renders a prompt, and appends a person's words if an override of the template has left them out.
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

    /// A message of one line gets the `body` added. A longer message is left as its author laid it out.
    pub fn commit_message(&self, story: &Story, project: &str, body: &str) -> Result<String> {
        let id = text::one_line(&story.id, 100);
        let title = text::one_line(&story.title, 200);
        let context = json!({
            "id": id, "title": title, "project": project, "body": body,
        });
        let message =
            story.commit_message.clone().map_or_else(|| self.render(COMMIT_MESSAGE, &context), Ok)?;
        let is_default = story.commit_message.is_none()
            && self.0.get(COMMIT_MESSAGE).is_some_and(|it| it == DEFAULT_MESSAGE);
        Ok(match message.contains('\n') {
            true => message,
            false if is_default => with_short_subject(&message, &story.title, body),
            false => [&message, body].join("\n\n").trim_end().to_owned(),
        })
    }
}

/// Shortens the subject, because commitlint refuses one that is too long or ends in a full stop. A title that is cut is
/// given whole in the body.
fn with_short_subject(subject: &str, title: &str, body: &str) -> String {
    let options = textwrap::Options::new(LONGEST_SUBJECT).wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    let lines = textwrap::wrap(subject, options.word_splitter(textwrap::WordSplitter::NoHyphenation));
    let whole =
        (lines.len() > 1).then(|| textwrap::fill(&format!("Story: {}", text::one_line(title, 1000)), 72));
    let short = lines.first().map_or(subject, |line| line.trim_end_matches(['.', ',', ';', ':']));
    let parts = [Some(short), whole.as_deref(), Some(body).filter(|body| !body.is_empty())];
    parts.into_iter().flatten().join("\n\n")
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
