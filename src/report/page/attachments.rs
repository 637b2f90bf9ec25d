//! The bulky evidence, diffs and screenshots, within one budget for the whole page.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::story::{Account, Lines, Screenshot};
use crate::base::files;
use crate::git::{self, Objects, Project, patch};
use crate::verify;

const ALL_DIFFS: usize = 3_000_000;
const SMALLEST_DIFF: usize = 2000;
const LARGEST_DIFF: usize = 100_000;
const ALL_SCREENSHOTS: u64 = 12_000_000;
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

pub fn attach(stories: &mut [Account], project: &Project) {
    let changed: usize = stories.iter().map(|story| story.changes.len()).sum();
    let share = (ALL_DIFFS / changed.max(1)).clamp(SMALLEST_DIFF, LARGEST_DIFF);
    // Outside git, snapshots go when the run ends.
    let objects = project.in_git.then(|| Objects::open(project));
    let mut room = ALL_SCREENSHOTS;
    for story in stories {
        if let Some(objects) = &objects {
            for change in &mut story.changes {
                change.diff = group(&patch::render(objects, change.deltas, share, verify::weight_in_diff));
            }
        }
        let screenshot = |path: &String| Screenshot {
            base64: read_png(&project.absolute(path), project, &mut room),
            path: path.clone(),
        };
        story.screenshots =
            story.judged.iter().flat_map(|attempt| &attempt.screenshots).map(screenshot).collect();
    }
}

/// An agent can write to the logs, so a link there must not draw some other file into the page.
fn read_png(path: &Path, project: &Project, room: &mut u64) -> Option<String> {
    let path = Some(files::resolved(path)).filter(|path| git::logs::is_log(project, path))?;
    let size = path.metadata().ok().filter(|file| file.is_file())?.len();
    *room = room.checked_sub(size)?;
    files::read(&path).ok().filter(|bytes| bytes.starts_with(PNG)).map(|bytes| BASE64_STANDARD.encode(bytes))
}

fn group(patch: &str) -> Vec<Lines> {
    const KINDS: &[(&str, &str)] = &[
        ("--- a/", "file"),
        ("+++ b/", "file"),
        ("--- /dev/null", "file"),
        ("+++ /dev/null", "file"),
        ("+", "added"),
        ("-", "removed"),
        (" ", "same"),
    ];
    let mut groups: Vec<Lines> = Vec::new();
    for line in patch.split_inclusive('\n') {
        let kind = KINDS.iter().find(|(start, _)| line.starts_with(start)).map_or("aside", |(_, kind)| kind);
        match groups.last_mut().filter(|last| last.kind == kind) {
            Some(last) => last.text += line,
            None => groups.push(Lines { kind, text: line.to_owned() }),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_a_kind_are_grouped() {
        let groups = group("--- a/x\n+++ b/x\n@@ -1 +1 @@\n a\n--- sql comment\n+b\n+c\n");
        let kinds: Vec<&str> = groups.iter().map(|lines| lines.kind).collect();
        assert_eq!(kinds, ["file", "aside", "same", "removed", "added"]);
    }

    #[test]
    fn only_pictures_in_the_logs_are_read_and_only_while_there_is_room() {
        let folder = tempfile::tempdir().unwrap();
        let project = Project::outside_git(folder.path().to_owned());
        let logs = project.logs();
        let outside = folder.path().join("private.png");
        for (path, bytes) in [(&logs.join("ok.png"), PNG), (&logs.join("text.png"), b"text"), (&outside, PNG)]
        {
            files::store(path, bytes).unwrap();
        }
        std::os::unix::fs::symlink(&outside, logs.join("link.png")).unwrap();
        let cases = [
            ("ok", 8, true),
            ("ok", 7, false),
            ("text", 99, false),
            ("link", 99, false),
            ("gone", 99, false),
        ];
        for (name, mut room, is_read) in cases {
            assert_eq!(
                read_png(&logs.join(format!("{name}.png")), &project, &mut room).is_some(),
                is_read,
                "{name}"
            );
        }
    }
}
