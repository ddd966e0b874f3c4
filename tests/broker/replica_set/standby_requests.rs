//! How a node that does not lead answers Kafka's requests.

use std::collections::BTreeSet;

use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::example_requests::{errors_in, send_example};
use crate::support::acls::{
    ALLOW, ALLOW_IF_NO_ACL, ANONYMOUS_IS_SUPER_USER, AUTHORIZER, CREATE, DENY, DESCRIBE, TOPIC, acl,
};
use crate::support::*;

/// Returns the error code with which a node refuses a request that clients send to a leader or to a coordinator.
fn refusal_of(key: ApiKey) -> Option<i16> {
    use ApiKey::*;
    match key {
        DeleteRecords | DescribeProducers | ListOffsets | OffsetForLeaderEpoch | Produce | ShareAcknowledge
        | ShareFetch | WriteTxnMarkers => Some(NOT_LEADER_OR_FOLLOWER),

        AddOffsetsToTxn
        | AddPartitionsToTxn
        | AlterShareGroupOffsets
        | ConsumerGroupDescribe
        | ConsumerGroupHeartbeat
        | DeleteGroups
        | DeleteShareGroupOffsets
        | DescribeGroups
        | DescribeShareGroupOffsets
        | DescribeTransactions
        | EndTxn
        | Heartbeat
        | JoinGroup
        | LeaveGroup
        | OffsetCommit
        | OffsetDelete
        | OffsetFetch
        | ShareGroupDescribe
        | ShareGroupHeartbeat
        | SyncGroup
        | TxnOffsetCommit => Some(NOT_COORDINATOR),

        _ => None,
    }
}

/// Returns the error code with which a node that has no leader answers a request.
fn error_without_leader(key: ApiKey) -> i16 {
    use ApiKey::*;
    match key {
        AlterClientQuotas
        | AlterConfigs
        | AlterPartitionReassignments
        | AlterUserScramCredentials
        | CreateAcls
        | CreatePartitions
        | CreateTopics
        | DeleteAcls
        | DeleteTopics
        | DescribeAcls
        | DescribeClientQuotas
        | DescribeConfigs
        | DescribeUserScramCredentials
        | DescribeQuorum
        | IncrementalAlterConfigs
        | ListConfigResources
        | UpdateFeatures => NOT_CONTROLLER,

        InitProducerId | ListGroups | ListTransactions => COORDINATOR_LOAD_IN_PROGRESS,
        FindCoordinator => COORDINATOR_NOT_AVAILABLE,
        Metadata => LEADER_NOT_AVAILABLE,
        _ => refusal_of(key).unwrap_or(NONE),
    }
}

fn served_keys(node: &Node) -> Vec<ApiKey> {
    let response = node.client().call(0, &ApiVersionsRequest::default());
    response.api_keys.iter().map(|api| ApiKey::try_from(api.api_key).unwrap()).collect()
}

/// Starts two nodes that are super users of each other. Node 2 has a second listener, on which `alice` may log in.
fn start_with_user_on_standby() -> (ReplicaSet, ReservedPort) {
    let mut set = ReplicaSet::new(Etcd::start(&[]), &[AUTHORIZER, ALLOW_IF_NO_ACL, ANONYMOUS_IS_SUPER_USER]);
    let client_port = ReservedPort::new();
    set.add_node();
    let standby = set.add_node();
    let listeners = format!("listeners=PLAINTEXT://{},SASL_PLAINTEXT://{}", standby.address(), client_port.address);
    standby.set(&listeners).set("sasl.enabled.mechanisms=PLAIN");
    standby.set(
        "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"secret\";",
    );
    set.start_all();
    (set, client_port)
}

