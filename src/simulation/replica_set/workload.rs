//! The topics of a set, and the producers and readers that use them while the faults go on.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::client::Client;
use super::environment::{Environment, Failure};
use super::set::ReplicaSet;
use super::{NODE_IDS, administrator, transactions};
use crate::protocol::messages::offset_commit::*;
use crate::protocol::{ErrorCode, Offset, ProducerIdAndEpoch, Str, TopicIdPartition};
use crate::record::BatchHeader;
use crate::simulation::ledger::{Fact, RecordContent};
use crate::simulation::one_in;
use crate::simulation::transactions::TRANSACTIONAL_IDS;
use crate::simulation::workload::{
    COMPACTED_TOPIC, CONSUMER_GROUP, OFFSET_COMMIT_VERSION, RETENTION_TOPIC, TRANSACTIONAL_TOPIC,
    TRANSACTIONAL_TOPIC_PARTITIONS, WorkloadTopic,
};

const IDEMPOTENT_PRODUCERS: usize = 2;
const KEYS_PER_PRODUCER: u8 = 3;

const KEPT: WorkloadTopic = WorkloadTopic { name: "kept", partitions: 1, setting: "retention.ms", value: "-1" };
const TRIMMED: WorkloadTopic = WorkloadTopic { name: RETENTION_TOPIC, ..KEPT };
const COMPACTED: WorkloadTopic =
    WorkloadTopic { name: COMPACTED_TOPIC, partitions: 1, setting: "cleanup.policy", value: "compact" };
const TRANSACTIONAL: WorkloadTopic =
    WorkloadTopic { name: TRANSACTIONAL_TOPIC, partitions: TRANSACTIONAL_TOPIC_PARTITIONS, ..COMPACTED };

/// The partitions of the topics that are never deleted.
#[derive(Clone, Copy)]
pub struct Partitions {
    /// This partition keeps all its records.
    pub kept: TopicIdPartition,
    /// DeleteRecords removes this partition's oldest records.
    pub trimmed: TopicIdPartition,
    pub compacted: TopicIdPartition,
    pub transactional: [TopicIdPartition; TRANSACTIONAL_TOPIC_PARTITIONS as usize],
}

impl Partitions {
    /// Creates the topics, and waits until every node has them.
    pub async fn create(set: &mut ReplicaSet) -> Result<Self, Failure> {
        set.wait_until_all_in_sync().await?;
        let mut client = Client::new(&set.environment);
        let mut create = async |topic: &WorkloadTopic| {
            let attempt = async |_: &ReplicaSet| administrator::create_or_find_topic(&mut client, topic).await;
            set.retry("a topic is created", attempt).await
        };

        let kept = TopicIdPartition::new(create(&KEPT).await?, 0);
        let trimmed = TopicIdPartition::new(create(&TRIMMED).await?, 0);
        let compacted = TopicIdPartition::new(create(&COMPACTED).await?, 0);
        let transactional_id = create(&TRANSACTIONAL).await?;
        let transactional = std::array::from_fn(|index| TopicIdPartition::new(transactional_id, index as i32));
        set.wait_until_all_in_sync().await?;
        Ok(Self { kept, trimmed, compacted, transactional })
    }
}

/// Starts all clients. None of them ever ends.
pub fn start(environment: &Arc<Environment>, partitions: Partitions) -> JoinSet<()> {
    let new_client = || Client::new(environment);
    let mut tasks = JoinSet::new();
    for node_id in NODE_IDS {
        tasks.spawn(run_plain_producer(new_client(), node_id, partitions.kept));
        tasks.spawn(run_reader(new_client(), node_id, partitions));
    }
    for producer_index in 0..IDEMPOTENT_PRODUCERS {
        tasks.spawn(run_idempotent_producers(new_client(), producer_index, partitions));
    }
    for transactional_id in TRANSACTIONAL_IDS {
        tasks.spawn(transactions::run(new_client(), transactional_id.into(), partitions));
    }
    tasks.spawn(run_offset_commits(new_client()));
    tasks.spawn(administrator::run(new_client(), partitions.trimmed));
    tasks
}

/// Writes to one node whether or not it leads, so that a leader that has been replaced is asked too.
async fn run_plain_producer(mut client: Client, node_id: i32, partition: TopicIdPartition) {
    loop {
        client.write_new_record(node_id, partition).await;
        client.pause(3.0).await;
    }
}

