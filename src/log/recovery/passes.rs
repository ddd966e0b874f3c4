//! Recovers one log, in numbered passes. Each pass undoes one kind of thing that a crash or a faulty disk can do.
//!
//! # A crash
//!
//! The checkpoint describes segment 0 up to offset 100. After it, offsets up to 150 were acknowledged through the redo
//! log. Offsets up to 170 were appended but not acknowledged, and the log had rolled at 160. Then the power failed, and
//! the kernel had written only some of the pages:
//!
//! ```text
//!              recovery point      acknowledged end
//!                    v                   v
//! segment 0:   [0 .. 100) [100 .. 120) zeros [150 .. 155) torn
//! segment 160: [160 .. 170)
//! redo log:               [100 .. 120) [120 .. 150)
//! ```
//!
//! Pass 4 reads segment 0 from offset 100 on, and overwrites the zeros with the redo log's copy of 120 to 150. It keeps
//! 150 to 155, which is valid and follows. The torn batch is past the acknowledged end, so it is quarantined, and the
//! log ends at 155. Segment 160 does not continue from there, so it is quarantined too. Pass 6 syncs the result.

use std::sync::Arc;
use std::time::Duration;

use super::ExpectedEnd;
use super::lost_markers::TxnOutcomes;
use super::rebuild::{RebuildPlan, rebuild_from_file};
use super::repair::quarantine_segment;
use super::tail::verify_tail;
use crate::log::commit::{LogCheckpoint, SegmentCheckpoint};
use crate::log::compact::CLEANED_DIR_NAME;
use crate::log::listing::LogDirListing;
use crate::log::segment::{Gaps, Segment, log_path, parse_index_name, remove_indexes};
use crate::log::{Checkpoint, Log, LogError};
use crate::protocol::Offset;
use crate::record::now_ms;
use crate::settings::Durability;

/// A log counts as recently written if it was written after the checkpoint, or within this time before it.
const RECENT_WRITE: Duration = Duration::from_secs(300);

/// The recovery of one log: what is known before any segment is read, and what the passes find.
pub struct LogRecovery<'a> {
    log: &'a Arc<Log>,
    checkpoint: &'a Checkpoint,
    /// What the checkpoint says about this log. This is empty if there is no checkpoint.
    checkpointed: LogCheckpoint,
    listing: LogDirListing,
    /// If this is set, the log ends at this offset, whatever its files hold.
    truncate_to: Option<Offset>,
    /// The log is known to have reached this offset, so no lower offset may be assigned again.
    known_end: Offset,
    /// Any batch before this offset may have been acknowledged. Under `page-cache`, or without a checkpoint, that is
    /// true of every batch, and this is `Offset::MAX`.
    acknowledged_end: Offset,
    /// Compaction may have replaced the segments before this offset.
    may_be_compacted_before: Offset,
    found: RecoveryOutcome,
}

/// What loading the segments has found and done.
#[derive(Default)]
struct RecoveryOutcome {
    /// The offset after the last segment that was loaded.
    loaded_end: Option<Offset>,
    /// Whether any segment had to be read, because the checkpoint did not describe all of it.
    has_rebuilt: bool,
    /// Whether any segment lay past the log's end.
    has_quarantined: bool,
    was_written_recently: bool,
    /// The base offsets of the segments that an interrupted swap had replaced, but not yet removed.
    swap_leftovers: Vec<Offset>,
}

