//! Translates kbroker's metadata into the first metadata records of a Kafka cluster.

use super::ExportedTopic;
use super::partition::BatchMaxima;
use super::properties::KafkaNode;
use super::records::*;
use super::snapshot::FramedRecord;
use crate::metadata::{Acl, Credential, MetadataImage};
use crate::protocol::{LeaderEpoch, ProducerId, new_id};
use crate::settings::Settings;
use crate::topics::name::TRANSACTION_STATE;

/// The feature levels with which `kafka-storage.sh` of Kafka 4.4 formats. Metadata version 33 is 4.4-IV2.
const FEATURE_LEVELS: [(&str, i16); 6] = [
    ("metadata.version", 33),
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    ("share.version", 2),
    ("streams.version", 1),
    ("transaction.version", 2),
];

// These are Kafka's numbers for the kinds of resource that have settings.
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;
/// The broker resource with this name holds the defaults of the whole cluster.
const CLUSTER_DEFAULT: &str = "";

/// Kafka's first producer id is this far past the highest known one, since the source of a mirror has also given out
/// ids that no copied batch shows.
const PRODUCER_ID_GAP: i64 = 1 << 32;

/// Returns all records of the bootstrap snapshot. `maxima_by_topic` has an entry for each of `topics`.
pub(super) fn metadata_records(
    node: &KafkaNode,
    image: &MetadataImage,
    topics: &[ExportedTopic],
    maxima_by_topic: &[BatchMaxima],
    notices: &mut Vec<String>,
) -> Vec<FramedRecord> {
    let mut records = Vec::new();
    for (name, feature_level) in FEATURE_LEVELS {
        records.push(FramedRecord::new(FeatureLevelRecord { name: name.into(), feature_level }));
    }

    // The topic defaults become cluster defaults, so that a broker that joins later cannot delete what this one keeps.
    for (name, value) in &node.settings.topic_defaults {
        records.push(config_record(BROKER_RESOURCE, CLUSTER_DEFAULT, name, value));
    }
    records.push(producer_ids_record(node, image, maxima_by_topic));

    let coordinator_epoch = maxima_by_topic.iter().map(|maxima| maxima.coordinator_epoch).max().unwrap_or(0);
    for (topic, maxima) in topics.iter().zip(maxima_by_topic) {
        // Kafka's coordinator writes markers with the leader epoch of its state partition as the coordinator epoch, and
        // a log refuses a marker whose coordinator epoch is below the last one.
        let min_epoch = if topic.record.name == TRANSACTION_STATE { coordinator_epoch } else { 0 };
        let leader_epoch = topic.record.leader_epoch.max(maxima.leader_epoch).max(LeaderEpoch(min_epoch));
        push_topic(&mut records, topic, notices);
        push_partitions(&mut records, node, topic, leader_epoch);
    }

    for (group, overrides) in &image.group_overrides {
        for (name, value) in overrides {
            records.push(config_record(GROUP_RESOURCE, group, name, value));
        }
    }

    push_acls(&mut records, image);
    push_credentials(&mut records, image);
    push_quotas(&mut records, image);
    records
}

fn config_record(resource_type: i8, resource_name: &str, name: &str, value: &str) -> FramedRecord {
    let resource_name = resource_name.into();
    FramedRecord::new(ConfigRecord { resource_type, resource_name, name: name.into(), value: value.into() })
}

fn producer_ids_record(node: &KafkaNode, image: &MetadataImage, maxima_by_topic: &[BatchMaxima]) -> FramedRecord {
    let highest_id =
        maxima_by_topic.iter().map(|maxima| maxima.producer_id).fold(image.next_producer_id, ProducerId::max);
    let next_producer_id = ProducerId(highest_id.0.saturating_add(PRODUCER_ID_GAP));
    FramedRecord::new(ProducerIdsRecord { broker_id: node.id, broker_epoch: -1, next_producer_id })
}

/// Adds the topic and its settings. A setting that cannot be carried over gets a notice instead.
fn push_topic(records: &mut Vec<FramedRecord>, topic: &ExportedTopic, notices: &mut Vec<String>) {
    let name = &topic.record.name;
    records.push(FramedRecord::new(TopicRecord { name: name.clone(), topic_id: topic.id }));
    for setting in &topic.record.overrides {
        if Settings::is_portable_for_topic(&setting.name) {
            records.push(config_record(TOPIC_RESOURCE, name, &setting.name, &setting.value));
        } else {
            notices.push(format!("not carried over: {} of the topic {name}", setting.name));
        }
    }
}

fn push_partitions(
    records: &mut Vec<FramedRecord>,
    node: &KafkaNode,
    topic: &ExportedTopic,
    leader_epoch: LeaderEpoch,
) {
    for partition in &topic.partitions {
        records.push(FramedRecord::new(PartitionRecord {
            partition_id: partition.index,
            topic_id: topic.id,
            replicas: vec![node.id],
            isr: vec![node.id],
            // Kafka treats its first start as a start after a crash, and empties the ISR. It then elects only the last
            // leader, under a higher epoch. Without a leader here, the partition would stay offline.
            leader: node.id,
            leader_epoch,
            directories: vec![node.directory_id],
            ..Default::default()
        }));
    }
}

fn push_acls(records: &mut Vec<FramedRecord>, image: &MetadataImage) {
    for acl in &image.acls {
        let Acl { resource_type, name, pattern_type, principal, host, operation, permission } = acl.clone();
        records.push(FramedRecord::new(AccessControlEntryRecord {
            id: new_id(),
            resource_type,
            resource_name: name,
            pattern_type,
            principal,
            host,
            operation,
            permission_type: permission,
        }));
    }
}

fn push_credentials(records: &mut Vec<FramedRecord>, image: &MetadataImage) {
    for ((name, mechanism), credential) in image.credentials.clone() {
        let Credential { iterations, salt, stored_key, server_key } = credential;
        let record = UserScramCredentialRecord { name, mechanism, salt, stored_key, server_key, iterations };
        records.push(FramedRecord::new(record));
    }
}

fn push_quotas(records: &mut Vec<FramedRecord>, image: &MetadataImage) {
    for (entity, rates) in image.quotas.clone() {
        let entity: Vec<EntityData> =
            entity.into_iter().map(|(entity_type, entity_name)| EntityData { entity_type, entity_name }).collect();
        for (key, value) in rates {
            records.push(FramedRecord::new(ClientQuotaRecord { entity: entity.clone(), key, value, remove: false }));
        }
    }
}
