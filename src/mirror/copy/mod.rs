//! Copies what the source has besides topics and records: the offsets of consumer groups and share groups, ACLs, quotas
//! and the settings of groups.
//!
//! Three rules keep the mirror from deleting what it should not:
//!
//! 1. It deletes only what it has copied. What an operator has made on the mirror is not in the `copied_file`s.
//! 2. It deletes only after an answer without an error, to a request whose answer the source does not filter by the
//!    rights of the mirror's user.
//! 3. It needs two such answers in a row. The source's identity is verified between the two, and one answer alone may
//!    come from a broker that lags.

mod acls;
mod consumer_offsets;
mod copied_file;
mod findings;
mod group_partitions;
mod group_settings;
mod merge;
mod quotas;
mod share_offsets;
mod source_groups;

use std::sync::Arc;
use std::time::{Duration, Instant};

use acls::Acls;
use consumer_offsets::ConsumerOffsetCopier;
use findings::Findings;
use group_settings::GroupSettings;
use merge::Merger;
use quotas::Quotas;
use regex_lite::Regex;
use share_offsets::{CappedStartOffsets, ShareOffsetCopier};
use source_groups::{MirroredTopics, list_groups};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::source::{SourceCluster, SourceMetadata};
use super::{MirrorContext, MirrorError};
use crate::broker::Broker;
use crate::groups::CopyProgress;
use crate::protocol::TopicIdPartition;

/// Capped offsets follow the copied records at this interval.
const RAISE_INTERVAL: Duration = Duration::from_millis(200);
/// The pause after a round of work is at least this many times as long as the work took.
const PAUSE_FACTOR: u32 = 20;
/// However many ACLs, quotas and group settings the source has, they are read again after this long.
const MAX_METADATA_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Copier {
    consumer_offsets: ConsumerOffsetCopier,
    share_offsets: ShareOffsetCopier,
    acls: Merger<Acls>,
    quotas: Merger<Quotas>,
    group_settings: Merger<GroupSettings>,
    /// When the ACLs, quotas and group settings are to be read again.
    metadata_due: Instant,
    /// What the last copy of the ACLs, quotas and group settings has found.
    metadata_findings: Findings,
    capped_start_offsets: Arc<CappedStartOffsets>,
    _raise_task: AbortOnDropHandle<()>,
}

impl Copier {
    /// Reads what earlier runs have copied, and so blocks on the disk.
    pub fn new(broker: &Arc<Broker>) -> Self {
        let capped_start_offsets = Arc::new(CappedStartOffsets::default());
        let raise_task =
            broker.supervisor.spawn(keep_raising_capped_offsets(broker.clone(), capped_start_offsets.clone()));
        Self {
            consumer_offsets: ConsumerOffsetCopier::load(broker),
            share_offsets: ShareOffsetCopier::load(broker, capped_start_offsets.clone()),
            acls: Merger::load(broker),
            quotas: Merger::load(broker),
            group_settings: Merger::load(broker),
            metadata_due: Instant::now(),
            metadata_findings: Findings::default(),
            capped_start_offsets,
            _raise_task: AbortOnDropHandle::new(raise_task),
        }
    }

    /// Copies everything, and reports what is not copied. On a large source, ACLs, quotas and group settings are left
    /// out of some refreshes, but never of one for a check. A failure of one part does not hold up the others.
    pub async fn copy(
        &mut self,
        context: &MirrorContext,
        source: &mut SourceCluster,
        metadata: &SourceMetadata,
        pattern: &Regex,
    ) -> Result<(), MirrorError> {
        let broker = &*context.broker;
        let mut findings = Findings::default();

        // The ACLs come first, so that they protect the groups from the start.
        let mut outcome = Ok(());
        if broker.mirror.progress.is_check_waiting() || Instant::now() >= self.metadata_due {
            outcome = self.copy_metadata(broker, source).await;
        }
        let offsets_outcome = self.copy_offsets(broker, source, metadata, pattern, &mut findings).await;

        self.metadata_findings.report(&context.status);
        findings.report(&context.status);
        outcome.and(offsets_outcome)
    }