impl<'a> LogRecovery<'a> {
    /// Lists the log's directory, and works out from the checkpoint and the redo log how far the log had come.
    pub fn new(log: &'a Arc<Log>, checkpoint: &'a Checkpoint, truncate_to: Option<Offset>) -> Result<Self, LogError> {
        let listing = LogDirListing::read(log.disk(), log.dir())?;
        let has_checkpoint = checkpoint.logs.is_some();
        let mut checkpointed = match &checkpoint.logs {
            Some(logs) => logs.describe(log.name(), log.id.topic_id),
            None => LogCheckpoint::default(),
        };
        let has_known_gaps = !has_checkpoint && checkpoint.logs_with_gaps.contains(&log.id);
        if has_known_gaps {
            // This is true of every log, and marks the log as compacted even if its topic no longer is.
            checkpointed.compaction.first_dirty_offset = Offset(1);
        }
        let durable_end = checkpointed.recovery_point.max(checkpoint.redo_index.durable_end_offset(log.id));

        let state = log.state.lock();
        let acknowledged_end = match truncate_to {
            Some(offset) => offset,
            None if has_checkpoint && state.settings.durability == Durability::Fsync => durable_end,
            // Under `page-cache` everything that was written was acknowledged. Without a checkpoint, it may have been.
            None => Offset::MAX,
        };
        let may_be_compacted_before = if has_checkpoint {
            checkpointed.recovery_point
        } else if state.may_have_gaps() || has_known_gaps {
            Offset::MAX
        } else {
            Offset(0)
        };
        let known_end = truncate_to.unwrap_or(durable_end).max(state.local_log_start_offset());
        drop(state);

        Ok(Self {
            log,
            checkpoint,
            checkpointed,
            listing,
            truncate_to,
            known_end,
            acknowledged_end,
            may_be_compacted_before,
            found: RecoveryOutcome::default(),
        })
    }

    pub fn run(mut self) -> Result<(), LogError> {
        // Pass 1. A crash during compaction leaves a half-written segment, and indexes whose segment is gone.
        self.clean_up_after_compaction()?;

        // Pass 2. A faulty disk or an operator can remove a whole segment.
        self.recreate_segments_that_may_end_txns()?;
        self.report_missing_segments()?;
        self.recreate_segment_after_remote_ones()?;

        // Pass 3. Any stop loses the producers, transactions and leader epochs that were in memory.
        self.restore_state_from_checkpoint()?;

        // Pass 4. The log has grown since the checkpoint, and a crash can have torn or dropped any of those writes.
        self.load_segments()?;

        // Pass 5. The segments that are left can end before offsets that were already assigned.
        self.fill_up_to_known_end()?;
        self.fill_up_to_empty_last_segment()?;

        // Pass 6. A killed process leaves writes and file names in the page cache, where they look durable but are not.
        self.publish_and_sync()?;

        // Pass 7. A crash during a swap leaves segments whose records the cleaned segment has taken over. They can be
        // removed only now that pass 6 has made the cleaned segment's name durable.
        self.remove_swap_leftovers()?;

        // Pass 8. A failing machine can corrupt even what it has synced, and the last writes are the most likely
        // victims.
        if self.found.was_written_recently && !self.checkpoint.after_clean_stop {
            verify_tail(self.log, self.checkpointed.recovery_point)?;
        }
        Ok(())
    }

    fn clean_up_after_compaction(&self) -> Result<(), LogError> {
        let disk = self.log.disk();
        let dir = &self.listing.dir;
        for base_offset in self.listing.names.iter().filter_map(|name| parse_index_name(name)) {
            if self.listing.is_removed_by_swap(base_offset) && !disk.exists(&log_path(dir, base_offset))? {
                remove_indexes(disk, dir, base_offset)?;
            }
        }
        if self.listing.names.iter().any(|name| name == CLEANED_DIR_NAME) {
            disk.remove_dir(&dir.join(CLEANED_DIR_NAME))?;
        }
        // The next checkpoint removes the markers.
        self.log.state.lock().compaction.swaps_with_markers.clone_from(&self.listing.swaps);
        Ok(())
    }

    /// Puts an empty file in the place of each missing segment that may have held the marker for earlier records. Pass 4
    /// then recreates the markers, and reports the other offsets as lost.
    fn recreate_segments_that_may_end_txns(&mut self) -> Result<(), LogError> {
        let Some(&first_base_offset) = self.listing.base_offsets.first() else { return Ok(()) };
        let segments = &self.checkpointed.segments;
        for (previous, segment) in segments.iter().zip(segments.iter().skip(1)) {
            let base_offset = segment.summary.base_offset;
            let Err(index) = self.listing.base_offsets.binary_search(&base_offset) else { continue };
            let is_lost = base_offset > first_base_offset && !self.listing.is_removed_by_swap(base_offset);
            let may_end_txn = previous.summary.last_stable_offset_at_end < previous.summary.next_offset;
            if is_lost && may_end_txn {
                self.log.disk().open_or_create(&log_path(&self.listing.dir, base_offset))?;
                self.listing.base_offsets.insert(index, base_offset);
            }
        }
        Ok(())
    }

