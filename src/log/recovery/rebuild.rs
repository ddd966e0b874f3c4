//! Rebuilds one segment from its `.log` file: reads the batches, indexes them, and has the damage repaired.

use std::ops::Range;
use std::path::Path;

use super::lost_markers::{LostMarker, TxnOutcomes, abort_open_transactions};
use super::repair::{Hole, repair_file};
use super::txn_history::TxnHistory;
use super::{ExpectedEnd, SegmentScanner};
use crate::blocking::Blocking;
use crate::disk::File;
use crate::log::commit::{RedoIndex, SegmentCheckpoint, SegmentSummary};
use crate::log::filler::{filler_batches, new_marker};
use crate::log::segment::{Gaps, LocatedBatch, MAX_SEGMENT_OFFSETS, Segment, SegmentReader, log_path, remove_indexes};
use crate::log::state::LogOffsetMetadata;
use crate::log::{AbortedTxn, Log, LogError};
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, HEADER_BYTES, TxnMarker, TxnResult, now_ms};

/// What is known about a segment before it is read.
pub struct RebuildPlan<'a> {
    pub base_offset: Offset,
    /// The base offset of the following segment, or `None` for the last segment.
    pub next_base_offset: Option<Offset>,
    /// No batch of the segment may end after this offset.
    pub offset_limit: Offset,
    pub expected_end: ExpectedEnd,
    /// A description of the start of the file. If the file still matches it, that part is not read.
    pub checkpointed: Option<SegmentCheckpoint>,
    /// Any batch before this offset may have been acknowledged.
    pub acknowledged_end: Offset,
    /// The log is known to have reached this offset.
    pub known_log_end: Offset,
    /// The batches from this offset on are new to the log's state, and are applied to it.
    pub apply_from: Offset,
    /// The redo log, if its copies belong to this file.
    pub redo_index: Option<&'a RedoIndex>,
    /// Whether compaction can have reached this segment.
    pub may_be_compacted: bool,
    /// Whether the log is being cut short on purpose, so that the offsets missing at its end are no damage.
    pub is_truncation: bool,
}

pub struct RebuiltSegment {
    pub segment: Segment,
    /// Whether bytes were removed from the file or fillers were added, which may have moved batches.
    pub was_repaired: bool,
}

/// Reads a segment, writes its indexes and repairs its file. The caller puts the result into the log, and syncs the
/// log. `outcomes` tell which markers to recreate among the batches that the log's state has applied.
pub fn rebuild_from_file(
    log: &Log,
    plan: RebuildPlan<'_>,
    outcomes: Option<TxnOutcomes>,
) -> Result<RebuiltSegment, LogError> {
    let dir = log.dir();
    let mut file = log.disk().open(&log_path(&dir, plan.base_offset))?;
    let is_sealed = plan.next_base_offset.is_some();

    let mut rebuilder = SegmentRebuilder::start(log, &dir, &file, plan, outcomes)?;
    rebuilder.read_batches()?;
    rebuilder.warn_if_restored();
    rebuilder.add_hole_for_rest_of_file()?;
    let SegmentRebuilder { mut segment, holes, .. } = rebuilder;

    if is_sealed {
        segment.index_max_timestamp();
    }
    // The indexes are written first. If that fails, the file of a segment that is in use is still unchanged.
    segment.flush_indexes(log.disk(), &dir)?;
    let was_repaired = !holes.is_empty();
    if was_repaired {
        file = repair_file(log, file, &holes)?;
    }

    // A killed process leaves its writes in the page cache, where they look the same as durable ones.
    file.mark_dirty();
    log.manager.open_files.get_or_load(&segment.file, || Ok(file))?;
    Ok(RebuiltSegment { segment, was_repaired })
}

