//! The session rules: connect, send heartbeats and one request at a time, release nodes and close.

use std::sync::Arc;
use std::time::Duration;

use crate::backoff::compute_backoff;
use crate::clock::BootInstant;
use crate::machine::connection::{ConnectionState, PendingRequest, Session};
use crate::machine::heartbeat::SessionTiming;
use crate::machine::leader_state::LeaderState;
use crate::machine::protocol::{Action, Exit, RetiredSession};
use crate::machine::reason::Reason;
use crate::machine::state_machine::StateMachine;
use crate::store::{Cause, SessionId, StoreError, TransactionOp, View, WatchEvent};

/// The timeout for releasing a retired session's nodes, and the separate timeout for closing the
/// session.
const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a session sends no request after a handover. Closing a session is also a transaction,
/// and would delay the successor's claim.
const HANDOVER_QUIET_PERIOD: Duration = Duration::from_millis(10);
/// The number of retries before the backoff applies. Conflicts and lost connections are normal, so
/// they are retried immediately.
const MAX_IMMEDIATE_RETRIES: u32 = 3;

impl StateMachine {
    pub(super) fn handle_connect_response(
        &mut self,
        connect_result: Result<(SessionId, Duration), StoreError>,
    ) {
        let ConnectionState::Connecting { started_at, failure_count } = self.connection else {
            return;
        };
        match connect_result {
            Ok((session_id, session_timeout)) => {
                let session =
                    Session::new(session_id, SessionTiming { session_timeout }, started_at);
                self.connection = ConnectionState::Established(Box::new(session));
            }
            Err(error) => {
                // The delay is constant, because after an outage there is no leader until an
                // instance reconnects.
                self.connection = ConnectionState::Disconnected {
                    retry_at: self.now.boot + self.config.retry_delay,
                    failure_count: failure_count.saturating_add(1),
                };
                self.report_store_error(&error, failure_count);
            }
        }
    }

    pub(super) fn handle_watch_event(&mut self, event: WatchEvent) {
        let Some(session) = self.connection.session_mut() else { return };
        session.is_read_required = true;
        match event {
            WatchEvent::Changed => {}
            WatchEvent::Suspended => {
                session.suspended_since.get_or_insert(self.now.boot);
                session.is_view_current = false;
                session.is_connection_confirmed = false;
                if let Some(PendingRequest::ReadView { is_interrupted }) =
                    &mut session.pending_request
                {
                    *is_interrupted = true;
                }
            }
            WatchEvent::Resumed => {
                session.suspended_since = None;
                session.next_request_at = self.now.boot;
                session.heartbeats.reset_timer();
            }
            WatchEvent::Expired => {
                // The minimum `BootInstant` makes each timeout measured from it expire immediately.
                session.suspended_since = Some(BootInstant::default());
                self.revoke_lease(Cause::Expired, "its ZooKeeper session has expired");
                if self.leader.is_none() && !self.is_session_retired() {
                    self.retire_unused_session(Cause::Expired);
                }
            }
        }
    }

    pub(super) fn handle_read_response(&mut self, read_result: Result<Arc<View>, StoreError>) {
        let Some(session) = self.connection.session_mut() else { return };
        let pending_request = session.pending_request.take();
        let view = match read_result {
            Ok(view) => view,
            Err(error) => return self.handle_request_error(error),
        };
        let owned_nodes = view.get_owned_nodes(session.id);
        let is_local_node_deleted = (session.is_member_node_expected && !owned_nodes.member)
            || (session.is_latch_node_expected && !owned_nodes.latch);
        session.is_member_node_expected = owned_nodes.member;
        session.is_latch_node_expected = owned_nodes.latch;
        let lease_duration = session.timing.lease_duration();
        self.takeover_safety.observe_view(
            &view,
            is_local_node_deleted,
            lease_duration,
            self.now.boot,
        );

        let is_interrupted =
            matches!(pending_request, Some(PendingRequest::ReadView { is_interrupted: true }));
        session.view = Some(view);
        session.is_view_current = !is_interrupted;
        session.is_connection_confirmed = !is_interrupted;
    }

    pub(super) fn handle_commit_response(&mut self, commit_result: Result<(), StoreError>) {
        let Some(session) = self.connection.session_mut() else { return };
        let pending_request = session.pending_request.take();
        if let Err(error) = commit_result {
            return self.handle_request_error(error);
        }
        session.request_failure_count = 0;
        match pending_request {
            Some(PendingRequest::Claim(claim)) => self.handle_claim_success(claim),
            Some(PendingRequest::Handover) => {
                session.next_request_at = self.now.boot + HANDOVER_QUIET_PERIOD;
            }
            _ => {}
        }
    }

