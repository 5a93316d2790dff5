//! The channels between a running election and the rest of the process.

mod status;

use std::time::Duration;

use tokio::sync::{broadcast, mpsc, oneshot, watch};

pub use self::status::{Leader, Status, WorkData};
use crate::clock;
use crate::machine::{Event, InstanceHealth};
use crate::store::{Cause, State, StoreError, TransactionOp};

/// The number of events that a subscriber can lag behind before it misses one.
const EVENT_BUFFER_SIZE: usize = 64;
/// How long [`Handle::is_alive`] waits for the election thread.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(5);

/// An event that an instance broadcasts to its subscribers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ElectionEvent {
    /// The instance's role has changed.
    StateChanged {
        /// The new role.
        state: State,
        /// Why the term ends. `None` when a term begins.
        cause: Option<Cause>,
        /// The fencing token of the term that begins or ends.
        token: u64,
        /// The value of [`Status::reason`] after the change.
        reason: String,
    },
    /// The lease was renewed. The value is the latency of the ZooKeeper request.
    LeaseRenewed(Duration),
    /// The work has completed a step, and reports its result.
    WorkReported(WorkData),
    /// The work has detected a new condition that requires an operator.
    AlertRaised(String),
}

/// A message from a [`Handle`] to the driver.
pub(crate) enum DriverMessage {
    Event(Event),
    UpdateHealth(Box<dyn FnOnce(&mut InstanceHealth) + Send>),
    FencedRequest {
        token: u64,
        request: FencedRequest,
        response_sender: FencedResponseSender,
    },
    /// A liveness check. The driver responds immediately, to show that its thread is running.
    Ping(oneshot::Sender<()>),
}

/// A store request that is valid only during a term. The driver executes it, because only the
/// driver has the ZooKeeper session.
#[derive(Clone)]
pub(crate) enum FencedRequest {
    ReadMemo,
    Commit(TransactionOp),
}

/// The channel for the result of a [`FencedRequest`]: the memo's bytes, or no bytes for a commit.
pub(crate) type FencedResponseSender = oneshot::Sender<Result<Vec<u8>, StoreError>>;

/// Observes and stops an [`Election`](crate::Election), from any thread.
#[derive(Clone)]
pub struct Handle {
    message_sender: mpsc::UnboundedSender<DriverMessage>,
    pub(crate) status_sender: watch::Sender<Status>,
    event_sender: broadcast::Sender<ElectionEvent>,
}

impl Handle {
    /// Returns the handle and the driver's end of its channel. `url` is `None` with HA off.
    pub(crate) fn new(
        service_name: &str,
        server_id: &str,
        url: Option<String>,
    ) -> (Self, mpsc::UnboundedReceiver<DriverMessage>) {
        let (message_sender, message_receiver) = mpsc::unbounded_channel();
        let status_sender = watch::Sender::new(Status {
            name: service_name.into(),
            id: server_id.into(),
            url,
            reason: "Starting".into(),
            since: clock::read_wall_clock(),
            ..Status::default()
        });
        let event_sender = broadcast::Sender::new(EVENT_BUFFER_SIZE);
        (Self { message_sender, status_sender, event_sender }, message_receiver)
    }

    /// The instance's current status.
    pub fn status(&self) -> Status {
        self.status_sender.borrow().clone()
    }

    /// The current leader; see [`Status::leader`].
    pub fn leader(&self) -> Option<Leader> {
        self.status_sender.borrow().leader()
    }

    /// Subscribes to updates of the status.
    pub fn watch_status(&self) -> watch::Receiver<Status> {
        self.status_sender.subscribe()
    }

    /// Subscribes to future events. A receiver that lags by more than 64 events misses the oldest.
    pub fn subscribe_events(&self) -> broadcast::Receiver<ElectionEvent> {
        self.event_sender.subscribe()
    }

    /// Stops the work, releases leadership, and leaves the election.
    pub fn stop(&self) {
        self.send_event(Event::Stop);
    }

    /// Whether the election thread responds within 5 seconds and the work is not stalled.
    pub async fn is_alive(&self) -> bool {
        let (response_sender, response_receiver) = oneshot::channel();
        _ = self.message_sender.send(DriverMessage::Ping(response_sender));
        let response = tokio::time::timeout(LIVENESS_TIMEOUT, response_receiver).await;
        matches!(response, Ok(Ok(()))) && !self.status_sender.borrow().stalled
    }

    pub(crate) fn send_event(&self, event: Event) {
        _ = self.message_sender.send(DriverMessage::Event(event));
    }

    /// Applies `update` to the health state, which determines whether this instance may lead.
    pub fn update_health(&self, update: impl FnOnce(&mut InstanceHealth) + Send + 'static) {
        _ = self.message_sender.send(DriverMessage::UpdateHealth(Box::new(update)));
    }

    /// Sends `event` to every subscriber.
    pub fn broadcast_event(&self, event: ElectionEvent) {
        _ = self.event_sender.send(event);
    }

    /// Sets [`Status::work_status`] to `work_status`, and stores `work_report` in this instance's
    /// member node, where peers and operators read it.
    pub fn publish_work_status(&self, work_status: WorkData, work_report: serde_json::Value) {
        self.status_sender.send_modify(|status| status.work_status = Some(work_status));
        self.update_health(|health| health.work_report = Some(work_report));
    }

    pub(crate) async fn send_fenced_request(
        &self,
        token: u64,
        request: FencedRequest,
    ) -> Result<Vec<u8>, StoreError> {
        let (response_sender, response_receiver) = oneshot::channel();
        let message = DriverMessage::FencedRequest { token, request, response_sender };
        _ = self.message_sender.send(message);
        response_receiver.await.unwrap_or(Err(StoreError::ConnectionLost))
    }
}
