//! Answers the question "may I take over?" with a comparison that begins after the question was asked.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::broker::{Broker, MirrorReport};
use crate::protocol::Offset;

/// A mirror that is behind gets this long to catch up.
const CATCH_UP_TIME: Duration = Duration::from_secs(5);
/// A check gives up after this long, even if the source answers and the refresh is only slow.
pub const MAX_CHECK_TIME: Duration = Duration::from_secs(120);
/// Before a promotion, the source has to go without a write for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);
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
        if !broker.is_mirror() {
            return MirrorReport::failed("the broker has been promoted meanwhile".into());
        }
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

/// Does what `check` does, and then watches the source for `QUIET_TIME`. The check of a mirror that has caught up is so
/// short that it would fall between two writes of a producer that somebody has forgotten.
pub async fn check_before_promotion(broker: &Broker) -> MirrorReport {
    let first_report = check(broker).await;
    if first_report.reason_not_to_promote().is_some() {
        return first_report;
    }

    let ends_before = copied_ends(broker);
    sleep(QUIET_TIME).await;
    let mut report = check(broker).await;
    if copied_ends(broker) != ends_before {
        report.source_takes_writes = true;
    }
    report
}

/// Returns the log end offset of every copied partition.
fn copied_ends(broker: &Broker) -> Vec<Offset> {
    let mut topics = broker.topics.all();
    topics.retain(|topic| !topic.is_internal());
    topics.iter().flat_map(|topic| &topic.partitions).map(|log| log.end_offset_and_epoch().offset).collect()
}
