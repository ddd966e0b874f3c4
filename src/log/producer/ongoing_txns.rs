//! Tracks the transactions that hold back a log's last stable offset.
//!
//! A transaction does so while it is open, and then until the high watermark passes its marker, because a crash could
//! still lose the marker.

use std::collections::{BTreeSet, VecDeque};

use crate::protocol::Offset;

/// The transactions that hold back a log's last stable offset, each known by its first offset.
#[derive(Default)]
pub struct OngoingTxns {
    /// The transactions that have no marker yet.
    open: BTreeSet<Offset>,
    /// The transactions whose marker is at or above the high watermark.
    completing: BTreeSet<Offset>,
    /// The same transactions as in `completing`, in the order of their markers.
    completing_by_marker: VecDeque<CompletedTxn>,
}

struct CompletedTxn {
    first_offset: Offset,
    marker_offset: Offset,
}

impl OngoingTxns {
    /// Records the first batch of a transaction.
    pub fn begin(&mut self, first_offset: Offset) {
        self.open.insert(first_offset);
    }

    /// Records the marker of a transaction.
    pub fn complete(&mut self, first_offset: Offset, marker_offset: Offset) {
        self.open.remove(&first_offset);
        self.completing.insert(first_offset);
        self.completing_by_marker.push_back(CompletedTxn { first_offset, marker_offset });
    }

    /// Forgets the transactions whose markers are now below the high watermark.
    pub fn on_high_watermark_updated(&mut self, high_watermark: Offset) {
        while let Some(txn) = self.completing_by_marker.pop_front_if(|txn| txn.marker_offset < high_watermark) {
            self.completing.remove(&txn.first_offset);
        }
    }

    /// Returns the first offset of the oldest transaction that has no marker.
    pub fn first_open_offset(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    /// Returns the first offset of the oldest transaction that has no marker below the high watermark.
    pub fn first_unstable_offset(&self) -> Option<Offset> {
        [self.open.first(), self.completing.first()].into_iter().flatten().min().copied()
    }
}
