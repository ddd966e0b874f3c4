//! Tests of what a single node does with its lists of remote segments, also under power cuts.
//!
//! No object is uploaded here. `copy_closed_segments` only commits the records that the copier would.

#![allow(clippy::disallowed_methods, reason = "the tests read meta.toml from outside, as an older release would")]

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

use super::client::Client;
use super::ledger::Ledger;
use super::{DATA_DIR, RUNTIME};
use crate::blocking::Blocking;
use crate::broker::{DataDir, inspect};
use crate::disk::recorder::{History, Recorder};
use crate::log::{IsolationLevel, Log, LogError, ObjectId, ReadLimit, RemoteSegment};
use crate::metadata::{BackupWriter, META_FILE_NAME, MetadataImage};
use crate::protocol::messages::list_offsets::*;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, new_id};
use crate::record::{Batch, BatchBuilder, TxnMarker, TxnResult, now_ms};
use crate::settings::{Edit, Settings, Sources};
use crate::topics::{NewTopic, RecordDeletion, TopicAlteration, Topics, Truncation};

/// Nothing is read from or written to this store. The setting only allows topics to be tiered.
pub const STORE_SETTING: &str = "remote.storage.url=file:///nonexistent/store";
const TOPIC: &str = "t";
/// Each record is a batch of a little more than this size.
const VALUE_BYTES: usize = 1000;
const ONE_RECORD_PER_SEGMENT: (&str, &str) = ("internal.segment.bytes", "1500");
const TWO_RECORDS_PER_SEGMENT: (&str, &str) = ("internal.segment.bytes", "2500");
const TIERED: (&str, &str) = ("remote.storage.enable", "true");
/// Local retention then deletes every closed segment that is copied.
const NO_LOCAL_RETENTION: (&str, &str) = ("local.retention.bytes", "1");
const DISK_LIMIT: &str = "log.disk.max.bytes=16777216";
const WHOLE_SEGMENT: ReadLimit =
    ReadLimit { isolation: IsolationLevel::Committed, max_bytes: usize::MAX, at_least_one: true };

/// Adds a remote segment for everything that the log wants copied.
pub fn copy_closed_segments(topics: &Topics, log: &Arc<Log>) {
    while let Some(segment) = next_copy(log) {
        if !topics.add_remote_segments(&[(log.clone(), segment)]).is_ok_and(|added| added == [segment]) {
            return;
        }
    }
}

fn next_copy(log: &Arc<Log>) -> Option<RemoteSegment> {
    let to_copy = log.next_segment_to_copy(None, now_ms())?;
    let batches = log.read_batches(to_copy.offsets.clone(), WHOLE_SEGMENT, Blocking::Allowed).ok()?.batches;
    assert!(batches.iter().all(|batch| batch.leader_epoch == to_copy.leader_epoch));
    let size = batches.iter().map(|batch| batch.size).sum();
    let max_timestamp = batches.iter().map(|batch| batch.max_timestamp).max().unwrap();
    Some(to_copy.into_remote_segment(ObjectId::default(), size, max_timestamp, now_ms()))
}

/// Reads the log from its start to its end, and checks that each offset is a local record or in a remote segment.
#[track_caller]
pub fn assert_has_no_hole(log: &Log) {
    let offsets = log.offset_snapshot();
    let mut offset = offsets.log_start_offset;
    while offset < offsets.high_watermark {
        match log.read_batches(offset..offset + 1, WHOLE_SEGMENT, Blocking::Allowed) {
            Ok(read) => {
                assert_eq!((read.batches[0].base_offset, read.batches[0].record_count), (offset, 1));
                assert_eq!(read.batches[0].leader_epoch, log.epoch_at(offset));
                offset = offset + 1;
            }
            Err(LogError::Remote(segment)) => {
                assert!((segment.base_offset..segment.next_offset).contains(&offset), "no segment has {offset}");
                offset = segment.next_offset;
            }
            Err(error) => panic!("offset {offset} cannot be read: {error}"),
        }
    }
}

/// A broker on the recording disk, with the topic `TOPIC` of one partition.
struct TieredBroker {
    client: Client,
    settings: Arc<Settings>,
}

impl TieredBroker {
    fn new(topic_settings: &[(&str, &str)]) -> Self {
        Self::with_settings(&[], topic_settings)
    }