/// Follows all partitions on one node, whether it is the leader or a standby.
async fn run_reader(mut client: Client, node_id: i32, partitions: Partitions) {
    let Partitions { kept, trimmed, compacted, transactional } = partitions;
    let all = [&[kept, trimmed, compacted][..], &transactional].concat();
    let mut positions = HashMap::new();
    loop {
        let partition = *client.random.choice(&all).unwrap();
        let position: &mut Offset = positions.entry(partition).or_default();
        match client.read(node_id, partition, *position).await {
            Ok(next_offset) => *position = next_offset,
            // A standby does not say that an offset is out of range.
            Err(_) if partition == trimmed => {
                *position = client.environment.observations.lock().ledger.highest_requested_deletion(partition);
            }
            Err(_) => {}
        }
        client.pause(3.0).await;
    }
}

/// Runs one idempotent producer after another. `producer_index` sets their keys apart from the others'.
async fn run_idempotent_producers(mut client: Client, producer_index: usize, partitions: Partitions) {
    loop {
        let Some(id) = client.init_producer(None).await else {
            client.pause(1.0).await;
            continue;
        };
        let mut producer = IdempotentProducer { producer_index, id, partitions, next_sequences: HashMap::new() };
        while !one_in(15, &mut client.random) {
            producer.write_batch(&mut client).await;
            client.pause(3.0).await;
        }
    }
}

struct IdempotentProducer {
    producer_index: usize,
    id: ProducerIdAndEpoch,
    partitions: Partitions,
    next_sequences: HashMap<TopicIdPartition, i32>,
}

impl IdempotentProducer {
    /// Sends a batch of new records until it is acknowledged.
    async fn write_batch(&mut self, client: &mut Client) {
        let Partitions { kept, trimmed, compacted, .. } = self.partitions;
        let partition = client.random.choice([kept, trimmed, compacted, compacted]).unwrap();
        let count = client.random.u64(1..4);
        let numbers = client.take_numbers(count);
        let records = numbers.clone().map(|number| self.new_record(client, partition, number)).collect();

        let next_sequence = self.next_sequences.entry(partition).or_default();
        let header = BatchHeader {
            producer_id: self.id.id,
            producer_epoch: self.id.epoch,
            base_sequence: *next_sequence,
            ..BatchHeader::EMPTY
        };
        *next_sequence += count as i32;

        let write = client.begin_write(partition, header, numbers, records);
        loop {
            let node_id = client.guess_leader();
            match client.produce(node_id, &write).await {
                Some(ErrorCode::NONE) => return,
                Some(code) if !is_retriable(code) => {
                    let message = format!("node {node_id} answers {code:?} to {header:?} for {partition:?}");
                    client.environment.fail(Failure::Audit(message));
                }
                _ => {}
            }
            client.pause(1.0).await;
        }
    }

    /// Returns the record with this number. In the compacted topic, some are tombstones.
    fn new_record(&self, client: &mut Client, partition: TopicIdPartition, number: u64) -> RecordContent {
        let key = format!("{}{}", self.producer_index, client.random.u8(..KEYS_PER_PRODUCER));
        if partition == self.partitions.compacted && one_in(3, &mut client.random) {
            client.record(Fact::TombstoneSent { partition, key: key.clone(), number });
            return RecordContent { key, value: None };
        }
        RecordContent { key, value: Some(number) }
    }
}

/// Returns whether a real producer sends its request again after this error, without telling its application.
pub fn is_retriable(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::NOT_LEADER_OR_FOLLOWER
            | ErrorCode::NOT_ENOUGH_REPLICAS
            | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
            | ErrorCode::REQUEST_TIMED_OUT
            | ErrorCode::UNKNOWN_TOPIC_ID
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            | ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            | ErrorCode::CONCURRENT_TRANSACTIONS
    )
}

/// Returns the group that commits this offset. Each commit has its own group, since a request that got no response may
/// still arrive after a later one.
pub fn group_of_commit(offset: Offset) -> Str {
    format!("{CONSUMER_GROUP}-{offset}").into()
}

async fn run_offset_commits(mut client: Client) {
    loop {
        let committed_offset = Offset(client.take_numbers(1).start as i64);
        let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topic = OffsetCommitRequestTopic { name: TRANSACTIONAL_TOPIC.into(), partitions, ..Default::default() };
        let group_id = group_of_commit(committed_offset);
        let request = OffsetCommitRequest { group_id, topics: vec![topic], ..Default::default() };

        let response: Option<OffsetCommitResponse> = client.call_leader(OFFSET_COMMIT_VERSION, &request).await;
        if response.is_some_and(|response| response.topics[0].partitions[0].error_code == ErrorCode::NONE) {
            client.record(Fact::OffsetCommitted(committed_offset));
        }
        client.pause(12.0).await;
    }
}
