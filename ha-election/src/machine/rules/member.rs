//! The membership rules: determine this instance's eligibility, and publish its member node.

use std::time::Duration;

use super::rank::find_switchover_request;
use crate::machine::reason::IneligibleReason;
use crate::machine::state_machine::StateMachine;
use crate::store::{Member, SessionId, State, TransactionOp, View};

/// A transitional state is published only after this delay, so that no write slows a handover.
const STATE_PUBLISH_DELAY: Duration = Duration::from_millis(100);
/// The minimum interval between an update of the member node and a later update that changes only
/// `work_report`.
const MIN_WORK_REPORT_INTERVAL: Duration = Duration::from_secs(1);

impl StateMachine {
    pub(super) fn create_member_node(&mut self, view: &View, session_id: SessionId) {
        self.schedule_backoff_wakeup(view, session_id);
        let member = self.build_member(view, session_id);
        self.commit_transaction(vec![TransactionOp::CreateMember(Box::new(member))]);
    }

    /// Rewrites the member node if it is out of date and the update is due.
    pub(super) fn update_member_node(&mut self, view: &View) {
        let Some(session_id) = self.session_id() else { return };
        let Some(published_member) = view.find_member(session_id) else { return };
        self.schedule_backoff_wakeup(view, session_id);
        let member = self.build_member(view, session_id);
        if member == *published_member {
            return;
        }
        let Some(session) = self.connection.session_mut() else { return };
        let due_at = if matches!(self.state, State::BecomingActive | State::BecomingPassive) {
            self.state_since.boot + STATE_PUBLISH_DELAY
        } else if is_equal_except_work_report(&member, published_member) {
            session.member_updated_at + MIN_WORK_REPORT_INTERVAL
        } else {
            self.now.boot
        };
        if self.now.boot < due_at {
            return self.schedule_wakeup(due_at);
        }
        session.member_updated_at = self.now.boot;
        self.commit_transaction(vec![TransactionOp::UpdateMember(Box::new(member))]);
    }

    fn build_member(&self, view: &View, session_id: SessionId) -> Member {
        let accepted_switchover = find_switchover_request(view)
            .filter(|request| request.value.target_id == self.config.id);
        let ineligible_reason = self.find_local_ineligible_reason(view, session_id);
        Member {
            name: self.config.name.clone(),
            id: self.config.id.clone(),
            url: self.config.url.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            priority: self.config.priority,
            state: self.state,
            since: self.state_since.wall,
            accepted_switchover_zxid: accepted_switchover.map(|request| request.zxid),
            unready_reason: ineligible_reason.map(|reason| reason.to_string()),
            requests_probe: self.health.requests_probe,
            probe_passed_for_token: self.health.probe_passed_for_token,
            work_report: self.health.work_report.clone(),
        }
    }

    /// Why this instance may not queue. `None` if it is eligible.
    pub(super) fn find_ineligible_reason(
        &self,
        view: &View,
        session_id: SessionId,
    ) -> Option<IneligibleReason> {
        self.find_local_ineligible_reason(view, session_id)
            .or(view.pause.is_some().then_some(IneligibleReason::Paused))
    }

    /// Why this instance may not queue, for a reason specific to it. Unlike
    /// [`Self::find_ineligible_reason`], it ignores a pause, which applies to all instances.
    fn find_local_ineligible_reason(
        &self,
        view: &View,
        session_id: SessionId,
    ) -> Option<IneligibleReason> {
        if self.leader.is_none()
            && let Some(holder) = find_duplicate_session(view, session_id, &self.config.id)
        {
            Some(IneligibleReason::DuplicateId { id: self.config.id.clone(), holder })
        } else if self.config.priority < 0 {
            Some(IneligibleReason::NegativePriority)
        } else if let Some(backoff) = self.active_backoff() {
            Some(IneligibleReason::BackingOff(backoff.error.clone()))
        } else {
            self.health.unready_reason.clone().map(IneligibleReason::Unready)
        }
    }

    /// Schedules a wake-up for the end of the work backoff, if the backoff is why this instance is
    /// ineligible.
    pub(super) fn schedule_backoff_wakeup(&mut self, view: &View, session_id: SessionId) {
        if let Some(backoff) = self.active_backoff()
            && let Some(IneligibleReason::BackingOff(_)) =
                self.find_local_ineligible_reason(view, session_id)
        {
            self.schedule_wakeup(backoff.expires_at);
        }
    }
}

/// Another session that uses `server_id` and takes precedence: an older member, or a Java peer.
fn find_duplicate_session(
    view: &View,
    session_id: SessionId,
    server_id: &str,
) -> Option<SessionId> {
    let mut older_members = view.members.iter().take_while(|node| node.owner != session_id);
    if let Some(duplicate_member) = older_members.find(|node| node.value.id == server_id) {
        return Some(duplicate_member.owner);
    }
    // The lowest session id does not depend on the queue order, so requeuing causes no update.
    view.queue
        .iter()
        .filter(|latch| latch.value == server_id)
        .map(|latch| latch.owner)
        .filter(|&owner| owner != session_id && view.find_member(owner).is_none())
        .min()
}

fn is_equal_except_work_report(left: &Member, right: &Member) -> bool {
    Member { work_report: right.work_report.clone(), ..left.clone() } == *right
}
