//! Describing a child, starting it, and making sure that it ends.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use duct::Expression;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::fence::{self, Fence};
use super::{Cancel, descendants, watchdog};
use crate::base::relocation::Relocation;

#[derive(Clone, Debug)]
pub struct Child {
    program: OsString,
    args: Vec<OsString>,
    dir: Option<PathBuf>,
    /// `None` removes the variable.
    env: Vec<(OsString, Option<OsString>)>,
    ruleset: Option<Arc<OwnedFd>>,
    bystander: bool,
    in_our_session: bool,
    pub(super) stdin: Option<PathBuf>,
    /// If this pipe is set, it takes the place of `stdin`.
    pub(super) stdin_pipe: Option<Arc<PipeReader>>,
    pub(super) timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) patient: bool,
    pub(super) cancel: Cancel,
}

impl Child {
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            dir: None,
            env: Vec::new(),
            ruleset: None,
            bystander: false,
            in_our_session: false,
            stdin: None,
            stdin_pipe: None,
            timeout: Duration::MAX,
            idle_timeout: Duration::MAX,
            patient: false,
            cancel: Cancel::default(),
        }
    }

    pub fn shell(script: &str) -> Self {
        Self::new("/bin/sh").args(["-c", script])
    }

    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn dir(self, dir: &Path) -> Self {
        Self { dir: Some(dir.to_owned()), ..self }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), Some(value.as_ref().to_owned())));
        self
    }

    pub fn envs(self, variables: &[(&str, String)]) -> Self {
        variables.iter().fold(self, |child, (name, value)| child.env(name, value))
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.env.push((name.into(), None));
        self
    }

    /// In a copy of the project, makes the project's path lead to the copy in the arguments and the environment so far.
    pub fn relocated(mut self, relocation: Option<&Relocation>) -> Self {
        let Some(relocation) = relocation else { return self };
        let moved = |text: &OsString| relocation.path(text).into_os_string();
        let inherited = std::env::vars_os().filter(|(_, value)| moved(value) != *value);
        let all = inherited.map(|(name, value)| (name, Some(value))).chain(self.env);
        self.env = all.map(|(name, value)| (name, value.as_ref().map(moved))).collect();
        self.args = self.args.iter().map(moved).collect();
        self
    }

    /// Confines the child. Call this after [`Self::relocated`], because the wrapper's arguments must not be relocated.
    pub fn fenced(mut self, Fence { ruleset, mut wrapper, variables }: Fence) -> Self {
        if !wrapper.is_empty() {
            wrapper.push(self.program);
            self.program = wrapper.remove(0);
            self.args = [wrapper, self.args].concat();
        }
        Self { ruleset, ..self }.envs(&variables)
    }

    /// Gives the child this file as its input. Unlike a pipe, a file can't block us if the child never reads it.
    pub fn stdin(self, path: &Path) -> Self {
        Self { stdin: Some(path.to_owned()), ..self }
    }

    pub(super) fn stdin_pipe(self, pipe: PipeReader) -> Self {
        Self { stdin_pipe: Some(Arc::new(pipe)), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Gives the child a few seconds to finish by itself when the run is halted or killed.
    pub fn patient(self) -> Self {
        Self { patient: true, ..self }
    }

    /// Marks a child that is not expected to leave orphans. While only such children run, an orphan of unknown origin
    /// is killed.
    pub(super) fn bystander(self) -> Self {
        Self { bystander: true, ..self }
    }

    /// Gives the child a process group of its own, where Ctrl-C can't cut it off half-way, but no session of its own.
    pub(super) fn in_our_session(self) -> Self {
        Self { in_our_session: true, ..self }
    }

    /// Starts the child with the streams that `connect` sets.
    pub fn start(&self, connect: impl FnOnce(Expression) -> Expression) -> io::Result<Running> {
        let mut descendants = descendants::lock();
        let mark = descendants.new_mark();
        let mut expression = duct::cmd(&self.program, &self.args).unchecked().env(descendants::MARK, &mark);
        for (name, value) in self.env.iter().rev() {
            expression = match value {
                Some(value) => expression.env(name, value),
                None => expression.env_remove(name),
            };
        }
        if let Some(dir) = &self.dir {
            expression = expression.dir(dir);
        }
        let patient = self.patient;
        let in_our_session = self.in_our_session;
        let ruleset = self.ruleset.clone();
        let detached = expression.before_spawn(move |command| {
            if in_our_session {
                command.process_group(0);
            } else {
                // The child tells the watchdog of itself, so that the watchdog knows of it whenever we die.
                let detach = move || {
                    watchdog::enlist(rustix::process::setsid()?, patient);
                    Ok(())
                };
                // SAFETY: these are bare system calls, and nothing is allocated.
                unsafe { command.pre_exec(detach) };
            }
            if let Some(ruleset) = ruleset.clone() {
                // SAFETY: this too makes only bare system calls, and allocates nothing.
                unsafe { command.pre_exec(move || fence::enter(&ruleset)) };
            }
            Ok(())
        });
        // The expression owns the far ends of any pipes, so it must not outlive this line.
        let handle = connect(detached).start().inspect_err(|_| watchdog::forget_the_dead())?;
        let pid = handle.pids().first().and_then(|pid| descendants::signallable(*pid as i32));
        let pid = pid.ok_or_else(|| io::Error::other("the child has no process id"))?;
        if in_our_session {
            // We enlist this child ourselves, because code between `fork` and `exec` would slow every git command. Had
            // we died before this line, the watchdog would have found the child by its mark.
            watchdog::enlist_started(pid, patient);
        }
        descendants.add(pid, mark, self.bystander);
        Ok(Running { handle, pid, ended: false })
    }

    pub fn start_silent(&self) -> io::Result<Running> {
        self.start(|child| child.stdin_null().stdout_null().stderr_null())
    }
}

/// A started child. Dropping it ends the child and all that it started.
pub struct Running {
    handle: duct::Handle,
    pub(super) pid: Pid,
    ended: bool,
}

impl Running {
    /// Whether the child has exited. This does not reap it, so that its id can't pass to another process.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(rustix::process::waitid(WaitId::Pid(self.pid), options), Ok(None))
    }

    pub(super) fn signal(&self, signal: Signal) {
        // The call fails only when nobody is left to signal.
        let _ = rustix::process::kill_process_group(self.pid, signal);
    }

    pub(super) fn ask_to_end(&self) {
        self.signal(Signal::TERM);
        // A stopped process hears nothing until it is continued.
        self.signal(Signal::CONT);
    }

    /// Kills what is left of the child and all that it started, and gives its exit code as a shell would.
    pub(super) fn end(&mut self) -> io::Result<i32> {
        descendants::kill_escaped_descendants(self.pid);
        let code = self.reap();
        descendants::lock().sweep(self.pid);
        code
    }

    /// Like [`Self::end`] for a child that has exited, but it looks for orphans only if its group has some.
    pub(super) fn end_quickly(&mut self) -> io::Result<i32> {
        let code = self.reap();
        if rustix::process::test_kill_process_group(self.pid).is_ok() {
            descendants::lock().sweep(self.pid);
        }
        code
    }

    fn reap(&mut self) -> io::Result<i32> {
        self.ended = true;
        self.signal(Signal::KILL);
        watchdog::discharge(self.pid);
        // The wait is outside the lock and the reaping is under it, so that no listed child's id can pass to another
        // process.
        let exit = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(self.pid), exit));
        let mut descendants = descendants::lock();
        let status = self.handle.wait().map(|output| output.status);
        descendants.remove(self.pid);
        status.map(|status| status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.ended {
            self.ask_to_end();
            super::grace::wait_for_grace(|| self.has_exited());
            let _ = self.end();
        }
    }
}
