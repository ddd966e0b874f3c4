//! What a restore brings back.

use std::fs;

use rustix::process::Signal;

use super::machine::{DirectoryStore, Machine};
use crate::old_formats;
use crate::support::*;

#[test]
fn every_kind_of_state_comes_back() {
    let store = DirectoryStore::new();
    let lost = store.machine(&old_formats::OVERRIDES);
    copy_tree(&old_formats::fixture_path(1), &lost.dir.path().join("data"));
    let broker = lost.start();
    let cluster_id = broker.client().metadata().cluster_id;
    let topic_id = broker.client().topic_metadata("t").topic_id;
    lost.back_up();
    broker.kill();

    let new = store.machine(&old_formats::OVERRIDES);
    let broker = new.restore_and_start();
    old_formats::assert_has_everything(broker.addresses[0]);
    assert_eq!(broker.client().metadata().cluster_id, cluster_id);
    assert_eq!(broker.client().topic_metadata("t").topic_id, topic_id);
    assert_contains(&fs::read_to_string(new.path("meta.toml")).unwrap(), "format_version = 2");
}

#[test]
fn a_deleted_topic_is_there_in_a_restore_from_before() {
    let store = DirectoryStore::new();
    let production = store.machine(&[]);
    let broker = production.start();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a", "b"]);
    client.commit_offset("g", 1);
    let report = production.run(&["backup", "now"]);
    let before_deletion = report.trim_end().rsplit_once("--at ").unwrap().1;
    let point_time = production.back_up();
    client.delete_topic("t");
    production.back_up();

    let earlier = store.machine(&["remote.storage.read.only=true"]);
    assert_contains(&earlier.run(&["restore", "--at", before_deletion]), &format!("as of {point_time}"));
    let broker = earlier.start();
    assert_eq!(broker.client().consume("t"), ["a", "b"]);
    assert_eq!(broker.client().committed_offset("g"), Some(1));

    let newest = store.machine(&["remote.storage.read.only=true"]);
    assert_eq!(newest.restore_and_start().client().topic_metadata("t").error_code, UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn a_restored_broker_carries_the_backup_on_and_the_replaced_records_stay_restorable() {
    let store = DirectoryStore::new();
    let first = store.machine(&[]);
    let broker = first.start();
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["a"]);
    let before_mistake = first.back_up();
    broker.client().append("t", &["mistake"]);
    let after_mistake = first.back_up();
    broker.kill();

    let second = store.machine(&[]);
    second.run(&["restore", "--at", &before_mistake]);
    let broker = second.start();
    broker.client().append("t", &["b"]);
    second.back_up();
    broker.kill();

    assert_eq!(store.machine(&[]).restore_and_start().client().consume("t"), ["a", "b"]);
    let third = store.machine(&[]);
    third.run(&["restore", "--at", &after_mistake]);
    assert_eq!(third.start().client().consume("t"), ["a", "mistake"]);
}

#[test]
fn partitions_keep_their_offsets_when_their_records_are_deleted() {
    let store = DirectoryStore::new();
    let lost = store.machine(&["log.retention.check.interval.ms=20"]);
    let broker = lost.start();
    let mut client = broker.client();
    for topic in ["expired", "trimmed", "unused"] {
        client.create_topic(topic, 1, &[]);
    }
    client.append("expired", &["a", "b", "c"]);
    client.append("trimmed", &["a", "b", "c"]);
    lost.back_up();

    client.set_config(ConfigResource::topic("expired"), "retention.ms", "1");
    wait_until("the records have expired", || client.start_and_end_offsets("expired") == (3, 3));
    assert_eq!(client.delete_records("trimmed", 2), NONE);
    lost.back_up();
    broker.kill();

    let new = store.machine(&[]);
    let broker = new.restore_and_start();
    let mut client = broker.client();
    assert_eq!(client.start_and_end_offsets("expired"), (3, 3));
    assert_eq!(client.start_and_end_offsets("trimmed"), (2, 3));
    assert_eq!(client.append("expired", &["d"]), 3);
    assert_eq!(client.append("unused", &["a"]), 0);
}

#[test]
fn a_compacted_topic_comes_back_with_its_gaps_even_if_it_is_compacted_no_more() {
    for later_policy in ["compact", "delete"] {
        let store = DirectoryStore::new();
        let lost = store.machine(&["log.cleaner.backoff.ms=5"]);
        let broker = lost.start();
        let mut client = broker.client();
        client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);
        for value in ["a=1", "b=1", "c=1", "b=2", "a=2"] {
            client.append("t", &[value]);
        }
        wait_until("the topic is compacted", || client.consume("t") == ["c=1", "b=2", "a=2"]);
        client.set_config(ConfigResource::topic("t"), "cleanup.policy", later_policy);
        lost.run(&["backup", "now", "--full"]);
        broker.kill();

        let new = store.machine(&[]);
        let broker = new.restore_and_start();
        assert_eq!(broker.client().consume("t"), ["c=1", "b=2", "a=2"]);
        assert_eq!(broker.client().append("t", &["d=1"]), 5);

        // The recovery after a crash must not take the gaps for damage either.
        broker.kill();
        let broker = new.start();
        assert_not_contains(&broker.start_log, "ERROR");
        assert_eq!(broker.client().consume("t"), ["c=1", "b=2", "a=2", "d=1"]);
    }
}

