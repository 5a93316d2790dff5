//! The Kafka source's state during one term, and the steps of one sync.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Error, Result};
use ha_core::Lease;
use ha_core::daemon::Trigger;
use tokio::time::{Instant, timeout};

use super::consumer::GroupConsumer;
use super::delivery::{self, DeliveryMode, TIME_SLICE};
use super::reader::TopicReader;
use super::replay;
use super::topic::NotificationTopic;
use super::watermarks::format_expiry_warning;
use crate::apply::{SourceStatus, SyncContext};
use crate::memo::{Memo, Offsets};
use crate::plan::Plan;

const INITIAL_SERVICE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The upper limit of the poll interval. Some missing services are never created, because Atlas has
/// clusters that Ranger does not manage.
const MAX_SERVICE_POLL_INTERVAL: Duration = Duration::from_secs(60);
/// The delay before a `LateWriteCheck`, in which a write without a response can take effect.
const LATE_WRITE_DELAY: Duration = Duration::from_secs(5);
/// The timeout of a term's last commit. Without that commit, some records are delivered twice.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_millis(500);

/// A scheduled replay that repairs Admin if a write without a response has overwritten newer
/// writes.
struct LateWriteCheck {
    /// The offsets of the oldest records that such a write may contain.
    start_offsets: Offsets,
    due_at: Instant,
}

impl LateWriteCheck {
    fn new(start_offsets: Offsets) -> Self {
        Self { start_offsets, due_at: Instant::now() + LATE_WRITE_DELAY }
    }
}

/// The next lookup of `Memo::missing_services` in Admin.
#[derive(Clone, Copy)]
struct ServicePoll {
    due_at: Instant,
    interval: Duration,
}

/// A connection to Kafka that lasts until the end of the term.
pub struct KafkaSession {
    topic: Rc<NotificationTopic>,
    consumer: GroupConsumer,
    is_first_sync: bool,
    /// An error that occurred between two syncs, which the next sync returns.
    deferred_error: Option<Error>,
    late_write_check: Option<LateWriteCheck>,
    service_poll: Option<ServicePoll>,
}

impl KafkaSession {
    /// Connects, and starts to read at the committed offsets.
    pub async fn open_connection(topic: &Rc<NotificationTopic>, lease: &Lease) -> Result<Self> {
        let consumer = GroupConsumer::open_connection(topic, lease).await?;
        let late_write_check = (lease.follows_unclean_term())
            .then(|| LateWriteCheck::new(consumer.get_delivered_offsets()));
        Ok(Self {
            topic: topic.clone(),
            consumer,
            is_first_sync: true,
            deferred_error: None,
            late_write_check,
            service_poll: None,
        })
    }

    /// Returns when there is a change to deliver, or a status to report. This method is
    /// cancel-safe.
    pub async fn wait_for_activity(&mut self) {
        self.deferred_error = self.consumer.wait_for_activity().await.err();
    }

    /// Commits the delivered offsets, waiting at most `FINAL_COMMIT_TIMEOUT`, and disconnects.
    pub async fn commit_and_close(mut self) {
        _ = timeout(FINAL_COMMIT_TIMEOUT, self.consumer.flush_commit()).await;
    }

    /// Delivers new notifications, and then runs the replays that are due.
    ///
    /// Returns the delay until the next sync, if one is needed even without new records.
    pub async fn sync_to_admin(
        &mut self,
        context: &mut SyncContext<'_>,
        status: &mut SourceStatus,
    ) -> Result<Option<Duration>> {
        let is_retry = status.error.is_some();
        let delivery_result = self.deliver_new_records(context, is_retry).await;
        if delivery_result.as_ref().is_err_and(is_write_without_response) {
            self.late_write_check
                .get_or_insert_with(|| LateWriteCheck::new(self.consumer.get_delivered_offsets()));
        }
        // `LATE_WRITE_DELAY` counts from the time at which Admin recovers.
        if let Some(check) = &mut self.late_write_check
            && (delivery_result.is_err() || is_retry)
        {
            check.due_at = Instant::now() + LATE_WRITE_DELAY;
        }
        self.topic.metrics.lag.set(self.consumer.compute_lag());
        delivery_result?;

        let end_offsets = self.consumer.get_delivered_offsets();
        self.run_requested_replay(&end_offsets, context).await?;
        self.replay_created_services(&end_offsets, context).await?;
        self.repair_late_writes(&end_offsets, context).await?;

        self.topic.metrics.missing_service_count.set(context.memo.missing_services.len());
        status.warnings = self.collect_warnings(context.memo);
        Ok(self.compute_next_sync_delay())
    }

    async fn deliver_new_records(
        &mut self,
        context: &mut SyncContext<'_>,
        is_retry: bool,
    ) -> Result<()> {
        let is_first_sync = std::mem::replace(&mut self.is_first_sync, false);
        if let Some(error) = self.deferred_error.take() {
            return self.topic.add_diagnosis(Err(error)).await;
        }
        let is_requested = context.trigger == Trigger::Request;
        if !is_first_sync && (is_retry || is_requested) {
            self.consumer.refresh_watermarks().await?;
        }
        let mode = if is_requested {
            DeliveryMode::Drain
        } else if is_first_sync {
            DeliveryMode::FirstSlice
        } else {
            DeliveryMode::Slice
        };
        delivery::deliver_notifications(&mut self.consumer, &self.topic, context, mode).await
    }

