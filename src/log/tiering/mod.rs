//! What a log knows of its *remote segments*, the copies of its older batches in the object store.
//!
//! ```text
//!          log start      local log start      remote end      log end
//!              v                 v                 v              v
//! remote:   [.......) [.......) [.......) [........)
//! local:                         [..........) [..........) [......)
//! ```
//!
//! The log never calls the store. A read before the local log start offset fails with `LogError::Remote`, which names
//! the segment to read instead. Each node rolls its own segments, so local and remote boundaries need not agree.
//!
//! The metadata log holds the list, and only `Topics` changes it. A local segment is deleted only once every in-sync
//! node has the records of the remote segments that cover it. The remote segments count as part of the log only while
//! they reach the local log start offset, so a consumer never meets a gap between the two parts. A standby's list can
//! fall short for a while, because it gets the list and the records separately.
//!
//! | Module | Job |
//! |---|---|
//! | `list` | holds the remote segments of one log |
//! | `copy` | chooses the offsets to copy next |
//! | `expiry` | applies `retention.ms` and `retention.bytes` to both parts |
//! | `object_id` | names objects |

mod copy;
mod expiry;
mod list;
mod object_id;

use std::sync::atomic::Ordering;

pub use list::{RemoteSegment, RemoteSegmentChanges, RemoteSegments};
pub use object_id::{ObjectId, WriterId};

use super::state::LogState;
use super::{Log, LogError, LogManager};
use crate::protocol::Offset;

/// No more segments are copied while the broker has this many remote ones. Each takes about 70 bytes of memory.
pub const MAX_REMOTE_SEGMENTS: usize = 500_000;

impl LogManager {
    /// Returns the number of remote segments of all logs.
    pub fn remote_segment_count(&self) -> usize {
        self.remote_segment_count.load(Ordering::Relaxed)
    }
}

impl Log {
    /// Returns the first offset that can be read from the disk.
    pub fn local_log_start_offset(&self) -> Offset {
        self.state.lock().local_log_start_offset()
    }

    /// Returns the offset after the last remote segment, or `None` if there is none.
    pub fn remote_end_offset(&self) -> Option<Offset> {
        self.state.lock().remote_end_offset()
    }

    /// Returns all remote segments, oldest first.
    pub fn remote_segments(&self) -> Vec<RemoteSegment> {
        self.state.lock().remote_segments.iter().copied().collect()
    }

    /// Returns the size of all remote segments in bytes, without their indexes.
    pub fn remote_size(&self) -> u64 {
        self.state.lock().remote_segments.size()
    }

    /// Returns the remote segment that holds `offset`, or else the first one after it.
    pub fn remote_segment_at(&self, offset: Offset) -> Option<RemoteSegment> {
        self.state.lock().remote_segments.ending_after(offset).next().copied()
    }

    /// Returns the first remote segment that ends after both `offset` and the log start offset, and has a batch that
    /// reaches `timestamp`. That batch may lie before either offset, and the disk may hold the segment's records too.
    pub fn remote_segment_reaching_time(&self, timestamp: i64, offset: Offset) -> Option<RemoteSegment> {
        let state = self.state.lock();
        state.remote_segments.first_reaching_time(timestamp, offset.max(state.log_start_offset())).copied()
    }

    /// Applies changes that this node's metadata log holds. They allow no local segment to be deleted until
    /// `commit_remote_segments` is called.
    pub fn apply_remote_segments(&self, changes: &RemoteSegmentChanges) {
        let mut state = self.state.lock();
        self.change_remote_segments(&mut state, |segments| segments.apply(changes));
        state.adopt_remote_epochs();
    }

    /// Records that every in-sync node knows the remote segments before `offset`.
    pub fn commit_remote_segments(&self, offset: Offset) {
        self.state.lock().remote_segments.commit_until(offset);
    }

    /// Forgets the remote segments that lie wholly before `offset`, and returns their base offsets. The caller has made
    /// it durable that the log does not need them.
    pub fn remove_remote_segments_before(&self, offset: Offset) -> Vec<Offset> {
        self.change_remote_segments(&mut self.state.lock(), |segments| segments.remove_before(offset))
    }

    /// Every change of the list goes through here, so that the broker's count stays right.
    pub(super) fn change_remote_segments<T>(
        &self,
        state: &mut LogState,
        change: impl FnOnce(&mut RemoteSegments) -> T,
    ) -> T {
        let count_before = state.remote_segments.len();
        let result = change(&mut state.remote_segments);
        self.manager.remote_segment_count.fetch_add(state.remote_segments.len(), Ordering::Relaxed);
        self.manager.remote_segment_count.fetch_sub(count_before, Ordering::Relaxed);
        result
    }

    /// Moves the end of a log that has no local segment forward to `offset`, over records that are only in the store.
    /// Returns false, and changes nothing, if the log has a local segment.
    ///
    /// This writes nothing. The next append creates a segment whose name tells recovery where the local part starts.
    pub fn start_local_log_at(&self, offset: Offset) -> Result<bool, LogError> {
        let _file_lock = self.lock_files()?;
        let mut state = self.state.lock();
        let has_no_segments = state.segments.is_empty();
        if has_no_segments && offset > state.log_end_offset() {
            state.restart_at(offset);
        }
        Ok(has_no_segments)
    }

    /// Makes a log that ends before its last remote segment does continue after that segment. That is the state of a
    /// log whose files are missing, and of a standby that is promoted before it has caught up. Nobody may be appending.
    ///
    /// Returns whether local segments were deleted, which the checkpoint may still describe. This blocks on the disk.
    pub fn continue_after_remote_segments(&self) -> Result<bool, LogError> {
        let _file_lock = self.lock_files()?;
        let mut state = self.state.lock();
        let Some(remote_end_offset) = state.remote_end_offset().filter(|end| *end > state.log_end_offset()) else {
            return Ok(false);
        };
        let segments = std::mem::take(&mut state.segments);
        state.restart_at(remote_end_offset);
        drop(state);

        if segments.is_empty() {
            return Ok(false);
        }
        drop(segments);
        self.disk().remove_dir(&self.dir())?;
        self.disk().sync_dir(self.manager.root())?;
        tracing::warn!(
            partition = self.name(),
            "the object store has later records than the disk; the log continues after them, at {remote_end_offset}"
        );
        Ok(true)
    }
}
