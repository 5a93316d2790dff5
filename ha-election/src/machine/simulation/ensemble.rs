//! Models ZooKeeper's servers and sessions.
//!
//! Where ZooKeeper allows several behaviours, the model has the worst case for a lease:
//!
//! - Every client is connected to a follower. A forwarded write does not keep the session alive.
//! - A follower reports a client's activity after 1/4 of the session timeout, so never if it fails
//!   earlier. The session timeout nevertheless counts from the activity itself.
//! - A follower that is partitioned from the quorum continues to serve reads from its stale tree.
//! - A write may still be applied after its connection has broken.

use std::collections::VecDeque;
use std::sync::Arc;

use super::client::{ClientInput, ClientRequest, Connection};
use super::config::InjectedBug;
use super::data_tree::DataTree;
use super::event_loop::{ScheduledEvent, Simulation};
use super::fault::Fault;
use super::time::Micros;
use crate::machine::{Action, Event};
use crate::store::{SessionId, StoreError, View};

pub const SERVER_COUNT: usize = 3;

#[derive(Default)]
pub struct Ensemble {
    pub tree: DataTree,
    pub sessions: Vec<ServerSession>,
    pub servers: [ServerState; SERVER_COUNT],
    /// The number of active [`Fault::NoQuorum`] faults.
    pub quorum_loss_count: u32,
    pub backup: Option<Snapshot>,
    last_session_id: i64,
}

/// The data that ZooKeeper loads when it starts.
#[derive(Default)]
pub struct Snapshot {
    pub tree: DataTree,
    pub session_ids: Vec<SessionId>,
}

#[derive(Default)]
pub enum ServerState {
    #[default]
    Up,
    /// Partitioned from the quorum, with the last view that it replicated.
    Partitioned(Arc<View>),
    Down,
}

pub struct ServerSession {
    pub id: SessionId,
    connection: Option<Connection>,
    /// The time of the last activity that was reported to the ensemble's leader.
    last_activity_at: Micros,
    /// The times of the activity that the follower has not reported yet, oldest first.
    unreported_activity: VecDeque<Micros>,
}

impl ServerSession {
    /// Reports the activity that is at least 1/4 of `session_timeout` old.
    fn report_activity(&mut self, now: Micros, session_timeout: Micros) {
        let is_due = |activity_at: &mut Micros| *activity_at + session_timeout / 4 <= now;
        while let Some(activity_at) = self.unreported_activity.pop_front_if(is_due) {
            self.last_activity_at = activity_at;
        }
    }

    fn reset_timeout(&mut self, now: Micros) {
        self.last_activity_at = now;
        self.unreported_activity.clear();
    }
}

impl Ensemble {
    pub fn is_server_up(&self, server_index: usize) -> bool {
        matches!(self.servers[server_index], ServerState::Up)
    }

    fn find_session_mut(&mut self, session_id: SessionId) -> Option<&mut ServerSession> {
        self.sessions.iter_mut().find(|session| session.id == session_id)
    }
}

impl Simulation {
    /// Handles a `request` that has reached the server of `connection`.
    pub fn serve_request(&mut self, connection: Connection, request: ClientRequest) {
        if self.ensemble.quorum_loss_count > 0 {
            return self.send_response(connection, ClientInput::Reset);
        }
        let stale_view = match &self.ensemble.servers[connection.server_index] {
            ServerState::Down => return self.send_response(connection, ClientInput::Reset),
            ServerState::Partitioned(view) => Some(view.clone()),
            ServerState::Up => None,
        };
        match request {
            ClientRequest::Operation(session_id, action) => {
                self.serve_operation(connection, session_id, &action, stale_view);
            }
            _ if stale_view.is_some() => self.schedule_connection_timeout(connection),
            ClientRequest::Connect { session_id, last_zxid } => {
                self.serve_connect(connection, session_id, last_zxid);
            }
            ClientRequest::Close(session_id) => {
                self.remove_session(session_id);
                self.send_response(connection, ClientInput::Closed);
            }
        }
    }

