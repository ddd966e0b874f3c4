//! Tests of one kbroker as the mirror of another.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::InitProducerIdRequest;

use crate::support::*;

const BOOTSTRAP_SERVERS: &str = "mirror.bootstrap.servers";

/// Starts a source that keeps its port through restarts, and creates the topic `t` with these configs.
fn start_source(topic_configs: &[(&str, &str)]) -> EmbeddedBroker {
    let mut source = EmbeddedBroker::start(&[("cluster.id", "source")]);
    source.set_for_restart("listeners", format!("PLAINTEXT://{}", source.address()));
    source.client().create_topic("t", 1, topic_configs);
    source
}

fn start_mirror(source: &EmbeddedBroker, settings: &[(&str, &str)]) -> EmbeddedBroker {
    let address = source.address().to_string();
    let common = [HTTP_LISTENER, (BOOTSTRAP_SERVERS, &address), ("mirror.refresh.interval.ms", "20")];
    EmbeddedBroker::start(&[&common, settings].concat())
}

/// Waits until partition 0 of `t` has the same topic id and offsets on both brokers, and then compares its records.
#[track_caller]
fn assert_catches_up(source: &EmbeddedBroker, mirror: &EmbeddedBroker) {
    let topic_id = |broker: &EmbeddedBroker| broker.client().topic_metadata("t").topic_id;
    wait_until("the mirror has caught up", || {
        topic_id(source) == topic_id(mirror)
            && source.client().start_and_end_offsets("t") == mirror.client().start_and_end_offsets("t")
    });
    assert_eq!(source.client().consume("t"), mirror.client().consume("t"));
}

/// Waits until the console shows the mirror as stopped, and returns the reason.
fn wait_for_stop_reason(mirror: &EmbeddedBroker) -> String {
    wait_for("the mirror has stopped", || {
        let status = &mirror.http().json("/api/overview")["mirror"];
        if status["state"] == "stopped" { Some(status["why"].to_string()) } else { None }
    })
}

/// Returns the value that the console shows for a config of the topic `t`.
fn topic_config(broker: &EmbeddedBroker, name: &str) -> serde_json::Value {
    broker.http().json(&format!("/api/settings?topic=t&search={name}"))["rows"][0]["value"].take()
}

/// Returns the name and the partition count of each topic.
fn partition_counts(client: &mut Client) -> Vec<(String, usize)> {
    let topics = client.metadata().topics.into_iter();
    topics.map(|topic| (topic.name.unwrap().to_string(), topic.partitions.len())).collect()
}

/// Replaces the directory `to` with a copy of `from`.
fn copy_over(from: &Path, to: &Path) {
    fs::remove_dir_all(to).unwrap();
    assert!(Command::new("cp").arg("-a").arg(from).arg(to).status().unwrap().success());
}

#[test]
fn a_mirror_follows_records_topics_configs_start_offsets_and_commits_through_restarts() {
    let mut source = start_source(&[("retention.ms", "-1")]);
    let mut mirror = start_mirror(&source, &[("mirror.topics", "t,u"), ("log.cleanup.policy", "compact")]);
    let mut client = source.client();
    client.create_topic("u", 1, &[]);
    client.create_topic("other", 1, &[]);
    client.append("t", &["a", "b", "c"]);
    client.commit_offset("g", 2);

    // The mirror's segment is the same byte for byte.
    assert_catches_up(&source, &mirror);
    let segment = format!("t-0/{FIRST_SEGMENT}");
    assert_eq!(fs::read(source.path(&segment)).unwrap(), fs::read(mirror.path(&segment)).unwrap());

    drop(client);
    source.restart();
    mirror.restart();
    let mut client = source.client();
    client.append("t", &["d"]);
    client.delete_records("t", 1);
    client.set_config(ConfigResource::topic("t"), "retention.bytes", "12345678");
    client.delete_topic("u");
    client.try_create_partitions("t", 3);

    assert_catches_up(&source, &mirror);
    wait_until("the topics, the commit and the config are copied", || {
        let mut mirror_client = mirror.client();
        partition_counts(&mut mirror_client) == [("__consumer_offsets".into(), 1), ("t".into(), 3)]
            && mirror_client.committed_offset("g") == Some(2)
            && topic_config(&mirror, "retention.bytes") == "12345678"
    });

    // The source's default policy applies to the copy, not the mirror's own default.
    assert_eq!(topic_config(&mirror, "cleanup.policy"), "delete");
    // The lag is not known until the refresh that deleted `u` has listed the source's ends.
    wait_until("the lag is 0", || mirror.http().metric("kbroker_mirror_lag") == Some(0.0));
}

