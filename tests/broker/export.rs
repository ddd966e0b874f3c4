//! Tests of what `kbroker export` refuses and what it writes. In `tests/interop`, Apache Kafka serves the result.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use bytes::Bytes;
use kafka_protocol::records::{Record, RecordBatchDecoder};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::acls::AUTHORIZER;
use crate::support::*;

const SEGMENT: &str = "data/t-0/00000000000000000000.log";
const EXPORTED_SEGMENT: &str = "out/data/t-0/00000000000000000000.log";

/// Starts a broker whose topic `t` has two partitions, with three records in the first. Then runs `set_up`.
fn running_broker(set_up: impl FnOnce(&mut Client)) -> (TempDir, BrokerProcess) {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let mut client = broker.client();
    client.create_topic("t", 2, &[("durability", "fsync")]);
    client.append("t", &["a", "b", "c"]);
    set_up(&mut client);
    (dir, broker)
}

/// Returns the directory of a `running_broker` that was then stopped cleanly.
fn stopped_broker(set_up: impl FnOnce(&mut Client)) -> TempDir {
    let (dir, broker) = running_broker(set_up);
    assert!(broker.stop_with(Signal::TERM).success());
    dir
}

/// Writes the value `held` at offset 3, in a transaction that stays open.
fn open_transaction(client: &mut Client) {
    let mut producer = TransactionalProducer::init(client, TxnVersion::V2, 600_000);
    assert_eq!(producer.produce(client, 0, "held"), Ok(3));
}

fn export_command(dir: &TempDir, target: &str) -> Command {
    let mut command = kbroker_command(dir.path(), &[]);
    command.args(["export", "--to", target]);
    command
}

