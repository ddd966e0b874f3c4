//! The subscriptions and assignments that consumers embed in the opaque bytes of the classic protocol.

use bytes::Bytes;

use super::Catalog;
use super::partitions::{PartitionSet, by_existing_topic, partitions_of_topic};
use crate::protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolAssignmentTopicPartition, ConsumerProtocolSubscription,
};
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::{Message, Reader, Str, TopicIdPartition};

/// The protocol type of consumers. It is the only type whose metadata and assignments the broker can read.
pub(super) const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

/// Decodes a message that starts with its version, and returns the message and the version in which it was read.
fn decode_versioned<M: Message>(bytes: &Bytes) -> Option<(M, i16)> {
    let stated_version = i16::from_be_bytes(*bytes.first_chunk()?);
    if stated_version < 0 {
        return None;
    }

    // A later version only adds fields at the end, so it can be read as the last version that is known here.
    let version = stated_version.min(*M::VERSIONS.end());
    let mut reader = Reader::new(bytes.slice(size_of::<i16>()..));
    let message = M::decode(&mut reader, version).ok()?;
    Some((message, version))
}

/// Decodes a member's protocol metadata. Returns `None` if the metadata is not a subscription.
pub(super) fn decode_subscription(metadata: &Bytes) -> Option<ConsumerProtocolSubscription> {
    decode_versioned(metadata).map(|(subscription, _)| subscription)
}

/// Decodes the subscription in the protocol that a member prefers.
pub(super) fn preferred_subscription(protocols: &[ClassicProtocol]) -> Option<ConsumerProtocolSubscription> {
    decode_subscription(&protocols.first()?.metadata)
}

/// Decodes a member's assignment. Returns `None` if the bytes are not a consumer's assignment.
pub(super) fn decode_assignment(assignment: &Bytes) -> Option<ConsumerProtocolAssignment> {
    decode_versioned(assignment).map(|(assignment, _)| assignment)
}

/// Encodes an assignment for the member that supports `protocols`, in the version of that member's subscription.
pub(super) fn encode_assignment<'a>(
    catalog: &dyn Catalog,
    partitions: impl Iterator<Item = &'a TopicIdPartition>,
    protocols: &[ClassicProtocol],
) -> Bytes {
    let subscription =
        protocols.first().and_then(|preferred| decode_versioned::<ConsumerProtocolSubscription>(&preferred.metadata));
    let version = subscription.map_or(0, |(_, version)| version);

    let assigned_partitions = by_existing_topic(catalog, partitions, |topic, partitions| {
        ConsumerProtocolAssignmentTopicPartition { topic: topic.name, partitions }
    });
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }.to_value(version).into()
}

/// Returns the partitions that a subscription says its member owns, without those of deleted topics.
pub(super) fn owned_partitions(catalog: &dyn Catalog, subscription: &ConsumerProtocolSubscription) -> PartitionSet {
    resolve_topic_names(catalog, subscription.owned_partitions.iter().map(|owned| (&owned.topic, &owned.partitions)))
}

/// Returns the partitions of an assignment, without those of deleted topics.
pub(super) fn assigned_partitions(catalog: &dyn Catalog, assignment: &ConsumerProtocolAssignment) -> PartitionSet {
    let topics = assignment.assigned_partitions.iter().map(|assigned| (&assigned.topic, &assigned.partitions));
    resolve_topic_names(catalog, topics)
}

fn resolve_topic_names<'a>(
    catalog: &dyn Catalog,
    indexes_by_topic: impl Iterator<Item = (&'a Str, &'a Vec<i32>)>,
) -> PartitionSet {
    let mut partitions = PartitionSet::new();
    for (name, indexes) in indexes_by_topic {
        if let Some(topic) = catalog.by_name(name) {
            partitions.extend(partitions_of_topic(topic.id, indexes));
        }
    }
    partitions
}
