//! `init`.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use super::say;
use crate::backlog::PRD_SCHEMA;
use crate::base::{files, text};
use crate::settings::{CONFIG_FILE, Flags, Options, ProjectArgs};
use crate::verify::gate::{Gate, Gates};
use crate::verify::toolchain;

const CONFIG: &str = include_str!("../../fixtures/starter.toml");
const SCHEMA_FILE: &str = ".ralph-flow/prd.schema.json";

#[derive(clap::Args)]
pub struct Args {
    /// What you want built. An agent studies the project, asks a few questions and writes the PRD
    /// [default: write a starter prd.json and ralph-flow.toml]
    idea: Vec<String>,
    /// Ask nothing, and print what the agent assumed
    #[arg(long, short, requires = "idea")]
    pub yes: bool,
    /// Archive the PRD even if it has stories that are not done
    #[arg(long, requires = "idea")]
    pub force: bool,
    #[command(flatten)]
    pub flags: Flags,
}

pub fn run(args: &Args) -> Result<()> {
    match super::persons_text(&args.idea) {
        Some(idea) => super::idea::run(args, &idea),
        None if args.idea.is_empty() && !args.flags.output.dry_run => {
            write_starters(&args.flags.project_args)
        }
        None => bail!(
            "there is no idea to work from; say what you want built, as in `ralph-flow init \"Add tags\"`"
        ),
    }
}

/// Whether the PRD is the starter, with nothing of the user's in it.
pub fn is_untouched_starter(options: &Options) -> bool {
    let project = &options.project.dir;
    let path = options.backlog_path();
    let gates = toolchain::detect(project, &[]).combined();
    let starter = starter_prd(project, path.strip_prefix(project).unwrap_or(path), &gates);
    files::read(path).is_ok_and(|bytes| bytes == starter.as_bytes())
}

fn write_starters(project_args: &ProjectArgs) -> Result<()> {
    let project = super::project(project_args)?.dir;
    let gates = toolchain::detect(&project, &[]).combined();
    let prd = project_args.prd.as_deref().unwrap_or(Path::new("prd.json"));
    match &toolchain::stack(&project)[..] {
        [] => say("Found no toolchain yet. Gates are detected again as the project grows."),
        stack => say(&format!("Found {}.", stack.join(", "))),
    }
    gates.iter().for_each(|(gate, command)| say(&format!("  {gate}: {command}")));

    let starters = [
        (Path::new(CONFIG_FILE), config(&project, &gates)),
        (prd, starter_prd(&project, prd, &gates)),
        (Path::new(SCHEMA_FILE), PRD_SCHEMA.to_owned()),
    ];
    for (name, content) in starters {
        if project.join(name).symlink_metadata().is_ok() {
            say(&format!("Kept {}, which is there already.", name.display()));
        } else {
            files::replace(&project.join(name), content.as_bytes())?;
            say(&format!("Wrote {}.", name.display()));
        }
    }
    say(&format!(
        "\nNext: write your stories in {}, or have an agent do it with `ralph-flow init \"your idea\"`.\n\
         Then run `ralph-flow doctor` and `ralph-flow --dry-run`.",
        prd.display()
    ));
    Ok(())
}

fn config(project: &Path, gates: &Gates) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let line = |gate: Gate| match gates.get(&gate) {
        Some(command) => format!("{gate} = {}\n", quoted(command)),
        None => format!("# {gate} = \"\"\n"),
    };
    let setup = toolchain::missing_install(project).unwrap_or("npm install".to_owned());
    CONFIG.replace("SETUP", &quoted(&setup)).replace("GATES\n", &Gate::ALL.map(line).concat())
}

fn starter_prd(project: &Path, prd: &Path, gates: &Gates) -> String {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let mut criteria = vec!["Say what is true when it is done, so that somebody reading the diff could tell"];
    criteria.extend(gates.contains_key(&Gate::Test).then_some("Tests pass"));
    criteria.push("Typecheck passes");
    let branch = Some(text::slug(&name)).filter(|slug| !slug.is_empty()).unwrap_or("work".to_owned());
    let prd = json!({
        "$schema": format!("./{}{SCHEMA_FILE}", "../".repeat(prd.components().count().saturating_sub(1))),
        "project": name,
        "branchName": format!("ralph/{branch}"),
        "description": "What you are building, in a sentence or two",
        "userStories": [{
            "id": "US-001",
            "title": "Replace this with your first story",
            "description": "One change, small enough for a single sitting",
            "acceptanceCriteria": criteria,
            "priority": 1,
            "type": "AFK",
            "blockedBy": [],
            "passes": false,
            "notes": "",
        }],
    });
    format!("{prd:#}\n")
}
