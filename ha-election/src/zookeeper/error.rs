//! Classifies the errors of ZooKeeper requests.

use zookeeper_client as zk;

use crate::store::StoreError;

/// A [`StoreError`] with the ZooKeeper error and the path that a user needs to see.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    /// `code` is `NoNode`, `NodeExists` or `BadVersion`. Nothing was changed.
    #[error("ZooKeeper returned {code:?} for {path}")]
    Conflict { code: zk::Error, path: String },
    /// The request may or may not have been applied.
    #[error("the connection to ZooKeeper was lost during a request for {path} ({code})")]
    ConnectionLost { code: zk::Error, path: String },
    /// A retry cannot succeed until the cause in the message is fixed.
    #[error("{0}")]
    Rejected(String),
}

impl RequestError {
    /// Classifies the error `code` of a request for `path`.
    pub(super) fn new(code: zk::Error, path: &str) -> Self {
        use zk::Error::*;
        let path = path.to_owned();
        match code {
            NoNode | NodeExists | BadVersion => Self::Conflict { code, path },
            ConnectionLoss | SessionExpired | SessionMoved | ClientClosed | Timeout | Custom(_) => {
                Self::ConnectionLost { code, path }
            }
            NoAuth | AuthFailed | InvalidAcl => Self::Rejected(format!(
                "ZooKeeper denies access to {path} ({code}): give every instance the same \
                 zookeeper.acl, and a login that the ACL permits"
            )),
            Unimplemented => Self::Rejected(format!(
                "ZooKeeper returned Unimplemented for {path}: the server must be 3.6 or later"
            )),
            _ => Self::Rejected(format!("ZooKeeper rejected a request for {path}: {code}")),
        }
    }

    /// Converts this error to a [`StoreError`], and logs the `code` and `path` that a `StoreError`
    /// omits.
    pub fn into_store_error(self) -> StoreError {
        let store_error = match self {
            Self::Conflict { .. } => StoreError::Conflict,
            Self::ConnectionLost { .. } => StoreError::ConnectionLost,
            Self::Rejected(message) => return StoreError::Rejected(message),
        };
        tracing::debug!("A request failed: {self}");
        store_error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_names_the_error_code_and_the_path() {
        for (code, code_name) in [
            (zk::Error::NoNode, "NoNode"),
            (zk::Error::NodeExists, "NodeExists"),
            (zk::Error::BadVersion, "BadVersion"),
        ] {
            let error = RequestError::new(code, "/job/ha/terms");
            let expected_message = format!("ZooKeeper returned {code_name} for /job/ha/terms");
            assert_eq!(error.to_string(), expected_message);
            assert_eq!(error.into_store_error(), StoreError::Conflict);
        }
    }
}