/// The state of one pass over a segment's file.
struct SegmentRebuilder<'a> {
    log: &'a Log,
    plan: RebuildPlan<'a>,
    file: &'a File,
    scanner: SegmentScanner<'a>,
    /// The position of the next batch in the file as it is now.
    position: u64,
    /// The segment as it will be after the repair. Its positions follow from the sizes of the batches and fillers, so
    /// after the first hole they differ from `position`.
    segment: Segment,
    index_interval_bytes: u32,
    holes: Vec<Hole>,
    /// The entries of the old transaction index, from which lost abort markers are recreated.
    old_aborted_txns: Vec<AbortedTxn>,
    outcomes: Option<TxnOutcomes>,
    txn_history: TxnHistory,
    /// Where the redo log first restored a batch.
    first_restored: Option<LogOffsetMetadata>,
    /// Where the redo log last restored a batch. No position is restored twice, so an invalid copy cannot cause a loop.
    last_restored_position: Option<u64>,
}

impl<'a> SegmentRebuilder<'a> {
    /// Starts after the part that the checkpoint describes, or at the start of the file if that no longer matches.
    fn start(
        log: &'a Log,
        dir: &Path,
        file: &'a File,
        mut plan: RebuildPlan<'a>,
        outcomes: Option<TxnOutcomes>,
    ) -> Result<Self, LogError> {
        let file_size = file.size()?;
        let old_aborted_txns = AbortedTxn::salvage_from_index(log.disk(), dir, plan.base_offset);
        let segment = match plan.checkpointed.take() {
            Some(checkpointed) if starts_as_described(file, file_size, &checkpointed.summary) => {
                Segment::from_checkpoint(checkpointed, now_ms())
            }
            _ => {
                remove_indexes(log.disk(), dir, plan.base_offset)?;
                Segment::new(plan.base_offset, now_ms())
            }
        };

        plan.offset_limit = plan.offset_limit.min(plan.base_offset + MAX_SEGMENT_OFFSETS);
        let scanner = SegmentScanner::new(file, file_size, segment.next_offset()..plan.offset_limit, plan.expected_end);
        let rereads_applied_batches = segment.next_offset() < plan.apply_from;
        let txn_history =
            if rereads_applied_batches { TxnHistory::before(log, plan.base_offset) } else { TxnHistory::default() };
        let index_interval_bytes = log.state.lock().settings.index_interval_bytes;

        Ok(Self {
            log,
            plan,
            file,
            scanner,
            position: segment.size().into(),
            segment,
            index_interval_bytes,
            holes: Vec::new(),
            old_aborted_txns,
            outcomes,
            txn_history,
            first_restored: None,
            last_restored_position: None,
        })
    }

    /// Reads batches until the file ends, or until the rest of it cannot be part of the log.
    fn read_batches(&mut self) -> Result<(), LogError> {
        loop {
            if let Some(batch) = self.scanner.next_batch(self.position, Gaps::Forbidden)? {
                self.accept_batch(&batch)?;
                continue;
            }
            // What looks like a gap may be a damaged base offset, so the redo log is asked before a gap is accepted.
            if self.restore_from_redo_log()? {
                continue;
            }
            // No batch from here on was acknowledged, so the first fault ends the log.
            if self.segment.next_offset() >= self.plan.acknowledged_end {
                return Ok(());
            }
            if let Some(batch) = self.scanner.next_batch(self.position, Gaps::Allowed)? {
                self.accept_batch(&batch)?;
                continue;
            }

            // This is damage. It is bridged only if the next valid batch starts at or before `acknowledged_end`.
            let Some(next_valid) = self.scanner.skip_damage(self.position)? else { return Ok(()) };
            if next_valid.header.base_offset > self.plan.acknowledged_end {
                return Ok(());
            }
            self.add_hole(self.position..next_valid.position, next_valid.header.base_offset)?;
            self.position = next_valid.position;
        }
    }

    fn accept_batch(&mut self, batch: &LocatedBatch) -> Result<(), LogError> {
        let marker = self.scanner.read_marker(batch)?;
        self.index_batch(&batch.header, marker)?;
        self.position = batch.end();
        self.log.manager.stats.scanned_bytes.add(batch.header.size.into());
        Ok(())
    }

