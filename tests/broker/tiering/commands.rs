//! Tests of `kbroker verify` and `kbroker export` on a data directory with tiered segments.

use std::fs;

use bytes::Bytes;

use super::*;

/// Runs a command, and returns whether it succeeded and all that it printed.
fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn without_store(broker: &TieredBroker) -> Command {
    kbroker_command(broker.dir.path(), &[])
}

#[test]
fn verify_reads_tiered_segments_or_says_that_it_did_not() {
    let (mut broker, _) = TieredBroker::with_values(&["first", "second", "local"]);
    broker.stop();
    let (has_passed, output) = run(broker.command().arg("verify"));
    assert!(has_passed, "{output}");
    assert_contains(&output, "checked 2 tiered segments");

    let object = broker.object_with("second");
    fs::write(&object, "something else").unwrap();
    let (has_passed, output) = run(broker.command().arg("verify"));
    assert!(!has_passed, "{output}");
    assert_contains(&output, &format!("t-0, offsets 1 to 1: the object {} is damaged", broker.key_of(&object)));

    let (has_passed, output) = run(without_store(&broker).arg("verify"));
    assert!(has_passed, "{output}");
    assert_contains(&output, "2 tiered segments were not checked");
}

#[test]
fn an_export_has_the_tiered_records_and_the_local_ones_once_each() {
    let (mut broker, mut client) = TieredBroker::with_values(&["deleted", "a", "b", "c"]);
    assert_eq!(client.delete_records("t", 1), NONE);
    // From here on, segments are both in the store and on the disk.
    client.set_config(ConfigResource::topic("t"), "local.retention.bytes", "-2");
    client.append("t", &["in both"]);
    client.append("t", &["local"]);
    wait_until("the segments are copied", || broker.http().metric("kbroker_remote_copy_lag_segments") == Some(0.0));
    broker.stop();

    let (has_passed, output) = run(broker.command().args(["export", "--to", "out"]));
    assert!(has_passed, "{output}");
    assert_contains(&output, "not carried over: remote.storage.enable of the topic t");

    let exported = broker.dir.path().join("out/data");
    let mut records = Vec::new();
    for (path, content) in files_under(&exported.join("t-0")) {
        if path.extension().is_some_and(|extension| extension == "log") {
            let batches = RecordBatchDecoder::decode_all(&mut Bytes::from(content)).unwrap();
            assert!(path.ends_with(format!("{:020}.log", batches[0].records[0].offset)));
            records.extend(batches.into_iter().flat_map(|batch| batch.records));
        }
    }
    assert_eq!(records.iter().map(value_of).collect::<Vec<_>>(), ["a", "b", "c", "in both", "local"]);
    assert_eq!(fs::read_to_string(exported.join("log-start-offset-checkpoint")).unwrap(), "0\n1\nt 0 1\n");
}

#[test]
fn an_export_that_cannot_have_the_tiered_records_fails_and_leaves_nothing() {
    let (mut broker, _) = TieredBroker::with_values(&["first", "second", "local"]);
    broker.stop();
    assert_contains(&failure_message(without_store(&broker).args(["export", "--to", "out"])), "remote.storage.url");

    let object = broker.object_with("second");
    fs::remove_file(&object).unwrap();
    assert_contains(&failure_message(broker.command().args(["export", "--to", "out"])), &broker.key_of(&object));
    assert!(!broker.dir.path().join("out/data").exists());
}
