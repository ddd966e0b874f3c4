//! The metadata log: keyed records on the same engine as every partition. The last record of each key counts.
//!
//! This log is the truth about topics, and the directories follow it. Every change is one batch, synced whatever
//! `log.durability` says, so a change is there whole or not at all.

mod caps;
mod delta;
mod dynamic_config;
mod image;
mod meta_file;
mod producer_ids;
mod records;

use std::sync::Arc;

use caps::MetadataCaps;
pub use delta::{AclChanges, CredentialChanges, MetadataDelta, QuotaChanges, TopicChanges};
pub use dynamic_config::{ConfigureError, DynamicConfig, Edits};
pub use image::{MetadataImage, RemoteSegmentsByPartition};
pub use meta_file::{FIRST_FORMAT_VERSION, LATEST_FORMAT_VERSION, META_FILE_NAME, MetaFile};
use parking_lot::Mutex;
pub use producer_ids::ProducerIds;
pub use records::{
    Acl, BackupWriter, Credential, MetadataRecord, MirrorSource, Promotion, QuotaEntity, QuotaRates, SettingOverride,
    SettingsOwner, TopicValue,
};

use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::log::{Checkpoint, Log, LogError, LogKind, LogManager, LogSpec};
use crate::protocol::{LeaderEpoch, Offset, Uuid};
use crate::record::{BatchBuilder, now_ms};
use crate::settings::{Durability, TopicSettings};

/// The name of the metadata log's directory. No partition's directory can have it, since their names end in a number.
pub const DIR_NAME: &str = "metadata";
const SEGMENT_BYTES: u32 = 1 << 20;
const INDEX_INTERVAL_BYTES: u32 = 4096;

/// A handle for writing to the metadata log.
#[derive(Clone)]
pub struct MetadataLog {
    log_manager: Arc<LogManager>,
    log: Arc<Log>,
    pub caps: MetadataCaps,
    /// Whether the data directory is known to have the latest format version. The lock is held while that is raised.
    has_latest_format: Arc<Mutex<bool>>,
    backup_writer: Arc<Mutex<Option<BackupWriter>>>,
}

impl MetadataLog {
    /// Recovers the metadata log, and returns it together with the image of its records. This blocks on the disk.
    pub fn open(
        log_manager: &Arc<LogManager>,
        topic_defaults: &TopicSettings,
        checkpoint: &Checkpoint,
    ) -> Result<(Self, MetadataImage), LogError> {
        let spec = LogSpec {
            name: DIR_NAME.to_owned(),
            topic_id: Uuid::nil(),
            partition: 0,
            kind: LogKind::Internal,
            settings: Arc::new(log_settings(topic_defaults)),
            leader_epoch: LeaderEpoch(0),
            deleted_before: Offset(0),
        };
        let log = Log::new(log_manager, spec);
        Log::recover_all(std::slice::from_ref(&log), checkpoint)?;

        let mut image = MetadataImage::default();
        log.replay_keyed(|_, key, value| image.replay(key, value))?;
        image.has_lost_records = log.remember_losses()?;

        let metadata = Self {
            log_manager: log_manager.clone(),
            log,
            caps: MetadataCaps::register(&log_manager.caps),
            has_latest_format: Arc::default(),
            backup_writer: Arc::new(image.backup_writer.clone().into()),
        };
        // A restore puts such records into a new directory.
        if image.backup_writer.is_some() || !image.remote_segments.is_empty() {
            metadata.require_latest_format()?;
        }
        Ok((metadata, image))
    }

    /// Returns the last `BackupWriter` that this node has committed, or has copied from its leader.
    pub fn backup_writer(&self) -> Option<BackupWriter> {
        self.backup_writer.lock().clone()
    }

    /// Commits the record. A full disk must not stop the backup, so this may use the reserve. This blocks on the disk.
    pub fn set_backup_writer(&self, writer: BackupWriter) -> Result<(), LogError> {
        self.commit_from_reserve([MetadataRecord::BackupWriter(writer)])
    }

    /// Returns the underlying log, which is checkpointed and compacted like any other.
    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// Makes the records durable, all or none. This blocks on the disk.
    pub fn commit(&self, records: impl IntoIterator<Item = MetadataRecord>) -> Result<(), LogError> {
        self.commit_with_priority(WritePriority::Coordinator, records)
    }

    /// Commits records that a start or a deletion needs. A full disk must not hold those up, so this write may use all
    /// of the reserved space.
    pub fn commit_from_reserve(&self, records: impl IntoIterator<Item = MetadataRecord>) -> Result<(), LogError> {
        self.commit_with_priority(WritePriority::Critical, records)
    }

    /// Commits records with the given right to use the reserve of a full disk.
    pub fn commit_with_priority(
        &self,
        priority: WritePriority,
        records: impl IntoIterator<Item = MetadataRecord>,
    ) -> Result<(), LogError> {
        let mut batch = BatchBuilder::new(now_ms());
        let mut new_backup_writer = None;
        for record in records {
            if record.needs_latest_format() {
                self.require_latest_format()?;
            }
            if let MetadataRecord::BackupWriter(writer) = &record {
                new_backup_writer = Some(writer.clone());
            }
            let encoded = record.encode();
            batch.push(Some(&encoded.key), encoded.value.as_deref());
        }
        if batch.is_empty() {
            return Ok(());
        }

        self.append_and_sync(priority, batch)?;
        if new_backup_writer.is_some() {
            *self.backup_writer.lock() = new_backup_writer;
        }
        Ok(())
    }

    fn require_latest_format(&self) -> Result<(), LogError> {
        let mut has_latest_format = self.has_latest_format.lock();
        if !*has_latest_format {
            MetaFile::raise_format_version(self.log_manager.disk(), self.log_manager.root())?;
            *has_latest_format = true;
        }
        Ok(())
    }

    fn append_and_sync(&self, priority: WritePriority, batch: BatchBuilder) -> Result<(), LogError> {
        let appended = self.log.append_with_priority(priority, &batch.finish(), now_ms(), Blocking::Allowed)?;
        if self.log_manager.waits_for_standbys() {
            return Ok(self.log_manager.block_until_committed(appended.ticket)?);
        }
        if let Err(error) = self.log.sync() {
            // The batch is in the log now, and a restart would find it, so the broker cannot go on as if it were not.
            self.log_manager.disk().fail(&error);
            return Err(error.into());
        }
        self.log.record_synced_end();
        Ok(())
    }
}

/// Returns the settings of the metadata log.
fn log_settings(topic_defaults: &TopicSettings) -> TopicSettings {
    TopicSettings {
        durability: Durability::Fsync,
        // A set that lacks its minimum must still be able to fail over, and to have that minimum lowered.
        min_in_sync: 1,
        delete: false,
        compact: true,
        segment_bytes: SEGMENT_BYTES,
        segment_ms: i64::MAX,
        segment_jitter_ms: 0,
        segment_index_bytes: SEGMENT_BYTES,
        index_interval_bytes: INDEX_INTERVAL_BYTES,
        // A standby that was away copies this log afresh, so no tombstone has to wait for a reader. The log's size alone
        // decides when it is compacted.
        delete_retention_ms: 0,
        min_compaction_lag_ms: 0,
        max_compaction_lag_ms: i64::MAX,
        min_cleanable_dirty_ratio: 1.0,
        // The other settings are for clients' batches, or for compression and retention, which this log does not use.
        ..topic_defaults.clone()
    }
}
