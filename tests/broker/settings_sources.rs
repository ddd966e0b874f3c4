//! Tests of settings as people bring them from Kafka: a `server.properties`, and the Docker images' variables.

use std::fs;

use crate::support::*;

const CLUSTER_ID: &str = "q1Sh-9_ISia_zwGINzRvyQ";

#[test]
fn a_properties_file_of_a_combined_node_starts() {
    let dir = tempfile::tempdir().unwrap();
    // The file has a byte order mark, Windows line ends, all three separators and a continued line.
    let properties = "\u{feff}# One node\r\nprocess.roles=broker,controller\r\nnode.id: 7\r\nlog.dirs kept\r\n\
        controller.listener.names=CONTROLLER\r\nnum.partitions=\\\r\n  2\r\nzookeeper.connect=zk:2181\r\n";
    fs::write(dir.path().join("server.properties"), properties).unwrap();

    let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).args(["--config", "server.properties"]));
    assert_eq!(broker.client().metadata().brokers[0].node_id, 7);
    assert_contains(&broker.start_log, "server.properties:8: zookeeper.connect is ignored");
    assert!(dir.path().join("kept/meta.toml").exists());
}

#[test]
fn the_variables_of_a_one_node_compose_file_start() {
    let dir = tempfile::tempdir().unwrap();
    let listeners = "listeners=CONTROLLER://127.0.0.1:0,PLAINTEXT_HOST://127.0.0.1:0,PLAINTEXT://127.0.0.1:0";
    let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[listeners]).envs([
        ("CLUSTER_ID", CLUSTER_ID),
        ("KAFKA_NODE_ID", "1"),
        ("KAFKA_PROCESS_ROLES", "broker,controller"),
        ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT_HOST://localhost:29092,PLAINTEXT://kafka:9092"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT,CONTROLLER:PLAINTEXT"),
        ("KAFKA_CONTROLLER_LISTENER_NAMES", "CONTROLLER"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@kafka:9093"),
        ("KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR", "1"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_PORT", "tcp://kafka:9092"),
    ]));

    let metadata = broker.client().metadata();
    assert_eq!(metadata.cluster_id.as_deref(), Some(CLUSTER_ID));
    assert_eq!(metadata.brokers[0].port, 29092);
    assert_not_contains(&broker.start_log, "is ignored");
}

#[test]
fn variables_win_over_the_file_and_lose_to_overrides() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("settings"), "broker.rack=a\nnode.id=1\nnum.partitions=1").unwrap();
    let mut command = kbroker_command(dir.path(), &["num.partitions=3"]);
    command.args(["--check", "--config", "settings"]).envs([("KAFKA_NODE_ID", "2"), ("KAFKA_NUM_PARTITIONS", "2")]);

    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap().replace('"', "");
    for line in ["broker.rack = a  # settings:1", "node.id = 2  # $KAFKA_NODE_ID", "num.partitions = 3  # --override"] {
        assert_contains(&printed, line);
    }
}

#[test]
fn a_data_directory_keeps_its_cluster_id() {
    let dir = tempfile::tempdir().unwrap();

    // The last start is given no cluster id, and keeps the stored one.
    for variable in ["CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID", "UNRELATED"] {
        let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).env(variable, CLUSTER_ID));
        assert_eq!(broker.client().metadata().cluster_id.as_deref(), Some(CLUSTER_ID));
    }

    let message = failure_message(kbroker_command(dir.path(), &[]).env("CLUSTER_ID", "other"));
    assert_contains(&message, &format!("belongs to the cluster {CLUSTER_ID}, not other"));
    let message = failure_message(kbroker_command(dir.path(), &[]).env("CLUSTER_ID", "a\"b"));
    assert_contains(&message, "$CLUSTER_ID: cluster.id must be");
}

#[test]
fn unsupported_security_stops_the_start_from_every_source_without_showing_the_secret() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("s.properties"), "sasl.kerberos.service.name=hunter2").unwrap();
    for message in [
        failure_message(kbroker_command(dir.path(), &[]).args(["--config", "s.properties"])),
        failure_message(kbroker_command(dir.path(), &[]).env("KAFKA_DELEGATION_TOKEN_SECRET_KEY", "hunter2")),
        failure_message(kbroker_command(dir.path(), &[]).env("KAFKA_CFG_DELEGATION_TOKEN_SECRET_KEY", "hunter2")),
    ] {
        assert_contains(&message, "asks for security");
        assert_not_contains(&message, "hunter2");
    }
}
