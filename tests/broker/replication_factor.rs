//! Tests of the replication factors and replica assignments that a single node accepts, keeps and reports.

use std::fs;
use std::time::Duration;

use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DescribeTopicPartitionsRequest, MetadataRequest,
};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rustix::process::Signal;

use crate::support::*;

const INVALID_REPLICATION_FACTOR: i16 = 38;
const INVALID_REPLICA_ASSIGNMENT: i16 = 39;
const ACCEPT_ANY: (&str, &str) = ("accept.any.replication.factor", "true");

fn create(client: &mut Client, topic: CreatableTopic) -> CreatableTopicResult {
    client.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics.remove(0)
}

fn with_factor(name: &str, factor: i16) -> CreatableTopic {
    CreatableTopic::default().with_name(text(name)).with_num_partitions(1).with_replication_factor(factor)
}

fn with_assignments(name: &str, partitions: &[&[i32]]) -> CreatableTopic {
    let assignments = (0..).zip(partitions).map(|(index, replicas)| {
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(broker_ids(replicas))
    });
    with_factor(name, -1).with_num_partitions(-1).with_assignments(assignments.collect())
}

fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn replica_count(client: &mut Client, topic: &str) -> usize {
    client.topic_metadata(topic).partitions[0].replica_nodes.len()
}

#[test]
fn a_factor_above_one_is_refused_in_kafkas_words_and_the_log_names_the_setting() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let mut client = broker.client();

    let refused = create(&mut client, with_factor("three", 3));
    assert_eq!(refused.error_code, INVALID_REPLICATION_FACTOR);
    assert_contains(&refused.error_message.unwrap(), "of 3 cannot be reached because only 1 broker(s) are registered");
    assert_eq!(create(&mut client, with_assignments("assigned", &[&[0, 1]])).error_code, INVALID_REPLICA_ASSIGNMENT);
    assert_eq!(create(&mut client, with_factor("zero", 0)).error_code, INVALID_REPLICATION_FACTOR);
    assert_eq!(create(&mut client, with_factor("last", -1)).replication_factor, 1);

    // The setting would not help with a factor of zero.
    let log = broker.read_log_until("created topic last");
    assert_eq!(log.matches("accept.any.replication.factor=true").count(), 2);
}

#[test]
fn an_accepted_factor_is_kept_and_its_missing_replicas_are_offline() {
    let mut broker = EmbeddedBroker::start(&[ACCEPT_ANY, ("node.id", "1")]);
    assert_eq!(create(&mut broker.client(), with_factor("t", 3)).replication_factor, 3);

    broker.restart();
    let mut client = broker.client();
    let expected = (broker_ids(&[1, 0, 2]), broker_ids(&[1]), broker_ids(&[0, 2]));
    let partition = client.topic_metadata("t").partitions.remove(0);
    assert_eq!((partition.replica_nodes, partition.isr_nodes, partition.offline_replicas), expected);

    let topics = vec![TopicRequest::default().with_name(text("t"))];
    let mut described = client.call(0, &DescribeTopicPartitionsRequest::default().with_topics(topics));
    let partition = described.topics[0].partitions.remove(0);
    assert_eq!((partition.replica_nodes, partition.isr_nodes, partition.offline_replicas), expected);

    broker.set_for_restart(ACCEPT_ANY.0, false);
    broker.restart();
    assert_eq!(replica_count(&mut broker.client(), "t"), 1);
}

#[test]
fn a_huge_factor_does_not_make_the_metadata_huge() {
    let broker = EmbeddedBroker::start(&[ACCEPT_ANY]);
    let mut client = broker.client();
    assert_eq!(create(&mut client, with_factor("t", i16::MAX)).replication_factor, i16::MAX);
    assert_eq!(replica_count(&mut client, "t"), 16);
}

