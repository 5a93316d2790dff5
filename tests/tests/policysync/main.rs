//! Scenario tests of PolicySync between two Admins: fakes, or real ones set in the environment.

mod audit_logs;
mod copying;
mod daemon;
mod engine;
mod faults;
mod fixture;
