//! A set of changes to the metadata that all nodes of a replica set have in common.
//!
//! Each node has its own broker settings, log start offsets, pending truncations and mirror source. A delta leaves
//! those out.

use std::collections::{BTreeMap, HashMap};

use super::{
    Acl, BackupWriter, Credential, MetadataImage, MetadataRecord, Promotion, QuotaEntity, QuotaRates,
    RemoteSegmentsByPartition, SettingsOwner, TopicValue,
};
use crate::log::RemoteSegmentChanges;
use crate::protocol::{ProducerId, Str, TopicIdPartition, Uuid};
use crate::settings::{DynamicScope, Overrides};

/// The new value of each topic that changes, by id. `None` deletes the topic.
pub type TopicChanges = HashMap<Uuid, Option<TopicValue>>;
/// The new quotas of each entity that changes, or `None` if the entity has none left.
pub type QuotaChanges = BTreeMap<QuotaEntity, Option<QuotaRates>>;
/// The new credentials, by user and mechanism. `None` deletes the credential.
pub type CredentialChanges = BTreeMap<(Str, i8), Option<Credential>>;
/// Each ACL that changes, and whether it exists afterwards.
pub type AclChanges = BTreeMap<Acl, bool>;

/// The last value of every key that changes.
#[derive(Default)]
pub struct MetadataDelta {
    /// All dynamic defaults of the cluster, if any of them changes.
    pub cluster_overrides: Option<Overrides>,
    /// All overrides of each group that changes, by group id.
    pub group_overrides: BTreeMap<String, Overrides>,
    pub topics: TopicChanges,
    /// No producer id from this one on has been given out.
    pub next_producer_id: Option<ProducerId>,
    pub quotas: QuotaChanges,
    pub credentials: CredentialChanges,
    pub acls: AclChanges,
    pub remote_segments: HashMap<TopicIdPartition, RemoteSegmentChanges>,
    pub backup_writer: Option<BackupWriter>,
    pub promotion: Option<Promotion>,
}

impl MetadataDelta {
    /// Returns what the records change, when they are applied in order.
    pub fn from_records(records: impl IntoIterator<Item = MetadataRecord>) -> Self {
        let mut delta = Self::default();
        for record in records {
            delta.add(record);
        }
        delta
    }

    fn add(&mut self, record: MetadataRecord) {
        match record {
            MetadataRecord::Settings(SettingsOwner::Broker(DynamicScope::Cluster), overrides) => {
                self.cluster_overrides = Some(overrides);
            }
            MetadataRecord::Settings(SettingsOwner::Group(id), overrides) => {
                self.group_overrides.insert(id, overrides);
            }
            MetadataRecord::Topic(id, topic) => {
                self.topics.insert(id, topic.filter(|topic| !topic.deleted));
            }
            MetadataRecord::ProducerIdsBelow(next) => self.next_producer_id = self.next_producer_id.max(Some(next)),
            MetadataRecord::Quota(entity, rates) => {
                self.quotas.insert(entity, rates);
            }
            MetadataRecord::Credential(user, mechanism, credential) => {
                self.credentials.insert((user, mechanism), credential);
            }
            MetadataRecord::Acl(acl, exists) => {
                self.acls.insert(acl, exists);
            }
            MetadataRecord::RemoteSegment(partition, base_offset, segment) => {
                self.remote_segments.entry(partition).or_default().insert(base_offset, segment);
            }
            MetadataRecord::BackupWriter(writer) => self.backup_writer = Some(writer),
            MetadataRecord::Promotion(promotion) => self.promotion = Some(promotion),
            MetadataRecord::Settings(SettingsOwner::Broker(DynamicScope::Broker), _)
            | MetadataRecord::LogStart(..)
            | MetadataRecord::PendingTruncation(..)
            | MetadataRecord::Source(_) => {}
        }
    }