    fn report_missing_segments(&self) -> Result<(), LogError> {
        let remote_end_offset = self.log.remote_end_offset().unwrap_or_default();
        let only_remote_before = remote_end_offset.min(self.first_local_offset());
        for loss in self.listing.missing_segments(&self.checkpointed, self.checkpoint.after_clean_stop) {
            if loss.offsets.end > only_remote_before {
                self.log.record_damage()?;
                self.log.manager.report_loss(loss);
            }
        }
        Ok(())
    }

    /// Puts an empty file in the place of the segments that are missing between the remote ones and the other local
    /// ones. Pass 4 then covers their offsets with fillers, so that the remote segments stay part of the log. A node of a
    /// replica set can have such a gap without any damage, while its list of remote segments is behind.
    fn recreate_segment_after_remote_ones(&mut self) -> Result<(), LogError> {
        let Some(remote_end_offset) = self.log.remote_end_offset() else { return Ok(()) };
        if remote_end_offset < self.first_local_offset() && !self.log.manager.belongs_to_set() {
            self.log.disk().create_dir(&self.listing.dir)?;
            self.log.disk().open_or_create(&log_path(&self.listing.dir, remote_end_offset))?;
            self.listing.base_offsets.insert(0, remote_end_offset);
            self.log.state.lock().flush.mark_dir_created();
        }
        Ok(())
    }

    /// Returns the offset at which the files start, or at which the log ends if it has none.
    fn first_local_offset(&self) -> Offset {
        self.listing.base_offsets.first().copied().unwrap_or(self.known_end)
    }

    /// Restores the state as it was at the recovery point. Loading the segments then applies the later batches.
    fn restore_state_from_checkpoint(&mut self) -> Result<(), LogError> {
        let producers = match self.listing.base_offsets.first() {
            // If retention has deleted batches past the recovery point, the checkpoint's producers cannot be brought
            // up to date any more.
            Some(&first) if first > self.checkpointed.recovery_point => self.log.load_producers_before(first)?,
            _ => std::mem::take(&mut self.checkpointed.producers),
        };

        let mut state = self.log.state.lock();
        state.epochs.restore(std::mem::take(&mut self.checkpointed.epochs));
        state.compaction.progress = self.checkpointed.compaction.clone();
        for first_offset in producers.iter().filter_map(|producer| producer.txn_first_offset()) {
            state.ongoing_txns.begin(first_offset);
        }
        state.producers.restore(producers);
        Ok(())
    }

    fn load_segments(&mut self) -> Result<(), LogError> {
        for base_offset in self.listing.base_offsets.clone() {
            if self.is_swap_leftover(base_offset) {
                self.found.swap_leftovers.push(base_offset);
            } else if self.is_past_log_end(base_offset) {
                self.found.has_quarantined = true;
                quarantine_segment(self.log, base_offset)?;
            } else {
                let segment = self.load_segment(base_offset)?;
                self.found.loaded_end = Some(segment.next_offset());
                self.log.state.lock().segments.push(segment);
            }
        }
        Ok(())
    }

    /// Returns whether a cleaned segment that was loaded earlier has taken over this segment's offsets.
    fn is_swap_leftover(&self, base_offset: Offset) -> bool {
        let is_overlapped = self.found.loaded_end.is_some_and(|end| base_offset < end);
        is_overlapped && self.listing.is_removed_by_swap(base_offset)
    }

