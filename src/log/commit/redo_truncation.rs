//! Takes the entries about truncated batches out of the redo log, without a checkpoint of all logs.
//!
//! A frame cannot be changed in place, because a torn write would end its file there. So a file is cut off before the
//! first frame that has such an entry, and the logs in the frames from there on are synced in their segments first. A
//! truncation usually removes the last few rounds, so those logs are few more than the truncated ones.

use std::collections::HashMap;
use std::sync::Arc;

use super::redo::FILE_NAMES;
use super::redo_index::visit_entries;
use super::{PendingRedoEntry, RedoEntry};
use crate::blocking::in_parallel;
use crate::disk::{File, if_found};
use crate::log::state::LogOffsetMetadata;
use crate::log::{Log, LogError, LogManager};
use crate::protocol::TopicIdPartition;

/// A truncation works on this many logs at once. Writes wait for it, so even a few logs get a thread each.
pub const TRUNCATION_THREADS: usize = 64;

/// Where each truncated log ends now. A log whose directory was removed has `None`, and loses all of its entries,
/// because recovery concludes from any entry that the directory is durable.
type NewEnds = HashMap<TopicIdPartition, Option<LogOffsetMetadata>>;

/// The frames of one file, from the first that has an entry about truncated batches.
struct RemovedFrames {
    position: u64,
    /// The last entry of each log in these frames.
    last_entries: HashMap<TopicIdPartition, RedoEntry>,
}

impl LogManager {
    /// Removes every entry that lies past the new end of its log. The caller holds the checkpoint lock, and syncs the
    /// data directory afterwards. This blocks on the disk, and holds up the rounds.
    pub(in crate::log) fn remove_redo_entries_past(
        &self,
        new_ends: &NewEnds,
        all_logs: &[Arc<Log>],
    ) -> Result<(), LogError> {
        let mut redo_log = self.redo_log.lock();
        redo_log.remove_free_files()?;

        let mut synced_ends = Vec::new();
        for (index, name) in FILE_NAMES.into_iter().enumerate() {
            let Some(file) = if_found(self.disk().open(&self.root().join(name)))? else { continue };

            if let Some(RemovedFrames { position, last_entries }) = find_removed_frames(&file, new_ends)? {
                let logs: Vec<_> = all_logs.iter().filter(|log| last_entries.contains_key(&log.id)).collect();
                for result in in_parallel(&logs, TRUNCATION_THREADS, |log| log.sync()) {
                    result?;
                }
                file.truncate(position)?;
                redo_log.on_file_truncated(index, position);

                let of_other_logs = last_entries.into_values().filter(|entry| !new_ends.contains_key(&entry.log));
                synced_ends.extend(of_other_logs.map(|entry| PendingRedoEntry::without_copy(entry.log, entry.end)));
            }

            // Even a file that shows no such entry can have one on the disk, from before it was last reused.
            file.mark_dirty();
            file.sync()?;
        }

        if !synced_ends.is_empty() {
            // A failure loses no records. It only keeps recovery from telling damage in them from a torn write.
            let _ = redo_log.append(&synced_ends);
        }
        Ok(())
    }
}

fn find_removed_frames(file: &File, new_ends: &NewEnds) -> Result<Option<RemovedFrames>, LogError> {
    let mut removed: Option<RemovedFrames> = None;
    // The entries of the current frame, while no frame is to be removed.
    let mut frame_entries = Vec::new();
    let mut frame_start = 0;

    visit_entries(file, |entry, place| {
        if let Some(removed) = &mut removed {
            removed.last_entries.insert(entry.log, entry);
            return;
        }
        if place.frame_start != frame_start {
            frame_start = place.frame_start;
            frame_entries.clear();
        }
        frame_entries.push(entry);

        let Some(new_end) = new_ends.get(&entry.log) else { return };
        if new_end.is_none_or(|new_end| entry.end.is_after(&new_end)) {
            let last_entries = frame_entries.iter().map(|entry| (entry.log, *entry)).collect();
            removed = Some(RemovedFrames { position: frame_start, last_entries });
        }
    })?;
    Ok(removed)
}
