//! Gives a replica set 10,000 partitions that each hold a record, and 100,000 committed offsets.
//!
//! Kafka spreads the coordinators over its nodes, so the offsets go through librdkafka, which finds them.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::batch::Batch;
use crate::client::{Client, TIMEOUT, TIMEOUT_MS};
use crate::replica_set::{MAX_RECOVERY_TIME, NODE_COUNT, ReplicaSet, bootstrap_servers, node_address};
use crate::topic::{Placement, Topic};
use crate::workloads::produce::ACKS_ALL;

const PARTITIONS: i32 = 10_000;
/// Each group commits an offset for every partition.
const GROUPS: usize = 10;
const PARTITIONS_PER_REQUEST: i32 = 1000;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// This is the offset after each partition's one record.
const COMMITTED_OFFSET: Offset = Offset::Offset(1);

pub struct ManyPartitions {
    topic: Topic,
}

impl ManyPartitions {
    /// Creates the topic, writes the records and commits the offsets.
    pub fn create(set: &ReplicaSet) -> Result<Self> {
        let topic = Topic::create_without_waiting("many".into(), Placement::Replicated, PARTITIONS, &[])?;
        set.wait_until_all_list(&topic)?;

        let partitions = Self { topic };
        partitions.append_to_every_partition().context("cannot fill the partitions")?;
        partitions.commit_offsets().context("cannot commit the offsets")?;
        Ok(partitions)
    }

    /// Offers each node a record for every partition that has none yet. A node refuses those that it does not lead, or
    /// has not opened yet.
    fn append_to_every_partition(&self) -> Result<()> {
        let started = Instant::now();
        let mut empty: Vec<_> = (0..PARTITIONS).collect();
        loop {
            for id in 0..NODE_COUNT {
                let mut client = Client::connect_to(node_address(id))?;
                let mut refused = Vec::new();
                for partitions in empty.chunks(PARTITIONS_PER_REQUEST as usize) {
                    refused.extend(self.try_append(&mut client, partitions)?);
                }
                empty = refused;
            }
            if empty.is_empty() {
                return Ok(());
            }
            ensure!(started.elapsed() < MAX_RECOVERY_TIME, "{} partitions take no record", empty.len());
            sleep(RETRY_INTERVAL);
        }
    }

    /// Sends one record to each of the partitions, and returns the partitions that did not acknowledge theirs.
    fn try_append(&self, client: &mut Client, partitions: &[i32]) -> Result<Vec<i32>> {
        let append = PartitionProduceData::default().with_records(Some(Batch::small()?.bytes));
        let appends = partitions.iter().map(|index| append.clone().with_index(*index));
        let data = TopicProduceData::default().with_topic_id(self.topic.id).with_partition_data(appends.collect());
        // The broker gives up before the client does.
        let request = ProduceRequest::default().with_acks(ACKS_ALL).with_timeout_ms(TIMEOUT_MS / 2);
        let reply = client.call(&request.with_topic_data(vec![data]))?;

        let answers: Vec<_> = reply.responses.into_iter().flat_map(|topic| topic.partition_responses).collect();
        ensure!(answers.len() == partitions.len(), "Produce did not answer for each partition");
        Ok(answers.iter().filter(|answer| answer.error_code != 0).map(|answer| answer.index).collect())
    }

    fn commit_offsets(&self) -> Result<()> {
        for group in 0..GROUPS {
            let consumer = consumer_of(group)?;
            // Unlike a commit, this request is retried until the coordinator is ready.
            consumer.committed_offsets(self.partition_list(0..1), TIMEOUT)?;

            for partitions in request_ranges() {
                let mut offsets = self.partition_list(partitions);
                offsets.set_all_offsets(COMMITTED_OFFSET)?;
                consumer.commit(&offsets, CommitMode::Sync)?;
            }
        }
        Ok(())
    }

    /// Fails unless every group still has all its offsets.
    pub fn verify_offsets(&self) -> Result<()> {
        for group in 0..GROUPS {
            let consumer = consumer_of(group)?;
            for partitions in request_ranges() {
                let stored = consumer.committed_offsets(self.partition_list(partitions), TIMEOUT)?;
                let has_all = stored.elements().iter().all(|partition| partition.offset() == COMMITTED_OFFSET);
                ensure!(has_all, "group {group} has lost a committed offset");
            }
        }
        Ok(())
    }

    fn partition_list(&self, partitions: Range<i32>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&self.topic.name, partition);
        }
        list
    }
}

/// Returns the partitions of one request after another.
fn request_ranges() -> impl Iterator<Item = Range<i32>> {
    (0..PARTITIONS).step_by(PARTITIONS_PER_REQUEST as usize).map(|first| first..first + PARTITIONS_PER_REQUEST)
}

/// Returns a consumer that commits and reads a group's offsets, without joining the group.
fn consumer_of(group: usize) -> Result<BaseConsumer> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap_servers()).set("group.id", format!("group-{group}"));
    Ok(config.create()?)
}
