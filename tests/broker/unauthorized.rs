//! A test that sends every request that the broker advertises, as a user whom the ACLs allow nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::support::acls::{ALLOW, READ, TOPIC, acl, all_acls_of, start_with_authorizer};
use crate::support::*;

/// Returns the error code that an unauthorized user gets for a request, or `NONE` if anybody may send the request.
fn expected_error(key: ApiKey) -> i16 {
    use ApiKey::*;
    match key {
        AlterConfigs | CreatePartitions | CreateTopics | DeleteRecords | DeleteTopics | DescribeConfigs
        | DescribeProducers | Fetch | ListOffsets | Metadata | OffsetForLeaderEpoch | Produce => {
            TOPIC_AUTHORIZATION_FAILED
        }

        AlterShareGroupOffsets
        | ConsumerGroupDescribe
        | ConsumerGroupHeartbeat
        | DeleteGroups
        | DeleteShareGroupOffsets
        | DescribeGroups
        | DescribeShareGroupOffsets
        | FindCoordinator
        | Heartbeat
        | JoinGroup
        | LeaveGroup
        | OffsetCommit
        | OffsetDelete
        | OffsetFetch
        | ShareAcknowledge
        | ShareFetch
        | ShareGroupDescribe
        | ShareGroupHeartbeat
        | SyncGroup => GROUP_AUTHORIZATION_FAILED,

        AlterClientQuotas
        | AlterPartitionReassignments
        | AlterReplicaLogDirs
        | AlterUserScramCredentials
        | CreateAcls
        | DeleteAcls
        | DescribeAcls
        | DescribeClientQuotas
        | DescribeLogDirs
        | DescribeQuorum
        | DescribeUserScramCredentials
        | ElectLeaders
        | IncrementalAlterConfigs
        | InitProducerId
        | ListConfigResources
        | ListPartitionReassignments
        | UpdateFeatures
        | WriteTxnMarkers => CLUSTER_AUTHORIZATION_FAILED,

        AddOffsetsToTxn | AddPartitionsToTxn | DescribeTransactions | EndTxn | TxnOffsetCommit => {
            TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        }

        // The listener does not use SASL.
        SaslAuthenticate | SaslHandshake => ILLEGAL_SASL_STATE,

        ApiVersions | DescribeCluster | DescribeTopicPartitions | ListGroups | ListTransactions => NONE,

        other => panic!("decide which permission {other:?} needs, and add it here"),
    }
}

/// Appends a default element, and returns it for the caller to fill in.
fn push_default<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.push(T::default());
    list.last_mut().unwrap()
}

/// Adds partition 0 of the topic `secret` to a request's list of topics, and returns the partition's element.
///
/// Each request has its own topic type, so the caller names that type's fields for the name and the partitions.
macro_rules! add_secret_partition {
    ($topics:expr, $name:ident, $partitions:ident) => {{
        let topic = push_default(&mut $topics);
        topic.$name = text("secret");
        push_default(&mut topic.$partitions)
    }};
}

/// Sends a default request after `fill` has changed it, and returns the response in its `Debug` form.
fn send<R>(client: &mut Client, version: i16, fill: impl FnOnce(&mut R)) -> String
where
    R: Request + Default,
    R::Response: Debug,
{
    let mut request = R::default();
    fill(&mut request);
    format!("{:?}", client.call(version, &request))
}

