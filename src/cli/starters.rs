//! The first PRD and config of a project.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::say;
use crate::backlog::PRD_SCHEMA;
use crate::base::{files, text};
use crate::settings::{CONFIG_FILE, Options, ProjectArgs};
use crate::toolchain;
use crate::toolchain::gate::{Gate, Gates};

pub const CONFIG: &str = include_str!("../../fixtures/starter.toml");

pub const SCHEMA_FILE: &str = ".ralph-flow/prd.schema.json";

/// Whether the PRD is the starter, with nothing of the user's in it.
pub fn is_untouched_starter(options: &Options) -> bool {
    let project = &options.project.dir;
    let path = options.backlog_path();
    let gates = toolchain::detect(project, &[]).combined();
    let starter = starter_prd(project, path.strip_prefix(project).unwrap_or(path), &gates);
    files::read(path).is_ok_and(|bytes| bytes == starter.as_bytes())
}

pub fn write_starters(project_args: &ProjectArgs) -> Result<()> {
    let project = super::project(project_args)?.dir;
    let gates = toolchain::detect(&project, &[]).combined();
    let prd = project_args.prd.as_deref().unwrap_or(Path::new("prd.json"));
    match &toolchain::stack(&project)[..] {
        [] => say("Found no toolchain yet. Gates are detected again as the project grows."),
        stack => say(&format!("Found {}.", stack.join(", "))),
    }
    gates.iter().for_each(|(gate, command)| say(&format!("  {gate}: {command}")));

    let starters = [
        (Path::new(CONFIG_FILE), config(&gates)),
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

/// Writes the starter config. It names no gate, so that each gate is detected as the project grows.
pub fn write_config(project: &Path, network: bool) -> Result<()> {
    let starter = config(&Gates::new());
    let text = if network { starter.replace("# network = true ", "network = true   ") } else { starter };
    files::replace(&project.join(CONFIG_FILE), text.as_bytes())
}

pub fn config(gates: &Gates) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let line = |gate: Gate| match gates.get(&gate) {
        Some(command) => format!("{gate} = {}\n", quoted(command)),
        None => format!("# {gate} = \"\"\n"),
    };
    CONFIG.replace("GATES\n", &Gate::ALL.map(line).concat())
}

pub fn starter_prd(project: &Path, prd: &Path, gates: &Gates) -> String {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let mut criteria = vec!["Say what is true when it is done, so that somebody reading the diff could tell"];
    if gates.contains_key(&Gate::Test) {
        criteria.push("Tests pass");
    }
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
