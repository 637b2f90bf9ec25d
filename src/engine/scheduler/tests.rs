//! Tests of the scheduler. Each table is a run: a line has the news, then `=>`, then the actions that must follow.

use std::path::Path;

use serde_json::json;

use super::*;
use crate::backlog::Format;

fn carrying_on(left: &[&str], needs_closing_pass: bool) -> Scheduler {
    let mut scheduler = Scheduler::new(policy(1));
    scheduler.carry_on(left.iter().map(|key| (*key).into()).collect(), needs_closing_pass);
    scheduler
}

fn policy(jobs: usize) -> Policy {
    Policy { jobs, max_attempts: 3, stall: 2, in_copies: jobs > 1, ..Policy::default() }
}

/// `a b<a` is two stories, of which `b` waits for `a`.
fn backlog(stories: &str) -> Backlog {
    let story = |word: &str| {
        let ids: Vec<&str> = word.split('<').collect();
        json!({ "id": ids[0], "title": ids[0], "blockedBy": ids[1..], "passes": false })
    };
    let prd = json!({ "userStories": stories.split(' ').map(story).collect::<Vec<_>>() });
    Backlog::parse(&Format::Prd, Path::new("prd.json"), prd.to_string().as_bytes()).unwrap()
}

fn news(words: &str, backlog: &mut Backlog) -> News {
    let words: Vec<&str> = words.split(' ').chain(["", ""]).collect();
    let story = StoryKey::from(words[1]);
    let setback = Setback { failure: Failure::new(words[2], "", ""), ..Setback::default() };
    let stop = |reason| Stop::resumable(reason, "");
    let make = BrokenGate { command: "make".into(), named_by: ["a".into(), "b".into()].into() };
    if ["marked", "landed", "reopened"].contains(&words[0]) {
        backlog.mark(&story, words[0] != "reopened").unwrap();
    }
    match words[0] {
        "prepared" => News::Prepared(Ok(())),
        "passed" => News::Passed(story, vec![words[2].into()]),
        "collided" => News::Failed(story, Setback { contested: vec![words[2].into()], ..setback }),
        "failed" => News::Failed(story, setback),
        "edited" => News::Failed(story, Setback { fingerprint: words[2].into(), ..Setback::default() }),
        "blocked" => News::Failed(story, Setback { is_final: true, ..setback }),
        "crashed" => News::Failed(story, Setback { agent_error: Some("boom".into()), ..setback }),
        "red" => News::Failed(story, Setback { broken_gate: Some(make), ..setback }),
        "partial" | "idle" => {
            let failure = Failure { kind: FailureKind::Partial, ..setback.failure };
            News::Failed(story, Setback { failure, has_advanced: words[0] == "partial", ..setback })
        }
        "big" => News::Failed(story, Setback { may_split: true, ..setback }),
        "split" => News::Split(story, 2),
        "unsplit" => News::NotSplit(story),
        "answered" => News::Answered(story),
        "fixed" => News::GatesChanged(vec![make.command]),
        "unavailable" => News::Interrupted(story, stop(Reason::AgentUnavailable)),
        "treeless" => News::NoTree(story),
        "unfinished" => News::Closed(Err(stop(Reason::Interrupted))),
        "landed" => News::Landed(story),
        "closed" => News::Closed(Ok(Vec::new())),
        "reopened" => News::Closed(Ok(vec![story])),
        "halted" => News::Halted(stop(Reason::Interrupted)),
        "spent" => News::OverBudget(stop(Reason::Budget)),
        "paused" => News::Paused,
        "resumed" => News::Resumed,
        "start" | "marked" => News::BacklogChanged,
        other => panic!("{other} is no news"),
    }
}

fn describe(action: Action) -> String {
    match action {
        Action::Prepare(_) => "prepare".into(),
        Action::TryGatesAgain => "try gates".into(),
        Action::Attempt(story, number) => format!("{story}{}", number.of_story),
        Action::Check(story, _) => format!("check {story}"),
        Action::Land(story) => format!("land {story}"),
        Action::RollBack(story) => format!("roll back {story}"),
        Action::Park(story, Why::Blocked(_)) => format!("{story} blocked"),
        Action::Park(story, Why::Stalled(_)) => format!("{story} stalled"),
        Action::Park(story, Why::OutOfAttempts(_)) => format!("{story} out of attempts"),
        Action::Leave(story) => format!("leave {story}"),
        Action::ClosingPass => "close".into(),
        Action::Split(story) => format!("split {story}"),
        Action::Pause => "pause".into(),
        Action::WaitForPerson(_) => "wait".into(),
        Action::Stop(stop) => format!("stop: {}", stop.reason),
    }
}

