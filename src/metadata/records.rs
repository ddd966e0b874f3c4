//! The records of the metadata log. A key begins with its type, and a value with its version. A record without a value
//! is a tombstone, which removes its key.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::log::{ObjectId, RemoteSegment};
use crate::protocol::TopicIdPartition;
use crate::protocol::schema::*;
use crate::record::KeyValue;
use crate::settings::{DynamicScope, Overrides};

messages! {
    pub message TopicKey [0..=0] key[0] {
        id: Uuid [0..];
    }
    pub message TopicValue [0..=0] flexible[0..] {
        name: Str [0..];
        /// The number of partitions.
        partitions: i32 [0..];
        leader_epoch: LeaderEpoch [0..];
        overrides: Vec<SettingOverride> [0..];
        /// The topic is deleted, and its directories may still be there. Only this flag allows their removal.
        deleted: bool [0..];
        /// Zero means a replica on every node. A tagged field is not written then, and earlier releases skip it.
        replication_factor: i16 [0..] tag[0];
    }
    pub struct SettingOverride {
        name: Str [0..];
        value: Str [0..];
    }
    pub message LogStartKey [0..=0] key[1] {
        topic_id: Uuid [0..];
        partition: i32 [0..];
    }
    pub message LogStartValue [0..=0] flexible[0..] {
        offset: Offset [0..];
    }
    pub message ProducerIdsKey [0..=0] key[2] {}
    pub message ProducerIdsValue [0..=0] flexible[0..] {
        next: ProducerId [0..];
    }
    pub message QuotaKey [0..=0] key[3] {
        /// The parts are sorted by kind.
        entity: Vec<EntityPart> [0..];
    }
    pub struct EntityPart {
        kind: Str [0..];
        name: Option<Str> [0..] null[0..];
    }
    pub message QuotaValue [0..=0] flexible[0..] {
        rates: Vec<Rate> [0..];
    }
    pub struct Rate {
        name: Str [0..];
        value: f64 [0..];
    }
    pub message CredentialKey [0..=0] key[4] {
        user: Str [0..];
        mechanism: i8 [0..];
    }
    /// What the broker stores of a password for SCRAM.
    pub message Credential [0..=0] flexible[0..] {
        iterations: i32 [0..];
        salt: Bytes [0..];
        stored_key: Bytes [0..];
        server_key: Bytes [0..];
    }
    /// One ACL, with Kafka's numeric codes. The whole ACL is the key of its record.
    #[derive(Eq, PartialOrd, Ord)]
    pub message Acl [0..=0] key[5] {
        resource_type: i8 [0..];
        name: Str [0..];
        pattern_type: i8 [0..];
        principal: Str [0..];
        host: Str [0..];
        operation: i8 [0..];
        permission: i8 [0..];
    }
    pub message AclValue [0..=0] flexible[0..] {}
    pub message SourceKey [0..=0] key[6] {}
    /// The cluster of which this broker is a mirror.
    pub message MirrorSource [0..=0] flexible[0..] {
        cluster_id: Str [0..];
        /// The id of one of the source's internal topics, or nil if it has none. A cluster that is set up anew under
        /// the same cluster id does not have this topic id.
        internal_topic_id: Uuid [0..];
    }
    /// This broker was a mirror, and has taken over. The record replaces the `MirrorSource` under the same key, and
    /// extends it by a tagged field. An earlier release skips that field, and merely takes over once more.
    pub message Promotion [0..=0] flexible[0..] {
        source_cluster_id: Str [0..];
        internal_topic_id: Uuid [0..];
        /// This is above zero, which tells the record from a `MirrorSource`.
        promoted_at_ms: i64 [0..] tag[0];
    }
    /// The value under this key is a `LogStartValue` that holds the partition's new end offset.
    pub message PendingTruncationKey [0..=0] key[7] {
        topic_id: Uuid [0..];
        partition: i32 [0..];
    }
    pub message RemoteSegmentKey [0..=0] key[8] {
        topic_id: Uuid [0..];
        partition: i32 [0..];
        base_offset: Offset [0..];
    }
    /// The other fields of a `RemoteSegment`.
    pub message RemoteSegmentValue [0..=0] flexible[0..] {
        next_offset: Offset [0..];
        size: u32 [0..];
        max_timestamp: i64 [0..];
        copied_ms: i64 [0..];
        leader_epoch: LeaderEpoch [0..];
        id: ObjectId [0..];
    }
    pub message BackupWriterKey [0..=0] key[9] {}
    /// What gives this data directory the right to write to the object store.
    pub message BackupWriter [0..=0] flexible[0..] {
        /// All writers that continue one history of the data have the same lineage.
        lineage: Uuid [0..];
        /// The number of the latest writer.
        number: u32 [0..];
        /// If the directory was filled by a restore, this is the key of the newest restore point at that time.
        newest_at_restore: Option<Str> [0..] null[0..];
        /// The key of the point that was restored.
        restored_point: Option<Str> [0..] null[0..] tag[0];
    }
    pub message BrokerSettingsKey [0..=0] key[10] {
        /// Whether the settings are the defaults of the cluster, rather than this broker's own.
        cluster_default: bool [0..];
    }
    pub message GroupSettingsKey [0..=0] key[11] {
        group: Str [0..];
    }
    pub message SettingsValue [0..=0] flexible[0..] {
        overrides: Vec<SettingOverride> [0..];
    }
}

