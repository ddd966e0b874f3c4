//! `kbroker export`: what it refuses, and what it writes. `tests/interop` has Apache Kafka serve the result.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use kafka_protocol::records::{Record, RecordBatchDecoder};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

const SEGMENT: &str = "t-0/00000000000000000000.log";

/// A directory whose `data` has the topic `t`.
fn used(work: impl FnOnce(&mut Client)) -> (TempDir, Process) {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[]);
    let mut client = broker.client();
    client.create("t", 2, &[("durability", "fsync")]);
    client.append("t", &["a", "b", "c"]);
    work(&mut client);
    (dir, broker)
}

fn stopped(work: impl FnOnce(&mut Client)) -> TempDir {
    let (dir, broker) = used(work);
    assert!(broker.end(Signal::TERM).success());
    dir
}

fn export(dir: &TempDir, to: &str) -> Command {
    let mut command = program(dir.path(), &[]);
    command.args(["export", "--to", to]);
    command
}

fn report(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn tree(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let own = (path.into(), (fs::metadata(path).unwrap().modified().unwrap(), fs::read(path).unwrap_or_default()));
    fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path())).chain([own]).collect()
}

fn text_of(dir: &TempDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap()
}

fn exported_records(dir: &TempDir) -> Vec<Record> {
    let files = tree(&dir.path().join("out/data/t-0")).into_iter();
    let segments = files.filter(|(path, _)| path.extension().is_some_and(|it| it == "log"));
    let mut bytes: bytes::Bytes = segments.flat_map(|(_, (_, content))| content).collect();
    RecordBatchDecoder::decode_all(&mut bytes).unwrap().into_iter().flat_map(|set| set.records).collect()
}

#[test]
fn the_source_is_untouched_and_its_segments_are_copied() {
    let dir = stopped(|client| assert_eq!(client.delete_records("t", 2), 0));
    let before = tree(&dir.path().join("data"));
    let said = report(&mut export(&dir, "out"));
    assert!(said.contains("not carried over: durability of the topic t") && said.contains("2 partitions"), "{said}");
    assert!(tree(&dir.path().join("data")) == before);
    let [source, copy] = ["data", "out/data"].map(|root| fs::read(dir.path().join(root).join(SEGMENT)).unwrap());
    assert_eq!(source, copy);
    assert_eq!(text_of(&dir, "out/data/log-start-offset-checkpoint"), "0\n2\nt 0 2\nt 1 0\n");
    let meta = text_of(&dir, "data/meta.toml");
    assert!(text_of(&dir, "out/data/meta.properties").contains(meta.split('"').nth(1).unwrap()));
}

#[test]
fn a_running_or_killed_broker_is_refused() {
    let (dir, broker) = used(|_| ());
    assert!(complaint(&mut export(&dir, "out")).contains("is locked by another kbroker"));
    broker.end(Signal::KILL);
    assert!(complaint(&mut export(&dir, "out")).contains("was not stopped cleanly; start kbroker on it"));
    assert!(!dir.path().join("out").exists());
}

#[test]
fn a_target_that_is_in_use_or_inside_the_source_is_refused() {
    let dir = stopped(|_| ());
    std::os::unix::fs::symlink("data", dir.path().join("link")).unwrap();
    let before = tree(dir.path());
    for inside in ["data", "data/out", "link/new/out", "new/../link/out"] {
        assert!(complaint(&mut export(&dir, inside)).contains("is inside the data directory"), "{inside}");
    }
    assert!(complaint(&mut export(&dir, ".")).contains("is not empty"));
    assert!(complaint(&mut export(&dir, "a,b")).contains("has no comma"));
    assert!(tree(dir.path()) == before);
}

#[test]
fn damage_fails_the_export_and_leaves_nothing() {
    let dir = stopped(|_| ());
    let path = dir.path().join("data").join(SEGMENT);
    let sound = fs::read(&path).unwrap();
    let flipped = |at: usize| Vec::from_iter(sound.iter().enumerate().map(|(n, byte)| byte ^ u8::from(n == at)));
    for damaged in [flipped(7), flipped(sound.len() - 2), sound[..30].to_vec(), sound.repeat(2)] {
        fs::write(&path, damaged).unwrap();
        assert!(complaint(&mut export(&dir, "out")).contains("kbroker verify --repair"));
        assert_eq!(fs::read_dir(dir.path().join("out")).unwrap().count(), 0);
    }
    fs::write(&path, sound).unwrap();
    report(&mut export(&dir, "out"));
}

#[test]
fn an_open_transaction_that_an_id_claims_is_left_to_kafka() {
    let dir = stopped(|client| assert_eq!(Transactional::init(client, true, 600_000).write(client, 0, "held"), Ok(3)));
    report(&mut export(&dir, "out"));
    assert!(exported_records(&dir).iter().all(|record| !record.control));
    assert!(text_of(&dir, "out/server.properties").contains("transaction.state.log.num.partitions=1\n"));
}

#[test]
fn a_transaction_that_a_mirror_has_open_is_aborted() {
    let (_source_dir, source) =
        used(|client| assert_eq!(Transactional::init(client, true, 600_000).write(client, 0, "held"), Ok(3)));
    let dir = tempfile::tempdir().unwrap();
    let mirror = Process::start(dir.path(), &[&format!("mirror.bootstrap.servers={}", source.addresses[0])]);
    let segment = || fs::read(dir.path().join("data").join(SEGMENT)).ok();
    until("all is copied", || segment().filter(|bytes| bytes.windows(4).any(|window| window == b"held")));
    assert!(mirror.end(Signal::TERM).success());

    assert!(report(&mut export(&dir, "out")).contains("t-0: aborted a transaction of producer"));
    let records = exported_records(&dir);
    let [.., held, marker] = &records[..] else { panic!("{records:?}") };
    assert_eq!((marker.control, marker.offset, marker.producer_id), (true, 4, held.producer_id));
    assert_eq!(marker.key.as_deref(), Some(&[0; 4][..]));
}

#[test]
fn protected_listeners_do_not_come_up_open() {
    let dir = stopped(|_| ());
    let authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let mut command = program(dir.path(), &["listeners=PLAINTEXT://:9092", authorizer, "log.retention.hours=1"]);
    assert!(report(command.args(["export", "--to", "out"])).contains("enforces no ACL"));
    let properties = text_of(&dir, "out/server.properties");
    assert!(
        properties.contains("\nlisteners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093\n"),
        "{properties}"
    );
    assert!(properties.contains("\nlog.retention.ms=3600000\n"), "{properties}");
}
