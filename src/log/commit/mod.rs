//! One round of commits, and making one log durable. A round copies small writes to the redo log, and syncs the
//! segments of the other logs side by side.

pub(super) mod checkpoint;
pub(super) mod redo;
pub(super) mod scheduler;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commit::redo::Entry;
use super::state::{LogOffsetMetadata, LogState, Phase};
use super::{Log, LogManager, Ticket};
use crate::blocking::SyncPool;
use crate::disk::File;
use crate::protocol::Offset;
use crate::settings::TopicSettings;

/// Syncs that run at once. More gave no shorter rounds.
const SYNC_THREADS: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRIES: u32 = 300;
/// A log with more than this in a round is synced by itself, which costs less than writing it all twice.
const MAX_REDONE_BYTES: u32 = 32 << 10;

/// Threads pay only where there are many logs to wait for.
pub(super) fn threads_for(logs: &[Arc<Log>]) -> usize {
    SYNC_THREADS.min(logs.len().div_ceil(16))
}

impl LogManager {
    /// Runs rounds until `stop`, or until a sync fails: then no further ticket is ever completed.
    pub(super) fn run_commits(&self) {
        let mut crew = SyncPool::new(|log: Arc<Log>| log.sync());
        while let Some(logs) = self.commits.begin_round() {
            let (mut retries, began) = (0..MAX_RETRIES, *self.stats.round_began.lock().insert(Instant::now()));
            while let Err(error) = self.commit(&logs, &mut crew) {
                if self.disk().failure().is_some() || self.commits.is_stopping() || retries.next().is_none() {
                    return self.disk().fail(&error);
                }
                // No sync was tried: a directory could not be opened, for want of a descriptor as a rule.
                tracing::error!("acknowledgements are held up: {error}");
                std::thread::sleep(RETRY_PAUSE);
            }
            self.commits.end_round();
            self.stats.round_began.lock().take();
            self.stats.sync_times.note(began.elapsed());
        }
    }

    fn commit(&self, logs: &[Arc<Log>], crew: &mut SyncPool<Arc<Log>>) -> io::Result<()> {
        let (mut copied, mut copies, mut synced, mut notes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for log in logs {
            let (entry, segment) = log.enter_round();
            let (logs, entries) =
                if segment.is_some() { (&mut copied, &mut copies) } else { (&mut synced, &mut notes) };
            logs.push(log.clone());
            entries.push((entry, segment));
        }
        let helpers = synced.len().min(SYNC_THREADS).saturating_sub(copies.is_empty().into());
        crew.begin(synced, helpers);
        if !copies.is_empty() {
            if self.redo.lock().append(&copies).and_then(|redo| redo.sync()).is_ok() {
                copied.iter().zip(&copies).for_each(|(log, (entry, _))| log.state.lock().note_durable(entry.end));
            } else {
                crew.begin(copied, copies.len().min(SYNC_THREADS) - 1);
                notes.extend(copies.drain(..).map(|(entry, _)| (Entry { bytes: 0, ..entry }, None)));
            }
        }
        crew.finish()?;
        let mut redo = self.redo.lock();
        if !notes.is_empty() {
            // Without the notes, recovery only knows less.
            let _ = redo.append(&notes);
        }
        if redo.wants_checkpoint() {
            self.checkpoint_wanted.notify_one();
        }
        Ok(())
    }
}

impl LogState {
    fn note_durable(&mut self, mark: LogOffsetMetadata) {
        if (mark.offset, mark.segment) > (self.unsynced.durable.offset, self.unsynced.durable.segment) {
            self.unsynced.durable = mark;
        }
        self.advance_high_watermark(mark);
    }
}

/// What of a log may not be on the disk yet.
#[derive(Default)]
pub(super) struct Unsynced {
    /// Up to here, segments or the redo log have it.
    pub durable: LogOffsetMetadata,
    /// The base offset of the first segment that may have unsynced writes.
    pub first_segment: Offset,
    /// How many files were made in the log's directory, and how many of those names are durable.
    names: u32,
    synced_names: u32,
    /// Whether the directory's own name may not be durable.
    new_dir: bool,
    /// Whether the round of `last_ticket` has yet to look at the log.
    enlisted: bool,
    pub last_ticket: Ticket,
    /// For `flush.messages` and `flush.ms`: how many records no sync was requested for, and when the first came.
    records: i64,
    since_ms: i64,
}

impl Unsynced {
    pub fn note_new_file(&mut self, in_new_dir: bool) {
        self.names += 1;
        self.new_dir |= in_new_dir;
    }

