//! `init TEXT`: from an idea to the next PRD.

use anyhow::{Result, bail};

use super::{add, ask, init, say};
use crate::backlog::convert::Draft;
use crate::backlog::{Backlog, Format};
use crate::base::{files, text};
use crate::engine::{RunLock, archive};
use crate::plan::stories::{self, Answered};
use crate::process::watchdog::Watchdog;
use crate::report::{Terminal, err, out};
use crate::settings::{self, Options};

const MOST_QUESTIONS: usize = 5;

pub fn run(args: &init::Args, idea: &str) -> Result<()> {
    let project = super::project(&args.flags.project_args)?;
    super::recover(&project)?;
    let options = settings::resolve(project, &args.flags)?;
    let path = options.prd_to_write()?;
    let is_dry_run = args.flags.output.dry_run;
    let may_replace = || if args.force || is_dry_run { Ok(()) } else { refuse_unfinished(&options) };
    may_replace()?;

    let draft = interview(&options, idea, !args.yes)?;
    let prd = draft.to_prd(&options.project.dir.file_name().unwrap_or_default().to_string_lossy());
    let backlog = Backlog::parse(&Format::Prd, path, prd.as_bytes())?;
    if is_dry_run {
        out(prd.trim_end());
        return Ok(());
    }
    let lock = RunLock::take(&options.project)?;
    // The questions may have taken a while.
    may_replace()?;
    if init::is_untouched_starter(&options) {
        files::remove(path)?;
    }
    let archived = archive::start_next(lock, &options, prd.as_bytes())?;

    add::show(&backlog.stories, &draft.assumptions);
    if let Some(folder) = archived {
        let old = folder.join(path.file_name().unwrap_or_default());
        let old = old.strip_prefix(&options.project.dir).unwrap_or(&old).to_string_lossy();
        say(&format!(
            "The last PRD is now {old}, and `ralph-flow report --prd {}` still shows its evidence.",
            shell_words::quote(&old)
        ));
    }
    say(&format!(
        "Wrote {} to {}. Next: `ralph-flow --commit`, with `--detach --wait` if you are leaving.",
        text::counted(backlog.stories.len(), "story"),
        options.backlog_name()
    ));
    Ok(())
}

fn refuse_unfinished(options: &Options) -> Result<()> {
    if !options.backlog_path().exists() || init::is_untouched_starter(options) {
        return Ok(());
    }
    let name = options.backlog_name();
    let Ok(backlog) = options.load_backlog() else {
        bail!("{name} does not load, as `ralph-flow validate` shows; pass --force to archive it as it is");
    };
    let open: Vec<_> = backlog.open().map(|story| &story.id).collect();
    if !open.is_empty() {
        bail!(
            "{name} has stories that are not done ({}); pass --force to archive it all the same, or add to it with \
             `ralph-flow add TEXT`",
            text::listed(&open, 8)
        );
    }
    Ok(())
}

/// The agent's first draft stands unless the person answers one of its questions.
fn interview(options: &Options, idea: &str, may_ask: bool) -> Result<Draft> {
    let draft = |may_ask, answers: &[Answered]| {
        let _watchdog = Watchdog::start()?;
        super::or_stopped(stories::from_idea(options, idea, may_ask, answers, Terminal::new()))
    };
    let first = draft(may_ask, &[])?;
    let questions = &first.questions[..if may_ask { first.questions.len().min(MOST_QUESTIONS) } else { 0 }];
    if !questions.is_empty() {
        err("\nAnswer each on one line, or press Enter to leave it to the agent.");
    }
    let mut answers = Vec::new();
    for (question, number) in questions.iter().zip(1..) {
        let question = text::one_line(question, 1000);
        let answer = ask::line(&format!("\n{number}. {question}"))?.unwrap_or_default();
        answers.push(Answered { question, answer });
    }
    if first.has_stories() && answers.iter().all(|pair| pair.answer.is_empty()) {
        return Ok(first);
    }
    draft(false, &answers)
}
