//! Works out which transaction markers lay in a hole, when too little is left of them to restore them.
//!
//! The log's state has applied those markers, so it knows which transactions are still open, and the transaction
//! indexes list those that were aborted. Any other transaction was committed. If that transaction's records were left
//! without a marker, the producer's next abort marker would take them along.
//!
//! If the index that would list an abort is lost too, or the log's state has not applied the hole, nothing tells the
//! outcome. The transaction is then aborted, because aborted records must never be shown as committed.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::txn_history::read_header;
use crate::disk::if_found;
use crate::log::commit::{IndexSummary, SegmentCheckpoint};
use crate::log::segment::SegmentReader;
use crate::log::state::LogState;
use crate::log::{AbortedTxn, Log, LogError};
use crate::protocol::{Offset, ProducerId, ProducerIdAndEpoch};
use crate::record::{BatchHeader, TxnResult};

/// What a log knew about its transactions when the rebuild of a segment began.
pub struct TxnOutcomes {
    /// The segment that is rebuilt, and all later segments.
    segments: Vec<SegmentCheckpoint>,
    /// The first offset of each producer's open transaction.
    open: HashMap<ProducerId, Offset>,
}

/// A marker that has to be written again. An abort stands for an outcome that is not known.
pub struct LostMarker {
    pub producer: ProducerIdAndEpoch,
    pub result: TxnResult,
    pub offset: Offset,
}

impl TxnOutcomes {
    /// `segments` run from the one to rebuild up to the last batch that `state` has applied.
    pub fn new(state: &LogState, segments: Vec<SegmentCheckpoint>) -> Self {
        let producers = state.producers.describe_all();
        Self {
            segments,
            open: producers.iter().filter_map(|info| Some((info.id, info.current_txn_first_offset?))).collect(),
        }
    }

    /// Returns the offset at which the segment to rebuild used to end.
    pub fn segment_end_offset(&self) -> Option<Offset> {
        Some(self.segments.first()?.summary.next_offset)
    }

    /// Returns the markers for a hole that covers `offsets` and ends at `end_position`, except for the aborts that
    /// `old_index` lists.
    ///
    /// `producers` had a transaction open where the hole begins, and `old_index` is what the segment's transaction
    /// index held. No commit is returned unless every index matches its checksum, since no abort may be overlooked.
    pub fn find_lost_markers(
        &self,
        log: &Log,
        mut producers: Vec<ProducerIdAndEpoch>,
        old_index: &[AbortedTxn],
        offsets: Range<Offset>,
        end_position: u64,
    ) -> Result<Vec<LostMarker>, LogError> {
        if producers.is_empty() {
            return Ok(Vec::new());
        }
        let Some((rebuilt, later)) = self.segments.split_first() else { return Ok(Vec::new()) };
        let later_indexes: Vec<_> = later.iter().map(|segment| read_checked_index(log, segment)).collect();
        let (result, mut aborted) = match checked_entries(old_index, &rebuilt.txn_index) {
            None => (TxnResult::Abort, with_marker_in(old_index, &offsets)),
            // No transaction was aborted unnoticed in this segment, so it is safe to leave each to its next marker.
            Some(_) if later_indexes.contains(&None) => return Ok(Vec::new()),
            Some(entries) => (TxnResult::Commit, entries.to_vec()),
        };
        aborted.extend(later_indexes.into_iter().flatten().flatten());
        aborted.retain(|txn| txn.marker_offset >= offsets.start && txn.first_offset < offsets.end);

        producers.retain(|producer| !self.is_open_or_aborted(producer.id, offsets.start, &aborted));
        // A marker has to precede the producer's next transaction, so the most urgent producer comes first.
        producers.sort_by_cached_key(|producer| self.next_first_offset(producer.id, &aborted));
        let committed_later = self.take_if_committed_later(log, &mut producers, end_position)?;
        if result == TxnResult::Abort {
            // The later commit may belong to the producer's next transaction.
            producers.extend(committed_later);
        }

        let mut free_offsets = free_offsets(offsets, &aborted).peekable();
        let mut markers = Vec::new();
        for producer in producers {
            // The producer's next transaction may have begun within the hole, and must not be cut in two.
            match free_offsets.next_if(|offset| !self.is_open_or_aborted(producer.id, *offset, &aborted)) {
                Some(offset) => markers.push(LostMarker { producer, result, offset }),
                None if result == TxnResult::Abort => report_no_offset_for_abort(log, producer.id),
                None => {}
            }
        }
        Ok(markers)
    }

    /// Returns whether the producer has begun, by `offset`, a transaction that is still open or is one of `aborted`.
    fn is_open_or_aborted(&self, id: ProducerId, offset: Offset, aborted: &[AbortedTxn]) -> bool {
        self.next_first_offset(id, aborted) <= offset
    }

