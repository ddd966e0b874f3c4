//! Tests of the regular expressions that clients send, in subscriptions and in ListTransactions.

use std::io::Write;

use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::support::*;

const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
const UNKNOWN_MEMBER_ID: i16 = 25;
const GROUP_ID_NOT_FOUND: i16 = 69;
const INVALID_REGULAR_EXPRESSION: i16 = 128;
/// A member leaves its group with this epoch.
const LEAVE_EPOCH: i32 = -1;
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

/// Returns how many bytes a part of the memory budget holds.
fn budget_used(broker: &EmbeddedBroker, part: &str) -> f64 {
    broker.http().metric(&format!(r#"kbroker_memory_budget_used{{use="{part}"}}"#)).unwrap()
}

/// Starts a broker on which the member of group `g` subscribes to a pattern that is far from having seen all topics.
/// Returns the member's epoch too.
fn start_with_unmatched_pattern() -> (EmbeddedBroker, i32) {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("log.durability", "page-cache")]);
    let mut client = broker.client();
    let joined = client.call(1, &join("g", COSTLY_PATTERN));
    assert_eq!(joined.error_code, NONE);
    for number in 0..200 {
        client.create_topic(&format!("{number:0249}"), 1, &[]);
    }
    (broker, joined.member_epoch)
}

#[test]
fn a_heartbeat_whose_member_leaves_while_it_waits_for_its_pattern_is_refused() {
    let (broker, member_epoch) = start_with_unmatched_pattern();
    let mut member = broker.client();
    // The long rack makes the request large enough to show in the budget.
    member.send(1, &heartbeat("g", member_epoch).with_rack_id(Some(text(&"r".repeat(5000)))));
    wait_until("the heartbeat waits", || budget_used(&broker, "parked_requests") > 0.0);
    assert_eq!(broker.client().call(1, &heartbeat("g", LEAVE_EPOCH)).error_code, NONE);

    assert_eq!(member.receive::<ConsumerGroupHeartbeatResponse>(1).error_code, UNKNOWN_MEMBER_ID);
    assert_eq!(budget_used(&broker, "parked_requests"), 0.0);
    assert_eq!(assigned_topics(&member.call(1, &join("g", "none"))), Some(Vec::new()));
}

#[test]
fn a_heartbeat_that_has_no_room_to_wait_for_its_pattern_changes_nothing_and_can_be_repeated() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER]);
    let mut member = broker.client();
    let topic_id = create_topic(&mut member, "t");

    // Wide fetches fill most of `parked_requests`, and narrow ones fill the rest.
    member.create_topic("wide", 2000, &[]);
    let wide_fetch = Client::fetch_request("wide", 0..2000, 0).with_min_bytes(1).with_max_wait_ms(600_000);
    let narrow_fetch = Client::fetch_request("wide", 0..40, 0).with_min_bytes(1).with_max_wait_ms(600_000);
    let mut consumers = Vec::new();
    for fetch in [wide_fetch, narrow_fetch] {
        while let Some(consumer) = park(&broker, &fetch) {
            consumers.push(consumer);
        }
    }

    let request = join("g", &format!("t|{}", "a".repeat(20_000)));
    assert_eq!(member.call(1, &request).error_code, COORDINATOR_LOAD_IN_PROGRESS);
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")]);
    assert_eq!(member.call(0, &describe).groups[0].error_code, GROUP_ID_NOT_FOUND);

    drop(consumers);
    wait_until("the fetches have ended", || budget_used(&broker, "parked_requests") == 0.0);
    assert_eq!(assigned_topics(&member.call(1, &request)), Some(vec![topic_id]));
}

/// Sends a fetch that waits for records. Returns its connection, or `None` if the fetch had no room to wait.
fn park(broker: &EmbeddedBroker, fetch: &FetchRequest) -> Option<Client> {
    let shortages = || broker.http().metric(r#"kbroker_memory_budget_shortages_total{use="parked_requests"}"#);
    let shortages_before = shortages();
    let used_before = budget_used(broker, "parked_requests");

    let mut consumer = broker.client();
    consumer.send(12, fetch);
    let has_parked = || budget_used(broker, "parked_requests") > used_before;
    wait_until("the fetch waits or is answered", || has_parked() || shortages() > shortages_before);
    has_parked().then_some(consumer)
}

#[test]
fn an_offset_delete_that_waits_for_a_pattern_keeps_no_room_from_other_requests() {
    let (broker, _) = start_with_unmatched_pattern();
    let partitions = (0..10_000).map(|index| OffsetDeleteRequestPartition::default().with_partition_index(index));
    let topic = OffsetDeleteRequestTopic::default().with_name(text("t")).with_partitions(partitions.collect());
    let mut admin = broker.client();
    admin.send(0, &OffsetDeleteRequest::default().with_group_id(text("g")).with_topics(vec![topic]));

    wait_until("the request holds only room among the parked ones", || {
        budget_used(&broker, "parked_requests") > 0.0 && budget_used(&broker, "decoded_requests") == 0.0
    });
    assert_eq!(admin.receive::<OffsetDeleteResponse>(0).topics[0].partitions.len(), 10_000);
}

#[test]
fn a_running_search_of_transactions_is_charged_until_its_client_goes() {
    let broker = EmbeddedBroker::start(&[HTTP_LISTENER, ("log.durability", "page-cache")]);
    let mut client = broker.client();
    for number in 0..200 {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(&format!("{number:0249}"))));
        assert_eq!(client.call(4, &request.with_transaction_timeout_ms(10_000)).error_code, NONE);
    }

    let request = ListTransactionsRequest::default()
        .with_transactional_id_pattern(Some(text(COSTLY_PATTERN)))
        .with_producer_id_filters(vec![ProducerId(1); 1000]);
    client.send(2, &request);
    wait_until("the search runs", || budget_used(&broker, "transaction_searches") > 0.0);
    assert!(budget_used(&broker, "parked_requests") > 8000.0);

    drop(client);
    wait_until("the search has ended", || {
        budget_used(&broker, "transaction_searches") + budget_used(&broker, "parked_requests") == 0.0
    });
}

#[test]
fn a_padded_request_cannot_keep_its_frame_while_it_waits_for_a_pattern() {
    const SIZE_BYTES: usize = 4;

    let broker = EmbeddedBroker::start(&[]);
    let frame = Client::frame(2, &ListTransactionsRequest::default().with_transactional_id_pattern(Some(text("a"))));
    let mut client = broker.client();
    for (padding_mib, error_code) in [(7, NONE), (9, COORDINATOR_LOAD_IN_PROGRESS)] {
        let padded = [&frame[SIZE_BYTES..], &vec![0; padding_mib << 20]].concat();
        client.stream.write_all(&length_prefixed(&padded)).unwrap();
        assert_eq!(client.receive::<ListTransactionsResponse>(2).error_code, error_code);
    }
}
