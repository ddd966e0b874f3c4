//! Answers the question "may I take over?" with a comparison that begins after the question was asked.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::broker::{Broker, MirrorReport};

/// A mirror that is behind gets this long to catch up.
const CATCH_UP_TIME: Duration = Duration::from_secs(5);
/// A check gives up after this long, even if the source answers and the refresh is only slow.
pub const MAX_CHECK_TIME: Duration = Duration::from_secs(120);
/// While a check waits for a refresh, it looks this often whether the source has fallen silent.
const SILENCE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Has the mirror refresh until a refresh finds everything copied, or `CATCH_UP_TIME` has passed. Returns the report of
/// the last refresh, which began after this call. The task that follows the source must be running.
pub async fn check(broker: &Broker) -> MirrorReport {
    let progress = &broker.mirror.progress;
    // The refresh task sees this receiver, and so every refresh that begins from now on is a thorough one.
    let mut refreshes = progress.last_refresh.subscribe();
    let began_at = Instant::now();
    progress.check_requested.notify_one();

    // A write that any refresh of this check has seen counts, since the last one may fall between two writes.
    let mut source_takes_writes = false;
    while began_at.elapsed() < MAX_CHECK_TIME {
        let has_new_refresh = timeout(SILENCE_POLL_INTERVAL, refreshes.changed()).await.is_ok();
        let is_time_up = began_at.elapsed() >= CATCH_UP_TIME;

        if has_new_refresh {
            let refresh = refreshes.borrow_and_update().clone();
            if let Some(refresh) = refresh
                && refresh.started_at > began_at
            {
                source_takes_writes |= refresh.report.source_takes_writes;
                if refresh.report.is_caught_up() || is_time_up {
                    return MirrorReport { source_takes_writes, ..refresh.report.clone() };
                }
            }
            progress.check_requested.notify_one();
        } else if is_time_up && progress.is_source_silent() {
            let last_report = progress.report();
            if !last_report.is_caught_up() {
                return last_report;
            }
        }
    }
    MirrorReport::failed(format!("the comparison with the source has not ended within {MAX_CHECK_TIME:?}"))
}
