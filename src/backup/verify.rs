//! Reads a backup back, and finds out which of its points can be restored.

use std::collections::{BTreeMap, HashSet};

use futures_util::StreamExt;

use super::catalog::{check_has_snapshot, read_manifests};
use super::download::{ObjectPart, read_objects, span_of};
use super::image::BackupImage;
use super::keys::{DATA_DIR, data_key, parse_data_key};
use super::manifest::{Extent, Manifest};
use super::{BackupError, Catalog, RestorePoint};
use crate::log::ObjectId;
use crate::remote::{Store, verify_segment};

/// What reading the whole backup has shown.
#[derive(Default)]
pub struct Verification {
    /// The objects that are missing or damaged.
    pub faults: Vec<BackupError>,
    pub restorable_points: usize,
    /// The last point whose manifests, extents and tiered segments are all intact.
    pub latest_restorable: Option<RestorePoint>,
    pub data_objects: usize,
    pub tiered_segments: usize,
}

/// What checking one data object has shown.
struct ObjectCheck {
    id: ObjectId,
    read_bytes: u64,
    fault: Option<BackupError>,
    /// The positions of the extents that cannot be read.
    bad_positions: Vec<u32>,
}

struct Verifier<'a, F> {
    store: &'a Store,
    on_progress: F,
    checked_objects: HashSet<ObjectId>,
    checked_segments: HashSet<ObjectId>,
    /// The extents that cannot be read, each as its object and its position there.
    bad_extents: HashSet<(ObjectId, u32)>,
    bad_segments: HashSet<ObjectId>,
    result: Verification,
}

/// Reads every object that any restore point needs, once. `on_progress` gets the number of bytes that each step has read.
pub async fn verify(
    store: &Store,
    catalog: &Catalog,
    on_progress: impl FnMut(u64),
) -> Result<Verification, BackupError> {
    let mut verifier = Verifier {
        store,
        on_progress,
        checked_objects: HashSet::new(),
        checked_segments: HashSet::new(),
        bad_extents: HashSet::new(),
        bad_segments: HashSet::new(),
        result: Verification::default(),
    };
    let Some(newest) = catalog.find(None) else { return Ok(verifier.result) };
    for chain in catalog.chains_until(newest) {
        verifier.verify_chain(chain).await?;
    }

    verifier.result.data_objects = verifier.checked_objects.len();
    verifier.result.tiered_segments = verifier.checked_segments.len();
    Ok(verifier.result)
}

