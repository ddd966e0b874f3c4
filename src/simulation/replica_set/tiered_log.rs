//! Tests of how the nodes of a set share a tiered log. As in `simulation::tiered_log`, no object is uploaded.

#![allow(clippy::disallowed_methods, reason = "the tests read meta.toml from outside, as an older release would")]

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::environment::{Environment, Failure, SetOptions};
use super::set::ReplicaSet;
use super::{NODE_IDS, administrator};
use crate::broker::Broker;
use crate::log::{Log, RemoteSegment};
use crate::metadata::BackupWriter;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, TopicIdPartition, new_id};
use crate::record::now_ms;
use crate::replication::messages::{ForceLeaderRequest, ForceLeaderResponse, VERSION};
use crate::settings::Durability;
use crate::simulation::tiered_log::{STORE_SETTING, assert_has_no_hole, copy_closed_segments};
use crate::simulation::workload::WorkloadTopic;
use crate::topics::RecordDeletion;

const TIERED: WorkloadTopic =
    WorkloadTopic { name: "tiered", partitions: 1, setting: "remote.storage.enable", value: "true" };
/// This many records fill at least two segments.
const RECORDS_PER_STEP: usize = 30;

/// What a node has of the tiered partition.
#[derive(Debug, PartialEq)]
struct Outline {
    log_start_offset: Offset,
    log_end_offset: Offset,
    remote_segments: Vec<RemoteSegment>,
    /// The leader epoch of each offset.
    epochs: Vec<LeaderEpoch>,
}

/// A set with one tiered partition, whose local retention keeps only the active segment.
struct TieredSet {
    set: ReplicaSet,
    client: Client,
    partition: TopicIdPartition,
}

impl TieredSet {
    async fn start(environment: &Arc<Environment>) -> Result<Self, Failure> {
        let mut set = ReplicaSet::start(environment);
        set.wait_until_all_in_sync().await?;
        let mut client = Client::new(environment);
        let create = async |_: &ReplicaSet| administrator::create_or_find_topic(&mut client, &TIERED).await;
        let partition = TopicIdPartition::new(set.retry("the topic is created", create).await?, 0);
        Ok(Self { set, client, partition })
    }

    fn leader(&self) -> i32 {
        self.set.environment.store.leader_id().unwrap()
    }

    fn standbys(&self) -> [i32; 2] {
        let mut standbys = NODE_IDS.into_iter().filter(|node_id| *node_id != self.leader());
        [standbys.next().unwrap(), standbys.next().unwrap()]
    }

    fn log(&self, node_id: i32) -> Arc<Log> {
        log_of(&self.set, node_id, self.partition).unwrap()
    }

    /// Repeats `attempt` on the leader until it returns true.
    async fn on_leader(&mut self, goal: &str, attempt: impl Fn(&Broker, &Arc<Log>) -> bool) -> Result<(), Failure> {
        let partition = self.partition;
        let run = |broker: &Broker| {
            let is_leading = broker.log_manager.waits_for_standbys() && broker.log_manager.are_tails_committed();
            is_leading && broker.topics.log(partition).is_ok_and(|log| attempt(broker, &log))
        };
        let has_succeeded = |set: &ReplicaSet| {
            set.environment.store.leader_id().and_then(|leader| set.process(leader).with_broker(run)) == Some(true)
        };
        self.set.wait_until(goal, has_succeeded).await
    }

    async fn write(&mut self, count: usize) -> Result<(), Failure> {
        for _ in 0..count {
            let write = async |set: &ReplicaSet| {
                let leader = set.environment.store.leader_id()?;
                self.client.write_new_record(leader, self.partition).await.then_some(())
            };
            self.set.retry("a write is acknowledged", write).await?;
        }
        Ok(())
    }

