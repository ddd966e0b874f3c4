//! A node that finds damage in its own log gets the records back from the others.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;

use crate::support::*;

const RECORDS: [&str; 3] = ["first", "second", "third"];

fn start_with_records() -> ReplicaSet {
    let set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    client.create_topic("orders", 1, &[]);
    for value in RECORDS {
        client.append("orders", &[value]);
    }
    set
}

/// Changes a byte of the second record in the file that the node has open.
fn damage_second_record(node: &Node) {
    let segment = node.data_dir().join("orders-0").join(FIRST_SEGMENT);
    let position = find_text(&fs::read(&segment).unwrap(), "second").unwrap();
    OpenOptions::new().write(true).open(&segment).unwrap().write_all_at(b"x", position as u64).unwrap();
}

/// Waits until node 2 leads with these nodes in sync.
fn wait_for_handover(set: &ReplicaSet, in_sync: &[i32]) {
    set.node(2).wait_for_status("leads", |status| status.leader_id == Some(2));
    assert_eq!(set.wait_for_in_sync(in_sync), 2);
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_that_finds_damage_for_a_consumer_hands_over_and_copies_the_records_back() {
    let mut set = start_with_records();
    damage_second_record(set.node(1));

    let mut consumer = set.node(1).client();
    consumer.send(12, &Client::fetch_request("orders", 0..1, 0));
    wait_for_handover(&set, &[1, 2]);

    set.node_mut(2).terminate();
    assert_eq!(set.leader().client().consume("orders"), RECORDS);
}

#[test]
#[ignore = "needs etcd"]
fn a_new_node_does_not_copy_the_hole_that_its_leader_finds() {
    let mut set = start_with_records();
    damage_second_record(set.node(1));

    set.add_node().start();
    wait_for_handover(&set, &[1, 2, 3]);

    set.node_mut(1).terminate();
    set.node_mut(2).terminate();
    assert_eq!(set.wait_for_in_sync(&[3]), 3);
    assert_eq!(set.leader().client().consume("orders"), RECORDS);
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_that_had_to_recreate_a_marker_copies_the_original_back() {
    const MARKER_BYTES: usize = 78;
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    client.create_topic("t", 1, &[]);
    let mut producer = TransactionalProducer::init(&mut client, TxnVersion::V2, 60_000);
    producer.produce(&mut client, 0, "committed").unwrap();
    assert_eq!(producer.commit(&mut client), NONE);
    client.wait_for_markers();

    set.node_mut(1).terminate();
    let segment = set.node(1).data_dir().join("t-0").join(FIRST_SEGMENT);
    let original = fs::read(&segment).unwrap();
    let mut damaged = original.clone();
    damaged[original.len() - MARKER_BYTES..].fill(0);
    fs::write(&segment, damaged).unwrap();

    set.node(1).run(&["verify", "--repair"]);
    set.node_mut(1).start();
    set.node(1).wait_for_log("copying 1 partitions afresh");
    wait_for_handover(&set, &[1, 2]);
    assert_eq!(fs::read(&segment).unwrap(), original);
}
