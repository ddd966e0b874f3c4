//! Appends a batch. This is the only write on a record's way from the socket to its segment.

use std::sync::Arc;

use super::blocking_op::{BlockingOp, TryError};
use super::state::{LogPhase, LogState};
use super::{Log, LogError, LogKind, ProducingClient, Ticket};
use crate::blocking::Blocking;
use crate::disk::WritePriority;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, TxnMarker};
use crate::settings::Durability;

/// The result of an append. For a producer's retry, the offset and the timestamp are those of the original batch.
pub struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
    /// The log start offset at the time of the append.
    pub log_start_offset: Offset,
    /// The append may be acknowledged once this ticket is complete.
    pub ticket: Ticket,
    /// Whether the append woke a fetch that was waiting for records.
    pub woke_readers: bool,
}

impl Log {
    /// Appends a client's batch like `append`. A new producer counts against this client's share of the limits.
    pub fn append_from_client(
        self: &Arc<Self>,
        client: ProducingClient<'_>,
        batch: &Batch<'_>,
        now_ms: i64,
        blocking: Blocking,
    ) -> Result<Appended, LogError> {
        self.with_state(blocking, |state| self.try_append(state, WritePriority::Normal, Some(client), batch, now_ms))
    }

    /// Assigns the next offsets to the batch and writes it. The caller has validated the batch.
    pub fn append(self: &Arc<Self>, batch: &Batch<'_>, now_ms: i64, blocking: Blocking) -> Result<Appended, LogError> {
        // Consumers depend on offset commits and transaction markers, so these may use the reserve of a full disk.
        let is_from_coordinator = self.kind == LogKind::Internal || batch.header.has_flag(BatchHeader::CONTROL);
        if is_from_coordinator {
            return self.append_with_priority(WritePriority::Coordinator, batch, now_ms, blocking);
        }
        self.append_from_client(ProducingClient::UNKNOWN, batch, now_ms, blocking)
    }

    /// Appends like `append`, with the given right to use the reserve of a full disk. No new producer is refused.
    pub fn append_with_priority(
        self: &Arc<Self>,
        priority: WritePriority,
        batch: &Batch<'_>,
        now_ms: i64,
        blocking: Blocking,
    ) -> Result<Appended, LogError> {
        self.with_state(blocking, |state| self.try_append(state, priority, None, batch, now_ms))
    }

    fn try_append(
        self: &Arc<Self>,
        state: &mut LogState,
        priority: WritePriority,
        client: Option<ProducingClient<'_>>,
        batch: &Batch<'_>,
        now_ms: i64,
    ) -> Result<Appended, TryError> {
        self.check_may_append().map_err(LogError::from)?;
        if state.phase == LogPhase::Paused {
            return Err(BlockingOp::WaitUntilResumed.into());
        }

        let header =
            BatchHeader { base_offset: state.log_end_offset(), leader_epoch: state.epochs.current(), ..batch.header };
        if let Some(original) = state.producers.check_sequence(&header)? {
            let appended = Appended {
                base_offset: original.base_offset,
                max_timestamp: original.max_timestamp,
                log_start_offset: state.log_start_offset(),
                // The original batch may still be waiting for its sync.
                ticket: state.flush.last_ticket(),
                woke_readers: false,
            };
            state.producers.mark_seen(header.producer_id);
            return Ok(appended);
        }
        let limits = &self.manager.producer_limits;
        let client_of_new_producer = client.filter(|_| state.producers.is_from_new_producer(&header));
        if let Some(client) = client_of_new_producer {
            if limits.is_eviction_due() {
                return Err(BlockingOp::EvictIdleProducers.into());
            }
            limits.admit(self, state, &header, client)?;
        }

        self.write_to_active_segment(state, priority, &header, [&header.to_bytes(), &batch.payload], now_ms)?;
        if let Some(client) = client_of_new_producer {
            limits.count_new_producer(self, state, header.producer_id, client);
        }
        self.apply_written_batch(state, &header, batch.marker(), now_ms);

        let had_watchers = !state.watchers.is_empty();
        let ticket = self.commit_append(state, header.record_count, now_ms);
        Ok(Appended {
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
            log_start_offset: state.log_start_offset(),
            ticket,
            woke_readers: had_watchers && state.watchers.is_empty(),
        })
    }

    /// Writes `parts`, which `header` describes, at the end of the active segment. The caller then has to call
    /// `apply_written_batch` for each batch in them.
    pub(super) fn write_to_active_segment<const N: usize>(
        &self,
        state: &LogState,
        priority: WritePriority,
        header: &BatchHeader,
        parts: [&[u8]; N],
        now_ms: i64,
    ) -> Result<(), TryError> {
        if !self.disk().has_room_for(priority) {
            return Err(BlockingOp::RefillReserve(priority).into());
        }
        let Some(active) = state.segments.last() else {
            return Err(BlockingOp::Roll { active: None }.into());
        };
        if active.should_roll(header, self.manager.max_segment_bytes(&state.settings), &state.settings, now_ms) {
            return Err(BlockingOp::Roll { active: Some(active.base_offset()) }.into());
        }
        if active.needs_index_flush() {
            return Err(BlockingOp::FlushIndexes.into());
        }
        if self.would_overfill_round(state, header.record_count) {
            return Err(BlockingOp::WaitForRoomInRound.into());
        }
        let file = active.open_file()?;
        if let Some(limit) = &self.manager.disk_limit {
            if priority != WritePriority::Normal {
                limit.spend(header.size);
            } else if !limit.try_spend(header.size) {
                return Err(BlockingOp::MakeRoom { bytes: header.size }.into());
            }
        }

        let position = u64::from(active.size());
        if let Err(write_error) = file.write_with_priority(priority, parts, position) {
            // Recovery would take a partial batch for the log's end, and truncate everything that is written after it.
            if let Err(truncate_error) = file.truncate(position) {
                self.disk().fail(&truncate_error);
                return Err(LogError::Io(truncate_error).into());
            }
            return Err(LogError::Io(write_error).into());
        }
        Ok(())
    }

    /// Updates the active segment and the log's state for a batch that was just written.
    pub(super) fn apply_written_batch(
        self: &Arc<Self>,
        state: &mut LogState,
        header: &BatchHeader,
        marker: Option<TxnMarker>,
        now_ms: i64,
    ) {
        debug_assert_eq!(header.base_offset, state.log_end_offset(), "a batch was written away from the log's end");
        self.notice_cut(state);
        let aborted = state.apply_batch(header, marker, now_ms);
        if let Some(active) = state.segments.last_mut() {
            active.index_batch(header, state.settings.index_interval_bytes);
            if let Some(aborted) = aborted {
                active.index_aborted_txn(aborted);
            }
        }
        state.debug_assert_offset_order();

        state.activity.appended_bytes += u64::from(header.size);
        self.mark_active(state);
        self.notify_cleaner(state);
    }

    /// Does what the topic's durability requires after an append, and returns the ticket that the producer waits for.
    pub(super) fn commit_append(self: &Arc<Self>, state: &mut LogState, record_count: i32, now_ms: i64) -> Ticket {
        if state.settings.durability == Durability::Fsync {
            return self.request_sync(state);
        }

        if !self.waits_for_other_nodes() {
            state.advance_high_watermark(state.log_end());
        }
        state.flush.add_unflushed_records(record_count, now_ms);
        if state.flush.is_due(&state.settings, now_ms) {
            self.request_sync(state)
        } else if self.manager.replica.waits_for_standbys() {
            self.request_round(state)
        } else {
            Ticket::DONE
        }
    }
}
