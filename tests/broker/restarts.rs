//! What survives a clean stop, and what survives `kill -9`.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};

use crate::support::*;

const MODES: [&str; 2] = ["log.durability=fsync", "log.durability=page-cache"];

#[test]
fn a_clean_restart_changes_nothing_that_a_client_can_see() {
    let mut broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 3, &[("max.message.bytes", "200")]);
    client.append("t", &["a", "b"]);
    let before = client.cluster();
    broker.restart(|_| {});
    let mut client = broker.client();
    let after = client.cluster();
    assert_eq!((after.cluster_id, after.topics), (before.cluster_id, before.topics));
    assert_eq!(client.produce("t", 0, batch(&[&"x".repeat(200)], None)), Err(10));
    assert_eq!((client.append("t", &["c"]), client.fetch("t", 0).concat()), (2, "abc".into()));
}

#[test]
fn after_a_kill_a_retry_is_recognised_and_the_leader_epoch_is_higher() {
    for mode in MODES {
        let dir = tempfile::tempdir().unwrap();
        let broker = Process::start(dir.path(), &[mode]);
        let mut client = broker.client();
        client.create("t", 1, &[]);
        let producer = client.producer_id();
        let sent: Vec<_> = (0..6).map(|sequence| batch(&["a"], Some((producer, sequence)))).collect();
        sent.iter().for_each(|batch| assert!(client.produce("t", 0, batch.clone()).is_ok()));
        drop(broker);

        let broker = Process::start(dir.path(), &[mode]);
        let mut client = broker.client();
        let retried: Vec<_> = sent.into_iter().map(|batch| client.produce("t", 0, batch)).collect();
        assert_eq!(retried, [Err(45), Ok(1), Ok(2), Ok(3), Ok(4), Ok(5)]);
        assert_eq!((client.bounds("t"), client.topic("t").partitions[0].leader_epoch), ((0, 6), 1));
        assert!(client.producer_id() > producer);
    }
}

#[test]
fn after_a_kill_what_was_deleted_stays_deleted() {
    for mode in MODES {
        let dir = tempfile::tempdir().unwrap();
        let broker = Process::start(dir.path(), &[mode]);
        let mut client = broker.client();
        for topic in ["trimmed", "gone", "again"] {
            client.create(topic, 1, &[]);
            client.append(topic, &["a", "b", "c"]);
        }
        let partitions = vec![DeleteRecordsPartition::default().with_offset(2)];
        let topics = vec![DeleteRecordsTopic::default().with_name(text("trimmed")).with_partitions(partitions)];
        client.call(2, &DeleteRecordsRequest::default().with_topics(topics));
        client.delete("gone");
        client.delete("again");
        client.create("again", 1, &[]);
        client.append("again", &["new"]);
        drop(broker);

        let broker = Process::start(dir.path(), &[mode]);
        let mut client = broker.client();
        assert_eq!((client.bounds("trimmed"), client.topic("gone").error_code), ((2, 3), 3));
        assert_eq!(client.fetch("again", 0), ["new"]);
    }
}

#[test]
fn a_kill_after_a_checkpoint_loses_nothing_from_before_or_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["log.flush.offset.checkpoint.interval.ms=1"]);
    let mut client = broker.client();
    client.create("remembered", 1, &[]);
    client.append("remembered", &["before"]);
    let names_it = |bytes: &Vec<u8>| bytes.windows(10).any(|window| window == b"remembered");
    until("a checkpoint is taken", || std::fs::read(dir.path().join("data/checkpoint")).ok().filter(names_it));
    client.append("remembered", &["after"]);
    drop(broker);
    assert_eq!(Process::start(dir.path(), &[]).client().fetch("remembered", 0), ["before", "after"]);
}
