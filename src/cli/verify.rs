//! `verify`: checking again the stories that are marked done.

use std::path::PathBuf;

use anyhow::Result;

use super::say;
use crate::attempt::Progress;
use crate::base::{files, text};
use crate::engine::commands::audit::{self, Judgement};
use crate::engine::jobs::recheck;
use crate::process::watchdog::Watchdog;
use crate::report::{self, Terminal, junit};
use crate::settings::{self, Flags};
use crate::verify::{CheckResult, Failure, Verified};

#[derive(clap::Args)]
#[command(mut_arg("story", |story| story.help("Only this story, done or not")))]
pub struct RecheckArgs {
    /// Also have the reviewer judge the stories that are marked done without evidence
    #[arg(long)]
    review: bool,
    /// Reopen those that it rejects, with its reasons
    #[arg(long, requires = "review")]
    reopen: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

enum StoryOutcome {
    Ok,
    Failed(String),
    Unchecked(String),
}

pub fn run(args: &RecheckArgs) -> Result<u8> {
    let output = &args.flags.output;
    anyhow::ensure!(
        !output.dry_run && !output.json,
        "verify has no --dry-run or --json; use `explain` or --junit"
    );
    let project = super::project(&args.flags.project_args)?;
    if args.review {
        super::recover(&project)?;
    }
    let options = settings::resolve(project, &args.flags)?;
    let _watchdog = Watchdog::start()?;
    let checked = super::or_stopped(recheck::verify(&options, &|progress| match progress {
        Progress::Checked(phase, result) => report::err(&report::check_line("", phase, &result)),
        Progress::Remark(remark) => report::err(&text::safe(&format!("warning: {remark}"))),
        _ => {}
    }))?;
    let judgements = match args.review {
        true => super::or_stopped(audit::review(&options, &checked, Terminal::new()))?,
        false => checked.iter().map(|_| None).collect(),
    };
    let rejected =
        checked.iter().zip(&judgements).filter_map(|(Verified { story, .. }, judgement)| match judgement {
            Some(Judgement::NotMet(failure)) => Some((story, failure)),
            _ => None,
        });
    let mut rejected: Vec<_> = rejected.collect();
    if let Some(path) = &args.junit {
        files::replace(path, junit::render(&checked, &rejected)?.as_bytes())?;
    }

    let [mut passing, mut failing, mut unproven] = [0; 3];
    for (Verified { story, results, .. }, judgement) in checked.iter().zip(&judgements) {
        let (count, word, detail) = match outcome(results, judgement.as_ref()) {
            StoryOutcome::Ok => (&mut passing, "ok", String::new()),
            StoryOutcome::Failed(why) => (&mut failing, "FAILED", why),
            StoryOutcome::Unchecked(why) => {
                (&mut unproven, "unchecked", format!(": {}", text::one_line(&why, 300)))
            }
        };
        *count += 1;
        say(&format!("{word:9} {} - {}{detail}", story.id, text::one_line(&story.title, 80)));
    }
    say(&format!(
        "{} checked: {passing} ok, {failing} failed, {unproven} unchecked.",
        text::counted(checked.len(), "story")
    ));

    rejected.retain(|(story, _)| story.done);
    let ids = text::listed(&rejected.iter().map(|(story, _)| &story.id).collect::<Vec<_>>(), 20);
    if args.reopen && !rejected.is_empty() {
        audit::reopen(&options, &rejected)?;
        say(&format!("Reopened {ids}. The next run gets the reviewer's reasons."));
    } else if !rejected.is_empty() {
        say(&format!("With --reopen, {ids} would go back to the agent with these reasons."));
    }
    Ok(u8::from(failing > 0))
}

fn outcome(results: &[CheckResult], judgement: Option<&Judgement>) -> StoryOutcome {
    let failed = results.iter().filter(|result| !result.passed && !result.is_excused);
    let failed: Vec<String> =
        failed.map(|it| format!("`{}` {}", text::one_line(&it.command, 120), it.outcome())).collect();
    let commands = if failed.is_empty() { String::new() } else { format!(": {}", failed.join("; ")) };
    match judgement {
        Some(Judgement::NotMet(Failure { detail, .. })) => StoryOutcome::Failed(format!(
            "{commands}\n{}",
            textwrap::indent(&detail.replace("\n\n", "\n"), &" ".repeat(10))
        )),
        _ if !failed.is_empty() => StoryOutcome::Failed(commands),
        Some(Judgement::Unknown(why)) => StoryOutcome::Unchecked(why.clone()),
        None if !results.iter().any(CheckResult::is_evidence) => {
            StoryOutcome::Unchecked("no command proves it".to_owned())
        }
        Some(Judgement::Met) | None => StoryOutcome::Ok,
    }
}
