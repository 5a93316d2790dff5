//! The operations and errors of ZooKeeper transactions, as plain values.

use super::{History, Member, NodePath, Pause, Switchover, SyncRequest};

/// One operation of a ZooKeeper `multi`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TransactionOp {
    /// Fails the transaction unless the node exists.
    CheckExists(NodePath),
    Delete(NodePath),
    /// Creates this session's member node.
    CreateMember(Box<Member>),
    /// Replaces the data of this session's member node.
    UpdateMember(Box<Member>),
    /// Creates a latch node at the end of the queue.
    CreateLatch {
        id: String,
    },
    /// Creates the info node, `active_server_info`.
    CreateInfo {
        url: String,
    },
    /// Replaces the history. Fails the transaction unless the node still has `version`.
    WriteHistory {
        history: History,
        version: i32,
    },
    /// Creates the pause node.
    Pause(Pause),
    /// Creates the switchover node.
    Switchover(Switchover),
    /// Creates the sync request node with this name.
    CreateSyncRequest(String, SyncRequest),
    /// Replaces the data of the sync request node with this name.
    UpdateSyncRequest(String, SyncRequest),
    /// Replaces the data of the memo node.
    Memo(Vec<u8>),
}

/// Why a request to ZooKeeper failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// A node is missing, already exists, or has another version. Nothing was changed.
    #[error("ZooKeeper returned NoNode, NodeExists or BadVersion; the debug log names the path")]
    Conflict,
    /// The request may or may not have been applied.
    #[error("the connection to ZooKeeper was lost")]
    ConnectionLost,
    /// A retry cannot succeed until the cause in the message is fixed.
    #[error("{0}")]
    Rejected(String),
}
