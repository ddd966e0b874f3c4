use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::record::Record;
use crate::testing::seeded;

const DELETE_RETENTION_MS: i64 = 10;

#[derive(Clone, Debug)]
enum Step {
    /// Each record is a key, the size of its value and its timestamp.
    Append {
        records: Vec<(Option<u8>, Option<usize>, i64)>,
        codec: Compression,
    },
    Seal,
    Compact {
        map_bytes: usize,
    },
    DeleteBefore(Index),
    FindTime(i64),
    Kill,
    Restart,
    LoseCheckpoint,
}

fn step() -> impl Strategy<Value = Step> {
    let record = (prop::option::weighted(0.95, 0..12_u8), prop::option::weighted(0.75, 0..90_usize), 0..300_i64);
    let append = (prop::collection::vec(record, 1..7), select(&Compression::ALL[..]));
    prop_oneof![
        20 => append.prop_map(|(records, codec)| Step::Append { records, codec }),
        4 => Just(Step::Seal),
        6 => select(&[48, 100, ROOMY][..]).prop_map(|map_bytes| Step::Compact { map_bytes }),
        1 => any::<Index>().prop_map(Step::DeleteBefore),
        2 => (0..310_i64).prop_map(Step::FindTime),
        3 => Just(Step::Kill),
        1 => Just(Step::Restart),
        1 => Just(Step::LoseCheckpoint),
    ]
}

#[derive(Default)]
struct Model {
    /// What the log holds.
    records: Vec<Seen>,
    start: i64,
    end: i64,
    now_ms: i64,
}

impl Model {
    fn play(&mut self, rig: &mut Rig, step: &Step) {
        self.now_ms += 1;
        match step {
            Step::Append { records, codec } => self.append(rig, records, *codec),
            Step::Seal => rig.seal(),
            &Step::Compact { map_bytes } => self.compact(rig, map_bytes),
            Step::DeleteBefore(pick) => {
                self.start += pick.index((self.end - self.start) as usize / 2 + 1) as i64;
                self.records.retain(|record| record.offset >= self.start);
                rig.deleted_before = Offset(self.start);
                rig.log.delete_before(rig.deleted_before);
                rig.log.enforce_retention(0).unwrap();
            }
            &Step::FindTime(time) => {
                let expected = self.records.iter().find(|record| record.timestamp >= time).map(|record| record.offset);
                assert_eq!(rig.log.find_by_time(time).unwrap().map(|found| found.offset.0), expected);
            }
            Step::Kill => rig.reopen(),
            Step::Restart => {
                rig.checkpoint(true);
                rig.reopen();
            }
            Step::LoseCheckpoint => {
                rig.store.disk().remove_file(&rig.dir.path().join("checkpoint")).unwrap();
                rig.reopen();
            }
        }
        let bounds = rig.log.offset_snapshot();
        assert_eq!((bounds.log_start_offset.0, bounds.high_watermark.0), (self.start, self.end));
        assert_eq!(rig.records(), self.records);
    }

    fn append(&mut self, rig: &Rig, records: &[(Option<u8>, Option<usize>, i64)], codec: Compression) {
        let max_timestamp = records.iter().map(|record| record.2).max().unwrap();
        let last_offset_delta = records.len() as i32 - 1;
        let mut builder = BatchBuilder::like(BatchHeader {
            base_timestamp: 0,
            max_timestamp,
            last_offset_delta,
            ..BatchHeader::EMPTY
        });
        for (&(key, value_bytes, timestamp), offset_delta) in records.iter().zip(0..) {
            let seen =
                Seen { offset: self.end, timestamp, key, value: value_bytes.map(|size| vec![self.end as u8; size]) };
            let (key, value) = (seen.key.as_ref().map(std::slice::from_ref), seen.value.as_deref());
            builder.copy(Record { offset_delta, timestamp_delta: timestamp, key, value, headers: &[0] });
            self.records.push(seen);
            self.end += 1;
        }
        rig.append(&builder.compress(codec, &rig.settings).unwrap()).unwrap();
    }

    /// Of the sealed records, exactly the last of each key stays, or none if that is a tombstone whose time has come.
    fn compact(&mut self, rig: &Rig, map_bytes: usize) {
        let sealed_end = rig.log.state.lock().end_mark().segment.0;
        let expired = |batch: &BatchHeader| batch.delete_horizon().is_some_and(|horizon| horizon <= self.now_ms);
        let expired: Vec<_> = rig.batches().into_iter().map(|batch| batch.header).filter(expired).collect();
        rig.compact(map_bytes, self.now_ms);
        let sealed: Vec<_> = self.records.iter().filter(|record| record.offset < sealed_end).cloned().collect();
        self.records.retain(|record| {
            let obsolete = sealed.iter().any(|later| later.key == record.key && later.offset > record.offset);
            let holds_it =
                |batch: &BatchHeader| (batch.base_offset..batch.next_offset()).contains(&Offset(record.offset));
            let timed_out = record.value.is_none() && expired.iter().any(holds_it);
            record.offset >= sealed_end || !(record.key.is_none() || obsolete || timed_out)
        });
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn compaction_keeps_exactly_the_last_record_of_each_key(
        segment_bytes in select(&["500", "3000"][..]),
        steps in prop::collection::vec(step(), 1..90),
    ) {
        let retention = DELETE_RETENTION_MS.to_string();
        let mut rig = compacted(&[("internal.segment.bytes", segment_bytes), ("delete.retention.ms", &retention)]);
        let mut model = Model::default();
        steps.iter().for_each(|step| model.play(&mut rig, step));
        for _ in 0..2 {
            model.now_ms += DELETE_RETENTION_MS;
            [Step::Seal, Step::Compact { map_bytes: 48 }].iter().for_each(|step| model.play(&mut rig, step));
        }
        prop_assert!(model.records.iter().all(|record| record.value.is_some()));
        prop_assert!(rig.files(".damaged").is_empty() && rig.files("compacting").is_empty());
    }
}
