//! A log for tests, and the batches to fill it with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::log::commit::run_group_commit;
use crate::log::compact::ThrottlerHandle;
use crate::log::{
    Appended, Checkpoint, Cleaner, IsolationLevel, Log, LogError, LogKind, LogManager, LogSpec, LogTruncations,
    ReadLimit, Throttler,
};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Records, Uuid};
use crate::record::{Batch, BatchBuilder, BatchHeader};
use crate::settings::TopicSettings;
use crate::testing::{cleaner_settings, topic_settings};

/// An offset map of this size holds all keys of any test.
pub const LARGE_MAP_BYTES: usize = 1 << 20;
/// The file cache is this small, so that segments are closed and opened again all the time.
const MAX_OPEN_FILES: usize = 2;

/// One log in a directory of its own, which can be stopped, killed and opened again.
pub struct TestLog {
    pub dir: TempDir,
    pub settings: Arc<TopicSettings>,
    /// The offset of the last DeleteRecords, which the broker would keep in its metadata.
    pub deleted_before: Offset,
    leader_epoch: LeaderEpoch,
    pub manager: Arc<LogManager>,
    pub log: Arc<Log>,
}

impl TestLog {
    /// Creates a log with segments of 2,000 bytes and an index entry every 150, unless `overrides` say otherwise.
    pub fn new(overrides: &[(&str, &str)]) -> Self {
        let defaults = [("internal.segment.bytes", "2000"), ("index.interval.bytes", "150"), ("retention.ms", "-1")];
        let settings = Arc::new(topic_settings(&[&defaults, overrides].concat()));
        let dir = tempfile::tempdir().unwrap();
        let manager = start_manager(dir.path());
        let log = new_log(&manager, &settings, LeaderEpoch(0), Offset(0));

        Checkpoint::write(&manager, Vec::new).unwrap();
        Self { dir, settings, deleted_before: Offset(0), leader_epoch: LeaderEpoch(0), manager, log }
    }

    /// Takes the checkpoint of a running broker.
    pub fn checkpoint(&self) {
        Checkpoint::write(&self.manager, || vec![self.log.clone()]).unwrap();
    }

    /// Takes the checkpoint of a clean stop.
    pub fn final_checkpoint(&self) {
        Checkpoint::write_at_stop(&self.manager, || vec![self.log.clone()]).unwrap();
    }

    pub fn checkpoint_path(&self) -> PathBuf {
        self.dir.path().join("checkpoint")
    }

    pub fn remove_checkpoint(&self) {
        Disk::default().remove_file(&self.checkpoint_path()).unwrap();
    }

    /// Recovers the log under a new leader epoch. Without a checkpoint just before, this is a start after `kill -9`.
    pub fn reopen(&mut self) {
        // Recovery then skips its check of the tail, and leaves damage before the recovery point for reads to find.
        let after_clean_stop = true;
        let checkpoint = self.start_again(after_clean_stop);
        Log::recover_all(std::slice::from_ref(&self.log), &checkpoint).unwrap();
    }

    /// Recovers the log like `reopen`, as a start does that knows that the last stop was not clean.
    pub fn reopen_after_unclean_stop(&mut self) {
        let after_clean_stop = false;
        let checkpoint = self.start_again(after_clean_stop);
        Log::recover_all(std::slice::from_ref(&self.log), &checkpoint).unwrap();
    }

    /// Recovers the log as a start does that finds a truncation in the metadata log.
    pub fn reopen_with_pending_truncation(&mut self, end_offset: Offset) {
        let after_clean_stop = false;
        let checkpoint = self.start_again(after_clean_stop);
        self.log.recover_until(&checkpoint, end_offset).unwrap();
        self.manager.reset_checkpoint_and_redo_log(|| vec![self.log.clone()]).unwrap();
    }

    /// Replaces the manager and the log with new ones, and returns the checkpoint to recover from.
    fn start_again(&mut self, after_clean_stop: bool) -> Checkpoint {
        self.manager.stop();
        self.leader_epoch.0 += 1;
        self.manager = start_manager(self.dir.path());
        self.log = new_log(&self.manager, &self.settings, self.leader_epoch, self.deleted_before);
        Checkpoint::load(&self.manager, after_clean_stop).unwrap()
    }

    /// Removes the batches that reach past `end_offset`.
    pub fn truncate(&mut self, end_offset: Offset) {
        assert!(self.manager.scheduler.block_until_complete(self.log.last_ticket()));
        let ends = [(self.log.clone(), end_offset)];
        let truncations = LogTruncations::plan(&self.manager, &ends).unwrap();
        let Some(planned) = truncations.planned().first() else { return };

        self.deleted_before = planned.deleted_before;
        self.log = new_log(&self.manager, &self.settings, self.leader_epoch, self.deleted_before);
        let cut_logs = truncations.cut(vec![self.log.clone()]).unwrap();
        cut_logs.make_durable(vec![self.log.clone()]).unwrap();
    }

    /// Ends the commit thread, so that tickets stay incomplete until `run_pending_commits`.
    pub fn stop_commit_thread(&self) {
        self.manager.stop();
    }

    /// Runs the rounds that were requested since `stop_commit_thread`.
    pub fn run_pending_commits(&self) {
        run_group_commit(&self.manager);
    }

    /// Appends a batch and makes it durable. Returns its base offset.
    pub fn append(&self, batch: &Batch<'_>) -> Offset {
        let appended = self.append_unsynced(batch);
        self.log.sync().unwrap();
        appended.base_offset
    }

    /// Appends a batch without waiting for its ticket.
    pub fn append_unsynced(&self, batch: &Batch<'_>) -> Appended {
        self.log.append(batch, 0, Blocking::Allowed).unwrap()
    }

