//! Tests of when and how segments are copied to the store.

use std::fs;

use bytes::Bytes;

use super::*;

const TOPIC: ConfigResource = ConfigResource::topic("t");

fn metadata_batch_count(broker: &TieredBroker) -> usize {
    let segment = fs::read(broker.dir.path().join("data/metadata").join(FIRST_SEGMENT)).unwrap();
    RecordBatchDecoder::decode_all(&mut Bytes::from(segment)).unwrap().len()
}

fn enable_tiering(client: &mut Client) {
    let changes = [
        ("cleanup.policy", Some("delete")),
        ("remote.storage.enable", Some("true")),
        ("local.retention.bytes", Some("1")),
    ];
    assert_eq!(client.try_alter_configs(TOPIC, &changes), NONE);
}

#[test]
fn many_small_segments_of_one_partition_share_their_commits() {
    let broker = TieredBroker::start();
    let mut client = broker.client();
    client.create_topic("t", 1, &[("internal.segment.bytes", "120")]);
    append_padded(&mut client, 0, 0..101, 3);

    let batches_before = metadata_batch_count(&broker);
    enable_tiering(&mut client);
    wait_until_remote(&mut client, 0, 100);
    assert!(metadata_batch_count(&broker) - batches_before < 10);
    wait_until("all are counted", || broker.http().metric("kbroker_remote_copied_segments_total") == Some(100.0));
    assert_eq!(client.consume("t"), Vec::from_iter((0..101).map(|offset| padded_value(offset, 3))));
}

#[test]
fn segments_stay_on_the_disk_while_the_store_refuses_them() {
    let broker = TieredBroker::start();
    let metric = |name: &str| broker.http().metric(name).unwrap();
    let mut client = broker.create_topic(1, ONE_BATCH_SEGMENTS);
    client.append("t", &["a"]);
    client.append("t", &["b"]);
    wait_until_remote(&mut client, 0, 1);

    let segments_dir = broker.dir.path().join("store/segments");
    let moved_dir = broker.dir.path().join("moved");
    fs::rename(&segments_dir, &moved_dir).unwrap();
    fs::write(&segments_dir, "not a directory").unwrap();
    client.append("t", &["c"]);
    client.append("t", &["d"]);
    broker.process().read_log_until("a segment stays on the disk until it can be copied");
    assert!(metric("kbroker_remote_copy_failures_total") > 0.0);
    assert_eq!(metric("kbroker_remote_copy_lag_segments"), 2.0);
    assert_eq!(client.fetch("t", 1), ["b"]);

    // No copy may create the directory between the two steps.
    broker.process().signal(Signal::STOP);
    fs::remove_file(&segments_dir).unwrap();
    fs::rename(&moved_dir, &segments_dir).unwrap();
    broker.process().signal(Signal::CONT);
    wait_until_remote(&mut client, 0, 3);
    assert_eq!(metric("kbroker_remote_copy_lag_bytes"), 0.0);
    assert_eq!(client.consume("t"), ["a", "b", "c", "d"]);
}

#[test]
fn a_filling_disk_does_not_wait_for_the_interval_and_costs_no_record() {
    const VALUE_BYTES: usize = 500_000;
    let broker =
        TieredBroker::start_with(&["remote.log.manager.task.interval.ms=3600000", "log.disk.max.bytes=67108864"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("remote.storage.enable", "true")]);

    // A write is refused while the copies lag behind, and a producer then sends it again.
    for offset in 0..160 {
        let value = padded_value(offset, VALUE_BYTES);
        wait_until("the record is taken", || client.try_append("t", &[&value]) == Ok(offset));
    }
    wait_until_remote(&mut client, 0, 1);
    assert_eq!(client.start_and_end_offsets("t"), (0, 160));
    assert!(client.fetch("t", 0)[0] == padded_value(0, VALUE_BYTES));
}

#[test]
fn every_fetch_from_a_log_that_was_compacted_has_a_record() {
    let broker = TieredBroker::start_with(&["log.cleaner.backoff.ms=5"]);
    let mut client = broker.client();
    let configs = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1"), ("internal.segment.bytes", "120")];
    client.create_topic("t", 1, &configs);

    // The last batch of a producer stays without its records, and the second batch loses its last record.
    let producer_id = client.init_producer_id();
    assert_eq!(client.produce("t", 0, batch(&["a=old"], Some((producer_id, 0)))), Ok(0));
    client.append("t", &["b=kept", "a=old"]);
    client.append("t", &["a=old"]);
    client.append("t", &["a=new"]);
    wait_until("the topic is compacted", || client.consume("t") == ["b=kept", "a=new"]);

    enable_tiering(&mut client);
    client.append("t", &["c=last"]);
    client.append("t", &["d=last"]);
    wait_until_remote(&mut client, 0, 6);
    for (offset, value) in (0..).zip(["b=kept", "b=kept", "a=new", "a=new", "a=new", "c=last"]) {
        assert_eq!(client.fetch("t", offset)[0], value, "at offset {offset}");
    }
}
