//! A topic that lives for one run: creating it, changing it, reading its end offsets and deleting it.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest,
    ListOffsetsRequest, TopicName,
};
use uuid::Uuid;

use crate::broker::{Mode, Product};
use crate::client::{Client, PATIENCE, PATIENCE_MS, check_code};

/// Every topic's name starts with this.
pub const NAME_PREFIX: &str = "bench-";

/// Kafka writes at most 10,000 records for a request, and the topic and its settings are among them.
const MAX_FIRST_PARTITIONS: i32 = 5000;
const LATEST_TIMESTAMP: i64 = -1;
const CONSUMER: BrokerId = BrokerId(-1);

/// The kinds of resource that have settings.
const TOPIC: i8 = 2;
pub const GROUP: i8 = 32;

#[derive(Clone)]
pub struct Topic {
    pub id: Uuid,
    pub name: TopicName,
    pub partitions: i32,
}

impl Topic {
    /// Syncing is a setting of the topic in Kafka, and kbroker is started in its mode.
    pub fn create_in(product: Product, mode: Mode, partitions: i32) -> Result<Self> {
        match (product, mode) {
            (Product::Apache, Mode::Fsync) => Self::create(partitions, &[("flush.messages", "1")]),
            _ => Self::create(partitions, &[]),
        }
    }

    /// Creates a topic under a name not used before, and waits until all its partitions serve.
    pub fn create(partitions: i32, settings: &[(&'static str, &'static str)]) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = TopicName(format!("{NAME_PREFIX}{}", CREATED.fetch_add(1, Ordering::Relaxed)).into());
        let configs = settings.iter().map(|&(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(name.clone())
            .with_num_partitions(partitions.min(MAX_FIRST_PARTITIONS))
            .with_replication_factor(1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![wanted]).with_timeout_ms(PATIENCE_MS);
        let created = Client::connect()?.call(&request)?.topics.pop().context("CreateTopics answered for no topic")?;
        check_code(created.error_code).context("cannot create a topic")?;
        if partitions > MAX_FIRST_PARTITIONS {
            let wanted =
                CreatePartitionsTopic::default().with_name(name.clone()).with_count(partitions).with_assignments(None);
            let request = CreatePartitionsRequest::default().with_topics(vec![wanted]).with_timeout_ms(PATIENCE_MS);
            let grown =
                Client::connect()?.call(&request)?.results.pop().context("CreatePartitions answered for no topic")?;
            check_code(grown.error_code).context("cannot grow a topic")?;
        }

        let topic = Self { id: created.topic_id, name, partitions };
        topic.await_service()?;
        Ok(topic)
    }

    /// Kafka answers before it has opened the partitions.
    pub fn await_service(&self) -> Result<()> {
        let started = Instant::now();
        while let Err(error) = self.end_offsets() {
            ensure!(started.elapsed() < PATIENCE, error.context("a topic does not serve"));
            sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Fails unless the partitions, in order, end at these offsets.
    pub fn verify_end_offsets(&self, expected: impl IntoIterator<Item = i64>) -> Result<()> {
        for (partition, (actual, expected)) in self.end_offsets()?.into_iter().zip(expected).enumerate() {
            ensure!(actual == expected, "partition {partition} ends at {actual}, but {expected} were acknowledged");
        }
        Ok(())
    }

    pub fn delete(self) -> Result<()> {
        let topic = DeleteTopicState::default().with_name(Some(self.name));
        let request = DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(PATIENCE_MS);
        let deleted =
            Client::connect()?.call(&request)?.responses.pop().context("DeleteTopics answered for no topic")?;
        check_code(deleted.error_code).context("cannot delete a topic")
    }

    /// Asks these partitions for their first offset at or after a time.
    pub fn offsets_request(&self, partitions: Range<i32>, timestamp: i64) -> ListOffsetsRequest {
        let partitions = partitions
            .map(|index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp));
        let topic = ListOffsetsTopic::default().with_name(self.name.clone()).with_partitions(partitions.collect());
        ListOffsetsRequest::default().with_replica_id(CONSUMER).with_topics(vec![topic])
    }

    pub fn end_offsets(&self) -> Result<Vec<i64>> {
        self.end_offsets_through(&mut Client::connect()?)
    }

    pub fn end_offsets_through(&self, client: &mut Client) -> Result<Vec<i64>> {
        let reply = client.call(&self.offsets_request(0..self.partitions, LATEST_TIMESTAMP))?;
        let mut answers: Vec<_> = reply.topics.into_iter().flat_map(|topic| topic.partitions).collect();
        answers.sort_by_key(|answer| answer.partition_index);
        let answered = answers.iter().map(|answer| answer.partition_index);
        ensure!(answered.eq(0..self.partitions), "ListOffsets did not answer for each partition");
        answers.iter().map(|answer| check_code(answer.error_code).map(|()| answer.offset)).collect()
    }
}

/// Changes one setting of a topic.
pub fn configure(topic: &str, name: &'static str, value: String) -> Result<()> {
    configure_resource(TOPIC, topic, name, value)
}

pub fn configure_resource(kind: i8, resource: &str, name: &'static str, value: String) -> Result<()> {
    let setting = AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(resource.to_owned().into());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![setting])]);
    Client::connect()?.call(&request)?.responses.iter().try_for_each(|response| check_code(response.error_code))
}
