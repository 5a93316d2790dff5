//! `CLOCK_BOOTTIME`, on which leases are measured, and the wall clock.

use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// An instant on `CLOCK_BOOTTIME`. Unlike [`std::time::Instant`] it advances during a system
/// suspend, as a ZooKeeper session's timeout does, and it is comparable between processes on one
/// host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BootInstant(pub Duration);

impl BootInstant {
    /// Later than any reachable instant, but small enough that arithmetic on it does not overflow.
    pub const NEVER: Self = Self(Duration::from_secs(1 << 40));

    /// Reads `CLOCK_BOOTTIME`.
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux supports CLOCK_BOOTTIME").into())
    }

    /// The time until this instant, or zero if it has passed.
    pub fn remaining(self) -> Duration {
        self - Self::now()
    }
}

impl Add<Duration> for BootInstant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub<Duration> for BootInstant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }
}

impl Sub for BootInstant {
    type Output = Duration;

    fn sub(self, earlier_instant: Self) -> Duration {
        self.0.saturating_sub(earlier_instant.0)
    }
}

/// A simultaneous reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// The instant with which deadlines are compared.
    pub boot: BootInstant,
    /// The time for stored timestamps. No deadline depends on it.
    pub wall: Timestamp,
}

impl ClockReading {
    /// Reads both clocks.
    pub fn now() -> Self {
        Self { boot: BootInstant::now(), wall: read_wall_clock() }
    }
}

/// Reads the wall clock, truncated to milliseconds.
pub fn read_wall_clock() -> Timestamp {
    from_unix_ms(Timestamp::now().as_millisecond())
}

pub(crate) fn from_unix_ms(unix_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(unix_ms).unwrap_or_default()
}
