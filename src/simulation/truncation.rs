//! Truncations of several partitions: what crashes at any moment leave of them, and what they cost.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;

use super::client::Client;
use super::crash::CrashKind;
use super::ledger::Ledger;
use super::workload::{WorkloadTopic, create_topic};
use super::{RUNTIME, number_from_env, one_in};
use crate::blocking::Blocking;
use crate::disk::recorder::{CallSite, DiskOperation, History, Recorder};
use crate::log::{Checkpoint, IsolationLevel, Log};
use crate::protocol::{Offset, ProducerId, TopicIdPartition};
use crate::record::{Batch, BatchBuilder, BatchHeader, now_ms};
use crate::topics::{RecordDeletion, Topic, Truncation};

const SYNCED_TOPIC: WorkloadTopic =
    WorkloadTopic { name: "synced", partitions: 3, setting: "retention.ms", value: "-1" };
const CACHED_TOPIC: WorkloadTopic =
    WorkloadTopic { name: "cached", partitions: 1, setting: "durability", value: "page-cache" };
const CRASHES_PER_SEED: usize = 12;

/// What a consumer finds in a partition whose records are numbers.
#[derive(Clone, Debug, PartialEq)]
struct Content {
    start: Offset,
    end: Offset,
    values: Vec<u64>,
}

impl Content {
    fn truncated(&self, end_offset: Offset) -> Self {
        let start = self.start.min(end_offset);
        Self { start, end: end_offset, values: self.values[..(end_offset - start) as usize].to_vec() }
    }

    /// Returns whether `other` is this content with any number of records appended.
    fn is_prefix_of(&self, other: &Self) -> bool {
        let has_no_gap = other.values.len() as i64 == other.end - other.start;
        self.start == other.start && other.values.starts_with(&self.values) && has_no_gap
    }
}

/// A broker on the recording disk. It stops as if it were killed when it is dropped.
struct RunningBroker {
    client: Client,
}

impl Drop for RunningBroker {
    fn drop(&mut self) {
        self.client.broker.log_manager.stop();
    }
}

impl RunningBroker {
    fn start(history: History, omitted_sync: Option<CallSite>) -> Self {
        Self { client: Client::start(&Recorder::resume(history, omitted_sync), Ledger::default()).unwrap() }
    }

    fn topic(&self, topic: &WorkloadTopic) -> Arc<Topic> {
        self.client.broker.topics.get_by_name(topic.name).unwrap()
    }

    fn log(&self, topic: &WorkloadTopic, index: i32) -> Arc<Log> {
        self.topic(topic).partition(index).unwrap().clone()
    }

    /// Appends a batch, and waits until a producer would get its response.
    fn append(&self, topic: &WorkloadTopic, index: i32, batch: &Batch<'_>) {
        let appended = self.log(topic, index).append(batch, now_ms(), Blocking::Allowed).unwrap();
        RUNTIME.block_on(self.client.wait_durable(appended.ticket));
    }

    fn append_value(&self, topic: &WorkloadTopic, index: i32, value: u64) {
        self.append(topic, index, &batch_of(value));
    }

    fn content(&self, topic: &WorkloadTopic, index: i32) -> Content {
        let topic = self.topic(topic);
        let consumed = RUNTIME.block_on(self.client.consume(&topic, index, IsolationLevel::Uncommitted)).unwrap();
        let values = consumed.records.into_iter().filter_map(|record| record.content.value).collect();
        Content { start: consumed.start, end: consumed.end, values }
    }

    fn synced_contents(&self) -> Vec<Content> {
        (0..SYNCED_TOPIC.partitions).map(|index| self.content(&SYNCED_TOPIC, index)).collect()
    }

    fn truncation(&self, topic: &WorkloadTopic, index: i32, end_offset: Offset) -> Truncation {
        Truncation { partition: TopicIdPartition::new(self.topic(topic).id, index), end_offset }
    }

    fn checkpoint(&self) {
        let broker = &self.client.broker;
        Checkpoint::write(&broker.log_manager, || broker.topics.logs()).unwrap();
    }

    fn delete_records(&self, topic: &WorkloadTopic, index: i32, before: Offset) {
        let deletion = RecordDeletion { topic: self.topic(topic), partition: index, before };
        self.client.broker.topics.delete_records(&[deletion]).unwrap();
        self.log(topic, index).delete_segments_before_start().unwrap();
    }

    /// Truncates, and returns how often that has done `operation` to the paths that `is_counted`.
    fn count_while_truncating(
        &self,
        truncations: &[Truncation],
        operation: DiskOperation,
        is_counted: fn(&str) -> bool,
    ) -> usize {
        let count = Arc::new(AtomicUsize::new(0));
        let counter = count.clone();
        self.client.recorder.inject_faults(move |done, path: &Path| {
            if done == operation && is_counted(&path.to_string_lossy()) {
                counter.fetch_add(1, Ordering::Relaxed);
            }
            None
        });
        self.client.broker.topics.truncate(truncations).unwrap();
        count.load(Ordering::Relaxed)
    }
}

