//! Reads what a standby has yet to copy. The high watermark waits for the standby, so this read goes past it.

use std::ops::Range;

use super::by_offset::{OffsetRead, ReadKind};
use super::{IsolationLevel, ReadLimit};
use crate::blocking::Blocking;
use crate::log::{Log, LogError, NotLeader};
use crate::protocol::{Offset, Records};

/// The result of a read for a standby.
pub struct StandbyRead {
    pub records: Records,
    /// The offset at which the next read begins. The log has no batch between `records` and this offset.
    pub next_offset: Offset,
    pub log_start_offset: Offset,
    pub local_log_start_offset: Offset,
    /// Every in-sync node knows the remote segments before this offset.
    pub committed_remote_end_offset: Option<Offset>,
    /// Two reads with the same generation had no compaction or repair between them.
    pub generation: u32,
}

impl Log {
    /// Returns the first batch that has some of these offsets, and as many of the following ones as fit in `max_bytes`.
    /// Offsets before the local log start offset are skipped.
    pub fn read_for_standby(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        blocking: Blocking,
    ) -> Result<StandbyRead, LogError> {
        let limit = ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes, at_least_one: true };
        let kind = ReadKind::Standby { until: offsets.end };
        let mut read = OffsetRead { log: self, offset: offsets.start, kind, limit, blocking };
        loop {
            let info = match self.with_repair(blocking, || read.run()) {
                Err(LogError::OutOfRange { start, .. }) if read.offset < start => {
                    read.offset = start;
                    continue;
                }
                Err(LogError::Remote(_)) => {
                    read.offset = self.local_log_start_offset();
                    continue;
                }
                result => result?,
            };

            // A standby must not copy the empty batches that a repair has put in the place of records.
            if self.manager.replica.has_repaired() {
                return Err(NotLeader.into());
            }

            let next_offset = if info.records.is_empty() { read.offset.max(offsets.end) } else { info.next_offset };
            let state = self.state.lock();
            return Ok(StandbyRead {
                records: info.records,
                next_offset,
                log_start_offset: state.log_start_offset(),
                local_log_start_offset: state.local_log_start_offset(),
                committed_remote_end_offset: state.remote_segments.committed_end_offset(),
                generation: info.read_position.generation,
            });
        }
    }
}
