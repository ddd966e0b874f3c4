//! Appends the batches that a mirror or a standby has fetched, which keep the offsets and leader epochs of their source.
//!
//! The source may have gaps between its batches. Recovery takes a gap for the end of what a crash left, so each gap is
//! covered with filler batches.

use std::sync::Arc;

use super::blocking_op::BlockingOp;
use super::filler::filler_batches;
use super::state::LogPhase;
use super::{AbortedTxn, Log, LogError};
use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::protocol::{LeaderEpoch, Offset, OffsetAndEpoch};
use crate::record::{Batch, BatchHeader, now_ms, to_ms};

/// One write covers at most this many offsets, so that they fit into a batch header and into a segment's indexes.
const MAX_OFFSETS_PER_WRITE: i64 = 1 << 30;
/// Consecutive batches are combined into writes of up to this size, which halves the kernel's work.
const MAX_WRITE_BYTES: u32 = 256 << 10;

impl Log {
    /// Returns the log end offset, and the leader epoch of the last record, or `LeaderEpoch::NONE` in an empty log.
    pub fn end_offset_and_epoch(&self) -> OffsetAndEpoch {
        let state = self.state.lock();
        let end_offset = state.log_end_offset();
        let has_records = state.log_start_offset() < end_offset;
        let epoch = if has_records { state.epochs.epoch_at(end_offset) } else { LeaderEpoch::NONE };
        OffsetAndEpoch { offset: end_offset, epoch }
    }

    /// Returns when the source wrote the last batch, as far as the log tells: the highest timestamp of the last
    /// segment that has one, but no later than the last write to that segment. This blocks on the disk.
    pub fn last_write_time_ms(&self) -> Option<i64> {
        let state = self.state.lock();
        let segment = state.segments.iter().rfind(|segment| segment.max_timestamp() >= 0)?;
        let max_timestamp = segment.max_timestamp();
        let path = self.segment_path(segment.base_offset());
        drop(state);

        let modified = self.disk().stat(&path).ok()?.modified;
        Some(max_timestamp.min(to_ms(modified)))
    }

    /// Returns the offset up to which the log has been compacted.
    pub fn compacted_until(&self) -> Offset {
        self.state.lock().compaction.progress.first_dirty_offset
    }

    /// Returns the last leader epoch up to `epoch`, and the offset at which it ended. Unlike `end_of_epoch`, this counts
    /// the records past the high watermark.
    pub fn end_of_epoch_in_whole_log(&self, epoch: LeaderEpoch) -> Option<OffsetAndEpoch> {
        let state = self.state.lock();
        let (found_epoch, end_offset) = state.epochs.end_offset_for(epoch, state.log_end_offset())?;
        Some(OffsetAndEpoch { offset: end_offset, epoch: found_epoch })
    }

    /// Sets the epoch that new batches get. A standby's epoch can fall, and its log then has to be truncated to the
    /// batches of the epochs that its leader knows.
    pub fn set_leader_epoch(&self, epoch: LeaderEpoch) {
        self.state.lock().epochs.set_current(epoch);
    }

    /// Appends batches whose offsets rise from the log end offset or later. `bytes` starts with the same batches in
    /// their encoded form. This blocks on the disk.
    pub fn append_as_follower(self: &Arc<Self>, mut batches: &[Batch<'_>], mut bytes: &[u8]) -> Result<(), LogError> {
        if self.manager.producer_limits.is_eviction_due() {
            self.manager.producer_limits.evict_idle();
        }
        while let [first, rest @ ..] = batches {
            let (combined, count) = combine_headers(first, rest);
            let (written_batches, later_batches) = batches.split_at(count);
            let (written_bytes, later_bytes) = bytes.split_at(combined.size as usize);

            self.fill_up_to(combined.base_offset, &[])?;
            self.append_at_end(&combined, written_batches, written_bytes)?;
            batches = later_batches;
            bytes = later_bytes;
        }
        Ok(())
    }

    /// Moves the log's end over offsets that the source has deleted. The markers of open transactions may have been
    /// among them, so those transactions are aborted. This blocks on the disk.
    pub fn skip_to(self: &Arc<Self>, offset: Offset) -> Result<(), LogError> {
        let producers = self.producers();
        let end_offset = self.state.lock().log_end_offset();

        let mut aborted_txns = Vec::new();
        let mut marker_offset = end_offset;
        for producer in producers {
            let Some(first_offset) = producer.current_txn_first_offset else { continue };
            aborted_txns.push(AbortedTxn {
                producer_id: producer.id,
                first_offset,
                marker_offset,
                last_stable_offset: end_offset,
            });
            marker_offset = marker_offset + 1;
        }
        self.fill_up_to(offset, &aborted_txns)
    }

    /// Moves the log's end over offsets that the source has compacted away. This blocks on the disk.
    pub fn fill_gap_to(self: &Arc<Self>, offset: Offset) -> Result<(), LogError> {
        self.fill_up_to(offset, &[])
    }

    /// Appends fillers, with the markers of `aborted_txns` among them, until the log ends at `target` or later.
    fn fill_up_to(self: &Arc<Self>, target: Offset, aborted_txns: &[AbortedTxn]) -> Result<(), LogError> {
        loop {
            let end_offset = self.state.lock().log_end_offset();
            if end_offset >= target {
                return Ok(());
            }
            let gap = end_offset..target.min(end_offset + MAX_OFFSETS_PER_WRITE);
            let fillers = filler_batches(&self.state.lock(), gap, aborted_txns);
            for filler in &fillers {
                let bytes = [&filler.header.to_bytes(), &filler.payload[..]].concat();
                self.append_at_end(&filler.header, std::slice::from_ref(filler), &bytes)?;
            }
        }
    }

    /// Appends consecutive batches, which `combined` describes as one, in one write. The source has already checked
    /// their sequence numbers.
    fn append_at_end(
        self: &Arc<Self>,
        combined: &BatchHeader,
        batches: &[Batch<'_>],
        bytes: &[u8],
    ) -> Result<(), LogError> {
        self.with_state(Blocking::Allowed, |state| {
            if state.phase == LogPhase::Paused {
                return Err(BlockingOp::WaitUntilResumed.into());
            }
            let end = state.log_end_offset();
            if combined.base_offset != end {
                return Err(LogError::OutOfRange { offset: combined.base_offset, start: end, end }.into());
            }

            let now_ms = now_ms();
            self.write_to_active_segment(state, WritePriority::Normal, combined, [bytes], now_ms)?;
            for batch in batches {
                self.apply_written_batch(state, &batch.header, batch.marker(), now_ms);
            }
            self.commit_append(state, combined.record_count, now_ms);
            Ok(())
        })
    }
}

/// Combines `first` with as many of the following batches as can go into the same write. Returns a header that
/// describes them as one batch, and their number.
fn combine_headers(first: &Batch<'_>, following: &[Batch<'_>]) -> (BatchHeader, usize) {
    let mut combined = first.header;
    let mut count = 1;
    for Batch { header: next, .. } in following {
        let size = combined.size + next.size;
        let last_offset_delta = next.last_offset() - combined.base_offset;
        let is_consecutive = next.base_offset == combined.next_offset();
        if !is_consecutive || size > MAX_WRITE_BYTES || last_offset_delta >= MAX_OFFSETS_PER_WRITE {
            break;
        }
        combined.size = size;
        combined.last_offset_delta = last_offset_delta as i32;
        combined.record_count = combined.record_count.saturating_add(next.record_count);
        combined.max_timestamp = combined.max_timestamp.max(next.max_timestamp);
        count += 1;
    }
    (combined, count)
}
