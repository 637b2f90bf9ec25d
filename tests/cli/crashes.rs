//! A run may be killed at any moment.

use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::world::*;

const JOURNAL: &str = ".git/ralph-flow/journal.jsonl";

fn assert_each_story_landed_once(project: &Project, count: usize) {
    let mut subjects = project.subjects();
    subjects.sort();
    assert_eq!(subjects, (1..=count).map(|n| format!("feat: [US-{n:03}] - Story {n}")).collect::<Vec<_>>());
    assert_eq!(project.sh("git status --porcelain"), "?? diary.txt");
    assert_eq!(project.read("progress.txt").matches("- Passed").count(), count);
    assert_eq!(project.sh("git ls-files 'US-*'").lines().count(), count);
}

/// Kills runs at random moments until `kills` have hit, in as many projects as that takes.
fn kill_at_random(kills: usize, mode: &[&str]) {
    let (mut random, mut hits) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), 0);
    while hits < kills {
        let (count, args) = (kills.min(30), [mode, &["--max-iterations=99"]].concat());
        let project = Project::new(&stories(count), &[]);
        project.write("diary.txt", "private\n");
        // The longest wait before a kill, in milliseconds. It adapts to the machine, so that kills land in every phase.
        let mut window = 50.0_f64;
        while hits < kills && project.passed().len() < count {
            let done = project.passed();
            let run = project.start(&args, HONEST);
            std::thread::sleep(Duration::from_secs_f64(random.random_range(0.0..window) / 1000.0));
            run.signal(libc::SIGKILL);
            let code = run.finish().code;
            assert!(code == 0 || code == -libc::SIGKILL);
            assert!(done.iter().all(|id| project.passed().contains(id)));
            hits += usize::from(code != 0);
            window *= if project.passed().len() > done.len() { 0.85 } else { 1.2 };
        }
        project.run(&args, HONEST).exits(0);
        assert_each_story_landed_once(&project, count);
    }
}

#[test]
fn random_kills_lose_and_repeat_nothing() {
    kill_at_random(20, IN_COPY);
}

#[test]
fn random_kills_in_place_lose_and_repeat_nothing() {
    kill_at_random(10, IN_PLACE);
}

#[test]
fn random_kills_of_a_parallel_run_lose_and_repeat_nothing() {
    kill_at_random(15, &["--jobs=3"]);
}

#[test]
#[ignore = "takes minutes"]
fn soak_of_a_thousand_kills() {
    kill_at_random(1000, IN_COPY);
}

/// A run writes each record before its next action, so making one write fail is the same as a crash at that point.
#[test]
fn the_journal_may_be_cut_at_every_record() {
    let agent = format!("echo $RALPH_STORY_ID >> app.txt; [ -e draft ] && {HONEST}; touch draft");
    let fresh = || {
        let project = Project::new(&stories(2), &[]);
        project.write("diary.txt", "private\n");
        project
    };
    let args = ["--commit", "--no-review", "--agent-cmd", &agent];
    let whole = fresh();
    whole.cli(&args).exits(0);
    let journal = whole.read(JOURNAL);
    let (header, records) = journal.split_once('\n').unwrap();
    let mut end = header.len() + 1;
    for record in records.lines() {
        // The journal is padded so that it reaches the limit on file size halfway through this record. No other file
        // grows that large.
        let project = fresh();
        project.write(JOURNAL, format!("{header}\n{}\n", " ".repeat(128 * 512 - end - record.len() / 2)));
        end += record.len() + 1;
        let limited = ["-c", r#"ulimit -f 128; exec "$@""#, "sh", BINARY];
        let cut = project.command("sh").args(limited).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&cut.stderr);
        // Only a step that can't be written ends the run, and an event does not. A short step may fit under the limit
        // after all, because the times in earlier records vary in length.
        let must_fail = record.starts_with("{\"step") && record.len() > 100;
        assert!(!must_fail || said.contains("journal.jsonl: File too large"), "{record}: {said}");
        project.cli(&args).exits(0);
        assert_each_story_landed_once(&project, 2);
    }
}