fn log_in_as_alice(port: &ReservedPort) -> Client {
    let mut client = Client::connect(port.address);
    assert_eq!(client.log_in("alice", "secret").error_code, NONE);
    client
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_refuses_or_forwards_every_request_as_kafka_does() {
    let set = ReplicaSet::start(2, &[AUTHORIZER, ANONYMOUS_IS_SUPER_USER]);
    let mut leader = set.leader().client();
    let mut standby = set.standby().client();

    for key in served_keys(set.standby()) {
        // One of the examples deletes the topic.
        leader.try_create_topic("secret", 1, &[]);
        let response = send_example(&mut standby, key);
        let expected = match key {
            ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => Some(ILLEGAL_SASL_STATE),
            // The example of Metadata has created the topic.
            ApiKey::CreateTopics => Some(TOPIC_ALREADY_EXISTS),
            // These examples name no log directory, no filter and no quorum that exists.
            ApiKey::AlterReplicaLogDirs | ApiKey::DescribeAcls | ApiKey::DescribeQuorum => continue,
            _ => refusal_of(key),
        };
        assert_eq!(errors_in(&response), BTreeSet::from_iter(expected), "{key:?}: {response}");
    }
    for node in [set.leader(), set.standby()] {
        assert_not_contains(&node.log(), "ERROR");
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_node_without_a_leader_answers_every_request_and_changes_nothing() {
    let mut set = ReplicaSet::start(2, &[]);
    set.leader().client().create_topic("secret", 1, &[]);
    set.etcd.stop();
    set.node_mut(1).kill();
    let node = set.node(2);
    node.wait_for_status("has no leader", |status| status.leader_id.is_none());

    // Many of the requests wait for a leader first, so they are sent all at once.
    std::thread::scope(|scope| {
        for key in served_keys(node) {
            let mut client = node.client();
            scope.spawn(move || {
                let response = send_example(&mut client, key);
                let expected = error_without_leader(key);
                if expected != NONE {
                    assert_eq!(errors_in(&response), BTreeSet::from([expected]), "{key:?}: {response}");
                }
            });
        }
    });
    assert_eq!(
        node.client().try_alter_configs(ConfigResource::broker("2"), &[("log.retention.ms", Some("5000000"))]),
        NONE
    );

    set.etcd.restart();
    let topics = set.leader().client().metadata().topics;
    let shapes: Vec<_> = topics.iter().map(|topic| (topic.name.clone(), topic.partitions.len())).collect();
    assert_eq!(shapes, [(Some(text("secret")), 1)]);
}

#[test]
#[ignore = "needs etcd"]
fn no_session_starts_on_a_listener_for_clients() {
    let mut set =
        ReplicaSet::new(Etcd::start(&[]), &["listener.security.protocol.map=NODES:PLAINTEXT,CLIENTS:PLAINTEXT"]);
    let client_port = ReservedPort::new();
    let leader = set.add_node();
    let listeners = format!("listeners=NODES://{},CLIENTS://{}", leader.address(), client_port.address);
    leader.set(&listeners).set(&format!("advertised.{listeners}"));
    set.start_all();

    // The second node takes the leader's listener for clients for the one between the nodes.
    let registration = format!(
        r#"{{"format_version":1,"replica":{{"node_id":1,"directory_id":"{}"}},"inter_broker":{{"host":"{}","port":{}}},"listeners":{{}},"has_data":true,"open_count":99}}"#,
        "00000000-0000-0000-0000-000000000001",
        client_port.address.ip(),
        client_port.address.port()
    );
    set.etcd.control(&["put", "/kbroker/kbroker/nodes/1", &registration]);
    let standby = set.add_node();
    let listeners = format!("listeners=NODES://{}", standby.address());
    standby.set(&listeners).start();
    standby.wait_for_log("it serves other nodes only on its listener NODES");
}

#[test]
#[ignore = "needs etcd"]
fn a_refused_produce_names_the_leader() {
    let set = ReplicaSet::start(2, &[]);
    let leader = set.leader();
    leader.client().create_topic("t", 1, &[]);
    let leader_epoch = leader.client().topic_metadata("t").partitions[0].leader_epoch;

    let response = set.standby().client().call(12, &Client::append_request("t", &["a"]));
    let partition = &response.responses[0].partition_responses[0];
    assert_eq!(partition.error_code, NOT_LEADER_OR_FOLLOWER);
    assert_eq!(partition.current_leader.leader_id.0, leader.id);
    assert_eq!(partition.current_leader.leader_epoch, leader_epoch);
    assert_eq!(response.node_endpoints[0].port, i32::from(leader.address().port()));
}

#[test]
#[ignore = "needs etcd"]
fn a_change_made_through_a_standby_is_on_every_node_when_it_is_answered() {
    let set = ReplicaSet::start(3, &[]);
    let mut standby = set.node(2).client();

    standby.create_topic("t", 2, &[]);
    standby.set_config(ConfigResource::topic("t"), "retention.ms", "5000000");
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text("automatic")))];
    let response = standby.call(12, &MetadataRequest::default().with_topics(Some(topics)));
    assert_eq!(response.topics[0].error_code, NONE);

    let mut producer_ids = BTreeSet::new();
    for id in 1..=3 {
        let mut client = set.node(id).client();
        assert_eq!(client.topic_metadata("t").partitions.len(), 2);
        assert_eq!(client.topic_metadata("automatic").error_code, NONE);
        let retention = client.describe_config(ConfigResource::topic("t"), "retention.ms");
        assert_eq!(retention, "5000000 from DYNAMIC_TOPIC_CONFIG");

        let producer_id = client.init_producer_id();
        assert!(producer_id >= 0 && producer_ids.insert(producer_id), "{producer_id}");
    }
}

