//! What the program tells the person who runs it.

use std::fs;

use crate::support::*;

#[test]
fn the_start_says_where_things_are_and_ends_with_the_line_that_scripts_wait_for() {
    let dir = tempfile::tempdir().unwrap();
    let log = Process::start(dir.path(), &["http.listener=127.0.0.1:0", "advertised.listeners=PLAINTEXT://k:1"])
        .start_log
        .clone();
    for part in
        ["/data, with log.durability=fsync", "listens on 127.0.0.1:", "advertises k:1", "console is at http://127"]
    {
        assert!(log.contains(part), "{log}");
    }
    let quiet = Process::spawn(program(dir.path(), &[]).env("RUST_LOG", "error")).start_log.clone();
    assert!(log.ends_with(" Kafka Server started\n") && quiet.lines().count() == 1, "{log}{quiet}");
}

#[test]
fn as_json_each_line_is_an_object_even_the_last_of_a_failed_start() {
    let dir = tempfile::tempdir().unwrap();
    let json = || {
        let mut command = program(dir.path(), &[]);
        command.args(["--log-format", "json"]);
        command
    };
    let broker = Process::spawn(&mut json());
    let log = broker.start_log.clone() + &complaint(&mut json());
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [.., started, failed] = &lines[..] else { panic!("{log}") };
    assert!(started["message"] == "Kafka Server started" && failed["level"] == "ERROR");
}

#[test]
fn a_client_that_never_comes_back_is_explained_and_one_that_does_is_not() {
    let dir = tempfile::tempdir().unwrap();
    let ask = |broker: &Process| (0..6).for_each(|_| _ = broker.client().cluster());
    let is_explained = |advertised: &[&str], comes_back: bool| {
        let broker = Process::start(dir.path(), advertised);
        let mut working = broker.client();
        if comes_back {
            working.try_create("t", 1, &[]);
        }
        ask(&broker);
        broker.signal(rustix::process::Signal::TERM);
        broker.rest_of_log().contains("is told kafka:9092, and never comes back for more")
    };
    let elsewhere = ["advertised.listeners=PLAINTEXT://kafka:9092"];
    assert_eq!(
        [is_explained(&elsewhere, false), is_explained(&elsewhere, true), is_explained(&[], false)],
        [true, false, false]
    );
}

#[test]
fn a_long_recovery_shows_its_progress() {
    let dir = tempfile::tempdir().unwrap();
    drop(Process::start(dir.path(), &[]));
    // Reading a pipe takes until somebody writes to it.
    let (checkpoint, log) = (dir.path().join("data/checkpoint"), dir.path().join("log"));
    fs::remove_file(&checkpoint).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&checkpoint).status().unwrap().success());
    let mut broker = program(dir.path(), &[]).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    until("progress shows", || fs::read_to_string(&log).unwrap().contains("recovering: 0 of").then_some(()));
    broker.kill().and_then(|()| broker.wait()).unwrap();
}

#[test]
fn version_help_and_completions_are_printed() {
    let printed = |arguments: &[&str]| {
        let output = program(&std::env::temp_dir(), &[]).args(arguments).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(printed(&["--version"]), format!("kbroker {}\n", env!("CARGO_PKG_VERSION")));
    assert!(printed(&["--help"]).contains("Examples:"));
    assert!(["bash", "zsh", "fish"].iter().all(|shell| printed(&["completions", shell]).contains("log-format")));
}
