//! A librdkafka consumer that is assigned its partitions manually and never joins its group.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::select_all;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::stream_consumer::StreamPartitionQueue;
use rdkafka::consumer::{CommitMode, Consumer as _, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use secrecy::ExposeSecret;

use super::broker_errors::LastBrokerErrors;
use super::client_types::{KafkaRecord, OffsetQuery, PartitionEvent, PendingResponse};
use super::connection::ConnectionConfig;
use crate::atlas::RecordPosition;
use crate::memo::Offsets;

/// Whether this build can connect to Kafka.
pub const IS_BUILT_IN: bool = true;

/// The number of clients whose librdkafka threads are still running.
static RUNNING_CLIENT_COUNT: AtomicUsize = AtomicUsize::new(0);

type Consumer = StreamConsumer<LogListener>;

/// Receives librdkafka's log lines. The listener is dropped when the client's threads have exited.
struct LogListener {
    errors: Mutex<LastBrokerErrors>,
}

impl LogListener {
    fn new() -> Self {
        RUNNING_CLIENT_COUNT.fetch_add(1, SeqCst);
        Self { errors: Mutex::default() }
    }

    fn lock_errors(&self) -> MutexGuard<'_, LastBrokerErrors> {
        self.errors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for LogListener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {message}");
        if facility == "FAIL" {
            let message = message.split_once("]: ").map_or(message, |(_thread, detail)| detail);
            self.lock_errors().record_error(message, Instant::now());
        }
    }

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for LogListener {}

impl Drop for LogListener {
    fn drop(&mut self) {
        RUNNING_CLIENT_COUNT.fetch_sub(1, SeqCst);
    }
}

/// Waits up to one second for the threads of dropped clients to exit. OpenSSL frees its global
/// state when the process exits, which crashes a thread that still uses it.
pub fn wait_for_client_threads() {
    let deadline = Instant::now() + Duration::from_secs(1);
    while RUNNING_CLIENT_COUNT.load(SeqCst) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// An asynchronous client for one topic.
pub struct KafkaClient {
    /// The librdkafka consumer, which is `None` only during `drop`.
    consumer: Option<Arc<Consumer>>,
    queues: BTreeMap<i32, StreamPartitionQueue<LogListener>>,
    topic: Arc<str>,
    timeout: Duration,
}

/// The requests that block their thread until the brokers respond or `timeout` elapses.
///
/// `commit_offsets` ignores `timeout`, so a caller that waits for it must apply a separate timeout.
pub struct BlockingClient {
    consumer: Arc<Consumer>,
    topic: Arc<str>,
    timeout: Duration,
}

impl KafkaClient {
    /// Creates a client without assigned partitions.
    pub fn new(connection: &ConnectionConfig) -> Result<Self> {
        let mut config = ClientConfig::new();
        for (property_name, value) in connection.build_client_properties() {
            config.set(property_name, value.expose_secret());
        }
        config.set_log_level(RDKafkaLogLevel::Info);
        let consumer = match config.create_with_context(LogListener::new()) {
            Ok(consumer) => consumer,
            // The library's message includes the value, which may be a secret.
            Err(KafkaError::ClientConfig(_, _, property_name, _)) => {
                bail!("librdkafka rejects the value of its property {property_name}")
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Self {
            consumer: Some(Arc::new(consumer)),
            queues: BTreeMap::new(),
            topic: connection.topic.as_str().into(),
            timeout: connection.timeout,
        })
    }

    fn consumer(&self) -> &Arc<Consumer> {
        self.consumer.as_ref().expect("the consumer is taken only in drop")
    }

    /// Starts `request` immediately, on a detached thread that does not delay the process's exit.
    pub fn spawn_request<T: Send + 'static>(
        &self,
        request: impl FnOnce(&BlockingClient) -> Result<T> + Send + 'static,
    ) -> PendingResponse<T> {
        let client = BlockingClient {
            consumer: self.consumer().clone(),
            topic: self.topic.clone(),
            timeout: self.timeout,
        };
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let request_result = request(&client);
            let mut broker_errors = client.consumer.context().lock_errors();
            if request_result.is_ok() {
                *broker_errors = LastBrokerErrors::default();
            }
            let diagnosed_result = request_result.map_err(|error| {
                match broker_errors.get_likely_cause(Instant::now()) {
                    Some(cause) if is_local_error(&error) => anyhow!("{cause}"),
                    // The error's source only repeats its message, so it is dropped.
                    _ => anyhow!("{error}"),
                }
            });
            _ = sender.send(diagnosed_result);
        });
        receiver.map(|receive_result| receive_result?).boxed_local()
    }

    /// Starts to fetch the partitions in `start_offsets`, in addition to those already assigned.
    pub fn assign_partitions(&mut self, start_offsets: &Offsets) -> Result<()> {
        for &partition in start_offsets.keys() {
            let queue = (self.consumer().split_partition_queue(&self.topic, partition))
                .with_context(|| format!("librdkafka has no partition {partition}"))?;
            self.queues.insert(partition, queue);
        }
        let assignment = build_partition_list(&self.topic, start_offsets)?;
        Ok(self.consumer().incremental_assign(&assignment)?)
    }

    /// Waits for the next event of any of `partitions`, or for a client error. This method is
    /// cancel-safe.
    pub async fn receive_event(&self, partitions: &[i32]) -> Result<PartitionEvent> {
        let partition_futures =
            partitions.iter().map(|partition| self.queues[partition].recv().boxed_local());
        let error_future = self.consumer().recv().boxed_local();
        let (receive_result, ..) = select_all(partition_futures.chain([error_future])).await;
        match receive_result {
            Ok(message) => Ok(PartitionEvent::Record(KafkaRecord {
                position: RecordPosition {
                    partition: message.partition(),
                    offset: message.offset(),
                    timestamp_ms: message.timestamp().to_millis().unwrap_or_default(),
                },
                payload: message.payload().unwrap_or_default().to_vec(),
            })),
            Err(KafkaError::PartitionEOF(partition)) => {
                Ok(PartitionEvent::EndOfPartition(partition))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for KafkaClient {
    /// Closes the consumer on another thread, because closing blocks on the brokers and a handover
    /// must not block.
    fn drop(&mut self) {
        let handles = (std::mem::take(&mut self.queues), self.consumer.take());
        std::thread::spawn(move || drop(handles));
    }
}

impl BlockingClient {
    /// Returns the ids of the topic's partitions.
    pub fn fetch_partition_ids(&self) -> Result<Vec<i32>> {
        let topic_name = &self.topic;
        let metadata = self.consumer.fetch_metadata(Some(topic_name), self.timeout)?;
        let topic_metadata = (metadata.topics().first()).with_context(|| {
            format!("the brokers returned no metadata for the topic {topic_name}")
        })?;
        match topic_metadata.error().map(RDKafkaErrorCode::from) {
            None => {
                Ok(topic_metadata.partitions().iter().map(|partition| partition.id()).collect())
            }
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                bail!("there is no topic {topic_name}; Atlas creates it when it starts")
            }
            Some(code) => bail!("cannot read the topic {topic_name}: {code}"),
        }
    }

    /// Resolves `query` for each of `partitions`, and omits the partitions that have no such
    /// offset.
    pub fn fetch_offsets(&self, partitions: &[i32], query: OffsetQuery) -> Result<Offsets> {
        let offset = match query {
            OffsetQuery::LowWatermark => Offset::Beginning,
            OffsetQuery::HighWatermark => Offset::End,
            OffsetQuery::Timestamp(timestamp_ms) => Offset::Offset(timestamp_ms.max(0)),
            OffsetQuery::Committed => Offset::Invalid,
        };
        let mut request = TopicPartitionList::new();
        for &partition in partitions {
            request.add_partition_offset(&self.topic, partition, offset)?;
        }
        let response = match query {
            OffsetQuery::Committed => self.consumer.committed_offsets(request, self.timeout)?,
            _ => self.consumer.offsets_for_times(request, self.timeout)?,
        };
        let mut offsets = Offsets::new();
        for element in response.elements() {
            element.error()?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert(element.partition(), offset);
            }
        }
        Ok(offsets)
    }

    /// Commits `offsets` for the group. Kafka rejects the commit while the group has a member.
    pub fn commit_offsets(&self, offsets: &Offsets) -> Result<()> {
        match self.consumer.commit(&build_partition_list(&self.topic, offsets)?, CommitMode::Sync) {
            Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownMemberId)) => {
                bail!(
                    "the group has a member, such as a Java TagSync that is passive or just exited"
                )
            }
            result => Ok(result?),
        }
    }
}

/// Whether librdkafka raised `error` itself, such as a timeout, so that it names no cause.
fn is_local_error(error: &anyhow::Error) -> bool {
    error.is::<KafkaError>() && !error.to_string().contains("Broker: ")
}

fn build_partition_list(topic: &str, offsets: &Offsets) -> Result<TopicPartitionList> {
    let mut partition_list = TopicPartitionList::new();
    for (&partition, &offset) in offsets {
        partition_list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    }
    Ok(partition_list)
}