    fn with_settings(broker_settings: &[&str], topic_settings: &[(&str, &str)]) -> Self {
        let overrides = broker_settings.iter().chain([&STORE_SETTING]).map(|text| text.to_string()).collect();
        let settings = Settings::load(&Sources { overrides, ..Sources::default() }).unwrap();
        let broker = Self::start(History::default(), settings.into());
        broker.create_topic(TOPIC, 1, topic_settings);
        broker
    }

    /// Returns a broker with the offsets 0 to 8, of which only the last is on the disk. Each remote segment has two.
    fn with_four_remote_segments() -> Self {
        let broker = Self::new(&[TIERED, TWO_RECORDS_PER_SEGMENT, NO_LOCAL_RETENTION]);
        broker.append(9);
        broker.copy();
        broker.enforce_retention();
        assert_eq!(broker.offsets(), (0, 8, 9));
        broker
    }

    fn start(history: History, settings: Arc<Settings>) -> Self {
        let recorder = Recorder::resume(history, None);
        Self { client: Client::start_with(settings.clone(), &recorder, Ledger::default()).unwrap(), settings }
    }

    fn restart(self) -> Self {
        self.restart_after(|_| {})
    }

    /// Stops the broker cleanly, lets `change` work on the data directory, and starts the broker again.
    fn restart_after(self, change: impl FnOnce(&Path)) -> Self {
        self.client.broker.close().unwrap();
        change(self.client.broker.log_manager.root());
        Self::start(self.client.recorder.history().tree().into(), self.settings.clone())
    }

    /// Removes files or directories of the data directory, while the broker is stopped.
    fn restart_without(self, names: &[&str]) -> Self {
        let disk = self.client.recorder.disk();
        self.restart_after(|root| {
            for path in names.iter().map(|name| root.join(name)) {
                if path.is_dir() { disk.remove_dir(&path) } else { disk.remove_file(&path) }.unwrap();
            }
        })
    }

    /// Returns what a power cut at this moment leaves, after checking that its recovery reports no loss.
    fn after_power_cut(&self, moment: usize, random: &mut Rng) -> Self {
        let image: History = self.client.recorder.history().until(moment).cut_power(random).into();
        let broker = Self::start(image, self.settings.clone());
        assert_eq!(broker.client.broker.log_manager.losses(), []);
        broker
    }

    fn now(&self) -> usize {
        self.client.recorder.now()
    }

    fn topics(&self) -> &Topics {
        &self.client.broker.topics
    }

    fn create_topic(&self, name: &str, partition_count: usize, settings: &[(&str, &str)]) {
        let overrides = settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let topic = NewTopic { name: name.into(), partition_count, replication_factor: None, overrides };
        self.topics().create(vec![topic], false).remove(0).unwrap();
    }

    fn configure(&self, settings: &[(&str, &str)]) {
        let edit = |(name, value): &(&str, &str)| (name.to_string().into(), Edit::Set(value.to_string()));
        let alteration =
            TopicAlteration { topic: TOPIC.into(), resets_others: false, edits: settings.iter().map(edit).collect() };
        self.topics().configure(&[alteration], false).remove(0).unwrap();
    }

    fn turn_tiering_off(&self) {
        self.configure(&[("remote.storage.enable", "false"), ("remote.log.delete.on.disable", "true")]);
    }

    fn log(&self) -> Arc<Log> {
        self.log_of(TOPIC)
    }

    fn log_of(&self, topic: &str) -> Arc<Log> {
        self.topics().get_by_name(topic).unwrap().partitions[0].clone()
    }

    /// Returns the log start offset, the local log start offset and the high watermark.
    fn offsets(&self) -> (i64, i64, i64) {
        let log = self.log();
        let offsets = log.offset_snapshot();
        (offsets.log_start_offset.0, log.local_log_start_offset().0, offsets.high_watermark.0)
    }

    fn append_batch(&self, log: &Arc<Log>, batch: &Batch<'_>) -> Result<(), LogError> {
        let appended = log.append(batch, now_ms(), Blocking::Allowed)?;
        RUNTIME.block_on(self.client.wait_durable(appended.ticket));
        Ok(())
    }

    fn append(&self, count: usize) {
        for _ in 0..count {
            self.append_batch(&self.log(), &record(BatchBuilder::new(now_ms()), VALUE_BYTES)).unwrap();
        }
    }

