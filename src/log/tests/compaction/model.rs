//! Plays random operations against both a compacted log and a model of it: the list of the records that it should hold.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{RecordInLog, TINY_MAP_BYTES, compacted_log, consume_all};
use crate::log::compact::CLEANED_DIR_NAME;
use crate::log::tests::fixture::{LARGE_MAP_BYTES, TestLog};
use crate::protocol::Offset;
use crate::record::{BatchBuilder, BatchHeader, Compression, Record};
use crate::testing::seeded;

const DELETE_RETENTION_MS: i64 = 10;
/// The encoded form of a record's headers when it has none.
const NO_HEADERS: &[u8] = &[0];

#[derive(Clone, Debug)]
struct RecordSpec {
    key: Option<u8>,
    /// This is `None` for a tombstone.
    value_bytes: Option<usize>,
    timestamp: i64,
}

#[derive(Clone, Debug)]
enum CompactionStep {
    Append { records: Vec<RecordSpec>, compression: Compression },
    Roll,
    Compact { map_bytes: usize },
    DeleteRecords(Index),
    FindByTime(i64),
    Kill,
    Restart,
    LoseCheckpoint,
}

fn any_step() -> impl Strategy<Value = CompactionStep> {
    let key = prop::option::weighted(0.95, 0..12_u8);
    let value_bytes = prop::option::weighted(0.75, 0..90_usize);
    let record = (key, value_bytes, 0..300_i64).prop_map(|(key, value_bytes, timestamp)| RecordSpec {
        key,
        value_bytes,
        timestamp,
    });
    let append = (prop::collection::vec(record, 1..7), select(&Compression::ALL[..]))
        .prop_map(|(records, compression)| CompactionStep::Append { records, compression });
    let map_bytes = select(&[TINY_MAP_BYTES, 100, LARGE_MAP_BYTES][..]);
    prop_oneof![
        20 => append,
        4 => Just(CompactionStep::Roll),
        6 => map_bytes.prop_map(|map_bytes| CompactionStep::Compact { map_bytes }),
        1 => any::<Index>().prop_map(CompactionStep::DeleteRecords),
        2 => (0..310_i64).prop_map(CompactionStep::FindByTime),
        3 => Just(CompactionStep::Kill),
        1 => Just(CompactionStep::Restart),
        1 => Just(CompactionStep::LoseCheckpoint),
    ]
}

#[derive(Default)]
struct CompactionModel {
    /// The records that the log should hold.
    records: Vec<RecordInLog>,
    start_offset: i64,
    end_offset: i64,
    now_ms: i64,
}

impl CompactionModel {
    fn apply(&mut self, test: &mut TestLog, step: &CompactionStep) {
        self.now_ms += 1;
        match step {
            CompactionStep::Append { records, compression } => self.append(test, records, *compression),
            CompactionStep::Roll => test.roll(),
            CompactionStep::Compact { map_bytes } => self.compact(test, *map_bytes),
            CompactionStep::DeleteRecords(pick) => {
                let half_of_offsets = (self.end_offset - self.start_offset) as usize / 2;
                self.start_offset += pick.index(half_of_offsets + 1) as i64;
                self.records.retain(|record| record.offset >= self.start_offset);
                test.delete_records(Offset(self.start_offset));
            }
            CompactionStep::FindByTime(timestamp) => {
                let expected = self.records.iter().find(|record| record.timestamp >= *timestamp);
                let found = test.log.find_by_time(*timestamp).unwrap();
                assert_eq!(found.map(|found| found.offset.0), expected.map(|record| record.offset));
            }
            CompactionStep::Kill => test.reopen(),
            CompactionStep::Restart => {
                test.final_checkpoint();
                test.reopen();
            }
            CompactionStep::LoseCheckpoint => {
                test.remove_checkpoint();
                test.reopen();
            }
        }

        let offsets = test.log.offset_snapshot();
        assert_eq!(offsets.log_start_offset, Offset(self.start_offset));
        assert_eq!(offsets.high_watermark, Offset(self.end_offset));
        assert_eq!(consume_all(test), self.records);
    }

    fn append(&mut self, test: &TestLog, specs: &[RecordSpec], compression: Compression) {
        let mut builder = BatchBuilder::with_header(BatchHeader {
            base_timestamp: 0,
            max_timestamp: specs.iter().map(|spec| spec.timestamp).max().unwrap(),
            last_offset_delta: specs.len() as i32 - 1,
            ..BatchHeader::EMPTY
        });
        for (spec, offset_delta) in specs.iter().zip(0..) {
            let record = RecordInLog {
                offset: self.end_offset,
                timestamp: spec.timestamp,
                key: spec.key,
                value: spec.value_bytes.map(|size| vec![self.end_offset as u8; size]),
            };
            builder.copy_record(Record {
                offset_delta,
                timestamp_delta: record.timestamp,
                key: record.key.as_ref().map(std::slice::from_ref),
                value: record.value.as_deref(),
                headers: NO_HEADERS,
            });
            self.records.push(record);
            self.end_offset += 1;
        }
        test.append(&builder.compress(compression, &test.settings).unwrap());
    }

    /// Compacts the log. Of the records in sealed segments, exactly the last one of each key stays, unless that is a
    /// tombstone whose delete horizon has passed.
    fn compact(&mut self, test: &TestLog, map_bytes: usize) {
        let sealed_end = test.log.state.lock().log_end().segment_base_offset.0;
        let mut expired_ranges = Vec::new();
        for batch in test.batches() {
            if batch.header.delete_horizon().is_some_and(|horizon_ms| horizon_ms <= self.now_ms) {
                expired_ranges.push(batch.header.base_offset.0..batch.header.next_offset().0);
            }
        }
        test.compact(map_bytes, self.now_ms);

        let sealed: Vec<_> = self.records.iter().filter(|record| record.offset < sealed_end).cloned().collect();
        self.records.retain(|record| {
            if record.offset >= sealed_end {
                return true;
            }
            let is_superseded = sealed.iter().any(|later| later.key == record.key && later.offset > record.offset);
            let is_expired_tombstone =
                record.value.is_none() && expired_ranges.iter().any(|range| range.contains(&record.offset));
            record.key.is_some() && !is_superseded && !is_expired_tombstone
        });
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn compaction_keeps_exactly_the_last_record_of_each_key(
        segment_bytes in select(&["500", "3000"][..]),
        steps in prop::collection::vec(any_step(), 1..90),
    ) {
        let retention = DELETE_RETENTION_MS.to_string();
        let mut test = compacted_log(&[("internal.segment.bytes", segment_bytes), ("delete.retention.ms", &retention)]);
        let mut model = CompactionModel::default();
        for step in &steps {
            model.apply(&mut test, step);
        }

        // The first of these compactions gives every tombstone a delete horizon, and the second drops them all.
        for _ in 0..2 {
            model.now_ms += DELETE_RETENTION_MS;
            model.apply(&mut test, &CompactionStep::Roll);
            model.apply(&mut test, &CompactionStep::Compact { map_bytes: TINY_MAP_BYTES });
        }
        prop_assert!(model.records.iter().all(|record| record.value.is_some()));
        prop_assert!(test.files(".damaged").is_empty());
        prop_assert!(test.files(CLEANED_DIR_NAME).is_empty());
    }
}
