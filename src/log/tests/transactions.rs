//! What a `read_committed` consumer sees, whatever happens to the log.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::sample::Index;

use super::fixture::{LARGE_MAP_BYTES, TestLog, parse_batches};
use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::log::{IsolationLevel, ReadLimit};
use crate::protocol::{Offset, ProducerId};
use crate::record::{Batch, BatchBuilder, TxnMarker, TxnResult};
use crate::testing::seeded;

const PRODUCERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyedOffset {
    offset: i64,
    key: u8,
}

/// Appends one record with this key, in a transaction if a producer is given.
pub fn write(test: &TestLog, producer: Option<i64>, key: u8) -> KeyedOffset {
    let mut builder = BatchBuilder::new(0);
    if let Some(id) = producer {
        builder = builder.in_transaction(ProducerId(id), 0);
    }
    builder.push(Some(&[key]), Some(b"value"));
    KeyedOffset { offset: test.append(&builder.finish()).0, key }
}

pub fn marker(producer: i64, decision: TxnResult) -> Batch<'static> {
    TxnMarker { producer_id: ProducerId(producer), producer_epoch: 0, result: decision, coordinator_epoch: 0 }
        .to_batch(0)
}

/// Returns the records that a consumer gets from `next_offset` on, if it filters each fetch as the Java client does.
pub fn consume(test: &TestLog, mut next_offset: i64, mut max_bytes: impl FnMut() -> usize) -> Vec<KeyedOffset> {
    let mut consumed = Vec::new();
    loop {
        let limit = ReadLimit { isolation: IsolationLevel::Committed, max_bytes: max_bytes(), at_least_one: true };
        let info = test.log.read(Offset(next_offset), limit, Blocking::Allowed).unwrap();
        assert!(info.aborted_txns.is_sorted_by_key(|aborted| aborted.first_offset));
        let batches = parse_batches(info.records);
        if batches.is_empty() {
            return consumed;
        }

        let mut upcoming_aborts = info.aborted_txns.iter().peekable();
        let mut aborted_producers = HashSet::new();
        for batch in batches {
            let header = batch.header;
            assert!(header.next_offset() <= info.offset_snapshot.last_stable_offset);
            while let Some(aborted) = upcoming_aborts.next_if(|aborted| aborted.first_offset <= header.last_offset()) {
                aborted_producers.insert(aborted.producer_id);
            }

            if let Some(marker) = batch.marker() {
                if marker.result == TxnResult::Abort {
                    aborted_producers.remove(&header.producer_id);
                }
            } else if !aborted_producers.contains(&header.producer_id) {
                let visited = batch.for_each_record(|record| {
                    consumed.push(KeyedOffset { offset: record.offset(&header).0, key: record.key.unwrap()[0] });
                });
                visited.unwrap();
            }
            next_offset = header.next_offset().0;
        }
    }
}

#[derive(Clone, Debug)]
enum TxnStep {
    WriteInTxn {
        producer: usize,
        key: u8,
    },
    WriteOutsideTxn {
        key: u8,
    },
    EndTxn {
        producer: usize,
        decision: TxnResult,
    },
    Kill,
    /// `removed_file` picks an index or the checkpoint, which is lost during the stop.
    Restart {
        removed_file: Option<Index>,
    },
    Compact,
    DeleteRecords(Index),
}

fn any_step() -> impl Strategy<Value = TxnStep> {
    let write = (0..=PRODUCERS, 0..6_u8).prop_map(|(producer, key)| {
        if producer < PRODUCERS { TxnStep::WriteInTxn { producer, key } } else { TxnStep::WriteOutsideTxn { key } }
    });
    let end = (0..PRODUCERS, any::<bool>()).prop_map(|(producer, commits)| TxnStep::EndTxn {
        producer,
        decision: if commits { TxnResult::Commit } else { TxnResult::Abort },
    });
    prop_oneof![
        16 => write,
        10 => end,
        1 => Just(TxnStep::Kill),
        2 => any::<Option<Index>>().prop_map(|removed_file| TxnStep::Restart { removed_file }),
        2 => Just(TxnStep::Compact),
        1 => any::<Index>().prop_map(TxnStep::DeleteRecords),
    ]
}

