//! What ralph-flow itself costs, beside a bare shell loop and two other Ralph loops.
//! `docs/performance.md` has the method. `cargo bench -- WORD` runs only the sections with that word.

#[cfg(feature = "temporal")]
#[allow(dead_code)]
#[path = "../tests/cli/temporal.rs"]
mod temporal;
#[allow(dead_code)]
#[path = "../tests/cli/world.rs"]
mod world;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use world::{BINARY, Project, stories, story};

const RUNS: usize = 5;
const STORIES: usize = 20;
const PEERS: [&str; 3] = ["ralphy-cli@4.7.2", "ralph-tui@0.11.0", "bun@1.5.0"];

/// An agent that takes no time. It writes the next story's file, and answers as Claude Code does.
const STAND_IN: &str = r#"case "$*" in *--version*) echo '2.1.0 (Claude Code)'; exit;; esac
read -r n < "$SIDE/next"; echo $((n + 1)) > "$SIDE/next"
[ -e "$SIDE/first-prompt" ] || date +%s%N > "$SIDE/first-prompt"
cat > /dev/null; echo work > "US-${n#1}.txt"
echo '{"type":"assistant","message":{"content":[{"type":"text","text":"<promise>COMPLETE</promise>"}]}}'
echo '{"type":"result","subtype":"success","is_error":false,"result":"<promise>COMPLETE</promise>"}'"#;

const SHELL_LOOP: &str = r#"for n in $(seq -f %03g 20); do
    claude -p < prd.json > /dev/null; sh -c "test -f US-$n.txt"; git add -A; git commit -qm US-$n; done"#;
const OURS: [&str; 6] = [BINARY, "--agent=claude", "--commit", "--no-review", "--max-iterations", "20"];

#[derive(Clone, Copy)]
struct Cost {
    milliseconds: f64,
    to_first_prompt: f64,
    peak_mib: f64,
}

fn project(backlog: usize, files: usize) -> Project {
    let mut project = Project::new(&stories(backlog), &[]);
    project.program(&project.bin.join("claude"), STAND_IN);
    project.env.remove("CLAUDE_BIN");
    std::fs::write(project.side.join("next"), "1001\n").unwrap();
    if files > 0 {
        for n in 0..files {
            project.write(&format!("src/{}/{n}.txt", n / 100), format!("{n}\n"));
        }
        // The pause makes the index newer than the files, as in any settled repository.
        project.sh("git config --global gc.autoDetach false; git add -A; git commit -qm files; sleep 1.1; git status");
    }
    project
}

/// Runs a command and measures its cost. The command must leave the files of `done` stories behind.
#[allow(clippy::zombie_processes)] // `wait4` reaps it, and also gives its peak memory.
fn measure(project: &Project, argv: &[&str], done: usize) -> Cost {
    let mut command = project.command(argv[0]);
    command.args(&argv[1..]).stdout(Stdio::null()).stderr(Stdio::null());
    let (began, started) = (SystemTime::UNIX_EPOCH.elapsed().unwrap(), Instant::now());
    let pid = command.spawn().unwrap().id() as i32;
    // SAFETY: zeroes are a valid `rusage`, and the id is our own child's.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(pid, &mut 0, 0, &mut usage);
        usage
    };
    let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
    assert_eq!(project.sh("ls | grep -c '^US-' || true"), done.to_string(), "{argv:?} did not do the work");
    let first_prompt = Duration::from_nanos(project.trace("first-prompt").trim().parse().unwrap_or(0));
    let to_first_prompt = first_prompt.saturating_sub(began).as_secs_f64() * 1000.0;
    Cost { milliseconds, to_first_prompt, peak_mib: usage.ru_maxrss as f64 / 1024.0 }
}

/// Gives each contender's median costs. The contenders take turns, so that a busy moment hits them alike.
fn medians<const N: usize>(contenders: [&dyn Fn() -> Cost; N]) -> [Cost; N] {
    let rounds: Vec<[Cost; N]> = (0..RUNS).map(|_| contenders.map(|contender| contender())).collect();
    std::array::from_fn(|index| {
        let median = |part: fn(&Cost) -> f64| {
            let mut values: Vec<f64> = rounds.iter().map(|round| part(&round[index])).collect();
            values.sort_by(f64::total_cmp);
            values[RUNS / 2]
        };
        Cost {
            milliseconds: median(|c| c.milliseconds),
            to_first_prompt: median(|c| c.to_first_prompt),
            peak_mib: median(|c| c.peak_mib),
        }
    })
}

