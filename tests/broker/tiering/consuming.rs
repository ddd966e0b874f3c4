//! Tests of consumers that read from the store into the local part of a log.

use std::collections::HashSet;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::*;

const OFFSET_OUT_OF_RANGE: i16 = 1;
const READ_COMMITTED: i8 = 1;

/// Returns a librdkafka consumer that is assigned these partitions of `t`, from their beginnings.
fn assigned_consumer(broker: &TieredBroker, partitions: i32) -> BaseConsumer {
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", broker.process().addresses[0].to_string());
    config.set("group.id", "g").set("check.crcs", "true").set("auto.offset.reset", "error");
    let consumer: BaseConsumer = config.create().unwrap();

    let mut assignment = TopicPartitionList::new();
    for partition in 0..partitions {
        assignment.add_partition_offset("t", partition, Offset::Beginning).unwrap();
    }
    consumer.assign(&assignment).unwrap();
    consumer
}

/// Returns the committed values from `offset` on. Like a consumer, it judges each response by itself.
fn consume_committed(client: &mut Client, mut offset: i64) -> Vec<String> {
    let mut values = Vec::new();
    while offset < client.high_watermark("t") {
        let request = Client::fetch_request("t", 0..1, offset).with_isolation_level(READ_COMMITTED);
        let data = fetch_one(client, &request);
        let records = records_of(&data);
        offset = records.last().unwrap().offset + 1;

        let mut aborted_txns = data.aborted_transactions.unwrap().into_iter().peekable();
        let mut aborted_producers = HashSet::new();
        for record in records {
            while let Some(txn) = aborted_txns.next_if(|txn| txn.first_offset <= record.offset) {
                aborted_producers.insert(txn.producer_id.0);
            }
            if record.control {
                aborted_producers.remove(&record.producer_id);
            } else if !aborted_producers.contains(&record.producer_id) {
                values.push(value_of(&record));
            }
        }
    }
    values
}

#[test]
fn a_segment_of_several_parts_is_read_back_whole_also_after_a_kill() {
    const VALUE_BYTES: usize = 300_000;
    let mut broker = TieredBroker::start();
    let mut client = broker.create_topic(1, 40 * (VALUE_BYTES + 100));
    append_padded(&mut client, 0, 0..42, VALUE_BYTES);
    wait_until_remote(&mut client, 0, 40);
    let expected: Vec<_> = (0..42).map(|offset| padded_value(offset, VALUE_BYTES)).collect();
    assert!(client.consume("t") == expected);

    broker.process.take().unwrap().kill();
    broker.start_again();
    let consumer = assigned_consumer(&broker, 1);
    for value in &expected {
        assert!(consumer.poll(TIMEOUT).expect("a record").unwrap().payload() == Some(value.as_bytes()));
    }
}

#[test]
fn a_fetch_gets_the_batches_that_fit_and_at_least_one() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, 11_000);
    append_padded(&mut client, 0, 0..11, 1000);
    wait_until_remote(&mut client, 0, 10);

    for (max_bytes, expected) in [(1, 3..4), (2500, 3..5), (1 << 20, 3..10)] {
        let data = fetch_one(&mut client, &Client::fetch_request("t", 0..1, 3).with_max_bytes(max_bytes));
        let offsets: Vec<_> = records_of(&data).iter().map(|record| record.offset).collect();
        assert_eq!(offsets, Vec::from_iter(expected));
        assert_eq!((data.log_start_offset, data.high_watermark), (0, 11));
    }
}

#[test]
fn a_consumer_of_more_partitions_than_the_cache_holds_gets_every_record() {
    const PARTITIONS: i32 = 30;
    const VALUE_BYTES: usize = 700_000;
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(PARTITIONS, 1_000_000);
    for partition in 0..PARTITIONS {
        append_padded(&mut client, partition, 0..3, VALUE_BYTES);
    }
    for partition in 0..PARTITIONS {
        wait_until_remote(&mut client, partition, 2);
    }

    let consumer = assigned_consumer(&broker, PARTITIONS);
    let mut next_offsets = [0; PARTITIONS as usize];
    while next_offsets != [3; PARTITIONS as usize] {
        let record = consumer.poll(TIMEOUT).expect("a record").unwrap();
        let next_offset = &mut next_offsets[record.partition() as usize];
        assert!(record.payload() == Some(padded_value(*next_offset, VALUE_BYTES).as_bytes()));
        *next_offset += 1;
    }
}

