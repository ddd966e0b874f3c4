//! Appends, durability, rolling, retention and leader epochs, each in one example.

use super::fixture::{TestLog, batch, from_producer, small_batch, uncommitted};
use crate::blocking::Blocking;
use crate::log::{LogError, Ticket};
use crate::protocol::{LeaderEpoch, Offset, OffsetAndEpoch};
use crate::record::Batch;
use crate::testing::topic_settings;

#[test]
fn nothing_is_visible_before_its_ticket_is_complete() {
    let test = TestLog::new(&[]);
    test.stop_commit_thread();
    let sent = from_producer(batch(2, 10, 0), 7, 0);
    let first = test.append_unsynced(&sent);
    let retry = test.append_unsynced(&sent);
    assert!(!test.manager.is_durable(first.ticket));
    assert!(!test.manager.is_durable(retry.ticket));
    assert_eq!(test.log.offset_snapshot().high_watermark, Offset(0));
    assert!(test.read(0, 100).unwrap().is_empty());

    test.run_pending_commits();
    assert!(test.manager.is_durable(first.ticket));
    assert!(test.manager.is_durable(retry.ticket));
    assert_eq!(test.offsets(), [0, 1]);
}

#[test]
fn under_page_cache_only_flush_messages_makes_an_append_wait() {
    let test = TestLog::new(&[("flush.messages", "3"), ("durability", "page-cache")]);
    for number in 1..=4 {
        let has_to_wait = test.append_unsynced(&small_batch()).ticket != Ticket::DONE;
        assert_eq!(has_to_wait, number == 3, "append {number}");
    }
    assert_eq!(test.offsets().len(), 4);
}

#[test]
fn a_change_to_fsync_syncs_what_came_before_and_a_retry_waits_for_that() {
    let test = TestLog::new(&[("durability", "page-cache")]);
    test.stop_commit_thread();
    let sent = from_producer(batch(2, 10, 0), 7, 0);
    assert_eq!(test.append_unsynced(&sent).ticket, Ticket::DONE);

    test.log.configure(topic_settings(&[]).into());
    let retry = test.append_unsynced(&sent);
    let next = test.append_unsynced(&small_batch());
    assert!(!test.manager.is_durable(retry.ticket));
    assert!(!test.manager.is_durable(next.ticket));
    assert_eq!(test.offsets(), [0, 1]);

    test.run_pending_commits();
    assert!(test.manager.is_durable(retry.ticket));
    assert_eq!(test.offsets(), [0, 1, 2]);
}

#[test]
fn after_a_change_to_page_cache_an_earlier_append_still_waits_for_its_sync() {
    let test = TestLog::new(&[]);
    test.stop_commit_thread();
    let earlier = test.append_unsynced(&small_batch());

    test.log.configure(topic_settings(&[("durability", "page-cache")]).into());
    assert_eq!(test.append_unsynced(&small_batch()).ticket, Ticket::DONE);
    assert!(!test.manager.is_durable(earlier.ticket));
    assert_eq!(test.offsets(), [0, 1]);

    test.run_pending_commits();
    assert!(test.manager.is_durable(earlier.ticket));
    assert_eq!(test.offsets(), [0, 1]);
}

#[test]
fn a_new_segment_needs_a_blocking_thread_and_other_appends_and_reads_do_not() {
    let test = TestLog::new(&[]);
    assert!(matches!(test.log.append(&small_batch(), 0, Blocking::Forbidden), Err(LogError::WouldBlock)));
    assert!(test.files("").is_empty());

    test.append(&small_batch());
    assert_eq!(test.log.append(&small_batch(), 0, Blocking::Forbidden).unwrap().base_offset, Offset(1));
    assert!(test.log.read(Offset(0), uncommitted(1), Blocking::Forbidden).is_ok());
}

#[test]
fn a_segment_rolls_by_the_age_of_its_records() {
    let test = TestLog::new(&[("segment.ms", "100")]);
    for timestamp in [0, 100, 101, 150] {
        test.append(&batch(1, 10, timestamp));
    }
    let names: Vec<_> = test.files(".log").iter().map(|path| path.file_name().unwrap().to_owned()).collect();
    assert_eq!(names, ["00000000000000000000.log", "00000000000000000002.log"]);
}

#[test]
fn an_idle_logs_last_segment_expires_and_its_offsets_are_not_used_again() {
    let mut test = TestLog::new(&[("retention.ms", "1000")]);
    test.append(&batch(3, 10, 5000));
    test.log.enforce_retention(6000).unwrap();
    assert_eq!(test.offsets(), [0, 1, 2]);

    test.log.enforce_retention(6001).unwrap();
    test.reopen();
    assert_eq!(test.log.offset_snapshot().log_start_offset, Offset(3));
    assert_eq!(test.files(".log").len(), 1);
    assert_eq!(test.append(&batch(1, 10, 7000)), Offset(3));
}

#[test]
fn retention_by_size_keeps_at_least_that_much() {
    let test = TestLog::new(&[("retention.bytes", "3000")]);
    for _ in 0..10 {
        test.append(&batch(1, 900, 0));
    }
    test.log.enforce_retention(0).unwrap();
    assert_eq!(test.offsets(), [6, 7, 8, 9]);
}

#[test]
fn each_leader_epoch_ends_where_the_next_one_wrote_first() {
    let mut test = TestLog::new(&[]);
    for records_in_epoch in [2, 0, 3] {
        for _ in 0..records_in_epoch {
            test.append(&small_batch());
        }
        test.reopen();
    }

    assert_eq!(
        test.log.end_of_epoch(LeaderEpoch(0)),
        Some(OffsetAndEpoch { offset: Offset(2), epoch: LeaderEpoch(0) })
    );
    assert_eq!(
        test.log.end_of_epoch(LeaderEpoch(1)),
        Some(OffsetAndEpoch { offset: Offset(2), epoch: LeaderEpoch(0) })
    );
    assert_eq!(
        test.log.end_of_epoch(LeaderEpoch(2)),
        Some(OffsetAndEpoch { offset: Offset(5), epoch: LeaderEpoch(2) })
    );
    assert_eq!(
        test.log.end_of_epoch(LeaderEpoch(3)),
        Some(OffsetAndEpoch { offset: Offset(5), epoch: LeaderEpoch(3) })
    );
    assert_eq!(test.log.end_of_epoch(LeaderEpoch(4)), None);
}

#[test]
fn a_followers_batches_keep_their_offsets_across_gaps_and_across_writes() {
    let mut test = TestLog::new(&[]);
    let offsets: Vec<i64> = (3..25).chain(40..43).chain([3 << 30]).collect();
    let mut batches = Vec::new();
    for &offset in &offsets {
        // Each batch has its offset for a timestamp.
        let mut fetched = batch(1, 30_000, offset);
        fetched.header.base_offset = Offset(offset);
        fetched.header.leader_epoch = LeaderEpoch(0);
        batches.push(fetched);
    }
    let bytes: Vec<_> = batches.iter().flat_map(Batch::to_vec).collect();

    test.log.append_as_follower(&batches, &bytes).unwrap();
    test.log.sync().unwrap();
    assert_eq!(test.offsets(), offsets);
    assert_eq!(test.log.find_by_time(20).unwrap().unwrap().offset, Offset(20));
    assert!(matches!(test.log.append_as_follower(&batches, &bytes), Err(LogError::OutOfRange { .. })));

    test.reopen();
    assert_eq!(test.offsets(), offsets);
}
