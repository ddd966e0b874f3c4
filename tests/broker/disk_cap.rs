//! `log.disk.max.bytes`.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::support::*;

const CAP: u64 = 16 << 20;
const STORAGE_ERROR: i16 = 56;

/// Files may go while it looks.
fn size(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| size(&entry.path()));
    inside.sum::<u64>() + fs::metadata(path).map_or(0, |found| found.len())
}

#[test]
fn the_oldest_segments_of_delete_topics_make_room() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Process::start(dir.path(), &[&format!("log.disk.max.bytes={CAP}")]);
    let (mut client, value) = (broker.client(), format!("key={}", "x".repeat(100_000)));
    client.create("table", 1, &[("cleanup.policy", "compact")]);
    ["old", "new"].iter().for_each(|name| client.create(name, 1, &[]));
    for (topic, batches) in [("table", 1), ("old", 50), ("new", 400)] {
        for _ in 0..batches {
            client.append(topic, &[&value]);
            assert!(size(dir.path()) <= CAP);
        }
    }
    assert_eq!((client.bounds("table"), client.bounds("old")), ((0, 1), (50, 50)));
    assert!(client.consume("new").len() * value.len() > CAP as usize * 2 / 3);
    assert!(broker.log_until("(log.disk.max.bytes)").contains("old-0"));

    broker.end(Signal::TERM);
    let _lower = Process::start(dir.path(), &[&format!("log.disk.max.bytes={}", CAP / 4)]);
    until("the lower cap is kept", || (size(dir.path()) <= CAP / 4).then_some(()));
}

#[test]
fn with_nothing_to_drop_writes_are_refused_until_there_is_room() {
    let broker = Embedded::start(&[("log.disk.max.bytes", &CAP.to_string())]);
    let (mut client, value) = (broker.client(), format!("key={}", "x".repeat(100_000)));
    ["table", "other"].iter().for_each(|name| client.create(name, 1, &[("cleanup.policy", "compact")]));
    let refusal = (0..200).find_map(|_| client.produce("table", 0, batch(&[&value], None)).err());
    assert!(refusal == Some(STORAGE_ERROR) && size(&broker.path("")) <= CAP);
    client.delete("table");
    until("writes resume", || client.produce("other", 0, batch(&[&value], None)).ok());
}