    fn append_at_time(&self, timestamp: i64) {
        self.append_batch(&self.log(), &record(BatchBuilder::new(timestamp), VALUE_BYTES)).unwrap();
    }

    /// Appends a record of 100 kB.
    fn append_large(&self, log: &Arc<Log>) -> Result<(), LogError> {
        self.append_batch(log, &record(BatchBuilder::new(now_ms()), 100_000))
    }

    /// Copies what is due. The first look at a log may only request a sync.
    fn copy(&self) {
        for log in self.topics().logs() {
            copy_closed_segments(self.topics(), &log);
            RUNTIME.block_on(self.client.wait_durable(log.last_ticket()));
            copy_closed_segments(self.topics(), &log);
        }
    }

    fn enforce_retention(&self) {
        self.enforce_retention_at(now_ms());
    }

    fn enforce_retention_at(&self, now_ms: i64) {
        self.topics().expire_tiered_records(now_ms).unwrap();
        self.log().enforce_retention(now_ms).unwrap();
    }

    fn delete_records(&self, before: i64) {
        let topic = self.topics().get_by_name(TOPIC).unwrap();
        self.topics().delete_records(&[RecordDeletion { topic, partition: 0, before: Offset(before) }]).unwrap();
        self.log().delete_segments_before_start().unwrap();
    }

    fn truncate(&self, end_offset: i64) {
        self.topics().truncate(&[Truncation { partition: self.log().id(), end_offset: Offset(end_offset) }]).unwrap();
    }

    /// Returns the base offsets of the remote segments, after checking that the metadata log lists the same ones.
    #[track_caller]
    fn remote_base_offsets(&self) -> Vec<i64> {
        assert_eq!(self.stored_image().remote_segments, self.topics().remote_segments());
        self.log().remote_segments().iter().map(|segment| segment.base_offset.0).collect()
    }

    fn stored_image(&self) -> MetadataImage {
        let mut image = MetadataImage::default();
        self.topics().metadata_log().replay_keyed(|_, key, value| image.replay(key, value)).unwrap();
        image
    }

    fn format_version(&self) -> i64 {
        let text = std::fs::read_to_string(self.client.broker.log_manager.root().join(META_FILE_NAME)).unwrap();
        text.parse::<toml::Table>().unwrap()["format_version"].as_integer().unwrap()
    }

    /// Returns the offsets and leader epochs with which ListOffsets answers the timestamps -2, -4, -5 and -6.
    fn list_offsets(&self) -> [(i64, i32); 4] {
        [-2, -4, -5, -6].map(|timestamp| {
            let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
            let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions }];
            let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
            let response: ListOffsetsResponse = RUNTIME.block_on(self.client.call(11, request));
            let answer = &response.topics[0].partitions[0];
            assert_eq!(answer.error_code.0, 0);
            (answer.offset.0, answer.leader_epoch.0)
        })
    }
}

impl Drop for TieredBroker {
    fn drop(&mut self) {
        self.client.broker.log_manager.stop();
    }
}

fn record(mut builder: BatchBuilder, value_bytes: usize) -> Batch<'static> {
    builder.push(None, Some(&vec![b'x'; value_bytes]));
    builder.finish()
}

