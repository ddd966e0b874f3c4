//! Writes the metrics that only a broker with object storage has. A value that the broker does not know has no series.

use std::fmt;

use prometheus_client::metrics::MetricType;

use super::encode::{MetricsWriter, encode_counter};
use crate::backup::{BackupState, BackupStatus};
use crate::broker::RemoteStorage;
use crate::remote::{CopierStats, RequestKind, StoreStats};
use crate::topics::Topics;

pub(super) fn write_remote_storage(
    out: &mut MetricsWriter<'_>,
    remote: &RemoteStorage,
    topics: &Topics,
) -> fmt::Result {
    write_backup(out, &remote.backup.status())?;
    write_tiering(out, &remote.copier_stats, topics)?;
    write_store(out, remote.store.stats())
}

fn write_backup(out: &mut MetricsWriter<'_>, status: &BackupStatus) -> fmt::Result {
    let mut family = out.family("kbroker_backup_state", "1 for the state that the backup is in.", MetricType::Gauge)?;
    for name in BackupState::NAMES {
        family.encode_family(&[("state", name)])?.encode_gauge(&i64::from(name == status.state.name()))?;
    }

    if let Some(age) = status.age() {
        let help = "The store has everything that was acknowledged this long ago.";
        out.gauge("kbroker_backup_age_seconds", help, age.as_secs_f64())?;
    }
    out.counter(
        "kbroker_backup_uploaded_bytes",
        "Size of the objects that the backup has put.",
        status.uploaded_bytes,
    )?;
    out.counter("kbroker_backup_failures", "Backups that failed.", status.failures)
}

fn write_tiering(out: &mut MetricsWriter<'_>, stats: &CopierStats, topics: &Topics) -> fmt::Result {
    let mut lag_segments = 0;
    let mut lag_bytes = 0;
    for log in topics.logs() {
        let backlog = log.copy_backlog();
        lag_segments += backlog.segments;
        lag_bytes += backlog.bytes;
    }
    let help = "Closed segments of tiered topics that are not in the store yet.";
    out.gauge("kbroker_remote_copy_lag_segments", help, lag_segments as i64)?;
    out.gauge("kbroker_remote_copy_lag_bytes", "Size of the segments that wait to be copied.", lag_bytes as i64)?;

    out.counter("kbroker_remote_copied_segments", "Segments copied to the store.", stats.copied_segments.get())?;
    out.counter("kbroker_remote_copied_bytes", "Size of the copied segments.", stats.copied_bytes.get())?;
    out.counter("kbroker_remote_copy_failures", "Copies of segments that failed.", stats.failures.get())
}

fn write_store(out: &mut MetricsWriter<'_>, stats: &StoreStats) -> fmt::Result {
    let help = "Requests to the store, without their retries.";
    write_counter_by_kind(out, "kbroker_remote_requests", help, |kind| stats.requests(kind))?;
    let help = "Requests to the store that failed in spite of their retries.";
    write_counter_by_kind(out, "kbroker_remote_request_failures", help, |kind| stats.failures(kind))?;

    out.counter("kbroker_remote_uploaded_bytes", "Bytes written to the store.", stats.uploaded_bytes())?;
    out.counter("kbroker_remote_downloaded_bytes", "Bytes read from the store.", stats.downloaded_bytes())
}

fn write_counter_by_kind(
    out: &mut MetricsWriter<'_>,
    name: &str,
    help: &str,
    value_of: impl Fn(RequestKind) -> u64,
) -> fmt::Result {
    let mut family = out.family(name, help, MetricType::Counter)?;
    for kind in RequestKind::ALL {
        encode_counter(family.encode_family(&[("kind", kind.name())])?, value_of(kind))?;
    }
    Ok(())
}
