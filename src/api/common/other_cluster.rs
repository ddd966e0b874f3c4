//! Warns of clients that seem to use both a mirror and its source.
//!
//! No request carries the client's bootstrap servers. A client that lists both machines takes them for one cluster, and
//! the broker sees only what that client has learned from the other one: its cluster id or its leader epochs. A mirror
//! also sees the writes that were meant for its source.

use std::fmt;
use std::time::{Duration, Instant};

use super::Context;
use crate::broker::{ConnectionInfo, PROMOTION_EPOCHS, ReadOnly};
use crate::protocol::LeaderEpoch;
use crate::rate_limit::LogRateLimiter;
use crate::record::now_ms;
use crate::topics::{LeaderEpochError, Topic};

/// Restarts and elections move an epoch by one, so a difference of this size comes from a promotion.
const PROMOTION_GAP: i32 = PROMOTION_EPOCHS / 2;

impl Context<'_> {
    /// Checks that this broker takes records, and warns of a producer that has come to a mirror.
    pub fn check_takes_records(&self) -> Result<(), ReadOnly> {
        let outcome = self.broker.check_not_mirror();
        if outcome.is_err() {
            self.warn_of_two_clusters(format_args!("produces to this read-only mirror"));
        }
        outcome
    }

    /// Checks the leader epoch that the client believes to be current, and warns if it is another cluster's.
    pub fn check_leader_epoch(&self, topic: &Topic, client_epoch: LeaderEpoch) -> Result<(), LeaderEpochError> {
        topic.check_leader_epoch(client_epoch).inspect_err(|error| self.warn_if_epoch_is_foreign(error))
    }

    pub fn warn_if_epoch_is_foreign(&self, error: &LeaderEpochError) {
        match *error {
            // A standby can learn of a forced election after the clients do.
            LeaderEpochError::Ahead { by } if by >= PROMOTION_GAP && self.check_leader().is_ok() => {
                self.warn_of_two_clusters(format_args!(
                    "knows a leader epoch that is {by} above this broker's, as if a mirror had taken over from this broker"
                ));
            }
            LeaderEpochError::Stale { by } if by >= PROMOTION_GAP && self.has_connected_since_promotion() => {
                self.warn_of_two_clusters(format_args!("uses a leader epoch from before this broker's promotion"));
            }
            _ => {}
        }
    }

    /// Warns of a client that has named another cluster in its ApiVersions request.
    pub fn warn_of_other_cluster_id(&self, expected_id: &str) {
        let expected_id = ConnectionInfo::truncate_name(expected_id);
        let own_id = &self.broker.cluster_id;
        self.warn_of_two_clusters(format_args!("expects the cluster {expected_id:?} here, but this is {own_id:?}"));
    }

    /// A consumer that was connected during the promotion has the old epoch from this very broker.
    fn has_connected_since_promotion(&self) -> bool {
        let connected_at_ms = now_ms() - self.peer.info.since.elapsed().as_millis() as i64;
        self.broker.role.last_promotion().is_some_and(|promotion| promotion.promoted_at_ms <= connected_at_ms)
    }

    /// Logs what the client does and the likely cause, once in ten seconds at most.
    fn warn_of_two_clusters(&self, behaviour: fmt::Arguments<'_>) {
        static LIMITER: LogRateLimiter = LogRateLimiter::new(1, Duration::from_secs(10));
        if !LIMITER.count_line(Instant::now()).may_log {
            return;
        }

        let id = ConnectionInfo::truncate_name(&self.header.client_id);
        tracing::warn!(
            "client {id:?} at {} {behaviour}. A mirror and its source are two clusters: if the client's \
             bootstrap.servers lists both, keep only the one that takes writes, and restart the client",
            self.peer.info.address.ip(),
        );
    }
}
