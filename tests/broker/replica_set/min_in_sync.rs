//! What clients are told while fewer nodes are in sync than `min.insync.replicas`, and while a write cannot be committed.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::*;

use crate::support::*;

/// Creates a topic on two nodes.
fn create_topic(client: &mut Client, name: &str, min_in_sync: &str) {
    let config =
        CreatableTopicConfig::default().with_name(text("min.insync.replicas")).with_value(Some(text(min_in_sync)));
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(1)
        .with_replication_factor(2)
        .with_configs(vec![config]);
    assert_eq!(client.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics[0].error_code, NONE);
}

fn commit_request(offset: i64) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)];
    let topics = vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
    OffsetCommitRequest::default().with_group_id(text("g")).with_topics(topics)
}

#[test]
#[ignore = "needs etcd"]
fn a_produce_with_acks_all_needs_the_minimum_before_and_after_its_append() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    create_topic(&mut client, "strict", "2");
    create_topic(&mut client, "lax", "1");
    client.append("strict", &["a"]);

    set.node_mut(2).freeze();
    let mut request = Client::append_request("strict", &["b"]).with_timeout_ms(i32::MAX);
    request.topic_data.extend(Client::append_request("lax", &["b"]).topic_data);
    let response = client.call(12, &request);
    let codes: Vec<_> = response.responses.iter().map(|topic| topic.partition_responses[0].error_code).collect();
    assert_eq!(codes, [NOT_ENOUGH_REPLICAS_AFTER_APPEND, NONE]);

    assert_eq!(client.try_append("strict", &["refused"]), Err(NOT_ENOUGH_REPLICAS));
    client.send(12, &Client::append_request("strict", &["c"]).with_acks(1));
    assert_eq!(client.receive_produce(), Ok(2));
    assert_eq!(client.consume("strict"), ["a"]);

    set.node_mut(2).resume();
    set.wait_for_in_sync(&[1, 2]);
    client.append("strict", &["d"]);
    assert_eq!(client.consume("strict"), ["a", "b", "c", "d"]);
}

#[test]
#[ignore = "needs etcd"]
fn the_coordinators_are_unavailable_below_the_minimum_and_nothing_hangs() {
    let mut set = ReplicaSet::start(2, &["min.insync.replicas=2", "transaction.state.log.min.isr=2"]);
    let mut client = set.leader().client();
    let mut committer = set.leader().client();
    create_topic(&mut client, "t", "2");
    create_topic(&mut client, "doomed", "2");
    client.commit_offset("g", 1);
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 600_000);
    producer.produce(&mut client, 0, "a").unwrap();

    // The commit and the end of the transaction are both written before the standby is dropped.
    set.node_mut(2).freeze();
    committer.send(8, &commit_request(2));
    assert_eq!(producer.clone().commit(&mut client), COORDINATOR_NOT_AVAILABLE);
    committer.expect_closed();

    assert_eq!(producer.clone().commit(&mut client), COORDINATOR_NOT_AVAILABLE);
    assert_eq!(client.call(8, &commit_request(3)).topics[0].partitions[0].error_code, COORDINATOR_NOT_AVAILABLE);
    assert_eq!(client.call(5, &ListGroupsRequest::default()).groups.len(), 1);
    client.delete_topic("doomed");

    set.node_mut(2).resume();
    set.wait_for_in_sync(&[1, 2]);
    wait_until("the transaction is committed", || producer.clone().commit(&mut client) == NONE);
    client.commit_offset("g", 4);
    client.wait_for_markers();
    assert_eq!(client.read_committed(0), ["a"]);
    assert_not_contains(&set.node(1).log(), "ERROR");
}

#[test]
#[ignore = "needs etcd"]
fn lowering_the_minimum_brings_the_groups_back() {
    let mut set = ReplicaSet::start(2, &["min.insync.replicas=2"]);
    let mut client = set.leader().client();
    create_topic(&mut client, "t", "2");
    client.commit_offset("g", 1);

    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    assert_eq!(client.call(8, &commit_request(2)).topics[0].partitions[0].error_code, COORDINATOR_NOT_AVAILABLE);

    client.set_config(ConfigResource::CLUSTER, "min.insync.replicas", "1");
    client.commit_offset("g", 3);
    assert_eq!(client.committed_offset("g"), Some(3));
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_that_is_created_again_below_the_minimum_inherits_no_offsets() {
    let mut set = ReplicaSet::start(2, &["min.insync.replicas=2"]);
    let mut client = set.leader().client();
    create_topic(&mut client, "t", "2");
    client.commit_offset("g", 7);

    set.node_mut(2).freeze();
    set.wait_for_in_sync(&[1]);
    client.delete_topic("t");
    create_topic(&mut client, "t", "2");
    assert_eq!(client.committed_offset("g"), Some(-1));
}

#[test]
#[ignore = "needs etcd"]
fn a_produce_times_out_if_a_dead_standby_cannot_be_dropped() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    create_topic(&mut client, "t", "1");

    set.etcd.stop();
    set.node_mut(2).freeze();
    client.send(12, &Client::append_request("t", &["a"]).with_timeout_ms(1000));
    assert_eq!(client.receive_produce(), Err(REQUEST_TIMED_OUT));

    set.etcd.restart();
    set.wait_for_in_sync(&[1]);
    assert_eq!(client.try_append("t", &["b"]), Ok(1));
}
