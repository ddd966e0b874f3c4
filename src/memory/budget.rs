//! Counts what each use of the budget holds, and who waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::limits::{MemoryLimits, MemoryUse, total_bytes};
use crate::rate_limit::LogRateLimiter;

/// The log says at most once in this time that the budget is short.
const LOG_PERIOD: Duration = Duration::from_secs(60);
/// After a request has got less than it asked for, the memory counts as wanted for this long.
const SHORTAGE_DURATION: Duration = Duration::from_secs(5);

/// The state of one use. The alignment keeps two uses from sharing a cache line.
#[derive(Default)]
#[repr(align(128))]
struct UseState {
    used: AtomicUsize,
    waiters: AtomicUsize,
    released: Notify,
    /// How many times a request has had to wait, or has got less than it asked for.
    shortages: AtomicU64,
    /// When a request last got less than it asked for.
    last_shortage: Mutex<Option<Instant>>,
}

/// The memory that all requests hold.
pub struct MemoryBudget {
    limits: MemoryLimits,
    states: [UseState; MemoryUse::ALL.len()],
    /// This lock makes a check for room and the charge after it one step.
    admission: Mutex<()>,
    log_limiter: LogRateLimiter,
}

impl MemoryBudget {
    pub fn new(limits: MemoryLimits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            states: Default::default(),
            admission: Mutex::default(),
            log_limiter: LogRateLimiter::new(1, LOG_PERIOD),
        })
    }

    pub fn limits(&self) -> &MemoryLimits {
        &self.limits
    }

    pub fn used(&self, memory_use: MemoryUse) -> usize {
        self.state(memory_use).used.load(Ordering::SeqCst)
    }

    /// Returns how many requests wait for this use.
    pub fn waiters(&self, memory_use: MemoryUse) -> usize {
        self.state(memory_use).waiters.load(Ordering::SeqCst)
    }

    /// Returns how many times a request has had to wait for this use, or has got less than it asked for.
    pub fn shortages(&self, memory_use: MemoryUse) -> u64 {
        self.state(memory_use).shortages.load(Ordering::Relaxed)
    }

    pub fn has_room(&self, memory_use: MemoryUse, amount: usize) -> bool {
        self.limits.has_room(memory_use, amount, |other| self.used(other))
    }

    pub fn is_over_soft_limit(&self, memory_use: MemoryUse) -> bool {
        self.limits.soft_limit(memory_use).is_some_and(|limit| self.used(memory_use) > limit)
    }

    /// Returns whether a request waits for this use, or has just got less of it than it asked for.
    pub fn is_wanted(&self, memory_use: MemoryUse) -> bool {
        if memory_use == MemoryUse::LargeRequests {
            // These bytes are most of the total.
            return MemoryUse::LIMITED_BY_TOTAL.into_iter().any(|limited| self.waiters(limited) > 0);
        }
        let last_shortage = *self.state(memory_use).last_shortage.lock();
        self.waiters(memory_use) > 0 || last_shortage.is_some_and(|time| time.elapsed() < SHORTAGE_DURATION)
    }

    /// Returns a charge that holds nothing yet.
    pub fn empty_charge(self: &Arc<Self>, memory_use: MemoryUse) -> MemoryCharge {
        MemoryCharge { budget: self.clone(), memory_use, amount: 0 }
    }

    /// Charges `amount` if there is room for it.
    pub fn try_charge(self: &Arc<Self>, memory_use: MemoryUse, amount: usize) -> Option<MemoryCharge> {
        let _admission = self.admission.lock();
        if !self.has_room(memory_use, amount) {
            return None;
        }
        let mut charge = self.empty_charge(memory_use);
        charge.set(amount);
        Some(charge)
    }

    /// Waits for room, and charges `amount`. Whoever fits goes first, so a large amount holds up no smaller one.
    pub async fn charge(self: &Arc<Self>, memory_use: MemoryUse, amount: usize) -> MemoryCharge {
        if let Some(charge) = self.try_charge(memory_use, amount) {
            return charge;
        }

        let _waiter = self.begin_wait(memory_use);
        loop {
            // The future is made before the check, so that no release is missed between the check and the wait.
            let released = self.state(memory_use).released.notified();
            if let Some(charge) = self.try_charge(memory_use, amount) {
                return charge;
            }
            released.await;
        }
    }

    /// Waits until this use is within its limit.
    pub async fn wait_for_room(self: &Arc<Self>, memory_use: MemoryUse) {
        if !self.has_room(memory_use, 0) {
            Box::pin(self.charge(memory_use, 0)).await;
        }
    }

    /// Counts a request as waiting for this use, until the result is dropped.
    pub fn begin_wait(self: &Arc<Self>, memory_use: MemoryUse) -> MemoryWaiter {
        self.state(memory_use).waiters.fetch_add(1, Ordering::SeqCst);
        self.count_shortage(memory_use, Instant::now());
        MemoryWaiter { budget: self.clone(), memory_use }
    }

    /// Records that a request has got less than it asked for, instead of waiting.
    pub fn record_shortage(&self, memory_use: MemoryUse) {
        let now = Instant::now();
        *self.state(memory_use).last_shortage.lock() = Some(now);
        self.count_shortage(memory_use, now);
    }

    fn count_shortage(&self, memory_use: MemoryUse, now: Instant) {
        self.state(memory_use).shortages.fetch_add(1, Ordering::Relaxed);
        if self.log_limiter.count_line(now).may_log {
            let name = memory_use.name();
            let used = self.used(memory_use);
            let total = total_bytes(|other| self.used(other));
            tracing::info!(
                "requests are slowed down until there is room in the memory budget: its part {name} holds {used}, \
                 and all parts hold {total} bytes"
            );
        }
    }

    fn state(&self, memory_use: MemoryUse) -> &UseState {
        &self.states[memory_use as usize]
    }

    fn release(&self, memory_use: MemoryUse, amount: usize) {
        self.state(memory_use).used.fetch_sub(amount, Ordering::SeqCst);
        for affected in MemoryUse::LIMITED_BY_TOTAL.into_iter().chain([memory_use]) {
            if self.waiters(affected) > 0 {
                self.state(affected).released.notify_waiters();
            }
        }
    }
}

