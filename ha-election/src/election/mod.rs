//! Runs the caller's work during each term that this instance wins.
//!
//! `machine` makes the decisions, `driver` executes them on a dedicated thread, and [`Election`]
//! runs the work on the caller's runtime. Work that blocks its thread therefore never delays a
//! lease renewal.

mod driver;
mod handler;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use self::driver::{DriverArgs, run_driver};
pub use self::handler::Handler;
use crate::handle::Handle;
use crate::lease::Lease;
use crate::machine::{Event, Exit, MachineConfig, RetiredSession, WorkResult};
use crate::runtime_file::RuntimeStateFile;
use crate::settings::{HaSettings, Identity};

/// The initial backoff after failed work with HA off, where no ZooKeeper setting provides one.
const STANDALONE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Why an instance left its election without a stop request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ElectionError {
    /// A service with another `<name>` uses the same root. The settings must be changed.
    #[error(
        "{name}.server.ha.zookeeper.zkroot is already the election root of {other_service_name}, so only one \
         of the two services would ever run: set a distinct zkroot for each service"
    )]
    ForeignRoot {
        /// The name of this service.
        name: String,
        /// The name of the service that used the root first.
        other_service_name: String,
    },
    /// With [`Election::with_single_term`], leadership was not available.
    #[error("leadership is not available: {0}")]
    LeadershipUnavailable(String),
    /// With [`Election::with_single_term`], ZooKeeper was unreachable or rejected a request.
    #[error("{0}")]
    ZooKeeperUnavailable(String),
    /// The election thread could not be started, or failed.
    #[error("cannot run the election")]
    Thread(#[from] std::io::Error),
}

/// One instance's participation in an election.
///
/// By itself it has no guard process: work that exceeds its stop timeout is dropped instead of
/// killed, and after a crash the successor waits for the session to expire. `ha_core::Service` adds
/// the guard.
pub struct Election {
    driver_args: DriverArgs,
}

impl Election {
    /// Creates an instance, which does not connect to ZooKeeper until it is run.
    pub fn new(settings: &HaSettings, identity: &Identity) -> Self {
        let zookeeper = settings.zookeeper.as_ref();
        let machine_config = MachineConfig {
            name: settings.name.clone(),
            id: identity.id.clone(),
            url: identity.url.clone(),
            priority: identity.priority,
            stop_timeout: settings.stop_timeout,
            drain_period: settings.drain_or_default(),
            retry_delay: zookeeper
                .map_or(STANDALONE_RETRY_DELAY, |zookeeper| zookeeper.retry_delay),
            max_retries: zookeeper.map_or(0, |zookeeper| zookeeper.max_retries),
            is_standalone: zookeeper.is_none(),
            is_single_term: false,
        };
        let url = zookeeper.is_some().then(|| identity.url.clone());
        let (handle, message_receiver) = Handle::new(&settings.name, &identity.id, url);
        let driver_args = DriverArgs {
            settings: settings.clone(),
            machine_config,
            handle,
            message_receiver,
            state_file: None,
            retired_sessions: Vec::new(),
        };
        Self { driver_args }
    }

    /// Makes the instance lead only if no other instance leads or is queued, and leave the election
    /// after one term.
    pub fn with_single_term(mut self) -> Self {
        self.driver_args.machine_config.is_single_term = true;
        self
    }

    /// Makes the election update `state_file`, arm the kill timer for each term, and release
    /// `retired_sessions` before it joins.
    pub(crate) fn with_guard(
        mut self,
        state_file: Arc<RuntimeStateFile>,
        retired_sessions: Vec<RetiredSession>,
    ) -> Self {
        self.driver_args.state_file = Some(state_file);
        self.driver_args.retired_sessions = retired_sessions;
        self
    }

    /// The settings that were passed to [`new`](Self::new).
    pub fn settings(&self) -> &HaSettings {
        &self.driver_args.settings
    }

