//! The token bucket that enforces a quota.
//!
//! A bucket refills at the quota's rate, and holds the tokens of one quota window. What a client uses is taken out of
//! the bucket, which can go into debt. The time that it takes to pay off the debt is the client's throttle time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// No client is told to wait longer than this at a time.
const MAX_THROTTLE_TIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
struct BucketLevel {
    /// The tokens that have been taken and not yet refilled. The bucket is full when this is zero.
    used_tokens: f64,
    updated_at: Instant,
}

/// The usage that counts toward one quota. The rate is kept apart, so that a changed quota keeps its bucket.
#[derive(Default)]
pub struct TokenBucket {
    /// This is `None` until the first use.
    level: Mutex<Option<BucketLevel>>,
}

/// A quota's rate, together with the bucket that it applies to.
#[derive(Clone)]
pub struct QuotaLimit {
    bucket: Arc<TokenBucket>,
    tokens_per_second: f64,
    window: Duration,
}

impl QuotaLimit {
    /// Limits `bucket` to `tokens_per_second`, with bursts of one `window`'s worth.
    pub fn new(bucket: Arc<TokenBucket>, tokens_per_second: f64, window: Duration) -> Self {
        Self { bucket, tokens_per_second, window }
    }

    /// Returns how much a client may use at once after a pause.
    pub fn burst(&self) -> f64 {
        self.tokens_per_second * self.window.as_secs_f64()
    }

    /// Takes `amount` out of the bucket, and returns the client's throttle time. A negative amount is a refund.
    pub fn charge(&self, amount: f64, now: Instant) -> Duration {
        let mut level = self.bucket.level.lock();
        let previous = level.unwrap_or(BucketLevel { used_tokens: 0.0, updated_at: now });
        let refilled_tokens = (now - previous.updated_at).as_secs_f64() * self.tokens_per_second;
        let used_tokens = (previous.used_tokens - refilled_tokens).max(0.0) + amount;
        // Another thread may have charged with a later time, and the bucket's time must not go back.
        *level = Some(BucketLevel { used_tokens, updated_at: now.max(previous.updated_at) });

        let debt = used_tokens - self.burst();
        let throttle_seconds = (debt / self.tokens_per_second).max(0.0);
        Duration::try_from_secs_f64(throttle_seconds).unwrap_or(MAX_THROTTLE_TIME).min(MAX_THROTTLE_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_one_windows_worth_at_once_and_then_its_rate() {
        let limit = QuotaLimit::new(Arc::default(), 100.0, Duration::from_secs(10));
        let start = Instant::now();
        let throttle_seconds = |amount, second| limit.charge(amount, start + Duration::from_secs(second)).as_secs();

        assert_eq!(throttle_seconds(1000.0, 0), 0);
        assert_eq!(throttle_seconds(300.0, 0), 3);
        assert_eq!(throttle_seconds(0.0, 2), 1);
        assert_eq!(throttle_seconds(1100.0, 100), 1);
    }
}
