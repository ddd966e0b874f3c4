//! Takes a *consistent cut* for a backup: the end of every log as of one instant, while appends go on.
//!
//! A cut begins by raising a counter. The first append to each log after that saves the log's old end, before it moves
//! it. So if one batch is in the cut, every batch that was appended before it is too, whichever logs they are in. The
//! logs up to their ends at a cut are what a killed process could have left.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::state::LogState;
use super::{Log, LogManager, ObjectId};
use crate::protocol::Offset;

/// What a log has saved for the last cut that it has noticed.
#[derive(Clone, Copy, Default)]
pub struct CutMark {
    cut_number: u32,
    end_offset: Offset,
    generation: u32,
}

/// One log's part of a cut.
pub struct LogAtCut {
    pub log: Arc<Log>,
    /// The offsets that the log held, without those that were in remote segments too.
    pub offsets: Range<Offset>,
    /// While the log is in this generation, no record past the cut has made an earlier one obsolete.
    pub generation: u32,
    pub compacted_until: Offset,
    pub may_have_gaps: bool,
    pub remote_segment_ids: Vec<ObjectId>,
    pub remote_bytes: u64,
}

/// Keeps the cleaner from beginning to compact a log, until it is dropped.
pub struct CompactionHold(Arc<Log>);

impl Drop for CompactionHold {
    fn drop(&mut self) {
        self.0.state.lock().compaction.holds -= 1;
    }
}

impl LogManager {
    /// Takes a cut of these logs. The caller keeps logs from being added or removed meanwhile, and takes one cut at a time.
    pub fn take_cut(&self, logs: Vec<Arc<Log>>) -> Vec<LogAtCut> {
        self.cut_number.fetch_add(1, Ordering::SeqCst);
        logs.into_iter().map(Log::at_cut).collect()
    }
}

impl Log {
    pub fn hold_compaction(self: &Arc<Self>) -> CompactionHold {
        self.state.lock().compaction.holds += 1;
        CompactionHold(self.clone())
    }

    /// Saves the log's end if a cut has begun since the last call. Every append calls this before it moves the end.
    pub(super) fn notice_cut(&self, state: &mut LogState) {
        let cut_number = self.manager.cut_number.load(Ordering::SeqCst);
        if state.cut_mark.cut_number != cut_number {
            state.cut_mark = CutMark { cut_number, end_offset: state.log_end_offset(), generation: state.generation() };
        }
    }

    fn at_cut(self: Arc<Self>) -> LogAtCut {
        let remote_segments = self.remote_segments();

        let mut state = self.state.lock();
        self.notice_cut(&mut state);
        let CutMark { end_offset, generation, .. } = state.cut_mark;
        let start_offset = state.local_log_start_offset().max(state.remote_end_offset().unwrap_or_default());
        let compacted_until = state.compaction.progress.first_dirty_offset;
        let may_have_gaps = state.may_have_gaps();
        drop(state);

        LogAtCut {
            log: self,
            offsets: start_offset.min(end_offset)..end_offset,
            generation,
            compacted_until,
            may_have_gaps,
            remote_segment_ids: remote_segments.iter().map(|segment| segment.id).collect(),
            remote_bytes: remote_segments.iter().map(|segment| u64::from(segment.size)).sum(),
        }
    }
}
