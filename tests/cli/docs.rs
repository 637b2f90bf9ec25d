//! The parts of the manual that could drift from the code.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::world::*;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Each heading of a help text that has commands under it, with their names.
fn command_groups(help: &str) -> Vec<(&str, Vec<&str>)> {
    let sections = help.split("\n\n").filter_map(|section| section.split_once(":\n"));
    let groups = sections.filter(|(heading, _)| *heading != "Examples").map(|(heading, rows)| {
        let names = rows.lines().filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
        (heading, names.filter(|name| name.starts_with(char::is_lowercase)).collect::<Vec<_>>())
    });
    groups.filter(|(_, names)| !names.is_empty()).collect()
}

/// The help of a command and of those under it, without the groups of options that were shown before.
fn reference(project: &Project, command: &[&str], shown: &mut Vec<String>) -> String {
    let help = project.cli(&[command, &["-h"]].concat()).exits(0).out;
    let (mut parts, mut repeated) = (Vec::new(), Vec::new());
    for part in help.trim_end().split("\n\n") {
        let squeezed = part.split_whitespace().collect::<Vec<_>>().join(" ");
        match part.split_once(":\n") {
            Some((heading, _)) if shown.contains(&squeezed) => {
                repeated.extend((heading != "Options").then_some(heading))
            }
            _ => parts.push(part),
        }
        shown.push(squeezed);
    }
    let name = [&["ralph-flow"], command].concat().join(" ");
    let mut page = format!("\n## {name}\n\n```text\n{}\n```\n", parts.join("\n\n"));
    if !repeated.is_empty() {
        page += &format!("\nIt also takes the options above under {}.\n", repeated.join(", "));
    }
    let names = command_groups(&help).into_iter().flat_map(|(_, names)| names);
    for name in names.filter(|name| *name != "help") {
        page += &reference(project, &[command, &[name]].concat(), shown);
    }
    page
}

#[test]
fn the_command_reference_is_the_help() {
    let intro = "# Commands\n\nGenerated from `--help` by `UPDATE_DOCS=1 cargo test docs::`.\n";
    let page = intro.to_owned() + &reference(&Project::empty(), &[], &mut Vec::new());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(in_repository("docs/commands.md"), &page).unwrap();
    }
    assert!(read("docs/commands.md") == page, "run `UPDATE_DOCS=1 cargo test docs::`");
}

#[test]
fn the_help_groups_the_commands_on_one_screen() {
    let project = Project::empty();
    let help = project.cli(&["--help"]).exits(0).out;
    let groups =
        command_groups(&help).into_iter().map(|(title, names)| format!("{title}: {}", names.join(" ")));
    let expected = [
        "Start: demo init convert add doctor",
        "Run: run loop plan hook pr worker",
        "Look: status watch report explain validate verify",
        "Step in: answer steer pause resume cancel approve reopen shelf",
        "Other: schema completions man",
    ];
    assert_eq!(groups.collect::<Vec<_>>(), expected);
    assert!(help.lines().count() <= 46 && !help.contains("--on-fail"), "{help}");
    assert_eq!(project.cli(&["help"]).exits(0).out, help);

    assert_has(&project.cli(&["run", "--help"]).exits(0).out, &["--on-fail"]);
    assert_has(&project.cli(&["man"]).exits(0).out, &[r"\-\-on\-fail"]);
    let completions = project.cli(&["completions", "fish"]).exits(0).out;
    assert!(completions.lines().any(|line| line.contains("needs_command") && line.contains("-l on-fail")));
}

#[test]
fn the_config_example_is_valid_and_has_every_key() {
    let page = read("docs/config.md");
    let example = page.split("```").nth(1).unwrap().trim_start_matches("toml");
    let project = Project::new(&stories(1), &[("ralph-flow.toml", example)]);
    project.cli(&["validate", "--prd=prd.json"]).exits(0);

    project.write("ralph-flow.toml", "nothing_like_a_key = 1");
    let complaint = project.cli(&["validate"]).exits(2).err;
    let keys = complaint.split_once("one of: ").unwrap().1.trim().split(", ");
    for key in keys {
        assert!(example.contains(&format!("{key} = ")) || example.contains(&format!("[{key}]")), "{key}");
    }
}

#[test]
fn the_example_prd_keeps_the_house_rules() {
    let page = read("docs/prd.md");
    let project = Project::empty();
    project.write("prd.json", page.split_once("```json").unwrap().1.split("```").next().unwrap());
    project.cli(&["validate", "--strict"]).exits(0);
}

#[test]
fn every_event_and_field_is_documented() {
    let (page, project) = (read("docs/events.md"), Project::new(&stories(2), &[]));
    let run = project
        .run(&["--json", "--stall=1"], &format!("echo hello; [ $RALPH_STORY_ID = US-001 ] && {HONEST}"));
    for line in run.out.lines() {
        let event: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        let name = format!("`{}`", event["event"].as_str().unwrap());
        let row = page.lines().find(|row| row.starts_with('|') && row.contains(&name)).expect(&name);
        for field in event.keys().filter(|field| !["event", "time"].contains(&field.as_str())) {
            assert!(row.contains(&format!("`{field}`")), "{name} has {field}");
        }
    }
}

#[test]
fn links_lead_somewhere() {
    let mut pages = files_under(&in_repository("docs"));
    pages.extend(["README.md", "CONTRIBUTING.md"].map(in_repository));
    for page in pages.iter().filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let is_it = |line: &str| {
                    line.trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(['?', '.', '\''], "")
                        .replace(' ', "-")
                        == anchor
                };
                std::fs::read_to_string(&target).unwrap().lines().any(is_it)
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{link} in {}", page.display());
        }
    }
}

#[test]
fn the_first_night_goes_as_its_page_says() {
    let project = Project::new(&[], &[]);
    std::os::unix::fs::symlink(BINARY, project.bin.join("ralph-flow")).unwrap();
    let mut titles = ["One", "Two", "Three", "Four", "Five"].map(
        |title| json!({ "id": title, "title": title, "acceptanceCriteria": ["It works"], "blockedBy": [] }),
    );
    titles[4]["type"] = "HITL".into();
    let agent = format!(
        r#"cat > "$SIDE/prompt"; case $RALPH_ROLE.$RALPH_STORY_ID in
        plan.*) {};;
        review.*) {};;
        *US-003) grep -q euros "$SIDE/prompt" && {HONEST} || echo '{{"status": "blocked", "summary": "Which currency?"}}';;
        *) {HONEST};; esac"#,
        drafting(&[], json!({ "stories": titles })),
        verdict(Some(true), "seen in the diff"),
    );
    project.program(&project.bin.join("agent"), &agent);
    project.write("ralph-flow.toml", "agent_cmd = 'agent'");
    let page = read("docs/first-night.md");
    let commands =
        page.split("## More stories").next().unwrap().lines().filter(|it| it.starts_with("ralph-flow "));
    let mut watch = None;
    for command in commands {
        match command.starts_with("ralph-flow watch") {
            true => {
                watch = Some(project.spawn(&["watch"], ""));
                wait_until(|| project.passed().len() == 3 && project.cli(&["status"]).out.contains("parked"));
            }
            false => _ = project.sh(&format!("yes | {command}")),
        }
    }
    watch.unwrap().finish().exits(0);
    assert_eq!(project.passed().len(), 5);
}
