//! Tests of `kbroker import`, on directories that `kbroker export` has written. In `tests/interop`, Apache Kafka writes
//! them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use kafka_protocol::messages::{DescribeClientQuotasRequest, MetadataResponse};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::acls::{ALLOW, ALLOW_IF_NO_ACL, AUTHORIZER, READ, TOPIC, acl, all_acls_of};
use crate::support::*;

const KAFKA_DIR: &str = "kafka/data";
const IMPORTED: &str = "log.dirs=imported";

/// A directory that holds the export of a broker, in which `t-0` has the batches `a b` and `c`.
struct Exported {
    dir: TempDir,
}

impl Exported {
    fn new() -> Self {
        Self::after(&[], |_| {}).0
    }

    /// Runs `set_up` before the broker is stopped, and returns its result too.
    fn after<T>(overrides: &[&str], set_up: impl FnOnce(&BrokerProcess) -> T) -> (Self, T) {
        let dir = tempfile::tempdir().unwrap();
        let broker = BrokerProcess::start(dir.path(), overrides);
        let mut client = broker.client();
        client.create_topic("t", 2, &[("retention.ms", "-1")]);
        client.append("t", &["a", "b"]);
        client.append("t", &["c"]);
        let result = set_up(&broker);
        assert!(broker.stop_with(Signal::TERM).success());

        let exported = Self { dir };
        exported.run(&["export", "--to", "kafka"]);
        (exported, result)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = kbroker_command(self.dir.path(), &[]);
        command.args(arguments);
        command
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn import(&self) -> String {
        let report = self.run(&["import", "--from", KAFKA_DIR, "imported"]);
        self.run(&["verify", "imported"]);
        report
    }

    #[track_caller]
    fn refusal(&self) -> String {
        failure_message(&mut self.command(&["import", "--from", KAFKA_DIR, "imported"]))
    }

    fn start_imported(&self) -> BrokerProcess {
        BrokerProcess::start(self.dir.path(), &[IMPORTED])
    }

    fn kafka_path(&self, name: &str) -> PathBuf {
        self.dir.path().join(KAFKA_DIR).join(name)
    }

    fn segment_path(&self, base_offset: i64, extension: &str) -> PathBuf {
        self.kafka_path(&format!("t-0/{base_offset:020}.{extension}"))
    }

    /// Returns the two batches of `t-0`.
    fn batches(&self) -> (Vec<u8>, Vec<u8>) {
        let mut first = fs::read(self.segment_path(0, "log")).unwrap();
        let second = first.split_off(batch(&["a", "b"], None).len());
        (first, second)
    }
}

fn with_base_offset(batch: &[u8], base_offset: i64) -> Vec<u8> {
    [&base_offset.to_be_bytes(), &batch[size_of::<i64>()..]].concat()
}

/// Returns the cluster id and the topics, with their ids and leader epochs.
fn identity(client: &mut Client) -> MetadataResponse {
    let mut metadata = client.metadata().with_brokers(Vec::new());
    metadata.topics.sort_by_key(|topic| topic.topic_id);
    metadata
}

#[test]
fn the_state_survives_two_round_trips_and_no_client_is_fenced() {
    let secured = [AUTHORIZER, ALLOW_IF_NO_ACL];
    let (exported, (before, producer_id, mut transactional)) = Exported::after(&secured, |broker| {
        let mut client = broker.client();
        client.set_config(ConfigResource::group(SHARE_GROUP), "share.auto.offset.reset", "earliest");
        let mut consumer = ShareConsumer::join(broker.client(), "first");
        assert_eq!(consumer.acquire_offsets(), [0, 1, 2]);
        consumer.acknowledge(&[(0, ACCEPT), (2, ACCEPT)]);

        assert_eq!(client.delete_records("t", 1), NONE);
        client.commit_offset("readers", 2);
        client.set_config(ConfigResource::CLUSTER, "message.max.bytes", "2000000");
        client.set_quota("user", Some("alice"), "producer_byte_rate", 1024.0);
        client.create_acls([acl(ALLOW, READ, TOPIC, "other")]);

        let producer_id = client.init_producer_id();
        assert_eq!(client.produce("t", 1, batch(&["once"], Some((producer_id, 0)))), Ok(0));
        let mut transactional = TransactionalProducer::init(&mut client, TxnVersion::V2, 600_000);
        assert_eq!(transactional.produce(&mut client, 1, "held"), Ok(1));
        (identity(&mut client), producer_id, transactional)
    });

    let source_before = files_under(&exported.kafka_path(""));
    let report = exported.run(&["import", "--from", KAFKA_DIR, "first"]);
    assert_contains(&report, "none is enforced until authorizer.class.name is set");
    assert_not_contains(&report, "left behind");
    assert!(files_under(&exported.kafka_path("")) == source_before);
    exported.run(&["export", "first", "--to", "again"]);
    exported.run(&["import", "--from", "again/data", "imported"]);

    let broker = BrokerProcess::start(exported.dir.path(), &[IMPORTED, AUTHORIZER, ALLOW_IF_NO_ACL]);
    let mut client = broker.client();
    assert_eq!(identity(&mut client), before);
    assert_eq!(client.start_and_end_offsets("t"), (1, 3));
    assert_eq!(client.committed_offset("readers"), Some(2));
    assert_eq!(client.describe_config(ConfigResource::topic("t"), "retention.ms"), "-1 from DYNAMIC_TOPIC_CONFIG");
    assert_contains(&client.describe_config(ConfigResource::topic("t"), "max.message.bytes"), "2000000 from");
    assert_eq!(client.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap()[0].values[0].value, 1024.0);
    assert_eq!(client.delete_acls(all_acls_of(TOPIC)), 1);
    assert_eq!(ShareConsumer::join(broker.client(), "second").acquire_offsets()[0], 1);

    assert_eq!(client.produce("t", 1, batch(&["once"], Some((producer_id, 0)))), Ok(0));
    assert!(client.init_producer_id() > transactional.producer_id);
    assert_eq!(transactional.produce(&mut client, 1, "later"), Ok(2));
    assert_eq!(transactional.commit(&mut client), NONE);
    client.wait_for_markers();
    assert_eq!(client.read_committed(1), ["once", "held", "later"]);
}

#[test]
fn the_partitions_and_the_metadata_may_be_in_several_directories_which_must_all_be_named() {
    let exported = Exported::new();
    for (dir, log) in [("second", "t-0"), ("quorum", "__cluster_metadata-0")] {
        let dir = exported.dir.path().join(dir);
        fs::create_dir(&dir).unwrap();
        fs::copy(exported.kafka_path("meta.properties"), dir.join("meta.properties")).unwrap();
        fs::rename(exported.kafka_path(log), dir.join(log)).unwrap();
    }

    assert_contains(&exported.refusal(), "add Kafka's metadata.log.dir");
    let mut without_second = exported.command(&["import", "--from", "kafka/data,quorum", "imported"]);
    assert_contains(&failure_message(&mut without_second), "none of the directories has the partition t-0");
    exported.run(&["import", "--from", "kafka/data,second", "--from", "quorum", "imported"]);
    assert_eq!(exported.start_imported().client().consume("t"), ["a", "b", "c"]);
}

#[test]
fn a_kafka_that_runs_uses_zookeeper_or_is_another_node_is_refused() {
    let exported = Exported::new();
    let lock = fs::File::create(exported.kafka_path(".lock")).unwrap();
    fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).unwrap();
    assert_contains(&exported.refusal(), "Kafka is running");
    drop(lock);

