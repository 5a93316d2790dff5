//! The programs that are tested under faults.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Subject {
    /// `hactl exec`, supervising a shell whose child appends to a journal
    Exec,
    /// UserSync, from a changing file to the fake Admin
    Usersync,
    /// Curator's LeaderLatch, appending to a journal. It is measured, but never fails a run
    Curator,
}
