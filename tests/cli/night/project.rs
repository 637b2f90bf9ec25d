//! The project as it is on the evening before a night.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::plan::{Hook, Plan};
use super::run::{MEET, Point};
use crate::world::{Project, story, which};

/// The user and each story have a section in this file.
pub const SHARED: &str = "shared.txt";
/// A tracked file that only the user edits.
pub const NOTES: &str = "notes.txt";
/// A tracked file that `setup` overwrites.
pub const GENERATED: &str = "generated.txt";
pub const BYPRODUCT: &str = "results.xml";
pub const FIRST_PROGRESS: &str = "# Progress\nAn old note.\n";

pub fn create(plan: &Plan) -> Project {
    let project = Project::empty();
    fs::write(project.side.join("meet"), MEET).unwrap();
    // Thousands of runs should not each ask the system to stay awake.
    std::os::unix::fs::symlink(which("true").unwrap(), project.bin.join("caffeinate")).unwrap();
    let checked = |(index, id): (usize, &String)| {
        story(index + 1, json!({ "verify": [Point::CheckBegins.script(id)] }))
    };
    project.write_prd(&plan.stories.iter().enumerate().map(checked).collect::<Vec<_>>());
    let section =
        |name: &str| format!("{name}\n") + &(1..=7).map(|n| format!("({name} {n})\n")).collect::<String>();
    project.write(SHARED, section("User") + &plan.stories.iter().map(|id| section(id)).collect::<String>());
    project.write(NOTES, "Notes\n");
    project.write(GENERATED, "By hand\n");
    project.write("progress.txt", FIRST_PROGRESS);
    project.write(".gitignore", ".env\nprivate/\ncache/\nlib/\ndatabase/\n");
    if plan.has_setup {
        project.write("ralph-flow.toml", format!("setup = '{}'\n", Point::Setup.script("")));
    }
    // The second commit gives an agent something to take back.
    project.sh("git init -q --template= && git add -A && git -c maintenance.auto=false commit -qm start &&
        git -c maintenance.auto=false commit -q --allow-empty -m ready");
    if let Some(hook) = plan.hook {
        let (name, point) = match hook {
            Hook::PostCommit => ("post-commit", Point::PostCommit),
            _ => ("pre-commit", Point::PreCommit),
        };
        fs::create_dir(project.dir.join(".git/hooks")).unwrap();
        project.program(&project.dir.join(".git/hooks").join(name), &point.script(""));
    }
    project
}

/// A file's text, which is empty if there is no such file.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Whether a story's check passes. `work` is the text of its file, and `dir` holds the ignored file that it may need.
pub fn passes(story: &str, work: &str, dir: &Path) -> bool {
    work.starts_with("done\n") && (!work.contains("needs lib") || dir.join("lib").join(story).exists())
}

pub fn append(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}
