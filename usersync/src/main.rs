//! An active/passive replacement for Apache Ranger's UserSync.
//!
//! A [`source`] lists users and groups, [`names`] maps their names, and [`snapshot`] reads Ranger
//! Admin. From both results, [`plan`] computes the changes without any I/O, and [`apply`] sends
//! them. [`cycle`] runs these steps, then reads Admin and plans again to verify that no change
//! remains.

mod apply;
mod audit;
mod config;
mod cycle;
mod daemon;
mod dn;
mod escaped_name;
mod item;
mod java_order;
mod keys;
mod names;
mod plan;
mod progress;
mod report;
mod roles;
mod snapshot;
mod source;

fn main() -> std::process::ExitCode {
    ha_core::daemon::main::<cycle::UserSync>()
}
