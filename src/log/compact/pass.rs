//! Compacts one log, in as many passes as its keys need. Each pass covers as many keys as fit into the `OffsetMap`.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::cleaned_segment::{CleanedSegment, remove_cleaned_dir};
use super::offset_map::OffsetMap;
use super::record_filter::{BatchRetention, RecordFilter, RetainedTxns};
use super::source_segment::SourceSegment;
use super::{CompactionError, Throttler};
use crate::blocking::Blocking;
use crate::log::Log;
use crate::log::read::{SegmentSlice, collect_aborted_txns};
use crate::log::segment::{CheckedBatches, SegmentReader};
use crate::log::state::LogState;
use crate::protocol::Offset;
use crate::record::{Batch, BatchError};
use crate::settings::{CleanerSettings, TopicSettings};

/// A segment below this fraction of `segment.bytes` is merged with its neighbours, even if it has nothing to drop.
const SMALL_SEGMENT_DIVISOR: u32 = 8;

/// Compacts the sealed segments that end at or before `end_offset`.
pub fn compact_log(
    log: &Arc<Log>,
    end_offset: Offset,
    cleaner_settings: &CleanerSettings,
    throttler: &mut Throttler,
    clock: impl Fn() -> i64,
) -> Result<(), CompactionError> {
    loop {
        throttler.throttle()?;
        let Some(mut pass) = CompactionPass::prepare(log, end_offset, cleaner_settings, throttler, clock())? else {
            return Ok(());
        };

        let outcome = pass.run();
        remove_cleaned_dir(log)?;
        outcome?;

        pass.record_progress();
        if pass.filter.has_mapped_all_keys() {
            return Ok(());
        }
    }
}

/// One pass over a log's segments.
struct CompactionPass<'a> {
    log: &'a Arc<Log>,
    settings: Arc<TopicSettings>,
    max_segment_bytes: u32,
    /// The segments that may be rewritten, from the log's oldest on.
    sources: Vec<SourceSegment>,
    /// The keys before this offset are unique already, and need no place in the map.
    first_dirty_offset: Offset,
    filter: RecordFilter,
    throttler: &'a mut Throttler,
}

impl<'a> CompactionPass<'a> {
    /// Collects what the pass needs from the log's state. Returns `None` if the topic is no longer compacted.
    fn prepare(
        log: &'a Arc<Log>,
        end_offset: Offset,
        cleaner_settings: &CleanerSettings,
        throttler: &'a mut Throttler,
        now_ms: i64,
    ) -> Result<Option<Self>, CompactionError> {
        let state = log.state.lock();
        if !state.settings.compact {
            return Ok(None);
        }
        let settings = state.settings.clone();
        let sources = compactable_segments(&state, end_offset);
        let first_dirty_offset = state.compaction.progress.first_dirty_offset.max(state.local_log_start_offset());
        let last_producer_batches = state.producers.last_batch_offsets().collect();
        drop(state);

        let sources_end = sources.last().map_or(Offset(0), |last| last.next_offset);
        let max_dirty_records = usize::try_from(sources_end - first_dirty_offset).unwrap_or_default();
        let offset_map = OffsetMap::new(max_dirty_records, cleaner_settings);
        let aborted_txns = match sources.first() {
            Some(first) => collect_aborted_txns(log, first.base_offset..sources_end, Blocking::Allowed)?,
            None => Vec::new(),
        };
        let filter = RecordFilter::new(
            log.kind,
            settings.clone(),
            now_ms,
            offset_map,
            sources_end,
            last_producer_batches,
            aborted_txns,
        );

        let max_segment_bytes = log.manager.max_segment_bytes(&settings);
        Ok(Some(Self { log, settings, max_segment_bytes, sources, first_dirty_offset, filter, throttler }))
    }

    fn run(&mut self) -> Result<(), CompactionError> {
        self.build_offset_map()?;
        self.rewrite_segments()
    }

