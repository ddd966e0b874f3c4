//! Restores that meet missing or damaged objects, and restores that are interrupted.

use std::fs;
use std::process::Stdio;

use super::machine::{DirectoryStore, Machine};
use crate::support::*;

/// A store whose topic `t` has the record `a` at one restore point, and `b` too at the next and last one.
struct TwoPoints {
    store: DirectoryStore,
    first_time: String,
    last_time: String,
    machine: Machine,
    broker: BrokerProcess,
}

impl TwoPoints {
    fn new() -> Self {
        let store = DirectoryStore::new();
        let machine = store.machine(&[]);
        let broker = machine.start();
        broker.client().create_topic("t", 1, &[]);
        broker.client().append("t", &["a"]);
        let first_time = machine.back_up();
        broker.client().append("t", &["b"]);
        let last_time = machine.back_up();
        Self { store, first_time, last_time, machine, broker }
    }

    fn last_key(&self, dir: &str) -> String {
        self.store.keys(dir).pop().unwrap()
    }

    fn drill_machine(&self) -> Machine {
        self.store.machine(&["remote.storage.read.only=true"])
    }
}

type Damage = fn(&mut Vec<u8>);

fn flip_last_byte(bytes: &mut Vec<u8>) {
    let last = bytes.pop().unwrap();
    bytes.push(last ^ 1);
}

fn drop_last_byte(bytes: &mut Vec<u8>) {
    bytes.pop();
}

#[test]
fn a_missing_or_damaged_object_is_named_with_the_latest_time_that_can_be_restored() {
    let backup = TwoPoints::new();
    let data_key = backup.last_key("data");
    let manifest_key = backup.last_key("increments");
    let faults: [(&str, Option<Damage>); 4] = [
        (&data_key, None),
        (&data_key, Some(flip_last_byte)),
        (&data_key, Some(drop_last_byte)),
        (&manifest_key, Some(flip_last_byte)),
    ];

    for (key, damage) in faults {
        let path = backup.store.path(key);
        let intact = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        if let Some(damage) = damage {
            let mut bytes = intact.clone();
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
        }
        let fault = format!("the object {key} is {}", if damage.is_some() { "damaged" } else { "missing" });

        let verification = backup.machine.fail(&["backup", "verify"]);
        assert_contains(&verification, &fault);
        assert_contains(&verification, &format!("the latest is {}", backup.first_time));
        let failure = backup.drill_machine().fail(&["restore"]);
        assert_contains(&failure, &fault);
        assert_contains(&failure, &format!("use --at {}", backup.first_time));

        let new = backup.drill_machine();
        new.run(&["restore", "--at", &backup.first_time]);
        assert_eq!(new.start().client().consume("t"), ["a"]);
        fs::write(&path, intact).unwrap();
    }
    assert_contains(&backup.machine.run(&["backup", "verify"]), "all sound");
}

#[test]
fn a_full_backup_needs_no_earlier_object() {
    let backup = TwoPoints::new();
    for key in backup.store.keys("data") {
        fs::remove_file(backup.store.path(&key)).unwrap();
    }
    assert_contains(&backup.drill_machine().fail(&["restore"]), "no earlier time can be restored");

    backup.machine.run(&["backup", "now", "--full"]);
    assert_eq!(backup.drill_machine().restore_and_start().client().consume("t"), ["a", "b"]);
}

