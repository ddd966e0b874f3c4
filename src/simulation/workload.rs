//! The work of one run: producers, a consumer, a share group, an administrator and the broker's maintenance, all at
//! once.

use fastrand::Rng;
use tokio::task::{JoinSet, block_in_place, yield_now};

use super::client::Client;
use super::ledger::Fact;
use super::transactions::TRANSACTIONAL_IDS;
use super::{one_in, producers, share_consumer, transactions};
use crate::broker::Broker;
use crate::log::{Checkpoint, Cleaner, IsolationLevel, LogKind, Throttler};
use crate::protocol::messages::create_partitions::*;
use crate::protocol::messages::create_topics::*;
use crate::protocol::messages::delete_records::*;
use crate::protocol::messages::delete_topics::*;
use crate::protocol::messages::incremental_alter_configs::*;
use crate::protocol::messages::offset_commit::*;
use crate::protocol::{ErrorCode, Offset, TopicIdPartition};
use crate::record::now_ms;
use crate::testing::cleaner_settings;
use crate::topics::Topic;

/// Retention and DeleteRecords remove this topic's oldest records.
pub const RETENTION_TOPIC: &str = "plain";
/// This topic is compacted, and has few keys.
pub const COMPACTED_TOPIC: &str = "table";
/// This topic is written in transactions. It is compacted too, but every key is new.
pub const TRANSACTIONAL_TOPIC: &str = "books";
/// This topic is corrupted between runs.
pub const CORRUPTED_TOPIC: &str = "fragile";
/// This topic's durability is `page-cache`.
const PAGE_CACHE_TOPIC: &str = "cached";
/// This topic is altered, deleted and created again.
const RECREATED_TOPIC: &str = "fleeting";

pub const TRANSACTIONAL_TOPIC_PARTITIONS: i32 = 2;
pub const CONSUMER_GROUP: &str = "readers";
const IDEMPOTENT_PRODUCERS: usize = 2;

pub const CREATE_PARTITIONS_VERSION: i16 = 3;
pub const CREATE_TOPICS_VERSION: i16 = 7;
pub const DELETE_RECORDS_VERSION: i16 = 2;
const DELETE_TOPICS_VERSION: i16 = 5;
pub const INCREMENTAL_ALTER_CONFIGS_VERSION: i16 = 1;
pub const OFFSET_COMMIT_VERSION: i16 = 9;
/// Kafka's code for a topic as the owner of a setting.
pub const TOPIC_RESOURCE: i8 = 2;
/// Kafka's code for giving a setting a value.
const SET_OPERATION: i8 = 0;

/// A topic to create, and the one setting that sets it apart.
pub struct WorkloadTopic {
    pub name: &'static str,
    pub partitions: i32,
    pub setting: &'static str,
    pub value: &'static str,
}

pub const RECREATED: WorkloadTopic =
    WorkloadTopic { name: RECREATED_TOPIC, partitions: 1, setting: "retention.ms", value: "-1" };
const TOPICS: [WorkloadTopic; 6] = [
    WorkloadTopic { name: RETENTION_TOPIC, partitions: 2, setting: "retention.bytes", value: "700" },
    WorkloadTopic { name: COMPACTED_TOPIC, partitions: 1, setting: "cleanup.policy", value: "compact" },
    WorkloadTopic {
        name: TRANSACTIONAL_TOPIC,
        partitions: TRANSACTIONAL_TOPIC_PARTITIONS,
        setting: "cleanup.policy",
        value: "compact",
    },
    WorkloadTopic { name: CORRUPTED_TOPIC, partitions: 1, setting: "retention.ms", value: "-1" },
    WorkloadTopic { name: PAGE_CACHE_TOPIC, partitions: 1, setting: "durability", value: "page-cache" },
    RECREATED,
];

/// Runs all clients until they are done, or until the broker gives up on its disk.
pub async fn run(client: &Client, random: &mut Rng) {
    for topic in &TOPICS {
        create_topic(client, topic, random).await;
    }

    let mut tasks = JoinSet::new();
    for producer_index in 0..IDEMPOTENT_PRODUCERS {
        tasks.spawn(producers::run(client.clone(), random.fork(), producer_index));
    }
    for transactional_id in TRANSACTIONAL_IDS {
        tasks.spawn(transactions::run(client.clone(), random.fork(), transactional_id.into()));
    }
    tasks.spawn(run_consumer(client.clone(), random.fork()));
    tasks.spawn(share_consumer::run(client.clone(), random.fork()));
    tasks.spawn(run_administrator(client.clone(), random.fork()));
    tasks.spawn(run_maintenance(client.clone(), random.fork()));

    let join_all = async {
        while let Some(result) = tasks.join_next().await {
            // A failed check in a task fails the seed.
            result.unwrap();
        }
    };
    tokio::select! {
        () = join_all => {}
        () = client.broker.log_manager.disk().wait_for_failure() => {}
    }
    tasks.shutdown().await;
}

