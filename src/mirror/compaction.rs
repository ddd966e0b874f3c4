//! Tells whether the source's compaction may have removed a tombstone or a transaction marker that a copy needs.
//!
//! A copy that misses a tombstone keeps a deleted key, and one that misses an abort marker shows aborted records as
//! committed. The source keeps each of the two for `delete.retention.ms` after it has removed the records that it is
//! about. So a gap in the fetched offsets is harmless for that long after the copy was last empty or complete.

use std::time::Duration;

use dashmap::DashMap;

use crate::broker::Broker;
use crate::log::Log;
use crate::protocol::TopicIdPartition;
use crate::record::now_ms;
use crate::topics::Topic;

/// The last time at which a copy could lack no tombstone and no marker.
#[derive(Clone, Copy)]
enum SafePoint {
    /// The copy was empty at this time, and has not caught up since.
    Empty {
        time_ms: i64,
        has_warned: bool,
    },
    CaughtUp {
        time_ms: i64,
    },
}

/// The safe points of the compacted partitions. They outlive the fetchers, but not the process.
#[derive(Default)]
pub(super) struct CompactionGuard {
    safe_points: DashMap<TopicIdPartition, SafePoint>,
}

impl CompactionGuard {
    /// Records that the copy has none of the records that the source still has.
    pub fn mark_empty(&self, topic: &Topic, log: &Log) {
        if topic.settings.compact {
            self.safe_points.insert(log.id(), SafePoint::Empty { time_ms: now_ms(), has_warned: false });
        }
    }

    /// Records that the copy has reached the source's high watermark.
    pub fn mark_caught_up(&self, topic: &Topic, log: &Log) {
        if topic.settings.compact {
            self.safe_points.insert(log.id(), SafePoint::CaughtUp { time_ms: now_ms() });
        }
    }

    pub fn forget_deleted_topics(&self, broker: &Broker) {
        self.safe_points.retain(|partition, _| broker.topics.get_by_id(partition.topic_id).is_ok());
    }

    /// Returns whether the copy may be continued over a gap. If not, it has to be made afresh. This blocks on the disk.
    pub fn allows_gap(&self, topic: &Topic, log: &Log) -> bool {
        if !topic.settings.compact {
            return true;
        }
        let retention_ms = topic.settings.delete_retention_ms;
        let is_recent = |time_ms: i64| now_ms().saturating_sub(time_ms) < retention_ms;

        // All that the copy lacks was written at the source after the copy's last record.
        if log.last_write_time_ms().is_some_and(is_recent) {
            return true;
        }

        let safe_point = self.safe_points.get(&log.id()).map(|safe_point| *safe_point);
        match safe_point {
            Some(SafePoint::CaughtUp { time_ms }) => is_recent(time_ms),
            // A second attempt at the first copy would take as long as this one, so this one goes on.
            Some(SafePoint::Empty { time_ms, has_warned }) => {
                if !is_recent(time_ms) && !has_warned {
                    warn_of_slow_copy(log, retention_ms);
                    self.safe_points.insert(log.id(), SafePoint::Empty { time_ms, has_warned: true });
                }
                true
            }
            None => false,
        }
    }
}

fn warn_of_slow_copy(log: &Log, retention_ms: i64) {
    let retention = Duration::from_millis(retention_ms.max(0) as u64);
    tracing::warn!(
        "mirror: copying {} takes longer than its delete.retention.ms ({retention:?}), so the copy may miss tombstones \
         and transaction markers; to be sure, raise that setting at the source and start on an empty data directory",
        log.name()
    );
}
