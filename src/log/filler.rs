//! Builds *fillers*: the batches that stand in for offsets whose records are gone.
//!
//! An empty batch can cover any range of offsets. It keeps those offsets from being assigned again, and it lets
//! consumers advance past them.

use std::ops::Range;

use super::AbortedTxn;
use super::state::LogState;
use crate::protocol::{Offset, ProducerIdAndEpoch};
use crate::record::{Batch, BatchHeader, NO_TIMESTAMP, TxnMarker, TxnResult};

/// Returns batches that cover `offsets`.
///
/// The batches are empty, except that each of `aborted_txns` whose marker lay in the range gets a new abort marker.
/// Without the marker, the transaction's records would count as committed.
pub fn filler_batches(state: &LogState, offsets: Range<Offset>, aborted_txns: &[AbortedTxn]) -> Vec<Batch<'static>> {
    let mut fillers = Vec::new();
    let mut next_offset = offsets.start;
    for aborted in aborted_txns {
        if !(next_offset..offsets.end).contains(&aborted.marker_offset) {
            continue;
        }
        if let Some(filler) = empty_batch(state, next_offset..aborted.marker_offset) {
            fillers.push(filler);
        }
        fillers.push(abort_marker(state, aborted));
        next_offset = aborted.marker_offset + 1;
    }
    if let Some(filler) = empty_batch(state, next_offset..offsets.end) {
        fillers.push(filler);
    }
    fillers
}

/// Returns a batch without records that covers `offsets`, or `None` if the range is empty or too long for one batch.
fn empty_batch(state: &LogState, offsets: Range<Offset>) -> Option<Batch<'static>> {
    if offsets.is_empty() {
        return None;
    }
    let last_offset_delta = i32::try_from(offsets.end - offsets.start - 1).ok()?;
    let header = BatchHeader { last_offset_delta, ..BatchHeader::EMPTY };
    Some(assign_offset(state, offsets.start, Batch { header, payload: Vec::new().into() }))
}

fn abort_marker(state: &LogState, aborted: &AbortedTxn) -> Batch<'static> {
    let epoch = state.producers.epoch(aborted.producer_id).unwrap_or(0);
    new_marker(state, ProducerIdAndEpoch { id: aborted.producer_id, epoch }, TxnResult::Abort, aborted.marker_offset)
}

/// Returns a marker in place of one that is lost.
pub fn new_marker(state: &LogState, producer: ProducerIdAndEpoch, result: TxnResult, offset: Offset) -> Batch<'static> {
    let marker = TxnMarker { producer_id: producer.id, producer_epoch: producer.epoch, result, coordinator_epoch: 0 };
    assign_offset(state, offset, marker.to_batch(NO_TIMESTAMP))
}

/// Gives the batch its base offset, and the leader epoch that the log has at that offset.
fn assign_offset(state: &LogState, base_offset: Offset, batch: Batch<'static>) -> Batch<'static> {
    let leader_epoch = state.epochs.epoch_at(base_offset);
    Batch::from_parts(BatchHeader { base_offset, leader_epoch, ..batch.header }, batch.payload)
}
