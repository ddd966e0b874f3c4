//! Keeps a flood of bad connections from flooding the log.

use std::time::{Duration, Instant};

use crate::rate_limit::LogRateLimiter;

const MAX_LINES: usize = 20;
const PERIOD: Duration = Duration::from_secs(10);

/// Limits the lines about refused and closed connections, and says in the log how many it left out.
pub struct ConnectionLog(LogRateLimiter);

impl Default for ConnectionLog {
    fn default() -> Self {
        Self(LogRateLimiter::new(MAX_LINES, PERIOD))
    }
}

impl ConnectionLog {
    /// Returns whether a line about a connection may be logged now.
    pub fn allows(&self, now: Instant) -> bool {
        let allowance = self.0.count_line(now);
        if allowance.suppressed_before > 0 {
            tracing::warn!("{} lines about refused and closed connections were left out", allowance.suppressed_before);
        }
        if allowance.begins_suppression {
            tracing::warn!("many connections are refused or closed; logging {MAX_LINES} of them in {PERIOD:?}");
        }
        allowance.may_log
    }
}
