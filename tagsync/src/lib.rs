//! An active/passive replacement for Apache Ranger's TagSync.
//!
//! Each `source` describes the desired state as a list of changes. `snapshot` reads the rows that
//! Ranger Admin stores, `plan` drops the changes that those rows already satisfy, and `apply` sends
//! the rest in order. A `cycle` syncs one source at a time, so the writes of two sources never
//! interleave.

mod apply;
mod atlas;
mod change;
mod config;
mod cycle;
mod daemon;
mod memo;
mod plan;
mod report;
mod snapshot;
mod source;

pub use daemon::TagSync;
