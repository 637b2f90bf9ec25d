//! Runs in a real terminal: questions from hooks, Ctrl-C at one, and a terminal that closes.

use crate::pty::Terminal;
use crate::world::*;

const ASKING_HOOK: &str =
    r#"echo $$ >> "$SIDE/pids"; exec < /dev/tty; printf 'Go on? ' >&2; read answer; test "$answer" = yes"#;

fn run_in_terminal(p: &Project, args: &[&str], agent: &str, on_hangup: libc::sighandler_t) -> Terminal {
    Terminal::open(
        p.command(BINARY).args(["--commit", "--no-review", "--agent-cmd", agent]).args(args),
        on_hangup,
    )
}

fn with_asking_hook() -> Project {
    let p = Project::new(&stories(1), &[]);
    p.hook("pre-commit", ASKING_HOOK);
    p
}

#[test]
fn a_hooks_question_is_shown_and_gets_its_answer_or_ctrl_c() {
    for (keys, code, commits) in [("yes\n", 0, 1), ("\x03", 130, 0)] {
        let p = with_asking_hook();
        let mut terminal = run_in_terminal(&p, &[], HONEST, libc::SIG_DFL);
        terminal.read_until(|it| it.seen.ends_with("Go on? "));
        terminal.press(keys);
        assert_eq!((terminal.exit_code(), p.subjects().len()), (Some(code), commits));
        assert_eq!(p.survivors(), [""; 0]);
    }
}

#[test]
fn a_question_that_nobody_answers_ends_the_run_and_costs_no_attempt() {
    let p = with_asking_hook();
    let mut terminal = run_in_terminal(&p, &["--check-timeout=4"], HONEST, libc::SIG_DFL);
    assert_eq!(terminal.exit_code(), Some(1));
    assert_has(&terminal.seen, &["nobody answered", "1 of 10"]);
    assert_eq!(p.survivors(), [""; 0]);
}

#[test]
fn a_closed_terminal_ends_the_run_in_order_unless_the_hangup_is_ignored() {
    for (on_hangup, code) in [(libc::SIG_DFL, 129), (libc::SIG_IGN, 0)] {
        let p = Project::new(&stories(1), &[]);
        let agent = format!("{HONEST}; {WAIT_FOR_GO}");
        let mut terminal =
            run_in_terminal(&p, &["--notify", r#"cat >> "$SIDE/notified""#], &agent, on_hangup);
        terminal.read_until(|_| p.side.join("waiting").exists());
        terminal.close();
        if code == 0 {
            p.go();
        }
        assert_eq!(terminal.exit_code(), Some(code));
        assert_has(&p.trace("notified"), &["run_finished"]);
    }
}
