//! `init TEXT`: from an idea to the next PRD.

use anyhow::{Result, bail};

use super::InitArgs;
use crate::backlog::convert::Draft;
use crate::backlog::{Backlog, Format};
use crate::base::{files, text};
use crate::cli::{self, ask, new_stories, say, starters};
use crate::engine::commands::{archive, new_repository};
use crate::engine::{Consultant, RunLock};
use crate::git;
use crate::plan::stories::{self, Answered};
use crate::process::watchdog::Watchdog;
use crate::report::{Terminal, err, out};
use crate::settings::{self, CONFIG_FILE, Options};

const MOST_QUESTIONS: usize = 5;
const NETWORK: &str = "\nMay the agent use the network? It can then run a scaffolder and install packages, with their install \
    scripts, but could also send your code away. [y/N]";

pub fn run(args: &InitArgs, idea: &str) -> Result<()> {
    let project = cli::project(&args.flags.project_args)?;
    cli::recover(&project)?;
    let options = settings::resolve(project, &args.flags)?;
    let path = options.prd_to_write()?;
    let is_dry_run = args.flags.output.dry_run;
    let may_replace = || if args.force || is_dry_run { Ok(()) } else { refuse_unfinished(&options) };
    may_replace()?;

    let is_new = stories::is_new_project(&options.project.dir);
    let draft = interview(&options, idea, !args.yes)?;
    let draft = if is_new { draft.after_scaffold() } else { draft };
    let prd = draft.to_prd(&options.project.dir.file_name().unwrap_or_default().to_string_lossy());
    let backlog = Backlog::parse(&Format::Prd, path, prd.as_bytes())?;
    if is_dry_run {
        out(prd.trim_end());
        return Ok(());
    }
    let has_config = options.project.dir.join(CONFIG_FILE).symlink_metadata().is_ok();
    let may_ask = is_new && !args.yes && !has_config && !options.agents.implementer.may_use_network();
    let network = options.agents.implementer.network || may_ask && ask::is_yes(ask::line(NETWORK)?);
    let lock = RunLock::take(&options.project)?;
    // Check again, since the PRD may have changed while the person answered the questions.
    may_replace()?;
    if starters::is_untouched_starter(&options) {
        files::remove(path)?;
    }
    let archived = archive::start_next(lock, &options, prd.as_bytes())?;

    new_stories::show(&backlog.stories, &draft.assumptions);
    if let Some(folder) = archived {
        let old = folder.join(path.file_name().unwrap_or_default());
        let old = old.strip_prefix(&options.project.dir).unwrap_or(&old).to_string_lossy();
        say(&format!(
            "The last PRD is now {old}, and `ralph-flow report --prd {}` still shows its evidence.",
            shell_words::quote(&old)
        ));
    }
    say(&format!("Wrote {} to {}.", text::counted(backlog.stories.len(), "story"), options.backlog_name()));
    if (is_new || !options.project.in_git) && !has_config {
        starters::write_config(&options.project.dir, network)?;
        say(&format!("Wrote {CONFIG_FILE}."));
    }
    let can_commit = if options.project.in_git {
        git::readiness::refuse_unknown_committer(&options.project).is_ok()
    } else {
        make_repository(&options)?
    };
    let commit = (can_commit && !args.flags.git.commit).then_some("--commit");
    let words = ["ralph-flow"].into_iter().chain(commit).chain(args.given.iter().map(String::as_str));
    say(&format!("Next: `{}`, with `--detach --wait` if you are leaving.", shell_words::join(words)));
    Ok(())
}

/// Makes a git repository with a first commit, and returns whether that worked. A failure is only a warning, since the
/// PRD is already written and can be run without git.
fn make_repository(options: &Options) -> Result<bool> {
    let _watchdog = Watchdog::start()?;
    let made = new_repository::make(&options.project, options.limits.check_timeout());
    match &made {
        Ok(remarks) => remarks.iter().for_each(|remark| say(remark)),
        Err(why) => err(&text::safe(&format!("warning: There is no first commit: {why:#}."))),
    }
    Ok(made.is_ok())
}

fn refuse_unfinished(options: &Options) -> Result<()> {
    if !options.backlog_path().exists() || starters::is_untouched_starter(options) {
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
    // Ctrl-C must end the program at once while it waits for the person, so the watchdog lives only for each call.
    let watchdog = Watchdog::start()?;
    let agent = cli::or_stopped(Consultant::find(options))?;
    let first = cli::or_stopped(stories::from_idea(&agent, idea, may_ask, Terminal::new()))?;
    drop(watchdog);
    let questions = &first.draft.questions;
    let questions = &questions[..if may_ask { questions.len().min(MOST_QUESTIONS) } else { 0 }];
    if !questions.is_empty() {
        err("\nAnswer each on one line, or press Enter to leave it to the agent.");
    }
    let mut answers = Vec::new();
    for (question, number) in questions.iter().zip(1..) {
        let question = text::one_line(question, 1000);
        let answer = ask::line(&format!("\n{number}. {question}"))?.unwrap_or_default();
        answers.push(Answered { question, answer });
    }
    if first.draft.has_stories() && answers.iter().all(|pair| pair.answer.is_empty()) {
        return Ok(first.draft);
    }
    let _watchdog = Watchdog::start()?;
    cli::or_stopped(stories::revised(&agent, idea, &first, &answers, Terminal::new()))
}
