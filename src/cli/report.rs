//! `report`: writing the page about the runs so far.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::files;
use crate::git;
use crate::report::out;
use crate::report::page::Page;
use crate::settings::ProjectArgs;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Where to write it, or - for stdout [default: .git/ralph-flow/runs/report.html; for Markdown, stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A page, or a pull request's description [default: markdown for a .md file, else html]
    #[arg(long)]
    format: Option<ReportFormat>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ReportFormat {
    Html,
    #[value(alias = "md")]
    Markdown,
}

pub fn run(args: &ReportArgs) -> Result<()> {
    let options = super::options(&args.project_args)?;
    let project = &options.project;
    let overviews = super::status::overviews(&options, &args.project_args)?;
    let ((overview, history), earlier) = overviews.split_last().context("there is nothing to report on")?;
    let mut page = Page::new(overview, history);
    page.beside = earlier.first().map(|(prd, _)| project.path_from_folder(&prd.backlog));

    let implied = args.output.as_deref().filter(|path| is_markdown(path)).map(|_| ReportFormat::Markdown);
    let format = args.format.or(implied).unwrap_or(ReportFormat::Html);
    let text = match format {
        ReportFormat::Html => page.html(project)?,
        ReportFormat::Markdown => page.markdown()?,
    };
    match &args.output {
        Some(path) if path != Path::new("-") => write(path, &text)?,
        None if format == ReportFormat::Html => {
            git::logs::create_ignored_folder(project);
            write(&project.logs().join("report.html"), &text)?;
        }
        _ => out(text.trim_end()),
    }
    Ok(())
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md") || end.eq_ignore_ascii_case("markdown"))
}

/// Writes to the path directly, without a rename, since the path may be a pipe or a device.
fn write(path: &Path, text: &str) -> Result<()> {
    let written = files::make_parent(path).and_then(|_| std::fs::write(path, text));
    written.with_context(|| format!("cannot write {}; name another file with --output", path.display()))?;
    super::say(&path.display().to_string());
    Ok(())
}