/// What one holder has of one use. Dropping the charge releases it.
pub struct MemoryCharge {
    budget: Arc<MemoryBudget>,
    memory_use: MemoryUse,
    amount: usize,
}

impl MemoryCharge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn memory_use(&self) -> MemoryUse {
        self.memory_use
    }

    /// Changes the charge to what its holder has in fact, whether or not there is room.
    pub fn set(&mut self, amount: usize) {
        if amount > self.amount {
            self.budget.state(self.memory_use).used.fetch_add(amount - self.amount, Ordering::SeqCst);
        } else if amount < self.amount {
            self.budget.release(self.memory_use, self.amount - amount);
        }
        self.amount = amount;
    }

    /// Returns whether this charge holds something that requests are waiting for.
    pub fn is_wanted(&self) -> bool {
        self.amount > 0 && self.budget.is_wanted(self.memory_use)
    }

    /// Returns whether this charge holds some of a use that is over its soft limit.
    pub fn is_over_soft_limit(&self) -> bool {
        self.amount > 0 && self.budget.is_over_soft_limit(self.memory_use)
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Counts one request as waiting for a use.
pub struct MemoryWaiter {
    budget: Arc<MemoryBudget>,
    memory_use: MemoryUse,
}

impl Drop for MemoryWaiter {
    fn drop(&mut self) {
        self.budget.state(self.memory_use).waiters.fetch_sub(1, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::MemoryUse::*;
    use super::*;

    const MIB: usize = 1 << 20;

    fn default_budget() -> Arc<MemoryBudget> {
        MemoryBudget::new(MemoryLimits {
            queued_request_bytes: 16 * MIB,
            max_request_bytes: 100 * MIB,
            max_open_files: 100,
        })
    }

    #[test]
    fn memory_is_wanted_only_while_somebody_waits_for_it() {
        let budget = default_budget();
        let context = &mut Context::from_waker(Waker::noop());
        let held = budget.try_charge(LargeResponses, 12 * MIB).unwrap();
        assert!(!held.is_wanted());

        let mut waiting = pin!(budget.charge(LargeResponses, 12 * MIB));
        assert!(waiting.as_mut().poll(context).is_pending());
        assert!(held.is_wanted());
        assert!(budget.try_charge(LargeResponses, MIB).is_some(), "a smaller response passes the one that waits");

        drop(held);
        assert!(waiting.as_mut().poll(context).is_ready());
        assert!(!budget.is_wanted(LargeResponses));
        assert_eq!(budget.used(LargeResponses), 0);
    }

    #[test]
    fn the_largest_request_leaves_room_for_an_ordinary_one() {
        let budget = default_budget();
        let _largest = budget.try_charge(AnnouncedSizes, 100 * MIB).unwrap();
        assert!(!budget.has_room(AnnouncedSizes, 2 * MIB));
        assert!(budget.has_room(AnnouncedSizes, MIB));
    }

    #[test]
    fn decompression_waits_for_a_large_request_to_arrive_but_not_to_be_handled() {
        let budget = default_budget();
        let arriving = budget.try_charge(LargeRequests, 100 * MIB).unwrap();
        assert!(budget.has_room(LargeDecompression, 8 * MIB));
        assert!(!budget.has_room(LargeDecompression, 64 * MIB));

        drop(arriving);
        let mut arrived = budget.empty_charge(QueuedRequests);
        arrived.set(100 * MIB);
        let _decompression = budget.try_charge(LargeDecompression, 64 * MIB).unwrap();
        assert!(!budget.has_room(LargeDecodedRequest, 48 * MIB));
        assert!(!budget.has_room(LargeRequests, 0));
    }
}
