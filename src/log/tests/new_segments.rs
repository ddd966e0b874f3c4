//! A write to very many new partitions shares the rounds of the group commit with the other writes.

use std::sync::Arc;

use super::fixture::small_batch;
use crate::blocking::Blocking;
use crate::disk::Disk;
use crate::log::{Log, LogKind, LogManager, LogSpec};
use crate::protocol::{LeaderEpoch, Offset, Uuid};
use crate::testing::topic_settings;

const NEW_LOGS: i32 = 120;

/// Returns a log whose first segment exists, and has not been synced.
fn log_with_new_segment(manager: &Arc<LogManager>, partition: i32, kind: LogKind) -> Arc<Log> {
    let spec = LogSpec {
        name: format!("t-{partition}"),
        topic_id: Uuid::max(),
        partition,
        kind,
        settings: Arc::new(topic_settings(&[])),
        leader_epoch: LeaderEpoch(0),
        deleted_before: Offset(0),
    };
    let log = Log::new(manager, spec);
    log.roll(&log.lock_files().unwrap(), None).unwrap();
    log
}

#[test]
fn appends_to_new_segments_wait_for_later_rounds_and_other_appends_do_not() {
    let dir = tempfile::tempdir().unwrap();
    let manager = LogManager::start(Disk::default(), dir.path().into(), 1000, None).unwrap();
    let new_logs: Vec<_> = (0..NEW_LOGS).map(|index| log_with_new_segment(&manager, index, LogKind::User)).collect();
    let coordinator_log = log_with_new_segment(&manager, NEW_LOGS, LogKind::Internal);
    let old_log = log_with_new_segment(&manager, NEW_LOGS + 1, LogKind::User);
    old_log.sync().unwrap();
    let appends_at_once = |log: &Arc<Log>| log.append(&small_batch(), 0, Blocking::Forbidden).is_ok();

    // No round can end while the redo log is locked, as if the disk were slow.
    let slow_disk = manager.redo_log.lock();
    let (appended, waiting): (Vec<_>, Vec<_>) = new_logs.iter().partition(|log| appends_at_once(log));
    assert!(!appended.is_empty() && !waiting.is_empty(), "{} were appended", appended.len());
    assert!(appends_at_once(&old_log));
    assert!(appends_at_once(&coordinator_log));
    drop(slow_disk);

    for log in waiting {
        log.append(&small_batch(), 0, Blocking::Allowed).unwrap();
    }
    manager.stop();
    for log in &new_logs {
        assert_eq!(log.offset_snapshot().high_watermark, Offset(1));
    }
}
