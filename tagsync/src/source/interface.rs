//! The interface that every tag source implements.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::{Finding, Measure, Removals};
use ranger_client::Admin;

use crate::apply::{SourceStatus, SyncContext};
use crate::memo::Memo;
use crate::plan::{FileOwnedTags, Plan};

const DEFAULT_MAX_RETRY_DELAY: Duration = Duration::from_secs(15);

/// A system from which tags are synced to Admin.
///
/// The instance that `SOURCE_TYPES` creates lives as long as the process, and serves
/// [`check`](Self::check), [`start_watching`](Self::start_watching) and
/// [`collect_metrics`](Self::collect_metrics). Each term, and the `plan` command, uses a separate
/// instance from [`clone_for_term`](Self::clone_for_term), whose fields hold the per-term state.
///
/// A cycle calls:
/// 1. [`prepare_sync`](Self::prepare_sync) on each source that is due;
/// 2. [`sync_to_admin`](Self::sync_to_admin) on each source that is due and prepared, streaming
///    sources first;
/// 3. [`take_resync_request`](Self::take_resync_request) on every source.
///
/// A source is due in the first cycle of a term, on an operator's request, in a verification cycle,
/// when [`wait_for_change`](Self::wait_for_change) has returned, and when the delay after its last
/// sync has elapsed. The `plan` command calls `prepare_sync`, and then
/// [`compute_plan`](Self::compute_plan).
#[async_trait(?Send)]
pub trait Source {
    /// The source's name in the output of `plan`. The memo stores the name too, so it must never
    /// change.
    fn name(&self) -> &'static str;

    /// Returns an instance that shares the configuration of `self`, and has new per-term state.
    fn clone_for_term(&self) -> Box<dyn Source>;

    /// Tests that the source can be read, and changes nothing. This method may run during a sync.
    async fn check(&self) -> Vec<Finding>;

    /// Computes the changes that a sync would write, without writing them.
    async fn compute_plan(&self, context: PlanContext<'_>) -> Result<Plan>;

    /// Writes the source's changes to Admin, and its warnings and held removals to `status`.
    ///
    /// Returns the delay until the next sync, or `None` to wait for a change. After an error the
    /// sync is retried with exponential backoff, and the other sources are still synced.
    async fn sync_to_admin(
        &mut self,
        context: &mut SyncContext<'_>,
        status: &mut SourceStatus,
    ) -> Result<Option<Duration>>;

    /// Reads the input that other sources depend on, before any source syncs. An error counts as a
    /// failed sync.
    async fn prepare_sync(&mut self, _file_tags: &mut FileOwnedTags) -> Result<()> {
        Ok(())
    }

    /// Whether the input that [`prepare_sync`](Self::prepare_sync) reads is available for a sync.
    fn is_prepared(&self) -> bool {
        true
    }

    /// Returns whether the writes of other sources in this cycle require another sync of this
    /// source.
    fn take_resync_request(&mut self, _file_tags: &mut FileOwnedTags) -> bool {
        false
    }

    /// Whether the source delivers a stream of events, as opposed to its complete state.
    ///
    /// While its last sync succeeded, a streaming source is due in every cycle, and the failure of
    /// another source does not delay the next cycle. After a failure it waits for its backoff.
    fn is_streaming(&self) -> bool {
        false
    }

    /// The upper limit of the backoff after failed syncs.
    fn max_retry_delay(&self) -> Duration {
        DEFAULT_MAX_RETRY_DELAY
    }

    /// Starts the change detection that a fast takeover needs. This method is called once, before
    /// any term.
    fn start_watching(&self) {}

    /// Returns when the source has unsynced changes. An implementation must be cancel-safe.
    async fn wait_for_change(&mut self) {
        std::future::pending().await
    }

    /// Saves progress at the end of a term. An implementation must not start a write to Admin.
    async fn close_term(&mut self) {}

    /// The source's metrics for `/status` and `/metrics`.
    fn collect_metrics(&self) -> Vec<Measure> {
        Vec::new()
    }
}

/// The inputs of planning. Unlike a [`SyncContext`], it cannot write to Admin or to the memo.
pub struct PlanContext<'a> {
    /// The Admin whose rows the source is compared with.
    pub admin: &'a Admin,
    /// The stored memo.
    pub memo: &'a Memo,
    /// Whether a mass removal is allowed.
    pub removals: Removals,
    /// The tag file's tags, which other sources must preserve.
    pub file_tags: &'a mut FileOwnedTags,
}

impl<'a> From<&'a mut SyncContext<'_>> for PlanContext<'a> {
    fn from(context: &'a mut SyncContext<'_>) -> Self {
        Self {
            admin: context.target.admin,
            memo: context.memo,
            removals: context.removals,
            file_tags: context.file_tags,
        }
    }
}
