//! Appending batches that bring their own offsets and epochs, and taking back those that their source has lost.
//!
//! Recovery takes a gap for the end of what a crash left, so each is covered with an empty batch.

use std::sync::Arc;

use super::blocking_op::BlockingOp;
use super::state::Phase;
use super::{AbortedTxn, Checkpoint, Log, LogError, LogManager};
use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{Batch, BatchHeader, now_ms};

/// One empty batch covers at most this many offsets.
const MAX_COVERED: i64 = 1 << 30;
/// Batches that follow on each other go in one write of up to this size, which costs the kernel half as much.
const MAX_WRITE_BYTES: u32 = 256 << 10;

/// What two batches would be as one, if they may be written together.
fn joined(run: &BatchHeader, next: &BatchHeader) -> Option<BatchHeader> {
    let (size, offsets) = (run.size + next.size, next.last_offset() - run.base_offset);
    (next.base_offset == run.next_offset() && size <= MAX_WRITE_BYTES && offsets < MAX_COVERED).then(|| BatchHeader {
        size,
        last_offset_delta: offsets as i32,
        count: run.count.saturating_add(next.count),
        max_timestamp: run.max_timestamp.max(next.max_timestamp),
        ..*run
    })
}

impl Log {
    /// Where the next batch goes, and the epoch of the record before that, if there is one.
    pub fn end_offset_and_epoch(&self) -> (Offset, LeaderEpoch) {
        let state = self.state.lock();
        (
            state.log_end_offset,
            if state.log_start_offset < state.log_end_offset {
                state.epochs.at(state.log_end_offset)
            } else {
                LeaderEpoch::NONE
            },
        )
    }

    pub fn raise_epoch(&self, epoch: LeaderEpoch) {
        self.state.lock().epochs.raise(epoch);
    }

    /// `bytes` begin with these batches, which rise from the log's end or later. Blocks.
    pub fn append_as_follower(self: &Arc<Self>, mut batches: &[Batch<'_>], mut bytes: &[u8]) -> Result<(), LogError> {
        while let [first, rest @ ..] = batches {
            let runs = rest.iter().scan(first.header, |run, next| joined(run, &next.header).inspect(|it| *run = *it));
            let (run, count) = runs.zip(2..).last().unwrap_or((first.header, 1));
            self.cover(run.base_offset, &[])?;
            self.append_numbered(&run, &batches[..count], &bytes[..run.size as usize])?;
            (batches, bytes) = (&batches[count..], &bytes[run.size as usize..]);
        }
        Ok(())
    }

    /// Passes over offsets that the source has deleted. The markers of open transactions may have been among them, so
    /// those are aborted. Blocks.
    pub fn skip_to(self: &Arc<Self>, offset: Offset) -> Result<(), LogError> {
        let (open, end) = (
            self.producers().into_iter().filter_map(|it| Some((it.id, it.open_since?))),
            self.end_offset_and_epoch().0,
        );
        let abort = |((producer_id, first_offset), place)| AbortedTxn {
            producer_id,
            first_offset,
            marker: end + place,
            stable: end,
        };
        self.cover(offset, &Vec::from_iter(open.zip(0..).map(abort)))
    }

    fn cover(self: &Arc<Self>, until: Offset, aborts: &[AbortedTxn]) -> Result<(), LogError> {
        while let Some(end) = Some(self.end_offset_and_epoch().0).filter(|end| *end < until) {
            let fillers = self.fillers(end..until.min(end + MAX_COVERED), aborts);
            for filler in &fillers {
                let bytes = [&filler.header.to_bytes(), &filler.payload[..]].concat();
                self.append_numbered(&filler.header, std::slice::from_ref(filler), &bytes)?;
            }
        }
        Ok(())
    }

    /// `run` describes the batches as one. Their sequence numbers were checked in another log.
    fn append_numbered(
        self: &Arc<Self>,
        run: &BatchHeader,
        batches: &[Batch<'_>],
        bytes: &[u8],
    ) -> Result<(), LogError> {
        self.with_state(Blocking::Allowed, |state| {
            let (offset, end, now_ms) = (run.base_offset, state.log_end_offset, now_ms());
            if state.phase == Phase::Paused {
                return Err(BlockingOp::Wait.into());
            } else if offset != end {
                return Err(LogError::OutOfRange { offset, start: end, end }.into());
            }
            self.write(state, WritePriority::Normal, run, [bytes], now_ms)?;
            batches.iter().for_each(|batch| self.note_written(state, &batch.header, batch.marker(), now_ms));
            self.commit(state, run.count, now_ms);
            Ok(())
        })
    }

    /// Brings a new `Log` up to what its files hold before `end`, and sets the rest aside. All of it is read, since
    /// the checkpoint and the redo log describe what it was before. Blocks.
    pub fn recover_until(self: &Arc<Self>, end: Offset) -> Result<(), LogError> {
        self.recover(&Checkpoint::none(), Some(end))
    }
}

impl LogManager {
    /// Sees to it that no start believes what was noted of a log before it was cut back or deleted. Blocks.
    pub fn forget_old_logs(&self, all_logs: impl Fn() -> Vec<Arc<Log>>) -> std::io::Result<()> {
        // Each checkpoint frees one file of the redo log at least, and the next makes its removal durable.
        for _ in 0..3 {
            Checkpoint::write(self, &all_logs, false)?;
            self.redo.lock().remove_free()?;
        }
        Ok(())
    }
}
