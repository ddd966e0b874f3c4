//! The slow steps that an append or a read may turn out to need, and the loop that performs them and tries again.

use std::io;

use parking_lot::MutexGuard;

use super::manager::SEGMENT_OVERHEAD_BYTES;
use super::segment::{IndexKind, Segment, index_path, log_path, remove_indexes};
use super::state::{LogPhase, LogState};
use super::{Log, LogError};
use crate::blocking::{Blocking, PANIC_CAUSE};
use crate::disk::{WritePriority, if_found};
use crate::protocol::Offset;
use crate::record::now_ms;

/// A step that may wait for the disk, and so must not run under the state lock.
///
/// A step names a segment by its base offset, and does nothing if that segment has been deleted in the meantime.
pub enum BlockingOp {
    /// Opens the segment's `.log` file.
    OpenSegment(Offset),
    /// Maps the segment's index files into memory.
    MapIndexes(Offset),
    /// Writes the new index entries of the active segment.
    FlushIndexes,
    /// Starts a new segment after `active`, which is `None` in a log without segments.
    Roll { active: Option<Offset> },
    /// Refills the disk's reserve as far as a write of this priority requires.
    RefillReserve(WritePriority),
    /// Deletes segments until this many bytes fit under `log.disk.max.bytes`.
    MakeRoom { bytes: u32 },
    /// Waits for the holder of the file lock, who has paused appends.
    WaitUntilResumed,
    /// Waits until the next round of the group commit can take another log with a new segment.
    WaitForRoomInRound,
    /// Forgets idle producers of all logs, to make room for a new one.
    EvictIdleProducers,
}

/// Why an attempt stopped before it changed anything.
pub enum TryError {
    /// The attempt can be repeated after this step.
    WouldBlock(BlockingOp),
    Failed(LogError),
}

impl From<BlockingOp> for TryError {
    fn from(op: BlockingOp) -> Self {
        Self::WouldBlock(op)
    }
}

impl From<LogError> for TryError {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

/// A function that takes this guard requires its caller to hold `Log::file_lock`.
pub type FileLockGuard<'a> = MutexGuard<'a, ()>;

impl Log {
    /// Runs `attempt` under the state lock. Each time it asks for a blocking step, this releases the lock, performs the
    /// step and runs `attempt` again. If the caller may not block, this fails with `LogError::WouldBlock` instead.
    pub(super) fn with_state<T>(
        &self,
        blocking: Blocking,
        mut attempt: impl FnMut(&mut LogState) -> Result<T, TryError>,
    ) -> Result<T, LogError> {
        loop {
            let mut state = self.state.lock();
            if state.phase == LogPhase::Deleted {
                return Err(LogError::Deleted);
            }
            let result = attempt(&mut state);
            drop(state);

            match result {
                Ok(value) => return Ok(value),
                Err(TryError::Failed(error)) => return Err(error),
                Err(TryError::WouldBlock(_)) if blocking == Blocking::Forbidden => return Err(LogError::WouldBlock),
                Err(TryError::WouldBlock(op)) => self.perform(op)?,
            }
        }
    }

    /// Waits for the file lock. Fails if the log has been deleted, because its paths may then belong to a new topic.
    pub(super) fn lock_files(&self) -> Result<FileLockGuard<'_>, LogError> {
        let file_lock = self.file_lock.lock();
        if self.state.lock().phase == LogPhase::Deleted {
            return Err(LogError::Deleted);
        }
        Ok(file_lock)
    }

    /// Runs `work` while appends wait.
    pub(super) fn with_appends_paused<T>(&self, _: &FileLockGuard<'_>, work: impl FnOnce() -> T) -> T {
        self.state.lock().phase = LogPhase::Paused;
        let result = work();
        self.state.lock().phase = LogPhase::Open;
        result
    }

    fn perform(&self, op: BlockingOp) -> Result<(), LogError> {
        match op {
            BlockingOp::OpenSegment(base_offset) => self.open_segment(&self.lock_files()?, base_offset)?,
            BlockingOp::MapIndexes(base_offset) => self.map_indexes(&self.lock_files()?, base_offset)?,
            BlockingOp::FlushIndexes => self.flush_indexes(&self.lock_files()?)?,
            BlockingOp::Roll { active } => self.roll(&self.lock_files()?, active)?,
            BlockingOp::RefillReserve(priority) => self.disk().refill_reserve(priority)?,
            BlockingOp::MakeRoom { bytes } => self.manager.make_room(bytes)?,
            BlockingOp::WaitUntilResumed => self.wait_until_resumed()?,
            BlockingOp::WaitForRoomInRound => self.wait_for_room_in_round()?,
            BlockingOp::EvictIdleProducers => self.manager.producer_limits.evict_idle(),
        }
        Ok(())
    }

