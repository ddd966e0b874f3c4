//! Limits how many log lines of one kind are written, so that clients which retry cannot flood the broker's log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Allows a fixed number of lines in each period. A period begins with the first line after the previous one ended.
pub struct LogRateLimiter {
    max_lines: usize,
    period_length: Duration,
    period: Mutex<Option<Period>>,
}

struct Period {
    start: Instant,
    /// The number of lines that callers wanted to write, whether they were allowed or not.
    requested_lines: usize,
}

/// What the caller may write. The caller does all the logging, so that the lines appear under its own logger.
pub struct LogAllowance {
    /// Whether the line may be written.
    pub may_log: bool,
    /// Whether this is the first line of the period that is suppressed.
    pub begins_suppression: bool,
    /// How many lines the previous period suppressed. Only the first line of a period is told this.
    pub suppressed_before: usize,
}

impl LogRateLimiter {
    pub const fn new(max_lines: usize, period_length: Duration) -> Self {
        Self { max_lines, period_length, period: Mutex::new(None) }
    }

    /// Counts one line against the limit.
    pub fn count_line(&self, now: Instant) -> LogAllowance {
        let mut period = self.period.lock();
        let ended = period.take_if(|period| now - period.start >= self.period_length);
        let suppressed_before = ended.map_or(0, |ended| ended.requested_lines.saturating_sub(self.max_lines));

        let current = period.get_or_insert(Period { start: now, requested_lines: 0 });
        current.requested_lines += 1;
        LogAllowance {
            may_log: current.requested_lines <= self.max_lines,
            begins_suppression: current.requested_lines == self.max_lines + 1,
            suppressed_before,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(10);

    #[test]
    fn each_period_allows_its_own_lines() {
        let limiter = LogRateLimiter::new(20, PERIOD);
        let start = Instant::now();

        for now in [start, start + PERIOD] {
            let allowed = (0..1000).filter(|_| limiter.count_line(now).may_log).count();
            assert_eq!(allowed, 20);
        }
    }

    #[test]
    fn suppression_is_announced_once_and_counted_in_the_next_period() {
        let limiter = LogRateLimiter::new(2, PERIOD);
        let start = Instant::now();

        let announcements: Vec<_> = (0..5).map(|_| limiter.count_line(start).begins_suppression).collect();
        assert_eq!(announcements, [false, false, true, false, false]);

        assert_eq!(limiter.count_line(start + PERIOD).suppressed_before, 3);
        assert_eq!(limiter.count_line(start + PERIOD).suppressed_before, 0);
    }
}