    pub(super) fn handle_heartbeat_response(&mut self, heartbeat_result: Result<(), StoreError>) {
        let Some(session) = self.connection.session_mut() else { return };
        if let Some(sent_at) =
            session.heartbeats.record_response(self.now.boot, heartbeat_result.is_ok())
            && session.is_renewing
        {
            self.handle_renewal_response(heartbeat_result, sent_at);
        }
    }

    pub(super) fn handle_close_response(&mut self) {
        if let ConnectionState::Closing { exit_at } = &mut self.connection {
            *exit_at = self.now.boot;
        }
    }

    /// Invalidates the view, and delays the next request unless it may be retried immediately.
    fn handle_request_error(&mut self, error: StoreError) {
        let Some(session) = self.connection.session_mut() else { return };
        let retry_count = session.request_failure_count;
        session.request_failure_count = retry_count.saturating_add(1);
        session.is_view_current = false;
        session.is_read_required = true;

        let immediate_retry_limit =
            if matches!(error, StoreError::Rejected(_)) { 0 } else { MAX_IMMEDIATE_RETRIES };
        if retry_count >= immediate_retry_limit {
            let exponent = (retry_count - immediate_retry_limit).min(self.config.max_retries);
            let delay =
                compute_backoff(self.config.retry_delay, exponent, session.timing.session_timeout);
            session.next_request_at = self.now.boot + delay;
            self.report_store_error(&error, retry_count);
        }
    }

    /// Sets a standby's reason to `error`. A single-term instance exits once `retry_count` reaches
    /// `config.max_retries`.
    fn report_store_error(&mut self, error: &StoreError, retry_count: u32) {
        if self.leader.is_none() {
            self.set_reason(Reason::ZooKeeperUnavailable(error.to_string()));
            if self.config.is_single_term && retry_count >= self.config.max_retries {
                self.begin_shutdown(Exit::ZooKeeperUnavailable(error.to_string()));
            }
        }
    }

    /// Connects, drives the session or exits, depending on the connection state.
    pub(super) fn drive_connection(&mut self) {
        // Shutdown proceeds only after the work has terminated.
        let exit = if self.leader.is_none() { self.exit.clone() } else { None };
        match (&self.connection, exit) {
            (ConnectionState::Established(_), exit) => {
                if exit.is_some() && !self.is_session_retired() {
                    self.set_reason(Reason::ShuttingDown);
                    self.retire_unused_session(Cause::Stopped);
                }
                self.drive_session();
            }
            (&ConnectionState::Closing { exit_at }, Some(_)) if self.now.boot < exit_at => {
                self.schedule_wakeup(exit_at);
            }
            (_, Some(exit)) => self.actions.push(Action::Exit(exit)),
            (ConnectionState::Standalone, None) => self.drive_standalone(),
            (&ConnectionState::Disconnected { retry_at, failure_count }, None) => {
                if self.now.boot < retry_at {
                    return self.schedule_wakeup(retry_at);
                }
                self.connection =
                    ConnectionState::Connecting { started_at: self.now.boot, failure_count };
                self.actions.push(Action::Connect);
            }
            (ConnectionState::Connecting { .. } | ConnectionState::Closing { .. }, None) => {}
        }
    }

    /// Closes the session if it has timed out, and otherwise sends the requests that are due.
    fn drive_session(&mut self) {
        let Some(session) = self.connection.session() else { return };
        let suspended_since = session.suspended_since;
        let session_timeout = session.timing.session_timeout;

        if let Some(RetiredSession { release_at, .. }) = self.find_retired_current_session() {
            // Time spent disconnected counts toward the timeout, but never shortens the drain.
            let waiting_since = suspended_since.map_or(release_at, |since| since.min(release_at));
            let close_at = release_at.max(waiting_since + SESSION_CLOSE_TIMEOUT);
            if self.now.boot >= close_at {
                return self.close_session();
            }
            self.schedule_wakeup(close_at);
        } else if let Some(suspended_since) = suspended_since
            && self.leader.is_none()
        {
            self.set_reason(Reason::Suspended);
            // By `expires_at` the server has expired the session, or has lost its data and rejects
            // the session.
            let expires_at = suspended_since + session_timeout;
            if self.now.boot >= expires_at {
                self.retire_unused_session(Cause::Expired);
                return self.close_session();
            }
            self.schedule_wakeup(expires_at);
        }

        if suspended_since.is_none() {
            self.drive_heartbeat();
            self.drive_requests();
        }
    }

