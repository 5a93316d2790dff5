//! The election, its guard and `hactl`, with real processes and a real ZooKeeper.

mod crashes;
mod eligibility;
mod exec;
mod hooks;
mod job;
mod library;
mod network;
mod nodes;
mod operator;
mod outages;
mod previous_release;
mod schedule;
mod stops;
mod stored;
