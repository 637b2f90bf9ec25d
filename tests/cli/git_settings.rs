//! The user's git settings, and repositories that hold several projects or working trees.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::world::*;

/// Runs the backlog in a session of its own, which has no terminal even if the tests have one. Gives the exit code and
/// the output.
fn without_terminal(p: &Project) -> (Option<i32>, String) {
    let mut command = p.command(BINARY);
    command.args(["--commit", "--no-review", "--agent-cmd", &format!(r#"echo >> "$SIDE/tries"; {HONEST}"#)]);
    // SAFETY: `setsid` is async-signal-safe.
    let output = unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }.output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

fn two_projects() -> Project {
    let prd = |title: &str| json!({ "userStories": [story(1, json!({ "title": title }))] }).to_string();
    Project::new(&[], &[("api/prd.json", &prd("Pay")), ("api/src/a", ""), ("web/prd.json", &prd("Logo"))])
}

#[test]
fn an_identity_included_for_a_symlinked_folder_is_used() {
    let p = Project::new(&stories(1), &[]);
    p.sh(r#"ln -s "$(dirname "$PWD")" ~/office; git config -f ~/office.inc user.email me@example.org
        git config --global 'includeIf.gitdir:~/office/.path' '~/office.inc'"#);
    p.run(&["--commit", "--project", p.home.join("office/my project").to_str().unwrap()], HONEST).exits(0);
    assert_eq!(p.sh("git log -1 --format=%ae"), "me@example.org");
}

#[test]
fn a_hook_that_needs_a_terminal_costs_no_second_attempt_without_one() {
    let p = Project::new(&stories(1), &[]);
    p.hook("pre-commit", "exec < /dev/tty || exit");
    let (code, said) = without_terminal(&p);
    assert_eq!((code, p.trace("tries").len()), (Some(1), 1));
    assert_has(&said, &["needs a terminal"]);
}

#[test]
fn a_locked_key_is_refused_before_any_work_without_a_terminal() {
    let p = Project::new(&stories(1), &[]);
    p.program(&p.bin.join("signer"), "cat > /dev/null; echo 'incorrect passphrase' >&2; exit 1");
    p.sh("git config gpg.program signer; git config commit.gpgSign yes");
    let (code, said) = without_terminal(&p);
    assert_eq!((code, p.trace("tries").len()), (Some(2), 0));
    assert_has(&said, &["needs its passphrase"]);
}

#[test]
fn no_program_is_run_as_a_file_monitor() {
    let p = Project::new(&stories(1), &[]);
    p.hook("pre-commit", r#"git config core.fsmonitor > "$SIDE/monitor""#);
    p.run(&["--commit"], HONEST).exits(0);
    assert_eq!(p.trace("monitor"), "\n");
}

#[test]
fn an_agent_can_fetch_from_a_remote_with_push_addresses_but_not_push() {
    let p = Project::new(&stories(1), &[]);
    p.sh(r#"for r in origin mirror; do git clone -q --bare . "$SIDE/$r"; git remote add $r "$SIDE/$r"
        git remote set-url --add --push origin "$SIDE/$r"; done"#);
    p.run(&[], &format!("git push origin HEAD:new; git push mirror HEAD:new; git fetch origin && {HONEST}"))
        .stops("complete", 1);
    assert_eq!(p.sh("git ls-remote origin new; git ls-remote mirror new"), "");
}

#[test]
fn a_hanging_filter_does_not_outlast_ctrl_c_or_a_kill() {
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let p = Project::new(&stories(1), &[(".gitattributes", "*.bin filter=slow\n")]);
        p.program(&p.bin.join("slow"), HANG);
        p.sh("git config filter.slow.clean slow");
        let run = p.start(&[], "echo x > a.bin");
        p.wait_for_trace("hanging");
        run.signal(signal);
        run.finish();
        wait_until(|| p.survivors().is_empty());
    }
}

#[test]
fn git_tidies_once_at_the_end_unless_the_user_has_turned_that_off() {
    for (setting, packs) in [("gc.auto 1", "1"), ("gc.auto 0", "2"), ("maintenance.auto off", "2")] {
        let p = Project::new(&stories(1), &[]);
        p.sh("git repack -q; git commit -q --allow-empty -m more; git repack -q");
        p.sh(&format!("git config gc.autoPackLimit 1; git config gc.cruftPacks false; git config {setting}"));
        p.run(&["--commit"], HONEST).exits(0);
        assert_eq!(p.sh("ls .git/objects/pack | grep -c 'pack$'"), packs, "{setting}");
    }
}

#[test]
fn a_storys_id_finds_only_its_own_projects_and_prds_work_on_the_shelf() {
    let p = two_projects();
    for project in ["api", "web"] {
        p.run(&["--project", project, "--max-attempts=1"], &format!("echo {project}-work > new")).exits(1);
    }
    for folder in ["api", "api/src"] {
        assert_has(&p.cli(&["shelf", "show", "US-001", "--project", folder]).exits(0).out, &["+api-work"]);
    }
    p.write(
        "api/prd.json",
        p.read("api/prd.json").replace("Pay", "The next feature").replace("in place", "new"),
    );
    assert_has(&p.cli(&["shelf", "apply", "US-001", "--project", "api"]).exits(2).err, &["s1"]);
}

#[test]
fn an_entry_of_the_first_release_is_found_and_no_id_is_given_twice() {
    let p = Project::new(&stories(1), &[]);
    p.sh("echo old > old; git add old; git commit -qm US-001 -m why
        git update-ref refs/ralph-flow/shelf/s4 HEAD; git reset -q --hard HEAD^");
    assert_has(&p.cli(&["shelf"]).exits(0).out, &["US-001: why"]);
    assert_has(&p.cli(&["shelf", "apply", "US-001"]).exits(0).out, &["Applied s4: old"]);
    p.sh(r#"rm old; git worktree add -q "$SIDE/linked""#);
    let linked = p.side.join("linked");
    let start = |folder: &str| p.start(&["--max-attempts=1", "--project", folder], "echo x > junk");
    let runs_at_once = [start("."), start(linked.to_str().unwrap())];
    for run in runs_at_once {
        run.finish().exits(1);
    }
    p.sh("git update-ref -d refs/ralph-flow/shelf/s6");
    start(linked.to_str().unwrap()).finish();
    assert_eq!(p.sh("git for-each-ref --format='%(refname:lstrip=3)' refs/ralph-flow/shelf"), "s4\ns5\ns7");
}

#[test]
fn approve_and_steer_reach_a_run_only_from_its_own_project() {
    let p = two_projects();
    let run = p.start(&["--project", "api", "--max-attempts=1"], WAIT_FOR_GO);
    p.wait_for_trace("waiting");
    p.cli(&["approve", "US-001", "--project", "web"]).exits(2);
    p.cli(&["steer", "Use blue", "--project", "web"]).exits(2);
    assert_lacks(&p.read("api/prd.json"), &["true"]);
    assert_has(&p.cli(&["approve", "US-001", "--project", "api/src"]).exits(0).out, &["Pay"]);
    p.go();
    run.finish();
}

#[test]
fn a_duplicate_of_the_project_neither_reaches_the_originals_run_nor_cuts_it_off() {
    let p = Project::new(&stories(1), &[]);
    let run = p.start(&[], WAIT_FOR_GO);
    p.wait_for_trace("waiting");
    p.sh(r#"cp -a . "$SIDE/copy""#);
    let copy = p.side.join("copy");
    p.cli(&["pause", "--project", copy.to_str().unwrap()]).exits(2);
    p.run(&["--project", copy.to_str().unwrap()], HONEST).exits(0);
    p.cli(&["cancel"]).exits(0);
    run.finish().stops("cancelled", 1);
}

#[test]
fn an_untracking_and_a_mode_change_made_only_in_the_index_are_committed() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[("debug.log", "kept\n"), ("run.sh", "true\n")]);
        project.sh("git config core.fileMode off");
        let agent =
            "echo debug.log > .gitignore; git rm -q --cached debug.log; git update-index --chmod=+x run.sh";
        project.run(mode, &format!("{agent}; {HONEST}")).exits(0);
        assert_eq!(
            project.sh("git ls-tree HEAD debug.log run.sh | cut -c-6; git status --porcelain; cat debug.log"),
            "100755\nkept",
            "{mode:?}"
        );
    }
}

#[test]
fn a_rename_of_case_alone_is_committed_where_git_ignores_case() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        project.sh("git config core.ignoreCase true");
        project.run(mode, &format!("mv app.txt App.txt; {HONEST}")).exits(0);
        assert_eq!(project.sh("git ls-tree --name-only HEAD | grep -i app"), "App.txt");
        assert_eq!(project.sh("ls | grep -i app; git status --porcelain"), "App.txt");
    }
}

#[test]
fn the_global_ignore_file_holds_when_its_variable_is_empty() {
    let mut project = Project::new(&stories(1), &[]);
    project.env.insert("XDG_CONFIG_HOME".into(), String::new());
    project.sh("mkdir -p ~/.config/git; echo '*.private' > ~/.config/git/ignore");
    project.run(&["--commit"], &format!("touch notes.private; {HONEST}")).exits(0);
    assert_lacks(&project.sh("git ls-files"), &["notes.private"]);
}
