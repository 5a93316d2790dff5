//! The ZooKeeper client. No other module sends requests to a ZooKeeper server.

mod acl;
mod connection;
mod error;
mod inspection;
mod reader;
mod session;
mod watcher;
mod writer;

pub(crate) use error::RequestError;
pub use inspection::{EnsembleReport, inspect_ensemble};
pub(crate) use session::ZooKeeperSession;
pub(crate) use watcher::ElectionWatcher;
