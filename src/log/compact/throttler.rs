//! Limits the rate at which compaction reads and writes, and ends compaction when the broker stops.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::CompactionError;

/// The clock and the stop signal are checked each time this many bytes have been processed.
const CHECK_INTERVAL_BYTES: u64 = 16 << 10;

/// The cleaner's side of the rate limit.
pub struct Throttler {
    bytes_per_second: Arc<Mutex<f64>>,
    /// The bytes that were processed since `period_start`.
    period_bytes: u64,
    period_start: Instant,
    /// A message ends the current wait. A closed channel ends compaction.
    wakeups: Receiver<()>,
}

/// The broker's side of the rate limit. Compaction continues until this handle is dropped.
pub struct ThrottlerHandle {
    bytes_per_second: Arc<Mutex<f64>>,
    wakeups: SyncSender<()>,
}

impl ThrottlerHandle {
    /// Changes the rate, and ends a wait that was computed from the old rate.
    pub fn set_rate(&self, bytes_per_second: f64) {
        let old_rate = std::mem::replace(&mut *self.bytes_per_second.lock(), bytes_per_second);
        if old_rate != bytes_per_second {
            // If the channel is full, a wake-up is already on its way.
            let _ = self.wakeups.try_send(());
        }
    }
}

impl Throttler {
    /// Creates a throttler and the handle that controls it.
    pub fn new(bytes_per_second: f64) -> (Self, ThrottlerHandle) {
        let (sender, receiver) = mpsc::sync_channel(1);
        let bytes_per_second = Arc::new(Mutex::new(bytes_per_second));
        let handle = ThrottlerHandle { bytes_per_second: bytes_per_second.clone(), wakeups: sender };
        let throttler = Self { bytes_per_second, period_bytes: 0, period_start: Instant::now(), wakeups: receiver };
        (throttler, handle)
    }

    /// Counts bytes that were read or written, and throttles once enough of them have accumulated.
    pub(super) fn maybe_throttle(&mut self, bytes: u32) -> Result<(), CompactionError> {
        self.period_bytes += u64::from(bytes);
        if self.period_bytes < CHECK_INTERVAL_BYTES {
            return Ok(());
        }
        self.throttle()
    }

    /// Waits until the counted bytes are within the rate. Fails if the broker is stopping.
    pub(super) fn throttle(&mut self) -> Result<(), CompactionError> {
        let seconds_at_rate = self.period_bytes as f64 / *self.bytes_per_second.lock();
        let time_at_rate = Duration::try_from_secs_f64(seconds_at_rate).unwrap_or_default();
        let wakeup = self.wakeups.recv_timeout(time_at_rate.saturating_sub(self.period_start.elapsed()));

        self.period_bytes = 0;
        self.period_start = Instant::now();
        match wakeup {
            Ok(()) | Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => Err(CompactionError::Stopping),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_take_their_time_unless_the_broker_stops() {
        let started_at = Instant::now();
        let (mut throttler, handle) = Throttler::new(1e6);
        throttler.maybe_throttle(20_000).unwrap();
        assert!(started_at.elapsed() >= Duration::from_millis(20));

        drop(handle);
        assert!(matches!(throttler.maybe_throttle(u32::MAX), Err(CompactionError::Stopping)));
    }

    #[test]
    fn a_new_rate_ends_the_wait_for_the_old_one() {
        let (mut throttler, handle) = Throttler::new(1.0);
        let throttled = std::thread::spawn(move || throttler.maybe_throttle(1 << 20).is_ok());
        handle.set_rate(f64::INFINITY);
        assert!(throttled.join().unwrap());
    }
}
