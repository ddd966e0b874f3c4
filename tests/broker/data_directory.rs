//! What the broker does with the files that it finds.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn files_under(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] })
        .collect();
    files.sort();
    files
}

#[test]
fn a_directory_of_a_newer_format_or_of_kafka_is_refused_untouched() {
    for (file, content, reason) in [
        ("meta.toml", "format_version = 999\nsomething = 'new'\n", "has format version 999"),
        ("meta.toml", "\0\0\0", "meta.toml is missing or unreadable"),
        ("meta.properties", "version=1\n", "belongs to Apache Kafka"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(file), content).unwrap();
        let before = files_under(dir.path());
        let error = kbroker::Broker::start(&config(dir.path())).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        assert_eq!(files_under(dir.path()), before);
    }
}

#[test]
fn lost_metadata_deletes_no_data_and_a_new_topic_inherits_none() {
    let mut broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 1, &[]);
    client.append("t", &["precious"]);
    broker.restart(|dir| fs::remove_dir_all(dir.join("metadata")).unwrap());
    let mut client = broker.client();
    assert!(broker.path("t-0").exists());
    client.create("t", 1, &[]);
    assert_eq!(client.append("t", &["new"]), 0);
    let kept = files_under(&broker.path("unclaimed"));
    assert!(kept.iter().any(|(_, bytes)| bytes.windows(8).any(|window| window == b"precious")));
}

#[test]
fn files_appear_with_the_first_record_and_go_with_their_topic() {
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    client.create("t", 2, &[]);
    client.append("t", &["a"]);
    let names = files_under(&broker.path("t-0")).into_iter().map(|(path, _)| path.file_name().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(names),
        ["index", "log", "timeindex"].map(|extension| format!("{:020}.{extension}", 0)).map(std::ffi::OsString::from)
    );
    assert!(!broker.path("t-1").exists());
    client.delete("t");
    assert!(!broker.path("t-0").exists());
    until("the files are removed", || fs::read_dir(broker.path("deleted")).unwrap().next().is_none().then_some(()));
}

#[test]
fn damage_anywhere_in_the_metadata_neither_stops_the_start_nor_deletes_a_recreated_topic() {
    for position in (30..600).step_by(45) {
        let mut broker = Embedded::start(&[]);
        let mut client = broker.client();
        client.create("t", 1, &[]);
        client.delete("t");
        client.create("t", 1, &[]);
        client.append("t", &["precious"]);
        drop(client);
        broker.restart(|dir| {
            let path = dir.join(format!("metadata/{:020}.log", 0));
            let mut bytes = fs::read(&path).unwrap();
            let position = position % bytes.len();
            bytes[position] ^= 1;
            fs::write(path, bytes).unwrap();
        });
        assert!(broker.path("t-0").exists());
    }
}
