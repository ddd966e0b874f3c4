//! What a set does when etcd has lost its data, or has been restored from a snapshot.

use crate::support::*;

const LOST_REGISTER: &str = "etcd has lost the replica set's register";
const FORCE_LEADER: [&str; 3] = ["cluster", "force-leader", "--yes"];

/// Starts two nodes, and writes the record `a` to the topic `orders`.
fn start_with_record() -> ReplicaSet {
    let set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["a"]);
    set
}

#[test]
#[ignore = "needs etcd"]
fn a_running_set_goes_on_with_an_emptied_etcd_until_its_leader_is_forced() {
    let mut set = start_with_record();
    set.etcd.restart_empty();
    for id in [1, 2] {
        set.node(id).wait_for_problem(LOST_REGISTER);
    }
    let health = set.node(1).http().request("/health");
    assert_eq!(health.status, 503);
    assert_contains(&health.body, "force-leader");
    set.node(1).client().append("orders", &["b"]);

    set.node(1).run(&FORCE_LEADER);
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 1);
    set.node_mut(1).kill();
    assert_eq!(set.leader().client().consume("orders"), ["a", "b"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_stopped_set_with_an_emptied_etcd_has_no_leader_until_a_node_with_data_is_forced() {
    let mut set = start_with_record();
    set.node_mut(2).terminate();
    set.node_mut(1).terminate();
    set.etcd.restart_empty();

    for id in [1, 2] {
        set.node_mut(id).start();
        assert_eq!(set.node(id).wait_for_problem(LOST_REGISTER).leader_id, None);
    }
    let empty = set.add_node();
    empty.launch();
    empty.wait_for_log("this node founds none because node 1 has data");
    assert!(!set.node(1).leads() && !set.node(2).leads());

    set.node(1).run(&FORCE_LEADER);
    assert_eq!(set.wait_for_in_sync(&[1, 2, 3]), 1);
    assert_eq!(set.node(3).client().fetch("orders", 0), ["a"]);
}

#[test]
#[ignore = "needs etcd"]
fn no_data_is_given_up_for_a_set_that_an_empty_node_founded_in_an_emptied_etcd() {
    let mut set = start_with_record();
    let cluster_id = set.leader().client().metadata().cluster_id.unwrap();
    set.node_mut(2).terminate();
    set.node_mut(1).terminate();
    set.etcd.restart_empty();

    // Nothing tells this node from the first node of a new set.
    set.add_node().set(&format!("cluster.id={cluster_id}")).start();
    assert_contains(&set.node_mut(1).expect_refused(), "an empty node has founded a new set");
}

#[test]
#[ignore = "needs etcd"]
fn a_stale_node_that_a_restored_etcd_lists_as_in_sync_does_not_replace_a_newer_one() {
    let mut set = start_with_record();
    let snapshot = set.etcd.take_snapshot();
    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    set.node(1).client().append("orders", &["b"]);
    set.node_mut(1).kill();

    set.etcd.restore(&snapshot);
    set.node_mut(1).start();
    assert_eq!(set.node(1).wait_for_problem(LOST_REGISTER).leader_id, None);
    // Node 2 has never seen a newer register than the restored one, and learns of it from node 1.
    set.node_mut(2).start();
    assert_eq!(set.node(2).wait_for_problem(LOST_REGISTER).leader_id, None);

    set.node(1).run(&FORCE_LEADER);
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 1);
    assert_eq!(set.node(2).client().fetch("orders", 0), ["a", "b"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_goes_on_when_etcd_is_restored_under_it() {
    let mut set = start_with_record();
    let snapshot = set.etcd.take_snapshot();
    set.node_mut(2).kill();
    set.node(1).wait_for_status("has dropped node 2", |status| status.in_sync == [1]);
    set.node(1).client().append("orders", &["b"]);

    set.etcd.restore(&snapshot);
    set.node(1).wait_for_problem(LOST_REGISTER);
    set.node_mut(2).start();
    set.node(2).wait_for_log("following node 1");
    set.node(1).client().append("orders", &["c"]);

    set.node(1).run(&FORCE_LEADER);
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 1);
    assert_eq!(set.node(2).client().fetch("orders", 0), ["a", "b", "c"]);
}
