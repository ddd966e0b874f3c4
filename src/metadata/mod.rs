//! The metadata log: keyed records on the same engine as every partition, of which the last for each key counts.
//!
//! It is the truth about topics; directories follow it. Every change is one batch, synced whatever `log.durability`
//! says, so a change is there whole or not at all.

mod dynamic_config;
mod producer_ids;
mod records;
mod settings;
mod stored;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use dynamic_config::{ConfigureError, DynamicConfig, Edits};
pub use producer_ids::ProducerIds;
pub use records::{Acl, Credential, Entity, MetadataRecord, Rates, Source, TopicOverride, TopicValue};
pub use settings::Owner;

use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::log::{Checkpoint, Log, LogError, LogKind, LogManager, LogSpec};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, Uuid};
use crate::record::{BatchBuilder, now_ms};
use crate::settings::{Durability, Dynamic, Overrides, TopicSettings};

/// No partition's directory can have this name, since theirs end in a number.
pub const DIR_NAME: &str = "metadata";
const SEGMENT_BYTES: u32 = 1 << 20;
const INDEX_INTERVAL_BYTES: u32 = 4096;

/// What the records come to.
#[derive(Default)]
pub struct MetadataImage {
    pub dynamic: Dynamic,
    pub group_settings: BTreeMap<String, Overrides>,
    pub topics: HashMap<Uuid, TopicValue>,
    pub log_starts: HashMap<(Uuid, i32), Offset>,
    pub pending_truncations: HashMap<(Uuid, i32), Offset>,
    pub source: Option<Source>,
    pub next_producer_id: ProducerId,
    pub quotas: BTreeMap<Entity, Rates>,
    pub credentials: BTreeMap<(Str, i8), Credential>,
    pub acls: BTreeSet<Acl>,
    /// Whether records were ever lost, so that what is left may be out of date.
    pub damaged: bool,
}

impl MetadataImage {
    fn apply(&mut self, change: MetadataRecord) {
        match change {
            MetadataRecord::Settings(Owner::Node(scope), own) => *self.dynamic.of(scope) = own,
            MetadataRecord::Settings(Owner::Group(id), own) if own.is_empty() => {
                self.group_settings.remove(&id);
            }
            MetadataRecord::Settings(Owner::Group(id), own) => {
                self.group_settings.insert(id, own);
            }
            MetadataRecord::Topic(id, Some(topic)) => {
                self.topics.insert(id, topic);
            }
            MetadataRecord::Topic(id, None) => {
                self.topics.remove(&id);
            }
            MetadataRecord::LogStart(id, partition, Some(offset)) => {
                self.log_starts.insert((id, partition), offset);
            }
            MetadataRecord::LogStart(id, partition, None) => {
                self.log_starts.remove(&(id, partition));
            }
            MetadataRecord::PendingTruncation(id, partition, Some(end)) => {
                self.pending_truncations.insert((id, partition), end);
            }
            MetadataRecord::PendingTruncation(id, partition, None) => {
                self.pending_truncations.remove(&(id, partition));
            }
            MetadataRecord::Source(source) => self.source = source,
            MetadataRecord::ProducerIdsBelow(next) => self.next_producer_id = next,
            MetadataRecord::Quota(entity, Some(rates)) => {
                self.quotas.insert(entity, rates);
            }
            MetadataRecord::Quota(entity, None) => {
                self.quotas.remove(&entity);
            }
            MetadataRecord::Credential(user, mechanism, Some(keys)) => {
                self.credentials.insert((user, mechanism), keys);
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
        }
    }
}

#[derive(Clone)]
pub struct MetadataLog {
    store: Arc<LogManager>,
    log: Arc<Log>,
}

impl MetadataLog {
    pub fn open(
        store: &Arc<LogManager>,
        defaults: &TopicSettings,
        checkpoint: &Checkpoint,
    ) -> Result<(Self, MetadataImage), LogError> {
        let settings = Arc::new(TopicSettings {
            durability: Durability::Fsync,
            delete: false,
            compact: true,
            segment_bytes: SEGMENT_BYTES,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
            segment_index_bytes: SEGMENT_BYTES,
            index_interval_bytes: INDEX_INTERVAL_BYTES,
            // Nobody follows this log, so no tombstone has to wait for a reader. Its size alone makes it due.
            delete_retention_ms: 0,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_dirty_ratio: 1.0,
            // The others are for clients' batches, or for the codecs and the retention that this log does not use.
            ..defaults.clone()
        });
        let (name, topic_id, audience) = (DIR_NAME.to_owned(), Uuid::nil(), LogKind::Internal);
        let (leader_epoch, deleted_before) = (LeaderEpoch(0), Offset(0));
        let log = Log::new(
            store,
            LogSpec { name, topic_id, index: 0, kind: audience, settings, leader_epoch, deleted_before },
        );
        Log::recover_all(std::slice::from_ref(&log), checkpoint)?;
        let mut image = MetadataImage::default();
        log.replay_keyed(|_, key, value| MetadataRecord::decode(key, value).map(|change| image.apply(change)))?;
        image.damaged = log.has_been_mended()?;
        Ok((Self { store: store.clone(), log }, image))
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// Makes the changes durable, all or none. Blocks.
    pub fn commit(&self, changes: impl IntoIterator<Item = MetadataRecord>) -> Result<(), LogError> {
        self.write(WritePriority::Coordinator, changes)
    }

    /// For the changes that a start or a deletion needs, which a full disk must not hold up.
    pub fn commit_from_reserve(&self, changes: impl IntoIterator<Item = MetadataRecord>) -> Result<(), LogError> {
        self.write(WritePriority::Critical, changes)
    }

    fn write(&self, claim: WritePriority, changes: impl IntoIterator<Item = MetadataRecord>) -> Result<(), LogError> {
        let mut batch = BatchBuilder::new(now_ms());
        for (key, value) in changes.into_iter().map(MetadataRecord::encode) {
            batch.push(Some(&key), value.as_deref());
        }
        if batch.is_empty() {
            return Ok(());
        }
        self.log.append_claiming(claim, &batch.finish(), now_ms(), Blocking::Allowed)?;
        // The batch is in the log now, and a restart would find it, so the broker cannot go on as if it were not.
        Ok(self.log.sync().inspect_err(|error| self.store.disk().fail(error))?)
    }
}
