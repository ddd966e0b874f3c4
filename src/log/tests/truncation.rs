//! A truncated log must be the log that only ever got the batches that stay.

use proptest::prelude::*;
use proptest::sample::Index;

use super::fixture::{LARGE_MAP_BYTES, TestLog, batch, from_producer, small_batch};
use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::log::commit::{ProducerStateEntry, SegmentSummary};
use crate::log::read::collect_aborted_txns;
use crate::log::segment::Segment;
use crate::log::{AbortedTxn, Inspection};
use crate::protocol::{Offset, ProducerId};
use crate::record::{Batch, BatchBuilder, BatchHeader, TxnMarker, TxnResult};
use crate::testing::seeded;

/// The producers below this id are only idempotent, and the others are transactional.
const FIRST_TRANSACTIONAL_PRODUCER: i64 = 2;
const PRODUCERS: i64 = 4;

#[derive(Clone, Debug)]
enum Step {
    /// The producer `PRODUCERS` stands for a client without idempotence.
    Write {
        producer: i64,
        record_count: usize,
        timestamp: i64,
    },
    /// A transactional producer gets a marker. An idempotent one writes a batch under a new epoch.
    End {
        producer: i64,
        commits: bool,
        bumps_epoch: bool,
    },
    FlushIndexes,
    Checkpoint,
    Kill,
    Restart,
    DeleteRecords(Index),
    /// Removes up to this many offsets.
    Truncate(i64),
}

fn any_step() -> impl Strategy<Value = Step> {
    let write = (0..=PRODUCERS, 1..4_usize, 0..1000_i64);
    let end = (0..PRODUCERS, any::<bool>(), any::<bool>());
    prop_oneof![
        120 => write.prop_map(|(producer, record_count, timestamp)| Step::Write { producer, record_count, timestamp }),
        30 => end.prop_map(|(producer, commits, bumps_epoch)| Step::End { producer, commits, bumps_epoch }),
        4 => Just(Step::FlushIndexes),
        3 => Just(Step::Checkpoint),
        2 => Just(Step::Kill),
        2 => Just(Step::Restart),
        1 => any::<Index>().prop_map(Step::DeleteRecords),
        8 => (0..20_i64).prop_map(Step::Truncate),
        1 => (0..300_i64).prop_map(Step::Truncate),
    ]
}

/// A log, and every batch that it has got and that was not truncated.
struct TruncationModel {
    test: TestLog,
    batches: Vec<Batch<'static>>,
    /// Whether segments were deleted, which can take with them what the log knew about a producer.
    has_deleted_segments: bool,
}

impl TruncationModel {
    fn new(overrides: &[(&str, &str)]) -> Self {
        Self { test: TestLog::new(overrides), batches: Vec::new(), has_deleted_segments: false }
    }

    fn end_offset(&self) -> Offset {
        self.test.log.end_offset_and_epoch().offset
    }

    /// Returns the producer's epoch and its next sequence number.
    fn position_of(&self, producer: i64) -> (i16, i32) {
        let headers = self.batches.iter().rev().map(|batch| batch.header);
        let mut own = headers.filter(|header| header.producer_id == ProducerId(producer)).peekable();
        let epoch = own.peek().map_or(0, |header| header.producer_epoch);
        let last = own.take_while(|header| header.producer_epoch == epoch).find(|header| header.base_sequence >= 0);
        (epoch, last.map_or(0, |header| header.last_sequence() + 1))
    }

    fn append(&mut self, batch: Batch<'static>) {
        let base_offset = self.end_offset();
        assert_eq!(self.test.append_unsynced(&batch).base_offset, base_offset, "a new batch was taken for a retry");
        let leader_epoch = self.test.log.epoch_at(base_offset);
        self.batches.push(Batch { header: BatchHeader { base_offset, leader_epoch, ..batch.header }, ..batch });
    }

    fn write(&mut self, producer: i64, (producer_epoch, base_sequence): (i16, i32), batch: Batch<'static>) {
        let attributes = if producer >= FIRST_TRANSACTIONAL_PRODUCER { BatchHeader::TRANSACTIONAL } else { 0 };
        let batch = from_producer(batch, producer, base_sequence);
        self.append(Batch::from_parts(BatchHeader { producer_epoch, attributes, ..batch.header }, batch.payload));
    }

    fn run(&mut self, step: Step) {
        match step {
            Step::Write { producer: PRODUCERS, record_count, timestamp } => {
                self.append(batch(record_count, 10, timestamp));
            }
            Step::Write { producer, record_count, timestamp } => {
                self.write(producer, self.position_of(producer), batch(record_count, 10, timestamp));
            }
            Step::End { producer, commits, bumps_epoch } => self.end(producer, commits, bumps_epoch),
            Step::FlushIndexes => self.test.log.flush_indexes(&self.test.log.lock_files().unwrap()).unwrap(),
            Step::Checkpoint => self.test.checkpoint(),
            Step::Kill => {
                self.test.reopen_after_unclean_stop();
                self.check();
            }
            Step::Restart => {
                self.restart();
                self.check();
            }
            Step::DeleteRecords(index) => {
                self.test.log.sync().unwrap();
                let offset = Offset(index.index(self.end_offset().0 as usize + 1) as i64);
                self.test.delete_records(offset.max(self.test.deleted_before));
                self.has_deleted_segments = true;
            }
            Step::Truncate(count) => self.truncate(Offset((self.end_offset().0 - count).max(0))),
        }
    }

