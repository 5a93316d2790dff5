//! Delivering the consumer's queued changes to Admin.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout, timeout_at};

use super::consumer::GroupConsumer;
use super::topic::NotificationTopic;
use crate::apply::{Rejection, SyncContext};
use crate::atlas::build_notification_definitions;
use crate::memo::Offsets;

/// The duration of one sync under continuous load, which delays the other sources and the status
/// update.
pub const TIME_SLICE: Duration = Duration::from_secs(1);
/// The maximum number of entries in `Memo::missing_services`, which keeps the memo within its size
/// limit.
const MAX_MISSING_SERVICES: usize = 100;

/// The condition on which a delivery ends.
#[derive(Clone, Copy, PartialEq)]
pub enum DeliveryMode {
    /// Ends when the records before the current high watermarks are delivered and committed.
    Drain,
    /// Ends after `TIME_SLICE`, or when the records before the current high watermarks are
    /// delivered. The delivery waits for these records, since a new connection has fetched none
    /// yet.
    FirstSlice,
    /// Ends after `TIME_SLICE`, or immediately if no record has arrived.
    Slice,
}

/// Reads, delivers and commits notifications until `mode` ends the delivery.
pub async fn deliver_notifications(
    consumer: &mut GroupConsumer,
    topic: &NotificationTopic,
    context: &mut SyncContext<'_>,
    mode: DeliveryMode,
) -> Result<()> {
    let end_offsets = consumer.reader.watermarks.high.clone();
    let deadline = Instant::now() + TIME_SLICE;
    let mut has_delivered = false;
    loop {
        tokio::task::coop::consume_budget().await;
        topic.add_diagnosis(consumer.enqueue_available_records()).await?;
        consumer.start_commit();
        let is_finished = match mode {
            DeliveryMode::Drain => consumer.has_delivered_up_to(&end_offsets),
            DeliveryMode::FirstSlice | DeliveryMode::Slice => Instant::now() >= deadline,
        };
        if is_finished {
            break;
        } else if consumer.has_queued_changes() {
            deliver_next_group(consumer, topic, context).await?;
            has_delivered = true;
        } else if mode != DeliveryMode::Slice {
            let Some(record) = consumer.reader.read_next_before(&end_offsets).await? else { break };
            consumer.enqueue_record(record);
        } else if !has_delivered {
            break;
        } else if let Ok(activity_result) = timeout_at(deadline, consumer.wait_for_activity()).await
        {
            topic.add_diagnosis(activity_result).await?;
        }
    }
    if mode == DeliveryMode::Drain {
        _ = timeout(topic.connection.timeout, consumer.flush_commit()).await;
    }
    Ok(())
}

/// Sends one group of queued changes, and dequeues them only after Admin has responded.
async fn deliver_next_group(
    consumer: &mut GroupConsumer,
    topic: &NotificationTopic,
    context: &mut SyncContext<'_>,
) -> Result<()> {
    // The group limits how many changes are merged, and how many a failure repeats. The file's tags
    // can add ordering dependencies, so the sink groups the merged changes again.
    let queued_changes = consumer.get_queued_changes();
    let (group, backlog) =
        queued_changes.split_at(context.sink.find_next_group(queued_changes).change_count);
    let mut changes = group.to_vec();
    changes.iter_mut().for_each(|change| context.file_tags.merge_into(change));
    let definitions = build_notification_definitions(&changes);
    let rejections =
        context.sink.deliver_changes(context.target, &changes, &definitions, backlog.len()).await?;

    for (index, rejection) in &rejections {
        let origin = consumer.get_origin(*index);
        let resource = &changes[*index].resource;
        let is_deferred = *rejection == Rejection::MissingService
            && record_missing_service(&resource.service, &origin.resume_offsets, context).await?;
        if !is_deferred {
            topic.report_skipped_record(origin.position, format_args!("{resource}: {rejection}"));
        }
    }
    let delivered_count = changes.len() - rejections.len();
    context.count_changes("notifications_delivered", delivered_count);
    topic.metrics.delivered_count.update(|count| count + delivered_count as u64);
    consumer.mark_delivered(changes.len());
    Ok(())
}

/// Stores in the memo that the notifications of `service` must be replayed from `start_offsets`
/// once the service exists, unless the memo already has an entry for `service`.
///
/// Returns false if the memo is full, or if `service` is not a valid service name.
pub async fn record_missing_service(
    service: &str,
    start_offsets: &Offsets,
    context: &mut SyncContext<'_>,
) -> Result<bool> {
    let missing_services = &context.memo.missing_services;
    if missing_services.contains_key(service) {
        return Ok(true);
    }
    let is_valid_name =
        service.len() <= 255 && service.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c));
    if !is_valid_name || missing_services.len() >= MAX_MISSING_SERVICES {
        return Ok(false);
    }
    context
        .update_memo(|memo| {
            memo.missing_services.insert(service.into(), start_offsets.clone());
        })
        .await?;
    Ok(true)
}
