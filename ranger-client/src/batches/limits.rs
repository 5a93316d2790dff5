//! Adapts the batch size and the request concurrency to Admin's response time.

use std::time::Duration;

/// The response time above which the limits decrease, because a handover waits only a limited time
/// for writes in flight.
const SLOW_RESPONSE_TIME: Duration = Duration::from_secs(2);
/// The response time below which the batch size can double without exceeding `SLOW_RESPONSE_TIME`.
const FAST_RESPONSE_TIME: Duration = Duration::from_millis(800);

/// The current batch size and concurrency, and the bounds within which they adapt.
#[derive(Debug)]
pub struct BatchLimits {
    /// The maximum number of items in the next request.
    pub batch_size: usize,
    /// The maximum number of requests in flight.
    pub concurrency: usize,
    max_batch_size: usize,
    min_concurrency: usize,
    max_concurrency: usize,
}

impl BatchLimits {
    /// Adaptive limits that start at a quarter of `max_batch_size`, and at `max_concurrency`.
    pub fn new(max_batch_size: usize, max_concurrency: usize) -> Self {
        Self {
            batch_size: max_batch_size.div_ceil(4),
            concurrency: max_concurrency,
            max_batch_size,
            min_concurrency: 1,
            max_concurrency,
        }
    }

    /// Fixed limits: one item per request, and `concurrency` requests in flight.
    pub fn new_unbatched(concurrency: usize) -> Self {
        Self { min_concurrency: concurrency, ..Self::new(1, concurrency) }
    }

    /// Adjusts the limits after a request with `item_count` items succeeded in `response_time`.
    pub fn record_response_time(&mut self, item_count: usize, response_time: Duration) {
        if response_time > SLOW_RESPONSE_TIME {
            // Each request has a fixed overhead, so smaller batches would only add requests.
            let min_batch_size = self.max_batch_size.div_ceil(10).min(self.batch_size);
            self.batch_size = (item_count / 2).clamp(min_batch_size, self.batch_size);
            self.concurrency = (self.concurrency - 1).max(self.min_concurrency);
        } else if response_time < FAST_RESPONSE_TIME {
            self.batch_size = (item_count * 2).clamp(self.batch_size, self.max_batch_size);
            self.concurrency = (self.concurrency + 1).min(self.max_concurrency);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records ten responses with `response_time`, and returns the resulting batch size and
    /// concurrency.
    fn record_ten_responses(limits: &mut BatchLimits, response_time: Duration) -> (usize, usize) {
        for _ in 0..10 {
            limits.record_response_time(limits.batch_size, response_time);
        }
        (limits.batch_size, limits.concurrency)
    }

    #[test]
    fn limits_decrease_after_slow_responses_and_increase_after_fast_ones() {
        let mut limits = BatchLimits::new(250, 4);
        assert_eq!(record_ten_responses(&mut limits, FAST_RESPONSE_TIME), (63, 4));
        assert_eq!(record_ten_responses(&mut limits, SLOW_RESPONSE_TIME * 2), (25, 1));
        assert_eq!(record_ten_responses(&mut limits, FAST_RESPONSE_TIME / 2), (250, 4));
    }

    #[test]
    fn batch_size_and_concurrency_are_at_least_one() {
        let mut limits = BatchLimits::new(1, 1);
        assert_eq!(record_ten_responses(&mut limits, SLOW_RESPONSE_TIME * 2), (1, 1));
    }

    #[test]
    fn unbatched_limits_do_not_depend_on_the_response_time() {
        let mut limits = BatchLimits::new_unbatched(4);
        assert_eq!(record_ten_responses(&mut limits, SLOW_RESPONSE_TIME * 2), (1, 4));
        assert_eq!(record_ten_responses(&mut limits, FAST_RESPONSE_TIME / 2), (1, 4));
    }
}
