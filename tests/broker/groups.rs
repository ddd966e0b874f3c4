//! Tests of consumer groups and their offsets, with librdkafka and across restarts.

use std::time::Duration;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use crate::support::*;

const SHORT_POLL: Duration = Duration::from_millis(5);
const QUICK_HEARTBEATS: [(&str, &str); 2] =
    [("group.consumer.min.heartbeat.interval.ms", "50"), ("group.consumer.heartbeat.interval.ms", "50")];

#[derive(Clone, Copy)]
enum GroupProtocol {
    Classic { assignor: &'static str },
    Consumer,
}

const PROTOCOLS: [GroupProtocol; 3] = [
    GroupProtocol::Classic { assignor: "range" },
    GroupProtocol::Classic { assignor: "cooperative-sticky" },
    GroupProtocol::Consumer,
];

/// Returns a consumer that is subscribed to the topic `t`. Each protocol has a group of its own.
fn subscribe(broker: &EmbeddedBroker, protocol: GroupProtocol) -> BaseConsumer {
    let mut config = broker.librdkafka_config(&[("auto.offset.reset", "earliest"), ("enable.auto.commit", "false")]);
    match protocol {
        GroupProtocol::Classic { assignor } => {
            config.set("group.id", assignor);
            config.set("partition.assignment.strategy", assignor);
            config.set("heartbeat.interval.ms", "50");
        }
        GroupProtocol::Consumer => {
            config.set("group.id", "consumer");
            config.set("group.protocol", "consumer");
        }
    }
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&["t"]).unwrap();
    consumer
}

/// Polls a consumer of an empty topic so that it takes part in rebalances, and returns how many partitions it has.
fn poll_assignment_size(consumer: &BaseConsumer) -> usize {
    assert!(consumer.poll(SHORT_POLL).is_none());
    consumer.assignment().unwrap().count()
}

#[test]
fn a_consumer_resumes_after_its_commit_under_each_protocol() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a", "b"]);
    for protocol in PROTOCOLS {
        for expected_offset in [0, 1] {
            let consumer = subscribe(&broker, protocol);
            let record = wait_for("a record comes", || consumer.poll(TIMEOUT)).unwrap();
            assert_eq!(record.offset(), expected_offset);
            consumer.commit_message(&record, CommitMode::Sync).unwrap();
        }
    }
}

#[test]
fn two_consumers_share_a_topic_and_the_one_that_stays_takes_all_under_each_protocol() {
    let broker = EmbeddedBroker::start(&QUICK_HEARTBEATS);
    broker.client().create_topic("t", 4, &[]);
    for protocol in PROTOCOLS {
        let staying = subscribe(&broker, protocol);
        let leaving = subscribe(&broker, protocol);
        wait_until("each consumer has two partitions", || [&staying, &leaving].map(poll_assignment_size) == [2, 2]);

        drop(leaving);
        wait_until("the remaining consumer has all partitions", || poll_assignment_size(&staying) == 4);
    }
}

#[test]
fn a_consumer_is_assigned_a_topic_that_is_created_later() {
    let broker = EmbeddedBroker::start(&QUICK_HEARTBEATS);
    let consumer = subscribe(&broker, GroupProtocol::Consumer);
    let mut client = broker.client();
    wait_until("the consumer has joined", || !client.call(4, &ListGroupsRequest::default()).groups.is_empty());

    client.create_topic("t", 1, &[]);
    client.append("t", &["a"]);
    wait_until("the consumer gets the first record", || matches!(consumer.poll(SHORT_POLL), Some(Ok(_))));

    client.append("t", &["b"]);
    let record = consumer.poll(TIMEOUT).expect("a record").unwrap();
    assert_eq!(record.payload(), Some(&b"b"[..]));
}

#[test]
fn commits_and_the_deletion_of_a_group_survive_a_kill() {
    let dir = tempfile::tempdir().unwrap();
    let overrides = ["offsets.topic.num.partitions=3", "offsets.topic.compression.codec=4"];
    let broker = BrokerProcess::start(dir.path(), &overrides);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let groups = ["a", "b", "c", "deleted"];
    for (group, offset) in groups.into_iter().zip(1..) {
        client.commit_offset(group, offset);
    }
    client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("deleted")]));
    broker.kill();

    let broker = BrokerProcess::start(dir.path(), &overrides);
    let mut client = broker.client();
    assert_eq!(groups.map(|group| client.committed_offset(group)), [Some(1), Some(2), Some(3), None]);
    assert_eq!(client.call(4, &ListGroupsRequest::default()).groups.len(), 3);
}

#[test]
fn the_offsets_topic_cannot_be_deleted() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.commit_offset("g", 1);
    assert_eq!(client.try_delete_topic("__consumer_offsets"), POLICY_VIOLATION);
    assert_eq!(client.committed_offset("g"), Some(1));
}

#[test]
fn a_partition_that_an_offset_fetch_names_many_times_is_answered_once() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.commit_offset("g", 7);

    let topic = OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0; 1000]);
    let request = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(vec![topic; 2]));
    let response = client.call(7, &request);
    let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    let offsets: Vec<_> = partitions.map(|partition| partition.committed_offset).collect();
    assert_eq!(offsets, [7]);
}
