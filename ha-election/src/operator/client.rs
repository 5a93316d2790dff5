//! The operator's ZooKeeper session, and the read, write and wait steps that its commands share.

use std::time::Duration;

use ha_config::SettingsError;

use super::error::{OperatorError, Result};
use crate::election::ElectionError;
use crate::settings::HaSettings;
use crate::store::{TransactionOp, View, WatchEvent};
use crate::zookeeper::{ElectionWatcher, RequestError, ZooKeeperSession};

/// The time that an instance gets to open a session and join, in addition to its retry delay.
const REJOIN_MARGIN: Duration = Duration::from_secs(4);

/// A client of one election. Its read methods create no node.
pub struct Operator {
    pub(super) session: ZooKeeperSession,
    watcher: ElectionWatcher,
    pub(super) service_name: String,
    pub(super) configured_ids: Vec<String>,
    /// The maximum duration of a handover, even if the leader's host fails during it.
    pub(super) handover_timeout: Duration,
    /// How long to wait for an instance that has stepped down to rejoin with a new session.
    pub(super) rejoin_timeout: Duration,
}

impl Operator {
    /// Opens a session, with one connection attempt for each server of the ensemble.
    pub async fn open_session(settings: &HaSettings) -> Result<Self> {
        let service_name = settings.name.clone();
        let Some(zookeeper) = &settings.zookeeper else {
            return Err(OperatorError::Settings(SettingsError::from_location(
                format_args!("{service_name}.server.ha.enabled"),
                "HA is off, so there is no election; pass --config with the daemon's HA settings",
            )));
        };
        let session = ZooKeeperSession::open_session(zookeeper).await?;
        let handover_timeout =
            settings.stop_timeout + settings.drain_or_default() + session.timeout() * 3 / 2;
        Ok(Self {
            watcher: session.watch_election().await?,
            session,
            service_name,
            configured_ids: settings.ids.clone(),
            handover_timeout,
            rejoin_timeout: zookeeper.retry_delay + REJOIN_MARGIN,
        })
    }

    /// Returns when the election may have changed. Cancel-safe.
    pub async fn wait_for_change(&mut self) -> Result<()> {
        loop {
            match self.watcher.wait_for_event().await {
                WatchEvent::Changed | WatchEvent::Resumed => return Ok(()),
                WatchEvent::Suspended => {
                    tracing::warn!("Disconnected from ZooKeeper, and retrying");
                }
                WatchEvent::Expired => {
                    return Err(OperatorError::ZooKeeper(format!(
                        "the connection to ZooKeeper was lost, and session {} has ended",
                        self.session.id()
                    )));
                }
            }
        }
    }

    /// Ends the session, which deletes its pending switchover and sync requests.
    pub async fn close_session(self) {
        drop(self.watcher);
        self.session.close_session().await;
    }

    pub(super) async fn read_view(&self) -> Result<View> {
        Ok(self.session.read_view().await?)
    }

    /// Commits the operations that `build_ops` returns for the current view, unless the election
    /// belongs to another service.
    pub(super) async fn run_transaction(
        &self,
        build_ops: impl Fn(&View) -> Result<Vec<TransactionOp>>,
    ) -> Result<()> {
        self.session
            .run_transaction(|view| {
                self.check_service_name(view)?;
                build_ops(view)
            })
            .await
    }

    /// Fails if the members in `view` belong to another service.
    pub(super) fn check_service_name(&self, view: &View) -> Result<()> {
        let Some(other_service) = view.find_other_service(&self.service_name) else {
            return Ok(());
        };
        let name = self.service_name.clone();
        let error = ElectionError::ForeignRoot { name, other_service_name: other_service.into() };
        Err(OperatorError::Settings(SettingsError::from_location("settings", error)))
    }

    /// Waits for a view for which `find_value` returns a value. Returns `None` after `timeout`.
    pub(super) async fn wait_for_value<T>(
        &mut self,
        timeout: Duration,
        find_value: impl Fn(&View) -> Option<T>,
    ) -> Result<Option<T>> {
        let read_loop = async {
            loop {
                match self.session.read_view().await.map(|view| find_value(&view)) {
                    Ok(Some(value)) => return Ok(value),
                    Ok(None) | Err(RequestError::ConnectionLost { .. }) => {
                        self.wait_for_change().await?;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        };
        tokio::time::timeout(timeout, read_loop).await.ok().transpose()
    }

    /// Waits for a view that satisfies `condition`. Returns `false` after `timeout`.
    pub(super) async fn wait_until(
        &mut self,
        timeout: Duration,
        condition: impl Fn(&View) -> bool,
    ) -> Result<bool> {
        Ok(self.wait_for_value(timeout, |view| condition(view).then_some(())).await?.is_some())
    }
}
