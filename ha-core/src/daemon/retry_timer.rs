//! Scheduling the next attempt of recurring work, with exponential backoff after failures.

use std::time::Duration;

use ha_election::clock::BootInstant;
use ha_election::compute_backoff;

/// Tokio's timers stop while the host is suspended, and the wall clock can be adjusted, so a long
/// sleep is split into steps of at most this duration.
const MAX_SLEEP_STEP: Duration = Duration::from_secs(30);

/// The due time of the next attempt, and the number of consecutive failures.
///
/// The default has no attempt scheduled.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetryTimer {
    due_at: Option<BootInstant>,
    failure_count: u32,
}

impl RetryTimer {
    /// Schedules a retry after `initial_delay`, doubled for each earlier consecutive failure, and
    /// at most `max_delay`.
    pub fn record_failure(&mut self, initial_delay: Duration, max_delay: Duration) {
        self.schedule_after(compute_backoff(initial_delay, self.failure_count, max_delay));
        self.failure_count = self.failure_count.saturating_add(1);
    }

    /// Resets the backoff, and schedules the next attempt after `next_delay`. If `next_delay` is
    /// `None`, no attempt is scheduled.
    pub fn record_success(&mut self, next_delay: Option<Duration>) {
        *self =
            Self { due_at: next_delay.map(|delay| BootInstant::now() + delay), failure_count: 0 };
    }

    /// Schedules the next attempt after `delay`. The failure count is unchanged.
    pub fn schedule_after(&mut self, delay: Duration) {
        self.due_at = Some(BootInstant::now() + delay);
    }

    /// The number of consecutive failures.
    pub fn failure_count(&self) -> u32 {
        self.failure_count
    }

    /// The time until the next attempt: zero once it is due, and `None` if none is scheduled.
    pub fn remaining(&self) -> Option<Duration> {
        self.due_at.map(BootInstant::remaining)
    }

    /// Whether an attempt is scheduled and its due time has passed.
    pub fn is_due(&self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }

    /// Completes when [`is_due`](Self::is_due) is true. The future is cancel-safe.
    pub async fn wait_until_due(&self) {
        match self.due_at {
            Some(due_at) => sleep_in_steps(|| due_at.remaining()).await,
            None => std::future::pending().await,
        }
    }

    /// The due time of the next attempt, if one is scheduled.
    pub(super) fn due_at(&self) -> Option<BootInstant> {
        self.due_at
    }
}

/// Sleeps until `get_remaining` returns zero, calling it at least every [`MAX_SLEEP_STEP`].
pub(super) async fn sleep_in_steps(get_remaining: impl Fn() -> Duration) {
    loop {
        let remaining_time = get_remaining();
        if remaining_time.is_zero() {
            return;
        }
        tokio::time::sleep(remaining_time.min(MAX_SLEEP_STEP)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn get_remaining_hours(timer: &RetryTimer) -> Option<u64> {
        timer.remaining().map(|remaining_time| remaining_time.as_secs().div_ceil(3600))
    }

    #[test]
    fn the_delay_doubles_up_to_the_maximum_and_a_success_resets_it() {
        let mut timer = RetryTimer::default();
        for expected_hours in [1, 2, 4, 5, 5] {
            timer.record_failure(HOUR, HOUR * 5);
            assert_eq!(get_remaining_hours(&timer), Some(expected_hours));
        }
        timer.record_success(None);
        assert_eq!((timer.failure_count(), timer.remaining(), timer.is_due()), (0, None, false));
        timer.record_failure(HOUR, HOUR * 5);
        assert_eq!(get_remaining_hours(&timer), Some(1));
    }

    #[tokio::test]
    async fn rescheduling_preserves_the_failure_count() {
        let mut timer = RetryTimer::default();
        timer.record_failure(HOUR, HOUR);
        timer.schedule_after(Duration::from_millis(1));
        timer.wait_until_due().await;
        assert_eq!((timer.is_due(), timer.failure_count()), (true, 1));
    }
}
