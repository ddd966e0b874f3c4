//! Tests of share groups where the recorded answers of Kafka do not reach: waiting, restarts, limits and metrics.

use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition};
use kafka_protocol::messages::*;

use crate::support::acls::{ALLOW_IF_NO_ACL, DENY, READ, TOPIC, acl, start_with_authorizer};
use crate::support::*;

const LAG_SERIES: &str = r#"kafka_consumergroup_lag{consumergroup="workers",partition="0",topic="t"}"#;

fn first_delivery(offset: i64) -> Delivery {
    Delivery { offset, count: 1 }
}

fn second_delivery(offset: i64) -> Delivery {
    Delivery { offset, count: 2 }
}

/// Starts a broker whose topic `t` has three records, and returns it with a consumer that has acquired all three.
fn start_with_acquired_records(settings: &[(&str, &str)]) -> (EmbeddedBroker, ShareConsumer) {
    let broker = EmbeddedBroker::start(settings);
    let mut admin = broker.client();
    admin.create_topic("t", 1, &[]);
    admin.append("t", &["a", "b", "c"]);
    admin.set_config(ConfigResource::group(SHARE_GROUP), "share.auto.offset.reset", "earliest");

    let mut consumer = ShareConsumer::join(broker.client(), "first");
    assert_eq!(consumer.acquire(), [0, 1, 2].map(first_delivery));
    (broker, consumer)
}

#[test]
fn a_waiting_consumer_gets_what_is_released_produced_or_left_by_a_closed_connection() {
    let (broker, mut first) = start_with_acquired_records(&[]);
    let mut second = ShareConsumer::join(broker.client(), "second");

    second.send_long_poll();
    first.acknowledge(&[(0, ACCEPT), (1, RELEASE)]);
    assert_eq!(second.receive_deliveries(), [second_delivery(1)]);

    second.send_long_poll();
    broker.client().append("t", &["d"]);
    assert_eq!(second.receive_deliveries(), [first_delivery(3)]);

    second.send_long_poll();
    drop(first);
    assert_eq!(second.receive_deliveries(), [second_delivery(2)]);
}

#[test]
fn after_a_restart_all_but_the_accepted_records_come_again_and_count_as_lag() {
    let (mut broker, mut consumer) = start_with_acquired_records(&[HTTP_LISTENER]);
    consumer.acknowledge(&[(1, ACCEPT)]);
    broker.restart();
    assert_eq!(broker.http().metric(LAG_SERIES), Some(2.0));

    let mut consumer = ShareConsumer::join(broker.client(), "second");
    assert_eq!(consumer.acquire_offsets(), [0, 2]);
    assert_eq!(broker.http().metric(r#"kafka_consumergroup_members{consumergroup="workers"}"#), Some(1.0));
    consumer.acknowledge(&[(0, ACCEPT), (2, ACCEPT)]);
    assert_eq!(broker.http().metric(LAG_SERIES), Some(0.0));
}

#[test]
fn a_deleted_group_leaves_nothing_for_the_next_of_its_name() {
    let (mut broker, mut consumer) = start_with_acquired_records(&[]);
    consumer.acknowledge(&[(0, ACCEPT), (1, ACCEPT), (2, ACCEPT)]);

    // The restart leaves the group without members, so that it can be deleted.
    broker.restart();
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(SHARE_GROUP)]);
    assert_eq!(broker.client().call(2, &request).results[0].error_code, NONE);

    broker.restart();
    assert_eq!(ShareConsumer::join(broker.client(), "second").acquire(), [0, 1, 2].map(first_delivery));
}

#[test]
fn a_session_past_the_limit_is_refused_until_another_ends() {
    let (broker, first) = start_with_acquired_records(&[("group.share.max.share.sessions", "1")]);
    let mut second = ShareConsumer::join(broker.client(), "second");
    let mut open_session = || second.client.call(1, &second.request).error_code;
    assert_eq!(open_session(), SHARE_SESSION_LIMIT_REACHED);

    drop(first);
    wait_until("the first session has ended", || open_session() == NONE);
}

