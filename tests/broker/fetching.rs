//! Tests of long polls, fetch sessions, and responses that are too large for one write.

use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::records::RecordBatchDecoder;

use crate::support::*;

/// The session epoch with which a full fetch asks for a new session.
const INITIAL_EPOCH: i32 = 0;
/// The session id in a response when the broker has created no session.
const INVALID_SESSION_ID: i32 = 0;

#[test]
fn a_long_poll_returns_when_its_partitions_together_reach_min_bytes() {
    let broker = EmbeddedBroker::start(&[]);
    let mut producer = broker.client();
    let mut consumer = broker.client();
    producer.create_topic("t", 3, &[]);
    consumer.send(12, &Client::fetch_request("t", 0..3, 0).with_min_bytes(4000).with_max_wait_ms(i32::MAX));

    let value = "x".repeat(1000);
    for partition in [0, 2, 0, 1] {
        producer.try_append_to("t", partition, &[&value]).unwrap();
    }
    assert_eq!(values(&consumer.receive::<FetchResponse>(12)).len(), 4);
}

#[test]
fn a_long_poll_ends_when_its_topic_is_deleted() {
    let broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    let mut consumer = broker.client();
    admin.create_topic("t", 1, &[]);
    consumer.send(12, &Client::long_poll_request("t", 0));

    admin.delete_topic("t");
    let response: FetchResponse = consumer.receive(12);
    assert_eq!(response.responses[0].partitions[0].error_code, UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn a_session_wakes_for_any_of_its_partitions_and_returns_only_that_one() {
    let broker = EmbeddedBroker::start(&[]);
    let mut producer = broker.client();
    let mut consumer = broker.client();
    producer.create_topic("t", 500, &[]);
    let full_fetch = Client::fetch_request("t", 0..500, 0).with_session_epoch(INITIAL_EPOCH);
    let session_id = consumer.call(12, &full_fetch).session_id;

    // Each incremental fetch names only the partition whose fetch offset has moved, so the first names none.
    let mut changes = FetchRequest::default();
    for (epoch, partition) in (1..).zip([499, 7, 250]) {
        let long_poll =
            changes.with_session_id(session_id).with_session_epoch(epoch).with_min_bytes(1).with_max_wait_ms(i32::MAX);
        consumer.send(12, &long_poll);
        producer.try_append_to("t", partition, &["a"]).unwrap();

        let response: FetchResponse = consumer.receive(12);
        let returned: Vec<_> = response.responses[0].partitions.iter().map(|data| data.partition_index).collect();
        assert_eq!(returned, [partition]);
        assert_eq!(values(&response), ["a"]);
        changes = Client::fetch_request("t", partition..partition + 1, 1);
    }
}

#[test]
fn under_a_tight_max_bytes_a_session_serves_its_partitions_in_turn() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 3, &[]);
    for partition in 0..3 {
        client.try_append_to("t", partition, &[&partition.to_string()]).unwrap();
    }

    let full_fetch = Client::fetch_request("t", 0..3, 0).with_session_epoch(INITIAL_EPOCH).with_max_bytes(1);
    let first = client.call(12, &full_fetch);
    let mut fetched = values(&first);
    for epoch in 1..4 {
        let request = FetchRequest::default().with_session_id(first.session_id).with_session_epoch(epoch);
        fetched.extend(values(&client.call(12, &request.with_max_bytes(1))));
    }
    assert_eq!(fetched, ["0", "1", "2", "0"]);
}

/// Returns, for each partition of the response, how many records each of its batches has.
fn record_counts(response: &FetchResponse) -> Vec<Vec<usize>> {
    let mut counts = Vec::new();
    for partition in &response.responses[0].partitions {
        let batches = RecordBatchDecoder::decode_all(&mut partition.records.clone().unwrap()).unwrap();
        counts.push(batches.iter().map(|batch| batch.records.len()).collect());
    }
    counts
}

#[test]
fn only_the_first_batch_and_the_first_batch_with_a_record_may_exceed_max_bytes() {
    let broker = EmbeddedBroker::start(&[("log.cleaner.backoff.ms", "5")]);
    let mut client = broker.client();
    let configs = [("cleanup.policy", "delete"), ("max.compaction.lag.ms", "1")];
    client.create_topic("t", 4, &configs);
    // Compaction removes the records without a key, which leaves partitions 0 and 1 with one empty batch each.
    for (partition, value) in (0..).zip(["keyless", "keyless", "a=2", "a=3"]) {
        client.try_append_to("t", partition, &[value]).unwrap();
    }
    client.set_config(ConfigResource::topic("t"), "cleanup.policy", "compact");

    let mut fetch = |partitions, max_bytes| {
        record_counts(&client.call(12, &Client::fetch_request("t", partitions, 0).with_max_bytes(max_bytes)))
    };
    wait_until("the batches are emptied", || fetch(0..4, i32::MAX) == [[0], [0], [1], [1]]);

    assert_eq!(fetch(0..4, 1), [vec![0], vec![], vec![1], vec![]]);
    assert_eq!(fetch(0..2, 1), [vec![0], vec![]]);
    assert_eq!(fetch(2..4, 1), [vec![1], vec![]]);
}

#[test]
fn a_consumer_gets_no_session_when_the_cache_slots_are_taken() {
    let broker = EmbeddedBroker::start(&[("max.incremental.fetch.session.cache.slots", "1")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let full_fetch = Client::fetch_request("t", 0..1, 0).with_session_epoch(INITIAL_EPOCH);
    assert_ne!(client.call(12, &full_fetch).session_id, INVALID_SESSION_ID);
    assert_eq!(client.call(12, &full_fetch).session_id, INVALID_SESSION_ID);
}

#[test]
fn a_response_from_files_and_memory_is_whole_even_if_its_topic_is_deleted_meanwhile() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    let mut slow_consumer = broker.client();
    client.create_topic("t", 30, &[]);

    // The broker sends small batches from memory, and large ones from their files.
    let mut sent = Vec::new();
    for partition in 0..30 {
        let repetitions = if partition % 3 == 0 { 10 } else { 300_000 };
        let value = format!("{partition}-").repeat(repetitions);
        client.try_append_to("t", partition, &[&value]).unwrap();
        sent.push(value);
    }

    slow_consumer.send(12, &Client::fetch_request("t", 0..30, 0));
    slow_consumer.expect_response_started();
    client.delete_topic("t");
    assert!(values(&slow_consumer.receive::<FetchResponse>(12)) == sent);
}
