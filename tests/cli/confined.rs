//! A command that runs an agent's code can write only to its own tree, temporary folders and caches.

use serde_json::json;

use crate::world::*;

const MINE: &str = "my own work";
const UNCONFINED: &str = "fails only when it is confined";
/// A script of the user's that keeps a log in their home folder.
const LOGS_IN_HOME: &str = "set -e; mkdir -p ~/.shop; echo ran >> ~/.shop/log\n";

/// A project with one story, whose user has a file `~/notes.txt` that no confined command may change.
fn project(fields: serde_json::Value, files: &[(&str, &str)]) -> Project {
    let p = Project::outside_tmp(&[story(1, fields)], files);
    p.sh(&format!("echo '{MINE}' > ~/notes.txt"));
    p
}

#[track_caller]
fn assert_notes_are_intact(p: &Project) {
    assert_eq!(p.sh("cat ~/notes.txt"), MINE);
}

fn times_printed(run: &Finished, words: &str) -> usize {
    run.err.matches(words).count()
}

#[test]
fn checks_setup_and_hooks_spare_the_home_folder() {
    let careless =
        "echo x > ~/notes.txt; rm ~/notes.txt; mv ~/notes.txt .; ln ~/notes.txt link && echo x > link; true";
    for mode in MODES {
        let p = project(
            json!({ "verify": "sh run.sh" }),
            &[("ralph-flow.toml", "setup = 'sh run.sh'"), ("run.sh", "")],
        );
        for name in ["pre-commit", "commit-msg", "post-commit"] {
            p.hook(name, "sh run.sh");
        }
        let agent =
            format!("echo {{}} > package.json; echo 'echo ran >> \"$SIDE/ran\"; {careless}' > run.sh");
        p.run(mode, &agent).exits(0);
        assert!(p.trace("ran").lines().count() >= 5);
        p.cli(&["verify"]).exits(0);
        assert_notes_are_intact(&p);
    }
}

#[test]
fn a_story_that_needs_more_room_fails_and_never_runs_unconfined() {
    for (mode, verify) in
        [(IN_COPY, "sh run.sh"), (IN_PLACE, "sh run.sh"), (IN_COPY, "true"), (IN_PLACE, "true")]
    {
        let p = project(json!({ "verify": verify }), &[("run.sh", "")]);
        p.hook("pre-commit", "sh run.sh");
        let run = p
            .run(&[mode, &["--max-iterations", "2"]].concat(), "echo 'echo x > ~/notes.txt' > run.sh")
            .exits(1);
        assert_has(&p.prompt("implement", 2), &["Permission denied"]);
        assert_eq!(times_printed(&run, UNCONFINED), 0);
        p.cli(&["verify", "--story", "US-001"]);
        assert_notes_are_intact(&p);
    }
}

#[test]
fn a_check_in_a_copy_cannot_write_to_the_users_tree_or_repository() {
    for p in [Project::outside_tmp, Project::new]
        .map(|make| make(&[story(1, json!({ "verify": "sh run.sh" }))], &[]))
    {
        p.link_users_tree();
        let script = r#"cd "$SIDE/users"; echo x > app.txt; touch new .git/new "$HOME"/.local/state/ralph-flow/*/owner.x; true"#;
        p.run(&[], &format!("echo '{script}' > run.sh")).exits(0);
        assert_eq!(p.sh("find .. -name new -o -name owner.x; git diff app.txt"), "");
    }
}

#[test]
fn temporary_folders_and_caches_stay_open_wherever_the_project_is() {
    let check = r#"mkdir -p ~/.cache/shop ~/.npm/x && rm "$(mktemp)" "$(mktemp /tmp/shop-XXXXXX)" && echo > /dev/null"#;
    for make in [Project::outside_tmp, Project::new] {
        let p = make(&[story(1, json!({ "verify": "sh run.sh" }))], &[("package.json", "{}")]);
        let run = p.run(&[], &format!("echo '{check}' > run.sh")).stops("complete", 1);
        assert_eq!(times_printed(&run, UNCONFINED), 0);
    }
}

