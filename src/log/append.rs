//! Appending a batch: the one write on a record's way from the socket to the file.

use std::sync::Arc;

use super::blocking_op::{BlockingOp, TryError};
use super::state::{LogState, Phase};
use super::{Log, LogError, LogKind, Ticket};
use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, TxnMarker};
use crate::settings::Durability;

pub struct Appended {
    /// For a retry, that of the original.
    pub base_offset: Offset,
    pub max_timestamp: i64,
    pub log_start: Offset,
    /// The append may be acknowledged once this is complete.
    pub ticket: Ticket,
    /// Whether a fetch that was waiting can go on now.
    pub woke_readers: bool,
}

impl Log {
    /// Gives the batch the next offsets and writes it. Its header must be true.
    pub fn append(self: &Arc<Self>, batch: &Batch<'_>, now_ms: i64, on: Blocking) -> Result<Appended, LogError> {
        let keeps_consumers_going = self.kind == LogKind::Internal || batch.header.has(BatchHeader::CONTROL);
        self.append_claiming(
            if keeps_consumers_going { WritePriority::Coordinator } else { WritePriority::Normal },
            batch,
            now_ms,
            on,
        )
    }

    pub fn append_claiming(
        self: &Arc<Self>,
        claim: WritePriority,
        batch: &Batch<'_>,
        now_ms: i64,
        on: Blocking,
    ) -> Result<Appended, LogError> {
        self.with_state(on, |state| self.try_append(state, claim, batch, now_ms))
    }

    fn try_append(
        self: &Arc<Self>,
        state: &mut LogState,
        claim: WritePriority,
        batch: &Batch<'_>,
        now_ms: i64,
    ) -> Result<Appended, TryError> {
        if state.phase == Phase::Paused {
            return Err(BlockingOp::Wait.into());
        }
        let header =
            BatchHeader { base_offset: state.log_end_offset, leader_epoch: state.epochs.current(), ..batch.header };
        let log_start = state.log_start_offset;
        if let Some(original) = state.producers.check(&header)? {
            // The original may itself still be waiting for its sync.
            let (base_offset, max_timestamp) = (original.base_offset, original.timestamp);
            return Ok(Appended {
                base_offset,
                max_timestamp,
                log_start,
                ticket: state.unsynced.last_ticket,
                woke_readers: false,
            });
        }
        self.write(state, claim, &header, [&header.to_bytes(), &batch.payload], now_ms)?;
        self.note_written(state, &header, batch.marker(), now_ms);
        let was_watched = !state.watchers.is_empty();
        let ticket = self.commit(state, header.count, now_ms);
        let woke_readers = was_watched && state.watchers.is_empty();
        Ok(Appended {
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
            log_start,
            ticket,
            woke_readers,
        })
    }

    /// Puts the bytes that the header describes at the end of the last segment. Each batch in them is then to be noted.
    pub(super) fn write<const N: usize>(
        &self,
        state: &LogState,
        claim: WritePriority,
        header: &BatchHeader,
        bytes: [&[u8]; N],
        now_ms: i64,
    ) -> Result<(), TryError> {
        let settings = &state.settings;
        if !self.manager.disk().has_room_for(claim) {
            return Err(BlockingOp::RefillReserve(claim).into());
        }
        let segment = match state.segments.back() {
            Some(last) if !last.is_full_for(header, self.manager.segment_bytes(settings), settings, now_ms) => last,
            last => return Err(BlockingOp::Roll { after: last.map(|last| last.base()) }.into()),
        };
        if segment.is_overdue_for_flush() {
            return Err(BlockingOp::FlushIndexes.into());
        }
        let file = segment.file.get().ok_or(BlockingOp::Open(segment.base()))?;
        match &self.manager.cap {
            Some(cap) if claim != WritePriority::Normal => cap.spend(header.size),
            Some(cap) if !cap.try_spend(header.size) => return Err(BlockingOp::MakeRoom(header.size).into()),
            _ => {}
        }
        let position = segment.size().into();
        if let Err(error) = file.write_claiming(claim, bytes, position) {
            // Recovery would take a part of a batch for the log's end, and cut off all that is written after it.
            file.truncate(position).inspect_err(|error| self.manager.disk().fail(error)).map_err(LogError::Io)?;
            return Err(LogError::Io(error).into());
        }
        Ok(())
    }

    pub(super) fn note_written(
        self: &Arc<Self>,
        state: &mut LogState,
        header: &BatchHeader,
        marker: Option<TxnMarker>,
        now_ms: i64,
    ) {
        if let Some(segment) = state.segments.back_mut() {
            segment.note(header, state.settings.index_interval_bytes);
        }
        if let Some(aborted) = state.apply(header, marker, now_ms)
            && let Some(segment) = state.segments.back_mut()
        {
            segment.note_aborted(aborted);
        }
        self.note_activity(state, header.size);
        self.tell_cleaner(state);
    }

    /// Does what the topic's durability asks for after an append.
    pub(super) fn commit(self: &Arc<Self>, state: &mut LogState, records: i32, now_ms: i64) -> Ticket {
        if state.settings.durability == Durability::Fsync {
            return self.request_sync(state);
        }
        state.advance_high_watermark(state.end_mark());
        state.unsynced.add(records, now_ms);
        if state.unsynced.is_due(&state.settings, now_ms) { self.request_sync(state) } else { Ticket::DONE }
    }
}
