//! Nodes that talk to each other over TLS, with a login and an authorizer.

use super::certificates::Authority;
use crate::support::acls::{ALLOW, ANONYMOUS_IS_SUPER_USER, AUTHORIZER, CLUSTER, acl};
use crate::support::*;

const CLUSTER_ACTION: i8 = 9;
const USERS: &str = r#"
    [[users]]
    name = "node"
    password = "node-secret"
"#;

/// Returns a set of nodes that are not started yet. They connect to each other on a listener with this protocol, and the
/// test connects to a plaintext listener, as a super user.
fn secure_set(authority: &Authority, protocol: &str, node_count: i32, settings: &[&str]) -> ReplicaSet {
    let common = [
        AUTHORIZER,
        ANONYMOUS_IS_SUPER_USER,
        &format!("inter.broker.listener.name={protocol}"),
        &format!("ssl.keystore.location={}", authority.key_store(Some("node"))),
        &format!("ssl.truststore.location={}", authority.trust_store()),
    ];
    let config_file = authority.write("users.toml", USERS);

    let mut set = ReplicaSet::new(Etcd::start(&[]), &[&common, settings].concat());
    for _ in 0..node_count {
        let node = set.add_node();
        node.set(&format!("listeners=PLAINTEXT://{},{protocol}://127.0.0.1:0", node.address()));
        node.config_file = Some(config_file.clone());
    }
    set
}

/// Writes a record, and reads it from the node that takes over from the leader.
fn assert_record_survives_failover(set: &mut ReplicaSet) {
    let leader_id = set.wait_for_in_sync(&[1, 2]);
    let mut client = set.node(leader_id).client();
    client.create_topic("orders", 1, &[]);
    client.append("orders", &["a"]);

    set.node_mut(leader_id).kill();
    assert_eq!(set.leader().client().consume("orders"), ["a"]);
}

#[test]
#[ignore = "needs etcd"]
fn nodes_log_in_with_scram_or_plain_or_a_certificate() {
    let authority = Authority::new();
    let super_users = "super.users=User:ANONYMOUS;User:node;User:CN=node,O=Acme";
    let login = "replication.username=node";
    for (protocol, settings) in [
        ("SASL_SSL", &[super_users, login, "sasl.enabled.mechanisms=SCRAM-SHA-512"][..]),
        ("SASL_SSL", &[super_users, login, "sasl.enabled.mechanisms=PLAIN"]),
        ("SSL", &[super_users, "ssl.client.auth=required"]),
    ] {
        let mut set = secure_set(&authority, protocol, 2, settings);
        set.start_all();
        assert_record_survives_failover(&mut set);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_may_not_follow_logs_why_and_follows_once_it_has_cluster_action() {
    let authority = Authority::new();
    let mut set = secure_set(&authority, "SASL_SSL", 2, &["replication.username=node"]);
    set.start_first();

    let stranger = Authority::new();
    let node = set.node_mut(2);
    node.set(&format!("ssl.truststore.location={}", stranger.trust_store())).start();
    assert_contains(&node.wait_for_log("cannot follow node 1"), "is checked against ssl.truststore.location");
    node.terminate();

    node.set(&format!("ssl.truststore.location={}", authority.trust_store()));
    node.set("replication.password=wrong").start();
    assert_contains(&node.wait_for_log("cannot follow node 1"), "the login failed");
    node.terminate();

    node.set("replication.password=node-secret").start();
    assert_contains(&node.wait_for_log("cannot follow node 1"), "User:node lacks the right ClusterAction");
    assert_eq!(set.node(1).status().in_sync, [1]);

    let grant = acl(ALLOW, CLUSTER_ACTION, CLUSTER, "kafka-cluster").with_principal(text("User:node"));
    set.node(1).client().create_acls([grant]);
    assert_record_survives_failover(&mut set);
}
