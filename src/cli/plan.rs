//! `plan`.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::json;

use crate::base::text;
use crate::engine::planner::{Kind, Planned, Size};
use crate::process::watchdog::Watchdog;
use crate::report::{Terminal, err, out};
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    /// What you want done, in English or Korean
    request: String,
    /// The kind of work [default: told from the request]
    #[arg(long = "type", value_name = "T", ignore_case = true)]
    kind: Option<Kind>,
    /// One file, 2 to 5, or more: 10, 30 or 50 iterations [default: an agent studies the code]
    #[arg(long, value_name = "S", ignore_case = true)]
    size: Option<Size>,
    /// Names docs/ralph-NAME/. A plan that has this name already is carried on
    #[arg(long, value_name = "NAME")]
    slug: Option<String>,
    /// Run without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: &Args) -> Result<u8> {
    let options = settings::resolve(super::site(&args.flags.place)?, &args.flags)?;
    let kind = args.kind.or_else(|| Kind::of(&args.request)).map_or_else(ask_for_kind, Ok)?;
    let mut planned = Planned::new(&options, &args.request, kind, args.size, args.slug.as_deref())?;
    if !args.flags.dry_run {
        if !args.yes && !std::io::stdin().is_terminal() {
            bail!("there is no terminal to ask in; pass --yes to run the plan, or --dry-run to see it");
        }
        let _watchdog = Watchdog::start()?;
        planned.study(&options, Terminal::new())?;
    }

    let prompt = planned.prompt(&options, false)?;
    if args.flags.dry_run && args.flags.json {
        let shown = json!({
            "type": kind, "size": planned.size(), "max_iterations": planned.max_iterations(),
            "completion_promise": kind.promise(), "handoff": planned.handoff(), "prompt": prompt,
        });
        out(&shown.to_string());
        return Ok(0);
    }
    let shown = text::printable(&format!("{prompt}\n{}", planned.summary()));
    if args.flags.dry_run {
        out(&shown);
        return Ok(0);
    }
    err(&shown);
    if !args.yes && !matches!(&*ask("Run it? Each finished phase will be committed. [y/N]")?, "y" | "yes") {
        err("Nothing was run.");
        return Ok(1);
    }
    super::run::run(&args.flags, |options| planned.adopt(options, prompt))
}

fn ask_for_kind() -> Result<Kind> {
    if std::io::stdin().is_terminal() {
        let answer = ask("Is this a feature, a bugfix, a refactor or to optimize?")?;
        if let Some(kind) = Kind::from_str(&answer, true).ok().or_else(|| Kind::of(&answer)) {
            return Ok(kind);
        }
    }
    bail!(
        "the request does not say what kind of work it is; pass --type feature, bugfix, refactor or optimize"
    )
}

fn ask(question: &str) -> Result<String> {
    err(question);
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_lowercase())
}
