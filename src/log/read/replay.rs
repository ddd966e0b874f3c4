//! Reads a log from start to end, as the broker does with the logs that hold its own state.

use super::SegmentSlice;
use crate::blocking::Blocking;
use crate::log::segment::SegmentReader;
use crate::log::{Log, LogError};
use crate::protocol::Offset;
use crate::record::Batch;

/// Visits the batches from `next_offset` on, and advances `next_offset` past each of them.
///
/// The outer error is the log's and the inner error is the visitor's, so that only the former can start a repair.
pub fn replay_from<E>(
    log: &Log,
    next_offset: &mut Offset,
    mut visit: impl FnMut(&Batch<'_>) -> Result<(), E>,
) -> Result<Result<(), E>, LogError> {
    while let Some(slice) = next_slice(log, *next_offset)? {
        let mut reader = SegmentReader::for_scan(&slice.file, slice.end);
        // The whole slice is verified first, because only the next batch can show that a base offset is damaged.
        slice.verify(&mut reader, slice.start..slice.end, slice.next_offset)?;

        let mut position = slice.start;
        while position < slice.end {
            let batch = reader.batch(position)?;
            position += u64::from(batch.header.size);
            if batch.header.last_offset() < *next_offset {
                continue;
            }
            *next_offset = batch.header.next_offset().min(slice.next_offset);
            if let Err(error) = visit(&batch) {
                return Ok(Err(error));
            }
        }
        *next_offset = slice.next_offset;
    }
    Ok(Ok(()))
}

fn next_slice(log: &Log, offset: Offset) -> Result<Option<SegmentSlice>, LogError> {
    log.with_state(Blocking::Allowed, |state| {
        let Some(segment) = state.readable_segment(offset) else { return Ok(None) };
        Ok(Some(SegmentSlice::from_offset(state, segment, offset)?))
    })
}

/// Visits the key and the value of each record. Returns `None` if the batch is malformed, if a record has no key, or if
/// `visit` returns `None` for a record.
pub fn visit_keyed_records(batch: &Batch<'_>, mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Option<()>) -> Option<()> {
    let mut all_decoded = true;
    let walked = batch.for_each_record(|record| {
        let decoded = record.key.and_then(|key| visit(key, record.value));
        if decoded.is_none() {
            all_decoded = false;
        }
    });
    (walked.is_ok() && all_decoded).then_some(())
}
