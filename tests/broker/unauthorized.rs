//! A test that sends every request that the broker advertises, as a user whom the ACLs allow nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::*;

use crate::example_requests::{errors_in, send_example};
use crate::support::acls::{ALLOW, READ, TOPIC, acl, start_with_authorizer};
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