/// The expected answers are those of Apache Kafka 4.4 after the same steps, except where a comment says otherwise.
#[test]
fn list_offsets_answers_as_kafka_does() {
    const NONE: (i64, i32) = (-1, -1);

    let plain = TieredBroker::new(&[]);
    assert_eq!(plain.list_offsets(), [(0, 0), (0, 0), NONE, NONE]);
    plain.append(2);
    assert_eq!(plain.list_offsets(), [(0, 0), (0, 0), NONE, NONE]);

    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT]);
    assert_eq!(broker.list_offsets(), [(0, 0), (0, 0), NONE, NONE]);
    broker.append(1);
    assert_eq!(broker.list_offsets(), [(0, 0), (0, 0), NONE, (0, 0)]);
    let record_bytes = broker.log().size();

    broker.append(4);
    broker.copy();
    broker.enforce_retention();
    assert_eq!(broker.list_offsets(), [(0, 0), (0, 0), (3, 0), (4, 0)]);

    broker.configure(&[("local.retention.bytes", "1700")]);
    broker.enforce_retention();
    assert_eq!(broker.list_offsets(), [(0, 0), (3, 0), (3, 0), (4, 0)]);
    // DescribeLogDirs reports this size.
    assert_eq!(broker.log().size(), 2 * record_bytes);

    broker.delete_records(1);
    assert_eq!(broker.list_offsets(), [(1, 0), (3, 0), (3, 0), (4, 0)]);

    // The first check closes the idle active segment, and the second deletes its copy.
    broker.configure(&[("local.retention.ms", "1")]);
    broker.enforce_retention_at(now_ms() + 2);
    broker.copy();
    broker.enforce_retention_at(now_ms() + 2);
    assert_eq!(broker.list_offsets(), [(1, 0), (5, 0), (4, 0), NONE]);
    assert_eq!(broker.log().size(), 0);

    // Kafka goes on naming offset 4 as the latest tiered one, although that record is deleted.
    broker.delete_records(5);
    assert_eq!(broker.list_offsets(), [(5, 0), (5, 0), NONE, NONE]);

    broker.append(2);
    for _ in 0..2 {
        broker.copy();
        broker.enforce_retention_at(now_ms() + 2);
    }
    assert_eq!(broker.list_offsets(), [(5, 0), (7, 0), (6, 0), NONE]);

    broker.turn_tiering_off();
    assert_eq!(broker.list_offsets(), [(7, 0), (7, 0), NONE, NONE]);
}

#[test]
fn local_retention_deletes_only_what_is_copied() {
    let broker = TieredBroker::new(&[TIERED, TWO_RECORDS_PER_SEGMENT, NO_LOCAL_RETENTION]);
    broker.append(5);
    broker.enforce_retention();
    assert_eq!(broker.offsets(), (0, 0, 5));

    broker.copy();
    broker.append(4);
    broker.enforce_retention();
    assert_eq!(broker.offsets(), (0, 4, 9));

    let broker = broker.restart();
    assert_eq!(broker.offsets(), (0, 4, 9));
    assert_eq!(broker.remote_base_offsets(), [0, 2]);
    assert_has_no_hole(&broker.log());
}

#[test]
fn a_segment_waits_for_either_copy_lag_and_is_not_copied_while_copying_is_disabled() {
    let lags = [("remote.copy.lag.ms", "3600000"), ("remote.copy.lag.bytes", "3000")];
    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT, lags[0], lags[1]]);
    broker.append_at_time(now_ms() - 3_600_000);
    broker.append(2);
    broker.copy();
    assert_eq!(broker.remote_base_offsets(), [0]);

    broker.append(2);
    broker.copy();
    assert_eq!(broker.remote_base_offsets(), [0, 1]);

    broker.configure(&[("remote.log.copy.disable", "true")]);
    broker.append(5);
    broker.copy();
    assert_eq!(broker.remote_base_offsets(), [0, 1]);
}

#[test]
fn a_segment_is_copied_only_once_its_transactions_have_ended() {
    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT, NO_LOCAL_RETENTION]);
    let producer_id = ProducerId(7);
    let in_transaction = BatchBuilder::new(now_ms()).in_transaction(producer_id, 0);
    broker.append(1);
    broker.append_batch(&broker.log(), &record(in_transaction, VALUE_BYTES)).unwrap();
    broker.append(2);
    broker.copy();
    assert_eq!(broker.remote_base_offsets(), [0]);

    let marker = TxnMarker { producer_id, producer_epoch: 0, result: TxnResult::Abort, coordinator_epoch: 0 };
    broker.append_batch(&broker.log(), &marker.to_batch(now_ms())).unwrap();
    broker.copy();
    broker.enforce_retention();
    assert_eq!(broker.offsets(), (0, 3, 5));

    // The local part still knows of the transaction that began in the remote part.
    let read = broker.log().read(Offset(3), WHOLE_SEGMENT, Blocking::Allowed).unwrap();
    assert_eq!(read.aborted_txns[0].first_offset, Offset(1));
}

#[test]
fn a_segment_is_synced_before_it_is_copied() {
    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT, ("durability", "page-cache")]);
    broker.append(4);
    assert_eq!(next_copy(&broker.log()), None);
    broker.copy();
    assert_eq!(broker.remote_base_offsets(), [0, 1, 2]);

    for seed in 0..10 {
        let recovered = broker.after_power_cut(broker.now(), &mut Rng::with_seed(seed));
        assert_eq!(recovered.offsets(), (0, 0, 4));
    }
}

