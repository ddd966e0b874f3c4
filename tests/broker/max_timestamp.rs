//! Tests of the ListOffsets request for the record with the largest timestamp, after records have been removed.

use crate::support::*;

const MAX_TIMESTAMP: i64 = -3;
const KEEP_FOR_EVER: (&str, &str) = ("retention.ms", "-1");
/// Two batches of one record do not fit into a segment of this size.
const TINY_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "120");

/// Returns the offset and the timestamp of the answer.
fn max_timestamp(client: &mut Client, topic: &str) -> (i64, i64) {
    let answer = client.list_offset(topic, MAX_TIMESTAMP);
    assert_eq!(answer.error_code, NONE);
    (answer.offset, answer.timestamp)
}

#[test]
fn the_answer_is_a_record_that_is_not_deleted() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    let records = [90, 20, 50, 50, 30].map(|timestamp| ("k", "v", timestamp));

    client.create_topic("batch", 1, &[KEEP_FOR_EVER]);
    assert_eq!(client.produce("batch", 0, compress_batch(&timed_batch(&records), Codec::Gzip)), Ok(0));
    client.create_topic("batches", 1, &[KEEP_FOR_EVER]);
    client.create_topic("segments", 1, &[KEEP_FOR_EVER, TINY_SEGMENTS]);
    for record in records {
        client.produce("batches", 0, timed_batch(&[record])).unwrap();
        client.produce("segments", 0, timed_batch(&[record])).unwrap();
    }

    for topic in ["batch", "batches", "segments"] {
        for (log_start_offset, expected) in (0..).zip([(0, 90), (2, 50), (2, 50), (3, 50), (4, 30), (-1, -1)]) {
            assert_eq!(client.delete_records(topic, log_start_offset), NONE);
            assert_eq!(max_timestamp(&mut client, topic), expected, "{topic} from offset {log_start_offset}");
        }
    }
}

#[test]
fn the_answer_is_a_record_that_retention_has_kept() {
    let broker = EmbeddedBroker::start(&[("log.retention.check.interval.ms", "5")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[KEEP_FOR_EVER, TINY_SEGMENTS, ("retention.bytes", "120")]);
    for timestamp in [90, 50, 30] {
        client.produce("t", 0, timed_batch(&[("k", "v", timestamp)])).unwrap();
    }

    wait_until("the first segment is deleted", || client.start_and_end_offsets("t") == (1, 3));
    assert_eq!(max_timestamp(&mut client, "t"), (1, 50));
}

#[test]
fn the_answer_is_a_record_that_compaction_has_kept() {
    let broker = EmbeddedBroker::start(&[("log.cleaner.backoff.ms", "5")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);

    // The last batch of a producer stays without its records, and keeps its timestamp.
    let producer_id = client.init_producer_id();
    assert_eq!(client.produce("t", 0, batch(&["a=old"], Some((producer_id, 0)))), Ok(0));
    assert_eq!(client.produce("t", 0, timed_batch(&[("b", "b", 50), ("a", "new", 30)])), Ok(1));

    wait_until("the topic is compacted", || client.consume("t") == ["b", "new"]);
    assert_eq!(max_timestamp(&mut client, "t"), (1, 50));
}