#[test]
fn a_restored_mirror_follows_its_source_again_with_a_transaction_that_was_open() {
    let source = EmbeddedBroker::start(&[]);
    let mut client = source.client();
    client.create_topic("t", 1, &[]);
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 600_000);
    producer.produce(&mut client, 0, "open").unwrap();

    let store = DirectoryStore::new();
    let mirror_setting = format!("mirror.bootstrap.servers={}", source.address());
    let lost = store.machine(&[&mirror_setting]);
    let broker = lost.start();
    wait_until("the mirror has the record", || broker.client().high_watermark("t") == 1);
    lost.back_up();
    broker.kill();
    assert_eq!(producer.commit(&mut client), NONE);

    // It is the data that makes the restore leave the transaction open, and not the settings.
    let mut new = store.machine(&[]);
    assert_contains(&new.run(&["restore"]), "the data is a mirror's");
    new.set(&mirror_setting);
    let broker = new.start();
    wait_until("the mirror has the marker", || broker.client().high_watermark("t") == 2);
    assert_eq!(broker.client().read_committed(0), ["open"]);
}

#[test]
fn a_restore_of_a_tiered_topic_downloads_only_the_local_part() {
    let store = DirectoryStore::new();
    let lost = store.machine(&["log.retention.check.interval.ms=20", "remote.log.manager.task.interval.ms=20"]);
    let broker = lost.start();
    let mut client = broker.client();
    let tiering = [("remote.storage.enable", "true"), ("segment.bytes", "1048576"), ("local.retention.ms", "1")];
    client.create_topic("t", 1, &tiering);
    let values: Vec<_> = (0..4).map(|index| format!("{index}{}", "x".repeat(600_000))).collect();
    for value in &values {
        client.append("t", &[value]);
    }
    wait_until("the first segment has left the disk", || !lost.path("t-0").join(FIRST_SEGMENT).exists());
    lost.back_up();
    broker.kill();

    let new = store.machine(&[]);
    assert_contains(&new.run(&["restore"]), "the tiered segments stay in the store");
    assert!(!new.path("t-0").join(FIRST_SEGMENT).exists());
    let broker = new.start();
    assert!(broker.client().consume("t") == values);
    assert_eq!(broker.client().append("t", &["next"]), 4);
    new.back_up();
    assert_contains(&new.run(&["backup", "verify"]), "all sound");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_backup_in_s3_is_verified_and_restored() {
    let server = S3Server::start();
    let settings = server.settings("backup");
    let settings: Vec<_> = settings.iter().map(String::as_str).collect();

    let lost = Machine::new(&settings);
    let broker = lost.start();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    // These fill more than one object.
    let values: Vec<_> = (0..20).map(|index| format!("{index}{}", "x".repeat(900_000))).collect();
    for value in &values {
        client.append("t", &[value]);
    }
    assert!(broker.stop_with(Signal::TERM).success());

    let new = Machine::new(&settings);
    assert_contains(&new.expect_refused(), "kbroker restore");
    assert_contains(&new.run(&["backup", "verify"]), "all sound");
    assert!(new.restore_and_start().client().consume("t") == values);
}
