//! The types that the Kafka client and its stub both use.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::atlas::RecordPosition;

/// The result of a request to the brokers that is in flight.
pub type PendingResponse<T> = LocalBoxFuture<'static, Result<T>>;

/// Which offset of a partition to look up.
#[derive(Clone, Copy)]
pub enum OffsetQuery {
    /// The offset of the oldest retained record.
    LowWatermark,
    /// The offset after the newest record.
    HighWatermark,
    /// The offset of the first record at or after this Unix time in milliseconds.
    Timestamp(i64),
    /// The consumer group's committed offset.
    Committed,
}

/// A Kafka record.
pub struct KafkaRecord {
    /// The record's partition, offset and timestamp.
    pub position: RecordPosition,
    /// The record's value.
    pub payload: Vec<u8>,
}

/// The result of polling partitions.
pub enum PartitionEvent {
    /// The next record of a partition.
    Record(KafkaRecord),
    /// The partition with this id has no more records at present.
    EndOfPartition(i32),
}
