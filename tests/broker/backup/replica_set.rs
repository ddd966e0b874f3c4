//! The backup of a replica set, and founding a new set from it.

use super::machine::DirectoryStore;
use crate::support::*;

#[test]
#[ignore = "needs etcd"]
fn the_next_leader_carries_the_backup_on_and_a_restored_node_founds_a_new_set() {
    let store = DirectoryStore::new();
    let mut set = ReplicaSet::start(2, &[&store.setting()]);
    let mut client = set.leader().client();
    client.create_topic("t", 1, &[]);
    client.append("t", &["a"]);

    // The command finds the leader from a standby's settings.
    set.node(2).run(&["backup", "now"]);
    assert_eq!(set.node(2).http().metric("kbroker_backup_state{state=\"standby\"}"), Some(1.0));
    assert_eq!(set.node(2).http().metric("kbroker_backup_age_seconds"), None);
    assert_not_contains(&set.node(2).run(&["health"]), "backup");

    set.node_mut(1).kill();
    set.leader().client().append("t", &["b"]);
    set.node(2).run(&["backup", "now"]);
    assert_contains(&set.node(2).run(&["backup", "verify"]), "all sound");
    let old_epoch = set.leader().client().topic_metadata("t").partitions[0].leader_epoch;
    drop(set);

    let mut set = ReplicaSet::new(Etcd::start(&[]), &[&store.setting()]);
    set.add_node().run(&["restore"]);
    set.node_mut(1).start();
    set.leader();
    set.add_node().start();
    set.wait_for_in_sync(&[1, 2]);
    set.leader().client().append("t", &["c"]);
    assert!(set.leader().client().topic_metadata("t").partitions[0].leader_epoch > old_epoch);

    // The standby has learned from the restored node that the prefix is the set's.
    set.node_mut(1).kill();
    set.leader().client().append("t", &["d"]);
    set.node(2).run(&["backup", "now"]);
    drop(set);
    assert_eq!(store.machine(&[]).restore_and_start().client().consume("t"), ["a", "b", "c", "d"]);
}
