//! Finds where aborted transactions began, from the segments alone.
//!
//! This is needed to rebuild the transaction index of a segment whose batches the log's state has already applied: the
//! producers' state has moved on, and no longer knows where those transactions began.

use std::collections::HashMap;

use super::damaged_marker::{MARKER_BYTES, restore_marker};
use crate::disk::if_found;
use crate::log::segment::SegmentReader;
use crate::log::{AbortedTxn, Log, LogError};
use crate::protocol::{Offset, ProducerId, ProducerIdAndEpoch};
use crate::record::{BatchHeader, TxnMarker, TxnResult};

/// What the batches that were read so far say about each producer's current transaction.
#[derive(Default)]
pub struct TxnHistory {
    producers: HashMap<ProducerId, ProducerHistory>,
    /// The earlier segments that have not been read, oldest first.
    unread_segments: Vec<UnreadSegment>,
    /// No transaction that began before this offset was still open where the pass began.
    last_stable_offset: Offset,
}

#[derive(Default)]
struct ProducerHistory {
    /// The offset of the producer's first transactional batch since its last marker.
    first_offset: Option<Offset>,
    /// The producer epoch of the batch at `first_offset`.
    epoch: i16,
    /// Whether a marker of the producer was seen. If not, its transaction may have begun in an unread segment.
    has_marker: bool,
}

struct UnreadSegment {
    base_offset: Offset,
    next_offset: Offset,
    size: u32,
}

impl TxnHistory {
    /// Returns the history for a pass over the segment at `base_offset`. This reads nothing yet.
    pub fn before(log: &Log, base_offset: Offset) -> Self {
        let state = log.state.lock();
        let unread_segments = state
            .segments
            .starting_before(base_offset)
            .map(|segment| UnreadSegment {
                base_offset: segment.base_offset(),
                next_offset: segment.next_offset(),
                size: segment.size(),
            })
            .collect();
        let previous = state.segments.starting_before(base_offset).next_back();
        let last_stable_offset = previous.map_or(base_offset, |segment| segment.last_stable_offset_at_end());
        Self { producers: HashMap::new(), unread_segments, last_stable_offset }
    }

    /// Returns the producers that have a transaction open after the batches so far, the oldest transaction first.
    pub fn open_transactions(&mut self, log: &Log) -> Result<Vec<ProducerIdAndEpoch>, LogError> {
        let last_stable_offset = self.last_stable_offset;
        while let Some(segment) = self.unread_segments.pop_if(|segment| segment.next_offset > last_stable_offset) {
            self.prepend(Self::read_segment(log, &segment)?);
        }
        let mut open: Vec<_> = self.producers.iter().filter(|(_, history)| history.first_offset.is_some()).collect();
        open.sort_unstable_by_key(|(_, history)| history.first_offset);
        Ok(open.into_iter().map(|(id, history)| ProducerIdAndEpoch { id: *id, epoch: history.epoch }).collect())
    }

    /// Adds the segment's next batch. Returns the aborted transaction if the batch is a marker that aborts one.
    pub fn add_batch(
        &mut self,
        log: &Log,
        batch: &BatchHeader,
        marker: Option<TxnMarker>,
    ) -> Result<Option<AbortedTxn>, LogError> {
        let is_abort = marker.is_some_and(|marker| marker.result == TxnResult::Abort);
        let first_offset = if is_abort { self.find_first_offset(log, batch.producer_id)? } else { None };
        self.update(batch);

        Ok(first_offset.map(|first_offset| AbortedTxn {
            producer_id: batch.producer_id,
            first_offset,
            marker_offset: batch.base_offset,
            // It is not known which other transactions were open, so this entry must not end a search early.
            last_stable_offset: Offset(0),
        }))
    }

    fn update(&mut self, batch: &BatchHeader) {
        if !batch.has_flag(BatchHeader::TRANSACTIONAL) {
            return;
        }
        let history = self.producers.entry(batch.producer_id).or_default();
        if batch.has_flag(BatchHeader::CONTROL) {
            *history = ProducerHistory { has_marker: true, ..ProducerHistory::default() };
        } else if history.first_offset.is_none() {
            history.first_offset = Some(batch.base_offset);
            history.epoch = batch.producer_epoch;
        }
    }

    /// Returns where the producer's current transaction began. Reads earlier segments back to the producer's last
    /// marker.
    fn find_first_offset(&mut self, log: &Log, producer_id: ProducerId) -> Result<Option<Offset>, LogError> {
        while !self.producers.get(&producer_id).is_some_and(|history| history.has_marker) {
            let Some(segment) = self.unread_segments.pop() else { break };
            self.prepend(Self::read_segment(log, &segment)?);
        }
        Ok(self.producers.get(&producer_id).and_then(|history| history.first_offset))
    }

    /// Returns the history of one segment, from its headers.
    fn read_segment(log: &Log, segment: &UnreadSegment) -> Result<Self, LogError> {
        let mut history = Self::default();
        let Some(file) = if_found(log.disk().open(&log.segment_path(segment.base_offset)))? else { return Ok(history) };
        let mut reader = SegmentReader::for_scan(&file, segment.size.into());
        let mut position = 0;
        while position < reader.end() {
            // The damage is repaired when that segment is read. The batches before the damage still count.
            let Some(header) = read_header(&mut reader, position)? else { break };
            history.update(&header);
            position += u64::from(header.size);
        }
        Ok(history)
    }

    /// Merges in the history of the segment that precedes everything read so far.
    fn prepend(&mut self, earlier: Self) {
        for (producer_id, earlier) in earlier.producers {
            let history = self.producers.entry(producer_id).or_default();
            // Nothing before a producer's marker belongs to its current transaction.
            if !history.has_marker {
                if earlier.first_offset.is_some() {
                    history.first_offset = earlier.first_offset;
                    history.epoch = earlier.epoch;
                }
                history.has_marker = earlier.has_marker;
            }
        }
    }
}

/// Returns the header at `position`, or `None` if it is unreadable. The header of a damaged marker is corrected, since
/// a marker that is overlooked would join two transactions into one. A marker's base offset is then not meaningful.
pub fn read_header(reader: &mut SegmentReader<'_>, position: u64) -> Result<Option<BatchHeader>, LogError> {
    let stored = match reader.header(position) {
        Ok(batch) => Some(batch),
        Err(LogError::Damaged { .. }) => None,
        Err(error) => return Err(error),
    };
    if let Some(batch) = &stored {
        let may_be_marker = batch.header.has_flag(BatchHeader::CONTROL) || batch.header.size as usize == MARKER_BYTES;
        if !may_be_marker || reader.has_valid_crc(batch)? {
            return Ok(Some(batch.header));
        }
    }

    let end = reader.end();
    let restored = restore_marker(reader, position, end, Offset::NONE)?;
    Ok(restored.map(|marker| marker.header).or(stored.map(|batch| batch.header)))
}
