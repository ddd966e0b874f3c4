//! What the requests that read partitions share.

use std::time::Duration;

use super::Context;
use crate::log::IsolationLevel;
use crate::security::QuotaType;

/// No long poll lasts longer. This bounds the life of a connection whose client has vanished.
const MAX_WAIT_MS: i32 = 600_000;
const READ_COMMITTED: i8 = 1;

impl Context<'_> {
    /// Returns how many bytes a fetch may return: what the client asks for, within the broker's limit and the client's
    /// quota.
    pub fn max_fetch_bytes(&self, requested: i32) -> usize {
        let max_bytes = (requested.max(0) as usize).min(self.broker.settings.fetch_max_bytes);
        match self.quota(QuotaType::FetchedBytes) {
            Some(quota) => max_bytes.min(quota.burst() as usize),
            None => max_bytes,
        }
    }

    /// Completes when a request has waited for records long enough, or when its connection is closing. If the
    /// memory budget has no room for the `held_bytes` that the request keeps while it waits, this completes at once.
    pub async fn long_poll_timeout(&self, max_wait_ms: i32, held_bytes: usize) {
        if max_wait_ms <= 0 {
            return;
        }
        let max_wait = Duration::from_millis(max_wait_ms.min(MAX_WAIT_MS) as u64);
        if !self.peer.request_memory.try_park(held_bytes, max_wait) {
            return;
        }
        let _closed_or_timed_out = tokio::time::timeout(max_wait, self.peer.closing.cancelled()).await;
    }
}

/// Decodes the `isolation_level` field of a request.
pub fn isolation_level(level: i8) -> IsolationLevel {
    if level == READ_COMMITTED { IsolationLevel::Committed } else { IsolationLevel::Uncommitted }
}
