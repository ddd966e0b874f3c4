//! What a log knows, after a kill, about producers whose batches were deleted.

use super::fixture::{LARGE_MAP_BYTES, TestLog, from_producer, small_batch};
use crate::log::retention::DiskLimitStage;
use crate::protocol::Offset;
use crate::record::{Batch, BatchBuilder};

fn sent(producer_id: i64, sequence: i32) -> Batch<'static> {
    let mut builder = BatchBuilder::new(0);
    builder.push(Some(b"key"), Some(b"value"));
    from_producer(builder.finish(), producer_id, sequence)
}

#[test]
fn a_retry_is_recognised_after_each_kind_of_deletion_and_a_kill() {
    type Deletion = fn(&mut TestLog);
    let cases: [(&[(&str, &str)], Deletion); 5] = [
        (&[], |test| test.delete_records(Offset(3))),
        (&[("retention.ms", "1")], |test| test.log.enforce_retention(i64::MAX).unwrap()),
        (&[("retention.bytes", "1")], |test| test.log.enforce_retention(0).unwrap()),
        (&[], |test| while test.log.delete_segment_for_disk_limit(DiskLimitStage::Records).unwrap().is_some() {}),
        (&[("cleanup.policy", "compact")], |test| test.compact(LARGE_MAP_BYTES, 0)),
    ];
    for (settings, delete) in cases {
        let mut test = TestLog::new(settings);
        let batches = [sent(1, 0), sent(2, 0), sent(2, 1), sent(2, 2)];
        test.append_and_roll(&batches[0]);
        test.checkpoint();
        for batch in &batches[1..] {
            test.append_and_roll(batch);
        }
        delete(&mut test);
        assert!(test.offsets().iter().all(|offset| *offset == 3), "{settings:?}");

        // The second kill comes before any checkpoint has described what the first recovery found.
        for _ in 0..2 {
            test.reopen();
            for (offset, batch) in (0..).zip(&batches) {
                assert_eq!(test.append(batch), Offset(offset), "{settings:?}");
            }
        }
        assert_eq!(test.append(&sent(1, 1)), Offset(4));
    }
}

#[test]
fn a_batch_that_a_power_cut_took_is_stored_when_it_is_retried() {
    let mut test = TestLog::new(&[("durability", "page-cache")]);
    test.append_and_roll(&sent(1, 0));
    test.append(&sent(1, 1));
    test.delete_records(Offset(1));
    test.log.disk().open(&test.files(".log")[0]).unwrap().truncate(0).unwrap();

    test.reopen();
    assert_eq!(test.append(&sent(1, 0)), Offset(0));
    test.append(&sent(1, 1));
    assert_eq!(test.offsets(), [1]);
}

#[test]
fn an_outdated_or_damaged_snapshot_does_not_refuse_a_producer() {
    for is_damaged in [false, true] {
        let mut test = TestLog::new(&[]);
        test.append_and_roll(&sent(1, 0));
        test.delete_records(Offset(1));
        let path = test.files("producers").remove(0);
        let outdated = test.log.disk().read(&path).unwrap();

        test.append_and_roll(&sent(1, 1));
        test.delete_records(Offset(2));
        test.log.disk().replace(&path, if is_damaged { b"damaged" } else { &outdated }).unwrap();
        test.reopen();
        assert_eq!(test.append(&sent(1, 2)), Offset(2));
    }
}

#[test]
fn no_snapshot_is_written_for_batches_without_a_producer() {
    let mut test = TestLog::new(&[]);
    test.append_and_roll(&small_batch());
    test.delete_records(Offset(1));
    assert!(test.files("producers").is_empty());
}
