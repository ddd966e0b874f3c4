//! Chooses which of a log's offsets are copied to the object store next.

use std::ops::Range;
use std::sync::Arc;

use super::{MAX_REMOTE_SEGMENTS, ObjectId, RemoteSegment};
use crate::log::Log;
use crate::log::segment::Segment;
use crate::log::state::{LogPhase, LogState};
use crate::protocol::{LeaderEpoch, Offset};

/// A closed segment, or a part of one, that is to become the next remote segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentToCopy {
    /// The first batch may begin before these offsets, if the log starts inside it. In a log that was once compacted,
    /// they may hold no batch at all.
    pub offsets: Range<Offset>,
    /// The epoch of all these batches.
    pub leader_epoch: LeaderEpoch,
}

/// The closed segments that are not in the object store yet.
#[derive(Clone, Copy, Default)]
pub struct CopyBacklog {
    pub segments: u64,
    pub bytes: u64,
}

impl SegmentToCopy {
    /// Describes the finished copy, whose batches have this size and this largest timestamp.
    pub fn into_remote_segment(self, id: ObjectId, size: u32, max_timestamp: i64, now_ms: i64) -> RemoteSegment {
        RemoteSegment {
            base_offset: self.offsets.start,
            next_offset: self.offsets.end,
            size,
            max_timestamp,
            copied_ms: now_ms,
            leader_epoch: self.leader_epoch,
            id,
        }
    }
}

impl Log {
    /// Returns the offsets that continue the remote segments, if the topic's settings ask for their copy now. A caller
    /// that has copies which are not added yet gives their end as `copied_end`.
    ///
    /// The offsets lie in one closed segment and in one leader epoch, and below the last stable offset. They are also
    /// durable on the disk, so that no crash leaves the log shorter than its copy. Under `page-cache` that takes a sync,
    /// which this call requests and a later call finds done.
    pub fn next_segment_to_copy(self: &Arc<Self>, copied_end: Option<Offset>, now_ms: i64) -> Option<SegmentToCopy> {
        let mut state = self.state.lock();
        let has_room = self.manager.remote_segment_count() < MAX_REMOTE_SEGMENTS;
        if !state.copies_segments() || state.phase == LogPhase::Deleted || !has_room {
            return None;
        }
        self.check_may_read(&state).ok()?;

        let start_offset = copied_end.or(state.remote_end_offset()).unwrap_or(state.local_log_start_offset());
        if start_offset < state.local_log_start_offset() {
            // The list does not reach the local part, and the next check of the retention removes it.
            return None;
        }
        let segment = state.segment_with_batch_from(start_offset)?;
        let segment_end = state.segments.starting_from(segment.base_offset() + 1).next()?.base_offset();
        let is_disk_short = self.manager.disk_limit.as_ref().is_some_and(|limit| limit.is_nearly_reached());
        if segment_end > state.last_stable_offset() || !(is_disk_short || has_waited_enough(&state, segment, now_ms)) {
            return None;
        }

        if !state.flush.is_durable_up_to(segment_end) {
            self.request_sync(&mut state);
            return None;
        }
        let end_offset = state.epochs.next_start_after(start_offset).map_or(segment_end, |next| next.min(segment_end));
        Some(SegmentToCopy { offsets: start_offset..end_offset, leader_epoch: state.epochs.epoch_at(start_offset) })
    }

    /// Returns the closed segments that are to be copied sooner or later. One that is partly copied counts in full.
    pub fn copy_backlog(&self) -> CopyBacklog {
        let state = self.state.lock();
        let mut backlog = CopyBacklog::default();
        if !state.copies_segments() {
            return backlog;
        }
        let copied_end = state.remote_end_offset().unwrap_or(state.log_start_offset());
        let active_base_offset = state.segments.last().map(Segment::base_offset);
        for segment in state.segments.ending_after(copied_end) {
            if Some(segment.base_offset()) != active_base_offset {
                backlog.segments += 1;
                backlog.bytes += u64::from(segment.size());
            }
        }
        backlog
    }

    /// Returns whether a finished copy can still be added to the remote segments. The topic's settings or the log start
    /// offset may have changed while the copy was made. `copied_end` is the end of the copies that are added with it.
    pub fn is_continued_by(&self, copied_end: Option<Offset>, copy: &RemoteSegment) -> bool {
        let state = self.state.lock();
        let log_start_offset = state.log_start_offset();
        let leaves_no_gap = match copied_end.or(state.remote_end_offset()) {
            Some(end_offset) => copy.base_offset == end_offset,
            None => copy.base_offset <= log_start_offset,
        };
        let ends_in_log = log_start_offset < copy.next_offset && copy.next_offset <= state.high_watermark().offset;
        let is_open = state.phase != LogPhase::Deleted;
        is_open && state.copies_segments() && leaves_no_gap && ends_in_log && copy.base_offset < copy.next_offset
    }
}

/// Returns whether either `remote.copy.lag.ms` or `remote.copy.lag.bytes` lets the segment be copied.
fn has_waited_enough(state: &LogState, segment: &Segment, now_ms: i64) -> bool {
    let settings = &state.settings.remote;
    let has_no_lag = settings.copy_lag_ms.is_none() && settings.copy_lag_bytes.is_none();
    if has_no_lag || settings.copy_lag_ms == Some(0) || settings.copy_lag_bytes == Some(0) {
        return true;
    }

    // A timestamp from the future would otherwise keep the segment, and all later ones, on the disk.
    let age_ms = now_ms.saturating_sub(segment.newest_ms());
    let is_old_enough = settings.copy_lag_ms.is_some_and(|lag_ms| age_ms >= lag_ms || age_ms < 0);
    let later_bytes = state.segments.starting_from(segment.base_offset() + 1).map(|later| u64::from(later.size()));
    is_old_enough || settings.copy_lag_bytes.is_some_and(|lag_bytes| later_bytes.sum::<u64>() >= lag_bytes)
}
