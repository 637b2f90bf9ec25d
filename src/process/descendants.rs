//! Which processes are ours, including those that left their group with `setsid`.
//!
//! On Linux we are a subreaper, so every orphan of a child becomes our own child. Elsewhere, only
//! those still attached to a living child can be found.

use std::sync::{Mutex, MutexGuard};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::base::locked;

/// The variable that every child inherits. Its value is the run's name, a dot and the child's number.
pub(super) const MARK: &str = "RALPH_FLOW_CHILD";

static DESCENDANTS: Mutex<Descendants> =
    Mutex::new(Descendants { run: String::new(), started: 0, members: Vec::new() });

pub(super) struct Descendants {
    run: String,
    started: u64,
    members: Vec<Member>,
}

struct Member {
    pid: Pid,
    mark: String,
    bystander: bool,
}

/// Held across a spawn, so that a sweep can't take a new child for an orphan.
pub(super) fn lock() -> MutexGuard<'static, Descendants> {
    locked(&DESCENDANTS)
}

impl Descendants {
    /// Starts adopting orphans, and gives the name that marks this run's children.
    pub(super) fn found(&mut self) -> &str {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        self.run = format!("{}-{}", std::process::id(), chrono::Utc::now().timestamp_micros());
        &self.run
    }

    pub(super) fn new_mark(&mut self) -> String {
        self.started += 1;
        format!("{}.{}", self.run, self.started)
    }

    pub(super) fn add(&mut self, pid: Pid, mark: String, bystander: bool) {
        self.members.push(Member { pid, mark, bystander });
    }

    pub(super) fn remove(&mut self, pid: Pid) {
        self.members.retain(|member| member.pid != pid);
    }

    pub(super) fn signal_groups(&self, signal: Signal) {
        for member in &self.members {
            let _ = rustix::process::kill_process_group(member.pid, signal);
        }
    }

    /// Our children, the orphans that they have left, and all that these have started.
    pub(super) fn everyone(&self) -> Vec<Pid> {
        let mut found: Vec<Pid> = self.members.iter().map(|member| member.pid).collect();
        let orphans = children().into_iter().filter(|pid| !found.contains(pid) && self.is_ours(*pid));
        found.extend(orphans.collect::<Vec<_>>());
        found.extend(descendants(&found));
        found
    }

    /// Whether a child of this process comes from one that we started. The watchdog does not, nor does a
    /// `tee` that the shell left us.
    fn is_ours(&self, child: Pid) -> bool {
        // Not rustix's, which can't give the 0 of a session that began outside our container.
        // SAFETY: `getsid` only reads.
        let [session, ours] = unsafe { [libc::getsid(child.as_raw_pid()), libc::getsid(0)] };
        session != -1 && (session != ours || mark_of(child).is_some_and(|mark| is_of_run(&mark, &self.run)))
    }

    /// Ends the orphans that no living child has a claim to. `ended` led a group that has just been killed.
    pub(super) fn sweep(&mut self, ended: Pid) {
        if self.run.is_empty() {
            return;
        }
        // Each round's deaths hand us the next generation.
        for _ in 0..100 {
            let strays: Vec<Pid> = children().into_iter().filter(|pid| self.is_stray(*pid, ended)).collect();
            if strays.is_empty() {
                return;
            }
            for stray in strays {
                if rustix::process::kill_process(stray, Signal::KILL).is_ok() {
                    let _ = rustix::process::waitpid(Some(stray), WaitOptions::empty());
                }
            }
        }
    }

    fn is_stray(&self, pid: Pid, ended: Pid) -> bool {
        // SAFETY: both calls only read.
        let leaders = unsafe { [libc::getsid(pid.as_raw_pid()), libc::getpgid(pid.as_raw_pid())] };
        if self.members.iter().any(|member| member.pid == pid || leaders.contains(&member.pid.as_raw_pid())) {
            return false;
        }
        if leaders.contains(&ended.as_raw_pid()) {
            return true;
        }
        if !self.is_ours(pid) {
            return false;
        }
        match mark_of(pid) {
            Some(mark) => self.members.iter().all(|member| member.mark != mark),
            None => self.members.iter().all(|member| member.bystander),
        }
    }
}

