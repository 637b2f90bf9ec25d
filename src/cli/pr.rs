//! `pr`: pushing the branch, opening its pull request, and repairing what CI finds.

use anyhow::{Result, bail};

use super::say;
use crate::base::text;
use crate::github::fix::Fixer;
use crate::github::gh::Gh;
use crate::github::pull::Proposal;
use crate::journal::control;
use crate::process::watchdog::Watchdog;
use crate::report::{Notifier, Reporter, Terminal, err};
use crate::settings::{self, Flags};
use crate::{process, stop};

#[derive(clap::Args)]
pub struct PrArgs {
    /// Open it as a draft
    #[arg(long)]
    draft: bool,
    /// The branch to merge into [default: the branch's `gh-merge-base`, or else the default branch]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Then wait for CI, and repair failed checks, a conflict and review comments, within the limits of one run
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: &PrArgs) -> Result<u8> {
    if process::is_agents() {
        bail!(control::NOT_FOR_AGENTS);
    }
    let output = &args.flags.output;
    if output.json || output.detach {
        bail!("pr has no --json or --detach; `watch --json` follows a repair, and `nohup` keeps it running");
    }
    let project = super::project(&args.flags.project_args)?;
    super::recover(&project)?;
    let options = settings::resolve(project, &args.flags)?;
    options.load_backlog()?;
    let _watchdog = Watchdog::start_for_run(&options.project.scratch())?;
    let gh = Gh::find(&options.project.dir)?;
    let proposal = Proposal::new(&gh, &options, args.base.as_deref())?;
    if output.dry_run {
        let (title, body) = proposal.text(0)?;
        say(&format!(
            "This would push {} to {}, and propose it for {} as: {title}\n\n{body}",
            proposal.branch, proposal.remote, proposal.base
        ));
        return Ok(0);
    }
    let pull = proposal.publish(args.draft)?;
    let verb = if pull.is_new { "opened" } else { "updated" };
    err(&text::safe(&format!(
        "Pushed {} to {}, and {verb} its pull request.",
        proposal.branch, proposal.remote
    )));
    say(&pull.url);
    if !args.fix {
        return Ok(0);
    }

    let reporters = || {
        let notifier =
            options.output.notify.clone().map(|command| Notifier::new(command, options.project.dir.clone()));
        let notifier = notifier.map(|notifier| Box::new(notifier) as Box<dyn Reporter>);
        notifier.into_iter().chain([Box::new(Terminal::new()) as _]).collect()
    };
    let _awake = process::keep_awake();
    let fixer = Fixer {
        gh: &gh,
        proposal: &proposal,
        pull: &pull,
        tell: &|it| err(&text::safe(it)),
        reporters: &reporters,
    };
    match stop::as_value(fixer.run(&options))? {
        Ok(message) => say(&message),
        Err(stop) => {
            say(&format!("Stopped: {}. {}\nNext: {}", stop.reason, stop.message, stop.next_step));
            return Ok(stop.exit_code());
        }
    }
    Ok(0)
}
