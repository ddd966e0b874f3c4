//! Chooses the extents that a snapshot uploads again, so that neither a restore nor the store grows with the backup's age.

use std::collections::{BTreeMap, HashMap};

use super::log_upload::LogUpload;
use super::manifest::Extent;
use crate::log::{LogAtCut, ObjectId};
use crate::protocol::TopicIdPartition;

/// Extents and objects below this size are merged.
const SMALL_BYTES: u32 = 1 << 20;

/// Turns the extents that should be uploaded again into holes.
pub fn consolidate(uploads: &mut BTreeMap<TopicIdPartition, LogUpload>, cut: &[LogAtCut]) {
    for log in cut {
        let Some(upload) = uploads.get_mut(&log.log.id()) else { continue };
        let was_compacted_since_upload = upload.compacted_until() != log.compacted_until;
        if was_compacted_since_upload {
            upload.start_afresh(log);
        } else {
            let mut should_merge = choose_extents_to_merge(upload.extents()).into_iter();
            upload.remove_extents(|_| should_merge.next() == Some(true));
        }
    }

    let mut live_bytes: HashMap<ObjectId, u32> = HashMap::new();
    for extent in uploads.values().flat_map(LogUpload::extents) {
        *live_bytes.entry(extent.object).or_default() += extent.size;
    }
    for upload in uploads.values_mut() {
        upload.remove_extents(|extent| {
            let is_mostly_dead = live_bytes[&extent.object] < extent.object_size / 2;
            extent.size > 0 && (is_mostly_dead || extent.object_size < SMALL_BYTES)
        });
    }
}

/// Returns for each extent whether it is merged with its neighbours.
///
/// In a run of small extents, the merge begins at the first one that is no larger than those after it together. A merge
/// thus at least doubles the size of every extent but the newest, so a slowly written partition is not uploaded again and
/// again, and its run stays short.
fn choose_extents_to_merge(extents: &[Extent]) -> Vec<bool> {
    let is_same_run = |previous: &Extent, next: &Extent| {
        previous.size < SMALL_BYTES && next.size < SMALL_BYTES && !next.starts_segment
    };

    let mut should_merge = Vec::with_capacity(extents.len());
    for run in extents.chunk_by(is_same_run) {
        let mut later_bytes: u64 = run.iter().map(|extent| u64::from(extent.size)).sum();
        let mut has_begun = false;
        for extent in run {
            later_bytes -= u64::from(extent.size);
            if later_bytes > 0 && u64::from(extent.size) <= later_bytes {
                has_begun = true;
            }
            should_merge.push(has_begun);
        }
    }
    should_merge
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(sizes: &[u32]) -> Vec<u32> {
        let extents: Vec<_> = sizes.iter().map(|&size| Extent { size, ..Extent::default() }).collect();
        let chosen = sizes.iter().zip(choose_extents_to_merge(&extents)).filter(|(_, should_merge)| *should_merge);
        chosen.map(|(size, _)| *size).collect()
    }

    #[test]
    fn an_extent_is_merged_once_the_later_ones_are_as_large() {
        assert_eq!(merged(&[100, 5, 3, 4, 1]), [5, 3, 4, 1]);
        assert_eq!(merged(&[100, 60, 40]), [100, 60, 40]);
        assert_eq!(merged(&[100, 40, 10]), [0; 0]);
    }

    #[test]
    fn a_large_extent_is_never_merged() {
        assert_eq!(merged(&[1, 1, SMALL_BYTES, SMALL_BYTES, 7]), [1, 1]);
    }
}
