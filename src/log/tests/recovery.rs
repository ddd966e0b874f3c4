//! What recovery and repair make of torn, damaged and missing bytes.

use std::path::Path;

use proptest::prelude::*;

use super::fixture::{TestLog, batch, from_producer, small_batch};
use crate::disk::Disk;
use crate::log::LogError;
use crate::protocol::Offset;
use crate::record::Batch;
use crate::testing::seeded;

/// The size of a `numbered_batch`.
const BATCH_BYTES: u64 = 200;
const BATCHES_PER_SEGMENT: u64 = 10;
/// Positions within a batch.
const IN_LENGTH: u64 = 9;
const IN_RECORDS: u64 = 100;

/// Returns a batch of one record with this sequence number.
fn numbered_batch(sequence: i32) -> Batch<'static> {
    let batch = from_producer(batch(1, 130, 0), 1, sequence);
    assert_eq!(u64::from(batch.header.size), BATCH_BYTES);
    batch
}

/// Returns a stopped log with this many batches. It has no redo log, so as far as recovery can tell, none of the
/// batches was acknowledged.
fn log_with_batches(count: i32) -> TestLog {
    let test = TestLog::new(&[]);
    for sequence in 0..count {
        test.append(&numbered_batch(sequence));
    }
    test.stop_commit_thread();
    test.manager.redo_log.lock().remove_all_files().unwrap();
    test
}

/// Flips one bit in the batch with this offset.
fn corrupt_batch(test: &TestLog, offset: u64, position_in_batch: u64) {
    let path = &test.files(".log")[(offset / BATCHES_PER_SEGMENT) as usize];
    let position = offset % BATCHES_PER_SEGMENT * BATCH_BYTES + position_in_batch;
    let file = Disk::default().open(path).unwrap();
    let mut byte = [0];
    file.read_at(&mut byte, position).unwrap();
    file.write_at([&[byte[0] ^ 0x10]], position).unwrap();
}

fn truncate(path: &Path, size: u64) {
    Disk::default().open(path).unwrap().truncate(size).unwrap();
}

fn quarantined_bytes(test: &TestLog) -> u64 {
    test.files(".damaged").iter().map(|path| Disk::default().stat(path).unwrap().size).sum()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_torn_tail_is_quarantined_and_the_lost_batch_can_be_sent_again(size in 0..5 * BATCH_BYTES, noise: Vec<u8>) {
        let mut test = log_with_batches(15);
        let second_segment = Disk::default().open(&test.files(".log")[1]).unwrap();
        second_segment.truncate(size).unwrap();
        second_segment.write_at([&[0xEE], &noise], size).unwrap();
        test.reopen();

        let whole_batches = (BATCHES_PER_SEGMENT + size / BATCH_BYTES) as i64;
        prop_assert_eq!(test.offsets(), Vec::from_iter(0..whole_batches));
        prop_assert_eq!(quarantined_bytes(&test), size % BATCH_BYTES + 1 + noise.len() as u64);
        prop_assert_eq!(test.append(&numbered_batch(whole_batches as i32)), Offset(whole_batches));
    }

    /// The damage may hit any byte except 12 to 15, the leader epoch, which nothing protects.
    #[test]
    fn damage_costs_one_batch_even_with_no_checkpoint(
        lost in 0..25_u64,
        position in prop_oneof![0..12_u64, 16..BATCH_BYTES],
    ) {
        let mut test = log_with_batches(25);
        corrupt_batch(&test, lost, position);
        test.remove_checkpoint();
        test.reopen();

        prop_assert_eq!(test.offsets(), Vec::from_iter((0..25).filter(|offset| *offset != lost as i64)));
        prop_assert_eq!(quarantined_bytes(&test), BATCH_BYTES);
    }
}

#[test]
fn past_the_acknowledged_end_an_invalid_batch_ends_the_log_whatever_follows() {
    let mut test = log_with_batches(25);
    corrupt_batch(&test, 3, IN_RECORDS);
    test.reopen();

    assert_eq!(test.offsets(), [0, 1, 2]);
    assert_eq!(quarantined_bytes(&test), 22 * BATCH_BYTES);
}

#[test]
fn past_the_acknowledged_end_a_segment_that_does_not_follow_ends_the_log() {
    let mut test = log_with_batches(15);
    truncate(&test.files(".log")[0], 9 * BATCH_BYTES);
    test.reopen();

    assert_eq!(test.offsets(), Vec::from_iter(0..9));
    assert_eq!(quarantined_bytes(&test), 5 * BATCH_BYTES);
}

#[test]
fn offsets_lost_below_the_recovery_point_are_filled_and_not_used_again() {
    let mut test = log_with_batches(5);
    test.final_checkpoint();
    truncate(&test.files(".log")[0], 2 * BATCH_BYTES + 50);
    test.reopen();
    assert_eq!(test.append(&small_batch()), Offset(5));

    test.reopen();
    assert_eq!(test.offsets(), [0, 1, 5]);
}

#[test]
fn damage_found_while_rebuilding_an_index_is_repaired_and_the_repair_survives_a_kill() {
    let mut test = log_with_batches(8);
    test.final_checkpoint();
    corrupt_batch(&test, 2, IN_RECORDS);
    Disk::default().remove_file(&test.files(".index")[0]).unwrap();
    test.reopen();
    assert_eq!(test.read(1, 1).unwrap()[0].header.base_offset, Offset(1));

    test.append(&batch(1, 300, 0));
    test.reopen();
    assert_eq!(test.offsets(), [0, 1, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_fetch_that_meets_a_damaged_length_repairs_the_segment() {
    let mut test = log_with_batches(5);
    test.final_checkpoint();
    corrupt_batch(&test, 1, IN_LENGTH);
    test.reopen();

    let filler = &test.read(1, 1).unwrap()[0];
    assert_eq!(filler.header.record_count, 0);
    assert_eq!(test.offsets(), [0, 2, 3, 4]);
}

#[test]
fn a_repair_that_fails_leaves_no_copies_behind() {
    let mut test = log_with_batches(5);
    test.final_checkpoint();
    corrupt_batch(&test, 1, IN_RECORDS);
    test.reopen();

    // A directory has the name that the repair needs for its copy of the segment.
    let obstacle = test.files(".log")[0].with_added_extension("tmp");
    Disk::default().create_dir(&obstacle).unwrap();
    assert!(matches!(test.read(1, 1), Err(LogError::Io(_))));
    assert_eq!(quarantined_bytes(&test), 0);

    Disk::default().remove_dir(&obstacle).unwrap();
    assert_eq!(test.offsets(), [0, 2, 3, 4]);
    assert_eq!(quarantined_bytes(&test), BATCH_BYTES);
}

#[test]
fn a_damaged_last_batch_keeps_its_offsets_even_with_no_checkpoint() {
    let mut test = log_with_batches(3);
    corrupt_batch(&test, 2, IN_RECORDS);
    test.remove_checkpoint();
    test.reopen();

    assert_eq!(test.append(&small_batch()), Offset(3));
}

#[test]
fn a_log_that_lost_records_before_its_start_continues_from_there_without_a_gap() {
    let mut test = log_with_batches(25);
    test.deleted_before = Offset(22);
    for path in test.files(".log") {
        truncate(&path, 0);
    }
    test.reopen();
    assert_eq!(test.append(&small_batch()), Offset(22));

    test.reopen();
    assert_eq!(test.offsets(), [22]);
}
