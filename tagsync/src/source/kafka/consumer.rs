//! The consumer group's progress: the queue of undelivered changes and the committed offsets.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use ha_core::Lease;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::client_types::{OffsetQuery, PendingResponse};
use super::metrics::ConsumerLag;
use super::reader::{DecodedRecord, TopicReader};
use super::topic::NotificationTopic;
use crate::atlas::RecordPosition;
use crate::change::Change;
use crate::memo::Offsets;

/// The queue length at which reading ahead of delivery stops.
const MAX_QUEUED_CHANGES: usize = 1000;
const COMMIT_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The record from which a queued change was decoded.
pub struct ChangeOrigin {
    /// The record's partition, offset and timestamp.
    pub position: RecordPosition,
    /// The offsets from which a new reader would decode the change again.
    pub resume_offsets: Offsets,
}

/// Reads the topic from the group's committed offsets, and commits the offsets of delivered
/// records.
pub struct GroupConsumer {
    topic: Rc<NotificationTopic>,
    /// The reader that fills the queue.
    pub reader: TopicReader,
    lease: Lease,
    /// The changes that were read but not yet delivered.
    queued_changes: VecDeque<Change>,
    /// The origin of each entry of `queued_changes`, which the sink needs as a separate slice.
    origins: VecDeque<ChangeOrigin>,
    committed_offsets: Offsets,
    pending_commit: Option<PendingResponse<Offsets>>,
    next_commit_at: Instant,
    /// The error of the last commit, if it failed.
    pub commit_error: Option<String>,
    /// The number of records that Kafka deleted before they were read.
    pub expired_count: i64,
}

impl GroupConsumer {
    /// Starts to read at the committed offsets. Ranger's TagSync commits the offset of its last
    /// record instead of the next one, so after a migration that record is delivered again.
    pub async fn open_connection(topic: &Rc<NotificationTopic>, lease: &Lease) -> Result<Self> {
        let mut reader = TopicReader::open_connection(topic).await?;
        let start_offsets = reader.fetch_offsets(OffsetQuery::Committed).await?;
        reader.start_reading(&start_offsets, None)?;
        Ok(Self {
            expired_count: reader.watermarks.count_expired_records(&start_offsets),
            committed_offsets: reader.get_resume_offsets(),
            topic: topic.clone(),
            reader,
            lease: lease.clone(),
            queued_changes: VecDeque::new(),
            origins: VecDeque::new(),
            pending_commit: None,
            next_commit_at: Instant::now(),
            commit_error: None,
        })
    }

    /// Fetches the watermarks immediately, and updates `expired_count` if unread records have
    /// expired.
    pub async fn refresh_watermarks(&mut self) -> Result<()> {
        self.reader.refresh_watermarks().await?;
        let resume_offsets = self.reader.get_resume_offsets();
        let expired_count = self.reader.watermarks.count_expired_records(&resume_offsets);
        if expired_count > 0 {
            self.expired_count = expired_count;
        }
        Ok(())
    }

    /// Whether any change is waiting for delivery.
    pub fn has_queued_changes(&self) -> bool {
        !self.queued_changes.is_empty()
    }

    /// Returns the undelivered changes, oldest first.
    pub fn get_queued_changes(&mut self) -> &[Change] {
        self.queued_changes.make_contiguous()
    }

    /// Returns the origin of the queued change at `index`.
    pub fn get_origin(&self, index: usize) -> &ChangeOrigin {
        &self.origins[index]
    }

    /// Removes the first `change_count` changes from the queue, which allows their offsets to be
    /// committed.
    pub fn mark_delivered(&mut self, change_count: usize) {
        self.queued_changes.drain(..change_count);
        self.origins.drain(..change_count);
    }

    /// Returns the offsets before which every record has been delivered or skipped.
    pub fn get_delivered_offsets(&self) -> Offsets {
        match self.origins.front() {
            Some(origin) => origin.resume_offsets.clone(),
            None => self.reader.get_resume_offsets(),
        }
    }

    /// Whether no record before `end_offsets` is unread or queued.
    pub fn has_delivered_up_to(&self, end_offsets: &Offsets) -> bool {
        let is_before_end = |ChangeOrigin { position, .. }: &ChangeOrigin| {
            end_offsets
                .get(&position.partition)
                .is_some_and(|&end_offset| position.offset < end_offset)
        };
        self.reader.count_unread_records(end_offsets) == 0
            && !self.origins.iter().any(is_before_end)
    }

