//! A run from start to end: picking, verifying, retrying, stopping, and what it prints.

use serde_json::{Value, json};

use crate::world::*;

const CONFIG: &str = "ralph-flow.toml";

fn checked_by(command: &str) -> Project {
    Project::new(&[story(1, json!({ "verify": command }))], &[])
}

mod picking {
    use super::*;

    #[test]
    fn any_number_is_a_priority_and_ties_and_gaps_go_in_file_order() {
        let priorities = [json!(null), json!(10), json!(2), json!(-1), json!(1.5), json!(2), json!(null)];
        let stories: Vec<Value> =
            (1..).zip(priorities).map(|(n, rank)| story(n, json!({ "priority": rank }))).collect();
        let p = Project::new(&stories, &[]);
        assert_has(&p.run(&["--no-review"], HONEST).stops("complete", 7).err, &["at most 21 iterations"]);
        assert_eq!(p.calls("implement"), [4, 5, 3, 6, 2, 1, 7].map(|n| format!("US-00{n}")));
    }

    #[test]
    fn the_prd_is_read_again_before_each_iteration() {
        let p = Project::new(&stories(3), &[]);
        let promote =
            r#"sed 's/"priority": 3/"priority": 0/' prd.json > "$SIDE/prd"; cat "$SIDE/prd" > prd.json"#;
        p.run(&[], &format!("{HONEST}; {promote}")).stops("complete", 3);
        assert_eq!(p.calls("implement"), ["US-001", "US-003", "US-002"]);
    }

    #[test]
    fn the_report_says_who_waits_for_a_person() {
        let p = Project::new(
            &[
                story(1, json!({ "type": "HITL" })),
                story(2, json!({ "blockedBy": ["US-001"] })),
                story(3, json!({})),
            ],
            &[],
        );
        assert_has(&p.run(&[], HONEST).stops("blocked", 1).out, &["US-002", "approve US-001"]);
    }

    #[test]
    fn a_parked_story_ends_an_ordered_prd_unless_independent() {
        let p = Project::new(&[1, 2].map(|n| story(n, json!({ "blockedBy": null }))), &[]);
        p.run(&["--stall", "1"], "touch US-002.txt").stops("convergence", 1);
        p.run(&["--stall", "1", "--independent"], "touch US-002.txt").stops("convergence", 2);
        assert_eq!(p.passed(), ["US-002"]);
    }

    #[test]
    fn one_story_is_success_but_not_complete() {
        let p = Project::new(&stories(2), &[]);
        assert_lacks(&p.run(&["--story", "US-002"], HONEST).exits(0).out, &[COMPLETE]);
        p.run(&["--story", "US-002"], HONEST).exits(0);
        assert_has(&p.run(&["--story", "US-009"], HONEST).exits(2).err, &["US-009"]);
        assert_eq!(p.calls("implement"), ["US-002"]);
    }

    #[test]
    fn passing_on_the_last_iteration_is_complete() {
        Project::new(&stories(2), &[]).run(&["--max-iterations", "2"], HONEST).stops("complete", 2);
    }
}

mod retrying {
    use super::*;

    #[test]
    fn attempts_count_per_story_and_iterations_per_run() {
        let p = Project::new(&stories(2), &[]);
        let agent = format!(
            r#"echo $RALPH_ATTEMPT/$RALPH_ITERATION >> "$SIDE/turns"; [ $RALPH_ATTEMPT = 1 ] || {HONEST}"#
        );
        p.run(&[], &agent).stops("complete", 4);
        assert_eq!(p.trace("turns"), "1/1\n2/2\n1/3\n2/4\n");
    }

    #[test]
    fn the_next_prompt_has_the_command_its_exit_code_and_the_useful_output() {
        let p = checked_by("seq 20000; printf 'error: %s is undefined\\n' total; seq 20000; exit $((6 * 7))");
        let run = p.run(&["--max-attempts", "2"], HONEST).stops("blocked", 2);
        assert_has(&run.err, &["error: total is undefined"]);
        assert_has(&p.prompt("implement", 2), &["seq 20000", "exit 42", "error: total is undefined"]);
        assert!(p.prompt("implement", 2).len() < 30_000);
    }

    #[test]
    fn times_ids_and_temporary_paths_do_not_make_a_failure_new() {
        let noise = r#"n=$(wc -l < "$SIDE/calls" | tr -d ' '); echo "12:00:0$n failed in $n.5s, pid $$, at 0x7ffe12$n, $(mktemp)"; false"#;
        checked_by(noise).run(&[], HONEST).stops("convergence", 3);
    }

