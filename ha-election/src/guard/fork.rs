//! Forks a process into the guard and the worker.

use std::io;
use std::sync::Arc;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, getpid};

use super::release::inherit_sessions;
use super::supervisor::Guard;
use super::worker::Worker;
use crate::machine::RetiredSession;
use crate::process::kernel::{self, SignalOnClose};
use crate::runtime_file::RuntimeStateFile;
use crate::settings::HaSettings;

/// The state that the guard and the worker share, before the fork.
pub struct ProcessPair {
    state_file: Arc<RuntimeStateFile>,
    retired_sessions: Vec<RetiredSession>,
}

/// The role of the calling process after [`ProcessPair::fork_worker`].
pub enum ProcessRole {
    /// The parent process.
    Guard(Guard),
    /// The child process.
    Worker(Worker),
}

impl ProcessPair {
    /// Creates the runtime state file, and inherits the sessions of dead instances on this host.
    pub fn new(settings: &HaSettings, server_id: &str) -> io::Result<Self> {
        let state_file = RuntimeStateFile::create_locked(settings, server_id)?;
        let retired_sessions = inherit_sessions(settings, &state_file)?;
        Ok(Self { state_file: Arc::new(state_file), retired_sessions })
    }

    /// Forks, and returns in both processes. Fails if the process has more than one thread.
    pub fn fork_worker(self) -> io::Result<ProcessRole> {
        let Self { state_file, retired_sessions } = self;
        let guard_pid = getpid();
        // A leader stopped by SIGTSTP would block its successor for a full session timeout.
        kernel::ignore_signal(Signal::SIGTSTP)?;
        prctl::set_child_subreaper(true)?;
        match kernel::fork_process().inspect_err(|_| state_file.remove_file())? {
            ForkResult::Parent { child } => {
                Ok(ProcessRole::Guard(Guard { worker_pid: child, state_file }))
            }
            ForkResult::Child => {
                // Only the guard handles SIGHUP. It sends SIGTERM if the worker must stop.
                kernel::ignore_signal(Signal::SIGHUP)?;
                prctl::set_pdeathsig(Signal::SIGCONT)?;
                let _resume_guard_on_exit = SignalOnClose::new(guard_pid, Signal::SIGCONT)?;
                abort_on_panic();
                let worker =
                    Worker { guard_pid, state_file, retired_sessions, _resume_guard_on_exit };
                Ok(ProcessRole::Worker(worker))
            }
        }
    }
}

/// Makes a panic on any thread abort the process, because the lease state may then be inconsistent.
fn abort_on_panic() {
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic_info| {
        previous_hook(panic_info);
        std::process::abort();
    }));
}
