//! Deletes the objects that no restore point within the retention needs. Nothing else deletes any.
//!
//! The *oldest needed snapshot* begins the chain that was current when the retention began. Everything that was made
//! for it or after it stays. An older object stays only if a remaining point refers to it. A writer never takes up an old
//! object again that it has once dropped, so it is enough to look at each writer's first remaining snapshot.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::catalog::list_snapshots;
use super::claim::Claim;
use super::keys::{DATA_DIR, INCREMENTS_DIR, SNAPSHOTS_DIR, parse_data_key};
use super::manifest::Manifest;
use super::{BackupError, BackupSource, RestorePoint};
use crate::log::ObjectId;
use crate::record::now_ms;
use crate::remote::{SEGMENTS_DIR, Store};

const RETRY_MS: i64 = 60_000;

/// The time by which points expire. A system clock that is far ahead must not make the whole backup look expired.
///
/// This clock goes on from the newest point that the start found, and measures the time since then without the system
/// clock. Once the broker has run for the whole retention, the earlier points have expired whatever the date is, and the
/// clock catches up with the system's.
pub struct RetentionClock {
    started_at: Instant,
    started_at_ms: i64,
    /// How long before the start the newest point was made.
    lag_ms: i64,
}

impl RetentionClock {
    pub fn start(newest_point: Option<RestorePoint>) -> Self {
        let started_at_ms = now_ms();
        let lag_ms = newest_point.map_or(0, |point| started_at_ms.saturating_sub(point.time_ms).max(0));
        Self { started_at: Instant::now(), started_at_ms, lag_ms }
    }

    fn now_ms(&self, retention: Duration) -> i64 {
        let uptime = self.started_at.elapsed();
        let lag_ms = if uptime < retention { self.lag_ms } else { 0 };
        now_ms().min(self.started_at_ms + uptime.as_millis() as i64 - lag_ms)
    }
}

/// Decides when garbage is collected. A collection runs beside the backups, so that a long one delays none.
#[derive(Default)]
pub struct GarbageSchedule {
    has_run: bool,
    due_at_ms: Option<i64>,
    collection: JoinSet<Result<Option<i64>, BackupError>>,
}

impl GarbageSchedule {
    /// Takes note of a point that has just been made.
    pub fn add_point(&mut self, point: RestorePoint, retention: Duration) {
        if point.is_snapshot {
            self.run_by(expiry_of(point.time_ms, retention));
        }
    }

    /// This is called after each successful backup.
    pub fn run_if_due(&mut self, source: &BackupSource, claim: Claim, clock: &RetentionClock) {
        let now_ms = clock.now_ms(source.retention);
        if let Some(finished) = self.collection.try_join_next() {
            match finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
                Ok(Some(snapshot_ms)) => self.run_by(expiry_of(snapshot_ms, source.retention)),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("objects that the backup no longer needs stay for now: {error}");
                    self.run_by(now_ms + RETRY_MS);
                }
            }
        }

        let is_due = !self.has_run || self.due_at_ms.is_some_and(|due_at_ms| due_at_ms <= now_ms);
        if is_due && self.collection.is_empty() {
            self.has_run = true;
            self.due_at_ms = None;
            let retention_start_ms = now_ms.saturating_sub_unsigned(source.retention.as_millis() as u64);
            self.collection.spawn(collect_garbage(source.store.clone(), claim, retention_start_ms));
        }
    }

    fn run_by(&mut self, time_ms: i64) {
        self.due_at_ms = Some(self.due_at_ms.map_or(time_ms, |due_at_ms| due_at_ms.min(time_ms)));
    }
}

fn expiry_of(time_ms: i64, retention: Duration) -> i64 {
    time_ms.saturating_add_unsigned(retention.as_millis() as u64)
}

/// The objects that the remaining snapshots refer to.
#[derive(Default)]
struct NeededObjects {
    data: HashSet<ObjectId>,
    segments: HashSet<ObjectId>,
}

/// Deletes what is no longer needed. The writer of `claim` must have put its first snapshot. Returns the time of the
/// snapshot that has to leave the retention before more can be deleted, if there is one yet.
async fn collect_garbage(store: Store, claim: Claim, retention_start_ms: i64) -> Result<Option<i64>, BackupError> {
    let snapshots = list_snapshots(&store).await?;
    claim.check_is_newest(&store).await?;

    let remaining = &snapshots[oldest_needed_index(&snapshots, retention_start_ms, now_ms())..];
    let Some(oldest) = remaining.first() else { return Ok(None) };
    let NeededObjects { data, segments } = find_needed_objects(&store, remaining).await?;

    // The manifests go first, so that an interruption leaves no point that lacks an object.
    for dir in [INCREMENTS_DIR, SNAPSHOTS_DIR] {
        delete_before(&store, dir, oldest, |key| RestorePoint::from_key(key).is_some()).await?;
    }
    let is_unneeded_data = move |key: &str| parse_data_key(key).is_some_and(|id| !data.contains(&id));
    delete_before(&store, DATA_DIR, oldest, is_unneeded_data).await?;
    let is_unneeded_segment = move |key: &str| parse_segment_key(key).is_some_and(|id| !segments.contains(&id));
    delete_before(&store, SEGMENTS_DIR, oldest, is_unneeded_segment).await?;

    let claims = Claim::list(&store).await?;
    let old_claims = claims.iter().filter(|claim| claim.writer < oldest.writer);
    store.delete(old_claims.map(Claim::key).collect()).await?;

    let later_times = remaining.iter().skip(1).map(|snapshot| snapshot.time_ms);
    Ok(later_times.filter(|time_ms| *time_ms > retention_start_ms).min())
}

