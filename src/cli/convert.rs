//! `convert`: turning a Markdown PRD into `prd.json`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::backlog::convert::{self, Draft};
use crate::backlog::{Backlog, Format, Story};
use crate::base::{files, text};
use crate::plan::stories;
use crate::process::watchdog::Watchdog;
use crate::report::{Terminal, err, out};
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct ConvertArgs {
    /// The Markdown PRD. One with story headings needs no agent; free prose takes a read-only call
    file: PathBuf,
    /// Replace the PRD if there is one
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: &ConvertArgs) -> Result<()> {
    let options = settings::resolve(super::project(&args.flags.project_args)?, &args.flags)?;
    let target = options.prd_to_write()?;
    let in_project = options.project.dir.join(&args.file);
    if target.symlink_metadata().is_ok() && !args.force && !args.flags.output.dry_run {
        bail!(
            "{} is there already; pass --force to replace it, or name another file with --prd",
            target.display()
        );
    }
    let source = if in_project.exists() { &in_project } else { &args.file };
    let markdown = files::read_text(source)?;
    if files::resolved(source) == target || markdown.trim().is_empty() {
        bail!("{} is no Markdown PRD; name a file that describes the work", source.display());
    }
    let draft: Draft = match convert::structured(&markdown) {
        Some(draft) => draft.for_project(&options.project.dir, &markdown),
        None if args.flags.output.dry_run => {
            bail!("this is free prose, which takes an agent call; drop --dry-run")
        }
        None => {
            let _watchdog = Watchdog::start()?;
            super::or_stopped(stories::from_document(&options, &markdown, Terminal::new()))?
        }
    };
    let source = files::resolved(source);
    let draft = draft.citing(&source.strip_prefix(&options.project.dir).unwrap_or(&source).to_string_lossy());
    let prd = draft.to_prd(&args.file.file_stem().unwrap_or_default().to_string_lossy());
    let backlog = Backlog::parse(&Format::Prd, target, prd.as_bytes())?;
    remarks(&draft, &backlog).iter().for_each(|remark| err(&text::safe(remark)));
    if args.flags.output.dry_run {
        out(prd.trim_end());
        return Ok(());
    }
    files::replace(target, prd.as_bytes())?;
    for assumption in &draft.assumptions {
        super::say(&format!("The agent assumed: {}", text::one_line(assumption, 1000)));
    }
    super::say(&format!(
        "Wrote {} to {}. Read it, then try `ralph-flow --dry-run`.",
        text::counted(backlog.stories.len(), "story"),
        target.display()
    ));
    Ok(())
}

/// What the author might not expect of the result.
fn remarks(draft: &Draft, backlog: &Backlog) -> Vec<String> {
    let ids = |is_one: fn(&Story) -> bool| {
        backlog.stories.iter().filter(|it| is_one(it)).map(|it| it.id.to_string()).collect()
    };
    let quoted =
        |texts: &[String]| texts.iter().map(|text| format!("“{}”", text::one_line(text, 80))).collect();
    let kinds: [(&str, Vec<String>); 5] = [
        ("These ids have changed", draft.changed_ids()),
        ("Marked done, as in the document", ids(|story| story.done)),
        ("Skipped, as in the document", ids(|story| story.skipped().is_some())),
        ("Every story must pass these commands", quoted(&draft.verify)),
        ("These open boxes are in no story, so nothing will run or check them", quoted(&draft.other_boxes)),
    ];
    let given = kinds.iter().filter(|(_, items)| !items.is_empty());
    given.map(|(what, items)| format!("{what}: {}.", text::listed(items, 20))).collect()
}
