//! What a log knows about one segment without reading its file: a summary of its batches, and its indexes.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use super::index::{IndexMapping, IndexWrite, NotMapped, OffsetIndexEntry, SparseIndex, TimeIndexEntry};
use super::{AbortedTxn, Gaps, IndexKind, UnverifiedRanges, index_path};
use crate::disk::{Disk, File, FileSlot};
use crate::log::blocking_op::BlockingOp;
use crate::log::commit::{SegmentCheckpoint, SegmentSummary};
use crate::protocol::Offset;
use crate::record::{BatchHeader, NO_TIMESTAMP};
use crate::settings::TopicSettings;

/// Kafka's indexes store a position as an `i32`, so no segment is larger than this.
pub const MAX_SEGMENT_BYTES: u32 = i32::MAX as u32;
/// Kafka's indexes store a relative offset as an `i32`, so no segment covers more offsets than this.
pub const MAX_SEGMENT_OFFSETS: i64 = 1 << 31;

/// One file of batches, with its indexes of offsets, times and aborted transactions.
pub struct Segment {
    pub(super) summary: SegmentSummary,
    pub(super) offset_index: SparseIndex,
    pub(super) time_index: SparseIndex,
    pub(super) txn_index: SparseIndex,
    /// The `.log` file, while the file cache keeps it open.
    pub file: FileSlot<File>,
    /// The largest timestamp of all earlier segments, which lets a search by time bisect the segments.
    pub(super) earlier_max_timestamp: i64,
    pub unverified: UnverifiedRanges,
    /// Whether a read met damage that a rebuild of the segment did not remove.
    pub is_unrepairable: bool,
    /// When this process created or loaded the segment. It stands in for the timestamps of records that have none.
    pub(super) opened_ms: i64,
    /// The fraction of `segment.jitter.ms` by which this segment rolls early.
    pub(super) jitter: f32,
}

impl Segment {
    /// Returns an empty segment. This creates no file.
    pub fn new(base_offset: Offset, now_ms: i64) -> Self {
        let summary =
            SegmentSummary { base_offset, next_offset: base_offset, has_gaps: false, ..SegmentSummary::default() };
        Self::from_checkpoint(SegmentCheckpoint { summary, ..SegmentCheckpoint::default() }, now_ms)
    }

    /// Returns the segment that a checkpoint describes. This reads no file, so all of the segment is unverified.
    pub fn from_checkpoint(checkpoint: SegmentCheckpoint, now_ms: i64) -> Self {
        Self {
            unverified: UnverifiedRanges::whole_segment(checkpoint.summary.size),
            summary: checkpoint.summary,
            offset_index: SparseIndex::from_checkpoint(checkpoint.offset_index),
            time_index: SparseIndex::from_checkpoint(checkpoint.time_index),
            txn_index: SparseIndex::from_checkpoint(checkpoint.txn_index),
            file: FileSlot::default(),
            earlier_max_timestamp: NO_TIMESTAMP,
            is_unrepairable: false,
            opened_ms: now_ms,
            jitter: fastrand::f32(),
        }
    }

    pub fn to_checkpoint(&self) -> SegmentCheckpoint {
        SegmentCheckpoint {
            summary: self.summary.clone(),
            offset_index: self.offset_index.summary().clone(),
            time_index: self.time_index.summary().clone(),
            txn_index: self.txn_index.summary().clone(),
        }
    }

    pub fn base_offset(&self) -> Offset {
        self.summary.base_offset
    }

    /// Returns the offset after the segment's last batch.
    pub fn next_offset(&self) -> Offset {
        self.summary.next_offset
    }

    /// Returns the size of the `.log` file in bytes.
    pub fn size(&self) -> u32 {
        self.summary.size
    }

    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// Returns whether a reader has to expect gaps between the segment's batches.
    pub fn gaps(&self) -> Gaps {
        Gaps::allowed_if(self.summary.has_gaps)
    }

    pub fn has_aborted_txns(&self) -> bool {
        self.txn_index.summary().bytes > 0
    }

    /// Returns an offset before which every transaction had ended when the segment was sealed.
    pub fn last_stable_offset_at_end(&self) -> Offset {
        self.summary.last_stable_offset_at_end
    }

    /// Returns the largest timestamp in the segment, which is negative if no record has a timestamp.
    pub fn max_timestamp(&self) -> i64 {
        self.summary.max_timestamp
    }

    /// Returns the largest timestamp in this segment and all earlier ones.
    pub fn cumulative_max_timestamp(&self) -> i64 {
        self.max_timestamp().max(self.earlier_max_timestamp)
    }

    /// Returns the timestamp of the first batch, or the time at which the segment was opened if there is none.
    pub fn oldest_ms(&self) -> i64 {
        if self.summary.first_timestamp >= 0 { self.summary.first_timestamp } else { self.opened_ms }
    }