    for (properties, expected) in [
        ("version=0\nbroker.id=0\ncluster.id=a\n", "uses ZooKeeper"),
        ("version=1\nnode.id=5\ncluster.id=a\n", "t-0 has replicas on the nodes [0], so node 5 may lack"),
    ] {
        fs::write(exported.kafka_path("meta.properties"), properties).unwrap();
        assert_contains(&exported.refusal(), expected);
    }
    assert!(!exported.dir.path().join("imported").exists());
}

#[test]
fn only_an_empty_directory_or_an_unfinished_import_is_filled() {
    let exported = Exported::new();
    let failure = |arguments: &[&str]| failure_message(&mut exported.command(arguments));
    assert_contains(&failure(&["import", "--from", KAFKA_DIR]), "is not empty");
    assert_contains(&failure(&["import", "--from", KAFKA_DIR, "kafka/data/new"]), "overlaps Kafka's");
    assert_contains(&failure(&["--override", "log.dirs=kafka/data"]), "kbroker import --from");

    exported.import();
    fs::write(exported.dir.path().join("imported/importing"), "").unwrap();
    assert_contains(&failure(&["--override", IMPORTED]), "has an unfinished import");
    exported.import();
    assert_eq!(exported.start_imported().client().consume("t"), ["a", "b", "c"]);
}

#[test]
fn damage_fails_the_import_and_leaves_nothing() {
    let exported = Exported::new();
    let (first, second) = exported.batches();
    let mut corrupt = first.clone();
    *corrupt.last_mut().unwrap() ^= 1;
    let assert_is_refused = |parts: [&[u8]; 2]| {
        fs::write(exported.segment_path(0, "log"), parts.concat()).unwrap();
        assert_contains(&exported.refusal(), "is damaged");
        assert_eq!(fs::read_dir(exported.dir.path().join("imported")).unwrap().count(), 1, "only .lock is left");
    };
    assert_is_refused([&corrupt, &second]);
    assert_is_refused([&first, &first]);

    // After a clean stop, no write is torn or missing.
    fs::write(exported.kafka_path(".kafka_cleanshutdown"), "").unwrap();
    assert_is_refused([&first, &second[..20]]);
    fs::write(exported.kafka_path("recovery-point-offset-checkpoint"), "0\n1\nt 0 3\n").unwrap();
    assert_is_refused([&first, &[]]);
}

