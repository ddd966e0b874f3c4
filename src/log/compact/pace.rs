//! Holds compaction to its share of the disk, and ends it when the broker stops.

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::Interrupted;

/// The clock and the stop are looked at after this many bytes.
const STRIDE_BYTES: u64 = 16 << 10;

pub struct Pace {
    bytes_per_second: f64,
    bytes: u64,
    since: Instant,
    permit: Receiver<Infallible>,
}

/// Compaction goes on until this is dropped.
pub struct Permit {
    _held: Sender<Infallible>,
}

impl Pace {
    pub fn new(bytes_per_second: f64) -> (Self, Permit) {
        let (held, permit) = mpsc::channel();
        (Self { bytes_per_second, bytes: 0, since: Instant::now(), permit }, Permit { _held: held })
    }

    /// Accounts for bytes that were read or written, and waits if they came too fast.
    pub(super) fn spend(&mut self, bytes: u32) -> Result<(), Interrupted> {
        self.bytes += u64::from(bytes);
        if self.bytes < STRIDE_BYTES { Ok(()) } else { self.settle() }
    }

    pub(super) fn settle(&mut self) -> Result<(), Interrupted> {
        let owed = Duration::try_from_secs_f64(self.bytes as f64 / self.bytes_per_second).unwrap_or_default();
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
        let (mut pace, permit) = Pace::new(1e6);
        pace.spend(20_000).unwrap();
        assert!(began.elapsed() >= Duration::from_millis(20));
        drop(permit);
        assert!(matches!(pace.spend(u32::MAX), Err(Interrupted::Stopping)));
    }
}
