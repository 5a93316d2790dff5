//! The range of offsets that the brokers retain in each partition.

use anyhow::Result;

use super::client::BlockingClient;
use super::client_types::OffsetQuery;
use crate::memo::Offsets;

/// The low and the high watermark of each partition.
pub struct Watermarks {
    /// The offset of the oldest retained record.
    low: Offsets,
    /// The offset after the newest record.
    pub high: Offsets,
}

/// Requests the topic's partitions and their watermarks from the brokers.
pub fn fetch_watermarks(client: &BlockingClient) -> Result<Watermarks> {
    let partitions = client.fetch_partition_ids()?;
    Ok(Watermarks {
        low: client.fetch_offsets(&partitions, OffsetQuery::LowWatermark)?,
        high: client.fetch_offsets(&partitions, OffsetQuery::HighWatermark)?,
    })
}

impl Watermarks {
    /// Returns an offset for every partition: its offset in `requested_offsets` if that offset is
    /// between the watermarks, and otherwise the low watermark.
    pub fn clamp_offsets(&self, requested_offsets: &Offsets) -> Offsets {
        let clamp_offset = |(&partition, &high_watermark): (&i32, &i64)| {
            let low_watermark = self.get_low_watermark(partition);
            let offset = requested_offsets
                .get(&partition)
                .filter(|offset| (low_watermark..=high_watermark).contains(offset));
            (partition, offset.copied().unwrap_or(low_watermark))
        };
        self.high.iter().map(clamp_offset).collect()
    }

    /// Returns the number of records at or after `requested_offsets` that the brokers have already
    /// deleted.
    pub fn count_expired_records(&self, requested_offsets: &Offsets) -> i64 {
        let count_expired_in_partition = |(&partition, &offset): (&i32, &i64)| {
            let is_in_log =
                self.high.get(&partition).is_some_and(|&high_watermark| offset <= high_watermark);
            is_in_log.then(|| (self.get_low_watermark(partition) - offset).max(0))
        };
        requested_offsets.iter().filter_map(count_expired_in_partition).sum()
    }

    fn get_low_watermark(&self, partition: i32) -> i64 {
        self.low.get(&partition).copied().unwrap_or_default()
    }
}

/// Returns the warning about `record_count` records that expired unread.
pub fn format_expiry_warning(record_count: i64) -> String {
    format!(
        "Kafka deleted {record_count} records before they were read; an atlasrest download restores \
         their changes"
    )
}
