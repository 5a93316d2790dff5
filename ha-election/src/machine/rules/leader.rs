//! The leader rules: start a term, extend its lease, and decide when to step down.

use std::time::Duration;

use super::rank::find_switchover_request;
use crate::backoff::compute_backoff;
use crate::clock::BootInstant;
use crate::machine::connection::Claim;
use crate::machine::leader_state::{LeaderLatch, LeaderState, StepDown};
use crate::machine::protocol::{Action, Exit, WorkResult};
use crate::machine::reason::Reason;
use crate::machine::state_machine::{StateMachine, WorkBackoff};
use crate::store::{Cause, Member, SessionId, State, StoreError, TermEnd, View};

/// The maximum backoff after a work failure. A longer term resets `work_failure_count`.
pub(in crate::machine) const MAX_WORK_BACKOFF: Duration = Duration::from_secs(30);

/// The ready peer that becomes the leader if this instance resigns.
struct Successor<'a> {
    id: &'a str,
    /// The peer's member node data. `None` for a Java peer, which counts as ready and cannot
    /// acknowledge a switchover request.
    member: Option<&'a Member>,
}

impl StateMachine {
    pub(super) fn handle_claim_success(&mut self, claim: Claim) {
        let Some(session) = self.connection.session() else { return };
        let now = self.now.boot;
        let expires_at = session.heartbeats.compute_lease_expiry(claim.sent_at);
        let grace_period = session.timing.max_grace_period().min(self.config.stop_timeout);
        if self.exit.is_some() || self.is_session_retired() || now + grace_period >= expires_at {
            // The next view shows an info node without a `LeaderState`, so the session is released.
            return;
        }
        let latch = LeaderLatch { owner: session.id, name: claim.latch_name };
        let leader = LeaderState::new(claim.token, Some(latch), now, expires_at, grace_period);
        self.become_leader(leader, claim.is_takeover_unclean);
        self.set_reason(Reason::Leading { token: claim.token });
    }

    /// With HA off, starts a term whose lease never expires, after any work backoff.
    pub(super) fn drive_standalone(&mut self) {
        if self.leader.is_some() {
            return;
        }
        if let Some(backoff) = self.active_backoff() {
            return self.schedule_wakeup(backoff.expires_at);
        }
        let token = self.takeover_safety.compute_next_token(self.now.wall);
        let leader =
            LeaderState::new(token, None, self.now.boot, BootInstant::NEVER, Duration::ZERO);
        self.become_leader(leader, false);
        self.set_reason(Reason::Standalone);
    }

    fn become_leader(&mut self, leader: LeaderState, is_unclean_takeover: bool) {
        self.takeover_safety.record_token(leader.token);
        self.actions.push(Action::StartWork { token: leader.token, is_unclean_takeover });
        self.leader = Some(leader);
        self.set_state(State::BecomingActive, None);
    }

    pub(super) fn handle_work_started(&mut self) {
        if self.state == State::BecomingActive {
            self.set_state(State::Active, None);
        }
    }

    /// Ends the term and retires its session.
    pub(super) fn handle_work_ended(
        &mut self,
        work_result: WorkResult,
        has_unanswered_write: bool,
    ) {
        let Some(leader) = &self.leader else { return };
        match work_result {
            WorkResult::Finished => {
                self.step_down(Cause::Finished, "its work has finished");
                self.begin_shutdown(Exit::Finished);
            }
            _ if leader.step_down.is_some() => {}
            WorkResult::Cancelled => self.handle_lease_loss(),
            WorkResult::Failed(error) => {
                let term_duration = self.now.boot - leader.started_at;
                self.step_down(Cause::Failed, &format!("its work failed: {error}"));
                self.start_work_backoff(error, term_duration);
            }
        }
        let Some(StepDown { cause, .. }) = self.leader.take().and_then(|leader| leader.step_down)
        else {
            return;
        };
        self.set_state(State::Passive, Some(cause));
        let drained = has_unanswered_write && !self.config.drain_period.is_zero();
        self.retire_session(TermEnd { cause, at: Some(self.now.wall), drained });
        if self.config.is_single_term {
            self.begin_shutdown(Exit::Finished);
        }
    }

    fn start_work_backoff(&mut self, error: String, term_duration: Duration) {
        if term_duration > MAX_WORK_BACKOFF {
            self.work_failure_count = 0;
        }
        let delay =
            compute_backoff(self.config.retry_delay, self.work_failure_count, MAX_WORK_BACKOFF);
        self.work_failure_count = self.work_failure_count.saturating_add(1);
        self.work_backoff = Some(WorkBackoff { expires_at: self.now.boot + delay, error });
    }

    /// Extends the lease if the renewal sent at `sent_at` succeeded, and revokes it on a conflict.
    pub(super) fn handle_renewal_response(
        &mut self,
        renewal_result: Result<(), StoreError>,
        sent_at: BootInstant,
    ) {
        let Some(session) = self.connection.session() else { return };
        let Some(leader) = self.leader.as_mut().filter(|leader| leader.is_renewable) else {
            return;
        };
        match renewal_result {
            Ok(()) => {
                let expires_at = session.heartbeats.compute_lease_expiry(sent_at);
                leader.lease_expires_at = leader.lease_expires_at.max(expires_at);
                self.actions.push(Action::LeaseRenewed { latency: self.now.boot - sent_at });
            }
            Err(StoreError::Conflict) => self.handle_eviction(),
            Err(_) => {}
        }
    }

