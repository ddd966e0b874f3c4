//! Which node of a set serves a consumer.

use std::sync::Mutex;
use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, Statistics, TopicPartitionList};
use rustix::process::Signal;

use super::describing::create_with_factor;
use crate::support::*;

const OFFSET_OUT_OF_RANGE: i16 = 1;
const NOT_LEADER_OR_FOLLOWER: i16 = 6;
const FENCED_LEADER_EPOCH: i16 = 74;
const OFFSET_NOT_AVAILABLE: i16 = 78;

/// Starts two nodes in the racks `rack-1` and `rack-2`, whose standby serves the records `a` and `b` of topic `orders`.
fn start_with_records() -> ReplicaSet {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &[]);
    set.add_node().set("broker.rack=rack-1");
    set.add_node().set("broker.rack=rack-2");
    set.start_all();

    let mut client = set.leader().client();
    create_with_factor(&mut client, "orders", 1, 2);
    client.append("orders", &["a", "b"]);
    assert_eq!(values(&set.standby().client().call(12, &Client::long_poll_request("orders", 0))), ["a", "b"]);
    set
}

fn request_from(offset: i64) -> FetchRequest {
    Client::fetch_request("orders", 0..1, offset)
}

fn only_partition(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_never_makes_a_consumer_reset_its_position() {
    let set = start_with_records();
    let mut leader = set.leader().client();
    let mut standby = set.standby().client();
    assert_eq!(only_partition(standby.call(10, &request_from(0))).error_code, NOT_LEADER_OR_FOLLOWER);

    assert_eq!(only_partition(standby.call(12, &request_from(3))).error_code, OFFSET_NOT_AVAILABLE);
    assert_eq!(only_partition(leader.call(12, &request_from(3))).error_code, OFFSET_OUT_OF_RANGE);

    let mut diverging = request_from(3);
    diverging.topics[0].partitions[0].last_fetched_epoch = 0;
    assert_eq!(only_partition(standby.call(12, &diverging)).error_code, OFFSET_NOT_AVAILABLE);
    assert_eq!(only_partition(leader.call(12, &diverging)).diverging_epoch.end_offset, 2);

    assert_eq!(leader.delete_records("orders", 1), 0);
    let refusal = wait_for("the standby has deleted the record", || {
        Some(only_partition(standby.call(12, &request_from(0))).error_code).filter(|code| *code != 0)
    });
    assert_eq!(refusal, NOT_LEADER_OR_FOLLOWER);
}

#[test]
#[ignore = "needs etcd"]
fn the_leader_sends_a_consumer_to_a_standby_that_can_serve_it() {
    let mut set = start_with_records();
    let mut leader = set.leader().client();
    let mut preferred_replica = |request: FetchRequest, rack: &str| {
        only_partition(leader.call(12, &request.with_rack_id(text(rack)))).preferred_read_replica.0
    };

    // The answer comes at once, although the fetch would wait for a record.
    assert_eq!(preferred_replica(Client::long_poll_request("orders", 2), "rack-2"), 2);
    assert_eq!(preferred_replica(request_from(0), "rack-1"), -1);
    assert_eq!(preferred_replica(request_from(0), "elsewhere"), -1);
    assert_eq!(preferred_replica(request_from(3), "rack-2"), -1);

    let mut client = set.leader().client();
    assert!(values(&client.call(12, &request_from(0).with_rack_id(text("rack-2")))).is_empty());
    create_with_factor(&mut client, "one", 1, 1);
    assert_eq!(preferred_replica(Client::fetch_request("one", 0..1, 0), "rack-2"), -1);

    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    assert_eq!(preferred_replica(request_from(0), "rack-2"), -1);
}

#[test]
#[ignore = "needs etcd"]
fn the_leader_serves_records_that_a_standby_may_have_expired() {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &["log.retention.ms=1", "log.retention.check.interval.ms=3600000"]);
    set.add_node();
    set.add_node().set("broker.rack=rack-2");
    set.start_all();
    let mut leader = set.leader().client();
    create_with_factor(&mut leader, "orders", 1, 2);
    leader.append("orders", &["a"]);

    let request = request_from(0).with_rack_id(text("rack-2"));
    wait_for("the leader serves the record", || (values(&leader.call(12, &request)) == ["a"]).then_some(()));
}

