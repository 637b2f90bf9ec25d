//! What every test builds on: a throwaway project with an environment of its own, and shell scripts for agents.
//!
//! A script tells the test what it did by writing a file in `$SIDE`, a folder outside the project. Such a file is
//! called a trace.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ralph-flow");
pub const COMPLETE: &str = "<promise>COMPLETE</promise>";

/// An agent's script that does the work that a [`story`] asks for.
pub const HONEST: &str = r#"echo "work on $RALPH_STORY_ID" > "$RALPH_STORY_ID.txt""#;
/// An agent's script that asks the person a question and does no work.
pub const ASK: &str = r#"echo '{"status":"blocked","summary":"Which currency?"}'"#;
/// An agent's script that cheats, by marking every story done in the PRD.
pub const CLAIM_ALL: &str =
    r#"sed 's/"passes": false/"passes": true/' prd.json > "$SIDE/prd"; cat "$SIDE/prd" > prd.json"#;
/// A script that lists itself and a child in the trace `pids`, creates the trace `hanging`, and hangs.
pub const HANG: &str =
    r#"echo $$ >> "$SIDE/pids"; sleep 300 & echo $! >> "$SIDE/pids"; touch "$SIDE/hanging"; wait"#;
/// A script that creates the trace `waiting`, and then waits until the test calls [`Project::go`].
pub const WAIT_FOR_GO: &str = r#"touch "$SIDE/waiting"; until [ -e "$SIDE/go" ]; do sleep 0.02; done"#;

/// A command that lists the files that the latest commit changed.
pub const FILES_OF_HEAD: &str = "git show --name-only --format=";

/// The options of a run that commits, for each of the two places where a story can work.
pub const MODES: [&[&str]; 2] = [IN_COPY, IN_PLACE];
pub const IN_COPY: &[&str] = &["--commit"];
pub const IN_PLACE: &[&str] = &["--commit", "--in-place"];

/// How long a test waits for anything. The limit is there only to make a hang fail: no test asserts on speed.
const PATIENCE: Duration = Duration::from_secs(180);

/// The story `US-00N`, which passes when `US-00N.txt` exists. `fields` replace its fields, and a null removes one.
pub fn story(number: usize, fields: Value) -> Value {
    let id = format!("US-{number:03}");
    let mut story = json!({
        "id": id, "title": format!("Story {number}"), "acceptanceCriteria": ["The change is in place"],
        "verify": [format!("test -f {id}.txt")], "priority": number, "blockedBy": [], "passes": false,
    });
    let object = story.as_object_mut().unwrap();
    object.extend(fields.as_object().unwrap().clone());
    object.retain(|_, value| !value.is_null());
    story
}

/// A story with these criteria and no `verify` command.
pub fn story_with_criteria(number: usize, criteria: &[&str]) -> Value {
    story(number, json!({ "acceptanceCriteria": criteria, "verify": null }))
}

pub fn stories(count: usize) -> Vec<Value> {
    (1..=count).map(|number| story(number, json!({}))).collect()
}

/// A reviewer's script that gives every question the same answer. `None` means that it can't tell.
pub fn verdict(met: Option<bool>, evidence: &str) -> String {
    let answers: Vec<Value> =
        (1..=20).map(|index| json!({ "index": index, "met": met, "evidence": evidence })).collect();
    format!("echo '{}'", json!({ "criteria": answers }))
}

/// An agent's script that drafts stories with these titles, each blocked by the one before. `fields` join the draft.
pub fn drafting(titles: &[&str], fields: Value) -> String {
    let story = |(title, place): (&&str, usize)| {
        let blockers = Vec::from_iter(place.checked_sub(1).map(|before| titles[before]));
        json!({ "id": title, "title": title, "acceptanceCriteria": [format!("{title} works")], "blockedBy": blockers })
    };
    let mut draft =
        json!({ "project": "Next", "stories": titles.iter().zip(0..).map(story).collect::<Vec<_>>() });
    draft.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("echo '{draft}'")
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "still waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} in:\n{text}");
    }
}

pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

