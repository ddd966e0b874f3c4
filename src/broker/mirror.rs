//! What being a mirror means to the rest of the broker, and taking over when it no longer is one.

use std::time::Instant;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::Broker;
use super::mirror_progress::MirrorProgress;
use crate::groups::GroupCoordinator;
use crate::log::LogError;
use crate::metadata::{MetadataRecord, MirrorSource};
use crate::metrics::Counter;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, TopicIdPartition};
use crate::topics::{Topic, TopicError, Truncation};

/// A takeover raises each leader epoch by this much. The source may have reached epochs that the mirror never saw, and
/// a client that did see them refuses a leader with a lower one.
const TAKEOVER_EPOCHS: i32 = 1000;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "This broker is a read-only mirror. Write to its source, or start it without mirror.bootstrap.servers to take over."
)]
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
        self.settings.mirror.is_some()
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

    /// Stores which cluster the data was copied from. This blocks on the disk.
    pub fn store_source(&self, source: Option<MirrorSource>) -> Result<(), LogError> {
        if *self.mirror.source.lock() != source {
            self.metadata.commit_from_reserve([MetadataRecord::Source(source.clone())])?;
            *self.mirror.source.lock() = source;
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
        self.log_manager.wait_durable(topic.partition(index)?.last_ticket()).await;
        let partition = TopicIdPartition::new(topic.id, index);
        self.pools.metadata.run(|| self.topics.truncate(&[Truncation { partition, end_offset: end }])).await?;
        if let Some(coordinators) = self.loaded_coordinators() {
            self.clamp_committed_offsets(&coordinators.groups).await;
            coordinators.shares.reconcile(|key| key.partition == partition).await;
        }
        Ok(())
    }

    /// Moves each committed offset that lies past the end of its partition back to that end.
    async fn clamp_committed_offsets(&self, coordinator: &GroupCoordinator) {
        let high_watermark_of = |topic: &str, partition| {
            let topic = self.topics.get_by_name(topic).ok()?;
            Some(topic.partition(partition).ok()?.offset_snapshot().high_watermark)
        };
        coordinator.with_groups_durably(|groups, env| groups.clamp_offsets_to_log_end(env, high_watermark_of)).await;
    }

    /// Does the part of the start that has to write, and takes over if the data is a mirror's and the settings are not.
    /// It must run before the first request that needs a coordinator. A standby has nothing to do here.
    pub async fn finish_startup(&self) -> Result<(), TopicError> {
        let Some(coordinators) = self.loaded_coordinators() else { return Ok(()) };
        let source = self.mirror.source.lock().clone();
        if let Some(source) = source {
            // A crash can have cost the mirror records that its committed offsets point past.
            self.clamp_committed_offsets(&coordinators.groups).await;
            if !self.is_mirror() {
                block_in_place(|| self.take_over_from(&source))?;
            }
        }

        // The open transactions that were copied from a source have no transactional id here, so this aborts them.
        if !self.is_mirror() {
            coordinators.transactions.recover().await;
        }
        coordinators.shares.reconcile(|_| true).await;
        Ok(())
    }

    /// Raises the leader epochs, and only then forgets the source, so that a crash in between repeats the takeover.
    fn take_over_from(&self, source: &MirrorSource) -> Result<(), TopicError> {
        let cluster_id = &source.cluster_id;
        tracing::warn!("taking over from the cluster {cluster_id:?}: this is no mirror any more, and takes writes");

        let topics = self.topics.all().into_iter();
        let new_epochs =
            topics.map(|topic| (topic.id, LeaderEpoch(topic.leader_epoch.0.saturating_add(TAKEOVER_EPOCHS))));
        self.topics.raise_leader_epochs(new_epochs)?;
        Ok(self.store_source(None)?)
    }
}