    /// Reads the dirty segments into the map, until it is full.
    fn build_offset_map(&mut self) -> Result<(), CompactionError> {
        for source in &self.sources {
            if source.next_offset <= self.first_dirty_offset {
                continue;
            }
            let flow = visit_batches(self.log, source, self.throttler, |batch, _| {
                self.filter.map_keys(&batch, self.first_dirty_offset)?;
                let has_reached_end = batch.header.next_offset() >= self.filter.map_end();
                Ok(if has_reached_end { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Replaces the segments that have something to drop, and merges small ones. Other segments stay as they are.
    fn rewrite_segments(&mut self) -> Result<(), CompactionError> {
        let map_end = self.filter.map_end();
        let sources: Vec<_> = self.sources.iter().copied().take_while(|source| source.base_offset < map_end).collect();

        let mut remaining = &sources[..];
        while let Some(first) = remaining.split_off_first() {
            let starts_merge = remaining.first().is_some_and(|next| self.are_small_neighbours(first, next));
            if !starts_merge && let Some(retained_txns) = self.dry_run(first)? {
                // The segment stays, so the filter continues as if it had copied the segment.
                self.filter.txns_with_retained_batches = retained_txns;
                continue;
            }

            let mut cleaned = CleanedSegment::create(self.log, first.base_offset, self.settings.index_interval_bytes)?;
            self.copy_retained_batches(first, &mut cleaned)?;
            while let [next, rest @ ..] = remaining
                && self.should_merge(&cleaned, next)?
            {
                self.copy_retained_batches(next, &mut cleaned)?;
                remaining = rest;
            }
            cleaned.install()?;
        }
        Ok(())
    }

    fn is_small(&self, source: &SourceSegment) -> bool {
        source.size < self.max_segment_bytes / SMALL_SEGMENT_DIVISOR
    }

    fn are_small_neighbours(&self, first: &SourceSegment, next: &SourceSegment) -> bool {
        self.is_small(first)
            && self.is_small(next)
            && first.can_merge_with(next, self.max_segment_bytes, &self.settings)
    }

    /// Returns whether `next` should go into the same cleaned segment.
    fn should_merge(&mut self, cleaned: &CleanedSegment<'_>, next: &SourceSegment) -> Result<bool, CompactionError> {
        let written = cleaned.describe();
        if !written.can_merge_with(next, self.max_segment_bytes, &self.settings) {
            return Ok(false);
        }
        if written.size == 0 || self.is_small(next) {
            return Ok(true);
        }
        // A large segment is copied only if it has to be rewritten anyway.
        Ok(self.dry_run(next)?.is_none())
    }

    /// Checks whether a segment would stay unchanged, without advancing the filter past the segment. If it would,
    /// returns what `txns_with_retained_batches` would be after the segment.
    fn dry_run(&mut self, source: &SourceSegment) -> Result<Option<RetainedTxns>, CompactionError> {
        let before = self.filter.txns_with_retained_batches.clone();
        let flow = visit_batches(self.log, source, self.throttler, |batch, _| {
            let is_unchanged = matches!(self.filter.check_batch(&batch)?, BatchRetention::Keep);
            Ok(if is_unchanged { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let after = std::mem::replace(&mut self.filter.txns_with_retained_batches, before);
        Ok(flow.is_continue().then_some(after))
    }

    fn copy_retained_batches(
        &mut self,
        source: &SourceSegment,
        cleaned: &mut CleanedSegment<'_>,
    ) -> Result<(), CompactionError> {
        cleaned.add_source(*source);
        let flow = visit_batches(self.log, source, self.throttler, |batch, throttler| {
            if let Some(retained) = self.filter.filter(batch)? {
                cleaned.append(&retained, self.filter.txn_aborted_by(&retained.header))?;
                throttler.maybe_throttle(retained.header.size)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        debug_assert!(flow.is_continue(), "a segment was copied only in part");
        Ok(())
    }

    fn record_progress(&self) {
        let reached = self.filter.map_end();
        let mut state = self.log.state.lock();
        let progress = &mut state.compaction.progress;
        progress.first_dirty_offset = progress.first_dirty_offset.max(reached);
        progress.earliest_delete_horizon_ms = self.filter.earliest_delete_horizon_ms();
        // Activity leads to a checkpoint, which spares the next start from reading the new segments.
        self.log.mark_active(&mut state);
        drop(state);
        tracing::debug!(partition = self.log.name(), "compacted up to offset {reached}");
    }
}

/// Returns the segments that end at or before both `end_offset` and the recovery point. The segment of the high
/// watermark is never among them, because the high watermark holds a position in that segment.
fn compactable_segments(state: &LogState, end_offset: Offset) -> Vec<SourceSegment> {
    let end_offset = end_offset.min(state.compaction.recovery_point);
    state
        .segments
        .starting_before(state.high_watermark().segment_base_offset)
        .take_while(|segment| segment.next_offset() <= end_offset)
        .map(SourceSegment::new)
        .collect()
}

/// Why the visit of one batch failed.
enum BatchVisitError {
    /// The batch matches its CRC, but its records cannot be decoded.
    MalformedRecords,
    Compaction(CompactionError),
}

impl From<BatchError> for BatchVisitError {
    fn from(error: BatchError) -> Self {
        match error {
            // The batch is sound, so it must not be repaired.
            BatchError::DecompressedTooLarge(limit) => Self::Compaction(io::Error::other(limit).into()),
            _ => Self::MalformedRecords,
        }
    }
}

impl From<CompactionError> for BatchVisitError {
    fn from(error: CompactionError) -> Self {
        Self::Compaction(error)
    }
}

/// Visits a segment's batches at the throttled rate, until `visit` breaks. Each batch is checked first, because a
/// damaged offset must neither be copied nor make other records obsolete.
fn visit_batches(
    log: &Log,
    source: &SourceSegment,
    throttler: &mut Throttler,
    mut visit: impl FnMut(Batch<'_>, &mut Throttler) -> Result<ControlFlow<()>, BatchVisitError>,
) -> Result<ControlFlow<()>, CompactionError> {
    let slice = log.with_state(Blocking::Allowed, |state| {
        let Some(segment) = source.find_in(&state.segments) else { return Ok(None) };
        Ok(Some(SegmentSlice::from_offset(state, segment, source.base_offset)?))
    })?;
    let slice = slice.ok_or(CompactionError::SegmentChanged)?;

    let mut reader = SegmentReader::for_scan(&slice.file, slice.end);
    let mut batches = CheckedBatches::new(&mut reader, 0..slice.end, slice.base_offset..slice.next_offset, slice.gaps);
    loop {
        let position = batches.position();
        let Some(batch) = batches.next_batch()? else { return Ok(ControlFlow::Continue(())) };
        throttler.maybe_throttle(batch.header.size)?;
        match visit(batch, throttler) {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => return Ok(ControlFlow::Break(())),
            Err(BatchVisitError::MalformedRecords) => return Err(reader.damaged(position).into()),
            Err(BatchVisitError::Compaction(error)) => return Err(error),
        }
    }
}
