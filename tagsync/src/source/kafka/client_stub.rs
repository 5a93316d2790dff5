//! The stub that replaces `client.rs` in a build without the `kafka` feature.

use anyhow::{Result, bail};

use super::client_types::{OffsetQuery, PartitionEvent, PendingResponse};
use super::connection::ConnectionConfig;
use crate::memo::Offsets;

/// Whether this build can connect to Kafka.
pub const IS_BUILT_IN: bool = false;

/// Returns immediately, since no client can exist.
pub fn wait_for_client_threads() {}

/// An uninhabited replacement for the asynchronous client, whose methods are unreachable.
pub enum KafkaClient {}

/// An uninhabited replacement for the blocking client, whose methods are unreachable.
pub enum BlockingClient {}

impl KafkaClient {
    pub fn new(_: &ConnectionConfig) -> Result<Self> {
        bail!("this build has no Kafka client")
    }

    pub fn spawn_request<T>(
        &self,
        _: impl FnOnce(&BlockingClient) -> Result<T>,
    ) -> PendingResponse<T> {
        match *self {}
    }

    pub fn assign_partitions(&mut self, _: &Offsets) -> Result<()> {
        match *self {}
    }

    pub async fn receive_event(&self, _: &[i32]) -> Result<PartitionEvent> {
        match *self {}
    }
}

impl BlockingClient {
    pub fn fetch_partition_ids(&self) -> Result<Vec<i32>> {
        match *self {}
    }

    pub fn fetch_offsets(&self, _: &[i32], _: OffsetQuery) -> Result<Offsets> {
        match *self {}
    }

    pub fn commit_offsets(&self, _: &Offsets) -> Result<()> {
        match *self {}
    }
}
