//! Detects when the absence of a leader's nodes does not prove that it has stopped.
//!
//! When a session expires, its ephemeral nodes are deleted after the lease has expired. When an
//! operator deletes them or ZooKeeper loses its data, the leader may still be writing. Its renewals
//! fail from then on, so it has stopped one lease duration later.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::heartbeat::compute_max_clock_drift;
use super::reason::Reason;
use crate::clock::BootInstant;
use crate::store::{TermEnd, View};

/// The minimum duration of a term that has verified its predecessor's last write. A shorter term
/// may have ended before the verification.
const MIN_VERIFYING_TERM_DURATION: SignedDuration = SignedDuration::from_secs(10);

/// The state, derived from all views so far, that determines a claim's earliest time, its token and
/// whether the takeover is clean.
#[derive(Debug, Default)]
pub(super) struct TakeoverSafety {
    /// The last history node observed.
    history_node: Option<NodeIdentity>,
    /// The highest token observed.
    max_token: u64,
    /// The token of the latest term. It is below `max_token` only after data loss.
    latest_token: u64,
    /// The longest lease duration of any leader observed.
    max_lease_duration: Duration,
    /// When every lease from before the last data loss has expired.
    data_loss_safe_at: BootInstant,
    node_deletion: Option<NodeDeletion>,
    /// Whether the last leader observed was a Java peer, which continues to write after it is
    /// demoted.
    is_last_leader_java: bool,
}

/// Distinguishes a node from one that was created later at the same path.
#[derive(Clone, Copy, Debug, PartialEq)]
struct NodeIdentity {
    zxid: i64,
    created_at: Timestamp,
}

/// An external deletion of ephemeral nodes.
#[derive(Clone, Copy, Debug)]
struct NodeDeletion {
    /// The token of the term that was open.
    token: u64,
    /// When the lease of the term with `token` is guaranteed to have expired.
    safe_at: BootInstant,
}

/// The earliest time for a claim, and the reason to report until then.
pub(super) struct ClaimDelay {
    pub expires_at: BootInstant,
    pub reason: Reason,
}

impl TakeoverSafety {
    /// Checks `view` for data loss and node deletion. `is_local_node_deleted` is true if another
    /// client has deleted this session's member or latch node since the previous view.
    pub fn observe_view(
        &mut self,
        view: &View,
        is_local_node_deleted: bool,
        local_lease_duration: Duration,
        now: BootInstant,
    ) {
        let latest_term = view.terms().first();
        let latest_token = latest_term.map_or(0, |term| term.token);
        let latest_lease_duration =
            Duration::from_millis(latest_term.map_or(0, |term| term.lease_ms));
        self.max_lease_duration =
            self.max_lease_duration.max(latest_lease_duration).max(local_lease_duration);
        let safe_at =
            now + self.max_lease_duration + compute_max_clock_drift(self.max_lease_duration);

        let history_node = view
            .history
            .as_ref()
            .map(|node| NodeIdentity { zxid: node.zxid, created_at: node.created });
        if self.history_node.is_some()
            && (self.history_node != history_node || latest_token < self.latest_token)
        {
            self.data_loss_safe_at = safe_at;
        }
        self.history_node = history_node.or(self.history_node);
        self.record_token(latest_token);

        if let Some(term) = view.open_term() {
            let is_partially_deleted = view.get_owned_nodes(term.session).is_partial();
            let is_recorded =
                self.node_deletion.is_some_and(|deletion| deletion.token == term.token);
            if is_local_node_deleted || (is_partially_deleted && !is_recorded) {
                self.node_deletion = Some(NodeDeletion { token: term.token, safe_at });
            }
        }
        if let Some(info) = &view.info {
            self.is_last_leader_java = view.find_member(info.owner).is_none();
        }
    }

    /// Records the `token` of the latest term.
    pub fn record_token(&mut self, token: u64) {
        self.latest_token = token;
        self.max_token = self.max_token.max(token);
    }

    /// The delay that applies to a claim on `view`. It may have elapsed.
    pub fn get_claim_delay(&self, view: &View) -> ClaimDelay {
        if let Some(deletion) = self.node_deletion
            && let Some(term) = view.open_term()
            && deletion.token == term.token
            && deletion.safe_at > self.data_loss_safe_at
        {
            let reason = Reason::NodesDeleted(term.id.clone());
            return ClaimDelay { expires_at: deletion.safe_at, reason };
        }
        ClaimDelay { expires_at: self.data_loss_safe_at, reason: Reason::DataLost }
    }

    /// A token above `max_token`. It is at least `wall_time` in Unix milliseconds, so that tokens
    /// also increase across a total data loss.
    pub fn compute_next_token(&self, wall_time: Timestamp) -> u64 {
        self.max_token.saturating_add(1).max(wall_time.as_millisecond().try_into().unwrap_or(0))
    }

    /// Whether a write of an earlier leader may be applied after the next term has started.
    pub fn is_takeover_unclean(&self, view: &View) -> bool {
        if self.is_last_leader_java || self.latest_token < self.max_token {
            return true;
        }
        for term in view.terms() {
            let Some(term_end) = term.ended.filter(TermEnd::is_clean) else { return true };
            let term_duration = term_end.at.map(|ended_at| ended_at.duration_since(term.started));
            if term_duration
                .is_some_and(|term_duration| term_duration >= MIN_VERIFYING_TERM_DURATION)
            {
                break;
            }
        }
        false
    }
}
