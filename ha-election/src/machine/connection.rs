//! The state of the ZooKeeper connection and its session.

use std::sync::Arc;

use super::heartbeat::{HeartbeatTracker, SessionTiming};
use crate::clock::BootInstant;
use crate::store::{SessionId, View};

/// The lifecycle of a session. Each `failure_count` counts consecutive failed connection attempts.
pub(super) enum ConnectionState {
    /// HA is off, so there is never a session.
    Standalone,
    Disconnected {
        retry_at: BootInstant,
        failure_count: u32,
    },
    Connecting {
        started_at: BootInstant,
        failure_count: u32,
    },
    /// A session exists. It may be suspended while the client library reconnects.
    Established(Box<Session>),
    /// Shutdown is waiting for the server to acknowledge the close request, until `exit_at` at the
    /// latest.
    Closing {
        exit_at: BootInstant,
    },
}

/// The state that is discarded with a session.
pub(super) struct Session {
    pub id: SessionId,
    pub timing: SessionTiming,
    pub connect_started_at: BootInstant,
    /// When the connection was lost. `None` while it is open.
    pub suspended_since: Option<BootInstant>,
    /// Whether `view` was read on the current connection. `WatchEvent::Resumed` does not prove that
    /// a connection exists: zookeeper-client sends that event on the connect response, and sends no
    /// `WatchEvent::Suspended` if the rest of the handshake fails.
    pub is_connection_confirmed: bool,

    pub heartbeats: HeartbeatTracker,
    /// Whether the heartbeat in flight is a renewal instead of a ping.
    pub is_renewing: bool,

    pub view: Option<Arc<View>>,
    /// Whether `view` was read after this session's last write, so that decisions may be based on
    /// it.
    pub is_view_current: bool,
    /// Whether a node may have changed since the last read request was sent.
    pub is_read_required: bool,

    pub pending_request: Option<PendingRequest>,
    /// The number of failed requests since a write last succeeded or a current view last required
    /// no write.
    pub request_failure_count: u32,
    /// The earliest time for the next request. It does not delay heartbeats.
    pub next_request_at: BootInstant,

    /// Whether the last view contained this session's member node.
    pub is_member_node_expected: bool,
    /// Whether the last view contained this session's latch node, and the session has not deleted
    /// the node since.
    pub is_latch_node_expected: bool,
    /// When the last update of the member node was sent.
    pub member_updated_at: BootInstant,
    /// When this instance began to wait for a higher-ranked peer to enqueue first.
    pub deferring_since: Option<BootInstant>,
}

/// The request in flight. A session has at most one, in addition to a heartbeat.
pub(super) enum PendingRequest {
    ReadView {
        /// Whether the connection was lost after the request was sent, so that the response may
        /// predate the loss.
        is_interrupted: bool,
    },
    /// Any write other than a handover or a claim.
    Write,
    /// The release of a leader's nodes while a successor is queued.
    Handover,
    Claim(Claim),
}

/// A transaction that creates the info node and opens a term.
pub(super) struct Claim {
    pub sent_at: BootInstant,
    pub token: u64,
    pub latch_name: String,
    pub is_takeover_unclean: bool,
}

impl ConnectionState {
    pub fn session(&self) -> Option<&Session> {
        if let Self::Established(session) = self { Some(session) } else { None }
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        if let Self::Established(session) = self { Some(session) } else { None }
    }
}

impl Session {
    pub fn new(id: SessionId, timing: SessionTiming, connect_started_at: BootInstant) -> Self {
        Self {
            id,
            timing,
            connect_started_at,
            suspended_since: None,
            is_connection_confirmed: false,
            heartbeats: HeartbeatTracker::new(timing, connect_started_at),
            is_renewing: false,
            view: None,
            is_view_current: false,
            is_read_required: true,
            pending_request: None,
            request_failure_count: 0,
            next_request_at: connect_started_at,
            is_member_node_expected: false,
            is_latch_node_expected: false,
            member_updated_at: BootInstant::default(),
            deferring_since: None,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended_since.is_some()
    }

    /// The view, if the session is connected and the view includes all of the session's writes.
    pub fn current_view(&self) -> Option<Arc<View>> {
        self.view.clone().filter(|_| self.is_view_current && !self.is_suspended())
    }
}
