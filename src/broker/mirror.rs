//! What being a mirror means to the rest of the broker, and taking over when it no longer is one.

use std::sync::Arc;
use std::time::Instant;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::Broker;
use crate::log::{Log, LogError};
use crate::metadata::{MetadataRecord, Source};
use crate::metrics::Counter;
use crate::protocol::{LeaderEpoch, Offset, ProducerId, TopicIdPartition};
use crate::topics::{Topic, TopicError};

/// The source may have reached epochs that the mirror never saw. Clients that saw them must find the copy's newer.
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
    /// For a reason that may pass by itself.
    Retrying(String),
    /// Going on would cost the copy records.
    Stopped(String),
}

/// A partition at the source, when it was last heard of.
#[derive(Clone, Copy, Default)]
pub struct SourceOffsets {
    pub start: Offset,
    pub end: Offset,
}

#[derive(Default)]
pub struct MirrorStatus {
    /// As stored. It is there from the first contact until a takeover.
    pub source: Mutex<Option<Source>>,
    pub state: Mutex<MirrorState>,
    pub last_contact: Mutex<Option<Instant>>,
    pub source_offsets: DashMap<TopicIdPartition, SourceOffsets>,
    /// Offsets that the source deleted before they were copied, and that it took back after.
    pub missed: Counter,
    pub cut: Counter,
}

impl MirrorStatus {
    pub(super) fn new(source: Option<Source>) -> Self {
        Self { source: Mutex::new(source), ..Self::default() }
    }

    /// How many offsets the source is ahead.
    pub fn lag_of(&self, topic: &Topic) -> i64 {
        let lag = |(index, log): (i32, &Arc<Log>)| {
            let original = *self.source_offsets.get(&TopicIdPartition::new(topic.id, index))?;
            Some((original.end - log.offset_snapshot().high_watermark.max(original.start)).max(0))
        };
        (0..).zip(&topic.partitions).filter_map(lag).sum()
    }
}

impl Broker {
    pub fn is_mirror(&self) -> bool {
        self.settings.mirror.is_some()
    }

    pub fn check_not_mirror(&self) -> Result<(), ReadOnly> {
        if self.is_mirror() { Err(ReadOnly) } else { Ok(()) }
    }

    /// `None` unless it is a mirror.
    pub fn mirror_state(&self) -> Option<MirrorState> {
        self.is_mirror().then(|| self.mirror.state.lock().clone())
    }

    pub fn mirror_lag(&self) -> i64 {
        self.topics.all().iter().map(|topic| self.mirror.lag_of(topic)).sum()
    }

    /// Blocks.
    pub fn remember_source(&self, source: Option<Source>) -> Result<(), LogError> {
        if *self.mirror.source.lock() != source {
            self.metadata.commit_from_reserve([MetadataRecord::Source(source.clone())])?;
            *self.mirror.source.lock() = source;
        }
        Ok(())
    }

    /// To be called before a copied batch of this producer is written. Blocks.
    pub fn avoid_producer_id(&self, id: ProducerId) -> Result<(), LogError> {
        self.producer_ids.stay_clear_of(id)
    }

    /// Nobody may be appending to the partition.
    pub async fn truncate_to(&self, topic: &Topic, index: i32, end: Offset) -> Result<(), TopicError> {
        self.log_manager.wait_durable(topic.partition(index)?.last_ticket()).await;
        self.pools.metadata.run(|| self.topics.truncate_to(topic.id, index, end)).await?;
        self.pull_offsets_back().await;
        self.shares().reconcile(|key| key.partition == TopicIdPartition::new(topic.id, index)).await;
        Ok(())
    }

    async fn pull_offsets_back(&self) {
        let end_of = |topic: &str, index| {
            Some(self.topics.named(topic).ok()?.partition(index).ok()?.offset_snapshot().high_watermark)
        };
        self.groups().with_groups_durably(|groups, env| groups.pull_offsets_back(env, end_of)).await;
    }

    /// To be done before the first request. The open transactions of a copy have no coordinator, so a takeover aborts
    /// them as it would any such.
    pub async fn take_up_role(&self) -> Result<(), TopicError> {
        let source = self.mirror.source.lock().clone();
        if let Some(Source { cluster_id, .. }) = source {
            // A crash can have cost the copy records that its commits point past.
            self.pull_offsets_back().await;
            if !self.is_mirror() {
                tracing::warn!(
                    "taking over from the cluster {cluster_id:?}: this is no mirror any more, and takes writes"
                );
                let raised =
                    |topic: Arc<Topic>| (topic.id, LeaderEpoch(topic.leader_epoch.0.saturating_add(TAKEOVER_EPOCHS)));
                block_in_place(|| self.topics.raise_epochs(self.topics.all().into_iter().map(raised)))?;
                block_in_place(|| self.remember_source(None))?;
            }
        }
        if !self.is_mirror() {
            self.transactions().recover().await;
        }
        self.shares().reconcile(|_| true).await;
        Ok(())
    }
}
