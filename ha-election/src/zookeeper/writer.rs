//! Creates an election's persistent nodes, and commits transactions.

use zookeeper_client as zk;
use zookeeper_client::CreateMode;

use super::error::RequestError;
use super::session::ZooKeeperSession;
use crate::store::format::encode_json;
use crate::store::paths::{LATCH_PARENT, PARENT_NODES};
use crate::store::{History, NodePath, TransactionOp, View};

/// The maximum number of attempts at a transaction that conflicts or loses its connection.
const MAX_TRANSACTION_ATTEMPTS: u32 = 10;
/// The version with which a check operation matches any existing node.
const ANY_VERSION: i32 = -1;

impl ZooKeeperSession {
    /// Creates the persistent nodes that do not exist yet.
    pub async fn create_persistent_nodes(&self) -> Result<(), RequestError> {
        let persistent_options = self.build_create_options(CreateMode::Persistent);
        for parent in PARENT_NODES {
            let path = self.resolve_path(parent);
            let mkdir_result = self.client.mkdir(&path, &persistent_options).await;
            mkdir_result.map_err(|code| RequestError::new(code, &path))?;
        }
        for (node_path, data) in
            [(NodePath::Memo, vec![]), (NodePath::History, encode_json(&History::default()))]
        {
            let path = self.resolve_node(&node_path);
            match self.client.create(&path, &data, &persistent_options).await {
                Ok(_) | Err(zk::Error::NodeExists) => {}
                Err(code) => return Err(RequestError::new(code, &path)),
            }
        }
        Ok(())
    }

    /// Applies `ops` atomically, through the quorum.
    pub async fn commit_ops(&self, ops: &[TransactionOp]) -> Result<(), RequestError> {
        let mut writer = self.client.new_multi_writer();
        for op in ops {
            let path = self.resolve_op_path(op);
            self.add_op(&mut writer, op, &path).map_err(|code| RequestError::new(code, &path))?;
        }
        writer.commit().await.map(drop).map_err(|error| match error {
            zk::MultiWriteError::OperationFailed { index, source } if index < ops.len() => {
                RequestError::new(source, &self.resolve_op_path(&ops[index]))
            }
            error => RequestError::new(error.into(), self.root_path()),
        })
    }

    /// Reads a view and commits the operations that `build_ops` returns for it. After a conflict or
    /// a connection loss, it retries with a new view.
    pub async fn run_transaction<E: From<RequestError>>(
        &self,
        build_ops: impl Fn(&View) -> Result<Vec<TransactionOp>, E>,
    ) -> Result<(), E> {
        let mut attempt_count = 0;
        loop {
            let attempt_result = match self.read_view().await {
                Ok(view) => match &build_ops(&view)?[..] {
                    [] => Ok(()),
                    ops => self.commit_ops(ops).await,
                },
                Err(error) => Err(error),
            };
            attempt_count += 1;
            match attempt_result {
                Err(RequestError::Conflict { .. } | RequestError::ConnectionLost { .. })
                    if attempt_count < MAX_TRANSACTION_ATTEMPTS => {}
                attempt_result => return Ok(attempt_result?),
            }
        }
    }

    /// The absolute path of the node that `op` acts on. For a new latch node, which has no name
    /// yet, it is the path of the parent.
    fn resolve_op_path(&self, op: &TransactionOp) -> String {
        let node_path = match op {
            TransactionOp::CreateLatch { .. } => return self.resolve_path(LATCH_PARENT),
            TransactionOp::CheckExists(node_path) | TransactionOp::Delete(node_path) => {
                node_path.clone()
            }
            TransactionOp::CreateMember(_) | TransactionOp::UpdateMember(_) => {
                NodePath::Member(self.id())
            }
            TransactionOp::CreateInfo { .. } => NodePath::Info,
            TransactionOp::WriteHistory { .. } => NodePath::History,
            TransactionOp::Pause(_) => NodePath::Pause,
            TransactionOp::Switchover(_) => NodePath::Switchover,
            TransactionOp::CreateSyncRequest(node_name, _)
            | TransactionOp::UpdateSyncRequest(node_name, _) => NodePath::Sync(node_name.clone()),
            TransactionOp::Memo(_) => NodePath::Memo,
        };
        self.resolve_node(&node_path)
    }

    /// Appends `op` to `writer`. `path` is the result of [`Self::resolve_op_path`].
    fn add_op(
        &self,
        writer: &mut zk::MultiWriter<'_>,
        op: &TransactionOp,
        path: &str,
    ) -> Result<(), zk::Error> {
        let ephemeral_options = self.build_create_options(CreateMode::Ephemeral);
        match op {
            TransactionOp::CheckExists(_) => writer.add_check_version(path, ANY_VERSION),
            TransactionOp::Delete(_) => writer.add_delete(path, None),
            TransactionOp::CreateMember(member) => {
                writer.add_create(path, &encode_json(member), &ephemeral_options)
            }
            TransactionOp::UpdateMember(member) => {
                writer.add_set_data(path, &encode_json(member), None)
            }
            TransactionOp::CreateLatch { id } => {
                let path_prefix = format!("{path}/_c_{}-latch-", uuid::Uuid::new_v4());
                let sequential_options = self.build_create_options(CreateMode::EphemeralSequential);
                writer.add_create(&path_prefix, id.as_bytes(), &sequential_options)
            }
            TransactionOp::CreateInfo { url } => {
                let world_readable_acl = [&self.acl[..], &zk::Acls::anyone_read()[..]].concat();
                let info_options =
                    CreateMode::Ephemeral.with_acls(zk::Acls::new(&world_readable_acl));
                writer.add_create(path, url.as_bytes(), &info_options)
            }
            TransactionOp::WriteHistory { history, version } => {
                writer.add_set_data(path, &encode_json(history), Some(*version))
            }
            TransactionOp::Pause(pause) => {
                let persistent_options = self.build_create_options(CreateMode::Persistent);
                writer.add_create(path, &encode_json(pause), &persistent_options)
            }
            TransactionOp::Switchover(request) => {
                writer.add_create(path, &encode_json(request), &ephemeral_options)
            }
            TransactionOp::CreateSyncRequest(_, request) => {
                writer.add_create(path, &encode_json(request), &ephemeral_options)
            }
            TransactionOp::UpdateSyncRequest(_, request) => {
                writer.add_set_data(path, &encode_json(request), None)
            }
            TransactionOp::Memo(bytes) => writer.add_set_data(path, bytes, None),
        }
    }
}