#[test]
fn an_unfinished_restore_keeps_everything_else_out_and_resumes_at_its_own_point() {
    let backup = TwoPoints::new();
    let path = backup.store.path(&backup.last_key("data"));
    let object = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let new = backup.drill_machine();
    new.fail(&["restore", "--at", "0s ago"]);

    let advice = "has an unfinished restore; run `kbroker restore` again";
    assert_contains(&new.expect_refused(), advice);
    assert_contains(&new.fail(&["verify"]), advice);
    assert_contains(&new.fail(&["export", "--to", "exported"]), advice);
    assert_contains(&new.fail(&["restore", "--at", &backup.first_time]), "leave --at out to resume it");

    // The same words mean a later point by now.
    fs::write(&path, object).unwrap();
    backup.broker.client().append("t", &["c"]);
    backup.machine.back_up();
    let report = new.run(&["restore", "--at", "0s ago"]);
    assert_contains(&report, "resuming");
    assert_contains(&report, &format!("as of {}", backup.last_time));
    assert_eq!(new.start().client().consume("t"), ["a", "b"]);
}

#[test]
fn a_restore_that_is_killed_at_any_step_is_completed_by_the_next_run() {
    let backup = TwoPoints::new();
    let mut client = backup.broker.client();
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 600_000);
    producer.produce(&mut client, 0, "open").unwrap();
    backup.machine.back_up();

    // The restore creates these files in this order.
    for file in ["restore.toml", "t-0", "running", "checkpoint", "redo.a"] {
        let new = backup.drill_machine();
        let mut restore = BrokerProcess::launch(new.command(&["restore"]).stdout(Stdio::null()));
        wait_until("the restore has come that far", || new.path(file).exists() || restore.exit_status().is_some());
        restore.kill();

        // On a fast disk the restore can end before it is killed.
        if new.path("restore.toml").exists() {
            assert_contains(&new.run(&["restore"]), "resuming");
        }
        assert_contains(&new.run(&["verify"]), "all sound");
        let broker = new.start();
        broker.client().append("t", &["c"]);
        assert_eq!(broker.client().read_committed(0), ["a", "b", "c"], "after {file}");
    }
}

#[test]
fn records_that_were_damaged_before_their_upload_fail_every_run_of_the_restore() {
    let backup = TwoPoints::new();
    let path = backup.store.path(&backup.last_key("data"));
    let object = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let new = backup.drill_machine();
    new.fail(&["restore"]);
    fs::write(&path, object).unwrap();

    // The directory is now as it is after a download whose first batch is damaged.
    fs::remove_dir_all(new.path("t-0")).unwrap();
    fs::remove_dir_all(new.path("metadata")).unwrap();
    for log in ["t-0", "metadata"] {
        fs::create_dir(new.path(log)).unwrap();
        fs::copy(backup.machine.path(log).join(FIRST_SEGMENT), new.path(log).join(FIRST_SEGMENT)).unwrap();
    }
    let segment = new.path("t-0").join(FIRST_SEGMENT);
    let mut bytes = fs::read(&segment).unwrap();
    bytes[30] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let state = fs::read_to_string(new.path("restore.toml")).unwrap();
    fs::write(new.path("restore.toml"), state.replace("\"download\"", "\"finish\"")).unwrap();

    let message = new.fail(&["restore"]);
    assert_contains(&message, "records of t-0 were already damaged when they were uploaded, and are lost");
    assert!(!new.path("restore.toml").exists(), "the other logs are not restored");
}

#[test]
fn a_log_that_had_lost_a_segment_before_its_upload_is_restored_with_the_others() {
    let mut lost = Machine::new(&[]);
    lost.unset("remote.backup.interval.ms");
    let broker = lost.start();
    broker.client().create_topic("t", 1, &[("segment.bytes", "1048576")]);
    for letter in ["a", "b", "c"] {
        broker.client().append("t", &[&letter.repeat(600_000)]);
    }
    assert!(broker.stop_with(rustix::process::Signal::TERM).success());
    fs::remove_file(lost.path("t-0/00000000000000000001.log")).unwrap();

    let store = DirectoryStore::new();
    lost.set(&store.setting());
    let _broker = lost.start();
    lost.back_up();

    let records = store.machine(&[]).restore_and_start().client().consume("t");
    assert_eq!(records.iter().map(|record| &record[..1]).collect::<Vec<_>>(), ["a", "c"]);
}
