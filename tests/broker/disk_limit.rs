//! Tests of `log.disk.max.bytes`, the limit on the size of the data directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const LIMIT_BYTES: u64 = 16 << 20;

/// Returns the size of `path` and everything under it. A file that the broker deletes meanwhile counts as empty.
fn disk_usage(path: &Path) -> u64 {
    let mut total = 0;
    if let Ok(entries) = fs::read_dir(path) {
        for entry in entries.filter_map(Result::ok) {
            total += disk_usage(&entry.path());
        }
    }
    total + fs::metadata(path).map_or(0, |metadata| metadata.len())
}

fn large_keyed_value() -> String {
    format!("key={}", "x".repeat(100_000))
}

#[test]
fn the_oldest_segments_of_topics_with_the_delete_policy_make_room() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[&format!("log.disk.max.bytes={LIMIT_BYTES}")]);
    let mut client = broker.client();
    client.create_topic("table", 1, &[("cleanup.policy", "compact")]);
    client.create_topic("old", 1, &[]);
    client.create_topic("new", 1, &[]);

    let value = large_keyed_value();
    for (topic, batch_count) in [("table", 1), ("old", 50), ("new", 400)] {
        for _ in 0..batch_count {
            client.append(topic, &[&value]);
            assert!(disk_usage(dir.path()) <= LIMIT_BYTES);
        }
    }

    // The compacted topic is untouched, the older topic is emptied, and the newer one fills most of the limit.
    assert_eq!(client.start_and_end_offsets("table"), (0, 1));
    assert_eq!(client.start_and_end_offsets("old"), (50, 50));
    let retained_bytes = client.consume("new").len() * value.len();
    assert!(retained_bytes > LIMIT_BYTES as usize * 2 / 3);
    assert_contains(&broker.read_log_until("(log.disk.max.bytes)"), "old-0");

    // A lower limit is enforced after a restart, without any write.
    broker.stop_with(Signal::TERM);
    let lower_limit = LIMIT_BYTES / 4;
    let _broker = BrokerProcess::start(dir.path(), &[&format!("log.disk.max.bytes={lower_limit}")]);
    wait_until("the lower limit is kept", || disk_usage(dir.path()) <= lower_limit);
}

#[test]
fn with_nothing_to_delete_writes_are_refused_until_there_is_room() {
    let broker = EmbeddedBroker::start(&[("log.disk.max.bytes", &LIMIT_BYTES.to_string())]);
    let mut client = broker.client();
    client.create_topic("table", 1, &[("cleanup.policy", "compact")]);
    client.create_topic("other", 1, &[("cleanup.policy", "compact")]);

    let value = large_keyed_value();
    let first_error = (0..200).find_map(|_| client.try_append("table", &[&value]).err());
    assert_eq!(first_error, Some(KAFKA_STORAGE_ERROR));
    assert!(disk_usage(&broker.path("")) <= LIMIT_BYTES);

    client.delete_topic("table");
    wait_until("writes resume", || client.try_append("other", &[&value]).is_ok());
}

/// Returns `command` in a form that has to obey the permissions of files, which root otherwise need not.
fn bound_by_permissions(command: Command) -> Command {
    if !rustix::process::geteuid().is_root() {
        return command;
    }
    let mut bound = Command::new("setpriv");
    bound.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(command.get_program()).args(command.get_args());
    bound.current_dir(command.get_current_dir().unwrap());
    for (removed_variable, _) in command.get_envs() {
        bound.env_remove(removed_variable);
    }
    bound
}

#[test]
fn a_directory_that_the_broker_may_not_read_does_not_keep_records_out() {
    let dir = tempfile::tempdir().unwrap();
    let foreign_dir = dir.path().join("data/lost+found");
    fs::create_dir_all(foreign_dir.join("entry")).unwrap();

    // The first mode forbids listing the directory, and the second forbids inspecting its entries.
    for (mode, topic) in [(0o000, "t"), (0o400, "u")] {
        fs::set_permissions(&foreign_dir, fs::Permissions::from_mode(mode)).unwrap();
        let command = kbroker_command(dir.path(), &[&format!("log.disk.max.bytes={LIMIT_BYTES}")]);
        let broker = BrokerProcess::spawn(&mut bound_by_permissions(command));
        let mut client = broker.client();
        client.create_topic(topic, 1, &[]);
        assert_eq!(client.try_append(topic, &["a"]), Ok(0));
    }
    fs::set_permissions(&foreign_dir, fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn health_fails_while_the_segments_that_are_in_the_way_cannot_be_removed() {
    let dir = tempfile::tempdir().unwrap();
    let command = kbroker_command(dir.path(), &[&format!("log.disk.max.bytes={LIMIT_BYTES}")]);
    let broker = BrokerProcess::spawn(&mut bound_by_permissions(command));
    let is_healthy = || run_health_command("PLAINTEXT", broker.addresses[0], &[]).status.success();
    let mut client = broker.client();
    let value = large_keyed_value();
    for topic in ["old", "new"] {
        client.create_topic(topic, 1, &[]);
        client.append(topic, &[&value]);
    }

    let set_mode = |mode| fs::set_permissions(dir.path().join("data/old-0"), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o500);
    wait_until("records are refused", || client.try_append("new", &[&value]).is_err());
    assert!(!is_healthy());

    set_mode(0o700);
    client.append("new", &[&value]);
    assert!(is_healthy());
}
