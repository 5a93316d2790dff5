//! Leader election on ZooKeeper, with a lease, fencing tokens and a guard process.
//!
//! This crate has no HTTP server, no metrics and no scheduler. `ha-core` adds those and re-exports
//! what a daemon needs; depend on this crate alone to embed an [`Election`] in an existing program.
//!
//! An instance starts a write only under a valid [`Lease`], and the lease expires before ZooKeeper
//! can elect another instance. The crate documentation of `ha-core` states the guarantee and its
//! limits.
//!
//! # Embedding an election
//!
//! This program writes while it is the leader, and reports the leader in either role.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use ha_election::{Election, HaSettings, Identity, Settings};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let settings = Settings::from_pairs([
//!         ("ranger.service.name", "indexer"),
//!         ("indexer.server.ha.enabled", "true"),
//!         ("indexer.server.ha.zookeeper.connect", "127.0.0.1:2181"),
//!         ("indexer.server.ha.ids", "id1,id2"),
//!         ("indexer.server.ha.address.id1", "127.0.0.1:8281"),
//!         ("indexer.server.ha.address.id2", "127.0.0.1:8282"),
//!         ("indexer.server.ha.id", "id1"),
//!     ]);
//!     let election = Election::new(&HaSettings::read(&settings)?, &Identity::read(&settings)?);
//!
//!     let handle = election.handle();
//!     tokio::spawn(async move {
//!         loop {
//!             println!("leader: {:?}", handle.leader().map(|leader| leader.id));
//!             tokio::time::sleep(Duration::from_secs(5)).await;
//!         }
//!     });
//!
//!     election
//!         .run::<()>(async |lease| loop {
//!             let write = lease.begin_write()?;
//!             println!("writing with fencing token {}", lease.token());
//!             write.finish();
//!             lease.sleep(Duration::from_secs(1)).await?;
//!         })
//!         .await?;
//!     Ok(())
//! }
//! ```

mod backoff;
pub mod clock;
mod election;
pub mod guard;
mod handle;
mod lease;
mod machine;
mod memo;
pub mod operator;
mod process;
mod runtime;
mod runtime_file;
mod settings;
pub mod store;
pub mod testing;
mod zookeeper;

pub use backoff::compute_backoff;
pub use election::{Election, ElectionError, Handler};
pub use ha_config::{Settings, SettingsArgs, SettingsError};
pub use handle::{ElectionEvent, Handle, Leader, Status, WorkData};
pub use lease::{Lease, LeaseError, Write};
pub use machine::InstanceHealth;
pub use memo::peek_memo;
pub use runtime::build_runtime;
pub use settings::{HaSettings, Identity, ZooKeeperSecurity, ZooKeeperSettings, is_election_key};
pub use zookeeper::{EnsembleReport, inspect_ensemble};