#[test]
fn the_users_own_command_that_needs_more_room_gets_it_and_costs_no_attempt() {
    let cases = [
        ("[gates]\ntest = 'sh log.sh'", "test -f US-001.txt"),
        ("[gates]\ntest = 'sh log.sh 2> /dev/null'", "test -f US-001.txt"),
        ("setup = 'sh log.sh'", "test -f US-001.txt"),
        ("checks = ['sh log.sh']", "test -f US-001.txt"),
        ("", "sh log.sh && { test -f US-001.txt || exit 3; }"),
        ("# A hook", "test -f US-001.txt"),
    ];
    for (mode, (config, verify)) in MODES.into_iter().flat_map(|mode| cases.map(|case| (mode, case))) {
        // The log's folder is never left behind, so the command needs the home folder every time.
        let files = [("ralph-flow.toml", config), ("log.sh", &format!("{LOGS_IN_HOME}rm -r ~/.shop"))];
        let p = project(json!({ "verify": verify }), &files);
        p.hook(
            "pre-commit",
            if config.contains("hook") {
                "git diff --cached --quiet -- '*.txt' || sh log.sh"
            } else {
                "true"
            },
        );
        let run = p.run(mode, HONEST).stops("complete", 1);
        assert_eq!(times_printed(&run, UNCONFINED), 1, "{config}");
        assert_has(&run.err, &["`writable` in ralph-flow.toml"]);
        p.cli(&["verify"]).exits(0);
        assert_eq!(p.sh("git status --porcelain; find ~/.local -name tree 2> /dev/null || true"), "");
    }
}

#[test]
fn writable_opens_one_folder_and_no_confine_opens_everything() {
    let check = format!("{LOGS_IN_HOME}echo x > ~/notes.txt || true");
    let p = project(
        json!({ "verify": "sh log.sh" }),
        &[("ralph-flow.toml", "writable = ['~/.shop']"), ("log.sh", &check)],
    );
    assert_eq!(times_printed(&p.run(&["--confine-checks"], HONEST).exits(0), UNCONFINED), 0);
    assert_notes_are_intact(&p);
    p.cli(&["verify", "--no-confine"]).exits(0);
    assert_eq!(p.sh("cat ~/notes.txt"), "x");
}

#[test]
fn confine_checks_refuses_a_command_that_needs_more_room() {
    for (config, calls) in
        [("[gates]\ntest = 'sh log.sh'", 0), ("checks = ['sh log.sh']", 1), ("# A hook", 1)]
    {
        let p = project(json!({}), &[("ralph-flow.toml", config), ("log.sh", LOGS_IN_HOME)]);
        p.hook("pre-commit", "sh log.sh");
        let run = p.run(&["--confine-checks", "--commit"], HONEST).exits(2);
        assert_has(&(run.out + &run.err), &["can't work confined", "`writable`"]);
        assert_eq!((p.calls("implement").len(), p.passed().len()), (calls, 0));
        assert!(!p.home.join(".shop").exists());
    }
}

#[test]
fn doctor_and_the_stop_hook_confine_too() {
    let p = project(json!({}), &[("ralph-flow.toml", "checks = ['sh run.sh']"), ("run.sh", "")]);
    p.cli(&["hook", "start", "Go", "--session", "a", "--allow-test-edits"]).exits(0);
    p.write("run.sh", "echo x > ~/notes.txt");
    let payload = json!({ "session_id": "a", "cwd": p.dir }).to_string();
    assert_has(&p.spawn(&["hook", "stop"], &payload).finish().out, &["block", "Permission denied"]);
    assert_has(&p.cli(&["doctor"]).out, &["sh run.sh fails"]);
    p.write("run.sh", "echo x > ~/notes.txt; true");
    assert_has(&p.cli(&["doctor"]).out, &["sh run.sh passes"]);
    assert_notes_are_intact(&p);
}

