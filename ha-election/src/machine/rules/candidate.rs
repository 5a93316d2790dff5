//! The candidate rules: join the election, enqueue, yield to higher ranks and claim leadership.

use super::rank::compute_rank;
use crate::machine::connection::{Claim, PendingRequest};
use crate::machine::protocol::{Action, Exit};
use crate::machine::reason::Reason;
use crate::machine::state_machine::StateMachine;
use crate::store::{Cause, Node, NodePath, SessionId, Term, TermEnd, TransactionOp, View};

impl StateMachine {
    /// Emits the next request toward leadership that `view` allows.
    pub(super) fn drive_candidate(&mut self, view: &View) {
        let Some(session_id) = self.session_id() else { return };
        if let Some(service_name) = view.find_other_service(&self.config.name) {
            return self.abort_election(Exit::ForeignRoot(service_name.into()));
        }
        if self.config.is_single_term
            && let Some(reason) = self.find_unavailable_reason(view, session_id)
        {
            return self.abort_election(Exit::LeadershipUnavailable(reason));
        }
        if !view.has_persistent_nodes {
            return self.send_write(PendingRequest::Write, Action::CreatePersistentNodes);
        }
        if view.find_member(session_id).is_none() {
            return self.create_member_node(view, session_id);
        }
        if view.get_owned_nodes(session_id).info
            || view.open_term().is_some_and(|term| term.session == session_id)
        {
            // A claim was applied, but its response was lost or late, so there is no valid lease.
            self.retire_unused_session(Cause::LeaseLost);
            return self.drive_connection();
        }

        self.schedule_backoff_wakeup(view, session_id);
        let mut latches = view.queue.iter().filter(|latch| latch.owner == session_id);
        let latch = latches.next();
        if let Some(extra_latch) = latches.next() {
            return self.commit_transaction(vec![build_latch_deletion(extra_latch)]);
        }
        if let Some(reason) = self.find_ineligible_reason(view, session_id) {
            self.set_reason(Reason::Ineligible(reason));
            if let Some(latch) = latch {
                self.commit_latch_change(vec![build_latch_deletion(latch)]);
            }
            return;
        }
        match latch {
            None => self.create_latch(view, session_id),
            Some(latch) if view.queue[0].owner == session_id => self.drive_queue_head(view, latch),
            Some(latch) => self.wait_in_queue(view, latch),
        }
    }

    fn abort_election(&mut self, exit: Exit) {
        self.begin_shutdown(exit);
        self.drive_connection();
    }

    /// Why a single-term instance cannot claim leadership without waiting. `None` if it can claim
    /// immediately.
    fn find_unavailable_reason(&self, view: &View, session_id: SessionId) -> Option<String> {
        if let Some(latch) = view.leader().or(view.queue.first())
            && latch.owner != session_id
        {
            return Some(format!("{} leads", latch.value));
        }
        let info_owner = view.info.as_ref().map(|info| info.owner);
        match info_owner.or(find_live_open_term(view).map(|term| term.session)) {
            Some(holder_session) if holder_session != session_id => {
                Some(format!("session {holder_session} leads"))
            }
            _ => self.find_ineligible_reason(view, session_id).map(|reason| reason.to_string()),
        }
    }

    /// Enqueues this instance. The head of the queue never yields to a higher rank, so on an empty
    /// queue a higher-ranked member first gets one heartbeat interval to enqueue.
    fn create_latch(&mut self, view: &View, session_id: SessionId) {
        let Some(session) = self.connection.session_mut() else { return };
        let local_rank = compute_rank(view, session_id, &self.config.id);
        let higher_ranked_member = view.members.iter().find(|node| {
            node.value.unready_reason.is_none()
                && view.find_latch(node.owner).is_none()
                && compute_rank(view, node.owner, &node.value.id) > local_rank
        });
        if let Some(peer_node) = higher_ranked_member
            && view.queue.is_empty()
            && !self.config.is_single_term
        {
            let deferring_since = *session.deferring_since.get_or_insert(self.now.boot);
            let enqueue_at = deferring_since + session.timing.heartbeat_interval();
            if self.now.boot < enqueue_at {
                self.set_reason(Reason::Deferring { peer_id: peer_node.value.id.clone() });
                return self.schedule_wakeup(enqueue_at);
            }
        }
        self.commit_latch_change(vec![
            // Prevents an orphaned latch node if this process dies and is released first.
            TransactionOp::CheckExists(NodePath::Member(session_id)),
            TransactionOp::CreateLatch { id: self.config.id.clone() },
        ]);
    }

