//! How nodes found a set, join it and leave it.

use crate::support::*;

#[test]
#[ignore = "needs etcd"]
fn a_node_with_an_emptied_disk_fills_itself_and_takes_over() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.leader().client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["a", "b"]);
    let old_directory_id = set.standby().status().directory_id;

    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    set.node_mut(2).wipe();
    set.node_mut(2).start();
    set.wait_for_in_sync(&[1, 2]);
    assert_ne!(set.node(2).status().directory_id, old_directory_id);

    set.node_mut(1).terminate();
    assert_eq!(set.leader().client().consume("orders"), ["a", "b"]);
}