    /// Counts the unread and the queued records, and computes the age of the oldest queued one.
    pub fn compute_lag(&self) -> ConsumerLag {
        let unread_count = self.reader.count_unread_records(&self.reader.watermarks.high);
        let now_ms = Timestamp::now().as_millisecond();
        let oldest_timestamp_ms =
            self.origins.front().map_or(now_ms, |origin| origin.position.timestamp_ms);
        ConsumerLag {
            record_count: unread_count + self.queued_changes.len() as i64,
            oldest_age_seconds: now_ms.saturating_sub(oldest_timestamp_ms).max(0) as f64 / 1000.0,
        }
    }

    /// Queues the change of `record`, or reports the record as skipped if it is invalid.
    pub fn enqueue_record(&mut self, record: DecodedRecord) {
        let DecodedRecord { position, resume_offsets, change } = record;
        match change {
            Ok(Some(change)) => {
                self.queued_changes.push_back(change);
                self.origins.push_back(ChangeOrigin { position, resume_offsets });
            }
            Ok(None) => {}
            Err(error) => self.topic.report_skipped_record(position, format_args!("{error:#}")),
        }
    }

    /// Queues the records that have already arrived, without waiting for more.
    pub fn enqueue_available_records(&mut self) -> Result<()> {
        for _ in self.queued_changes.len()..MAX_QUEUED_CHANGES {
            let Some(record) = self.reader.read_next().now_or_never() else { break };
            self.enqueue_record(record?);
        }
        Ok(())
    }

    /// Reads and commits until a change is queued, a record is skipped, or commits start or stop
    /// failing. This method is cancel-safe.
    pub async fn wait_for_activity(&mut self) -> Result<()> {
        let skipped_count = self.topic.metrics.skipped_count.get();
        let had_commit_error = self.commit_error.is_some();
        while !self.has_queued_changes()
            && self.topic.metrics.skipped_count.get() == skipped_count
            && self.commit_error.is_some() == had_commit_error
        {
            tokio::task::coop::consume_budget().await;
            self.start_commit();
            let is_backing_off = self.next_commit_at > Instant::now();
            tokio::select! {
                biased;
                Some(commit_result) = OptionFuture::from(self.pending_commit.as_mut()) => {
                    self.complete_commit(commit_result);
                }
                record = self.reader.read_next() => self.enqueue_record(record?),
                () = sleep_until(self.next_commit_at), if is_backing_off => {}
            }
        }
        Ok(())
    }

    /// Starts to commit the delivered offsets in the background, so that delivery never waits. No
    /// commit starts during another commit, during the backoff, or without the lease.
    pub fn start_commit(&mut self) {
        if let Some(commit_result) = self.pending_commit.as_mut().and_then(FutureExt::now_or_never)
        {
            self.complete_commit(commit_result);
        }
        let is_backing_off = self.next_commit_at > Instant::now();
        if self.pending_commit.is_some() || is_backing_off || !self.lease.is_held() {
            return;
        }
        let delivered_offsets = self.get_delivered_offsets();
        if delivered_offsets != self.committed_offsets {
            self.pending_commit = Some(self.reader.client.spawn_request(|client| {
                client.commit_offsets(&delivered_offsets)?;
                Ok(delivered_offsets)
            }));
        }
    }

    fn complete_commit(&mut self, commit_result: Result<Offsets>) {
        self.pending_commit = None;
        match commit_result {
            Ok(offsets) => {
                self.committed_offsets = offsets;
                self.commit_error = None;
            }
            Err(error) => {
                self.commit_error = Some(format!("{error:#}"));
                self.next_commit_at = Instant::now() + COMMIT_RETRY_DELAY;
            }
        }
    }

    /// Commits the delivered offsets and waits for the result, even during the backoff.
    pub async fn flush_commit(&mut self) {
        self.wait_for_pending_commit().await;
        self.next_commit_at = Instant::now();
        self.start_commit();
        self.wait_for_pending_commit().await;
    }

    async fn wait_for_pending_commit(&mut self) {
        if let Some(commit) = &mut self.pending_commit {
            let commit_result = commit.await;
            self.complete_commit(commit_result);
        }
    }
}