    fn is_past_log_end(&self, base_offset: Offset) -> bool {
        // Past the acknowledged end, a segment that does not continue the previous one was left by a crash.
        let follows_gap = self.found.loaded_end.is_some_and(|end| end >= self.acknowledged_end && end != base_offset);
        let is_past_truncation = self.truncate_to.is_some_and(|offset| base_offset > offset);
        self.found.has_quarantined || follows_gap || is_past_truncation
    }

    /// Takes a segment from the checkpoint if that describes all of it. Otherwise reads the part that is not described.
    fn load_segment(&mut self, base_offset: Offset) -> Result<Segment, LogError> {
        let stat = self.log.disk().stat(&log_path(&self.listing.dir, base_offset))?;
        let age_at_checkpoint = self.checkpoint.written_at.duration_since(stat.modified).unwrap_or_default();
        if age_at_checkpoint < RECENT_WRITE {
            self.found.was_written_recently = true;
        }

        // After a swap, the checkpoint may describe the file that used to have this name.
        let checkpointed = if self.listing.is_replaced_by_swap(base_offset) {
            None
        } else {
            self.checkpointed.segment(base_offset).cloned()
        };
        match checkpointed {
            Some(checkpointed) if self.describes_whole_segment(&checkpointed, stat.size) => {
                Ok(Segment::from_checkpoint(checkpointed, now_ms()))
            }
            checkpointed => {
                self.found.has_rebuilt = true;
                let outcomes = checkpointed.is_some().then(|| self.txn_outcomes(base_offset));
                Ok(rebuild_from_file(self.log, self.plan_rebuild(base_offset, checkpointed), outcomes)?.segment)
            }
        }
    }

    /// Returns what the checkpoint knows about the transactions, for the rebuild of a segment that it describes. The
    /// log's state is then still the one at the recovery point.
    fn txn_outcomes(&self, base_offset: Offset) -> TxnOutcomes {
        let segments = self.checkpointed.segments.iter().filter(|segment| segment.summary.base_offset >= base_offset);
        TxnOutcomes::new(&self.log.state.lock(), segments.cloned().collect())
    }

    fn describes_whole_segment(&self, checkpointed: &SegmentCheckpoint, file_size: u64) -> bool {
        let summary = &checkpointed.summary;
        if u64::from(summary.size) != file_size {
            return false;
        }
        // A killed process may have cut the file to this size, without a sync.
        if self.truncate_to.is_some_and(|offset| summary.next_offset >= offset) {
            return false;
        }
        // The right size is not enough for the segment that was active at the checkpoint. That segment may have grown
        // since, and a power cut may have taken exactly the growth away again.
        let was_sealed = self.checkpointed.last_base_offset() != Some(summary.base_offset);
        match self.next_base_offset(summary.base_offset) {
            Some(next_base_offset) => was_sealed || summary.next_offset >= next_base_offset,
            None => summary.next_offset >= self.known_end,
        }
    }