    fn end(&mut self, producer: i64, commits: bool, bumps_epoch: bool) {
        let (epoch, _) = self.position_of(producer);
        if producer < FIRST_TRANSACTIONAL_PRODUCER {
            return self.write(producer, (epoch + 1, 0), small_batch());
        }
        let marker = TxnMarker {
            producer_id: ProducerId(producer),
            producer_epoch: epoch + i16::from(bumps_epoch),
            result: if commits { TxnResult::Commit } else { TxnResult::Abort },
            coordinator_epoch: self.batches.len() as i32,
        };
        self.append(marker.to_batch(7));
    }

    /// Stops the log in order, verifies its files, and starts it again.
    fn restart(&mut self) {
        self.test.manager.stop();
        self.test.final_checkpoint();
        assert_verifies(&self.test);
        self.test.reopen();
    }

    fn truncate(&mut self, end_offset: Offset) {
        let log_start_offset = self.test.log.offset_snapshot().log_start_offset;
        self.test.truncate(end_offset);

        self.batches.retain(|batch| batch.header.next_offset() <= end_offset);
        let kept_end = self.batches.last().map(|batch| batch.header.next_offset());
        if end_offset <= log_start_offset {
            assert_eq!(self.end_offset(), end_offset);
        } else {
            assert_eq!(self.end_offset(), kept_end.unwrap_or(self.test.deleted_before));
        }

        if self.end_offset() <= log_start_offset {
            assert_eq!(self.test.log.offset_snapshot().log_start_offset, self.end_offset());
            assert_eq!(self.test.files(""), Vec::<std::path::PathBuf>::new());
            self.batches.clear();
        } else {
            assert_eq!(self.test.log.offset_snapshot().log_start_offset, log_start_offset);
        }
        self.check();
    }

    /// Compares the log with a new one that gets the model's batches.
    fn check(&self) {
        let test = &self.test;
        test.log.sync().unwrap();
        let log_start_offset = test.log.offset_snapshot().log_start_offset;
        let readable = self.batches.iter().filter(|batch| batch.header.next_offset() > log_start_offset);
        let readable: Vec<_> = readable.map(Batch::to_vec).collect();
        assert_eq!(test.batches().iter().map(Batch::to_vec).collect::<Vec<_>>(), readable);
        assert_eq!(test.manager.losses(), []);
        self.check_segments();
        if readable.is_empty() {
            return;
        }

        let reference = TestLog::new(&[("internal.segment.bytes", "1000000"), ("durability", "page-cache")]);
        reference.log.set_leader_epoch(test.log.epoch_at(Offset::MAX));
        let bytes: Vec<_> = self.batches.iter().flat_map(Batch::to_vec).collect();
        reference.log.append_as_follower(&self.batches, &bytes).unwrap();
        reference.log.delete_before(log_start_offset);

        assert_eq!(test.log.end_offset_and_epoch(), reference.log.end_offset_and_epoch());
        assert_eq!(test.log.offset_snapshot(), reference.log.offset_snapshot());
        if !self.has_deleted_segments {
            assert_eq!(test.log.state.lock().epochs.to_checkpoint(), reference.log.state.lock().epochs.to_checkpoint());
            assert_eq!(producers(test), producers(&reference));
            assert_eq!(aborted_txns(test), aborted_txns(&reference));
        }
    }

    /// Checks that each segment has the summary and the offset index that its batches give it.
    fn check_segments(&self) {
        for segment in self.test.log.state.lock().segments.iter() {
            let mut expected = Segment::new(segment.base_offset(), 0);
            for batch in &self.batches {
                if (segment.base_offset()..segment.next_offset()).contains(&batch.header.base_offset) {
                    expected.index_batch(&batch.header, self.test.settings.index_interval_bytes);
                }
            }
            let expected = expected.to_checkpoint();
            let found = segment.to_checkpoint();
            assert_eq!(found.offset_index, expected.offset_index);

            // A roll and a stop set these two fields as well.
            let SegmentSummary { last_indexed_timestamp, last_stable_offset_at_end, .. } = expected.summary;
            let summary = SegmentSummary { last_indexed_timestamp, last_stable_offset_at_end, ..found.summary };
            assert_eq!(summary, expected.summary);
        }

        let log_start_offset = self.test.log.offset_snapshot().log_start_offset;
        let headers = self.batches.iter().map(|batch| batch.header);
        for timestamp in [500, 900, 990] {
            let first = headers
                .clone()
                .find(|header| header.next_offset() > log_start_offset && header.max_timestamp >= timestamp);
            let found = self.test.log.find_by_time(timestamp).unwrap().map(|found| found.offset);
            assert_eq!(found, first.map(|header| header.base_offset.max(log_start_offset)));
        }
    }
}