/// Sends an example of the request with this key, and returns the response in its `Debug` form.
fn send_example(client: &mut Client, key: ApiKey) -> String {
    match key {
        ApiKey::Produce => send(client, 12, |request| *request = Client::append_request("secret", &["x"])),
        ApiKey::Fetch => send(client, 12, |request| *request = Client::fetch_request("secret", 0..1, 0)),
        ApiKey::ListOffsets => send(client, 7, |request: &mut ListOffsetsRequest| {
            add_secret_partition!(request.topics, name, partitions);
        }),
        ApiKey::Metadata => send(client, 12, |request: &mut MetadataRequest| {
            push_default(request.topics.insert(Vec::new())).name = Some(text("new"));
        }),
        ApiKey::OffsetCommit => send(client, 8, |request: &mut OffsetCommitRequest| {
            request.group_id = text("g");
            add_secret_partition!(request.topics, name, partitions);
        }),
        ApiKey::OffsetFetch => send(client, 7, |request: &mut OffsetFetchRequest| {
            request.group_id = text("g");
            request.topics = None;
        }),
        ApiKey::FindCoordinator => send(client, 3, |request: &mut FindCoordinatorRequest| {
            request.key = text("g");
        }),
        ApiKey::JoinGroup => send(client, 3, |request: &mut JoinGroupRequest| {
            request.group_id = text("g");
            request.protocol_type = text("consumer");
            request.session_timeout_ms = 10_000;
            push_default(&mut request.protocols).name = text("range");
        }),
        ApiKey::Heartbeat => send(client, 4, |request: &mut HeartbeatRequest| {
            request.group_id = text("g");
        }),
        ApiKey::LeaveGroup => send(client, 2, |request: &mut LeaveGroupRequest| {
            request.group_id = text("g");
        }),
        ApiKey::SyncGroup => send(client, 4, |request: &mut SyncGroupRequest| {
            request.group_id = text("g");
        }),
        ApiKey::DescribeGroups => send(client, 5, |request: &mut DescribeGroupsRequest| {
            request.groups = vec![text("g")];
        }),
        ApiKey::ListGroups => send(client, 5, |_: &mut ListGroupsRequest| {}),
        ApiKey::SaslHandshake => send(client, 1, |_: &mut SaslHandshakeRequest| {}),
        ApiKey::ApiVersions => send(client, 0, |_: &mut ApiVersionsRequest| {}),
        ApiKey::CreateTopics => send(client, 7, |request: &mut CreateTopicsRequest| {
            let topic = push_default(&mut request.topics);
            topic.name = text("new");
            topic.num_partitions = 1;
            topic.replication_factor = 1;
        }),
        ApiKey::DeleteTopics => send(client, 5, |request: &mut DeleteTopicsRequest| {
            request.topic_names = vec![text("secret"), text("new")];
        }),
        ApiKey::DeleteRecords => send(client, 2, |request: &mut DeleteRecordsRequest| {
            add_secret_partition!(request.topics, name, partitions).offset = 1;
        }),
        ApiKey::InitProducerId => send(client, 4, |request: &mut InitProducerIdRequest| {
            request.transactional_id = None;
        }),
        ApiKey::OffsetForLeaderEpoch => send(client, 4, |request: &mut OffsetForLeaderEpochRequest| {
            add_secret_partition!(request.topics, topic, partitions);
        }),
        ApiKey::AddPartitionsToTxn => send(client, 3, |request: &mut AddPartitionsToTxnRequest| {
            request.v3_and_below_transactional_id = text("tx");
            add_secret_partition!(request.v3_and_below_topics, name, partitions);
        }),
        ApiKey::AddOffsetsToTxn => send(client, 3, |request: &mut AddOffsetsToTxnRequest| {
            request.transactional_id = text("tx");
        }),
        ApiKey::EndTxn => send(client, 4, |request: &mut EndTxnRequest| {
            request.transactional_id = text("tx");
        }),
        ApiKey::WriteTxnMarkers => send(client, 1, |request: &mut WriteTxnMarkersRequest| {
            add_secret_partition!(push_default(&mut request.markers).topics, name, partition_indexes);
        }),
        ApiKey::TxnOffsetCommit => send(client, 5, |request: &mut TxnOffsetCommitRequest| {
            request.transactional_id = text("tx");
            request.group_id = text("g");
            add_secret_partition!(request.topics, name, partitions);
        }),
        ApiKey::DescribeAcls => send(client, 3, |_: &mut DescribeAclsRequest| {}),
        ApiKey::CreateAcls => send(client, 3, |request: &mut CreateAclsRequest| {
            request.creations = vec![acl(ALLOW, READ, TOPIC, "*")];
        }),
        ApiKey::DeleteAcls => send(client, 3, |request: &mut DeleteAclsRequest| {
            request.filters = vec![all_acls_of(TOPIC)];
        }),
        ApiKey::DescribeConfigs => send(client, 4, |request: &mut DescribeConfigsRequest| {
            let resource = push_default(&mut request.resources);
            resource.resource_type = ConfigResource::TOPIC_TYPE;
            resource.resource_name = text("secret");
        }),
        ApiKey::AlterConfigs => send(client, 2, |request: &mut AlterConfigsRequest| {
            let resource = push_default(&mut request.resources);
            resource.resource_type = ConfigResource::TOPIC_TYPE;
            resource.resource_name = text("secret");
        }),
        ApiKey::AlterReplicaLogDirs => send(client, 2, |request: &mut AlterReplicaLogDirsRequest| {
            add_secret_partition!(push_default(&mut request.dirs).topics, name, partitions);
        }),
        ApiKey::DescribeLogDirs => send(client, 4, |request: &mut DescribeLogDirsRequest| {
            request.topics = None;
        }),
        ApiKey::SaslAuthenticate => send(client, 2, |_: &mut SaslAuthenticateRequest| {}),
        ApiKey::CreatePartitions => send(client, 3, |request: &mut CreatePartitionsRequest| {
            let topic = push_default(&mut request.topics);
            topic.name = text("secret");
            topic.count = 2;
            topic.assignments = None;
        }),
        ApiKey::DeleteGroups => send(client, 2, |request: &mut DeleteGroupsRequest| {
            request.groups_names = vec![text("g")];
        }),
        ApiKey::ElectLeaders => send(client, 2, |request: &mut ElectLeadersRequest| {
            request.topic_partitions = None;
        }),
        ApiKey::IncrementalAlterConfigs => send(client, 1, |request: &mut IncrementalAlterConfigsRequest| {
            let resource = push_default(&mut request.resources);
            resource.resource_type = ConfigResource::BROKER_TYPE;
            let config = push_default(&mut resource.configs);
            config.name = text("log.retention.ms");
            config.value = Some(text("1"));
        }),
        ApiKey::AlterPartitionReassignments => send(client, 0, |_: &mut AlterPartitionReassignmentsRequest| {}),
        ApiKey::ListPartitionReassignments => send(client, 0, |_: &mut ListPartitionReassignmentsRequest| {}),
        ApiKey::OffsetDelete => send(client, 0, |request: &mut OffsetDeleteRequest| {
            request.group_id = text("g");
            add_secret_partition!(request.topics, name, partitions);
        }),
        ApiKey::DescribeClientQuotas => send(client, 1, |_: &mut DescribeClientQuotasRequest| {}),
        ApiKey::AlterClientQuotas => send(client, 1, |request: &mut AlterClientQuotasRequest| {
            let entry = push_default(&mut request.entries);
            let entity = push_default(&mut entry.entity);
            let quota = push_default(&mut entry.ops);
            entity.entity_type = text("user");
            entity.entity_name = None;
            quota.key = text("producer_byte_rate");
            quota.value = 1.0;
        }),
        ApiKey::DescribeUserScramCredentials => send(client, 0, |_: &mut DescribeUserScramCredentialsRequest| {}),
        ApiKey::AlterUserScramCredentials => send(client, 0, |request: &mut AlterUserScramCredentialsRequest| {
            let credential = push_default(&mut request.upsertions);
            credential.name = text("eve");
            credential.mechanism = SCRAM_SHA_256;
            credential.iterations = 4096;
            credential.salt = vec![1; 16].into();
            credential.salted_password = vec![1; 32].into();
        }),
        ApiKey::DescribeQuorum => send(client, 2, |_: &mut DescribeQuorumRequest| {}),
        ApiKey::UpdateFeatures => send(client, 1, |_: &mut UpdateFeaturesRequest| {}),
        ApiKey::DescribeCluster => send(client, 1, |_: &mut DescribeClusterRequest| {}),
        ApiKey::DescribeProducers => send(client, 0, |request: &mut DescribeProducersRequest| {
            add_secret_partition!(request.topics, name, partition_indexes);
        }),
        ApiKey::DescribeTransactions => send(client, 0, |request: &mut DescribeTransactionsRequest| {
            request.transactional_ids = vec![text("tx")];
        }),
        ApiKey::ListTransactions => send(client, 1, |_: &mut ListTransactionsRequest| {}),
        ApiKey::ConsumerGroupHeartbeat => send(client, 0, |request: &mut ConsumerGroupHeartbeatRequest| {
            request.group_id = text("g");
        }),
        ApiKey::ConsumerGroupDescribe => send(client, 0, |request: &mut ConsumerGroupDescribeRequest| {
            request.group_ids = vec![text("g")];
        }),
        ApiKey::ListConfigResources => send(client, 1, |_: &mut ListConfigResourcesRequest| {}),
        ApiKey::DescribeTopicPartitions => send(client, 0, |_: &mut DescribeTopicPartitionsRequest| {}),
        ApiKey::ShareGroupHeartbeat => send(client, 1, |request: &mut ShareGroupHeartbeatRequest| {
            request.group_id = text("g");
        }),
        ApiKey::ShareGroupDescribe => send(client, 1, |request: &mut ShareGroupDescribeRequest| {
            request.group_ids = vec![text("g")];
        }),
        ApiKey::ShareFetch => send(client, 1, |request: &mut ShareFetchRequest| {
            request.group_id = Some(text("g"));
        }),
        ApiKey::ShareAcknowledge => send(client, 1, |request: &mut ShareAcknowledgeRequest| {
            request.group_id = Some(text("g"));
        }),
        ApiKey::DescribeShareGroupOffsets => send(client, 0, |request: &mut DescribeShareGroupOffsetsRequest| {
            push_default(&mut request.groups).group_id = text("g");
        }),
        ApiKey::AlterShareGroupOffsets => send(client, 0, |request: &mut AlterShareGroupOffsetsRequest| {
            request.group_id = text("g");
        }),
        ApiKey::DeleteShareGroupOffsets => send(client, 0, |request: &mut DeleteShareGroupOffsetsRequest| {
            request.group_id = text("g");
        }),
        other => panic!("add an example of {other:?} here"),
    }
}