#[derive(Default)]
struct TxnModel {
    /// The key of each committed record, by offset.
    committed: BTreeMap<i64, u8>,
    /// The records of each producer's open transaction.
    open_txns: [Vec<KeyedOffset>; PRODUCERS],
    was_compacted: bool,
}

impl TxnModel {
    fn apply(&mut self, test: &mut TestLog, step: &TxnStep) {
        match *step {
            TxnStep::WriteInTxn { producer, key } => {
                self.open_txns[producer].push(write(test, Some(producer as i64), key));
            }
            TxnStep::WriteOutsideTxn { key } => {
                self.committed.insert(write(test, None, key).offset, key);
            }
            TxnStep::EndTxn { producer, decision } => {
                test.append(&marker(producer as i64, decision));
                let records = std::mem::take(&mut self.open_txns[producer]);
                if decision == TxnResult::Commit {
                    self.committed.extend(records.iter().map(|record| (record.offset, record.key)));
                }
            }
            TxnStep::Kill => test.reopen(),
            TxnStep::Restart { removed_file } => {
                test.final_checkpoint();
                if let Some(pick) = removed_file {
                    let mut files = test.files("index");
                    files.push(test.checkpoint_path());
                    Disk::default().remove_file(&files[pick.index(files.len())]).unwrap();
                }
                test.reopen();
                test.checkpoint();
            }
            TxnStep::Compact => {
                test.compact(LARGE_MAP_BYTES, 1);
                self.was_compacted = test.settings.compact;
            }
            TxnStep::DeleteRecords(pick) => {
                let last_stable_offset = test.log.offset_snapshot().last_stable_offset;
                let offset = Offset(pick.index(last_stable_offset.0 as usize + 1) as i64);
                test.delete_records(offset.max(test.deleted_before));
            }
        }
    }

