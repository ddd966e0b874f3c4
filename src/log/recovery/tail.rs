//! Verifies the last bytes before a log's recovery point, after an unclean stop. Recovery has just read everything
//! after that point, and trusts the checkpoint for everything before it.

use crate::blocking::Blocking;
use crate::log::blocking_op::TryError;
use crate::log::read::SegmentSlice;
use crate::log::segment::SegmentReader;
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::protocol::Offset;

/// This many bytes are verified in each log.
const TAIL_BYTES: u32 = 4 << 20;
/// Each segment counts as at least this many bytes, so that very many small segments do not hold up the start.
const MIN_BYTES_PER_SEGMENT: u32 = TAIL_BYTES / 64;

/// The last unverified bytes of one segment. They run from the start of `slice` to `end`.
struct SegmentTail {
    slice: SegmentSlice,
    end: u64,
}

/// Verifies the segments from `recovery_point` backwards, and repairs any damage.
pub fn verify_tail(log: &Log, recovery_point: Offset) -> Result<(), LogError> {
    let mut before = recovery_point;
    let mut remaining_bytes = TAIL_BYTES;
    while remaining_bytes > 0 {
        let verified = log.with_repair(Blocking::Allowed, || verify_segment_before(log, before, remaining_bytes))?;
        let Some(SegmentTail { slice, end }) = verified else { break };

        let verified_bytes = (end - slice.start) as u32;
        remaining_bytes = remaining_bytes.saturating_sub(verified_bytes.max(MIN_BYTES_PER_SEGMENT));
        before = slice.base_offset;
    }
    Ok(())
}

/// Verifies about `bytes` bytes of the last segment that starts before `offset`, and returns what it verified.
fn verify_segment_before(log: &Log, offset: Offset, bytes: u32) -> Result<Option<SegmentTail>, LogError> {
    let Some(tail) = log.with_state(Blocking::Allowed, |state| find_tail(state, offset, bytes))? else {
        return Ok(None);
    };
    let slice = &tail.slice;
    let mut reader = SegmentReader::for_scan(&slice.file, slice.end);
    let next_offset = slice.offset_at(&mut reader, tail.end)?;
    slice.verify(&mut reader, slice.start..tail.end, next_offset)?;
    Ok(Some(tail))
}

fn find_tail(state: &LogState, offset: Offset, bytes: u32) -> Result<Option<SegmentTail>, TryError> {
    let Some(segment) = state.segments.starting_before(offset).next_back() else { return Ok(None) };
    let end = segment.unverified.end();
    let start = if end > bytes { segment.position_before_byte(end - bytes)? } else { 0 };
    let slice = SegmentSlice::from_offset(state, segment, segment.base_offset())?.skip_to(start);
    Ok(Some(SegmentTail { slice, end: end.into() }))
}