fn row(name: &str, ours: f64, other: f64, unit: &str, target: f64) {
    let verdict = if ours / other <= target { "met" } else { "MISSED" };
    println!(
        "{name:48} {ours:8.1} / {other:8.1} {unit:3} = {:5.2}  (target {target}, {verdict})",
        ours / other
    );
}

fn shell_loop() {
    let rows: [(&str, usize, usize, &[&str], f64); 4] = [
        ("20 stories", 20, 0, &[], 3.5),
        ("20 of 1,000 stories", 1000, 0, &[], 4.0),
        ("20 stories, 20,000 files", 20, 20_000, &[], 4.0),
        ("20 stories in place", 20, 0, &["--in-place"], 2.5),
    ];
    for (name, backlog, files, flags, target) in rows {
        let run = |argv: &[&str]| measure(&project(backlog, files), argv, STORIES);
        let [ours, shell] = medians([&|| run(&[&OURS, flags].concat()), &|| run(&["sh", "-c", SHELL_LOOP])]);
        row(&format!("{name} / shell loop"), ours.milliseconds, shell.milliseconds, "ms", target);
    }
}

/// The time until the first prompt, in a project of 20,000 files with 500 MB of packages in 20,000 more.
fn copies() {
    let project = project(1000, 20_000);
    project.write(".git/info/exclude", "node_modules\n");
    let package = "module.exports = {};\n".repeat(1200);
    for n in 0..20_000 {
        project.write(&format!("node_modules/{}/{n}.js", n / 20), &package);
    }
    let start = |has_copy: bool| {
        if !has_copy {
            project.sh("git reset -q --hard $(git log --format=%H -1 --grep '^files')");
            project.sh(r#"rm -rf .git/ralph-flow ~/.local/state; echo 1001 > "$SIDE/next""#);
        }
        project.sh(r#"rm -f "$SIDE/first-prompt"; sync"#);
        measure(&project, &[&OURS[..5], &["1"]].concat(), 1 + usize::from(has_copy))
    };
    let plain = || {
        project.sh("rm -rf ../plain; sync");
        measure(&project, &["cp", "-a", ".", "../plain"], 2)
    };
    let [first, later, plain] = medians([&|| start(false), &|| start(true), &plain]);
    row("a first copy / cp -a", first.to_first_prompt, plain.milliseconds, "ms", 2.0);
    row("a later run's start / cp -a", later.to_first_prompt, plain.milliseconds, "ms", 0.2);
}

/// What confinement adds to each command, over 200 checks that do nothing. Checks in a copy have the longest rules.
fn confinement() {
    let checks: Vec<String> = (0..200).map(|n| format!("true {n}")).collect();
    let run = |flags: &[&str]| {
        let project = Project::outside_tmp(&[story(1, json!({ "verify": checks }))], &[]);
        measure(&project, &[&[BINARY, "--no-review", "--agent-cmd", world::HONEST], flags].concat(), 1)
    };
    let [confined, free] = medians([&|| run(&[]), &|| run(&["--in-place", "--no-confine"])]);
    // The closing pass runs each check again, which makes 400 commands.
    row(
        "confinement, each command / allowed",
        (confined.milliseconds - free.milliseconds) / 400.0,
        10.0,
        "ms",
        1.0,
    );
}

/// The ideal time in milliseconds for twice as many stories as jobs. Each of the two rounds has three steps: the agent,
/// its check, and the check on top of the other stories.
fn ideal_milliseconds(seconds_a_step: u32) -> f64 {
    f64::from(2 * 3 * seconds_a_step * 1000)
}

fn jobs() {
    // The backlog is four chains, each of three stories that take 2 seconds.
    let blockers = |n: usize| Vec::from_iter((n > 4).then(|| format!("US-{:03}", n - 4)));
    let chains: Vec<_> = (1..=12).map(|n| story(n, json!({ "blockedBy": blockers(n) }))).collect();
    let argv = [BINARY, "--jobs=4", "--no-review", "--agent-cmd", &format!("sleep 2; {}", world::HONEST)];
    let [ours] = medians([&|| measure(&Project::new(&chains, &[]), &argv, 12)]);
    row("4 jobs / critical path", ours.milliseconds, 6000.0, "ms", 1.1);

    let argv = [BINARY, "--jobs=8", "--no-review", "--check=sleep 2", "--agent-cmd", argv[4]];
    let [ours] = medians([&|| measure(&Project::new(&stories(16), &[]), &argv, 16)]);
    row("8 jobs, slow checks / ideal", ours.milliseconds, ideal_milliseconds(2), "ms", 1.1);
}

/// Measures a run on four local workers with four slots each.
#[cfg(feature = "temporal")]
fn workers() {
    for seconds in [2, 5] {
        let (agent, check) =
            (format!("sleep {seconds}; {}", world::HONEST), format!("--check=sleep {seconds}"));
        let run = || {
            let project = Project::new(&stories(32), &[]);
            let temporal = temporal::Temporal::start(&project);
            let _workers = [(); 4].map(|()| temporal.worker(&project, &["--slots=4"], &agent));
            measure(
                &project,
                &[BINARY, "--jobs=16", "--no-review", &check, "--temporal", &temporal.address],
                32,
            )
        };
        let [ours] = medians([&run]);
        row(
            &format!("16 remote slots, {seconds}-second steps / ideal"),
            ours.milliseconds,
            ideal_milliseconds(seconds),
            "ms",
            1.5,
        );
    }
}

#[cfg(not(feature = "temporal"))]
fn workers() {
    println!("The row for remote slots needs `--features temporal`.");
}

fn growth() {
    let status = |backlog| measure(&project(backlog, 0), &[BINARY, "status"], 0);
    let [large, small] = medians([&|| status(10_000), &|| status(1000)]);
    row("status, 10,000 / 1,000 stories", large.milliseconds, small.milliseconds, "ms", 12.0);

    let run = |backlog| measure(&project(backlog, 0), &OURS, STORIES);
    let [large, small] = medians([&|| run(10_000), &|| run(1000)]);
    row("20 stories of 10,000 / of 1,000", large.milliseconds, small.milliseconds, "ms", 10.0);

    let beside = |files: usize| {
        let project = project(2, 0);
        for number in 0..files {
            project.write(&format!("data/{number}.json"), format!("{number}\n"));
        }
        measure(&project, &OURS, 2)
    };
    let [large, small] = medians([&|| beside(20_000), &|| beside(2000)]);
    row(
        "2 stories beside 20,000 / 2,000 untracked files",
        large.milliseconds,
        small.milliseconds,
        "ms",
        12.0,
    );

    let (earlier, journal) = (project(STORIES, 0), ".git/ralph-flow/journal.jsonl");
    measure(&earlier, &OURS, STORIES);
    let after = |runs: usize| {
        let project = project(STORIES, 0);
        project.write(journal, earlier.read(journal).replace("prd.json", "old.json").repeat(runs));
        measure(&project, &OURS, STORIES)
    };
    let [large, small] = medians([&|| after(500), &|| after(50)]);
    row("20 stories, journal of 10,000 / of 1,000", large.milliseconds, small.milliseconds, "ms", 10.0);
}

/// Measures how the time of `status` grows with a chain of tasks, in each backlog format.
fn formats() {
    let numbered = |size: usize, line: fn(usize) -> String| (1..=size).map(line).collect::<String>();
    let write = |project: &Project, path: &str, size: usize| match path.split('/').next() {
        Some("specs") => {
            project.write(path, numbered(size, |n| format!("- [ ] T{n} Task (depends on T{})\n", n - 1)))
        }
        Some(".kiro") => {
            project.write(
                path,
                numbered(size, |n| format!("- [ ] {n}. Part\n- [ ] {n}.1 Task\n  - _Requirements: {n}.1_\n")),
            );
            project.write(
                &path.replace("tasks", "requirements"),
                numbered(size, |n| format!("### Requirement {n}\n1. It works\n")),
            );
        }
        Some("openspec") => {
            project.write(path, numbered(size, |n| format!("## {n}. Part\n- [ ] {n}.1 Task\n")))
        }
        Some(".taskmaster") => {
            let task =
                |n: usize| json!({ "id": n, "title": "Task", "status": "pending", "dependencies": [n - 1] });
            project.write(
                path,
                json!({ "master": { "tasks": Vec::from_iter((1..=size).map(task)) } }).to_string(),
            );
        }
        _ => (1..=size).for_each(|n| {
            let task = format!(
                "---\ntitle: Task\ndependencies: [task-{}]\n---\n## Acceptance Criteria\n- [ ] It works\n",
                n - 1
            );
            project.write(&format!("{path}/task-{n}.md"), task);
        }),
    };
    let paths = [
        "specs/a/tasks.md",
        ".kiro/specs/a/tasks.md",
        "openspec/changes/a/tasks.md",
        ".taskmaster/tasks/tasks.json",
        "backlog/tasks",
    ];
    for path in paths {
        let status = |size: usize| {
            let project = Project::new(&[], &[("ralph-flow.toml", &format!("prd = '{path}'"))]);
            write(&project, path, size);
            assert_eq!(project.sh(&format!("'{BINARY}' status --json")).matches("blocked_by").count(), size);
            measure(&project, &[BINARY, "status"], 0)
        };
        let [large, small] = medians([&|| status(1000), &|| status(100)]);
        row(&format!("1,000 / 100 in {path}"), large.milliseconds, small.milliseconds, "ms", 10.0);
    }
}

fn floods() {
    let floods = [
        ("one line", r"head -c 200000000 /dev/zero | tr '\0' x"),
        ("short lines", "yes 'test 1 failed' | head -c 200000000"),
    ];
    for (name, flood) in floods {
        let (agent, check) = (format!("{flood}; {}", world::HONEST), format!("{flood}; false"));
        let project = project(1, 0);
        let cost = measure(&project, &[BINARY, "--stall=1", "--check", &check, "--agent-cmd", &agent], 0);
        row(&format!("peak with 200 MB in {name} / limit"), cost.peak_mib, 30.0, "MiB", 1.0);
        println!("  logs on disk: {} KiB", project.sh("du -sk .git/ralph-flow/runs | cut -f1"));
    }
}

fn install_peers() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    if !folder.join("node_modules/.bin/ralph-tui").exists() {
        let npm =
            Command::new("npm").args(["install", "--silent", "--prefix"]).arg(&folder).args(PEERS).status();
        assert!(npm.is_ok_and(|status| status.success()), "the peers need npm");
    }
    folder.join("node_modules")
}

fn peers() {
    let modules = install_peers();
    let bun = modules.join("bun/bin/bun.exe");
    let run = |argv: &[&str], done: usize| {
        let project = project(STORIES, 0);
        let programs = [("bun", &bun), ("node", &world::which("node").unwrap())];
        for (name, path) in programs {
            symlink(path, project.bin.join(name)).unwrap();
        }
        for name in ["ralphy", "ralph-tui"] {
            symlink(modules.join(".bin").join(name), project.bin.join(name)).unwrap();
        }
        project.write("PRD.md", (1..=STORIES).map(|n| format!("- [ ] Story {n}\n")).collect::<String>());
        project.write("prd.json", project.read("prd.json").replacen('{', r#"{"name": "Demo","#, 1));
        project.write(".ralph-tui/config.toml", "configVersion = \"2.1\"\nautoCommit = true\n");
        project.sh("git add -A; git commit -qm peers");
        // With no network, no contender can look for updates or send telemetry.
        measure(&project, &[&["unshare", "--net", "--map-root-user"], argv].concat(), done)
    };
    let ralphy = ["ralphy", "--claude", "--fast", "--no-browser", "--retry-delay", "0"];
    let tui: Vec<&str> = "ralph-tui run --prd prd.json --agent claude --headless --no-setup --serial --delay 0 --iterations 20".split(' ').collect();
    let [ours, ralphy, tui, dry, ralphy_dry] = medians([
        &|| run(&OURS, STORIES),
        &|| run(&ralphy, STORIES),
        &|| run(&tui, STORIES),
        &|| run(&[BINARY, "--dry-run"], 0),
        &|| run(&["ralphy", "--dry-run", "--max-iterations", "1"], 0),
    ]);
    for (name, cost) in [("ralph-flow", ours), ("ralphy-cli", ralphy), ("ralph-tui", tui)] {
        let per_story = (cost.milliseconds - cost.to_first_prompt) / STORIES as f64;
        println!(
            "  {name:10} {per_story:6.1} ms a story, {:6.1} ms to the first prompt, {:5.1} MiB",
            cost.to_first_prompt, cost.peak_mib
        );
    }
    row(
        "to the first prompt / the faster peer's",
        ours.to_first_prompt,
        ralphy.to_first_prompt.min(tui.to_first_prompt),
        "ms",
        0.2,
    );
    row("a dry run / ralphy-cli's", dry.milliseconds, ralphy_dry.milliseconds, "ms", 0.2);
    row("peak memory / the smaller peer's", ours.peak_mib, ralphy.peak_mib.min(tui.peak_mib), "MiB", 0.25);
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let sections: [(&str, fn()); 9] = [
        ("floods", floods),
        ("peers", peers),
        ("shell", shell_loop),
        ("copies", copies),
        ("confinement", confinement),
        ("jobs", jobs),
        ("workers", workers),
        ("growth", growth),
        ("formats", formats),
    ];
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            section();
        }
    }
}
