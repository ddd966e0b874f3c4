//! Every request that the broker advertises, from a user who may do nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::acls::{ALLOW, CLUSTER_DENIED, GROUP_DENIED, ID_DENIED, READ, TOPIC, TOPIC_DENIED, acl, grant, restricted};
use crate::groups::commit;
use crate::support::*;

fn add<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.push(T::default());
    list.last_mut().unwrap()
}

/// The errors anywhere in a response.
fn errors(response: &impl Debug) -> Vec<i16> {
    let shown = format!("{response:?}");
    let codes = shown.split("error_code: ").skip(1).map(|rest| rest.split([',', ' ']).next().unwrap().parse().unwrap());
    BTreeSet::from_iter(codes).into_iter().filter(|code| *code != 0).collect()
}

/// Gives the error that the request with this key should get, if any, and the response.
fn attempt(client: &mut Client, key: ApiKey) -> (Option<i16>, Box<dyn Debug>) {
    fn send<R: Request + Default>(client: &mut Client, version: i16, fill: impl FnOnce(&mut R)) -> Box<dyn Debug>
    where
        R::Response: Debug + 'static,
    {
        let mut request = R::default();
        fill(&mut request);
        Box::new(client.call(version, &request))
    }
    macro_rules! requests {
        ($($key:ident $version:literal => $code:expr, |$it:tt: $request:ty| $fill:expr;)*) => {
            match key {
                $(ApiKey::$key => ($code.into(), send(client, $version, |$it: &mut $request| $fill)),)*
                other => panic!("decide what {other:?} needs, and add it here"),
            }
        };
    }
    /// Fills a request that has one topic with one partition.
    macro_rules! partition {
        ($topics:expr, $name:ident, $partitions:ident) => {{
            let topic = add(&mut $topics);
            topic.$name = text("secret");
            add(&mut topic.$partitions)
        }};
    }
    const NOT_SASL: i16 = 34;
    requests! {
        Produce 12 => TOPIC_DENIED, |it: ProduceRequest| *it = Client::produce_request("secret", 0, batch(&["x"], None));
        Fetch 12 => TOPIC_DENIED, |it: FetchRequest| *it = Client::fetch_request("secret", 0..1, 0);
        ListOffsets 7 => TOPIC_DENIED, |it: ListOffsetsRequest| _ = partition!(it.topics, name, partitions);
        Metadata 12 => TOPIC_DENIED, |it: MetadataRequest| add(it.topics.insert(Vec::new())).name = Some(text("new"));
        OffsetCommit 8 => GROUP_DENIED, |it: OffsetCommitRequest| {
            it.group_id = text("g");
            partition!(it.topics, name, partitions);
        };
        OffsetFetch 7 => GROUP_DENIED, |it: OffsetFetchRequest| (it.group_id, it.topics) = (text("g"), None);
        FindCoordinator 3 => GROUP_DENIED, |it: FindCoordinatorRequest| it.key = text("g");
        JoinGroup 3 => GROUP_DENIED, |it: JoinGroupRequest| {
            (it.group_id, it.protocol_type, it.session_timeout_ms) = (text("g"), text("consumer"), 10_000);
            add(&mut it.protocols).name = text("range");
        };
        Heartbeat 4 => GROUP_DENIED, |it: HeartbeatRequest| it.group_id = text("g");
        LeaveGroup 2 => GROUP_DENIED, |it: LeaveGroupRequest| it.group_id = text("g");
        SyncGroup 4 => GROUP_DENIED, |it: SyncGroupRequest| it.group_id = text("g");
        DescribeGroups 5 => GROUP_DENIED, |it: DescribeGroupsRequest| it.groups = vec![text("g")];
        ListGroups 5 => None, |_: ListGroupsRequest| ();
        SaslHandshake 1 => NOT_SASL, |_: SaslHandshakeRequest| ();
        ApiVersions 0 => None, |_: ApiVersionsRequest| ();
        CreateTopics 7 => TOPIC_DENIED, |it: CreateTopicsRequest| {
            let topic = add(&mut it.topics);
            (topic.name, topic.num_partitions, topic.replication_factor) = (text("new"), 1, 1);
        };
        DeleteTopics 5 => TOPIC_DENIED, |it: DeleteTopicsRequest| it.topic_names = vec![text("secret"), text("new")];
        DeleteRecords 2 => TOPIC_DENIED, |it: DeleteRecordsRequest| partition!(it.topics, name, partitions).offset = 1;
        InitProducerId 4 => CLUSTER_DENIED, |it: InitProducerIdRequest| it.transactional_id = None;
        OffsetForLeaderEpoch 4 => TOPIC_DENIED, |it: OffsetForLeaderEpochRequest| {
            partition!(it.topics, topic, partitions);
        };
        AddPartitionsToTxn 3 => ID_DENIED, |it: AddPartitionsToTxnRequest| {
            it.v3_and_below_transactional_id = text("tx");
            partition!(it.v3_and_below_topics, name, partitions);
        };
        AddOffsetsToTxn 3 => ID_DENIED, |it: AddOffsetsToTxnRequest| it.transactional_id = text("tx");
        EndTxn 4 => ID_DENIED, |it: EndTxnRequest| it.transactional_id = text("tx");
        WriteTxnMarkers 1 => CLUSTER_DENIED, |it: WriteTxnMarkersRequest| {
            partition!(add(&mut it.markers).topics, name, partition_indexes);
        };
        TxnOffsetCommit 5 => ID_DENIED, |it: TxnOffsetCommitRequest| {
            (it.transactional_id, it.group_id) = (text("tx"), text("g"));
            partition!(it.topics, name, partitions);
        };
        DescribeAcls 3 => CLUSTER_DENIED, |_: DescribeAclsRequest| ();
        CreateAcls 3 => CLUSTER_DENIED, |it: CreateAclsRequest| it.creations = vec![acl(ALLOW, READ, TOPIC, "*")];
        DeleteAcls 3 => CLUSTER_DENIED, |it: DeleteAclsRequest| it.filters = vec![crate::acls::any_of(TOPIC)];
        DescribeConfigs 4 => TOPIC_DENIED, |it: DescribeConfigsRequest| {
            let resource = add(&mut it.resources);
            (resource.resource_type, resource.resource_name) = (TOPIC, text("secret"));
        };
        AlterConfigs 2 => TOPIC_DENIED, |it: AlterConfigsRequest| {
            let resource = add(&mut it.resources);
            (resource.resource_type, resource.resource_name) = (TOPIC, text("secret"));
        };
        AlterReplicaLogDirs 2 => CLUSTER_DENIED, |it: AlterReplicaLogDirsRequest| {
            partition!(add(&mut it.dirs).topics, name, partitions);
        };
        DescribeLogDirs 4 => CLUSTER_DENIED, |it: DescribeLogDirsRequest| it.topics = None;
        SaslAuthenticate 2 => NOT_SASL, |_: SaslAuthenticateRequest| ();
        CreatePartitions 3 => TOPIC_DENIED, |it: CreatePartitionsRequest| {
            let topic = add(&mut it.topics);
            (topic.name, topic.count, topic.assignments) = (text("secret"), 2, None);
        };
        DeleteGroups 2 => GROUP_DENIED, |it: DeleteGroupsRequest| it.groups_names = vec![text("g")];
        ElectLeaders 2 => CLUSTER_DENIED, |it: ElectLeadersRequest| it.topic_partitions = None;
        IncrementalAlterConfigs 1 => CLUSTER_DENIED, |it: IncrementalAlterConfigsRequest| {
            let resource = add(&mut it.resources);
            resource.resource_type = 4;
            let edit = add(&mut resource.configs);
            (edit.name, edit.value) = (text("log.retention.ms"), Some(text("1")));
        };
        AlterPartitionReassignments 0 => CLUSTER_DENIED, |_: AlterPartitionReassignmentsRequest| ();
        ListPartitionReassignments 0 => CLUSTER_DENIED, |_: ListPartitionReassignmentsRequest| ();
        OffsetDelete 0 => GROUP_DENIED, |it: OffsetDeleteRequest| {
            it.group_id = text("g");
            partition!(it.topics, name, partitions);
        };
        DescribeClientQuotas 1 => CLUSTER_DENIED, |_: DescribeClientQuotasRequest| ();
        AlterClientQuotas 1 => CLUSTER_DENIED, |it: AlterClientQuotasRequest| {
            let entry = add(&mut it.entries);
            let (entity, quota) = (add(&mut entry.entity), add(&mut entry.ops));
            (entity.entity_type, entity.entity_name) = (text("user"), None);
            (quota.key, quota.value) = (text("producer_byte_rate"), 1.0);
        };
        DescribeUserScramCredentials 0 => CLUSTER_DENIED, |_: DescribeUserScramCredentialsRequest| ();
        AlterUserScramCredentials 0 => CLUSTER_DENIED, |it: AlterUserScramCredentialsRequest| {
            let new = add(&mut it.upsertions);
            (new.name, new.mechanism, new.iterations) = (text("eve"), 1, 4096);
            (new.salt, new.salted_password) = (vec![1; 16].into(), vec![1; 32].into());
        };
        DescribeQuorum 2 => CLUSTER_DENIED, |_: DescribeQuorumRequest| ();
        UpdateFeatures 1 => CLUSTER_DENIED, |_: UpdateFeaturesRequest| ();
        DescribeCluster 1 => None, |_: DescribeClusterRequest| ();
        DescribeProducers 0 => TOPIC_DENIED, |it: DescribeProducersRequest| {
            partition!(it.topics, name, partition_indexes);
        };
        DescribeTransactions 0 => ID_DENIED, |it: DescribeTransactionsRequest| it.transactional_ids = vec![text("tx")];
        ListTransactions 1 => None, |_: ListTransactionsRequest| ();
        ConsumerGroupHeartbeat 0 => GROUP_DENIED, |it: ConsumerGroupHeartbeatRequest| it.group_id = text("g");
        ConsumerGroupDescribe 0 => GROUP_DENIED, |it: ConsumerGroupDescribeRequest| it.group_ids = vec![text("g")];
        ListConfigResources 1 => CLUSTER_DENIED, |_: ListConfigResourcesRequest| ();
        DescribeTopicPartitions 0 => None, |_: DescribeTopicPartitionsRequest| ();
        ShareGroupHeartbeat 1 => GROUP_DENIED, |it: ShareGroupHeartbeatRequest| it.group_id = text("g");
        ShareGroupDescribe 1 => GROUP_DENIED, |it: ShareGroupDescribeRequest| it.group_ids = vec![text("g")];
        ShareFetch 1 => GROUP_DENIED, |it: ShareFetchRequest| it.group_id = Some(text("g"));
        ShareAcknowledge 1 => GROUP_DENIED, |it: ShareAcknowledgeRequest| it.group_id = Some(text("g"));
        DescribeShareGroupOffsets 0 => GROUP_DENIED, |it: DescribeShareGroupOffsetsRequest| add(&mut it.groups).group_id = text("g");
        AlterShareGroupOffsets 0 => GROUP_DENIED, |it: AlterShareGroupOffsetsRequest| it.group_id = text("g");
        DeleteShareGroupOffsets 0 => GROUP_DENIED, |it: DeleteShareGroupOffsetsRequest| it.group_id = text("g");
    }
}

