//! Deletes a log's oldest segments: for their age, for the log's size, for the disk limit, or after DeleteRecords.
//!
//! A tiered log deletes only the local segments that are copied or lie before its start. `tiering::expiry` moves that
//! start.

use std::sync::Arc;
use std::time::SystemTime;

use super::segment::{Segment, log_path, remove_indexes};
use super::state::LogState;
use super::{Log, LogError};
use crate::disk::if_found;
use crate::protocol::Offset;
use crate::record::{now_ms, to_ms};
use crate::settings::TopicSettings;

/// What asks for a segment to be deleted.
#[derive(Clone, Copy)]
enum DeletionTrigger {
    /// The periodic check of `retention.ms` and `retention.bytes`, or of their local counterparts in a tiered log.
    Retention {
        now_ms: i64,
        log_size: u64,
    },
    DeleteRecords,
    /// The data directory has reached `log.disk.max.bytes`.
    DiskLimit(DiskLimitStage),
}

/// What the disk limit deletes. It does not begin a stage while any log has a segment to give in the one before.
#[derive(Clone, Copy)]
pub enum DiskLimitStage {
    /// Segments that are in the object store too.
    LocalCopies,
    /// The records of topics that are not tiered.
    Records,
}

/// Whether the object store has the records of a local segment.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CopyState {
    /// The log is not tiered.
    NotWanted,
    /// Deleting the segment would lose records, and leave a gap after the remote segments.
    Missing,
    /// Remote segments hold all of the records, and every in-sync node knows those segments.
    Committed,
}

impl CopyState {
    /// Returns the state of the local segment that ends at this offset.
    fn of_segment_before(end_offset: Offset, state: &LogState) -> Self {
        if !state.is_tiered() {
            Self::NotWanted
        } else if state.remote_segments.committed_end_offset().is_some_and(|committed| committed >= end_offset) {
            Self::Committed
        } else {
            Self::Missing
        }
    }
}

/// The facts about a log's oldest segment that decide whether it is deleted, copied out of the state lock.
struct DeletionCandidate {
    base_offset: Offset,
    size: u32,
    max_timestamp: i64,
    is_active: bool,
    /// Whether the whole segment lies before the local log start offset.
    is_before_log_start: bool,
    copy: CopyState,
    settings: Arc<TopicSettings>,
}

impl DeletionCandidate {
    /// Returns the oldest segment, unless it has to stay whatever the settings say.
    fn find(state: &LogState) -> Option<Self> {
        let oldest = state.segments.first()?;
        let second = state.segments.second();
        let is_active = second.is_none();
        if oldest.next_offset() > state.last_stable_offset() {
            return None;
        }
        if is_active && oldest.is_empty() {
            return None;
        }

        // Compaction can leave a gap between two segments, and the log start offset must not jump over that gap.
        let end_offset = second.map_or(oldest.next_offset(), Segment::base_offset);
        Some(Self {
            base_offset: oldest.base_offset(),
            size: oldest.size(),
            max_timestamp: oldest.max_timestamp(),
            is_active,
            is_before_log_start: end_offset <= state.local_log_start_offset(),
            copy: CopyState::of_segment_before(end_offset, state),
            settings: state.settings.clone(),
        })
    }

