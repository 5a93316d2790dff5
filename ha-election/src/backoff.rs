//! Exponential backoff.

use std::time::Duration;

/// The delay before the next attempt: `initial_delay`, doubled `failure_count` times, and capped at
/// `max_delay`.
pub fn compute_backoff(
    initial_delay: Duration,
    failure_count: u32,
    max_delay: Duration,
) -> Duration {
    initial_delay.saturating_mul(2u32.saturating_pow(failure_count)).min(max_delay)
}
