//! Lists a log's directory, and says what the names in it mean. Recovery and the offline tools start from this.

use std::io;
use std::path::PathBuf;

use super::Loss;
use super::commit::LogCheckpoint;
use super::compact::Swap;
use super::recovery::QUARANTINE_SUFFIX;
use super::segment::{log_path, parse_log_name};
use crate::disk::{Disk, if_found};
use crate::protocol::Offset;

/// The files in a log's directory at one moment.
pub struct LogDirListing {
    pub dir: PathBuf,
    /// The names of all entries, in no order.
    pub names: Vec<String>,
    /// The base offsets of the segments that have a `.log` file, in rising order.
    pub base_offsets: Vec<Offset>,
    /// The compaction swaps that have a marker file.
    pub swaps: Vec<Swap>,
}

impl LogDirListing {
    /// Lists the directory. A directory that does not exist counts as empty.
    pub fn read(disk: &Disk, dir: PathBuf) -> io::Result<Self> {
        let names = if_found(disk.list(&dir))?.unwrap_or_default();
        let mut base_offsets: Vec<_> = names.iter().filter_map(|name| parse_log_name(name)).collect();
        base_offsets.sort_unstable();
        let swaps = names.iter().filter_map(|name| Swap::parse_marker_name(name)).collect();
        Ok(Self { dir, names, base_offsets, swaps })
    }

    /// Returns whether bytes that a repair or a truncation removed from the log still lie in its directory.
    pub fn has_quarantined_files(&self) -> bool {
        self.names.iter().any(|name| name.ends_with(QUARANTINE_SUFFIX))
    }

    /// Returns whether a swap may have put a cleaned segment under this base offset.
    pub fn is_replaced_by_swap(&self, base_offset: Offset) -> bool {
        self.swaps.iter().any(|swap| swap.base_offset == base_offset)
    }

    /// Returns whether a swap, once complete, removes the segment with this base offset.
    pub fn is_removed_by_swap(&self, base_offset: Offset) -> bool {
        self.swaps.iter().any(|swap| swap.removes(base_offset))
    }

    /// Returns the base offsets that follow `base_offset`, in rising order.
    pub fn base_offsets_after(&self, base_offset: Offset) -> &[Offset] {
        &self.base_offsets[self.base_offsets.partition_point(|other| *other <= base_offset)..]
    }

    /// Returns the segments of the checkpoint that have no file, and that neither retention nor compaction can have
    /// deleted.
    pub fn missing_segments(&self, checkpoint: &LogCheckpoint, after_clean_stop: bool) -> Vec<Loss> {
        let mut losses = Vec::new();
        for segment in &checkpoint.segments {
            let base_offset = segment.summary.base_offset;
            if segment.summary.size == 0 || self.base_offsets.binary_search(&base_offset).is_ok() {
                continue;
            }
            // Retention deletes the oldest segments and always leaves one. After a clean stop, it has not run since the
            // checkpoint.
            let precedes_all_files = self.base_offsets.first().is_some_and(|first| base_offset < *first);
            let may_have_expired = precedes_all_files && !after_clean_stop;
            if may_have_expired || self.is_removed_by_swap(base_offset) {
                continue;
            }
            let offsets = base_offset..segment.summary.next_offset;
            losses.push(Loss { file: log_path(&self.dir, base_offset), offsets });
        }
        losses
    }
}