#[test]
fn retention_bytes_counts_a_segment_that_is_both_local_and_remote_once() {
    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT]);
    broker.append(10);
    broker.copy();
    let record_bytes = broker.log().size() / 10;

    broker.configure(&[("retention.bytes", &(6 * record_bytes).to_string())]);
    broker.enforce_retention();
    assert_eq!(broker.offsets(), (4, 4, 10));
    assert_eq!(broker.remote_base_offsets(), [4, 5, 6, 7, 8]);
    assert_eq!(broker.log().remote_size(), 5 * record_bytes);
}

#[test]
fn retention_ms_deletes_remote_segments_and_then_local_ones_that_were_never_copied() {
    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT, NO_LOCAL_RETENTION, ("retention.ms", "1000")]);
    for timestamp in [100, 900, 200, 300] {
        broker.append_at_time(timestamp);
    }
    broker.copy();
    broker.append_at_time(400);
    broker.enforce_retention_at(1100);
    assert_eq!(broker.offsets(), (0, 3, 5));
    assert_eq!(broker.log().max_timestamp(), Some(900));
    assert_eq!(broker.log().remote_segment_reaching_time(150, Offset(0)).unwrap().base_offset, Offset(1));

    // The later segments are older, but deleting them would leave a hole.
    broker.enforce_retention_at(1900);
    assert_eq!(broker.offsets(), (1, 3, 5));
    assert_eq!(broker.remote_base_offsets(), [1, 2]);

    broker.enforce_retention_at(1901);
    assert_eq!(broker.offsets(), (5, 5, 5));
    assert!(broker.remote_base_offsets().is_empty());
}

#[test]
fn delete_records_may_end_inside_a_remote_segment() {
    let broker = TieredBroker::with_four_remote_segments();
    broker.delete_records(3);

    let broker = broker.restart();
    assert_eq!(broker.offsets(), (3, 8, 9));
    assert_eq!(broker.remote_base_offsets(), [2, 4, 6]);
    let read = |offset| broker.log().read(Offset(offset), WHOLE_SEGMENT, Blocking::Allowed);
    assert!(matches!(read(2), Err(LogError::OutOfRange { start: Offset(3), .. })));
    assert!(matches!(read(3), Err(LogError::Remote(segment)) if segment.base_offset == Offset(2)));
}

#[test]
fn a_copy_is_ignored_if_its_log_has_changed_in_the_meantime() {
    let changes: [fn(&TieredBroker); 5] = [
        |broker| broker.delete_records(2),
        |broker| broker.truncate(1),
        |broker| broker.turn_tiering_off(),
        |broker| broker.copy(),
        |broker| assert!(broker.topics().delete(&[broker.log().id().topic_id])[0].is_ok()),
    ];
    for change in changes {
        let broker = TieredBroker::new(&[TIERED, TWO_RECORDS_PER_SEGMENT]);
        broker.append(3);
        let log = broker.log();
        let copy = next_copy(&log).unwrap();
        change(&broker);
        assert_eq!(broker.topics().add_remote_segments(&[(log, copy)]).unwrap(), []);
    }
}

#[test]
fn no_power_cut_leaves_a_hole_or_brings_back_what_retention_has_removed() {
    let broker = TieredBroker::new(&[TIERED, TWO_RECORDS_PER_SEGMENT, NO_LOCAL_RETENTION]);
    let steps: [&dyn Fn(); 10] = [
        &|| broker.append(7),
        &|| broker.copy(),
        &|| broker.enforce_retention(),
        &|| broker.delete_records(3),
        &|| broker.append(4),
        &|| broker.copy(),
        &|| broker.configure(&[("retention.bytes", "7000")]),
        &|| broker.enforce_retention(),
        &|| broker.turn_tiering_off(),
        &|| broker.configure(&[TIERED]),
    ];

    let mut random = Rng::with_seed(0);
    for step in steps {
        let (start_before, _, end_before) = broker.offsets();
        let first_moment = broker.now();
        step();
        let (start_after, _, end_after) = broker.offsets();

        for moment in (first_moment..broker.now()).step_by(3).chain([broker.now()]) {
            let recovered = broker.after_power_cut(moment, &mut random);
            let (start, _, end) = recovered.offsets();
            let lowest_start = if moment == broker.now() { start_after } else { start_before };
            assert!((lowest_start..=start_after).contains(&start), "the log starts at {start} after moment {moment}");
            assert!((end_before..=end_after).contains(&end), "the log ends at {end} after moment {moment}");
            assert_has_no_hole(&recovered.log());
        }
    }
    assert_eq!(broker.offsets(), (10, 10, 11));
    assert!(broker.remote_base_offsets().is_empty());
}