/// Every value is written in this version.
const VALUE_VERSION: i16 = 0;

/// Whom a quota is for: kinds such as "user", each with a name, or with none for the kind's default.
pub type QuotaEntity = BTreeMap<Str, Option<Str>>;
/// The quotas of one entity, by name.
pub type QuotaRates = BTreeMap<Str, f64>;

/// Whose settings a `MetadataRecord::Settings` holds. A topic's settings are part of its `TopicValue` instead.
#[derive(Clone)]
pub enum SettingsOwner {
    Broker(DynamicScope),
    /// The group with this id.
    Group(String),
}

/// One record of the metadata log. Where the last field is an `Option`, `None` is a tombstone.
#[derive(Clone)]
pub enum MetadataRecord {
    /// All settings of the owner that were changed at run time. An empty set is written as a tombstone.
    Settings(SettingsOwner, Overrides),
    Topic(Uuid, Option<TopicValue>),
    /// DeleteRecords has deleted the partition's records before the offset.
    LogStart(TopicIdPartition, Option<Offset>),
    /// A mirror is removing the partition's records from the offset on.
    PendingTruncation(TopicIdPartition, Option<Offset>),
    Source(Option<MirrorSource>),
    Promotion(Promotion),
    /// Producer ids below this one may have been given out.
    ProducerIdsBelow(ProducerId),
    Quota(QuotaEntity, Option<QuotaRates>),
    /// The credential of a user for a SCRAM mechanism.
    Credential(Str, i8, Option<Credential>),
    /// An ACL, and whether it exists. `false` is a tombstone.
    Acl(Acl, bool),
    /// The partition's remote segment with this base offset.
    RemoteSegment(TopicIdPartition, Offset, Option<RemoteSegment>),
    BackupWriter(BackupWriter),
}

/// A metadata record as it is stored.
pub(super) struct EncodedMetadataRecord {
    pub key: Vec<u8>,
    /// The value is `None` for a tombstone.
    pub value: Option<Vec<u8>>,
}

impl EncodedMetadataRecord {
    fn new(key: impl Message, value: Option<impl Message>) -> Self {
        Self { key: key.to_key(), value: value.map(|value| value.to_value(VALUE_VERSION)) }
    }
}

impl MetadataRecord {
    /// Returns whether only a data directory of the latest format version may hold the record.
    pub(super) fn needs_latest_format(&self) -> bool {
        matches!(self, Self::RemoteSegment(..) | Self::BackupWriter(_))
    }

    /// Encodes the record for a metadata log that is not open.
    pub fn into_key_value(self) -> KeyValue {
        let EncodedMetadataRecord { key, value } = self.encode();
        KeyValue { key, value }
    }

