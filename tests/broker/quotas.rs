//! Quotas as clients meet them. The rates are so low that no test depends on how fast it runs.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::*;

use crate::support::*;

const THROTTLING_QUOTA_EXCEEDED: i16 = 89;

/// Each part of the entity is a kind, with a name or with none for the default.
pub fn set_quota(client: &mut Client, entity: &[(&str, Option<&str>)], key: &str, rate: Option<f64>) {
    let part = |(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let change = OpData::default().with_key(text(key)).with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    let entry = EntryData::default().with_entity(entity.iter().map(part).collect()).with_ops(vec![change]);
    assert_eq!(client.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry])).entries[0].error_code, 0);
}

/// On a new connection, since a throttled one rests.
fn throttle_of_produce(broker: &Embedded, bytes: usize) -> i32 {
    broker.client().call(12, &Client::produce_request("t", 0, batch(&[&"x".repeat(bytes)], None))).throttle_time_ms
}

#[test]
fn the_most_particular_quota_counts_and_connections_share_it() {
    let mut broker = Embedded::start(&[]);
    let mut admin = broker.client();
    admin.create("t", 1, &[]);
    set_quota(&mut admin, &[("client-id", None)], "producer_byte_rate", Some(1000.0));
    assert_eq!(throttle_of_produce(&broker, 5000), 0);
    assert!(throttle_of_produce(&broker, 100_000) > 60_000 && throttle_of_produce(&broker, 1) > 60_000);

    let user = [("user", Some("ANONYMOUS"))];
    set_quota(&mut admin, &user, "producer_byte_rate", Some(1e9));
    assert_eq!(throttle_of_produce(&broker, 100_000), 0);
    set_quota(&mut admin, &user, "producer_byte_rate", None);
    drop(admin);
    broker.restart(|_| {});
    assert!(throttle_of_produce(&broker, 100_000) > 60_000);
}

#[test]
fn a_client_that_does_not_wait_is_not_served_meanwhile() {
    let broker = Embedded::start(&[]);
    let (mut admin, mut client) = (broker.client(), broker.client());
    admin.create("t", 1, &[]);
    set_quota(&mut admin, &[("client-id", Some("test"))], "producer_byte_rate", Some(100.0));
    (0..2).for_each(|_| client.send(12, &Client::produce_request("t", 0, batch(&[&"x".repeat(20_000)], None))));
    assert_eq!(client.produced(), Ok(0));
    (0..20).for_each(|_| assert_eq!(admin.bounds("t"), (0, 1)));
}

#[test]
fn a_fetch_gets_one_windows_worth_and_then_a_throttle_time() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    (0..10).for_each(|_| _ = client.append("t", &[&"x".repeat(400)]));
    set_quota(&mut client, &[("user", None)], "consumer_byte_rate", Some(100.0));
    let [first, second] = [(); 2].map(|()| client.call(12, &Client::fetch_request("t", 0..1, 0)));
    assert_eq!((values(&first).len(), first.throttle_time_ms), (2, 0));
    assert!(second.throttle_time_ms > 0);
}

#[test]
fn request_time_is_throttled() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    set_quota(&mut client, &[("client-id", None)], "request_percentage", Some(0.001));
    until("a reply has a throttle time", || (client.cluster().throttle_time_ms > 0).then_some(()));
}

#[test]
fn topic_mutations_over_the_quota_are_refused_or_in_old_versions_throttled() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    set_quota(&mut client, &[("client-id", None)], "controller_mutation_rate", Some(0.1));
    client.create("a", 50, &[]);
    assert_eq!(client.try_create("b", 1, &[]), THROTTLING_QUOTA_EXCEEDED);
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("a")]);
    let [new, old] = [5, 4].map(|version| broker.client().call(version, &request));
    assert_eq!(
        [&new, &old].map(|it| (it.responses[0].error_code, it.throttle_time_ms > 0)),
        [(THROTTLING_QUOTA_EXCEEDED, true), (0, true)]
    );
}

#[test]
fn an_address_that_connects_too_often_is_refused() {
    let broker = Embedded::start(&[("quota.window.num", "2")]);
    let mut admin = broker.client();
    set_quota(&mut admin, &[("ip", Some("127.0.0.1"))], "connection_creation_rate", Some(1.0));
    let mut burst = Vec::from_iter((0..30).map(|_| broker.client()));
    burst[0].cluster();
    let is_closed = |client: &Client| {
        client.stream.set_nonblocking(true).unwrap();
        client.stream.peek(&mut [0]).is_ok_and(|read| read == 0)
    };
    until("most are closed", || (burst.iter().filter(|client| is_closed(client)).count() >= 20).then_some(()));
    assert_eq!(admin.cluster().brokers.len(), 1);
}

#[test]
fn a_users_quota_binds_from_the_login_on() {
    let users = r#"PlainLoginModule required user_slow="a" user_other="b";"#;
    let broker = Embedded::start(&[("listeners", "SASL_PLAINTEXT://127.0.0.1:0"), ("sasl.jaas.config", users)]);
    let log_in = |user, password| {
        let mut client = broker.client();
        assert_eq!(client.log_in(user, password).error_code, 0);
        client
    };
    let mut admin = log_in("other", "b");
    admin.create("t", 1, &[]);
    set_quota(&mut admin, &[("user", Some("slow"))], "producer_byte_rate", Some(1000.0));
    let request = Client::produce_request("t", 0, batch(&[&"x".repeat(100_000)], None));
    assert!(log_in("slow", "a").call(12, &request).throttle_time_ms > 60_000);
    assert_eq!(log_in("other", "b").call(12, &request).throttle_time_ms, 0);
}