    /// Adds a batch or a filler to the segment, and applies it to the log's state if it is new to that.
    fn index_batch(&mut self, header: &BatchHeader, marker: Option<TxnMarker>) -> Result<(), LogError> {
        self.segment.index_batch(header, self.index_interval_bytes);
        let aborted = if header.base_offset >= self.plan.apply_from {
            self.log.state.lock().apply_batch(header, marker, now_ms())
        } else {
            self.txn_history.add_batch(self.log, header, marker)?
        };
        if let Some(aborted) = aborted {
            self.segment.index_aborted_txn(aborted);
        }
        Ok(())
    }

    /// Writes the redo log's copy of the next batches into the file. Returns whether there was a copy.
    fn restore_from_redo_log(&mut self) -> Result<bool, LogError> {
        let Some(redo_index) = self.plan.redo_index else { return Ok(false) };
        let has_reached_limit = self.segment.next_offset() >= self.plan.offset_limit;
        if has_reached_limit || self.last_restored_position == Some(self.position) {
            return Ok(false);
        }
        let start = LogOffsetMetadata {
            offset: self.segment.next_offset(),
            segment_base_offset: self.plan.base_offset,
            position: self.position as u32,
        };
        let Some(bytes) = redo_index.read_batches_at(self.log.id, start)? else { return Ok(false) };

        self.file.write_at([&bytes], self.position)?;
        let file_size = self.scanner.file_size().max(self.position + bytes.len() as u64);
        self.scanner.reload(self.file, file_size);
        self.first_restored.get_or_insert(start);
        self.last_restored_position = Some(self.position);
        Ok(true)
    }

    fn warn_if_restored(&self) {
        if let Some(LogOffsetMetadata { offset, position, .. }) = self.first_restored {
            let path = self.file.path().display();
            tracing::warn!(
                "{path} was short or damaged from byte {position} (offset {offset}); the redo log restored it"
            );
        }
    }

    /// Makes a hole of the bytes that were not accepted, and of the offsets that the segment should still cover.
    fn add_hole_for_rest_of_file(&mut self) -> Result<(), LogError> {
        let end_offset = self.required_end_offset()?;
        self.add_hole(self.position..self.scanner.file_size(), end_offset)
    }

    /// Returns the offset that the segment has to reach, so that no offset is assigned twice and no loss goes
    /// unreported.
    fn required_end_offset(&mut self) -> Result<Offset, LogError> {
        let RebuildPlan { acknowledged_end, known_log_end, .. } = self.plan;
        let Some(next_base_offset) = self.plan.next_base_offset else {
            if acknowledged_end == Offset::MAX {
                // The invalid batch at the log's end may have been acknowledged, so its offsets are not used again.
                return Ok(known_log_end.max(self.scanner.claimed_end_offset(self.position)?));
            }
            return Ok(known_log_end);
        };

        let has_invalid_bytes = self.position < self.scanner.file_size();
        if !has_invalid_bytes && self.plan.may_be_compacted && self.log.state.lock().may_have_gaps() {
            // Compaction is a good reason for a sealed segment to end before the next one starts, but not to end before
            // it used to.
            let earlier_end = self.outcomes.as_ref().and_then(TxnOutcomes::segment_end_offset).unwrap_or_default();
            return Ok(self.segment.next_offset().max(earlier_end.min(next_base_offset)));
        }
        // Fillers reach up to the next segment, but not past what the log is known to have reached or may have
        // acknowledged.
        Ok(next_base_offset.min(known_log_end.max(acknowledged_end)))
    }

    /// Plans to replace `bytes` with fillers that take the segment up to `end_offset`, and indexes those fillers. Does
    /// nothing if there are neither bytes to remove nor offsets to cover.
    fn add_hole(&mut self, bytes: Range<u64>, end_offset: Offset) -> Result<(), LogError> {
        let end_offset = end_offset.min(self.plan.offset_limit);
        // A truncation can end the log in a gap that compaction has left.
        let ends_truncated_log = self.plan.is_truncation && end_offset == self.plan.known_log_end;
        let is_gap = ends_truncated_log && self.log.state.lock().may_have_gaps();
        let is_torn = is_gap || self.segment.next_offset() >= self.plan.acknowledged_end.max(end_offset);

        let mut fillers = Vec::new();
        if !is_torn && let Some(marker) = self.restore_marker(&bytes, end_offset)? {
            self.index_batch(&marker.header, marker.marker())?;
            fillers.push(marker);
        }

        for filler in self.fillers_up_to(end_offset, &bytes)? {
            self.index_batch(&filler.header, filler.marker())?;
            fillers.push(filler);
        }
        if !bytes.is_empty() || !fillers.is_empty() {
            self.holes.push(Hole { bytes, fillers, is_torn });
        }
        Ok(())
    }

