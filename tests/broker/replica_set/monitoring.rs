//! What the health checks, the metrics and the console's routes say of a replica set.

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use serde_json::{Value, json};

use crate::support::*;

/// Returns the statuses of `/health`, `/health/live` and `/health/leader`.
fn health_statuses(http: &HttpClient) -> [u16; 3] {
    ["/health", "/health/live", "/health/leader"].map(|path| http.request(path).status)
}

/// Runs `kbroker health`. Returns whether it succeeded, and all that it printed.
fn health_command(node: &Node, arguments: &[&str]) -> (bool, String) {
    let output = node.command().arg("health").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn set_metric(node: &Node, name: &str) -> Option<f64> {
    node.http().metric(&format!("kbroker_replication_{name}"))
}

fn create_topic(client: &mut Client, name: &str, partitions: i32, replication_factor: i16, min_in_sync: &str) {
    let minimum =
        CreatableTopicConfig::default().with_name(text("min.insync.replicas")).with_value(Some(text(min_in_sync)));
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replication_factor)
        .with_configs(vec![minimum]);
    assert_eq!(client.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics[0].error_code, 0);
}

#[test]
fn a_single_node_passes_every_check_and_shows_no_set() {
    let dir = tempfile::tempdir().unwrap();
    let port = ReservedPort::new();
    let _broker = BrokerProcess::start(dir.path(), &[&format!("http.listener={}", port.address)]);
    let http = HttpClient::new(port.address);

    assert_eq!(health_statuses(&http), [200, 200, 200]);
    assert_eq!(http.json("/health"), json!({ "healthy": true, "writable": true }));
    assert_eq!(http.json("/api/overview")["replicaSet"], Value::Null);
    assert_not_contains(&http.request("/metrics").body, "kbroker_replication");
}

#[test]
#[ignore = "needs etcd"]
fn every_node_of_a_well_set_is_healthy_and_tells_its_role() {
    let set = ReplicaSet::start(2, &[]);
    let leader = set.node(1);
    let standby = set.node(2);

    assert_eq!(health_statuses(&leader.http()), [200, 200, 200]);
    assert_eq!(health_statuses(&standby.http()), [200, 200, 503]);
    let expected = json!({ "healthy": true, "writable": false, "role": "standby", "leader": 1, "warnings": [] });
    assert_eq!(standby.http().json("/health"), expected);
    for (node, ending) in
        [(leader, "is healthy, and leads its replica set\n"), (standby, "is healthy, and a standby\n")]
    {
        let (has_succeeded, printed) = health_command(node, &[]);
        assert!(has_succeeded && printed.ends_with(ending), "{printed}");
    }

    assert_eq!(set_metric(leader, "leader"), Some(1.0));
    assert_eq!(set_metric(standby, "leader"), Some(0.0));
    assert_eq!(set_metric(standby, "epoch"), Some(leader.status().epoch.into()));
    assert_eq!(set_metric(standby, "in_sync_nodes"), Some(2.0));
    assert_eq!(set_metric(leader, r#"node_lag{node="2"}"#), Some(0.0));
    assert_eq!(set_metric(standby, r#"node_lag{node="2"}"#), None);
    assert_eq!(standby.http().metric("kafka_brokers"), Some(2.0));

    let overview = standby.http().json("/api/overview");
    assert_eq!(overview["groups"], Value::Null);
    assert_eq!(overview["replicaSet"]["nodes"][0]["role"], "leader");
    let groups = standby.http().request("/api/groups");
    assert_eq!(groups.status, 503);
    assert_contains(&groups.body, "the console of node 1");
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_without_its_standby_or_etcd_is_healthy_and_warns() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut client = set.node(1).client();
    create_topic(&mut client, "orders", 3, 2, "2");
    create_topic(&mut client, "clicks", 4, 2, "1");
    create_topic(&mut client, "scratch", 5, 1, "2");
    assert_eq!(set_metric(set.node(1), "under_replicated_partitions"), Some(0.0));

    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    set.etcd.stop();
    let leader = set.node(1);
    leader.wait_for_status("misses etcd", |status| !status.reaches_etcd);

    assert_eq!(health_statuses(&leader.http()), [200, 200, 200]);
    let warnings = leader.http().json("/health")["warnings"].to_string();
    let (has_succeeded, printed) = health_command(leader, &[]);
    assert!(has_succeeded, "{printed}");
    for part in ["does not reach etcd", "only 1 of 2", "min.insync.replicas"] {
        assert_contains(&warnings, part);
        assert_contains(&printed, part);
    }

    for (name, expected) in [
        ("etcd_reachable", Some(0.0)),
        ("registered_nodes", Some(2.0)),
        ("in_sync_nodes", Some(1.0)),
        ("under_replicated_partitions", Some(7.0)),
        ("under_min_isr_partitions", Some(3.0)),
        (r#"node_in_sync{node="2"}"#, Some(0.0)),
        (r#"node_live{node="2"}"#, Some(0.0)),
        (r#"node_lag{node="2"}"#, None),
    ] {
        assert_eq!(set_metric(leader, name), expected, "{name}");
    }
    assert!(set_metric(leader, r#"node_lag_seconds{node="2"}"#).unwrap() > 0.0);

    let of_partition = |name: &str, topic: &str| {
        leader.http().metric(&format!(r#"kafka_topic_partition_{name}{{partition="0",topic="{topic}"}}"#))
    };
    assert_eq!(of_partition("replicas", "orders"), Some(2.0));
    assert_eq!(of_partition("in_sync_replica", "orders"), Some(1.0));
    assert_eq!(of_partition("under_replicated_partition", "orders"), Some(1.0));
    assert_eq!(of_partition("under_replicated_partition", "scratch"), Some(0.0));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_without_a_leader_is_live_but_not_healthy() {
    const PROBLEM: &str = "the replica set has no leader";
    let mut set = ReplicaSet::start(2, &[]);
    set.node(1).client().create_topic("orders", 1, &[]);
    set.node_mut(2).terminate();
    set.wait_for_in_sync(&[1]);
    set.node_mut(1).terminate();
    set.node_mut(2).start();
    let node = set.node(2);
    node.wait_for_status("has no leader", |status| status.problem.as_ref().is_some_and(|text| text.contains(PROBLEM)));

    assert_eq!(health_statuses(&node.http()), [503, 200, 503]);
    assert_contains(&node.http().request("/health").body, PROBLEM);
    for (arguments, should_succeed) in [(&[][..], false), (&["--live"], true)] {
        let (has_succeeded, printed) = health_command(node, arguments);
        assert_eq!(has_succeeded, should_succeed, "{printed}");
        assert_contains(&printed, PROBLEM);
    }

    let http = node.http();
    assert_eq!(http.metric("kbroker_healthy"), Some(0.0));
    assert_eq!(http.metric(r#"kafka_topic_partition_leader{partition="0",topic="orders"}"#), Some(-1.0));
    assert_eq!(http.metric(r#"kafka_topic_partition_under_replicated_partition{partition="0",topic="orders"}"#), None);
    assert_eq!(set_metric(node, "under_replicated_partitions"), None);
    assert_eq!(set_metric(node, r#"node_live{node="1"}"#), None);
    assert_eq!(set_metric(node, r#"node_in_sync{node="1"}"#), Some(1.0));
}
