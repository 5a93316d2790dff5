//! Unit-testing a [`Job`] or a task without ZooKeeper.
//!
//! ```
//! use ha_core::daemon::{Cycle, Job, Outcome, Schedule, Trigger};
//! use ha_core::testing::JobHarness;
//!
//! struct Counter;
//!
//! impl Job for Counter {
//!     type Memory = ();
//!
//!     fn schedule(&self) -> Schedule {
//!         Schedule::every(std::time::Duration::from_secs(60))
//!     }
//!
//!     async fn cycle(&self, (): &mut (), cycle: &Cycle) -> anyhow::Result<Outcome> {
//!         let count = cycle.lease.memo().await?.unwrap_or(0) + 1;
//!         cycle.lease.set_memo(&count).await?;
//!         Ok(Outcome { changes: [("count".into(), count)].into(), ..Outcome::default() })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! let mut harness = JobHarness::new(Counter);
//! harness.run_cycle(Trigger::Activation).await?;
//! harness.fail_over().await;
//! assert_eq!(harness.run_cycle(Trigger::Activation).await?.changes["count"], 2);
//! # Ok(())
//! # }
//! ```

use ha_election::Lease;
pub use ha_election::testing::TestElection;

use crate::daemon::{Cycle, Job, Outcome, Removals, Trigger};

/// Runs a job's cycles one at a time, under the leases of a [`TestElection`].
pub struct JobHarness<J: Job> {
    job: J,
    memory: J::Memory,
    election: TestElection,
    lease: Lease,
}

impl<J: Job> JobHarness<J> {
    /// Starts the first term, with an empty memo.
    pub fn new(job: J) -> Self {
        let mut election = TestElection::new();
        Self { job, memory: J::Memory::default(), lease: election.start_term(), election }
    }

    /// The job under test.
    pub fn job(&self) -> &J {
        &self.job
    }

    /// The job's memory in the current term.
    pub fn memory(&self) -> &J::Memory {
        &self.memory
    }

    /// The lease of the current term, which also reads and sets the memo.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Runs one cycle, in which a mass removal is held.
    pub async fn run_cycle(&mut self, trigger: Trigger) -> anyhow::Result<Outcome> {
        self.run_cycle_with(trigger, Removals::Guarded).await
    }

    /// Runs one cycle in which `removals` decides whether a mass removal is applied.
    pub async fn run_cycle_with(
        &mut self,
        trigger: Trigger,
        removals: Removals,
    ) -> anyhow::Result<Outcome> {
        self.job.cycle(&mut self.memory, &Cycle::new(self.lease.clone(), trigger, removals)).await
    }

    /// Cancels the lease, so that the job's next write is rejected.
    pub fn cancel_lease(&self) {
        self.election.cancel_lease();
    }

    /// Ends the term with [`Job::close`], and starts the next: the memory is reset, the fencing
    /// token increases, and the memo is preserved.
    pub async fn fail_over(&mut self) {
        self.election.cancel_lease();
        self.job.close(&mut self.memory).await;
        self.memory = J::Memory::default();
        self.lease = self.election.start_term();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::time::Duration;

    use super::*;
    use crate::LeaseError;
    use crate::daemon::Schedule;

    /// Makes one write in each cycle, and counts the writes in its memory and in the memo.
    #[derive(Default)]
    struct CountingJob {
        /// The memory that each call of `close` received.
        closed_memories: RefCell<Vec<u64>>,
    }

    impl Job for CountingJob {
        type Memory = u64;

        fn schedule(&self) -> Schedule {
            Schedule::every(Duration::from_secs(60))
        }

        async fn cycle(&self, write_count: &mut u64, cycle: &Cycle) -> anyhow::Result<Outcome> {
            cycle.lease.begin_write()?.finish();
            *write_count += 1;
            let total_count: u64 = cycle.lease.memo().await?.unwrap_or(0);
            cycle.lease.set_memo(&(total_count + 1)).await?;
            Ok(Outcome::default())
        }

        async fn close(&self, write_count: &mut u64) {
            self.closed_memories.borrow_mut().push(*write_count);
        }
    }

    #[tokio::test]
    async fn cancel_lease_rejects_writes_but_not_memo_updates() {
        let mut harness = JobHarness::new(CountingJob::default());
        harness.run_cycle(Trigger::Activation).await.unwrap();
        harness.cancel_lease();
        assert!(harness.lease().is_cancelled());

        let error = harness.run_cycle(Trigger::Interval).await.unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(LeaseError::Ended)), "{error}");
        assert_eq!(*harness.memory(), 1);
        harness.lease().set_memo(&7).await.unwrap();
        assert_eq!(harness.lease().memo().await.unwrap(), Some(7));
        assert!(harness.job().closed_memories.borrow().is_empty());
    }

    #[tokio::test]
    async fn fail_over_closes_the_job_resets_its_memory_and_preserves_the_memo() {
        let mut harness = JobHarness::new(CountingJob::default());
        harness.run_cycle(Trigger::Activation).await.unwrap();
        harness.run_cycle(Trigger::Interval).await.unwrap();
        let previous_lease = harness.lease().clone();

        harness.fail_over().await;
        assert_eq!(*harness.job().closed_memories.borrow(), [2]);
        assert_eq!(*harness.memory(), 0);
        assert!(harness.lease().token() > previous_lease.token());
        assert!(previous_lease.begin_write().is_err());
        assert!(previous_lease.set_memo(&0).await.is_err());

        harness.run_cycle(Trigger::Activation).await.unwrap();
        assert_eq!(harness.lease().memo().await.unwrap(), Some(3));
    }
}
