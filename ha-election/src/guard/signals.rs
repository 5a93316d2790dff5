//! The signals that request a graceful stop.

use std::io;

use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix::{self, SignalKind};

fn build_stop_signal_set() -> SigSet {
    [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect()
}

/// Blocks SIGTERM, SIGINT and SIGHUP, which then stay pending until the guard or the worker has
/// installed its handlers and can stop gracefully.
pub fn block_stop_signals() -> io::Result<()> {
    Ok(build_stop_signal_set().thread_block()?)
}

/// Receives SIGTERM and SIGINT.
pub(super) struct StopSignalListener {
    sigterm: unix::Signal,
    sigint: unix::Signal,
}

impl StopSignalListener {
    /// Installs the handlers, and then unblocks the signals that [`block_stop_signals`] blocked.
    pub fn new() -> io::Result<Self> {
        let sigterm = unix::signal(SignalKind::terminate())?;
        let sigint = unix::signal(SignalKind::interrupt())?;
        build_stop_signal_set().thread_unblock()?;
        Ok(Self { sigterm, sigint })
    }

    pub async fn wait_for_signal(&mut self) {
        tokio::select! {
            _ = self.sigterm.recv() => {}
            _ = self.sigint.recv() => {}
        }
    }
}

/// Whether the disposition of `signal` is `SIG_IGN`, as that of SIGHUP is under `nohup`.
pub(super) fn is_ignored(signal: Signal) -> bool {
    let process_status = procfs::process::Process::myself().and_then(|process| process.status());
    process_status
        .is_ok_and(|process_status| process_status.sigign & (1 << (signal as u64 - 1)) != 0)
}
