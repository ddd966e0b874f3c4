//! One life's work: producers, a consumer, a share group, an administrator and the broker's upkeep, all at once.

use fastrand::Rng;
use tokio::task::{JoinSet, block_in_place, yield_now};

use super::client::Client;
use super::ledger::Fact;
use super::producers::{TRANSACTIONAL_IDS, produce, transact};
use crate::log::{Checkpoint, Cleaner, LogKind, Throttler};
use crate::protocol::messages::create_partitions::*;
use crate::protocol::messages::create_topics::*;
use crate::protocol::messages::delete_records::*;
use crate::protocol::messages::delete_topics::*;
use crate::protocol::messages::incremental_alter_configs::*;
use crate::protocol::messages::offset_commit::*;
use crate::protocol::{ErrorCode, Offset};
use crate::record::now_ms;
use crate::testing::cleaner_settings;

/// Trimmed by retention and on request.
pub const PLAIN: &str = "plain";
/// Compacted, with few keys.
pub const TABLE: &str = "table";
/// Written in transactions. Compacted too, and each key is new.
pub const BOOKS: &str = "books";
/// Damaged between lives.
pub const FRAGILE: &str = "fragile";
/// Deleted and made anew.
const FLEETING: &str = "fleeting";
pub const GROUP: &str = "readers";

const COMPACTED: (&str, &str) = ("cleanup.policy", "compact");
const TOPICS: [(&str, i32, (&str, &str)); 6] = [
    (PLAIN, 2, ("retention.bytes", "700")),
    (TABLE, 1, COMPACTED),
    (BOOKS, 2, COMPACTED),
    (FRAGILE, 1, ("retention.ms", "-1")),
    ("cached", 1, ("durability", "page-cache")),
    (FLEETING, 1, ("retention.ms", "-1")),
];

pub async fn run(client: &Client, random: &mut Rng) {
    for (name, partitions, setting) in TOPICS {
        create(client, name, partitions, setting, random).await;
    }
    let mut actors = JoinSet::new();
    (0..2).for_each(|name| _ = actors.spawn(produce(client.clone(), random.fork(), name)));
    TRANSACTIONAL_IDS.iter().for_each(|id| _ = actors.spawn(transact(client.clone(), random.fork(), (*id).into())));
    actors.spawn(consume(client.clone(), random.fork()));
    actors.spawn(super::sharing::work(client.clone(), random.fork()));
    actors.spawn(administer(client.clone(), random.fork()));
    actors.spawn(keep_up(client.clone(), random.fork()));
    tokio::select! {
        () = async { while actors.join_next().await.transpose().unwrap().is_some() {} } => {}
        () = client.broker.log_manager.disk().failed() => {}
    }
    actors.shutdown().await;
}

pub async fn create(client: &Client, name: &str, num_partitions: i32, setting: (&str, &str), random: &mut Rng) {
    let segment_bytes = random.u32(400..900).to_string();
    let configs = [("internal.segment.bytes", &*segment_bytes), ("index.interval.bytes", "100"), setting]
        .map(|(name, value)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) });
    let topic = CreatableTopic {
        name: name.into(),
        num_partitions,
        replication_factor: 1,
        configs: configs.into(),
        assignments: vec![],
    };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    if client.call::<_, CreateTopicsResponse>(7, request).await.topics[0].error_code == ErrorCode::NONE {
        client.note_topic(&client.broker.topics.named(name).unwrap());
    }
}

/// Lets the others get a little further.
pub async fn pause(client: &Client, random: &mut Rng) {
    let until = client.recorder.now() + random.usize(..60);
    for _ in 0..50 {
        if client.recorder.now() < until {
            std::thread::yield_now();
            yield_now().await;
        }
    }
}

async fn consume(client: Client, mut random: Rng) -> Option<()> {
    for _ in 0..12 {
        let topic =
            random.choice(Vec::from_iter(client.broker.topics.all().into_iter().filter(|it| !it.is_internal())))?;
        let index = random.i32(0..topic.partitions.len() as i32);
        if let Ok(seen) = client.consume(&topic, index, true).await {
            client.note_seen(&topic, index, &seen);
        }
        let committed_offset = Offset(client.ledger.lock().numbers(1).start as i64);
        let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topics = vec![OffsetCommitRequestTopic { name: BOOKS.into(), partitions, ..Default::default() }];
        client.note(Fact::Committing(committed_offset));
        let request = OffsetCommitRequest { group_id: GROUP.into(), topics, ..Default::default() };
        if client.call::<_, OffsetCommitResponse>(9, request).await.topics[0].partitions[0].error_code
            == ErrorCode::NONE
        {
            client.note(Fact::Committed(committed_offset));
        }
        pause(&client, &mut random).await;
    }
    Some(())
}

