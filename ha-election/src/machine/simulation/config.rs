//! The parameters of a simulation.

use super::time::{Clock, Micros};

#[derive(Clone, Debug)]
pub struct SimulationConfig {
    pub instances: Vec<InstanceConfig>,
    pub session_timeout: Micros,
    /// The delay from a session's timeout to its expiry. In ZooKeeper, the follower's report and
    /// the rounding to a tick add up to at most 3/4 of `session_timeout`.
    pub expiry_delay: Micros,
    pub stop_timeout: Micros,
    pub drain_period: Micros,
    pub retry_delay: Micros,
    /// The sequence number of the first latch node.
    pub first_sequence: i32,
    /// The random seed for the message latencies and the choice of server.
    pub seed: u64,
    pub injected_bug: Option<InjectedBug>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceConfig {
    pub id: &'static str,
    pub kind: InstanceKind,
    pub priority: i32,
    pub clock: Clock,
    pub starts_at: Micros,
}

impl InstanceConfig {
    /// A guarded instance with priority 0 and an exact clock, which starts at time 0.
    pub const fn new(id: &'static str) -> Self {
        let clock = Clock { drift_per_mille: 0, skew_ms: 0 };
        Self { id, kind: InstanceKind::Guarded, priority: 0, clock, starts_at: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceKind {
    Guarded,
    /// An election without a guard: its work is never killed, and a crash releases no nodes.
    Library,
    /// An instance that runs the `once` command, and exits after one term.
    SingleTerm,
    Java,
}

/// A deliberate defect in the model, which shows that the safety checks detect it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    /// The work ignores the lease expiry, and writes until it has been cancelled and has stopped.
    IgnoresLeaseExpiry,
    /// The client's server responds to a renewal without the quorum.
    RenewsByReading,
    /// The guard releases the nodes without killing the worker's descendants.
    ReleasesRunningWork,
}