#[track_caller]
fn play_on(mut scheduler: Scheduler, stories: &str, table: &str) {
    let mut backlog = backlog(stories);
    for line in table.lines() {
        let (heard, expected) = line.split_once("=>").unwrap();
        let heard: Vec<News> = heard.trim().split(", ").map(|words| news(words, &mut backlog)).collect();
        let actions: Vec<String> = scheduler.next(&backlog, heard).into_iter().map(describe).collect();
        assert_eq!(actions.join(", "), expected.trim(), "at `{}`", line.trim());
    }
}

#[track_caller]
fn play(policy: Policy, stories: &str, table: &str) {
    play_on(Scheduler::new(policy), stories, &format!("start => prepare\n{table}"));
}

#[test]
fn stories_land_in_turn_and_the_closing_pass_comes_last() {
    let table = "prepared => a1
        passed a => land a
        landed a => b1
        failed b x => b2
        passed b => land b
        landed b => close
        closed => stop: complete";
    play(policy(1), "a b", table);
}

#[test]
fn a_story_that_gets_nowhere_is_parked_and_the_rest_go_on() {
    let table = "prepared => a1
        failed a x => a2
        failed a x => a stalled, b1
        failed b x => b2
        failed b y => b3
        failed b z => b out of attempts, c1
        blocked c => c blocked, stop: stalled";
    play(policy(1), "a b c d<a", table);
}

#[test]
fn partial_work_is_kept_and_stalls_only_if_it_changes_nothing() {
    let keeping = || Policy { stall: 1, reverts_failures: true, ..policy(1) };
    let table =
        "prepared => a1\npartial a => a2\npartial a => a3\npartial a => a out of attempts, stop: blocked";
    play(keeping(), "a", table);
    play(keeping(), "a", "prepared => a1\npartial a => a2\nidle a => a stalled, stop: stalled");
}

#[test]
fn a_waiting_run_gives_an_answered_story_its_attempts_afresh() {
    let table = "prepared => a1
        failed a x => a2
        failed a x => a stalled, wait
        start =>
        answered a, resumed => a1
        blocked a => a blocked, wait
        paused =>
        answered a =>
        resumed => a1
        blocked a => a blocked, wait
        halted => stop: interrupted";
    play(Policy { waits: true, ..policy(1) }, "a b<a", table);
}

#[test]
fn approving_a_parked_story_lets_an_ordered_run_go_on() {
    let table = "prepared => a1\nblocked a => a blocked, wait\nmarked a, resumed => b1";
    play(Policy { waits: true, is_ordered: true, ..policy(1) }, "a b", table);
}

#[test]
fn a_story_that_is_too_big_is_split_or_else_parked() {
    let stalled = "prepared => a1\nbig a => a2\nbig a => split a";
    play(policy(1), "a", &format!("{stalled}\nsplit a => a1"));
    play(policy(1), "a", &format!("{stalled}\nunsplit a => a stalled, stop: stalled"));
}

#[test]
fn with_only_an_order_to_go_by_a_parked_story_ends_the_run() {
    play(
        Policy { is_ordered: true, ..policy(1) },
        "a b",
        "prepared => a1\nblocked a => a blocked, stop: blocked",
    );
}

#[test]
fn a_stall_on_a_gate_that_was_always_red_ends_the_run() {
    play(policy(1), "a b", "prepared => a1\nred a => a2\nred a => a stalled, stop: stalled");
    let held =
        "prepared => a1\nred a => a2\nred a => a stalled, c1\npassed c => land c\nlanded c => try gates";
    play(policy(1), "a b c", &format!("{held}\nprepared => close\nclosed => stop: stalled"));
    play(policy(1), "a b c", &format!("{held}\nfixed, prepared => b1"));
}

#[test]
fn an_agent_that_only_crashes_is_unavailable_and_has_not_stalled() {
    let table = "prepared => a1
        crashed a => a2
        crashed a => a3
        crashed a => leave a, stop: agent unavailable";
    play(policy(1), "a", table);
}

