//! The inputs and outputs of the state machine.

use std::sync::Arc;
use std::time::Duration;

use super::reason::Reason;
use crate::clock::BootInstant;
use crate::store::{Cause, SessionId, State, StoreError, TermEnd, TransactionOp, View, WatchEvent};

/// The settings of the state machine.
#[derive(Clone, Debug)]
pub(crate) struct MachineConfig {
    /// The service name, which all members of an election share.
    pub name: String,
    /// This instance's server id.
    pub id: String,
    /// This instance's status URL.
    pub url: String,
    /// Standbys queue in descending order of priority. A negative value makes one ineligible.
    pub priority: i32,
    /// The maximum time from cancelling the work to killing it.
    pub stop_timeout: Duration,
    /// How long a write that got no response delays the handover.
    pub drain_period: Duration,
    /// The delay between connection attempts, and the initial delay of each exponential backoff.
    pub retry_delay: Duration,
    /// The maximum number of request backoff doublings, and of a single-term instance's retries.
    pub max_retries: u32,
    /// Whether HA is off, so that the instance is always the leader and does not use ZooKeeper.
    pub is_standalone: bool,
    /// Whether the instance claims leadership only if there is no leader, and exits after one term.
    pub is_single_term: bool,
}

/// This instance's health, as the rest of the process reports it to the election.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct InstanceHealth {
    /// Why the instance is ineligible. An ineligible leader resigns only if a ready peer is queued.
    pub unready_reason: Option<String>,
    /// A fault in the current term's work. The leader resigns only if a ready peer is queued.
    pub fault: Option<String>,
    /// Whether `fault` reports a stall.
    pub stalled: bool,
    /// Whether this leader's checks fail and it requests that the standbys run their probes.
    pub requests_probe: bool,
    /// The token of the term whose requested probe has passed on this standby.
    pub probe_passed_for_token: Option<u64>,
    /// The data that the work publishes in the member node.
    pub work_report: Option<serde_json::Value>,
}

/// A session of this host whose work is known to have terminated, so its nodes can be deleted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetiredSession {
    pub session: SessionId,
    /// What to record in the history if the session's term is still open.
    pub term_end: TermEnd,
    /// When to delete the nodes. Until then they block the successor while a write drains.
    pub release_at: BootInstant,
}

/// An input of the state machine.
#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// Only the time has advanced.
    Tick,
    /// Shutdown was requested.
    Stop,
    /// The guard process has died.
    GuardDied,
    /// The instance's health has changed.
    InstanceHealth(Box<InstanceHealth>),
    /// The work has completed its startup.
    WorkStarted,
    /// The work has terminated.
    WorkEnded {
        result: WorkResult,
        /// Whether a write of the work got no response and may still be applied.
        has_unanswered_write: bool,
    },
    /// The response to [`Action::Connect`]: the session id and the negotiated session timeout.
    Connected(Result<(SessionId, Duration), StoreError>),
    /// A node or the connection state has changed.
    WatchEvent(WatchEvent),
    /// The response to [`Action::ReadView`].
    ViewRead(Result<Arc<View>, StoreError>),
    /// The response to [`Action::Commit`] and [`Action::CreatePersistentNodes`].
    Committed(Result<(), StoreError>),
    /// The response to [`Action::Ping`] and [`Action::Renew`].
    HeartbeatCompleted(Result<(), StoreError>),
    /// The response to [`Action::Close`].
    Closed,
}

/// How the work terminated.
#[derive(Clone, Debug)]
pub(crate) enum WorkResult {
    /// The work ran to completion.
    Finished,
    /// The work stopped because its lease was cancelled.
    Cancelled,
    /// The work failed with this error message.
    Failed(String),
}

/// An output of the state machine, which the caller executes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// Open a new session.
    Connect,
    /// Close the session, and deliver no response to its pending requests.
    Close,
    /// Read all nodes of the election.
    ReadView,
    /// Create the persistent nodes that are missing.
    CreatePersistentNodes,
    /// Commit these operations as one transaction.
    Commit(Vec<TransactionOp>),
    /// Send a heartbeat that renews no lease.
    Ping,
    /// Commit these fencing checks as a heartbeat that renews the lease.
    Renew(Vec<TransactionOp>),
    /// Start the work, under [`lease_deadlines`](super::StateMachine::lease_deadlines).
    StartWork {
        token: u64,
        /// Whether a write of an earlier leader may still be applied.
        is_unclean_takeover: bool,
    },
    /// Report the new state, and the cause if the term is ending.
    StateChanged(State, Option<Cause>),
    /// Report a successful renewal and its round-trip time.
    LeaseRenewed { latency: Duration },
    /// Log the new reason.
    LogReason(Reason),
    /// Stop running the state machine.
    Exit(Exit),
}

/// The deadlines under which the work runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LeaseDeadlines {
    /// From this instant the work must start no write, and must begin to stop.
    pub cancel_at: BootInstant,
    /// When the lease expires.
    pub expires_at: BootInstant,
    /// When the work is killed if it is still running.
    pub kill_at: BootInstant,
}

/// Why the state machine has terminated.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Exit {
    /// Shutdown was requested, or the guard process died.
    Stopped,
    /// The work ran to completion, or the term of a single-term instance ended.
    Finished,
    /// A single-term instance cannot claim leadership immediately, for this reason.
    LeadershipUnavailable(String),
    /// A single-term instance has exhausted its retries on this ZooKeeper error.
    ZooKeeperUnavailable(String),
    /// The root node belongs to the election of the service with this name.
    ForeignRoot(String),
}
