//! The command line, its errors and its signals.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use kafka_protocol::messages::FetchResponse;
use rustix::process::Signal;

use crate::support::*;

#[test]
fn check_prints_the_effective_settings_and_touches_nothing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("b.toml"), "\u{feff}num.partitions = 3\r\n[log]\r\nretention.hours = 5\r\n").unwrap();
    let output = program(dir.path(), &["num.partitions=4"]).args(["--check", "--config", "b.toml"]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap().replace('"', "");
    assert!(
        output.status.success()
            && printed.contains("num.partitions = 4")
            && printed.contains("log.retention.hours = 5")
    );
    assert!(!dir.path().join("data").exists());
}

#[test]
fn a_misspelt_setting_stops_the_start_with_its_place_and_the_right_name() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("b.toml"), "\nlog.retenton.hours = 5\n").unwrap();
    let said = complaint(program(dir.path(), &[]).args(["--config", "b.toml"]));
    assert!(said.contains("b.toml:2") && said.contains("log.retention.hours"), "{said}");
}

#[test]
fn security_that_is_not_built_stops_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let authorizer = "authorizer.class.name=com.example.Authorizer";
    for (setting, named) in [("listeners=SSL://127.0.0.1:0", "SSL"), (authorizer, "authorizer.class.name")] {
        assert!(complaint(&mut program(dir.path(), &[setting])).contains(named));
    }
}

#[test]
fn a_setting_without_effect_is_logged_once() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &["offsets.topic.replication.factor=3"]);
    assert_eq!(broker.start_log.matches("offsets.topic.replication.factor has no effect").count(), 1);
}

#[test]
fn a_port_in_use_is_named() {
    let (dir, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    let said = complaint(&mut program(dir.path(), &[&format!("listeners=PLAINTEXT://{address}")]));
    assert!(said.contains(&format!("{address}: the port is in use")), "{said}");
}

#[test]
fn a_data_directory_that_is_locked_or_cannot_be_made_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let _first = Process::start(dir.path(), &[]);
    assert!(complaint(&mut program(dir.path(), &[])).contains("/data is locked by another kbroker"));
    assert!(complaint(&mut program(dir.path(), &["log.dirs=data/meta.toml/x"])).contains("meta.toml/x cannot be used"));
}

#[test]
fn a_signal_answers_what_is_in_flight_and_exits_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let dir = tempfile::tempdir().unwrap();
        let broker = Process::start(dir.path(), &["log.durability=page-cache"]);
        let mut client = broker.client();
        client.create("t", 1, &[]);
        // Both arrive in one read, so the long poll is in flight once the produce is answered.
        let produce = Client::frame(12, &Client::produce_request("t", 0, batch(&["a"], None)));
        let poll = Client::frame(12, &Client::fetch_request("t", 0..1, 1).with_min_bytes(1).with_max_wait_ms(i32::MAX));
        std::io::Write::write_all(&mut client.stream, &[produce, poll].concat()).unwrap();
        assert_eq!(client.produced(), Ok(0));
        assert_eq!(broker.end(signal).code(), Some(0));
        assert_eq!(client.receive::<FetchResponse>(12).responses[0].partitions[0].high_watermark, 1);
        assert!(!Process::start(dir.path(), &[]).start_log.contains("not clean"));
    }
}

#[test]
fn there_can_be_many_more_partitions_than_descriptors() {
    let dir = tempfile::tempdir().unwrap();
    let plain = program(dir.path(), &["log.durability=page-cache"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).arg(plain.get_program()).args(plain.get_args());
    for round in 0..2 {
        let broker = Process::spawn(limited.env_clear().current_dir(dir.path()));
        let mut client = broker.client();
        client.try_create("t", 300, &[]);
        (0..300).for_each(|partition| assert_eq!(client.produce("t", partition, batch(&["a"], None)), Ok(round)));
        assert_eq!(values(&client.call(12, &Client::fetch_request("t", 0..300, round))).len(), 300);
    }
}

#[test]
fn a_stop_amid_background_work_causes_no_panic() {
    let dir = tempfile::tempdir().unwrap();
    for round in 0..15 {
        let broker = Process::start(dir.path(), &["log.retention.check.interval.ms=1"]);
        broker.client().create(&format!("t{round}"), 500, &[]);
        broker.signal(Signal::TERM);
        let log = broker.rest_of_log();
        assert!(!log.contains("panicked") && broker.end(Signal::TERM).success(), "{log}");
    }
}