#[test]
fn one_story_lands_at_a_time_while_the_other_jobs_go_on() {
    let table = "prepared => a1, b1, c1
        passed b => check b
        passed b => land b
        passed a => check a
        marked b =>
        failed c x => c2
        landed b => d1
        passed c => check c
        passed c =>
        failed a x => a2, check c";
    play(policy(3), "a b c d<b", table);
}

#[test]
fn a_dependant_waits_for_the_commit_and_not_just_the_marker() {
    play(
        policy(2),
        "a b<a",
        "prepared => a1\npassed a => check a\npassed a => land a\nmarked a =>\nlanded a => b1",
    );
}

#[test]
fn limits_matter_only_while_there_is_work() {
    let one_iteration = Policy { max_iterations: 1, reverts_failures: true, ..policy(1) };
    play(
        one_iteration.clone(),
        "a",
        "prepared => a1\nfailed a x => roll back a, leave a, stop: max iterations",
    );
    play(
        one_iteration,
        "a",
        "prepared => a1\npassed a => land a\nlanded a => close\nclosed => stop: complete",
    );
    play(policy(1), "a b", "prepared => a1\nspent, passed a => land a\nlanded a => stop: budget");
}

#[test]
fn a_stop_waits_for_other_jobs_and_a_halt_outranks_it() {
    let table = "prepared => a1, b1
        unavailable a => leave a
        halted =>
        passed b => check b
        passed b => land b
        landed b => stop: interrupted";
    play(policy(2), "a b c", table);
}

#[test]
fn a_pause_frees_the_users_tree_and_the_story_goes_first_afterwards() {
    let table = "prepared => b1
        paused =>
        failed b x => leave b, pause
        marked a =>
        resumed => b2";
    play(policy(1), "c<a b a", table);
    play(policy(2), "a", "prepared => a1\npaused, failed a x => pause\nhalted => leave a, stop: interrupted");
}

#[test]
fn an_approved_story_is_neither_retried_nor_parked() {
    play(policy(1), "a", "prepared => a1\nmarked a =>\nblocked a => leave a, stop: complete");
}

#[test]
fn a_story_that_is_broken_twice_ends_the_run() {
    let table = "prepared => a1
        passed a => land a
        landed a => close
        reopened a => a2
        passed a => land a
        landed a => close
        reopened a => stop: blocked";
    play(policy(1), "a", table);
}

#[test]
fn a_prompt_goes_on_while_the_tree_changes_and_is_never_parked() {
    let table = "prepared => a1
        edited a 1 => a2
        edited a 2 => a3
        edited a 3 => a4
        edited a 1 => leave a, stop: stalled";
    play(Policy { work: Work::Prompt, ..policy(1) }, "a", table);
}

#[test]
fn what_earlier_runs_left_is_finished() {
    play_on(carrying_on(&["b"], false), "a b", "start => prepare\nprepared => b1");
    play_on(carrying_on(&[], true), "a", "marked a => close\nclosed => stop: complete");
}

#[test]
fn an_unusable_tree_costs_a_job_and_no_attempt() {
    play(
        policy(2),
        "a b",
        "prepared => a1, b1\ntreeless b =>\npassed a => check a\npassed a => land a\nlanded a => b1",
    );
}

#[test]
fn a_signal_ends_a_finished_run_as_complete_only_after_the_closing_pass() {
    let landed = "prepared => a1\npassed a => land a\nlanded a";
    play(policy(1), "a", &format!("{landed}, halted => stop: interrupted"));
    play(policy(1), "a", &format!("{landed} => close\nunfinished, halted => stop: interrupted"));
    play(policy(1), "a", &format!("{landed} => close\nclosed, halted => stop: complete"));
}

#[test]
fn stories_that_collide_take_turns_and_lose_no_attempt() {
    let table = "prepared => a1, b1, c1, d1
        collided a list, collided b list, collided c other => a2, c2
        passed d list =>
        passed a list => check a
        passed a => land a
        landed a => b2
        passed b list => check b
        passed b => land b
        landed b => check d";
    play(
        Policy { max_attempts: 1, max_iterations: 4, is_limit_default: true, ..policy(4) },
        "a b c d",
        table,
    );
}

#[test]
fn a_retry_waits_for_a_blocker_that_was_reopened() {
    let table = "prepared => a1
        passed a => check a
        passed a => land a
        landed a => b1
        reopened a => a2
        failed b x => leave b
        passed a => check a
        passed a => land a
        landed a => b2";
    play(policy(2), "a b<a", table);
}
