//! A read-only probe of an ensemble, for the `check` command.

use std::time::Duration;

use super::error::RequestError;
use super::session::ZooKeeperSession;
use crate::settings::ZooKeeperSettings;
use crate::store::{StoreError, View};

/// The result of [`inspect_ensemble`].
#[derive(Debug)]
#[non_exhaustive]
pub struct EnsembleReport {
    /// The election's nodes.
    pub view: View,
    /// The paths of the election's persistent nodes that any client may modify.
    pub unprotected_paths: Vec<String>,
    /// The session timeout that the server granted.
    pub session_timeout: Duration,
}

/// Opens a session, reads the election and its ACLs, and closes the session. It creates no node.
///
/// Every failure is a [`StoreError::Rejected`], whose message has the details.
pub async fn inspect_ensemble(settings: &ZooKeeperSettings) -> Result<EnsembleReport, StoreError> {
    read_report(settings).await.map_err(|error| StoreError::Rejected(error.to_string()))
}

async fn read_report(settings: &ZooKeeperSettings) -> Result<EnsembleReport, RequestError> {
    let session = ZooKeeperSession::open_session(settings).await?;
    let view_result = session.read_view().await;
    let unprotected_paths_result = session.list_unprotected_paths().await;
    let session_timeout = session.timeout();
    session.close_session().await;
    Ok(EnsembleReport {
        view: view_result?,
        unprotected_paths: unprotected_paths_result?,
        session_timeout,
    })
}
