//! Tests of what the broker does about EIO from each kind of disk operation, and of a crash while a mirror truncates a
//! partition.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use rustix::io::Errno;

use super::RUNTIME;
use super::client::{Client, PRODUCE_VERSION, SimulatedBatch};
use super::crash::CrashKind;
use super::ledger::Ledger;
use super::workload::{WorkloadTopic, create_topic};
use crate::disk::recorder::{DiskOperation, History, Recorder};
use crate::log::IsolationLevel;
use crate::protocol::{ErrorCode, Offset};
use crate::record::{BatchBuilder, now_ms};
use crate::topics::Topic;

const TOPIC: WorkloadTopic = WorkloadTopic { name: "t", partitions: 1, setting: "retention.ms", value: "-1" };
/// The path of every file of the one partition contains this.
const PARTITION_FILES: &str = "/t-0/";

/// A broker with one topic of one partition, whose records are numbers.
struct OneTopicBroker {
    client: Client,
}

impl OneTopicBroker {
    /// Starts a broker on an empty disk, creates the topic, and appends the value 1.
    fn new() -> Self {
        let broker = Self::start(&Recorder::resume(History::default(), None)).unwrap();
        RUNTIME.block_on(create_topic(&broker.client, &TOPIC, &mut Rng::with_seed(0)));
        broker.append(1);
        broker
    }

    fn start(recorder: &Arc<Recorder>) -> Result<Self, Box<dyn Error>> {
        Ok(Self { client: Client::start(recorder, Ledger::default())? })
    }

    fn recorder(&self) -> &Recorder {
        &self.client.recorder
    }

    fn topic(&self) -> Arc<Topic> {
        self.client.broker.topics.get_by_name(TOPIC.name).unwrap()
    }

    /// Returns a new disk with what a power cut would leave now.
    fn disk_after_power_cut(&self) -> Arc<Recorder> {
        let tree = self.recorder().history().cut_power(&mut Rng::with_seed(0));
        Recorder::resume(tree.into(), None)
    }

    /// Produces a value, without waiting until it is durable.
    fn send(&self, value: u64) -> Result<SimulatedBatch, ErrorCode> {
        let mut builder = BatchBuilder::new(now_ms());
        builder.push(None, Some(value.to_string().as_bytes()));
        let batch = builder.finish().to_vec().into();
        RUNTIME.block_on(self.client.produce(PRODUCE_VERSION, None, &self.topic(), 0, batch))
    }

    /// Produces a value, and waits until it is durable.
    fn append(&self, value: u64) {
        let produced = self.send(value).unwrap();
        RUNTIME.block_on(self.client.wait_durable(produced.ticket));
    }

    /// Returns the values that a consumer finds.
    fn values(&self) -> Result<Vec<u64>, ErrorCode> {
        let consumed = RUNTIME.block_on(self.client.consume(&self.topic(), 0, IsolationLevel::Uncommitted))?;
        Ok(consumed.records.into_iter().filter_map(|record| record.content.value).collect())
    }

    /// Returns the values that a consumer finds after a power cut now and a new start.
    fn values_after_power_cut(&self) -> Vec<u64> {
        Self::start(&self.disk_after_power_cut()).unwrap().values().unwrap()
    }

    fn bytes_on_disk(&self) -> usize {
        self.recorder().history().tree().files().map(|(_, bytes)| bytes.len()).sum()
    }
}

impl Drop for OneTopicBroker {
    fn drop(&mut self) {
        self.client.broker.log_manager.stop();
    }
}

/// Makes these operations fail with EIO on every path that contains `path_part`.
fn inject_eio(recorder: &Recorder, operations: &'static [DiskOperation], path_part: &'static str) {
    recorder.inject_faults(move |operation, path: &Path| {
        let fails = operations.contains(&operation) && path.to_string_lossy().contains(path_part);
        fails.then_some(Errno::IO)
    });
}

fn clear_faults(recorder: &Recorder) {
    recorder.inject_faults(|_, _| None);
}

