//! How a set describes itself to Kafka's clients and tools.

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::support::*;

const LEADER_NOT_AVAILABLE: i16 = 5;
const INVALID_REPLICATION_FACTOR: i16 = 38;
const INVALID_REPLICA_ASSIGNMENT: i16 = 39;
const LISTENER_NOT_FOUND: i16 = 72;
const PREFERRED_LEADER_NOT_AVAILABLE: i16 = 80;
const ELIGIBLE_LEADERS_NOT_AVAILABLE: i16 = 83;
const ELECTION_NOT_NEEDED: i16 = 84;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub fn create_with_factor(client: &mut Client, name: &str, partitions: i32, factor: i16) {
    let topic =
        CreatableTopic::default().with_name(text(name)).with_num_partitions(partitions).with_replication_factor(factor);
    assert_eq!(client.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics[0].error_code, 0);
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

fn broker_ids(client: &mut Client) -> Vec<i32> {
    client.metadata().brokers.iter().map(|broker| broker.node_id.0).collect()
}

/// Returns the replicas, the ISR and the offline replicas of partition 0, on which Metadata and DescribeTopicPartitions
/// must agree.
fn replicas(client: &mut Client, topic: &str) -> [Vec<i32>; 3] {
    let listed = client.topic_metadata(topic).partitions.remove(0);
    let topics = vec![TopicRequest::default().with_name(text(topic))];
    let mut response = client.call(0, &DescribeTopicPartitionsRequest::default().with_topics(topics));
    let described = response.topics.remove(0).partitions.remove(0);

    assert_eq!(described.error_code, listed.error_code);
    assert_eq!(described.leader_id, listed.leader_id);
    assert_eq!(described.replica_nodes, listed.replica_nodes);
    assert_eq!(described.isr_nodes, listed.isr_nodes);
    assert_eq!(described.offline_replicas, listed.offline_replicas);
    [ids(&listed.replica_nodes), ids(&listed.isr_nodes), ids(&listed.offline_replicas)]
}

fn find_coordinator(client: &mut Client) -> FindCoordinatorResponse {
    client.call(3, &FindCoordinatorRequest::default().with_key(text("group")))
}

/// Asks for an election in all partitions, and returns the results of the first topic.
fn elect_all(client: &mut Client, election_type: i8) -> Vec<elect_leaders_response::PartitionResult> {
    let request = ElectLeadersRequest::default().with_election_type(election_type).with_topic_partitions(None);
    client.call(2, &request).replica_election_results.remove(0).partition_result
}

/// Gives each partition from 0 on a list of replicas, and returns the error codes.
fn reassign(client: &mut Client, topic: &str, lists: &[&[i32]], may_change_factor: bool) -> Vec<i16> {
    let partitions = (0..).zip(lists).map(|(index, list)| {
        let replicas = list.iter().copied().map(BrokerId).collect();
        ReassignablePartition::default().with_partition_index(index).with_replicas(Some(replicas))
    });
    let topic = ReassignableTopic::default().with_name(text(topic)).with_partitions(partitions.collect());
    let request = AlterPartitionReassignmentsRequest::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_topics(vec![topic]);
    client.call(1, &request).responses[0].partitions.iter().map(|partition| partition.error_code).collect()
}

fn describe_quorum(client: &mut Client) -> describe_quorum_response::PartitionData {
    let topic = TopicData::default()
        .with_topic_name(text("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    client.call(2, &DescribeQuorumRequest::default().with_topics(vec![topic])).topics.remove(0).partitions.remove(0)
}

#[test]
#[ignore = "needs etcd"]
fn every_node_names_all_brokers_and_the_leader() {
    let set = ReplicaSet::start(3, &["broker.rack=north"]);
    create_with_factor(&mut set.leader().client(), "three", 1, 3);
    create_with_factor(&mut set.leader().client(), "one", 1, 1);

    for id in 1..=3 {
        let mut client = set.node(id).client();
        let metadata = client.metadata();
        assert_eq!(metadata.controller_id, 1);
        assert_eq!(broker_ids(&mut client), [1, 2, 3]);
        for broker in &metadata.brokers {
            assert_eq!(format!("{}:{}", broker.host, broker.port), set.node(broker.node_id.0).address().to_string());
            assert_eq!(broker.rack.as_deref(), Some("north"));
        }
        assert_eq!(replicas(&mut client, "three"), [vec![1, 2, 3], vec![1, 2, 3], vec![]]);
        assert_eq!(replicas(&mut client, "one"), [vec![1], vec![1], vec![]]);
        assert_eq!(client.topic_metadata("missing").error_code, UNKNOWN_TOPIC_OR_PARTITION);

        let coordinator = find_coordinator(&mut client);
        assert_eq!((coordinator.node_id.0, coordinator.port), (1, set.node(1).address().port().into()));

        let log_dir = client.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results.remove(0);
        let reports = |name: &str| log_dir.topics.iter().any(|topic| topic.name.as_str() == name);
        assert!(reports("three"));
        assert_eq!(reports("one"), id == 1);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_has_the_leader_create_a_missing_topic() {
    let set = ReplicaSet::start(2, &[]);
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text("new")))];
    let response = set.standby().client().call(12, &MetadataRequest::default().with_topics(Some(topics)));
    assert_eq!(response.topics[0].partitions[0].leader_id, 1);
    assert_eq!(set.leader().client().append("new", &["a"]), 0);
}

#[test]
#[ignore = "needs etcd"]
fn after_a_failover_only_topics_that_lack_nodes_are_under_replicated() {
    let mut set = ReplicaSet::start(3, &[]);
    create_with_factor(&mut set.leader().client(), "three", 1, 3);
    create_with_factor(&mut set.leader().client(), "two", 1, 2);
    let old_epoch = set.leader().client().topic_metadata("two").partitions[0].leader_epoch;

    set.node_mut(1).kill();
    let leader = set.wait_for_in_sync(&[2, 3]);
    let standby = if leader == 2 { 3 } else { 2 };
    for id in [leader, standby] {
        let mut client = set.node(id).client();
        wait_until("the lost node has left Metadata", || broker_ids(&mut client) == [2, 3]);
        assert_eq!(replicas(&mut client, "three"), [vec![leader, 1, standby], vec![leader, standby], vec![1]]);
        assert_eq!(replicas(&mut client, "two"), [vec![leader, standby], vec![leader, standby], vec![]]);
        assert!(client.topic_metadata("two").partitions[0].leader_epoch > old_epoch);

        let cluster = client.call(2, &DescribeClusterRequest::default().with_include_fenced_brokers(true));
        assert_eq!(cluster.controller_id, leader);
        assert_eq!(cluster.brokers.iter().map(|broker| broker.is_fenced).collect::<Vec<_>>(), [true, false, false]);
        assert_eq!(client.call(2, &DescribeClusterRequest::default()).brokers.len(), 2);
        assert!(elect_all(&mut client, PREFERRED).is_empty());
    }
}

#[test]
#[ignore = "needs etcd"]
fn without_a_leader_partitions_are_unavailable_and_no_topic_is_unknown() {
    let mut set = ReplicaSet::start(2, &[]);
    create_with_factor(&mut set.leader().client(), "orders", 1, 2);
    let partitions =
        elect_leaders_request::TopicPartitions::default().with_topic(text("orders")).with_partitions(vec![0]);
    let election =
        set.standby().client().call(2, &ElectLeadersRequest::default().with_topic_partitions(Some(vec![partitions])));
    assert_eq!(election.replica_election_results[0].partition_result[0].error_code, ELECTION_NOT_NEEDED);

    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    set.node_mut(1).kill();
    set.node_mut(2).start();
    set.node(2).wait_for_status("has read the register", |status| status.in_sync == [1]);

    let mut client = set.node(2).client();
    let metadata = client.metadata();
    assert_eq!(metadata.brokers.len(), 2);
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!((partition.error_code, partition.leader_id.0), (LEADER_NOT_AVAILABLE, -1));
    assert_eq!(replicas(&mut client, "orders"), [vec![1, 2], vec![1], vec![1]]);
    assert_eq!(client.topic_metadata("missing").error_code, LEADER_NOT_AVAILABLE);
    assert_eq!(find_coordinator(&mut client).node_id, -1);

    assert_eq!(elect_all(&mut client, PREFERRED)[0].error_code, PREFERRED_LEADER_NOT_AVAILABLE);
    let unclean = elect_all(&mut client, UNCLEAN).remove(0);
    assert_eq!(unclean.error_code, ELIGIBLE_LEADERS_NOT_AVAILABLE);
    assert_contains(&unclean.error_message.unwrap(), "kbroker cluster force-leader");

    // An empty node does not claim that there are no topics.
    set.add_node().start();
    let mut client = set.node(3).client();
    client.send(12, &MetadataRequest::default().with_topics(None));
    client.expect_closed();
}

#[test]
#[ignore = "needs etcd"]
fn a_client_is_given_the_addresses_of_its_own_listener() {
    let mut set =
        ReplicaSet::new(Etcd::start(&[]), &["listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OTHER:PLAINTEXT"]);
    set.add_node();
    let other_ports = [ReservedPort::new(), ReservedPort::new()];
    for port in &other_ports {
        let node = set.add_node();
        node.set(&format!("listeners=PLAINTEXT://{},OTHER://{}", node.address(), port.address));
    }
    set.start_all();
    create_with_factor(&mut set.leader().client(), "orders", 1, 3);

    // The leader lacks this listener.
    let metadata = Client::connect(other_ports[0].address).metadata();
    let ports: Vec<_> = metadata.brokers.iter().map(|broker| broker.port as u16).collect();
    assert_eq!(ports, other_ports.each_ref().map(|port| port.address.port()));
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!((partition.error_code, partition.leader_id.0), (LISTENER_NOT_FOUND, -1));
}

#[test]
#[ignore = "needs etcd"]
fn the_quorum_shows_a_stopped_node_with_an_unknown_offset() {
    let mut set = ReplicaSet::start(3, &[]);
    set.node_mut(3).kill();
    set.wait_for_in_sync(&[1, 2]);
    let mut client = set.leader().client();
    client.create_topic("orders", 1, &[]);
    let before = describe_quorum(&mut client).high_watermark;
    client.append("orders", &["a", "b"]);

    for id in [1, 2] {
        let quorum = describe_quorum(&mut set.node(id).client());
        assert_eq!((quorum.error_code, quorum.leader_id.0), (0, 1));
        let voters: Vec<_> =
            quorum.current_voters.iter().map(|voter| (voter.replica_id.0, voter.log_end_offset)).collect();
        assert_eq!(voters, [(1, before + 2), (2, before + 2), (3, -1)]);
        assert!(quorum.current_voters[2].last_caught_up_timestamp < quorum.current_voters[0].last_caught_up_timestamp);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_reassignment_changes_the_replication_factor_and_moves_nothing() {
    let mut set = ReplicaSet::start(3, &[]);
    let mut client = set.leader().client();
    create_with_factor(&mut client, "orders", 2, 2);

    assert_eq!(reassign(&mut client, "orders", &[&[1, 2], &[1, 2]], true), [0, 0]);
    assert_eq!(reassign(&mut client, "orders", &[&[2, 1], &[1, 3]], true), [INVALID_REPLICA_ASSIGNMENT; 2]);
    assert_eq!(reassign(&mut client, "orders", &[&[1, 2, 4]], true), [INVALID_REPLICA_ASSIGNMENT]);
    assert_eq!(reassign(&mut client, "orders", &[&[1, 2, 3]], true), [INVALID_REPLICATION_FACTOR]);
    assert_eq!(reassign(&mut client, "orders", &[&[1, 2, 3], &[2, 3, 1]], false), [INVALID_REPLICATION_FACTOR; 2]);
    assert_eq!(replicas(&mut client, "orders")[0], [1, 2]);

    assert_eq!(reassign(&mut client, "orders", &[&[1, 2, 3], &[2, 3, 1]], true), [0, 0]);
    assert_eq!(replicas(&mut client, "orders")[0], [1, 2, 3]);

    set.node_mut(1).kill();
    assert_eq!(set.leader().client().topic_metadata("orders").partitions[1].replica_nodes.len(), 3);
}