fn batch_of(value: u64) -> Batch<'static> {
    let mut builder = BatchBuilder::new(now_ms());
    builder.push(None, Some(value.to_string().as_bytes()));
    builder.finish()
}

/// One truncation of several partitions, and the appends after it.
struct RecordedTruncation {
    history: History,
    began_at: usize,
    ended_at: usize,
    /// The partitions of `SYNCED_TOPIC` before the truncation, after it, and after the appends.
    before: Vec<Content>,
    truncated: Vec<Content>,
    appended: Vec<Content>,
    cached_truncated: Content,
}

impl RecordedTruncation {
    /// Checks what a broker has found after a crash at `moment`, and returns whether that is the truncated state.
    fn check(&self, broker: &RunningBroker, moment: usize) -> bool {
        let found = broker.synced_contents();
        if found == self.before && moment < self.ended_at {
            return false;
        }

        for ((found, truncated), appended) in found.iter().zip(&self.truncated).zip(&self.appended) {
            assert!(truncated.is_prefix_of(found) && found.is_prefix_of(appended), "at {moment}: {found:?}");
            assert!(moment > self.ended_at || found == truncated, "at {moment}: {found:?}");
            assert!(moment < self.history.now() || found == appended, "at {moment}: {found:?}");
        }
        assert_eq!(broker.content(&CACHED_TOPIC, 0), self.cached_truncated, "at {moment}");
        assert_eq!(broker.client.broker.log_manager.losses(), [], "at {moment}");
        true
    }
}

/// Fills the partitions, with checkpoints, deletions and a restart at random points.
fn fill(omitted_sync: Option<CallSite>, random: &mut Rng) -> RunningBroker {
    let mut broker = RunningBroker::start(History::default(), omitted_sync);
    RUNTIME.block_on(create_topic(&broker.client, &SYNCED_TOPIC, random));
    RUNTIME.block_on(create_topic(&broker.client, &CACHED_TOPIC, random));

    for value in 0..random.u64(10..60) {
        let index = random.i32(0..SYNCED_TOPIC.partitions);
        broker.append_value(&SYNCED_TOPIC, index, value);
        broker.append_value(&CACHED_TOPIC, 0, value);
        if one_in(20, random) {
            broker.checkpoint();
        }
        if one_in(30, random) {
            let end = broker.content(&SYNCED_TOPIC, index).end;
            broker.delete_records(&SYNCED_TOPIC, index, Offset(random.i64(0..=end.0)));
        }
        if one_in(60, random) {
            broker = RunningBroker::start(broker.client.recorder.history(), omitted_sync);
        }
    }
    // The first partition always loses a record, which shows whether the truncation has happened.
    for index in 0..SYNCED_TOPIC.partitions {
        broker.append_value(&SYNCED_TOPIC, index, 99);
    }
    broker
}

/// Returns a new end that mostly removes a few records, and sometimes any number.
fn choose_end(content: &Content, random: &mut Rng) -> Offset {
    let removed = if one_in(3, random) { random.i64(1..=content.end.0) } else { random.i64(1..=content.end.0.min(4)) };
    Offset(content.end.0 - removed)
}

fn record_truncation(broker: &RunningBroker, random: &mut Rng) -> RecordedTruncation {
    let before = broker.synced_contents();
    let cached = broker.content(&CACHED_TOPIC, 0);
    let cached_end = choose_end(&cached, random);
    let mut truncations = vec![broker.truncation(&CACHED_TOPIC, 0, cached_end)];
    let mut truncated = before.clone();
    for (index, content) in (0..).zip(&mut truncated) {
        if index == 0 || random.bool() {
            let end_offset = choose_end(content, random);
            truncations.push(broker.truncation(&SYNCED_TOPIC, index, end_offset));
            *content = content.truncated(end_offset);
        }
    }

    let began_at = broker.client.recorder.now();
    broker.client.broker.topics.truncate(&truncations).unwrap();
    let ended_at = broker.client.recorder.now();
    assert_eq!(broker.synced_contents(), truncated);

    for value in 100..random.u64(101..110) {
        broker.append_value(&SYNCED_TOPIC, random.i32(0..SYNCED_TOPIC.partitions), value);
    }
    RecordedTruncation {
        history: broker.client.recorder.history(),
        began_at,
        ended_at,
        before,
        truncated,
        appended: broker.synced_contents(),
        cached_truncated: cached.truncated(cached_end),
    }
}

