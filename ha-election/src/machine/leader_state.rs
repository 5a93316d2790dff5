//! The state of an instance during its term, and the deadlines that are derived from it.

use std::time::Duration;

use super::protocol::LeaseDeadlines;
use crate::clock::BootInstant;
use crate::store::{Cause, Node, NodePath, SessionId, Switchover, TransactionOp};

/// The state that exists from a successful claim until the work has terminated.
pub(super) struct LeaderState {
    pub token: u64,
    /// The latch node of this term, or `None` in standalone mode.
    latch: Option<LeaderLatch>,
    pub started_at: BootInstant,
    pub lease_expires_at: BootInstant,
    /// How long before `lease_expires_at` the work is cancelled.
    pub grace_period: Duration,
    /// Whether renewals may extend the lease. It never changes from false to true.
    pub is_renewable: bool,
    switchover_timer: Option<SwitchoverTimer>,
    /// The step-down in progress, or `None` until the work is cancelled.
    pub step_down: Option<StepDown>,
}

/// The latch node with which leadership was claimed.
pub(super) struct LeaderLatch {
    pub owner: SessionId,
    pub name: String,
}

/// The timeout of the last switchover request.
struct SwitchoverTimer {
    request_zxid: i64,
    expires_at: BootInstant,
}

/// A step-down in progress.
#[derive(Clone, Copy)]
pub(super) struct StepDown {
    pub cause: Cause,
    pub started_at: BootInstant,
    pub kill_at: BootInstant,
    /// Whether the lease was revoked before `lease_expires_at`.
    pub is_lease_revoked: bool,
}

impl LeaderState {
    pub fn new(
        token: u64,
        latch: Option<LeaderLatch>,
        started_at: BootInstant,
        lease_expires_at: BootInstant,
        grace_period: Duration,
    ) -> Self {
        Self {
            token,
            latch,
            started_at,
            lease_expires_at,
            grace_period,
            is_renewable: true,
            switchover_timer: None,
            step_down: None,
        }
    }

    /// The instant at which the work is cancelled, unless a renewal succeeds first.
    pub fn renewal_deadline(&self) -> BootInstant {
        self.lease_expires_at - self.grace_period
    }

    pub fn lease_deadlines(&self) -> LeaseDeadlines {
        let expires_at = self.lease_expires_at;
        match self.step_down {
            None => LeaseDeadlines {
                cancel_at: self.renewal_deadline(),
                expires_at,
                kill_at: expires_at,
            },
            Some(StepDown { started_at, kill_at, is_lease_revoked, .. }) => LeaseDeadlines {
                cancel_at: started_at,
                expires_at: if is_lease_revoked { started_at } else { expires_at },
                kill_at: kill_at.min(expires_at),
            },
        }
    }

    /// The operations that check that the leader's latch, info and member nodes exist. `None` in
    /// standalone mode.
    pub fn fencing_checks(&self) -> Option<Vec<TransactionOp>> {
        let latch = self.latch.as_ref()?;
        Some(vec![
            TransactionOp::CheckExists(NodePath::Latch(latch.name.clone())),
            TransactionOp::CheckExists(NodePath::Info),
            TransactionOp::CheckExists(NodePath::Member(latch.owner)),
        ])
    }

    /// Starts the timeout of `request` at `now` unless it is already running, and returns its
    /// expiry.
    ///
    /// Only the leader applies this timeout. Standbys would apply it at different times, disagree
    /// about their ranks, and requeue behind each other in a loop.
    pub fn start_switchover_timer(
        &mut self,
        request: &Node<Switchover>,
        now: BootInstant,
    ) -> BootInstant {
        if let Some(timer) = &self.switchover_timer
            && timer.request_zxid == request.zxid
        {
            return timer.expires_at;
        }
        let expires_at = now + Duration::from_millis(request.value.timeout_ms);
        self.switchover_timer = Some(SwitchoverTimer { request_zxid: request.zxid, expires_at });
        expires_at
    }
}
