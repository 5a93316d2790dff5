//! Wrappers for `fork`, and for the signals that the kernel sends even if this process is frozen
//! or dead.
#![expect(
    unsafe_code,
    reason = "fork, pre_exec, malloc_trim and signal-driven I/O have no safe wrappers"
)]

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{self, SigEvent, SigHandler, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::{ForkResult, Pid, getpid, getppid};

use crate::clock::BootInstant;

/// Forks. Fails if the process has other threads, whose locks would stay locked in the child.
pub(crate) fn fork_process() -> io::Result<ForkResult> {
    if std::fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err(io::Error::other(
            "cannot fork the guard: the process has more than one thread",
        ));
    }
    // SAFETY: the process has a single thread, so the child may call any function.
    Ok(unsafe { nix::unistd::fork() }?)
}

pub(crate) fn ignore_signal(signal: Signal) -> io::Result<()> {
    // SAFETY: no handler is installed, so no code runs in signal context.
    unsafe { signal::signal(signal, SigHandler::SigIgn) }?;
    Ok(())
}

/// Returns freed heap memory to the kernel. glibc would otherwise retain it.
pub(crate) fn trim_heap() {
    // SAFETY: `malloc_trim` takes no pointer, and locks each arena that it modifies.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Makes the kernel kill `command` when the thread that spawns it exits. Also restores the default
/// disposition of SIGTSTP and SIGHUP, which the worker ignores.
pub(crate) fn kill_on_parent_exit(command: &mut Command) {
    let parent_pid = getpid();
    let configure_child = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        for ignored_signal in [Signal::SIGTSTP, Signal::SIGHUP] {
            // SAFETY: no handler is installed.
            unsafe { signal::signal(ignored_signal, SigHandler::SigDfl) }?;
        }
        // No signal is sent if the parent died before `set_pdeathsig`.
        if getppid() == parent_pid { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: `configure_child` makes only async-signal-safe system calls, and does not allocate.
    unsafe { command.pre_exec(configure_child) };
}

/// A POSIX timer that sends SIGKILL to this process at a deadline, even if the process is stopped,
/// swapped out or deadlocked.
pub(crate) struct KillTimer {
    timer: Timer,
    deadline: BootInstant,
}

impl KillTimer {
    pub fn new() -> io::Result<Self> {
        let signal_event =
            SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        let timer = Timer::new(ClockId::CLOCK_BOOTTIME, signal_event)?;
        Ok(Self { timer, deadline: BootInstant::NEVER })
    }

    pub fn set_deadline(&mut self, deadline: BootInstant) -> io::Result<()> {
        if self.deadline != deadline {
            self.deadline = deadline;
            let expiration = Expiration::OneShot(deadline.0.into());
            self.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        }
        Ok(())
    }
}

/// Makes the kernel send a signal when this value is dropped, or when this process dies.
///
/// It is a pipe with `O_ASYNC` on both ends: closing either end raises the other end's signal.
pub(crate) struct SignalOnClose {
    _reader: PipeReader,
    _writer: PipeWriter,
}

impl SignalOnClose {
    /// The `fcntl` command that selects the signal. The libc crate lacks this constant for glibc.
    const F_SETSIG: libc::c_int = 10;

    /// Arranges for `signal` to be sent to `target_pid`, which is a process id or a negated process
    /// group id.
    pub fn new(target_pid: Pid, signal: Signal) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let fcntl_calls = [
            (libc::F_SETOWN, target_pid.as_raw()),
            (Self::F_SETSIG, signal as libc::c_int),
            (libc::F_SETFL, libc::O_ASYNC),
        ];
        for descriptor in [reader.as_fd(), writer.as_fd()] {
            for (fcntl_command, argument) in fcntl_calls {
                // SAFETY: the descriptor is open, and each of these commands takes an integer.
                Errno::result(unsafe {
                    libc::fcntl(descriptor.as_raw_fd(), fcntl_command, argument)
                })?;
            }
        }
        Ok(Self { _reader: reader, _writer: writer })
    }
}