    /// Sends the heartbeat if it is due: a renewal while the lease is renewable, otherwise a ping.
    fn drive_heartbeat(&mut self) {
        let Some(session) = self.connection.session_mut() else { return };
        let due_at = session.heartbeats.due_at();
        if self.now.boot < due_at {
            return self.schedule_wakeup(due_at);
        }
        let renewing_leader = self.leader.as_ref().filter(|leader| leader.is_renewable);
        let fencing_checks = renewing_leader.and_then(LeaderState::fencing_checks);
        session.heartbeats.record_send(self.now.boot);
        session.is_renewing = fencing_checks.is_some();
        self.actions.push(fencing_checks.map_or(Action::Ping, Action::Renew));
    }

    /// Sends at most one request: a write that the current view requires, or else a read.
    fn drive_requests(&mut self) {
        let Some(session) = self.idle_session_mut() else { return };
        let next_request_at = session.next_request_at;
        let current_view = session.current_view();
        if self.now.boot < next_request_at {
            return self.schedule_wakeup(next_request_at);
        }
        if let Some(view) = current_view {
            self.reconcile_view(&view);
            if let Some(session) = self.idle_session_mut() {
                session.request_failure_count = 0;
            }
        }
        if let Some(session) = self.idle_session_mut()
            && session.is_read_required
        {
            session.is_read_required = false;
            session.pending_request = Some(PendingRequest::ReadView { is_interrupted: false });
            self.actions.push(Action::ReadView);
        }
    }

    /// The session, if it has no pending request.
    fn idle_session_mut(&mut self) -> Option<&mut Session> {
        self.connection.session_mut().filter(|session| session.pending_request.is_none())
    }

    /// Sends the first write that `view` requires: a release, a candidate's write or a member
    /// update.
    fn reconcile_view(&mut self, view: &View) {
        if self.leader.is_none() {
            // The current session stays in the list until `release_session` closes it.
            let current_session_id = self.session_id();
            self.retired_sessions.retain(|retired_session| {
                Some(retired_session.session) == current_session_id
                    || !view
                        .build_release_ops(retired_session.session, retired_session.term_end)
                        .is_empty()
            });
            match self
                .retired_sessions
                .iter()
                .min_by_key(|retired_session| retired_session.release_at)
            {
                Some(&retired_session) => return self.release_session(view, retired_session),
                None => self.drive_candidate(view),
            }
        }
        if self.idle_session_mut().is_some() {
            self.update_member_node(view);
        }
    }

    /// Deletes the nodes of `retired_session` at its `release_at`, and closes the session once it
    /// owns no node.
    fn release_session(&mut self, view: &View, retired_session: RetiredSession) {
        if self.now.boot < retired_session.release_at {
            self.set_reason(Reason::Draining);
            return self.schedule_wakeup(retired_session.release_at);
        }
        let ops = view.build_release_ops(retired_session.session, retired_session.term_end);
        if ops.is_empty() {
            self.retired_sessions
                .retain(|listed_session| listed_session.session != retired_session.session);
            return self.close_session();
        }
        if Some(retired_session.session) != self.session_id() {
            self.set_reason(Reason::Releasing(retired_session.session));
        }
        let is_handover = view.get_owned_nodes(retired_session.session).info
            && view.find_successor(retired_session.session).is_some();
        let pending_request =
            if is_handover { PendingRequest::Handover } else { PendingRequest::Write };
        self.send_write(pending_request, Action::Commit(ops));
    }

    fn close_session(&mut self) {
        let Some(session) = self.connection.session() else { return };
        if session.view.is_none() {
            // A session creates no node before its first view, so it has nothing to release.
            self.retired_sessions.retain(|retired_session| retired_session.session != session.id);
        }
        self.connection = if self.exit.is_some() && !session.is_suspended() {
            // If the process exited before the server received the close request, the session would
            // outlive the process.
            ConnectionState::Closing { exit_at: self.now.boot + SESSION_CLOSE_TIMEOUT }
        } else {
            let retry_at = session.connect_started_at + self.config.retry_delay;
            ConnectionState::Disconnected { retry_at, failure_count: 0 }
        };
        self.actions.push(Action::Close);
        self.drive_connection();
    }

    pub(super) fn commit_transaction(&mut self, ops: Vec<TransactionOp>) {
        self.send_write(PendingRequest::Write, Action::Commit(ops));
    }

    /// Emits the write `action`, and invalidates the view until it has been read again.
    pub(super) fn send_write(&mut self, pending_request: PendingRequest, action: Action) {
        let Some(session) = self.connection.session_mut() else { return };
        session.is_view_current = false;
        session.is_read_required = true;
        session.pending_request = Some(pending_request);
        self.actions.push(action);
    }
}
