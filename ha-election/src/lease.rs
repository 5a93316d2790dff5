//! The lease that permits the leader's work to write.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::clock::BootInstant;
use crate::handle::{FencedRequest, Handle};
use crate::machine::LeaseDeadlines;
use crate::memo::Memo;
use crate::runtime_file::RuntimeStateFile;
use crate::store::{Node, StoreError, SyncRequest, TransactionOp, format};

/// The maximum size of the encoded memo in bytes, well below ZooKeeper's request size limit.
const MAX_MEMO_SIZE: usize = 256 * 1024;
/// The delay before a fenced request is retried after a connection loss.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// The upper bound on how long before `kill_at` [`Lease::wait_for_kill_margin`] completes.
const MAX_KILL_MARGIN: Duration = Duration::from_secs(1);

/// Why an operation on a [`Lease`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LeaseError {
    /// The term has ended or is ending. Stop the work; a retry cannot succeed.
    #[error("this instance no longer leads")]
    Ended,
    /// The runtime state file cannot be written, so a crash could not be handled safely.
    #[error("cannot write the runtime state file")]
    RuntimeStateFile(#[source] std::io::Error),
    /// The memo could not be read or stored.
    #[error("cannot use the memo: {0}")]
    Memo(String),
}

/// The permission to write during one term. Clones share their state.
///
/// Call [`begin_write`](Self::begin_write) immediately before each write, and return soon after
/// [`cancelled`](Self::cancelled) completes.
#[derive(Clone)]
pub struct Lease(Arc<LeaseState>);

struct LeaseState {
    token: u64,
    server_id: String,
    is_unclean_takeover: bool,
    deadlines: watch::Sender<LeaseDeadlines>,
    cancellation: CancellationToken,
    write_state: watch::Sender<WriteState>,
    drain_period: Duration,
    state_file: Option<Arc<RuntimeStateFile>>,
    handle: Handle,
    /// Serializes read-modify-write updates of the memo.
    memo_lock: Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct WriteState {
    in_flight_count: usize,
    /// The instant until which the server may execute a [`Write`] that was dropped unfinished.
    drain_deadline: BootInstant,
    last_activity_at: BootInstant,
}

impl Lease {
    pub(crate) fn new(
        token: u64,
        is_unclean_takeover: bool,
        deadlines: LeaseDeadlines,
        drain_period: Duration,
        state_file: Option<Arc<RuntimeStateFile>>,
        handle: Handle,
    ) -> Self {
        Self(Arc::new(LeaseState {
            token,
            server_id: handle.status().id,
            is_unclean_takeover,
            deadlines: watch::Sender::new(deadlines),
            cancellation: CancellationToken::new(),
            write_state: watch::Sender::default(),
            drain_period,
            state_file,
            handle,
            memo_lock: Mutex::default(),
        }))
    }

    /// The fencing token, which is greater than that of every earlier term. A store that rejects a
    /// token lower than the highest it has seen is safe even from a delayed write.
    pub fn token(&self) -> u64 {
        self.0.token
    }

    /// The server id of this instance.
    pub fn server_id(&self) -> &str {
        &self.0.server_id
    }

    /// Whether the previous leader did not stop cleanly, so that a server may still apply one of
    /// its writes.
    pub fn follows_unclean_term(&self) -> bool {
        self.0.is_unclean_takeover
    }

    /// Permits one write, which must start immediately. Fails once the work is cancelled.
    pub fn begin_write(&self) -> Result<Write, LeaseError> {
        let persist_result =
            self.update_write_state(|write_state| write_state.in_flight_count += 1);
        let write = Write { lease: self.clone(), is_finished: false };
        // The clock is read last, because writing the runtime state file may block on the disk.
        let error = match persist_result {
            _ if self.is_cancelled() => LeaseError::Ended,
            Err(error) => LeaseError::RuntimeStateFile(error),
            Ok(()) => return Ok(write),
        };
        write.finish();
        Err(error)
    }

    /// Whether the lease is unexpired, so that no other instance can be the leader. This stays true
    /// for a time after cancellation, so that the work can store its progress.
    pub fn is_held(&self) -> bool {
        BootInstant::now() < self.0.deadlines.borrow().expires_at
    }