/// Truncates partitions, and tries crashes during and after that. Returns the syncs that the truncation has reached.
pub fn run_seed(seed: u64, omitted_sync: Option<CallSite>) -> BTreeSet<CallSite> {
    let mut random = Rng::with_seed(seed);
    let broker = fill(omitted_sync, &mut random);
    let recorded = record_truncation(&broker, &mut random);

    let history = &recorded.history;
    let mut moments = vec![recorded.ended_at, history.now()];
    moments.resize_with(CRASHES_PER_SEED, || random.usize(recorded.began_at..=history.now()));
    for moment in moments {
        let kind = if one_in(3, &mut random) { CrashKind::Kill } else { CrashKind::PowerCut };
        let image = kind.image_at(history, moment, &mut random);
        let recovery_began_at = image.now();
        let recovered = RunningBroker::start(image, omitted_sync);
        let was_truncated = recorded.check(&recovered, moment);

        // The power also fails during that start, or after it.
        let recovery = recovered.client.recorder.history();
        let has_recovered = random.bool();
        let second_moment =
            if has_recovered { recovery.now() } else { random.usize(recovery_began_at..=recovery.now()) };
        let image = CrashKind::PowerCut.image_at(&recovery, second_moment, &mut random);
        let is_truncated = recorded.check(&RunningBroker::start(image, omitted_sync), moment);
        assert!(!has_recovered || is_truncated == was_truncated, "at {moment}: a start has changed its mind");
    }
    broker.client.recorder.reached_sites()
}

/// `TRUNCATION_SEEDS` gives the number of seeds.
#[test]
fn partitions_are_truncated_all_or_none_and_what_they_lose_never_comes_back() {
    for seed in 0..number_from_env("TRUNCATION_SEEDS", 20) {
        println!("seed {seed}");
        run_seed(seed, None);
    }
}

#[test]
fn the_syncs_in_a_row_do_not_depend_on_the_number_of_partitions() {
    let count_shared_syncs = |partitions| {
        let topic = WorkloadTopic { partitions, ..SYNCED_TOPIC };
        let broker = RunningBroker::start(History::default(), None);
        RUNTIME.block_on(create_topic(&broker.client, &topic, &mut Rng::with_seed(0)));
        let mut truncations = Vec::new();
        for index in 0..partitions {
            for value in 0..3 {
                broker.append_value(&topic, index, value);
            }
            truncations.push(broker.truncation(&topic, index, Offset(2)));
        }
        broker.count_while_truncating(&truncations, DiskOperation::Sync, |path| !path.contains("/synced-"))
    };

    // Each of the two metadata commits races with a round of the group commit, which may or may not find it synced.
    let racing_syncs = 2;
    let of_few = count_shared_syncs(2);
    let of_many = count_shared_syncs(30);
    assert!(of_many <= of_few + racing_syncs, "{of_few} syncs for 2 partitions, and {of_many} for 30");
}

#[test]
fn a_partition_that_was_not_written_since_is_not_synced() {
    let broker = RunningBroker::start(History::default(), None);
    RUNTIME.block_on(create_topic(&broker.client, &SYNCED_TOPIC, &mut Rng::with_seed(0)));
    for index in [1, 1, 1, 0, 0, 0] {
        broker.append_value(&SYNCED_TOPIC, index, 0);
    }
    let truncations = [broker.truncation(&SYNCED_TOPIC, 0, Offset(2))];
    assert_eq!(broker.count_while_truncating(&truncations, DiskOperation::Sync, |path| path.contains("/synced-1")), 0);
}

#[test]
fn the_reads_do_not_depend_on_the_size_of_the_partition() {
    let count_reads = |batch_count: i32, restarts: bool| {
        let mut broker = RunningBroker::start(History::default(), None);
        RUNTIME.block_on(create_topic(&broker.client, &CACHED_TOPIC, &mut Rng::with_seed(0)));
        for base_sequence in 0..batch_count {
            let Batch { header, payload } = batch_of(0);
            let header = BatchHeader { producer_id: ProducerId(1), producer_epoch: 0, base_sequence, ..header };
            broker.append(&CACHED_TOPIC, 0, &Batch::from_parts(header, payload));
        }
        if restarts {
            broker.client.broker.close().unwrap();
            broker = RunningBroker::start(broker.client.recorder.history(), None);
        }
        let truncations = [broker.truncation(&CACHED_TOPIC, 0, Offset(i64::from(batch_count) - 7))];
        broker.count_while_truncating(&truncations, DiskOperation::Read, |path| path.contains("/cached-"))
    };
    // The larger partition has about a hundred segments.
    for batch_count in [30, 1000] {
        for restarts in [false, true] {
            let reads = count_reads(batch_count, restarts);
            assert!((1..=25).contains(&reads), "{reads} reads of {batch_count} batches");
        }
    }
}
