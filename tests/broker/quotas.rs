//! Tests of quotas as clients meet them. The rates are so low that no test depends on how fast it runs.

use kafka_protocol::messages::DeleteTopicsRequest;

use crate::support::*;

/// Produces a value of this size, and returns the throttle time.
///
/// Each call uses a new connection, because the broker stops reading from a throttled one.
fn produce_throttle_ms(broker: &EmbeddedBroker, value_bytes: usize) -> i32 {
    broker.client().call(12, &Client::append_request("t", &[&"x".repeat(value_bytes)])).throttle_time_ms
}

/// Returns whether the broker has closed the connection, without waiting.
fn is_closed(client: &Client) -> bool {
    client.stream.set_nonblocking(true).unwrap();
    client.stream.peek(&mut [0]).is_ok_and(|read| read == 0)
}

#[test]
fn the_most_specific_quota_applies_and_connections_share_it() {
    let mut broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    admin.create_topic("t", 1, &[]);
    admin.set_quota("client-id", None, "producer_byte_rate", 1000.0);
    assert_eq!(produce_throttle_ms(&broker, 5000), 0);
    assert!(produce_throttle_ms(&broker, 100_000) > 60_000);
    // The next connection is throttled for what the previous one sent.
    assert!(produce_throttle_ms(&broker, 1) > 60_000);

    // A user's quota takes precedence over the default for client ids.
    admin.set_quota("user", Some("ANONYMOUS"), "producer_byte_rate", 1e9);
    assert_eq!(produce_throttle_ms(&broker, 100_000), 0);

    admin.remove_quota("user", Some("ANONYMOUS"), "producer_byte_rate");
    drop(admin);
    broker.restart();
    assert!(produce_throttle_ms(&broker, 100_000) > 60_000);
}

#[test]
fn a_client_that_ignores_its_throttle_time_is_not_served_meanwhile() {
    let broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    let mut client = broker.client();
    admin.create_topic("t", 1, &[]);
    admin.set_quota("client-id", Some("test"), "producer_byte_rate", 100.0);
    for _ in 0..2 {
        client.send(12, &Client::append_request("t", &[&"x".repeat(20_000)]));
    }

    // The first produce is answered, and the second is not appended.
    assert_eq!(client.receive_produce(), Ok(0));
    for _ in 0..20 {
        assert_eq!(admin.start_and_end_offsets("t"), (0, 1));
    }
}

#[test]
fn a_fetch_gets_one_windows_worth_and_then_a_throttle_time() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    for _ in 0..10 {
        client.append("t", &[&"x".repeat(400)]);
    }
    client.set_quota("user", None, "consumer_byte_rate", 100.0);

    let request = Client::fetch_request("t", 0..1, 0);
    let first = client.call(12, &request);
    let second = client.call(12, &request);
    assert_eq!(values(&first).len(), 2);
    assert_eq!(first.throttle_time_ms, 0);
    assert!(second.throttle_time_ms > 0);
}

#[test]
fn request_time_is_throttled() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.set_quota("client-id", None, "request_percentage", 0.001);
    wait_until("a response has a throttle time", || client.metadata().throttle_time_ms > 0);
}

#[test]
fn topic_mutations_over_the_quota_are_refused_or_in_old_versions_throttled() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.set_quota("client-id", None, "controller_mutation_rate", 0.1);
    client.create_topic("a", 50, &[]);
    assert_eq!(client.try_create_topic("b", 1, &[]), THROTTLING_QUOTA_EXCEEDED);

    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("a")]);
    for (version, error_code) in [(5, THROTTLING_QUOTA_EXCEEDED), (4, NONE)] {
        let response = broker.client().call(version, &request);
        assert_eq!(response.responses[0].error_code, error_code, "v{version}");
        assert!(response.throttle_time_ms > 0, "v{version}");
    }
}

#[test]
fn an_address_that_connects_too_often_is_refused() {
    let broker = EmbeddedBroker::start(&[("quota.window.num", "2")]);
    let mut admin = broker.client();
    admin.set_quota("ip", Some("127.0.0.1"), "connection_creation_rate", 1.0);

    let mut burst: Vec<_> = (0..30).map(|_| broker.client()).collect();
    burst[0].metadata();
    wait_until("most connections are closed", || burst.iter().filter(|client| is_closed(client)).count() >= 20);

    // A connection that was open before is not affected.
    assert_eq!(admin.metadata().brokers.len(), 1);
}

#[test]
fn a_users_quota_applies_from_the_login_on() {
    let users = r#"PlainLoginModule required user_slow="a" user_other="b";"#;
    let broker = EmbeddedBroker::start(&[("listeners", "SASL_PLAINTEXT://127.0.0.1:0"), ("sasl.jaas.config", users)]);
    let connect_as = |user, password| {
        let mut client = broker.client();
        assert_eq!(client.log_in(user, password).error_code, NONE);
        client
    };
    let mut admin = connect_as("other", "b");
    admin.create_topic("t", 1, &[]);
    admin.set_quota("user", Some("slow"), "producer_byte_rate", 1000.0);

    let request = Client::append_request("t", &[&"x".repeat(100_000)]);
    assert!(connect_as("slow", "a").call(12, &request).throttle_time_ms > 60_000);
    assert_eq!(connect_as("other", "b").call(12, &request).throttle_time_ms, 0);
}