    fn serve_connect(
        &mut self,
        connection: Connection,
        session_id: Option<SessionId>,
        last_zxid: i64,
    ) {
        if last_zxid > self.ensemble.tree.zxid {
            return self.send_response(connection, ClientInput::Reset);
        }
        let session_id = session_id.unwrap_or_else(|| self.create_session());
        let Some(session) = self.ensemble.find_session_mut(session_id) else {
            return self.send_response(connection, ClientInput::Expired);
        };
        session.connection = Some(connection);
        session.reset_timeout(self.now);
        self.send_response(connection, ClientInput::Connected(session_id));
    }

    /// Executes `action`. `stale_view` is `Some` if the server is partitioned from the quorum.
    fn serve_operation(
        &mut self,
        connection: Connection,
        session_id: SessionId,
        action: &Action,
        stale_view: Option<Arc<View>>,
    ) {
        let host_index = connection.host_index;
        let is_connection_current = match self.ensemble.find_session_mut(session_id) {
            _ if stale_view.is_some() => true,
            None => return self.send_response(connection, ClientInput::Reset),
            Some(session)
                if session
                    .connection
                    .is_some_and(|session_connection| session_connection.id == connection.id) =>
            {
                session.report_activity(self.now, self.config.session_timeout);
                session.unreported_activity.push_back(self.now);
                true
            }
            Some(_) => false,
        };
        let response_event = match (action, stale_view) {
            (Action::Ping, _) => Event::HeartbeatCompleted(Ok(())),
            (Action::ReadView, _) if self.hosts[host_index].has_fault(Fault::ReadDenied) => {
                Event::ViewRead(Err(StoreError::Rejected(String::new())))
            }
            (Action::ReadView, stale_view) => {
                Event::ViewRead(Ok(stale_view.unwrap_or(self.ensemble.tree.view.clone())))
            }
            (Action::Renew(_), Some(view))
                if self.config.injected_bug == Some(InjectedBug::RenewsByReading) =>
            {
                let has_all_nodes = view.get_owned_nodes(session_id).has_all();
                Event::HeartbeatCompleted(if has_all_nodes {
                    Ok(())
                } else {
                    Err(StoreError::Conflict)
                })
            }
            (_, Some(_)) => return self.schedule_connection_timeout(connection),
            (Action::Renew(fencing_checks), None) => Event::HeartbeatCompleted(
                self.ensemble.tree.commit_transaction(session_id, fencing_checks, self.now),
            ),
            (Action::Commit(ops), None) => {
                let commit_result =
                    self.update_tree(|tree, now| tree.commit_transaction(session_id, ops, now));
                if commit_result.is_ok() {
                    self.check_commit(host_index, ops);
                }
                Event::Committed(commit_result)
            }
            (_, None) => {
                self.update_tree(DataTree::create_persistent_nodes);
                Event::Committed(Ok(()))
            }
        };
        if matches!(response_event, Event::Committed(_))
            && self.hosts[host_index].has_fault(Fault::LostCommitResponses)
        {
            self.schedule_connection_timeout(connection);
        } else if is_connection_current {
            let zxid = self.ensemble.tree.zxid;
            self.send_response(connection, ClientInput::Completed { event: response_event, zxid });
        } else {
            self.send_response(connection, ClientInput::Reset);
        }
    }

    /// Calls `update` with the tree and the current time. If `update` changes a node, notifies
    /// every client of a server in the quorum.
    pub fn update_tree<T>(&mut self, update: impl FnOnce(&mut DataTree, Micros) -> T) -> T {
        let previous_zxid = self.ensemble.tree.zxid;
        let update_result = update(&mut self.ensemble.tree, self.now);
        if self.ensemble.tree.zxid != previous_zxid {
            self.trace.last_change_at = self.now;
            for session_index in 0..self.ensemble.sessions.len() {
                if let Some(connection) = self.ensemble.sessions[session_index].connection
                    && self.ensemble.is_server_up(connection.server_index)
                {
                    self.send_response(connection, ClientInput::NodeChanged);
                }
            }
        }
        update_result
    }

