//! Active/passive daemons on ZooKeeper: a single writer, and failover in milliseconds.
//!
//! # Guarantee
//!
//! An instance starts a write only under a valid [`Lease`], and the lease expires before ZooKeeper
//! can elect another instance. This holds across crashes, frozen processes, network partitions and
//! ensemble restarts, because the leader stops at a deadline on its local clock unless the quorum
//! renews the lease.
//!
//! With the default session timeout of 20 s, a partitioned leader cancels its work 9.3 s after its
//! last renewal and is killed at 13.3 s. Its successor starts at about 20 s. After a shutdown or a
//! crash the successor starts within milliseconds, because the leader's host can verify that the
//! work has terminated.
//!
//! # Limitations
//!
//! - A request that is already in flight cannot be cancelled. A handover waits `drain.ms` for the
//!   response; a server that completes the request later must check the fencing token,
//!   [`Lease::token`].
//! - Work started outside the process tree, through `ssh` or `docker run`, cannot be stopped.
//! - If the guard and the worker process die simultaneously, a detached descendant keeps running
//!   until [`release`] is called.
//! - A paused virtual machine whose clock also stops cannot detect that its lease has expired.
//! - An instance that first starts just after ZooKeeper has lost its data cannot detect a leader
//!   that is still running.
//! - Apache Ranger's Java daemons can join the same election, but keep writing after demotion.
//!
//! # Example
//!
//! ```no_run
#![doc = include_str!("../examples/ticker.rs")]
//! ```
//!
//! # Where to start
//!
//! | Goal | API |
//! |---|---|
//! | Run one task while the lease is valid | [`serve`] |
//! | Run one task that reads its own settings | [`serve_with`] |
//! | Sync a source to a target in cycles | [`daemon`] |
//! | Unit-test a [`daemon::Job`] without ZooKeeper | [`testing::JobHarness`] |
//! | Define a custom command line | [`Service`], and [`supervise`] for a child process |
//! | Embed an election in an existing process, without a guard | [`Election`], with a task or a [`Handler`] |
//! | Get the current leader's id, URL and fencing token | [`Status::leader`], from [`Handle::status`] |
//!
//! The crate requires Linux and ZooKeeper 3.6 or later. It re-exports the types of `ha-config`,
//! `ha-security` and `ha-election` that its API uses, so a daemon need not depend on those crates.

mod cycle_report;
pub mod daemon;
mod exit;
mod job_status;
mod manual;
mod measure;
pub mod operator;
mod report;
mod service;
mod source_files;
mod status;
pub mod testing;

pub use cycle_report::{CycleError, CycleReport, CycleStatus};
pub use exit::resolve_exit_code;
pub use ha_config::{Settings, SettingsArgs, SettingsError};
pub use ha_election::clock::BootInstant;
pub use ha_election::guard::{ReleaseReport, release, supervise};
pub use ha_election::store::{self, Cause, SessionId, State};
pub use ha_election::{
    Election, ElectionError, ElectionEvent, HaSettings, Handle, Handler, Identity, InstanceHealth,
    Leader, Lease, LeaseError, Status, WorkData, Write, ZooKeeperSecurity, ZooKeeperSettings,
    peek_memo,
};
pub use ha_security::{jaas, kerberos, tls};
pub use job_status::JobStatus;
pub use manual::Manual;
pub use report::{Format, Report, ReportArgs};
pub use service::{LogArgs, Service, serve, serve_with};
pub use source_files::{SourceError, SourceFile, SourceFiles};

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/framework.md")]
struct FrameworkPage;