    /// A handle with which to observe and stop this instance.
    pub fn handle(&self) -> Handle {
        self.driver_args.handle.clone()
    }

    /// Runs `task` for each term that this instance wins.
    ///
    /// - If `task` returns after its lease was cancelled, the instance rejoins the queue.
    /// - If it fails before cancellation, it runs again in a later term, after a backoff.
    /// - If it succeeds before cancellation, the instance leaves and this returns the task's value.
    ///
    /// After [`Handle::stop`] this returns `None`, once leadership has been released.
    pub async fn run<T>(
        self,
        mut task: impl AsyncFnMut(Lease) -> anyhow::Result<T>,
    ) -> Result<Option<T>, ElectionError> {
        let handle = self.handle();
        self.run_terms(async move |lease| {
            handle.send_event(Event::WorkStarted);
            task(lease).await
        })
        .await
    }

    /// Activates and deactivates `handler` with each term, until [`Handle::stop`].
    pub async fn run_handler(self, mut handler: impl Handler) -> Result<(), ElectionError> {
        let handle = self.handle();
        let task = async move |lease: Lease| {
            handler.activate(&lease).await?;
            handle.send_event(Event::WorkStarted);
            lease.cancelled().await;
            handler.deactivate().await;
            Ok(())
        };
        self.run_terms(task).await.map(drop)
    }

    /// Starts the driver thread, and calls `task` with each lease that the driver sends.
    async fn run_terms<T>(
        self,
        mut task: impl AsyncFnMut(Lease) -> anyhow::Result<T>,
    ) -> Result<Option<T>, ElectionError> {
        let handle = self.handle();
        let name = self.settings().name.clone();
        let has_guard = self.driver_args.state_file.is_some();
        let (lease_sender, mut lease_receiver) = mpsc::unbounded_channel();
        let (exit_sender, exit_receiver) = oneshot::channel();
        std::thread::Builder::new()
            .name("election".into())
            .spawn(move || exit_sender.send(run_driver(self.driver_args, lease_sender)))?;

        let mut task_output = None;
        while let Some(lease) = lease_receiver.recv().await {
            let mut reporter = WorkEndReporter {
                lease: lease.clone(),
                handle: &handle,
                result: WorkResult::Cancelled,
            };
            // With a guard, the kill timer ends the process at the same deadline.
            let task_result = tokio::select! {
                task_result = task(lease.clone()) => task_result,
                () = lease.wait_for_kill_deadline(), if !has_guard => continue,
            };
            match task_result {
                _ if lease.is_cancelled() => {}
                Ok(value) => {
                    task_output = Some(value);
                    reporter.result = WorkResult::Finished;
                }
                Err(error) => reporter.result = WorkResult::Failed(format!("{error:#}")),
            }
        }
        match exit_receiver.await.map_err(std::io::Error::other)?? {
            Exit::Stopped | Exit::Finished => Ok(task_output),
            Exit::LeadershipUnavailable(reason) => {
                Err(ElectionError::LeadershipUnavailable(reason))
            }
            Exit::ZooKeeperUnavailable(reason) => Err(ElectionError::ZooKeeperUnavailable(reason)),
            Exit::ForeignRoot(other_service_name) => {
                Err(ElectionError::ForeignRoot { name, other_service_name })
            }
        }
    }
}

/// Cancels the lease and sends [`Event::WorkEnded`] on drop, which also covers a panic and a
/// dropped `Election` future.
struct WorkEndReporter<'a> {
    lease: Lease,
    handle: &'a Handle,
    result: WorkResult,
}

impl Drop for WorkEndReporter<'_> {
    fn drop(&mut self) {
        // Cancel first, so that no write can begin after the check for unanswered writes.
        self.lease.cancel_work();
        self.handle.send_event(Event::WorkEnded {
            result: self.result.clone(),
            has_unanswered_write: self.lease.has_unanswered_write(),
        });
    }
}
