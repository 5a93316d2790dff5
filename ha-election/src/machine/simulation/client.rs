//! Models the network, and the client library that keeps a session across connections.
//!
//! Messages may be reordered, which TCP would not allow. A lost message breaks its connection, and
//! the client detects the break after its connection timeout, 1/8 of the session timeout.

use std::rc::Rc;
use std::time::Duration;

use super::ensemble::SERVER_COUNT;
use super::event_loop::{ScheduledEvent, Simulation};
use super::fault::Fault;
use super::time::{MS, Micros};
use crate::machine::{Action, Event};
use crate::store::{SessionId, StoreError, WatchEvent};

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub id: u64,
    pub host_index: usize,
    pub server_index: usize,
}

pub enum ClientRequest {
    /// Resumes `session_id`, or creates a session if it is `None`. A server rejects a client whose
    /// `last_zxid` is greater than the server's.
    Connect {
        session_id: Option<SessionId>,
        last_zxid: i64,
    },
    Operation(SessionId, Rc<Action>),
    Close(SessionId),
}

/// An input of the client: a message from the server, or a local timeout.
pub enum ClientInput {
    Connected(SessionId),
    /// The result of a [`ClientRequest::Operation`], and the server's last transaction.
    Completed {
        event: Event,
        zxid: i64,
    },
    NodeChanged,
    Expired,
    Closed,
    /// The connection was refused, was reset or has timed out.
    Reset,
    /// The delay between two connection attempts has elapsed.
    ReconnectDue,
}

pub struct Client {
    pub connection: Connection,
    pub session_id: Option<SessionId>,
    state: ClientState,
    pending_request: Option<Rc<Action>>,
    pending_heartbeat: Option<Rc<Action>>,
    last_response_at: Micros,
    last_zxid: i64,
}

#[derive(Clone, Copy)]
enum ClientState {
    Connecting { failure_count: usize },
    Connected,
    Closing,
    Terminated,
}

impl Client {
    /// The session id, if the client is connected.
    fn connected_session_id(&self) -> Option<SessionId> {
        self.session_id.filter(|_| matches!(self.state, ClientState::Connected))
    }

    /// Removes the pending requests, and returns a `ConnectionLost` event for each.
    fn fail_pending_requests(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        match self.pending_request.take().as_deref() {
            Some(Action::ReadView) => events.push(Event::ViewRead(Err(StoreError::ConnectionLost))),
            Some(_) => events.push(Event::Committed(Err(StoreError::ConnectionLost))),
            None => {}
        }
        if self.pending_heartbeat.take().is_some() {
            events.push(Event::HeartbeatCompleted(Err(StoreError::ConnectionLost)));
        }
        events
    }
}

impl Simulation {
    pub fn connect_client(&mut self, host_index: usize) {
        let server_index = self.rng.usize(..SERVER_COUNT);
        let connection = self.create_connection(host_index, server_index);
        self.hosts[host_index].client = Some(Client {
            connection,
            session_id: None,
            state: ClientState::Connecting { failure_count: 0 },
            pending_request: None,
            pending_heartbeat: None,
            last_response_at: self.now,
            last_zxid: 0,
        });
        self.send_request(connection, ClientRequest::Connect { session_id: None, last_zxid: 0 });
    }

    /// Sends `action`, or queues it for the next connection if the client is disconnected.
    pub fn submit_request(&mut self, host_index: usize, action: Action) {
        let client = self.get_client_mut(host_index);
        let action = Rc::new(action);
        let pending_action = match *action {
            Action::Ping | Action::Renew(_) => &mut client.pending_heartbeat,
            _ => &mut client.pending_request,
        };
        assert!(
            pending_action.replace(action.clone()).is_none(),
            "{action:?} overlaps a pending request"
        );
        let connection = client.connection;
        if let Some(session_id) = client.connected_session_id() {
            self.send_request(connection, ClientRequest::Operation(session_id, action));
        }
    }

    /// Completes the host's pending [`Action::ReadView`], and returns the response undelivered.
    pub fn take_view_response(&mut self, host_index: usize) -> Event {
        let request = self.get_client_mut(host_index).pending_request.take();
        assert_eq!(request.as_deref(), Some(&Action::ReadView));
        Event::ViewRead(Ok(self.ensemble.tree.view.clone()))
    }

    /// Closes the session. A disconnected client sends nothing, so its session has to expire.
    pub fn close_client(&mut self, host_index: usize) {
        let client = self.get_client_mut(host_index);
        let connection = client.connection;
        let session_id = client.connected_session_id();
        client.state = ClientState::Closing;
        if let Some(session_id) = session_id {
            self.send_request(connection, ClientRequest::Close(session_id));
        }
    }

