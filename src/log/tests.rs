//! The log against a model: a list of the batches that were appended.

mod compaction;
mod model;
mod recovery;
mod transactions;

use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::*;
use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::protocol::Records;
use crate::record::{Batch, BatchBuilder, BatchHeader};
use crate::testing::topic_settings;

/// One log in a directory of its own, which can be stopped, killed and opened again.
struct Rig {
    dir: TempDir,
    settings: Arc<TopicSettings>,
    deleted_before: Offset,
    epoch: LeaderEpoch,
    store: Arc<LogManager>,
    log: Arc<Log>,
}

impl Rig {
    /// Segments of 2,000 bytes with an index entry every 150, and room for two open files.
    fn new(more: &[(&str, &str)]) -> Self {
        let tiny = [("internal.segment.bytes", "2000"), ("index.interval.bytes", "150"), ("retention.ms", "-1")];
        let (dir, settings) = (tempfile::tempdir().unwrap(), Arc::new(topic_settings(&[&tiny, more].concat())));
        let (store, log) = open(dir.path().into(), &settings, LeaderEpoch(0), Offset(0));
        Checkpoint::write(&store, Vec::new, false).unwrap();
        Self { dir, settings, deleted_before: Offset(0), epoch: LeaderEpoch(0), store, log }
    }

    fn checkpoint(&self, stopping: bool) {
        Checkpoint::write(&self.store, || vec![self.log.clone()], stopping).unwrap();
    }

    /// As after `kill -9`, unless a checkpoint was just taken.
    fn reopen(&mut self) {
        self.store.stop();
        self.epoch.0 += 1;
        (self.store, self.log) = open(self.dir.path().into(), &self.settings, self.epoch, self.deleted_before);
        Log::recover_all(std::slice::from_ref(&self.log), &Checkpoint::load(&self.store, true).unwrap()).unwrap();
    }

    fn append(&self, batch: &Batch<'_>) -> Result<Offset, LogError> {
        let appended = self.log.append(batch, 0, Blocking::Allowed)?;
        self.log.sync().unwrap();
        Ok(appended.base_offset)
    }

    fn read(&self, offset: i64, max_bytes: usize) -> Result<Vec<Batch<'static>>, LogError> {
        let found = self.log.read(
            Offset(offset),
            ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes, at_least_one: true },
            Blocking::Allowed,
        )?;
        Ok(batches_in(found.records))
    }

    /// The offsets of all records, as a consumer that reads from the start to the end sees them.
    fn offsets(&self) -> Vec<i64> {
        let (LogOffsetSnapshot { log_start_offset: mut next, high_watermark, .. }, mut offsets) =
            (self.log.offset_snapshot(), Vec::new());
        while next < high_watermark {
            let batches = self.read(next.0, 700).unwrap();
            for batch in &batches {
                batch.for_each(|record| offsets.push(record.offset(&batch.header).0)).unwrap();
            }
            next = batches.last().expect("a consumer gets further").header.next_offset();
        }
        offsets
    }

    /// The log's files whose names end like this, in order.
    fn files(&self, ending: &str) -> Vec<PathBuf> {
        let mut names = self.store.disk().list(&self.log.dir()).unwrap_or_default();
        names.sort();
        names.iter().filter(|name| name.ends_with(ending)).map(|name| self.log.dir().join(name)).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.store.stop();
    }
}

fn open(
    root: PathBuf,
    settings: &Arc<TopicSettings>,
    epoch: LeaderEpoch,
    start: Offset,
) -> (Arc<LogManager>, Arc<Log>) {
    let store = LogManager::start(Disk::default(), root, 2, None).unwrap();
    let (name, settings) = ("t-0".into(), settings.clone());
    let log = Log::new(
        &store,
        LogSpec {
            name,
            topic_id: Uuid::max(),
            index: 0,
            kind: LogKind::User,
            settings,
            leader_epoch: epoch,
            deleted_before: start,
        },
    );
    (store, log)
}

