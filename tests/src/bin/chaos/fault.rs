//! The kinds of fault, and their durations.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::subject::Subject;

/// ZooKeeper's `tickTime` in its sample settings, with which the minimum session timeout is 4 s.
pub const TICK: Duration = Duration::from_secs(2);
/// How long a server serves reads after it has lost the quorum: `syncLimit` ticks.
const SYNC_LIMIT: Duration = Duration::from_secs(10);

/// Each fault applies to the election's leader, unless it names ZooKeeper or Admin.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    ValueEnum,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    Terminate,
    KillWorker,
    KillGuard,
    KillBoth,
    /// Every process is killed, and nothing runs on the host until the fault ends
    KillHost,
    FreezeWorker,
    FreezeGuard,
    /// Guard and worker are frozen, while the command keeps running
    FreezeBoth,
    FreezeHost,
    /// One of guard and worker is frozen, and then the other is killed
    FreezeAndKill,
    /// Disconnected from ZooKeeper, but not from the target of its writes
    Partition,
    PartitionInbound,
    PartitionOutbound,
    PartitionFlapping,
    /// Disconnected from ZooKeeper and from Admin
    PartitionTotal,
    /// One leader's ZooKeeper server is disconnected from the other two, and still serves its
    /// clients
    ServerCutFromQuorum,
    ZkLeaderKilled,
    ZkLeaderIsolated,
    ZkRollingRestart,
    /// All three servers lose their data
    ZkWipe,
    NodesDeleted,
    /// One millisecond of CPU in each second
    CpuStarved,
    /// The runtime directory is full. This fault, `runtime-dir-read-only`, `log-blocked` and
    /// `admin-slow` are each combined with a second fault, which forces a takeover
    RuntimeDirFull,
    RuntimeDirReadOnly,
    LogBlocked,
    AdminSlow,
    Switchover,
    Pause,
}

impl Fault {
    /// A Curator peer is one process, without a runtime directory or `hactl` commands.
    pub fn applies_to(self, subject: Subject) -> bool {
        use Fault::*;
        subject != Subject::Curator
            || matches!(self, Terminate | KillHost | FreezeHost)
            || (Partition..=CpuStarved).contains(&self)
    }

    /// Returns a duration that lets a successor be elected, and makes any overlap with the previous
    /// leader observable.
    pub fn get_full_duration(self, session_timeout: Duration) -> Duration {
        use Fault::*;
        let expiry_duration = session_timeout + TICK + Duration::from_secs(2);
        match self {
            Terminate | KillWorker | KillGuard | KillBoth | FreezeAndKill | NodesDeleted => {
                TICK / 2
            }
            ZkLeaderKilled | ZkRollingRestart | ZkWipe | Switchover | Pause => TICK / 2,
            ServerCutFromQuorum | ZkLeaderIsolated => expiry_duration.max(SYNC_LIMIT + TICK),
            _ => expiry_duration,
        }
    }
}
