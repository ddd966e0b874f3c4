//! The background tasks: checkpoints, retention, compaction, expiry, and removing the files of deleted topics.
//!
//! Each kind of work runs in a task of its own, so that a slow one delays no other. While nothing is written, no task
//! wakes more than once in minutes.

mod checkpoints;
mod cleaner;

use std::sync::Arc;

use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use super::Broker;
use crate::disk::WritePriority;
use crate::log::{LogError, LogKind};
use crate::record::now_ms;
use crate::topics::TopicError;

impl Broker {
    /// Starts the background tasks. None of them ever ends.
    pub fn start_background_tasks(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(checkpoints::run(self.clone()));
        tasks.spawn(run_retention(self.clone()));
        tasks.spawn(cleaner::run(self.clone(), LogKind::User));
        tasks.spawn(cleaner::run(self.clone(), LogKind::Internal));
        tasks.spawn(run_producer_and_session_expiry(self.clone()));
        tasks.spawn(run_topic_file_removal(self.clone()));
        self.start_remote_reader();

        // A node of a replica set starts these when it is promoted.
        if let Some(coordinators) = self.loaded_coordinators() {
            coordinators.start_tasks(&self.supervisor);
            self.start_remote_tasks();
        }
    }
}

/// Deletes old segments at every `log.retention.check.interval.ms`. The disk limit is also enforced at the start.
async fn run_retention(broker: Arc<Broker>) {
    loop {
        if let Err(error) = block_in_place(|| broker.log_manager.enforce_disk_limit()) {
            tracing::error!("{error}");
        }
        sleep(broker.settings.log_manager.retention_check_interval).await;
        block_in_place(|| enforce_retention(&broker));
    }
}

fn enforce_retention(broker: &Broker) {
    match broker.topics.expire_tiered_records(now_ms()) {
        Err(TopicError::Storage(error)) if error.is_refusal_of_set() => {}
        Err(error) => tracing::error!("the retention of tiered topics failed: {error}"),
        Ok(()) => {}
    }
    for log in broker.topics.logs() {
        match log.enforce_retention(now_ms()) {
            Ok(()) | Err(LogError::Deleted) => {}
            Err(error) => tracing::error!(partition = log.name(), "retention failed: {error}"),
        }
    }

    // Only a refill shows that a user's quota has room again, and the health check does not attempt one.
    if let Err(error) = broker.log_manager.disk().refill_reserve(WritePriority::Normal) {
        tracing::debug!("{error}");
    }
}

/// Forgets the producers and the fetch sessions that have not been used for long.
async fn run_producer_and_session_expiry(broker: Arc<Broker>) {
    loop {
        sleep(broker.settings.log_manager.producer_expiration_check_interval).await;

        let silent_since_ms = now_ms().saturating_sub(broker.config.current().log_manager.producer_expiration_ms);
        block_in_place(|| {
            for log in broker.topics.logs() {
                log.expire_producers(silent_since_ms);
            }
        });
        broker.fetch_sessions.drop_stale();
    }
}

/// Removes the files of deleted topics, at the start and after each deletion.
async fn run_topic_file_removal(broker: Arc<Broker>) {
    loop {
        if let Err(error) = block_in_place(|| broker.topics.purge_deleted()) {
            tracing::error!("a deleted topic's files stay for now: {error}");
        }
        broker.topics_deleted.notified().await;
    }
}