    /// Returns why the segment is to be deleted, in the words of the log line, or `None` if it stays.
    fn deletion_reason(&self, trigger: DeletionTrigger) -> Option<&'static str> {
        if self.is_before_log_start {
            return Some("its records were deleted");
        }
        match trigger {
            DeletionTrigger::Retention { now_ms, log_size } if self.copy == CopyState::NotWanted => {
                self.breached_retention(now_ms, log_size)
            }
            DeletionTrigger::Retention { now_ms, log_size } => self.breached_local_retention(now_ms, log_size),
            DeletionTrigger::DiskLimit(stage) => self.belongs_to(stage).then_some("log.disk.max.bytes"),
            DeletionTrigger::DeleteRecords => None,
        }
    }

    fn breached_retention(&self, now_ms: i64, log_size: u64) -> Option<&'static str> {
        if !self.settings.delete {
            None
        } else if self.is_older_than(self.settings.retention_ms, now_ms) {
            Some("retention.ms")
        } else if self.is_beyond(self.settings.retention_bytes, log_size) {
            Some("retention.bytes")
        } else {
            None
        }
    }

    fn breached_local_retention(&self, now_ms: i64, log_size: u64) -> Option<&'static str> {
        let tiering = &self.settings.remote;
        if tiering.is_copy_disabled {
            None
        } else if self.is_older_than(tiering.local_retention_ms, now_ms) {
            Some("local.retention.ms")
        } else if self.is_beyond(tiering.local_retention_bytes, log_size) {
            Some("local.retention.bytes")
        } else {
            None
        }
    }

    fn is_older_than(&self, limit_ms: Option<i64>, now_ms: i64) -> bool {
        let age_ms = now_ms.saturating_sub(self.max_timestamp);
        limit_ms.is_some_and(|limit| age_ms > limit)
    }

    fn is_beyond(&self, limit_bytes: Option<u64>, log_size: u64) -> bool {
        let size_without_segment = log_size.saturating_sub(self.size.into());
        limit_bytes.is_some_and(|limit| size_without_segment >= limit)
    }

    fn belongs_to(&self, stage: DiskLimitStage) -> bool {
        match stage {
            DiskLimitStage::LocalCopies => self.copy == CopyState::Committed || self.is_before_log_start,
            DiskLimitStage::Records => self.copy == CopyState::NotWanted && self.settings.delete,
        }
    }
}

impl Log {
    /// Hides the records before `offset`, which is at most the high watermark. The caller has made the offset durable.
    pub fn delete_before(&self, offset: Offset) {
        self.state.lock().delete_before(offset);
    }

    /// Returns the offset given to the last DeleteRecords. The log start offset may be higher, but it is not durable:
    /// a crash can bring back the last segment that retention deleted.
    pub fn deleted_before(&self) -> Offset {
        self.state.lock().deleted_before
    }

    /// Forgets the producers that have no open transaction and have not written since this time.
    pub fn expire_producers(&self, idle_since_ms: i64) {
        self.state.lock().producers.expire(idle_since_ms, now_ms());
    }

    /// Deletes the segments that the topic's retention no longer keeps. This blocks on the disk.
    pub fn enforce_retention(&self, now_ms: i64) -> Result<(), LogError> {
        let mut log_size = self.size();
        while let Some(freed_bytes) = self.delete_oldest_segment(DeletionTrigger::Retention { now_ms, log_size })? {
            log_size = log_size.saturating_sub(freed_bytes);
        }
        Ok(())
    }

    /// Returns whether the topic's retention no longer keeps the segment that has this offset.
    pub fn is_past_retention(&self, offset: Offset, now_ms: i64) -> bool {
        let state = self.state.lock();
        let settings = &state.settings;
        let mut segments = state.segments.ending_after(offset);
        let Some(segment) = segments.next() else { return false };

        let age_ms = now_ms.saturating_sub(segment.max_timestamp());
        let is_too_old = segment.max_timestamp() >= 0 && settings.retention_ms.is_some_and(|limit| age_ms > limit);
        let later_bytes = segments.map(|later| u64::from(later.size()));
        let is_too_large = settings.retention_bytes.is_some_and(|limit| later_bytes.sum::<u64>() >= limit);
        settings.delete && (is_too_old || is_too_large)
    }

    /// Deletes the segments that lie before the log start offset. This blocks on the disk.
    pub fn delete_segments_before_start(&self) -> Result<(), LogError> {
        while self.delete_oldest_segment(DeletionTrigger::DeleteRecords)?.is_some() {}
        Ok(())
    }

    /// Returns when the segment that `delete_segment_for_disk_limit` would delete was last written.
    pub(super) fn oldest_deletable_segment_time(&self, stage: DiskLimitStage) -> Option<SystemTime> {
        let candidate = DeletionCandidate::find(&self.state.lock())?;
        if !candidate.belongs_to(stage) {
            return None;
        }
        let stat = self.disk().stat(&self.segment_path(candidate.base_offset)).ok()?;
        Some(stat.modified)
    }

    /// Deletes the oldest segment to make room under `log.disk.max.bytes`. Returns its size if it could be deleted.
    pub(super) fn delete_segment_for_disk_limit(&self, stage: DiskLimitStage) -> Result<Option<u64>, LogError> {
        match self.delete_oldest_segment(DeletionTrigger::DiskLimit(stage)) {
            Err(LogError::Deleted) => Ok(None),
            other => other,
        }
    }

