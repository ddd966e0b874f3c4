//! Saves the batches that a truncation removes, in `*.truncated.damaged` files beside the segments.
//!
//! Most truncations remove a few batches that were never acknowledged. So a copy is not synced, and a log keeps the
//! files of only its last few truncations.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{File, is_disk_full};
use crate::log::Log;
use crate::log::recovery::{TRUNCATED_SUFFIX, copy_range, quarantine_path_at, quarantine_time_ms};
use crate::log::segment::remove_indexes;
use crate::protocol::Offset;
use crate::record::now_ms;

/// A log keeps the files of this many truncations.
const KEPT_TRUNCATIONS: usize = 5;

/// Saves the batches of one truncation of one log.
pub struct TailQuarantine<'a> {
    log: &'a Log,
    /// All files of a truncation have this time in their names. It rises even if the clock does not.
    time_ms: i64,
}

impl<'a> TailQuarantine<'a> {
    /// Removes the files of the log's oldest truncations, to make room for those of a new one.
    pub fn begin(log: &'a Log) -> io::Result<Self> {
        let dir = log.dir();
        let names = log.disk().list(&dir)?;
        let time_of = |name: &String| quarantine_time_ms(name, TRUNCATED_SUFFIX);
        let times: BTreeSet<_> = names.iter().filter_map(time_of).collect();

        if let Some(&last_removed_ms) = times.iter().nth_back(KEPT_TRUNCATIONS - 1) {
            for name in names.iter().filter(|name| time_of(name).is_some_and(|time_ms| time_ms <= last_removed_ms)) {
                log.disk().remove_file(&dir.join(name))?;
            }
        }
        let time_ms = times.last().map_or(0, |latest| latest.saturating_add(1)).max(now_ms());
        Ok(Self { log, time_ms })
    }

    /// Takes a whole segment out of the log.
    pub fn move_segment(&self, base_offset: Offset) -> io::Result<()> {
        let disk = self.log.disk();
        let path = self.log.segment_path(base_offset);
        remove_indexes(disk, &self.log.dir(), base_offset)?;
        if disk.stat(&path)?.size == 0 {
            return disk.remove_file(&path);
        }
        disk.rename(&path, &self.path_for(&path, 0))
    }

    /// Copies a segment's bytes from `position` on, unless the disk has no room for them.
    pub fn copy_tail(&self, segment_file: &File, position: u64) -> io::Result<()> {
        let size = segment_file.size()?;
        if position >= size {
            return Ok(());
        }

        let disk = self.log.disk();
        let path = self.path_for(segment_file.path(), position);
        match disk.open_or_create(&path).and_then(|copy| copy_range(segment_file, position..size, &copy, 0)) {
            Err(error) if is_disk_full(&error) => {
                tracing::warn!("the disk has no room to save the truncated records of {}", self.log.name());
                disk.remove_file(&path)
            }
            result => result,
        }
    }

    fn path_for(&self, segment_path: &Path, position: u64) -> PathBuf {
        quarantine_path_at(segment_path, position, self.time_ms, TRUNCATED_SUFFIX)
    }
}
