//! The metrics of the Kafka source.

use std::cell::Cell;

use ha_core::daemon::Measure;

/// How far delivery is behind the end of the topic.
#[derive(Clone, Copy, Default)]
pub struct ConsumerLag {
    /// The number of records that are not yet delivered.
    pub record_count: i64,
    /// The age of the oldest record that is read but not delivered.
    pub oldest_age_seconds: f64,
}

/// Counters since the start of the process, and gauges for the current term.
#[derive(Default)]
pub struct KafkaMetrics {
    /// The number of notifications that Admin accepted.
    pub delivered_count: Cell<u64>,
    /// The number of records that were invalid or rejected.
    pub skipped_count: Cell<u64>,
    /// The lag after the last sync.
    pub lag: Cell<ConsumerLag>,
    /// The number of entries in `Memo::missing_services`.
    pub missing_service_count: Cell<usize>,
}

impl KafkaMetrics {
    /// Sets the gauges to zero, which is their value on a standby.
    pub fn reset_gauges(&self) {
        self.lag.set(ConsumerLag::default());
        self.missing_service_count.set(0);
    }

    /// Returns the current value of each counter and gauge.
    pub fn to_measures(&self) -> Vec<Measure> {
        let lag = self.lag.get();
        vec![
            Measure::gauge(
                "kafka_lag_records",
                "Records that are not yet delivered to Admin",
                lag.record_count as f64,
            ),
            Measure::gauge(
                "kafka_oldest_pending_seconds",
                "Age of the oldest undelivered record",
                lag.oldest_age_seconds,
            ),
            Measure::gauge(
                "kafka_missing_services",
                "Services that notifications name but that do not exist in Admin",
                self.missing_service_count.get() as f64,
            ),
            Measure::counter(
                "kafka_delivered_records",
                "Notifications that Admin accepted",
                self.delivered_count.get(),
            ),
            Measure::counter(
                "kafka_skipped_records",
                "Records that were skipped as invalid or rejected",
                self.skipped_count.get(),
            ),
        ]
    }
}
