//! Finds, reaps and kills the processes of a supervised command.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Pid, getpid};
use procfs::process::{Process, Stat};
use serde::{Deserialize, Serialize};

use crate::clock::BootInstant;

/// The environment variable that identifies a command and the descendants that inherit it.
pub(crate) const MARKER_VARIABLE: &str = "HA_WORK_ID";

/// How long to wait for exits after SIGKILL. A process in uninterruptible sleep may never exit.
pub(crate) const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// The timeout of [`wait_for_quick_exits`].
const QUICK_EXIT_TIMEOUT: Duration = Duration::from_millis(3);

/// Locks the set of hook process ids. Hooks are children that are not part of the work, so they are
/// neither reaped nor killed with it. Hold the lock from spawning a hook until its id is inserted.
pub fn lock_hook_pids() -> MutexGuard<'static, BTreeSet<i32>> {
    static HOOK_PIDS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());
    HOOK_PIDS.lock().expect("the mutex is not poisoned")
}

fn list_processes() -> io::Result<impl Iterator<Item = (Process, Stat)>> {
    let processes = procfs::process::all_processes().map_err(io::Error::other)?;
    Ok(processes.flatten().filter_map(|process| process.stat().ok().map(|stat| (process, stat))))
}

/// Returns the status of an exited child, if there is one, without reaping it.
fn peek_exited_child() -> nix::Result<WaitStatus> {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
}

fn has_children() -> bool {
    peek_exited_child() != Err(Errno::ECHILD)
}

/// Lists the descendants of this process, including zombies and excluding hooks.
///
/// A subreaper inherits every orphan, and its children stay listed until it reaps them. An empty
/// result is therefore reliable even if processes fork and exit during the scan.
pub(crate) fn list_descendants() -> io::Result<Vec<Stat>> {
    if !has_children() {
        return Ok(Vec::new());
    }
    let hook_pids = lock_hook_pids();
    let mut children_by_parent = HashMap::<_, Vec<_>>::new();
    for (_, stat) in list_processes()?.filter(|(_, stat)| !hook_pids.contains(&stat.pid)) {
        children_by_parent.entry(stat.ppid).or_default().push(stat);
    }
    let mut descendants = children_by_parent.remove(&getpid().as_raw()).unwrap_or_default();
    let mut index = 0;
    while let Some(parent_pid) = descendants.get(index).map(|stat| stat.pid) {
        descendants.extend(children_by_parent.remove(&parent_pid).unwrap_or_default());
        index += 1;
    }
    // `waitid` reported a child that /proc hides, such as a setuid program under hidepid.
    if descendants.is_empty() && hook_pids.is_empty() {
        return Err(io::Error::other("a child process is not visible in /proc"));
    }
    Ok(descendants)
}

/// Reaps every exited child that is not a hook.
pub(crate) fn reap_children() -> Vec<WaitStatus> {
    let mut wait_statuses = Vec::new();
    while let Some(pid) = peek_exited_child().ok().and_then(|status| status.pid()) {
        if lock_hook_pids().contains(&pid.as_raw()) {
            // `waitid` keeps returning this hook until the thread that spawned it has reaped it.
            std::thread::sleep(Duration::from_millis(1));
        } else {
            wait_statuses.extend(waitpid(pid, Some(WaitPidFlag::WNOHANG)));
        }
    }
    wait_statuses
}

/// Reaps children until none is left or [`QUICK_EXIT_TIMEOUT`] has elapsed. After a signal this
/// usually avoids a scan of `/proc`, whose cost grows with the number of processes on the host.
pub(crate) fn wait_for_quick_exits() {
    let deadline = BootInstant::now() + QUICK_EXIT_TIMEOUT;
    while has_children() && BootInstant::now() < deadline {
        if reap_children().is_empty() {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

/// Kills and reaps every descendant. Fails if a descendant still exists at `deadline`.
pub(crate) fn kill_descendants(deadline: BootInstant) -> io::Result<()> {
    wait_for_quick_exits();
    kill_until_empty(deadline, || {
        reap_children();
        list_descendants()
    })
}

/// Sends SIGKILL to the processes that `list_targets` returns, until the list is empty. Fails at
/// `deadline`.
fn kill_until_empty(
    deadline: BootInstant,
    list_targets: impl Fn() -> io::Result<Vec<Stat>>,
) -> io::Result<()> {
    loop {
        let target_processes = list_targets()?;
        let Some(Stat { pid, comm, .. }) = target_processes.first() else { return Ok(()) };
        if BootInstant::now() >= deadline {
            let message = format!("process {pid} ({comm}) is still running after SIGKILL");
            return Err(io::Error::other(message));
        }
        for stat in target_processes {
            _ = kill(Pid::from_raw(stat.pid), Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Identifies the processes of a command after the guard and the worker have both died. It is
/// stored in the runtime state file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessTreeId {
    /// The value of [`MARKER_VARIABLE`].
    pub marker: String,
    /// The process group id and the start time of the group leader. `None` before the spawn.
    group: Option<(i32, u64)>,
    /// The inode number of the command's PID namespace.
    pid_namespace: u64,
    /// Whether the guard has PID 1, in which case its exit kills every process in the namespace.
    guard_is_init: bool,
}

impl ProcessTreeId {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            marker: uuid::Uuid::new_v4().to_string(),
            group: None,
            pid_namespace: read_pid_namespace()?,
            guard_is_init: nix::unistd::getppid().as_raw() == 1,
        })
    }

    pub fn set_group(&mut self, leader_pid: Pid) {
        self.group = read_stat(leader_pid.as_raw()).map(|stat| (stat.pid, stat.starttime));
    }

    /// Kills the command's remaining processes, and waits until they have exited.
    pub fn kill_processes(&self) -> io::Result<()> {
        if self.pid_namespace != read_pid_namespace()? {
            if self.guard_is_init {
                return Ok(());
            }
            return Err(io::Error::other("its command ran in another PID namespace"));
        }
        let group_id = self.find_group_id();
        kill_until_empty(BootInstant::now() + KILL_TIMEOUT, || {
            Ok(list_processes()?
                .filter(|(_, stat)| stat.state != 'Z' || stat.num_threads > 1)
                .filter(|(process, stat)| group_id == Some(stat.pgrp) || self.has_marker(process))
                .map(|(_, stat)| stat)
                .collect())
        })
    }

    /// The process group id, unless a newer process has that id. The kernel does not reuse the id
    /// while the group has a member, so in that case the command's group is empty.
    fn find_group_id(&self) -> Option<i32> {
        let (group_id, start_time) = self.group?;
        read_stat(group_id).is_none_or(|stat| stat.starttime == start_time).then_some(group_id)
    }

    fn has_marker(&self, process: &Process) -> bool {
        let environment = process.environ().unwrap_or_default();
        environment.get(OsStr::new(MARKER_VARIABLE)).is_some_and(|value| *value == *self.marker)
    }
}

fn read_stat(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok()
}

fn read_pid_namespace() -> io::Result<u64> {
    Ok(std::fs::metadata("/proc/self/ns/pid")?.ino())
}