#[test]
fn verify_misses_no_segment_that_local_retention_has_deleted() {
    let broker = TieredBroker::new(&[TIERED, TWO_RECORDS_PER_SEGMENT, NO_LOCAL_RETENTION]);
    broker.append(9);
    let broker = broker.restart();
    broker.copy();
    broker.enforce_retention();

    let after_kill = broker.client.recorder.history();
    broker.client.broker.close().unwrap();
    for history in [after_kill, broker.client.recorder.history()] {
        let recorder = Recorder::resume(history, None);
        let dir = DataDir::open_used(recorder.disk(), &recorder.root().join(DATA_DIR)).unwrap();
        assert_eq!(inspect(&dir).unwrap().run(|_| {}).unwrap().len(), 0);
    }
}

#[test]
fn the_tombstones_that_a_power_cut_prevents_are_written_after_the_next_start() {
    let deletions: [fn(&TieredBroker); 3] = [
        |broker| broker.delete_records(8),
        |broker| broker.turn_tiering_off(),
        |broker| assert!(broker.topics().delete(&[broker.log().id().topic_id])[0].is_ok()),
    ];
    for delete in deletions {
        let broker = TieredBroker::with_four_remote_segments();
        let first_moment = broker.now();
        delete(&broker);
        assert!(broker.stored_image().remote_segments.is_empty());

        let mut has_met_missing_tombstones = false;
        for moment in first_moment..broker.now() {
            let recovered = broker.after_power_cut(moment, &mut Rng::with_seed(0));
            let in_force = recovered.topics().remote_segments();
            has_met_missing_tombstones |= recovered.stored_image().remote_segments != in_force;
            recovered.topics().expire_tiered_records(now_ms()).unwrap();
            assert_eq!(recovered.stored_image().remote_segments, in_force);
        }
        assert!(has_met_missing_tombstones);
    }
}

#[test]
fn a_log_without_files_continues_after_its_remote_segments_and_knows_their_epochs() {
    let broker = TieredBroker::new(&[TIERED, TWO_RECORDS_PER_SEGMENT, NO_LOCAL_RETENTION]);
    for (epoch, count) in [(1, 3), (4, 3), (5, 1)] {
        broker.client.broker.begin_epoch(LeaderEpoch(epoch)).unwrap();
        broker.append(count);
    }
    broker.copy();
    broker.enforce_retention();
    // The segment in which the epoch changes is copied in two parts.
    assert_eq!(broker.remote_base_offsets(), [0, 2, 3, 4]);

    let ends_of_epochs = |broker: &TieredBroker| {
        [1, 2, 4].map(|epoch| broker.log().end_of_epoch(LeaderEpoch(epoch)).map(|end| (end.epoch.0, end.offset.0)))
    };
    assert_eq!(ends_of_epochs(&broker), [Some((1, 3)), Some((1, 3)), Some((4, 6))]);

    let broker = broker.restart_without(&["t-0", "checkpoint"]);
    assert_eq!(broker.offsets(), (0, 6, 6));
    assert_eq!(broker.client.broker.log_manager.losses(), []);
    assert_eq!(ends_of_epochs(&broker), [Some((1, 3)), Some((1, 3)), Some((4, 6))]);
    assert_eq!(broker.list_offsets(), [(0, 1), (6, 5), (5, 4), (-1, -1)]);

    let broker = broker.restart();
    broker.append(1);
    let broker = broker.restart_without(&["checkpoint"]);
    assert_eq!(broker.offsets(), (0, 6, 7));
    assert_eq!(ends_of_epochs(&broker), [Some((1, 3)), Some((1, 3)), Some((4, 6))]);
    assert_has_no_hole(&broker.log());
}

