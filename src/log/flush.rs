//! Tracks which parts of a log may not be on the disk yet, and syncs them.
//!
//! A batch survives a power cut only if three things are durable: its bytes, the name of its segment in the log's
//! directory, and the name of that directory in the data directory.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::commit::{PendingRedoEntry, RedoEntry};
use super::segment::Segment;
use super::state::{LogOffsetMetadata, LogPhase, LogState};
use super::{Log, LogEnd, LogKind, Ticket};
use crate::protocol::Offset;
use crate::settings::{Durability, TopicSettings};

/// A log with more new bytes than this in one round is synced in its segment, which costs less than writing it twice.
const MAX_REDO_COPY_BYTES: u32 = 32 << 10;
/// An append that waits for room in a round checks this often whether the disk has failed.
const FAILURE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a log has written and not yet made durable.
#[derive(Default)]
pub struct FlushState {
    /// Everything before this boundary is durable, in the segments or in the redo log.
    durable_end: LogOffsetMetadata,
    /// The base offset of the first segment that may have unsynced writes.
    first_unsynced_segment: Offset,
    /// Counts the files that were created, replaced or removed in the log's directory.
    dir_changes: u32,
    /// The value that `dir_changes` had when the last completed sync of the directory began.
    dir_changes_synced: u32,
    /// The value that `dir_changes` had when the directory itself was last created. Only a sync that began after that
    /// makes the directory's own name durable.
    dir_changes_at_creation: u32,
    /// Whether the log is waiting for the round of `last_ticket` to begin.
    pending: bool,
    /// Whether that round has to sync the log. Under `page-cache`, a leader's round only has to reach the standbys.
    needs_sync: bool,
    last_ticket: Ticket,
    /// The number of records for which no sync was requested. `flush.messages` limits it.
    unflushed_records: i64,
    /// When the first of the unflushed records was appended. `flush.ms` limits its age.
    unflushed_since_ms: i64,
}

/// What one sync of a log's directory covers.
#[derive(Clone, Copy)]
struct DirSync {
    dir_changes: u32,
    /// Whether the data directory has to be synced too.
    is_dir_new: bool,
}

impl FlushState {
    /// Returns the ticket of the last sync that was requested.
    pub fn last_ticket(&self) -> Ticket {
        self.last_ticket
    }

    /// Has the next sync include the log's directory, in which a file was created, replaced or removed.
    pub fn mark_dir_changed(&mut self) {
        self.dir_changes += 1;
    }

    /// Has the next sync include the log's directory and, because that may be new, the data directory.
    pub fn mark_dir_created(&mut self) {
        self.mark_dir_changed();
        self.dir_changes_at_creation = self.dir_changes;
    }

    /// Raises the durable end. Syncs can finish out of order, so a lower boundary changes nothing.
    pub fn advance_durable_end(&mut self, boundary: LogOffsetMetadata) {
        if boundary.is_after(&self.durable_end) {
            self.durable_end = boundary;
        }
    }

    /// Sets the durable end after a recovery or a repair, which can change its position without changing its offset.
    pub fn reset_durable_end(&mut self, boundary: LogOffsetMetadata) {
        self.durable_end = boundary;
    }

    /// Counts records that were appended under `page-cache`.
    pub fn add_unflushed_records(&mut self, count: i32, now_ms: i64) {
        if self.unflushed_records == 0 {
            self.unflushed_since_ms = now_ms;
        }
        self.unflushed_records += i64::from(count);
    }

    /// Keeps `flush.ms` from requesting another sync, because the log is closed.
    pub fn forget_unflushed_records(&mut self) {
        self.unflushed_records = 0;
    }

    /// Returns whether the records before `offset` and the names of all files would survive a power cut.
    pub fn is_durable_up_to(&self, offset: Offset) -> bool {
        self.durable_end.offset >= offset && !self.has_unsynced_dir_entries()
    }

    /// Returns whether `flush.messages` or `flush.ms` requires a sync now.
    pub fn is_due(&self, settings: &TopicSettings, now_ms: i64) -> bool {
        if self.unflushed_records >= settings.flush_messages {
            return true;
        }
        self.unflushed_records > 0 && now_ms - self.unflushed_since_ms >= settings.flush_ms
    }