/// Returns the index of the oldest needed snapshot.
///
/// A time that lies in the future, or before that of an earlier snapshot, comes from a wrong clock and is passed over.
/// Otherwise one start of a machine that takes the year for 1970 would make all earlier points look expired.
fn oldest_needed_index(snapshots: &[RestorePoint], retention_start_ms: i64, now_ms: i64) -> usize {
    let mut oldest_index = 0;
    let mut latest_ms = i64::MIN;
    for (index, snapshot) in snapshots.iter().enumerate() {
        if !(latest_ms..=now_ms).contains(&snapshot.time_ms) {
            continue;
        }
        if snapshot.time_ms > retention_start_ms {
            break;
        }
        oldest_index = index;
        latest_ms = snapshot.time_ms;
    }
    oldest_index
}

async fn find_needed_objects(store: &Store, snapshots: &[RestorePoint]) -> Result<NeededObjects, BackupError> {
    let mut needed = NeededObjects::default();
    let mut last_read_writer = None;
    for (index, snapshot) in snapshots.iter().enumerate() {
        if last_read_writer == Some(snapshot.writer) {
            continue;
        }
        let manifest = match Manifest::get(store, snapshot).await {
            Ok(manifest) => manifest,
            // The chain of a damaged snapshot cannot be restored, so it needs nothing. But the writer builds on the last.
            Err(error) if error.is_fault_of_object() && index + 1 < snapshots.len() => continue,
            Err(error) => return Err(error),
        };
        needed.data.extend(manifest.stored_extents().map(|extent| extent.object));
        needed.segments.extend(manifest.added_segments.iter().chain(&manifest.pending_segments));
        last_read_writer = Some(snapshot.writer);
    }
    Ok(needed)
}

/// Deletes those objects in `dir` that were made before `point` and for which `is_garbage` holds, the newest first.
async fn delete_before(
    store: &Store,
    dir: &str,
    point: &RestorePoint,
    is_garbage: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Result<(), BackupError> {
    let objects = store.list_matching(dir, &point.first_key_in(dir), Arc::new(is_garbage)).await?;
    let keys: Vec<_> = objects.into_iter().rev().map(|object| object.key).collect();
    if !keys.is_empty() {
        tracing::debug!("deleting {} objects in {dir}/ that no restore point needs", keys.len());
    }
    Ok(store.delete(keys).await?)
}

/// Returns the id of the tiered segment that has an object with this key.
fn parse_segment_key(key: &str) -> Option<ObjectId> {
    let (id, _part) = key.strip_prefix(SEGMENTS_DIR)?.strip_prefix('/')?.rsplit_once('/')?;
    ObjectId::parse(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the index of the oldest needed snapshot, if the retention began at 100 and it is now 200.
    fn oldest_needed(times: &[i64]) -> usize {
        let snapshot = |&time_ms| RestorePoint { writer: Default::default(), sequence: 1, time_ms, is_snapshot: true };
        oldest_needed_index(&times.iter().map(snapshot).collect::<Vec<_>>(), 100, 200)
    }

    #[test]
    fn a_snapshot_from_a_clock_that_was_behind_expires_no_earlier_one() {
        assert_eq!(oldest_needed(&[80, 90, 150, 1, 190]), 1);
        assert_eq!(oldest_needed(&[80, 90, 1, 190]), 1);
        assert_eq!(oldest_needed(&[80, 1, 90, 190]), 2);
    }

    #[test]
    fn a_snapshot_from_a_clock_that_was_ahead_does_not_stop_the_collection() {
        assert_eq!(oldest_needed(&[70, 9000, 80, 90, 150]), 3);
    }

    #[test]
    fn a_start_long_after_the_newest_point_expires_nothing_until_it_has_run_for_the_retention() {
        let newest = RestorePoint { writer: Default::default(), sequence: 1, time_ms: 1000, is_snapshot: true };
        let clock = RetentionClock::start(Some(newest));
        let week = Duration::from_secs(7 * 24 * 3600);

        assert!(clock.now_ms(week) < 1000 + week.as_millis() as i64);
        assert!(clock.now_ms(Duration::ZERO) >= clock.started_at_ms);
    }
}
