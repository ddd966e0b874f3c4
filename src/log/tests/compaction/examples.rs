//! When compaction runs and what it keeps, each in one example.

use std::sync::Arc;

use super::{TINY_MAP_BYTES, compacted_log, consume_all, keyed_batch};
use crate::blocking::Blocking;
use crate::log::compact::CLEANED_DIR_NAME;
use crate::log::tests::fixture::{LARGE_MAP_BYTES, TestLog, from_producer, uncommitted};
use crate::protocol::Offset;

#[test]
fn a_tombstone_expires_on_an_idle_log_even_across_a_restart() {
    let mut test = compacted_log(&[("delete.retention.ms", "100")]);
    test.append_and_roll(&keyed_batch("ab_A", 5, 7));
    test.compact(LARGE_MAP_BYTES, 1000);
    assert_eq!(test.offsets(), [1, 3]);
    assert_eq!(test.batches()[0].header.delete_horizon(), Some(1100));

    test.final_checkpoint();
    test.reopen();
    let (mut cleaner, _handle) = test.cleaner(LARGE_MAP_BYTES);
    test.run_cleaner_round(&mut cleaner, 1099);
    assert_eq!(test.offsets(), [1, 3]);
    assert_eq!(cleaner.next_round_ms(), Some(1100));

    test.run_cleaner_round(&mut cleaner, 1100);
    test.run_cleaner_round(&mut cleaner, 1101);
    assert_eq!(test.offsets(), [1]);
    assert_eq!(consume_all(&test)[0].timestamp, 7);
    assert_eq!(cleaner.next_round_ms(), None);
}

#[test]
fn a_producers_last_batch_and_the_logs_last_batch_stay_when_empty() {
    let mut test = compacted_log(&[("delete.retention.ms", "0")]);
    let last_of_producer = from_producer(keyed_batch("aa", 5, 0), 7, 2);
    test.append(&from_producer(keyed_batch("aa", 5, 0), 7, 0));
    test.append(&last_of_producer);
    test.append_and_roll(&keyed_batch("A", 0, 0));
    test.compact(LARGE_MAP_BYTES, 0);
    test.compact(LARGE_MAP_BYTES, 1);

    let base_offsets: Vec<_> = test.batches().iter().map(|batch| batch.header.base_offset).collect();
    assert_eq!(base_offsets, [Offset(2), Offset(4)]);
    assert!(test.batches().iter().all(|batch| batch.header.record_count == 0));

    // The empty batch alone is enough to recognise a retry.
    test.remove_checkpoint();
    test.reopen();
    assert_eq!(test.append(&last_of_producer), Offset(2));
}

#[test]
fn the_minimum_lag_holds_records_back_and_the_maximum_lag_rolls_the_active_segment() {
    let test = compacted_log(&[("min.compaction.lag.ms", "50"), ("max.compaction.lag.ms", "200")]);
    let (mut cleaner, _handle) = test.cleaner(LARGE_MAP_BYTES);
    test.append_and_roll(&keyed_batch("aa", 5, 1000));
    test.append(&keyed_batch("a", 5, 1010));
    for (now_ms, offsets) in [(1049, &[0, 1, 2][..]), (1050, &[1, 2]), (1209, &[1, 2]), (1210, &[2])] {
        test.run_cleaner_round(&mut cleaner, now_ms);
        assert_eq!(test.offsets(), offsets, "at {now_ms}");
    }
}

#[test]
fn a_log_waits_until_enough_of_it_is_dirty() {
    let test = compacted_log(&[("min.cleanable.dirty.ratio", "0.5")]);
    for (keys, remaining_records) in [("abcd", 4), ("ab", 6), ("abc", 4)] {
        test.append_and_roll(&keyed_batch(keys, 200, 0));
        test.compact(LARGE_MAP_BYTES, 0);
        assert_eq!(test.offsets().len(), remaining_records);
    }
}

#[test]
fn small_segments_are_merged_and_a_large_one_without_obsolete_records_is_left_alone() {
    let test = compacted_log(&[]);
    for (keys, value_bytes) in [("ab", 500), ("c", 5), ("d", 5), ("e", 5)] {
        test.append_and_roll(&keyed_batch(keys, value_bytes, 0));
    }
    test.compact(LARGE_MAP_BYTES, 0);
    assert_eq!(test.offsets().len(), 5);
    assert_eq!(test.files(".log").len(), 3);
    assert_eq!(test.files(".swap"), [test.log.dir().join("00000000000000000002-00000000000000000005.swap")]);

    test.checkpoint();
    assert!(test.files(".swap").is_empty());
}

#[test]
fn a_waiting_reader_is_sent_to_read_again_when_its_position_has_moved() {
    let test = compacted_log(&[]);
    test.append(&keyed_batch("a", 900, 0));
    let position = test.log.read(Offset(1), uncommitted(1), Blocking::Allowed).unwrap().read_position;
    test.append_and_roll(&keyed_batch("a", 5, 0));
    test.compact(LARGE_MAP_BYTES, 0);

    let enough = 10;
    let (_, readable_bytes) = test.log.poll_readable_bytes(position, enough, None).unwrap();
    assert_eq!(readable_bytes, enough);
}

#[test]
fn compaction_runs_beside_appends_reads_checkpoints_and_retention() {
    let mut test = compacted_log(&[("internal.segment.bytes", "400")]);
    test.append(&keyed_batch("z", 5, 0));
    let background_tasks: [fn(&TestLog); 3] = [
        |test| test.compact(TINY_MAP_BYTES, 0),
        |test| test.checkpoint(),
        |test| test.log.enforce_retention(0).unwrap(),
    ];

    std::thread::scope(|scope| {
        let test = &test;
        let writer = Arc::new(scope.spawn(|| {
            for _ in 0..200 {
                test.append(&keyed_batch("abc", 20, 0));
            }
        }));
        for task in background_tasks {
            let writer = writer.clone();
            scope.spawn(move || {
                while !writer.is_finished() {
                    task(test);
                    let offsets = test.offsets();
                    assert_eq!(offsets[0], 0);
                    assert!(offsets.is_sorted_by(|earlier, later| earlier < later));
                }
            });
        }
    });

    test.reopen();
    test.roll();
    test.compact(LARGE_MAP_BYTES, 0);
    assert_eq!(test.offsets(), [0, 598, 599, 600]);
}

#[test]
fn a_stop_or_a_deletion_ends_compaction_and_leaves_no_cleaned_segment() {
    for deletes_topic in [false, true] {
        let test = compacted_log(&[("internal.segment.bytes", "1000000")]);
        test.append_and_roll(&keyed_batch("aa", 50_000, 0));
        let (mut cleaner, handle) = test.cleaner(LARGE_MAP_BYTES);
        let mut handle = Some(handle);

        // The cleaner asks for the checkpoint after it has chosen the log, and before it compacts the log.
        let checkpoint_and_interrupt = || {
            test.checkpoint();
            if deletes_topic {
                test.log.close_for_deletion();
            } else {
                drop(handle.take());
            }
            Ok(())
        };
        cleaner.run_round(|| 0, checkpoint_and_interrupt);

        assert!(test.files(CLEANED_DIR_NAME).is_empty());
        assert!(test.files(".swap").is_empty());
        assert_eq!(cleaner.next_round_ms(), None);
    }
}
