//! A node that is set up wrongly gets a clear error, and its data stays as it is. `expect_refused` checks the data.

use rustix::process::Signal;

use super::cluster_command::expect_failure;
use crate::support::*;

/// Gives the stopped node a directory with a record that no replica set has.
fn write_data_alone(node: &Node) {
    let single = node.start_alone();
    single.client().create_topic("own", 1, &[]);
    single.client().append("own", &["precious"]);
    single.stop_with(Signal::TERM);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_id_that_is_in_use_is_refused_even_with_a_copy_of_its_directory() {
    let mut set = ReplicaSet::start(2, &[]);
    let in_use = format!("node.id 2 is already in use by the running node at {}", set.node(2).address());
    assert_contains(&set.add_node().set("node.id=2").expect_refused(), &in_use);

    set.node_mut(2).terminate();
    set.node_mut(3).wipe();
    copy_tree(&set.node(2).data_dir(), &set.node(3).data_dir());
    set.node_mut(2).start();
    set.wait_for_in_sync(&[1, 2]);
    assert_contains(&set.node_mut(3).expect_refused(), &in_use);

    // The settings may have been copied too, with the address that the first node advertises.
    let advertised = format!("advertised.listeners=PLAINTEXT://{}", set.node(2).address());
    assert_contains(&set.node_mut(3).set(&advertised).expect_refused(), &in_use);
    assert_contains(&set.node_mut(3).set("log.dirs=empty").expect_refused(), &in_use);
    set.wait_for_in_sync(&[1, 2]);
}

#[test]
#[ignore = "needs etcd"]
fn of_two_nodes_that_start_together_with_one_id_only_one_joins() {
    let mut set = ReplicaSet::start(1, &[]);
    set.add_node().launch();
    set.add_node().set("node.id=2").launch();

    // A machine that is very slow can let both start. The one that is then not registered stands aside.
    let has_given_way = |node: &Node| {
        let log = node.log();
        log.contains("node.id 2 is already in use") || log.contains("another node has registered with this node.id")
    };
    let loser = wait_for("one node gives way", || [2, 3].into_iter().find(|id| has_given_way(set.node(*id))));
    let winner = set.node(if loser == 2 { 3 } else { 2 });
    winner.wait_for_status("is in sync", |status| status.in_sync == [1, 2] && status.problem.is_none());
}

#[test]
#[ignore = "needs etcd"]
fn the_data_of_another_cluster_set_or_node_is_refused() {
    let mut set = ReplicaSet::start(2, &[]);
    set.node_mut(2).terminate();
    let error = set.node_mut(2).set("node.id=7").expect_refused();
    assert_contains(&error, "the data directory belongs to node 2, not 7");

    let stranger = set.add_node();
    write_data_alone(stranger);
    assert_contains(&stranger.expect_refused(), "but the replica set in etcd has the cluster id");

    stranger.set("replication.name=other").start();
    stranger.wait_for_status("leads", |status| status.leader_id == Some(3));
    stranger.terminate();
    assert_contains(&stranger.set("replication.name=kbroker").expect_refused(), "belongs to another replica set");

    let cluster_id = set.leader().client().metadata().cluster_id.unwrap();
    let namesake = set.add_node().set(&format!("cluster.id={cluster_id}"));
    write_data_alone(namesake);
    assert_contains(&namesake.expect_refused(), "has data that did not come from the replica set");

    let error = set.add_node().set("cluster.id=MkU3OEVBNTcwNTJENDM2Qk").expect_refused();
    assert_contains(&error, "this node's cluster id is MkU3OEVBNTcwNTJENDM2Qk");
    assert_eq!(set.leader().status().registered, [1, 2]);
}

#[test]
#[ignore = "needs etcd"]
fn a_sixth_node_is_refused() {
    let mut set = ReplicaSet::start(5, &[]);
    assert_contains(&set.add_node().expect_refused(), "the replica set already has 5 nodes");
    assert_eq!(set.leader().status().registered, [1, 2, 3, 4, 5]);
}

#[test]
#[ignore = "needs etcd"]
fn nodes_that_all_advertise_one_port_of_localhost_are_told_so() {
    let port = ReservedPort::new();
    let address = format!("localhost:{}", port.address.port());
    let mut set = ReplicaSet::start(1, &[&format!("advertised.listeners=PLAINTEXT://{address}")]);

    let error = set.add_node().expect_refused();
    assert_contains(&error, &format!("node 1 of the replica set has the address {address} too"));
    assert_contains(&error, "set advertised.listeners");
}

#[test]
#[ignore = "needs etcd"]
fn a_start_gives_up_on_an_etcd_that_it_cannot_reach() {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &[]);
    let expected = format!("cannot join the replica set: cannot reach etcd ({}: Connection refused", set.etcd.url());
    set.etcd.stop();

    let node = set.add_node();
    write_data_alone(node);
    assert_contains(&node.expect_refused(), &expected);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_was_started_under_a_wrong_name_comes_back_when_the_name_is_corrected() {
    let mut set = ReplicaSet::start(2, &[]);
    set.node_mut(2).terminate();

    set.node_mut(2).set("replication.name=typo").start();
    set.node(2).wait_for_log("correct replication.name");
    set.node(2).wait_for_problem("etcd has lost the replica set's register");
    assert_contains(&expect_failure(set.node(2), "force-leader --yes"), "node 1 leads");
    set.node_mut(2).terminate();

    set.node_mut(2).set("replication.name=kbroker").start();
    set.wait_for_in_sync(&[1, 2]);
}
