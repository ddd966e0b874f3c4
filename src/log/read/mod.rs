//! The ways to read a log: by offset, by time, and from start to end. All of them stop at the high watermark,
//! except the reads for a standby and for a backup.
//!
//! A read takes the state lock only to copy out a `SegmentSlice`, and reads the file without a lock. If it meets
//! damage, `Log::with_repair` repairs the segment and runs the read again.

mod aborted;
mod by_offset;
mod by_time;
mod for_backup;
mod for_standby;
mod next_record;
mod replay;
mod slice;
mod watch;

use std::ops::Range;
use std::sync::Arc;

pub use aborted::collect_aborted_txns;
pub use by_offset::{IsolationLevel, LogReadInfo, ReadLimit, ReadPosition};
use by_offset::{OffsetRead, ReadKind};
pub use by_time::{TimestampAndOffset, find_in_batch, max_timestamp_from};
pub use for_backup::BackupRead;
pub use next_record::batch_has_record_from;
pub use replay::visit_keyed_records;
pub use slice::SegmentSlice;
pub use watch::{Watch, Watchers};

use super::state::LogPhase;
use super::{Log, LogError, LogOffsetSnapshot};
use crate::blocking::{Blocking, BlockingPool};
use crate::memory::DecompressionMemory;
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, NO_TIMESTAMP, WorkClass, run_within_budget};

impl Log {
    /// Returns the batch that holds `offset`, or else the first batch after it, and as many of the following batches
    /// in the same segment as the limit allows. If these have no record at or after `offset` and a later batch has one,
    /// the read begins with that batch instead. If that takes a look into a large batch, the thread waits for its turn.
    pub fn read(&self, offset: Offset, limit: ReadLimit, blocking: Blocking) -> Result<LogReadInfo, LogError> {
        self.read_in_class(offset, limit, blocking, WorkClass::Large)
    }

    /// Does what `read` does, on the worker if it can and otherwise on `pool`. A read that has to look into a large
    /// batch gives up its place in `pool` while it waits for its turn.
    pub async fn read_on_pool(
        &self,
        offset: Offset,
        limit: ReadLimit,
        pool: &BlockingPool,
        memory: DecompressionMemory<'_>,
    ) -> Result<LogReadInfo, LogError> {
        // Nearly all reads decompress nothing, so the first tries are not charged for it.
        match pool.try_inline_then_run(|blocking| self.read_in_class(offset, limit, blocking, WorkClass::Inline)).await
        {
            Err(LogError::WouldBlock) => {}
            result => return result,
        }

        // The future is boxed, so that it does not enlarge the future of every fetch.
        let read = |class| self.read_in_class(offset, limit, Blocking::Allowed, class);
        Box::pin(run_within_budget(pool, memory, read)).await
    }

    fn read_in_class(
        &self,
        offset: Offset,
        limit: ReadLimit,
        blocking: Blocking,
        class: WorkClass,
    ) -> Result<LogReadInfo, LogError> {
        let read = OffsetRead { log: self, offset, kind: ReadKind::Fetch, limit, blocking };
        self.with_repair(blocking, || read.run_to_next_record(class))
    }

    /// Reads like `read`, but only batches that have some of these offsets, and skips none. Also returns their headers.
    pub fn read_batches(
        &self,
        offsets: Range<Offset>,
        limit: ReadLimit,
        blocking: Blocking,
    ) -> Result<LogReadInfo, LogError> {
        let kind = ReadKind::Batches { until: offsets.end };
        let read = OffsetRead { log: self, offset: offsets.start, kind, limit, blocking };
        self.with_repair(blocking, || read.run())
    }

    /// Returns the result of a read that has found nothing. A reader of remote segments fills in what it finds.
    pub fn empty_read(&self, offset: Offset, isolation: IsolationLevel) -> LogReadInfo {
        let limit = ReadLimit { isolation, max_bytes: 0, at_least_one: false };
        let read = OffsetRead { log: self, offset, kind: ReadKind::Fetch, limit, blocking: Blocking::Forbidden };
        let state = self.state.lock();
        read.empty_result(&state, state.offset_snapshot())
    }

    /// Returns the largest timestamp in the log, including the remote segments and the batches above the high watermark.
    pub fn max_timestamp(&self) -> Option<i64> {
        let state = self.state.lock();
        let local_timestamp = state.segments.last().map_or(NO_TIMESTAMP, |last| last.cumulative_max_timestamp());
        let timestamp = local_timestamp.max(state.remote_segments.max_timestamp());
        (timestamp >= 0).then_some(timestamp)
    }

    /// Visits every batch in order, until `visit` fails. This blocks on the disk.
    pub fn replay<E: From<LogError>>(&self, mut visit: impl FnMut(&Batch<'_>) -> Result<(), E>) -> Result<(), E> {
        // After a repair, the replay continues with the first batch that it has not visited.
        let mut next_offset = self.offset_snapshot().log_start_offset;
        self.with_repair(Blocking::Allowed, || replay::replay_from(self, &mut next_offset, &mut visit))?
    }

    /// Visits the key and the value of every record. `visit` returns `None` for a record that it cannot decode. This
    /// blocks on the disk.
    pub fn replay_keyed(
        &self,
        mut visit: impl FnMut(&BatchHeader, &[u8], Option<&[u8]>) -> Option<()>,
    ) -> Result<(), LogError> {
        self.replay(|batch| {
            visit_keyed_records(batch, |key, value| visit(&batch.header, key, value))
                .ok_or_else(|| LogError::Unreadable { log: self.name().into(), offset: batch.header.base_offset })
        })
    }

    /// Returns whether a read from `offset` would return records or an error. If it would not, `watch` receives `token`
    /// when the log next changes.
    pub fn has_records_or_watch(
        &self,
        offset: Offset,
        isolation: IsolationLevel,
        (watch, token): (&Arc<Watch>, u64),
    ) -> bool {
        let mut state = self.state.lock();
        if offset < state.offset_snapshot().end(isolation) || state.phase == LogPhase::Deleted {
            return true;
        }
        state.watchers.add(watch, token);
        false
    }

    /// Returns the log's offsets, and how many bytes can be read from `position` on, counting no further than `enough`.
    /// This reads no file. If a watch is given, it receives its token once, when the log next changes.
    pub fn poll_readable_bytes(
        &self,
        position: ReadPosition,
        enough: usize,
        watch: Option<(&Arc<Watch>, u64)>,
    ) -> Result<(LogOffsetSnapshot, usize), LogError> {
        let mut state = self.state.lock();
        if state.phase == LogPhase::Deleted {
            return Err(LogError::Deleted);
        }
        self.check_may_read(&state)?;
        if let Some((watch, token)) = watch {
            state.watchers.add(watch, token);
        }
        Ok((state.offset_snapshot(), position.readable_bytes(&state, enough)))
    }
}