    fn wait_until_resumed(&self) -> Result<(), LogError> {
        let _file_lock = self.lock_files()?;
        // Only a panic releases the file lock without resuming the appends.
        if self.state.lock().phase == LogPhase::Paused {
            return Err(std::io::Error::other(PANIC_CAUSE).into());
        }
        Ok(())
    }

    /// Opens a segment's file, and rebuilds the segment if the file has vanished.
    fn open_segment(&self, file_lock: &FileLockGuard<'_>, base_offset: Offset) -> Result<(), LogError> {
        let slot = self.state.lock().segments.get(base_offset).map(|segment| segment.file.clone());
        let Some(slot) = slot else { return Ok(()) };

        let opened = self.manager.open_files.get_or_load(&slot, || self.disk().open(&self.segment_path(base_offset)));
        if if_found(opened)?.is_none() {
            self.rebuild_segment(file_lock, base_offset)?;
        }
        Ok(())
    }

    /// Maps a segment's indexes, and rebuilds the segment if one of them is missing or damaged.
    fn map_indexes(&self, file_lock: &FileLockGuard<'_>, base_offset: Offset) -> Result<(), LogError> {
        for kind in IndexKind::ALL {
            let mapping = self.state.lock().segments.get(base_offset).and_then(|segment| segment.index_mapping(kind));
            let Some(mapping) = mapping else { continue };

            let path = index_path(&self.dir(), base_offset, kind);
            match self.manager.index_maps.get_or_load(&mapping.slot, || mapping.load(self.disk(), &path)) {
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!("{} is missing or damaged; rebuilding it", path.display());
                    return self.rebuild_segment(file_lock, base_offset);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Writes the active segment's new index entries. The other segments wrote all of theirs when they were sealed.
    pub(super) fn flush_indexes(&self, _: &FileLockGuard<'_>) -> io::Result<()> {
        let flush = match self.state.lock().segments.last() {
            Some(active) if active.has_unwritten_index_entries() => active.begin_index_flush(),
            _ => return Ok(()),
        };
        flush.write(self.disk(), &self.dir())?;
        if let Some(segment) = self.state.lock().segments.get_mut(flush.base_offset) {
            segment.end_index_flush(&flush);
        }
        Ok(())
    }

    /// Seals the segment whose base offset is `active`, and starts a new one. Does nothing if another thread has
    /// already rolled that segment.
    pub(super) fn roll(&self, file_lock: &FileLockGuard<'_>, active: Option<Offset>) -> io::Result<()> {
        if self.state.lock().segments.last().map(Segment::base_offset) != active {
            return Ok(());
        }
        let is_first_segment = active.is_none();
        if !is_first_segment {
            self.sync_first_segment_name()?;
        }

        self.with_appends_paused(file_lock, || {
            let base_offset = self.seal_active_segment();
            self.flush_indexes(file_lock)?;
            let segment = self.create_segment(base_offset)?;

            let mut state = self.state.lock();
            if is_first_segment {
                state.flush.mark_dir_created();
            } else {
                state.flush.mark_dir_changed();
            }
            state.segments.push(segment);
            state.move_high_watermark_to_active_segment();
            Ok(())
        })
    }

    /// Seals the active segment, if there is one, and returns the base offset for the next segment.
    fn seal_active_segment(&self) -> Offset {
        let mut state = self.state.lock();
        let last_stable_offset = state.last_stable_offset_at_end();
        if let Some(active) = state.segments.last_mut() {
            active.seal(last_stable_offset);
        }
        state.log_end_offset()
    }

    fn create_segment(&self, base_offset: Offset) -> io::Result<Segment> {
        let disk = self.disk();
        let dir = self.dir();
        let mut segment = Segment::new(base_offset, now_ms());
        if let Some(limit) = &self.manager.disk_limit {
            limit.spend(SEGMENT_OVERHEAD_BYTES);
        }

        disk.create_dir(&dir)?;
        remove_indexes(disk, &dir, base_offset)?;
        segment.flush_indexes(disk, &dir)?;
        // The `.log` file is created last. If a later step could fail, appends might continue in the old segment, and
        // recovery would find an empty segment in the middle of that segment's offsets.
        self.manager.open_files.get_or_load(&segment.file, || disk.open_or_create(&log_path(&dir, base_offset)))?;
        Ok(segment)
    }
}
