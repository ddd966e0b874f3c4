//! Reads what a backup has yet to upload. The backup knows what is committed, so this read ignores the high watermark.

use std::ops::Range;

use super::by_offset::{OffsetRead, ReadKind};
use super::{IsolationLevel, ReadLimit};
use crate::blocking::Blocking;
use crate::log::{Log, LogError, NotLeader};
use crate::protocol::{Offset, Records};

/// The result of a read for a backup.
pub struct BackupRead {
    pub records: Records,
    /// The offset at which the next read begins. The log has no batch between `records` and this offset.
    pub next_offset: Offset,
    /// Whether `records` begins with the first batch of a segment.
    pub starts_segment: bool,
    /// Two reads with the same generation had no compaction or repair between them.
    pub generation: u32,
    pub may_have_gaps: bool,
}

impl Log {
    /// Returns the first batch that has some of these offsets, and as many of the following ones in its segment as fit
    /// in `max_bytes`. This blocks on the disk.
    pub fn read_for_backup(&self, offsets: Range<Offset>, max_bytes: usize) -> Result<BackupRead, LogError> {
        let limit = ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes, at_least_one: true };
        let kind = ReadKind::Standby { until: offsets.end };
        let read = OffsetRead { log: self, offset: offsets.start, kind, limit, blocking: Blocking::Allowed };
        let info = self.with_repair(Blocking::Allowed, || read.run())?;

        // The other nodes of a replica set have the records in whose place a repair has put empty batches.
        if self.manager.replica.has_repaired() {
            return Err(NotLeader.into());
        }
        Ok(BackupRead {
            next_offset: if info.records.is_empty() { offsets.end } else { info.next_offset },
            records: info.records,
            starts_segment: info.read_position.is_at_start_of_segment(),
            generation: info.read_position.generation,
            may_have_gaps: self.state.lock().may_have_gaps(),
        })
    }
}
