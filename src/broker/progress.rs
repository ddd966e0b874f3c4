//! Logs how far a long recovery has come.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::HumanBytes;

use crate::log::StorageStats;

const INTERVAL: Duration = Duration::from_secs(1);

/// Runs `recover`, while another thread logs its progress once a second.
pub(super) fn with_progress<T>(stats: &StorageStats, recover: impl FnOnce() -> T) -> T {
    // Nothing is ever sent. The reporter ends when the sender is dropped.
    let (sender, receiver) = channel::<()>();
    let report = move || {
        while receiver.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            tracing::info!(
                "recovering: {} of {} logs are open, and {} are checked",
                stats.recovered_logs.get(),
                stats.logs_to_recover.get(),
                HumanBytes(stats.scanned_bytes.get())
            );
        }
    };

    std::thread::scope(|scope| {
        // If the thread cannot be started, recovery is only silent.
        let _reporter = std::thread::Builder::new().spawn_scoped(scope, report);
        let _dropped_after_recovery = sender;
        recover()
    })
}
