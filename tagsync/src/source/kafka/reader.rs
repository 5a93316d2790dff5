//! Reading all partitions of the topic as one sequence of changes, merged by timestamp.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use ha_core::jaas::Credentials;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::KafkaClient;
use super::client_types::{KafkaRecord, OffsetQuery, PartitionEvent, PendingResponse};
use super::topic::NotificationTopic;
use super::watermarks::{Watermarks, fetch_watermarks};
use crate::atlas::{EnvelopeDecoder, RecordPosition, parse_notification};
use crate::change::{Change, compute_hash};
use crate::memo::Offsets;

/// How often the partitions and their watermarks are requested from the brokers.
const REFRESH_INTERVAL: Duration = Duration::from_secs(3);
/// Replaces `REFRESH_INTERVAL` while a partition has records that have not arrived. After its queue
/// was full, librdkafka suspends fetching for one second unless a request wakes it.
const LAGGING_REFRESH_INTERVAL: Duration = Duration::from_millis(20);
/// The capacity of `TopicReader::latest_positions`.
const MAX_TRACKED_ENTITIES: usize = 10_000;

/// A record, and the change that it requires.
pub struct DecodedRecord {
    /// The record's partition, offset and timestamp.
    pub position: RecordPosition,
    /// The offsets from which a new reader would decode this change again.
    pub resume_offsets: Offsets,
    /// The decoded change, or `None` if the record is irrelevant to Ranger or is part of an
    /// incomplete split message.
    pub change: Result<Option<Change>>,
}

#[derive(Default)]
struct PartitionState {
    /// The offset after the last record that was returned.
    next_offset: i64,
    /// The record that was received but not yet returned.
    buffered_record: Option<KafkaRecord>,
    /// Whether the last event was the end of the partition.
    is_at_end: bool,
}

/// Reads and decodes the records of the topic, without committing offsets.
pub struct TopicReader {
    topic: Rc<NotificationTopic>,
    /// The connection to the brokers.
    pub client: KafkaClient,
    /// The watermarks at the last refresh.
    pub watermarks: Watermarks,
    partitions: BTreeMap<i32, PartitionState>,
    /// The offsets at which reading stops. With `None`, new partitions are read too.
    end_offsets: Option<Offsets>,
    decoder: EnvelopeDecoder,
    /// The newest record of each recently seen entity, by guid hash.
    latest_positions: HashMap<u64, RecordPosition>,
    pending_refresh: Option<PendingResponse<Watermarks>>,
    refreshed_at: Instant,
}

impl TopicReader {
    /// Connects and fetches the watermarks. No record is read until `start_reading`.
    pub async fn open_connection(topic: &Rc<NotificationTopic>) -> Result<Self> {
        if let Some(sasl) = &topic.connection.sasl
            && let Credentials::Kerberos(login) = &sasl.credentials
        {
            login.log_in().await?;
        }
        let client = KafkaClient::new(&topic.connection)?;
        let watermarks = client.spawn_request(fetch_watermarks).await;
        Ok(Self {
            watermarks: topic.add_diagnosis(watermarks).await?,
            topic: topic.clone(),
            client,
            partitions: BTreeMap::new(),
            end_offsets: None,
            decoder: EnvelopeDecoder::default(),
            latest_positions: HashMap::new(),
            pending_refresh: None,
            refreshed_at: Instant::now(),
        })
    }

    /// Resolves `query` for all partitions, and omits the partitions that have no such offset.
    pub async fn fetch_offsets(&self, query: OffsetQuery) -> Result<Offsets> {
        let partitions: Vec<_> = self.watermarks.high.keys().copied().collect();
        let response =
            self.client.spawn_request(move |client| client.fetch_offsets(&partitions, query));
        self.topic.add_diagnosis(response.await).await
    }

    /// Starts to read each unassigned partition at its offset in `start_offsets`, clamped to its
    /// watermarks. Reading stops at `end_offsets`, if given.
    pub fn start_reading(
        &mut self,
        start_offsets: &Offsets,
        end_offsets: Option<Offsets>,
    ) -> Result<()> {
        self.end_offsets = end_offsets;
        let mut unassigned_offsets = self.watermarks.clamp_offsets(start_offsets);
        unassigned_offsets.retain(|partition_id, _| !self.partitions.contains_key(partition_id));
        if !unassigned_offsets.is_empty() {
            self.client.assign_partitions(&unassigned_offsets)?;
        }
        for (partition_id, next_offset) in unassigned_offsets {
            self.partitions
                .insert(partition_id, PartitionState { next_offset, ..Default::default() });
        }
        Ok(())
    }

