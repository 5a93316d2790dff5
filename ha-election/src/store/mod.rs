//! The model of an election's nodes in ZooKeeper, without I/O.
//!
//! [`View`] is one consistent snapshot of every node. The `zookeeper` module reads and writes them.

#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod format;
mod nodes;
pub(crate) mod paths;
mod transaction;
mod view;
mod watch_event;

pub use nodes::{
    Cause, History, Member, Pause, SessionId, State, Switchover, SyncRequest, Term, TermEnd,
};
pub(crate) use paths::NodePath;
pub use transaction::StoreError;
pub(crate) use transaction::TransactionOp;
pub(crate) use view::sort_latches;
pub use view::{Node, View};
pub(crate) use watch_event::WatchEvent;
