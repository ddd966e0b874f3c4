//! Dropping a log's oldest segments: for their age, for the log's size, or because their records were deleted.

use std::time::SystemTime;

use super::segment::{LOG, Segment, file_path, remove_indexes};
use super::state::LogState;
use super::{Log, LogError};
use crate::disk::{File, if_found};
use crate::protocol::Offset;
use crate::record::to_ms;

/// Why segments are looked at.
#[derive(Clone, Copy)]
enum Occasion {
    /// At this time, in a log of this size.
    Retention {
        now_ms: i64,
        log_size: u64,
    },
    RecordsDeleted,
    Cap,
}

impl LogState {
    fn oldest_deletable(&self) -> Option<&Segment> {
        let (is_last, stable) = (self.segments.len() == 1, self.bounds().last_stable_offset);
        self.segments.front().filter(|oldest| oldest.next_offset() <= stable && (oldest.size() > 0 || !is_last))
    }
}

impl Log {
    /// Hides the records before `offset`, which is at most the high watermark. The caller has made that durable.
    pub fn delete_before(&self, offset: Offset) {
        self.state.lock().deleted_before = offset;
        self.advance_start(offset);
    }

    /// The start may be further, but a crash can bring back the last segment that retention took.
    pub fn deleted_before(&self) -> Offset {
        self.state.lock().deleted_before
    }

    fn advance_start(&self, offset: Offset) {
        let mut state = self.state.lock();
        if offset > state.log_start_offset {
            state.log_start_offset = offset;
            state.epochs.trim(offset);
            state.watchers.wake();
        }
    }

    pub fn expire_producers(&self, silent_since_ms: i64) {
        self.state.lock().producers.expire(silent_since_ms);
    }

    /// Deletes the segments that are no longer to be kept. Blocks.
    pub fn enforce_retention(&self, now_ms: i64) -> Result<(), LogError> {
        let mut log_size = self.size();
        while let Some(freed) = self.drop_oldest(Occasion::Retention { now_ms, log_size })? {
            log_size = log_size.saturating_sub(freed);
        }
        Ok(())
    }

    /// Deletes the segments that lie before the log's start. Blocks.
    pub fn drop_deleted_records(&self) -> Result<(), LogError> {
        while self.drop_oldest(Occasion::RecordsDeleted)?.is_some() {}
        Ok(())
    }

    /// When the segment that `drop_for_cap` would take was last written.
    pub(super) fn oldest_droppable(&self) -> Option<SystemTime> {
        let state = self.state.lock();
        let base = state.oldest_deletable().filter(|_| state.settings.delete)?.base();
        drop(state);
        Some(self.manager.disk().stat(&file_path(&self.dir(), base, LOG)).ok()?.modified)
    }

    pub(super) fn drop_for_cap(&self) -> Result<Option<u64>, LogError> {
        match self.drop_oldest(Occasion::Cap) {
            Err(LogError::Deleted) => Ok(None),
            other => other,
        }
    }

    /// Gives the size of the segment, if it was due.
    fn drop_oldest(&self, occasion: Occasion) -> Result<Option<u64>, LogError> {
        let chores = self.begin_chores()?;
        let (base, size, mut timestamp, is_last, settings, all_deleted) = {
            let state = self.state.lock();
            let is_last = state.segments.len() == 1;
            let Some(oldest) = state.oldest_deletable() else { return Ok(None) };
            // Compaction may leave it ending short of the next one, and the log's start must not move over that gap.
            let all_deleted =
                state.segments.get(1).map_or(oldest.next_offset(), Segment::base) <= state.log_start_offset;
            (oldest.base(), oldest.size(), oldest.max_timestamp(), is_last, state.settings.clone(), all_deleted)
        };
        let (disk, dir) = (self.manager.disk(), self.dir());
        let path = file_path(&dir, base, LOG);
        if timestamp < 0 {
            timestamp = to_ms(disk.stat(&path)?.modified);
        }
        let expired = |now_ms: i64| settings.retention_ms.is_some_and(|limit| now_ms.saturating_sub(timestamp) > limit);
        let spare = |all: u64| settings.retention_bytes.is_some_and(|limit| all.saturating_sub(size.into()) >= limit);
        let reason = match occasion {
            _ if all_deleted => "its records were deleted",
            _ if !settings.delete => return Ok(None),
            Occasion::Retention { now_ms, .. } if expired(now_ms) => "retention.ms",
            Occasion::Retention { log_size, .. } if spare(log_size) => "retention.bytes",
            Occasion::Cap => "log.disk.max.bytes",
            _ => return Ok(None),
        };
        if is_last {
            // An empty segment stays, whose name says where the log goes on.
            self.roll(&chores, Some(base))?;
        }
        let start = {
            let state = self.state.lock();
            // An append may have come in between; then the segment is judged anew next time.
            let next = state.segments.get(1).filter(|_| state.segments[0].size() == size);
            let Some(next) = next else { return Ok(None) };
            next.base()
        };
        self.advance_start(start);
        // Freeing a large file takes long, and happens when it is closed: after the lock is let go.
        let last_handle = if_found(disk.open(&path))?;
        // The next segment's name and the last removal come first, so that no crash leaves no segment, or a gap.
        disk.sync_dir(&dir)?;
        remove_indexes(disk, &dir, base)?;
        disk.remove_file(&path)?;
        let oldest = {
            let mut state = self.state.lock();
            let oldest = state.segments.pop_front();
            state.relink_segments();
            oldest
        };
        drop((chores, oldest));
        last_handle.into_iter().for_each(File::free_gently);
        tracing::info!(
            partition = self.name(),
            "deleted the segment at offset {base} ({reason}); the log starts at {start}"
        );
        Ok(Some(size.into()))
    }
}
