//! Applies the configured ACL to the election's persistent nodes.

use futures_util::future::join_all;
use zookeeper_client as zk;

use super::error::RequestError;
use super::session::ZooKeeperSession;
use crate::store::NodePath;
use crate::store::paths::{HA_PARENT, PARENT_NODES};

impl ZooKeeperSession {
    /// Sets the configured ACL on each persistent node that is world-writable.
    pub async fn apply_acl(&self) -> Result<(), RequestError> {
        if is_world_writable(&self.acl) {
            return Ok(());
        }
        for path in self.list_unprotected_paths().await? {
            match self.client.set_acl(&path, &self.acl, None).await {
                Ok(_) => {
                    tracing::info!("Applied zookeeper.acl to {path}, which was world-writable")
                }
                Err(zk::Error::NoNode) => {}
                Err(error_code) => return Err(RequestError::new(error_code, &path)),
            }
        }
        Ok(())
    }

    /// Lists the persistent nodes that are world-writable. Fails if setting the configured ACL on
    /// them, or on a new election's nodes, would deny this session access.
    pub async fn list_unprotected_paths(&self) -> Result<Vec<String>, RequestError> {
        let leaf_nodes = [NodePath::History, NodePath::Memo, NodePath::Pause];
        let mut paths = vec![self.root.to_string(), self.resolve_path(HA_PARENT)];
        paths.extend(PARENT_NODES.map(|parent| self.resolve_path(parent)));
        paths.extend(leaf_nodes.map(|node_path| self.resolve_node(&node_path)));
        let acl_results = join_all(paths.iter().map(|path| self.client.get_acl(path))).await;

        let mut unprotected_paths = Vec::new();
        let mut is_root_missing = false;
        for (path, acl_result) in paths.into_iter().zip(acl_results) {
            match acl_result {
                Ok((acl, _)) if is_world_writable(&acl) => unprotected_paths.push(path),
                Ok(_) => {}
                Err(zk::Error::NoNode) => is_root_missing |= *path == *self.root,
                Err(error_code) => return Err(RequestError::new(error_code, &path)),
            }
        }
        if !is_world_writable(&self.acl) && (is_root_missing || !unprotected_paths.is_empty()) {
            self.check_acl_permits_session().await?;
        }
        Ok(unprotected_paths)
    }

    /// Fails if the configured ACL would deny this session access.
    ///
    /// Only the server knows the id that a login maps to, so this method sends a transaction that
    /// creates a node with the ACL and checks the node for a wrong version. The check fails with
    /// `NoAuth` if the ACL denies access and otherwise with `BadVersion`, so no node is ever
    /// created.
    async fn check_acl_permits_session(&self) -> Result<(), RequestError> {
        const CREATE_INDEX: usize = 0;
        const CHECK_INDEX: usize = 1;
        let create_options = self.build_create_options(zk::CreateMode::Ephemeral);
        let mut parent_path = &*self.root;
        loop {
            let to_error = move |error_code| {
                RequestError::new(
                    error_code,
                    if parent_path.is_empty() { "/" } else { parent_path },
                )
            };
            let probe_path = format!("{parent_path}/trial-{}", self.id());
            let mut writer = self.client.new_multi_writer();
            writer.add_create(&probe_path, &[], &create_options).map_err(to_error)?;
            writer.add_check_version(&probe_path, 1).map_err(to_error)?;
            let (index, error_code) = match writer.commit().await {
                Err(zk::MultiWriteError::OperationFailed { index, source }) => (index, source),
                result => return result.map(drop).map_err(|error| to_error(error.into())),
            };
            match (index, error_code, parent_path.rsplit_once('/')) {
                (CREATE_INDEX, zk::Error::NoNode, Some((grandparent_path, _))) => {
                    parent_path = grandparent_path
                }
                (CHECK_INDEX, zk::Error::BadVersion, _) => return Ok(()),
                (CHECK_INDEX, zk::Error::NoAuth, _) => {
                    return Err(RequestError::Rejected(
                        "zookeeper.acl would lock this instance out, because ZooKeeper maps its \
                         login to another id; correct the id, or set zookeeper.acl=auth:"
                            .into(),
                    ));
                }
                (_, error_code, _) => return Err(to_error(error_code)),
            }
        }
    }
}

fn is_world_writable(acl: &[zk::Acl]) -> bool {
    acl.iter().any(|entry| entry.scheme() == "world" && entry.permission() != zk::Permission::READ)
}
