//! A Kafka topic: producing records as Atlas does, and managing partitions and offsets.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::Kafka;
use crate::wait::{WAIT_TIMEOUT, run_blocking, wait_until};

/// A topic and a consumer group that no other test uses.
pub struct Topic {
    name: String,
    config: ClientConfig,
    producer: BaseProducer,
    /// Reads and commits the group's offsets without joining the group.
    offset_client: BaseConsumer,
}

impl Kafka {
    /// Creates a uniquely named topic with `partition_count` partitions.
    pub fn create_topic(&self, partition_count: i32) -> Topic {
        static NEXT_TOPIC_NUMBER: AtomicU32 = AtomicU32::new(0);
        let name = format!("entities-{}", NEXT_TOPIC_NUMBER.fetch_add(1, Ordering::Relaxed));
        let mut config = self.build_client_config();
        let admin_client: AdminClient<DefaultClientContext> =
            config.create().expect("create an admin client");
        let new_topics = [NewTopic::new(&name, partition_count, TopicReplication::Fixed(1))];
        let topic_results =
            run_blocking(admin_client.create_topics(&new_topics, &AdminOptions::new()));
        topic_results.expect("connect to Kafka").remove(0).expect("create a topic");

        let producer =
            config.clone().set("linger.ms", "0").set("enable.idempotence", "true").create();
        config.set("group.id", format!("{name}-readers")).set("enable.auto.commit", "false");
        let offset_client = config.create().expect("create a consumer");
        let topic =
            Topic { name, config, producer: producer.expect("create a producer"), offset_client };
        topic.wait_for_partition_leaders(partition_count);
        topic
    }
}

impl Topic {
    /// The topic name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The settings that make TagSync consume this topic through the `PLAINTEXT` listener.
    pub fn settings(&self) -> [(&'static str, String); 4] {
        let get_config = |key| self.config.get(key).expect("the key is set").to_owned();
        [
            ("ranger.tagsync.source.atlas", true.to_string()),
            ("atlas.kafka.bootstrap.servers", get_config("bootstrap.servers")),
            ("atlas.kafka.entities.group.id", get_config("group.id")),
            ("atlas.notification.entities.topic.name", self.name.clone()),
        ]
    }

    /// Appends `records` to partition 0, and waits until the broker has acknowledged them.
    pub fn send_records(&self, records: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.send_to_partitions(records.into_iter().map(|record| (0, None, record)));
    }

    /// Appends `records`, each given as a partition, an optional timestamp in Unix milliseconds,
    /// and a value. An empty value is sent as null.
    pub fn send_to_partitions(
        &self,
        records: impl IntoIterator<Item = (i32, Option<i64>, impl AsRef<[u8]>)>,
    ) {
        for (partition, timestamp, value) in records {
            let payload = Some(value.as_ref()).filter(|value| !value.is_empty());
            let mut record: BaseRecord<(), [u8]> = BaseRecord::to(&self.name).partition(partition);
            record.payload = payload;
            record.timestamp = timestamp;
            while let Err((_, unsent_record)) = self.producer.send(record) {
                assert!(
                    self.producer.in_flight_count() > 0,
                    "the producer rejected a record although its queue is empty"
                );
                self.producer.poll(Duration::from_millis(10));
                record = unsent_record;
            }
        }
        // `Producer::flush` polls only every 100 ms.
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(Duration::from_millis(1));
        }
    }

    /// Increases the number of partitions to `partition_count`.
    pub fn set_partition_count(&self, partition_count: i32) {
        let admin_client: AdminClient<DefaultClientContext> =
            self.config.create().expect("create an admin client");
        let new_partitions = [NewPartitions::new(&self.name, partition_count as usize)];
        let topic_results =
            run_blocking(admin_client.create_partitions(&new_partitions, &AdminOptions::new()));
        topic_results.expect("connect to Kafka").remove(0).expect("add partitions");
        self.wait_for_partition_leaders(partition_count);
    }

    fn wait_for_partition_leaders(&self, partition_count: i32) {
        for partition in 0..partition_count {
            wait_until(&format!("partition {partition} has a leader"), || {
                let client = self.producer.client();
                client.fetch_metadata(Some(&self.name), WAIT_TIMEOUT).expect("connect to Kafka");
                client.fetch_watermarks(&self.name, partition, Duration::from_secs(1)).is_ok()
            });
        }
    }

    /// Returns the group's committed offset in `partition`, if it has one.
    pub fn get_committed_offset(&self, partition: i32) -> Option<i64> {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(&self.name, partition);
        let offsets = self
            .offset_client
            .committed_offsets(partitions, WAIT_TIMEOUT)
            .expect("fetch the committed offset");
        offsets.elements()[0].offset().to_raw().filter(|offset| *offset >= 0)
    }

    /// Commits `offset` for the group in partition 0, as a previous consumer would have.
    pub fn commit_offset(&self, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets
            .add_partition_offset(&self.name, 0, Offset::Offset(offset))
            .expect("a valid offset");
        self.offset_client.commit(&offsets, CommitMode::Sync).expect("commit an offset");
    }

    /// Joins the consumer group as Java TagSync does, until the returned value is dropped.
    pub fn join_group(&self) -> impl Sized + use<> {
        let member: BaseConsumer = self.config.create().expect("create a consumer");
        member.subscribe(&[&self.name]).expect("subscribe to the topic");
        wait_until("partitions are assigned to the group member", || {
            member.poll(Duration::from_millis(10));
            member.assignment().is_ok_and(|partitions| partitions.count() > 0)
        });
        member
    }
}