    /// Whether the work must stop. The result never changes from true to false.
    pub fn is_cancelled(&self) -> bool {
        self.cancel_if_due();
        self.0.cancellation.is_cancelled()
    }

    /// Completes when the work must stop.
    pub async fn cancelled(&self) {
        self.0.cancellation.cancelled().await;
    }

    /// Sleeps for `duration`. Returns [`LeaseError::Ended`] as soon as the work is cancelled.
    pub async fn sleep(&self, duration: Duration) -> Result<(), LeaseError> {
        self.0.cancellation.run_until_cancelled(sleep(duration)).await.ok_or(LeaseError::Ended)
    }

    /// The value that a leader last stored with [`set_memo`](Self::set_memo).
    pub async fn memo<T: DeserializeOwned>(&self) -> Result<Option<T>, LeaseError> {
        serde_json::from_value(self.read_memo().await?.value).map_err(to_memo_error)
    }

    /// Stores `value`, of up to 256 KiB, for this instance and its successors: in ZooKeeper, or on
    /// disk with HA off. ZooKeeper rejects the write unless this instance is still the leader.
    pub async fn set_memo<T: Serialize>(&self, value: &T) -> Result<(), LeaseError> {
        let value = serde_json::to_value(value).map_err(to_memo_error)?;
        self.update_memo(|memo| memo.value = value).await
    }

    /// Reads the scheduler's part of the memo.
    #[doc(hidden)]
    pub async fn read_schedule_memo<T: DeserializeOwned>(&self) -> Result<Option<T>, LeaseError> {
        serde_json::from_value(self.read_memo().await?.schedule).map_err(to_memo_error)
    }

    /// Stores the scheduler's part of the memo, and leaves the work's value unchanged.
    #[doc(hidden)]
    pub async fn set_schedule_memo<T: Serialize>(&self, schedule: &T) -> Result<(), LeaseError> {
        let schedule = serde_json::to_value(schedule).map_err(to_memo_error)?;
        self.update_memo(|memo| memo.schedule = schedule).await
    }

    /// Writes `response` into the node of an operator's `request`.
    #[doc(hidden)]
    pub async fn respond_to_sync(
        &self,
        request: Node<SyncRequest>,
        response: &impl Serialize,
    ) -> Result<(), LeaseError> {
        let mut sync_request = request.value;
        sync_request.response = Some(serde_json::to_value(response).map_err(to_memo_error)?);
        self.commit_op(TransactionOp::UpdateSyncRequest(request.name, sync_request)).await
    }

    async fn read_memo(&self) -> Result<Memo, LeaseError> {
        let memo_bytes = self.send_request(FencedRequest::ReadMemo).await?;
        Memo::from_bytes(&memo_bytes).map_err(to_memo_error)
    }

    async fn update_memo(&self, update: impl FnOnce(&mut Memo)) -> Result<(), LeaseError> {
        let _memo_guard = self.0.memo_lock.lock().await;
        let mut memo = self.read_memo().await?;
        update(&mut memo);
        let memo_bytes = format::encode_json(&memo);
        if memo_bytes.len() > MAX_MEMO_SIZE {
            let memo_size = memo_bytes.len();
            return Err(LeaseError::Memo(format!(
                "its size of {memo_size} bytes exceeds the limit of 256 KiB"
            )));
        }
        self.commit_op(TransactionOp::Memo(memo_bytes)).await
    }

    /// Commits `op` if this instance is still the leader. `op` must be idempotent.
    async fn commit_op(&self, op: TransactionOp) -> Result<(), LeaseError> {
        self.send_request(FencedRequest::Commit(op)).await.map(drop)
    }

    /// Sends `request` to the driver, and retries after a connection loss until cancellation.
    async fn send_request(&self, request: FencedRequest) -> Result<Vec<u8>, LeaseError> {
        while self.is_held() {
            match self.0.handle.send_fenced_request(self.token(), request.clone()).await {
                Ok(bytes) => return Ok(bytes),
                Err(StoreError::ConnectionLost) => self.sleep(RETRY_DELAY).await?,
                Err(StoreError::Conflict) => break,
                Err(StoreError::Rejected(message)) => return Err(LeaseError::Memo(message)),
            }
        }
        Err(LeaseError::Ended)
    }