    /// Returns whether `flush.ms` will require a sync even if nothing more is appended.
    pub fn awaits_flush_ms(&self, settings: &TopicSettings) -> bool {
        self.unflushed_records > 0 && settings.flush_ms < i64::MAX
    }

    /// Returns the number of bytes between the durable end and `log_end`, if a copy in the redo log is enough to make
    /// them durable.
    fn bytes_for_redo_log(&self, log_end: LogOffsetMetadata) -> Option<u32> {
        // Recovery can restore bytes from the redo log, but it cannot restore a file whose name was lost.
        if self.has_unsynced_dir_entries() {
            return None;
        }
        // An entry of the redo log holds bytes of only one segment.
        if self.durable_end.segment_base_offset != log_end.segment_base_offset {
            return None;
        }
        let bytes = log_end.position.checked_sub(self.durable_end.position)?;
        (1..=MAX_REDO_COPY_BYTES).contains(&bytes).then_some(bytes)
    }

    fn has_unsynced_dir_entries(&self) -> bool {
        self.dir_changes > self.dir_changes_synced
    }

    fn begin_dir_sync(&self) -> DirSync {
        DirSync { dir_changes: self.dir_changes, is_dir_new: self.dir_changes_at_creation > self.dir_changes_synced }
    }

    fn end_dir_sync(&mut self, dir_sync: DirSync) {
        self.dir_changes_synced = self.dir_changes_synced.max(dir_sync.dir_changes);
    }
}

impl Log {
    /// Returns a ticket that is complete once consumers can read everything that has been appended so far.
    pub fn last_ticket(&self) -> Ticket {
        self.state.lock().flush.last_ticket
    }

    /// Has a round of the group commit make everything durable that has been appended so far.
    pub(super) fn request_sync(self: &Arc<Self>, state: &mut LogState) -> Ticket {
        let flush = &mut state.flush;
        if !flush.needs_sync {
            flush.needs_sync = true;
            if flush.has_unsynced_dir_entries() {
                self.manager.scheduler.count_dir_sync();
            }
        }
        flush.unflushed_records = 0;
        self.request_round(state)
    }

    /// Has the next round of the group commit take everything that has been appended so far.
    pub(super) fn request_round(self: &Arc<Self>, state: &mut LogState) -> Ticket {
        let flush = &mut state.flush;
        if !flush.pending {
            flush.pending = true;
            flush.last_ticket = self.manager.scheduler.schedule(self.clone());
        }
        flush.last_ticket = flush.last_ticket.with_min_in_sync(state.settings.min_in_sync);
        flush.last_ticket
    }

    /// Returns whether an append of this many records would add a sync of a directory to a round that has its fill of
    /// them. The coordinators write to few logs, and never wait.
    pub(super) fn would_overfill_round(&self, state: &LogState, record_count: i32) -> bool {
        let flush = &state.flush;
        if flush.needs_sync || !flush.has_unsynced_dir_entries() || self.kind == LogKind::Internal {
            return false;
        }
        let reaches_flush_messages = flush.unflushed_records + i64::from(record_count) >= state.settings.flush_messages;
        let requests_sync = state.settings.durability == Durability::Fsync || reaches_flush_messages;
        requests_sync && !self.manager.scheduler.has_room_for_dir_sync()
    }

    /// Blocks until the next round has room for this log, or for a short time. Fails if no round will come any more.
    pub(super) fn wait_for_room_in_round(&self) -> io::Result<()> {
        if let Some(failure) = self.disk().failure() {
            return Err(io::Error::other(failure));
        }
        self.manager.scheduler.wait_for_room_for_dir_sync(FAILURE_CHECK_INTERVAL);
        Ok(())
    }

    /// Fixes how much of the log the current round commits, and returns whether the round has to sync that. Any later
    /// append needs the next round.
    pub(super) fn begin_round(self: &Arc<Self>) -> (LogEnd, bool) {
        let mut state = self.state.lock();
        state.flush.pending = false;
        let needs_sync = std::mem::take(&mut state.flush.needs_sync);
        (LogEnd::new(self, &state), needs_sync)
    }

