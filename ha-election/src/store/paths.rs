//! The paths of an election's nodes, relative to its root.

use super::SessionId;

/// The parent of every node that Java peers do not use.
pub(crate) const HA_PARENT: &str = "ha";
pub(crate) const LATCH_PARENT: &str = "leader_elector_path";
pub(crate) const MEMBER_PARENT: &str = "ha/members";
pub(crate) const SYNC_PARENT: &str = "ha/syncs";
/// The persistent nodes whose children are ephemeral.
pub(crate) const PARENT_NODES: [&str; 3] = [LATCH_PARENT, MEMBER_PARENT, SYNC_PARENT];

/// Identifies a node of an election.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NodePath {
    Latch(String),
    Info,
    History,
    Member(SessionId),
    Pause,
    Switchover,
    Sync(String),
    Memo,
}

impl NodePath {
    /// The path relative to the election's root.
    pub(crate) fn path(&self) -> String {
        match self {
            Self::Latch(node_name) => format!("{LATCH_PARENT}/{node_name}"),
            Self::Info => "active_server_info".into(),
            Self::History => "ha/terms".into(),
            Self::Member(session_id) => format!("{MEMBER_PARENT}/{session_id}"),
            Self::Pause => "ha/pause".into(),
            Self::Switchover => "ha/switchover".into(),
            Self::Sync(node_name) => format!("{SYNC_PARENT}/{node_name}"),
            Self::Memo => "ha/memo".into(),
        }
    }
}