    fn create_session(&mut self) -> SessionId {
        self.ensemble.last_session_id += 1;
        let session_id = SessionId(self.ensemble.last_session_id);
        self.register_session(session_id);
        session_id
    }

    fn register_session(&mut self, id: SessionId) {
        self.ensemble.sessions.push(ServerSession {
            id,
            connection: None,
            last_activity_at: self.now,
            unreported_activity: VecDeque::new(),
        });
        self.schedule_event(
            self.now + self.config.session_timeout,
            ScheduledEvent::ExpiryCheck(id),
        );
    }

    /// Expires the session `session_id` if it has timed out, and otherwise schedules the next
    /// check.
    pub fn expire_session_if_due(&mut self, session_id: SessionId) {
        let has_quorum = self.ensemble.quorum_loss_count == 0;
        let Some(session) = self.ensemble.find_session_mut(session_id) else { return };
        session.report_activity(self.now, self.config.session_timeout);
        let timeout_start = if has_quorum { session.last_activity_at } else { self.now };
        let expires_at = timeout_start + self.config.session_timeout + self.config.expiry_delay;
        if expires_at > self.now {
            return self.schedule_event(expires_at, ScheduledEvent::ExpiryCheck(session_id));
        }
        self.log_message(format_args!("ZooKeeper expired session {session_id}"));
        self.trace.record_session_expiry(session_id);
        // A partitioned follower is not notified of the expiry.
        if let Some(connection) = self.remove_session(session_id)
            && self.ensemble.is_server_up(connection.server_index)
        {
            self.send_response(connection, ClientInput::Reset);
        }
    }

    /// Removes the session `session_id` and its ephemeral nodes, and returns its connection.
    fn remove_session(&mut self, session_id: SessionId) -> Option<Connection> {
        let session_index =
            self.ensemble.sessions.iter().position(|session| session.id == session_id)?;
        let session = self.ensemble.sessions.remove(session_index);
        self.update_tree(|tree, _| tree.delete_ephemeral_nodes(session_id));
        session.connection
    }

    /// Partitions a server from the quorum, which discards its unreported client activity.
    pub fn partition_server(&mut self, server_index: usize) {
        for session in &mut self.ensemble.sessions {
            if session.connection.is_some_and(|connection| connection.server_index == server_index)
            {
                session.report_activity(self.now, self.config.session_timeout);
                session.unreported_activity.clear();
            }
        }
        self.ensemble.servers[server_index] =
            ServerState::Partitioned(self.ensemble.tree.view.clone());
    }

    /// Resets each connection that matches `predicate`.
    pub fn reset_connections(&mut self, predicate: impl Fn(Connection) -> bool) {
        for session_index in 0..self.ensemble.sessions.len() {
            let session = &mut self.ensemble.sessions[session_index];
            if let Some(connection) =
                session.connection.take_if(|connection| predicate(*connection))
            {
                self.send_response(connection, ClientInput::Reset);
            }
        }
    }

    /// Restarts the timeout of every session, as a newly elected leader of the ensemble does.
    pub fn reset_session_timeouts(&mut self) {
        for session in &mut self.ensemble.sessions {
            session.reset_timeout(self.now);
        }
    }

    /// Restarts the ensemble from `snapshot`.
    pub fn restore_snapshot(&mut self, snapshot: Snapshot) {
        self.reset_connections(|_| true);
        self.ensemble.sessions.clear();
        for session_id in snapshot.session_ids {
            self.register_session(session_id);
        }
        self.ensemble.tree = snapshot.tree;
        self.trace.last_change_at = self.now;
    }
}
