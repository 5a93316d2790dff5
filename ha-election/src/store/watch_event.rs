//! The notifications that a session receives.

/// An event from the watch on an election's root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WatchEvent {
    /// A node was created, updated or deleted.
    Changed,
    /// The connection is lost, but the session may still be valid.
    Suspended,
    /// The same session has reconnected. Changes during the disconnection were not reported.
    Resumed,
    /// The session has expired, or the client has terminated and cannot reconnect.
    Expired,
}
