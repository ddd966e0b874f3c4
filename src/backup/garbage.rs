//! Deletes the objects that no restore point within the retention needs. Nothing else deletes any.
//!
//! The *oldest needed snapshot* begins the chain that was current when the retention began. Everything that was made
//! for it or after it stays. An older object stays only if a remaining point refers to it. A writer never takes up an old
//! object again that it has once dropped, so it is enough to look at each writer's first remaining snapshot.

use std::collections::HashSet;
use std::time::Duration;

use super::catalog::list_snapshots;
use super::claim::Claim;
use super::keys::{DATA_DIR, INCREMENTS_DIR, SNAPSHOTS_DIR, parse_data_key};
use super::manifest::Manifest;
use super::{BackupError, RestorePoint};
use crate::log::ObjectId;
use crate::record::now_ms;
use crate::remote::{SEGMENTS_DIR, Store};

/// The objects that the remaining snapshots refer to.
#[derive(Default)]
struct NeededObjects {
    data: HashSet<ObjectId>,
    segments: HashSet<ObjectId>,
}

/// Deletes what is no longer needed. The writer of `claim` must have put its first snapshot. Returns the time of the
/// snapshot that has to leave the retention before more can be deleted, if there is one yet.
pub async fn collect_garbage(store: Store, claim: Claim, retention: Duration) -> Result<Option<i64>, BackupError> {
    let snapshots = list_snapshots(&store).await?;
    claim.check_is_newest(&store).await?;

    let now_ms = now_ms();
    let retention_start_ms = now_ms.saturating_sub_unsigned(retention.as_millis() as u64);
    let remaining = &snapshots[oldest_needed_index(&snapshots, retention_start_ms, now_ms)..];
    let Some(oldest) = remaining.first() else { return Ok(None) };
    let needed = find_needed_objects(&store, remaining).await?;

    // The manifests go first, so that an interruption leaves no point that lacks an object.
    for dir in [INCREMENTS_DIR, SNAPSHOTS_DIR] {
        delete_before(&store, dir, oldest, |key| RestorePoint::from_key(key).is_some()).await?;
    }
    let is_unneeded_data = |key: &str| parse_data_key(key).is_some_and(|id| !needed.data.contains(&id));
    delete_before(&store, DATA_DIR, oldest, is_unneeded_data).await?;
    let is_unneeded_segment = |key: &str| parse_segment_key(key).is_some_and(|id| !needed.segments.contains(&id));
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
    is_garbage: impl Fn(&str) -> bool,
) -> Result<(), BackupError> {
    let objects = store.list(dir, None, Some(&point.first_key_in(dir))).await?;
    let keys: Vec<_> = objects.into_iter().rev().map(|object| object.key).filter(|key| is_garbage(key)).collect();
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
}