    /// Returns the size of the local segments that the disk limit could delete now, one after the other.
    pub(super) fn deletable_size(&self) -> u64 {
        let state = self.state.lock();
        let Some(oldest) = DeletionCandidate::find(&state) else { return 0 };
        if oldest.belongs_to(DiskLimitStage::Records) {
            return state.segments.size();
        }
        let end_offset = state.remote_segments.committed_end_offset().unwrap_or_default();
        let copied = state.segments.iter().take_while(|segment| segment.next_offset() <= end_offset);
        copied.map(|segment| u64::from(segment.size())).sum()
    }

    /// Returns the size and the base offset of the active segment, if the log would copy that segment once it is closed.
    pub(super) fn active_segment_awaiting_copy(&self) -> Option<(u32, Offset)> {
        let state = self.state.lock();
        let active = state.segments.last().filter(|_| state.copies_segments())?;
        Some((active.size(), active.base_offset()))
    }

    /// Closes the active segment that has this base offset, so that it can be copied. This blocks on the disk.
    pub(super) fn roll_for_copy(&self, base_offset: Offset) -> Result<(), LogError> {
        let Ok(file_lock) = self.lock_files() else { return Ok(()) };
        Ok(self.roll(&file_lock, Some(base_offset))?)
    }

    /// Deletes the oldest segment if `trigger` applies to it, and returns its size.
    fn delete_oldest_segment(&self, trigger: DeletionTrigger) -> Result<Option<u64>, LogError> {
        let file_lock = self.lock_files()?;
        let Some(mut candidate) = DeletionCandidate::find(&self.state.lock()) else { return Ok(None) };
        let base_offset = candidate.base_offset;
        let disk = self.disk();
        let dir = self.dir();
        let path = log_path(&dir, base_offset);

        // A segment whose records have no timestamps is as old as its last write.
        if candidate.max_timestamp < 0 {
            candidate.max_timestamp = to_ms(disk.stat(&path)?.modified);
        }
        let Some(reason) = candidate.deletion_reason(trigger) else { return Ok(None) };

        if candidate.is_active {
            // An empty segment has to stay, because its name tells recovery at which offset the log continues.
            self.roll(&file_lock, Some(base_offset))?;
        }
        if candidate.copy == CopyState::Missing && !candidate.is_before_log_start {
            // The segment is closed now, so it gets copied, and a later check deletes it.
            return Ok(None);
        }
        let Some(new_start) = self.advance_start_past(&candidate) else { return Ok(None) };
        self.save_producers_before(&file_lock, new_start)?;

        // Freeing a large file takes long, and happens when its last handle is closed. This handle outlives the lock.
        let last_handle = if_found(disk.open(&path))?;

        // The sync makes the next segment's name and the previous deletion durable. Without it, a power cut after
        // segments 0 and 100 were deleted could bring back only segment 0, and leave a gap. It could also keep the
        // deletion of the only segment and lose its successor, and with that the log end offset.
        disk.sync_dir(&dir)?;
        remove_indexes(disk, &dir, base_offset)?;
        disk.remove_file(&path)?;
        let segment = self.state.lock().segments.pop_first();

        drop(file_lock);
        drop(segment);
        if let Some(file) = last_handle {
            file.free_gradually();
        }
        let part = if candidate.copy == CopyState::NotWanted { "log" } else { "local log" };
        tracing::info!(
            partition = self.name(),
            "deleted the segment at offset {base_offset} ({reason}); the {part} starts at {new_start}"
        );
        Ok(Some(candidate.size.into()))
    }

    /// Moves the local log start offset to the second segment, and returns that segment's base offset. Returns `None` if
    /// the candidate has grown since it was examined, or its tiering has changed; the next check then examines it again.
    fn advance_start_past(&self, candidate: &DeletionCandidate) -> Option<Offset> {
        let mut state = self.state.lock();
        if state.segments.first()?.size() != candidate.size {
            return None;
        }
        let new_start = state.segments.second()?.base_offset();
        if CopyState::of_segment_before(new_start, &state) != candidate.copy {
            return None;
        }
        state.advance_local_log_start_offset(new_start);
        Some(new_start)
    }
}