/// Refuses the ids that `kill` takes to mean init, our own group or everybody.
pub(super) fn signallable(pid: i32) -> Option<Pid> {
    (pid > 1).then(|| Pid::from_raw(pid))?
}

/// Whether a ralph-flow run started this process, directly or not.
pub fn is_supervised() -> bool {
    std::env::var_os(MARK).is_some()
}

pub fn is_descendant(pid: u32, ancestor: u32) -> bool {
    let ancestors = Vec::from_iter(Pid::from_raw(ancestor as i32));
    descendants(&ancestors).iter().any(|found| found.as_raw_pid() == pid as i32)
}

/// Whether the process is stopped, as by Ctrl-Z.
pub fn is_suspended(pid: u32) -> bool {
    let Ok(mut system) = System::new() else { return false };
    let pid = sysinfo::Pid::from_u32(pid);
    let details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
    system.process(pid).is_some_and(|process| process.status() == ProcessStatus::Stop)
}

/// Where there is no subreaper, this is the last moment at which they can be found.
pub(super) fn kill_escaped_descendants(child: Pid) {
    if cfg!(not(target_os = "linux")) {
        for pid in descendants(&[child]) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

pub(super) fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let (table, mut found) = (table(), roots.to_vec());
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        let children = table.iter().filter(|process| process.parent == Some(parent));
        found.extend(children.map(|child| child.pid).filter(|pid| !roots.contains(pid)));
        next += 1;
    }
    found.split_off(roots.len())
}

/// The processes that carry the mark of `run`.
pub(super) fn marked(run: &str) -> Vec<Pid> {
    let of_run = |mark: String| is_of_run(&mark, run);
    table().iter().map(|process| process.pid).filter(|pid| mark_of(*pid).is_some_and(of_run)).collect()
}

fn is_of_run(mark: &str, run: &str) -> bool {
    mark.rsplit_once('.').is_some_and(|(name, _)| name == run)
}

fn mark_of(pid: Pid) -> Option<String> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    environment.split('\0').find_map(|pair| Some(pair.strip_prefix(MARK)?.strip_prefix('=')?.to_owned()))
}

/// Our children, among them the adopted orphans. Asking `waitid` about each process is far cheaper
/// than reading its parent from `/proc`.
fn children() -> Vec<Pid> {
    let listing = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = listing.filter_map(|entry| signallable(entry.file_name().to_str()?.parse().ok()?));
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    pids.filter(|pid| rustix::process::waitid(WaitId::Pid(*pid), peek).is_ok()).collect()
}

/// Whether the group has a member that is not a zombie. In a container, nobody may reap those.
pub(super) fn group_is_alive(group: Pid) -> bool {
    // Not rustix's, which can't give the 0 of a group that began outside our container.
    // SAFETY: `getpgid` only reads.
    let group_of = |pid: Pid| unsafe { libc::getpgid(pid.as_raw_pid()) };
    rustix::process::test_kill_process_group(group).is_ok()
        && table().iter().any(|process| !process.is_zombie && group_of(process.pid) == group.as_raw_pid())
}

struct Process {
    pid: Pid,
    parent: Option<Pid>,
    is_zombie: bool,
}

/// Every process that may be signalled.
fn table() -> Vec<Process> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    // With tasks, each thread would be listed as a process.
    let details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let id = |pid: sysinfo::Pid| i32::try_from(pid.as_u32()).ok();
    let read = |process: &sysinfo::Process| {
        Some(Process {
            pid: signallable(id(process.pid())?)?,
            parent: process.parent().and_then(id).and_then(Pid::from_raw),
            is_zombie: process.status() == ProcessStatus::Zombie,
        })
    };
    system.processes().values().filter_map(read).collect()
}
