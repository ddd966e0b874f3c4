//! Tests of `kbroker mirror promote`, and of what a promoted broker does about its old source.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Output;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::acls::AUTHORIZER;
use crate::support::*;

const IGNORES_SOURCE: &str = "this broker was promoted, so it takes writes and ignores mirror.bootstrap.servers";
const LISTS_BOTH: &str = "bootstrap.servers lists both";
const PROMOTE_MIRROR_KEY: i16 = 10010;
const API_VERSIONS_KEY: i16 = 18;

/// A data directory and an address, which stay the same through restarts.
struct Machine {
    dir: TempDir,
    port: ReservedPort,
    overrides: Vec<String>,
}

impl Machine {
    fn new() -> Self {
        let port = ReservedPort::new();
        let overrides = vec![format!("listeners=PLAINTEXT://{}", port.address)];
        Self { dir: tempfile::tempdir().unwrap(), port, overrides }
    }

    fn overrides(&self) -> Vec<&str> {
        self.overrides.iter().map(String::as_str).collect()
    }

    fn start(&self) -> BrokerProcess {
        BrokerProcess::start(self.dir.path(), &self.overrides())
    }

    fn start_with_source(&self, source: SocketAddr) -> BrokerProcess {
        let servers = format!("mirror.bootstrap.servers={source}");
        let mirror_settings = vec![servers.as_str(), "mirror.refresh.interval.ms=20"];
        BrokerProcess::start(self.dir.path(), &[self.overrides(), mirror_settings].concat())
    }

    fn run(&self, arguments: &[&str]) -> Output {
        kbroker_command(self.dir.path(), &self.overrides()).args(arguments).output().unwrap()
    }

