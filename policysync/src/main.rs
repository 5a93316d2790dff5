//! Copies policies, and the roles and zones that they depend on, from a source to a Ranger Admin.
//!
//! A [`cycle`] reads the [`source`] and the target into one [`snapshot`] each, and translates the
//! source's names with [`routes`] and [`mapping`]. [`plan`] computes the writes and their order
//! without I/O, and [`apply`] sends them.

mod apply;
mod config;
mod cycle;
mod daemon;
mod mapping;
mod plan;
mod report;
mod routes;
mod snapshot;
mod source;

fn main() -> std::process::ExitCode {
    ha_core::daemon::main::<daemon::PolicySync>()
}
