//! Creates, configures and deletes the topics of a run, and reads their end offsets.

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
use crate::client::{Client, TIMEOUT, TIMEOUT_MS, check_code};

/// Every topic's name starts with this.
pub const NAME_PREFIX: &str = "bench-";

/// The most partitions that one CreateTopics asks for. Kafka writes at most 10,000 metadata records for a request, and
/// the topic and its settings are among them.
const MAX_INITIAL_PARTITIONS: i32 = 5000;
const READY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// In ListOffsets, this timestamp asks for the end offset.
const LATEST_TIMESTAMP: i64 = -1;
const CONSUMER_REPLICA_ID: BrokerId = BrokerId(-1);

/// A kind of resource that has settings, with its number in IncrementalAlterConfigs.
#[derive(Clone, Copy)]
pub enum ResourceType {
    Topic = 2,
    Group = 32,
}

/// A topic on the broker under test.
#[derive(Clone)]
pub struct Topic {
    pub id: Uuid,
    pub name: TopicName,
    pub partitions: i32,
}

impl Topic {
    /// Creates a topic with the durability of `mode`.
    ///
    /// In Kafka, syncing is a setting of the topic. kbroker needs no setting, because it is started in the mode.
    pub fn create_in_mode(product: Product, mode: Mode, partitions: i32) -> Result<Self> {
        if product == Product::Apache && mode == Mode::Fsync {
            Self::create(partitions, &[("flush.messages", "1")])
        } else {
            Self::create(partitions, &[])
        }
    }

    /// Creates a topic under a name not used before, and waits until all its partitions are ready.
    pub fn create(partitions: i32, settings: &[(&'static str, &'static str)]) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = TopicName(format!("{NAME_PREFIX}{}", CREATED.fetch_add(1, Ordering::Relaxed)).into());

        let id = send_create_topic(&name, partitions.min(MAX_INITIAL_PARTITIONS), settings)?;
        if partitions > MAX_INITIAL_PARTITIONS {
            send_create_partitions(&name, partitions)?;
        }

        let topic = Self { id, name, partitions };
        topic.wait_until_ready()?;
        Ok(topic)
    }

    /// Waits until every partition answers ListOffsets. Kafka answers other requests before it has opened them.
    pub fn wait_until_ready(&self) -> Result<()> {
        let started = Instant::now();
        while let Err(error) = self.end_offsets() {
            ensure!(started.elapsed() < TIMEOUT, error.context("a topic does not serve"));
            sleep(READY_POLL_INTERVAL);
        }
        Ok(())
    }

    /// Fails unless the partitions, in order, end at the expected offsets.
    pub fn verify_end_offsets(&self, expected: impl IntoIterator<Item = i64>) -> Result<()> {
        let end_offsets = self.end_offsets()?;
        for (partition, (actual, expected)) in end_offsets.into_iter().zip(expected).enumerate() {
            ensure!(actual == expected, "partition {partition} ends at {actual}, but {expected} were acknowledged");
        }
        Ok(())
    }

    /// Deletes the topic. The broker may remove the files only after this returns.
    pub fn delete(self) -> Result<()> {
        let topic = DeleteTopicState::default().with_name(Some(self.name));
        let request = DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let mut reply = Client::connect()?.call(&request)?;
        let deleted = reply.responses.pop().context("DeleteTopics answered for no topic")?;
        check_code(deleted.error_code).context("cannot delete a topic")
    }

    /// Builds a request for the first offset at or after `timestamp` in each of `partitions`.
    pub fn list_offsets_request(&self, partitions: Range<i32>, timestamp: i64) -> ListOffsetsRequest {
        let partitions = partitions
            .map(|index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp));
        let topic = ListOffsetsTopic::default().with_name(self.name.clone()).with_partitions(partitions.collect());
        ListOffsetsRequest::default().with_replica_id(CONSUMER_REPLICA_ID).with_topics(vec![topic])
    }

    /// Returns the end offsets on the broker under test, in the order of the partitions.
    pub fn end_offsets(&self) -> Result<Vec<i64>> {
        self.end_offsets_from(&mut Client::connect()?)
    }

    /// Returns the end offsets on the broker that `client` is connected to, in the order of the partitions.
    pub fn end_offsets_from(&self, client: &mut Client) -> Result<Vec<i64>> {
        let reply = client.call(&self.list_offsets_request(0..self.partitions, LATEST_TIMESTAMP))?;
        let mut answers: Vec<_> = reply.topics.into_iter().flat_map(|topic| topic.partitions).collect();
        answers.sort_by_key(|answer| answer.partition_index);

        let answered_partitions = answers.iter().map(|answer| answer.partition_index);
        ensure!(answered_partitions.eq(0..self.partitions), "ListOffsets did not answer for each partition");
        for answer in &answers {
            check_code(answer.error_code)?;
        }
        Ok(answers.iter().map(|answer| answer.offset).collect())
    }
}

/// Creates a topic with one replica, and returns its id.
fn send_create_topic(name: &TopicName, partitions: i32, settings: &[(&'static str, &'static str)]) -> Result<Uuid> {
    let configs = settings
        .iter()
        .map(|&(name, value)| CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into())));
    let topic = CreatableTopic::default()
        .with_name(name.clone())
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);

    let mut reply = Client::connect()?.call(&request)?;
    let created = reply.topics.pop().context("CreateTopics answered for no topic")?;
    check_code(created.error_code).context("cannot create a topic")?;
    Ok(created.topic_id)
}

/// Grows a topic to `partitions` in all.
fn send_create_partitions(name: &TopicName, partitions: i32) -> Result<()> {
    let topic = CreatePartitionsTopic::default().with_name(name.clone()).with_count(partitions).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);

    let mut reply = Client::connect()?.call(&request)?;
    let grown = reply.results.pop().context("CreatePartitions answered for no topic")?;
    check_code(grown.error_code).context("cannot grow a topic")
}

/// Changes one setting of a topic or a group.
pub fn alter_config(resource_type: ResourceType, resource_name: &str, name: &'static str, value: String) -> Result<()> {
    let setting = AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type as i8)
        .with_resource_name(resource_name.to_owned().into())
        .with_configs(vec![setting]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);

    let reply = Client::connect()?.call(&request)?;
    for response in &reply.responses {
        check_code(response.error_code)?;
    }
    Ok(())
}