#[test]
fn a_failed_read_fails_its_fetch_and_quarantines_nothing() {
    let broker = OneTopicBroker::new();
    inject_eio(broker.recorder(), &[DiskOperation::Read], PARTITION_FILES);
    assert_eq!(broker.values(), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    broker.append(2);

    clear_faults(broker.recorder());
    assert_eq!(broker.values(), Ok(vec![1, 2]));
}

#[test]
fn a_failed_read_in_recovery_stops_the_start_and_truncates_nothing() {
    let recorder = OneTopicBroker::new().disk_after_power_cut();
    inject_eio(&recorder, &[DiskOperation::Read], PARTITION_FILES);
    let error = OneTopicBroker::start(&recorder).err().unwrap().to_string();
    assert!(error.contains("cannot read"), "{error}");
    assert!(error.contains("t-0/00000000000000000000.log"), "{error}");

    clear_faults(&recorder);
    assert_eq!(OneTopicBroker::start(&recorder).unwrap().values(), Ok(vec![1]));
}

#[test]
fn a_failed_write_is_refused_and_undone_and_the_next_takes_its_offset() {
    let broker = OneTopicBroker::new();
    let bytes_before = broker.bytes_on_disk();
    inject_eio(broker.recorder(), &[DiskOperation::Write], PARTITION_FILES);
    assert_eq!(broker.send(2), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    assert_eq!(broker.bytes_on_disk(), bytes_before);

    clear_faults(broker.recorder());
    assert_eq!(broker.send(3).unwrap().base_offset, Offset(1));
}

#[test]
fn a_failed_write_that_cannot_be_undone_stops_the_broker() {
    let broker = OneTopicBroker::new();
    inject_eio(broker.recorder(), &[DiskOperation::Write, DiskOperation::Truncate], PARTITION_FILES);
    assert_eq!(broker.send(2), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    assert!(broker.client.broker.log_manager.disk().failure().unwrap().contains("cannot truncate"));
    assert_eq!(broker.values_after_power_cut(), [1]);
}

#[test]
fn a_failed_write_to_the_redo_log_has_the_segment_synced_instead() {
    let broker = OneTopicBroker::new();
    inject_eio(broker.recorder(), &[DiskOperation::Write], "/redo");
    broker.append(2);
    assert_eq!(broker.values_after_power_cut(), [1, 2]);
}

#[test]
fn a_failed_sync_is_never_acknowledged_or_retried_and_stops_the_broker() {
    let broker = OneTopicBroker::new();
    // Only the first sync fails, so a retry would seem to succeed.
    let mut sync_error = Some(Errno::IO);
    broker
        .recorder()
        .inject_faults(move |operation, _| if operation == DiskOperation::Sync { sync_error.take() } else { None });

    let produced = broker.send(2).unwrap();
    let log_manager = &broker.client.broker.log_manager;
    RUNTIME.block_on(log_manager.disk().wait_for_failure());

    assert!(broker.client.broker.close().is_err());
    assert!(!log_manager.is_durable(produced.ticket));
    assert_eq!(broker.values(), Ok(vec![1]));
    assert_eq!(broker.values_after_power_cut()[0], 1);
}

#[test]
fn a_panic_of_the_commit_thread_is_never_acknowledged_and_stops_the_broker() {
    let broker = OneTopicBroker::new();
    broker.recorder().inject_faults(|operation, _| {
        assert!(operation != DiskOperation::Sync, "a bug in a sync");
        None
    });

    let produced = broker.send(2).unwrap();
    let log_manager = &broker.client.broker.log_manager;
    RUNTIME.block_on(log_manager.disk().wait_for_failure());

    assert!(broker.client.broker.close().is_err());
    assert!(!log_manager.is_durable(produced.ticket));
}

#[test]
fn a_truncation_is_made_wholly_or_not_at_all_and_what_it_took_never_comes_back() {
    let broker = OneTopicBroker::new();
    for value in 2..=30 {
        broker.append(value);
    }
    let before_truncation = Vec::from_iter(1..=30);
    let after_truncation = Vec::from_iter(1..=11);
    let after_append = [&after_truncation[..], &[99]].concat();

    let truncation_began = broker.recorder().now();
    RUNTIME.block_on(broker.client.broker.truncate_to(&broker.topic(), 0, Offset(11))).unwrap();
    let truncation_ended = broker.recorder().now();
    broker.append(99);
    let history = broker.recorder().history();
    let append_ended = history.now();
    assert_eq!(broker.values().as_ref(), Ok(&after_append));

    let mut random = Rng::with_seed(1);
    for moment in truncation_began..=append_ended {
        for kind in [CrashKind::Kill, CrashKind::PowerCut] {
            let image = kind.image_at(&history, moment, &mut random);
            let restarted = OneTopicBroker::start(&Recorder::resume(image, None)).unwrap();
            let values = restarted.values().unwrap();
            let end = restarted.send(100).unwrap().base_offset;

            let is_allowed = (values == before_truncation && moment < truncation_ended)
                || (values == after_truncation && moment < append_ended)
                || (values == after_append && moment > truncation_ended);
            assert!(is_allowed, "at {moment}: {values:?} up to {end}");
            assert_eq!(end, Offset(values.len() as i64), "at {moment}: {values:?}");
        }
    }
}
