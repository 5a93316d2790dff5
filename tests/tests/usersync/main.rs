//! Scenario tests of `usersync` processes, against the fake Admin or the one in `RANGER_ADMIN_URL`.

mod active_directory;
mod changes;
mod convergence;
mod directory;
mod explanations;
mod failover;
mod faults;
mod files;
mod fixture;
mod java;
mod nss;
mod ownership;
mod ranges;
mod recorded;
mod removals;
mod secured;
