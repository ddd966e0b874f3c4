//! The state that results from replaying the metadata log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::{
    Acl, BackupWriter, Credential, DIR_NAME, MetadataRecord, MirrorSource, Promotion, QuotaEntity, QuotaRates,
    SettingsOwner, TopicValue,
};
use crate::disk::Disk;
use crate::log::{Inspection, LogError, OfflineLogDir, RemoteSegment};
use crate::protocol::{Offset, ProducerId, Str, TopicIdPartition, Uuid};
use crate::settings::{DynamicOverrides, Overrides};

/// The remote segments of each partition that has any, by base offset.
pub type RemoteSegmentsByPartition = HashMap<TopicIdPartition, BTreeMap<Offset, RemoteSegment>>;

/// The last value of every key in the metadata log.
#[derive(Default)]
pub struct MetadataImage {
    /// The broker's settings that were changed at run time.
    pub broker_overrides: DynamicOverrides,
    /// The overrides of each group that has any, by group id.
    pub group_overrides: BTreeMap<String, Overrides>,
    /// The topics by id, including those that are marked as deleted.
    pub topics: HashMap<Uuid, TopicValue>,
    /// The offset given to the last DeleteRecords, for each partition that had one.
    pub log_starts: HashMap<TopicIdPartition, Offset>,
    /// The new end offset of each partition that a mirror has begun to truncate and has not finished.
    pub pending_truncations: HashMap<TopicIdPartition, Offset>,
    /// The cluster of which this broker is a mirror, if any.
    pub source: Option<MirrorSource>,
    /// The promotion that ended this broker's time as a mirror. It is `None` whenever there is a `source`.
    pub promotion: Option<Promotion>,
    /// No producer id from this one on has been given out.
    pub next_producer_id: ProducerId,
    pub quotas: BTreeMap<QuotaEntity, QuotaRates>,
    /// The SCRAM credentials, by user and mechanism.
    pub credentials: BTreeMap<(Str, i8), Credential>,
    pub acls: BTreeSet<Acl>,
    /// This may still have segments of deleted topics, and segments that lie before their log's start.
    pub remote_segments: RemoteSegmentsByPartition,
    pub backup_writer: Option<BackupWriter>,
    /// Whether the log has ever lost records, so that what is left may be out of date.
    pub has_lost_records: bool,
}

impl MetadataImage {
    /// Reads the metadata of a data directory that no broker has open. This blocks on the disk, and changes nothing.
    pub fn read(log_dir: &OfflineLogDir) -> Result<Self, LogError> {
        let log = log_dir.log(DIR_NAME, Uuid::nil());
        let mut image = Self::default();
        log.visit_keyed_records(|key, value| image.replay(key, value))?;
        Ok(image)
    }

    /// Reads what is valid of the metadata in a data directory that may be damaged or need recovery. This blocks on the
    /// disk, and changes nothing.
    pub fn salvage(disk: &Disk, root: &Path) -> Result<Self, LogError> {
        let mut image = Self::default();
        Inspection::visit_valid_records(disk, root.join(DIR_NAME), |key, value| image.replay(key, value))?;
        Ok(image)
    }

    /// Returns the remote segments of a partition that DeleteRecords and retention have left, oldest first. The
    /// tombstones of the others may still be missing.
    pub fn live_remote_segments(&self, partition: TopicIdPartition) -> Vec<RemoteSegment> {
        let deleted_before = self.log_starts.get(&partition).copied().unwrap_or_default();
        let segments = self.remote_segments.get(&partition).into_iter().flat_map(BTreeMap::values);
        segments.filter(|segment| segment.next_offset > deleted_before).copied().collect()
    }

    /// Decodes a record and applies it. Returns `None` if the record cannot be decoded.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        self.apply(MetadataRecord::decode(key, value)?);
        Some(())
    }

    /// Makes the record the last one of its key.
    pub fn apply(&mut self, record: MetadataRecord) {
        match record {
            MetadataRecord::Settings(SettingsOwner::Broker(scope), overrides) => {
                *self.broker_overrides.overrides_mut(scope) = overrides
            }
            MetadataRecord::Settings(SettingsOwner::Group(id), overrides) if overrides.is_empty() => {
                self.group_overrides.remove(&id);
            }
            MetadataRecord::Settings(SettingsOwner::Group(id), overrides) => {
                self.group_overrides.insert(id, overrides);
            }
            MetadataRecord::Topic(id, Some(topic)) => {
                self.topics.insert(id, topic);
            }
            MetadataRecord::Topic(id, None) => {
                self.topics.remove(&id);
            }
            MetadataRecord::LogStart(partition, Some(offset)) => {
                self.log_starts.insert(partition, offset);
            }
            MetadataRecord::LogStart(partition, None) => {
                self.log_starts.remove(&partition);
            }
            MetadataRecord::PendingTruncation(partition, Some(end)) => {
                self.pending_truncations.insert(partition, end);
            }
            MetadataRecord::PendingTruncation(partition, None) => {
                self.pending_truncations.remove(&partition);
            }
            MetadataRecord::Source(source) => {
                self.source = source;
                self.promotion = None;
            }
            MetadataRecord::Promotion(promotion) => {
                self.source = None;
                self.promotion = Some(promotion);
            }
            MetadataRecord::ProducerIdsBelow(next) => self.next_producer_id = next,
            MetadataRecord::Quota(entity, Some(rates)) => {
                self.quotas.insert(entity, rates);
            }
            MetadataRecord::Quota(entity, None) => {
                self.quotas.remove(&entity);
            }
            MetadataRecord::Credential(user, mechanism, Some(credential)) => {
                self.credentials.insert((user, mechanism), credential);
            }
            MetadataRecord::Credential(user, mechanism, None) => {
                self.credentials.remove(&(user, mechanism));
            }
            MetadataRecord::Acl(acl, true) => {
                self.acls.insert(acl);
            }
            MetadataRecord::Acl(acl, false) => {
                self.acls.remove(&acl);
            }
            MetadataRecord::RemoteSegment(partition, base_offset, Some(segment)) => {
                self.remote_segments.entry(partition).or_default().insert(base_offset, segment);
            }
            MetadataRecord::RemoteSegment(partition, base_offset, None) => {
                let segments = self.remote_segments.entry(partition).or_default();
                segments.remove(&base_offset);
                if segments.is_empty() {
                    self.remote_segments.remove(&partition);
                }
            }
            MetadataRecord::BackupWriter(writer) => self.backup_writer = Some(writer),
        }
    }
}
