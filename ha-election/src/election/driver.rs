//! The event loop that feeds the state machine and executes its actions. It makes no decisions.

use std::io;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use crate::clock::{BootInstant, ClockReading};
use crate::handle::{DriverMessage, ElectionEvent, FencedRequest, FencedResponseSender, Handle};
use crate::lease::Lease;
use crate::machine::{
    Action, Event, Exit, InstanceHealth, LeaseDeadlines, MachineConfig, RetiredSession,
    StateMachine, WorkResult,
};
use crate::memo;
use crate::process::kernel::KillTimer;
use crate::runtime::build_runtime;
use crate::runtime_file::RuntimeStateFile;
use crate::settings::{HaSettings, ZooKeeperSettings};
use crate::store::{StoreError, WatchEvent};
use crate::zookeeper::{ElectionWatcher, RequestError, ZooKeeperSession};

/// The arguments of [`run_driver`]. Unlike a [`Driver`], they can be sent to another thread.
pub(super) struct DriverArgs {
    pub settings: HaSettings,
    pub machine_config: MachineConfig,
    pub handle: Handle,
    pub message_receiver: mpsc::UnboundedReceiver<DriverMessage>,
    /// The runtime state file, or `None` if there is no guard process.
    pub state_file: Option<Arc<RuntimeStateFile>>,
    pub retired_sessions: Vec<RetiredSession>,
}

/// Runs the election on the calling thread until the state machine exits. The lease of each term
/// is sent to `lease_sender`.
pub(super) fn run_driver(
    args: DriverArgs,
    lease_sender: mpsc::UnboundedSender<Lease>,
) -> io::Result<Exit> {
    let guard_resources = match args.state_file {
        Some(state_file) => Some(GuardResources { state_file, kill_timer: KillTimer::new()? }),
        None => None,
    };
    let driver = Driver {
        machine: StateMachine::new(
            args.machine_config,
            InstanceHealth::default(),
            args.retired_sessions,
            ClockReading::now(),
        ),
        health: InstanceHealth::default(),
        settings: args.settings,
        handle: args.handle,
        lease_sender,
        lease: None,
        connection: None,
        pending_requests: FuturesUnordered::new(),
        guard_resources,
    };
    build_runtime()?.block_on(driver.run_event_loop(args.message_receiver))
}

struct Driver {
    machine: StateMachine,
    health: InstanceHealth,
    settings: HaSettings,
    handle: Handle,
    lease_sender: mpsc::UnboundedSender<Lease>,
    /// The lease of the current or most recent term.
    lease: Option<Lease>,
    connection: Option<WatchedSession>,
    pending_requests: FuturesUnordered<LocalBoxFuture<'static, RequestCompletion>>,
    guard_resources: Option<GuardResources>,
}

struct WatchedSession {
    session: ZooKeeperSession,
    watcher: ElectionWatcher,
}

/// The resources that exist only in a worker process under a guard.
struct GuardResources {
    state_file: Arc<RuntimeStateFile>,
    kill_timer: KillTimer,
}

/// The result of a future in `Driver::pending_requests`.
enum RequestCompletion {
    Connected(WatchedSession),
    Event(Event),
}

impl Driver {
    async fn run_event_loop(
        mut self,
        mut message_receiver: mpsc::UnboundedReceiver<DriverMessage>,
    ) -> io::Result<Exit> {
        let mut has_lease_receiver = true;
        loop {
            let event = tokio::select! {
                biased;
                Some(message) = message_receiver.recv() => self.handle_message(message),
                watch_event = wait_for_watch_event(&mut self.connection) => {
                    Event::WatchEvent(watch_event)
                }
                Some(response) = self.pending_requests.next() => self.handle_response(response),
                () = self.lease_sender.closed(), if has_lease_receiver => {
                    // The `Election` future was dropped, possibly before it received a lease.
                    has_lease_receiver = false;
                    let result = WorkResult::Cancelled;
                    self.handle.send_event(Event::WorkEnded { result, has_unanswered_write: false });
                    Event::Stop
                }
                () = tokio::time::sleep(self.machine.wake_at().remaining()) => Event::Tick,
            };
            let actions = self.machine.handle_event(event, ClockReading::now());
            self.sync_deadlines_and_sessions()?;
            let mut exit = None;
            for action in actions {
                exit = self.execute_action(action).or(exit);
            }
            self.publish_status();
            if let Some(exit) = exit {
                return Ok(exit);
            }
        }
    }

