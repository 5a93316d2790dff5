//! Two processes that monitor each other, so that the death of either causes an immediate handover.
//!
//! The guard is the parent and a subreaper. The worker is its forked child, and runs the election
//! and the work.
//!
//! | Failure | Recovery |
//! |---|---|
//! | the worker dies | the guard kills the worker's descendants, releases its nodes, and exits with status 1 |
//! | the work exceeds its deadline, or the worker is frozen past it | the kernel kills the worker |
//! | the guard dies | the worker steps down and exits |
//! | one dies while the other is frozen | the kernel sends SIGCONT to the frozen process |
//! | both die | the kernel kills the command's process group; [`release`] or the next start kills the remaining processes and releases the nodes |

mod command;
mod fork;
mod release;
mod signals;
mod supervisor;
mod worker;

pub use self::command::supervise;
pub use self::fork::{ProcessPair, ProcessRole};
pub use self::release::{ReleaseReport, release};
pub use self::signals::block_stop_signals;
pub use self::supervisor::{Guard, WorkerExit};
pub use self::worker::Worker;
pub use crate::process::descendants::lock_hook_pids;
