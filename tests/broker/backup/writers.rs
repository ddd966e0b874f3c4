//! Two brokers on one prefix.

use rustix::process::Signal;

use super::machine::{DirectoryStore, Machine};
use crate::support::*;

/// Starts a broker whose topic `t` has the record `a`, which is in the store too.
fn start_production(store: &DirectoryStore) -> (Machine, BrokerProcess) {
    let machine = store.machine(&[]);
    let broker = machine.start();
    broker.client().create_topic("t", 1, &[]);
    broker.client().append("t", &["a"]);
    machine.back_up();
    (machine, broker)
}

#[test]
fn an_empty_broker_on_a_used_prefix_does_not_start_and_can_then_be_restored() {
    let store = DirectoryStore::new();
    start_production(&store).1.kill();
    let files = files_under(&store.root());

    let new = store.machine(&[]);
    assert_contains(&new.expect_refused(), "run `kbroker restore`");
    assert!(files_under(&store.root()) == files);
    assert_eq!(new.restore_and_start().client().consume("t"), ["a"]);
}

#[test]
fn a_broker_with_other_data_writes_nothing_until_it_is_told_to_take_over() {
    let store = DirectoryStore::new();
    let (first, first_broker) = start_production(&store);
    let files = files_under(&store.root());

    let mut second = Machine::new(&[]);
    second.unset("remote.backup.interval.ms");
    let broker = second.start();
    broker.client().create_topic("other", 1, &[]);
    broker.client().append("other", &["x"]);
    assert!(broker.stop_with(Signal::TERM).success());

    second.set(&store.setting());
    let _broker = second.start();
    assert_contains(&second.fail(&["backup", "now"]), "another");
    assert_contains(&second.http().json("/health")["warnings"][0].to_string(), "nothing is backed up");
    assert!(files_under(&store.root()) == files);

    second.run(&["backup", "now", "--take-over"]);
    first_broker.client().append("t", &["b"]);
    assert_contains(&first.fail(&["backup", "now"]), "another broker has written");
    assert_eq!(store.machine(&[]).restore_and_start().client().consume("other"), ["x"]);
}

#[test]
fn an_interrupted_takeover_takes_up_no_records_of_the_other_broker() {
    let store = DirectoryStore::new();
    let (first, first_broker) = start_production(&store);
    assert!(first_broker.stop_with(Signal::TERM).success());
    let second = store.machine(&[]);
    let copy = std::process::Command::new("cp").arg("-R").arg(first.path("")).arg(second.path("")).status();
    assert!(copy.unwrap().success());

    // The copies get other records at the same offsets and epochs, too large to be uploaded again for being small.
    let start_and_append = |machine: &Machine, letter: &str| {
        let broker = machine.start();
        let _ = machine.command(&["backup", "now"]).output().unwrap();
        for _ in 0..2 {
            broker.client().append("t", &[&letter.repeat(600_000)]);
        }
        broker
    };
    assert!(start_and_append(&first, "x").stop_with(Signal::TERM).success());
    let second_broker = start_and_append(&second, "y");
    second.run(&["backup", "now", "--take-over"]);
    second_broker.kill();
    std::fs::remove_file(store.path(&store.keys("snapshots").pop().unwrap())).unwrap();

    let _second_broker = second.start();
    second.back_up();
    let records = store.machine(&[]).restore_and_start().client().consume("t");
    assert_eq!(records.iter().map(|record| &record[..1]).collect::<Vec<_>>(), ["a", "y", "y"]);
}

#[test]
fn a_restored_broker_does_not_displace_one_that_has_backed_up_since() {
    let store = DirectoryStore::new();
    let (production, production_broker) = start_production(&store);
    let copy = store.machine(&[]);
    copy.run(&["restore"]);
    production_broker.client().append("t", &["b"]);
    production.back_up();

    let _broker = copy.start();
    assert_contains(&copy.fail(&["backup", "now"]), "--take-over");
    production_broker.client().append("t", &["c"]);
    production.back_up();
}

#[test]
fn a_read_only_drill_leaves_the_store_and_its_writer_alone() {
    let store = DirectoryStore::new();
    let (production, production_broker) = start_production(&store);
    let files = files_under(&store.root());

    let drill = store.machine(&["remote.storage.read.only=true"]);
    let broker = drill.restore_and_start();
    broker.client().append("t", &["drill"]);
    assert_eq!(broker.client().consume("t"), ["a", "drill"]);
    assert_contains(&drill.fail(&["backup", "now", "--take-over"]), "remote.storage.read.only");
    assert!(broker.stop_with(Signal::TERM).success());
    assert!(files_under(&store.root()) == files);

    production_broker.client().append("t", &["b"]);
    production.back_up();
}
