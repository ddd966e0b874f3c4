//! Creates, configures and deletes the topics of a run, and reads their end offsets.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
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
use crate::replica_set::{NODE_COUNT, replicas_led_by};

/// The name of every workload's topic starts with this.
pub const NAME_PREFIX: &str = "bench-";

/// The most partitions that one CreateTopics asks for. Kafka writes at most 10,000 metadata records for a request, and
/// the topic and its settings are among them.
const MAX_INITIAL_PARTITIONS: i32 = 5000;
const READY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// In ListOffsets, this timestamp asks for the end offset.
const LATEST_TIMESTAMP: i64 = -1;
/// This one asks for the first offset that is on the broker's own disk.
const EARLIEST_LOCAL_TIMESTAMP: i64 = -4;
const CONSUMER_REPLICA_ID: BrokerId = BrokerId(-1);

/// The name and the value of a topic's setting.
type Setting = (&'static str, &'static str);

/// A kind of resource that has settings, with its number in IncrementalAlterConfigs.
#[derive(Clone, Copy)]
pub enum ResourceType {
    Topic = 2,
    Group = 32,
}

/// Says where a topic's replicas are.
#[derive(Clone, Copy)]
pub enum Placement {
    Single,
    /// Every node of the replica set has a replica, and the node with this id leads all partitions. The topic must have
    /// at most [`MAX_INITIAL_PARTITIONS`].
    LedBy(i32),
    /// Every node of the replica set has a replica, and the set chooses the leaders.
    Replicated,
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
    pub fn create_in_mode(product: Product, mode: Mode, partitions: i32) -> Result<Self> {
        Self::create(partitions, durability_settings(product, mode))
    }

    /// Creates a topic on a single broker.
    pub fn create(partitions: i32, settings: &[Setting]) -> Result<Self> {
        Self::create_placed(Placement::Single, partitions, settings)
    }

    /// Creates a topic under a name not used before, and waits until the broker under test leads all its partitions.
    pub fn create_placed(placement: Placement, partitions: i32, settings: &[Setting]) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("{NAME_PREFIX}{}", CREATED.fetch_add(1, Ordering::Relaxed));

        let topic = Self::create_without_waiting(name, placement, partitions, settings)?;
        topic.wait_until_ready()?;
        Ok(topic)
    }

    /// Creates a topic, whose partitions may not be ready yet.
    pub fn create_without_waiting(
        name: String,
        placement: Placement,
        partitions: i32,
        settings: &[Setting],
    ) -> Result<Self> {
        let name = TopicName(name.into());
        let id = send_create_topic(&name, placement, partitions.min(MAX_INITIAL_PARTITIONS), settings)?;
        if partitions > MAX_INITIAL_PARTITIONS {
            send_create_partitions(&name, partitions)?;
        }
        Ok(Self { id, name, partitions })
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
        self.list_offsets(client, LATEST_TIMESTAMP)
    }

    /// Returns the first offsets that have not left the broker's disk, in the order of the partitions.
    pub fn local_start_offsets_from(&self, client: &mut Client) -> Result<Vec<i64>> {
        self.list_offsets(client, EARLIEST_LOCAL_TIMESTAMP)
    }

    fn list_offsets(&self, client: &mut Client, timestamp: i64) -> Result<Vec<i64>> {
        let reply = client.call(&self.list_offsets_request(0..self.partitions, timestamp))?;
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

/// Returns the settings that give a topic the durability of `mode`.
///
/// In Kafka, syncing is a setting of the topic. kbroker needs no setting, because it is started in the mode.
pub fn durability_settings(product: Product, mode: Mode) -> &'static [Setting] {
    if product == Product::Apache && mode == Mode::Fsync { &[("flush.messages", "1")] } else { &[] }
}

/// Creates a topic, and returns its id.
fn send_create_topic(name: &TopicName, placement: Placement, partitions: i32, settings: &[Setting]) -> Result<Uuid> {
    let configs = settings
        .iter()
        .map(|&(name, value)| CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into())));
    let topic = CreatableTopic::default().with_name(name.clone()).with_configs(configs.collect());
    let topic = match placement {
        Placement::Single => topic.with_num_partitions(partitions).with_replication_factor(1),
        Placement::Replicated => topic.with_num_partitions(partitions).with_replication_factor(NODE_COUNT as i16),
        Placement::LedBy(leader_id) => {
            let assignment = CreatableReplicaAssignment::default().with_broker_ids(replicas_led_by(leader_id));
            let assignments = (0..partitions).map(|index| assignment.clone().with_partition_index(index));
            // With an assignment, both counts must be left open.
            topic.with_num_partitions(-1).with_replication_factor(-1).with_assignments(assignments.collect())
        }
    };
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
