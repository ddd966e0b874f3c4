//! Consumer groups and their offsets, with librdkafka and across restarts.

use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::*;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use crate::real_client::{client_config, next};
use crate::support::*;

const PROTOCOLS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "range"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("group.protocol", "consumer"),
];
const QUICK_HEARTBEATS: [(&str, &str); 2] =
    [("group.consumer.min.heartbeat.interval.ms", "50"), ("group.consumer.heartbeat.interval.ms", "50")];

fn member(broker: &Embedded, protocol: (&str, &str)) -> BaseConsumer {
    let mut config = client_config(broker, &[protocol, ("group.id", protocol.1), ("auto.offset.reset", "earliest")]);
    if protocol.1 != "consumer" {
        config.set("heartbeat.interval.ms", "50");
    }
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    consumer.subscribe(&["t"]).unwrap();
    consumer
}

/// A commit from outside the group.
pub fn commit(client: &mut Client, group: &str, offset: i64) {
    let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)];
    let topics = vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
    let response = client.call(8, &OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics));
    assert_eq!(response.topics[0].partitions[0].error_code, 0);
}

pub fn committed(client: &mut Client, group: &str) -> Option<i64> {
    let response = client.call(7, &OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None));
    response.topics.first().map(|topic| topic.partitions[0].committed_offset)
}

#[test]
fn a_consumer_resumes_after_its_commit_under_each_protocol() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    client.append("t", &["a", "b"]);
    for protocol in PROTOCOLS {
        for expected in [0, 1] {
            let consumer = member(&broker, protocol);
            let record = until("a record comes", || consumer.poll(PATIENCE)).unwrap();
            assert_eq!(record.offset(), expected);
            consumer.commit_message(&record, CommitMode::Sync).unwrap();
        }
    }
}

#[test]
fn two_consumers_share_a_topic_and_the_one_that_stays_takes_all_under_each_protocol() {
    let broker = Embedded::start(&QUICK_HEARTBEATS);
    broker.client().create("t", 4, &[]);
    let share = |consumer: &BaseConsumer| {
        assert!(consumer.poll(Duration::from_millis(5)).is_none());
        consumer.assignment().unwrap().count()
    };
    for protocol in PROTOCOLS {
        let (stays, leaves) = (member(&broker, protocol), member(&broker, protocol));
        until("each has two partitions", || ([&stays, &leaves].map(share) == [2, 2]).then_some(()));
        drop(leaves);
        until("one has all", || (share(&stays) == 4).then_some(()));
    }
}

#[test]
fn a_consumer_is_given_a_topic_that_appears_later() {
    let broker = Embedded::start(&QUICK_HEARTBEATS);
    let (consumer, mut client) = (member(&broker, PROTOCOLS[2]), broker.client());
    until("it has joined", || client.call(4, &ListGroupsRequest::default()).groups.pop());
    client.create("t", 1, &[]);
    client.append("t", &["a"]);
    until("it is assigned", || consumer.poll(Duration::from_millis(5)).filter(Result::is_ok).map(drop));
    client.append("t", &["b"]);
    assert_eq!(next(&consumer).payload(), Some(&b"b"[..]));
}

#[test]
fn after_a_kill_commits_are_there_and_a_deleted_group_is_not() {
    let (dir, settings) =
        (tempfile::tempdir().unwrap(), ["offsets.topic.num.partitions=3", "offsets.topic.compression.codec=4"]);
    let broker = Process::start(dir.path(), &settings);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    let groups = ["a", "b", "c", "deleted"];
    (1..).zip(groups).for_each(|(offset, group)| commit(&mut client, group, offset));
    client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("deleted")]));
    drop(broker);

    let broker = Process::start(dir.path(), &settings);
    let mut client = broker.client();
    assert_eq!(groups.map(|group| committed(&mut client, group)), [Some(1), Some(2), Some(3), None]);
    assert_eq!(client.call(4, &ListGroupsRequest::default()).groups.len(), 3);
}

#[test]
fn the_offsets_topic_cannot_be_deleted() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    commit(&mut client, "g", 1);
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("__consumer_offsets")]);
    assert_eq!((client.call(5, &request).responses[0].error_code, committed(&mut client, "g")), (44, Some(1)));
}

#[test]
fn a_partition_that_is_asked_for_many_times_is_answered_once() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    commit(&mut client, "g", 7);
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(text("t"));
    let topics = vec![topic.with_partition_indexes(vec![0; 1000]); 2];
    let response = client.call(7, &OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(topics)));
    let offsets: Vec<_> = response.topics.iter().flat_map(|it| &it.partitions).map(|it| it.committed_offset).collect();
    assert_eq!(offsets, [7]);
}