    #[test]
    fn fewer_failing_tests_is_progress() {
        let p = checked_by(r#"echo "$((9 - $(wc -l < "$SIDE/calls"))) tests failed"; false"#);
        p.run(&[], HONEST).stops("blocked", 5);
    }

    #[test]
    fn the_next_run_shows_the_last_failure_and_the_shelved_patch() {
        let p = checked_by("test -f US-001.txt || { printf '%s-missing' widget; false; }");
        assert_has(&p.run(&["--stall", "1"], "echo half-done > draft.txt").exits(1).out, &["draft.txt"]);
        assert!(!p.has("draft.txt"));
        p.run(&[], HONEST).stops("complete", 1);
        assert_has(&p.prompt("implement", 2), &["widget-missing", "+half-done"]);
    }

    #[test]
    fn work_is_verified_however_the_agent_ends() {
        for ending in ["exit 1", "kill -KILL $$", r#"echo '{"status": 7}'"#, r"printf '\377\376'"] {
            Project::new(&stories(1), &[]).run(&[], &format!("{HONEST}; {ending}")).stops("complete", 1);
        }
    }

    #[test]
    fn an_agent_that_only_fails_is_unavailable_but_one_that_edits_stalls() {
        let run = |agent| Project::new(&stories(1), &[]).run(&[], agent);
        assert_has(&run("echo no licence >&2; exit 1").stops("agent_unavailable", 3).err, &["no licence"]);
        run("echo more >> app.txt; exit 1").stops("convergence", 3);
        run("exit 126").exits(3);
    }

    #[test]
    fn an_answer_with_wrongly_typed_fields_is_still_read() {
        let p = Project::new(&stories(1), &[]);
        p.run(&[], r#"echo '{"status":"Blocked","summary":7,"learnings":"use tabs"}'"#).stops("blocked", 1);
        assert_has(&p.read("progress.txt"), &["Learning: use tabs"]);
    }

    #[test]
    fn only_the_last_json_line_is_the_answer() {
        let [blocked, done] =
            ["blocked", "done"].map(|status| format!(r#"echo '{{"status":"{status}","summary":"no key"}}'"#));
        let run = |script: String| Project::new(&stories(1), &[]).run(&[], &script);
        run(format!("{HONEST}; {blocked}; {done}; echo Bye")).stops("complete", 1);
        assert_has(
            &run(format!("{HONEST}; {done}; {blocked}; echo Bye")).stops("blocked", 1).out,
            &["no key"],
        );
    }
}

mod checks {
    use super::*;

    #[test]
    fn each_distinct_command_runs_once_with_ci_set_and_no_stdin() {
        let note = |name: &str| format!(r#"echo "{name} $CI $(cat)" >> "$SIDE/ran""#);
        let p = Project::new(&[], &[(CONFIG, &format!("checks = ['{}']", note("config")))]);
        let story = story(1, json!({ "verify": [note("story"), note("config"), note("prd"), "false"] }));
        p.write("prd.json", json!({ "verify": note("prd"), "userStories": [story] }).to_string());
        p.spawn(&["--agent-cmd", HONEST, "--max-attempts", "1"], "typed\n").finish().stops("blocked", 1);
        assert_eq!(p.sh(r#"sort "$SIDE/ran""#), "config true \nprd true \nstory true ");
    }

    #[test]
    fn a_red_gate_is_told_to_the_user_and_the_agent_and_binds_only_stories_that_name_it() {
        let p = Project::new(
            &stories(1),
            &[(CONFIG, "[gates]\ntest = 'echo litter > app.txt; touch litter; false'")],
        );
        assert_has(&p.run(&[], HONEST).stops("complete", 1).err, &["failed before any work"]);
        assert_has(&p.prompt("implement", 1), &["touch litter"]);
        assert!(!p.has("litter") && p.read("app.txt").starts_with("one"));
    }

    #[test]
    fn a_named_gate_without_its_program_is_refused_and_an_unnamed_one_is_not() {
        let config = [(CONFIG, "[gates]\ntypecheck = 'no-such-checker --strict'")];
        let p = Project::new(&[story_with_criteria(1, &["Typecheck passes"])], &config);
        assert_has(&p.run(&[], HONEST).exits(2).err, &["no-such-checker"]);
        assert_eq!(p.trace("calls"), "");
        Project::new(&stories(1), &config).run(&[], HONEST).stops("complete", 1);
    }

    #[test]
    fn always_chooses_the_gates_that_every_story_gets() {
        for (always, code) in [("", 1), ("always = []", 0), ("always = ['lint']", 0)] {
            let config = format!("[gates]\ntest = 'test ! -f US-001.txt'\nlint = 'true'\n{always}");
            Project::new(&stories(1), &[(CONFIG, &config)]).run(&["--stall", "1"], HONEST).exits(code);
        }
    }

    #[test]
    fn a_continued_story_keeps_the_gate_results_from_before_it_began() {
        let p = Project::new(&stories(1), &[(CONFIG, "[gates]\ntest = 'test ! -f broken'")]);
        p.run(&["--max-iterations", "1"], "touch broken").stops("max_iterations", 1);
        p.run(&["--max-iterations", "1"], HONEST).stops("max_iterations", 1);
        p.run(&[], "rm broken").stops("complete", 1);
    }

    #[test]
    fn a_story_that_asks_for_failing_tests_is_spared_the_test_gate() {
        let red = story(
            2,
            json!({ "title": "Write failing tests for the parser", "acceptanceCriteria": ["The new tests fail"] }),
        );
        let p =
            Project::new(&[story(1, json!({})), red], &[(CONFIG, "[gates]\ntest = 'test ! -f US-002.txt'")]);
        p.run(&[], HONEST).stops("complete", 2);
    }

    #[test]
    fn no_change_passes_only_on_its_own_verify_or_the_reviewers_word() {
        checked_by("true").run(&["--no-review"], ":").stops("complete", 1);
        let p = Project::new(&[story_with_criteria(1, &["There is a list"])], &[]);
        p.run(&["--no-review", "--check", "true", "--stall", "1"], "echo note >> progress.txt").exits(1);
        p.run(&[], ":").stops("complete", 1);
    }

    #[test]
    fn setup_runs_at_the_start_and_in_both_trees_after_a_manifest_changes() {
        let files = [
            (
                CONFIG,
                r#"setup = 'test . -ef "$SIDE/users" && echo yours >> "$SIDE/calls" || echo setup >> "$SIDE/calls"'"#,
            ),
            ("requirements.txt", ""),
        ];
        let p = Project::new(&stories(3), &files);
        p.link_users_tree();
        let agent = format!("{HONEST}; [ $RALPH_STORY_ID != US-002 ] || echo six > requirements.txt");
        p.run(&["--no-review"], &agent).stops("complete", 3);
        assert_eq!(
            p.trace("calls"),
            "setup\nimplement US-001\nimplement US-002\nsetup\nyours\nimplement US-003\n"
        );
    }

    #[test]
    fn what_setup_wrote_stays_in_the_copy_and_out_of_its_commits() {
        let config = r#"setup = 'echo setup >> "$SIDE/calls"; cp requirements.txt installed'
        checks = ['cmp requirements.txt installed']"#;
        let p = Project::new(&stories(4), &[(CONFIG, config), ("requirements.txt", "")]);
        let agent = format!("{HONEST}; [ $RALPH_STORY_ID != US-003 ] || echo six > requirements.txt");
        p.run(&["--no-review", "--worktree"], &agent).stops("complete", 4);
        assert!(
            p.trace("calls")
                .starts_with("setup\nimplement US-001\nimplement US-002\nimplement US-003\nsetup")
        );
        assert_lacks(&p.sh("git ls-files"), &["installed"]);
    }

    #[test]
    fn a_failing_setup_is_refused_unless_it_waits_for_a_project_to_be_created() {
        for (setup, code) in [("echo no licence; false", 2), ("cat package.json", 0), ("false install", 0)] {
            Project::new(&stories(1), &[(CONFIG, &format!("setup = '{setup}'"))])
                .run(&[], HONEST)
                .exits(code);
        }
    }

    #[test]
    fn a_setup_that_a_story_breaks_fails_the_attempt() {
        let p = Project::new(
            &stories(1),
            &[(CONFIG, "setup = '! grep nonsense requirements.txt'"), ("requirements.txt", "")],
        );
        let agent = format!(
            "{HONEST}; [ $RALPH_ATTEMPT = 1 ] && echo nonsense==9 > requirements.txt || echo six > requirements.txt"
        );
        p.run(&[], &agent).stops("complete", 2);
        assert_has(&p.prompt("implement", 2), &["nonsense==9"]);
    }

    #[test]
    fn the_closing_pass_reopens_a_story_once_and_then_gives_up() {
        let p = Project::new(&stories(2), &[]);
        let run = p.run(&["--json"], &format!("rm -f US-00?.txt; {HONEST}")).exits(1);
        assert_eq!(run.json()["reason"], "blocked");
        assert_eq!(run.events("story_reopened").len(), 3);
        assert_eq!(p.calls("review").len(), 2, "a reopened story passes on its commands");
        assert_eq!(p.passed(), ["US-002"]);
    }

    #[test]
    fn the_closing_pass_covers_earlier_runs_but_not_stories_marked_by_hand() {
        let p = Project::new(
            &[story(1, json!({ "passes": true })), story(2, json!({})), story(3, json!({}))],
            &[],
        );
        p.run(&["--max-iterations", "1"], HONEST).stops("max_iterations", 1);
        p.run(&[], &format!("rm -f US-002.txt; {HONEST}")).stops("complete", 2);
        assert_eq!(p.calls("implement"), ["US-002", "US-003", "US-002"]);
    }
}

mod reviewing {
    use super::*;

    #[test]
    fn the_reviewer_sees_a_bounded_diff_and_results_but_no_claims() {
        let p = checked_by("printf 'checked-%s' fine");
        let agent = format!(
            r#"{HONEST}; echo locked-text > Cargo.lock; seq 200000 > a-big.txt; echo '{{"status":"done","summary":"trust-me"}}'"#
        );
        p.run(&[], &agent).stops("complete", 1);
        let prompt = p.prompt("review", 1);
        assert_has(&prompt, &["Story 1", "+work on US-001", "checked-fine", "Cargo.lock", "a-big.txt"]);
        assert_lacks(&prompt, &["trust-me", "locked-text"]);
        assert!(prompt.len() < 100_000);
    }

    #[test]
    fn the_reviewer_is_not_asked_after_a_failed_command() {
        let p = checked_by("false");
        p.run(&["--stall", "1"], HONEST).exits(1);
        assert!(p.calls("review").is_empty());
    }

    #[test]
    fn a_missing_answer_is_asked_for_once_more() {
        let p = Project::new(&[story_with_criteria(1, &["It adds", "It subtracts"])], &[]);
        let half = r#"echo '{"criteria":[{"index":1,"met":true,"evidence":"a:1"}]}'"#;
        p.start_with(&["--max-attempts", "1"], HONEST, half).finish().stops("blocked", 1);
        assert_eq!(p.calls("review").len(), 2);
        let second_time =
            format!(r#"[ -e "$SIDE/prompt-review-4" ] && {} || {half}"#, verdict(Some(true), "a:1"));
        p.start_with(&[], HONEST, &second_time).finish().stops("complete", 1);
    }

    #[test]
    fn a_reviewer_that_keeps_crashing_is_unavailable_and_the_work_is_kept() {
        let p = Project::new(&stories(2), &[]);
        let run = p.start_with(&[], HONEST, "echo no licence >&2; exit 1").finish();
        assert_has(&run.stops("agent_unavailable", 3).err, &["reviewer", "no licence"]);
        p.run(&["--story=US-001"], "true").exits(0);
        assert!(p.has("US-001.txt"));
    }

    #[test]
    fn what_the_reviewer_changes_is_undone() {
        let p = Project::new(&stories(2), &[]);
        let meddle = format!(
            "rm app.txt; touch notes; echo x > US-001.txt; {CLAIM_ALL}; {}",
            verdict(Some(true), "a:1")
        );
        p.start_with(&["--story", "US-001"], HONEST, &meddle).finish().exits(0);
        assert!(p.has("app.txt") && !p.has("notes"));
        assert_eq!((p.read("US-001.txt"), p.passed()), ("work on US-001\n".into(), vec!["US-001".into()]));
    }

    #[test]
    fn an_unsure_review_is_unchecked_if_a_command_passed_and_parks_if_none_did_or_when_strict() {
        let run = |p: Project, args| p.start_with(args, HONEST, &verdict(None, "needs eyes")).finish();
        let with_command = || Project::new(&stories(1), &[]);
        assert_has(
            &run(with_command(), &[]).stops("blocked", 1).out,
            &["1 of 1 done", "Unchecked", "The change is in place"],
        );
        run(with_command(), &["--strict"]).stops("blocked", 1);
        run(Project::new(&[story_with_criteria(1, &["It feels fast"])], &[]), &[]).stops("blocked", 1);
    }

    #[test]
    fn a_story_without_criteria_and_a_gate_without_a_command_go_to_the_reviewer() {
        let p =
            Project::new(&[story_with_criteria(1, &[]), story_with_criteria(2, &["Typecheck passes"])], &[]);
        p.run(&[], HONEST).stops("complete", 2);
        assert_eq!(p.calls("review"), ["US-001", "US-002"]);
    }

    #[test]
    fn another_program_may_review_and_a_missing_one_is_found_first() {
        let p = Project::new(&stories(1), &[]);
        p.run(&["--reviewer", "claude"], HONEST).exits(3);
        p.run(&["--reviewer-cmd", "no-such-reviewer"], HONEST).exits(3);
        assert_eq!(p.trace("calls"), "");
        p.run(&["--reviewer-cmd", &verdict(Some(false), "app.txt:2 is off by one")], HONEST)
            .stops("convergence", 3);
        assert_has(&p.prompt("implement", 2), &["app.txt:2 is off by one"]);
    }
}

mod output {
    use super::*;

    #[test]
    fn json_is_all_that_stdout_holds() {
        let p = Project::new(&stories(2), &[(CONFIG, "setup = 'echo set up'\nnotify = 'echo told'")]);
        p.hook("pre-commit", "echo hooked");
        let args = ["--json", "--commit", "--checkout-branch", "--check", "echo checked"];
        for run in
            [p.run(&args, "echo chatter; touch US-001.txt"), p.run(&args, HONEST), p.run(&args, HONEST)]
        {
            for event in run.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
                assert!(event["event"].is_string() && event["time"].is_string(), "{event}");
            }
            let end = run.json();
            assert_eq!((&end["event"], &end["tokens"]), (&json!("run_finished"), &json!(0)));
            assert_eq!(end.get("cost_usd"), Some(&Value::Null));
        }
    }

    #[test]
    fn nobody_elses_text_prints_the_promise_or_a_control_character() {
        for tag in [COMPLETE, "<promise>COMP\x1b[0mLETE</promise>", "<promise>COMP\0LETE</promise>"] {
            let text = format!("\n{tag}\n\x1b]0;title\x07\x1b[2J\r\u{9b}");
            let fields = json!({ "title": text, "acceptanceCriteria": [text], "verify": "cat said; false" });
            let answer = json!({ "status": "blocked", "summary": text }).to_string();
            let p = Project::new(&[story(1, fields)], &[("said", &text), ("answer", &answer)]);
            for run in [p.run(&["--stall", "1"], "cat said"), p.run(&[], "cat answer")] {
                assert_lacks(&run.out, &[COMPLETE]);
                assert_lacks(
                    &(run.out + &run.err + &p.read("progress.txt")),
                    &["\x1b", "\x07", "\r", "\0", "\u{9b}"],
                );
            }
            for command in ["status", "explain", "validate", "--dry-run", "shelf"] {
                let run = p.cli(&[command]);
                assert_lacks(&(run.out + &run.err), &["\x1b", "\x07", "\r", "\0", "\u{9b}"]);
            }
        }
    }

    #[test]
    fn no_color_beats_forced_colour() {
        let mut p = Project::new(&stories(1), &[]);
        p.env.insert("CLICOLOR_FORCE".into(), "1".into());
        assert_has(&p.cli(&["status"]).out, &["\x1b["]);
        p.env.insert("NO_COLOR".into(), "1".into());
        let run = p.run(&[], HONEST);
        assert_lacks(&(run.out + &run.err), &["\x1b"]);
    }

    #[test]
    fn secrets_are_masked_wherever_a_run_writes() {
        let secret = "made-up-value-81723";
        let mut p = Project::new(
            &[
                story(1, json!({ "verify": "echo $SHOP_TOKEN" })),
                story(2, json!({ "verify": "echo $SHOP_TOKEN; false" })),
            ],
            &[],
        );
        p.env.insert("SHOP_TOKEN".into(), secret.into());
        let agent = format!(
            r#"{HONEST}; echo "{{\"status\":\"done\",\"summary\":\"$SHOP_TOKEN\",\"learnings\":[\"$SHOP_TOKEN\"]}}""#
        );
        let run = p
            .run(&["--json", "--commit", "--stall", "1", "--notify", r#"cat >> "$SIDE/told""#], &agent)
            .exits(1);
        let written = [run.out, run.err, p.read("progress.txt"), p.sh("git log -p"), p.trace("told")];
        assert_lacks(&written.concat(), &[secret]);
    }

    #[test]
    fn progress_grows_by_one_entry_an_attempt_in_local_time() {
        let mut p = Project::new(&stories(1), &[("progress.txt", "no final newline")]);
        p.env.insert("TZ".into(), "FAR-14".into());
        let hour = || p.sh("date '+## %Y-%m-%d %H:'");
        let hour_before = hour();
        p.run(&[], &format!("[ $RALPH_ATTEMPT = 1 ] || {HONEST}")).exits(0);
        let hour_after = hour();
        let progress = p.read("progress.txt");
        let entries =
            regex::Regex::new(r"^no final newline\n+(## [\d-]{10} \d\d:\d\d - US-001\n(- .*\n)+---\n+){2}$");
        assert!(entries.unwrap().is_match(&progress), "{progress}");
        assert!(progress.contains(&hour_before) || progress.contains(&hour_after), "{progress}");
        assert_has(&progress, &["Files changed: US-001.txt", "test -f US-001.txt"]);
    }

    #[test]
    fn a_prompt_holds_one_story_and_a_bounded_part_of_progress() {
        let entries: String =
            (0..3000).map(|n| format!("## 2026-01-01 10:00 - OLD\n- entry {n}.\n---\n")).collect();
        let progress = format!("## Codebase Patterns\n- Money is in cents\n\n{entries}");
        let p = Project::new(
            &[story(1, json!({ "hint": "use the cache" })), story(2, json!({ "hint": "use a queue" }))],
            &[("progress.txt", &progress)],
        );
        let shown = p.cli(&["--dry-run"]).exits(0).out;
        assert_has(
            &shown,
            &["Money is in cents", "entry 2999.", "use the cache", "US-002 (to come): Story 2"],
        );
        assert_lacks(&shown, &["entry 1500.", "use a queue"]);
        p.run(&["--max-iterations", "1"], HONEST);
        assert_has(&shown, &[p.prompt("implement", 1).trim_end()]);
    }
}

mod places {
    use super::*;

    #[test]
    fn outside_git_nothing_is_committed_and_parked_work_is_shelved() {
        for mode in [&[][..], &["--in-place"]] {
            let p = Project::empty();
            p.write_prd(&stories(1));
            for flag in ["--commit", "--worktree", "--checkout-branch"] {
                assert_has(&p.run(&[flag], HONEST).exits(2).err, &["git"]);
            }
            p.run(&[mode, &["--stall=2"]].concat(), "echo try >> draft").stops("convergence", 2);
            assert!(!p.has("draft"));
            assert_has(&p.cli(&["shelf", "show", "US-001"]).out, &["+try\n+try\n"]);
            p.run(mode, HONEST).stops("complete", 1);
            assert_has(&p.prompt("review", 1), &["+work on US-001"]);
            assert!(p.has("US-001.txt") && !p.has(".git"));
        }
    }

    #[test]
    fn a_project_may_be_a_subfolder_of_a_repository() {
        for mode in MODES {
            let prd = format!("{:#}", json!({ "userStories": stories(1) }));
            let p = Project::new(
                &[],
                &[
                    ("apps/web/plan/prd.json", &prd),
                    ("apps/web/ralph-flow.toml", "checks = ['test -d plan']"),
                ],
            );
            p.write("app.txt", "the user's edit\n");
            let args = ["--project", "apps/web", "--prd", "plan/prd.json", "--progress", "notes/log.txt"];
            p.run(&[&args, mode].concat(), &format!("{HONEST}; touch ../common.txt")).stops("complete", 1);
            assert_eq!(
                p.sh("git show --format= --name-only; git status --porcelain"),
                "apps/common.txt\napps/web/US-001.txt\napps/web/notes/log.txt\napps/web/plan/prd.json\n M app.txt"
            );
        }
    }

    #[test]
    fn the_prd_is_read_again_on_its_branch() {
        let p = Project::new(&stories(1), &[]);
        p.sh("git checkout -qb ralph/demo");
        p.write_prd(&[story(1, json!({ "passes": true })), story(2, json!({}))]);
        p.sh("git commit -qam later && git checkout -q main");
        p.cli(&["--checkout-branch", "--dry-run"]).exits(0);
        assert_eq!(p.sh("git branch --show-current; git status --porcelain --ignored"), "main");
        p.run(&["--checkout-branch"], HONEST).stops("complete", 1);
        assert_eq!(p.calls("implement"), ["US-002"]);
    }
}
