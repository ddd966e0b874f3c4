//! Everything that a log keeps in memory.
//!
//! Only this file changes the local log start offset, the high watermark and the log end offset, and it asserts their
//! order. The log start offset follows from the first of them and from the remote segments.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use super::compact::CompactionState;
use super::cut::CutMark;
use super::epochs::LeaderEpochCache;
use super::flush::FlushState;
use super::manager::LogActivity;
use super::producer::{OngoingTxns, ProducerLimits, ProducerStates};
use super::segment::{LogSegments, Segment};
use super::tiering::RemoteSegments;
use super::{AbortedTxn, IsolationLevel, LogError, Watchers};
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{BatchHeader, TxnMarker, TxnResult};
use crate::settings::TopicSettings;

/// The offsets of a log that consumers are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogOffsetSnapshot {
    pub log_start_offset: Offset,
    pub high_watermark: Offset,
    /// Every transaction that began before this offset has ended.
    pub last_stable_offset: Offset,
}

impl LogOffsetSnapshot {
    /// Returns the offset up to which a consumer with this isolation level may read.
    pub fn end(&self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::Uncommitted => self.high_watermark,
            IsolationLevel::Committed => self.last_stable_offset,
        }
    }
}

/// A boundary between two batches, both as an offset and as a position in a segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogOffsetMetadata {
    pub offset: Offset,
    pub segment_base_offset: Offset,
    pub position: u32,
}

impl LogOffsetMetadata {
    /// Returns how many bytes of `segment` lie before this boundary.
    pub fn bytes_before_in(&self, segment: &Segment) -> u32 {
        match segment.base_offset().cmp(&self.segment_base_offset) {
            Ordering::Less => segment.size(),
            Ordering::Equal => self.position,
            Ordering::Greater => 0,
        }
    }

    /// Returns whether this boundary lies after `other`. The start of a segment lies after the end of the previous
    /// segment, although both have the same offset.
    pub fn is_after(&self, other: &Self) -> bool {
        self.offset > other.offset
            || (self.offset == other.offset && self.segment_base_offset > other.segment_base_offset)
    }
}

/// Which operations a log accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogPhase {
    Open,
    /// Appends wait, because the holder of the file lock needs the log's end to stay where it is. Reads continue.
    Paused,
    /// Every operation fails.
    Deleted,
}

/// The part of a `Log` that its `state` lock protects.
pub struct LogState {
    local_log_start_offset: Offset,
    high_watermark: LogOffsetMetadata,
    log_end_offset: Offset,
    /// The offset given to the last DeleteRecords.
    pub deleted_before: Offset,
    pub settings: Arc<TopicSettings>,
    pub phase: LogPhase,
    pub segments: LogSegments,
    pub remote_segments: RemoteSegments,
    /// Counts the compaction swaps and the repairs. Both move batches, so a position in a segment is valid only for the
    /// generation in which it was found.
    generation: u32,
    /// The offsets that the last search for a record found to have none.
    pub offsets_without_records: Range<Offset>,
    pub epochs: LeaderEpochCache,
    pub producers: ProducerStates,
    pub ongoing_txns: OngoingTxns,
    pub watchers: Watchers,
    pub flush: FlushState,
    pub activity: LogActivity,
    pub compaction: CompactionState,
    pub cut_mark: CutMark,
}

impl LogState {
    /// Creates the state of an empty log that starts and ends at `start_offset`.
    pub fn new(
        settings: Arc<TopicSettings>,
        leader_epoch: LeaderEpoch,
        start_offset: Offset,
        producer_limits: Arc<ProducerLimits>,
    ) -> Self {
        Self {
            local_log_start_offset: start_offset,
            high_watermark: LogOffsetMetadata { offset: start_offset, segment_base_offset: start_offset, position: 0 },
            log_end_offset: start_offset,
            deleted_before: start_offset,
            settings,
            phase: LogPhase::Open,
            segments: LogSegments::default(),
            remote_segments: RemoteSegments::default(),
            generation: 0,
            offsets_without_records: Range::default(),
            epochs: LeaderEpochCache::new(leader_epoch),
            producers: ProducerStates::new(producer_limits),
            ongoing_txns: OngoingTxns::default(),
            watchers: Watchers::default(),
            flush: FlushState::default(),
            activity: LogActivity::default(),
            compaction: CompactionState::default(),
            cut_mark: CutMark::default(),
        }
    }

    /// Returns the first offset that consumers can read, from the disk or from the object store.
    pub fn log_start_offset(&self) -> Offset {
        let local_start = self.local_log_start_offset;
        let reaches_local_part = self.remote_end_offset().is_some_and(|end| end >= local_start);
        match self.remote_segments.first() {
            Some(first) if reaches_local_part => first.base_offset.max(self.deleted_before).min(local_start),
            _ => local_start,
        }
    }