    /// Records that the log is durable up to `boundary`. On a single node that commits it.
    pub(super) fn mark_durable(&self, boundary: LogOffsetMetadata) {
        let mut state = self.state.lock();
        state.flush.advance_durable_end(boundary);
        if !self.waits_for_other_nodes() {
            state.advance_high_watermark(boundary);
        }
    }

    /// Returns the entry for the redo log that covers what has been appended so far.
    pub(super) fn redo_entry(&self) -> PendingRedoEntry {
        let state = self.state.lock();
        let end = state.log_end();
        if let Some(copied_bytes) = state.flush.bytes_for_redo_log(end)
            && let Some(file) = state.segments.last().and_then(|active| active.file.get())
        {
            return PendingRedoEntry { entry: RedoEntry { log: self.id, end, copied_bytes }, copy_from: Some(file) };
        }
        PendingRedoEntry::without_copy(self.id, end)
    }

    /// Makes everything that has been appended so far durable in the segments. This blocks on the disk.
    #[cfg_attr(test, track_caller)]
    pub fn sync(&self) -> io::Result<()> {
        #[cfg(test)]
        let _site = self.disk().enter_sync_site();

        let state = self.state.lock();
        let log_end = state.log_end();
        let dir_sync = state.flush.has_unsynced_dir_entries().then(|| state.flush.begin_dir_sync());
        drop(state);

        self.sync_segment_files()?;
        if let Some(dir_sync) = dir_sync {
            self.sync_dir_entries(dir_sync)?;
        }
        self.mark_durable(log_end);
        Ok(())
    }

    /// Makes the name of the log's first segment durable, if it is not yet. A roll calls this before it adds a segment.
    ///
    /// Otherwise a power cut could keep the name of the second segment and lose that of the first. Recovery would then
    /// take the second segment for the log's start, as if retention had deleted the first.
    pub(super) fn sync_first_segment_name(&self) -> io::Result<()> {
        let dir_sync = self.state.lock().flush.begin_dir_sync();
        if dir_sync.is_dir_new {
            self.sync_dir_entries(dir_sync)?;
        }
        Ok(())
    }

    fn sync_dir_entries(&self, dir_sync: DirSync) -> io::Result<()> {
        if let Err(error) = self.disk().sync_dir(&self.dir()) {
            // The directory of a deleted log may be gone, and nothing in it has to survive.
            let is_deleted = self.state.lock().phase == LogPhase::Deleted;
            return if is_deleted { Ok(()) } else { Err(error) };
        }
        if dir_sync.is_dir_new {
            self.disk().sync_dir(self.manager.root())?;
        }
        self.state.lock().flush.end_dir_sync(dir_sync);
        Ok(())
    }

    /// Syncs the open files of the segments that may have unsynced writes, oldest first. A file that is not open has
    /// none, because the file cache syncs a file before it closes the file.
    fn sync_segment_files(&self) -> io::Result<()> {
        let state = self.state.lock();
        let may_be_unsynced = |segment: &&Segment| segment.base_offset() >= state.flush.first_unsynced_segment;
        let newest_first = state.segments.iter().rev().take_while(may_be_unsynced);
        let files: Vec<_> = newest_first.filter_map(|segment| segment.file.get()).collect();
        let active_base_offset = state.log_end().segment_base_offset;
        drop(state);

        for file in files.iter().rev() {
            file.sync()?;
        }

        let mut state = self.state.lock();
        state.flush.first_unsynced_segment = state.flush.first_unsynced_segment.max(active_base_offset);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::FlushState;

    #[test]
    fn a_directory_that_is_created_again_during_a_sync_stays_new_until_the_next() {
        let mut flush = FlushState::default();
        flush.mark_dir_changed();
        let overtaken_sync = flush.begin_dir_sync();
        flush.mark_dir_created();
        flush.end_dir_sync(overtaken_sync);

        let next_sync = flush.begin_dir_sync();
        assert!(next_sync.is_dir_new);
        flush.end_dir_sync(next_sync);
        assert!(!flush.begin_dir_sync().is_dir_new);
    }
}
