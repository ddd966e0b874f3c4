//! Plays random operations against both a log and a model of it: the list of the batches that were appended.

use proptest::prelude::*;
use proptest::sample::Index;

use super::fixture::{TestLog, batch, from_producer};
use crate::disk::Disk;
use crate::log::LogError;
use crate::protocol::Offset;
use crate::record::Batch;
use crate::testing::seeded;

#[derive(Clone, Debug)]
enum LogStep {
    Append { record_count: usize, value_bytes: usize, timestamp: i64 },
    RetryLastBatch,
    Read { from: Index, max_bytes: usize },
    FindByTime(i64),
    DeleteRecords(Index),
    FlushIdleLogs,
    Checkpoint,
    Kill,
    Restart { index_damage: Option<IndexDamage> },
}

/// What happens to one index file while the log is stopped.
#[derive(Clone, Copy, Debug)]
struct IndexDamage {
    file: Index,
    /// If this is false, the file is overwritten with noise.
    is_removed: bool,
}

fn any_step() -> impl Strategy<Value = LogStep> {
    let value_bytes = prop_oneof![20 => 0..120_usize, 1 => 0..30_000_usize];
    let append = (1..5_usize, value_bytes, 0..300_i64)
        .prop_map(|(record_count, value_bytes, timestamp)| LogStep::Append { record_count, value_bytes, timestamp });
    let max_bytes = prop_oneof![0..2500_usize, Just(usize::MAX)];
    let read = (any::<Index>(), max_bytes).prop_map(|(from, max_bytes)| LogStep::Read { from, max_bytes });
    let restart = any::<Option<(Index, bool)>>().prop_map(|damage| LogStep::Restart {
        index_damage: damage.map(|(file, is_removed)| IndexDamage { file, is_removed }),
    });
    prop_oneof![
        16 => append,
        1 => Just(LogStep::RetryLastBatch),
        5 => read,
        4 => (0..310_i64).prop_map(LogStep::FindByTime),
        1 => any::<Index>().prop_map(LogStep::DeleteRecords),
        2 => Just(LogStep::FlushIdleLogs),
        1 => Just(LogStep::Checkpoint),
        1 => Just(LogStep::Kill),
        1 => restart,
    ]
}

struct SentBatch {
    base_offset: i64,
    batch: Batch<'static>,
}

#[derive(Default)]
struct LogModel {
    batches: Vec<SentBatch>,
    start_offset: i64,
    end_offset: i64,
}

impl LogModel {
    /// Returns the batches that have a record at or after `offset`.
    fn batches_from(&self, offset: i64) -> impl Iterator<Item = &SentBatch> {
        self.batches.iter().filter(move |sent| sent.base_offset + i64::from(sent.batch.header.record_count) > offset)
    }

    /// Picks an offset from the start offset to the end offset, both included.
    fn pick_offset(&self, pick: Index) -> i64 {
        self.start_offset + pick.index((self.end_offset - self.start_offset) as usize + 1) as i64
    }

    fn apply(&mut self, test: &mut TestLog, step: &LogStep) {
        match *step {
            LogStep::Append { record_count, value_bytes, timestamp } => {
                let batch = from_producer(batch(record_count, value_bytes, timestamp), 1, self.end_offset as i32);
                assert_eq!(test.append(&batch), Offset(self.end_offset));
                self.batches.push(SentBatch { base_offset: self.end_offset, batch });
                self.end_offset += record_count as i64;
            }
            LogStep::RetryLastBatch => {
                if let Some(last) = self.batches_from(self.start_offset).last() {
                    assert_eq!(test.append(&last.batch), Offset(last.base_offset));
                }
            }
            LogStep::Read { from, max_bytes } => self.check_read(test, self.pick_offset(from), max_bytes),
            LogStep::FindByTime(timestamp) => self.check_find_by_time(test, timestamp),
            LogStep::DeleteRecords(pick) => {
                self.start_offset = self.pick_offset(pick);
                test.delete_records(Offset(self.start_offset));
            }
            LogStep::FlushIdleLogs => {
                // The second call finds that nothing was appended since the first.
                test.manager.flush_idle_logs(0);
                test.manager.flush_idle_logs(0);
            }
            LogStep::Checkpoint => test.checkpoint(),
            LogStep::Kill => test.reopen(),
            LogStep::Restart { index_damage } => {
                test.final_checkpoint();
                if let Some(damage) = index_damage {
                    damage_index(test, damage);
                }
                test.reopen();
            }
        }

        let offsets = test.log.offset_snapshot();
        assert_eq!(offsets.log_start_offset, Offset(self.start_offset));
        assert_eq!(offsets.high_watermark, Offset(self.end_offset));
    }

    /// Checks that a read returns the next batches, as many as fit into the limit and lie in one segment.
    fn check_read(&self, test: &TestLog, from: i64, max_bytes: usize) {
        let fetched = test.read(from, max_bytes).unwrap();
        let mut expected = self.batches_from(from);
        for (batch, sent) in fetched.iter().zip(&mut expected) {
            assert_eq!(batch.header.base_offset, Offset(sent.base_offset));
            assert_eq!(batch.header.crc, sent.batch.header.crc);
        }

        let fetched_bytes: usize = fetched.iter().map(|batch| batch.header.size as usize).sum();
        assert!(fetched_bytes <= max_bytes || fetched.len() == 1);
        assert_eq!(fetched.is_empty(), from == self.end_offset);
        if let Some(left_out) = expected.next() {
            let starts_a_segment = !test.files(&format!("{:020}.log", left_out.base_offset)).is_empty();
            let exceeds_limit = fetched_bytes + left_out.batch.header.size as usize > max_bytes;
            assert!(starts_a_segment || exceeds_limit);
        }
    }

    fn check_find_by_time(&self, test: &TestLog, timestamp: i64) {
        let expected = self.batches_from(self.start_offset).find(|sent| sent.batch.header.max_timestamp >= timestamp);
        let found = test.log.find_by_time(timestamp).unwrap();
        assert_eq!(found.map(|found| found.offset.0), expected.map(|sent| sent.base_offset.max(self.start_offset)));
        assert_eq!(found.map(|found| found.timestamp), expected.map(|sent| sent.batch.header.max_timestamp));
    }
}

fn damage_index(test: &TestLog, damage: IndexDamage) {
    let indexes = test.files("index");
    if indexes.is_empty() {
        return;
    }
    let path = damage.file.get(&indexes);
    if damage.is_removed {
        Disk::default().remove_file(path).unwrap();
    } else {
        Disk::default().open(path).unwrap().write_at([&[0xAB; 7]], 2).unwrap();
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn the_log_behaves_as_a_list_of_batches(
        segment_bytes in prop::sample::select(&["700", "4000", "1000000"][..]),
        steps in prop::collection::vec(any_step(), 1..160),
    ) {
        let mut test = TestLog::new(&[("internal.segment.bytes", segment_bytes)]);
        let mut model = LogModel::default();
        for step in &steps {
            model.apply(&mut test, step);
        }

        // The first batch may begin before the start offset.
        let kept: Vec<_> = test.offsets().into_iter().filter(|offset| *offset >= model.start_offset).collect();
        prop_assert_eq!(kept, Vec::from_iter(model.start_offset..model.end_offset));
        prop_assert!(test.files(".damaged").is_empty());
        for offset in [model.start_offset - 1, model.end_offset + 1] {
            let is_out_of_range = matches!(test.read(offset, 1), Err(LogError::OutOfRange { .. }));
            prop_assert!(is_out_of_range);
        }
    }
}
