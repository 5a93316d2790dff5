//! Runs two to five real state machines against a model of ZooKeeper, on simulated time.
//!
//! | Module | Contents |
//! |---|---|
//! | `config`, `time`, `event_loop` | Parameters, clocks and the event queue |
//! | `data_tree`, `ensemble` | ZooKeeper's nodes, servers and sessions |
//! | `client` | The network and the client library |
//! | `host`, `driver`, `peers` | A host's state, its process lifecycle, Java peers and the guard |
//! | `fault` | Failures and operator commands |
//! | `safety`, `liveness` | Invariants after every step, and convergence after the last fault |
//! | `history`, `search` | Random fault sequences from a seed, shrunk when a check fails |
//! | `scenarios` | Specific races |
//!
//! `cargo test` runs 10,000 histories, and `make simulate` a million. Both read `SEED`, the first
//! seed, and `HISTORIES`, the count. A failing history is printed as a timeline.

mod client;
mod config;
mod data_tree;
mod driver;
mod ensemble;
mod event_loop;
mod fault;
mod history;
mod host;
mod liveness;
mod peers;
mod safety;
mod scenarios;
mod search;
mod time;