async fn administer(client: Client, mut random: Rng) -> Option<()> {
    for _ in 0..6 {
        pause(&client, &mut random).await;
        let Ok(topic) = client.broker.topics.named(FLEETING) else {
            create(&client, FLEETING, 1, ("retention.ms", "-1"), &mut random).await;
            continue;
        };
        match random.u8(..5) {
            0 => {
                client.note(Fact::Deleting(topic.id));
                let request = DeleteTopicsRequest { topic_names: vec![FLEETING.into()], ..Default::default() };
                if client.call::<_, DeleteTopicsResponse>(5, request).await.responses[0].error_code == ErrorCode::NONE {
                    client.note(Fact::Deleted(topic.id));
                }
            }
            1 => {
                let count = topic.partitions.len() as i32 + 1;
                let topics = vec![CreatePartitionsTopic { name: FLEETING.into(), count, assignments: None }];
                client
                    .call::<_, CreatePartitionsResponse>(3, CreatePartitionsRequest { topics, ..Default::default() })
                    .await;
            }
            2 => {
                let value = Some(client.ledger.lock().numbers(1).start.to_string().into());
                let configs = vec![AlterableConfig { name: "segment.jitter.ms".into(), config_operation: 0, value }];
                let resources =
                    vec![AlterConfigsResource { resource_type: 2, resource_name: FLEETING.into(), configs }];
                let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
                client.call::<_, IncrementalAlterConfigsResponse>(1, request).await;
            }
            _ => _ = delete_records(&client, &mut random).await,
        }
        client.broker.topics.named(FLEETING).iter().for_each(|topic| client.note_topic(topic));
    }
    Some(())
}

async fn delete_records(client: &Client, random: &mut Rng) -> Option<()> {
    let topic = client.broker.topics.named(random.choice([PLAIN, PLAIN, "cached"])?).ok()?;
    let partition_index = random.i32(0..topic.partitions.len() as i32);
    let end = topic.partitions[partition_index as usize].offset_snapshot().high_watermark;
    let (place, offset) = ((topic.id, partition_index), Offset(random.i64(0..=end.0 * 3 / 2).min(end.0)));
    client.note(Fact::Trimming(place, offset));
    let partitions = vec![DeleteRecordsPartition { partition_index, offset }];
    let request = DeleteRecordsRequest {
        topics: vec![DeleteRecordsTopic { name: topic.name.clone(), partitions }],
        timeout_ms: 0,
    };
    let response: DeleteRecordsResponse = client.call(2, request).await;
    (response.topics[0].partitions[0].error_code == ErrorCode::NONE).then(|| client.note(Fact::Trimmed(place, offset)))
}

/// Each step may fail, since writes do.
async fn keep_up(client: Client, mut random: Rng) -> Option<()> {
    let (store, topics) = (&client.broker.log_manager, &client.broker.topics);
    let checkpoint = || Checkpoint::write(store, || topics.logs(), false);
    for _ in 0..8 {
        pause(&client, &mut random).await;
        block_in_place(|| match random.u8(..7) {
            0 => _ = checkpoint(),
            6 => {
                // As a fetch has it done that finds an index damaged.
                let Some(log) = random.choice(topics.logs()) else { return };
                let _ = log.repair(Offset(random.i64(0..=log.offset_snapshot().high_watermark.0)));
            }
            1 => _ = (store.flush_idle_logs(now_ms()), topics.purge()),
            2 | 3 => {
                let Ok(topic) = topics.named(PLAIN) else { return };
                for (index, log) in (0..).zip(&topic.partitions) {
                    let (before, _) = (client.recorder.now(), log.enforce_retention(now_ms()));
                    client
                        .ledger
                        .lock()
                        .note(before, Fact::Trimming((topic.id, index), log.offset_snapshot().log_start_offset));
                }
            }
            _ => {
                let audience = if random.u8(..3) == 0 { LogKind::Internal } else { LogKind::User };
                let (pace, _permit) = Throttler::new(f64::INFINITY);
                let mut cleaner = Cleaner::new(store.clone(), audience, cleaner_settings(1024), pace);
                // At the end of time everything is due, and tombstones go in the round after the one that finds them.
                (0..random.u8(1..3)).for_each(|_| cleaner.round(|| i64::MAX, checkpoint));
            }
        });
    }
    Some(())
}
