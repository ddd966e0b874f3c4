//! Lists the restore points in a store, and reads their manifests.

use futures_util::{Stream, StreamExt, stream};

use super::image::BackupImage;
use super::keys::{INCREMENTS_DIR, SNAPSHOTS_DIR};
use super::manifest::Manifest;
use super::{BackupError, RestorePoint};
use crate::remote::Store;

const CONCURRENT_MANIFEST_READS: usize = 8;

/// Restore points, in the order in which they were made.
pub struct Catalog {
    points: Vec<RestorePoint>,
}

impl Catalog {
    /// Lists all restore points.
    pub async fn list(store: &Store) -> Result<Self, BackupError> {
        // A running broker may add a chain meanwhile. In this order, every listed increment has its snapshot listed.
        let mut points = list_points(store, INCREMENTS_DIR, None).await?;
        points.extend(list_snapshots(store).await?);
        points.sort_unstable();
        Ok(Self { points })
    }

    /// Lists the newest snapshot and the points after it.
    pub(super) async fn list_newest(store: &Store) -> Result<Self, BackupError> {
        let snapshot = list_snapshots(store).await?.pop();
        let after = snapshot.map(|snapshot| snapshot.first_key_in(INCREMENTS_DIR));
        let mut points = Vec::from_iter(snapshot);
        points.extend(list_points(store, INCREMENTS_DIR, after.as_deref()).await?);
        Ok(Self { points })
    }

    pub fn points(&self) -> &[RestorePoint] {
        &self.points
    }

    /// Returns the point with the latest time up to `at_ms`, or the one that was made last. Going by the time keeps a
    /// point from a clock that was far behind from hiding all earlier ones.
    pub fn find(&self, at_ms: Option<i64>) -> Option<RestorePoint> {
        let Some(at_ms) = at_ms else { return self.points.last().copied() };
        self.points.iter().filter(|point| point.time_ms <= at_ms).max_by_key(|point| point.time_ms).copied()
    }

    pub fn find_by_key(&self, key: &str) -> Option<RestorePoint> {
        RestorePoint::from_key(key).filter(|point| self.points.binary_search(point).is_ok())
    }

    /// Returns the points up to `last`, divided wherever a snapshot begins or a manifest is missing.
    pub(super) fn chains_until(&self, last: RestorePoint) -> impl DoubleEndedIterator<Item = &[RestorePoint]> {
        let count = self.points.partition_point(|point| *point <= last);
        self.points[..count].chunk_by(|previous, next| next.continues(previous))
    }

    /// Returns what the backup holds at this point.
    pub(super) async fn load_image(&self, store: &Store, point: RestorePoint) -> Result<BackupImage, BackupError> {
        let chain = self.chains_until(point).next_back().filter(|chain| chain.last() == Some(&point));
        let chain = chain.ok_or_else(|| BackupError::Missing { key: point.key() })?;
        check_has_snapshot(chain)?;

        let mut image = BackupImage::default();
        let mut manifests = read_manifests(store, chain);
        while let Some(manifest) = manifests.next().await {
            image.apply(manifest?);
        }
        Ok(image)
    }
}

/// Fails if the chain begins with an increment, because the manifest before that is missing.
pub fn check_has_snapshot(chain: &[RestorePoint]) -> Result<(), BackupError> {
    let Some(first) = chain.first().filter(|first| !first.is_snapshot) else { return Ok(()) };
    // Only the manifest's own key tells its kind and its time.
    let missing = RestorePoint { sequence: first.sequence.saturating_sub(1), ..*first };
    let dirs = format!("{{{SNAPSHOTS_DIR},{INCREMENTS_DIR}}}");
    Err(BackupError::Missing { key: format!("{}-*", missing.first_key_in(&dirs)) })
}

/// Reads the manifests of these points, several at a time, and yields them in order.
pub fn read_manifests(
    store: &Store,
    points: &[RestorePoint],
) -> impl Stream<Item = Result<Manifest, BackupError>> + Unpin + Send + use<> {
    let store = store.clone();
    let read = move |point: RestorePoint| {
        let store = store.clone();
        async move { Manifest::get(&store, &point).await }
    };
    stream::iter(points.to_vec()).map(read).buffered(CONCURRENT_MANIFEST_READS)
}

pub async fn list_snapshots(store: &Store) -> Result<Vec<RestorePoint>, BackupError> {
    list_points(store, SNAPSHOTS_DIR, None).await
}

async fn list_points(store: &Store, dir: &str, after: Option<&str>) -> Result<Vec<RestorePoint>, BackupError> {
    let objects = store.list(dir, after, None).await?;
    Ok(objects.iter().filter_map(|object| RestorePoint::from_key(&object.key)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_from_a_clock_that_was_behind_hides_no_earlier_one() {
        let point =
            |(sequence, time_ms)| RestorePoint { writer: Default::default(), sequence, time_ms, is_snapshot: true };
        let catalog = Catalog { points: (1..).zip([100, 200, 200, 300, 1]).map(point).collect() };

        assert_eq!(catalog.find(Some(250)).unwrap().sequence, 3);
        assert_eq!(catalog.find(None).unwrap().sequence, 5);
    }
}