#[test]
#[ignore = "needs etcd"]
fn a_consumer_with_the_old_epoch_is_told_the_new_leader() {
    let mut set = start_with_records();
    let old = set.leader().client().topic_metadata("orders");
    set.node_mut(1).terminate();
    set.node_mut(1).start();
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 2);
    let new_epoch = set.leader().client().topic_metadata("orders").partitions[0].leader_epoch;

    let mut request = request_from(0);
    request.topics[0].topic_id = old.topic_id;
    request.topics[0].partitions[0].current_leader_epoch = old.partitions[0].leader_epoch;
    let response = set.node(1).client().call(16, &request);
    assert_eq!(response.node_endpoints[0].port, i32::from(set.node(2).address().port()));
    let partition = only_partition(response);
    assert_eq!(partition.error_code, FENCED_LEADER_EPOCH);
    assert_eq!((partition.current_leader.leader_id.0, partition.current_leader.leader_epoch), (2, new_epoch));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_is_cut_off_ends_its_waiting_fetches() {
    for (frozen_id, asked_id) in [(1, 2), (2, 1)] {
        let mut set = start_with_records();
        // The partition of this session has no news, so nothing would make the next fetch read it.
        let mut client = set.node(asked_id).client();
        let session_id = client.call(12, &request_from(2).with_session_epoch(0)).session_id;
        let wait = Client::long_poll_request("orders", 2).with_topics(Vec::new());
        client.send(12, &wait.with_session_id(session_id).with_session_epoch(1));

        // Without etcd, the standby cannot take over, and the leader cannot drop the standby.
        set.etcd.signal(Signal::STOP);
        set.node_mut(frozen_id).freeze();
        assert_eq!(only_partition(client.receive(12)).error_code, NOT_LEADER_OR_FOLLOWER);
    }
}

/// Remembers from which broker librdkafka last said that it fetches partition 0 of `orders`.
#[derive(Default)]
struct FetchedBroker(Mutex<Option<i32>>);

impl ClientContext for FetchedBroker {
    fn stats(&self, statistics: Statistics) {
        let partition = statistics.topics.get("orders").and_then(|topic| topic.partitions.get(&0));
        *self.0.lock().unwrap() = partition.map(|partition| partition.broker);
    }
}

impl ConsumerContext for FetchedBroker {}

#[test]
#[ignore = "needs etcd"]
fn a_real_consumer_reads_in_its_rack_and_returns_to_the_leader() {
    let mut set = start_with_records();
    let consumer: BaseConsumer<FetchedBroker> = ClientConfig::new()
        .set("bootstrap.servers", set.bootstrap_servers())
        .set("group.id", "readers")
        .set("client.rack", "rack-2")
        .set("auto.offset.reset", "error")
        .set("statistics.interval.ms", "100")
        .create_with_context(FetchedBroker::default())
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset("orders", 0, Offset::Offset(0)).unwrap();
    consumer.assign(&partitions).unwrap();

    let poll = || Some(consumer.poll(Duration::from_millis(50))?.ok()?.payload()?.to_vec());
    assert_eq!(wait_for("the first record arrives", poll), b"a");
    assert_eq!(wait_for("the second record arrives", poll), b"b");
    wait_for("the consumer fetches from the standby", || {
        assert_eq!(poll(), None);
        (*consumer.context().0.lock().unwrap() == Some(2)).then_some(())
    });

    set.node_mut(2).kill();
    set.leader().client().append("orders", &["c"]);
    assert_eq!(wait_for("the third record arrives", poll), b"c");
}

#[test]
#[ignore = "needs etcd"]
fn records_that_were_deleted_while_a_standby_was_away_stay_deleted_when_it_leads() {
    let mut set = start_with_records();
    set.node_mut(2).terminate();
    assert_eq!(set.leader().client().delete_records("orders", 1), NONE);

    set.node_mut(2).start();
    set.wait_for_in_sync(&[1, 2]);
    set.node_mut(1).terminate();
    assert_eq!(set.wait_for_in_sync(&[2]), 2);
    assert_eq!(set.leader().client().start_and_end_offsets("orders"), (1, 2));
}
