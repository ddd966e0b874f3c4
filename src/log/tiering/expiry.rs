//! Applies `retention.ms` and `retention.bytes` to a tiered log as a whole.
//!
//! Such a log does not expire its records by deleting a file, since that would leave a gap after the remote segments.
//! It only says where it should start, and the leader stores that offset as it does for DeleteRecords.

use crate::blocking::Blocking;
use crate::log::blocking_op::BlockingOp;
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::protocol::Offset;

/// A remote segment, or the part of a local segment that no remote one has.
struct Part {
    end_offset: Offset,
    size: u64,
    newest_ms: i64,
}

impl Log {
    /// Returns the offset before which the records of a tiered log are to be deleted, if that would remove anything.
    /// This blocks on the disk.
    pub fn expired_before(&self, now_ms: i64) -> Result<Option<Offset>, LogError> {
        self.with_state(Blocking::Allowed, |state| {
            if !state.is_tiered() {
                return Ok(None);
            }
            let log_start_offset = state.log_start_offset();
            let new_start = first_retained_offset(state, now_ms)?.max(log_start_offset);
            let frees_remote_segment =
                state.remote_segments.first().is_some_and(|first| first.next_offset <= new_start);
            Ok((new_start > log_start_offset || frees_remote_segment).then_some(new_start))
        })
    }
}

/// Returns the end of the last segment that has expired together with all segments before it.
fn first_retained_offset(state: &LogState, now_ms: i64) -> Result<Offset, BlockingOp> {
    let settings = &state.settings;
    let mut offset = Offset(0);
    if !settings.delete {
        return Ok(offset);
    }

    let local_parts = uncopied_parts(state)?;
    let mut log_size = state.remote_segments.size() + local_parts.iter().map(|part| part.size).sum::<u64>();
    let remote_parts = state.remote_segments.iter().map(|segment| Part {
        end_offset: segment.next_offset,
        size: segment.size.into(),
        newest_ms: segment.newest_ms(),
    });

    for part in remote_parts.chain(local_parts) {
        log_size -= part.size;
        let is_too_old = settings.retention_ms.is_some_and(|limit| now_ms.saturating_sub(part.newest_ms) > limit);
        let is_too_large = settings.retention_bytes.is_some_and(|limit| log_size >= limit);
        let is_deleted = part.end_offset <= state.log_start_offset();
        if !(is_too_old || is_too_large || is_deleted) || part.end_offset > state.last_stable_offset() {
            break;
        }
        offset = part.end_offset;
    }
    Ok(offset)
}

/// Returns what the local segments hold after the last remote segment. The size of a segment that is partly copied is
/// exact to within one interval of the offset index.
fn uncopied_parts(state: &LogState) -> Result<Vec<Part>, BlockingOp> {
    let remote_end_offset = state.remote_end_offset().unwrap_or_default();
    let mut parts = Vec::new();
    for segment in state.segments.ending_after(remote_end_offset).filter(|segment| !segment.is_empty()) {
        let size = segment.size() - segment.position_before_offset(remote_end_offset)?;
        parts.push(Part { end_offset: segment.next_offset(), size: size.into(), newest_ms: segment.newest_ms() });
    }
    Ok(parts)
}