/// All that the broker keeps is in logs, and every change makes one longer.
fn logs(dir: &Path) -> BTreeMap<PathBuf, u64> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let sizes = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => logs(&path),
        Some(extension) if extension == "log" => [(path.clone(), path.metadata().unwrap().len())].into(),
        _ => BTreeMap::new(),
    };
    paths.flat_map(sizes).collect()
}

#[test]
fn every_request_is_refused_and_nothing_changes() {
    let (broker, dir) = restricted(&[], |admin| {
        for topic in ["secret", "t"] {
            admin.create(topic, 1, &[("retention.ms", "86400000")]);
            admin.append(topic, &["a"]);
        }
        commit(admin, "g", 1);
        Transactional::init(admin, true, 600_000).write(admin, 0, "open").unwrap();
        grant(admin, [acl(ALLOW, READ, TOPIC, "*").with_principal(text("User:other"))]);
    });
    let (mut client, before) = (broker.client(), logs(dir.path()));
    assert!(before.len() >= 5, "{before:?}");
    for api in client.call(0, &ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        let (expected, response) = attempt(&mut client, key);
        assert_eq!(errors(&response), Vec::from_iter(expected), "{key:?}: {response:?}");
        let names_one = ["\"secret\"", "\"g\"", "\"tx\""].iter().any(|name| format!("{response:?}").contains(name));
        assert!(expected.is_some() || !names_one, "{key:?}: {response:?}");
    }
    assert_eq!(client.cluster().topics, []);
    assert_eq!(logs(dir.path()), before);
}