    /// Appends a batch, and then starts a new segment.
    pub fn append_and_roll(&self, batch: &Batch<'_>) {
        self.append(batch);
        self.roll();
    }

    /// Starts a new segment, unless the active one is empty.
    pub fn roll(&self) {
        let active = match self.log.state.lock().segments.last() {
            Some(active) if !active.is_empty() => active.base_offset(),
            _ => return,
        };
        self.log.roll(&self.log.lock_files().unwrap(), Some(active)).unwrap();
    }

    /// Deletes the records before `offset`, and the segments that hold only such records.
    pub fn delete_records(&mut self, offset: Offset) {
        self.deleted_before = offset;
        self.log.delete_before(offset);
        self.log.enforce_retention(0).unwrap();
    }

    /// Returns the batches from `offset` on, including those without records.
    pub fn read(&self, offset: i64, max_bytes: usize) -> Result<Vec<Batch<'static>>, LogError> {
        let info = self.log.read_batches(Offset(offset)..Offset::MAX, uncommitted(max_bytes), Blocking::Allowed)?;
        Ok(parse_batches(info.records))
    }

    /// Returns the batches that a consumer gets when it reads the whole log in small fetches.
    pub fn batches(&self) -> Vec<Batch<'static>> {
        let offsets = self.log.offset_snapshot();
        let mut next_offset = offsets.log_start_offset;
        let mut batches = Vec::new();
        while next_offset < offsets.high_watermark {
            let fetched = self.read(next_offset.0, 700).unwrap();
            next_offset = fetched.last().expect("a consumer makes progress").header.next_offset();
            batches.extend(fetched);
        }
        batches
    }

    /// Returns the offsets of all records in `batches`.
    pub fn offsets(&self) -> Vec<i64> {
        let mut offsets = Vec::new();
        for batch in self.batches() {
            batch.for_each_record(|record| offsets.push(record.offset(&batch.header).0)).unwrap();
        }
        offsets
    }

    /// Returns the paths in the log's directory that end with `suffix`, in order.
    pub fn files(&self, suffix: &str) -> Vec<PathBuf> {
        let dir = self.log.dir();
        let mut names = Disk::default().list(&dir).unwrap_or_default();
        names.sort();
        names.iter().filter(|name| name.ends_with(suffix)).map(|name| dir.join(name)).collect()
    }

    /// Returns an unthrottled cleaner, which works until the handle is dropped.
    pub fn cleaner(&self, map_bytes: usize) -> (Cleaner, ThrottlerHandle) {
        let (throttler, handle) = Throttler::new(f64::INFINITY);
        (Cleaner::new(self.manager.clone(), self.log.kind, cleaner_settings(map_bytes), throttler), handle)
    }

    pub fn run_cleaner_round(&self, cleaner: &mut Cleaner, now_ms: i64) {
        cleaner.run_round(|| now_ms, || Checkpoint::write(&self.manager, || vec![self.log.clone()]));
    }

    /// Has a new cleaner examine the log once.
    pub fn compact(&self, map_bytes: usize, now_ms: i64) {
        let (mut cleaner, _handle) = self.cleaner(map_bytes);
        // This puts the log into the cleaner's queue, even if it has not changed.
        self.log.configure(self.settings.clone());
        self.run_cleaner_round(&mut cleaner, now_ms);
    }
}

impl Drop for TestLog {
    fn drop(&mut self) {
        self.manager.stop();
    }
}

fn start_manager(root: &Path) -> Arc<LogManager> {
    LogManager::start(Disk::default(), root.into(), MAX_OPEN_FILES, None).unwrap()
}

fn new_log(
    manager: &Arc<LogManager>,
    settings: &Arc<TopicSettings>,
    leader_epoch: LeaderEpoch,
    deleted_before: Offset,
) -> Arc<Log> {
    let spec = LogSpec {
        name: "t-0".into(),
        topic_id: Uuid::max(),
        partition: 0,
        kind: LogKind::User,
        settings: settings.clone(),
        leader_epoch,
        deleted_before,
    };
    Log::new(manager, spec)
}

/// Returns the limit of a `read_uncommitted` fetch.
pub fn uncommitted(max_bytes: usize) -> ReadLimit {
    ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes, at_least_one: true }
}

/// Splits the result of a read into its batches, and checks that all of them are whole and intact.
pub fn parse_batches(records: Records) -> Vec<Batch<'static>> {
    let bytes = match records {
        Records::Bytes(bytes) => bytes.to_vec(),
        Records::File(range) => range.read().unwrap(),
    };
    let mut rest = &bytes[..];
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let Batch { header, payload } = Batch::parse(rest).unwrap();
        batches.push(Batch { header, payload: payload.to_vec().into() });
        rest = &rest[header.size as usize..];
    }
    batches
}

/// Returns a batch of records without keys.
pub fn batch(record_count: usize, value_bytes: usize, timestamp: i64) -> Batch<'static> {
    let value = vec![b'x'; value_bytes];
    let mut builder = BatchBuilder::new(timestamp);
    for _ in 0..record_count {
        builder.push(None, Some(&value));
    }
    builder.finish()
}

/// Returns a batch of one small record.
pub fn small_batch() -> Batch<'static> {
    batch(1, 10, 0)
}

/// Returns the batch as an idempotent producer would send it.
pub fn from_producer(batch: Batch<'static>, producer_id: i64, base_sequence: i32) -> Batch<'static> {
    let header = BatchHeader { producer_id: ProducerId(producer_id), producer_epoch: 0, base_sequence, ..batch.header };
    Batch::from_parts(header, batch.payload)
}
