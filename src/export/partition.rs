//! Copies one partition's segments. Every batch is checked on the way, since Kafka would truncate the log at an
//! invalid batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ExportError;
use super::segments::SegmentWriter;
use super::target::TargetDir;
use super::transactions::StoredTransactions;
use crate::log::{OfflineLog, OfflineLogDir, RemoteSegment};
use crate::metadata::{MetadataImage, TopicValue};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, Str, TopicIdPartition, Uuid, uuid_text};
use crate::record::{Batch, BatchHeader, TxnResult, now_ms};
use crate::remote::{Store, visit_segment};
use crate::settings::TopicSettings;

/// Producer ids from here on are ignored. A client can put any id in a batch, but Kafka never counts this far, and its
/// counter must not be made to start near the end of the range.
const UNREACHABLE_PRODUCER_ID: ProducerId = ProducerId(1 << 62);

/// The highest numbers in a topic's batches. Kafka must not go on with lower ones.
#[derive(Default)]
pub(super) struct BatchMaxima {
    pub leader_epoch: LeaderEpoch,
    pub coordinator_epoch: i32,
    pub producer_id: ProducerId,
}

impl BatchMaxima {
    fn update(&mut self, batch: &Batch<'_>) {
        let header = &batch.header;
        self.leader_epoch = self.leader_epoch.max(header.leader_epoch);
        if header.producer_id < UNREACHABLE_PRODUCER_ID {
            self.producer_id = self.producer_id.max(header.producer_id);
        }
        if let Some(marker) = batch.marker() {
            self.coordinator_epoch = self.coordinator_epoch.max(marker.coordinator_epoch);
        }
    }
}

/// Returns the offset from which the batches are taken from the disk, and not from the object store.
fn first_local_offset(log: &OfflineLog) -> Offset {
    if log.size() == 0 { Offset::MAX } else { log.base_offset() }
}

/// A partition of the source.
pub(super) struct ExportedPartition {
    pub topic: Str,
    pub index: i32,
    pub log_start_offset: Offset,
    pub log: OfflineLog,
    /// The tiered segments that have records which `log` lacks. The last may reach into `log`.
    remote_segments: Vec<RemoteSegment>,
    topic_id: Uuid,
    /// The settings that the topic will have in Kafka.
    settings: Arc<TopicSettings>,
}

impl ExportedPartition {
    pub fn new(
        log_dir: &OfflineLogDir,
        image: &MetadataImage,
        topic_id: Uuid,
        topic: &TopicValue,
        index: i32,
        settings: Arc<TopicSettings>,
    ) -> Self {
        let log = log_dir.log(&format!("{}-{index}", topic.name), topic_id);
        let id = TopicIdPartition::new(topic_id, index);
        let deleted_before = image.log_starts.get(&id).copied().unwrap_or_default();

        let local_start = first_local_offset(&log);
        let mut remote_segments = image.live_remote_segments(id);
        remote_segments.retain(|segment| segment.base_offset.max(deleted_before) < local_start);

        let first_offset = remote_segments.first().map_or(log.base_offset(), |first| first.base_offset);
        let log_start_offset = deleted_before.max(first_offset);
        Self { topic: topic.name.clone(), index, log_start_offset, log, remote_segments, topic_id, settings }
    }

    /// Returns whether some of the records are only in the object store.
    pub fn needs_store(&self) -> bool {
        !self.remote_segments.is_empty()
    }

    /// Returns the size of the segments that are read.
    pub fn size(&self) -> u64 {
        self.log.size() + self.remote_segments.iter().map(|segment| u64::from(segment.size)).sum::<u64>()
    }

    /// Returns the log end offset of the source, which does not count the batches that the export adds.
    pub fn log_end_offset(&self) -> Offset {
        let remote_end = self.remote_segments.last().map_or(Offset(0), |last| last.next_offset);
        let exported_remote_end = remote_end.min(first_local_offset(&self.log));
        self.log.end_offset().max(exported_remote_end).max(self.log_start_offset)
    }

