//! Tests of the command line, its errors and its signals.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use kafka_protocol::messages::FetchResponse;
use rustix::process::Signal;

use crate::support::*;

#[test]
fn check_prints_the_effective_settings_and_touches_nothing() {
    // The file has a byte order mark and Windows line ends.
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("b.toml"), "\u{feff}num.partitions = 3\r\n[log]\r\nretention.hours = 5\r\n").unwrap();

    let mut command = kbroker_command(dir.path(), &["num.partitions=4"]);
    let output = command.args(["--check", "--config", "b.toml"]).output().unwrap();
    assert!(output.status.success());
    let printed = String::from_utf8(output.stdout).unwrap().replace('"', "");
    assert_contains(&printed, "num.partitions = 4");
    assert_contains(&printed, "log.retention.hours = 5");
    assert!(!dir.path().join("data").exists());
}

#[test]
fn a_misspelt_setting_stops_the_start_with_its_line_and_the_right_name() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("b.toml"), "\nlog.retenton.hours = 5\n").unwrap();
    let message = failure_message(kbroker_command(dir.path(), &[]).args(["--config", "b.toml"]));
    assert_contains(&message, "b.toml:2");
    assert_contains(&message, "log.retention.hours");
}

#[test]
fn security_that_the_broker_cannot_provide_stops_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let ssl_without_key_store = "listeners=SSL://127.0.0.1:0";
    assert_contains(&failure_message(&mut kbroker_command(dir.path(), &[ssl_without_key_store])), "SSL");

    let custom_authorizer = "authorizer.class.name=com.example.Authorizer";
    assert_contains(&failure_message(&mut kbroker_command(dir.path(), &[custom_authorizer])), "authorizer.class.name");
}

#[test]
fn a_setting_without_effect_is_logged_once() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &["offsets.topic.replication.factor=3"]);
    assert_eq!(broker.start_log.matches("offsets.topic.replication.factor has no effect").count(), 1);
}

#[test]
fn a_port_in_use_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let other_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other_listener.local_addr().unwrap();
    let message = failure_message(&mut kbroker_command(dir.path(), &[&format!("listeners=PLAINTEXT://{address}")]));
    assert_contains(&message, &format!("{address}: the port is in use"));
}

#[test]
fn a_data_directory_that_is_locked_or_cannot_be_created_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let _first = BrokerProcess::start(dir.path(), &[]);
    let message = failure_message(&mut kbroker_command(dir.path(), &[]));
    assert_contains(&message, "/data is locked by another kbroker");

    let message = failure_message(&mut kbroker_command(dir.path(), &["log.dirs=data/meta.toml/x"]));
    assert_contains(&message, "meta.toml/x cannot be used");
}

#[test]
fn on_a_signal_the_broker_answers_what_is_in_flight_and_exits_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let dir = tempfile::tempdir().unwrap();
        let broker = BrokerProcess::start(dir.path(), &["log.durability=page-cache"]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);

        // Both requests arrive in one read, so the long poll is in flight once the produce is answered.
        let produce = Client::frame(12, &Client::append_request("t", &["a"]));
        let long_poll = Client::frame(12, &Client::long_poll_request("t", 1));
        client.stream.write_all(&[produce, long_poll].concat()).unwrap();
        assert_eq!(client.receive_produce(), Ok(0));

        assert_eq!(broker.stop_with(signal).code(), Some(0));
        assert_eq!(client.receive::<FetchResponse>(12).responses[0].partitions[0].high_watermark, 1);
        assert_not_contains(&BrokerProcess::start(dir.path(), &[]).start_log, "not clean");
    }
}

#[test]
fn there_can_be_many_more_partitions_than_descriptors() {
    let dir = tempfile::tempdir().unwrap();
    let kbroker = kbroker_command(dir.path(), &["log.durability=page-cache"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).arg(kbroker.get_program()).args(kbroker.get_args());
    limited.env_clear().current_dir(dir.path());

    // The second round recovers the first round's topic under the same limit.
    for offset in 0..2 {
        let broker = BrokerProcess::spawn(&mut limited);
        let mut client = broker.client();
        client.try_create_topic("t", 300, &[]);
        for partition in 0..300 {
            assert_eq!(client.try_append_to("t", partition, &["a"]), Ok(offset));
        }
        assert_eq!(values(&client.call(12, &Client::fetch_request("t", 0..300, offset))).len(), 300);
    }
}

#[test]
fn a_stop_amid_background_work_causes_no_panic() {
    let dir = tempfile::tempdir().unwrap();
    for round in 0..15 {
        let broker = BrokerProcess::start(dir.path(), &["log.retention.check.interval.ms=1"]);
        broker.client().create_topic(&format!("t{round}"), 500, &[]);
        broker.signal(Signal::TERM);
        let log = broker.read_log_to_end();
        assert_not_contains(&log, "panicked");
        assert!(broker.stop_with(Signal::TERM).success(), "{log}");
    }
}
