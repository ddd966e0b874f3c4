//! When the broker uploads, how many objects that takes, and when they are removed.

use rustix::process::Signal;

use super::machine::{DirectoryStore, Machine, QUICK_BACKUPS};
use crate::support::*;

const AGE: &str = "kbroker_backup_age_seconds";

fn request_count(machine: &Machine) -> f64 {
    let count = |kind| machine.http().metric(&format!("kbroker_remote_requests_total{{kind=\"{kind}\"}}")).unwrap();
    ["put", "get", "list", "delete"].into_iter().map(count).sum()
}

/// Waits until the broker has completed a backup that began after this call.
fn wait_for_timed_backup(machine: &Machine) {
    let start = std::time::Instant::now();
    wait_until("a backup has completed", || {
        let waited = start.elapsed().as_secs_f64();
        machine.http().metric(AGE).is_some_and(|age| age + 0.002 < waited)
    });
}

#[test]
fn records_go_up_at_each_interval() {
    let store = DirectoryStore::new();
    let lost = store.machine(&[QUICK_BACKUPS]);
    let broker = lost.start();
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["a"]);
    wait_for_timed_backup(&lost);
    assert!(lost.http().metric("kbroker_backup_uploaded_bytes_total").unwrap() > 0.0);
    broker.kill();

    assert_eq!(store.machine(&[]).restore_and_start().client().consume("t"), ["a"]);
}

#[test]
fn a_clean_stop_uploads_the_last_records() {
    let store = DirectoryStore::new();
    let lost = store.machine(&[]);
    let broker = lost.start();
    lost.back_up();
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["last"]);
    assert!(broker.stop_with(Signal::TERM).success());

    assert_eq!(store.machine(&[]).restore_and_start().client().consume("t"), ["last"]);
}

#[test]
fn an_idle_broker_sends_no_request_and_its_backup_stays_young() {
    let store = DirectoryStore::new();
    let machine = store.machine(&[QUICK_BACKUPS]);
    let broker = machine.start();
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["a"]);
    wait_for_timed_backup(&machine);
    let files = files_under(&store.root());

    // The first collection of garbage may still be listing.
    wait_until("five backups in a row need no request", || {
        let requests = request_count(&machine);
        for _ in 0..5 {
            wait_for_timed_backup(&machine);
        }
        request_count(&machine) == requests
    });
    assert!(files_under(&store.root()) == files);
}

#[test]
fn a_backup_of_many_partitions_takes_as_many_objects_as_one_of_a_single_partition() {
    let store = DirectoryStore::new();
    let machine = store.machine(&["log.durability=page-cache"]);
    let broker = machine.start();
    let mut client = broker.client();
    client.create_topic("t", 200, &[]);
    machine.back_up();

    let mut objects_for = |partitions| {
        let count_before = files_under(&store.root()).len();
        for partition in 0..partitions {
            client.try_append_to("t", partition, &["a"]).unwrap();
        }
        machine.back_up();
        files_under(&store.root()).len() - count_before
    };
    assert_eq!(objects_for(1), 2);
    assert_eq!(objects_for(200), 2);
}

#[test]
fn the_records_of_a_deleted_topic_leave_the_store_after_the_retention() {
    let store = DirectoryStore::new();
    let machine = store.machine(&[QUICK_BACKUPS, "remote.backup.retention.ms=1000"]);
    let broker = machine.start();
    let mut client = broker.client();
    client.create_topic("kept", 1, &[]);
    client.append("kept", &["a"]);
    client.create_topic("gone", 1, &[]);
    client.append("gone", &[&"secret".repeat(10_000)]);
    let before_deletion = machine.back_up();

    let has_secret = |key: &String| std::fs::read(store.path(key)).is_ok_and(|bytes| contains_text(&bytes, "secret"));
    assert!(store.keys("data").iter().any(has_secret));
    client.delete_topic("gone");
    wait_until("no object has the records", || !store.keys("data").iter().any(has_secret));
    broker.kill();

    let new = store.machine(&[]);
    assert_contains(&new.fail(&["restore", "--at", &before_deletion]), "its oldest restore point is");
    assert_contains(&new.run(&["backup", "verify"]), "all sound");
    assert_eq!(new.restore_and_start().client().consume("kept"), ["a"]);
}

#[test]
fn a_store_that_is_down_is_a_warning_and_the_backup_catches_up_afterwards() {
    let store = DirectoryStore::new();
    let machine = store.machine(&[QUICK_BACKUPS]);
    let broker = machine.start();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    machine.back_up();
    assert_eq!(machine.http().json("/health")["warnings"], serde_json::json!([]));

    store.take_down();
    client.append("t", &["a"]);
    let warning = wait_for("the health check warns", || {
        let health = machine.http().json("/health");
        health["warnings"][0].as_str().filter(|warning| warning.contains("failing")).map(str::to_owned)
    });
    assert_not_contains(&warning, "file://");
    assert_contains(&machine.run(&["health"]), "warning: the backup is failing");
    assert_contains(&machine.fail(&["backup", "now"]), "the broker has not backed up");
    assert_contains(&machine.http().json("/api/overview")["backup"]["warning"].to_string(), "failing");
    assert_eq!(machine.http().metric("kbroker_backup_state{state=\"failing\"}"), Some(1.0));
    assert!(machine.http().metric("kbroker_backup_failures_total").unwrap() > 0.0);
    broker.read_log_until("the backup has failed");
    client.append("t", &["b"]);
    assert_eq!(client.consume("t"), ["a", "b"]);

    store.bring_up();
    wait_for_timed_backup(&machine);
    assert_not_contains(&machine.run(&["health"]), "warning");
    broker.kill();
    assert_eq!(store.machine(&[]).restore_and_start().client().consume("t"), ["a", "b"]);
}

#[test]
fn a_broker_with_data_starts_while_the_store_is_down_and_reports_no_age() {
    let store = DirectoryStore::new();
    let machine = store.machine(&[]);
    let broker = machine.start();
    broker.client().create_topic("t", 1, &[]);
    assert!(broker.stop_with(Signal::TERM).success());

    store.take_down();
    let broker = machine.start();
    broker.client().append("t", &["a"]);
    assert_contains(&machine.http().json("/health")["warnings"][0].to_string(), "completed since the start");
    assert_eq!(machine.http().metric(AGE), None);
    assert!(machine.http().json("/api/overview")["backup"]["ageSeconds"].is_null());
}
