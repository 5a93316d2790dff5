//! The error of an operator command.

use ha_config::SettingsError;

use crate::zookeeper::RequestError;

/// Why an operator command failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// HA is off in the settings, or their root is the election of another service.
    #[error(transparent)]
    Settings(SettingsError),
    /// ZooKeeper is unreachable, or rejected a request.
    #[error("{0}")]
    ZooKeeper(String),
    /// The command cannot succeed in the election's current state.
    #[error("{0}; nothing was changed")]
    Rejected(String),
    /// The request was written, but the expected result was not observed.
    #[error("{0}")]
    Incomplete(String),
}

impl From<RequestError> for OperatorError {
    fn from(error: RequestError) -> Self {
        Self::ZooKeeper(error.to_string())
    }
}

pub(super) type Result<T, E = OperatorError> = std::result::Result<T, E>;

pub(super) fn reject_command<T>(reason: impl Into<String>) -> Result<T> {
    Err(OperatorError::Rejected(reason.into()))
}