    pub(super) fn encode(self) -> EncodedMetadataRecord {
        match self {
            Self::Settings(SettingsOwner::Broker(scope), overrides) => {
                let key = BrokerSettingsKey { cluster_default: scope == DynamicScope::Cluster };
                EncodedMetadataRecord::new(key, settings_value(&overrides))
            }
            Self::Settings(SettingsOwner::Group(group), overrides) => {
                EncodedMetadataRecord::new(GroupSettingsKey { group: group.into() }, settings_value(&overrides))
            }
            Self::Topic(id, topic) => EncodedMetadataRecord::new(TopicKey { id }, topic),
            Self::LogStart(TopicIdPartition { topic_id, partition }, offset) => {
                let value = offset.map(|offset| LogStartValue { offset });
                EncodedMetadataRecord::new(LogStartKey { topic_id, partition }, value)
            }
            Self::PendingTruncation(TopicIdPartition { topic_id, partition }, offset) => {
                let value = offset.map(|offset| LogStartValue { offset });
                EncodedMetadataRecord::new(PendingTruncationKey { topic_id, partition }, value)
            }
            Self::Source(source) => EncodedMetadataRecord::new(SourceKey {}, source),
            Self::Promotion(promotion) => EncodedMetadataRecord::new(SourceKey {}, Some(promotion)),
            Self::ProducerIdsBelow(next) => {
                EncodedMetadataRecord::new(ProducerIdsKey {}, Some(ProducerIdsValue { next }))
            }
            Self::Quota(entity, rates) => {
                let entity = entity.into_iter().map(|(kind, name)| EntityPart { kind, name }).collect();
                EncodedMetadataRecord::new(QuotaKey { entity }, rates.map(QuotaValue::from_rates))
            }
            Self::Credential(user, mechanism, credential) => {
                EncodedMetadataRecord::new(CredentialKey { user, mechanism }, credential)
            }
            Self::Acl(acl, exists) => EncodedMetadataRecord::new(acl, exists.then_some(AclValue {})),
            Self::RemoteSegment(TopicIdPartition { topic_id, partition }, base_offset, segment) => {
                let key = RemoteSegmentKey { topic_id, partition, base_offset };
                EncodedMetadataRecord::new(key, segment.map(RemoteSegmentValue::from_segment))
            }
            Self::BackupWriter(writer) => EncodedMetadataRecord::new(BackupWriterKey {}, Some(writer)),
        }
    }

    /// Returns `None` if the key is of an unknown type, or if the record is malformed.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        if let Some(TopicKey { id }) = TopicKey::from_key(key) {
            return Some(Self::Topic(id, TopicValue::from_value_or_tombstone(value)?));
        }
        if let Some(RemoteSegmentKey { topic_id, partition, base_offset }) = RemoteSegmentKey::from_key(key) {
            let segment =
                RemoteSegmentValue::from_value_or_tombstone(value)?.map(|value| value.into_segment(base_offset));
            return Some(Self::RemoteSegment(TopicIdPartition { topic_id, partition }, base_offset, segment));
        }
        if let Some(BrokerSettingsKey { cluster_default }) = BrokerSettingsKey::from_key(key) {
            let scope = if cluster_default { DynamicScope::Cluster } else { DynamicScope::Broker };
            return Some(Self::Settings(SettingsOwner::Broker(scope), decode_overrides(value)?));
        }
        if let Some(GroupSettingsKey { group }) = GroupSettingsKey::from_key(key) {
            return Some(Self::Settings(SettingsOwner::Group(group.to_string()), decode_overrides(value)?));
        }
        if let Some(LogStartKey { topic_id, partition }) = LogStartKey::from_key(key) {
            let offset = LogStartValue::from_value_or_tombstone(value)?.map(|value| value.offset);
            return Some(Self::LogStart(TopicIdPartition { topic_id, partition }, offset));
        }
        if let Some(PendingTruncationKey { topic_id, partition }) = PendingTruncationKey::from_key(key) {
            let offset = LogStartValue::from_value_or_tombstone(value)?.map(|value| value.offset);
            return Some(Self::PendingTruncation(TopicIdPartition { topic_id, partition }, offset));
        }
        if SourceKey::from_key(key).is_some() {
            if let Some(promotion) = Promotion::from_value_or_tombstone(value)?
                && promotion.promoted_at_ms > 0
            {
                return Some(Self::Promotion(promotion));
            }
            return Some(Self::Source(MirrorSource::from_value_or_tombstone(value)?));
        }
        if let Some(QuotaKey { entity }) = QuotaKey::from_key(key) {
            let entity = entity.into_iter().map(|part| (part.kind, part.name)).collect();
            let rates = QuotaValue::from_value_or_tombstone(value)?.map(QuotaValue::into_rates);
            return Some(Self::Quota(entity, rates));
        }
        if let Some(CredentialKey { user, mechanism }) = CredentialKey::from_key(key) {
            return Some(Self::Credential(user, mechanism, Credential::from_value_or_tombstone(value)?));
        }
        if let Some(acl) = Acl::from_key(key) {
            let exists = AclValue::from_value_or_tombstone(value)?.is_some();
            return Some(Self::Acl(acl, exists));
        }
        if ProducerIdsKey::from_key(key).is_some() {
            return Some(Self::ProducerIdsBelow(ProducerIdsValue::from_value(value?)?.next));
        }
        if BackupWriterKey::from_key(key).is_some() {
            return Some(Self::BackupWriter(BackupWriter::from_value(value?)?));
        }
        None
    }
}