    /// Checks that a consumer which starts at `from` gets only committed records, in order. It must get every committed
    /// record below the last stable offset, unless compaction has kept a later record with the same key.
    fn check(&self, test: &TestLog, from: i64, random: &mut fastrand::Rng) {
        let offsets = test.log.offset_snapshot();
        let last_stable_offset = offsets.last_stable_offset.0;
        let first_open = self.open_txns.iter().filter_map(|records| records.first()).map(|first| first.offset).min();
        assert_eq!(last_stable_offset, first_open.unwrap_or(offsets.high_watermark.0));

        let consumed = consume(test, from, || random.usize(..400));
        assert!(consumed.is_sorted_by(|earlier, later| earlier.offset < later.offset));
        for record in &consumed {
            assert_eq!(self.committed.get(&record.offset), Some(&record.key));
        }
        for (&offset, &key) in self.committed.range(from..) {
            if offset >= last_stable_offset {
                break;
            }
            let is_superseded =
                self.was_compacted && consumed.iter().any(|later| later.offset > offset && later.key == key);
            assert!(is_superseded || consumed.contains(&KeyedOffset { offset, key }), "offset {offset} is missing");
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn tiny_fetches_from_every_offset_show_no_gap_and_no_aborted_record(
        policy in prop::sample::select(&["delete", "compact"][..]),
        steps in prop::collection::vec(any_step(), 1..120),
        seed: u64,
    ) {
        let mut test = TestLog::new(&[
            ("cleanup.policy", policy),
            ("internal.segment.bytes", "600"),
            ("delete.retention.ms", "0"),
            ("min.cleanable.dirty.ratio", "0"),
        ]);
        let mut model = TxnModel::default();
        let mut random = fastrand::Rng::with_seed(seed);
        for step in &steps {
            model.apply(&mut test, step);
            model.check(&test, test.log.offset_snapshot().log_start_offset.0, &mut random);
        }

        let offsets = test.log.offset_snapshot();
        for from in offsets.log_start_offset.0..=offsets.high_watermark.0 {
            model.check(&test, from, &mut random);
        }
    }
}

#[test]
fn a_transaction_is_not_stable_before_its_marker_is_durable() {
    let test = TestLog::new(&[]);
    test.stop_commit_thread();
    write(&test, Some(1), 0);
    test.append_unsynced(&marker(1, TxnResult::Commit));
    assert_eq!(test.log.offset_snapshot().last_stable_offset, Offset(0));

    test.log.sync().unwrap();
    assert_eq!(test.log.offset_snapshot().last_stable_offset, Offset(2));
}

#[test]
fn retention_and_expiry_wait_for_an_open_transaction() {
    let test = TestLog::new(&[("retention.ms", "1")]);
    write(&test, Some(1), 0);
    test.log.expire_producers(i64::MAX);
    test.log.enforce_retention(1000).unwrap();
    assert_eq!(test.log.offset_snapshot().log_start_offset, Offset(0));
    assert_eq!(test.log.producers().len(), 1);

    test.append(&marker(1, TxnResult::Abort));
    test.log.expire_producers(i64::MAX);
    test.log.enforce_retention(1000).unwrap();
    assert_eq!(test.log.offset_snapshot().log_start_offset, Offset(2));
    assert!(test.log.producers().is_empty());
    assert!(test.files(".txnindex").is_empty());
}

#[test]
fn compaction_drops_aborted_records_and_later_the_markers_of_transactions_that_are_gone() {
    let test = TestLog::new(&[
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    for decision in [TxnResult::Commit, TxnResult::Abort, TxnResult::Commit] {
        write(&test, Some(1), 0);
        test.append(&marker(1, decision));
    }
    write(&test, None, 1);
    test.roll();

    test.compact(LARGE_MAP_BYTES, 0);
    assert_eq!(test.offsets(), [1, 3, 4, 5, 6]);
    assert_eq!(test.files(".txnindex").len(), 1);

    test.compact(LARGE_MAP_BYTES, 100);
    assert_eq!(test.offsets(), [4, 5, 6]);
    assert!(test.files(".txnindex").is_empty());
}

#[test]
fn an_aborted_transaction_stays_aborted_when_its_marker_is_damaged() {
    for ends_at_marker in [false, true] {
        let mut test = TestLog::new(&[]);
        let earlier = write(&test, None, 0);
        write(&test, Some(1), 1);
        test.append(&marker(1, TxnResult::Abort));
        let marker_end = test.log.size() as usize;
        let later = write(&test, Some(1), 2);
        test.append(&marker(1, TxnResult::Commit));
        test.final_checkpoint();

        let path = test.files(".log").remove(0);
        let mut bytes = Disk::default().read(&path).unwrap();
        bytes[marker_end - 2] ^= 1;
        if ends_at_marker {
            bytes.truncate(marker_end);
        }
        Disk::default().replace(&path, &bytes).unwrap();
        test.reopen();

        let expected = if ends_at_marker { vec![earlier] } else { vec![earlier, later] };
        assert_eq!(consume(&test, 0, || 1 << 20), expected);
    }
}

/// Writes three transactions of one producer, the second of which aborts, while another producer has one open across
/// them. Calls `damage` with the bytes of the first transaction's marker, and returns the committed records.
fn damage_first_marker(test: &TestLog, result: TxnResult, damage: impl Fn(&mut [u8])) -> Vec<KeyedOffset> {
    let across = write(test, Some(2), 0);
    let first = write(test, Some(1), 1);
    let start = test.log.size() as usize;
    test.append(&marker(1, result));
    let end = test.log.size() as usize;

    write(test, Some(1), 2);
    test.append(&marker(1, TxnResult::Abort));
    let last = write(test, Some(1), 3);
    test.append(&marker(1, TxnResult::Commit));
    test.append(&marker(2, TxnResult::Commit));
    test.final_checkpoint();

    let path = test.files(".log").remove(0);
    let mut bytes = Disk::default().read(&path).unwrap();
    damage(&mut bytes[start..end]);
    Disk::default().replace(&path, &bytes).unwrap();
    if result == TxnResult::Commit { vec![across, first, last] } else { vec![across, last] }
}

#[test]
fn a_marker_keeps_its_result_whichever_byte_is_damaged() {
    for position in 0..marker(1, TxnResult::Commit).header.size as usize {
        for result in [TxnResult::Commit, TxnResult::Abort] {
            let mut test = TestLog::new(&[]);
            let committed = damage_first_marker(&test, result, |marker| marker[position] ^= 1);
            // Nothing but the marker's own bytes tells its result.
            test.remove_checkpoint();
            Disk::default().remove_file(&test.files(".txnindex")[0]).unwrap();
            test.reopen();

            assert_eq!(consume(&test, 0, || 1 << 20), committed, "byte {position} of {result:?}");
            assert_eq!(test.manager.losses(), []);
        }
    }
}

#[test]
fn a_marker_that_is_wiped_out_is_recreated_for_good() {
    for result in [TxnResult::Commit, TxnResult::Abort] {
        let mut test = TestLog::new(&[]);
        let committed = damage_first_marker(&test, result, |marker| marker.fill(0));
        test.reopen();
        assert_eq!(consume(&test, 0, || 1 << 20), committed);

        test.remove_checkpoint();
        test.reopen();
        assert_eq!(consume(&test, 0, || 1 << 20), committed);
    }
}

#[test]
fn a_commit_marker_that_is_cut_off_is_recreated_at_the_start() {
    let mut test = TestLog::new(&[]);
    let committed = write(&test, Some(1), 0);
    test.append(&marker(1, TxnResult::Commit));
    test.final_checkpoint();

    let path = test.files(".log").remove(0);
    let bytes = Disk::default().read(&path).unwrap();
    Disk::default().replace(&path, &bytes[..bytes.len() - 40]).unwrap();
    test.reopen();

    test.remove_checkpoint();
    test.reopen();
    assert_eq!(consume(&test, 0, || 1 << 20), [committed]);
}

#[test]
fn lost_records_of_an_open_or_aborted_transaction_are_not_taken_for_a_commit_marker() {
    for is_aborted in [false, true] {
        let mut test = TestLog::new(&[]);
        write(&test, Some(1), 0);
        let start = test.log.size() as usize;
        write(&test, Some(1), 1);
        let end = test.log.size() as usize;
        test.roll();
        if is_aborted {
            test.append(&marker(1, TxnResult::Abort));
        }
        test.final_checkpoint();

        let path = test.files(".log").remove(0);
        let mut bytes = Disk::default().read(&path).unwrap();
        bytes[start..end].fill(0);
        Disk::default().replace(&path, &bytes).unwrap();
        test.reopen();
        test.log.repair(Offset(0)).unwrap();

        test.remove_checkpoint();
        test.reopen();
        assert_eq!(consume(&test, 0, || 1 << 20), []);
    }
}

#[test]
fn a_read_that_compaction_overtakes_shows_no_aborted_record() {
    // With more readers than cores, some are descheduled between reading their records and their aborted transactions.
    const READERS: usize = 16;
    let test = TestLog::new(&[
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    for _ in 0..60 {
        let aborted = write(&test, Some(0), 0);
        test.append(&marker(0, TxnResult::Abort));
        // Compaction keeps the last batch of the segment and of the producer, so both get a later one.
        let committed = write(&test, None, 1);
        test.roll();
        write(&test, Some(0), 0);
        test.append(&marker(0, TxnResult::Abort));

        let is_compacted = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..READERS {
                scope.spawn(|| {
                    while !is_compacted.load(Ordering::Relaxed) {
                        assert_eq!(consume(&test, aborted.offset, || 4000), [committed]);
                    }
                });
            }
            // The first compaction drops the record, and the second drops its marker.
            test.compact(LARGE_MAP_BYTES, 0);
            test.compact(LARGE_MAP_BYTES, 1);
            is_compacted.store(true, Ordering::Relaxed);
        });
    }
}
