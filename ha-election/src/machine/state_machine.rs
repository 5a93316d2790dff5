//! The state of one instance, its accessors, and the primitives that all rules use.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::connection::ConnectionState;
use super::leader_state::LeaderState;
use super::protocol::{
    Action, Exit, InstanceHealth, LeaseDeadlines, MachineConfig, RetiredSession,
};
use super::reason::Reason;
use super::takeover_safety::TakeoverSafety;
use crate::clock::{BootInstant, ClockReading};
use crate::store::{Cause, SessionId, State, TermEnd, TransactionOp, View};

/// One instance's state in the election. [`Self::handle_event`] is its only input.
pub(crate) struct StateMachine {
    pub(super) config: MachineConfig,
    pub(super) health: InstanceHealth,
    pub(super) connection: ConnectionState,
    /// The current term's state, from a successful claim until
    /// [`Event::WorkEnded`](super::Event::WorkEnded).
    pub(super) leader: Option<LeaderState>,
    /// This host's sessions whose work has terminated and whose nodes may still exist.
    pub(super) retired_sessions: Vec<RetiredSession>,
    pub(super) takeover_safety: TakeoverSafety,
    /// The number of consecutive terms that ended because the work failed.
    pub(super) work_failure_count: u32,
    /// The backoff after the last work failure. It may have elapsed.
    pub(super) work_backoff: Option<WorkBackoff>,
    /// The result to exit with, or `None` until shutdown begins.
    pub(super) exit: Option<Exit>,

    pub(super) state: State,
    pub(super) state_since: ClockReading,
    reason: Reason,

    /// The time of the event being handled.
    pub(super) now: ClockReading,
    /// The earliest wake-up scheduled while handling the current event.
    pub(super) wake_at: BootInstant,
    /// The actions produced while handling the current event.
    pub(super) actions: Vec<Action>,
}

/// The period after a work failure during which the instance is ineligible.
pub(super) struct WorkBackoff {
    pub expires_at: BootInstant,
    pub error: String,
}

impl StateMachine {
    /// Creates a passive instance, which releases `retired_sessions` before it joins the election.
    pub fn new(
        config: MachineConfig,
        health: InstanceHealth,
        retired_sessions: Vec<RetiredSession>,
        now: ClockReading,
    ) -> Self {
        let connection = if config.is_standalone {
            ConnectionState::Standalone
        } else {
            ConnectionState::Disconnected { retry_at: BootInstant::default(), failure_count: 0 }
        };
        Self {
            config,
            health,
            connection,
            leader: None,
            retired_sessions,
            takeover_safety: TakeoverSafety::default(),
            work_failure_count: 0,
            work_backoff: None,
            exit: None,
            state: State::Passive,
            state_since: now,
            reason: Reason::Connecting,
            now,
            wake_at: now.boot,
            actions: Vec::new(),
        }
    }

    /// When to send [`Event::Tick`](super::Event::Tick) unless another event occurs first.
    pub fn wake_at(&self) -> BootInstant {
        self.wake_at
    }

    /// The current state, and the wall-clock time at which it was entered.
    pub fn state(&self) -> (State, Timestamp) {
        (self.state, self.state_since.wall)
    }

    /// The explanation of the current state.
    pub fn reason(&self) -> &Reason {
        &self.reason
    }

    /// The deadlines of the work. `None` if no work is running.
    pub fn lease_deadlines(&self) -> Option<LeaseDeadlines> {
        self.leader.as_ref().map(LeaderState::lease_deadlines)
    }

    /// The checks that make a transaction succeed only while this instance is the leader.
    pub fn fencing_checks(&self) -> Option<Vec<TransactionOp>> {
        self.leader.as_ref()?.fencing_checks()
    }

    /// The latest view, while the connection on which it was read is open.
    pub fn view(&self) -> Option<&Arc<View>> {
        let session = self.connection.session()?;
        session.view.as_ref().filter(|_| !session.is_suspended() && session.is_connection_confirmed)
    }

    /// The id of the current session.
    pub fn session_id(&self) -> Option<SessionId> {
        self.connection.session().map(|session| session.id)
    }

    /// The ids of the current session and all retired sessions, sorted. Each may still own nodes.
    pub fn session_ids(&self) -> Vec<SessionId> {
        let retired_ids =
            self.retired_sessions.iter().map(|retired_session| retired_session.session);
        let mut session_ids: Vec<_> = retired_ids.chain(self.session_id()).collect();
        session_ids.sort();
        session_ids.dedup();
        session_ids
    }

    /// Whether the instance is a healthy leader, or is eligible to become the leader.
    pub fn is_ready(&self) -> bool {
        if self.exit.is_some() || self.is_session_retired() {
            return false;
        }
        if self.leader.is_some() {
            return self.health.unready_reason.is_none();
        }
        match self.reason {
            Reason::Connecting | Reason::ZooKeeperUnavailable(_) | Reason::Ineligible(_) => false,
            _ => self.view().is_some(),
        }
    }

    /// Requests an [`Event::Tick`](super::Event::Tick) no later than `deadline`, which must be in
    /// the future. Every event clears the request, so a waiting rule repeats it on every event.
    pub(super) fn schedule_wakeup(&mut self, deadline: BootInstant) {
        self.wake_at = self.wake_at.min(deadline);
    }

    pub(super) fn set_state(&mut self, state: State, cause: Option<Cause>) {
        self.state = state;
        self.state_since = self.now;
        self.actions.push(Action::StateChanged(state, cause));
    }

    /// Stores `reason`, and logs it if it differs from the previous reason.
    pub(super) fn set_reason(&mut self, reason: Reason) {
        if self.reason != reason {
            self.reason = reason.clone();
            self.actions.push(Action::LogReason(reason));
        }
    }

    /// Begins shutdown with the result `exit`. If shutdown has already begun, keeps the earlier
    /// result.
    pub(super) fn begin_shutdown(&mut self, exit: Exit) {
        self.exit.get_or_insert(exit);
    }

    /// Retires the current session, under which no work has run.
    pub(super) fn retire_unused_session(&mut self, cause: Cause) {
        self.retire_session(TermEnd { cause, at: None, drained: false });
    }

    /// Marks the current session for release and closing, which `config.drain_period` delays if
    /// `term_end.drained` is set.
    pub(super) fn retire_session(&mut self, term_end: TermEnd) {
        let Some(session_id) = self.session_id() else { return };
        let drain_delay = if term_end.drained { self.config.drain_period } else { Duration::ZERO };
        let release_at = self.now.boot + drain_delay;
        self.retired_sessions.push(RetiredSession { session: session_id, term_end, release_at });
    }

    /// The current session's entry in `retired_sessions`.
    pub(super) fn find_retired_current_session(&self) -> Option<RetiredSession> {
        let session_id = self.session_id()?;
        self.retired_sessions
            .iter()
            .find(|retired_session| retired_session.session == session_id)
            .copied()
    }

    pub(super) fn is_session_retired(&self) -> bool {
        self.find_retired_current_session().is_some()
    }

    /// The work backoff, unless it has elapsed.
    pub(super) fn active_backoff(&self) -> Option<&WorkBackoff> {
        self.work_backoff.as_ref().filter(|backoff| self.now.boot < backoff.expires_at)
    }
}