/// Returns the error codes other than `NONE` anywhere in the `Debug` form of a response.
fn errors_in(response: &str) -> BTreeSet<i16> {
    let mut errors = BTreeSet::new();
    for after_field_name in response.split("error_code: ").skip(1) {
        let code = after_field_name.split([',', ' ']).next().unwrap().parse().unwrap();
        if code != NONE {
            errors.insert(code);
        }
    }
    errors
}

/// Returns the size of every segment under `dir`. The broker keeps all its state in logs, so any change shows here.
fn segment_sizes(dir: &Path) -> BTreeMap<PathBuf, u64> {
    let mut sizes = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            sizes.extend(segment_sizes(&path));
        } else if path.extension().is_some_and(|extension| extension == "log") {
            let size = path.metadata().unwrap().len();
            sizes.insert(path, size);
        }
    }
    sizes
}

#[test]
fn every_request_is_refused_and_nothing_changes() {
    let (broker, dir) = start_with_authorizer(&[], |admin| {
        for topic in ["secret", "t"] {
            admin.create_topic(topic, 1, &[("retention.ms", "86400000")]);
            admin.append(topic, &["a"]);
        }
        admin.commit_offset("g", 1);
        TransactionalProducer::init(admin, TxnVersion::V2, 600_000).produce(admin, 0, "open").unwrap();
        admin.create_acls([acl(ALLOW, READ, TOPIC, "*").with_principal(text("User:other"))]);
    });
    let mut client = broker.client();

    // There are segments for the two topics, the offsets, the transactions and the metadata.
    let sizes_before = segment_sizes(dir.path());
    assert!(sizes_before.len() >= 5, "{sizes_before:?}");

    for api in client.call(0, &ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        let expected = expected_error(key);
        let response = send_example(&mut client, key);
        if expected == NONE {
            // A request that anybody may send reveals neither the topic, nor the group, nor the transactional id.
            assert!(errors_in(&response).is_empty(), "{key:?}: {response}");
            for name in ["\"secret\"", "\"g\"", "\"tx\""] {
                assert!(!response.contains(name), "{key:?}: {response}");
            }
        } else {
            assert_eq!(errors_in(&response), BTreeSet::from([expected]), "{key:?}: {response}");
        }
    }

    assert_eq!(client.metadata().topics, []);
    assert_eq!(segment_sizes(dir.path()), sizes_before);
}
