//! What being a mirror means to the rest of the broker.

use std::sync::atomic::Ordering;
use std::time::Instant;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::Broker;
use super::mirror_progress::MirrorProgress;
use crate::groups::GroupCoordinator;
use crate::log::LogError;
use crate::metadata::{MetadataRecord, MirrorSource};
use crate::metrics::Counter;
use crate::protocol::{Offset, ProducerId, TopicIdPartition, TopicPartition};
use crate::topics::{Topic, TopicError, Truncation};

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("This broker is a read-only mirror. Write to its source, or take over with `kbroker mirror promote`.")]
pub struct ReadOnly;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum MirrorState {
    #[default]
    Starting,
    Running,
    /// The mirror has met an error that may pass by itself.
    Retrying(String),
    /// The mirror does not follow, because following would delete records that only it has.
    Stopped(String),
}

/// A partition's log start offset and high watermark at the source, as of the last fetch.
#[derive(Clone, Copy, Default)]
pub struct SourceOffsets {
    pub log_start_offset: Offset,
    pub high_watermark: Offset,
}

#[derive(Default)]
pub struct MirrorStatus {
    /// The source cluster, as the metadata log has it. It is set from the first contact until a takeover.
    pub source: Mutex<Option<MirrorSource>>,
    pub state: Mutex<MirrorState>,
    pub last_contact: Mutex<Option<Instant>>,
    pub source_offsets: DashMap<TopicIdPartition, SourceOffsets>,
    pub progress: MirrorProgress,
    /// Counts the offsets that the source deleted before the mirror had copied them.
    pub missed_offsets: Counter,
    /// Counts the offsets that the mirror truncated because the source no longer had them.
    pub truncated_offsets: Counter,
}

impl MirrorStatus {
    pub(super) fn new(source: Option<MirrorSource>) -> Self {
        Self { source: Mutex::new(source), ..Self::default() }
    }
}

impl Broker {
    pub fn is_mirror(&self) -> bool {
        self.role.is_mirror.load(Ordering::Acquire)
    }

    pub fn check_not_mirror(&self) -> Result<(), ReadOnly> {
        if self.is_mirror() { Err(ReadOnly) } else { Ok(()) }
    }

    /// Returns `None` unless the broker is a mirror.
    pub fn mirror_state(&self) -> Option<MirrorState> {
        if !self.is_mirror() {
            return None;
        }
        // A refresh that waits for a silent source has not published that yet.
        let state = self.mirror.state.lock().clone();
        if state == MirrorState::Running && self.mirror.progress.is_source_silent() {
            return Some(MirrorState::Retrying("the source does not answer".into()));
        }
        Some(state)
    }

    /// Stores which cluster the data is copied from, in the place of any earlier promotion. This blocks on the disk.
    pub fn store_source(&self, source: MirrorSource) -> Result<(), LogError> {
        let source = Some(source);
        if *self.mirror.source.lock() != source {
            self.metadata.commit_from_reserve([MetadataRecord::Source(source.clone())])?;
            *self.mirror.source.lock() = source;
            *self.role.promotion.lock() = None;
        }
        Ok(())
    }

    /// Makes sure that this broker never gives out an id that the source has. It must be called before a copied batch
    /// of this producer is written. This blocks on the disk.
    pub fn avoid_producer_id(&self, id: ProducerId) -> Result<(), LogError> {
        self.producer_ids.skip_past(id)
    }

    /// Truncates a partition, and moves back the positions of groups that lay past its new end. Nobody may be
    /// appending to the partition.
    pub async fn truncate_to(&self, topic: &Topic, index: i32, end: Offset) -> Result<(), TopicError> {
        let partition = self.truncate_log(topic, index, end).await?;
        if let Some(coordinators) = self.loaded_coordinators() {
            self.clamp_committed_offsets(&coordinators.groups).await;
            coordinators.shares.reconcile(|key| key.partition == partition).await;
        }
        Ok(())
    }

    /// Empties a partition that is to be copied afresh. Its records come back at the same offsets, so the committed
    /// offsets return to their places as they do. Nobody may be appending to the partition.
    pub async fn empty_partition(&self, topic: &Topic, index: i32) -> Result<(), TopicError> {
        let partition = self.truncate_log(topic, index, Offset(0)).await?;
        if let Some(coordinators) = self.loaded_coordinators() {
            let emptied = TopicPartition::new(topic.name.clone(), index);
            let groups = &coordinators.groups;
            groups.with_groups_durably(|groups, env| groups.cap_offsets_of_emptied_partition(env, &emptied)).await;
            coordinators.shares.reconcile(|key| key.partition == partition).await;
        }
        Ok(())
    }

    async fn truncate_log(
        &self,
        topic: &Topic,
        index: i32,
        end_offset: Offset,
    ) -> Result<TopicIdPartition, TopicError> {
        self.log_manager.wait_durable(topic.partition(index)?.last_ticket()).await;
        let partition = TopicIdPartition::new(topic.id, index);
        self.pools.metadata.run(|| self.topics.truncate(&[Truncation { partition, end_offset }])).await?;
        Ok(partition)
    }

    /// Moves each committed offset that lies past the end of its partition back to that end.
    pub(super) async fn clamp_committed_offsets(&self, coordinator: &GroupCoordinator) {
        let high_watermark_of = |topic: &str, partition| {
            let topic = self.topics.get_by_name(topic).ok()?;
            Some(topic.partition(partition).ok()?.offset_snapshot().high_watermark)
        };
        coordinator.with_groups_durably(|groups, env| groups.clamp_offsets_to_log_end(env, high_watermark_of)).await;
    }
}