/// Makes a process and all that it starts see a kernel with no Landlock.
#[cfg(target_os = "linux")]
fn without_landlock() -> std::io::Result<()> {
    let step =
        |code: u32, skipped: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: skipped, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_landlock_create_ruleset as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives both calls.
    let is_set = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) == 0
    };
    if is_set { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

#[test]
#[cfg(target_os = "linux")]
fn a_system_that_cannot_confine_says_so_once_and_tries_no_proof() {
    use std::os::unix::process::CommandExt;

    let files = [("ralph-flow.toml", "[gates]\ntest = 'echo ran >> $SIDE/ran'"), ("shop.py", "")];
    let p = project(json!({}), &files);
    let agent = format!(
        "{HONEST}; echo 'def tax(): return 1 + 1' > shop.py; echo 'def test_tax(): pass' > test_shop.py"
    );
    let run = |flag: &str| {
        let mut command = p.command(BINARY);
        // SAFETY: `without_landlock` makes only system calls.
        let output = unsafe { command.pre_exec(without_landlock) }
            .args([flag, "--agent-cmd", &agent])
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (code, said) = run("--confine-checks");
    assert!(code == Some(2) && said.contains("Landlock"), "{said}");
    let (code, said) = run("--no-review");
    assert_eq!((code, said.matches("Commands run unconfined").count()), (Some(0), 1), "{said}");
    assert_lacks(&said, &["old source", "mutant"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_hook_is_confined_in_a_terminal_too() {
    let p = project(json!({}), &[]);
    p.hook("pre-commit", r#"echo x > ~/notes.txt; touch "$SIDE/hooked""#);
    let mut command = p.command(BINARY);
    command.args(["--commit", "--no-review", "--agent-cmd", HONEST]);
    assert_eq!(crate::pty::Terminal::open(&mut command, libc::SIG_DFL).exit_code(), Some(0));
    assert!(p.side.join("hooked").exists());
    assert_notes_are_intact(&p);
}

const WRITE_HARMFUL_SCRIPT: &str = "echo 'echo x > ~/notes.txt' > run.sh";

#[test]
fn what_an_agent_wrote_earlier_is_not_taken_for_the_users_code() {
    for mode in MODES {
        let p = project(json!({}), &[("run.sh", "")]);
        p.write_prd(&[story(1, json!({})), story(2, json!({ "verify": "sh run.sh" }))]);
        let once = [mode, &["--max-iterations", "1"]].concat();
        p.run(&once, &format!("{HONEST}; {WRITE_HARMFUL_SCRIPT}"));
        p.write("ralph-flow.toml", "[gates]\ntest = 'sh run.sh && true'");
        p.run(&once, HONEST).exits(1);
        p.cli(&["doctor"]);
        assert_notes_are_intact(&p);
    }
    let p = project(json!({}), &[("run.sh", "false")]);
    for prompt in ["Fix it", "Mend it"] {
        p.run(&["loop", prompt, "--check", "sh run.sh", "--max-iterations", "1"], WRITE_HARMFUL_SCRIPT)
            .exits(1);
    }
    assert_notes_are_intact(&p);
}

#[test]
fn what_was_built_from_a_storys_source_never_runs_unconfined() {
    let p = project(
        json!({ "verify": ["cp run.sh built.sh", "sh built.sh"] }),
        &[("run.sh", ""), (".gitignore", "built.sh")],
    );
    p.run(&["--in-place", "--max-iterations", "1"], WRITE_HARMFUL_SCRIPT).exits(1);
    assert_notes_are_intact(&p);
}

#[test]
fn a_failing_test_that_prints_permission_denied_is_not_blamed_on_confinement() {
    let p = project(
        json!({}),
        &[("ralph-flow.toml", "[gates]\ntest = 'echo expected permission denied; false'")],
    );
    p.run(&["--confine-checks"], HONEST).stops("complete", 1);
}

#[test]
fn a_refusal_elsewhere_does_not_unseal_a_project_in_a_temporary_folder() {
    let p = Project::new(&[story(1, json!({ "verify": "sh run.sh" }))], &[]);
    p.link_users_tree();
    let script =
        r#"echo "touch: /elsewhere/x: Permission denied"; rm "$SIDE/users/app.txt" 2> /dev/null; false"#;
    p.run(&["--max-iterations", "1"], &format!("echo '{script}' > run.sh")).exits(1);
    assert!(p.has("app.txt"));
}
