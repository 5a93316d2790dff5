//! The state machine's entry point, which applies an event and then runs the rules.
//!
//! Each `handle_*` method applies one kind of event. Each `drive_*` method derives actions from the
//! resulting state. A rule that waits for a deadline calls `schedule_wakeup` with it.

mod candidate;
mod leader;
mod member;
mod rank;
mod session;

#[cfg(test)]
pub(super) use self::leader::MAX_WORK_BACKOFF;
use super::protocol::{Action, Event, Exit};
use super::state_machine::StateMachine;
use crate::clock::{BootInstant, ClockReading};
use crate::store::Cause;

impl StateMachine {
    /// Handles `event`, which occurred at `now`, and returns the actions to execute in order.
    pub fn handle_event(&mut self, event: Event, now: ClockReading) -> Vec<Action> {
        self.now = now;
        self.wake_at = BootInstant::NEVER;
        // The deadline is enforced before `event` is applied, so that a late renewal response
        // cannot extend a lost lease.
        self.enforce_renewal_deadline();
        self.apply_event(event);
        self.drive_leader();
        self.drive_connection();
        std::mem::take(&mut self.actions)
    }

    fn apply_event(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Stop => self.begin_shutdown(Exit::Stopped),
            Event::GuardDied => {
                self.step_down(Cause::Crashed, "its guard process has died");
                self.begin_shutdown(Exit::Stopped);
            }
            Event::InstanceHealth(health) => self.health = *health,
            Event::WorkStarted => self.handle_work_started(),
            Event::WorkEnded { result, has_unanswered_write } => {
                self.handle_work_ended(result, has_unanswered_write);
            }
            Event::Connected(result) => self.handle_connect_response(result),
            Event::WatchEvent(watch_event) => self.handle_watch_event(watch_event),
            Event::ViewRead(result) => self.handle_read_response(result),
            Event::Committed(result) => self.handle_commit_response(result),
            Event::HeartbeatCompleted(result) => self.handle_heartbeat_response(result),
            Event::Closed => self.handle_close_response(),
        }
    }
}