    /// Returns the largest timestamp, or the time at which the segment was opened if there is none.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp() >= 0 { self.max_timestamp() } else { self.opened_ms }
    }

    /// Returns the `.log` file, or the step that opens it.
    pub fn open_file(&self) -> Result<Arc<File>, BlockingOp> {
        self.file.get().ok_or(BlockingOp::OpenSegment(self.base_offset()))
    }

    /// Returns whether `batch` has to start a new segment.
    pub fn should_roll(&self, batch: &BatchHeader, max_bytes: u32, settings: &TopicSettings, now_ms: i64) -> bool {
        if self.is_empty() {
            return false;
        }
        let is_too_large = self.size().saturating_add(batch.size) > max_bytes;
        let has_too_many_offsets = self.relative_offset(batch.last_offset()) >= MAX_SEGMENT_OFFSETS;
        is_too_large
            || has_too_many_offsets
            || self.is_too_old_for(batch, settings, now_ms)
            || self.is_index_full(IndexKind::Offset, settings)
            || self.is_index_full(IndexKind::Time, settings)
    }

    fn is_too_old_for(&self, batch: &BatchHeader, settings: &TopicSettings, now_ms: i64) -> bool {
        let age_ms = if self.summary.first_timestamp >= 0 {
            batch.max_timestamp.saturating_sub(self.summary.first_timestamp)
        } else {
            now_ms - self.opened_ms
        };
        let max_jitter_ms = settings.segment_jitter_ms.min(settings.segment_ms);
        let jitter_ms = (max_jitter_ms as f32 * self.jitter) as i64;
        age_ms > settings.segment_ms - jitter_ms
    }

    fn is_index_full(&self, kind: IndexKind, settings: &TopicSettings) -> bool {
        self.index(kind).summary().bytes as usize + kind.entry_bytes() > settings.segment_index_bytes as usize
    }

    /// Adds the batch that now ends the file to the summary, and to the indexes if an entry is due.
    pub fn index_batch(&mut self, batch: &BatchHeader, index_interval_bytes: u32) {
        let summary = &mut self.summary;
        let position = summary.size;
        if position == 0 {
            summary.first_timestamp = batch.max_timestamp;
        }
        if batch.max_timestamp > summary.max_timestamp {
            summary.max_timestamp = batch.max_timestamp;
            summary.offset_of_max_timestamp = batch.last_offset();
        }
        if batch.base_offset != summary.next_offset {
            summary.has_gaps = true;
        }
        summary.last_batch_position = position;
        summary.last_batch_crc = batch.crc;
        summary.size = position + batch.size;
        summary.next_offset = batch.next_offset();

        if position - summary.last_indexed_position > index_interval_bytes {
            summary.last_indexed_position = position;
            let relative_offset = self.relative_offset(batch.last_offset()) as u32;
            self.offset_index.append(&OffsetIndexEntry { relative_offset, position }.to_bytes());
            self.index_max_timestamp();
        }
    }

    /// Adds the largest timestamp to the time index, unless the index has it already.
    ///
    /// A segment that will not grow needs this entry, because Kafka takes the last entry for the largest timestamp.
    pub fn index_max_timestamp(&mut self) {
        let timestamp = self.summary.max_timestamp;
        if timestamp > self.summary.last_indexed_timestamp {
            self.summary.last_indexed_timestamp = timestamp;
            let relative_offset = self.relative_offset(self.summary.offset_of_max_timestamp) as u32;
            self.time_index.append(&TimeIndexEntry { timestamp, relative_offset }.to_bytes());
        }
    }

    /// Adds a transaction whose abort marker is in this segment to the transaction index.
    pub fn index_aborted_txn(&mut self, aborted: AbortedTxn) {
        self.txn_index.append(&aborted.to_bytes());
    }

    /// Completes the summary and the time index of a segment that gets no more batches. A `last_stable_offset` that is
    /// too low is safe: it only makes searches for aborted transactions longer.
    pub fn seal(&mut self, last_stable_offset: Offset) {
        self.index_max_timestamp();
        self.summary.last_stable_offset_at_end = last_stable_offset;
    }

    /// Returns the position of a batch at or shortly before the batch that holds `offset`.
    pub fn position_before_offset(&self, offset: Offset) -> Result<u32, BlockingOp> {
        if offset <= self.base_offset() {
            return Ok(0);
        }
        let target = self.relative_offset(offset);
        self.last_indexed_position(|entry| i64::from(entry.relative_offset) <= target)
    }

    /// Returns the position of a batch that starts at or shortly before the byte at `position`.
    pub fn position_before_byte(&self, position: u32) -> Result<u32, BlockingOp> {
        self.last_indexed_position(|entry| entry.position <= position)
    }

    /// Returns the position of a batch at or shortly before the first batch that reaches `timestamp`.
    ///
    /// The offset index and the time index get their entries at the same batches. Take the first time entry that
    /// reaches `timestamp`: every batch up to the offset entry before it is too early. So the search can start at that
    /// offset entry, however long the timestamps stood still before it.
    pub fn position_before_time(&self, timestamp: i64) -> Result<u32, BlockingOp> {
        let is_too_early = |entry: &_| TimeIndexEntry::from_bytes(entry).timestamp < timestamp;
        let adjacent = self.time_index.search(is_too_early).map_err(|NotMapped| self.map_indexes_op())?;
        let reached_at = match adjacent.after {
            Some(entry) => i64::from(TimeIndexEntry::from_bytes(&entry).relative_offset),
            None => self.relative_offset(self.summary.offset_of_max_timestamp),
        };
        self.last_indexed_position(|entry| i64::from(entry.relative_offset) < reached_at)
    }

    /// Returns the position in the last offset entry for which `is_before` holds, or 0 if it holds for none.
    fn last_indexed_position(&self, is_before: impl Fn(OffsetIndexEntry) -> bool) -> Result<u32, BlockingOp> {
        let adjacent = self
            .offset_index
            .search(|entry| is_before(OffsetIndexEntry::from_bytes(entry)))
            .map_err(|NotMapped| self.map_indexes_op())?;
        Ok(adjacent.before.map_or(0, |entry| OffsetIndexEntry::from_bytes(&entry).position))
    }

    /// Visits the aborted transactions whose markers lie at or after `offset`, until `visit` breaks.
    pub fn visit_aborted_txns(
        &self,
        offset: Offset,
        mut visit: impl FnMut(AbortedTxn) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, BlockingOp> {
        let is_before = |entry: &_| AbortedTxn::from_bytes(entry).marker_offset < offset;
        self.txn_index
            .visit_from(is_before, |entry| visit(AbortedTxn::from_bytes(entry)))
            .map_err(|NotMapped| self.map_indexes_op())
    }

    /// Returns what is needed to map an index, or `None` if all of its entries are in memory.
    pub fn index_mapping(&self, kind: IndexKind) -> Option<IndexMapping> {
        self.index(kind).mapping()
    }

    pub fn has_unwritten_index_entries(&self) -> bool {
        IndexKind::ALL.into_iter().any(|kind| self.index(kind).has_unwritten_entries())
    }

    /// Returns whether the index entries in memory have to be written before another batch is added.
    pub fn needs_index_flush(&self) -> bool {
        IndexKind::ALL.into_iter().any(|kind| self.index(kind).needs_flush(kind))
    }

    /// Copies the unwritten index entries, so that they can be written while no lock is held.
    pub fn begin_index_flush(&self) -> IndexFlush {
        let writes = IndexKind::ALL.map(|kind| self.index(kind).begin_flush(kind));
        IndexFlush { base_offset: self.base_offset(), writes }
    }

    /// Records that `flush` has been written.
    pub fn end_index_flush(&mut self, flush: &IndexFlush) {
        for write in &flush.writes {
            self.index_mut(write.kind).end_flush(write);
        }
    }

    /// Writes the index entries of a segment that no other thread can reach.
    pub fn flush_indexes(&mut self, disk: &Disk, dir: &Path) -> io::Result<()> {
        let flush = self.begin_index_flush();
        flush.write(disk, dir)?;
        self.end_index_flush(&flush);
        Ok(())
    }

    fn relative_offset(&self, offset: Offset) -> i64 {
        offset - self.base_offset()
    }

    fn map_indexes_op(&self) -> BlockingOp {
        BlockingOp::MapIndexes(self.base_offset())
    }

    fn index(&self, kind: IndexKind) -> &SparseIndex {
        match kind {
            IndexKind::Offset => &self.offset_index,
            IndexKind::Time => &self.time_index,
            IndexKind::Txn => &self.txn_index,
        }
    }

    fn index_mut(&mut self, kind: IndexKind) -> &mut SparseIndex {
        match kind {
            IndexKind::Offset => &mut self.offset_index,
            IndexKind::Time => &mut self.time_index,
            IndexKind::Txn => &mut self.txn_index,
        }
    }
}

/// The new entries of all indexes of one segment.
pub struct IndexFlush {
    pub base_offset: Offset,
    writes: [IndexWrite; 3],
}

impl IndexFlush {
    /// Writes the entries to the index files in `dir`.
    pub fn write(&self, disk: &Disk, dir: &Path) -> io::Result<()> {
        for write in &self.writes {
            write.write(disk, &index_path(dir, self.base_offset, write.kind))?;
        }
        Ok(())
    }
}