    /// Writes some segments, and has the leader copy them and delete its local copies.
    async fn write_and_tier(&mut self) -> Result<(), Failure> {
        self.write(RECORDS_PER_STEP).await?;
        let tier = |broker: &Broker, log: &Arc<Log>| {
            copy_closed_segments(&broker.topics, log);
            log.enforce_retention(now_ms()).unwrap();
            log.copy_backlog().segments == 0 && log.remote_end_offset() == Some(log.local_log_start_offset())
        };
        self.on_leader("the closed segments are copied", tier).await
    }

    async fn take_out(&mut self, node_id: i32) -> Result<(), Failure> {
        self.set.stop(node_id);
        self.set.wait_until("the node is dropped", |set| !set.environment.store.lists(node_id)).await
    }

    /// Starts the nodes that are down, and waits until all have the same log. Then reads that log on each.
    async fn heal_and_compare(&mut self) -> Result<(), Failure> {
        self.set.heal().await?;
        let partition = self.partition;
        let agree = |set: &ReplicaSet| {
            let outlines = NODE_IDS.map(|node_id| outline_of(set, node_id, partition));
            set.are_all_in_sync() && outlines[0].is_some() && outlines.iter().all(|other| *other == outlines[0])
        };
        self.set.wait_until("all nodes have the same log", agree).await?;
        for node_id in NODE_IDS {
            assert_has_no_hole(&self.log(node_id));
        }
        Ok(())
    }
}

fn log_of(set: &ReplicaSet, node_id: i32, partition: TopicIdPartition) -> Option<Arc<Log>> {
    set.process(node_id).with_broker(|broker| broker.topics.log(partition).ok())?
}

/// Returns `None` while the node serves no reads.
fn outline_of(set: &ReplicaSet, node_id: i32, partition: TopicIdPartition) -> Option<Outline> {
    let is_readable = set.process(node_id).with_broker(|broker| broker.log_manager.are_tails_committed())?;
    let log = log_of(set, node_id, partition).filter(|_| is_readable)?;
    let offsets = log.offset_snapshot();
    Some(Outline {
        log_start_offset: offsets.log_start_offset,
        log_end_offset: offsets.high_watermark,
        remote_segments: log.remote_segments(),
        epochs: (offsets.log_start_offset.0..offsets.high_watermark.0).map(|at| log.epoch_at(Offset(at))).collect(),
    })
}

fn run(durability: Durability, test: impl AsyncFnOnce(&mut TieredSet) -> Result<(), Failure>) {
    // No test here is about timeouts, so they are long enough for a busy machine.
    let max_lag = Duration::from_secs(3);
    let extra_settings = &[STORE_SETTING, "log.local.retention.bytes=1"];
    let options = SetOptions { seed: 0, durability, min_in_sync: 1, max_lag, omitted_rule: None, extra_settings };
    let environment = Arc::new(Environment::new(options));
    let _journal = environment.journal.record_this_thread();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let mut set = TieredSet::start(&environment).await.unwrap();
        if let Err(failure) = test(&mut set).await {
            environment.fail(failure);
        }
    });
    environment.check().unwrap();
}

#[test]
fn a_standby_gets_the_remote_segments_and_deletes_its_own_local_copies() {
    run(Durability::Fsync, async |tiered| {
        let writer = BackupWriter { lineage: new_id(), number: 1, ..BackupWriter::default() };
        tiered
            .on_leader("the writer is set", |broker, _| broker.metadata.set_backup_writer(writer.clone()).is_ok())
            .await?;
        tiered.write_and_tier().await?;
        tiered.heal_and_compare().await?;

        let [standby, _] = tiered.standbys();
        let log = tiered.log(standby);
        assert_eq!(log.local_log_start_offset(), Offset(0));
        let has_deleted_copies = |_: &ReplicaSet| {
            log.enforce_retention(now_ms()).unwrap();
            log.remote_end_offset() == Some(log.local_log_start_offset())
        };
        tiered.set.wait_until("the standby has deleted its copies", has_deleted_copies).await?;
        tiered.set.process(standby).with_broker(|broker| {
            assert_eq!(broker.metadata.backup_writer(), Some(writer));
            let meta = std::fs::read_to_string(broker.log_manager.root().join("meta.toml")).unwrap();
            assert!(meta.starts_with("format_version = 2\n"));
        });

        let delete_records = |broker: &Broker, log: &Arc<Log>| {
            let topic = broker.topics.get_by_id(log.id().topic_id).unwrap();
            broker.topics.delete_records(&[RecordDeletion { topic, partition: 0, before: Offset(15) }]).is_ok()
        };
        tiered.on_leader("records are deleted", delete_records).await?;
        tiered.heal_and_compare().await?;
        assert_eq!(tiered.log(standby).offset_snapshot().log_start_offset, Offset(15));
        Ok(())
    });
}