    /// Returns the offsets from which a new reader would decode every change not yet returned.
    pub fn get_resume_offsets(&self) -> Offsets {
        let mut resume_offsets: Offsets = self
            .partitions
            .iter()
            .map(|(partition_id, partition_state)| (*partition_id, partition_state.next_offset))
            .collect();
        for part_position in self.decoder.buffered_positions() {
            resume_offsets
                .entry(part_position.partition)
                .and_modify(|offset| *offset = part_position.offset.min(*offset));
        }
        resume_offsets
    }

    /// Returns how many records before `end_offsets` have not been returned.
    pub fn count_unread_records(&self, end_offsets: &Offsets) -> i64 {
        let count_unread_in_partition = |(partition_id, end_offset): (&i32, &i64)| {
            Some((end_offset - self.partitions.get(partition_id)?.next_offset).max(0))
        };
        end_offsets.iter().filter_map(count_unread_in_partition).sum()
    }

    /// Fetches the watermarks immediately, and discards a refresh that is in flight.
    pub async fn refresh_watermarks(&mut self) -> Result<()> {
        self.pending_refresh = None;
        let response = self.client.spawn_request(fetch_watermarks).await;
        let refresh_result = self.complete_refresh(response);
        self.topic.add_diagnosis(refresh_result).await
    }

    fn complete_refresh(&mut self, response: Result<Watermarks>) -> Result<()> {
        self.pending_refresh = None;
        self.refreshed_at = Instant::now();
        self.watermarks = response?;
        if self.end_offsets.is_none() {
            // Assigns the partitions that were added to the topic.
            self.start_reading(&Offsets::new(), None)?;
        }
        if self.count_unread_records(&self.watermarks.high) == 0 {
            self.expire_split_messages(Timestamp::now().as_millisecond());
        }
        Ok(())
    }

    fn expire_split_messages(&mut self, now_ms: i64) {
        self.decoder.expire_split_messages(now_ms.saturating_sub(self.topic.split_timeout_ms));
    }

    /// Returns the next record, or `None` once all records before `end_offsets` have been returned.
    pub async fn read_next_before(
        &mut self,
        end_offsets: &Offsets,
    ) -> Result<Option<DecodedRecord>> {
        let read_timeout = self.topic.connection.timeout * 2;
        let deadline = Instant::now() + read_timeout;
        while self.count_unread_records(end_offsets) > 0 {
            if let Ok(read_result) = timeout(Duration::from_secs(1), self.read_next()).await {
                return self.topic.add_diagnosis(read_result).await.map(Some);
            }
            // The unread offsets may belong to transaction markers, which are never delivered.
            if self.partitions.iter().all(|(partition_id, partition_state)| {
                partition_state.is_at_end || self.is_finished(*partition_id)
            }) {
                break;
            }
            if Instant::now() > deadline {
                bail!("Kafka has unread records, but delivered none within {read_timeout:?}");
            }
        }
        Ok(None)
    }

    /// Whether the partition `partition_id` has reached its offset in `end_offsets`.
    fn is_finished(&self, partition_id: i32) -> bool {
        let Some(end_offsets) = &self.end_offsets else { return false };
        let PartitionState { next_offset, buffered_record, .. } = &self.partitions[&partition_id];
        let offset = buffered_record.as_ref().map_or(*next_offset, |record| record.position.offset);
        end_offsets.get(&partition_id).is_none_or(|&end_offset| offset >= end_offset)
    }

