//! Tests of races, retries and late requests in transactions, under transaction versions 1 and 2.

use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::*;

const LONG_TIMEOUT_MS: i32 = 60_000;

/// Runs `test` under each transaction version, with a new broker that has the topic `t` and an initialized producer.
fn under_both_versions(settings: &[(&str, &str)], test: impl Fn(&mut EmbeddedBroker, Client, TransactionalProducer)) {
    for version in [TxnVersion::V1, TxnVersion::V2] {
        let mut broker = EmbeddedBroker::start(settings);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);
        let producer = TransactionalProducer::init(&mut client, version, LONG_TIMEOUT_MS);
        test(&mut broker, client, producer);
    }
}

/// Returns the committed values in partition 0, once the markers of the last transaction are written.
fn committed_values(client: &mut Client) -> Vec<String> {
    client.wait_for_markers();
    client.read_committed(0)
}

#[test]
fn a_commit_whose_response_was_lost_succeeds_again_even_after_a_restart() {
    under_both_versions(&[], |broker, mut client, mut producer| {
        producer.produce(&mut client, 0, "a").unwrap();
        assert_eq!(producer.clone().commit(&mut client), NONE);
        assert_eq!(producer.clone().commit(&mut client), NONE);

        // The three commits write only one marker.
        broker.restart();
        let mut client = broker.client();
        assert_eq!(producer.commit(&mut client), NONE);
        assert_eq!(client.start_and_end_offsets("t"), (0, 2));

        producer.produce(&mut client, 0, "b").unwrap();
        assert_eq!(producer.commit(&mut client), NONE);
        assert_eq!(committed_values(&mut client), ["a", "b"]);
    });
}

#[test]
fn an_end_txn_that_was_delayed_on_an_old_connection_does_not_touch_the_next_transaction() {
    under_both_versions(&[], |broker, mut old_connection, mut producer| {
        producer.produce(&mut old_connection, 0, "first").unwrap();
        let mut delayed = producer.clone();

        // The producer reconnects, repeats its commit, and begins the next transaction.
        let mut new_connection = broker.client();
        assert_eq!(producer.commit(&mut new_connection), NONE);
        producer.produce(&mut new_connection, 0, "second").unwrap();

        assert_ne!(delayed.commit(&mut old_connection), NONE);
        assert_eq!(new_connection.transaction_state(), "Ongoing");
        assert_eq!(producer.abort(&mut new_connection), NONE);
        assert_eq!(committed_values(&mut new_connection), ["first"]);
    });
}

#[test]
fn a_fenced_producers_abort_never_takes_its_successors_records() {
    under_both_versions(&[], |broker, mut client, mut producer| {
        for round in 1..=20 {
            producer.produce(&mut client, 0, "old").unwrap();
            let mut zombie_client = broker.client();
            let mut zombie = producer.clone();
            std::thread::scope(|scope| {
                // The zombie races with its fencing, so each of its requests may succeed or fail.
                scope.spawn(|| {
                    let _ = zombie.produce(&mut zombie_client, 0, "old");
                    zombie.abort(&mut zombie_client);
                });
                producer = TransactionalProducer::init(&mut client, producer.version, LONG_TIMEOUT_MS);
                producer.produce(&mut client, 0, "new").unwrap();
                assert_eq!(producer.commit(&mut client), NONE);
            });
            assert_eq!(committed_values(&mut client), vec!["new"; round]);
        }
    });
}

#[test]
fn a_sequence_number_used_again_under_a_new_epoch_is_no_duplicate() {
    under_both_versions(&[], |_, mut client, mut producer| {
        producer.produce(&mut client, 0, "aborted").unwrap();
        producer.abort(&mut client);
        // Under version 1, only InitProducerId bumps the epoch.
        if producer.version == TxnVersion::V1 {
            producer = TransactionalProducer::init(&mut client, TxnVersion::V1, LONG_TIMEOUT_MS);
        }

        assert_eq!(producer.produce(&mut client, 0, "kept"), Ok(2));
        assert_eq!(producer.commit(&mut client), NONE);
        assert_eq!(committed_values(&mut client), ["kept"]);
    });
}

/// Produces `value` several times in a transaction that times out after 20 ms, and returns whether it commits.
fn try_short_transaction(client: &mut Client, version: TxnVersion, value: &str, record_count: usize) -> bool {
    let mut producer = TransactionalProducer::init(client, version, 20);
    for _ in 0..record_count {
        if producer.produce(client, 0, value).is_err() {
            return false;
        }
    }
    producer.commit(client) == NONE
}