    fn handle_message(&mut self, message: DriverMessage) -> Event {
        match message {
            DriverMessage::Event(event) => return event,
            DriverMessage::UpdateHealth(update) => {
                update(&mut self.health);
                return Event::InstanceHealth(Box::new(self.health.clone()));
            }
            DriverMessage::FencedRequest { token, request, response_sender } => {
                self.execute_fenced_request(token, request, response_sender);
            }
            DriverMessage::Ping(response_sender) => _ = response_sender.send(()),
        }
        Event::Tick
    }

    fn handle_response(&mut self, response: RequestCompletion) -> Event {
        match response {
            RequestCompletion::Event(event) => event,
            RequestCompletion::Connected(connection) => {
                let (session_id, session_timeout) =
                    (connection.session.id(), connection.session.timeout());
                self.connection = Some(connection);
                Event::Connected(Ok((session_id, session_timeout)))
            }
        }
    }

    /// Copies the state machine's deadlines to the lease and the kill timer, and its sessions to
    /// the runtime state file. Call this before executing the state machine's actions, so that a
    /// crash leaves no work without a deadline and no node without a recorded session.
    fn sync_deadlines_and_sessions(&mut self) -> io::Result<()> {
        let deadlines = self.machine.lease_deadlines();
        if let Some(lease) = &self.lease {
            lease.set_deadlines(deadlines.unwrap_or_default());
        }
        if let Some(GuardResources { state_file, kill_timer }) = &mut self.guard_resources {
            let kill_at = deadlines.map_or(BootInstant::NEVER, |deadlines| deadlines.kill_at);
            kill_timer.set_deadline(kill_at)?;
            // A failure is safe: an unrecorded session expires instead of being released.
            _ = state_file.set_sessions(self.machine.session_ids());
        }
        Ok(())
    }

    /// Executes `action`. Returns the payload of [`Action::Exit`], and `None` for any other action.
    fn execute_action(&mut self, action: Action) -> Option<Exit> {
        match action {
            Action::Connect => self.start_connecting(),
            Action::Close => self.start_closing(),
            Action::ReadView => self.start_request(
                async |session| session.read_view().await.map(Arc::new),
                Event::ViewRead,
            ),
            Action::CreatePersistentNodes => self.start_request(
                async |session| session.create_persistent_nodes().await,
                Event::Committed,
            ),
            Action::Commit(ops) => self.start_request(
                async move |session| session.commit_ops(&ops).await,
                Event::Committed,
            ),
            Action::Ping => self.start_request(
                async |session| session.send_ping().await,
                Event::HeartbeatCompleted,
            ),
            Action::Renew(fencing_checks) => self.start_request(
                async move |session| session.commit_ops(&fencing_checks).await,
                Event::HeartbeatCompleted,
            ),
            Action::StartWork { token, is_unclean_takeover } => {
                self.start_work(token, is_unclean_takeover);
            }
            Action::StateChanged(state, cause) => {
                let token = self.lease.as_ref().map_or(0, Lease::token);
                let reason = self.machine.reason().to_string();
                let event = ElectionEvent::StateChanged { state, cause, token, reason };
                self.handle.broadcast_event(event);
            }
            Action::LeaseRenewed { latency } => {
                self.handle.broadcast_event(ElectionEvent::LeaseRenewed(latency));
            }
            Action::LogReason(reason) if reason.is_warning() => tracing::warn!("{reason}"),
            Action::LogReason(reason) => tracing::info!("{reason}"),
            Action::Exit(exit) => return Some(exit),
        }
        None
    }

    fn start_connecting(&mut self) {
        let Some(zookeeper_settings) = self.settings.zookeeper.clone() else { return };
        let connect_future = async move {
            match open_connection(&zookeeper_settings).await {
                Ok(connection) => RequestCompletion::Connected(connection),
                Err(error) => {
                    RequestCompletion::Event(Event::Connected(Err(error.into_store_error())))
                }
            }
        };
        self.pending_requests.push(connect_future.boxed_local());
    }

