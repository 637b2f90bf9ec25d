//! `loop`: repeating a prompt until its checks pass, or following a checklist.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::backlog::Format;
use crate::base::files;
use crate::settings::Flags;
use crate::settings::{Options, Source};

const DEFAULT_PROMPT: &str = "PROMPT.md";
/// Codex refuses a prompt of over a million characters.
const LONGEST_PROMPT: usize = 900_000;

#[derive(clap::Args)]
pub struct PromptLoopArgs {
    #[command(flatten)]
    prompt: Prompt,
    /// Done when the agent's final message has the line <promise>TEXT</promise>
    #[arg(long, value_name = "TEXT", value_parser = promise, conflicts_with = "tasks")]
    completion_promise: Option<String>,
    /// A Markdown checklist: each unticked item is a story, and the prompt goes with each
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct Prompt {
    /// The prompt [default: the text of PROMPT.md]
    #[arg(conflicts_with = "prompt_file")]
    prompt: Option<String>,
    /// A file with the prompt, from the project's folder
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
}

impl Prompt {
    /// Returns `None` if the prompt is blank, or if none was given and there is no `PROMPT.md`.
    fn read_if_any(&self, project: &Path) -> Result<Option<String>> {
        let text = match (&self.prompt, &self.prompt_file) {
            (Some(text), _) => text.clone(),
            (_, Some(file)) => files::read_text(&project.join(file))?,
            _ if project.join(DEFAULT_PROMPT).exists() => files::read_text(&project.join(DEFAULT_PROMPT))?,
            _ => return Ok(None),
        };
        if text.len() > LONGEST_PROMPT {
            bail!(
                "the prompt is over the limit of {LONGEST_PROMPT} bytes; move detail to files that it names"
            );
        }
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }

    pub fn read(&self, project: &Path) -> Result<String> {
        self.read_if_any(project)?.context("there is no prompt; give one, or write it in PROMPT.md")
    }
}

pub fn promise(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_start_matches("<promise>").trim_end_matches("</promise>").trim();
    if text.is_empty() || text.contains('\n') {
        Err("a promise is one line of text, such as DONE")
    } else {
        Ok(text.to_owned())
    }
}

pub fn run(args: &PromptLoopArgs) -> Result<u8> {
    super::run::run(&args.flags, |options| adapt(args, options))
}

fn adapt(args: &PromptLoopArgs, options: &mut Options) -> Result<()> {
    let project = &options.project.dir;
    if let Some(tasks) = &args.tasks {
        options.instructions = args.prompt.read_if_any(project)?.unwrap_or_default();
        options.source = Source::File(Format::Checklist, files::resolved(&project.join(tasks)));
    } else if options.verifying.basic.checks.is_empty() && args.completion_promise.is_none() {
        bail!("the loop has no way to succeed; give it --check, --completion-promise or --tasks");
    } else {
        options.instructions = args.prompt.read(project)?;
        options.source = Source::Prompt { promise: args.completion_promise.clone() };
    }
    Ok(())
}