#[test]
fn an_assignment_gives_the_factor_and_has_to_be_consistent() {
    let broker = EmbeddedBroker::start(&[ACCEPT_ANY]);
    let mut client = broker.client();
    assert_eq!(create(&mut client, with_assignments("t", &[&[7, 8], &[8, 9]])).replication_factor, 2);

    for (partitions, fault) in [
        (&[&[1, 2][..], &[1]][..], "a partition with 1 replica(s), but this is not consistent"),
        (&[&[1, 1]], "the broker 1 more than once"),
        (&[&[-1]], "broker -1, but no such broker is registered"),
        (&[&[]], "an empty replica list"),
    ] {
        let refused = create(&mut client, with_assignments("refused", partitions));
        assert_eq!(refused.error_code, INVALID_REPLICA_ASSIGNMENT);
        assert_contains(&refused.error_message.unwrap(), fault);
    }

    for (replicas, expected) in [(&[7][..], INVALID_REPLICA_ASSIGNMENT), (&[9, 7], NONE)] {
        let assignments = vec![CreatePartitionsAssignment::default().with_broker_ids(broker_ids(replicas))];
        let topic =
            CreatePartitionsTopic::default().with_name(text("t")).with_count(3).with_assignments(Some(assignments));
        let response = client.call(3, &CreatePartitionsRequest::default().with_topics(vec![topic]));
        assert_eq!(response.results[0].error_code, expected);
    }
    assert_eq!(client.topic_metadata("t").partitions[2].replica_nodes.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_defaults_of_a_cluster_block_no_producer_of_a_single_node() {
    let broker =
        EmbeddedBroker::start(&[ACCEPT_ANY, ("default.replication.factor", "3"), ("min.insync.replicas", "2")]);
    let producer: FutureProducer = broker.librdkafka_config(&[("acks", "all")]).create().unwrap();
    producer.send(FutureRecord::<(), _>::to("t").payload("a"), Duration::ZERO).await.unwrap();
    assert_eq!(broker.client().fetch("t", 0), ["a"]);

    let metadata = producer.client().fetch_metadata(Some("t"), TIMEOUT).unwrap();
    assert_eq!(metadata.topics()[0].partitions()[0].replicas(), [0, 1, 2]);
}

#[test]
fn a_default_factor_above_one_refuses_auto_creation() {
    let broker = EmbeddedBroker::start(&[("default.replication.factor", "3")]);
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text("t")))];
    let request = MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(true);
    assert_eq!(broker.client().call(12, &request).topics[0].error_code, INVALID_REPLICATION_FACTOR);
}

#[test]
fn declared_topics_keep_their_factor_and_an_export_drops_it() {
    let dir = tempfile::tempdir().unwrap();
    let settings = "default.replication.factor = 4\n\
                    [[topics]]\nname = 'own'\nreplication_factor = 3\n\
                    [[topics]]\nname = 'default'";
    fs::write(dir.path().join("broker.toml"), settings).unwrap();
    let command = |overrides| {
        let mut command = kbroker_command(dir.path(), overrides);
        command.args(["--config", "broker.toml"]).env("KAFKA_CREATE_TOPICS", "listed:1:2");
        command
    };
    assert_contains(&failure_message(&mut command(&[])), "broker.toml:2: The target replication factor of 3 cannot");

    let accept_any = &["accept.any.replication.factor=true"];
    let broker = BrokerProcess::spawn(&mut command(accept_any));
    let mut client = broker.client();
    assert_eq!(["own", "default", "listed"].map(|topic| replica_count(&mut client, topic)), [3, 4, 2]);
    assert!(broker.stop_with(Signal::TERM).success());

    let export = command(accept_any).args(["export", "--to", "out"]).output().unwrap();
    assert!(export.status.success(), "{}", String::from_utf8_lossy(&export.stderr));
    let properties = fs::read_to_string(dir.path().join("out/server.properties")).unwrap();
    assert_not_contains(&properties, "default.replication.factor");
}
