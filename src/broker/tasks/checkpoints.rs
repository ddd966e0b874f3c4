//! The task that decides when a checkpoint is taken: after a time, after so many bytes that recovery would be slow,
//! or when the redo log is filling up.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use crate::broker::Broker;
use crate::record::now_ms;
use crate::settings::Durability;

/// While logs are written, they are looked at this often. It is also the least time between two checkpoints, unless
/// the redo log needs one.
const TICK: Duration = Duration::from_secs(1);
const MAX_BYTES_UNDER_FSYNC: u64 = 256 << 20;
/// This is far more because a checkpoint forces out what the kernel would have written at its leisure.
const MAX_BYTES_UNDER_PAGE_CACHE: u64 = 4 << 30;

pub(super) async fn run(broker: Arc<Broker>) {
    loop {
        let is_for_redo_log = tokio::select! {
            () = wait_until_due(&broker) => false,
            () = broker.log_manager.wait_until_checkpoint_needed() => true,
        };

        let result = block_in_place(|| {
            broker.log_manager.flush_idle_logs(now_ms());
            broker.checkpoint()
        });
        if let Err(error) = &result {
            tracing::error!("no checkpoint was taken: {error}");
        }

        // Writers may be waiting for room in the redo log, so a checkpoint for its sake is followed by no pause.
        if result.is_err() || !is_for_redo_log {
            sleep(TICK).await;
        }
    }
}

/// Waits for a first write, and from then on until the checkpoint interval has passed or enough has been written.
/// Meanwhile it honours `flush.ms`.
async fn wait_until_due(broker: &Broker) {
    let log_manager = &broker.log_manager;
    let max_bytes = match broker.settings.topic_defaults.durability {
        Durability::Fsync => MAX_BYTES_UNDER_FSYNC,
        Durability::PageCache => MAX_BYTES_UNDER_PAGE_CACHE,
    };

    log_manager.wait_for_activity().await;
    let first_write = Instant::now();
    let mut written_bytes = 0;
    while written_bytes < max_bytes
        && let Some(time_left) = broker.settings.log_manager.checkpoint_interval.checked_sub(first_write.elapsed())
    {
        let has_activity = timeout(time_left, log_manager.wait_for_activity()).await.is_ok();
        if has_activity {
            sleep(TICK.min(time_left)).await;
            written_bytes += block_in_place(|| log_manager.flush_idle_logs(now_ms()));
        }
    }
}