/// Returns what the log knows about its producers, without the times at which it saw them.
fn producers(test: &TestLog) -> Vec<ProducerStateEntry> {
    let entries = test.log.state.lock().producers.to_checkpoint().into_iter();
    let mut entries: Vec<_> =
        entries.map(|entry| ProducerStateEntry { last_seen_ms: 0, silent_ms: 0, ..entry }).collect();
    entries.sort_by_key(|entry| entry.id);
    entries
}

fn aborted_txns(test: &TestLog) -> Vec<AbortedTxn> {
    let offsets = test.log.offset_snapshot();
    collect_aborted_txns(&test.log, offsets.log_start_offset..offsets.high_watermark, Blocking::Allowed).unwrap()
}

/// Checks that `kbroker verify` finds nothing in a log that has had its final checkpoint.
fn assert_verifies(test: &TestLog) {
    let inspection = Inspection::plan(Disk::default(), test.dir.path(), vec![test.log.name().into()], None).unwrap();
    let findings: Vec<_> = inspection.run(|_| {}).unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(findings, Vec::<String>::new());
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_truncated_log_is_the_log_that_only_got_the_rest(steps in prop::collection::vec(any_step(), 1..300)) {
        let mut model = TruncationModel::new(&[]);
        for step in steps {
            model.run(step);
        }
        model.run(Step::Kill);
        model.run(Step::Restart);
    }
}

#[test]
fn a_transaction_and_a_last_batch_are_found_however_far_back_they_lie() {
    let mut model = TruncationModel::new(&[("internal.segment.bytes", "20000"), ("durability", "page-cache")]);
    let write = |producer| Step::Write { producer, record_count: 1, timestamp: 0 };
    for producer in [0, 0, 2, 2] {
        model.run(write(producer));
    }
    for _ in 0..1500 {
        model.run(write(PRODUCERS));
    }
    let end_offset = model.end_offset();
    for _ in 0..6 {
        model.run(write(0));
    }
    model.run(Step::End { producer: 2, commits: true, bumps_epoch: true });
    model.restart();

    model.test.truncate(end_offset);
    assert_eq!(model.test.log.offset_snapshot().last_stable_offset, Offset(2));
    let retry = from_producer(small_batch(), 0, 1);
    assert_eq!(model.test.append_unsynced(&retry).base_offset, Offset(1));
}

#[test]
fn a_damaged_index_is_rebuilt_first() {
    for suffix in [".index", ".timeindex", ".txnindex"] {
        let mut model = TruncationModel::new(&[("internal.segment.bytes", "20000")]);
        for timestamp in 0..20 {
            model.run(Step::Write { producer: 2, record_count: 1, timestamp });
            model.run(Step::End { producer: 2, commits: false, bumps_epoch: false });
        }
        model.restart();
        let index = Disk::default().open(&model.test.files(suffix)[0]).unwrap();
        index.write_at([&[0xff]], index.size().unwrap() - 6).unwrap();

        model.test.truncate(Offset(31));
        model.batches.truncate(31);
        model.check_segments();
        assert_eq!(aborted_txns(&model.test).len(), 15);
        assert_eq!(model.test.log.offset_snapshot().last_stable_offset, Offset(30));
        model.restart();
    }
}

#[test]
fn a_compacted_log_can_end_at_any_offset_without_a_loss() {
    for end_offset in 1..12 {
        for is_interrupted in [false, true] {
            let mut test = TestLog::new(&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")]);
            for (offset, key) in "axxxbxxxxcxx".bytes().enumerate() {
                let mut builder = BatchBuilder::new(0);
                builder.push(Some(&[key]), Some(&[0; 300]));
                test.append(&builder.finish());
                if offset % 3 == 2 {
                    test.roll();
                }
            }
            test.compact(LARGE_MAP_BYTES, 0);
            assert_eq!(test.offsets(), [0, 4, 9, 11]);

            if is_interrupted {
                test.reopen_with_pending_truncation(Offset(end_offset));
            } else {
                test.truncate(Offset(end_offset));
            }
            assert!(test.log.state.lock().compaction.progress.first_dirty_offset <= Offset(end_offset));
            assert_eq!(test.manager.losses(), []);
            assert_eq!(test.append(&small_batch()), Offset(end_offset));

            test.reopen();
            let kept = [0, 4, 9].into_iter().filter(|offset| *offset < end_offset);
            assert_eq!(test.offsets(), Vec::from_iter(kept.chain([end_offset])));
            assert_eq!(test.manager.losses(), []);
            assert!(!test.log.remember_losses().unwrap());
        }
    }
}

#[test]
fn the_batches_of_the_last_five_truncations_are_kept_and_count_as_no_loss() {
    let mut test = TestLog::new(&[]);
    test.append(&small_batch());
    let mut tails = Vec::new();
    for timestamp in 0..8 {
        test.append(&batch(1, 10, timestamp));
        tails.push(test.batches()[1].to_vec());
        test.truncate(Offset(1));
    }

    let saved: Vec<_> = test.files(".damaged").iter().map(|path| Disk::default().read(path).unwrap()).collect();
    assert_eq!(saved, tails[3..]);
    assert!(!test.log.remember_losses().unwrap());
}
