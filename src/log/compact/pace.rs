//! Holds compaction to its share of the disk, and ends it when the broker stops.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Interrupted;

/// The clock and the stop are looked at after this many bytes.
const STRIDE_BYTES: u64 = 16 << 10;

pub struct Throttler {
    bytes_per_second: Arc<Mutex<f64>>,
    bytes: u64,
    since: Instant,
    permit: Receiver<()>,
}

/// Compaction goes on until this is dropped.
pub struct ThrottlerHandle {
    bytes_per_second: Arc<Mutex<f64>>,
    wake: SyncSender<()>,
}

impl ThrottlerHandle {
    /// Also ends a wait that the earlier rate asked for.
    pub fn set_rate(&self, bytes_per_second: f64) {
        if std::mem::replace(&mut *self.bytes_per_second.lock(), bytes_per_second) != bytes_per_second {
            // If the channel is full, a wake-up is on its way already.
            let _ = self.wake.try_send(());
        }
    }
}

impl Throttler {
    pub fn new(bytes_per_second: f64) -> (Self, ThrottlerHandle) {
        let ((wake, permit), bytes_per_second) = (mpsc::sync_channel(1), Arc::new(Mutex::new(bytes_per_second)));
        let pace = Self { bytes_per_second: bytes_per_second.clone(), bytes: 0, since: Instant::now(), permit };
        (pace, ThrottlerHandle { bytes_per_second, wake })
    }

    /// Accounts for bytes that were read or written, and waits if they came too fast.
    pub(super) fn spend(&mut self, bytes: u32) -> Result<(), Interrupted> {
        self.bytes += u64::from(bytes);
        if self.bytes < STRIDE_BYTES { Ok(()) } else { self.settle() }
    }

    pub(super) fn settle(&mut self) -> Result<(), Interrupted> {
        let owed = Duration::try_from_secs_f64(self.bytes as f64 / *self.bytes_per_second.lock()).unwrap_or_default();
        let waited = self.permit.recv_timeout(owed.saturating_sub(self.since.elapsed()));
        (self.bytes, self.since) = (0, Instant::now());
        if waited == Err(RecvTimeoutError::Disconnected) { Err(Interrupted::Stopping) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_take_their_time_unless_the_broker_stops() {
        let began = Instant::now();
        let (mut pace, permit) = Throttler::new(1e6);
        pace.spend(20_000).unwrap();
        assert!(began.elapsed() >= Duration::from_millis(20));
        drop(permit);
        assert!(matches!(pace.spend(u32::MAX), Err(Interrupted::Stopping)));
    }

    #[test]
    fn a_new_rate_ends_the_wait_for_the_old_one() {
        let (mut pace, permit) = Throttler::new(1.0);
        let spending = std::thread::spawn(move || pace.spend(1 << 20).is_ok());
        permit.set_rate(f64::INFINITY);
        assert!(spending.join().unwrap());
    }
}