/// Returns the request that creates a topic with small segments.
pub fn create_topic_request(topic: &WorkloadTopic, random: &mut Rng) -> CreateTopicsRequest {
    let config = |name: &str, value: &str| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
    let segment_bytes = random.u32(400..900).to_string();
    let creatable = CreatableTopic {
        name: topic.name.into(),
        num_partitions: topic.partitions,
        replication_factor: 1,
        configs: vec![
            config("internal.segment.bytes", &segment_bytes),
            config("index.interval.bytes", "100"),
            config(topic.setting, topic.value),
        ],
        assignments: vec![],
    };
    CreateTopicsRequest { topics: vec![creatable], ..Default::default() }
}

/// Creates a topic. The request fails if an earlier run has created it.
pub async fn create_topic(client: &Client, topic: &WorkloadTopic, random: &mut Rng) {
    let request = create_topic_request(topic, random);
    let response: CreateTopicsResponse = client.call(CREATE_TOPICS_VERSION, request).await;
    if response.topics[0].error_code == ErrorCode::NONE {
        client.record_topic(&client.broker.topics.get_by_name(topic.name).unwrap());
    }
}

pub fn set_config_request(
    resource_type: i8,
    resource_name: &str,
    name: &str,
    value: &str,
) -> IncrementalAlterConfigsRequest {
    let configs =
        vec![AlterableConfig { name: name.into(), config_operation: SET_OPERATION, value: Some(value.into()) }];
    let resources = vec![AlterConfigsResource { resource_type, resource_name: resource_name.into(), configs }];
    IncrementalAlterConfigsRequest { resources, validate_only: false }
}

/// Gives a setting of a topic or a group a value, and returns the broker's answer.
pub async fn set_config(client: &Client, resource_type: i8, resource_name: &str, name: &str, value: &str) -> ErrorCode {
    let request = set_config_request(resource_type, resource_name, name, value);
    let response: IncrementalAlterConfigsResponse = client.call(INCREMENTAL_ALTER_CONFIGS_VERSION, request).await;
    response.responses[0].error_code
}

/// Lets the other clients make a random number of disk operations. The wait is bounded, since they may all be done.
pub async fn pause(client: &Client, random: &mut Rng) {
    const MAX_YIELDS: usize = 50;

    let until = client.recorder.now() + random.usize(..60);
    for _ in 0..MAX_YIELDS {
        if client.recorder.now() < until {
            std::thread::yield_now();
            yield_now().await;
        }
    }
}

/// Reads random partitions, and commits a new offset after each.
async fn run_consumer(client: Client, mut random: Rng) {
    const STEPS: usize = 12;

    for _ in 0..STEPS {
        let Some(topic) = random.choice(client.user_topics()) else { return };
        let index = random.i32(0..topic.partitions.len() as i32);
        if let Ok(consumed) = client.consume(&topic, index, IsolationLevel::Committed).await {
            client.record_consumed(&topic, index, &consumed);
        }
        commit_new_offset(&client).await;
        pause(&client, &mut random).await;
    }
}

/// Commits an offset that is greater than all earlier ones, so that the audit can tell the commits apart.
async fn commit_new_offset(client: &Client) {
    let committed_offset = Offset(client.take_number() as i64);
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: TRANSACTIONAL_TOPIC.into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: CONSUMER_GROUP.into(), topics, ..Default::default() };

    client.record(Fact::OffsetCommitRequested(committed_offset));
    let response: OffsetCommitResponse = client.call(OFFSET_COMMIT_VERSION, request).await;
    if response.topics[0].partitions[0].error_code == ErrorCode::NONE {
        client.record(Fact::OffsetCommitted(committed_offset));
    }
}

/// Alters, deletes and creates `RECREATED_TOPIC`, and deletes records of other topics.
async fn run_administrator(client: Client, mut random: Rng) {
    const STEPS: usize = 6;

    for _ in 0..STEPS {
        pause(&client, &mut random).await;
        let Ok(topic) = client.broker.topics.get_by_name(RECREATED_TOPIC) else {
            create_topic(&client, &RECREATED, &mut random).await;
            continue;
        };

        match random.u8(..5) {
            0 => delete_topic(&client, &topic).await,
            1 => add_partition(&client, &topic).await,
            2 => raise_jitter(&client, &topic).await,
            _ => delete_records(&client, &mut random).await,
        }

        if let Ok(topic) = client.broker.topics.get_by_name(RECREATED_TOPIC) {
            client.record_topic(&topic);
        }
    }
}