#[test]
fn a_fetch_session_keeps_reading_the_partitions_that_it_does_not_name_again() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(50, ONE_BATCH_SEGMENTS);
    for partition in 0..50 {
        append_padded(&mut client, partition, 0..2, 1);
    }
    for partition in 0..50 {
        wait_until_remote(&mut client, partition, 1);
    }

    let mut request = Client::fetch_request("t", 0..50, 0).with_session_epoch(0);
    let mut unread: HashSet<i32> = (0..50).collect();
    while !unread.is_empty() {
        let response = client.call(12, &request);
        assert!(!values(&response).is_empty());
        request =
            FetchRequest::default().with_session_id(response.session_id).with_session_epoch(request.session_epoch + 1);
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let partition = data.partition_index;
            if !records_of(data).is_empty() {
                assert!(unread.remove(&partition));
                request.topics.extend(Client::fetch_request("t", partition..partition + 1, 2).topics);
            }
        }
    }
}

#[test]
fn aborted_records_stay_hidden_wherever_their_marker_is() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, ONE_BATCH_SEGMENTS);
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 60_000);
    for (value, commits) in [("aborted", false), ("committed", true), ("aborted", false)] {
        producer.produce(&mut client, 0, value).unwrap();
        client.append("t", &["plain"]);
        producer.produce(&mut client, 0, value).unwrap();
        let error_code = if commits { producer.commit(&mut client) } else { producer.abort(&mut client) };
        assert_eq!(error_code, NONE);
        client.wait_for_markers();
    }

    // Only the last marker is on the disk.
    wait_until_remote(&mut client, 0, 11);
    let expected = ["plain", "committed", "plain", "committed", "plain"];
    assert_eq!(consume_committed(&mut client, 0), expected);
    assert_eq!(consume_committed(&mut client, 2), expected[1..]);

    let consumer = assigned_consumer(&broker, 1);
    for value in expected {
        assert_eq!(consumer.poll(TIMEOUT).expect("a record").unwrap().payload(), Some(value.as_bytes()));
    }
}

#[test]
fn deleted_records_of_a_tiered_segment_are_out_of_range() {
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, 4400);
    append_padded(&mut client, 0, 0..9, 1000);
    wait_until_remote(&mut client, 0, 8);

    assert_eq!(client.delete_records("t", 6), NONE);
    assert_eq!(fetch_one(&mut client, &Client::fetch_request("t", 0..1, 5)).error_code, OFFSET_OUT_OF_RANGE);
    assert_eq!(client.consume("t"), [6, 7, 8].map(|offset| padded_value(offset, 1000)));
}

#[test]
fn retention_deletes_tiered_segments() {
    let (_broker, mut client) = TieredBroker::with_values(&["a", "b", "c", "d"]);
    assert_eq!(client.consume("t"), ["a", "b", "c", "d"]);

    client.set_config(ConfigResource::topic("t"), "retention.bytes", "120");
    wait_until("two segments are deleted", || client.start_and_end_offsets("t") == (2, 4));
    assert_eq!(fetch_one(&mut client, &Client::fetch_request("t", 0..1, 1)).error_code, OFFSET_OUT_OF_RANGE);
    assert_eq!(client.consume("t"), ["c", "d"]);
}

#[test]
fn a_share_group_gets_tiered_records_and_gets_them_again_when_they_are_released() {
    let (broker, mut client) = TieredBroker::with_values(&["a", "b", "c"]);
    client.set_config(ConfigResource::group(SHARE_GROUP), "share.auto.offset.reset", "earliest");
    let mut consumer = ShareConsumer::join(broker.client(), "member");
    for offset in 0..3 {
        consumer.send_long_poll();
        assert_eq!(consumer.receive_deliveries(), [Delivery { offset, count: 1 }]);
    }

    consumer.acknowledge(&[(0, ACCEPT), (1, RELEASE), (2, ACCEPT)]);
    consumer.send_long_poll();
    assert_eq!(consumer.receive_deliveries(), [Delivery { offset: 1, count: 2 }]);
}

#[test]
fn the_records_after_those_that_a_consumer_has_read_are_downloaded_ahead() {
    const VALUE_BYTES: usize = 600_000;
    let broker = TieredBroker::start();
    let mut client = broker.create_topic(1, 12 * (VALUE_BYTES + 100));
    append_padded(&mut client, 0, 0..13, VALUE_BYTES);
    wait_until_remote(&mut client, 0, 12);

    let downloaded_bytes = || broker.http().metric("kbroker_remote_downloaded_bytes_total").unwrap() as usize;
    for (offset, downloaded_records) in [(0, 3), (1, 6), (2, 7), (3, 11)] {
        assert!(client.fetch("t", offset) == [padded_value(offset, VALUE_BYTES)]);
        wait_until("the broker has read ahead", || downloaded_bytes() / VALUE_BYTES >= downloaded_records);
    }
}
