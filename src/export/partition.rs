//! Copies one partition's segments. Every batch is checked on the way, since Kafka would truncate the log at an
//! invalid batch.

use std::collections::BTreeMap;

use super::ExportError;
use super::segments::SegmentWriter;
use super::target::TargetDir;
use super::transactions::StoredTransactions;
use crate::log::{OfflineLog, OfflineLogDir};
use crate::metadata::{MetadataImage, TopicValue};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, Str, TopicIdPartition, Uuid, uuid_text};
use crate::record::{Batch, BatchHeader, TxnResult, now_ms};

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

/// A partition of the source.
pub(super) struct ExportedPartition {
    pub topic: Str,
    pub index: i32,
    pub log_start_offset: Offset,
    pub log: OfflineLog,
    topic_id: Uuid,
}

impl ExportedPartition {
    pub fn new(log_dir: &OfflineLogDir, image: &MetadataImage, topic_id: Uuid, topic: &TopicValue, index: i32) -> Self {
        let log = log_dir.log(&format!("{}-{index}", topic.name), topic_id);
        let deleted_before = image.log_starts.get(&TopicIdPartition::new(topic_id, index)).copied().unwrap_or_default();
        let log_start_offset = deleted_before.max(log.base_offset());
        Self { topic: topic.name.clone(), index, log_start_offset, log, topic_id }
    }

    /// Returns the log end offset of the source, which does not count the batches that the export adds.
    pub fn log_end_offset(&self) -> Offset {
        self.log.end_offset().max(self.log_start_offset)
    }

    /// Writes the partition's directory and syncs it. `maxima` is raised to the numbers in the copied batches.
    pub fn copy(
        &self,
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

        let mut writer = SegmentWriter::new(target, &dir);
        let unmarked = self.copy_batches(&mut writer, maxima, progress)?;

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

    fn dir_name(&self) -> String {
        format!("{}-{}", self.topic, self.index)
    }

    /// Copies all batches. Returns the producers whose last transaction has no marker, which Kafka would find open.
    fn copy_batches(
        &self,
        writer: &mut SegmentWriter<'_>,
        maxima: &mut BatchMaxima,
        progress: &mut impl FnMut(u64),
    ) -> Result<Vec<ProducerIdAndEpoch>, ExportError> {
        let mut unmarked = BTreeMap::new();
        let mut copied_end = Offset(0);
        self.log.visit_batches(|segment_base, batch| -> Result<(), ExportError> {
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
