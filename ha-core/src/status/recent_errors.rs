//! This process's recent errors, for the console. A member znode stores an error only until the
//! next successful cycle.

use std::sync::{Mutex, MutexGuard};

use ha_election::ElectionEvent;
use ha_election::store::{Cause, State};
use jiff::Timestamp;

use crate::cycle_report::CycleReport;

const MAX_RECENT_ERRORS: usize = 10;

/// All occurrences of one error message.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RecentError {
    pub message: String,
    pub last_occurred_at: Timestamp,
    pub count: u64,
}

/// The last [`MAX_RECENT_ERRORS`] distinct errors, newest first.
#[derive(Default)]
pub(super) struct RecentErrors(Mutex<Vec<RecentError>>);

impl RecentErrors {
    /// Records `event` if it reports a failed cycle or an unplanned end of a term.
    pub fn record_event(&self, event: &ElectionEvent, now: Timestamp) {
        let message = match event {
            ElectionEvent::StateChanged {
                state: State::BecomingPassive, cause, reason, ..
            } => cause.is_some_and(is_unplanned).then_some(reason),
            _ => CycleReport::from_event(event).and_then(|report| report.error.as_ref()),
        };
        let Some(message) = message.cloned() else { return };
        let mut errors = self.lock_errors();
        let previous_error = errors.extract_if(.., |error| error.message == message).next();
        let count = previous_error.map_or(1, |error| error.count + 1);
        errors.insert(0, RecentError { message, last_occurred_at: now, count });
        errors.truncate(MAX_RECENT_ERRORS);
    }

    pub fn to_vec(&self) -> Vec<RecentError> {
        self.lock_errors().clone()
    }

    fn lock_errors(&self) -> MutexGuard<'_, Vec<RecentError>> {
        self.0.lock().expect("the mutex is not poisoned")
    }
}

/// Whether `cause` is a fault, as opposed to an operator's request or the completion of the work.
pub(super) fn is_unplanned(cause: Cause) -> bool {
    !matches!(cause, Cause::Stopped | Cause::Finished | Cause::Switchover | Cause::Paused)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the message and count of each error that `events` produce.
    fn record_events(events: impl IntoIterator<Item = ElectionEvent>) -> Vec<(String, u64)> {
        let recent_errors = RecentErrors::default();
        for event in events {
            recent_errors.record_event(&event, Timestamp::UNIX_EPOCH);
        }
        recent_errors.to_vec().into_iter().map(|error| (error.message, error.count)).collect()
    }

    fn build_failure_event(error: impl ToString) -> ElectionEvent {
        CycleReport { error: Some(error.to_string()), ..Default::default() }.into_event()
    }

    #[test]
    fn repeated_error_moves_to_the_front_and_evicts_nothing() {
        let errors = record_events(["a", "b", "a", "a"].map(build_failure_event));
        assert_eq!(errors, [("a".into(), 3), ("b".into(), 1)]);
    }

    #[test]
    fn oldest_errors_are_evicted() {
        let errors = record_events((0..100).map(build_failure_event));
        assert_eq!((errors.len(), errors[0].0.as_str()), (MAX_RECENT_ERRORS, "99"));
    }

    #[test]
    fn only_an_unplanned_step_down_is_recorded() {
        let build_step_down_event = |cause: Cause| ElectionEvent::StateChanged {
            state: State::BecomingPassive,
            cause: Some(cause),
            token: 1,
            reason: cause.to_string(),
        };
        let errors = record_events([Cause::LeaseLost, Cause::Paused].map(build_step_down_event));
        assert_eq!(errors, [("lease_lost".into(), 1)]);
    }
}