    pub fn local_log_start_offset(&self) -> Offset {
        self.local_log_start_offset
    }

    /// Returns the offset after the last remote segment, or `None` if there is none.
    pub fn remote_end_offset(&self) -> Option<Offset> {
        self.remote_segments.end_offset()
    }

    /// Returns whether closed segments are copied to the object store.
    pub fn copies_segments(&self) -> bool {
        self.settings.remote.is_enabled && !self.settings.remote.is_copy_disabled
    }

    /// Returns whether the log has remote segments or is to get some. A local segment may then be deleted only if it is
    /// copied, or lies before the log start offset.
    pub fn is_tiered(&self) -> bool {
        self.copies_segments() || !self.remote_segments.is_empty()
    }

    pub fn high_watermark(&self) -> LogOffsetMetadata {
        self.high_watermark
    }

    pub fn log_end_offset(&self) -> Offset {
        self.log_end_offset
    }

    /// Returns the log end offset with the position at which the next batch would be written.
    pub fn log_end(&self) -> LogOffsetMetadata {
        let offset = self.log_end_offset;
        match self.segments.last() {
            Some(active) => {
                LogOffsetMetadata { offset, segment_base_offset: active.base_offset(), position: active.size() }
            }
            None => LogOffsetMetadata { offset, segment_base_offset: offset, position: 0 },
        }
    }

    /// Returns the offset before which every transaction has ended with a marker that is below the high watermark.
    pub fn last_stable_offset(&self) -> Offset {
        match self.ongoing_txns.first_unstable_offset() {
            Some(first_unstable) => first_unstable.max(self.local_log_start_offset).min(self.high_watermark.offset),
            None => self.high_watermark.offset,
        }
    }

    /// Returns what the last stable offset will be once the high watermark has reached the log's end.
    pub fn last_stable_offset_at_end(&self) -> Offset {
        self.ongoing_txns.first_open_offset().unwrap_or(self.log_end_offset)
    }

    pub fn offset_snapshot(&self) -> LogOffsetSnapshot {
        LogOffsetSnapshot {
            log_start_offset: self.log_start_offset(),
            high_watermark: self.high_watermark.offset,
            last_stable_offset: self.last_stable_offset(),
        }
    }

    /// Returns the error for a read from an offset that the disk does not hold.
    pub fn not_on_disk(&self, offset: Offset) -> LogError {
        let start = self.log_start_offset();
        if (start..self.local_log_start_offset).contains(&offset)
            && let Some(segment) = self.remote_segments.ending_after(offset).next()
        {
            return LogError::Remote(Box::new(*segment));
        }
        LogError::OutOfRange { offset, start, end: self.log_end_offset }
    }

    /// Returns the segment in which a read from `offset` finds a batch below the high watermark.
    pub fn readable_segment(&self, offset: Offset) -> Option<&Segment> {
        if offset >= self.high_watermark.offset {
            return None;
        }
        self.segment_with_batch_from(offset)
    }

    /// Returns the first segment that has a batch at or after `offset`.
    pub fn segment_with_batch_from(&self, offset: Offset) -> Option<&Segment> {
        self.segments.ending_after(offset).find(|segment| !segment.is_empty())
    }

    /// Returns whether compaction may have left offsets that no batch covers.
    pub fn may_have_gaps(&self) -> bool {
        self.settings.compact || self.compaction.progress.first_dirty_offset > Offset(0)
    }

    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Starts a new generation. The caller has moved batches to other positions.
    pub fn invalidate_positions(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }

    /// Moves the log's end past a batch, and updates the epochs, producers and transactions. Appends and recovery both
    /// call this. Returns the aborted transaction if the batch is a marker that aborts one.
    pub fn apply_batch(&mut self, batch: &BatchHeader, marker: Option<TxnMarker>, now_ms: i64) -> Option<AbortedTxn> {
        let is_transactional = batch.has_flag(BatchHeader::TRANSACTIONAL);
        let txn_first_offset = if is_transactional { self.producers.txn_first_offset(batch.producer_id) } else { None };

        self.epochs.update(batch);
        self.producers.update(batch, marker, now_ms);
        self.log_end_offset = batch.next_offset();

        if !batch.has_flag(BatchHeader::CONTROL) {
            if is_transactional && txn_first_offset.is_none() {
                self.ongoing_txns.begin(batch.base_offset);
            }
            return None;
        }

        // A marker ends nothing if its producer has no open transaction in this log.
        let first_offset = txn_first_offset?;
        self.ongoing_txns.complete(first_offset, batch.base_offset);
        if marker?.result != TxnResult::Abort {
            return None;
        }
        Some(AbortedTxn {
            producer_id: batch.producer_id,
            first_offset,
            marker_offset: batch.base_offset,
            last_stable_offset: self.last_stable_offset_at_end(),
        })
    }