impl RemoteSegmentValue {
    fn from_segment(segment: RemoteSegment) -> Self {
        let RemoteSegment { base_offset: _, next_offset, size, max_timestamp, copied_ms, leader_epoch, id } = segment;
        Self { next_offset, size, max_timestamp, copied_ms, leader_epoch, id }
    }

    fn into_segment(self, base_offset: Offset) -> RemoteSegment {
        let Self { next_offset, size, max_timestamp, copied_ms, leader_epoch, id } = self;
        RemoteSegment { base_offset, next_offset, size, max_timestamp, copied_ms, leader_epoch, id }
    }
}

impl QuotaValue {
    fn from_rates(rates: QuotaRates) -> Self {
        Self { rates: rates.into_iter().map(|(name, value)| Rate { name, value }).collect() }
    }

    fn into_rates(self) -> QuotaRates {
        self.rates.into_iter().map(|rate| (rate.name, rate.value)).collect()
    }
}

/// Returns the value that stores the overrides, or `None` for a tombstone if there are none.
fn settings_value(overrides: &Overrides) -> Option<SettingsValue> {
    if overrides.is_empty() {
        return None;
    }
    let overrides = overrides.iter().map(|(name, value)| SettingOverride { name: name.into(), value: value.into() });
    Some(SettingsValue { overrides: overrides.collect() })
}

/// Decodes a `SettingsValue`. A tombstone gives no overrides.
fn decode_overrides(value: Option<&[u8]>) -> Option<Overrides> {
    let SettingsValue { overrides } = SettingsValue::from_value_or_tombstone(value)?.unwrap_or_default();
    Some(overrides.iter().map(|setting| (setting.name.to_string(), setting.value.to_string())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::WriterId;

    /// Checks that the record is stored as these bytes, and that they are decoded to a record which is stored the same.
    fn assert_is_stored_as(record: MetadataRecord, key: &[&[u8]], value: &[&[u8]]) {
        let key = key.concat();
        let value = value.concat();
        for record in [record, MetadataRecord::decode(&key, Some(&value)).unwrap()] {
            let encoded = record.encode();
            assert_eq!(encoded.key, key);
            assert_eq!(encoded.value.unwrap(), value);
        }
    }

    #[test]
    fn a_promotion_is_a_source_to_a_release_that_does_not_know_it() {
        let source = MirrorSource { cluster_id: "a".into(), internal_topic_id: Uuid::from_u128(1) };
        let promotion =
            Promotion { source_cluster_id: "a".into(), internal_topic_id: Uuid::from_u128(1), promoted_at_ms: 2 };
        let record = MetadataRecord::Promotion(promotion);
        assert!(!record.needs_latest_format());

        let EncodedMetadataRecord { key, value } = record.encode();
        assert!(matches!(MetadataRecord::decode(&key, value.as_deref()), Some(MetadataRecord::Promotion(_))));
        assert!(SourceKey::from_key(&key).is_some());
        assert_eq!(MirrorSource::from_value(&value.unwrap()), Some(source));
    }

    #[test]
    fn the_records_of_format_2_keep_their_bytes() {
        const NO_TAGS: &[u8] = &[0];
        let short = i16::to_be_bytes;
        let int = i32::to_be_bytes;
        let long = i64::to_be_bytes;
        let uuid = Uuid::from_u128(1);

        let segment = RemoteSegment {
            base_offset: Offset(3),
            next_offset: Offset(4),
            size: 5,
            max_timestamp: 6,
            copied_ms: 7,
            leader_epoch: LeaderEpoch(8),
            id: ObjectId { writer: WriterId { number: 9, id: 10 }, sequence: 11, index: 12 },
        };
        let id = [&int(9)[..], &int(10), NO_TAGS, &long(11), &int(12), NO_TAGS].concat();
        assert_is_stored_as(
            MetadataRecord::RemoteSegment(TopicIdPartition::new(uuid, 2), Offset(3), Some(segment)),
            &[&short(8), uuid.as_bytes(), &int(2), &long(3)],
            &[&short(0), &long(4), &int(5), &long(6), &long(7), &int(8), &id, NO_TAGS],
        );

        assert_is_stored_as(
            MetadataRecord::BackupWriter(BackupWriter {
                lineage: uuid,
                number: 2,
                newest_at_restore: Some("a".into()),
                restored_point: None,
            }),
            &[&short(9)],
            &[&short(0), uuid.as_bytes(), &int(2), b"\x02a", NO_TAGS],
        );
    }
}
