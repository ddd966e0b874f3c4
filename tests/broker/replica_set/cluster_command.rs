//! The `kbroker cluster` commands.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

/// Runs `kbroker cluster` with the node's settings. Returns whether it succeeded, and all that it printed.
fn cluster(node: &Node, arguments: &str) -> (bool, String) {
    let output = node.command().arg("cluster").args(arguments.split(' ')).stdin(Stdio::null()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect_success(node: &Node, arguments: &str) -> String {
    let (has_succeeded, printed) = cluster(node, arguments);
    assert!(has_succeeded, "{printed}");
    printed
}

#[track_caller]
pub(super) fn expect_failure(node: &Node, arguments: &str) -> String {
    let (has_succeeded, printed) = cluster(node, arguments);
    assert!(!has_succeeded, "{printed}");
    printed
}

/// Returns the cells of a node's row in the table, from its role on.
fn row(table: &str, node_id: i32) -> String {
    let line = table.lines().find(|line| line.starts_with(&format!("{node_id} "))).unwrap();
    line.split_whitespace().skip(2).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_single_node_has_no_replica_set() {
    let message = failure_message(kbroker_command(&std::env::temp_dir(), &[]).args(["cluster", "status"]));
    assert_contains(&message, "no replication.etcd.endpoints");
}

#[test]
#[ignore = "needs etcd"]
fn status_succeeds_only_while_the_set_is_well() {
    let mut set = ReplicaSet::start(2, &[]);
    let table = expect_success(set.node(2), "status");
    assert_eq!(row(&table, 1), "leader yes 0 0.0 s yes");
    assert_eq!(row(&table, 2), "standby yes 0 0.0 s yes");

    // With its own node down, the command finds the leader in etcd.
    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    let table = expect_failure(set.node(2), "status");
    assert!(row(&table, 2).starts_with("down no unknown"), "{table}");
    assert_contains(&table, "only 1 of 2");

    set.etcd.stop();
    set.node(1).wait_for_status("misses etcd", |status| !status.reaches_etcd);
    assert_contains(&expect_failure(set.node(1), "status"), "node 1: this node does not reach etcd");
    assert_contains(&expect_failure(set.node(2), "status"), "cannot reach etcd");

    set.node_mut(1).kill();
    set.etcd.restart();
    let printed = expect_failure(set.node(2), "status --json");
    let status: Value = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
    assert_eq!(status["healthy"], false);
    assert_eq!(status["leader"], Value::Null);
    let address = set.node(1).address();
    let expected = json!({
        "id": 1, "address": address, "role": null, "in_sync": true, "lag_offsets": null, "lag_ms": null,
        "reaches_etcd": null,
    });
    assert_eq!(status["nodes"][0], expected);
}

#[test]
#[ignore = "needs etcd"]
fn status_escapes_what_other_nodes_say() {
    let mut set = ReplicaSet::start(2, &[]);
    set.node_mut(2).kill();

    let etcdctl = |arguments: &[&str]| {
        let output = Command::new("etcdctl").args(["--endpoints", &set.etcd.url()]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    let key = "/kbroker/kbroker/nodes/2";
    let mut registration: Value = serde_json::from_slice(&etcdctl(&["get", "--print-value-only", key])).unwrap();
    // A host with a NUL is refused before any lookup.
    registration["inter_broker"]["host"] = "\0\x1b[2J\n\u{202e}".into();
    etcdctl(&["put", key, &registration.to_string()]);

    let table = expect_failure(set.node(2), "status");
    assert_contains(&table, r"\0\u{1b}[2J\n\u{202e}");
    assert!(table.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)), "{table:?}");
}

#[test]
#[ignore = "needs etcd"]
fn the_commands_log_in_as_the_nodes_do() {
    let jaas_config =
        r#"sasl.jaas.config=PlainLoginModule required username="node" password="secret" user_node="secret";"#;
    let settings =
        ["inter.broker.listener.name=SASL_PLAINTEXT", "sasl.mechanism.inter.broker.protocol=PLAIN", jaas_config];
    let mut set = ReplicaSet::new(Etcd::start(&[]), &settings);
    let ports = [ReservedPort::new(), ReservedPort::new()];
    for port in &ports {
        let node = set.add_node();
        node.set(&format!("listeners=PLAINTEXT://{},SASL_PLAINTEXT://{}", node.address(), port.address));
    }
    set.start_all();
    assert_contains(&expect_success(set.node(2), "status"), &ports[0].address.to_string());

    set.node_mut(2).set("replication.username=node").set("replication.password=wrong");
    assert_contains(&expect_failure(set.node(2), "switchover"), "no node answers as the leader");
    assert_contains(&expect_failure(set.node(2), "status"), "the login failed");
}

#[test]
#[ignore = "needs etcd"]
fn switchover_returns_when_the_successor_serves() {
    let set = ReplicaSet::start(3, &[]);
    let mut client = set.node(1).client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["a"]);
    assert_contains(&expect_failure(set.node(2), "switchover --to 1"), "node 1 leads already");
    assert_contains(&expect_failure(set.node(2), "switchover --to 9"), "no node 9");

    assert_contains(&expect_success(set.node(2), "switchover --to 3"), "node 3 has taken over from node 1");
    assert_eq!(set.node(3).client().append("orders", &["b"]), 1);

    set.wait_for_in_sync(&[1, 2, 3]);
    assert_contains(&expect_success(set.node(3), "switchover"), "has taken over from node 3");
    assert_eq!(set.leader().client().consume("orders"), ["a", "b"]);
}

#[test]
#[ignore = "needs etcd"]
fn only_a_stopped_node_is_removed() {
    let mut set = ReplicaSet::start(3, &[]);
    assert_contains(&expect_failure(set.node(2), "remove 3"), "stop it first");

    set.node_mut(3).terminate();
    set.wait_for_in_sync(&[1, 2]);
    expect_success(set.node(3), "remove 3");
    set.node(2).wait_for_status("forgets node 3", |status| status.registered == [1, 2]);
    expect_success(set.node(2), "status");
}

#[test]
#[ignore = "needs etcd"]
fn force_leader_says_what_is_lost_and_needs_confirmation() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.node(1).client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["kept"]);
    assert_contains(&expect_failure(set.node(2), "force-leader --yes"), "node 1 leads");

    set.node_mut(2).kill();
    client.append("orders", &["lost"]);
    set.node_mut(1).kill();
    assert_contains(&expect_failure(set.node(2), "force-leader --yes"), "cannot ask node 2");

    set.node_mut(2).start();
    let printed = expect_failure(set.node(2), "force-leader");
    for part in ["lost for good", "Node 1 was last known to be in sync", "add --yes"] {
        assert_contains(&printed, part);
    }
    assert!(!set.node(2).leads());

    // The register still lists node 1, but not the empty directory that the node has now.
    set.node_mut(1).wipe();
    set.node_mut(1).start();
    set.node(2).wait_for_status("sees that no node is in sync", |status| status.in_sync.is_empty());

    assert_contains(&expect_success(set.node(2), "force-leader --yes"), "node 2 leads");
    assert_eq!(set.node(2).client().consume("orders"), ["kept"]);
}

#[test]
#[ignore = "needs etcd"]
fn forcing_the_leader_after_etcd_was_emptied_loses_nothing() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.node(1).client();
    client.create_topic("orders", 1, &[]);
    set.etcd.restart_empty();
    set.node(1).wait_for_status("misses the register", |status| status.problem.is_some());
    assert_contains(&expect_failure(set.node(2), "status"), "etcd has lost the replica set's register");
    client.append("orders", &["a"]);
    assert_eq!(set.node(1).http().request("/health").status, 503);
    assert_eq!(set.node(1).http().request("/health/leader").status, 200);

    expect_success(set.node(1), "force-leader --yes");
    assert_eq!(set.node(1).client().consume("orders"), ["a"]);
    assert_eq!(set.wait_for_in_sync(&[1, 2]), 1);
}