    /// Keeps `latch`, which is not the head, unless a higher-ranked peer is queued behind it.
    fn wait_in_queue(&mut self, view: &View, latch: &Node<String>) {
        let local_rank = compute_rank(view, latch.owner, &latch.value);
        let mut later_latches = view.queue.iter().skip_while(|node| node.owner != latch.owner);
        match later_latches.find(|node| compute_rank(view, node.owner, &node.value) > local_rank) {
            Some(higher_ranked_latch) => self.requeue_latch(latch, higher_ranked_latch),
            None => self.set_reason(Reason::Queued { head_id: view.queue[0].value.clone() }),
        }
    }

    /// Claims leadership with `latch` as soon as no earlier leader can still be writing.
    fn drive_queue_head(&mut self, view: &View, latch: &Node<String>) {
        if let Some(info) = &view.info {
            // A Java peer keeps the info node after losing its latch node, so the peer must become
            // the head of the queue.
            return match view.find_latch(info.owner) {
                Some(holder_latch) => self.requeue_latch(latch, holder_latch),
                None => self.set_reason(Reason::InfoNodeHeld(info.owner)),
            };
        }
        if let Some(term) = find_live_open_term(view) {
            return self.set_reason(Reason::PredecessorAlive(term.id.clone()));
        }
        let claim_delay = self.takeover_safety.get_claim_delay(view);
        if self.now.boot < claim_delay.expires_at {
            self.set_reason(claim_delay.reason);
            return self.schedule_wakeup(claim_delay.expires_at);
        }
        self.claim_leadership(view, latch);
    }

    /// Replaces `latch` with a node at the tail of the queue, so that `peer_latch` precedes it.
    fn requeue_latch(&mut self, latch: &Node<String>, peer_latch: &Node<String>) {
        self.set_reason(Reason::Requeuing { peer_id: peer_latch.value.clone() });
        self.commit_latch_change(vec![
            build_latch_deletion(latch),
            TransactionOp::CreateLatch { id: self.config.id.clone() },
        ]);
    }

    /// Commits `ops`, which change this session's latch node. Clears `is_latch_node_expected`, so
    /// that the next view does not report the node as deleted externally.
    fn commit_latch_change(&mut self, ops: Vec<TransactionOp>) {
        if let Some(session) = self.connection.session_mut() {
            session.is_latch_node_expected = false;
            session.deferring_since = None;
        }
        self.commit_transaction(ops);
    }

    /// Sends one transaction that creates the info node and adds a term to the history. It fails if
    /// `latch` or the member node is missing, or if the history has changed since `view`.
    fn claim_leadership(&mut self, view: &View, latch: &Node<String>) {
        let Some(session) = self.connection.session() else { return };
        if !session.heartbeats.is_session_confirmed(self.now.boot) {
            return self.set_reason(Reason::SessionUnconfirmed);
        }
        let claim = Claim {
            sent_at: self.now.boot,
            token: self.takeover_safety.compute_next_token(self.now.wall),
            latch_name: latch.name.clone(),
            is_takeover_unclean: self.takeover_safety.is_takeover_unclean(view),
        };
        let term = Term {
            token: claim.token,
            id: self.config.id.clone(),
            session: session.id,
            // `lease_ms` is rounded up, because a successor may wait for that duration.
            lease_ms: session.timing.lease_duration().as_millis() as u64 + 1,
            started: self.now.wall,
            ended: None,
        };
        let history_update = view.build_history_update(|terms| {
            if let Some(previous_term) = terms.first_mut() {
                let expiry = TermEnd { cause: Cause::Expired, at: None, drained: false };
                previous_term.ended.get_or_insert(expiry);
            }
            terms.insert(0, term);
        });
        let mut ops = vec![
            TransactionOp::CheckExists(NodePath::Latch(latch.name.clone())),
            TransactionOp::CheckExists(NodePath::Member(session.id)),
            TransactionOp::CreateInfo { url: self.config.url.clone() },
        ];
        ops.extend(history_update);
        self.send_write(PendingRequest::Claim(claim), Action::Commit(ops));
    }
}

/// The open term, if its leader still has a member node and may therefore be writing.
fn find_live_open_term(view: &View) -> Option<&Term> {
    view.open_term().filter(|term| view.find_member(term.session).is_some())
}

fn build_latch_deletion(latch: &Node<String>) -> TransactionOp {
    TransactionOp::Delete(NodePath::Latch(latch.name.clone()))
}
