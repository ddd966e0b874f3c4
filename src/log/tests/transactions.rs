//! What a `read_committed` consumer sees, whatever happens to the log.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::record::{TxnMarker, TxnResult};
use crate::testing::seeded;

const PRODUCERS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    /// The last producer writes outside transactions.
    Write {
        producer: usize,
        key: u8,
    },
    End {
        producer: usize,
        commit: bool,
    },
    Kill,
    Restart {
        remove: Option<Index>,
    },
    Compact,
    DeleteBefore(Index),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        16 => (0..=PRODUCERS, 0..6_u8).prop_map(|(producer, key)| Step::Write { producer, key }),
        10 => (0..PRODUCERS, any::<bool>()).prop_map(|(producer, commit)| Step::End { producer, commit }),
        1 => Just(Step::Kill),
        2 => any::<Option<Index>>().prop_map(|remove| Step::Restart { remove }),
        2 => Just(Step::Compact),
        1 => any::<Index>().prop_map(Step::DeleteBefore),
    ]
}

fn write(rig: &Rig, producer: Option<i64>, key: u8) -> i64 {
    let mut builder = producer.into_iter().fold(BatchBuilder::new(0), |it, id| it.in_transaction(ProducerId(id), 0, 0));
    builder.push(Some(&[key]), Some(b"value"));
    rig.append(&builder.finish()).unwrap().0
}

fn marker(producer: i64, commit: bool) -> Batch<'static> {
    TxnMarker {
        producer_id: ProducerId(producer),
        producer_epoch: 0,
        decision: TxnResult::of(commit),
        coordinator_epoch: 0,
    }
    .to_batch(0)
}

/// The offsets and keys that a consumer gets, which filters each fetch as Java's does.
fn consume(rig: &Rig, mut next: i64, mut max_bytes: impl FnMut() -> usize) -> Vec<(i64, u8)> {
    let mut seen = Vec::new();
    loop {
        let limit = ReadLimit { isolation: IsolationLevel::Committed, max_bytes: max_bytes(), at_least_one: true };
        let found = rig.log.read(Offset(next), limit, Blocking::Allowed).unwrap();
        assert!(found.aborted.is_sorted_by_key(|aborted| aborted.first_offset));
        let (mut listed, mut aborting, batches) =
            (found.aborted.iter().peekable(), HashSet::new(), batches_in(found.records));
        if batches.is_empty() {
            return seen;
        }
        for batch in batches {
            let header = batch.header;
            assert!(header.next_offset() <= found.bounds.last_stable_offset);
            aborting.extend(
                std::iter::from_fn(|| listed.next_if(|it| it.first_offset <= header.last_offset()))
                    .map(|it| it.producer_id),
            );
            match batch.marker().map(|marker| marker.decision) {
                Some(TxnResult::Abort) => _ = aborting.remove(&header.producer_id),
                None if !aborting.contains(&header.producer_id) => {
                    batch.for_each(|record| seen.push((record.offset(&header).0, record.key.unwrap()[0]))).unwrap();
                }
                _ => {}
            }
            next = header.next_offset().0;
        }
    }
}

#[derive(Default)]
struct Model {
    committed: BTreeMap<i64, u8>,
    open: [Vec<(i64, u8)>; PRODUCERS],
    compacted: bool,
}

impl Model {
    fn play(&mut self, rig: &mut Rig, step: &Step) {
        match *step {
            Step::Write { producer: PRODUCERS, key } => _ = self.committed.insert(write(rig, None, key), key),
            Step::Write { producer, key } => self.open[producer].push((write(rig, Some(producer as i64), key), key)),
            Step::End { producer, commit } => {
                rig.append(&marker(producer as i64, commit)).unwrap();
                self.committed.extend(self.open[producer].drain(..).filter(|_| commit));
            }
            Step::Kill => rig.reopen(),
            Step::Restart { remove } => {
                rig.checkpoint(true);
                let files = [rig.files("index"), vec![rig.dir.path().join("checkpoint")]].concat();
                remove
                    .into_iter()
                    .for_each(|pick| rig.store.disk().remove_file(&files[pick.index(files.len())]).unwrap());
                rig.reopen();
                rig.checkpoint(false);
            }
            Step::Compact => {
                self.compacted |= rig.settings.compact;
                rig.compact(1 << 20, 1);
            }
            Step::DeleteBefore(pick) => {
                rig.deleted_before = rig
                    .deleted_before
                    .max(Offset(pick.index(rig.log.offset_snapshot().last_stable_offset.0 as usize + 1) as i64));
                rig.log.delete_before(rig.deleted_before);
                rig.log.enforce_retention(0).unwrap();
            }
        }
    }

