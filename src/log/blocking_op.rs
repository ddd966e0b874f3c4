//! The slow steps that an operation on a log may turn out to need, and the loop that does them and tries again.

use std::io;

use parking_lot::MutexGuard;

use super::manager::disk_limit::SEGMENT_OVERHEAD_BYTES;
use super::segment::{INDEXES, LOG, Segment, file_path, remove_indexes};
use super::state::{LogState, Phase};
use super::{Log, LogError};
use crate::blocking::Blocking;
use crate::disk::{WritePriority, if_found};
use crate::protocol::Offset;
use crate::record::now_ms;

/// Segments are named by their base offsets. One that has gone meanwhile needs nothing done.
pub(super) enum BlockingOp {
    Open(Offset),
    MapIndexes(Offset),
    FlushIndexes,
    Roll {
        after: Option<Offset>,
    },
    RefillReserve(WritePriority),
    /// For this many bytes, under `log.disk.max.bytes`.
    MakeRoom(u32),
    /// Another chore has paused the log.
    Wait,
}

/// Why an operation stopped before it changed anything.
pub(super) enum TryError {
    WouldBlock(BlockingOp),
    Failed(LogError),
}

impl From<BlockingOp> for TryError {
    fn from(chore: BlockingOp) -> Self {
        Self::WouldBlock(chore)
    }
}

impl From<LogError> for TryError {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

/// Proof that the caller holds `Log::chores`.
pub(super) type Chores<'a> = MutexGuard<'a, ()>;

impl Log {
    pub(super) fn with_state<T>(
        &self,
        on: Blocking,
        mut work: impl FnMut(&mut LogState) -> Result<T, TryError>,
    ) -> Result<T, LogError> {
        loop {
            let outcome = match &mut *self.state.lock() {
                LogState { phase: Phase::Deleted, .. } => return Err(LogError::Deleted),
                state => work(state),
            };
            match outcome {
                Ok(done) => return Ok(done),
                Err(TryError::Failed(error)) => return Err(error),
                Err(TryError::WouldBlock(_)) if on == Blocking::Forbidden => return Err(LogError::WouldBlock),
                Err(TryError::WouldBlock(chore)) => self.perform(chore)?,
            }
        }
    }

    /// Waits for other chores to end.
    pub(super) fn begin_chores(&self) -> Result<Chores<'_>, LogError> {
        let chores = self.file_lock.lock();
        if self.state.lock().phase == Phase::Deleted { Err(LogError::Deleted) } else { Ok(chores) }
    }

    fn perform(&self, chore: BlockingOp) -> Result<(), LogError> {
        match chore {
            BlockingOp::Open(base) => self.open_segment(&self.begin_chores()?, base)?,
            BlockingOp::MapIndexes(base) => self.map_indexes(&self.begin_chores()?, base)?,
            BlockingOp::FlushIndexes => self.flush_indexes(&self.begin_chores()?)?,
            BlockingOp::Roll { after } => self.roll(&self.begin_chores()?, after)?,
            BlockingOp::RefillReserve(claim) => self.manager.disk().refill_reserve(claim)?,
            BlockingOp::MakeRoom(bytes) => {
                self.manager.cap.iter().try_for_each(|cap| cap.make_room(&self.manager, bytes))?
            }
            BlockingOp::Wait => drop(self.begin_chores()?),
        }
        Ok(())
    }

    /// Runs `work` while no append can.
    pub(super) fn paused<T>(&self, _: &Chores<'_>, work: impl FnOnce() -> T) -> T {
        self.state.lock().phase = Phase::Paused;
        let result = work();
        self.state.lock().phase = Phase::Open;
        result
    }

    fn open_segment(&self, chores: &Chores<'_>, base: Offset) -> Result<(), LogError> {
        let Some(slot) = self.state.lock().segment(base).map(|segment| segment.file.clone()) else { return Ok(()) };
        match if_found(self.manager.files.fill(&slot, || self.manager.disk().open(&file_path(&self.dir(), base, LOG))))?
        {
            Some(_) => Ok(()),
            None => self.rebuild_segment(chores, base).map(drop),
        }
    }

    fn map_indexes(&self, chores: &Chores<'_>, base: Offset) -> Result<(), LogError> {
        for (which, (extension, _)) in INDEXES.into_iter().enumerate() {
            let mapping = self.state.lock().segment(base).and_then(|segment| segment.indexes[which].mapping());
            let Some(mapping) = mapping else { continue };
            let path = file_path(&self.dir(), base, extension);
            match self.manager.maps.fill(&mapping.slot, || mapping.load(self.manager.disk(), &path)) {
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!("{} is missing or damaged; rebuilding it", path.display());
                    return self.rebuild_segment(chores, base).map(drop);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Writes the last segment's new index entries. Those of the others were written when they were sealed.
    pub(super) fn flush_indexes(&self, _: &Chores<'_>) -> io::Result<()> {
        let flush =
            self.state.lock().segments.back().filter(|last| last.has_unwritten_entries()).map(Segment::begin_flush);
        let Some(flush) = flush else { return Ok(()) };
        flush.write(self.manager.disk(), &self.dir())?;
        if let Some(segment) = self.state.lock().segment(flush.base) {
            segment.end_flush(&flush);
        }
        Ok(())
    }

    /// Begins a new segment, if the last one is still the one named.
    pub(super) fn roll(&self, chores: &Chores<'_>, after: Option<Offset>) -> io::Result<()> {
        if self.state.lock().segments.back().map(Segment::base) != after {
            return Ok(());
        }
        if after.is_some() {
            self.sync_first_name()?;
        }
        self.paused(chores, || {
            let base = {
                let mut state = self.state.lock();
                let stable = state.stable_at_end();
                if let Some(last) = state.segments.back_mut() {
                    last.index_max_timestamp();
                    last.set_stable_at_end(stable);
                }
                state.log_end_offset
            };
            self.flush_indexes(chores)?;
            let segment = self.create_segment(base)?;
            let mut state = self.state.lock();
            state.unsynced.note_new_file(after.is_none());
            state.push_segment(segment);
            let visible = state.high_watermark;
            state.advance_high_watermark(visible);
            Ok(())
        })
    }

    pub(super) fn create_segment(&self, base: Offset) -> io::Result<Segment> {
        let (disk, dir, mut segment) = (self.manager.disk(), self.dir(), Segment::new(base, now_ms()));
        self.manager.cap.iter().for_each(|cap| cap.spend(SEGMENT_OVERHEAD_BYTES));
        disk.create_dir(&dir)?;
        // The log file comes last: were it left behind empty, recovery would find it amid the older segment's offsets.
        remove_indexes(disk, &dir, base)?;
        segment.flush_indexes(disk, &dir)?;
        self.manager.files.fill(&segment.file, || disk.open_or_create(&file_path(&dir, base, LOG)))?;
        Ok(segment)
    }
}
