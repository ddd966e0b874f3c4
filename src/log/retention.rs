//! Dropping a log's oldest segments: for their age, for the log's size, or because their records were deleted.

use super::segment::{LOG, Segment, file_path, remove_indexes};
use super::{Log, LogError};
use crate::disk::if_found;
use crate::protocol::Offset;
use crate::record::to_ms;

impl Log {
    /// Hides the records before `offset`, which is at most the high watermark. The caller has made that durable.
    pub fn advance_start(&self, offset: Offset) {
        let mut state = self.state.lock();
        if offset > state.start {
            state.start = offset;
            state.epochs.trim(offset);
            state.watchers.wake();
        }
    }

    pub fn expire_producers(&self, silent_since_ms: i64) {
        self.state.lock().producers.expire(silent_since_ms);
    }

    /// Deletes the segments that are no longer to be kept. Blocks.
    pub fn enforce_retention(&self, now_ms: i64) -> Result<(), LogError> {
        let mut size = self.state.lock().segments.iter().map(|segment| u64::from(segment.size())).sum();
        while let Some(freed) = self.drop_oldest(size, now_ms)? {
            size = size.saturating_sub(freed);
        }
        Ok(())
    }

    /// Gives the size of the segment, if it was due.
    fn drop_oldest(&self, log_size: u64, now_ms: i64) -> Result<Option<u64>, LogError> {
        let chores = self.begin_chores()?;
        let (base, size, mut timestamp, is_last, settings, all_deleted) = {
            let state = self.state.lock();
            let is_last = state.segments.len() == 1;
            let deletable = |oldest: &&Segment| {
                oldest.next_offset() <= state.bounds().last_stable && (oldest.size() > 0 || !is_last)
            };
            let Some(oldest) = state.segments.front().filter(deletable) else { return Ok(None) };
            // Compaction may leave it ending short of the next one, and the log's start must not move over that gap.
            let all_deleted = state.segments.get(1).map_or(oldest.next_offset(), Segment::base) <= state.start;
            (oldest.base(), oldest.size(), oldest.max_timestamp(), is_last, state.settings.clone(), all_deleted)
        };
        let (disk, dir) = (self.store.disk(), self.dir());
        let path = file_path(&dir, base, LOG);
        if timestamp < 0 {
            timestamp = to_ms(disk.modified(&path)?);
        }
        let rest = log_size.saturating_sub(size.into());
        let reason = if all_deleted {
            "its records were deleted"
        } else if settings.delete && settings.retention_ms.is_some_and(|limit| now_ms.saturating_sub(timestamp) > limit)
        {
            "retention.ms"
        } else if settings.delete && settings.retention_bytes.is_some_and(|limit| rest >= limit) {
            "retention.bytes"
        } else {
            return Ok(None);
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
        // One name at a time becomes durable, since recovery takes a gap between segments for the log's end.
        disk.sync_dir(&dir)?;
        remove_indexes(disk, &dir, base)?;
        disk.remove_file(&path)?;
        let oldest = {
            let mut state = self.state.lock();
            let oldest = state.segments.pop_front();
            state.relink_segments();
            oldest
        };
        disk.sync_dir(&dir)?;
        drop((chores, oldest, last_handle));
        tracing::info!(
            partition = self.name(),
            "deleted the segment at offset {base} ({reason}); the log starts at {start}"
        );
        Ok(Some(size.into()))
    }
}