impl<F: FnMut(u64)> Verifier<'_, F> {
    async fn verify_chain(&mut self, chain: &[RestorePoint]) -> Result<(), BackupError> {
        // The image is `None` after a manifest that cannot be read.
        let mut image = self.record_fault(check_has_snapshot(chain))?.map(|()| BackupImage::default());

        let mut manifests = read_manifests(self.store, chain);
        for point in chain {
            let Some(manifest) = manifests.next().await else { break };
            let Some(manifest) = self.record_fault(manifest)? else {
                image = None;
                continue;
            };
            self.verify_new_objects(&manifest).await?;
            self.verify_new_segments(&manifest).await?;

            let Some(image) = &mut image else { continue };
            image.apply(manifest);
            if self.is_intact(image) {
                self.result.restorable_points += 1;
                self.result.latest_restorable = Some(*point);
            }
        }
        Ok(())
    }

    /// Turns the fault of an object into `None`. Any other error ends the verification.
    fn record_fault<T>(&mut self, result: Result<T, BackupError>) -> Result<Option<T>, BackupError> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_fault_of_object() => {
                self.result.faults.push(error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The first manifest that names an object has all the extents of it that any later one can have.
    async fn verify_new_objects(&mut self, manifest: &Manifest) -> Result<(), BackupError> {
        let mut new_objects: BTreeMap<ObjectId, Vec<Extent>> = BTreeMap::new();
        for extent in manifest.stored_extents().filter(|extent| !self.checked_objects.contains(&extent.object)) {
            new_objects.entry(extent.object).or_default().push(extent.clone());
        }
        self.checked_objects.extend(new_objects.keys());

        let store = self.store;
        let checks = new_objects.into_iter();
        let checks = checks.map(|(id, extents)| (span_of(extents.iter()), check_object(store.clone(), id, extents)));
        read_objects(checks, |check: ObjectCheck| {
            (self.on_progress)(check.read_bytes);
            self.bad_extents.extend(check.bad_positions.iter().map(|position| (check.id, *position)));
            self.result.faults.extend(check.fault);
        })
        .await
    }

    async fn verify_new_segments(&mut self, manifest: &Manifest) -> Result<(), BackupError> {
        for &id in &manifest.added_segments {
            if !self.checked_segments.insert(id) {
                continue;
            }
            match self.record_fault(verify_segment(self.store, id).await.map_err(BackupError::from))? {
                Some(read_bytes) => (self.on_progress)(read_bytes),
                None => {
                    self.bad_segments.insert(id);
                }
            }
        }
        Ok(())
    }

    fn is_intact(&self, image: &BackupImage) -> bool {
        let is_bad = |extent: &Extent| self.bad_extents.contains(&(extent.object, extent.position));
        let has_bad_extent = !self.bad_extents.is_empty() && image.stored_extents().any(is_bad);
        !has_bad_extent && !self.bad_segments.iter().any(|id| image.segments.contains(id))
    }
}

async fn check_object(store: Store, id: ObjectId, extents: Vec<Extent>) -> Result<ObjectCheck, BackupError> {
    let part = match ObjectPart::get(&store, id, extents.iter()).await {
        Ok(part) => part,
        Err(error) if error.is_fault_of_object() => {
            let bad_positions = extents.iter().map(|extent| extent.position).collect();
            return Ok(ObjectCheck { id, read_bytes: 0, fault: Some(error), bad_positions });
        }
        Err(error) => return Err(error),
    };

    let damaged = extents.iter().filter(|extent| part.batches_of(extent).is_none());
    let bad_positions: Vec<_> = damaged.map(|extent| extent.position).collect();
    Ok(ObjectCheck {
        id,
        read_bytes: extents.iter().map(|extent| u64::from(extent.size)).sum(),
        fault: (!bad_positions.is_empty()).then(|| BackupError::Damaged { key: data_key(id) }),
        bad_positions,
    })
}

/// Returns the last point before `failed` that does without the object of `fault`, and whose other objects are all
/// there. This reads manifests only, so a restore to that point may still find another object damaged.
pub async fn latest_restorable_before(
    store: &Store,
    catalog: &Catalog,
    failed: RestorePoint,
    fault: &BackupError,
) -> Result<Option<RestorePoint>, BackupError> {
    let objects = store.list(DATA_DIR, None, None).await?;
    let mut usable_objects: HashSet<_> = objects.iter().filter_map(|object| parse_data_key(&object.key)).collect();
    if let BackupError::Damaged { key } = fault
        && let Some(id) = parse_data_key(key)
    {
        usable_objects.remove(&id);
    }

    for chain in catalog.chains_until(failed).rev().filter(|chain| check_has_snapshot(chain).is_ok()) {
        let mut latest = None;
        let mut image = BackupImage::default();
        let mut manifests = read_manifests(store, chain);
        for point in chain.iter().filter(|point| **point != failed) {
            match manifests.next().await {
                Some(Ok(manifest)) => image.apply(manifest),
                Some(Err(error)) if !error.is_fault_of_object() => return Err(error),
                Some(Err(_)) | None => break,
            }
            if image.stored_extents().all(|extent| usable_objects.contains(&extent.object)) {
                latest = Some(*point);
            }
        }
        if latest.is_some() {
            return Ok(latest);
        }
    }
    Ok(None)
}