    /// Waits for the next record. This method is cancel-safe.
    ///
    /// Atlas sets no record key, so the notifications of one entity are spread over all partitions.
    /// To preserve their order, a record is returned only when no partition can have an older one.
    pub async fn read_next(&mut self) -> Result<DecodedRecord> {
        loop {
            if let Some(response) = self.pending_refresh.as_mut().and_then(FutureExt::now_or_never)
            {
                self.complete_refresh(response)?;
            }
            if self.pending_refresh.is_none() && self.refreshed_at.elapsed() >= REFRESH_INTERVAL {
                self.pending_refresh = Some(self.client.spawn_request(fetch_watermarks));
            }
            if let Some((position, reason)) = self.decoder.discarded_messages.pop() {
                let resume_offsets = self.get_resume_offsets();
                return Ok(DecodedRecord {
                    position,
                    resume_offsets,
                    change: Err(anyhow!(reason)),
                });
            }

            let iter_unfinished_partitions = || {
                self.partitions.iter().filter(|(partition_id, _)| !self.is_finished(**partition_id))
            };
            let unbuffered_ids: Vec<_> = iter_unfinished_partitions()
                .filter(|(_, partition_state)| partition_state.buffered_record.is_none())
                .map(|(partition_id, _)| *partition_id)
                .collect();
            if let Some(event) = self.client.receive_event(&unbuffered_ids).now_or_never() {
                self.handle_event(event?);
                continue;
            }
            let oldest_position = iter_unfinished_partitions()
                .filter_map(|(_, partition_state)| {
                    Some(partition_state.buffered_record.as_ref()?.position)
                })
                .min_by_key(|position| position.timestamp_ms);
            let awaited_ids: Vec<_> = unbuffered_ids
                .iter()
                .filter(|partition_id| !self.partitions[partition_id].is_at_end)
                .collect();
            if let Some(oldest_position) = oldest_position
                && awaited_ids.is_empty()
            {
                return Ok(self.decode_buffered_record(oldest_position.partition));
            }

            let is_lagging = awaited_ids.iter().any(|partition_id| {
                self.watermarks.high.get(partition_id)
                    > Some(&self.partitions[partition_id].next_offset)
            });
            let refresh_interval =
                if is_lagging { LAGGING_REFRESH_INTERVAL } else { REFRESH_INTERVAL };
            self.wait_for_event_or_refresh(&unbuffered_ids, refresh_interval).await?;
        }
    }

    /// Handles one event of `partition_ids`, or starts or completes one refresh of the watermarks.
    async fn wait_for_event_or_refresh(
        &mut self,
        partition_ids: &[i32],
        refresh_interval: Duration,
    ) -> Result<()> {
        let is_refreshing = self.pending_refresh.is_some();
        tokio::select! {
            event = self.client.receive_event(partition_ids) => self.handle_event(event?),
            Some(response) = OptionFuture::from(self.pending_refresh.as_mut()) => {
                self.complete_refresh(response)?;
            }
            () = sleep_until(self.refreshed_at + refresh_interval), if !is_refreshing => {
                self.pending_refresh = Some(self.client.spawn_request(fetch_watermarks));
            }
        }
        Ok(())
    }

    fn handle_event(&mut self, event: PartitionEvent) {
        let (partition_id, record) = match event {
            PartitionEvent::Record(record) => (record.position.partition, Some(record)),
            PartitionEvent::EndOfPartition(partition_id) => (partition_id, None),
        };
        if let Some(partition_state) = self.partitions.get_mut(&partition_id) {
            partition_state.is_at_end = record.is_none();
            partition_state.buffered_record = record;
        }
    }

    fn decode_buffered_record(&mut self, partition_id: i32) -> DecodedRecord {
        let resume_offsets = self.get_resume_offsets();
        let partition_state =
            self.partitions.get_mut(&partition_id).expect("the partition is assigned");
        let record =
            partition_state.buffered_record.take().expect("the partition has a buffered record");
        partition_state.next_offset = record.position.offset + 1;
        self.expire_split_messages(record.position.timestamp_ms);
        let change = self.decode_change(&record);
        DecodedRecord { position: record.position, resume_offsets, change }
    }

    fn decode_change(
        &mut self,
        KafkaRecord { position, payload }: &KafkaRecord,
    ) -> Result<Option<Change>> {
        let is_single_partition = self.partitions.len() == 1;
        let Some(json) = self.decoder.decode_record(*position, payload, is_single_partition)?
        else {
            return Ok(None);
        };
        let Some(change) = parse_notification(&json, &self.topic.mappers)? else { return Ok(None) };
        if is_single_partition {
            return Ok(Some(change));
        }

        // Despite the merge, a record can arrive after a newer one when its partition was at its
        // end. Such a record is outdated.
        if self.latest_positions.len() == MAX_TRACKED_ENTITIES {
            self.latest_positions.clear();
        }
        let guid_hash = compute_hash(&change.resource.guid);
        let latest_position = self.latest_positions.entry(guid_hash).or_insert(*position);
        if latest_position.partition != position.partition
            && latest_position.timestamp_ms > position.timestamp_ms
        {
            return Ok(None);
        }
        *latest_position = *position;
        Ok(Some(change))
    }
}
