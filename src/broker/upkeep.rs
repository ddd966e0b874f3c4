//! The work that no request asks for: checkpoints, retention, compaction, expiry, and removing deleted topics' files.
//!
//! Each kind runs in a loop of its own, so that a slow one delays no other. None wakes more than once in minutes while
//! nothing is written.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, block_in_place, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

use super::Broker;
use crate::log::{Checkpoint, Cleaner, LogError, LogKind, Throttler};
use crate::record::now_ms;
use crate::settings::{CleanerSettings, Durability};

const TICK: Duration = Duration::from_secs(1);

impl Broker {
    /// None of the tasks ever ends.
    pub fn start_upkeep(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(self.clone().keep_checkpoints());
        tasks.spawn(self.clone().enforce_retention());
        tasks.spawn(self.clone().compact(LogKind::User));
        tasks.spawn(self.clone().compact(LogKind::Internal));
        tasks.spawn(self.clone().expire_clients());
        tasks.spawn(self.clone().collect_garbage());
        self.coordinators.start_tasks(tasks);
    }

    /// Follows the logs that are being written, and takes a checkpoint after a time, after so many bytes that
    /// recovery would be slow, or when the redo log needs one.
    async fn keep_checkpoints(self: Arc<Self>) {
        // Under `page-cache`, a checkpoint forces out what the kernel would have written at its leisure.
        let max_bytes: u64 = match self.settings.topic_defaults.durability {
            Durability::Fsync => 256 << 20,
            Durability::PageCache => 4 << 30,
        };
        loop {
            let time_or_bytes = async {
                self.log_manager.activity().await;
                let (since, mut bytes) = (Instant::now(), 0);
                while bytes < max_bytes
                    && let Some(left) = self.settings.store.checkpoint_interval.checked_sub(since.elapsed())
                {
                    if timeout(left, self.log_manager.activity()).await.is_ok() {
                        sleep(TICK.min(left)).await;
                        bytes += block_in_place(|| self.log_manager.flush_idle_logs(now_ms()));
                    }
                }
            };
            let urgent = tokio::select! {
                () = time_or_bytes => false,
                () = self.log_manager.redo_filling() => true,
            };
            let taken = block_in_place(|| {
                self.log_manager.flush_idle_logs(now_ms());
                Checkpoint::write(&self.log_manager, || self.topics.logs(), false)
            });
            if taken.inspect_err(|error| tracing::error!("no checkpoint was taken: {error}")).is_err() || !urgent {
                sleep(TICK).await;
            }
        }
    }

    async fn enforce_retention(self: Arc<Self>) {
        loop {
            if let Err(error) = block_in_place(|| self.log_manager.enforce_disk_limit()) {
                tracing::error!("{error}");
            }
            sleep(self.settings.store.retention_check_interval).await;
            block_in_place(|| {
                for log in self.topics.logs() {
                    match log.enforce_retention(now_ms()) {
                        Ok(()) | Err(LogError::Deleted) => {}
                        Err(error) => tracing::error!(partition = log.name(), "retention failed: {error}"),
                    }
                }
            });
        }
    }

    fn cleaner_settings(&self, audience: LogKind) -> CleanerSettings {
        let topics = self.live.current().cleaner.clone();
        match audience {
            LogKind::User => topics,
            LogKind::Internal => {
                CleanerSettings { enabled: true, backoff: TICK, max_bytes_per_second: f64::INFINITY, ..topics }
            }
        }
    }

    async fn compact(self: Arc<Self>, audience: LogKind) {
        let mut changes = self.live.subscribe();
        let (pace, permit) = Throttler::new(self.cleaner_settings(audience).max_bytes_per_second);
        let follow_rate = async {
            while changes.changed().await.is_ok() {
                permit.set_rate(self.cleaner_settings(audience).max_bytes_per_second);
            }
        };
        tokio::select! {
            () = follow_rate => {}
            () = self.compact_in_rounds(audience, pace) => {}
        }
    }

    /// Rounds run on a thread of their own, so that this task can be dropped meanwhile, and its permit with it.
    async fn compact_in_rounds(self: &Arc<Self>, audience: LogKind, pace: Throttler) {
        let mut cleaner = Cleaner::new(self.log_manager.clone(), audience, self.cleaner_settings(audience), pace);
        loop {
            let idle_ms = cleaner.next_round_ms().map_or(i64::MAX, |at_ms| at_ms.saturating_sub(now_ms()).max(0));
            let _ = timeout(Duration::from_millis(idle_ms as u64), self.log_manager.compactable_change(audience)).await;
            let (since, mut changes) = (Instant::now(), self.live.subscribe());
            while let Some(left) = self.cleaner_settings(audience).backoff.checked_sub(since.elapsed())
                && timeout(left, changes.changed()).await.is_ok()
            {}
            cleaner.configure(self.cleaner_settings(audience));
            let broker = self.clone();
            let round = spawn_blocking(move || {
                cleaner.round(now_ms, || Checkpoint::write(&broker.log_manager, || broker.topics.logs(), false));
                cleaner
            });
            let Ok(returned) = round.await else { return };
            cleaner = returned;
        }
    }

    async fn expire_clients(self: Arc<Self>) {
        loop {
            sleep(self.settings.store.producer_expiration_check_interval).await;
            let silent_since_ms = now_ms().saturating_sub(self.live.current().store.producer_expiration_ms);
            block_in_place(|| self.topics.logs().iter().for_each(|log| log.expire_producers(silent_since_ms)));
            self.fetch_sessions.drop_stale();
        }
    }

    async fn collect_garbage(self: Arc<Self>) {
        loop {
            if let Err(error) = block_in_place(|| self.topics.purge()) {
                tracing::error!("a deleted topic's files stay for now: {error}");
            }
            self.topics_deleted.notified().await;
        }
    }
}
