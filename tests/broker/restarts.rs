//! Tests of what survives a clean stop, and what survives `kill -9`.

use std::fs;

use crate::support::*;

const DURABILITY_MODES: [&str; 2] = ["log.durability=fsync", "log.durability=page-cache"];

#[test]
fn a_clean_restart_changes_nothing_that_a_client_can_see() {
    let mut broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 3, &[("max.message.bytes", "200")]);
    client.append("t", &["a", "b"]);
    let before = client.metadata();

    broker.restart();
    let mut client = broker.client();
    let after = client.metadata();
    assert_eq!(after.cluster_id, before.cluster_id);
    assert_eq!(after.topics, before.topics);
    assert_eq!(client.try_append("t", &[&"x".repeat(200)]), Err(MESSAGE_TOO_LARGE));
    assert_eq!(client.append("t", &["c"]), 2);
    assert_eq!(client.fetch("t", 0), ["a", "b", "c"]);
}

#[test]
fn after_a_kill_a_retry_is_deduplicated_and_the_leader_epoch_is_higher() {
    for mode in DURABILITY_MODES {
        let dir = tempfile::tempdir().unwrap();
        let broker = BrokerProcess::start(dir.path(), &[mode]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);
        let producer_id = client.init_producer_id();
        let batches: Vec<_> = (0..6).map(|sequence| batch(&["a"], Some((producer_id, sequence)))).collect();
        for batch in &batches {
            client.produce("t", 0, batch.clone()).unwrap();
        }
        broker.kill();

        // The broker remembers a producer's last five batches, so only the retry of the first one fails.
        let broker = BrokerProcess::start(dir.path(), &[mode]);
        let mut client = broker.client();
        let retries: Vec<_> = batches.into_iter().map(|batch| client.produce("t", 0, batch)).collect();
        assert_eq!(retries, [Err(OUT_OF_ORDER_SEQUENCE_NUMBER), Ok(1), Ok(2), Ok(3), Ok(4), Ok(5)]);
        assert_eq!(client.start_and_end_offsets("t"), (0, 6));
        assert_eq!(client.topic_metadata("t").partitions[0].leader_epoch, 1);
        assert!(client.init_producer_id() > producer_id);
    }
}

#[test]
fn after_a_kill_what_was_deleted_stays_deleted() {
    for mode in DURABILITY_MODES {
        let dir = tempfile::tempdir().unwrap();
        let broker = BrokerProcess::start(dir.path(), &[mode]);
        let mut client = broker.client();
        for topic in ["trimmed", "gone", "recreated"] {
            client.create_topic(topic, 1, &[]);
            client.append(topic, &["a", "b", "c"]);
        }
        client.delete_records("trimmed", 2);
        client.delete_topic("gone");
        client.delete_topic("recreated");
        client.create_topic("recreated", 1, &[]);
        client.append("recreated", &["new"]);
        broker.kill();

        let broker = BrokerProcess::start(dir.path(), &[mode]);
        let mut client = broker.client();
        assert_eq!(client.start_and_end_offsets("trimmed"), (2, 3));
        assert_eq!(client.topic_metadata("gone").error_code, UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(client.fetch("recreated", 0), ["new"]);
    }
}

#[test]
fn a_kill_after_a_checkpoint_loses_nothing_from_before_or_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["log.flush.offset.checkpoint.interval.ms=1"]);
    let mut client = broker.client();
    client.create_topic("remembered", 1, &[]);
    client.append("remembered", &["before"]);
    wait_until("a checkpoint names the topic", || {
        fs::read(dir.path().join("data/checkpoint")).is_ok_and(|checkpoint| contains_text(&checkpoint, "remembered"))
    });
    client.append("remembered", &["after"]);
    broker.kill();

    let broker = BrokerProcess::start(dir.path(), &[]);
    assert_eq!(broker.client().fetch("remembered", 0), ["before", "after"]);
}
