//! Caps on the state that clients make the broker keep. Each has a setting, series in `/metrics` and a log line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Counter;
use crate::rate_limit::LogRateLimiter;

/// A cap logs one refusal and one eviction in each such period.
const LOG_PERIOD: Duration = Duration::from_secs(10);
/// One client may hold this many times as much as it leaves free, which is 90% of a cap that nobody else uses.
const MAX_HELD_PER_FREE: usize = 9;

/// The caps of one broker. `LogManager::caps` holds them, because every part of the broker can reach that.
#[derive(Default)]
pub struct Caps {
    by_setting: Mutex<BTreeMap<&'static str, Arc<Cap>>>,
}

impl Caps {
    /// Makes a cap whose `limit` is the value of `setting`, and shows it in `/metrics` under that name.
    pub fn register(&self, setting: &'static str, limit: usize) -> Arc<Cap> {
        let cap = Arc::new(Cap::new(setting, limit));
        self.by_setting.lock().insert(setting, cap.clone());
        cap
    }

    /// Returns the caps in the order of their settings' names.
    pub fn all(&self) -> Vec<Arc<Cap>> {
        self.by_setting.lock().values().cloned().collect()
    }
}

/// A limit on a count or a size, with how much of it is in use.
///
/// The owner gets it from `Caps::register`, and keeps the use up to date with `set_used`, or with `add` and `release`.
/// Before the use grows, the owner asks `has_room_for`, or `has_fair_room_for` if it knows what the client holds. It
/// reports each refusal to `count_refusal`, and whatever it drops to make room to `count_eviction`.
///
/// ```text
/// let cap = log_manager.caps.register("max.acls", settings.max_acls);
/// if !cap.has_room_for(1) {
///     cap.count_refusal(format_args!("an ACL for {principal}"));
///     return Err(AclError::TooMany);
/// }
/// cap.add(1);
/// ```
///
/// Asking and adding are two steps, so callers that share no lock can pass the limit by what they add at one moment.
pub struct Cap {
    pub setting: &'static str,
    pub refusals: Counter,
    pub evictions: Counter,
    limit: AtomicUsize,
    used: AtomicUsize,
    refusal_lines: LogRateLimiter,
    eviction_lines: LogRateLimiter,
}

impl Cap {
    /// Makes a cap that `/metrics` does not show, as a unit test needs it.
    pub fn new(setting: &'static str, limit: usize) -> Self {
        Self {
            setting,
            refusals: Counter::default(),
            evictions: Counter::default(),
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
            refusal_lines: LogRateLimiter::new(1, LOG_PERIOD),
            eviction_lines: LogRateLimiter::new(1, LOG_PERIOD),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Follows a change of a dynamic setting.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn set_used(&self, used: usize) {
        self.used.store(used, Relaxed);
    }

    /// Adds to the use, even past the limit, since stored state is loaded whatever the limit is.
    pub fn add(&self, amount: usize) {
        self.used.fetch_add(amount, Relaxed);
    }

    /// Takes back what `add` has added.
    pub fn release(&self, amount: usize) {
        let used_before = self.used.fetch_sub(amount, Relaxed);
        debug_assert!(used_before >= amount, "more of {} was released than was used", self.setting);
    }

    pub fn has_room_for(&self, amount: usize) -> bool {
        self.used().saturating_add(amount) <= self.limit()
    }

    /// Returns whether a client that already has `held` of the use may have `amount` more. The less is free, the less
    /// one client may hold, so the largest holders are refused first and room stays for the others.
    pub fn has_fair_room_for(&self, amount: usize, held: usize) -> bool {
        let Some(free_after) = self.limit().checked_sub(self.used().saturating_add(amount)) else { return false };
        held <= free_after.saturating_mul(MAX_HELD_PER_FREE)
    }

    /// Counts a refusal, and logs it unless another was logged lately. `what` completes the words "refused …".
    pub fn count_refusal(&self, what: impl Display) {
        self.refusals.add(1);
        if self.refusal_lines.count_line(Instant::now()).may_log {
            tracing::warn!("refused {what}: {} ({} refused so far)", self.describe_use(), self.refusals.get());
        }
    }

    /// Counts something that was dropped to make room, and logs it unless another eviction was logged lately. `what`
    /// completes the words "dropped …".
    pub fn count_eviction(&self, what: impl Display) {
        self.evictions.add(1);
        if self.eviction_lines.count_line(Instant::now()).may_log {
            tracing::warn!("dropped {what}: {} ({} dropped so far)", self.describe_use(), self.evictions.get());
        }
    }

    fn describe_use(&self) -> String {
        format!("{} of {}={} are in use; raise that setting to allow more", self.used(), self.setting, self.limit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets a new client take one at a time until it is refused, and returns what it got.
    fn take_all_that_is_fair(cap: &Cap) -> usize {
        let mut held = 0;
        while cap.has_fair_room_for(1, held) {
            cap.add(1);
            held += 1;
        }
        held
    }

    #[test]
    fn a_client_that_takes_all_it_can_leaves_room_for_the_next() {
        let cap = Cap::new("max.things", 1000);
        let taken: Vec<_> = (0..5).map(|_| take_all_that_is_fair(&cap)).collect();
        assert_eq!(taken, [900, 90, 9, 1, 0]);
        assert!(!cap.has_room_for(1));
    }
}
