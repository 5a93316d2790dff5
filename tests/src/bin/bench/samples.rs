//! Repeated measurements of one quantity.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Unit {
    Seconds,
    Megabytes,
    Percent,
    Count,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Samples {
    pub unit: Unit,
    sorted_values: Vec<f64>,
}

impl Samples {
    pub fn new(unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted_values = Vec::from_iter(values);
        assert!(!sorted_values.is_empty(), "`values` is empty");
        sorted_values.sort_by(f64::total_cmp);
        Self { unit, sorted_values }
    }

    /// Calls `measure_once` `warm_up_count + run_count` times, and keeps the last `run_count`
    /// durations.
    pub fn measure_repeatedly(
        warm_up_count: usize,
        run_count: usize,
        mut measure_once: impl FnMut() -> Duration,
    ) -> Self {
        let durations: Vec<_> = (0..warm_up_count + run_count).map(|_| measure_once()).collect();
        durations.into_iter().skip(warm_up_count).collect()
    }

    pub fn from_duration(duration: Duration) -> Self {
        Self::from_iter([duration])
    }

    pub fn from_bytes(bytes: u64) -> Self {
        Self::new(Unit::Megabytes, [bytes as f64 / 1e6])
    }

    pub fn sample_count(&self) -> usize {
        self.sorted_values.len()
    }

    pub fn median(&self) -> Quantity {
        let get_value_at_half_index = |index: usize| self.sorted_values[index / 2];
        Quantity {
            value: f64::midpoint(
                get_value_at_half_index(self.sample_count() - 1),
                get_value_at_half_index(self.sample_count()),
            ),
            unit: self.unit,
        }
    }

    /// The nearest-rank percentile, which is the maximum if there are fewer than 100 samples.
    pub fn p99(&self) -> Quantity {
        Quantity {
            value: self.sorted_values[(self.sample_count() * 99).div_ceil(100) - 1],
            unit: self.unit,
        }
    }
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(durations: I) -> Self {
        Self::new(Unit::Seconds, durations.into_iter().map(|duration| duration.as_secs_f64()))
    }
}

/// A value that is displayed with its unit, rounded to about two significant digits.
#[derive(Clone, Copy)]
pub struct Quantity {
    pub value: f64,
    pub unit: Unit,
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.unit {
            Unit::Seconds if self.value < 1.0 => (self.value * 1e3, " ms"),
            Unit::Seconds => (self.value, " s"),
            Unit::Megabytes => (self.value, " MB"),
            Unit::Percent => (self.value, "%"),
            Unit::Count => (self.value, ""),
        };
        let decimal_count = [10.0, 1.0, 0.1].iter().filter(|&&limit| value < limit).count();
        let scale = 10f64.powi(decimal_count as i32);
        write!(f, "{}{unit}", (value * scale).round().abs() / scale)
    }
}
