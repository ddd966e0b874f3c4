//! The arguments of `kbroker restore` and `kbroker backup`, and how `kbroker backup now` reaches its broker.

use std::fs;

use rustix::process::Signal;

use super::machine::{DirectoryStore, Machine};
use crate::replica_set::certificates::Authority;
use crate::support::acls::AUTHORIZER;
use crate::support::*;

const USERS: &str = r#"
    [[users]]
    name = "app"
    password = "app-secret"

    [[users]]
    name = "admin"
    password = "admin-secret"
"#;

/// Returns a store with a backup of the topic `t`, and the stopped machine that has made it.
fn store_with_backup() -> (DirectoryStore, Machine) {
    let store = DirectoryStore::new();
    let machine = store.machine(&[]);
    let broker = machine.start();
    broker.client().create_topic("t", 3, &[]);
    broker.client().append("t", &["a"]);
    assert!(broker.stop_with(Signal::TERM).success());
    (store, machine)
}

#[test]
fn a_restore_takes_only_an_empty_directory() {
    let (store, used) = store_with_backup();
    let files = files_under(&used.path(""));
    assert_contains(&used.fail(&["restore"]), "is not empty");
    assert!(files_under(&used.path("")) == files);

    let new = store.machine(&[]);
    let volume = new.dir.path().join("volume");
    fs::create_dir_all(volume.join("lost+found")).unwrap();
    fs::write(volume.join("notes.txt"), "").unwrap();
    assert_contains(&new.fail(&["restore", "volume"]), "is not empty");
    fs::remove_file(volume.join("notes.txt")).unwrap();
    assert_contains(&new.run(&["restore", "volume"]), "restored 1 topics with 3 partitions");
    assert!(!new.path("").exists());
}

#[test]
fn mistakes_in_the_arguments_and_the_settings_are_explained() {
    let (store, _) = store_with_backup();
    let new = store.machine(&[]);
    assert_contains(&new.fail(&["restore", "--at", "noon"]), "is not a time");
    assert_contains(&new.fail(&["restore", "--at", "2020-01-01 09:30"]), "its oldest restore point is 20");
    assert_contains(&store.machine(&["cluster.id=other"]).fail(&["restore"]), "the backup is that of the cluster");
    assert_contains(&new.fail(&["backup", "now"]), "cannot connect to the broker");

    let unused_store = DirectoryStore::new();
    let mut without_store = Machine::new(&[]);
    without_store.unset("remote.backup.interval.ms");
    for arguments in [&["restore"][..], &["restore", "--list"], &["backup", "verify"]] {
        assert_contains(&unused_store.machine(&[]).fail(arguments), "there is no backup in file://");
        assert_contains(&without_store.fail(arguments), "no remote.storage.url");
    }
    let _broker = without_store.start();
    assert_contains(&without_store.fail(&["backup", "now"]), "it has no remote.storage.url");
}

#[test]
fn the_list_gives_many_points_as_one_range() {
    let (store, machine) = store_with_backup();
    let broker = machine.start();
    for _ in 0..3 {
        broker.client().append("t", &["b"]);
        machine.back_up();
    }

    let listing = machine.run(&["restore", "--list"]);
    let point_count = store.keys("snapshots").len() + store.keys("increments").len();
    assert_eq!(listing.lines().count(), 3, "{listing}");
    assert!(listing.lines().nth(1).unwrap().ends_with(&format!(" {point_count}")), "{listing}");
}

#[test]
fn backup_now_logs_in_over_tls_and_needs_alter_on_the_cluster() {
    let authority = Authority::new();
    let users_file = authority.write("users.toml", USERS);
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let store = DirectoryStore::new();
        let mut machine = store.machine(&[AUTHORIZER, "super.users=User:admin"]);
        machine.set(&format!("listeners=SASL_SSL://{}", machine.port.address));
        machine.set(&format!("sasl.enabled.mechanisms={mechanism}"));
        machine.set(&format!("ssl.keystore.location={}", authority.key_store(None)));
        let _broker = BrokerProcess::spawn(&mut machine.command(&["--config", &users_file]));

        let back_up = ["--config", &users_file, "backup", "now"];
        assert_contains(&machine.run(&back_up), "the store has everything");
        assert_contains(&machine.fail(&[&back_up[..], &["--user", "app"]].concat()), "lacks the right Alter");
        assert_contains(&machine.fail(&[&back_up[..], &["--user", "nobody"]].concat()), "add \"nobody\"");
        assert!(machine.run(&["--config", &users_file, "health"]).ends_with("is healthy\n"));

        // No password goes to a server that does not have the listener's certificate.
        let stranger = Authority::new();
        machine.set(&format!("ssl.keystore.location={}", stranger.key_store(None)));
        assert_contains(&machine.fail(&back_up), "certificate");
    }
}
