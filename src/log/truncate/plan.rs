//! Works out what is left of one log after a truncation. This changes nothing, unless it meets damage and repairs it.
//!
//! It reads the headers of the removed batches, the ends of one segment's indexes, and as many earlier headers as the
//! producers of the removed batches need.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::blocking::Blocking;
use crate::disk::{File, if_found};
use crate::log::blocking_op::FileLockGuard;
use crate::log::commit::LogCheckpoint;
use crate::log::producer::{ProducerRewind, RewindGoal, RewoundProducer};
use crate::log::recovery::damaged_segment;
use crate::log::segment::{CheckedBatches, SEEK_WINDOW_BYTES, Segment, SegmentReader};
use crate::log::{Log, LogError};
use crate::protocol::Offset;
use crate::record::{BatchHeader, TxnMarker};

/// If no checkpoint lies before the new end, the search for the producers' whole state gives up after this many
/// batches. It goes on only for what retries and open transactions need.
const MAX_BATCHES_FOR_WHOLE_STATE: usize = 1000;

/// What a log looks like after its truncation.
pub struct TruncationPlan {
    pub end_offset: Offset,
    /// This is `None` if the truncation removes all local segments.
    pub kept: Option<KeptEnd>,
}

/// The end of a log that keeps some of its records.
pub struct KeptEnd {
    /// The new active segment. It ends before the new log end offset only if compaction has left a gap there.
    pub segment: Segment,
    /// The producers whose state changes.
    pub producers: Vec<RewoundProducer>,
}

impl TruncationPlan {
    /// Plans the removal of the batches that reach past `end_offset`. Returns `None` if that would change nothing.
    pub fn new(
        log: &Log,
        file_lock: &FileLockGuard<'_>,
        end_offset: Offset,
        checkpoint: Option<&LogCheckpoint>,
    ) -> Result<Option<Self>, LogError> {
        let planner = Planner { log, checkpoint };
        let mut rebuilt_segments = Vec::new();
        loop {
            let result = planner.plan(end_offset);
            match damaged_segment(&result) {
                Some(base_offset) if !rebuilt_segments.contains(&base_offset) => {
                    log.rebuild_segment(file_lock, base_offset)?;
                    rebuilt_segments.push(base_offset);
                }
                _ => return result,
            }
        }
    }
}

/// Reads a log whose file lock the caller holds, and to which nobody appends.
struct Planner<'a> {
    log: &'a Log,
    checkpoint: Option<&'a LogCheckpoint>,
}