    /// All that is committed and stable is seen, unless compaction has a later committed record of its key.
    fn check(&self, rig: &Rig, from: i64, random: &mut fastrand::Rng) {
        let bounds = rig.log.offset_snapshot();
        let first_open = self.open.iter().filter_map(|open| open.first()).map(|(offset, _)| *offset).min();
        assert_eq!(bounds.last_stable_offset.0, first_open.unwrap_or(bounds.high_watermark.0));
        let seen = consume(rig, from, || random.usize(..400));
        assert!(
            seen.is_sorted_by(|a, b| a.0 < b.0)
                && seen.iter().all(|(offset, key)| self.committed.get(offset) == Some(key))
        );
        for (offset, key) in self.committed.range(from..).filter(|(offset, _)| **offset < bounds.last_stable_offset.0) {
            let superseded = self.compacted && seen.iter().any(|(later, same)| later > offset && same == key);
            assert!(superseded || seen.contains(&(*offset, *key)), "offset {offset} is missing");
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn tiny_fetches_from_every_offset_show_no_gap_and_no_aborted_record(
        policy in prop::sample::select(&["delete", "compact"][..]),
        steps in prop::collection::vec(step(), 1..120),
        seed: u64,
    ) {
        let settings = [("cleanup.policy", policy), ("internal.segment.bytes", "600"), ("delete.retention.ms", "0"), ("min.cleanable.dirty.ratio", "0")];
        let (mut rig, mut model, mut random) = (Rig::new(&settings), Model::default(), fastrand::Rng::with_seed(seed));
        for step in &steps {
            model.play(&mut rig, step);
            model.check(&rig, rig.log.offset_snapshot().log_start_offset.0, &mut random);
        }
        let bounds = rig.log.offset_snapshot();
        (bounds.log_start_offset.0..=bounds.high_watermark.0).for_each(|from| model.check(&rig, from, &mut random));
    }
}

#[test]
fn a_transaction_is_not_stable_before_its_marker_is_durable() {
    let rig = Rig::new(&[]);
    rig.store.stop();
    write(&rig, Some(1), 0);
    rig.log.append(&marker(1, true), 0, Blocking::Allowed).unwrap();
    assert_eq!(rig.log.offset_snapshot().last_stable_offset, Offset(0));
    rig.log.sync().unwrap();
    assert_eq!(rig.log.offset_snapshot().last_stable_offset, Offset(2));
}

#[test]
fn retention_and_expiry_wait_for_an_open_transaction() {
    let rig = Rig::new(&[("retention.ms", "1")]);
    write(&rig, Some(1), 0);
    rig.log.expire_producers(i64::MAX);
    rig.log.enforce_retention(1000).unwrap();
    assert_eq!((rig.log.offset_snapshot().log_start_offset, rig.log.producers().len()), (Offset(0), 1));
    rig.append(&marker(1, false)).unwrap();
    rig.log.expire_producers(i64::MAX);
    rig.log.enforce_retention(1000).unwrap();
    assert_eq!(
        (rig.log.offset_snapshot().log_start_offset, rig.log.producers().len(), rig.files(".txnindex").len()),
        (Offset(2), 0, 0)
    );
}

#[test]
fn compaction_drops_aborted_records_and_later_the_markers_of_transactions_that_are_gone() {
    let rig =
        Rig::new(&[("cleanup.policy", "compact"), ("delete.retention.ms", "100"), ("min.cleanable.dirty.ratio", "0")]);
    for commit in [true, false, true] {
        write(&rig, Some(1), 0);
        rig.append(&marker(1, commit)).unwrap();
    }
    write(&rig, None, 1);
    rig.seal();
    rig.compact(1 << 20, 0);
    assert_eq!((rig.offsets(), rig.files(".txnindex").len()), (vec![1, 3, 4, 5, 6], 1));
    rig.compact(1 << 20, 100);
    assert_eq!((rig.offsets(), rig.files(".txnindex").len()), (vec![4, 5, 6], 0));
}

#[test]
fn an_aborted_transaction_stays_aborted_when_its_marker_is_damaged() {
    for truncated in [false, true] {
        let mut rig = Rig::new(&[]);
        let kept = write(&rig, None, 0);
        write(&rig, Some(1), 1);
        rig.append(&marker(1, false)).unwrap();
        let marker_end = rig.log.size() as usize;
        let later = write(&rig, Some(1), 2);
        rig.append(&marker(1, true)).unwrap();
        rig.checkpoint(true);
        let path = rig.files(".log").remove(0);
        let mut bytes = Disk::default().read(&path).unwrap();
        bytes[marker_end - 2] ^= 1;
        bytes.truncate(if truncated { marker_end } else { bytes.len() });
        Disk::default().replace(&path, &bytes).unwrap();
        rig.reopen();
        assert_eq!(consume(&rig, 0, || 1 << 20), [(kept, 0), (later, 2)][..if truncated { 1 } else { 2 }]);
    }
}

/// There are more readers than cores, so that some are held up between their records and their list of aborts.
#[test]
fn a_read_that_compaction_overtakes_shows_no_aborted_record() {
    let rig =
        Rig::new(&[("cleanup.policy", "compact"), ("delete.retention.ms", "0"), ("min.cleanable.dirty.ratio", "0")]);
    for _ in 0..60 {
        let from = write(&rig, Some(0), 0);
        rig.append(&marker(0, false)).unwrap();
        // Neither the producer's last batch nor the segment's would be dropped.
        let plain = write(&rig, None, 1);
        rig.seal();
        write(&rig, Some(0), 0);
        rig.append(&marker(0, false)).unwrap();
        let is_compacted = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    while !is_compacted.load(Ordering::Relaxed) {
                        assert_eq!(consume(&rig, from, || 4000), [(plain, 1)]);
                    }
                });
            }
            // The first drops the record, and the second its marker.
            (0..2).for_each(|now_ms| rig.compact(1 << 20, now_ms));
            is_compacted.store(true, Ordering::Relaxed);
        });
    }
}
