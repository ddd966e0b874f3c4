//! Long polls, sessions, and replies too large for one write.

use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::support::*;

#[test]
fn a_long_poll_returns_when_its_partitions_together_reach_min_bytes() {
    let broker = Embedded::start(&[]);
    let (mut producer, mut consumer, value) = (broker.client(), broker.client(), "x".repeat(1000));
    producer.create("t", 3, &[]);
    consumer.send(12, &Client::fetch_request("t", 0..3, 0).with_min_bytes(4000).with_max_wait_ms(i32::MAX));
    for partition in [0, 2, 0, 1] {
        producer.produce("t", partition, batch(&[&value], None)).unwrap();
    }
    assert_eq!(values(&consumer.receive::<FetchResponse>(12)).len(), 4);
}

#[test]
fn a_long_poll_ends_when_its_topic_is_deleted() {
    let broker = Embedded::start(&[]);
    let (mut admin, mut consumer) = (broker.client(), broker.client());
    admin.create("t", 1, &[]);
    consumer.send(12, &Client::fetch_request("t", 0..1, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    admin.delete("t");
    assert_eq!(consumer.receive::<FetchResponse>(12).responses[0].partitions[0].error_code, 3);
}

#[test]
fn a_session_wakes_for_any_of_its_partitions_and_names_only_that_one() {
    let broker = Embedded::start(&[]);
    let (mut producer, mut consumer) = (broker.client(), broker.client());
    producer.create("t", 500, &[]);
    let id = consumer.call(12, &Client::fetch_request("t", 0..500, 0).with_session_epoch(0)).session_id;
    let mut request = FetchRequest::default();
    for (epoch, partition) in (1..).zip([499, 7, 250]) {
        consumer.send(
            12,
            &request.with_session_id(id).with_session_epoch(epoch).with_min_bytes(1).with_max_wait_ms(i32::MAX),
        );
        producer.produce("t", partition, batch(&["a"], None)).unwrap();
        let response: FetchResponse = consumer.receive(12);
        let named: Vec<_> = response.responses[0].partitions.iter().map(|found| found.partition_index).collect();
        assert_eq!((named, values(&response)), (vec![partition], vec!["a".to_owned()]));
        request = Client::fetch_request("t", partition..partition + 1, 1);
    }
}

#[test]
fn under_a_tight_limit_a_session_serves_its_partitions_in_turn() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 3, &[]);
    (0..3)
        .for_each(|partition| assert!(client.produce("t", partition, batch(&[&partition.to_string()], None)).is_ok()));
    let first = client.call(12, &Client::fetch_request("t", 0..3, 0).with_session_epoch(0).with_max_bytes(1));
    let next =
        |epoch| FetchRequest::default().with_session_id(first.session_id).with_session_epoch(epoch).with_max_bytes(1);
    let later = (1..4).flat_map(|epoch| values(&client.call(12, &next(epoch))));
    assert_eq!(values(&first).into_iter().chain(later).collect::<String>(), "0120");
}

#[test]
fn a_consumer_gets_no_session_when_the_slots_are_taken() {
    let broker = Embedded::start(&[("max.incremental.fetch.session.cache.slots", "1")]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    let opened =
        [(); 2].map(|()| client.call(12, &Client::fetch_request("t", 0..1, 0).with_session_epoch(0)).session_id != 0);
    assert_eq!(opened, [true, false]);
}

#[test]
fn a_reply_from_files_and_memory_is_whole_even_if_its_topic_is_deleted_meanwhile() {
    let broker = Embedded::start(&[]);
    let (mut client, mut slow) = (broker.client(), broker.client());
    client.create("t", 30, &[]);
    let sent: Vec<_> = (0..30).map(|n| format!("{n}-").repeat(if n % 3 == 0 { 10 } else { 300_000 })).collect();
    (0..)
        .zip(&sent)
        .for_each(|(partition, value)| assert!(client.produce("t", partition, batch(&[value], None)).is_ok()));
    slow.send(12, &Client::fetch_request("t", 0..30, 0));
    slow.stream.peek(&mut [0]).unwrap();
    client.delete("t");
    assert!(values(&slow.receive::<FetchResponse>(12)) == sent);
}