#[test]
#[ignore = "needs etcd"]
fn the_leader_checks_the_rights_and_the_quota_of_the_client_that_a_standby_forwards_for() {
    let (set, client_port) = start_with_user_on_standby();
    let mut admin = set.node(2).client();
    admin.create_acls([
        acl(DENY, CREATE, acls::CLUSTER, "kafka-cluster").with_principal(text("User:*")),
        acl(ALLOW, CREATE, TOPIC, "of-alice").with_principal(text("User:alice")),
        acl(DENY, CREATE, TOPIC, "of-nobody").with_principal(text("User:*")),
    ]);
    admin.set_quota("user", Some("alice"), "controller_mutation_rate", 0.01);
    let mut alice = log_in_as_alice(&client_port);

    assert_eq!(alice.try_create_topic("of-nobody", 1, &[]), TOPIC_AUTHORIZATION_FAILED);
    assert_eq!(alice.try_create_topic("of-alice", 5, &[]), NONE);
    assert_eq!(alice.try_create_topic("more", 1, &[]), THROTTLING_QUOTA_EXCEEDED);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_changes_its_own_settings_and_forwards_the_others_of_one_request() {
    let set = ReplicaSet::start(2, &[]);
    let mut leader = set.node(1).client();
    let mut standby = set.node(2).client();

    let resource = |broker: &str, value: &str| {
        let config = AlterableConfig::default().with_name(text("log.retention.ms")).with_value(Some(text(value)));
        AlterConfigsResource::default()
            .with_resource_type(ConfigResource::BROKER_TYPE)
            .with_resource_name(text(broker))
            .with_configs(vec![config])
    };
    let resources = vec![resource("", "7000000"), resource("1", "8000000"), resource("2", "9000000")];
    let response = standby.call(1, &IncrementalAlterConfigsRequest::default().with_resources(resources));
    let codes = response.responses.iter().map(|result| (result.resource_name.as_str(), result.error_code));
    assert_eq!(BTreeSet::from_iter(codes), BTreeSet::from([("", NONE), ("1", INVALID_REQUEST), ("2", NONE)]));

    let name = "log.retention.ms";
    assert_eq!(leader.describe_config(ConfigResource::broker("1"), name), "7000000 from DYNAMIC_DEFAULT_BROKER_CONFIG");
    assert_eq!(standby.describe_config(ConfigResource::broker("2"), name), "9000000 from DYNAMIC_BROKER_CONFIG");
    assert_eq!(standby.describe_config(ConfigResource::CLUSTER, name), "7000000 from DYNAMIC_DEFAULT_BROKER_CONFIG");
}

#[test]
#[ignore = "needs etcd"]
fn a_request_that_a_standby_gets_during_a_failover_waits_for_the_new_leader() {
    let mut set = ReplicaSet::start(3, &[]);
    let mut clients = [set.node(2).client(), set.node(3).client()];
    set.node_mut(1).kill();

    std::thread::scope(|scope| {
        for (client, topic) in clients.iter_mut().zip(["a", "b"]) {
            scope.spawn(move || client.create_topic(topic, 1, &[]));
        }
    });
    assert_eq!(set.leader().client().metadata().topics.len(), 2);
}

#[test]
#[ignore = "needs etcd"]
fn an_empty_node_grants_nothing_before_it_has_the_acls() {
    let (mut set, client_port) = start_with_user_on_standby();
    set.leader().client().create_acls([acl(DENY, DESCRIBE, TOPIC, "secret").with_principal(text("User:alice"))]);
    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    set.node_mut(1).kill();
    set.node_mut(2).wipe();
    set.node_mut(2).start();

    let mut client = log_in_as_alice(&client_port);
    client.send(4, &DescribeLogDirsRequest::default());
    client.expect_closed();

    set.node_mut(1).start();
    set.wait_for_in_sync(&[1, 2]);
    assert_eq!(log_in_as_alice(&client_port).topic_metadata("secret").error_code, TOPIC_AUTHORIZATION_FAILED);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_joins_a_leader_that_has_no_room_for_more_clients() {
    let mut set = ReplicaSet::start(2, &[]);
    let mut admin = set.node(1).client();
    admin.set_config(ConfigResource::broker("1"), "max.connections", "1");

    let mut client = set.node(1).client();
    client.send(12, &MetadataRequest::default());
    client.expect_closed();

    set.node_mut(2).kill();
    set.wait_for_in_sync(&[1]);
    set.node_mut(2).start();
    set.wait_for_in_sync(&[1, 2]);
    set.node(2).client().create_topic("t", 1, &[]);
}
