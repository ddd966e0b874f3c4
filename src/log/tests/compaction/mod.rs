//! Tests of compaction, and the helpers that they share.

mod crashes;
mod empty_batches;
mod examples;
mod model;

use super::fixture::TestLog;
use crate::record::{Batch, BatchBuilder};

/// An offset map of this size holds two keys, so that compaction needs several passes.
const TINY_MAP_BYTES: usize = 48;

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct RecordInLog {
    offset: i64,
    timestamp: i64,
    key: Option<u8>,
    value: Option<Vec<u8>>,
}

/// Returns a log that is due for compaction whenever it has a new sealed segment.
fn compacted_log(overrides: &[(&str, &str)]) -> TestLog {
    let defaults = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    TestLog::new(&[&defaults, overrides].concat())
}

/// Returns a batch with one record for each character of `keys`. A small letter is the record's key, a capital letter
/// is a tombstone for that key, and `_` is a record without a key.
fn keyed_batch(keys: &str, value_bytes: usize, timestamp: i64) -> Batch<'static> {
    let value = vec![b'x'; value_bytes];
    let mut builder = BatchBuilder::new(timestamp);
    for character in keys.bytes() {
        let key = [character.to_ascii_lowercase()];
        match character {
            b'_' => builder.push(None, Some(&value)),
            b'A'..=b'Z' => builder.push(Some(&key), None),
            _ => builder.push(Some(&key), Some(&value)),
        }
    }
    builder.finish()
}

/// Returns all records from the log start offset on.
fn consume_all(test: &TestLog) -> Vec<RecordInLog> {
    let mut records = Vec::new();
    for batch in test.batches() {
        let visited = batch.for_each_record(|record| {
            records.push(RecordInLog {
                offset: record.offset(&batch.header).0,
                timestamp: record.timestamp(&batch.header),
                key: record.key.map(|key| key[0]),
                value: record.value.map(Vec::from),
            });
        });
        visited.unwrap();
    }
    let log_start_offset = test.log.offset_snapshot().log_start_offset;
    records.retain(|record| record.offset >= log_start_offset.0);
    records
}
