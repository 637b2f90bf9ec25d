//! A throwaway project in a sealed environment, with shell scripts for agents.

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

/// Satisfies a [`story`].
pub const HONEST: &str = r#"echo "work on $RALPH_STORY_ID" > "$RALPH_STORY_ID.txt""#;
pub const ASK: &str = r#"echo '{"status":"blocked","summary":"Which currency?"}'"#;
pub const CLAIM_ALL: &str =
    r#"sed 's/"passes": false/"passes": true/' prd.json > "$SIDE/prd"; cat "$SIDE/prd" > prd.json"#;
pub const HANG: &str =
    r#"echo $$ >> "$SIDE/pids"; sleep 300 & echo $! >> "$SIDE/pids"; touch "$SIDE/hanging"; wait"#;
pub const WAIT_FOR_GO: &str = r#"touch "$SIDE/waiting"; until [ -e "$SIDE/go" ]; do sleep 0.02; done"#;

/// Only so that a hang fails. No test asserts on speed.
const PATIENCE: Duration = Duration::from_secs(180);

/// `US-00N`, which passes when `US-00N.txt` exists. A field given as null is left out.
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

pub fn stories(count: usize) -> Vec<Value> {
    (1..=count).map(|number| story(number, json!({}))).collect()
}

/// A reviewer that gives every question the same answer.
pub fn verdict(met: Option<bool>, evidence: &str) -> String {
    let answers: Vec<Value> =
        (1..=20).map(|index| json!({ "index": index, "met": met, "evidence": evidence })).collect();
    format!("echo '{}'", json!({ "criteria": answers }))
}

/// An agent's command that drafts stories with these titles, each after the one before it.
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
    _root: tempfile::TempDir,
    pub dir: PathBuf,
    /// `$SIDE`, where scripts leave their traces.
    pub side: PathBuf,
    /// The front of `PATH`.
    pub bin: PathBuf,
    pub home: PathBuf,
    /// What is started as ralph-flow.
    pub binary: PathBuf,
    pub env: BTreeMap<String, String>,
}

impl Project {
    /// An empty folder outside git.
    pub fn empty() -> Self {
        let root = tempfile::tempdir().unwrap();
        let real = root.path().canonicalize().unwrap();
        let [dir, side, bin, home, tmp] =
            ["my project", "side", "bin", "home", "tmp"].map(|name| real.join(name));
        [&dir, &side, &bin, &home, &tmp].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let config = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        fs::write(home.join(".gitconfig"), config).unwrap();
        std::os::unix::fs::symlink(which("git").expect("git is needed"), bin.join("git")).unwrap();
        let mut env = BTreeMap::from([("PATH".to_owned(), format!("{}:/usr/bin:/bin", bin.display()))]);
        // No agent that happens to be installed can be reached.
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
        Self { _root: root, binary: BINARY.into(), dir, side, bin, home, env }
    }

