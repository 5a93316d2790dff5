//! End-to-end tests of `tagsync`, against the fake Admin or the one at `RANGER_ADMIN_URL`.

mod failover;
mod file;
mod fixture;
mod kafka_delivery;
mod kafka_faults;
mod kafka_offsets;
mod multiple_sources;
mod process;
mod rest;
mod secured;
