//! Reads an election's nodes.

use std::collections::{BTreeSet, HashMap};

use serde::de::DeserializeOwned;
use zookeeper_client as zk;
use zookeeper_client::MultiReadResult;

use super::error::RequestError;
use super::session::ZooKeeperSession;
use crate::clock::from_unix_ms;
use crate::store::format::decode_json;
use crate::store::paths::{HA_PARENT, LATCH_PARENT, MEMBER_PARENT, PARENT_NODES, SYNC_PARENT};
use crate::store::{History, Node, NodePath, SessionId, View, sort_latches};

impl ZooKeeperSession {
    /// Reads the memo node, which is empty until a leader sets the memo.
    pub async fn read_memo(&self) -> Result<Vec<u8>, RequestError> {
        let path = self.resolve_node(&NodePath::Memo);
        let read_result = self.client.get_data(&path).await;
        read_result.map(|(data, _)| data).map_err(|code| RequestError::new(code, &path))
    }

    /// Reads a snapshot of the election in one atomic request.
    ///
    /// A multi-read must name each child, so it names the children in `cached_child_paths` and is
    /// repeated only if there are new children. A takeover, which only deletes children, costs one
    /// round trip.
    pub async fn read_view(&self) -> Result<View, RequestError> {
        let lock_cache = || self.cached_child_paths.lock().expect("the mutex is not poisoned");
        loop {
            let requested_paths = lock_cache().clone();
            let response = self.send_multi_read(&requested_paths).await?;
            let listed_paths: BTreeSet<_> =
                PARENT_NODES.iter().flat_map(|parent| response.list_child_paths(parent)).collect();
            let is_complete = listed_paths.is_subset(&requested_paths);
            *lock_cache() = listed_paths;
            if is_complete {
                return response.build_view(&self.root);
            }
        }
    }

    /// Lists the parent nodes, and reads `child_paths` and the nodes that have fixed paths.
    async fn send_multi_read(
        &self,
        child_paths: &BTreeSet<String>,
    ) -> Result<MultiReadResponse, RequestError> {
        let parent_paths: Vec<_> =
            PARENT_NODES.into_iter().chain([HA_PARENT]).map(String::from).collect();
        let fixed_nodes =
            [NodePath::Info, NodePath::History, NodePath::Pause, NodePath::Switchover];
        let data_paths: Vec<_> =
            child_paths.iter().cloned().chain(fixed_nodes.iter().map(NodePath::path)).collect();

        let to_error = |code| RequestError::new(code, self.root_path());
        let mut reader = self.client.new_multi_reader();
        for path in &parent_paths {
            reader.add_get_children(&self.resolve_path(path)).map_err(to_error)?;
        }
        for path in &data_paths {
            reader.add_get_data(&self.resolve_path(path)).map_err(to_error)?;
        }
        let read_results = reader.commit().await.map_err(to_error)?;

        let mut response = MultiReadResponse::default();
        for (path, read_result) in parent_paths.into_iter().chain(data_paths).zip(read_results) {
            match read_result {
                MultiReadResult::Children { children } => {
                    response.children_by_path.insert(path, children);
                }
                MultiReadResult::Data { data, stat } => {
                    response.data_by_path.insert(path, (data, stat));
                }
                MultiReadResult::Error { err: code } if code != zk::Error::NoNode => {
                    return Err(RequestError::new(code, &self.resolve_path(&path)));
                }
                _ => {}
            }
        }
        Ok(response)
    }
}

/// The results of one multi-read, keyed by relative path. A missing node has no entry.
#[derive(Default)]
struct MultiReadResponse {
    children_by_path: HashMap<String, Vec<String>>,
    data_by_path: HashMap<String, (Vec<u8>, zk::Stat)>,
}

impl MultiReadResponse {
    fn list_child_paths(&self, parent: &str) -> Vec<String> {
        let child_names = self.children_by_path.get(parent).into_iter().flatten();
        child_names.map(|name| format!("{parent}/{name}")).collect()
    }

    fn parse_node<T>(&self, path: &str, parse_data: impl Fn(&[u8]) -> T) -> Option<Node<T>> {
        let (data, stat) = self.data_by_path.get(path)?;
        Some(Node {
            name: path.rsplit('/').next()?.into(),
            owner: SessionId(stat.ephemeral_owner),
            version: stat.version,
            zxid: stat.czxid,
            created: from_unix_ms(stat.ctime),
            value: parse_data(data),
        })
    }

    /// The children of `parent`, in creation order.
    fn parse_children<T>(&self, parent: &str, parse_data: impl Fn(&[u8]) -> T) -> Vec<Node<T>> {
        let child_paths = self.list_child_paths(parent);
        let mut nodes: Vec<_> =
            child_paths.iter().filter_map(|path| self.parse_node(path, &parse_data)).collect();
        nodes.sort_by_key(|node| node.zxid);
        nodes
    }

    /// Decodes the history node under `root`. Fails if it cannot be decoded, because safety depends
    /// on its contents.
    fn parse_history(&self, root: &str) -> Result<Option<Node<History>>, RequestError> {
        let path = NodePath::History.path();
        let Some((data, _)) = self.data_by_path.get(&path) else { return Ok(None) };
        let history: History = decode_json(data).map_err(|error| {
            RequestError::Rejected(format!("cannot read {root}/{path}: {error}"))
        })?;
        Ok(self.parse_node(&path, |_| history.clone()))
    }

    fn build_view(&self, root: &str) -> Result<View, RequestError> {
        let history = self.parse_history(root)?;
        let has_persistent_nodes = history.is_some()
            && PARENT_NODES.iter().all(|parent| self.children_by_path.contains_key(*parent))
            && self.list_child_paths(HA_PARENT).contains(&NodePath::Memo.path());
        Ok(View {
            queue: sort_latches(self.parse_children(LATCH_PARENT, decode_text)),
            info: self.parse_node(&NodePath::Info.path(), decode_text),
            members: self.parse_children(MEMBER_PARENT, decode_or_default),
            pause: self.parse_node(&NodePath::Pause.path(), decode_or_default),
            switchover: self.parse_node(&NodePath::Switchover.path(), decode_or_default),
            sync_requests: self.parse_children(SYNC_PARENT, decode_or_default),
            has_persistent_nodes,
            history,
        })
    }
}

fn decode_text(data: &[u8]) -> String {
    String::from_utf8_lossy(data).into_owned()
}

/// Decodes `data`, or returns the default if `data` is corrupt. It is used for nodes whose
/// existence affects safety, so that corrupt data cannot hide such a node.
fn decode_or_default<T: DeserializeOwned + Default>(data: &[u8]) -> T {
    decode_json(data).unwrap_or_default()
}
