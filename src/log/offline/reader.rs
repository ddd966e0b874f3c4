//! Reads the logs of a data directory whose broker was stopped cleanly.
//!
//! The checkpoint of a clean stop describes every segment to its last byte, so any difference from it is damage.

use std::path::{Path, PathBuf};

use crate::disk::Disk;
use crate::log::LogError;
use crate::log::commit::{CheckpointedLogs, LogCheckpoint, SegmentSummary};
use crate::log::listing::LogDirListing;
use crate::log::read::visit_keyed_records;
use crate::log::segment::{CheckedBatches, Gaps, SegmentReader, log_path};
use crate::protocol::{Offset, ProducerId, Uuid};
use crate::record::{Batch, BatchHeader};

/// The logs of a data directory, as its checkpoint describes them.
pub struct OfflineLogDir {
    disk: Disk,
    root: PathBuf,
    logs: CheckpointedLogs,
}

impl OfflineLogDir {
    /// Reads the checkpoint. Returns `None` if it is missing or damaged.
    pub fn open(disk: &Disk, root: &Path) -> Result<Option<Self>, LogError> {
        let logs = CheckpointedLogs::read(disk, root)?;
        Ok(logs.map(|logs| Self { disk: disk.clone(), root: root.into(), logs }))
    }

    /// Returns the log in the directory `name`. A log that has never had a record is empty.
    pub fn log(&self, name: &str, topic_id: Uuid) -> OfflineLog {
        OfflineLog {
            disk: self.disk.clone(),
            dir: self.root.join(name),
            checkpoint: self.logs.describe(name, topic_id),
        }
    }
}

/// One log of an `OfflineLogDir`.
pub struct OfflineLog {
    disk: Disk,
    dir: PathBuf,
    checkpoint: LogCheckpoint,
}

impl OfflineLog {
    /// Returns the base offset of the first segment. DeleteRecords may have moved the log start offset past it.
    pub fn base_offset(&self) -> Offset {
        self.checkpoint.segments.first().map_or(self.end_offset(), |first| first.summary.base_offset)
    }

    /// Returns the log end offset.
    pub fn end_offset(&self) -> Offset {
        self.checkpoint.recovery_point
    }

    /// Returns the size of all segments in bytes, without their indexes.
    pub fn size(&self) -> u64 {
        self.checkpoint.segments.iter().map(|segment| u64::from(segment.summary.size)).sum()
    }

    /// Returns whether the producer has records in this log that no marker has committed or aborted.
    pub fn has_open_transaction(&self, id: ProducerId) -> bool {
        self.checkpoint.producers.iter().any(|producer| producer.id == id && producer.txn_first_offset().is_some())
    }

    /// Visits every batch in order, with the base offset of its segment. Each batch's offsets and CRC have been
    /// checked. This blocks on the disk.
    pub fn visit_batches<E: From<LogError>>(
        &self,
        mut visit: impl FnMut(Offset, &Batch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_for_unknown_segments()?;
        for segment in &self.checkpoint.segments {
            if segment.summary.size > 0 {
                self.visit_segment(&segment.summary, &mut visit)?;
            }
        }
        Ok(())
    }

    /// Visits the key and the value of every record except transaction markers. `visit` returns `None` for a record
    /// that it cannot decode. This blocks on the disk.
    pub fn visit_keyed_records(
        &self,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), LogError> {
        self.visit_batches(|_, batch| {
            if batch.header.has_flag(BatchHeader::CONTROL) {
                return Ok(());
            }
            visit_keyed_records(batch, &mut visit).ok_or_else(|| LogError::Unreadable {
                log: self.dir.display().to_string(),
                offset: batch.header.base_offset,
            })
        })
    }

    fn visit_segment<E: From<LogError>>(
        &self,
        summary: &SegmentSummary,
        mut visit: impl FnMut(Offset, &Batch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let file = self.disk.open(&log_path(&self.dir, summary.base_offset)).map_err(LogError::Io)?;
        let size = u64::from(summary.size);
        let mut reader = SegmentReader::for_scan(&file, size);

        let offsets = summary.base_offset..summary.next_offset;
        let mut batches = CheckedBatches::new(&mut reader, 0..size, offsets, Gaps::allowed_if(summary.has_gaps));
        while let Some(batch) = batches.next_batch()? {
            visit(summary.base_offset, &batch)?;
        }

        if file.size().map_err(LogError::Io)? != size {
            return Err(reader.damaged(size).into());
        }
        Ok(())
    }

    /// Fails if a segment holds records that the checkpoint does not know about. They would be left out unnoticed.
    fn check_for_unknown_segments(&self) -> Result<(), LogError> {
        let listing = LogDirListing::read(&self.disk, self.dir.clone())?;
        for &base_offset in &listing.base_offsets {
            let is_known = self.checkpoint.segment(base_offset).is_some_and(|segment| segment.summary.size > 0);
            let is_obsolete = base_offset < self.base_offset() || listing.is_removed_by_swap(base_offset);
            if is_known || is_obsolete {
                continue;
            }
            let file = log_path(&self.dir, base_offset);
            if self.disk.stat(&file)?.size > 0 {
                return Err(LogError::Damaged { file, position: 0 });
            }
        }
        Ok(())
    }
}
