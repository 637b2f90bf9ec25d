//! Which processes are ours, including those that left their group with `setsid`.
//!
//! On Linux we are a subreaper, so every orphan of a child becomes our own child. Elsewhere, only
//! those still attached to a living child can be found.

use std::sync::{Mutex, MutexGuard};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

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

    /// Forgets a child that has ended, and ends the orphans that no living child has a claim to.
    pub(super) fn remove_and_sweep(&mut self, pid: Pid) {
        self.members.retain(|member| member.pid != pid);
        if self.run.is_empty() {
            return;
        }
        // Each round's deaths hand us the next generation.
        for _ in 0..100 {
            let strays: Vec<Pid> = children().into_iter().filter(|pid| self.is_stray(*pid)).collect();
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

    fn is_stray(&self, pid: Pid) -> bool {
        // Not rustix's, which can't give the 0 of a session that began outside our container.
        // SAFETY: `getsid` only reads.
        let (session, ours) = unsafe { (libc::getsid(pid.as_raw_pid()), libc::getsid(0)) };
        // Git's plumbing and the watchdog stay in our session, and are waited for elsewhere.
        if session == -1 || session == ours || self.members.iter().any(|m| m.pid.as_raw_pid() == session) {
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
        let children = table.iter().filter(|process| process.parent == parent.as_raw_pid());
        found.extend(children.map(|child| child.pid).filter(|pid| !roots.contains(pid)));
        next += 1;
    }
    found.split_off(roots.len())
}

/// The processes that carry the mark of `run`.
pub(super) fn marked(run: &str) -> Vec<Pid> {
    let of_run = |mark: String| mark.rsplit_once('.').is_some_and(|(name, _)| name == run);
    table().iter().map(|process| process.pid).filter(|pid| mark_of(*pid).is_some_and(of_run)).collect()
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
    rustix::process::test_kill_process_group(group).is_ok()
        && table().iter().any(|process| process.group == group.as_raw_pid() && !process.is_zombie)
}

struct Process {
    pid: Pid,
    parent: i32,
    group: i32,
    is_zombie: bool,
}

impl Process {
    /// Reads `STATE PARENT GROUP …`.
    fn parse(pid: &str, fields: &str) -> Option<Self> {
        let mut fields = fields.split_whitespace();
        let is_zombie = fields.next()?.starts_with('Z');
        let (parent, group) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { pid: signallable(pid.parse().ok()?)?, parent, group, is_zombie })
    }
}

fn table() -> Vec<Process> {
    if cfg!(target_os = "linux") {
        let read = |folder: std::path::PathBuf| {
            let stat = std::fs::read(folder.join("stat")).ok()?;
            Process::parse(folder.file_name()?.to_str()?, String::from_utf8_lossy(&stat).rsplit_once(") ")?.1)
        };
        return files::entries("/proc".as_ref()).into_iter().filter_map(read).collect();
    }
    let listing = duct::cmd!("/bin/ps", "-axo", "pid=,stat=,ppid=,pgid=").stdin_null().read();
    let listing = listing.unwrap_or_default();
    let rows = listing.lines().filter_map(|line| line.trim().split_once(' '));
    rows.filter_map(|(pid, fields)| Process::parse(pid, fields)).collect()
}
