//! The settings of object storage, as the program and its clients see them.

use std::path::Path;

use rustix::process::Signal;

use crate::support::{
    BrokerProcess, ConfigResource, INVALID_CONFIG, NONE, S3Server, failure_message, kbroker_command, wait_until,
};

const TIERED: (&str, &str) = ("remote.storage.enable", "true");

fn store_setting(dir: &Path) -> String {
    format!("remote.storage.url=file://{}", dir.join("store").display())
}

/// Runs a broker that must refuse to start, and returns its log.
fn refused_start(dir: &Path, settings: &[&str]) -> String {
    let mut broker = BrokerProcess::launch(&mut kbroker_command(dir, settings));
    let log = broker.read_log_to_end();
    wait_until("the broker exits", || broker.exit_status().is_some());
    assert_eq!(broker.exit_status().unwrap().code(), Some(1), "{log}");
    log
}

#[test]
fn a_broker_without_a_store_tiers_no_topic() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let mut client = broker.client();
    assert_eq!(client.try_create_topic("a", 1, &[TIERED]), INVALID_CONFIG);

    client.create_topic("a", 1, &[]);
    assert_eq!(client.try_alter_configs(ConfigResource::topic("a"), &[(TIERED.0, Some("true"))]), INVALID_CONFIG);
}

#[test]
fn a_tiered_topic_needs_its_store_until_its_remote_part_is_given_up() {
    let dir = tempfile::tempdir().unwrap();
    let store = store_setting(dir.path());
    let topic = ConfigResource::topic("a");
    let broker = BrokerProcess::start(dir.path(), &[&store]);
    let mut client = broker.client();
    assert_eq!(client.try_create_topic("a", 1, &[TIERED, ("cleanup.policy", "compact")]), INVALID_CONFIG);
    client.create_topic("a", 1, &[TIERED]);
    client.append("a", &["one"]);
    for change in [(TIERED.0, None), (TIERED.0, Some("false")), ("cleanup.policy", Some("compact"))] {
        assert_eq!(client.try_alter_configs(topic, &[change]), INVALID_CONFIG);
    }
    assert!(broker.stop_with(Signal::TERM).success());

    for settings in [&[][..], &[&store, "remote.log.storage.system.enable=false"]] {
        let log = refused_start(dir.path(), settings);
        assert!(log.contains("the topic a has remote.storage.enable=true"), "{log}");
    }

    let broker = BrokerProcess::start(dir.path(), &[&store]);
    let turn_off = [(TIERED.0, Some("false")), ("remote.log.delete.on.disable", Some("true"))];
    assert_eq!(broker.client().try_alter_configs(topic, &turn_off), NONE);
    assert!(broker.stop_with(Signal::TERM).success());
    assert_eq!(BrokerProcess::start(dir.path(), &[]).client().consume("a"), ["one"]);
}

#[test]
fn an_internal_topic_cannot_be_tiered() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[&store_setting(dir.path())]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.commit_offset("g", 0);

    let changes = [(TIERED.0, Some("true")), ("cleanup.policy", Some("delete"))];
    assert_eq!(client.try_alter_configs(ConfigResource::topic("__consumer_offsets"), &changes), INVALID_CONFIG);
    assert_eq!(client.try_alter_configs(ConfigResource::topic("t"), &changes), NONE);
}

#[test]
fn a_check_reads_the_ca_file_and_sends_no_request() {
    let dir = tempfile::tempdir().unwrap();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let endpoint = format!("remote.storage.s3.endpoint=https://{}", server.local_addr().unwrap());
    let settings = ["remote.storage.url=s3://bucket", &endpoint, "remote.storage.s3.ca.location=ca.pem"];
    let mut check = kbroker_command(dir.path(), &settings);
    check.arg("--check").env("AWS_ACCESS_KEY_ID", "id").env("AWS_SECRET_ACCESS_KEY", "hunter2");

    let message = failure_message(&mut check);
    assert!(message.contains("cannot open s3://bucket: cannot read ca.pem"), "{message}");

    let ca = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(dir.path().join("ca.pem"), ca.cert.pem()).unwrap();
    let output = check.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(!String::from_utf8(output.stdout).unwrap().contains("hunter2"));
    assert!(server.accept().is_err());
}

#[test]
#[ignore = "needs an S3 server"]
fn a_broker_outlasts_an_outage_of_s3_and_then_leaves_its_backup_there() {
    let mut server = S3Server::start();
    let settings = server.settings("brokers/a");
    let mut settings: Vec<_> = settings.iter().map(String::as_str).collect();
    settings.push("remote.backup.interval.ms=50");

    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &settings);
    let mut client = broker.client();
    client.create_topic("a", 1, &[]);

    server.signal(Signal::STOP);
    client.append("a", &["frozen"]);
    server.stop();
    client.append("a", &["down"]);
    broker.read_log_until("cannot connect to http://127.0.0.1:");
    assert_eq!(client.consume("a"), ["frozen", "down"]);

    server.restart();
    assert!(broker.stop_with(Signal::TERM).success());
    let log = refused_start(tempfile::tempdir().unwrap().path(), &settings);
    assert!(log.contains("kbroker restore"), "{log}");
}