    /// Returns the changes that turn `current` into `target`. The next producer id is never lowered, and the
    /// backup's writer and a promotion are never removed.
    pub fn between(current: MetadataImage, target: MetadataImage) -> Self {
        let cluster_overrides = target.broker_overrides.cluster;
        let group_overrides = changed_entries(current.group_overrides, target.group_overrides);
        let live_topics = target.topics.into_iter().filter(|(_, topic)| !topic.deleted);
        let created_acls = target.acls.difference(&current.acls).map(|acl| (acl.clone(), true));
        let deleted_acls = current.acls.difference(&target.acls).map(|acl| (acl.clone(), false));

        Self {
            cluster_overrides: (cluster_overrides != current.broker_overrides.cluster).then_some(cluster_overrides),
            group_overrides: group_overrides.into_iter().map(|(id, new)| (id, new.unwrap_or_default())).collect(),
            topics: changed_entries(current.topics, live_topics).into_iter().collect(),
            next_producer_id: Some(target.next_producer_id).filter(|next| *next > current.next_producer_id),
            quotas: changed_entries(current.quotas, target.quotas),
            credentials: changed_entries(current.credentials, target.credentials),
            acls: created_acls.chain(deleted_acls).collect(),
            remote_segments: changed_remote_segments(current.remote_segments, target.remote_segments),
            backup_writer: target.backup_writer.filter(|writer| current.backup_writer.as_ref() != Some(writer)),
            promotion: target.promotion.filter(|promotion| current.promotion.as_ref() != Some(promotion)),
        }
    }

    /// Returns the records that store the changes, except those of topics and their remote segments. Deleting a topic
    /// takes several steps, so `Topics` writes its own records.
    pub fn records_without_topics(&self) -> Vec<MetadataRecord> {
        let mut records = Vec::new();
        if let Some(overrides) = &self.cluster_overrides {
            records.push(MetadataRecord::Settings(SettingsOwner::Broker(DynamicScope::Cluster), overrides.clone()));
        }
        for (id, overrides) in &self.group_overrides {
            records.push(MetadataRecord::Settings(SettingsOwner::Group(id.clone()), overrides.clone()));
        }
        if let Some(next) = self.next_producer_id {
            records.push(MetadataRecord::ProducerIdsBelow(next));
        }
        for (entity, rates) in &self.quotas {
            records.push(MetadataRecord::Quota(entity.clone(), rates.clone()));
        }
        for ((user, mechanism), credential) in &self.credentials {
            records.push(MetadataRecord::Credential(user.clone(), *mechanism, credential.clone()));
        }
        for (acl, exists) in &self.acls {
            records.push(MetadataRecord::Acl(acl.clone(), *exists));
        }
        if let Some(writer) = &self.backup_writer {
            records.push(MetadataRecord::BackupWriter(writer.clone()));
        }
        if let Some(promotion) = &self.promotion {
            records.push(MetadataRecord::Promotion(promotion.clone()));
        }
        records
    }
}

/// Returns the changes of each partition whose remote segments differ.
fn changed_remote_segments(
    mut current: RemoteSegmentsByPartition,
    target: RemoteSegmentsByPartition,
) -> HashMap<TopicIdPartition, RemoteSegmentChanges> {
    let mut changes = HashMap::new();
    for (partition, segments) in target {
        changes.insert(partition, changed_entries(current.remove(&partition).unwrap_or_default(), segments));
    }
    for (partition, segments) in current {
        changes.insert(partition, changed_entries(segments, []));
    }
    changes.retain(|_, changed| !changed.is_empty());
    changes
}

/// Returns the entries of `target` that `current` does not have with that value, and `None` for each key that only
/// `current` has.
fn changed_entries<K: Ord, V: PartialEq>(
    current: impl IntoIterator<Item = (K, V)>,
    target: impl IntoIterator<Item = (K, V)>,
) -> BTreeMap<K, Option<V>> {
    let mut unmatched: BTreeMap<K, V> = current.into_iter().collect();
    let mut changes = BTreeMap::new();
    for (key, value) in target {
        if unmatched.remove(&key).as_ref() != Some(&value) {
            changes.insert(key, Some(value));
        }
    }
    changes.extend(unmatched.into_keys().map(|key| (key, None)));
    changes
}
