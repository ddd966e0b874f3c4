//! Takes a copy of a segment back to an earlier batch, for a truncation. This changes no file, and reads only the ends
//! of the indexes.

use std::io;
use std::path::{Path, PathBuf};

use super::index::{OffsetIndexEntry, TimeIndexEntry};
use super::{AbortedTxn, IndexKind, Segment, SegmentReader, UnverifiedRanges, index_path, log_path};
use crate::blocking::Blocking;
use crate::disk::{Disk, File};
use crate::log::LogError;
use crate::log::commit::SegmentSummary;
use crate::protocol::Offset;
use crate::record::HEADER_BYTES;

impl Segment {
    /// Returns a segment with the same batches and the same file, which can be changed while this one is in use.
    pub fn detached_copy(&self) -> Self {
        Self {
            summary: self.summary.clone(),
            offset_index: self.offset_index.detached_copy(),
            time_index: self.time_index.detached_copy(),
            txn_index: self.txn_index.detached_copy(),
            file: self.file.clone(),
            unverified: UnverifiedRanges::whole_segment(self.size()),
            ..*self
        }
    }

    /// Makes the segment end with the last batch that lies before `end_offset` and has an entry in the offset index.
    /// The caller then adds the other batches before `end_offset` with `index_batch`. Their aborted transactions stay.
    pub fn rewind(&mut self, end_offset: Offset, disk: &Disk, dir: &Path, file: &File) -> Result<(), LogError> {
        let base_offset = self.base_offset();
        let offset_of = |relative_offset: u32| base_offset + i64::from(relative_offset);
        let path_of = |kind| index_path(dir, base_offset, kind);
        let to_log_error = |error| index_error(error, file.path().into());

        let is_past_end = |entry: &_| AbortedTxn::from_bytes(entry).marker_offset >= end_offset;
        self.txn_index.remove_last_while(disk, &path_of(IndexKind::Txn), is_past_end).map_err(to_log_error)?;

        let is_past_end = |entry: &_| offset_of(OffsetIndexEntry::from_bytes(entry).relative_offset) >= end_offset;
        let offset_entry = self.offset_index.remove_last_while(disk, &path_of(IndexKind::Offset), is_past_end);
        let offset_entry = offset_entry.map_err(to_log_error)?.map(|entry| OffsetIndexEntry::from_bytes(&entry));

        // With each entry of the offset index, the time index has got the largest timestamp up to the same batch.
        let next_offset = offset_entry.as_ref().map_or(base_offset, |entry| offset_of(entry.relative_offset) + 1);
        let is_past_end = |entry: &_| offset_of(TimeIndexEntry::from_bytes(entry).relative_offset) >= next_offset;
        let time_entry = self.time_index.remove_last_while(disk, &path_of(IndexKind::Time), is_past_end);
        let time_entry = time_entry.map_err(to_log_error)?.map(|entry| TimeIndexEntry::from_bytes(&entry));

        let mut summary = SegmentSummary { base_offset, next_offset, has_gaps: false, ..SegmentSummary::default() };
        if let Some(OffsetIndexEntry { position, .. }) = offset_entry {
            let mut reader = SegmentReader::new(file, self.size().into(), HEADER_BYTES, Blocking::Allowed);
            let last_batch = reader.header(position.into())?;
            if last_batch.header.next_offset() != next_offset {
                return Err(reader.damaged(last_batch.position));
            }
            summary.size = last_batch.end() as u32;
            summary.first_timestamp = self.summary.first_timestamp;
            summary.last_indexed_position = position;
            summary.last_batch_position = position;
            summary.last_batch_crc = last_batch.header.crc;
            summary.has_gaps = self.summary.has_gaps;
        }
        if let Some(TimeIndexEntry { timestamp, relative_offset }) = time_entry {
            summary.max_timestamp = timestamp;
            summary.last_indexed_timestamp = timestamp;
            summary.offset_of_max_timestamp = offset_of(relative_offset);
        }
        self.summary = summary;
        Ok(())
    }

    /// Removes the last entry of the offset index, and returns its position, or 0 if there is none. Repeated calls
    /// step backwards through the segment, which is then of no other use.
    pub fn take_last_indexed_position(&mut self, disk: &Disk, dir: &Path) -> Result<u32, LogError> {
        let base_offset = self.base_offset();
        let last = self.offset_index.last(disk, &index_path(dir, base_offset, IndexKind::Offset));
        let Some(entry) = last.map_err(|error| index_error(error, log_path(dir, base_offset)))? else { return Ok(0) };
        self.offset_index.remove_last(&entry);
        Ok(OffsetIndexEntry::from_bytes(&entry).position)
    }
}

/// Reports a damaged index as damage of its segment, because the same rebuild repairs both.
fn index_error(error: io::Error, segment_path: PathBuf) -> LogError {
    if error.kind() == io::ErrorKind::InvalidData {
        return LogError::Damaged { file: segment_path, position: 0 };
    }
    error.into()
}
