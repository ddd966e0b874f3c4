//! Tests of the regular expressions that clients send, in subscriptions and in ListTransactions.

use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::support::*;

const INVALID_REGULAR_EXPRESSION: i16 = 128;
/// This takes seconds to match against a few long names.
const COSTLY_PATTERN: &str = "(?:(?:.*.*){999}){10}x";

fn heartbeat(group: &str, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(text(group)).with_member_id(text("m"));
    request.with_member_epoch(member_epoch)
}

fn join(group: &str, pattern: &str) -> ConsumerGroupHeartbeatRequest {
    heartbeat(group, 0)
        .with_subscribed_topic_regex(Some(text(pattern)))
        .with_rebalance_timeout_ms(10_000)
        .with_topic_partitions(Some(Vec::new()))
}

fn assigned_topics(response: &ConsumerGroupHeartbeatResponse) -> Option<Vec<Uuid>> {
    assert_eq!(response.error_code, NONE);
    Some(response.assignment.as_ref()?.topic_partitions.iter().map(|topic| topic.topic_id).collect())
}

fn create_topic(client: &mut Client, name: &str) -> Uuid {
    client.create_topic(name, 1, &[]);
    client.topic_metadata(name).topic_id
}

#[test]
fn a_subscription_follows_topics_that_come_and_go_and_a_restart_changes_nothing() {
    let mut broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    create_topic(&mut client, "lower");
    let joined = client.call(1, &join("g", r"\p{Lu}[\w-.]+"));
    assert_eq!(assigned_topics(&joined), Some(Vec::new()));

    let first_id = create_topic(&mut client, "Upper-1.x");
    let widened = client.call(1, &heartbeat("g", joined.member_epoch));
    assert_eq!(assigned_topics(&widened), Some(vec![first_id]));

    broker.restart();
    let mut client = broker.client();
    let resumed = client.call(1, &heartbeat("g", widened.member_epoch));
    assert_eq!(assigned_topics(&resumed), None);
    assert_eq!(resumed.member_epoch, widened.member_epoch);

    client.delete_topic("Upper-1.x");
    assert_eq!(assigned_topics(&client.call(1, &join("g", r"\p{Lu}[\w-.]+"))), Some(Vec::new()));
    let second_id = create_topic(&mut client, "Upper-1.x");
    assert_eq!(assigned_topics(&client.call(1, &join("g", r"\p{Lu}[\w-.]+"))), Some(vec![second_id]));
}

#[test]
fn other_groups_are_served_while_a_costly_pattern_is_matched() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    let topic_id = create_topic(&mut client, "t");
    for number in 0..40 {
        client.create_topic(&format!("{number:0249}"), 1, &[]);
    }

    let mut costly_member = broker.client();
    costly_member.send(1, &join("costly", COSTLY_PATTERN));
    assert_eq!(assigned_topics(&client.call(1, &join("cheap", "t.*"))), Some(vec![topic_id]));
    client.commit_offset("bystander", 1);

    // The member is in its group even if its pattern has not seen all names yet.
    let joined: ConsumerGroupHeartbeatResponse = costly_member.receive(1);
    assert_eq!(assigned_topics(&joined), Some(Vec::new()));
    assert_eq!(client.call(1, &heartbeat("costly", joined.member_epoch)).error_code, NONE);
}

#[test]
fn a_long_pattern_is_resolved_in_the_first_heartbeat() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    let topic_id = create_topic(&mut client, "t");
    let pattern = format!("t|{}", "a".repeat(20_000));
    assert_eq!(assigned_topics(&client.call(1, &join("g", &pattern))), Some(vec![topic_id]));
}

#[test]
fn a_pattern_that_kafka_refuses_is_refused_with_the_reason() {
    let broker = EmbeddedBroker::start(&[]);
    let refused = broker.client().call(1, &join("g", "a**"));
    assert_eq!(refused.error_code, INVALID_REGULAR_EXPRESSION);
    assert_contains(&refused.error_message.unwrap(), "nested repetition");
}

#[test]
fn transactions_are_listed_by_a_pattern_for_the_whole_id() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    for id in ["Über-1", "über-2", "Über-3/"] {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(id)));
        assert_eq!(client.call(4, &request.with_transaction_timeout_ms(10_000)).error_code, NONE);
    }

    let list = |pattern| ListTransactionsRequest::default().with_transactional_id_pattern(Some(text(pattern)));
    let listed = client.call(2, &list(r"\p{Lu}[\w-.]+")).transaction_states;
    assert_eq!(Vec::from_iter(listed.iter().map(|state| state.transactional_id.as_str())), ["Über-1"]);
    assert_eq!(client.call(2, &list("(?x)a")).error_code, INVALID_REGULAR_EXPRESSION);
}