#[test]
fn when_a_timeout_races_a_commit_exactly_the_acknowledged_commits_are_readable() {
    let settings = [("transaction.abort.timed.out.transaction.cleanup.interval.ms", "1")];
    under_both_versions(&settings, |_, mut client, producer| {
        let mut acknowledged_values = Vec::new();
        let mut commits = 0;
        let mut timeouts = 0;
        let mut record_count = 1;

        // Transactions grow while they commit and shrink while they time out, which keeps them close to the timeout.
        while commits < 15 || timeouts < 15 {
            let value = (commits + timeouts).to_string();
            if try_short_transaction(&mut client, producer.version, &value, record_count) {
                commits += 1;
                acknowledged_values.extend(vec![value; record_count]);
                record_count += record_count.div_ceil(4);
            } else {
                timeouts += 1;
                record_count = (record_count * 3 / 4).max(1);
            }
        }
        assert_eq!(committed_values(&mut client), acknowledged_values);
    });
}

#[test]
fn an_idle_transactional_id_expires_for_good() {
    let settings = [
        ("transactional.id.expiration.ms", "1000"),
        ("transaction.remove.expired.transaction.cleanup.interval.ms", "10"),
    ];
    under_both_versions(&settings, |broker, mut client, mut producer| {
        producer.produce(&mut client, 0, "a").unwrap();
        assert_eq!(producer.commit(&mut client), NONE);
        wait_until("the transactional id expires", || client.transaction_state().is_empty());

        // A restart does not bring the id back, so it gets a new producer id.
        broker.restart();
        let successor = TransactionalProducer::init(&mut broker.client(), TxnVersion::V1, LONG_TIMEOUT_MS);
        assert_ne!(successor.producer_id, producer.producer_id);
    });
}

#[test]
fn librdkafka_reads_only_what_was_committed() {
    let broker = EmbeddedBroker::start(&[]);
    let producer: BaseProducer = broker.librdkafka_config(&[("transactional.id", "tx")]).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for value in ["kept", "aborted", "also kept"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("t").payload(value)).unwrap();
        producer.flush(TIMEOUT).unwrap();
        if value == "aborted" {
            producer.abort_transaction(TIMEOUT).unwrap();
        } else {
            producer.commit_transaction(TIMEOUT).unwrap();
        }
    }

    // Each transaction takes two offsets: one for its record and one for its marker.
    let consumer: BaseConsumer =
        broker.librdkafka_config(&[("group.id", "g"), ("auto.offset.reset", "earliest")]).create().unwrap();
    consumer.subscribe(&["t"]).unwrap();
    for expected_offset in [0, 4] {
        let record = wait_for("a record comes", || consumer.poll(TIMEOUT)).unwrap();
        assert_eq!(record.offset(), expected_offset);
    }
}

#[test]
fn a_delayed_end_txn_is_recognised_by_the_retry_that_overtook_it() {
    under_both_versions(&[], |broker, mut first_connection, mut producer| {
        // The producer sends its commit three times. The first succeeds, but the response is lost.
        producer.produce(&mut first_connection, 0, "first").unwrap();
        let mut delayed = producer.clone();
        assert_eq!(producer.clone().commit(&mut first_connection), NONE);

        // The second attempt is delayed, and the third is answered. The next transaction begins.
        let mut second_connection = broker.client();
        let mut third_connection = broker.client();
        assert_eq!(producer.commit(&mut third_connection), NONE);
        producer.produce(&mut third_connection, 0, "half").unwrap();

        // When the second attempt arrives, it must not commit the unfinished transaction.
        assert_ne!(delayed.commit(&mut second_connection), NONE);
        assert_eq!(third_connection.transaction_state(), "Ongoing");
    });
}

#[test]
fn a_marker_in_the_transaction_state_topic_does_not_stop_the_next_start() {
    under_both_versions(&[], |broker, mut client, _| {
        let state_topic =
            WritableTxnMarkerTopic::default().with_name(text("__transaction_state")).with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default().with_producer_id(77.into()).with_topics(vec![state_topic]);
        let response = client.call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
        assert_eq!(response.markers[0].topics[0].partitions[0].error_code, NONE);

        broker.restart();
        assert_eq!(broker.client().transaction_state(), "Empty");
    });
}
