//! The records of the metadata log. A key begins with its type, a value with its version; no value removes the key.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::settings::{self, Owner};
use crate::protocol::schema::*;
use crate::settings::Overrides;

messages! {
    pub message TopicKey [0..=0] key[0] {
        id: Uuid [0..];
    }
    pub message TopicValue [0..=0] flexible[0..] {
        name: Str [0..];
        partitions: i32 [0..];
        leader_epoch: LeaderEpoch [0..];
        overrides: Vec<TopicOverride> [0..];
        /// The topic is deleted, and its directories may still be there. Only this allows their removal.
        deleted: bool [0..];
    }
    pub struct TopicOverride {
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
        /// In the order of their kinds.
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
    pub message Credential [0..=0] flexible[0..] {
        iterations: i32 [0..];
        salt: Bytes [0..];
        stored_key: Bytes [0..];
        server_key: Bytes [0..];
    }
    /// With Kafka's numbers. All of it is the key.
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
    /// The cluster of which this is a mirror.
    pub message Source [0..=0] flexible[0..] {
        cluster_id: Str [0..];
        /// The id of one of its internal topics, if it has any. No cluster that is set up anew has that.
        witness: Uuid [0..];
    }
    /// Its value is a `LogStartValue` with the partition's new end.
    pub message CutKey [0..=0] key[7] {
        topic_id: Uuid [0..];
        partition: i32 [0..];
    }
}

/// Whom a quota is for: kinds such as "user", each with a name, or with none for the kind's default.
pub type Entity = BTreeMap<Str, Option<Str>>;
/// Quotas by their names.
pub type Rates = BTreeMap<Str, f64>;

pub enum MetadataRecord {
    Settings(Owner, Overrides),
    Topic(Uuid, Option<TopicValue>),
    /// Records before the offset were deleted on request.
    LogStart(Uuid, i32, Option<Offset>),
    /// A mirror is taking back the records from the offset on.
    PendingTruncation(Uuid, i32, Option<Offset>),
    Source(Option<Source>),
    /// Ids below this one may have been given out.
    ProducerIdsBelow(ProducerId),
    Quota(Entity, Option<Rates>),
    /// Of a user, for a SCRAM mechanism.
    Credential(Str, i8, Option<Credential>),
    /// With whether it exists.
    Acl(Acl, bool),
}

impl MetadataRecord {
    pub(super) fn encode(self) -> (Vec<u8>, Option<Vec<u8>>) {
        match self {
            Self::Settings(owner, own) => settings::encode(owner, &own),
            Self::Topic(id, topic) => (TopicKey { id }.to_key(), topic.map(|topic| topic.to_value(0))),
            Self::LogStart(topic_id, partition, offset) => (
                LogStartKey { topic_id, partition }.to_key(),
                offset.map(|offset| LogStartValue { offset }.to_value(0)),
            ),
            Self::PendingTruncation(topic_id, partition, offset) => {
                (CutKey { topic_id, partition }.to_key(), offset.map(|offset| LogStartValue { offset }.to_value(0)))
            }
            Self::Source(source) => (SourceKey {}.to_key(), source.map(|source| source.to_value(0))),
            Self::ProducerIdsBelow(next) => (ProducerIdsKey {}.to_key(), Some(ProducerIdsValue { next }.to_value(0))),
            Self::Quota(entity, rates) => {
                let entity = entity.into_iter().map(|(kind, name)| EntityPart { kind, name }).collect();
                let rates = rates.map(|rates| rates.into_iter().map(|(name, value)| Rate { name, value }).collect());
                (QuotaKey { entity }.to_key(), rates.map(|rates| QuotaValue { rates }.to_value(0)))
            }
            Self::Credential(user, mechanism, credential) => {
                (CredentialKey { user, mechanism }.to_key(), credential.map(|credential| credential.to_value(0)))
            }
            Self::Acl(acl, exists) => (acl.to_key(), exists.then(|| AclValue {}.to_value(0))),
        }
    }

    pub(super) fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        if let Some(TopicKey { id }) = Message::from_key(key) {
            Some(Self::Topic(id, Message::from_optional(value)?))
        } else if let Some(owner) = settings::decode_owner(key) {
            Some(Self::Settings(owner, settings::decode_values(value)?))
        } else if let Some(LogStartKey { topic_id, partition }) = Message::from_key(key) {
            Some(Self::LogStart(
                topic_id,
                partition,
                Message::from_optional(value)?.map(|LogStartValue { offset }| offset),
            ))
        } else if let Some(CutKey { topic_id, partition }) = Message::from_key(key) {
            Some(Self::PendingTruncation(
                topic_id,
                partition,
                Message::from_optional(value)?.map(|LogStartValue { offset }| offset),
            ))
        } else if let Some(SourceKey {}) = Message::from_key(key) {
            Some(Self::Source(Message::from_optional(value)?))
        } else if let Some(QuotaKey { entity }) = Message::from_key(key) {
            let rates = |QuotaValue { rates }| rates.into_iter().map(|rate| (rate.name, rate.value)).collect();
            let entity = entity.into_iter().map(|part| (part.kind, part.name)).collect();
            Some(Self::Quota(entity, Message::from_optional(value)?.map(rates)))
        } else if let Some(CredentialKey { user, mechanism }) = Message::from_key(key) {
            Some(Self::Credential(user, mechanism, Message::from_optional(value)?))
        } else if let Some(acl) = Message::from_key(key) {
            Some(Self::Acl(acl, AclValue::from_optional(value)?.is_some()))
        } else {
            ProducerIdsKey::from_key(key)?;
            Some(Self::ProducerIdsBelow(ProducerIdsValue::from_value(value?)?.next))
        }
    }
}