#[test]
fn a_torn_or_damaged_line_costs_only_itself() {
    let project = Project::new(&stories(1), &[]);
    project.run(&["--commit", "--max-iterations=1"], "touch half").exits(1);
    project.sh(&format!(r#"printf '{{"step":"nonsense"}}\n\377\n{{"step":"pas' >> {JOURNAL}"#));
    project.run(&["--commit"], HONEST).exits(0);
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn a_half_written_prd_is_cleared_away() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(&["--commit"], HANG);
    project.wait_for_trace("hanging");
    run.signal(libc::SIGKILL);
    run.finish();
    project.write(".ralph-flow-tmpAb12Cd", "{");
    project.run(&["--commit"], HONEST).exits(0);
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn a_journal_from_a_later_release_is_refused() {
    let project = Project::new(&stories(1), &[]);
    project.write(JOURNAL, "{\"format\":\"ralph-flow journal\",\"version\":2}\n");
    assert!(project.run(&[], HONEST).exits(2).err.contains("upgrade"));
}

#[test]
fn an_agent_that_cheats_and_kills_the_run_gains_nothing() {
    for mode in MODES {
        let project =
            Project::new(&stories(2), &[("ralph-flow.toml", "stall = 4\n"), ("progress.txt", "old\n")]);
        project.write("diary.txt", "private\n");
        let cheat = format!(
            "touch half; {CLAIM_ALL}; echo 'prd = 3' > ralph-flow.toml; : > progress.txt
        git checkout -qb side; git add -A; git commit -qm all; rm diary.txt; {HANG}"
        );
        let run = project.start(mode, &cheat);
        project.wait_for_trace("hanging");
        run.signal(libc::SIGKILL);
        run.finish();
        wait_until(|| project.survivors().is_empty());
        project.run(mode, HONEST).exits(0);
        assert_each_story_landed_once(&project, 2);
        assert_eq!(
            project.sh("git branch --show-current; git ls-files half; head -1 progress.txt"),
            "main\nhalf\nold"
        );
    }
}

#[test]
fn a_commit_that_was_under_way_is_finished_not_repeated() {
    for mode in MODES {
        for hook in ["pre-commit", "post-commit"] {
            let project = Project::new(&stories(1), &[]);
            project.write("diary.txt", "private\n");
            project.hook(hook, WAIT_FOR_GO);
            let run = project.start(mode, HONEST);
            project.wait_for_trace("waiting");
            run.signal(libc::SIGKILL);
            run.finish();
            let next = project.start(mode, HONEST);
            project.go();
            next.finish().exits(0);
            assert_each_story_landed_once(&project, 1);
            assert_eq!(project.calls("implement").len(), 1);
        }
    }
}

#[test]
fn a_user_who_has_moved_on_since_the_crash_is_left_alone() {
    let project = Project::new(&stories(1), &[]);
    let run = project.start(&[], HANG);
    project.wait_for_trace("hanging");
    run.signal(libc::SIGKILL);
    run.finish();
    project.sh("git checkout -qb mine");
    project.write_prd(&[story(7, json!({}))]);
    project.run(&[], HONEST).exits(0);
    assert_eq!(
        (project.sh("git branch --show-current"), project.passed()),
        ("mine".into(), vec!["US-007".into()])
    );
}

#[test]
fn a_second_run_is_refused_with_the_first_ones_id() {
    let project = Project::new(&stories(1), &[]);
    let first = project.start(&[], &format!("{WAIT_FOR_GO}; {HONEST}"));
    project.wait_for_trace("waiting");
    assert!(project.run(&[], HONEST).exits(2).err.contains(&first.pid().to_string()));
    project.go();
    first.finish().exits(0);
}
