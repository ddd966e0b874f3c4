//! Tells how far a long recovery has come.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::HumanBytes;

use crate::log::StorageStats;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn with_progress<T>(stats: &StorageStats, recover: impl FnOnce() -> T) -> T {
    let (running, ended) = channel::<()>();
    let report = move || {
        while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let (done, all, read) = (stats.recovered_logs.get(), stats.listed_logs.get(), stats.scanned_bytes.get());
            tracing::info!("recovering: {done} of {all} logs are open, and {} are checked", HumanBytes(read));
        }
    };
    std::thread::scope(|scope| {
        // Without the thread, recovery is only silent.
        let (_reporter, _running) = (std::thread::Builder::new().spawn_scoped(scope, report), running);
        recover()
    })
}
