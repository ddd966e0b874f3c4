//! Carries out the plan for one log: cuts its files, and moves the rest of its state to the log that replaces it.

use std::io;
use std::mem;
use std::sync::Arc;

use super::plan::KeptEnd;
use super::quarantine::TailQuarantine;
use crate::log::Log;
use crate::log::compact::CLEANED_DIR_NAME;
use crate::log::filler::filler_batches;
use crate::log::segment::{Segment, UnverifiedRanges};
use crate::protocol::Offset;

/// Makes `new_log`, which was just created, hold what `old_log` has before `end_offset`. The old log is closed. The
/// caller has to sync the new one.
pub fn cut_tail(old_log: &Log, new_log: &Arc<Log>, kept: KeptEnd, end_offset: Offset) -> io::Result<()> {
    // The disk limit can already find the new log, and must not delete a segment before the log is complete.
    let _file_lock = new_log.file_lock.lock();
    let KeptEnd { mut segment, producers } = kept;

    let mut old_state = old_log.state.lock();
    let mut state = new_log.state.lock();
    mem::swap(&mut state.segments, &mut old_state.segments);
    let mut removed_segments = Vec::new();
    while let Some(removed) = state.segments.pop_last_if(|last| last.base_offset() >= segment.base_offset()) {
        removed_segments.push(removed);
    }

    let mut epochs = old_state.epochs.to_checkpoint();
    epochs.retain(|entry| entry.start_offset < end_offset);
    state.epochs.restore(epochs);

    mem::swap(&mut state.producers, &mut old_state.producers);
    state.producers.rewind(producers);
    for first_offset in state.producers.describe_all().iter().filter_map(|info| info.current_txn_first_offset) {
        state.ongoing_txns.begin(first_offset);
    }

    state.compaction.swaps_with_markers = mem::take(&mut old_state.compaction.swaps_with_markers);
    state.compaction.progress = old_state.compaction.progress.clone();
    state.compaction.progress.first_dirty_offset = state.compaction.progress.first_dirty_offset.min(end_offset);
    let local_log_start_offset = old_state.local_log_start_offset();
    drop(state);
    drop(old_state);

    // This unmaps the indexes that are about to be shortened.
    let mut later_base_offsets: Vec<_> = removed_segments.into_iter().map(|removed| removed.base_offset()).collect();
    later_base_offsets.retain(|base_offset| *base_offset > segment.base_offset());
    cut_files(new_log, &mut segment, &later_base_offsets, end_offset)?;

    let mut state = new_log.state.lock();
    if !later_base_offsets.is_empty() {
        state.flush.mark_dir_changed();
    }
    segment.unverified = UnverifiedRanges::whole_segment(segment.size());
    state.segments.push(segment);
    state.finish_recovery(end_offset);
    state.advance_local_log_start_offset(local_log_start_offset);
    new_log.notify_cleaner(&mut state);
    Ok(())
}

/// Makes the files of `segment` the last ones of the log, and makes them end at `end_offset`.
fn cut_files(log: &Log, segment: &mut Segment, later_base_offsets: &[Offset], end_offset: Offset) -> io::Result<()> {
    let disk = log.disk();
    let dir = log.dir();
    let open_file = || disk.open(&log.segment_path(segment.base_offset()));
    let file = log.manager.open_files.get_or_load(&segment.file, open_file)?;

    let quarantine = TailQuarantine::begin(log)?;
    for &base_offset in later_base_offsets {
        quarantine.move_segment(base_offset)?;
    }
    quarantine.copy_tail(&file, segment.size().into())?;
    file.truncate(segment.size().into())?;

    // Recovery would take a gap that compaction has left for the log's end.
    let state = log.state.lock();
    let fillers = filler_batches(&state, segment.next_offset()..end_offset, &[]);
    let index_interval_bytes = state.settings.index_interval_bytes;
    drop(state);
    for filler in fillers {
        file.write_at([&filler.header.to_bytes(), &filler.payload], segment.size().into())?;
        segment.index_batch(&filler.header, index_interval_bytes);
    }
    segment.flush_indexes(disk, &dir)?;

    // A compaction of the old log can no longer remove what it has begun to write.
    let cleaned_dir = dir.join(CLEANED_DIR_NAME);
    if disk.exists(&cleaned_dir)? {
        disk.remove_dir(&cleaned_dir)?;
    }
    Ok(())
}
