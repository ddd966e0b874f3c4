//! How nodes found a set, join it and leave it.

use rustix::process::Signal;

use crate::old_formats;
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

#[test]
#[ignore = "needs etcd"]
fn empty_nodes_that_start_together_found_one_set() {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &[]);
    for _ in 0..3 {
        set.add_node().launch();
    }
    set.wait_for_in_sync(&[1, 2, 3]);

    let cluster_id = set.leader().client().metadata().cluster_id;
    assert_eq!(set.standby().client().metadata().cluster_id, cluster_id);
}

#[test]
#[ignore = "needs etcd"]
fn a_single_node_grows_into_a_set_while_writes_go_on_and_leaves_it_again() {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &[]);
    let single = set.add_node().start_alone();
    single.client().create_topic("orders", 1, &[]);
    let mut written: Vec<_> = (0..40).map(|index| format!("{index}{}", "x".repeat(50_000))).collect();
    for value in &written {
        single.client().append("orders", &[value]);
    }
    single.stop_with(Signal::TERM);

    set.node_mut(1).start();
    let mut client = set.leader().client();
    set.add_node().launch();
    set.add_node().launch();
    wait_until("the new nodes are in sync", || {
        written.push(written.len().to_string());
        client.append("orders", &[written.last().unwrap()]);
        set.node(1).status().in_sync == [1, 2, 3]
    });
    set.wait_for_in_sync(&[1, 2, 3]);

    set.node_mut(1).terminate();
    set.wait_for_in_sync(&[2, 3]);
    assert!(set.leader().client().consume("orders") == written);
    set.leader().run(&["cluster", "remove", "1"]);
    assert_eq!(set.leader().status().registered, [2, 3]);

    assert_contains(&failure_message(&mut set.node(1).single_node_command()), "replication.force.leave=true");
    let force_leave = ["--override", "replication.force.leave=true"];
    let single = BrokerProcess::spawn(set.node(1).single_node_command().args(force_leave));
    assert_contains(&single.start_log, "this node leaves its replica set");
    assert!(single.client().consume("orders") == written);
    single.client().append("orders", &["only here"]);
    single.stop_with(Signal::TERM);
    assert_contains(&set.node_mut(1).expect_refused(), "has data that did not come from the replica set");
}

#[test]
#[ignore = "needs etcd"]
fn the_last_in_sync_node_leaves_its_set_without_being_forced() {
    let mut set = ReplicaSet::start(2, &[]);
    set.leader().client().create_topic("orders", 1, &[]);
    set.leader().client().append("orders", &["kept"]);
    set.node_mut(2).terminate();
    set.wait_for_in_sync(&[1]);
    set.node_mut(1).terminate();

    assert_eq!(set.node(1).start_alone().client().consume("orders"), ["kept"]);
}

#[test]
#[ignore = "needs etcd"]
fn all_that_a_directory_of_format_1_holds_reaches_a_new_node() {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &old_formats::OVERRIDES);
    let first = set.add_node();
    copy_tree(&old_formats::fixture_path(1), &first.data_dir());
    first.start();
    set.add_node().start();
    set.wait_for_in_sync(&[1, 2]);

    set.node_mut(1).kill();
    old_formats::assert_has_everything(set.leader().address());
}

#[test]
#[ignore = "needs etcd"]
fn a_directory_that_was_restored_from_a_backup_does_not_lead() {
    let mut set = ReplicaSet::start(2, &[]);
    set.leader().client().create_topic("orders", 1, &[]);
    let backup = tempfile::tempdir().unwrap();
    set.node_mut(2).terminate();
    copy_tree(&set.node(2).data_dir(), &backup.path().join("data"));

    // Node 2 stops as the only node in sync, and then goes back to its backup.
    set.node_mut(2).start();
    set.wait_for_in_sync(&[1, 2]);
    set.leader().client().append("orders", &["after the backup"]);
    set.node_mut(1).terminate();
    set.wait_for_in_sync(&[2]);
    set.node_mut(2).terminate();
    set.node_mut(2).wipe();
    copy_tree(&backup.path().join("data"), &set.node(2).data_dir());

    set.node_mut(2).start();
    set.node(2).wait_for_log("the data directory is an older copy");
    set.node(2).wait_for_problem("has no leader");
    set.node_mut(1).start();
    set.node(1).run(&["cluster", "force-leader", "--yes"]);
    set.wait_for_in_sync(&[1, 2]);
    assert_eq!(set.node(2).client().fetch("orders", 0), ["after the backup"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_start_without_the_data_volume_does_not_cost_the_last_node_its_place() {
    let mut set = ReplicaSet::start(1, &[]);
    set.leader().client().create_topic("orders", 1, &[]);
    set.leader().client().append("orders", &["a"]);
    set.node_mut(1).terminate();

    set.node_mut(1).set("log.dirs=empty").start();
    set.node(1).wait_for_log("has no leader");
    set.node_mut(1).terminate();

    set.node_mut(1).set("log.dirs=data").start();
    assert_eq!(set.leader().client().consume("orders"), ["a"]);
}
