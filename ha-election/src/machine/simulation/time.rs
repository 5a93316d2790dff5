//! Simulated time, and host clocks with drift and skew.

use std::time::Duration;

use crate::clock::{BootInstant, ClockReading, from_unix_ms};

/// An instant or a duration in microseconds of simulated time, which is also ZooKeeper's clock.
pub type Micros = u64;

pub const MS: Micros = 1_000;
pub const SECOND: Micros = 1_000 * MS;
pub const NEVER: Micros = 1 << 50;

/// The reading of every boot clock at time 0.
const INITIAL_UPTIME: Micros = 3_600 * SECOND;
/// The reading of a wall clock without skew at time 0.
const INITIAL_UNIX_MS: i64 = 1_800_000_000_000;

/// Converts `duration` to microseconds, rounding up.
pub fn to_micros(duration: Duration) -> Micros {
    duration.as_nanos().div_ceil(1_000) as Micros
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clock {
    /// The rate error of the boot clock. A positive value makes it faster.
    pub drift_per_mille: i64,
    /// The offset of the wall clock. A positive value sets it ahead.
    pub skew_ms: i64,
}

impl Clock {
    /// The reading of this clock at the simulated time `now`.
    pub fn read_at(self, now: Micros) -> ClockReading {
        let uptime = INITIAL_UPTIME + now * self.rate_per_mille() / 1_000;
        ClockReading {
            boot: BootInstant(Duration::from_micros(uptime)),
            wall: from_unix_ms(INITIAL_UNIX_MS + self.skew_ms + (now / MS) as i64),
        }
    }

    /// The earliest simulated time at which this clock reads at least `instant`.
    pub fn to_simulated_time(self, instant: BootInstant) -> Micros {
        match to_micros(instant.0).saturating_sub(INITIAL_UPTIME) {
            NEVER.. => NEVER,
            elapsed_micros => (elapsed_micros * 1_000).div_ceil(self.rate_per_mille()),
        }
    }

    fn rate_per_mille(self) -> u64 {
        (1_000 + self.drift_per_mille) as u64
    }
}