#[test]
fn a_mirror_refuses_writes_and_says_why() {
    let source = start_source(&[]);
    let mirror = start_mirror(&source, &[]);
    source.client().append("t", &["a"]);
    assert_catches_up(&source, &mirror);

    let mut client = mirror.client();
    let response = client.call(12, &Client::append_request("t", &["x"]));
    let partition = &response.responses[0].partition_responses[0];
    assert_eq!(partition.error_code, POLICY_VIOLATION);
    assert_contains(partition.error_message.as_ref().unwrap(), "read-only mirror");

    assert_eq!(client.try_create_topic("new", 1, &[]), POLICY_VIOLATION);
    assert_eq!(client.delete_records("t", 1), POLICY_VIOLATION);
    assert_eq!(client.try_delete_topic("t"), POLICY_VIOLATION);
    assert_eq!(client.try_create_partitions("t", 2), POLICY_VIOLATION);
    let init_transactions = InitProducerIdRequest::default().with_transactional_id(Some(text("tx")));
    assert_eq!(client.call(4, &init_transactions).error_code, POLICY_VIOLATION);
    assert_eq!(mirror.http().json("/health")["writable"], false);
}

#[test]
fn a_takeover_aborts_open_transactions_raises_epochs_and_keeps_producer_ids_apart() {
    let source = start_source(&[]);
    let mut mirror = start_mirror(&source, &[]);
    let mut source_client = source.client();
    source_client.append("t", &["plain"]);
    let mut producer = TransactionalProducer::init(&mut source_client, TxnVersion::V2, 600_000);
    producer.produce(&mut source_client, 0, "open").unwrap();

    // No record is at offset 50 yet, so the mirror lowers the commit to its log end offset.
    source_client.commit_offset("g", 50);
    assert_catches_up(&source, &mirror);
    wait_until("the commit is copied", || mirror.client().committed_offset("g") == Some(2));

    // A restart as a mirror writes no marker.
    mirror.restart();
    assert_eq!(mirror.client().start_and_end_offsets("t"), (0, 2));

    // A restart without a source is a takeover, and writes an abort marker at offset 2.
    mirror.set_for_restart(BOOTSTRAP_SERVERS, "");
    mirror.restart();
    let mut mirror_client = mirror.client();
    assert_eq!(mirror_client.append("t", &["new"]), 3);
    assert_eq!(mirror_client.read_committed(0), ["plain", "new"]);
    assert!(mirror_client.topic_metadata("t").partitions[0].leader_epoch >= 1000);
    assert!(mirror_client.init_producer_id() > source_client.init_producer_id() + (1 << 30));
}