    pub fn add(&mut self, records: i32, now_ms: i64) {
        if self.records == 0 {
            self.since_ms = now_ms;
        }
        self.records += i64::from(records);
    }

    pub fn is_due(&self, settings: &TopicSettings, now_ms: i64) -> bool {
        self.records >= settings.flush_messages || (self.records > 0 && now_ms - self.since_ms >= settings.flush_ms)
    }

    pub fn awaits_flush_ms(&self, settings: &TopicSettings) -> bool {
        self.records > 0 && settings.flush_ms < i64::MAX
    }
}

impl Log {
    pub(super) fn request_sync(self: &Arc<Self>, state: &mut LogState) -> Ticket {
        let unsynced = &mut state.unsynced;
        if !unsynced.enlisted {
            (unsynced.enlisted, unsynced.last_ticket) = (true, self.manager.commits.enlist(self.clone()));
        }
        unsynced.records = 0;
        unsynced.last_ticket
    }

    /// Complete when all that has been appended so far is visible.
    pub fn last_ticket(&self) -> Ticket {
        self.state.lock().unsynced.last_ticket
    }

    /// From here on, an append needs the next round. Also gives the segment, if the redo log is to take its new bytes.
    fn enter_round(&self) -> (Entry, Option<Arc<File>>) {
        let mut state = self.state.lock();
        state.unsynced.enlisted = false;
        let (Unsynced { durable, names, synced_names, .. }, end) = (&state.unsynced, state.end_mark());
        let bytes = end.position.wrapping_sub(durable.position);
        // Recovery restores bytes, but no names.
        let fits = names == synced_names && durable.segment == end.segment && (1..=MAX_REDONE_BYTES).contains(&bytes);
        let segment = state.segments.back().filter(|_| fits).and_then(|last| last.file.get());
        (Entry { log: self.key, end, bytes: if segment.is_some() { bytes } else { 0 } }, segment)
    }

    /// Makes all that has been appended so far durable in the segments, and visible. Blocks.
    #[cfg_attr(test, track_caller)]
    pub fn sync(&self) -> io::Result<()> {
        #[cfg(test)]
        let _site = self.manager.disk().enter_sync_site();
        let (names, new_dir, end) = {
            let state = self.state.lock();
            let unsynced = &state.unsynced;
            ((unsynced.names > unsynced.synced_names).then_some(unsynced.names), unsynced.new_dir, state.end_mark())
        };
        self.sync_files()?;
        names.map_or(Ok(()), |names| self.sync_names(names, new_dir))?;
        self.state.lock().note_durable(end);
        Ok(())
    }

    /// Recovery takes the lowest segment for the log's start, so a later one must not outlast the first.
    pub(super) fn sync_first_name(&self) -> io::Result<()> {
        let Unsynced { names, new_dir, .. } = self.state.lock().unsynced;
        if new_dir { self.sync_names(names, true) } else { Ok(()) }
    }

    fn sync_names(&self, names: u32, new_dir: bool) -> io::Result<()> {
        match self.manager.disk().sync_dir(&self.dir()) {
            Err(_) if self.state.lock().phase == Phase::Deleted => return Ok(()),
            other => other?,
        }
        if new_dir {
            self.manager.disk().sync_dir(self.manager.root())?;
        }
        let unsynced = &mut self.state.lock().unsynced;
        (unsynced.synced_names, unsynced.new_dir) = (unsynced.synced_names.max(names), false);
        Ok(())
    }

    /// A file that is not open has no unsynced writes: the cache sees to that.
    fn sync_files(&self) -> io::Result<()> {
        let (files, last_segment) = {
            let state = self.state.lock();
            let recent =
                state.segments.iter().rev().take_while(|segment| segment.base() >= state.unsynced.first_segment);
            (recent.filter_map(|segment| segment.file.get()).collect::<Vec<_>>(), state.end_mark().segment)
        };
        files.iter().rev().try_for_each(|file| file.sync())?;
        let unsynced = &mut self.state.lock().unsynced;
        unsynced.first_segment = unsynced.first_segment.max(last_segment);
        Ok(())
    }
}
