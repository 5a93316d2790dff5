//! Watches an election's nodes and the state of the session's connection.

use std::sync::{Arc, Weak};

use zookeeper_client as zk;

use super::error::RequestError;
use super::session::ZooKeeperSession;
use crate::store::WatchEvent;

/// A persistent recursive watch on the election's root, which lasts as long as the session.
pub(crate) struct ElectionWatcher {
    watcher: zk::PersistentWatcher,
    /// A weak reference to the client, so that the session still ends when the last clone of
    /// [`ZooKeeperSession`] is dropped.
    client: Weak<zk::Client>,
    root_path: String,
    is_terminated: bool,
}

impl ZooKeeperSession {
    pub async fn watch_election(&self) -> Result<ElectionWatcher, RequestError> {
        let root_path = self.root_path();
        let watch_result =
            self.client.watch(root_path, zk::AddWatchMode::PersistentRecursive).await;
        Ok(ElectionWatcher {
            watcher: watch_result.map_err(|code| RequestError::new(code, root_path))?,
            client: Arc::downgrade(&self.client),
            root_path: root_path.into(),
            is_terminated: false,
        })
    }
}

impl ElectionWatcher {
    /// Returns the next event, and never completes after [`WatchEvent::Expired`]. Cancel-safe.
    pub async fn wait_for_event(&mut self) -> WatchEvent {
        if self.is_terminated {
            return std::future::pending().await;
        }
        let event = self.watcher.changed().await;
        self.is_terminated = event.session_state.is_terminated();
        match (event.event_type, event.session_state) {
            _ if self.is_terminated => WatchEvent::Expired,
            (zk::EventType::Session, zk::SessionState::SyncConnected) => {
                self.restore_watch();
                WatchEvent::Resumed
            }
            (zk::EventType::Session, _) => WatchEvent::Suspended,
            _ => WatchEvent::Changed,
        }
    }

    /// Registers the watch on a new connection. A server keeps a watch for one connection only, and
    /// zookeeper-client 0.11.2 omits persistent watches when it restores the others.
    ///
    /// `Client::watch` queues the request before its future is polled, so the request precedes any
    /// later read. It can be lost only with the connection, and the next reconnect sends it again.
    fn restore_watch(&self) {
        if let Some(client) = self.client.upgrade() {
            drop(client.watch(&self.root_path, zk::AddWatchMode::PersistentRecursive));
        }
    }
}
