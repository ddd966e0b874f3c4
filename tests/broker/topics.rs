//! Tests of topics under concurrent clients, of their limits, and of their retention.

use kafka_protocol::messages::FindCoordinatorRequest;

use crate::support::*;

#[test]
fn of_many_clients_that_create_one_topic_exactly_one_succeeds_and_all_can_use_it_at_once() {
    let broker = EmbeddedBroker::start(&[]);
    let create_and_append = || {
        let mut client = broker.client();
        let error_code = client.try_create_topic("t", 1, &[]);
        wait_until("the topic is in the metadata", || client.topic_metadata("t").error_code == NONE);
        let offset = client.append("t", &["a"]);
        (error_code, offset)
    };

    let mut error_codes = Vec::new();
    let mut offsets = Vec::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(create_and_append)).collect();
        for thread in threads {
            let (error_code, offset) = thread.join().unwrap();
            error_codes.push(error_code);
            offsets.push(offset);
        }
    });

    error_codes.sort_unstable();
    assert_eq!(error_codes[0], NONE);
    assert_eq!(error_codes[1..], [TOPIC_ALREADY_EXISTS; 7]);
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..8));
}

#[test]
fn an_offsets_topic_that_does_not_fit_is_not_logged_at_every_retry() {
    const COORDINATOR_NOT_AVAILABLE: i16 = 15;
    const RETRIES: usize = 100;

    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["max.partitions=1", "offsets.topic.num.partitions=2"]);
    let mut client = broker.client();
    let request = FindCoordinatorRequest::default().with_key(text("g"));
    for _ in 0..RETRIES {
        assert_eq!(client.call(3, &request).error_code, COORDINATOR_NOT_AVAILABLE);
    }
    client.create_topic("last", 1, &[]);

    // A slow machine may take long enough for a second line.
    let lines = broker.read_log_until("created topic last").matches("cannot create __consumer_offsets").count();
    assert!((1..RETRIES / 10).contains(&lines), "{lines}");
}

#[test]
fn max_partitions_counts_all_topics() {
    let broker = EmbeddedBroker::start(&[("max.partitions", "10")]);
    let mut client = broker.client();
    assert_eq!(client.try_create_topic("a", 6, &[]), NONE);
    assert_eq!(client.try_create_topic("b", 5, &[]), POLICY_VIOLATION);
    assert_eq!(client.try_create_topic("b", 4, &[]), NONE);

    client.delete_topic("a");
    assert_eq!(client.try_create_topic("c", 6, &[]), NONE);
}

#[test]
fn producers_go_on_while_their_topic_is_deleted_and_created_again() {
    let broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    std::thread::scope(|scope| {
        let admin_thread = scope.spawn(|| {
            for _ in 0..30 {
                admin.create_topic("t", 1, &[("internal.segment.bytes", "200")]);
                admin.append("t", &["b"]);
                admin.delete_topic("t");
            }
        });
        let mut producer = broker.client();
        while !admin_thread.is_finished() {
            if let Err(code) = producer.try_append("t", &["a"]) {
                assert_eq!(code, UNKNOWN_TOPIC_OR_PARTITION);
            }
        }
    });

    // No late produce has left files behind for the next topic of this name.
    admin.create_topic("t", 1, &[]);
    assert_eq!(admin.append("t", &["c"]), 0);
    assert!(!broker.path("unclaimed").exists());
}

#[test]
fn an_idle_topic_expires_completely_and_continues_at_its_end_offset() {
    let broker = EmbeddedBroker::start(&[("log.retention.check.interval.ms", "10")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("retention.ms", "1")]);
    client.append("t", &["a", "b"]);
    wait_until("the records expire", || client.start_and_end_offsets("t") == (2, 2));
    assert_eq!(client.append("t", &["c"]), 2);
}
