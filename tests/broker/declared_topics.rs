//! Tests of the topics that a configuration file declares with `[[topics]]`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Writes `config` to `b.toml`, and returns a command that starts a broker with that file and `num.partitions=2`.
fn command_with_config(dir: &Path, config: &str) -> Command {
    fs::write(dir.join("b.toml"), config).unwrap();
    let mut command = kbroker_command(dir, &["num.partitions=2"]);
    command.args(["--config", "b.toml"]);
    command
}

fn partition_counts(broker: &BrokerProcess) -> Vec<usize> {
    broker.client().metadata().topics.iter().map(|topic| topic.partitions.len()).collect()
}

#[test]
fn topics_are_created_and_grown_but_never_shrunk_overwritten_or_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let first_config = "[[topics]]
        name = 'a'
        partitions = 3
        config = { retention.ms = -1 }
        [[topics]]
        name = 'b'
        [[topics]]
        name = 'c'";
    let broker = BrokerProcess::spawn(&mut command_with_config(dir.path(), first_config));
    assert_eq!(partition_counts(&broker), [3, 2, 2]);
    broker.kill();

    // This file tries to shrink `a` and change its retention, grows `b`, and leaves `c` out.
    let second_config = "[[topics]]
        name = 'a'
        partitions = 1
        config = { retention.ms = 5, max.message.bytes = 100 }
        [[topics]]
        name = 'b'
        partitions = 4";
    let broker = BrokerProcess::spawn(&mut command_with_config(dir.path(), second_config));
    assert_eq!(partition_counts(&broker), [3, 4, 2]);
    for conflict in ["has 3 partitions and is declared with 1", "has retention.ms=\"-1\" and is declared with \"5\""] {
        assert_contains(&broker.start_log, &format!("b.toml:1: conflict: topic a {conflict}"));
    }

    // A config that the topic did not have yet is applied.
    assert_eq!(broker.client().try_append("a", &[&"x".repeat(200)]), Err(MESSAGE_TOO_LARGE));
}

#[test]
fn an_invalid_topic_stops_the_start_and_is_named() {
    let dir = tempfile::tempdir().unwrap();
    for (names, reason) in [
        (["a", "b c"], "b.toml:3: the topic \"b c\""),
        (["a", "a"], "already exists"),
        (["a.b", "a_b"], "collides with"),
        (["a", "__consumer_offsets"], "the broker's own state"),
    ] {
        let config = names.map(|name| format!("[[topics]]\nname = '{name}'\n")).concat();
        let check_message = failure_message(command_with_config(dir.path(), &config).arg("--check"));
        assert_contains(&check_message, reason);

        let start_message = failure_message(&mut command_with_config(dir.path(), &config));
        assert_eq!(start_message, check_message);
    }
}