#[test]
fn a_log_whose_files_end_before_its_remote_segments_continues_after_those() {
    let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT]);
    broker.append(4);
    broker.copy();

    let later_files = ["checkpoint", "t-0/00000000000000000002.log", "t-0/00000000000000000003.log"];
    let broker = broker.restart_without(&later_files);
    assert_eq!(broker.offsets(), (0, 3, 3));
    broker.append(1);

    let broker = broker.after_power_cut(broker.now(), &mut Rng::with_seed(0));
    assert_eq!(broker.offsets(), (0, 3, 4));
    assert_has_no_hole(&broker.log());
}

#[test]
fn a_lost_local_segment_is_reported_and_does_not_cost_the_remote_ones() {
    for (lost_file, lost_end) in [("t-0/00000000000000000008.log", 10), ("t-0", 12)] {
        let broker = TieredBroker::with_four_remote_segments();
        broker.append(3);

        let broker = broker.restart_without(&[lost_file]);
        let losses = broker.client.broker.log_manager.losses();
        assert!(!losses.is_empty());
        assert!(losses.iter().all(|loss| loss.offsets.start >= Offset(8) && loss.offsets.end <= Offset(lost_end)));
        assert_eq!(broker.offsets(), (0, 8, 12));

        broker.append(3);
        broker.copy();
        broker.enforce_retention();
        assert_eq!(broker.offsets().0, 0);
        assert!(broker.log().remote_end_offset() >= Some(Offset(12)));
    }
}

#[test]
fn a_truncation_removes_the_remote_segments_past_the_new_end_whenever_the_power_fails() {
    // The offsets 0 to 7 are remote, and those from 6 on are local.
    let cases: [(_, _, &[i64]); 5] = [
        (8, (1, 6, 8), &[0, 2, 4, 6]),
        (7, (1, 6, 7), &[0, 2, 4]),
        (6, (1, 6, 6), &[0, 2, 4]),
        (5, (1, 4, 4), &[0, 2]),
        (1, (1, 1, 1), &[]),
    ];
    let mut random = Rng::with_seed(0);
    for (end_offset, expected_offsets, expected_segments) in cases {
        let broker = TieredBroker::new(&[TIERED, TWO_RECORDS_PER_SEGMENT, ("local.retention.bytes", "3000")]);
        broker.append(9);
        broker.copy();
        broker.enforce_retention();
        broker.delete_records(1);
        assert_eq!(broker.offsets(), (1, 6, 9));

        let first_moment = broker.now();
        broker.truncate(end_offset);
        assert_eq!(broker.offsets(), expected_offsets);
        assert_eq!(broker.remote_base_offsets(), expected_segments);

        for moment in first_moment..=broker.now() {
            let recovered = broker.after_power_cut(moment, &mut random);
            // A power cut can bring back the last local copy that was deleted, so the local start is not compared.
            let (start, _, end) = recovered.offsets();
            assert_eq!(start, 1);
            assert!(end == 9 || end == expected_offsets.2, "the log ends at {end} after moment {moment}");
            assert_has_no_hole(&recovered.log());
        }

        broker.append(3);
        broker.copy();
        broker.enforce_retention();
        assert_has_no_hole(&broker.restart().log());
    }
}

#[test]
fn the_disk_limit_deletes_copied_segments_before_any_record() {
    let broker = TieredBroker::with_settings(&[DISK_LIMIT], &[TIERED]);
    broker.create_topic("plain", 1, &[]);
    let plain = broker.log_of("plain");
    for _ in 0..20 {
        broker.append_large(&plain).unwrap();
    }

    for _ in 0..250 {
        broker.append_large(&broker.log()).unwrap();
        broker.copy();
    }
    assert_eq!(plain.offset_snapshot().log_start_offset, Offset(0));
    let (start, local_start, _) = broker.offsets();
    assert_eq!(start, 0);
    assert!(local_start > 80);
    assert_has_no_hole(&broker.log());
}

