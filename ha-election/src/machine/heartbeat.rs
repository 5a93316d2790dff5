//! Schedules a session's heartbeats, and computes the lease expiry from the acknowledged
//! heartbeats.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::BootInstant;

/// The number of acknowledged heartbeats to retain. It exceeds the number that are sent within
/// [`SessionTiming::max_report_delay`] at the doubled rate.
const MAX_TRACKED_HEARTBEATS: usize = 8;

/// The maximum drift between any two clocks, including ZooKeeper's, during `duration`.
pub(super) fn compute_max_clock_drift(duration: Duration) -> Duration {
    duration / 30
}

/// The durations that are derived from the session timeout.
#[derive(Clone, Copy, Debug)]
pub(super) struct SessionTiming {
    /// The session timeout that the server negotiated.
    pub session_timeout: Duration,
}

impl SessionTiming {
    pub fn heartbeat_interval(self) -> Duration {
        self.session_timeout / 10
    }

    /// The maximum time from sending a renewal to the expiry of the renewed lease.
    pub fn lease_duration(self) -> Duration {
        self.session_timeout * 2 / 3
    }

    /// The maximum time that the work gets to stop when the lease cannot be renewed.
    pub fn max_grace_period(self) -> Duration {
        self.session_timeout / 5
    }

    /// The maximum delay, on the local clock, until a follower reports a client's activity to the
    /// ensemble's leader. A follower reports every half tick, and a tick is at most half of
    /// `session_timeout`.
    fn max_report_delay(self) -> Duration {
        (self.session_timeout + compute_max_clock_drift(self.session_timeout)) / 4
    }

    /// The minimum time, on the local clock, from a session's last reported activity to its expiry.
    fn min_session_lifetime(self) -> Duration {
        self.session_timeout - compute_max_clock_drift(self.session_timeout)
    }
}

/// The heartbeats of one session.
///
/// Only the ensemble's leader expires sessions, and it does not count a write that a follower
/// forwards as activity. A successful write therefore confirms only *earlier* heartbeats: those
/// that the follower has had time to report. Regular heartbeats always yield a full lease. After
/// a gap, for example in a frozen process, the lease is shorter until newer heartbeats have been
/// reported.
#[derive(Debug)]
pub(super) struct HeartbeatTracker {
    timing: SessionTiming,
    /// When the connection attempt began. The ensemble's leader created the session no earlier.
    connect_started_at: BootInstant,
    /// The latest acknowledged heartbeats, oldest first.
    acknowledged_heartbeats: VecDeque<Heartbeat>,
    /// The send time of the heartbeat in flight.
    in_flight_since: Option<BootInstant>,
    next_send_at: BootInstant,
}

#[derive(Debug)]
struct Heartbeat {
    sent_at: BootInstant,
    acknowledged_at: BootInstant,
}

impl HeartbeatTracker {
    pub fn new(timing: SessionTiming, connect_started_at: BootInstant) -> Self {
        Self {
            timing,
            connect_started_at,
            acknowledged_heartbeats: VecDeque::new(),
            in_flight_since: None,
            next_send_at: connect_started_at + timing.heartbeat_interval(),
        }
    }

    /// When the next heartbeat is due: [`BootInstant::NEVER`] while one is in flight.
    pub fn due_at(&self) -> BootInstant {
        if self.in_flight_since.is_some() { BootInstant::NEVER } else { self.next_send_at }
    }

    /// Records a heartbeat sent at `now`. The rate is doubled while the session is unconfirmed.
    pub fn record_send(&mut self, now: BootInstant) {
        let interval = self.timing.heartbeat_interval();
        let delay = if self.is_session_confirmed(now) { interval } else { interval / 2 };
        self.in_flight_since = Some(now);
        self.next_send_at = now + delay;
    }

    /// Makes the next heartbeat due immediately.
    pub fn reset_timer(&mut self) {
        self.next_send_at = BootInstant::default();
    }

    /// Completes the heartbeat in flight and returns its send time. `None` if none is in flight.
    pub fn record_response(&mut self, now: BootInstant, is_success: bool) -> Option<BootInstant> {
        let sent_at = self.in_flight_since.take()?;
        if is_success {
            if self.acknowledged_heartbeats.len() == MAX_TRACKED_HEARTBEATS {
                self.acknowledged_heartbeats.pop_front();
            }
            self.acknowledged_heartbeats.push_back(Heartbeat { sent_at, acknowledged_at: now });
        }
        Some(sent_at)
    }

    /// The lease expiry that a successful write yields if it was sent at `write_sent_at`.
    pub fn compute_lease_expiry(&self, write_sent_at: BootInstant) -> BootInstant {
        let last_reported_heartbeat = self.acknowledged_heartbeats.iter().rfind(|heartbeat| {
            heartbeat.acknowledged_at + self.timing.max_report_delay() <= write_sent_at
        });
        let last_activity_at =
            last_reported_heartbeat.map_or(self.connect_started_at, |heartbeat| heartbeat.sent_at);
        let earliest_session_expiry = last_activity_at + self.timing.min_session_lifetime();
        (write_sent_at + self.timing.lease_duration()).min(earliest_session_expiry)
    }

    /// Whether a write sent at `now` would yield a full lease, to within one heartbeat interval.
    pub fn is_session_confirmed(&self, now: BootInstant) -> bool {
        self.compute_lease_expiry(now) + self.timing.heartbeat_interval()
            >= now + self.timing.lease_duration()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_millis(millis: u64) -> BootInstant {
        BootInstant(Duration::from_millis(millis))
    }

    /// Sends each heartbeat of a 20 s session on time until `end_time`, with a round trip of 1 ms.
    fn send_heartbeats_until(end_time: BootInstant) -> HeartbeatTracker {
        let timing = SessionTiming { session_timeout: Duration::from_secs(20) };
        let mut tracker = HeartbeatTracker::new(timing, from_millis(0));
        while tracker.due_at() <= end_time {
            let sent_at = tracker.due_at();
            tracker.record_send(sent_at);
            tracker.record_response(sent_at + Duration::from_millis(1), true);
        }
        tracker
    }

    #[test]
    fn regular_heartbeats_yield_a_lease_of_two_thirds_of_the_session_timeout() {
        let tracker = send_heartbeats_until(from_millis(60_000));
        let expires_at = tracker.compute_lease_expiry(from_millis(62_000));
        assert_eq!((expires_at - from_millis(62_000)).as_millis(), 13_333);
    }

    #[test]
    fn after_a_heartbeat_gap_the_lease_expires_before_the_session() {
        let tracker = send_heartbeats_until(from_millis(60_000));
        let expires_at = tracker.compute_lease_expiry(from_millis(69_000));
        assert_eq!((expires_at - from_millis(60_000)).as_millis(), 19_333);
        assert!(!tracker.is_session_confirmed(from_millis(69_000)));
    }
}
