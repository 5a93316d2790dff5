//! Metric samples that a job exports on `/status` and `/metrics`.

/// One sample of a job's counter or gauge.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Measure {
    /// The metric name in `snake_case`, with its unit and without the `_total` suffix.
    pub name: &'static str,
    /// The Prometheus `HELP` text.
    pub help: &'static str,
    /// The metric type.
    pub kind: MeasureKind,
    /// The current value.
    pub value: f64,
}

/// The Prometheus metric type of a [`Measure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeasureKind {
    /// Increases monotonically until the process exits.
    Counter,
    /// Can increase and decrease.
    Gauge,
}

impl Measure {
    /// A counter whose `value` is the total since the process started.
    pub fn counter(name: &'static str, help: &'static str, value: u64) -> Self {
        Self { name, help, kind: MeasureKind::Counter, value: value as f64 }
    }

    /// A gauge with the current `value`.
    pub fn gauge(name: &'static str, help: &'static str, value: f64) -> Self {
        Self { name, help, kind: MeasureKind::Gauge, value }
    }
}
