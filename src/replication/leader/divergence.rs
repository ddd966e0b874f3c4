//! Finds out, by leader epochs, whether a standby's log is a prefix of the leader's (KIP-101, KIP-279).
//!
//! Only one node ever writes in an epoch. So two logs that have a record of the same epoch at the same offset are equal up
//! to that record.

use std::sync::Arc;

use crate::log::Log;
use crate::protocol::{LeaderEpoch, Offset, OffsetAndEpoch};
use crate::replication::messages::{Divergence, StandbyLog};
#[cfg(test)]
use crate::replication::omitted_rules::Rule;

/// The answer that makes a standby empty its log.
const NOTHING_IN_COMMON: OffsetAndEpoch = OffsetAndEpoch { offset: Offset(0), epoch: LeaderEpoch::NONE };

/// Returns where the standby has to truncate its log, or `None` if the leader can continue it.
pub fn find_divergence(log: &Arc<Log>, standby_log: &StandbyLog) -> Option<Divergence> {
    let has_epoch = standby_log.last_epoch != LeaderEpoch::NONE;
    #[cfg(test)]
    let has_epoch = has_epoch && !Rule::TruncateByEpoch.is_omitted();

    let common_end = if !has_epoch {
        if standby_log.log_end_offset <= log.end().offset() {
            return None;
        }
        NOTHING_IN_COMMON
    } else {
        let epoch_end = log.end_of_epoch_in_whole_log(standby_log.last_epoch).unwrap_or(NOTHING_IN_COMMON);
        if epoch_end.epoch == standby_log.last_epoch && standby_log.log_end_offset <= epoch_end.offset {
            return None;
        }
        epoch_end
    };

    let StandbyLog { topic_id, partition, .. } = *standby_log;
    Some(Divergence { topic_id, partition, epoch: common_end.epoch, end_offset: common_end.offset })
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::blocking::Blocking;
    use crate::disk::Disk;
    use crate::log::{LogKind, LogManager, LogSpec};
    use crate::protocol::Uuid;
    use crate::record::BatchBuilder;
    use crate::testing::topic_settings;

    const MAX_OPEN_FILES: usize = 8;

    struct LeaderLog {
        log: Arc<Log>,
        manager: Arc<LogManager>,
        _dir: TempDir,
    }

    impl LeaderLog {
        /// Returns the log of a leader in `current_epoch`, with one record of each of `record_epochs`.
        fn new(record_epochs: &[i32], current_epoch: i32) -> Self {
            let dir = TempDir::new().unwrap();
            let manager = LogManager::start(Disk::default(), dir.path().into(), MAX_OPEN_FILES, None).unwrap();
            let spec = LogSpec {
                name: "topic-0".into(),
                topic_id: Uuid::from_u128(1),
                partition: 0,
                kind: LogKind::User,
                settings: Arc::new(topic_settings(&[])),
                leader_epoch: LeaderEpoch(0),
                deleted_before: Offset(0),
            };
            let log = Log::new(&manager, spec);

            for epoch in record_epochs {
                let mut batch = BatchBuilder::new(0);
                batch.push(None, Some(b"value"));
                log.set_leader_epoch(LeaderEpoch(*epoch));
                log.append(&batch.finish(), 0, Blocking::Allowed).unwrap();
            }
            log.set_leader_epoch(LeaderEpoch(current_epoch));
            Self { log, manager, _dir: dir }
        }

        /// Returns the epoch and the end offset with which the leader answers a standby, if their logs diverge.
        fn answer(&self, last_epoch: i32, log_end_offset: i64) -> Option<(i32, i64)> {
            let standby_log = StandbyLog {
                last_epoch: LeaderEpoch(last_epoch),
                log_end_offset: Offset(log_end_offset),
                ..Default::default()
            };
            find_divergence(&self.log, &standby_log).map(|divergence| (divergence.epoch.0, divergence.end_offset.0))
        }
    }

    impl Drop for LeaderLog {
        fn drop(&mut self) {
            self.manager.stop();
        }
    }

    #[test]
    fn a_prefix_of_the_leaders_log_is_continued() {
        let leader = LeaderLog::new(&[1, 1, 3, 3], 4);
        for (last_epoch, log_end_offset) in [(-1, 0), (1, 1), (1, 2), (3, 3), (3, 4)] {
            assert_eq!(leader.answer(last_epoch, log_end_offset), None);
        }
    }

    #[test]
    fn a_standby_with_more_of_an_epoch_truncates_to_its_end_even_if_the_leaders_log_is_longer() {
        let leader = LeaderLog::new(&[1, 1, 3, 3], 4);
        assert_eq!(leader.answer(1, 3), Some((1, 2)));
        assert_eq!(leader.answer(3, 5), Some((3, 4)));
    }

    #[test]
    fn a_standby_with_an_epoch_that_the_leader_lacks_is_told_the_epoch_before() {
        let leader = LeaderLog::new(&[1, 1, 3, 3], 4);
        assert_eq!(leader.answer(2, 2), Some((1, 2)));
        assert_eq!(leader.answer(2, 4), Some((1, 2)));
    }

    #[test]
    fn a_standby_with_only_epochs_before_the_leaders_first_truncates_to_the_start_of_that() {
        assert_eq!(LeaderLog::new(&[3, 3], 4).answer(2, 1), Some((2, 0)));
        assert_eq!(LeaderLog::new(&[], 4).answer(2, 1), Some((2, 0)));
    }

    #[test]
    fn a_standby_with_an_epoch_after_the_leaders_has_nothing_in_common_with_it() {
        assert_eq!(LeaderLog::new(&[1, 1], 2).answer(3, 1), Some((-1, 0)));
    }

    #[test]
    fn a_log_without_records_is_emptied_only_if_it_ends_after_the_leaders() {
        let leader = LeaderLog::new(&[1, 1], 2);
        assert_eq!(leader.answer(-1, 2), None);
        assert_eq!(leader.answer(-1, 3), Some((-1, 0)));
    }
}
