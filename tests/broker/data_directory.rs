//! Tests of what the broker does with the files that it finds in its data directory.

use std::fs;

use kbroker::{Broker, Config};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_directory_of_a_newer_format_or_of_kafka_is_refused_untouched() {
    for (file, content, reason) in [
        ("meta.toml", "format_version = 999\nsomething = 'new'\n", "has format version 999"),
        ("meta.toml", "format_version = 3\ncluster_id = 'a'\n", "has format version 3, and this kbroker reads up to 2"),
        ("meta.toml", "\0\0\0", "meta.toml is missing or unreadable"),
        ("meta.properties", "version=1\n", "belongs to Apache Kafka"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(file), content).unwrap();
        let files_before = files_under(dir.path());

        let config = Config::new().set("listeners", "PLAINTEXT://127.0.0.1:0").set("log.dirs", dir.path().display());
        let error = Broker::start(&config).unwrap_err();
        assert_contains(&error.to_string(), reason);
        assert_eq!(files_under(dir.path()), files_before);
    }
}

#[test]
fn both_the_directory_and_a_file_are_locked_and_either_lock_keeps_every_command_out() {
    let dir = tempfile::tempdir().unwrap();
    let broker = BrokerProcess::start(dir.path(), &[]);
    let locks = ["data", "data/.lock"].map(|name| fs::File::open(dir.path().join(name)).unwrap());
    for lock in &locks {
        assert!(matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)));
    }
    assert!(broker.stop_with(Signal::TERM).success());

    // An earlier release shows only the directory's lock, and a broker on another machine only the file's.
    let files_before = files_under(dir.path());
    for lock in &locks {
        lock.try_lock().unwrap();
        for arguments in [&[][..], &["verify"], &["export", "--to", "out"]] {
            let message = failure_message(kbroker_command(dir.path(), &[]).args(arguments));
            assert_contains(&message, "is locked by another kbroker");
        }
        lock.unlock().unwrap();
    }
    assert_eq!(files_under(dir.path()), files_before);
}

#[test]
fn lost_metadata_deletes_no_data_and_a_new_topic_inherits_none() {
    let mut broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["precious"]);

    broker.restart_with(|dir| fs::remove_dir_all(dir.join("metadata")).unwrap());
    let mut client = broker.client();
    assert!(broker.path("t-0").exists());

    // A new topic of the same name starts empty, and the old files move to `unclaimed`.
    client.create_topic("t", 1, &[]);
    assert_eq!(client.append("t", &["new"]), 0);
    let unclaimed = files_under(&broker.path("unclaimed"));
    assert!(unclaimed.values().any(|content| contains_text(content, "precious")));
}

#[test]
fn files_appear_with_the_first_record_and_are_deleted_with_their_topic() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);
    client.append("t", &["a"]);

    let files = files_under(&broker.path("t-0"));
    let names: Vec<_> = files.keys().map(|path| path.file_name().unwrap()).collect();
    assert_eq!(names, ["00000000000000000000.index", "00000000000000000000.log", "00000000000000000000.timeindex"]);
    assert!(!broker.path("t-1").exists());

    client.delete_topic("t");
    assert!(!broker.path("t-0").exists());
    wait_until("the files are removed", || fs::read_dir(broker.path("deleted")).unwrap().next().is_none());
}

#[test]
fn damage_anywhere_in_the_metadata_neither_stops_the_start_nor_deletes_a_recreated_topic() {
    for position in (30..600).step_by(45) {
        let mut broker = EmbeddedBroker::start(&[]);
        let mut client = broker.client();
        client.create_topic("t", 1, &[]);
        client.delete_topic("t");
        client.create_topic("t", 1, &[]);
        client.append("t", &["precious"]);
        drop(client);

        broker.restart_with(|dir| {
            let segment = dir.join("metadata").join(FIRST_SEGMENT);
            let mut bytes = fs::read(&segment).unwrap();
            let position = position % bytes.len();
            bytes[position] ^= 1;
            fs::write(segment, bytes).unwrap();
        });
        assert!(broker.path("t-0").exists());
    }
}
