//! What the backup holds at one restore point: the result of replaying the manifests of its chain.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest::{Extent, LogManifest, Manifest};
use crate::log::ObjectId;
use crate::protocol::{TopicIdPartition, owned};

#[derive(Default)]
pub struct BackupImage {
    pub cluster_id: String,
    /// Each log with all of its extents.
    pub logs: BTreeMap<TopicIdPartition, LogManifest>,
    pub segments: BTreeSet<ObjectId>,
}

impl BackupImage {
    /// Applies the next manifest of the chain.
    pub fn apply(&mut self, manifest: Manifest) {
        self.cluster_id = manifest.cluster_id.to_string();
        for removed in manifest.removed_logs {
            self.logs.remove(&TopicIdPartition::new(removed.topic_id, removed.partition));
        }
        for change in manifest.logs {
            self.apply_to_log(change);
        }

        for id in &manifest.removed_segments {
            self.segments.remove(id);
        }
        self.segments.extend(manifest.added_segments);
    }

    fn apply_to_log(&mut self, mut change: LogManifest) {
        let mut extents = self.logs.remove(&change.id()).map(|log| log.extents).unwrap_or_default();
        extents.truncate(extents.partition_point(|extent| extent.next_offset <= change.kept_until));
        extents.append(&mut change.extents);

        // A slice of the manifest would keep all of it in memory.
        let mut log = LogManifest { name: owned(&change.name), extents, ..change };
        log.drop_extents_before_start();
        self.logs.insert(log.id(), log);
    }

    /// Returns the extents that have an object.
    pub fn stored_extents(&self) -> impl Iterator<Item = &Extent> {
        self.logs.values().flat_map(LogManifest::stored_extents)
    }
}