fn batches_in(records: Records) -> Vec<Batch<'static>> {
    let bytes = match records {
        Records::Bytes(bytes) => bytes.to_vec(),
        Records::File(range) => range.read().unwrap(),
    };
    let (mut rest, mut batches) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        let Batch { header, payload } = Batch::parse(rest).unwrap();
        batches.push(Batch { header, payload: payload.to_vec().into() });
        rest = &rest[header.size as usize..];
    }
    batches
}

fn batch(records: usize, value_bytes: usize, timestamp: i64) -> Batch<'static> {
    let mut builder = BatchBuilder::new(timestamp);
    (0..records).for_each(|_| builder.push(None, Some(&vec![b'x'; value_bytes])));
    builder.finish()
}

fn from_producer(batch: Batch<'static>, id: i64, base_sequence: i32) -> Batch<'static> {
    Batch::sealed(
        BatchHeader { producer_id: ProducerId(id), producer_epoch: 0, base_sequence, ..batch.header },
        batch.payload,
    )
}

#[test]
fn nothing_is_visible_before_its_ticket_is_complete() {
    let rig = Rig::new(&[]);
    rig.store.stop();
    let sent = from_producer(batch(2, 10, 0), 7, 0);
    let [first, retry] = [(); 2].map(|()| rig.log.append(&sent, 0, Blocking::Allowed).unwrap());
    assert!(!rig.store.is_durable(first.ticket) && !rig.store.is_durable(retry.ticket));
    assert_eq!((rig.log.offset_snapshot().high_watermark, rig.read(0, 100).unwrap().len()), (Offset(0), 0));
    rig.store.run_commits();
    assert!(rig.store.is_durable(first.ticket) && rig.store.is_durable(retry.ticket));
    assert_eq!(rig.offsets(), [0, 1]);
}

#[test]
fn under_page_cache_only_flush_messages_makes_an_append_wait() {
    let rig = Rig::new(&[("flush.messages", "3"), ("durability", "page-cache")]);
    let waits =
        [(); 4].map(|()| rig.log.append(&batch(1, 10, 0), 0, Blocking::Allowed).unwrap().ticket != Ticket::DONE);
    assert_eq!((waits, rig.offsets().len()), ([false, false, true, false], 4));
}

#[test]
fn a_change_to_fsync_syncs_what_came_before_and_a_retry_waits_for_that() {
    let rig = Rig::new(&[("durability", "page-cache")]);
    rig.store.stop();
    let sent = from_producer(batch(2, 10, 0), 7, 0);
    assert_eq!(rig.log.append(&sent, 0, Blocking::Allowed).unwrap().ticket, Ticket::DONE);
    rig.log.configure(topic_settings(&[]).into());
    let [retry, next] = [sent, batch(1, 10, 0)].map(|batch| rig.log.append(&batch, 0, Blocking::Allowed).unwrap());
    assert!(!rig.store.is_durable(retry.ticket) && !rig.store.is_durable(next.ticket));
    assert_eq!(rig.offsets(), [0, 1]);
    rig.store.run_commits();
    assert_eq!((rig.store.is_durable(retry.ticket), rig.offsets()), (true, vec![0, 1, 2]));
}

#[test]
fn after_a_change_to_page_cache_an_earlier_append_still_waits_for_its_sync() {
    let rig = Rig::new(&[]);
    rig.store.stop();
    let earlier = rig.log.append(&batch(1, 10, 0), 0, Blocking::Allowed).unwrap();
    rig.log.configure(topic_settings(&[("durability", "page-cache")]).into());
    assert_eq!(rig.log.append(&batch(1, 10, 0), 0, Blocking::Allowed).unwrap().ticket, Ticket::DONE);
    assert_eq!((rig.store.is_durable(earlier.ticket), rig.offsets()), (false, vec![0, 1]));
    rig.store.run_commits();
    assert_eq!((rig.store.is_durable(earlier.ticket), rig.offsets()), (true, vec![0, 1]));
}

#[test]
fn a_worker_is_sent_to_a_lane_for_a_new_segment_and_for_nothing_else() {
    let rig = Rig::new(&[]);
    assert!(matches!(rig.log.append(&batch(1, 10, 0), 0, Blocking::Forbidden), Err(LogError::WouldBlock)));
    assert_eq!(rig.files("").len(), 0);
    rig.append(&batch(1, 10, 0)).unwrap();
    assert_eq!(rig.log.append(&batch(1, 10, 0), 0, Blocking::Forbidden).unwrap().base_offset, Offset(1));
    assert!(
        rig.log
            .read(
                Offset(0),
                ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes: 1, at_least_one: true },
                Blocking::Forbidden
            )
            .is_ok()
    );
}

