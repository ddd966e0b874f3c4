use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// Each batch has one record and this many bytes, so that a segment takes ten.
const BATCH_BYTES: u64 = 200;

/// As far as recovery can tell, none of the batches was acknowledged: there is no redo log.
fn filled(batches: i32) -> Rig {
    let rig = Rig::new(&[]);
    (0..batches).for_each(|sequence| assert!(rig.append(&from_producer(batch(1, 130, 0), 1, sequence)).is_ok()));
    assert_eq!(u64::from(batch(1, 130, 0).header.size), BATCH_BYTES);
    rig.store.stop();
    rig.store.redo.lock().remove().unwrap();
    rig
}

fn flip(path: &Path, position: u64) {
    let (file, mut byte) = (Disk::default().open(path).unwrap(), [0]);
    file.read_at(&mut byte, position).unwrap();
    file.write_at([&[byte[0] ^ 0x10]], position).unwrap();
}

fn saved_bytes(rig: &Rig) -> u64 {
    rig.files(".damaged").iter().map(|path| Disk::default().stat(path).unwrap().size).sum()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_torn_tail_is_cut_and_saved_and_the_lost_batch_can_be_sent_again(size in 0..5 * BATCH_BYTES, noise: Vec<u8>) {
        let mut rig = filled(15);
        let file = Disk::default().open(&rig.files(".log")[1]).unwrap();
        file.truncate(size).unwrap();
        file.write_at([&[0xEE], &noise], size).unwrap();
        rig.reopen();
        let whole = 10 + (size / BATCH_BYTES) as i64;
        prop_assert_eq!(rig.offsets(), Vec::from_iter(0..whole));
        prop_assert_eq!(saved_bytes(&rig), size % BATCH_BYTES + 1 + noise.len() as u64);
        prop_assert_eq!(rig.append(&from_producer(batch(1, 130, 0), 1, whole as i32)).unwrap(), Offset(whole));
    }

    /// Any byte but those of the leader epoch, which nothing protects.
    #[test]
    fn damage_costs_one_batch_even_with_no_checkpoint(lost in 0..25_u64, byte in prop_oneof![0..12_u64, 16..BATCH_BYTES]) {
        let mut rig = filled(25);
        flip(&rig.files(".log")[lost as usize / 10], lost % 10 * BATCH_BYTES + byte);
        Disk::default().remove_file(&rig.dir.path().join("checkpoint")).unwrap();
        rig.reopen();
        prop_assert_eq!(rig.offsets(), Vec::from_iter((0..25).filter(|offset| *offset != lost as i64)));
        prop_assert_eq!(saved_bytes(&rig), BATCH_BYTES);
    }
}

#[test]
fn past_what_was_acknowledged_a_hole_ends_the_log_whatever_follows() {
    let mut rig = filled(25);
    flip(&rig.files(".log")[0], 3 * BATCH_BYTES + 100);
    rig.reopen();
    assert_eq!((rig.offsets(), saved_bytes(&rig)), (vec![0, 1, 2], 22 * BATCH_BYTES));
}

#[test]
fn past_what_was_acknowledged_a_segment_that_does_not_follow_ends_the_log() {
    let mut rig = filled(15);
    Disk::default().open(&rig.files(".log")[0]).unwrap().truncate(9 * BATCH_BYTES).unwrap();
    rig.reopen();
    assert_eq!((rig.offsets(), saved_bytes(&rig)), (Vec::from_iter(0..9), 5 * BATCH_BYTES));
}

#[test]
fn offsets_lost_below_the_recovery_point_are_covered_and_not_used_again() {
    let mut rig = filled(5);
    rig.checkpoint(true);
    Disk::default().open(&rig.files(".log")[0]).unwrap().truncate(2 * BATCH_BYTES + 50).unwrap();
    rig.reopen();
    assert_eq!(rig.append(&batch(1, 10, 0)).unwrap(), Offset(5));
    rig.reopen();
    assert_eq!(rig.offsets(), [0, 1, 5]);
}

#[test]
fn damage_found_while_rebuilding_an_index_is_mended_and_survives_a_kill() {
    let mut rig = filled(8);
    rig.checkpoint(true);
    flip(&rig.files(".log")[0], 2 * BATCH_BYTES + 100);
    Disk::default().remove_file(&rig.files(".index")[0]).unwrap();
    rig.reopen();
    assert_eq!(rig.read(1, 1).unwrap()[0].header.base_offset, Offset(1));
    rig.append(&batch(1, 300, 0)).unwrap();
    rig.reopen();
    assert_eq!(rig.offsets(), [0, 1, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_fetch_that_trips_over_a_damaged_length_mends_the_segment() {
    let mut rig = filled(5);
    rig.checkpoint(true);
    flip(&rig.files(".log")[0], BATCH_BYTES + 9);
    rig.reopen();
    assert_eq!((rig.read(1, 1).unwrap()[0].header.count, rig.offsets()), (0, vec![0, 2, 3, 4]));
}

#[test]
fn a_mending_that_fails_leaves_no_copies_behind() {
    let mut rig = filled(5);
    rig.checkpoint(true);
    let path = rig.files(".log").remove(0);
    flip(&path, BATCH_BYTES + 100);
    rig.reopen();
    let in_the_way = path.with_added_extension("tmp");
    Disk::default().create_dir(&in_the_way).unwrap();
    assert!(matches!(rig.read(1, 1), Err(LogError::Io(_))));
    assert_eq!(saved_bytes(&rig), 0);
    Disk::default().remove_dir(&in_the_way).unwrap();
    assert_eq!((rig.offsets(), saved_bytes(&rig)), (vec![0, 2, 3, 4], BATCH_BYTES));
}

#[test]
fn a_damaged_last_batch_keeps_its_offsets_even_with_no_checkpoint() {
    let mut rig = filled(3);
    flip(&rig.files(".log")[0], 2 * BATCH_BYTES + 100);
    Disk::default().remove_file(&rig.dir.path().join("checkpoint")).unwrap();
    rig.reopen();
    assert_eq!(rig.append(&batch(1, 10, 0)).unwrap(), Offset(3));
}

#[test]
fn a_log_that_lost_records_before_its_start_goes_on_from_there_without_a_gap() {
    let mut rig = filled(25);
    rig.deleted_before = Offset(22);
    rig.files(".log").iter().for_each(|path| Disk::default().open(path).unwrap().truncate(0).unwrap());
    rig.reopen();
    assert_eq!(rig.append(&batch(1, 10, 0)).unwrap(), Offset(22));
    rig.reopen();
    assert_eq!(rig.offsets(), [22]);
}
