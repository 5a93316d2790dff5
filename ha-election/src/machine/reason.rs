//! The messages that explain an instance's state in the log, `/status` and `systemctl status`.

use std::fmt;

use crate::store::{Cause, SessionId};

/// What an instance is doing, and why. It is logged when it changes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    Connecting,
    /// ZooKeeper is unreachable or rejects requests, with this error.
    ZooKeeperUnavailable(String),
    Suspended,
    Releasing(SessionId),
    Draining,
    Ineligible(IneligibleReason),
    Deferring {
        peer_id: String,
    },
    Queued {
        head_id: String,
    },
    Requeuing {
        peer_id: String,
    },
    InfoNodeHeld(SessionId),
    /// The leader of the open term, with this server id, still has its member node.
    PredecessorAlive(String),
    /// Nodes were deleted during the term of the leader with this server id.
    NodesDeleted(String),
    DataLost,
    SessionUnconfirmed,
    Standalone,
    Leading {
        token: u64,
    },
    LeadingSuspended,
    LeadingWithFault(String),
    SteppingDown {
        cause: Cause,
        detail: String,
    },
    ShuttingDown,
}

/// Why an instance may not queue for leadership.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum IneligibleReason {
    Paused,
    NegativePriority,
    DuplicateId { id: String, holder: SessionId },
    Unready(String),
    BackingOff(String),
}

impl Reason {
    /// Whether this reason is logged as a warning, because it may require an operator's action.
    pub fn is_warning(&self) -> bool {
        match self {
            Self::Ineligible(reason) => {
                !matches!(reason, IneligibleReason::Paused | IneligibleReason::NegativePriority)
            }
            Self::SteppingDown { cause, .. } => !matches!(
                cause,
                Cause::Stopped | Cause::Finished | Cause::Switchover | Cause::Paused
            ),
            Self::ZooKeeperUnavailable(_)
            | Self::Suspended
            | Self::InfoNodeHeld(_)
            | Self::PredecessorAlive(_)
            | Self::NodesDeleted(_)
            | Self::DataLost
            | Self::LeadingSuspended
            | Self::LeadingWithFault(_) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connecting => write!(f, "Connecting to ZooKeeper"),
            Self::ZooKeeperUnavailable(error) => {
                write!(f, "Standing by and retrying, because {error}")
            }
            Self::Suspended => write!(f, "Standing by, disconnected from ZooKeeper"),
            Self::Releasing(session) => write!(
                f,
                "Releasing the nodes of session {session}, whose work on this host has terminated"
            ),
            Self::Draining => {
                write!(f, "Delaying the handover for drain.ms, because a write got no response")
            }
            Self::Ineligible(reason) => {
                write!(f, "Standing by outside the queue, because {reason}")
            }
            Self::Deferring { peer_id } => {
                write!(f, "Waiting for {peer_id} to enqueue first, because it ranks higher")
            }
            Self::Queued { head_id } => write!(f, "Standing by, because {head_id} heads the queue"),
            Self::Requeuing { peer_id } => {
                write!(f, "Requeuing behind {peer_id}, which takes precedence")
            }
            Self::InfoNodeHeld(session) => {
                write!(f, "Standing by, because session {session} still holds active_server_info")
            }
            Self::PredecessorAlive(id) => write!(
                f,
                "Standing by, because the previous leader, {id}, has lost its nodes but not its \
                 session, and may still be writing"
            ),
            Self::NodesDeleted(id) => write!(
                f,
                "Waiting for one lease duration, because nodes were deleted while {id} was the \
                 leader"
            ),
            Self::DataLost => write!(
                f,
                "Waiting for one lease duration, because the election's nodes were lost and a \
                 leader may not have detected that yet"
            ),
            Self::SessionUnconfirmed => {
                write!(f, "Waiting for ZooKeeper to confirm this session after missed heartbeats")
            }
            Self::Standalone => write!(f, "Active, because HA is off"),
            Self::Leading { token } => write!(f, "Leading, with fencing token {token}"),
            Self::LeadingSuspended => {
                write!(f, "Disconnected from ZooKeeper, and leading until the lease expires")
            }
            Self::LeadingWithFault(fault) => {
                write!(f, "Leading although {fault}, because no ready peer is queued")
            }
            Self::SteppingDown { detail, .. } => write!(f, "Stepping down, because {detail}"),
            Self::ShuttingDown => write!(f, "Leaving the election"),
        }
    }
}

impl fmt::Display for IneligibleReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "the election is paused (run hactl resume to resume it)"),
            Self::NegativePriority => write!(f, "its priority is negative"),
            Self::DuplicateId { id, holder } => write!(
                f,
                "its id, {id}, is a duplicate: session {holder} holds it, and is either another \
                 instance or a crashed predecessor whose session has yet to expire"
            ),
            Self::Unready(reason) => write!(f, "{reason}"),
            Self::BackingOff(error) => write!(f, "its work failed ({error})"),
        }
    }
}
