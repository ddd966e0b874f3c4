//! Our metadata as the first records of a Kafka cluster.

use super::Topic;
use super::partition::Seen;
use super::properties::Node;
use super::records::*;
use super::snapshot::Framed;
use crate::metadata::{Acl, Credential, MetadataImage};
use crate::protocol::{LeaderEpoch, ProducerId, new_id};
use crate::settings::Settings;
use crate::topics::name::TRANSACTION_STATE;

/// What `kafka-storage.sh` of Kafka 4.4 formats with. The first is 4.4-IV2.
const FEATURES: [(&str, i16); 6] = [
    ("metadata.version", 33),
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    ("share.version", 2),
    ("streams.version", 1),
    ("transaction.version", 2),
];
/// Kafka's numbers for what a setting belongs to.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
/// A mirror's source has also given out ids that no copied batch shows.
const PRODUCER_ID_GAP: i64 = 1 << 32;

/// `seen` has an entry for each topic.
pub(super) fn records(
    node: &Node,
    image: &MetadataImage,
    topics: &[Topic],
    seen: &[Seen],
    remarks: &mut Vec<String>,
) -> Vec<Framed> {
    let feature =
        |(name, feature_level): (&str, i16)| Framed::of(FeatureLevelRecord { name: name.into(), feature_level });
    let mut records = Vec::from(FEATURES.map(feature));
    // As defaults of the cluster, so that a broker that joins later cannot delete what this one keeps.
    records.extend(node.settings.topic_defaults.iter().map(|(name, value)| setting(BROKER, "", name, value)));

    let used = seen.iter().map(|seen| seen.producer_id).fold(image.next_producer_id, ProducerId::max);
    let next_producer_id = ProducerId(used.0.saturating_add(PRODUCER_ID_GAP));
    records.push(Framed::of(ProducerIdsRecord { broker_id: node.id, broker_epoch: -1, next_producer_id }));

    // Kafka's coordinator marks with the leader epoch of its partition, and a log refuses one below the last it saw.
    let coordinator_epoch = LeaderEpoch(seen.iter().map(|seen| seen.coordinator_epoch).max().unwrap_or(0));
    for (topic, seen) in topics.iter().zip(seen) {
        let floor = if topic.record.name == TRANSACTION_STATE { coordinator_epoch } else { LeaderEpoch(0) };
        push_topic(&mut records, node, topic, topic.record.leader_epoch.max(seen.leader_epoch).max(floor), remarks);
    }
    for (group, own) in &image.group_settings {
        records.extend(own.iter().map(|(name, value)| setting(GROUP, group, name, value)));
    }
    push_security(&mut records, image);
    records
}

fn setting(resource_type: i8, owner: &str, name: &str, value: &str) -> Framed {
    Framed::of(ConfigRecord { resource_type, resource_name: owner.into(), name: name.into(), value: value.into() })
}

fn push_topic(records: &mut Vec<Framed>, node: &Node, topic: &Topic, epoch: LeaderEpoch, remarks: &mut Vec<String>) {
    let name = &topic.record.name;
    records.push(Framed::of(TopicRecord { name: name.clone(), topic_id: topic.id }));
    for own in &topic.record.overrides {
        if Settings::is_portable_for_topic(&own.name) {
            records.push(setting(TOPIC, name, &own.name, &own.value));
        } else {
            remarks.push(format!("not carried over: {} of the topic {name}", own.name));
        }
    }
    // Kafka takes the first start for one after a crash, and empties the ISR. Then it elects only the last leader, under
    // a higher epoch. With no leader here, the partition would stay offline.
    records.extend(topic.partitions.iter().map(|partition| {
        Framed::of(PartitionRecord {
            partition_id: partition.index,
            topic_id: topic.id,
            replicas: vec![node.id],
            isr: vec![node.id],
            leader: node.id,
            leader_epoch: epoch,
            directories: vec![node.directory],
            ..Default::default()
        })
    }));
}

fn push_security(records: &mut Vec<Framed>, image: &MetadataImage) {
    for acl in image.acls.iter().cloned() {
        let Acl { resource_type, name, pattern_type, principal, host, operation, permission } = acl;
        records.push(Framed::of(AccessControlEntryRecord {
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
    for ((name, mechanism), Credential { iterations, salt, stored_key, server_key }) in image.credentials.clone() {
        records.push(Framed::of(UserScramCredentialRecord {
            name,
            mechanism,
            salt,
            stored_key,
            server_key,
            iterations,
        }));
    }
    for (entity, rates) in image.quotas.clone() {
        let parts = entity.into_iter().map(|(entity_type, entity_name)| EntityData { entity_type, entity_name });
        let entity = Vec::from_iter(parts);
        let quota = |(key, value)| Framed::of(ClientQuotaRecord { entity: entity.clone(), key, value, remove: false });
        records.extend(rates.into_iter().map(quota));
    }
}
