use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::testing::seeded;

#[derive(Clone, Debug)]
enum Step {
    Append { records: usize, value_bytes: usize, timestamp: i64 },
    RetryLast,
    Read { from: Index, max_bytes: usize },
    FindTime(i64),
    DeleteBefore(Index),
    Tend,
    Checkpoint,
    Kill,
    Restart { index_damage: Option<(Index, bool)> },
}

fn step() -> impl Strategy<Value = Step> {
    let size = prop_oneof![20 => 0..120_usize, 1 => 0..30_000_usize];
    prop_oneof![
        16 => (1..5_usize, size, 0..300_i64).prop_map(|(records, value_bytes, timestamp)| Step::Append { records, value_bytes, timestamp }),
        1 => Just(Step::RetryLast),
        5 => (any::<Index>(), prop_oneof![0..2500_usize, Just(usize::MAX)]).prop_map(|(from, max_bytes)| Step::Read { from, max_bytes }),
        4 => (0..310_i64).prop_map(Step::FindTime),
        1 => any::<Index>().prop_map(Step::DeleteBefore),
        2 => Just(Step::Tend),
        1 => Just(Step::Checkpoint),
        1 => Just(Step::Kill),
        1 => any::<Option<(Index, bool)>>().prop_map(|index_damage| Step::Restart { index_damage }),
    ]
}

#[derive(Default)]
struct Model {
    /// Each with its base offset.
    batches: Vec<(i64, Batch<'static>)>,
    start: i64,
    end: i64,
}

impl Model {
    fn reaching(&self, offset: i64) -> impl Iterator<Item = &(i64, Batch<'static>)> {
        self.batches.iter().filter(move |(base, batch)| base + i64::from(batch.header.count) > offset)
    }

    fn offset(&self, pick: &Index) -> i64 {
        self.start + pick.index((self.end - self.start) as usize + 1) as i64
    }

    fn play(&mut self, rig: &mut Rig, step: &Step) {
        match step {
            &Step::Append { records, value_bytes, timestamp } => {
                let sent = from_producer(batch(records, value_bytes, timestamp), 1, self.end as i32);
                assert_eq!(rig.append(&sent).unwrap().0, self.end);
                self.batches.push((self.end, sent));
                self.end += records as i64;
            }
            Step::RetryLast => {
                if let Some((base, sent)) = self.reaching(self.start).last().filter(|_| self.start < self.end) {
                    assert_eq!(rig.append(sent).unwrap().0, *base);
                }
            }
            Step::Read { from, max_bytes } => self.check_read(rig, self.offset(from), *max_bytes),
            &Step::FindTime(time) => {
                let late = self.reaching(self.start).find(|(_, batch)| batch.header.max_timestamp >= time);
                let expected = late.map(|(base, batch)| (self.start.max(*base), batch.header.max_timestamp));
                assert_eq!(
                    rig.log.find_by_time(time).unwrap().map(|found| (found.offset.0, found.timestamp)),
                    expected
                );
            }
            Step::DeleteBefore(pick) => {
                self.start = self.offset(pick);
                rig.deleted_before = Offset(self.start);
                rig.log.delete_before(rig.deleted_before);
                rig.log.enforce_retention(0).unwrap();
            }
            Step::Tend => drop([rig.store.flush_idle_logs(0), rig.store.flush_idle_logs(0)]),
            Step::Checkpoint => rig.checkpoint(false),
            Step::Kill => rig.reopen(),
            Step::Restart { index_damage } => {
                rig.checkpoint(true);
                let indexes = rig.files("index");
                match index_damage.filter(|_| !indexes.is_empty()).map(|(pick, remove)| (pick.get(&indexes), remove)) {
                    Some((path, true)) => rig.store.disk().remove_file(path).unwrap(),
                    Some((path, false)) => rig.store.disk().open(path).unwrap().write_at([&[0xAB; 7]], 2).unwrap(),
                    None => {}
                }
                rig.reopen();
            }
        }
        let bounds = rig.log.offset_snapshot();
        assert_eq!((bounds.log_start_offset.0, bounds.high_watermark.0), (self.start, self.end));
    }

    /// A read gives the next batches, as many as fit the limit and lie in one segment.
    fn check_read(&self, rig: &Rig, from: i64, max_bytes: usize) {
        let (got, mut expected) = (rig.read(from, max_bytes).unwrap(), self.reaching(from));
        for (batch, (base, sent)) in got.iter().zip(&mut expected) {
            assert_eq!((batch.header.base_offset.0, batch.header.crc), (*base, sent.header.crc));
        }
        let size: usize = got.iter().map(|batch| batch.header.size as usize).sum();
        assert!(size <= max_bytes || got.len() == 1);
        assert_eq!(got.is_empty(), from == self.end);
        if let Some((base, next)) = expected.next() {
            let begins_a_segment = !rig.files(&format!("{base:020}.log")).is_empty();
            assert!(begins_a_segment || size + next.header.size as usize > max_bytes);
        }
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn the_log_behaves_as_a_list_of_batches(
        segment_bytes in prop::sample::select(&["700", "4000", "1000000"][..]),
        steps in prop::collection::vec(step(), 1..160),
    ) {
        let (mut rig, mut model) = (Rig::new(&[("internal.segment.bytes", segment_bytes)]), Model::default());
        steps.iter().for_each(|step| model.play(&mut rig, step));
        let kept: Vec<_> = rig.offsets().into_iter().filter(|offset| *offset >= model.start).collect();
        prop_assert_eq!(kept, Vec::from_iter(model.start..model.end));
        prop_assert!(rig.files(".damaged").is_empty());
        let outside = |offset| matches!(rig.read(offset, 1), Err(LogError::OutOfRange { .. }));
        prop_assert!(outside(model.start - 1) && outside(model.end + 1));
    }
}