    /// Stops renewing and steps down if the renewal deadline has passed.
    pub(super) fn enforce_renewal_deadline(&mut self) {
        if let Some(leader) = &mut self.leader
            && leader.is_renewable
            && self.now.boot >= leader.renewal_deadline()
        {
            leader.is_renewable = false;
            self.handle_lease_loss();
        }
    }

    /// Steps down on shutdown, on eviction, or if the view gives a reason to resign.
    pub(super) fn drive_leader(&mut self) {
        let Some(leader) = &self.leader else { return };
        let token = leader.token;
        let is_stepping_down = leader.step_down.is_some() || self.exit.is_some();
        if leader.is_renewable {
            self.schedule_wakeup(leader.renewal_deadline());
        }
        if self.exit.is_some() {
            self.step_down(Cause::Stopped, "a stop was requested");
        }
        let Some(session) = self.connection.session() else { return };
        match session.current_view() {
            Some(view) if is_evicted(&view, session.id, token) => self.handle_eviction(),
            _ if is_stepping_down => {}
            Some(view) => self.resign_if_required(&view, session.id, token),
            None if session.is_suspended() => self.set_reason(Reason::LeadingSuspended),
            None => {}
        }
    }

    /// Steps down for a pause, an acknowledged switchover, or a fault while a successor is ready.
    fn resign_if_required(&mut self, view: &View, session_id: SessionId, token: u64) {
        if view.pause.is_some() {
            return self.step_down(Cause::Paused, "the election is paused");
        }
        let successor = find_ready_successor(view, session_id);

        if let Some(switchover_request) = find_switchover_request(view)
            && let Some(leader) = &mut self.leader
        {
            let expires_at = leader.start_switchover_timer(switchover_request, self.now.boot);
            if let Some(Successor { id, member }) = successor
                && self.now.boot < expires_at
                && switchover_request.value.target_id == id
                && member.is_none_or(|member| {
                    member.accepted_switchover_zxid == Some(switchover_request.zxid)
                })
            {
                let detail = format!("a switchover to {id} was requested");
                return self.step_down(Cause::Switchover, &detail);
            }
        }

        let Some(fault) = self.health.unready_reason.clone().or_else(|| self.health.fault.clone())
        else {
            return self.set_reason(Reason::Leading { token });
        };
        // If only the work has a fault and any peer has passed the probe, the successor must also
        // have passed the probe.
        let has_passed_probe = |member: &Member| member.probe_passed_for_token == Some(token);
        let is_probe_required = self.health.unready_reason.is_none()
            && view.members.iter().any(|node| has_passed_probe(&node.value));
        match successor {
            Some(Successor { id, member })
                if !is_probe_required || member.is_some_and(has_passed_probe) =>
            {
                self.step_down(Cause::Unhealthy, &format!("{fault}, and {id} is ready"));
            }
            _ => self.set_reason(Reason::LeadingWithFault(fault)),
        }
    }

    fn handle_lease_loss(&mut self) {
        self.step_down(
            Cause::LeaseLost,
            "its lease could not be renewed before the renewal deadline",
        );
    }

    fn handle_eviction(&mut self) {
        self.revoke_lease(Cause::Evicted, "its nodes were deleted");
    }

    /// Steps down and ends the lease immediately, because its nodes no longer block a successor.
    pub(super) fn revoke_lease(&mut self, cause: Cause, detail: &str) {
        self.step_down(cause, detail);
        if let Some(leader) = &mut self.leader
            && let Some(step_down) = &mut leader.step_down
        {
            leader.is_renewable = false;
            step_down.is_lease_revoked = true;
            step_down.kill_at = step_down.kill_at.min(self.now.boot + leader.grace_period);
        }
    }

    /// Cancels the work, unless it is already cancelled. `handle_work_ended` then retires the
    /// session.
    pub(super) fn step_down(&mut self, cause: Cause, detail: &str) {
        let Some(leader) = self.leader.as_mut().filter(|leader| leader.step_down.is_none()) else {
            return;
        };
        leader.step_down = Some(StepDown {
            cause,
            started_at: self.now.boot,
            kill_at: self.now.boot + self.config.stop_timeout,
            is_lease_revoked: false,
        });
        self.set_reason(Reason::SteppingDown { cause, detail: detail.into() });
        self.set_state(State::BecomingPassive, Some(cause));
    }
}

/// Whether `view` lacks one of the leader's ephemeral nodes or the open term with its `token`.
/// Without that term in the history, a successor would not wait for this leader.
fn is_evicted(view: &View, session_id: SessionId, token: u64) -> bool {
    !view.get_owned_nodes(session_id).has_all()
        || view.open_term().is_none_or(|term| term.token != token)
}

/// The first peer in the queue, if it is ready.
fn find_ready_successor(view: &View, session_id: SessionId) -> Option<Successor<'_>> {
    let latch = view.find_successor(session_id)?;
    let member = view.find_member(latch.owner);
    let is_ready = member.is_none_or(|member| member.unready_reason.is_none());
    is_ready.then_some(Successor { id: &latch.value, member })
}
