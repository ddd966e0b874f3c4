//! Finds out, by leader epochs, whether a standby's log is a prefix of the leader's (KIP-101, KIP-279).
//!
//! Only one node ever writes in an epoch. So two logs that have a record of the same epoch at the same offset are equal up
//! to that record.

use std::sync::Arc;

use crate::log::Log;
use crate::protocol::{LeaderEpoch, Offset, OffsetAndEpoch};
use crate::replication::messages::{Divergence, StandbyLog};

/// The answer that makes a standby empty its log.
const NOTHING_IN_COMMON: OffsetAndEpoch = OffsetAndEpoch { offset: Offset(0), epoch: LeaderEpoch::NONE };

/// Returns where the standby has to truncate its log, or `None` if the leader can continue it.
pub fn find_divergence(log: &Arc<Log>, standby_log: &StandbyLog) -> Option<Divergence> {
    let common_end = if standby_log.last_epoch == LeaderEpoch::NONE {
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