    /// Writes the partition's directory and syncs it. `maxima` is raised to the numbers in the copied batches.
    pub fn copy(
        &self,
        store: Option<&Store>,
        target: &TargetDir,
        transactions: &StoredTransactions,
        maxima: &mut BatchMaxima,
        progress: &mut impl FnMut(u64),
        notices: &mut Vec<String>,
    ) -> Result<(), ExportError> {
        let dir = self.dir_name();
        target.create_dir(&dir)?;
        let partition_metadata = format!("version: 0\ntopic_id: {}", uuid_text(self.topic_id));
        target.write_file(&format!("{dir}/partition.metadata"), partition_metadata.as_bytes())?;

        let mut writer = SegmentWriter::new(target, &dir, &self.settings);
        let unmarked = self.copy_batches(store, &mut writer, maxima, progress)?;

        // The batches that end transactions go into a segment that begins at the source's end.
        let end = self.log_end_offset();
        for (delta, mut batch) in (0..).zip(self.closing_batches(transactions, unmarked, notices)) {
            batch.header.base_offset = end + delta;
            batch.header.leader_epoch = maxima.leader_epoch;
            writer.append(end, &batch)?;
        }

        writer.close_segment()?;
        target.sync_dir(&dir)?;
        Ok(())
    }

    pub fn dir_name(&self) -> String {
        format!("{}-{}", self.topic, self.index)
    }

    /// Visits every batch in order, with the base offset of its segment: first the tiered ones, and then the local ones.
    fn visit_batches(
        &self,
        store: Option<&Store>,
        mut visit: impl FnMut(Offset, &Batch<'_>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        let local_start = first_local_offset(&self.log);
        for segment in &self.remote_segments {
            let store = store.ok_or_else(|| ExportError::NoStore(self.dir_name()))?;
            let mut segment_base = segment.base_offset;
            store.runtime().block_on(visit_segment(store, segment, |batch| {
                // The first batch begins before the segment does if the log started inside that batch.
                segment_base = segment_base.min(batch.header.base_offset);
                if batch.header.base_offset < local_start { visit(segment_base, batch) } else { Ok(()) }
            }))?;
        }
        self.log.visit_batches(visit)
    }

    /// Copies all batches. Returns the producers whose last transaction has no marker, which Kafka would find open.
    fn copy_batches(
        &self,
        store: Option<&Store>,
        writer: &mut SegmentWriter<'_>,
        maxima: &mut BatchMaxima,
        progress: &mut impl FnMut(u64),
    ) -> Result<Vec<ProducerIdAndEpoch>, ExportError> {
        let mut unmarked = BTreeMap::new();
        let mut copied_end = Offset(0);
        self.visit_batches(store, |segment_base, batch| {
            let header = &batch.header;
            maxima.update(batch);
            if let Some(marker) = batch.marker() {
                unmarked.remove(&marker.producer_id);
            } else if header.has_flag(BatchHeader::TRANSACTIONAL) && !header.has_flag(BatchHeader::CONTROL) {
                let producer = ProducerIdAndEpoch { id: header.producer_id, epoch: header.producer_epoch };
                unmarked.insert(producer.id, producer);
            }

            copied_end = header.next_offset();
            progress(header.size.into());
            writer.append(segment_base, batch)?;
            Ok(())
        })?;

        // Kafka takes the log end offset from the last segment, so a gap at the end needs an empty segment after it.
        if copied_end < self.log_end_offset() {
            writer.roll_to(self.log_end_offset())?;
        }
        Ok(unmarked.into_values().collect())
    }

    /// Returns the batches to add after the source's: the missing markers, and then the records that complete
    /// prepared transactions.
    fn closing_batches(
        &self,
        transactions: &StoredTransactions,
        unmarked: Vec<ProducerIdAndEpoch>,
        notices: &mut Vec<String>,
    ) -> Vec<Batch<'static>> {
        let mut batches = Vec::new();
        for producer in unmarked {
            let Some(marker) = transactions.missing_marker(self, producer) else { continue };
            let outcome = if marker.result == TxnResult::Abort { "aborted" } else { "committed" };
            notices.push(format!(
                "{}: {outcome} a transaction of producer {}, which had no marker",
                self.dir_name(),
                marker.producer_id
            ));
            batches.push(marker.to_batch(now_ms()));
        }
        batches.extend(transactions.completion_batches(self));
        batches
    }
}
