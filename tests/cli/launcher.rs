//! The npm package's launcher, with the binary laid out beside it as npm would install it.

use std::os::unix::fs::symlink;

use crate::world::*;

/// Installs the launcher, and makes the project start ralph-flow through it.
fn install(p: &mut Project) {
    let script = r#"mkdir -p "$SIDE/node_modules/ralph-flow-$(node -p 'process.platform + "-" + process.arch')"
        echo "$SIDE"/node_modules/*"#;
    p.lend(&["node"]);
    symlink(BINARY, format!("{}/ralph-flow", p.sh(script).trim())).unwrap();
    let launcher = p.side.join("launcher.cjs");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/launcher.cjs");
    p.sh(&format!("cp '{source}' '{}'", launcher.display()));
    p.binary = launcher;
}

#[test]
#[ignore = "needs node"]
fn the_run_and_its_agent_end_with_the_launcher() {
    for (signal, code) in [(libc::SIGKILL, -libc::SIGKILL), (libc::SIGTERM, 143), (libc::SIGINT, 130)] {
        let mut p = Project::new(&stories(1), &[]);
        install(&mut p);
        let run = p.start(&[], &format!(r#"echo $PPID >> "$SIDE/pids"; {HANG}"#));
        p.wait_for_trace("hanging");
        run.signal(signal);
        run.finish().exits(code);
        wait_until(|| p.survivors().is_empty());
    }
}

#[test]
#[ignore = "needs node"]
fn a_detached_run_outlives_the_launcher() {
    let mut p = Project::new(&stories(1), &[]);
    install(&mut p);
    p.run(&["--detach"], &format!("{WAIT_FOR_GO}; {HONEST}")).exits(0);
    p.wait_for_trace("waiting");
    p.go();
    wait_until(|| p.status()["running"] != true);
    assert_eq!(p.passed(), ["US-001"]);
}

#[test]
#[ignore = "needs node and npm"]
fn the_run_and_its_agent_end_with_npx() {
    for signal in [libc::SIGKILL, libc::SIGTERM] {
        let mut p = Project::new(&stories(1), &[(".gitignore", "node_modules\n")]);
        install(&mut p);
        p.lend(&["npx"]);
        p.sh(r#"mkdir -p node_modules/.bin; ln -s "$SIDE/launcher.cjs" node_modules/.bin/ralph-flow"#);
        p.binary = p.bin.join("npx");
        let run = p.start(&["--offline", "ralph-flow"], &format!(r#"echo $PPID >> "$SIDE/pids"; {HANG}"#));
        p.wait_for_trace("hanging");
        run.signal(signal);
        run.finish();
        wait_until(|| p.survivors().is_empty());
    }
}
