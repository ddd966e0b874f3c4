//! Appending batches that bring their own offsets and epochs, and taking back those that their source has lost.
//!
//! Recovery takes a gap for the end of what a crash left, so each is covered with an empty batch.

use std::sync::Arc;

use super::append::Numbering;
use super::{Aborted, Checkpoint, Log, LogError, Store, Ticket};
use crate::disk::{Claim, On};
use crate::protocol::{LeaderEpoch, Offset};
use crate::record::{Batch, now_ms};

/// One empty batch covers at most this many offsets.
const MAX_COVERED: i64 = 1 << 30;

impl Log {
    /// Where the next batch goes, and the epoch of the record before that, if there is one.
    pub fn tip(&self) -> (Offset, LeaderEpoch) {
        let state = self.state.lock();
        (state.end, if state.start < state.end { state.epochs.at(state.end) } else { LeaderEpoch::NONE })
    }

    pub fn raise_epoch(&self, epoch: LeaderEpoch) {
        self.state.lock().epochs.raise(epoch);
    }

    /// It must begin at the end or later. Blocks.
    pub fn append_copy(self: &Arc<Self>, batch: &Batch<'_>) -> Result<Ticket, LogError> {
        self.cover(batch.header.base_offset, &[])?;
        self.append_numbered(batch)
    }

    /// Passes over offsets that the source has deleted. The markers of open transactions may have been among them, so
    /// those are aborted. Blocks.
    pub fn skip_to(self: &Arc<Self>, offset: Offset) -> Result<(), LogError> {
        let (open, end) = (self.producers().into_iter().filter_map(|it| Some((it.id, it.open_since?))), self.tip().0);
        let abort = |((producer_id, first_offset), place)| Aborted {
            producer_id,
            first_offset,
            marker: end + place,
            stable: end,
        };
        self.cover(offset, &Vec::from_iter(open.zip(0..).map(abort)))
    }

    fn cover(self: &Arc<Self>, until: Offset, aborts: &[Aborted]) -> Result<(), LogError> {
        while let Some(end) = Some(self.tip().0).filter(|end| *end < until) {
            let fillers = self.fillers(end..until.min(end + MAX_COVERED), aborts);
            fillers.iter().try_for_each(|filler| self.append_numbered(filler).map(drop))?;
        }
        Ok(())
    }

    fn append_numbered(self: &Arc<Self>, batch: &Batch<'_>) -> Result<Ticket, LogError> {
        let append = |state: &mut _| self.try_append(state, Claim::Nothing, Numbering::Own, batch, now_ms());
        self.with_state(On::Lane, append).map(|appended| appended.ticket)
    }

    /// Brings a new `Log` up to what its files hold before `end`, and sets the rest aside. All of it is read, since
    /// the checkpoint and the redo log describe what it was before. Blocks.
    pub fn recover_until(self: &Arc<Self>, end: Offset) -> Result<(), LogError> {
        self.recover(&Checkpoint::none(), Some(end))
    }
}

impl Store {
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
