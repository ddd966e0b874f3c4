//! Tests of compaction as clients see it, and of the compaction of the broker's own logs.

use std::fs;
use std::path::Path;

use crate::support::*;

/// An internal log counts as compacted when its files are smaller than this.
const SMALL_LOG_BYTES: u64 = 1200 << 10;

/// Returns the total size of the files in `dir`. Files that compaction removes meanwhile are skipped.
fn dir_size(dir: &Path) -> u64 {
    let entries = dir.read_dir().unwrap().filter_map(Result::ok);
    entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[test]
fn an_idle_topic_that_is_altered_to_compact_is_compacted_and_stays_so_after_a_restart() {
    let mut broker = EmbeddedBroker::start(&[("log.cleaner.backoff.ms", "5")]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a=1", "b=1"]);
    client.append("t", &["keyless"]);
    client.append("t", &["a=2"]);

    let changes = [("cleanup.policy", Some("compact")), ("max.compaction.lag.ms", Some("1"))];
    assert_eq!(client.try_alter_configs(ConfigResource::topic("t"), &changes), NONE);
    wait_until("the topic is compacted", || client.fetch("t", 0) == ["b=1", "a=2"]);

    broker.restart();
    let mut client = broker.client();
    client.append("t", &["b=2"]);
    wait_until("the topic is compacted again", || client.fetch("t", 0) == ["a=2", "b=2"]);
    assert_eq!(client.start_and_end_offsets("t"), (0, 5));
}

#[test]
fn the_metadata_log_is_compacted_whatever_the_cleaner_settings_are() {
    let mut broker =
        EmbeddedBroker::start(&[("log.cleaner.enable", "false"), ("log.cleaner.min.compaction.lag.ms", "86400000")]);
    let mut client = broker.client();
    client.create_topic("kept", 1, &[]);

    // The number 1000, padded to 30,000 digits, makes each metadata record large.
    let padded_1000 = format!("{:030000}", 1000);
    for round in 0..30 {
        let name = format!("gone-{round}");
        client.create_topic(&name, 1, &[("retention.ms", &padded_1000)]);
        client.delete_topic(&name);
        client.set_config(ConfigResource::topic("kept"), "max.message.bytes", &padded_1000);
    }
    wait_until("the metadata log has shrunk", || dir_size(&broker.path("metadata")) < SMALL_LOG_BYTES);

    // The compacted log still has the remaining topic and its config.
    broker.restart();
    let mut client = broker.client();
    assert_eq!(client.metadata().topics.len(), 1);
    assert_eq!(client.try_append("kept", &[&padded_1000]), Err(MESSAGE_TOO_LARGE));
}

#[test]
fn a_stop_does_not_wait_for_a_slow_compaction() {
    let mut broker =
        EmbeddedBroker::start(&[("log.cleaner.backoff.ms", "5"), ("log.cleaner.io.max.bytes.per.second", "1")]);
    let mut client = broker.client();
    let large_value = format!("a={:050000}", 0);
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);

    // The broker takes a checkpoint before it compacts.
    let read_checkpoint = || fs::read(broker.path("checkpoint")).unwrap();
    let first_checkpoint = read_checkpoint();
    client.append("t", &[&large_value, &large_value]);
    wait_until("compaction begins", || read_checkpoint() != first_checkpoint);

    // Both records are still there, so the compaction was abandoned.
    broker.restart();
    assert_eq!(broker.client().fetch("t", 0).len(), 2);
}

#[test]
fn the_offsets_topic_stays_small_however_many_commits_are_made() {
    let mut broker = EmbeddedBroker::start(&[("log.durability", "page-cache")]);
    let mut client = broker.client();
    let long_group_id = "g".repeat(10_000);
    client.create_topic("t", 1, &[]);
    for offset in 0..1000 {
        client.commit_offset(&long_group_id, offset);
    }
    wait_until("the topic has shrunk", || dir_size(&broker.path("__consumer_offsets-0")) < SMALL_LOG_BYTES);

    broker.restart();
    assert_eq!(broker.client().committed_offset(&long_group_id), Some(999));
}