    /// Returns the fillers that replace `bytes`, and take the segment up to `end_offset`.
    fn fillers_up_to(&mut self, end_offset: Offset, bytes: &Range<u64>) -> Result<Vec<Batch<'static>>, LogError> {
        let markers = self.find_lost_markers(end_offset, bytes)?;

        let state = self.log.state.lock();
        let path = self.file.path().display();
        let mut next_offset = self.segment.next_offset();
        let mut fillers = Vec::new();
        for LostMarker { producer, result, offset } in markers {
            let id = producer.id;
            if result == TxnResult::Commit {
                tracing::warn!("producer {id} has lost a commit marker; offset {offset} of {path} gets a new one");
            } else {
                tracing::error!(
                    "the outcome of a transaction of producer {id} is lost; offset {offset} of {path} gets an abort \
                     marker, which hides the transaction's earlier records from read_committed consumers"
                );
            }
            fillers.extend(filler_batches(&state, next_offset..offset, &self.old_aborted_txns));
            fillers.push(new_marker(&state, producer, result, offset));
            next_offset = offset + 1;
        }
        fillers.extend(filler_batches(&state, next_offset..end_offset, &self.old_aborted_txns));
        Ok(fillers)
    }

    /// Returns the markers that a hole needs besides those of the old transaction index, in the order of their offsets.
    fn find_lost_markers(&mut self, end_offset: Offset, bytes: &Range<u64>) -> Result<Vec<LostMarker>, LogError> {
        let start_offset = self.segment.next_offset();
        let mut markers = Vec::new();

        let applied = start_offset..end_offset.min(self.plan.apply_from);
        if let Some(outcomes) = &self.outcomes
            && !applied.is_empty()
        {
            let producers = self.txn_history.open_transactions(self.log)?;
            markers = outcomes.find_lost_markers(self.log, producers, &self.old_aborted_txns, applied, bytes.end)?;
        }

        // Invalid bytes are most likely records or a torn write, which must not cost other transactions their commit.
        let has_vanished = bytes.is_empty() && !self.plan.is_truncation;
        let unapplied = start_offset.max(self.plan.apply_from)..end_offset;
        if has_vanished && !unapplied.is_empty() {
            markers.extend(abort_open_transactions(self.log, &self.old_aborted_txns, unapplied));
        }
        Ok(markers)
    }

    /// Returns the marker that a hole began with, if it can be restored and an offset is free for it.
    fn restore_marker(&mut self, bytes: &Range<u64>, end_offset: Offset) -> Result<Option<Batch<'static>>, LogError> {
        let offset = self.segment.next_offset();
        // Without a checkpoint, only the marker itself may show that the log had reached its offset.
        let ends_log = self.plan.next_base_offset.is_none() && bytes.end == self.scanner.file_size();
        let offset_limit = if ends_log { self.plan.offset_limit } else { end_offset };
        if offset >= offset_limit {
            return Ok(None);
        }

        let marker = self.scanner.restore_marker(bytes, offset)?;
        if marker.is_some() {
            let path = self.file.path().display();
            tracing::warn!("the transaction marker at offset {offset} of {path} is damaged; its CRC restores it");
        }
        Ok(marker)
    }
}

/// Returns whether the file still has the last batch of `summary`, at the same position.
fn starts_as_described(file: &File, file_size: u64, summary: &SegmentSummary) -> bool {
    let mut reader = SegmentReader::new(file, file_size, HEADER_BYTES, Blocking::Allowed);
    let Ok(last) = reader.header(summary.last_batch_position.into()) else { return false };
    last.header.crc == summary.last_batch_crc
        && last.header.next_offset() == summary.next_offset
        && last.end() == u64::from(summary.size)
}