    /// Raises the capped offsets as far as their records have been copied by now.
    pub async fn raise_capped_offsets(&self, broker: &Broker) {
        raise_capped_offsets(broker, &self.capped_start_offsets).await;
    }

    async fn copy_metadata(&mut self, broker: &Broker, source: &mut SourceCluster) -> Result<(), MirrorError> {
        let started = Instant::now();
        self.metadata_due = started;
        let findings = &mut self.metadata_findings;
        *findings = Findings::default();

        acls::copy(broker, source, &mut self.acls, findings).await?;
        quotas::copy(broker, source, &mut self.quotas, findings).await?;
        group_settings::copy(broker, source, &mut self.group_settings, findings).await?;

        let awaits_confirmation = self.acls.awaits_confirmation()
            || self.quotas.awaits_confirmation()
            || self.group_settings.awaits_confirmation();
        if !awaits_confirmation {
            self.metadata_due = Instant::now() + (started.elapsed() * PAUSE_FACTOR).min(MAX_METADATA_PAUSE);
        }
        Ok(())
    }

    async fn copy_offsets(
        &mut self,
        broker: &Broker,
        source: &mut SourceCluster,
        metadata: &SourceMetadata,
        pattern: &Regex,
        findings: &mut Findings,
    ) -> Result<(), MirrorError> {
        let topics = MirroredTopics::new(broker, metadata, pattern);
        let (listings, listing_outcome) = list_groups(source, metadata, findings).await;
        let consumer_outcome = self.consumer_offsets.copy(broker, source, &listings, &topics, findings).await;
        let share_outcome = self.share_offsets.copy(broker, source, &listings, &topics, findings).await;
        listing_outcome.and(consumer_outcome).and(share_outcome)
    }
}

/// Lets the capped offsets follow the records that arrive. This needs no answer from the source, so a source that dies
/// between two refreshes leaves no group behind the records that were copied.
async fn keep_raising_capped_offsets(broker: Arc<Broker>, capped_start_offsets: Arc<CappedStartOffsets>) {
    loop {
        let started = Instant::now();
        raise_capped_offsets(&broker, &capped_start_offsets).await;
        sleep((started.elapsed() * PAUSE_FACTOR).clamp(RAISE_INTERVAL, RAISE_INTERVAL * PAUSE_FACTOR)).await;
    }
}

async fn raise_capped_offsets(broker: &Broker, capped_start_offsets: &CappedStartOffsets) {
    let Some(coordinators) = broker.loaded_coordinators() else { return };
    let progress_of = |topic: &str, partition| copy_progress(broker, topic, partition);
    coordinators.groups.with_groups(|groups, env| groups.raise_capped_offsets(env, progress_of)).await;
    capped_start_offsets.raise(broker).await;
}

/// Returns how far a partition has been copied, or `None` if the broker does not have it or is no mirror any more.
fn copy_progress(broker: &Broker, topic_name: &str, partition: i32) -> Option<CopyProgress> {
    let topic = broker.topics.get_by_name(topic_name).ok()?;
    let end_offset = topic.partition(partition).ok()?.offset_snapshot().high_watermark;
    // This comes after the read of the end, so that no offset is raised past a record that a client has written here.
    if !broker.is_mirror() {
        return None;
    }

    let fetched = broker.mirror.source_offsets.get(&TopicIdPartition::new(topic.id, partition));
    let fetched_end = fetched.map(|offsets| offsets.high_watermark);
    let listed_ends = broker.mirror.progress.source_ends.lock().clone();
    let listed_end = listed_ends.and_then(|ends| *ends.by_topic.get(&topic.id)?.get(partition as usize)?);
    let is_complete = fetched_end.max(listed_end).is_some_and(|source_end| end_offset >= source_end);
    Some(CopyProgress { end_offset, expects_records: !is_complete && !broker.mirror.progress.is_source_silent() })
}
