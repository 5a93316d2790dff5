//! The child process, which runs the election and stops it when the guard dies.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};
use tokio::signal::unix::{self, SignalKind};

use super::signals::StopSignalListener;
use crate::election::Election;
use crate::handle::{ElectionEvent, Handle};
use crate::machine::{Event, RetiredSession};
use crate::process::kernel::{self, SignalOnClose};
use crate::runtime_file::RuntimeStateFile;
use crate::store::State;

/// The delay after a term, by which the successor has started and the work's threads have exited.
const HEAP_TRIM_DELAY: Duration = Duration::from_secs(1);

/// The state of the worker process. Keep it until the process exits.
pub struct Worker {
    pub(super) guard_pid: Pid,
    pub(super) state_file: Arc<RuntimeStateFile>,
    pub(super) retired_sessions: Vec<RetiredSession>,
    pub(super) _resume_guard_on_exit: SignalOnClose,
}

impl Worker {
    /// Makes `election` use the runtime state file and the kill timer, and release the sessions
    /// inherited from dead instances.
    pub fn attach_election(&self, election: Election) -> Election {
        election.with_guard(self.state_file.clone(), self.retired_sessions.clone())
    }

    /// Installs the signal handlers immediately. The returned future stops the election of `handle`
    /// on SIGTERM or SIGINT, and when the guard dies.
    pub fn stop_on_signal(&self, handle: Handle) -> io::Result<impl Future<Output = ()> + use<>> {
        // SIGCONT is the worker's parent-death signal.
        let mut sigcont = unix::signal(SignalKind::from_raw(Signal::SIGCONT as i32))?;
        let mut stop_signals = StopSignalListener::new()?;
        let guard_pid = self.guard_pid;
        Ok(async move {
            while getppid() == guard_pid {
                tokio::select! {
                    () = stop_signals.wait_for_signal() => handle.stop(),
                    _ = sigcont.recv() => {}
                }
            }
            tracing::error!("Stopping, because the guard process has died");
            handle.send_event(Event::GuardDied);
        })
    }

    /// Returns freed heap memory to the kernel after each term, so that a former leader uses no
    /// more memory than any other standby. Never completes.
    pub async fn trim_heap_after_terms(handle: Handle) {
        let mut event_receiver = handle.subscribe_events();
        loop {
            if let Ok(ElectionEvent::StateChanged { state: State::Passive, .. }) =
                event_receiver.recv().await
            {
                tokio::time::sleep(HEAP_TRIM_DELAY).await;
                kernel::trim_heap();
            }
        }
    }

    /// Records that the work has stopped and the instance has left the election. The runtime state
    /// file is kept only if it lists an unreleased session, which the next start releases.
    pub fn record_clean_exit(&self) {
        _ = self.state_file.update_state(|state| state.is_clean_exit = true);
        if self.state_file.cached_state().sessions.is_empty() {
            self.state_file.remove_file();
        }
    }
}
