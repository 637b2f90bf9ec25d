//! `explain`: showing how each criterion will be checked.

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use super::say;
use crate::backlog::Backlog;
use crate::base::text;
use crate::engine::story::briefing::Known;
use crate::journal::Journal;
use crate::report::out_json;
use crate::settings::{Options, ProjectArgs};
use crate::verify::Plan;

const NO_BROWSER: &str = "unchecked, unless there is a Chromium and a site to open by then";

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// Only this story
    #[arg(long, value_name = "ID")]
    story: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn run(args: ExplainArgs) -> Result<()> {
    let options = super::options(&args.project_args)?;
    let backlog = options.load_backlog()?;
    let rules = options.rules(&backlog);
    let tooling = options.tooling();
    let stories = match &args.story {
        Some(id) => vec![backlog.find(id)?],
        None => backlog.stories.iter().collect(),
    };
    let history = Journal::history(&options.project.journal())?;
    let known = Known { name: &options.backlog_name(), backlog: &backlog, history: &history };
    let plans = stories
        .into_iter()
        .map(|story| (story, rules.plan(&known.amended(story), &tooling, &Default::default())));
    if args.json {
        let stories = plans.map(
            |(story, plan)| json!({ "id": story.id, "criteria": plan.criteria, "checks": plan.commands(), "not_run": plan.not_run }),
        );
        out_json(&json!({ "stories": stories.collect::<Vec<_>>() }));
    } else {
        let stories = plans.map(|(story, plan)| {
            format!("{} - {}\n{}", story.id, text::one_line(&story.title, 100), describe(&options, &plan))
        });
        let nested = tooling.parts.iter().filter(|part| part.is_nested()).map(|part| {
            let gates: String =
                part.gates.iter().map(|(gate, command)| format!("\n  {gate}: {command}")).collect();
            format!("For a story that changes {}/, the gates also have these commands:{gates}", part.folder)
        });
        say(&stories.chain(nested).join("\n\n"));
    }
    Ok(())
}

pub fn describe(options: &Options, plan: &Plan) -> String {
    let mut lines = Vec::new();
    for criterion in &plan.criteria {
        let mut ways: Vec<String> =
            criterion.commands.iter().map(|command| format!("run: {command}")).collect();
        if ways.is_empty() {
            ways.extend(
                criterion
                    .gates
                    .iter()
                    .map(|gate| format!("the {gate} gate, if the project has a command for it by then")),
            );
        }
        if criterion.browser {
            let browser = options.rules(&Backlog::default()).browser_in(&options.tooling());
            ways.push(browser.map_or_else(|| NO_BROWSER.to_owned(), |browser| browser.describe()));
        }
        if criterion.review {
            if plan.not_run.contains(&criterion.text) {
                ways.push("not run as it is written".to_owned());
            }
            let has_reviewer = options.agents.reviewer.is_some();
            let review = if has_reviewer { "ask the reviewer" } else { "unchecked, with no reviewer" };
            ways.push(review.to_owned());
        }
        lines.push(format!("  {}", text::one_line(&criterion.text, 300)));
        lines.extend(ways.iter().map(|way| format!("    → {way}")));
    }
    let is_listed = |command| plan.criteria.iter().any(|criterion| criterion.commands.contains(command));
    for check in plan.checks.iter().filter(|check| !is_listed(&check.command)) {
        lines.push(format!(
            "  {} run: {}",
            if check.implied { "If it passed before the story," } else { "Also" },
            check.command
        ));
    }
    if lines.is_empty() { "  none".to_owned() } else { lines.join("\n") }
}