#[test]
fn a_partition_starts_at_the_end_offset_that_it_had_when_it_entered_the_session() {
    let broker = EmbeddedBroker::start(&[]);
    let mut admin = broker.client();
    admin.create_topic("t", 20, &[]);
    let mut consumer = ShareConsumer::join(broker.client(), "first");
    consumer.acquire();
    admin.append("t", &["a"]);

    // The other partitions enter the session with a fetch that partition 0 alone can satisfy.
    let other_partitions = (1..20).map(|index| FetchPartition::default().with_partition_index(index));
    consumer.request.topics[0].partitions.extend(other_partitions);
    let max_records = 1;
    consumer.send_fetch(&[], max_records, 0);
    assert_eq!(consumer.receive_deliveries(), [first_delivery(0)]);

    // No record that is produced from then on is skipped.
    for partition in 1..20 {
        assert_eq!(admin.try_append_to("t", partition, &["b"]), Ok(0));
    }
    assert_eq!(consumer.acquire(), [first_delivery(0); 19]);
}

#[test]
fn a_clean_stop_uses_up_no_delivery_attempt() {
    let (mut broker, mut consumer) = start_with_acquired_records(&[("group.share.delivery.count.limit", "2")]);
    consumer.acknowledge(&[(0, ACCEPT), (1, ACCEPT), (2, RELEASE)]);
    assert_eq!(consumer.acquire(), [second_delivery(2)]);

    broker.restart();
    assert_eq!(ShareConsumer::join(broker.client(), "second").acquire(), [second_delivery(2)]);
}

#[test]
fn lag_leaves_out_deleted_records() {
    let (broker, _consumer) = start_with_acquired_records(&[HTTP_LISTENER]);
    assert_eq!(broker.client().delete_records("t", 2), NONE);
    assert_eq!(broker.http().metric(LAG_SERIES), Some(1.0));
}

#[test]
fn a_partition_that_is_named_twice_is_acknowledged_whole_or_not_at_all() {
    let (_broker, mut consumer) = start_with_acquired_records(&[]);
    consumer.acknowledge(&[(1, ACCEPT)]);

    // Offset 1 can no longer be released. Offset 2 must then stay acquired too, so the fetch finds nothing.
    let release = |offset| {
        let batch = AcknowledgementBatch::default().with_first_offset(offset).with_last_offset(offset);
        FetchPartition::default().with_acknowledgement_batches(vec![batch.with_acknowledge_types(vec![RELEASE])])
    };
    consumer.request.topics[0].partitions = vec![release(1), release(2)];
    let response = consumer.client.call(1, &consumer.request.with_max_records(100));
    let partition = &response.responses[0].partitions[0];
    assert_eq!(partition.acknowledge_error_code, INVALID_RECORD_STATE);
    assert!(partition.acquired_records.is_empty());
}

#[test]
fn an_overlong_group_id_creates_no_group_and_no_session() {
    let (_broker, mut consumer) = start_with_acquired_records(&[]);
    for (id_bytes, error_code) in [(1024, NONE), (1025, INVALID_REQUEST)] {
        let group_id: GroupId = text(&"g".repeat(id_bytes));
        let fetch = consumer.request.clone().with_group_id(Some(group_id.clone())).with_share_session_epoch(0);
        assert_eq!(consumer.client.call(1, &fetch).error_code, error_code);

        let heartbeat = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id)
            .with_member_id(text("m"))
            .with_subscribed_topic_names(Some(vec![text("t")]));
        assert_eq!(consumer.client.call(1, &heartbeat).error_code, error_code);
    }

    // The groups are the consumer's own and the one with an id of 1024 bytes.
    assert_eq!(consumer.client.call(4, &ListGroupsRequest::default()).groups.len(), 2);
}

#[test]
fn a_share_consumer_loses_read_access_to_a_topic_at_once() {
    let (broker, _dir) = start_with_authorizer(&[ALLOW_IF_NO_ACL], |admin| admin.create_topic("t", 1, &[]));
    let mut admin = broker.client();
    let mut consumer = ShareConsumer::join(broker.client(), "first");
    consumer.acquire();
    admin.append("t", &["a"]);
    assert_eq!(consumer.acquire(), [first_delivery(0)]);

    // The consumer may neither acknowledge the record that it holds, nor acquire the next one.
    admin.append("t", &["b"]);
    admin.create_acls([acl(DENY, READ, TOPIC, "t")]);
    consumer.send_fetch(&[(0, ACCEPT)], 100, 0);
    let response: ShareFetchResponse = consumer.client.receive(1);
    let partition = &response.responses[0].partitions[0];
    assert_eq!(partition.error_code, TOPIC_AUTHORIZATION_FAILED);
    assert_eq!(partition.acknowledge_error_code, TOPIC_AUTHORIZATION_FAILED);
    assert!(partition.acquired_records.is_empty());
    assert!(partition.records.as_ref().is_none_or(|records| records.is_empty()));
}