    /// Runs the replay of `replay.from`: once for each new value, and for each requested cycle.
    async fn run_requested_replay(
        &self,
        end_offsets: &Offsets,
        context: &mut SyncContext<'_>,
    ) -> Result<()> {
        let request = self.topic.replay_request.as_ref();
        let request_text = request.map(|request| request.text.clone());
        if let Some(request) = request
            && (context.trigger == Trigger::Request
                || context.memo.completed_replay != request_text)
        {
            let reader = TopicReader::open_connection(&self.topic).await?;
            let start_offsets =
                replay::resolve_start_offsets(&request.start, &reader, end_offsets).await?;
            let plan =
                replay::plan_replay(reader, &start_offsets..end_offsets, |_| true, context.into())
                    .await?;
            apply_replay(plan, &start_offsets, context).await?;
            tracing::info!("The replay from {} is complete", request.text);
        }
        context.update_memo(|memo| memo.completed_replay = request_text).await
    }

    /// Replays the notifications of the missing services that have since been created in Admin.
    async fn replay_created_services(
        &mut self,
        end_offsets: &Offsets,
        context: &mut SyncContext<'_>,
    ) -> Result<()> {
        let is_poll_due = self.service_poll.is_none_or(|poll| poll.due_at <= Instant::now());
        if !is_poll_due && context.trigger != Trigger::Request {
            return Ok(());
        }
        let mut start_offsets = end_offsets.clone();
        let mut created_services = Vec::new();
        for (service, service_offsets) in &context.memo.missing_services {
            if context.target.admin.has_service(service).await? {
                created_services.push(service.clone());
                for (partition, offset) in &mut start_offsets {
                    *offset = service_offsets
                        .get(partition)
                        .map_or(0, |&first_offset| first_offset.min(*offset));
                }
            }
        }
        if !created_services.is_empty() {
            let is_created = |service: &str| created_services.contains(&service.into());
            let plan = self.plan_replay(&start_offsets..end_offsets, is_created, context).await?;
            let remaining_missing_services = apply_replay(plan, &start_offsets, context).await?;
            created_services.retain(|service| !remaining_missing_services.contains(service));
            context
                .update_memo(|memo| {
                    memo.missing_services.retain(|service, _| !created_services.contains(service));
                })
                .await?;
        }
        let interval = self.service_poll.map_or(INITIAL_SERVICE_POLL_INTERVAL, |poll| {
            MAX_SERVICE_POLL_INTERVAL.min(poll.interval * 3 / 2)
        });
        self.service_poll = (!context.memo.missing_services.is_empty())
            .then(|| ServicePoll { due_at: Instant::now() + interval, interval });
        Ok(())
    }

    /// Runs the `late_write_check` if it is due.
    async fn repair_late_writes(
        &mut self,
        end_offsets: &Offsets,
        context: &mut SyncContext<'_>,
    ) -> Result<()> {
        let Some(LateWriteCheck { start_offsets, due_at }) = &self.late_write_check else {
            return Ok(());
        };
        if *due_at > Instant::now() {
            return Ok(());
        }
        if start_offsets != end_offsets {
            let mut plan = self.plan_replay(start_offsets..end_offsets, |_| true, context).await?;
            // The first delivery has already logged the invalid records.
            plan.warnings.clear();
            apply_replay(plan, start_offsets, context).await?;
        }
        self.late_write_check = None;
        Ok(())
    }

    async fn plan_replay(
        &self,
        offset_range: Range<&Offsets>,
        includes_service: impl Fn(&str) -> bool,
        context: &mut SyncContext<'_>,
    ) -> Result<Plan> {
        let reader = TopicReader::open_connection(&self.topic).await?;
        replay::plan_replay(reader, offset_range, includes_service, context.into()).await
    }

    fn collect_warnings(&self, memo: &Memo) -> Vec<String> {
        let mut warnings = Vec::new();
        for service in memo.missing_services.keys() {
            warnings.push(format!(
                "Admin has no service {service:?}; its notifications are replayed once it exists"
            ));
        }
        if let Some(error) = &self.consumer.commit_error {
            warnings.push(format!("Cannot commit Kafka offsets, but delivery continues: {error}"));
        }
        if self.topic.metrics.skipped_count.get() > 0 {
            warnings.push("Some records were skipped; the log has their offsets".to_owned());
        }
        warnings.extend(self.topic.settings_warnings.iter().map(ToString::to_string));
        if self.consumer.expired_count > 0 {
            warnings.push(format_expiry_warning(self.consumer.expired_count));
        }
        warnings
    }

    fn compute_next_sync_delay(&self) -> Option<Duration> {
        let now = Instant::now();
        // Irrelevant records trigger no sync, so a sync is scheduled to bring the reported lag to
        // zero.
        let has_lag = self.topic.metrics.lag.get().record_count > 0;
        let lag_delay =
            if self.consumer.has_queued_changes() { Duration::ZERO } else { TIME_SLICE };
        let delays = [
            self.late_write_check.as_ref().map(|check| check.due_at.saturating_duration_since(now)),
            self.service_poll.map(|poll| poll.due_at.saturating_duration_since(now)),
            has_lag.then_some(lag_delay),
        ];
        delays.into_iter().flatten().min()
    }
}

fn is_write_without_response(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(ranger_client::Error::WriteOutcomeUnknown { .. }))
}

/// Applies the `plan` of a replay from `start_offsets`, and returns the services that are missing
/// in Admin.
async fn apply_replay(
    plan: Plan,
    start_offsets: &Offsets,
    context: &mut SyncContext<'_>,
) -> Result<Vec<Box<str>>> {
    let mut status = SourceStatus::default();
    let missing_services = context.apply_plan(plan, &mut status).await?.missing_services;
    for warning in status.warnings {
        tracing::warn!("In a replay: {warning}");
    }
    for service in &missing_services {
        delivery::record_missing_service(service, start_offsets, context).await?;
    }
    Ok(missing_services)
}