    /// Hides the records before `offset`, which is at most the high watermark.
    pub fn delete_before(&mut self, offset: Offset) {
        let old_log_start_offset = self.log_start_offset();
        self.deleted_before = offset;
        self.local_log_start_offset = self.local_log_start_offset.max(offset);
        self.on_start_advanced(old_log_start_offset);
    }

    /// Raises the local log start offset to `offset`, which is at most the high watermark. The log start offset follows,
    /// unless remote segments hold the records in between. A lower offset changes nothing.
    pub fn advance_local_log_start_offset(&mut self, offset: Offset) {
        let old_log_start_offset = self.log_start_offset();
        self.local_log_start_offset = self.local_log_start_offset.max(offset);
        self.on_start_advanced(old_log_start_offset);
    }

    fn on_start_advanced(&mut self, old_log_start_offset: Offset) {
        let log_start_offset = self.log_start_offset();
        if log_start_offset > old_log_start_offset {
            self.epochs.truncate_from_start(log_start_offset);
            self.watchers.wake();
        }
        self.debug_assert_offset_order();
    }

    /// Makes the local part of a log without segments start and end at `offset`, which is not before its end. What the
    /// log knew of its producers and epochs is out of date then.
    pub fn restart_at(&mut self, offset: Offset) {
        debug_assert!(self.segments.is_empty(), "a log with segments is restarted");
        self.producers.clear();
        self.ongoing_txns = OngoingTxns::default();
        self.epochs.restore(Vec::new());
        self.invalidate_positions();
        self.finish_recovery(offset);
    }

    /// Takes the leader epochs of the records before the local log start offset from the remote segments, since this node
    /// may never have had those records.
    ///
    /// After a forced election, a standby can get remote segments of a later epoch than the records that follow them on
    /// its disk. It then keeps its own epochs, by which the leader finds that those records have to go.
    pub fn adopt_remote_epochs(&mut self) {
        let local_start = self.local_log_start_offset;
        if self.log_start_offset() == local_start {
            return;
        }
        let remote_epochs = self.remote_segments.epochs_before(local_start);
        let has_local_records = local_start < self.log_end_offset;
        let first_local_epoch = self.epochs.epoch_at(local_start);
        let has_diverged = has_local_records && remote_epochs.last().is_some_and(|last| last.epoch > first_local_epoch);
        if !has_diverged {
            self.epochs.replace_before(local_start, remote_epochs);
        }
    }

    /// Raises the high watermark to `boundary`, and wakes the waiting readers. A lower boundary changes nothing.
    pub fn advance_high_watermark(&mut self, boundary: LogOffsetMetadata) {
        if boundary.offset > self.high_watermark.offset {
            self.set_high_watermark(boundary);
            self.ongoing_txns.on_high_watermark_updated(boundary.offset);
            self.watchers.wake();
        }
        self.move_high_watermark_to_active_segment();
    }

    /// Keeps the position of a high watermark at the log's end up to date, because a roll moves the end to a new
    /// segment without a new record.
    pub fn move_high_watermark_to_active_segment(&mut self) {
        if self.high_watermark.offset == self.log_end_offset {
            self.set_high_watermark(self.log_end());
        }
    }

    /// Sets the offsets of a log whose segments recovery has loaded.
    pub fn finish_recovery(&mut self, log_end_offset: Offset) {
        let first_base_offset = self.segments.first().map_or(log_end_offset, Segment::base_offset);
        self.local_log_start_offset = self.local_log_start_offset.max(first_base_offset);
        self.log_end_offset = log_end_offset;
        self.adopt_remote_epochs();
        self.reset_high_watermark_to_end();
    }

    /// Treats everything in the log as durable and readable, as it is after a recovery or a repair.
    pub fn reset_high_watermark_to_end(&mut self) {
        let log_end = self.log_end();
        self.set_high_watermark(log_end);
        self.flush.reset_durable_end(log_end);
        self.ongoing_txns.on_high_watermark_updated(log_end.offset);
        self.watchers.wake();
    }

    fn set_high_watermark(&mut self, boundary: LogOffsetMetadata) {
        // A truncation needs no exception here, because it replaces the `Log` with a new one.
        debug_assert!(
            boundary.offset >= self.high_watermark.offset,
            "the high watermark falls from {} to {}",
            self.high_watermark.offset,
            boundary.offset
        );
        self.high_watermark = boundary;
        self.debug_assert_offset_order();
    }

    /// Asserts the order of the three offsets. It holds at all times, except while recovery applies batches.
    pub fn debug_assert_offset_order(&self) {
        debug_assert!(
            self.local_log_start_offset <= self.high_watermark.offset,
            "the local log start offset {} is past the high watermark {}",
            self.local_log_start_offset,
            self.high_watermark.offset
        );
        debug_assert!(
            self.high_watermark.offset <= self.log_end_offset,
            "the high watermark {} is past the log end offset {}",
            self.high_watermark.offset,
            self.log_end_offset
        );
    }
}
