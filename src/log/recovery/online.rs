//! Rebuilds a segment while its log is in use, because a read has met a damaged batch, a damaged index or no file.

use super::ExpectedEnd;
use super::lost_markers::TxnOutcomes;
use super::rebuild::{RebuildPlan, rebuild_from_file};
use crate::disk::if_found;
use crate::log::blocking_op::FileLockGuard;
use crate::log::segment::Segment;
use crate::log::state::LogState;
use crate::log::{Log, LogError};
use crate::protocol::Offset;

/// Reads the segment with this base offset, repairs it, and puts the result in its place. Does nothing if the segment
/// has been deleted.
pub fn rebuild_in_use(log: &Log, file_lock: &FileLockGuard<'_>, base_offset: Offset) -> Result<(), LogError> {
    // Appends and the high watermark depend on positions in the segments from the high watermark on.
    let is_at_log_end = base_offset >= log.state.lock().high_watermark().segment_base_offset;
    let rebuild = OnlineRebuild { log, file_lock, base_offset, is_at_log_end };
    if is_at_log_end { log.with_appends_paused(file_lock, || rebuild.run()) } else { rebuild.run() }
}

struct OnlineRebuild<'a> {
    log: &'a Log,
    file_lock: &'a FileLockGuard<'a>,
    base_offset: Offset,
    is_at_log_end: bool,
}

impl OnlineRebuild<'_> {
    fn run(&self) -> Result<(), LogError> {
        // After this sync, no acknowledged batch depends on the file handle that is about to be replaced, or on the
        // positions that the redo log has recorded.
        self.log.sync()?;

        let Some(plan) = self.plan(&self.log.state.lock()) else { return Ok(()) };
        let outcomes = self.txn_outcomes(&self.log.state.lock());
        self.create_file_if_missing()?;
        // Lost markers are recreated from the files of the transaction indexes, so those need their newest entries.
        self.log.flush_indexes(self.file_lock)?;
        let rebuilt = rebuild_from_file(self.log, plan, Some(outcomes))?;

        let mut state = self.log.state.lock();
        let old_segments = state.segments.replace(1, rebuilt.segment);
        if rebuilt.was_repaired {
            self.log.manager.replica.report_repair();
            // The repair has created files, and the directory too if that had vanished.
            state.flush.mark_dir_created();
            state.invalidate_positions();
            if self.is_at_log_end {
                state.reset_high_watermark_to_end();
            }
        }
        drop(state);
        drop(old_segments);
        Ok(())
    }

    /// Plans a rebuild that keeps the segment's range of offsets, and leaves the log's producers as they are.
    fn plan(&self, state: &LogState) -> Option<RebuildPlan<'static>> {
        let segment = state.segments.get(self.base_offset)?;
        Some(RebuildPlan {
            base_offset: self.base_offset,
            next_base_offset: state.segments.starting_from(self.base_offset + 1).next().map(Segment::base_offset),
            offset_limit: segment.next_offset(),
            expected_end: ExpectedEnd::exactly(segment.next_offset(), segment.gaps()),
            checkpointed: None,
            acknowledged_end: Offset::MAX,
            known_log_end: state.log_end_offset(),
            apply_from: Offset::MAX,
            redo_index: None,
            may_be_compacted: true,
            is_truncation: false,
        })
    }

    fn txn_outcomes(&self, state: &LogState) -> TxnOutcomes {
        TxnOutcomes::new(state, state.segments.starting_from(self.base_offset).map(Segment::to_checkpoint).collect())
    }

    /// Replaces a file that has vanished with an empty one, so that the rebuild treats all of its batches as lost.
    fn create_file_if_missing(&self) -> Result<(), LogError> {
        let disk = self.log.disk();
        let path = self.log.segment_path(self.base_offset);
        if if_found(disk.stat(&path))?.is_none() {
            disk.create_dir(&self.log.dir())?;
            disk.open_or_create(&path)?;
        }
        Ok(())
    }
}
