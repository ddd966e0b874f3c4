//! Races, retries and late requests in transactions, each under both protocols.

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::real_client::client_config;
use crate::support::*;

const MINUTE_MS: i32 = 60_000;

fn under_both_protocols(settings: &[(&str, &str)], test: impl Fn(&mut Embedded, Client, Transactional)) {
    for second_protocol in [false, true] {
        let mut broker = Embedded::start(settings);
        let mut client = broker.client();
        client.create("t", 1, &[]);
        let producer = Transactional::init(&mut client, second_protocol, MINUTE_MS);
        test(&mut broker, client, producer);
    }
}

fn settled_view(client: &mut Client) -> Vec<String> {
    Transactional::state(client);
    read_committed(client, 0)
}

#[test]
fn a_commit_whose_reply_was_lost_succeeds_again_even_after_a_restart() {
    under_both_protocols(&[], |broker, mut client, mut producer| {
        producer.write(&mut client, 0, "a").unwrap();
        assert_eq!([(); 2].map(|()| producer.clone().end(&mut client, true)), [0, 0]);
        broker.restart(|_| {});
        let mut client = broker.client();
        assert_eq!((producer.end(&mut client, true), client.bounds("t")), (0, (0, 2)));
        producer.write(&mut client, 0, "b").unwrap();
        assert_eq!((producer.end(&mut client, true), settled_view(&mut client).concat()), (0, "ab".into()));
    });
}

#[test]
fn an_end_that_was_delayed_on_an_old_connection_does_not_touch_the_next_transaction() {
    under_both_protocols(&[], |broker, mut old, mut producer| {
        producer.write(&mut old, 0, "first").unwrap();
        let (mut delayed, mut new) = (producer.clone(), broker.client());
        assert_eq!(producer.end(&mut new, true), 0);
        producer.write(&mut new, 0, "second").unwrap();
        assert_ne!(delayed.end(&mut old, true), 0);
        assert_eq!(Transactional::state(&mut new), "Ongoing");
        assert_eq!((producer.end(&mut new, false), settled_view(&mut new).concat()), (0, "first".into()));
    });
}

#[test]
fn an_old_instances_abort_never_takes_the_new_instances_records() {
    under_both_protocols(&[], |broker, mut client, mut old| {
        for round in 1..=20 {
            old.write(&mut client, 0, "old").unwrap();
            let (mut other, mut zombie) = (broker.client(), old.clone());
            old = std::thread::scope(|scope| {
                scope.spawn(|| (zombie.write(&mut other, 0, "old"), zombie.end(&mut other, false)));
                let mut new = Transactional::init(&mut client, old.second_protocol, MINUTE_MS);
                new.write(&mut client, 0, "new").unwrap();
                assert_eq!(new.end(&mut client, true), 0);
                new
            });
            assert_eq!(settled_view(&mut client), vec!["new"; round]);
        }
    });
}

#[test]
fn a_sequence_number_used_again_under_a_new_epoch_is_no_duplicate() {
    under_both_protocols(&[], |_, mut client, mut producer| {
        producer.write(&mut client, 0, "aborted").unwrap();
        producer.end(&mut client, false);
        if !producer.second_protocol {
            producer = Transactional::init(&mut client, false, MINUTE_MS);
        }
        assert_eq!((producer.write(&mut client, 0, "kept"), producer.end(&mut client, true)), (Ok(2), 0));
        assert_eq!(settled_view(&mut client), ["kept"]);
    });
}

#[test]
fn when_a_timeout_races_a_commit_exactly_the_acknowledged_commits_are_readable() {
    under_both_protocols(
        &[("transaction.abort.timed.out.transaction.cleanup.interval.ms", "1")],
        |_, mut client, first| {
            let (mut acknowledged, mut refused, mut writes) = (Vec::new(), 0, 1);
            // Transactions grow while they commit and shrink while they time out, which keeps them at the edge.
            while acknowledged.len() < 15 || refused < 15 {
                let (mut producer, value) = (
                    Transactional::init(&mut client, first.second_protocol, 20),
                    format!("{}", acknowledged.len() + refused),
                );
                let written = (0..writes).take_while(|_| producer.write(&mut client, 0, &value).is_ok()).count();
                if written == writes && producer.end(&mut client, true) == 0 {
                    acknowledged.push(vec![value; writes]);
                    writes += writes.div_ceil(4);
                } else {
                    (refused, writes) = (refused + 1, (writes * 3 / 4).max(1));
                }
            }
            assert_eq!(settled_view(&mut client), acknowledged.concat());
        },
    );
}

#[test]
fn an_idle_transactional_id_expires_for_good() {
    let settings = [
        ("transactional.id.expiration.ms", "1000"),
        ("transaction.remove.expired.transaction.cleanup.interval.ms", "10"),
    ];
    under_both_protocols(&settings, |broker, mut client, mut producer| {
        producer.write(&mut client, 0, "a").unwrap();
        assert_eq!(producer.end(&mut client, true), 0);
        until("the id expires", || Transactional::state(&mut client).is_empty().then_some(()));
        broker.restart(|_| {});
        let mut client = broker.client();
        assert_ne!(Transactional::init(&mut client, false, MINUTE_MS).id, producer.id);
    });
}

#[test]
fn librdkafka_reads_only_what_was_committed() {
    let broker = Embedded::start(&[]);
    let producer: BaseProducer = client_config(&broker, &[("transactional.id", "tx")]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for value in ["kept", "aborted", "also kept"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("t").payload(value)).unwrap();
        producer.flush(PATIENCE).unwrap();
        if value == "aborted" { producer.abort_transaction(PATIENCE) } else { producer.commit_transaction(PATIENCE) }
            .unwrap();
    }
    let consumer: BaseConsumer =
        client_config(&broker, &[("group.id", "g"), ("auto.offset.reset", "earliest")]).create().unwrap();
    consumer.subscribe(&["t"]).unwrap();
    let offsets = [(); 2].map(|()| until("a record comes", || consumer.poll(PATIENCE)).unwrap().offset());
    assert_eq!(offsets, [0, 4]);
}

#[test]
fn a_delayed_end_is_known_by_the_retry_that_overtook_it() {
    under_both_protocols(&[], |broker, mut first, mut producer| {
        producer.write(&mut first, 0, "first").unwrap();
        let (mut delayed, mut lost) = (producer.clone(), producer.clone());
        assert_eq!(lost.end(&mut first, true), 0);
        let (mut second, mut third) = (broker.client(), broker.client());
        assert_eq!(producer.end(&mut third, true), 0);
        producer.write(&mut third, 0, "half").unwrap();
        assert_ne!(delayed.end(&mut second, true), 0);
        assert_eq!(Transactional::state(&mut third), "Ongoing");
    });
}

#[test]
fn a_marker_in_the_coordinators_own_topic_does_not_stop_the_next_start() {
    use kafka_protocol::messages::WriteTxnMarkersRequest;
    use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};

    under_both_protocols(&[], |broker, mut client, _| {
        let own =
            WritableTxnMarkerTopic::default().with_name(text("__transaction_state")).with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default().with_producer_id(77.into()).with_topics(vec![own]);
        let written = client.call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
        assert_eq!(written.markers[0].topics[0].partitions[0].error_code, 0);
        broker.restart(|_| {});
        assert_eq!(Transactional::state(&mut broker.client()), "Empty");
    });
}