impl Planner<'_> {
    fn plan(&self, end_offset: Offset) -> Result<Option<TruncationPlan>, LogError> {
        let state = self.log.state.lock();
        let local_log_start_offset = state.local_log_start_offset();
        let log_end_offset = state.log_end_offset();
        let has_segments = !state.segments.is_empty();
        drop(state);

        if end_offset <= local_log_start_offset {
            let changes_log = has_segments || end_offset < log_end_offset;
            return Ok(changes_log.then_some(TruncationPlan { end_offset, kept: None }));
        }
        if end_offset >= log_end_offset {
            return Ok(None);
        }
        let Some(original) = self.last_kept_segment(end_offset) else { return Ok(None) };

        let mut segment = original.detached_copy();
        let batch_start = self.rewind(&mut segment, &original, end_offset)?;
        if batch_start < end_offset {
            return self.plan(batch_start);
        }

        let mut producers = self.read_removed_batches(&original, segment.size(), end_offset)?;
        self.read_kept_batches(&mut producers, segment.detached_copy(), end_offset)?;
        Ok(Some(TruncationPlan { end_offset, kept: Some(KeptEnd { segment, producers: producers.finish() }) }))
    }

    /// Returns a copy of the segment that becomes the active one.
    fn last_kept_segment(&self, end_offset: Offset) -> Option<Segment> {
        let state = self.log.state.lock();
        let previous = state.segments.starting_before(end_offset).next_back()?;
        // A segment that starts at the new end stays as an empty one, unless a gap would precede it.
        let emptied = state.segments.get(end_offset).filter(|_| previous.next_offset() == end_offset);
        Some(emptied.unwrap_or(previous).detached_copy())
    }

    /// Takes `segment`, which is a copy of `original`, back to the batches that end at or before `end_offset`. Returns
    /// the base offset of the batch that holds `end_offset`, or `end_offset` itself if no batch does.
    fn rewind(&self, segment: &mut Segment, original: &Segment, end_offset: Offset) -> Result<Offset, LogError> {
        let index_interval_bytes = self.log.state.lock().settings.index_interval_bytes;
        segment.rewind(end_offset, self.log.disk(), &self.log.dir(), &*self.open(original)?)?;

        let mut batch_start = end_offset;
        self.visit_batches(original, segment.size()..original.size(), original.next_offset(), |batch, _| {
            if batch.next_offset() > end_offset {
                batch_start = batch.base_offset.min(end_offset);
                return ControlFlow::Break(());
            }
            segment.index_batch(batch, index_interval_bytes);
            ControlFlow::Continue(())
        })?;
        Ok(batch_start)
    }

    /// Finds the producers of the batches from `position` of the `first` segment on.
    fn read_removed_batches(
        &self,
        first: &Segment,
        position: u32,
        end_offset: Offset,
    ) -> Result<ProducerRewind, LogError> {
        let mut producers = ProducerRewind::new();
        let mut read_segment = |segment: &Segment, start: u32| {
            self.visit_batches(segment, start..segment.size(), segment.next_offset(), |batch, _| {
                producers.add_removed_batch(batch);
                ControlFlow::Continue(())
            })
        };

        read_segment(first, position)?;
        let state = self.log.state.lock();
        let later: Vec<_> = state.segments.starting_from(first.base_offset() + 1).map(Segment::detached_copy).collect();
        drop(state);
        for segment in &later {
            read_segment(segment, 0)?;
        }

        producers.add_remembered(&self.log.state.lock().producers, end_offset);
        Ok(producers)
    }

    /// Reads backwards from the end of `segment`, one interval of the offset index at a time, until the producers are
    /// finished, or until the checkpoint or the log's first batch is reached.
    fn read_kept_batches(
        &self,
        producers: &mut ProducerRewind,
        mut segment: Segment,
        end_offset: Offset,
    ) -> Result<(), LogError> {
        let dir = self.log.dir();
        let checkpoint = self.checkpoint_before(end_offset);
        let recovery_point = checkpoint.map_or(Offset(0), |checkpoint| checkpoint.recovery_point);
        let earliest_txn_start = self.earliest_txn_start(segment.base_offset());

        let mut unread_end_offset = segment.next_offset();
        let mut unread_bytes = segment.size();
        let mut batch_count = 0;
        while !producers.is_finished() && unread_end_offset > recovery_point {
            if unread_bytes == 0 {
                let Some(previous) = self.segment_before(segment.base_offset()) else { break };
                segment = previous;
                unread_end_offset = segment.next_offset();
                unread_bytes = segment.size();
                continue;
            }

            let start = segment.take_last_indexed_position(self.log.disk(), &dir)?;
            self.visit_batches(&segment, start..unread_bytes, unread_end_offset, |batch, marker| {
                if batch.base_offset >= recovery_point {
                    producers.add_kept_batch(batch, marker);
                }
                unread_end_offset = unread_end_offset.min(batch.base_offset);
                batch_count += 1;
                ControlFlow::Continue(())
            })?;
            unread_bytes = start;
            producers.end_piece();

            if checkpoint.is_none() && batch_count >= MAX_BATCHES_FOR_WHOLE_STATE {
                let may_lack_txn_start = unread_end_offset > earliest_txn_start;
                producers.set_goal(if may_lack_txn_start {
                    RewindGoal::LastBatchAndTxn
                } else {
                    RewindGoal::LastBatch
                });
            }
        }

        if let Some(checkpoint) = checkpoint {
            producers.add_checkpoint(&checkpoint.producers);
        }
        Ok(())
    }

    /// Returns the checkpoint if the log still has all batches between its recovery point and `end_offset`.
    fn checkpoint_before(&self, end_offset: Offset) -> Option<&LogCheckpoint> {
        let first_base_offset = self.log.state.lock().segments.first()?.base_offset();
        self.checkpoint.filter(|checkpoint| (first_base_offset..=end_offset).contains(&checkpoint.recovery_point))
    }

    /// Returns an offset before which no transaction began that was still open in the segment at `base_offset`.
    fn earliest_txn_start(&self, base_offset: Offset) -> Offset {
        let state = self.log.state.lock();
        state.segments.starting_before(base_offset).map(Segment::last_stable_offset_at_end).max().unwrap_or_default()
    }

    fn segment_before(&self, base_offset: Offset) -> Option<Segment> {
        self.log.state.lock().segments.starting_before(base_offset).next_back().map(Segment::detached_copy)
    }

    /// Visits the headers of the batches in `bytes`, which are followed by the offset `next_offset`.
    fn visit_batches(
        &self,
        segment: &Segment,
        bytes: Range<u32>,
        next_offset: Offset,
        mut visit: impl FnMut(&BatchHeader, Option<TxnMarker>) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        let file = self.open(segment)?;
        let bytes = u64::from(bytes.start)..u64::from(bytes.end);
        let mut reader = SegmentReader::new(&file, bytes.end, SEEK_WINDOW_BYTES, Blocking::Allowed);
        if bytes.start > bytes.end {
            // The positions come from the offset index.
            return Err(reader.damaged(bytes.end));
        }

        let offsets = segment.base_offset()..next_offset;
        let mut batches = CheckedBatches::new(&mut reader, bytes, offsets, segment.gaps()).with_unknown_start();
        while let Some((header, marker)) = batches.next_header()? {
            if visit(&header, marker).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn open(&self, segment: &Segment) -> Result<Arc<File>, LogError> {
        let path = || self.log.segment_path(segment.base_offset());
        let opened = self.log.manager.open_files.get_or_load(&segment.file, || self.log.disk().open(&path()));
        if_found(opened)?.ok_or_else(|| LogError::Damaged { file: path(), position: 0 })
    }
}
