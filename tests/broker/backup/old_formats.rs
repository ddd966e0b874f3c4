//! A test that the broker opens a data directory of format 2, and reads and restores the store that belongs to it.
//!
//! `formats/2` and `formats/2-store` are what `write_directory_and_store` left when that format was new. They never change.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::machine::{DirectoryStore, Machine};
use crate::old_formats::{self, fixture_path};
use crate::support::*;

const TOPIC: ConfigResource = ConfigResource::topic("t");

fn machine_of(store: &DirectoryStore) -> Machine {
    let tiering = [
        "log.retention.check.interval.ms=20",
        "remote.log.manager.task.interval.ms=20",
        "remote.fetch.max.wait.ms=30000",
    ];
    store.machine(&[&old_formats::OVERRIDES[..], &tiering].concat())
}

/// Returns a machine and its store, with all that format 1 has. The transactions of `t-1` are only in a tiered segment,
/// and the newest restore point is an increment.
fn write_directory_and_store() -> (Machine, DirectoryStore) {
    let store = DirectoryStore::new();
    let machine = machine_of(&store);
    copy_tree(&fixture_path(1), &machine.path(""));
    let broker = machine.start();
    machine.back_up();

    let mut client = broker.client();
    client.set_config(TOPIC, "segment.ms", "1");
    client.try_append_to("t", 1, &["local"]).unwrap();
    client.delete_config(TOPIC, "segment.ms");
    client.set_config(TOPIC, "remote.storage.enable", "true");
    client.set_config(TOPIC, "local.retention.bytes", "1");
    wait_until("the first segment has left the disk", || !machine.path("t-1").join(FIRST_SEGMENT).exists());
    assert!(broker.stop_with(Signal::TERM).success());
    assert!(!store.keys("increments").is_empty());

    // This file only holds disk space, so it is not worth keeping in the repository.
    fs::remove_file(machine.path("reserve")).unwrap();
    (machine, store)
}

fn copy_of_store(root: &Path) -> DirectoryStore {
    let store = DirectoryStore::new();
    fs::remove_dir(store.root()).unwrap();
    copy_tree(root, &store.root());
    store
}

/// Checks a copy of the directory, and a restore from a copy of the store.
fn assert_nothing_is_lost(data_dir: &Path, store_root: &Path) {
    for is_restored in [false, true] {
        let store = copy_of_store(store_root);
        let machine = machine_of(&store);
        assert_contains(&machine.run(&["backup", "verify"]), "1 tiered segments");
        if is_restored {
            machine.run(&["restore"]);
        } else {
            copy_tree(data_dir, &machine.path(""));
        }

        let broker = machine.start();
        assert!(!machine.path("t-1").join(FIRST_SEGMENT).exists());
        old_formats::assert_has_everything(broker.addresses[0]);
        assert_eq!(values(&broker.client().call(12, &Client::fetch_request("t", 1..2, 4))), ["local"]);
        machine.back_up();
    }
}

#[test]
fn a_directory_of_format_2_and_its_store_open_with_nothing_lost() {
    let (machine, store) = write_directory_and_store();
    let meta: toml::Table = fs::read_to_string(machine.path("meta.toml")).unwrap().parse().unwrap();
    let current_version = meta["format_version"].as_integer().unwrap();
    let store_fixture = |version: i64| PathBuf::from(format!("{}-store", fixture_path(version).display()));

    if !fixture_path(current_version).exists() {
        let kept_dir = machine.dir.keep();
        copy_tree(&store.root(), &kept_dir.join("store"));
        let fixtures = [fixture_path(current_version), store_fixture(current_version)];
        panic!("the format is new; commit data and store in {kept_dir:?} as {fixtures:?}");
    }
    assert_nothing_is_lost(&machine.path(""), &store.root());

    for version in 2..=current_version {
        assert_nothing_is_lost(&fixture_path(version), &store_fixture(version));
    }
}
