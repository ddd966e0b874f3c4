//! Keeps the list of logs that were written recently, so that the periodic flush costs nothing for all other logs.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::log::Log;

/// What has happened to one log since `LogManager::flush_idle_logs` last visited it.
#[derive(Default)]
pub struct LogActivity {
    /// Whether the log is in `ActiveLogs`.
    pub is_listed: bool,
    pub appended_bytes: u64,
}

/// The logs that the next call of `LogManager::flush_idle_logs` has to visit.
#[derive(Default)]
pub struct ActiveLogs {
    logs: Mutex<Vec<Arc<Log>>>,
    added: Notify,
}

impl ActiveLogs {
    pub fn add(&self, log: Arc<Log>) {
        self.logs.lock().push(log);
        self.added.notify_one();
    }

    pub fn clear(&self) {
        self.logs.lock().clear();
    }

    /// Waits until the list is not empty.
    pub async fn wait_until_any(&self) {
        while self.logs.lock().is_empty() {
            self.added.notified().await;
        }
    }

    /// Visits each listed log, and returns the number of bytes that were appended since the last call.
    pub fn flush_idle(&self, now_ms: i64) -> u64 {
        let logs = std::mem::take(&mut *self.logs.lock());
        let mut total_bytes = 0;
        for log in logs {
            let appended_bytes = self.enforce_flush_ms_and_relist(&log, now_ms);
            total_bytes += appended_bytes;
            if appended_bytes == 0 {
                flush_indexes(&log);
            }
        }
        total_bytes
    }

    /// Requests a sync if one is due, and keeps the log listed if it needs another visit. Returns the number of bytes
    /// that were appended to the log since the last visit.
    fn enforce_flush_ms_and_relist(&self, log: &Arc<Log>, now_ms: i64) -> u64 {
        let mut state = log.state.lock();
        let appended_bytes = std::mem::take(&mut state.activity.appended_bytes);
        if state.flush.is_due(&state.settings, now_ms) {
            log.request_sync(&mut state);
        }

        state.activity.is_listed = appended_bytes > 0 || state.flush.awaits_flush_ms(&state.settings);
        if state.activity.is_listed {
            self.logs.lock().push(log.clone());
        }
        appended_bytes
    }
}

/// Writes a log's new index entries. A failure is only logged, because the entries stay in memory.
fn flush_indexes(log: &Log) {
    let Ok(file_lock) = log.lock_files() else { return };
    if let Err(error) = log.flush_indexes(&file_lock) {
        tracing::warn!("{error}");
    }
}