    /// Stores `deadlines` unless the lease has expired, so that neither a late renewal nor a later
    /// term makes an expired lease valid again.
    pub(crate) fn set_deadlines(&self, deadlines: LeaseDeadlines) {
        if self.is_held() {
            self.0.deadlines.send_if_modified(|current_deadlines| {
                std::mem::replace(current_deadlines, deadlines) != deadlines
            });
        }
        self.cancel_if_due();
    }

    fn cancel_if_due(&self) {
        if BootInstant::now() >= self.0.deadlines.borrow().cancel_at {
            self.cancel_work();
        }
    }

    /// Cancels the lease for every clone, so that no further write can begin.
    pub(crate) fn cancel_work(&self) {
        self.0.cancellation.cancel();
    }

    /// Whether a server may still be executing a write. Reliable only after cancellation.
    pub(crate) fn has_unanswered_write(&self) -> bool {
        let write_state = *self.0.write_state.borrow();
        write_state.in_flight_count > 0 || BootInstant::now() < write_state.drain_deadline
    }

    /// Completes when the work is cancelled and `kill_at` has passed.
    pub(crate) async fn wait_for_kill_deadline(&self) {
        self.wait_for_deadline(|deadlines| deadlines.kill_at).await;
    }

    /// Completes shortly before cancelled work is killed, so that the caller can still stop it
    /// forcibly. The margin is a quarter of the time allowed for stopping, and at most 1 second.
    pub async fn wait_for_kill_margin(&self) {
        self.wait_for_deadline(|LeaseDeadlines { cancel_at, kill_at, .. }| {
            kill_at - ((kill_at - cancel_at) / 4).min(MAX_KILL_MARGIN)
        })
        .await;
    }

    /// Waits for cancellation and then for the instant that `select_deadline` returns, which is
    /// recomputed whenever the deadlines change.
    async fn wait_for_deadline(&self, select_deadline: impl Fn(LeaseDeadlines) -> BootInstant) {
        self.cancelled().await;
        let mut deadline_receiver = self.0.deadlines.subscribe();
        loop {
            let remaining_time =
                select_deadline(*deadline_receiver.borrow_and_update()).remaining();
            if tokio::time::timeout(remaining_time, deadline_receiver.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Completes when no write is in flight.
    pub async fn wait_for_pending_writes(&self) {
        _ = self
            .0
            .write_state
            .subscribe()
            .wait_for(|write_state| write_state.in_flight_count == 0)
            .await;
    }

    /// When a write last began or ended.
    pub fn last_write_activity_at(&self) -> BootInstant {
        self.0.write_state.borrow().last_activity_at
    }

    pub(crate) fn state_file(&self) -> Option<&Arc<RuntimeStateFile>> {
        self.0.state_file.as_ref()
    }

    /// Applies `update` to the write state, and copies the result to the runtime state file.
    fn update_write_state(&self, update: impl FnOnce(&mut WriteState)) -> std::io::Result<()> {
        let mut persist_result = Ok(());
        self.0.write_state.send_modify(|write_state| {
            update(write_state);
            write_state.last_activity_at = BootInstant::now();
            if let Some(state_file) = &self.0.state_file {
                let is_writing = write_state.in_flight_count > 0;
                persist_result = state_file.set_write_state(
                    self.0.token,
                    is_writing,
                    write_state.drain_deadline,
                );
            }
        });
        persist_result
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lease").field("token", &self.token()).finish_non_exhaustive()
    }
}

fn to_memo_error(error: impl ToString) -> LeaseError {
    LeaseError::Memo(error.to_string())
}

/// One in-flight write. A sent request cannot be cancelled, so a handover waits `drain.ms` for a
/// `Write` that still exists or was dropped without [`finish`](Self::finish).
#[derive(Debug)]
#[must_use = "call `finish` once the server has responded"]
pub struct Write {
    lease: Lease,
    is_finished: bool,
}

impl Write {
    /// Records that the server has responded, or that the request was certainly not sent.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        // If the runtime state file cannot be updated, a release only waits longer than necessary.
        _ = self.lease.update_write_state(|write_state| {
            write_state.in_flight_count -= 1;
            if !self.is_finished {
                write_state.drain_deadline = BootInstant::now() + self.lease.0.drain_period;
            }
        });
    }
}
