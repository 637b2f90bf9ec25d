//! Which processes are ours, including those that left their group with `setsid`.
//!
//! On Linux we are a subreaper, so every orphan of a child becomes our own child. Elsewhere, only
//! those still attached to a living child can be found.

use std::sync::{Mutex, MutexGuard};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::base::{files, locked};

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

/// Locks the list of children. The lock is held across a spawn, so that a sweep can't mistake a new child for an
/// orphan.
pub(super) fn lock() -> MutexGuard<'static, Descendants> {
    locked(&DESCENDANTS)
}

impl Descendants {
    /// Starts adopting orphans, and gives the name that marks this run's children.
    pub(super) fn begin_run(&mut self) -> &str {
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
        // rustix's `getsid` can't return 0, which is the id of a session that began outside our container.
        // SAFETY: `getsid` only reads.
        let [session, ours] = unsafe { [libc::getsid(child.as_raw_pid()), libc::getsid(0)] };
        session != -1 && (session != ours || mark_of(child).is_some_and(|mark| is_of_run(&mark, &self.run)))
    }

    /// Kills the orphans that can't belong to any living child. `ended` is the leader of a group that has just been
    /// killed.
    pub(super) fn sweep(&mut self, ended: Pid) {
        if self.run.is_empty() {
            return;
        }
        // Killing an orphan makes its own children our orphans, so this takes several rounds.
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
    if pid > 1 { Pid::from_raw(pid) } else { None }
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

/// Outside Linux, kills a child's descendants. With no subreaper, they can't be found once the child has gone.
pub(super) fn kill_escaped_descendants(child: Pid) {
    if cfg!(not(target_os = "linux")) {
        for pid in descendants(&[child]) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

/// The bytes of memory in use by a child, the rest of its session, and all that these have started.
pub(super) fn memory_of(child: Pid) -> u64 {
    let table = table_with(ProcessRefreshKind::nothing().with_memory());
    // SAFETY: `getsid` only reads.
    let is_in_session = |pid: &Pid| unsafe { libc::getsid(pid.as_raw_pid()) } == child.as_raw_pid();
    let mut family: Vec<Pid> = table.iter().map(|process| process.pid).filter(is_in_session).collect();
    family.extend(descendants_in(&table, &family));
    table.iter().filter(|process| family.contains(&process.pid)).map(|process| process.memory).sum()
}

pub(super) fn descendants(roots: &[Pid]) -> Vec<Pid> {
    descendants_in(&table(), roots)
}

fn descendants_in(table: &[Process], roots: &[Pid]) -> Vec<Pid> {
    let mut found = roots.to_vec();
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

/// The orphans that we have adopted, and perhaps other children of ours.
fn children() -> Vec<Pid> {
    let pid = |name: &str| signallable(name.parse().ok()?);
    // Orphans go to the main thread. Not every kernel is built with this list.
    let listed = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()));
    let pids: Vec<Pid> = match listed {
        Ok(listed) => listed.split_whitespace().filter_map(pid).collect(),
        Err(_) => {
            files::entries("/proc".as_ref()).iter().filter_map(|it| pid(it.file_name()?.to_str()?)).collect()
        }
    };
    // Only `waitid` shows that an id is a child's, since `/proc` may be that of another namespace.
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    pids.into_iter().filter(|pid| rustix::process::waitid(WaitId::Pid(*pid), peek).is_ok()).collect()
}

/// Whether the group has a member that is not a zombie. In a container, nobody may reap those.
pub(super) fn group_is_alive(group: Pid) -> bool {
    // rustix's `getpgid` can't return 0, which is the id of a group that began outside our container.
    // SAFETY: `getpgid` only reads.
    let group_of = |pid: Pid| unsafe { libc::getpgid(pid.as_raw_pid()) };
    rustix::process::test_kill_process_group(group).is_ok()
        && table().iter().any(|process| !process.is_zombie && group_of(process.pid) == group.as_raw_pid())
}

struct Process {
    pid: Pid,
    parent: Option<Pid>,
    is_zombie: bool,
    memory: u64,
}

/// Every process that may be signalled.
fn table() -> Vec<Process> {
    table_with(ProcessRefreshKind::nothing())
}

fn table_with(details: ProcessRefreshKind) -> Vec<Process> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    // With tasks, each thread would be listed as a process.
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details.without_tasks());
    let id = |pid: sysinfo::Pid| i32::try_from(pid.as_u32()).ok();
    let read = |process: &sysinfo::Process| {
        Some(Process {
            pid: signallable(id(process.pid())?)?,
            parent: process.parent().and_then(id).and_then(Pid::from_raw),
            is_zombie: process.status() == ProcessStatus::Zombie,
            memory: process.memory(),
        })
    };
    system.processes().values().filter_map(read).collect()
}
