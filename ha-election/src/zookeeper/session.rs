//! Opens, pings and closes a ZooKeeper session.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zookeeper_client as zk;

use super::connection::connect_client;
use super::error::RequestError;
use crate::settings::ZooKeeperSettings;
use crate::store::{NodePath, SessionId};

/// A ZooKeeper session that is scoped to one election. It ends when every clone is dropped.
#[derive(Clone)]
pub(crate) struct ZooKeeperSession {
    pub(super) client: Arc<zk::Client>,
    /// The chroot followed by the election's root, without a trailing slash.
    pub(super) root: Arc<str>,
    /// The ACL of the nodes that this session creates.
    pub(super) acl: Arc<[zk::Acl]>,
    /// The relative paths of the latch, member and sync request nodes at the last read.
    pub(super) cached_child_paths: Arc<Mutex<BTreeSet<String>>>,
}

impl ZooKeeperSession {
    /// Opens a session, with one connection attempt for each server.
    pub async fn open_session(settings: &ZooKeeperSettings) -> Result<Self, RequestError> {
        // The chroot is prefixed to the root, so that it is created like any other parent node.
        let connect_string = &settings.connect_string;
        let (server_list, chroot) =
            connect_string.split_at(connect_string.find('/').unwrap_or(connect_string.len()));
        let root = format!("{}{}", chroot.trim_end_matches('/'), settings.root);
        let mut client = connect_client(settings, server_list, settings.session_timeout).await?;
        let negotiated_timeout = client.session_timeout();
        if negotiated_timeout < settings.session_timeout / 2 {
            // The connection timeout is derived from the requested session timeout. Without this
            // reconnect, one unresponsive server would consume most of the shorter lease.
            client = connect_client(settings, server_list, negotiated_timeout).await?;
        }
        let auth_id = match &settings.acl {
            Some((scheme, id)) => zk::AuthId::new(scheme, id),
            None => zk::AuthId::anyone(),
        };
        Ok(Self {
            client: client.into(),
            root: root.trim_end_matches('/').into(),
            acl: [zk::Acl::new(zk::Permission::ALL, auth_id)].into(),
            cached_child_paths: Arc::default(),
        })
    }

    pub fn id(&self) -> SessionId {
        SessionId(self.client.session_id().0)
    }

    /// The session timeout that the server granted.
    pub fn timeout(&self) -> Duration {
        self.client.session_timeout()
    }

    /// Ends the session, and waits until the server confirms it or the connection is lost.
    pub async fn close_session(self) {
        let mut state_watcher = self.client.state_watcher();
        drop(self);
        while state_watcher.state() == zk::SessionState::SyncConnected {
            state_watcher.changed().await;
        }
    }

    /// Sends `exists("/")` as a heartbeat, because the client does not expose its own pings.
    pub async fn send_ping(&self) -> Result<(), RequestError> {
        match self.client.check_stat("/").await {
            Ok(_) | Err(zk::Error::NoAuth) => Ok(()),
            Err(code) => Err(RequestError::new(code, "/")),
        }
    }

    /// The absolute path of the election's root.
    pub(super) fn root_path(&self) -> &str {
        if self.root.is_empty() { "/" } else { &self.root }
    }

    pub(super) fn resolve_path(&self, relative_path: &str) -> String {
        format!("{}/{relative_path}", self.root)
    }

    pub(super) fn resolve_node(&self, node_path: &NodePath) -> String {
        self.resolve_path(&node_path.path())
    }

    pub(super) fn build_create_options(&self, mode: zk::CreateMode) -> zk::CreateOptions<'_> {
        mode.with_acls(zk::Acls::new(&self.acl))
    }
}
