//! Tests of the limits on the number and the memory of groups.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{DeleteGroupsRequest, OffsetCommitRequest};
use tempfile::TempDir;

use crate::support::*;

/// Commits an offset with this metadata for partition 0 of the topic `t`, and returns the error code.
fn try_commit(client: &mut Client, group: &str, metadata: &str) -> i16 {
    let partitions = vec![OffsetCommitRequestPartition::default().with_committed_metadata(Some(text(metadata)))];
    let topics = vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
    let response = client.call(8, &OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics));
    response.topics[0].partitions[0].error_code
}

/// Creates groups until one is refused, and returns how many were created.
fn create_groups_until_refused(client: &mut Client, prefix: &str, metadata: &str) -> usize {
    let mut count = 0;
    loop {
        match try_commit(client, &format!("{prefix}-{count}"), metadata) {
            NONE => count += 1,
            POLICY_VIOLATION => return count,
            other => panic!("the commit failed with error {other}"),
        }
    }
}

#[test]
fn one_connection_leaves_groups_for_the_others_and_deleting_one_makes_room() {
    let broker = EmbeddedBroker::start(&[("max.groups", "100"), HTTP_LISTENER]);
    let mut greedy = broker.client();
    greedy.create_topic("t", 1, &[]);
    assert_eq!(create_groups_until_refused(&mut greedy, "greedy", ""), 90);
    assert_eq!(broker.http().metric(r#"kbroker_cap_used{setting="max.groups"}"#), Some(90.0));
    assert_eq!(broker.http().metric(r#"kbroker_cap_refusals_total{setting="max.groups"}"#), Some(1.0));

    // The groups that exist keep working.
    greedy.commit_offset("greedy-0", 1);
    greedy.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("greedy-0")]));
    assert_eq!(create_groups_until_refused(&mut greedy, "again", ""), 1);

    // New connections from the same host get some more, and still leave room for other hosts.
    assert_eq!(create_groups_until_refused(&mut broker.client(), "second", ""), 7);
    assert_eq!(create_groups_until_refused(&mut broker.client(), "third", ""), 0);
}

#[test]
fn one_connection_leaves_memory_for_the_others_and_the_refusal_is_logged() {
    let dir = TempDir::new().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["max.groups.bytes=200000"]);
    let mut greedy = broker.client();
    greedy.create_topic("t", 1, &[]);
    let metadata = "m".repeat(4000);
    let count = create_groups_until_refused(&mut greedy, "greedy", &metadata);
    assert!((30..=45).contains(&count), "{count}");
    broker.read_log_until("of max.groups.bytes=200000 are in use");
    assert_eq!(try_commit(&mut broker.client(), "other", &metadata), NONE);

    greedy.delete_topic("t");
    greedy.create_topic("t", 1, &[]);
    assert!(create_groups_until_refused(&mut greedy, "greedy", &metadata) >= count);
}