    /// Passes `response` to the client, unless the client has replaced `connection`.
    pub fn receive_response(&mut self, connection: Connection, response: ClientInput) {
        let host_index = connection.host_index;
        let host = &mut self.hosts[host_index];
        if host.has_fault(Fault::Freeze) {
            return host.receive_buffer.push((connection, response));
        }
        let Some(client) =
            host.client.as_mut().filter(|client| client.connection.id == connection.id)
        else {
            return;
        };
        match (client.state, response) {
            (ClientState::Connecting { .. }, ClientInput::Connected(session_id)) => {
                self.complete_handshake(connection, session_id);
            }
            (ClientState::Connecting { .. }, ClientInput::Expired) => {
                client.state = ClientState::Terminated;
                self.report_connection_loss(host_index, WatchEvent::Expired);
            }
            (ClientState::Connecting { .. }, ClientInput::ReconnectDue) => {
                let request = ClientRequest::Connect {
                    session_id: client.session_id,
                    last_zxid: client.last_zxid,
                };
                self.send_request(connection, request);
            }
            (ClientState::Connecting { failure_count }, ClientInput::Reset) => {
                self.reconnect_client(connection, failure_count + 1);
            }
            (ClientState::Connected, ClientInput::Reset) => {
                self.reconnect_client(connection, 0);
                self.report_connection_loss(host_index, WatchEvent::Suspended);
            }
            (ClientState::Connected, ClientInput::NodeChanged) => {
                self.deliver_event(host_index, Event::WatchEvent(WatchEvent::Changed));
            }
            (ClientState::Connected, ClientInput::Completed { event, zxid }) => {
                match event {
                    Event::HeartbeatCompleted(_) => client.pending_heartbeat = None,
                    _ => client.pending_request = None,
                }
                client.last_response_at = self.now;
                client.last_zxid = client.last_zxid.max(zxid);
                self.deliver_event(host_index, event);
            }
            (ClientState::Closing, ClientInput::Closed | ClientInput::Reset) => {
                client.state = ClientState::Terminated;
                self.deliver_event(host_index, Event::Closed);
            }
            _ => {}
        }
    }

    fn complete_handshake(&mut self, connection: Connection, session_id: SessionId) {
        let Some(client) = &mut self.hosts[connection.host_index].client else { return };
        client.state = ClientState::Connected;
        client.last_response_at = self.now;
        let session_timeout = Duration::from_micros(self.config.session_timeout);
        let event = match client.session_id.replace(session_id) {
            Some(_) => Event::WatchEvent(WatchEvent::Resumed),
            None => Event::Connected(Ok((session_id, session_timeout))),
        };
        let queued_actions = [client.pending_request.clone(), client.pending_heartbeat.clone()];
        for action in queued_actions.into_iter().flatten() {
            self.send_request(connection, ClientRequest::Operation(session_id, action));
        }
        self.deliver_event(connection.host_index, event);
    }

    /// Connects to the next server after the server of `failed_connection`. A client without a
    /// session tries each server once. A client with a session retries for 7/5 of the session
    /// timeout.
    fn reconnect_client(&mut self, failed_connection: Connection, failure_count: usize) {
        let Connection { host_index, server_index, .. } = failed_connection;
        let connection = self.create_connection(host_index, (server_index + 1) % SERVER_COUNT);
        let session_timeout = self.config.session_timeout;
        let Some(client) = &mut self.hosts[host_index].client else { return };
        client.connection = connection;
        client.state = ClientState::Connecting { failure_count };
        let retry_deadline = client.last_response_at + session_timeout * 7 / 5;
        if client.session_id.is_none() && failure_count == SERVER_COUNT {
            client.state = ClientState::Terminated;
            let error = StoreError::Rejected("no ZooKeeper server responds".into());
            self.deliver_event(host_index, Event::Connected(Err(error)));
        } else if client.session_id.is_some() && self.now > retry_deadline {
            self.schedule_event(
                self.now,
                ScheduledEvent::Response(connection, ClientInput::Expired),
            );
        } else {
            let delay = if failure_count < SERVER_COUNT { 0 } else { session_timeout / 16 };
            let reconnect_event = ScheduledEvent::Response(connection, ClientInput::ReconnectDue);
            self.schedule_event(self.now + delay, reconnect_event);
        }
    }

    /// Delivers `watch_event`, and then fails each pending request unless the session was closed.
    fn report_connection_loss(&mut self, host_index: usize, watch_event: WatchEvent) {
        let client = self.get_client_mut(host_index);
        let session_id = client.session_id;
        let failure_events = client.fail_pending_requests();
        self.deliver_event(host_index, Event::WatchEvent(watch_event));
        for failure_event in failure_events {
            if let Some(client) = &self.hosts[host_index].client
                && client.session_id == session_id
                && !matches!(client.state, ClientState::Closing)
            {
                self.deliver_event(host_index, failure_event);
            }
        }
    }

    fn get_client_mut(&mut self, host_index: usize) -> &mut Client {
        self.hosts[host_index].client.as_mut().expect("the host has a client")
    }

    fn create_connection(&mut self, host_index: usize, server_index: usize) -> Connection {
        self.last_connection_id += 1;
        Connection { id: self.last_connection_id, host_index, server_index }
    }

    fn send_request(&mut self, connection: Connection, request: ClientRequest) {
        let message = ScheduledEvent::Request(connection, request);
        self.transmit_message(connection, Fault::LostRequests, message);
    }

    pub fn send_response(&mut self, connection: Connection, response: ClientInput) {
        let message = ScheduledEvent::Response(connection, response);
        self.transmit_message(connection, Fault::LostResponses, message);
    }

    /// Schedules `message` after a random latency, unless `loss_fault` or a partition drops it.
    fn transmit_message(
        &mut self,
        connection: Connection,
        loss_fault: Fault,
        message: ScheduledEvent,
    ) {
        let mut max_latency = 2 * MS;
        for &fault in &self.hosts[connection.host_index].faults {
            if let Fault::Latency(latency) = fault {
                max_latency += latency;
            } else if fault == loss_fault || fault == Fault::Partition {
                return self.schedule_connection_timeout(connection);
            }
        }
        let arrives_at = self.now + self.rng.u64(MS / 10..max_latency);
        self.schedule_event(arrives_at, message);
    }

    /// Schedules the timeout with which the client detects a lost message.
    pub fn schedule_connection_timeout(&mut self, connection: Connection) {
        let timeout_at = self.now + self.config.session_timeout / 8;
        self.schedule_event(timeout_at, ScheduledEvent::Response(connection, ClientInput::Reset));
    }
}