#[test]
fn a_new_standby_and_one_that_was_away_copy_only_the_local_part_and_can_carry_on() {
    for durability in [Durability::Fsync, Durability::PageCache] {
        run(durability, async |tiered| {
            // The remote part is to have more than one epoch.
            tiered.write(5).await?;
            tiered.set.wait_until_all_in_sync().await?;
            tiered.take_out(tiered.leader()).await?;
            tiered.write_and_tier().await?;
            tiered.heal_and_compare().await?;

            let [emptied, absent] = tiered.standbys();
            tiered.take_out(absent).await?;
            tiered.take_out(emptied).await?;
            tiered.set.lose_disk(emptied);
            tiered.write_and_tier().await?;
            tiered.heal_and_compare().await?;

            let local_log_start_offset = tiered.log(tiered.leader()).local_log_start_offset();
            for standby in [emptied, absent] {
                assert_eq!(tiered.log(standby).local_log_start_offset(), local_log_start_offset);
                assert_eq!(tiered.log(standby).offset_snapshot().log_start_offset, Offset(0));
            }

            tiered.take_out(tiered.leader()).await?;
            tiered.write_and_tier().await?;
            tiered.heal_and_compare().await?;
            let outline = outline_of(&tiered.set, tiered.leader(), tiered.partition).unwrap();
            assert_eq!(outline.log_start_offset, Offset(0));
            assert!(outline.epochs[0] < outline.epochs[5]);
            Ok(())
        });
    }
}

#[test]
fn a_forced_election_takes_back_the_remote_segments_that_the_new_leader_lacks() {
    run(Durability::Fsync, async |tiered| {
        tiered.write_and_tier().await?;
        tiered.heal_and_compare().await?;
        let old_leader = tiered.leader();
        let [behind, other] = tiered.standbys();
        tiered.take_out(behind).await?;
        tiered.take_out(other).await?;
        tiered.write_and_tier().await?;
        // A kill can take back what the node has done since it last sent anything.
        tiered.write(1).await?;
        tiered.set.kill(old_leader);

        tiered.set.restart(behind).await?;
        let force = async |set: &ReplicaSet| {
            if set.environment.store.leader_id() == Some(behind) {
                return Some(());
            }
            let response: ForceLeaderResponse = tiered.client.call(behind, VERSION, &ForceLeaderRequest {}).await?;
            (response.error_code == ErrorCode::NONE).then_some(())
        };
        tiered.set.retry("the node that is behind leads", force).await?;

        // The new leader gives the lost offsets to other records. Its remote segments reach past the local part of the old
        // leader, which must not take their epoch for that of its own records.
        *tiered.set.environment.observations.lock() = Default::default();
        tiered.write(2 * RECORDS_PER_STEP).await?;
        let copy = |broker: &Broker, log: &Arc<Log>| {
            copy_closed_segments(&broker.topics, log);
            log.copy_backlog().segments == 0
        };
        tiered.on_leader("the closed segments are copied", copy).await?;
        tiered.heal_and_compare().await?;
        assert_eq!(tiered.log(old_leader).offset_snapshot().log_start_offset, Offset(0));
        assert_eq!(tiered.log(old_leader).local_log_start_offset(), Offset(RECORDS_PER_STEP as i64));
        Ok(())
    });
}
