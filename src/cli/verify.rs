//! `verify`.

use std::path::PathBuf;

use anyhow::Result;

use super::say;
use crate::attempt::Progress;
use crate::base::{files, text};
use crate::engine::recheck;
use crate::process::watchdog::Watchdog;
use crate::report::{self, junit};
use crate::settings::ProjectArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Only this story, done or not
    #[arg(long, value_name = "ID")]
    story: Option<String>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Run the commands in a sandbox that can write only to the project
    #[arg(long)]
    confine_checks: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn run(args: Args) -> Result<u8> {
    let mut options = super::options(&args.project_args)?;
    options.story = args.story;
    options.verifying.confine_checks |= args.confine_checks;
    let _watchdog = Watchdog::start()?;
    let audited = super::or_stopped(recheck::verify(&options, &|progress| {
        if let Progress::Checked(phase, result) = progress {
            report::err(&report::check_line("", phase, &result));
        }
    }))?;
    if let Some(path) = &args.junit {
        files::replace(path, junit::render(&audited)?.as_bytes())?;
    }

    let (mut failing, mut unproven) = (0, 0);
    for (story, results) in &audited {
        let failed: Vec<String> = results
            .iter()
            .filter(|r| !r.passed)
            .map(|r| format!("`{}` {}", text::one_line(&r.command, 120), r.outcome()))
            .collect();
        let (word, detail) = if !failed.is_empty() {
            failing += 1;
            ("FAILED", format!(": {}", failed.join("; ")))
        } else if results.iter().any(|result| result.is_evidence()) {
            ("ok", String::new())
        } else {
            unproven += 1;
            ("unchecked", ": no command proves it".to_owned())
        };
        say(&format!("{word:9} {} - {}{detail}", story.id, text::one_line(&story.title, 80)));
    }
    let passing = audited.len() - failing - unproven;
    say(&format!(
        "{} checked: {passing} ok, {failing} failed, {unproven} unchecked.",
        text::counted(audited.len(), "story")
    ));
    Ok(u8::from(failing > 0))
}
