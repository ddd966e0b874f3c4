//! Gives a replica set 10,000 partitions that each hold a record, and 100,000 committed offsets.
//!
//! Kafka spreads the leaders and the coordinators over its nodes, so this uses librdkafka, which finds them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::ledger::{Deliveries, producer_config};
use crate::client::TIMEOUT;
use crate::replica_set::{ReplicaSet, bootstrap_servers};
use crate::topic::{Placement, Topic};

const PARTITIONS: i32 = 10_000;
/// Each group commits an offset for every partition.
const GROUPS: usize = 10;
const PARTITIONS_PER_REQUEST: i32 = 1000;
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

    fn append_to_every_partition(&self) -> Result<()> {
        let producer: ThreadedProducer<_> = producer_config().create_with_context(Deliveries::starting_at(0))?;
        for partition in 0..PARTITIONS {
            let record = BaseRecord::<(), _>::to(&self.topic.name).partition(partition).payload(&[0; 100]);
            producer.send(record).map_err(|(error, _)| error)?;
        }
        producer.context().wait_for(PARTITIONS as u64)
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