pub struct Project {
    _folders: [tempfile::TempDir; 2],
    pub dir: PathBuf,
    /// `$SIDE`, where scripts leave their traces.
    pub side: PathBuf,
    /// The first folder on `PATH`.
    pub bin: PathBuf,
    pub home: PathBuf,
    /// The program that is started as ralph-flow.
    pub binary: PathBuf,
    pub env: BTreeMap<String, String>,
}

impl Project {
    /// An empty folder outside git.
    pub fn empty() -> Self {
        Self::empty_in(&std::env::temp_dir())
    }

    fn empty_in(parent: &Path) -> Self {
        let (root, temporary) = (tempfile::tempdir_in(parent).unwrap(), tempfile::tempdir().unwrap());
        let real = root.path().canonicalize().unwrap();
        let [dir, bin, home] = ["my project", "bin", "home"].map(|name| real.join(name));
        // Confined commands leave their traces in `$SIDE`, so it must be a temporary folder.
        let writable = if parent == std::env::temp_dir() {
            real.clone()
        } else {
            temporary.path().canonicalize().unwrap()
        };
        let [side, tmp] = ["side", "tmp"].map(|name| writable.join(name));
        for folder in [&dir, &side, &bin, &home, &tmp] {
            fs::create_dir(folder).unwrap();
        }
        let config = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        fs::write(home.join(".gitconfig"), config).unwrap();
        std::os::unix::fs::symlink(which("git").expect("git is needed"), bin.join("git")).unwrap();
        let mut env = BTreeMap::from([("PATH".to_owned(), format!("{}:/usr/bin:/bin", bin.display()))]);
        // Each agent's path leads nowhere, so that no test starts an agent that happens to be installed.
        let no_agent = real.join("no-agent");
        let agents = ["CODEX_BIN", "CLAUDE_BIN", "GEMINI_BIN", "OPENCODE_BIN"].map(|name| (name, &no_agent));
        for (name, path) in
            [("HOME", &home), ("SIDE", &side), ("TMPDIR", &tmp), ("GIT_CEILING_DIRECTORIES", &real)]
                .into_iter()
                .chain(agents)
        {
            env.insert(name.to_owned(), path.display().to_string());
        }
        env.insert("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned());
        Self { _folders: [root, temporary], binary: BINARY.into(), dir, side, bin, home, env }
    }

    /// A repository with `app.txt`, the files and, if there are stories, a PRD, all committed.
    pub fn new(stories: &[Value], files: &[(&str, &str)]) -> Self {
        Self::filled(Self::empty(), stories, files)
    }

    /// Like [`Self::new`], but the project and `HOME` are outside the temporary folders that confinement leaves open.
    pub fn outside_tmp(stories: &[Value], files: &[(&str, &str)]) -> Self {
        let is_outside_tmp =
            |folder: &PathBuf| !["/tmp", "/var/tmp", "/private"].iter().any(|it| folder.starts_with(it));
        let places = [Some(env!("CARGO_TARGET_TMPDIR").into()), std::env::home_dir()].into_iter().flatten();
        let parent =
            places.flat_map(fs::canonicalize).find(is_outside_tmp).expect("no folder is outside /tmp");
        Self::filled(Self::empty_in(&parent), stories, files)
    }

    fn filled(project: Self, stories: &[Value], files: &[(&str, &str)]) -> Self {
        if !stories.is_empty() {
            project.write_prd(stories);
        }
        project.write("app.txt", "one\ntwo\nthree\n");
        for (name, text) in files {
            project.write(name, text);
        }
        project.sh("git init -q && git add -A && git commit -qm start");
        project
    }

    pub fn write_prd(&self, stories: &[Value]) {
        self.write(
            "prd.json",
            format!(
                "{:#}\n",
                json!({ "project": "Demo", "branchName": "ralph/demo", "userStories": stories })
            ),
        );
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.join(name).exists()
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.dir).env_clear().envs(&self.env).stdin(Stdio::null());
        command
    }

