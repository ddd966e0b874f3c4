//! Tests of what the program tells the person who runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn the_start_log_says_where_things_are_and_ends_with_the_line_that_scripts_wait_for() {
    let dir = tempfile::tempdir().unwrap();
    let broker =
        BrokerProcess::start(dir.path(), &["http.listener=127.0.0.1:0", "advertised.listeners=PLAINTEXT://k:1"]);
    let log = &broker.start_log;
    assert_contains(log, "/data, with log.durability=fsync");
    assert_contains(log, "listens on 127.0.0.1:");
    assert_contains(log, "advertises k:1");
    assert_contains(log, "console is at http://127");
    assert!(log.ends_with(" Kafka Server started\n"), "{log}");
    broker.kill();

    // The last line is printed even when only errors are logged.
    let quiet_broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).env("RUST_LOG", "error"));
    assert_eq!(quiet_broker.start_log.lines().count(), 1, "{}", quiet_broker.start_log);
}

#[test]
fn in_json_format_each_line_is_an_object_even_the_last_of_a_failed_start() {
    let dir = tempfile::tempdir().unwrap();
    let json_command = || {
        let mut command = kbroker_command(dir.path(), &[]);
        command.args(["--log-format", "json"]);
        command
    };

    // The second start fails, because the first broker has locked the data directory.
    let broker = BrokerProcess::spawn(&mut json_command());
    let log = broker.start_log.clone() + &failure_message(&mut json_command());

    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [.., started, failed] = &lines[..] else { panic!("{log}") };
    assert_eq!(started["message"], "Kafka Server started");
    assert_eq!(failed["level"], "ERROR");
}

/// Runs a broker for one client that does `work`, and six that only fetch metadata. Returns the log after the start.
fn log_after_bootstrap_only_clients(dir: &Path, overrides: &[&str], work: impl FnOnce(&mut Client)) -> String {
    let broker = BrokerProcess::start(dir, overrides);
    let mut working_client = broker.client();
    work(&mut working_client);
    for _ in 0..6 {
        broker.client().metadata();
    }
    broker.signal(Signal::TERM);
    broker.read_log_to_end()
}

#[test]
fn clients_that_only_bootstrap_cause_a_hint_about_the_advertised_address() {
    const HINT: &str = "is told kafka:9092, and never comes back for more";

    let dir = tempfile::tempdir().unwrap();
    let advertised_elsewhere = ["advertised.listeners=PLAINTEXT://kafka:9092"];
    let log = log_after_bootstrap_only_clients(dir.path(), &advertised_elsewhere, |_| {});
    assert_contains(&log, HINT);

    // A client that gets past the bootstrap shows that the advertised address works.
    let log = log_after_bootstrap_only_clients(dir.path(), &advertised_elsewhere, |client| {
        client.try_create_topic("t", 1, &[]);
    });
    assert_not_contains(&log, HINT);

    // The hint does not appear if the broker advertises the address that the clients reached.
    let log = log_after_bootstrap_only_clients(dir.path(), &[], |_| {});
    assert_not_contains(&log, HINT);
}

#[test]
fn a_long_recovery_shows_its_progress() {
    let dir = tempfile::tempdir().unwrap();
    BrokerProcess::start(dir.path(), &[]).kill();

    // Recovery blocks on a checkpoint that is a named pipe, because nothing writes to the pipe.
    let checkpoint = dir.path().join("data/checkpoint");
    fs::remove_file(&checkpoint).unwrap();
    assert!(Command::new("mkfifo").arg(&checkpoint).status().unwrap().success());

    let log_path = dir.path().join("log");
    let mut child = kbroker_command(dir.path(), &[]).stderr(fs::File::create(&log_path).unwrap()).spawn().unwrap();
    wait_until("progress shows", || fs::read_to_string(&log_path).unwrap().contains("recovering: 0 of"));
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn version_help_and_completions_are_printed() {
    let stdout_of = |arguments: &[&str]| {
        let output = kbroker_command(&std::env::temp_dir(), &[]).args(arguments).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(stdout_of(&["--version"]), format!("kbroker {}\n", env!("CARGO_PKG_VERSION")));
    assert_contains(&stdout_of(&["--help"]), "Examples:");
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&stdout_of(&["completions", shell]), "log-format");
    }
}