    #[track_caller]
    fn promote(&self, flags: &[&str]) -> String {
        let output = self.run(&[&["mirror", "promote"], flags].concat());
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fail_to_promote(&self, flags: &[&str]) -> String {
        let output = self.run(&[&["mirror", "promote"], flags].concat());
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// Starts a source whose topic `t` has the record "a", and a mirror that has copied it.
fn start_pair(old: &Machine, new: &Machine) -> (BrokerProcess, BrokerProcess) {
    let source = old.start();
    source.client().create_topic("t", 1, &[]);
    source.client().append("t", &["a"]);
    let mirror = new.start_with_source(old.port.address);
    wait_for_end(&mirror, 1);
    (source, mirror)
}

#[track_caller]
fn wait_for_end(broker: &BrokerProcess, end: i64) {
    wait_until("the records are copied", || broker.client().high_watermark("t") == end);
}

fn stop(broker: BrokerProcess) {
    assert!(broker.stop_with(Signal::TERM).success());
}

fn leader_epoch(broker: &BrokerProcess) -> i32 {
    broker.client().topic_metadata("t").partitions[0].leader_epoch
}

/// Sends a flexible request that the protocol crate does not have. `body` ends with its tagged fields.
fn send_raw(address: SocketAddr, key: i16, version: i16, body: &[u8]) -> TcpStream {
    let correlation_id = [0; 4];
    let client_id = b"\x00\x03app";
    let no_tags = [0];
    let request = [&key.to_be_bytes()[..], &version.to_be_bytes(), &correlation_id, client_id, &no_tags, body].concat();
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).unwrap();
    stream
}

fn list_offsets_with_epoch(broker: &BrokerProcess, leader_epoch: i32) -> i16 {
    let partition = ListOffsetsPartition::default().with_timestamp(-1).with_current_leader_epoch(leader_epoch);
    let topic = ListOffsetsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    broker.client().call(7, &request).topics[0].partitions[0].error_code
}

#[test]
fn a_promotion_takes_over_without_a_restart() {
    let old = Machine::new();
    let mut new = Machine::new();
    new.overrides.push("transaction.abort.timed.out.transaction.cleanup.interval.ms=20".into());
    let (source, mirror) = start_pair(&old, &new);
    let mut source_client = source.client();
    let mut producer = TransactionalProducer::init(&mut source_client, TxnVersion::V2, 600_000);
    producer.produce(&mut source_client, 0, "open").unwrap();
    source_client.commit_offset("g", 1);

    // The command waits for what was written before it, and the client's connection outlives the promotion.
    let mut client = mirror.client();
    let report = new.promote(&[]);
    assert_contains(&report, "topic \"t\" has an open transaction");
    assert_contains(&report, "takes writes");
    assert_eq!(client.committed_offset("g"), Some(1));
    assert_eq!(client.append("t", &["new"]), 3);
    assert_eq!(client.read_committed(0), ["a", "new"]);
    assert_eq!(leader_epoch(&mirror), 1000);

    // Transactions work, and time out.
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 1000);
    producer.produce(&mut client, 0, "expires").unwrap();
    wait_for_end(&mirror, 6);

    // A second promotion changes nothing.
    assert_contains(&new.promote(&[]), "was promoted before");
    assert_eq!(leader_epoch(&mirror), 1000);
    assert_contains(&fs::read_to_string(new.dir.path().join("data/meta.toml")).unwrap(), "format_version = 1");
}

#[test]
fn a_promotion_creates_the_declared_topics_and_changes_the_health() {
    let old = Machine::new();
    let new = Machine::new();
    let _source = old.start();
    let settings = format!("mirror.bootstrap.servers = '{}'\n[[topics]]\nname = 'declared'\n", old.port.address);
    fs::write(new.dir.path().join("mirror.toml"), settings).unwrap();
    let config = ["--config", "mirror.toml"];
    let mirror = BrokerProcess::spawn(kbroker_command(new.dir.path(), &new.overrides()).args(config));
    let health = || String::from_utf8(new.run(&[&["health"][..], &config].concat()).stdout).unwrap();
    wait_until("the mirror is healthy", || health().contains("read-only mirror"));
    assert!(mirror.client().metadata().topics.is_empty());

    new.promote(&config);
    assert_eq!(mirror.client().append("declared", &["a"]), 0);
    assert!(health().ends_with("is healthy\n"), "{}", health());
}

#[test]
fn only_force_promotes_the_mirror_of_a_dead_source() {
    let old = Machine::new();
    let new = Machine::new();
    let (source, mirror) = start_pair(&old, &new);
    source.kill();

    assert_contains(&new.fail_to_promote(&[]), "--force");
    assert_eq!(mirror.client().try_append("t", &["b"]), Err(POLICY_VIOLATION));

    new.promote(&["--force"]);
    assert_eq!(mirror.client().append("t", &["b"]), 1);

    // The setting is still there after a crash, and the source is still dead.
    mirror.kill();
    let promoted = new.start_with_source(old.port.address);
    assert_contains(&promoted.start_log, IGNORES_SOURCE);
    assert_eq!(promoted.client().append("t", &["c"]), 2);
}

#[test]
fn a_promotion_outlives_its_connection_and_waits_for_no_silent_source() {
    let silent_source = TcpListener::bind("127.0.0.1:0").unwrap();
    let new = Machine::new();
    let mirror = new.start_with_source(silent_source.local_addr().unwrap());

    let is_forced = 1;
    drop(send_raw(new.port.address, PROMOTE_MIRROR_KEY, 0, &[is_forced, 0]));
    let log = mirror.read_log_until("this is no mirror any more");
    assert!(!log.contains("there was no answer"), "{log}");
    wait_until("the broker takes writes", || mirror.client().try_create_topic("t", 1, &[]) == NONE);
}

#[test]
fn a_promotion_needs_a_mirror_and_the_right_to_alter_the_cluster() {
    let old = Machine::new();
    let _source = old.start();
    assert_contains(&old.fail_to_promote(&["--force"]), "not a mirror");

    let mut new = Machine::new();
    new.overrides.push(AUTHORIZER.into());
    let _mirror = new.start_with_source(old.port.address);
    assert_contains(&new.fail_to_promote(&["--force"]), "lacks the right Alter on the cluster");
}

#[test]
fn a_takeover_by_a_restart_is_recorded_and_no_stale_source_is_followed() {
    let old = Machine::new();
    let new = Machine::new();
    let (source, mirror) = start_pair(&old, &new);
    stop(mirror);
    let promoted = new.start();
    promoted.client().append("t", &["mine"]);
    stop(promoted);
    source.client().append("t", &["stale", "stale"]);

    let promoted = new.start_with_source(old.port.address);
    assert_contains(&promoted.start_log, IGNORES_SOURCE);
    assert_contains(&promoted.start_log, "the source has not taken over from this broker");
    promoted.client().append("t", &["more"]);
    assert_eq!(promoted.client().consume("t"), ["a", "mine", "more"]);
}

#[test]
fn the_roles_can_be_swapped_again_and_again_with_unchanged_settings() {
    let mut machines = [Machine::new(), Machine::new()];
    let (mut source, mut mirror) = start_pair(&machines[0], &machines[1]);
    let mut expected = vec!["a".to_owned()];

    for round in 0..3 {
        let [old, new] = &machines;
        new.promote(&[]);
        source.client().append("t", &["never copied"]);
        expected.push(format!("round {round}"));
        mirror.client().append("t", &[expected.last().unwrap()]);

        stop(source);
        let follower = old.start_with_source(new.port.address);
        wait_until("the old source follows", || {
            follower.client().fetch("t", 0).last() == expected.last()
                && leader_epoch(&follower) == leader_epoch(&mirror)
        });
        assert_eq!(follower.client().consume("t"), expected);
        assert_eq!(follower.client().try_append("t", &["x"]), Err(POLICY_VIOLATION));

        // The promoted broker does not follow its own mirror.
        stop(mirror);
        source = new.start_with_source(old.port.address);
        assert_contains(&source.start_log, IGNORES_SOURCE);
        mirror = follower;
        machines.swap(0, 1);
    }
}

#[test]
fn a_backup_keeps_the_promotion_and_a_restored_source_is_still_stale() {
    let store = tempfile::tempdir().unwrap();
    let mut old = Machine::new();
    let mut new = Machine::new();
    for (machine, prefix) in [(&mut new, "new"), (&mut old, "old")] {
        let prefix = store.path().join(prefix);
        fs::create_dir(&prefix).unwrap();
        machine.overrides.push(format!("remote.storage.url=file://{}", prefix.display()));
    }
    let back_up_and_restore = |machine: &Machine, broker: BrokerProcess| {
        assert!(machine.run(&["backup", "now"]).status.success());
        broker.kill();
        fs::remove_dir_all(machine.dir.path().join("data")).unwrap();
        assert!(machine.run(&["restore"]).status.success());
    };
    let (source, mirror) = start_pair(&old, &new);
    new.promote(&[]);
    mirror.client().append("t", &["mine"]);

    // The restore lifts the source's epochs above those of the promoted broker.
    back_up_and_restore(&old, source);
    let source = old.start();
    assert!(leader_epoch(&source) > leader_epoch(&mirror));
    stop(mirror);
    let promoted = new.start_with_source(old.port.address);
    assert_contains(&promoted.start_log, "the source has not taken over from this broker");

    back_up_and_restore(&new, promoted);
    let restored = new.start_with_source(old.port.address);
    assert_contains(&restored.start_log, IGNORES_SOURCE);
    assert_eq!(restored.client().consume("t"), ["a", "mine"]);
}

#[test]
fn each_broker_warns_once_of_a_client_that_knows_the_others_epoch() {
    let old = Machine::new();
    let new = Machine::new();
    let (source, mirror) = start_pair(&old, &new);
    new.promote(&[]);

    let mut fetch = Client::fetch_request("t", 0..1, 0);
    fetch.topics[0].partitions[0].current_leader_epoch = 1000;
    for _ in 0..3 {
        assert_ne!(source.client().call(12, &fetch).responses[0].partitions[0].error_code, NONE);
        assert_ne!(list_offsets_with_epoch(&mirror, 0), NONE);
    }

    for (broker, sign) in [(source, "as if a mirror had taken over"), (mirror, "from before this broker's promotion")] {
        broker.signal(Signal::TERM);
        let log = broker.read_log_to_end();
        assert_contains(&log, sign);
        assert_eq!(log.matches(LISTS_BOTH).count(), 1, "{log}");
    }
}

#[test]
fn a_producer_at_a_mirror_and_a_client_of_another_cluster_are_logged() {
    let old = Machine::new();
    let new = Machine::new();
    let (source, mirror) = start_pair(&old, &new);

    assert_eq!(mirror.client().try_append("t", &["x"]), Err(POLICY_VIOLATION));
    assert_contains(&mirror.read_log_until(LISTS_BOTH), "produces to this read-only mirror");

    // ApiVersions v5 has the software's name and version, the expected cluster id and the expected node id.
    let _connection = send_raw(old.port.address, API_VERSIONS_KEY, 5, b"\x02a\x021\x06other\0\0\0\0\0");
    assert_contains(&source.read_log_until(LISTS_BOTH), "expects the cluster \"other\" here");
}

#[test]
fn a_producer_that_still_writes_to_the_source_keeps_the_mirror_from_being_promoted() {
    let old = Machine::new();
    let new = Machine::new();
    let (source, _mirror) = start_pair(&old, &new);

    let mut producer = source.client();
    let message = std::thread::scope(|scope| {
        let promotion = scope.spawn(|| new.fail_to_promote(&[]));
        while !promotion.is_finished() {
            producer.append("t", &["forgotten"]);
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        promotion.join().unwrap()
    });
    assert_contains(&message, "its source still takes writes");
}

#[test]
fn a_mirror_whose_filter_matches_no_topic_is_promoted_only_by_force() {
    let old = Machine::new();
    let mut new = Machine::new();
    new.overrides.push("mirror.topics=mistyped".into());
    let source = old.start();
    source.client().create_topic("t", 1, &[]);
    let _mirror = new.start_with_source(old.port.address);

    assert_contains(&new.fail_to_promote(&[]), "has not caught up");
    assert_contains(&new.promote(&["--force"]), "mirror.topics matches none of the source's topics");
}
