//! Blocking znode operations, equivalent to those of `zkCli.sh`.

use zookeeper_client::{Acls, Client, CreateMode, Error, Stat};

use crate::wait::{run_blocking, wait_for_value};

/// A ZooKeeper session with blocking methods. Dropping it closes the session.
pub struct NodeClient(Client);

impl From<Client> for NodeClient {
    fn from(client: Client) -> Self {
        Self(client)
    }
}

impl NodeClient {
    /// Returns the sorted child names of `path`, or an empty list if the node does not exist.
    #[track_caller]
    pub fn list_children(&self, path: &str) -> Vec<String> {
        let mut child_names =
            run_with_retry(path, || self.0.list_children(path)).unwrap_or_default();
        child_names.sort();
        child_names
    }

    /// Returns the data of `path` as text, or `None` if the node does not exist.
    #[track_caller]
    pub fn read_text(&self, path: &str) -> Option<String> {
        let (bytes, _) = run_with_retry(path, || self.0.get_data(path))?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the `Stat` of `path`, or `None` if the node does not exist.
    #[track_caller]
    pub fn read_stat(&self, path: &str) -> Option<Stat> {
        run_with_retry(path, || self.0.check_stat(path)).flatten()
    }

    /// Creates `path` and any missing parents with the `world:anyone` ACL. Returns the created
    /// path, including any sequence number.
    #[track_caller]
    pub fn create_node(&self, path: &str, text: &str, mode: CreateMode) -> String {
        if let Some((parent_path, _)) =
            path.rsplit_once('/').filter(|(parent_path, _)| !parent_path.is_empty())
        {
            let parent_options = CreateMode::Persistent.with_acls(Acls::anyone_all());
            run_with_retry(parent_path, || self.0.mkdir(parent_path, &parent_options));
        }
        let node_options = mode.with_acls(Acls::anyone_all());
        let (_, sequence) =
            run_with_retry(path, || self.0.create(path, text.as_bytes(), &node_options))
                .expect("the parent was just created");
        if sequence.into_i64() < 0 { path.to_owned() } else { format!("{path}{sequence}") }
    }

    /// Replaces the data of `path`, and panics if the node does not exist.
    #[track_caller]
    pub fn set_data(&self, path: &str, text: &str) {
        let stat = run_with_retry(path, || self.0.set_data(path, text.as_bytes(), None));
        assert!(stat.is_some(), "node {path} does not exist");
    }

    /// Deletes a node and its descendants in one transaction, so that a running instance cannot
    /// recreate a child before its parent is deleted.
    #[track_caller]
    pub fn delete_recursively(&self, path: &str) {
        // The transaction fails if the subtree has changed since it was listed.
        wait_for_value(&format!("{path} can be deleted"), || {
            let mut transaction = self.0.new_multi_writer();
            for node_path in self.list_subtree(path) {
                transaction.add_delete(&node_path, None).expect("a listed path is valid");
            }
            (run_blocking(transaction.commit()).is_ok() || self.read_stat(path).is_none())
                .then_some(())
        });
    }

    /// Lists the subtree at `path` once, and deletes each node with a separate request. A node is
    /// skipped if a running instance has created a child under it in the meantime.
    #[track_caller]
    pub fn delete_individually(&self, path: &str) {
        for node_path in self.list_subtree(path) {
            run_with_retry(&node_path, || async {
                match self.0.delete(&node_path, None).await {
                    Err(Error::NotEmpty) => Ok(()),
                    result => result,
                }
            });
        }
    }

    /// Returns `path` and the paths of its descendants, each child before its parent.
    #[track_caller]
    fn list_subtree(&self, path: &str) -> Vec<String> {
        let children = self.list_children(path).into_iter();
        let descendants = children.flat_map(|child| self.list_subtree(&format!("{path}/{child}")));
        descendants.chain([path.to_owned()]).collect()
    }
}

/// Runs `operation`, and retries it after `ConnectionLoss`. Returns `None` for `NoNode`, and panics
/// on any other error.
#[track_caller]
fn run_with_retry<T: Send, F>(path: &str, operation: impl Fn() -> F) -> Option<T>
where
    F: Future<Output = Result<T, Error>> + Send,
{
    let try_operation = || match run_blocking(operation()) {
        Err(Error::ConnectionLoss) => None,
        result => Some(result),
    };
    match wait_for_value("ZooKeeper responds", try_operation) {
        Ok(value) => Some(value),
        Err(Error::NoNode) => None,
        Err(error) => panic!("ZooKeeper rejected an operation on {path}: {error}"),
    }
}
