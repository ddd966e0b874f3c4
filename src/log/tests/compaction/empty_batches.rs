//! A consumer that continues after the last record that it got, and not after the last batch, reads the whole log.

use super::{compacted_log, keyed_batch};
use crate::blocking::Blocking;
use crate::log::tests::fixture::{LARGE_MAP_BYTES, TestLog, from_producer, parse_batches};
use crate::log::{IsolationLevel, ReadLimit};
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, HEADER_BYTES};

fn fetch(test: &TestLog, offset: i64, isolation: IsolationLevel, max_bytes: usize) -> Vec<Batch<'static>> {
    let limit = ReadLimit { isolation, max_bytes, at_least_one: true };
    parse_batches(test.log.read(Offset(offset), limit, Blocking::Allowed).unwrap().records)
}

/// Returns the offsets that such a consumer gets until a fetch brings nothing new.
fn consume_by_records(test: &TestLog, isolation: IsolationLevel, max_bytes: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    loop {
        let next_offset = offsets.last().map_or(0, |last| last + 1);
        let mut fetched = Vec::new();
        for batch in fetch(test, next_offset, isolation, max_bytes) {
            batch.for_each_record(|record| fetched.push(record.offset(&batch.header).0)).unwrap();
        }
        fetched.retain(|offset| *offset >= next_offset);
        if fetched.is_empty() {
            return offsets;
        }
        offsets.extend(fetched);
    }
}

fn assert_every_consumer_gets(test: &TestLog, offsets: &[i64]) {
    for isolation in [IsolationLevel::Uncommitted, IsolationLevel::Committed] {
        for max_bytes in [1, 200, 1 << 20] {
            assert_eq!(consume_by_records(test, isolation, max_bytes), offsets, "{isolation:?}, {max_bytes}");
        }
    }
}

/// Returns a log in which offset 0 has a record, and each offset up to 100 is the emptied batch of a producer.
fn log_that_ends_with_empty_batches() -> TestLog {
    let test = compacted_log(&[("delete.retention.ms", "0")]);
    test.append(&keyed_batch("k", 5, 0));
    for producer_id in 1..100 {
        test.append_unsynced(&from_producer(keyed_batch("a", 5, 0), producer_id, 0));
    }
    test.append_and_roll(&keyed_batch("A", 0, 0));
    test.compact(LARGE_MAP_BYTES, 0);
    test.compact(LARGE_MAP_BYTES, 1);
    assert_eq!(test.offsets(), [0]);
    assert!(test.files(".log").len() > 3);
    test
}

#[test]
fn a_fetch_gets_past_segments_of_empty_batches_once_a_record_follows() {
    let test = log_that_ends_with_empty_batches();
    assert_every_consumer_gets(&test, &[0]);
    assert_eq!(fetch(&test, 100, IsolationLevel::Uncommitted, 1)[0].header.next_offset(), Offset(101));
    assert_eq!(test.log.state.lock().offsets_without_records, Offset(1)..Offset(101));

    test.append(&keyed_batch("n", 5, 0));
    assert_every_consumer_gets(&test, &[0, 101]);
}

#[test]
fn a_read_tells_whether_it_has_only_empty_batches() {
    let test = log_that_ends_with_empty_batches();
    let limit = ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes: 1, at_least_one: true };
    let read = |offset| test.log.read(Offset(offset), limit, Blocking::Allowed).unwrap();
    assert!(!read(0).has_only_empty_batches);
    assert!(read(100).has_only_empty_batches);

    test.append(&keyed_batch("n", 5, 0));
    assert!(!read(100).has_only_empty_batches);
}

#[test]
fn a_fetch_does_not_skip_into_an_open_transaction() {
    let test = log_that_ends_with_empty_batches();
    let Batch { header, payload } = from_producer(keyed_batch("n", 5, 0), 500, 0);
    test.append(&Batch::from_parts(BatchHeader { attributes: BatchHeader::TRANSACTIONAL, ..header }, payload));

    assert_eq!(consume_by_records(&test, IsolationLevel::Uncommitted, 1), [0, 101]);
    assert_eq!(consume_by_records(&test, IsolationLevel::Committed, 1), [0]);
    assert_eq!(fetch(&test, 100, IsolationLevel::Committed, 1)[0].header.base_offset, Offset(100));
}

#[test]
fn a_fetch_gets_past_a_batch_that_has_lost_its_last_records() {
    let test = compacted_log(&[]);
    test.append(&keyed_batch("abcd", 5, 0));
    test.append_and_roll(&keyed_batch("ad", 5, 0));
    test.compact(LARGE_MAP_BYTES, 0);

    assert_every_consumer_gets(&test, &[1, 2, 4, 5]);
    assert_eq!(fetch(&test, 2, IsolationLevel::Uncommitted, 1)[0].header.base_offset, Offset(0));
}

#[test]
fn a_fetch_gets_past_the_filler_for_a_damaged_batch() {
    let test = TestLog::new(&[]);
    let batch = keyed_batch("a", 5, 0);
    test.append(&batch);
    test.append_and_roll(&batch);
    test.append(&batch);

    let second_payload = u64::from(batch.header.size) + HEADER_BYTES as u64;
    test.log.disk().open(&test.files(".log")[0]).unwrap().write_at([b"damage"], second_payload).unwrap();
    assert_every_consumer_gets(&test, &[0, 2]);
}
