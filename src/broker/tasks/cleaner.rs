//! The task that runs a log cleaner. One compacts the users' topics and another the broker's own logs, so that a
//! large topic cannot keep the coordinators' topics from being compacted.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use crate::blocking::FailOnPanic;
use crate::broker::Broker;
use crate::log::{Cleaner, LogKind, Throttler};
use crate::record::now_ms;
use crate::settings::CleanerSettings;

const INTERNAL_BACKOFF: Duration = Duration::from_secs(1);

pub(super) async fn run(broker: Arc<Broker>, kind: LogKind) {
    let mut config_changes = broker.config.subscribe();
    let (throttler, throttler_handle) = Throttler::new(settings(&broker, kind).max_bytes_per_second);

    // A new rate applies to a round that is under way.
    let follow_rate = async {
        while config_changes.changed().await.is_ok() {
            throttler_handle.set_rate(settings(&broker, kind).max_bytes_per_second);
        }
    };
    tokio::select! {
        () = follow_rate => {}
        () = run_rounds(&broker, kind, throttler) => {}
    }
}

/// Returns the cleaner's current settings. The broker's own logs are always compacted, soon and at full speed.
fn settings(broker: &Broker, kind: LogKind) -> CleanerSettings {
    let configured = broker.config.current().cleaner.clone();
    match kind {
        LogKind::User => configured,
        LogKind::Internal => CleanerSettings {
            enabled: true,
            backoff: INTERNAL_BACKOFF,
            max_bytes_per_second: f64::INFINITY,
            ..configured
        },
    }
}

async fn run_rounds(broker: &Arc<Broker>, kind: LogKind, throttler: Throttler) {
    let mut cleaner = Cleaner::new(broker.log_manager.clone(), kind, settings(broker, kind), throttler);
    loop {
        wait_for_work(broker, kind, cleaner.next_round_ms()).await;
        wait_for_backoff(broker, kind).await;
        cleaner.configure(settings(broker, kind));

        // The round has a thread of its own, so that this task can be dropped meanwhile. That drops the throttler's
        // handle, which interrupts the round.
        let broker = broker.clone();
        let round = spawn_blocking(move || {
            let _guard = FailOnPanic(broker.log_manager.disk());
            cleaner.run_round(now_ms, || broker.checkpoint());
            cleaner
        });
        let Ok(returned) = round.await else { return };
        cleaner = returned;
    }
}

/// Waits until a compacted log changes, or until the time at which the cleaner asked to run again.
async fn wait_for_work(broker: &Broker, kind: LogKind, next_round_ms: Option<i64>) {
    let change = broker.log_manager.wait_for_compactable_change(kind);
    match next_round_ms {
        Some(next_round_ms) => {
            let idle_ms = next_round_ms.saturating_sub(now_ms()).max(0) as u64;
            let _ = timeout(Duration::from_millis(idle_ms), change).await;
        }
        None => change.await,
    }
}

/// Waits for `log.cleaner.backoff.ms`, which may be changed meanwhile.
async fn wait_for_backoff(broker: &Broker, kind: LogKind) {
    let start = Instant::now();
    let mut config_changes = broker.config.subscribe();
    while let Some(time_left) = settings(broker, kind).backoff.checked_sub(start.elapsed()) {
        if timeout(time_left, config_changes.changed()).await.is_err() {
            return;
        }
    }
}
