//! Which node leads when no in-sync node is left.

use super::cluster_command::expect_failure;
use crate::support::*;

/// Stops nodes 2, 3 and 1 in this order, with a record before each, and starts nodes 2 and 3 again.
fn set_without_in_sync_node(settings: &[&str]) -> ReplicaSet {
    let mut set = ReplicaSet::start(3, settings);
    let mut client = set.node(1).client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["on three nodes"]);

    set.node_mut(2).kill();
    set.node(3).wait_for_status("sees that node 2 is gone", |status| status.in_sync == [1, 3]);
    client.append("orders", &["on two nodes"]);
    set.node_mut(3).kill();
    client.append("orders", &["on one node"]);
    set.node_mut(1).kill();

    set.node_mut(2).start();
    set.node_mut(3).start();
    set
}

#[test]
#[ignore = "needs etcd"]
fn an_unclean_election_goes_to_the_node_that_was_in_sync_last() {
    let mut set = set_without_in_sync_node(&["unclean.leader.election.enable=true"]);
    assert_eq!(set.wait_for_in_sync(&[2, 3]), 3);

    set.node_mut(1).start();
    set.wait_for_in_sync(&[1, 2, 3]);
    set.leader().run(&["cluster", "switchover", "--to", "1"]);
    assert_eq!(set.node(1).client().consume("orders"), ["on three nodes", "on two nodes"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_is_not_forced_while_one_with_more_is_running() {
    let set = set_without_in_sync_node(&[]);
    let error = expect_failure(set.node(2), "force-leader --yes");
    assert_contains(&error, "node 3 was in sync more recently");

    set.node(3).run(&["cluster", "force-leader", "--yes"]);
    assert_eq!(set.wait_for_in_sync(&[2, 3]), 3);
    assert_eq!(set.node(3).client().consume("orders"), ["on three nodes", "on two nodes"]);
}
