//! One cycle: which sources are due, the order in which they sync, and the combined outcome.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::select_all;
use ha_core::daemon::{Cycle, Outcome, Removals, RetryTimer, Trigger};
use ranger_client::Admin;

use crate::apply::{AdminTarget, ChangeSink, SourceStatus, SyncContext};
use crate::memo::Memo;
use crate::plan::{FileOwnedTags, Plan};
use crate::snapshot;
use crate::source::{PlanContext, Source};

/// The delay after a source's first failure. The delay doubles up to `Source::max_retry_delay`.
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Computes the plan of each of `sources`, in their order, without writing anything.
///
/// Each plan is passed to `on_plan` with its source's name, so that only one plan is in memory at a
/// time.
pub async fn plan_cycle(
    sources: &[Box<dyn Source>],
    admin: &Admin,
    memo: &Memo,
    removals: Removals,
    mut on_plan: impl FnMut(&'static str, Plan),
) -> Result<()> {
    let mut file_tags = FileOwnedTags::default();
    let mut term_sources: Vec<_> = sources.iter().map(|source| source.clone_for_term()).collect();
    for source in &mut term_sources {
        source.prepare_sync(&mut file_tags).await?;
    }
    for source in term_sources {
        let context = PlanContext { admin, memo, removals, file_tags: &mut file_tags };
        on_plan(source.name(), source.compute_plan(context).await?);
    }
    Ok(())
}

/// The state that the cycles of one term share.
#[derive(Default)]
pub struct TermState {
    /// This term's instance of each source. The list is empty until the first cycle.
    sources: Vec<ScheduledSource>,
    /// A copy of the stored memo, or `None` until the first cycle has read the memo.
    memo: Option<Memo>,
    sink: ChangeSink,
    file_tags: FileOwnedTags,
}

impl TermState {
    /// Syncs each source that is due. The failure of one source does not prevent the others' syncs.
    pub async fn run_cycle(
        &mut self,
        configured_sources: &[Box<dyn Source>],
        admin: &Admin,
        Cycle { lease, trigger, removals, .. }: &Cycle,
    ) -> Result<Outcome> {
        let is_full_sync =
            self.memo.is_none() || matches!(trigger, Trigger::Request | Trigger::Verification);
        if self.sources.is_empty() {
            let instances = configured_sources.iter().map(|source| source.clone_for_term());
            self.sources = instances.map(ScheduledSource::new).collect();
        }
        let memo = match &mut self.memo {
            Some(memo) => memo,
            None => self.memo.insert(lease.memo().await?.unwrap_or_default()),
        };
        let mut context = SyncContext {
            target: AdminTarget { admin, writer: admin.create_writer(lease) },
            lease,
            trigger: *trigger,
            removals: *removals,
            sink: &mut self.sink,
            memo,
            file_tags: &mut self.file_tags,
            change_counts: BTreeMap::new(),
        };
        sync_due_sources(&mut self.sources, &mut context, is_full_sync).await?;
        build_outcome(&self.sources, context.change_counts)
    }

    /// Returns when a source has changed or its timer has expired. This method is cancel-safe.
    pub async fn wait_for_due_source(&mut self) {
        if self.sources.is_empty() {
            return pending().await;
        }
        select_all(self.sources.iter_mut().map(|source| Box::pin(source.wait_until_due()))).await;
    }

    /// Notifies each source that the term is ending.
    pub async fn close_sources(&mut self) {
        for scheduled_source in &mut self.sources {
            scheduled_source.source.close_term().await;
        }
    }
}

async fn sync_due_sources(
    sources: &mut [ScheduledSource],
    context: &mut SyncContext<'_>,
    is_full_sync: bool,
) -> Result<()> {
    // Preparation precedes every sync, because all sources must preserve the tag file's tags.
    for scheduled_source in sources.iter_mut() {
        if (is_full_sync || scheduled_source.is_due())
            && let Err(error) = scheduled_source.source.prepare_sync(context.file_tags).await
        {
            scheduled_source.record_result(Err(error));
        }
    }

    // Streaming sources sync first, because their latency matters most. The sort is stable.
    let mut sync_order: Vec<_> = sources.iter_mut().collect();
    sync_order.sort_by_key(|scheduled_source| !scheduled_source.source.is_streaming());
    for scheduled_source in sync_order {
        if (is_full_sync || scheduled_source.is_due()) && scheduled_source.source.is_prepared() {
            // A stream delivers each event once, so it cannot postpone a removal until the tag
            // file is readable again.
            if scheduled_source.source.is_streaming() && context.file_tags.needs_recovery() {
                *context.file_tags =
                    snapshot::recover_file_tags(context.target.admin, context.memo).await?;
            }
            let sync_result =
                scheduled_source.source.sync_to_admin(context, &mut scheduled_source.status).await;
            scheduled_source.record_result(sync_result);
        }
    }

    for scheduled_source in sources {
        if scheduled_source.source.take_resync_request(context.file_tags) {
            scheduled_source.timer.schedule_after(Duration::ZERO);
        }
    }
    Ok(())
}

/// Combines the status of all sources, including those that were not due in this cycle.
fn build_outcome(sources: &[ScheduledSource], changes: BTreeMap<String, u64>) -> Result<Outcome> {
    let iter_statuses = || sources.iter().map(|scheduled_source| &scheduled_source.status);
    let failures: Vec<_> = iter_statuses().filter_map(|status| status.error.clone()).collect();
    // After an `Err` the runner delays the next cycle, which must not happen to a healthy stream.
    let has_healthy_stream = sources.iter().any(ScheduledSource::is_healthy_stream);
    ensure!(failures.is_empty() || has_healthy_stream, "{}", failures.join("; and "));
    Ok(Outcome {
        changes,
        held: iter_statuses().find_map(|status| status.held.clone()),
        warnings: iter_statuses().flat_map(|status| status.warnings.iter().cloned()).collect(),
        failures,
        ..Outcome::default()
    })
}

/// A source's instance for one term, with the result of its last sync and the time of its next
/// sync.
struct ScheduledSource {
    source: Box<dyn Source>,
    status: SourceStatus,
    timer: RetryTimer,
}

impl ScheduledSource {
    fn new(source: Box<dyn Source>) -> Self {
        Self { source, status: SourceStatus::default(), timer: RetryTimer::default() }
    }

    fn is_healthy_stream(&self) -> bool {
        self.source.is_streaming() && self.status.error.is_none()
    }

    fn is_due(&self) -> bool {
        self.is_healthy_stream() || self.timer.is_due()
    }

    /// Schedules the next sync: after the delay in `Ok`, or with backoff after an `Err`.
    fn record_result(&mut self, result: Result<Option<Duration>>) {
        match result {
            Ok(next_delay) => {
                self.timer.record_success(next_delay);
                self.status.error = None;
            }
            Err(error) => {
                self.timer.record_failure(INITIAL_RETRY_DELAY, self.source.max_retry_delay());
                self.status.error = Some(format!("{error:#}"));
            }
        }
    }

    async fn wait_until_due(&mut self) {
        // A failed stream still has undelivered events, which would bypass the backoff.
        let is_failed_stream = self.source.is_streaming() && self.status.error.is_some();
        tokio::select! {
            () = self.source.wait_for_change(), if !is_failed_stream => {
                self.timer.schedule_after(Duration::ZERO);
            }
            () = self.timer.wait_until_due() => {}
        }
    }
}
