//! Finds the next batch that has a record to give.
//!
//! Compaction and repairs leave batches without records, and batches whose last offsets have none. Some clients
//! continue after the last record that they got, and not after the last batch. They never get past a response that
//! holds only such batches.

use std::ops::Range;

use super::SegmentSlice;
use crate::blocking::Blocking;
use crate::log::segment::{LocatedBatch, SegmentReader};
use crate::log::{Log, LogError};
use crate::protocol::Offset;
use crate::record::{Batch, BatchError, BatchHeader, WorkClass};

/// Returns whether the header alone proves that the batch has a record at or after `offset`. It always does for a batch
/// that reaches `offset` and has all of its records.
pub fn surely_has_record_from(header: &BatchHeader, offset: Offset) -> bool {
    let earlier_offsets = (offset - header.base_offset).max(0);
    i64::from(header.record_count) > earlier_offsets
}

/// Returns the offset from which a read begins with a batch that has a record within `offsets`, or `None` if there is
/// no such record. This blocks on the disk, and fails with `WouldBlock` if it has to look into a batch that outgrows
/// `class`.
pub fn find_next_record(log: &Log, offsets: Range<Offset>, class: WorkClass) -> Result<Option<Offset>, LogError> {
    let known_empty = log.state.lock().offsets_without_records.clone();
    let mut empty = if known_empty.contains(&offsets.start) { known_empty } else { offsets.start..offsets.start };

    let mut found = None;
    while found.is_none() && empty.end < offsets.end {
        let Some(slice) = slice_from(log, empty.end)? else { break };
        found = search_slice(&slice, empty.end, class)?;
        empty.end = found.unwrap_or(slice.next_offset);
    }

    // A client that waits at the log's end asks for the same offset again and again, and must not cause a search each
    // time. Records never come back, so the range stays true.
    if !empty.is_empty() {
        log.state.lock().offsets_without_records = empty;
    }
    Ok(found.filter(|offset| *offset < offsets.end))
}

fn slice_from(log: &Log, offset: Offset) -> Result<Option<SegmentSlice>, LogError> {
    log.with_state(Blocking::Allowed, |state| {
        // The local copy may have been deleted since the read began, and the search must not step over its records.
        if (state.log_start_offset()..state.local_log_start_offset()).contains(&offset) {
            return Err(state.not_on_disk(offset).into());
        }
        let Some(segment) = state.readable_segment(offset) else { return Ok(None) };
        Ok(Some(SegmentSlice::from_offset(state, segment, offset)?))
    })
}

/// Searches one segment for the first batch with a record at or after `offset`. Returns that batch's base offset, or
/// `offset` if that is higher.
fn search_slice(slice: &SegmentSlice, offset: Offset, class: WorkClass) -> Result<Option<Offset>, LogError> {
    let mut reader = SegmentReader::for_scan(&slice.file, slice.end);
    let may_have_record = |batch: &LocatedBatch| batch.header.record_count > 0 && batch.header.last_offset() >= offset;

    let mut found = reader.find_batch(slice.start, may_have_record)?;
    if let Some(batch) = found
        && !has_record_from(&mut reader, &batch, offset, class)?
    {
        found = reader.find_batch(batch.end(), may_have_record)?;
    }

    // The batches that were stepped over are checked, because damage can make a batch look empty.
    let end_position = found.map_or(slice.end, |batch| batch.position);
    let end_offset = slice.offset_at(&mut reader, end_position)?;
    slice.verify(&mut reader, slice.start..end_position, end_offset)?;
    Ok(found.map(|batch| batch.header.base_offset.max(offset)))
}

fn has_record_from(
    reader: &mut SegmentReader<'_>,
    batch: &LocatedBatch,
    offset: Offset,
    class: WorkClass,
) -> Result<bool, LogError> {
    if surely_has_record_from(&batch.header, offset) {
        return Ok(true);
    }
    match batch_has_record_from(&reader.batch(batch.position)?, offset, class) {
        Ok(has_record) => Ok(has_record),
        Err(BatchError::WouldBlock) => Err(LogError::WouldBlock),
        // A batch that is intact but cannot be decoded is left for the client to judge.
        Err(_) => Ok(true),
    }
}

/// Returns whether the batch has a record at or after `offset`. It looks at the records only if the header cannot tell.
pub fn batch_has_record_from(batch: &Batch<'_>, offset: Offset, class: WorkClass) -> Result<bool, BatchError> {
    if surely_has_record_from(&batch.header, offset) {
        return Ok(true);
    }
    let mut records = batch.records(class)?;
    while let Some(record) = records.next_record()? {
        if record.head.offset(&batch.header) >= offset {
            return Ok(true);
        }
    }
    Ok(false)
}