#[test]
fn a_segment_rolls_by_the_age_of_its_records() {
    let rig = Rig::new(&[("segment.ms", "100")]);
    [0, 100, 101, 150].iter().for_each(|time| assert!(rig.append(&batch(1, 10, *time)).is_ok()));
    let names: Vec<_> = rig.files(".log").iter().map(|path| path.file_name().unwrap().to_owned()).collect();
    assert_eq!(names, ["00000000000000000000.log", "00000000000000000002.log"]);
}

#[test]
fn a_quiet_logs_last_segment_expires_and_its_offsets_are_not_used_again() {
    let mut rig = Rig::new(&[("retention.ms", "1000")]);
    rig.append(&batch(3, 10, 5000)).unwrap();
    rig.log.enforce_retention(6000).unwrap();
    assert_eq!(rig.offsets(), [0, 1, 2]);
    rig.log.enforce_retention(6001).unwrap();
    rig.reopen();
    assert_eq!((rig.log.offset_snapshot().log_start_offset, rig.files(".log").len()), (Offset(3), 1));
    assert_eq!(rig.append(&batch(1, 10, 7000)).unwrap(), Offset(3));
}

#[test]
fn retention_by_size_keeps_at_least_that_much() {
    let rig = Rig::new(&[("retention.bytes", "3000")]);
    (0..10).for_each(|_| assert!(rig.append(&batch(1, 900, 0)).is_ok()));
    rig.log.enforce_retention(0).unwrap();
    assert_eq!(rig.offsets(), [6, 7, 8, 9]);
}

#[test]
fn each_leader_epoch_ends_where_the_next_one_wrote_first() {
    let mut rig = Rig::new(&[]);
    for records in [2, 0, 3] {
        (0..records).for_each(|_| assert!(rig.append(&batch(1, 10, 0)).is_ok()));
        rig.reopen();
    }
    let ends =
        [0, 1, 2, 3, 4].map(|epoch| rig.log.end_of_epoch(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0)));
    assert_eq!(ends, [Some((0, 2)), Some((0, 2)), Some((2, 5)), Some((3, 5)), None]);
}

#[test]
fn copies_keep_their_offsets_across_gaps_and_the_bounds_of_a_write() {
    let mut rig = Rig::new(&[]);
    let at = |offset: &i64| {
        let batch = batch(1, 30_000, *offset);
        Batch {
            header: BatchHeader { base_offset: Offset(*offset), leader_epoch: LeaderEpoch(0), ..batch.header },
            ..batch
        }
    };
    let offsets = Vec::from_iter((3..25).chain(40..43).chain([3 << 30]));
    let batches = Vec::from_iter(offsets.iter().map(at));
    let bytes = Vec::from_iter(batches.iter().flat_map(|it| [&it.header.to_bytes(), &it.payload[..]].concat()));
    rig.log.append_as_follower(&batches, &bytes).unwrap();
    rig.log.sync().unwrap();
    assert_eq!(rig.offsets(), offsets);
    assert_eq!(rig.log.find_by_time(20).unwrap().unwrap().offset, Offset(20));
    assert!(matches!(rig.log.append_as_follower(&batches, &bytes), Err(LogError::OutOfRange { .. })));
    rig.reopen();
    assert_eq!(rig.offsets(), offsets);
}
