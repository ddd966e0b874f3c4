//! Finds the aborted transactions that overlap a range of offsets, in the transaction indexes of the segments.

use std::ops::{ControlFlow, Range};

use crate::blocking::Blocking;
use crate::log::{AbortedTxn, Log, LogError};
use crate::protocol::Offset;

/// Returns the aborted transactions that may have records within `offsets`, sorted by their first offsets.
///
/// A transaction is indexed where its marker lies, which can be any number of segments after its records. The search
/// ends at the first point where no transaction that began before `offsets.end` was still open.
pub fn collect_aborted_txns(
    log: &Log,
    offsets: Range<Offset>,
    blocking: Blocking,
) -> Result<Vec<AbortedTxn>, LogError> {
    // Both variables outlive an attempt, so the search continues where it was after an index has been mapped.
    let mut found = Vec::new();
    let mut search_from = offsets.start;

    log.with_state(blocking, |state| {
        // Retention may have deleted an index since the records were read.
        if state.segments.first().is_some_and(|oldest| search_from < oldest.base_offset()) {
            return Err(state.not_on_disk(search_from).into());
        }
        for segment in state.segments.ending_after(search_from) {
            let flow = segment.visit_aborted_txns(search_from, |aborted| {
                if aborted.first_offset < offsets.end {
                    found.push(aborted);
                }
                if aborted.last_stable_offset >= offsets.end {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
            if flow.is_break() || segment.last_stable_offset_at_end() >= offsets.end {
                break;
            }
            search_from = segment.next_offset();
        }
        Ok(())
    })?;

    found.sort_unstable_by_key(|aborted| aborted.first_offset);
    Ok(found)
}