    /// A repository with `app.txt`, the files and, if there are stories, a PRD, all committed.
    pub fn new(stories: &[Value], files: &[(&str, &str)]) -> Self {
        let project = Self::empty();
        if !stories.is_empty() {
            project.write_prd(stories);
        }
        [("app.txt", "one\ntwo\nthree\n")]
            .iter()
            .chain(files)
            .for_each(|(name, text)| project.write(name, text));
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

    /// Writes an executable script. A child does it, so that no other thread's fork holds the file open.
    pub fn program(&self, path: &Path, body: &str) {
        let script = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        assert!(self.command("/bin/sh").args(["-c", script]).arg(path).arg(body).status().unwrap().success());
    }

    pub fn hook(&self, name: &str, body: &str) {
        self.program(&self.dir.join(".git/hooks").join(name), body);
    }

    /// Lets the project use these installed programs.
    pub fn lend(&self, programs: &[&str]) {
        for name in programs {
            // rustup's stand-ins need the real home folder, so prefer the toolchain that built the tests.
            let in_toolchain =
                Some(Path::new(env!("CARGO")).with_file_name(name)).filter(|path| path.is_file());
            let path = in_toolchain.or_else(|| which(name)).unwrap_or_else(|| panic!("{name} is needed"));
            self.program(&self.bin.join(name), &format!(r#"exec '{}' "$@""#, path.display()));
        }
    }

    /// Lets the project use this program, with no network.
    pub fn lend_offline(&self, program: &Path) {
        let script = format!(r#"exec unshare --net --map-root-user '{}' "$@""#, program.display());
        self.program(&self.bin.join(program.file_name().unwrap()), &script);
    }

    pub fn spawn(&self, args: &[&str], stdin: &str) -> Running {
        let [mut input, out, err] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        input.write_all(stdin.as_bytes()).and_then(|()| input.rewind()).unwrap();
        let mut command = self.command(&self.binary);
        command.args(args).stdin(input).stdout(out.try_clone().unwrap()).stderr(err.try_clone().unwrap());
        let heed_signals = || {
            // SAFETY: `signal` is async-signal-safe. The tests may have been started under `nohup` or `&`.
            [libc::SIGINT, libc::SIGHUP, libc::SIGQUIT]
                .into_iter()
                .for_each(|signal| _ = unsafe { libc::signal(signal, libc::SIG_DFL) });
            Ok(())
        };
        // SAFETY: see above.
        Running { child: unsafe { command.pre_exec(heed_signals) }.spawn().unwrap(), out, err }
    }

    pub fn cli(&self, args: &[&str]) -> Finished {
        self.spawn(args, "").finish()
    }

    /// Starts a run whose implementer and reviewer are these scripts.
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

    /// With a reviewer that agrees.
    pub fn start(&self, args: &[&str], implement: &str) -> Running {
        self.start_with(args, implement, &verdict(Some(true), "seen in the diff"))
    }

    pub fn run(&self, args: &[&str], implement: &str) -> Finished {
        self.start(args, implement).finish()
    }

    pub fn trace(&self, name: &str) -> String {
        fs::read_to_string(self.side.join(name)).unwrap_or_default()
    }

    /// Waits for a script to create this trace.
    #[track_caller]
    pub fn reach(&self, name: &str) {
        wait_until(|| self.side.join(name).exists());
    }

    /// Ends a [`WAIT_FOR_GO`].
    pub fn go(&self) {
        fs::write(self.side.join("go"), "").unwrap();
    }

    /// Signals a run, and waits until it and its children have gone. Later scripts don't wait for a go.
    pub fn end(&self, run: Running, signal: i32) {
        let note = format!("died-{}", run.pid());
        run.signal(signal);
        run.finish();
        if signal == libc::SIGKILL {
            let find = || self.sh(&format!(r#"find "$PWD/.git" "$HOME" -name {note} 2>/dev/null || true"#));
            wait_until(|| !find().is_empty());
            // File times move in ticks, and what the test writes next must be later than that note.
            std::thread::sleep(Duration::from_millis(25));
        }
        self.go();
    }

    /// Kills a run once a script has created this trace.
    pub fn kill_at(&self, trace: &str, args: &[&str], implement: &str) {
        let run = self.start(args, implement);
        self.reach(trace);
        self.end(run, libc::SIGKILL);
    }

    /// The story of each call in this role.
    pub fn calls(&self, role: &str) -> Vec<String> {
        self.trace("calls")
            .lines()
            .filter_map(|line| Some(line.strip_prefix(role)?.trim().to_owned()))
            .collect()
    }

    pub fn prompt(&self, role: &str, number: usize) -> String {
        self.trace(&format!("prompt-{role}-{number}"))
    }

    /// What `status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.cli(&["status", "--json"]).exits(0).out).unwrap()
    }

    pub fn passed(&self) -> Vec<String> {
        let prd: Value = serde_json::from_str(&self.read("prd.json")).unwrap();
        let passed = prd["userStories"].as_array().unwrap().iter().filter(|story| story["passes"] == true);
        passed.map(|story| story["id"].as_str().unwrap().to_owned()).collect()
    }

    /// Of the commits after the first, oldest first.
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

/// Dropping it kills the run, whose watchdog then ends the rest.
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
    /// The negated signal, if one killed it.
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
            let lines =
                [format!("Stopped: {}.", reason.replace('_', " ")), format!("Iterations   {iterations} of")];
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
