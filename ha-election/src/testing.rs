//! Leases for unit tests, without ZooKeeper.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::clock::BootInstant;
use crate::handle::{DriverMessage, FencedRequest, Handle};
use crate::lease::Lease;
use crate::machine::LeaseDeadlines;
use crate::store::{StoreError, TransactionOp};

/// An election in which the test starts and ends each term. The memo is kept in memory.
///
/// Its leases exclude no other process, so never use it outside a test.
pub struct TestElection {
    handle: Handle,
    lease: Option<Lease>,
}

impl TestElection {
    /// Creates an election with an empty memo, no term, and the server id `test`.
    pub fn new() -> Self {
        let (handle, message_receiver) = Handle::new("test", "test", None);
        std::thread::spawn(move || serve_memo(message_receiver));
        Self { handle, lease: None }
    }

    /// Ends the current term, if any, and returns the lease of the next term. Tokens start at 1.
    ///
    /// [`Lease::follows_unclean_term`] is true if the ended term left a write unfinished.
    pub fn start_term(&mut self) -> Lease {
        self.end_term();
        let is_unclean = self.lease.as_ref().is_some_and(Lease::has_unanswered_write);
        let token = self.lease.as_ref().map_or(1, |lease| lease.token() + 1);
        let never = BootInstant::NEVER;
        let deadlines = LeaseDeadlines { cancel_at: never, expires_at: never, kill_at: never };
        let lease =
            Lease::new(token, is_unclean, deadlines, Duration::MAX, None, self.handle.clone());
        self.lease = Some(lease.clone());
        lease
    }

    /// Cancels the current lease, as a handover does. Writes are rejected, but the memo can still
    /// be read and set.
    pub fn cancel_lease(&self) {
        if let Some(lease) = &self.lease {
            lease.cancel_work();
        }
    }

    /// Expires the current lease. Writes and memo requests are both rejected.
    pub fn end_term(&self) {
        if let Some(lease) = &self.lease {
            lease.set_deadlines(LeaseDeadlines::default());
        }
    }
}

impl Default for TestElection {
    fn default() -> Self {
        Self::new()
    }
}

/// Responds to the leases' requests instead of the driver, until every [`Handle`] is dropped.
fn serve_memo(mut message_receiver: UnboundedReceiver<DriverMessage>) {
    let mut memo_bytes = Vec::new();
    while let Some(message) = message_receiver.blocking_recv() {
        let DriverMessage::FencedRequest { request, response_sender, .. } = message else {
            continue;
        };
        _ = response_sender.send(match request {
            FencedRequest::ReadMemo => Ok(memo_bytes.clone()),
            FencedRequest::Commit(TransactionOp::Memo(bytes)) => {
                memo_bytes = bytes;
                Ok(Vec::new())
            }
            FencedRequest::Commit(_) => Err(StoreError::Conflict),
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::lease::LeaseError;

    #[tokio::test]
    async fn a_new_term_has_the_next_token_and_the_same_memo() {
        let mut election = TestElection::new();
        let first_lease = election.start_term();
        assert_eq!((first_lease.token(), first_lease.server_id()), (1, "test"));
        assert_eq!(first_lease.memo::<u32>().await.unwrap(), None);
        first_lease.set_memo(&41).await.unwrap();

        let second_lease = election.start_term();
        assert!(first_lease.is_cancelled() && !first_lease.is_held());
        assert!(matches!(first_lease.set_memo(&0).await, Err(LeaseError::Ended)));
        assert_eq!(second_lease.token(), 2);
        assert_eq!(second_lease.memo::<u32>().await.unwrap(), Some(41));
        second_lease.begin_write().unwrap().finish();
    }

    #[tokio::test]
    async fn a_cancelled_lease_rejects_writes_but_stores_the_memo() {
        let mut election = TestElection::new();
        let lease = election.start_term();
        assert_eq!(lease.cancelled().now_or_never(), None);
        election.cancel_lease();
        assert_eq!(lease.cancelled().now_or_never(), Some(()));
        assert!(lease.is_held());
        assert!(matches!(lease.begin_write(), Err(LeaseError::Ended)));
        lease.set_memo(&1).await.unwrap();
        assert_eq!(lease.memo::<u32>().await.unwrap(), Some(1));
    }

    #[tokio::test]
    async fn an_expired_lease_rejects_writes_and_memo_requests() {
        let mut election = TestElection::new();
        let lease = election.start_term();
        election.end_term();
        assert_eq!(lease.cancelled().now_or_never(), Some(()));
        assert!(matches!(lease.begin_write(), Err(LeaseError::Ended)));
        assert!(matches!(lease.memo::<u32>().await, Err(LeaseError::Ended)));
    }

    #[test]
    fn only_an_unfinished_write_makes_the_next_term_unclean() {
        let mut election = TestElection::new();
        let first_lease = election.start_term();
        assert!(!first_lease.follows_unclean_term());
        first_lease.begin_write().unwrap().finish();

        let lease_after_finished_write = election.start_term();
        assert!(!lease_after_finished_write.follows_unclean_term());
        drop(lease_after_finished_write.begin_write().unwrap());

        let lease_after_dropped_write = election.start_term();
        assert!(lease_after_dropped_write.follows_unclean_term());
        let _pending_write = lease_after_dropped_write.begin_write().unwrap();
        assert!(election.start_term().follows_unclean_term());
    }
}
