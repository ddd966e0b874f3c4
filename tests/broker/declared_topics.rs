//! `[[topics]]`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

fn declaring(dir: &Path, text: &str) -> Command {
    fs::write(dir.join("b.toml"), text).unwrap();
    let mut command = program(dir, &["num.partitions=2"]);
    command.args(["--config", "b.toml"]);
    command
}

#[test]
fn topics_are_created_and_grown_but_never_shrunk_overwritten_or_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let counts =
        |broker: &Process| Vec::from_iter(broker.client().cluster().topics.iter().map(|it| it.partitions.len()));
    let first = "[[topics]]\nname = 'a'\npartitions = 3\nconfig = { retention.ms = -1 }\n[[topics]]\nname = 'b'\n[[topics]]\nname = 'c'";
    assert_eq!(counts(&Process::spawn(&mut declaring(dir.path(), first))), [3, 2, 2]);

    let second = "[[topics]]\nname = 'a'\npartitions = 1\nconfig = { retention.ms = 5, max.message.bytes = 100 }\n\
                  [[topics]]\nname = 'b'\npartitions = 4";
    let broker = Process::spawn(&mut declaring(dir.path(), second));
    assert_eq!(counts(&broker), [3, 4, 2]);
    for conflict in ["has 3 partitions and is declared with 1", "has retention.ms=\"-1\" and is declared with \"5\""] {
        assert!(broker.start_log.contains(&format!("b.toml:1: conflict: topic a {conflict}")), "{}", broker.start_log);
    }
    assert_eq!(broker.client().produce("a", 0, batch(&[&"x".repeat(200)], None)), Err(10));
}

#[test]
fn a_topic_that_cannot_be_stops_the_start_and_is_named() {
    let dir = tempfile::tempdir().unwrap();
    for (names, expected) in [
        (["a", "b c"], "b.toml:3: the topic \"b c\""),
        (["a", "a"], "already exists"),
        (["a.b", "a_b"], "collides with"),
        (["a", "__consumer_offsets"], "the broker's own state"),
    ] {
        let text = names.map(|name| format!("[[topics]]\nname = '{name}'\n")).concat();
        let said = complaint(declaring(dir.path(), &text).arg("--check"));
        assert!(said.contains(expected) && complaint(&mut declaring(dir.path(), &text)) == said, "{said}");
    }
}
