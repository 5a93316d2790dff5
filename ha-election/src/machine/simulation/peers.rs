//! Models Java peers and the guard, using the state machine's events and actions.

use std::time::Duration;

use crate::clock::BootInstant;
use crate::machine::{Action, Event, Exit, RetiredSession};
use crate::store::{NodePath, SessionId, TransactionOp, View, WatchEvent};

const JAVA_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_GUARD_FAILURES: u32 = 10;

/// One of Ranger's Java daemons: it acquires Curator's leader latch, and then creates the info
/// node.
#[derive(Default)]
pub struct JavaPeer {
    pub is_active: bool,
    pub wake_at: BootInstant,
    id: String,
    session_id: Option<SessionId>,
    is_connecting: bool,
    is_suspended: bool,
    has_pending_request: bool,
    has_pending_ping: bool,
    is_read_required: bool,
    /// Whether the peer replaces its latch node after the next read. It keeps the info node if it
    /// owns that node.
    is_requeue_required: bool,
}

impl JavaPeer {
    pub fn new(id: String) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn handle_event(&mut self, event: Event, now: BootInstant) -> Vec<Action> {
        let mut actions = Vec::new();
        match event {
            // Ranger's daemons exit without closing their session.
            Event::Stop => return vec![Action::Exit(Exit::Stopped)],
            Event::Tick => {
                self.wake_at = now + JAVA_HEARTBEAT_INTERVAL;
                self.is_read_required |= self.is_requeue_required;
                if self.session_id.is_none() && !self.is_connecting {
                    self.is_connecting = true;
                    actions.push(Action::Connect);
                } else if self.is_connected() && !self.has_pending_ping {
                    self.has_pending_ping = true;
                    actions.push(Action::Ping);
                }
            }
            Event::Connected(result) => {
                self.session_id = result.ok().map(|(session_id, _)| session_id);
                self.is_connecting = false;
                self.is_read_required = true;
            }
            Event::WatchEvent(WatchEvent::Changed) => self.is_read_required = true,
            Event::WatchEvent(WatchEvent::Suspended) => {
                self.is_suspended = true;
                self.is_active = false;
            }
            Event::WatchEvent(WatchEvent::Resumed) => {
                self.is_suspended = false;
                self.is_read_required = true;
                self.is_requeue_required = true;
            }
            Event::WatchEvent(WatchEvent::Expired) => {
                *self = Self::new(self.id.clone());
                return vec![Action::Close];
            }
            Event::HeartbeatCompleted(_) => self.has_pending_ping = false,
            Event::ViewRead(Ok(view)) => {
                let ops = self.handle_view(&view);
                self.has_pending_request = !ops.is_empty();
                if self.has_pending_request {
                    actions.push(Action::Commit(ops));
                }
            }
            Event::ViewRead(Err(_)) => {
                self.has_pending_request = false;
                self.is_requeue_required = true;
            }
            Event::Committed(_) => {
                self.has_pending_request = false;
                self.is_read_required = true;
            }
            _ => {}
        }
        if self.is_connected() && self.is_read_required && !self.has_pending_request {
            self.has_pending_request = true;
            self.is_read_required = false;
            actions.push(Action::ReadView);
        }
        actions
    }

    fn is_connected(&self) -> bool {
        self.session_id.is_some() && !self.is_suspended
    }

    /// Updates `is_active`, and returns the operations to commit.
    fn handle_view(&mut self, view: &View) -> Vec<TransactionOp> {
        let session_id = self.session_id.expect("a view is read only in a session");
        let latches: Vec<_> = view.queue.iter().filter(|node| node.owner == session_id).collect();
        self.is_active = false;
        if self.is_requeue_required || latches.len() != 1 {
            self.is_requeue_required = false;
            let deletions = latches
                .iter()
                .map(|node| TransactionOp::Delete(NodePath::Latch(node.name.clone())));
            return deletions.chain([TransactionOp::CreateLatch { id: self.id.clone() }]).collect();
        }
        if view.queue[0].owner == session_id {
            match &view.info {
                None => return vec![TransactionOp::CreateInfo { url: self.id.clone() }],
                Some(info) if info.owner == session_id => self.is_active = true,
                Some(_) => self.is_requeue_required = true,
            }
        }
        Vec::new()
    }
}

/// The guard of a terminated worker. It exits once the release of `retired_sessions` has succeeded
/// or failed.
pub struct Guard {
    pub wake_at: BootInstant,
    retired_sessions: Vec<RetiredSession>,
    failure_count: u32,
}

impl Guard {
    pub fn new(retired_sessions: Vec<RetiredSession>) -> Self {
        let wake_at = retired_sessions
            .iter()
            .map(|retired_session| retired_session.release_at)
            .max()
            .unwrap_or_default();
        Self { wake_at, retired_sessions, failure_count: 0 }
    }

    pub fn handle_event(&mut self, event: Event) -> Vec<Action> {
        let failure_exit = Action::Exit(Exit::ZooKeeperUnavailable(String::new()));
        let action = match event {
            Event::Tick => {
                self.wake_at = BootInstant::NEVER;
                Action::Connect
            }
            Event::Connected(Err(_)) | Event::WatchEvent(WatchEvent::Expired) => failure_exit,
            Event::ViewRead(Err(_)) | Event::Committed(Err(_)) => {
                self.failure_count += 1;
                if self.failure_count < MAX_GUARD_FAILURES {
                    Action::ReadView
                } else {
                    failure_exit
                }
            }
            Event::Connected(Ok(_)) | Event::Committed(Ok(())) => Action::ReadView,
            Event::ViewRead(Ok(view)) => {
                let release_ops = self
                    .retired_sessions
                    .iter()
                    .map(|retired_session| {
                        view.build_release_ops(retired_session.session, retired_session.term_end)
                    })
                    .find(|ops| !ops.is_empty());
                match release_ops {
                    Some(ops) => Action::Commit(ops),
                    None => return vec![Action::Close, Action::Exit(Exit::Finished)],
                }
            }
            _ => return Vec::new(),
        };
        vec![action]
    }
}
