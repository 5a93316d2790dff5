//! The parent process, which waits for the worker and releases its nodes after a crash.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use tokio::signal::unix::{self, SignalKind};

use super::release::{list_retired_sessions, release_sessions};
use super::signals::{StopSignalListener, is_ignored};
use crate::clock::{self, BootInstant};
use crate::process::descendants;
use crate::runtime_file::RuntimeStateFile;
use crate::settings::HaSettings;

/// The time allowed for a stop or a release, in addition to `stop.timeout.ms` and `drain.ms`.
const STOP_MARGIN: Duration = Duration::from_secs(10);

/// The state of the guard process.
pub struct Guard {
    pub(super) worker_pid: Pid,
    pub(super) state_file: Arc<RuntimeStateFile>,
}

/// How the worker process ended.
pub enum WorkerExit {
    /// The worker stopped its work and left the election before it exited.
    Clean {
        /// The worker's exit status.
        code: u8,
    },
    /// The worker ended in any other way. The message states how, and whether its nodes were
    /// released.
    Crashed(String),
}

impl Guard {
    /// Waits for the worker to exit, and releases its nodes unless the exit was clean.
    pub async fn supervise_worker(self, settings: &HaSettings) -> io::Result<WorkerExit> {
        let stop_timeout = settings.stop_timeout + settings.drain_or_default() + STOP_MARGIN;
        let exit_description = match self.wait_for_worker(stop_timeout).await? {
            WaitStatus::Exited(_, code) if self.state_file.reload_state()?.is_clean_exit => {
                return Ok(WorkerExit::Clean { code: code as u8 });
            }
            WaitStatus::Exited(_, code) => format!("exited with status {code}"),
            WaitStatus::Signaled(_, Signal::SIGKILL, _) => {
                "was killed by SIGKILL, sent externally or at its deadline".into()
            }
            WaitStatus::Signaled(_, signal, _) => format!("was killed by {signal}"),
            wait_status => format!("ended with wait status {wait_status:?}"),
        };
        Ok(WorkerExit::Crashed(match self.release_worker(settings).await {
            Ok(()) => format!(
                "The worker {exit_description}; its work has stopped and its nodes are released"
            ),
            Err(error) => format!(
                "The worker {exit_description}, and its session is left to expire: {error:#}"
            ),
        }))
    }

    /// Forwards stop signals to the worker until it exits. Kills the worker if it is still running
    /// `stop_timeout` after the first signal.
    async fn wait_for_worker(&self, stop_timeout: Duration) -> io::Result<WaitStatus> {
        let mut sigchld = unix::signal(SignalKind::child())?;
        let mut sighup = if is_ignored(Signal::SIGHUP) {
            None
        } else {
            Some(unix::signal(SignalKind::hangup())?)
        };
        let mut stop_signals = StopSignalListener::new()?;
        let mut kill_at = BootInstant::NEVER;
        loop {
            let mut wait_statuses = descendants::reap_children().into_iter();
            if let Some(wait_status) =
                wait_statuses.find(|wait_status| wait_status.pid() == Some(self.worker_pid))
            {
                return Ok(wait_status);
            }
            tokio::select! {
                _ = sigchld.recv() => continue,
                () = tokio::time::sleep(kill_at.remaining()) => {
                    kill(self.worker_pid, Signal::SIGKILL)?;
                    kill_at = BootInstant::NEVER;
                    continue;
                }
                () = stop_signals.wait_for_signal() => {}
                Some(()) = async { sighup.as_mut()?.recv().await } => {}
            }
            kill_at = kill_at.min(BootInstant::now() + stop_timeout);
            kill(self.worker_pid, Signal::SIGTERM)?;
            kill(self.worker_pid, Signal::SIGCONT)?;
        }
    }

    /// Kills the dead worker's descendants, and then deletes the nodes of its sessions.
    async fn release_worker(&self, settings: &HaSettings) -> anyhow::Result<()> {
        descendants::kill_descendants(BootInstant::now() + descendants::KILL_TIMEOUT)?;
        let state = self.state_file.reload_state().with_context(|| {
            format!("cannot read the runtime state file {}", self.state_file.path().display())
        })?;
        let retired_sessions = list_retired_sessions(&state, Some(clock::read_wall_clock()));
        let release_timeout = state.drain_remaining() + STOP_MARGIN;
        tokio::time::timeout(release_timeout, release_sessions(settings, &retired_sessions))
            .await
            .with_context(|| format!("ZooKeeper did not respond within {release_timeout:.1?}"))??;
        self.state_file.remove_file();
        Ok(())
    }
}