#[test]
fn the_disk_limit_refuses_writes_rather_than_delete_what_is_not_copied() {
    let broker = TieredBroker::with_settings(&[DISK_LIMIT], &[TIERED]);
    for _ in 0..20 {
        broker.append_large(&broker.log()).unwrap();
    }
    broker.copy();
    let remote_end_offset = broker.log().remote_end_offset().unwrap();

    let accepted = (0..200).take_while(|_| broker.append_large(&broker.log()).is_ok()).count();
    assert!(accepted < 200);
    assert_eq!(broker.offsets(), (0, remote_end_offset.0, 20 + accepted as i64));
    assert_has_no_hole(&broker.log());

    // Records can still be deleted, and copies committed.
    broker.delete_records(7);
    broker.copy();
    while broker.append_large(&broker.log()).is_err() {
        std::thread::yield_now();
    }
    assert_eq!(broker.offsets().0, 7);
    assert_has_no_hole(&broker.log());
}

#[test]
fn the_active_segments_of_many_tiered_partitions_do_not_fill_the_disk_limit() {
    let broker = TieredBroker::with_settings(&[DISK_LIMIT], &[]);
    broker.create_topic("wide", 50, &[TIERED, ("remote.copy.lag.ms", "3600000")]);
    let topic = broker.topics().get_by_name("wide").unwrap();

    // No partition reaches the size at which it would roll, and together they get more than the limit.
    for _ in 0..4 {
        for log in &topic.partitions {
            broker.append_large(log).unwrap();
            broker.copy();
        }
    }
    for log in &topic.partitions {
        assert_eq!(log.offset_snapshot().log_start_offset, Offset(0));
        assert_has_no_hole(log);
    }
}

#[test]
fn the_format_version_rises_before_the_first_record_of_object_storage_and_not_earlier() {
    let writes: [fn(&TieredBroker); 2] = [
        |broker| broker.copy(),
        |broker| {
            let writer = BackupWriter { lineage: new_id(), number: 1, ..BackupWriter::default() };
            broker.client.broker.metadata.set_backup_writer(writer.clone()).unwrap();
            assert_eq!(broker.client.broker.metadata.backup_writer(), Some(writer));
        },
    ];
    for write in writes {
        let broker = TieredBroker::new(&[TIERED, ONE_RECORD_PER_SEGMENT]);
        broker.append(2);
        broker.enforce_retention();
        let broker = broker.restart();
        assert_eq!(broker.format_version(), 1);

        let first_moment = broker.now();
        write(&broker);
        assert_eq!(broker.format_version(), 2);

        // The files are read without a start, which would raise the version by itself.
        for moment in first_moment..=broker.now() {
            let tree = broker.client.recorder.history().until(moment).cut_power(&mut Rng::with_seed(moment as u64));
            let recorder = Recorder::resume(tree.into(), None);
            let root = recorder.root().join(DATA_DIR);
            let image = MetadataImage::salvage(&recorder.disk(), &root).unwrap();
            let has_new_record = image.backup_writer.is_some() || !image.remote_segments.is_empty();
            let meta = std::fs::read_to_string(root.join(META_FILE_NAME)).unwrap();
            assert!(!has_new_record || meta.starts_with("format_version = 2\n"));
            assert!(has_new_record || moment < broker.now());
        }

        let writer = broker.client.broker.metadata.backup_writer();
        assert_eq!(broker.restart().client.broker.metadata.backup_writer(), writer);
    }
}

#[test]
fn a_hundred_thousand_remote_segments_are_loaded_searched_and_deleted() {
    const COUNT: i64 = 100_000;
    let segment = |index: i64| RemoteSegment {
        base_offset: Offset(10 * index),
        next_offset: Offset(10 * index + 10),
        size: 1,
        max_timestamp: index,
        ..RemoteSegment::default()
    };
    let broker = TieredBroker::new(&[TIERED, ("retention.ms", "1000")]);
    let changes = (0..COUNT).map(|index| (Offset(10 * index), Some(segment(index)))).collect();
    broker.topics().follow_remote_segments([(broker.log().id(), changes)].into()).unwrap();

    let broker = broker.restart();
    let log = broker.log();
    assert_eq!(broker.offsets(), (0, 10 * COUNT, 10 * COUNT));
    for index in 0..COUNT {
        assert_eq!(log.remote_segment_at(Offset(10 * index + 9)), Some(segment(index)));
        assert_eq!(log.remote_segment_reaching_time(index, Offset(0)), Some(segment(index)));
    }

    broker.enforce_retention_at(COUNT + 998);
    assert_eq!(broker.remote_base_offsets(), [10 * COUNT - 20, 10 * COUNT - 10]);
    assert_eq!(broker.client.broker.log_manager.remote_segment_count(), 2);
}