#[test]
fn a_mirror_skips_compaction_gaps_and_records_that_were_deleted_before_it_copied_them() {
    let source = start_source(&[
        ("cleanup.policy", "compact,delete"),
        ("internal.segment.bytes", "200"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let mut client = source.client();
    client.set_config(ConfigResource::CLUSTER, "log.cleaner.backoff.ms", "10");
    client.append("t", &["first=0"]);
    for number in 1..20 {
        client.append("t", &[&format!("k={number}")]);
    }
    wait_until("the source is compacted", || client.consume("t").len() <= 4);

    let mut mirror = start_mirror(&source, &[]);
    wait_until("the log is copied", || mirror.client().start_and_end_offsets("t") == (0, 20));
    let values = mirror.client().consume("t");
    assert!(values.len() <= 4, "{values:?}");
    assert_eq!(values[0], "first=0");
    assert_eq!(values.last().unwrap(), "k=19");

    // While the mirror is down, the source's start offset moves past one batch and into the next.
    mirror.restart_with(|_| {
        client.append("t", &["a=lost", "b=lost"]);
        client.append("t", &["c=hidden", "d=kept"]);
        client.delete_records("t", 23);
    });
    assert_catches_up(&source, &mirror);
    assert_eq!(mirror.http().metric("kbroker_mirror_missed_offsets_total"), Some(2.0));
}

#[test]
fn records_that_the_source_has_lost_are_truncated_and_quarantined() {
    let mut source = start_source(&[]);
    let mut mirror = start_mirror(&source, &[]);
    let backup = tempfile::tempdir().unwrap();
    source.client().append("t", &["a"]);
    source.restart_with(|dir| copy_over(dir, backup.path()));

    for reuses_offsets in [false, true] {
        for _ in 0..2 {
            source.client().append("t", &["taken back"]);
        }
        assert_catches_up(&source, &mirror);
        let high_watermark = mirror.client().high_watermark("t");
        mirror.client().commit_offset("local", high_watermark);

        // While the mirror is down, the source goes back to its backup.
        mirror.restart_with(|_| {
            source.restart_with(|dir| {
                copy_over(backup.path(), dir);
                if reuses_offsets {
                    // This file makes the stop look like a power cut, so the leader epoch rises. Only the epoch tells
                    // the new records from the old ones at the same offsets.
                    fs::write(dir.join("running"), "").unwrap();
                }
            });
            if reuses_offsets {
                for _ in 0..3 {
                    source.client().append("t", &["other"]);
                }
            }
        });
        assert_catches_up(&source, &mirror);
        wait_until("the commit is lowered", || mirror.client().committed_offset("local") == Some(1));
    }

    // Each round has left one file with the truncated records.
    mirror.restart();
    assert_catches_up(&source, &mirror);
    let paths = fs::read_dir(mirror.path("t-0")).unwrap().map(|entry| entry.unwrap().path());
    let quarantined = paths.filter(|path| path.extension().unwrap() == "damaged");
    let with_lost_records = quarantined.filter(|path| contains_text(&fs::read(path).unwrap(), "taken back"));
    assert_eq!(with_lost_records.count(), 2);
}

#[test]
fn a_recreated_topic_is_copied_from_its_start() {
    let source = start_source(&[]);
    let mirror = start_mirror(&source, &[]);
    let mut client = source.client();
    client.append("t", &["old", "old"]);
    assert_catches_up(&source, &mirror);

    client.delete_topic("t");
    client.create_topic("t", 1, &[]);
    client.append("t", &["new"]);
    assert_catches_up(&source, &mirror);
}

#[test]
fn a_source_that_comes_back_empty_or_as_another_cluster_never_wipes_the_mirror() {
    let mut source = start_source(&[]);
    let mirror = start_mirror(&source, &[]);
    let backup = tempfile::tempdir().unwrap();
    let empty = tempfile::tempdir().unwrap();
    source.client().append("t", &["a"]);
    assert_catches_up(&source, &mirror);
    source.restart_with(|dir| copy_over(dir, backup.path()));

    for (cluster_id, reason) in [("source", "without any of the copied topics"), ("other", "is the cluster")] {
        source.set_for_restart("cluster.id", cluster_id);
        source.restart_with(|dir| copy_over(empty.path(), dir));
        source.client().create_topic("t", 1, &[]);
        wait_until(reason, || wait_for_stop_reason(&mirror).contains(reason));
        assert_eq!(mirror.http().request("/health").status, 503);
        assert_eq!(mirror.client().consume("t"), ["a"]);
    }

    // The mirror resumes when the real source is back.
    source.set_for_restart("cluster.id", "source");
    source.restart_with(|dir| copy_over(backup.path(), dir));
    source.client().append("t", &["b"]);
    assert_catches_up(&source, &mirror);
}

#[test]
fn a_broker_with_topics_of_its_own_does_not_become_a_mirror() {
    let source = start_source(&[]);
    let mut broker = EmbeddedBroker::start(&[HTTP_LISTENER]);
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["mine"]);

    broker.set_for_restart(BOOTSTRAP_SERVERS, source.address());
    broker.restart();
    assert_contains(&wait_for_stop_reason(&broker), "which is not the source's");
    assert_eq!(broker.client().consume("t"), ["mine"]);
}