async fn delete_topic(client: &Client, topic: &Topic) {
    client.record(Fact::TopicDeletionRequested(topic.id));
    let request = DeleteTopicsRequest { topic_names: vec![topic.name.clone()], ..Default::default() };
    let response: DeleteTopicsResponse = client.call(DELETE_TOPICS_VERSION, request).await;
    if response.responses[0].error_code == ErrorCode::NONE {
        client.record(Fact::TopicDeleted(topic.id));
    }
}

async fn add_partition(client: &Client, topic: &Topic) {
    let count = topic.partitions.len() as i32 + 1;
    let topics = vec![CreatePartitionsTopic { name: topic.name.clone(), count, assignments: None }];
    let request = CreatePartitionsRequest { topics, ..Default::default() };
    client.call::<_, CreatePartitionsResponse>(CREATE_PARTITIONS_VERSION, request).await;
}

/// Raises a harmless setting, by which the audit can tell whether a change of settings was lost.
async fn raise_jitter(client: &Client, topic: &Topic) {
    let jitter_ms = client.take_number().to_string();
    set_config(client, TOPIC_RESOURCE, &topic.name, "segment.jitter.ms", &jitter_ms).await;
}

async fn delete_records(client: &Client, random: &mut Rng) {
    let name = random.choice([RETENTION_TOPIC, RETENTION_TOPIC, PAGE_CACHE_TOPIC]).unwrap();
    let Ok(topic) = client.broker.topics.get_by_name(name) else { return };
    let partition_index = random.i32(0..topic.partitions.len() as i32);
    let partition = TopicIdPartition::new(topic.id, partition_index);

    // About a third of the requests delete every record.
    let Offset(end) = topic.partitions[partition_index as usize].offset_snapshot().high_watermark;
    let offset = Offset(random.i64(0..=end * 3 / 2).min(end));

    client.record(Fact::RecordDeletionRequested { partition, before: offset });
    let partitions = vec![DeleteRecordsPartition { partition_index, offset }];
    let topics = vec![DeleteRecordsTopic { name: topic.name.clone(), partitions }];
    let request = DeleteRecordsRequest { topics, timeout_ms: 0 };
    let response: DeleteRecordsResponse = client.call(DELETE_RECORDS_VERSION, request).await;
    if response.topics[0].partitions[0].error_code == ErrorCode::NONE {
        client.record(Fact::RecordsDeleted { partition, before: offset });
    }
}

/// Does what a real broker does on timers. Writes may fail, so the errors of these steps are ignored.
async fn run_maintenance(client: Client, mut random: Rng) {
    const STEPS: usize = 8;

    for _ in 0..STEPS {
        pause(&client, &mut random).await;
        block_in_place(|| match random.u8(..7) {
            0 => {
                let _ = write_checkpoint(&client.broker);
            }
            1 => flush_and_purge(&client.broker),
            2 | 3 => enforce_retention(&client),
            4 | 5 => compact(&client.broker, &mut random),
            _ => repair_random_segment(&client, &mut random),
        });
    }
}

pub fn write_checkpoint(broker: &Broker) -> std::io::Result<()> {
    Checkpoint::write(&broker.log_manager, || broker.topics.logs())
}

pub fn flush_and_purge(broker: &Broker) {
    let _ = broker.log_manager.flush_idle_logs(now_ms());
    let _ = broker.topics.purge_deleted();
}

fn enforce_retention(client: &Client) {
    let Ok(topic) = client.broker.topics.get_by_name(RETENTION_TOPIC) else { return };
    for (index, log) in (0..).zip(&topic.partitions) {
        // The new start is known only afterwards, but records may be missing from the moment that retention begins.
        let began = client.recorder.now();
        let _ = log.enforce_retention(now_ms());

        let partition = TopicIdPartition::new(topic.id, index);
        let before = log.offset_snapshot().log_start_offset;
        client.ledger.lock().record(began, Fact::RecordDeletionRequested { partition, before });
    }
}

pub fn compact(broker: &Broker, random: &mut Rng) {
    let kind = if one_in(3, random) { LogKind::Internal } else { LogKind::User };
    let (throttler, _throttler_handle) = Throttler::new(f64::INFINITY);
    let mut cleaner = Cleaner::new(broker.log_manager.clone(), kind, cleaner_settings(1024), throttler);

    // At the end of time every log is due. Tombstones are removed in the round after the one that finds them.
    let end_of_time = || i64::MAX;
    let rounds = random.u8(1..3);
    for _ in 0..rounds {
        cleaner.run_round(end_of_time, || write_checkpoint(broker));
    }
}

/// Repairs a segment, as the broker does when a fetch finds its index corrupt.
fn repair_random_segment(client: &Client, random: &mut Rng) {
    let Some(log) = random.choice(client.broker.topics.logs()) else { return };
    let Offset(end) = log.offset_snapshot().high_watermark;
    let _ = log.repair(Offset(random.i64(0..=end)));
}
