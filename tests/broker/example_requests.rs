//! An example of every request that the broker advertises. The examples name the topics `secret` and `new`, the group `g`
//! and the transactional id `tx`.

use std::collections::BTreeSet;
use std::fmt::Debug;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::support::acls::{ALLOW, READ, TOPIC, acl, all_acls_of};
use crate::support::{Client, ConfigResource, NONE, SCRAM_SHA_256, text};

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
pub fn send_example(client: &mut Client, key: ApiKey) -> String {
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
            request.member_id = Some(text("member"));
            push_default(&mut push_default(&mut request.topics).partitions);
        }),
        ApiKey::ShareAcknowledge => send(client, 1, |request: &mut ShareAcknowledgeRequest| {
            request.group_id = Some(text("g"));
            request.member_id = Some(text("member"));
            request.share_session_epoch = 1;
            push_default(&mut push_default(&mut request.topics).partitions)
                .acknowledgement_batches
                .push(Default::default());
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
pub fn errors_in(response: &str) -> BTreeSet<i16> {
    let mut errors = BTreeSet::new();
    for after_field_name in response.split("error_code: ").skip(1) {
        let code = after_field_name.split([',', ' ']).next().unwrap().parse().unwrap();
        if code != NONE {
            errors.insert(code);
        }
    }
    errors
}
