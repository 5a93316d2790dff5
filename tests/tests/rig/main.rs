//! Tests of the test rig itself.

mod admin;
mod demo;
mod ranger_daemons;
mod replay;
mod servers;
