//! The data of the nodes under `<zkroot>/ha/`. The serialized names are a stored format, which
//! every later release must read.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

/// A ZooKeeper session id. It is formatted in hexadecimal, as in the server's logs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct SessionId(pub i64);

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl From<SessionId> for String {
    fn from(session_id: SessionId) -> Self {
        session_id.to_string()
    }
}

impl TryFrom<String> for SessionId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(|id| Self(id.cast_signed()))
    }
}

/// The role of an instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    /// The instance holds the lease, and its work is starting.
    BecomingActive,
    /// The work is running.
    Active,
    /// The work is stopping.
    BecomingPassive,
    /// The instance runs no work.
    #[default]
    #[serde(other)]
    Passive,
}

/// The state that an instance publishes in its ephemeral member node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// The service name: the `<name>` prefix of the instance's settings keys.
    pub name: String,
    /// The instance's server id.
    pub id: String,
    /// The URL of the instance's status port.
    pub url: String,
    /// The version of ha-core that the instance runs.
    pub release: String,
    /// The instance's priority. When there is no leader, the instance with the highest priority is
    /// elected. An instance with a negative priority is never elected.
    pub priority: i32,
    /// The instance's role.
    pub state: State,
    /// When the instance entered `state`.
    pub since: Timestamp,
    /// Why the instance is ineligible to lead. `None` if it is eligible.
    #[serde(rename = "unready")]
    pub unready_reason: Option<String>,
    /// Whether this instance is a leader whose dependency checks fail, and requests that the
    /// standbys run the same checks.
    #[serde(rename = "asks_probe")]
    pub requests_probe: bool,
    /// The token of the term whose probe request has passed on this instance.
    #[serde(rename = "probed_for")]
    pub probe_passed_for_token: Option<u64>,
    /// The creation zxid of the switchover request that the instance has accepted.
    #[serde(rename = "accepts")]
    pub accepted_switchover_zxid: Option<i64>,
    /// The report that the work publishes, which the election does not interpret. `None` if the
    /// work does not handle [`SyncRequest`]s.
    #[serde(rename = "cycles")]
    pub work_report: Option<serde_json::Value>,
}

impl Member {
    /// The work's report, or the default if it is absent or is not an `R`.
    pub fn decode_work_report<R: serde::de::DeserializeOwned + Default>(&self) -> R {
        self.work_report.as_ref().and_then(|report| R::deserialize(report).ok()).unwrap_or_default()
    }
}

/// The most recent terms of an election.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// At most [`History::MAX_TERM_COUNT`] terms, newest first.
    pub terms: Vec<Term>,
}

impl History {
    /// The maximum length of `terms`.
    pub const MAX_TERM_COUNT: usize = 50;
}

/// One period of leadership by one instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// The fencing token, greater than that of every earlier term.
    pub token: u64,
    /// The leader's server id.
    pub id: String,
    /// The leader's session.
    pub session: SessionId,
    /// The lease duration: how long the leader may write without a renewal.
    pub lease_ms: u64,
    /// When the term began, by the leader's wall clock.
    pub started: Timestamp,
    /// How the term ended. `None` until the leader, a release or a successor records the end.
    pub ended: Option<TermEnd>,
}

/// How a term ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TermEnd {
    /// Why the term ended.
    pub cause: Cause,
    /// When the work stopped. `None` if no process observed the stop.
    pub at: Option<Timestamp>,
    /// Whether the handover waited `drain.ms` for a write that had no response.
    #[serde(default)]
    pub drained: bool,
}

impl TermEnd {
    /// Whether every write of the term is known to have completed.
    pub fn is_clean(&self) -> bool {
        use Cause::*;
        !self.drained && !matches!(self.cause, Crashed | Expired | Unknown)
    }
}

/// Why a term ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// The instance received a stop request.
    Stopped,
    /// The work completed.
    Finished,
    /// The work failed.
    Failed,
    /// The guard or the worker died.
    Crashed,
    /// An operator requested a switchover.
    Switchover,
    /// An operator paused the election.
    Paused,
    /// The instance had a local fault, and a ready peer was queued.
    Unhealthy,
    /// The lease could not be renewed in time.
    LeaseLost,
    /// Another client deleted the instance's nodes.
    Evicted,
    /// The instance's ZooKeeper session expired.
    Expired,
    /// A cause from a later release.
    #[serde(other)]
    Unknown,
}

/// The data of the pause node. While the node exists, only a Java peer can be the leader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    /// The operator who paused the election.
    #[serde(rename = "by")]
    pub paused_by: String,
}

/// An operator's request to transfer leadership. The node is ephemeral.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Switchover {
    /// The token of the term to end.
    #[serde(rename = "from")]
    pub term_token: u64,
    /// The server id of the requested successor.
    #[serde(rename = "to")]
    pub target_id: String,
    /// How long the request is valid. The leader measures it from its first read of the node, so
    /// that the clocks of two hosts are never compared.
    pub timeout_ms: u64,
}

/// An operator's request for one full cycle. The leader writes its response into the same node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncRequest {
    /// Whether the cycle applies removals that exceed the mass removal limits.
    pub allow_removals: bool,
    /// The response of the leader's work, which the election does not interpret.
    #[serde(rename = "answer")]
    pub response: Option<serde_json::Value>,
}