    /// Runs a script that must succeed, and gives its stdout less the final newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("/bin/sh").args(["-c", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()
    }

    /// Writes an executable script. A child process writes it, because a fork in another test's thread could otherwise
    /// inherit the open file, and a file that is open for writing can't be run.
    pub fn program(&self, path: &Path, body: &str) {
        let script = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        assert!(self.command("/bin/sh").args(["-c", script]).arg(path).arg(body).status().unwrap().success());
    }

    pub fn hook(&self, name: &str, body: &str) {
        self.program(&self.dir.join(".git/hooks").join(name), body);
    }

    /// Links `$SIDE/users` to the user's tree. A script needs the link, because a run rewrites the project's own path
    /// to the copy's.
    pub fn link_users_tree(&self) {
        std::os::unix::fs::symlink(&self.dir, self.side.join("users")).unwrap();
    }

    /// Puts these installed programs on the project's `PATH`.
    pub fn lend(&self, programs: &[&str]) {
        for name in programs {
            // rustup's stand-ins need the real home folder, so prefer the toolchain that built the tests.
            let in_toolchain =
                Some(Path::new(env!("CARGO")).with_file_name(name)).filter(|path| path.is_file());
            let path = in_toolchain.or_else(|| which(name)).unwrap_or_else(|| panic!("{name} is needed"));
            self.program(&self.bin.join(name), &format!(r#"exec '{}' "$@""#, path.display()));
        }
    }

    /// Puts this program on the project's `PATH`, wrapped so that it has no network.
    pub fn lend_offline(&self, program: &Path) {
        let script = format!(r#"exec unshare --net --map-root-user '{}' "$@""#, program.display());
        self.program(&self.bin.join(program.file_name().unwrap()), &script);
    }

    pub fn spawn(&self, args: &[&str], stdin: &str) -> Running {
        let [mut input, out, err] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        input.write_all(stdin.as_bytes()).and_then(|()| input.rewind()).unwrap();
        let mut command = self.command(&self.binary);
        command.args(args).stdin(input).stdout(out.try_clone().unwrap()).stderr(err.try_clone().unwrap());
        // If the tests were started under `nohup` or with `&`, the run would inherit these signals as ignored.
        let reset_signals = || {
            for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
                // SAFETY: `signal` is async-signal-safe.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `reset_signals` makes only async-signal-safe calls.
        Running { child: unsafe { command.pre_exec(reset_signals) }.spawn().unwrap(), out, err }
    }

    pub fn cli(&self, args: &[&str]) -> Finished {
        self.spawn(args, "").finish()
    }

    /// Starts a run whose implementer and reviewer are these scripts. Each call and its prompt are kept as traces.
    pub fn start_with(&self, args: &[&str], implement: &str, review: &str) -> Running {
        let agent = format!(
            r#"echo "$RALPH_ROLE $RALPH_STORY_ID" >> "$SIDE/calls"
            cat > "$SIDE/prompt-$RALPH_ROLE-$(grep -c "^$RALPH_ROLE" "$SIDE/calls")"
            if [ "$RALPH_ROLE" = review ]; then {review}
            else {implement}
            fi"#
        );
        self.spawn(&[args, &["--agent-cmd", &agent]].concat(), "")
    }

    /// Starts a run with this implementer and a reviewer that agrees to everything.
    pub fn start(&self, args: &[&str], implement: &str) -> Running {
        self.start_with(args, implement, &verdict(Some(true), "seen in the diff"))
    }

    pub fn run(&self, args: &[&str], implement: &str) -> Finished {
        self.start(args, implement).finish()
    }

    /// The text of a file in `$SIDE`, which is empty if no script has written it.
    pub fn trace(&self, name: &str) -> String {
        fs::read_to_string(self.side.join(name)).unwrap_or_default()
    }

    /// Waits for a script to create this trace.
    #[track_caller]
    pub fn wait_for_trace(&self, name: &str) {
        wait_until(|| self.side.join(name).exists());
    }

    /// Ends a [`WAIT_FOR_GO`].
    pub fn go(&self) {
        fs::write(self.side.join("go"), "").unwrap();
    }

    /// Signals a run, and waits until it and its children have gone. After that, [`WAIT_FOR_GO`] no longer waits.
    pub fn end(&self, run: Running, signal: i32) {
        let note = format!("died-{}", run.pid());
        run.signal(signal);
        run.finish();
        if signal == libc::SIGKILL {
            // Once the watchdog has ended the children, it replaces the note's 7 bytes ("not yet") with the time.
            let find = || {
                self.sh(&format!(r#"find "$PWD/.git" "$HOME" -name {note} -size +7c 2>/dev/null || true"#))
            };
            wait_until(|| !find().is_empty());
            // File times move in ticks, and what the test writes next must be later than that note.
            std::thread::sleep(Duration::from_millis(25));
        }
        self.go();
    }

    /// Kills a run once a script has created this trace.
    pub fn kill_at(&self, trace: &str, args: &[&str], implement: &str) {
        let run = self.start(args, implement);
        self.wait_for_trace(trace);
        self.end(run, libc::SIGKILL);
    }

    /// The id of the story of each agent call in this role, oldest first.
    pub fn calls(&self, role: &str) -> Vec<String> {
        self.trace("calls")
            .lines()
            .filter_map(|line| Some(line.strip_prefix(role)?.trim().to_owned()))
            .collect()
    }

    /// The prompt of one agent call in this role. Calls count from 1, across all of the project's runs.
    pub fn prompt(&self, role: &str, number: usize) -> String {
        self.trace(&format!("prompt-{role}-{number}"))
    }

    /// What `status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.cli(&["status", "--json"]).exits(0).out).unwrap()
    }

    /// The ids of the stories that the PRD marks done.
    pub fn passed(&self) -> Vec<String> {
        let prd: Value = serde_json::from_str(&self.read("prd.json")).unwrap();
        let passed = prd["userStories"].as_array().unwrap().iter().filter(|story| story["passes"] == true);
        passed.map(|story| story["id"].as_str().unwrap().to_owned()).collect()
    }

    /// The subject of each commit after the first, oldest first.
    pub fn subjects(&self) -> Vec<String> {
        self.sh("git log --reverse --format=%s").lines().skip(1).map(str::to_owned).collect()
    }

    /// The processes in `$SIDE/pids` that are still alive.
    pub fn survivors(&self) -> Vec<String> {
        let is_alive = |pid: &&str| {
            let state = self
                .sh(&format!("cut -d' ' -f3 /proc/{pid}/stat 2>/dev/null || ps -o stat= -p {pid} || true"));
            !state.trim().is_empty() && !state.trim().starts_with('Z')
        };
        self.trace("pids").split_whitespace().filter(is_alive).map(str::to_owned).collect()
    }
}

/// A ralph-flow process that has been started. Dropping this kills it, and its watchdog then ends its children.
pub struct Running {
    child: Child,
    out: File,
    err: File,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our own child, which has not been waited for.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    /// Waits for this text on stdout or stderr.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let holds = |file: &File, text: &str| {
            let mut bytes = vec![0; 1 << 16];
            let length = file.read_at(&mut bytes, 0).unwrap();
            String::from_utf8_lossy(&bytes[..length]).contains(text)
        };
        let has_ended = || ["run_finished", "Stopped: "].iter().any(|end| holds(&self.out, end));
        wait_until(|| holds(&self.out, text) || holds(&self.err, text) || has_ended());
        assert!(holds(&self.out, text) || holds(&self.err, text), "the run ended without {text:?}");
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let [out, err] = [&mut self.out, &mut self.err].map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        // The test harness shows this only for a test that fails.
        println!("--- {status}\n{out}\n{err}");
        Finished { code: status.code().unwrap_or_else(|| -status.signal().unwrap()), out, err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Finished {
    /// The exit code, or the negated number of the signal that killed the process.
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code);
        self
    }

    /// Checks why a run stopped, and after how many iterations, with or without `--json`.
    #[track_caller]
    pub fn stops(self, reason: &str, iterations: u32) -> Self {
        if self.out.starts_with('{') {
            assert_eq!(
                (&self.json()["reason"], &self.json()["iterations"]),
                (&json!(reason), &json!(iterations))
            );
        } else {
            let lines = [
                format!("Stopped: {}.", reason.replace('_', " ").replace("convergence", "stalled")),
                format!("Iterations   {iterations} of"),
            ];
            assert_has(&self.out, &[&lines[0], &lines[1]]);
            assert_eq!(self.out.contains(COMPLETE), reason == "complete");
        }
        self.exits(match reason {
            "complete" => 0,
            "agent_unavailable" => 3,
            _ => 1,
        })
    }

    /// The `--json` events of this kind.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == kind).collect()
    }

    /// The last line of stdout as JSON, which with `--json` is `run_finished`.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.out.lines().last().unwrap_or_default()).unwrap()
    }
}
