//! Works out which commit markers lay in a hole, when too little is left of them to restore them.
//!
//! The log's state has applied those markers, so it knows which transactions are still open, and the transaction
//! indexes list those that were aborted. Any other transaction was committed. If that transaction's records were left
//! without a marker, the producer's next abort marker would take them along.

use std::collections::HashMap;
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

/// A commit marker that has to be written again.
pub struct LostCommit {
    pub producer: ProducerIdAndEpoch,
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

    /// Returns the commit markers for a hole that covers `offsets` and ends at `end_position`.
    ///
    /// `producers` had a transaction open where the hole begins, and `old_index` is what the segment's transaction
    /// index held. Nothing is returned unless every index matches its checksum, since no abort may be overlooked.
    pub fn find_lost_commits(
        &self,
        log: &Log,
        mut producers: Vec<ProducerIdAndEpoch>,
        old_index: &[AbortedTxn],
        mut offsets: Range<Offset>,
        end_position: u64,
    ) -> Result<Vec<LostCommit>, LogError> {
        if producers.is_empty() {
            return Ok(Vec::new());
        }
        let Some(mut aborted) = self.read_aborted_txns(log, old_index) else { return Ok(Vec::new()) };
        aborted.retain(|txn| txn.marker_offset >= offsets.start && txn.first_offset < offsets.end);

        producers.retain(|producer| !self.is_open_or_aborted(producer.id, offsets.start, &aborted));
        self.remove_if_committed_later(log, &mut producers, end_position)?;

        let mut commits = Vec::new();
        for producer in producers {
            while aborted.iter().any(|txn| txn.marker_offset == offsets.start) {
                offsets.start = offsets.start + 1;
            }
            // The producer's next transaction may have begun within the hole, and must not be cut in two.
            if !offsets.is_empty() && !self.is_open_or_aborted(producer.id, offsets.start, &aborted) {
                commits.push(LostCommit { producer, offset: offsets.start });
                offsets.start = offsets.start + 1;
            }
        }
        Ok(commits)
    }

    /// Returns whether the producer has begun, by `offset`, a transaction that is still open or is one of `aborted`.
    fn is_open_or_aborted(&self, id: ProducerId, offset: Offset, aborted: &[AbortedTxn]) -> bool {
        let is_open = self.open.get(&id).is_some_and(|first_offset| *first_offset <= offset);
        is_open || aborted.iter().any(|txn| txn.producer_id == id && txn.first_offset <= offset)
    }

    /// Returns the entries of all transaction indexes, or `None` if one of the indexes is damaged.
    fn read_aborted_txns(&self, log: &Log, old_index: &[AbortedTxn]) -> Option<Vec<AbortedTxn>> {
        let (rebuilt, later) = self.segments.split_first()?;
        let mut aborted = checked_entries(old_index, &rebuilt.txn_index)?.to_vec();
        for segment in later {
            let entries = AbortedTxn::salvage_from_index(log.disk(), &log.dir(), segment.summary.base_offset);
            aborted.extend(checked_entries(&entries, &segment.txn_index)?);
        }
        Some(aborted)
    }

    /// Removes the producers whose next marker after `position` is a commit. Their transactions may have lasted until
    /// that marker, and need no other.
    fn remove_if_committed_later(
        &self,
        log: &Log,
        producers: &mut Vec<ProducerIdAndEpoch>,
        mut position: u64,
    ) -> Result<(), LogError> {
        let mut undecided: Vec<_> = producers.iter().map(|producer| producer.id).collect();
        for SegmentCheckpoint { summary, .. } in &self.segments {
            let Some(file) = if_found(log.disk().open(&log.segment_path(summary.base_offset)))? else { continue };
            let mut reader = SegmentReader::for_scan(&file, summary.size.into());
            while !undecided.is_empty()
                && let Some(header) = read_header(&mut reader, position)?
            {
                if header.has_flag(BatchHeader::CONTROL) && undecided.contains(&header.producer_id) {
                    undecided.retain(|id| *id != header.producer_id);
                    let marker = reader.batch(position).ok().and_then(|batch| batch.marker());
                    if marker.is_some_and(|marker| marker.result == TxnResult::Commit) {
                        producers.retain(|producer| producer.id != header.producer_id);
                    }
                }
                position += u64::from(header.size);
            }
            position = 0;
        }
        Ok(())
    }
}

/// Returns the entries that `summary` describes, or `None` if they do not match its checksum.
fn checked_entries<'a>(entries: &'a [AbortedTxn], summary: &IndexSummary) -> Option<&'a [AbortedTxn]> {
    let entries = entries.get(..summary.bytes as usize / AbortedTxn::BYTES)?;
    let crc = entries.iter().fold(0, |crc, entry| crc32c::crc32c_append(crc, &entry.to_bytes()));
    (crc == summary.crc).then_some(entries)
}