    /// Returns where the producer's earliest transaction began that is still open or is one of `aborted`, or
    /// `Offset::MAX` if there is none.
    fn next_first_offset(&self, id: ProducerId, aborted: &[AbortedTxn]) -> Offset {
        let first_offsets = aborted.iter().filter(|txn| txn.producer_id == id).map(|txn| txn.first_offset);
        first_offsets.chain(self.open.get(&id).copied()).min().unwrap_or(Offset::MAX)
    }

    /// Removes and returns the producers whose next marker after `position` is a commit. Their transactions may have
    /// lasted until that marker.
    fn take_if_committed_later(
        &self,
        log: &Log,
        producers: &mut Vec<ProducerIdAndEpoch>,
        mut position: u64,
    ) -> Result<Vec<ProducerIdAndEpoch>, LogError> {
        let mut committed = Vec::new();
        let mut undecided: Vec<_> = producers.iter().map(|producer| producer.id).collect();
        for SegmentCheckpoint { summary, .. } in &self.segments {
            let Some(file) = if_found(log.disk().open(&log.segment_path(summary.base_offset)))? else { continue };
            let mut reader = SegmentReader::for_scan(&file, file.size()?.min(summary.size.into()));
            while !undecided.is_empty()
                && position < reader.end()
                && let Some(header) = read_header(&mut reader, position)?
            {
                if header.has_flag(BatchHeader::CONTROL) && undecided.contains(&header.producer_id) {
                    undecided.retain(|id| *id != header.producer_id);
                    let marker = reader.batch(position).ok().and_then(|batch| batch.marker());
                    if marker.is_some_and(|marker| marker.result == TxnResult::Commit) {
                        committed.extend(producers.extract_if(.., |producer| producer.id == header.producer_id));
                    }
                }
                position += u64::from(header.size);
            }
            position = 0;
        }
        Ok(committed)
    }
}

/// Returns abort markers for the transactions that are open in the log's state, for a hole that the state has not
/// applied. The aborts that `old_index` lists are left out.
pub fn abort_open_transactions(log: &Log, old_index: &[AbortedTxn], offsets: Range<Offset>) -> Vec<LostMarker> {
    let aborted = with_marker_in(old_index, &offsets);
    let mut open = log.state.lock().producers.describe_all();
    open.retain(|info| {
        info.current_txn_first_offset.is_some() && !aborted.iter().any(|txn| txn.producer_id == info.id)
    });
    open.sort_unstable_by_key(|info| info.current_txn_first_offset);

    let mut free_offsets = free_offsets(offsets, &aborted);
    let mut markers = Vec::new();
    for info in open {
        let producer = ProducerIdAndEpoch { id: info.id, epoch: info.epoch };
        match free_offsets.next() {
            Some(offset) => markers.push(LostMarker { producer, result: TxnResult::Abort, offset }),
            None => report_no_offset_for_abort(log, producer.id),
        }
    }
    markers
}

fn report_no_offset_for_abort(log: &Log, id: ProducerId) {
    tracing::error!(
        partition = log.name(),
        "producer {id} may have lost an abort marker, and no offset is free for a new one; its next marker decides"
    );
}

/// Returns those of `offsets` at which none of `aborted` has its marker.
fn free_offsets(offsets: Range<Offset>, aborted: &[AbortedTxn]) -> impl Iterator<Item = Offset> {
    let taken: HashSet<_> = aborted.iter().map(|txn| txn.marker_offset.0).collect();
    (offsets.start.0..offsets.end.0).filter(move |offset| !taken.contains(offset)).map(Offset)
}

fn with_marker_in(entries: &[AbortedTxn], offsets: &Range<Offset>) -> Vec<AbortedTxn> {
    entries.iter().filter(|txn| offsets.contains(&txn.marker_offset)).copied().collect()
}

/// Returns the entries of a segment's transaction index, or `None` if the index is missing or damaged.
fn read_checked_index(log: &Log, segment: &SegmentCheckpoint) -> Option<Vec<AbortedTxn>> {
    let entries = AbortedTxn::salvage_from_index(log.disk(), &log.dir(), segment.summary.base_offset);
    Some(checked_entries(&entries, &segment.txn_index)?.to_vec())
}

/// Returns the entries that `summary` describes, or `None` if they do not match its checksum.
fn checked_entries<'a>(entries: &'a [AbortedTxn], summary: &IndexSummary) -> Option<&'a [AbortedTxn]> {
    let entries = entries.get(..summary.bytes as usize / AbortedTxn::BYTES)?;
    let crc = entries.iter().fold(0, |crc, entry| crc32c::crc32c_append(crc, &entry.to_bytes()));
    (crc == summary.crc).then_some(entries)
}
