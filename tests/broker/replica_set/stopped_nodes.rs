//! `kbroker verify` and `kbroker export` on the directory of a stopped node.

use std::fs;

use crate::support::*;

/// Starts two nodes with three batches in the topic `orders`, and stops both so that the register lists both as in sync.
fn stopped_set() -> ReplicaSet {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    client.create_topic("orders", 1, &[]);
    for value in ["first", "second", "third"] {
        client.append("orders", &[value]);
    }

    // A clean stop of both would leave only one in sync. Without etcd, neither can change the register.
    set.etcd.stop();
    set.node_mut(1).terminate();
    set.node_mut(2).kill();
    set.etcd.restart();
    set
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_whose_records_a_repair_has_dropped_copies_them_from_its_standby() {
    let mut set = stopped_set();
    let segment = set.node(1).data_dir().join("orders-0").join(FIRST_SEGMENT);
    let mut bytes = fs::read(&segment).unwrap();
    let position = find_text(&bytes, "second").unwrap();
    bytes[position] ^= 1;
    fs::write(&segment, bytes).unwrap();

    let report = set.node(1).run(&["verify", "--repair"]);
    assert_contains(&report, "this node is no longer in sync");
    let error = failure_message(set.node(1).command().args(["export", "--to", "kafka"]));
    assert_contains(&error, "has only a part of its replica set's data");

    set.node_mut(1).start();
    set.node(1).wait_for_problem("has no leader");
    set.node_mut(2).start();
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 2);
    set.node_mut(2).terminate();
    assert_eq!(set.leader().client().consume("orders"), ["first", "second", "third"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_repair_after_a_crash_writes_no_epoch_and_takes_the_node_out_of_sync() {
    let mut set = stopped_set();
    let data_dir = set.node(2).data_dir();
    let metadata = fs::read(data_dir.join("metadata").join(FIRST_SEGMENT)).unwrap();
    let directory_id = || {
        let membership: toml::Table = fs::read_to_string(data_dir.join("replica.toml")).unwrap().parse().unwrap();
        membership["directory_id"].clone()
    };
    let old_directory_id = directory_id();

    fs::write(data_dir.join("checkpoint"), "damaged").unwrap();
    set.node(2).run(&["verify", "--repair"]);
    assert!(fs::read(data_dir.join("metadata").join(FIRST_SEGMENT)).unwrap() == metadata);
    assert_ne!(directory_id(), old_directory_id);

    set.node_mut(2).start();
    set.node(2).wait_for_status("leaves the in-sync set", |status| status.in_sync == [1]);
    set.node_mut(1).start();
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 1);
    assert_eq!(set.node(2).client().fetch("orders", 0), ["first", "second", "third"]);
}

#[test]
#[ignore = "needs etcd"]
fn an_export_says_whose_copy_it_is_and_leaves_the_node_in_its_set() {
    let mut set = stopped_set();
    let files = files_under(&set.node(1).data_dir());
    let report = set.node(1).run(&["export", "--to", "kafka"]);
    assert_contains(&report, "this is the copy of node 1 of a replica set");
    assert_contains(&report, "exported 1 topics");
    assert!(files_under(&set.node(1).data_dir()) == files);

    set.node_mut(1).start();
    assert_eq!(set.leader().client().consume("orders"), ["first", "second", "third"]);
}