    fn start_closing(&mut self) {
        // The session ends when its last clone is dropped, and each pending request holds one.
        self.pending_requests.clear();
        if let Some(WatchedSession { session, watcher }) = self.connection.take() {
            let close_future = async move {
                session.close_session().await;
                drop(watcher);
                RequestCompletion::Event(Event::Closed)
            };
            self.pending_requests.push(close_future.boxed_local());
        }
    }

    /// Runs `request` on the current session, if there is one. `to_event` converts its result into
    /// the state machine's next event.
    fn start_request<T>(
        &mut self,
        request: impl AsyncFnOnce(ZooKeeperSession) -> Result<T, RequestError> + 'static,
        to_event: impl FnOnce(Result<T, StoreError>) -> Event + 'static,
    ) {
        let Some(connection) = &self.connection else { return };
        let session = connection.session.clone();
        let request_future = async move {
            let result = request(session).await.map_err(RequestError::into_store_error);
            RequestCompletion::Event(to_event(result))
        };
        self.pending_requests.push(request_future.boxed_local());
    }

    fn start_work(&mut self, token: u64, is_unclean_takeover: bool) {
        let lease = Lease::new(
            token,
            is_unclean_takeover,
            self.machine.lease_deadlines().unwrap_or_default(),
            self.settings.drain_or_default(),
            self.guard_resources.as_ref().map(|resources| resources.state_file.clone()),
            self.handle.clone(),
        );
        self.lease = Some(lease.clone());
        // The work runs on another thread, and may call `Handle::leader` once it has the lease.
        self.publish_status();
        _ = self.lease_sender.send(lease);
    }

    fn execute_fenced_request(
        &mut self,
        token: u64,
        request: FencedRequest,
        response_sender: FencedResponseSender,
    ) {
        if self.current_token() != Some(token) {
            _ = response_sender.send(Err(StoreError::Conflict));
            return;
        }
        // A term has no fencing checks only with HA off.
        let Some(mut ops) = self.machine.fencing_checks() else {
            _ = response_sender.send(memo::execute_file_request(&self.settings, request));
            return;
        };
        self.start_request(
            async move |session| match request {
                FencedRequest::ReadMemo => session.read_memo().await.inspect_err(|error| {
                    // The work gets `LeaseError::Ended` for a conflict, which has no details.
                    if matches!(error, RequestError::Conflict { .. }) {
                        tracing::warn!("Cannot read the memo: {error}");
                    }
                }),
                FencedRequest::Commit(op) => {
                    ops.push(op);
                    session.commit_ops(&ops).await.map(|()| Vec::new())
                }
            },
            |result| {
                _ = response_sender.send(result);
                Event::Tick
            },
        );
    }

    /// The fencing token, from the start of a term until its work has stopped.
    fn current_token(&self) -> Option<u64> {
        self.machine.lease_deadlines().and(self.lease.as_ref()).map(Lease::token)
    }

    fn publish_status(&self) {
        let machine = &self.machine;
        self.handle.status_sender.send_modify(|status| {
            (status.state, status.since) = machine.state();
            status.reason = machine.reason().to_string();
            status.ready = machine.is_ready();
            status.stalled = self.health.stalled;
            status.session = machine.session_id();
            status.token = self.current_token();
            // With HA off there is no session, and the lease never expires.
            let deadlines = machine.session_id().and(machine.lease_deadlines());
            status.lease_expires_at = deadlines.map(|deadlines| deadlines.expires_at);
            status.view = machine.view().cloned();
        });
    }
}

impl Drop for Driver {
    /// Expires the lease, because nothing renews it after the driver has exited or panicked.
    fn drop(&mut self) {
        if let Some(lease) = &self.lease {
            lease.set_deadlines(LeaseDeadlines::default());
        }
    }
}

async fn open_connection(settings: &ZooKeeperSettings) -> Result<WatchedSession, RequestError> {
    let session = ZooKeeperSession::open_session(settings).await?;
    session.apply_acl().await?;
    let watcher = session.watch_election().await?;
    Ok(WatchedSession { session, watcher })
}

/// Returns the next watch event of `connection`. Never completes while `connection` is `None`.
async fn wait_for_watch_event(connection: &mut Option<WatchedSession>) -> WatchEvent {
    match connection {
        Some(connection) => connection.watcher.wait_for_event().await,
        None => std::future::pending().await,
    }
}