#[test]
fn what_a_crash_of_kafka_leaves_is_left_behind() {
    let exported = Exported::new();
    let (first, second) = exported.batches();
    let preallocated = [0; 4096];
    fs::write(exported.segment_path(0, "log"), [&first, &second[..30], &preallocated].concat()).unwrap();
    for extension in ["log.deleted", "log.cleaned", "log.swap"] {
        fs::write(exported.segment_path(0, extension), "partial").unwrap();
    }
    fs::write(exported.kafka_path(&format!("t-1/{FIRST_SEGMENT}")), preallocated).unwrap();
    for name in ["t-0.abc-future", "u-0.abc-stray", "v-0.abc-delete"] {
        fs::create_dir(exported.kafka_path(name)).unwrap();
    }

    let report = exported.import();
    for part in ["the torn end of", "from offset 2 on", "t-0.abc-future", "u-0.abc-stray"] {
        assert_contains(&report, part);
    }
    let broker = exported.start_imported();
    assert_eq!(broker.client().append("t", &["d"]), 2);
    assert_eq!(broker.client().consume("t"), ["a", "b", "d"]);
}

#[test]
fn a_log_that_ends_before_its_recovery_point_after_a_crash_is_named() {
    let exported = Exported::new();
    let (first, second) = exported.batches();
    fs::write(exported.segment_path(0, "log"), [first, vec![0; second.len()]].concat()).unwrap();
    fs::write(exported.kafka_path("recovery-point-offset-checkpoint"), "0\n1\nt 0 3\n").unwrap();

    let expected = "t-0 may have lost records: it ends at offset 2, and Kafka had written up to 3";
    assert_contains(&exported.import(), expected);
}

#[test]
fn an_interrupted_compaction_is_completed_and_its_gaps_are_no_damage() {
    let exported = Exported::new();
    let (first, second) = exported.batches();
    fs::write(exported.segment_path(0, "log"), &first).unwrap();
    fs::write(exported.segment_path(2, "log"), &second).unwrap();
    fs::write(exported.segment_path(0, "log.swap"), &second).unwrap();
    fs::write(exported.segment_path(3, "log"), "").unwrap();
    fs::write(exported.segment_path(5, "log"), with_base_offset(&first, 7)).unwrap();
    fs::write(exported.segment_path(20, "log"), "").unwrap();

    exported.import();
    let broker = exported.start_imported();
    let mut client = broker.client();
    assert_eq!(client.start_and_end_offsets("t"), (0, 20));
    assert_eq!(client.fetch("t", 0)[0], "c");
    assert_eq!(client.fetch("t", 3), ["a", "b"]);
}

#[test]
fn a_producer_whose_batches_were_deleted_is_still_known() {
    const PRODUCER_ID: i64 = 42;
    let exported = Exported::new();
    fs::remove_file(exported.segment_path(0, "log")).unwrap();
    fs::write(exported.segment_path(3, "log"), "").unwrap();

    // The producer's last batch had the sequence numbers 5 and 6, and ended at offset 2.
    let [short, int, long] = [2, 4, 8].map(|bytes| move |number: i64| number.to_be_bytes()[8 - bytes..].to_vec());
    let entries = [int(1), long(PRODUCER_ID), short(0), int(6), long(2), int(1), long(0), int(-1), long(-1)].concat();
    let snapshot = [short(1), int(crc32c::crc32c(&entries).into()), entries].concat();
    fs::write(exported.segment_path(3, "snapshot"), snapshot).unwrap();

    exported.import();
    let broker = exported.start_imported();
    let mut client = broker.client();
    assert_eq!(client.start_and_end_offsets("t"), (3, 3));
    assert_eq!(client.produce("t", 0, batch(&["b", "c"], Some((PRODUCER_ID, 5)))), Ok(1));
    assert_eq!(client.produce("t", 0, batch(&["d"], Some((PRODUCER_ID, 7)))), Ok(3));
}

#[test]
fn messages_of_format_0_are_converted_with_their_offsets() {
    let message = |offset: i64, value: &str| {
        let magic_and_attributes = [0, 0];
        let null_key = (-1_i32).to_be_bytes();
        let body = [&magic_and_attributes[..], &null_key, &length_prefixed(value.as_bytes())].concat();
        let mut crc = flate2::Crc::new();
        crc.update(&body);
        let with_crc = [&crc.sum().to_be_bytes()[..], &body].concat();
        [&offset.to_be_bytes()[..], &length_prefixed(&with_crc)].concat()
    };
    let exported = Exported::new();
    let (_, second) = exported.batches();
    fs::write(exported.segment_path(0, "log"), [message(0, "old"), message(1, "older"), second].concat()).unwrap();

    exported.import();
    let broker = exported.start_imported();
    assert_eq!(broker.client().consume("t"), ["old", "older", "c"]);
    assert_eq!(broker.client().start_and_end_offsets("t"), (0, 3));
}