    fn plan_rebuild(&self, base_offset: Offset, checkpointed: Option<SegmentCheckpoint>) -> RebuildPlan<'a> {
        let next_base_offset = self.next_base_offset(base_offset);
        let had_gaps = checkpointed.as_ref().is_some_and(|segment| segment.summary.has_gaps);
        let gaps = Gaps::allowed_if(self.log.state.lock().may_have_gaps() || had_gaps);
        // If compaction has replaced the segment, the redo log's copies belong to another file.
        let may_be_compacted = next_base_offset.is_some_and(|next| next <= self.may_be_compacted_before);
        RebuildPlan {
            base_offset,
            next_base_offset,
            offset_limit: self.truncate_to.unwrap_or(Offset::MAX),
            expected_end: ExpectedEnd::from_listing(&self.listing, base_offset, self.known_end, gaps),
            checkpointed,
            acknowledged_end: self.acknowledged_end,
            known_log_end: self.known_end,
            apply_from: self.checkpointed.recovery_point,
            redo_index: if may_be_compacted { None } else { Some(&self.checkpoint.redo_index) },
            may_be_compacted,
            is_truncation: self.truncate_to.is_some(),
        }
    }

    fn next_base_offset(&self, base_offset: Offset) -> Option<Offset> {
        self.listing.base_offsets_after(base_offset).first().copied()
    }

    /// Extends the last segment to the known end, if the segments that should have reached it were quarantined.
    fn fill_up_to_known_end(&self) -> Result<(), LogError> {
        if !self.found.has_quarantined {
            return Ok(());
        }
        let too_short = self.log.state.lock().segments.pop_last_if(|last| last.next_offset() < self.known_end);
        if let Some(segment) = too_short {
            self.push_with_filler(&segment, self.known_end)?;
        }
        Ok(())
    }

    /// Closes a gap before an empty last segment. Consumers get past a gap only if a batch follows it.
    fn fill_up_to_empty_last_segment(&mut self) -> Result<(), LogError> {
        let mut state = self.log.state.lock();
        let Some(empty) = state.segments.pop_last_if(Segment::is_empty) else { return Ok(()) };
        let too_short = state.segments.pop_last_if(|previous| previous.next_offset() < empty.base_offset());
        drop(state);

        if let Some(segment) = too_short {
            self.push_with_filler(&segment, empty.base_offset())?;
            self.found.has_rebuilt = true;
        }
        self.log.state.lock().segments.push(empty);
        Ok(())
    }

    /// Extends a segment with a filler up to `end_offset`, and puts it back at the end of the list.
    fn push_with_filler(&self, segment: &Segment, end_offset: Offset) -> Result<(), LogError> {
        let plan = RebuildPlan {
            base_offset: segment.base_offset(),
            next_base_offset: None,
            offset_limit: Offset::MAX,
            expected_end: ExpectedEnd::exactly(end_offset, segment.gaps()),
            checkpointed: Some(segment.to_checkpoint()),
            acknowledged_end: end_offset,
            known_log_end: end_offset,
            apply_from: Offset::MAX,
            redo_index: None,
            may_be_compacted: true,
            is_truncation: self.truncate_to.is_some(),
        };
        let filled = rebuild_from_file(self.log, plan, None)?.segment;
        self.log.state.lock().segments.push(filled);
        Ok(())
    }

    /// Sets the log's offsets, and makes everything durable that consumers will be able to read.
    fn publish_and_sync(&self) -> Result<(), LogError> {
        // The checkpoint and the redo log mention only segments whose names were durable.
        let last_durable_segment =
            self.checkpointed.last_base_offset().max(self.checkpoint.redo_index.last_segment_base_offset(self.log.id));
        let has_new_segment = last_durable_segment != self.listing.base_offsets.last().copied();
        // A killed process may have begun the truncation, and removed segments without a sync.
        let may_have_removed_segment = self.truncate_to.is_some();
        // A swap or a repair puts a new file under a name that the checkpoint or the redo log already lists.
        let has_replaced_file = !self.listing.swaps.is_empty() || self.listing.has_quarantined_files();
        let may_have_changed_dir = has_new_segment || may_have_removed_segment || has_replaced_file;
        let needs_dir_sync = self.found.has_quarantined || (self.found.has_rebuilt && may_have_changed_dir);

        let mut state = self.log.state.lock();
        if needs_dir_sync && last_durable_segment.is_none() {
            state.flush.mark_dir_created();
        } else if needs_dir_sync {
            state.flush.mark_dir_changed();
        }
        state.finish_recovery(self.known_end.max(self.found.loaded_end.unwrap_or_default()));
        if !state.segments.is_empty() {
            self.log.notify_cleaner(&mut state);
        }

        if self.found.has_rebuilt || self.found.has_quarantined {
            self.log.mark_active(&mut state);
            drop(state);
            self.log.sync()?;
        }
        Ok(())
    }

    fn remove_swap_leftovers(&self) -> Result<(), LogError> {
        let disk = self.log.disk();
        for &base_offset in &self.found.swap_leftovers {
            self.log.state.lock().flush.mark_dir_changed();
            remove_indexes(disk, &self.listing.dir, base_offset)?;
            disk.remove_file(&log_path(&self.listing.dir, base_offset))?;
        }
        Ok(())
    }
}