/// Runs a command that must succeed, and returns its standard output.
fn run_successfully(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[derive(PartialEq)]
struct FileSnapshot {
    modified: SystemTime,
    /// The content is empty for a directory.
    content: Vec<u8>,
}

/// Returns the state of `path` and of every file and directory under it.
fn snapshot_tree(path: &Path) -> BTreeMap<PathBuf, FileSnapshot> {
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    let content = fs::read(path).unwrap_or_default();
    let mut tree = BTreeMap::from([(path.to_owned(), FileSnapshot { modified, content })]);
    if let Ok(entries) = fs::read_dir(path) {
        for entry in entries {
            tree.extend(snapshot_tree(&entry.unwrap().path()));
        }
    }
    tree
}

fn read_text(dir: &TempDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap()
}

/// Returns the records in all exported segments of partition 0 of `t`.
fn exported_records(dir: &TempDir) -> Vec<Record> {
    let mut bytes = Vec::new();
    for (path, file) in snapshot_tree(&dir.path().join("out/data/t-0")) {
        if path.extension().is_some_and(|extension| extension == "log") {
            bytes.extend(file.content);
        }
    }
    let batches = RecordBatchDecoder::decode_all(&mut Bytes::from(bytes)).unwrap();
    batches.into_iter().flat_map(|batch| batch.records).collect()
}

#[test]
fn the_source_is_untouched_and_its_segments_are_copied() {
    let dir = stopped_broker(|client| assert_eq!(client.delete_records("t", 2), NONE));
    let source_before = snapshot_tree(&dir.path().join("data"));

    let report = run_successfully(&mut export_command(&dir, "out"));
    assert_contains(&report, "not carried over: durability of the topic t");
    assert_contains(&report, "2 partitions");
    assert!(snapshot_tree(&dir.path().join("data")) == source_before);

    let source_segment = fs::read(dir.path().join(SEGMENT)).unwrap();
    let exported_segment = fs::read(dir.path().join(EXPORTED_SEGMENT)).unwrap();
    assert_eq!(source_segment, exported_segment);
    assert_eq!(read_text(&dir, "out/data/log-start-offset-checkpoint"), "0\n2\nt 0 2\nt 1 0\n");

    // The cluster id is the first quoted string in `meta.toml`.
    let meta = read_text(&dir, "data/meta.toml");
    let cluster_id = meta.split('"').nth(1).unwrap();
    assert_contains(&read_text(&dir, "out/data/meta.properties"), cluster_id);
}

#[test]
fn a_running_or_killed_broker_is_refused() {
    let (dir, broker) = running_broker(|_| {});
    assert_contains(&failure_message(&mut export_command(&dir, "out")), "is locked by another kbroker");

    broker.stop_with(Signal::KILL);
    assert_contains(&failure_message(&mut export_command(&dir, "out")), "was not stopped cleanly; start kbroker on it");
    assert!(!dir.path().join("out").exists());
}

#[test]
fn a_target_that_is_in_use_or_inside_the_source_is_refused() {
    let dir = stopped_broker(|_| {});
    std::os::unix::fs::symlink("data", dir.path().join("link")).unwrap();
    let tree_before = snapshot_tree(dir.path());

    for target in ["data", "data/out", "link/new/out", "new/../link/out"] {
        assert_contains(&failure_message(&mut export_command(&dir, target)), "is inside the data directory");
    }
    assert_contains(&failure_message(&mut export_command(&dir, ".")), "is not empty");
    assert_contains(&failure_message(&mut export_command(&dir, "a,b")), "has no comma");
    assert!(snapshot_tree(dir.path()) == tree_before);
}

#[test]
fn damage_fails_the_export_and_leaves_nothing() {
    let dir = stopped_broker(|_| {});
    let segment = dir.path().join(SEGMENT);
    let valid = fs::read(&segment).unwrap();
    let with_bit_flipped = |position: usize| {
        let mut bytes = valid.clone();
        bytes[position] ^= 1;
        bytes
    };

    let wrong_base_offset = with_bit_flipped(7);
    let wrong_value = with_bit_flipped(valid.len() - 2);
    let truncated = valid[..30].to_vec();
    let repeated_batch = valid.repeat(2);
    for damaged in [wrong_base_offset, wrong_value, truncated, repeated_batch] {
        fs::write(&segment, damaged).unwrap();
        assert_contains(&failure_message(&mut export_command(&dir, "out")), "kbroker verify --repair");
        assert_eq!(fs::read_dir(dir.path().join("out")).unwrap().count(), 0);
    }

    fs::write(&segment, valid).unwrap();
    run_successfully(&mut export_command(&dir, "out"));
}

#[test]
fn an_open_transaction_with_a_transactional_id_is_left_to_kafka() {
    let dir = stopped_broker(open_transaction);
    run_successfully(&mut export_command(&dir, "out"));
    assert!(exported_records(&dir).iter().all(|record| !record.control));
    assert_contains(&read_text(&dir, "out/server.properties"), "transaction.state.log.num.partitions=1\n");
}

#[test]
fn a_transaction_that_is_open_on_a_mirror_is_aborted() {
    // The key of a control record is its version and its type, and the type of an abort marker is 0.
    const ABORT_MARKER_KEY: &[u8] = &[0; 4];

    let (_source_dir, source) = running_broker(open_transaction);
    let dir = tempfile::tempdir().unwrap();
    let mirror = BrokerProcess::start(dir.path(), &[&format!("mirror.bootstrap.servers={}", source.addresses[0])]);
    wait_until("the open transaction is copied", || {
        fs::read(dir.path().join(SEGMENT)).is_ok_and(|segment| contains_text(&segment, "held"))
    });
    assert!(mirror.stop_with(Signal::TERM).success());

    let report = run_successfully(&mut export_command(&dir, "out"));
    assert_contains(&report, "t-0: aborted a transaction of producer");
    let records = exported_records(&dir);
    let [.., held, marker] = &records[..] else { panic!("{records:?}") };
    assert!(marker.control);
    assert_eq!(marker.offset, 4);
    assert_eq!(marker.producer_id, held.producer_id);
    assert_eq!(marker.key.as_deref(), Some(ABORT_MARKER_KEY));
}

#[test]
fn a_broker_with_an_authorizer_is_exported_with_listeners_on_localhost_only() {
    let dir = stopped_broker(|_| {});
    let mut command =
        kbroker_command(dir.path(), &["listeners=PLAINTEXT://:9092", AUTHORIZER, "log.retention.hours=1"]);
    let report = run_successfully(command.args(["export", "--to", "out"]));
    assert_contains(&report, "enforces no ACL");

    let properties = read_text(&dir, "out/server.properties");
    assert_contains(&properties, "\nlisteners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093\n");
    assert_contains(&properties, "\nlog.retention.ms=3600000\n");
}

#[test]
fn a_segment_is_split_where_kafkas_time_index_would_be_full() {
    let value = "v".repeat(5000);
    let dir = stopped_broker(|client| {
        for _ in 0..150 {
            client.append("t", &[&value]);
        }
        // The segment is older than the setting, by which Kafka sizes its indexes all the same.
        client.set_config(ConfigResource::topic("t"), "segment.index.bytes", "1200");
    });
    run_successfully(&mut export_command(&dir, "out"));

    // The index has 100 places, of which Kafka keeps one free. The first two batches get no entry.
    let files = snapshot_tree(&dir.path().join("out/data/t-0")).into_keys();
    let segments = files.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
    let base_offsets: Vec<i64> =
        segments.map(|path| path.file_stem().unwrap().to_str().unwrap().parse().unwrap()).collect();
    assert_eq!(base_offsets, [0, 103]);
    assert!(exported_records(&dir).iter().map(|record| record.offset).eq(0..153));
}
