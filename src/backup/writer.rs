//! Makes one restore point after another, under one claim.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use bytes::BytesMut;
use tokio::task::{JoinSet, block_in_place};

use super::claim::Claim;
use super::consolidation::consolidate;
use super::image::BackupImage;
use super::keys::data_key;
use super::log_upload::LogUpload;
use super::manifest::{Manifest, RemovedLog};
use super::packer::{PackedObject, Packer};
use super::{BackupError, BackupSource, RestorePoint};
use crate::log::{LogAtCut, ObjectId};
use crate::metrics::Counter;
use crate::protocol::{Offset, TopicIdPartition};
use crate::record::now_ms;
use crate::remote::StoreError;

/// Each of these uploads holds a buffer of `MAX_OBJECT_BYTES`.
const MAX_CONCURRENT_UPLOADS: usize = 4;
/// A restore point is given up after this many cuts have been overtaken, one after the other.
const MAX_CUTS_PER_POINT: usize = 5;
/// A restore reads at most this many increments.
const MAX_INCREMENTS_PER_CHAIN: u64 = 360;
/// The increments of a chain add at most this many extents, or as many as its snapshot has if that is more.
const MIN_EXTENTS_PER_CHAIN: usize = 100_000;
/// Objects are deleted a chain at a time, so a chain spans at most this fraction of the retention.
const MIN_CHAINS_PER_RETENTION: u32 = 8;

/// What has happened since the last snapshot.
struct Chain {
    snapshot: RestorePoint,
    snapshot_extents: usize,
    added_extents: usize,
    /// The most bytes that any point of the chain has needed.
    peak_bytes: u64,
}

/// The outcome of a backup.
pub struct BackedUp {
    /// The store has everything that was acknowledged before this time.
    pub until_ms: i64,
    /// This is `None` if nothing had changed.
    pub new_point: Option<RestorePoint>,
}

pub struct Writer {
    pub claim: Claim,
    /// The id of the next data object. Its sequence number is that of the next restore point.
    next_object: ObjectId,
    logs: BTreeMap<TopicIdPartition, LogUpload>,
    /// The logs that were deleted since the last restore point.
    removed_logs: Vec<RemovedLog>,
    /// The tiered segments at the last restore point.
    segments: BTreeSet<ObjectId>,
    /// This is `None` if the next point has to be a snapshot.
    chain: Option<Chain>,
    /// Whether the extents that the next snapshot uploads again have been chosen.
    has_consolidated: bool,
}

impl Writer {
    /// Returns a writer that goes on from `image`, which the last writer has left.
    pub fn new(source: &BackupSource, claim: Claim, image: BackupImage) -> Self {
        let next_object = ObjectId { writer: claim.writer, sequence: 1, index: 0 };
        source.leases.grant(claim.writer, next_object.sequence);
        Self {
            claim,
            next_object,
            logs: image.logs.into_iter().map(|(id, log)| (id, LogUpload::inherit(log))).collect(),
            removed_logs: Vec::new(),
            segments: BTreeSet::new(),
            chain: None,
            has_consolidated: false,
        }
    }

    /// Has the next backup upload everything again.
    pub fn forget_uploads(&mut self) {
        self.logs.clear();
        self.chain = None;
    }

    /// Makes a restore point, unless nothing has changed since the last one.
    pub async fn back_up(&mut self, source: &BackupSource, uploaded_bytes: &Counter) -> Result<BackedUp, BackupError> {
        for _ in 0..MAX_CUTS_PER_POINT {
            // A segment that is committed between these two steps is then in both lists, and not in neither.
            let pending_segments = source.leases.pending_ids();
            let until_ms = now_ms();
            let cut = block_in_place(|| source.topics.take_cut());
            let mut time_ms = now_ms();

            let Some(mut packer) = block_in_place(|| self.plan(&cut, time_ms, source.retention)) else {
                return Ok(BackedUp { until_ms, new_point: None });
            };
            source.log_manager.wait_durable(source.log_manager.request_round()).await;
            self.upload(source, &mut packer, uploaded_bytes).await?;
            if packer.is_cut_overtaken {
                continue;
            }

            // A restore to a time before a deletion must not choose a point that lacks the deleted records.
            if packer.lacks_deleted_records {
                time_ms = now_ms();
            }
            let point = self.put_manifest(source, &cut, pending_segments, time_ms, uploaded_bytes).await?;
            return Ok(BackedUp { until_ms, new_point: Some(point) });
        }
        Err(BackupError::Overtaken)
    }

    /// Works out what the store lacks of the cut. Returns `None` if the last restore point is the same as the cut.
    fn plan(&mut self, cut: &[LogAtCut], time_ms: i64, retention: Duration) -> Option<Packer> {
        self.advance_to(cut);
        let has_changed = !self.removed_logs.is_empty() || self.logs.values().any(LogUpload::has_changed);
        if !has_changed && self.chain.is_some() {
            return None;
        }

        let needed_bytes = self.needed_bytes(cut);
        let sequence = self.next_object.sequence;
        self.chain.take_if(|chain| chain.is_snapshot_due(sequence, time_ms, needed_bytes, retention));
        if self.chain.is_none() && !self.has_consolidated {
            consolidate(&mut self.logs, cut);
            self.has_consolidated = true;
        }
        Some(Packer::new(&self.logs, cut))
    }

    fn advance_to(&mut self, cut: &[LogAtCut]) {
        // A partition that has never had a record needs no entry, since the metadata log describes it.
        let written_logs = || cut.iter().filter(|log| log.offsets.end > Offset(0));
        for log in written_logs() {
            self.logs.entry(log.log.id()).or_insert_with(|| LogUpload::new(&log.log)).advance_to(log);
        }

        if self.logs.len() > written_logs().count() {
            let live_ids: HashSet<_> = written_logs().map(|log| log.log.id()).collect();
            for (id, _) in self.logs.extract_if(.., |id, _| !live_ids.contains(id)) {
                self.removed_logs.push(RemovedLog { topic_id: id.topic_id, partition: id.partition });
            }
        }
    }

    /// Returns how many of the bytes in the store are part of the cut.
    fn needed_bytes(&self, cut: &[LogAtCut]) -> u64 {
        let extents = self.logs.values().flat_map(LogUpload::extents);
        let extent_bytes: u64 = extents.map(|extent| u64::from(extent.size)).sum();
        let remote_bytes: u64 = cut.iter().map(|log| log.remote_bytes).sum();
        extent_bytes + remote_bytes
    }

    /// Fills the holes. The next object is read from the disk while the earlier ones are on their way.
    async fn upload(
        &mut self,
        source: &BackupSource,
        packer: &mut Packer,
        uploaded_bytes: &Counter,
    ) -> Result<(), BackupError> {
        let mut uploads = JoinSet::<Result<PackedObject, StoreError>>::new();
        let mut spare_buffer = BytesMut::new();
        loop {
            if uploads.len() < MAX_CONCURRENT_UPLOADS && !packer.is_done() {
                let id = self.next_object;
                self.next_object.index += 1;
                let object = block_in_place(|| packer.pack(id, std::mem::take(&mut spare_buffer), &mut self.logs))?;

                let store = source.store.clone();
                uploads.spawn(async move {
                    if object.size > 0 {
                        store.put(&data_key(object.id), object.buffer.slice(..object.size)).await?;
                    }
                    Ok(object)
                });
                continue;
            }

            let Some(finished) = uploads.join_next().await else { return Ok(()) };
            let object = finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
            uploaded_bytes.add(object.size as u64);
            for (id, extent) in object.extents {
                if let Some(log) = self.logs.get_mut(&id) {
                    log.insert(extent);
                }
            }
            spare_buffer = object.buffer.try_into_mut().unwrap_or_default();
        }
    }

    async fn put_manifest(
        &mut self,
        source: &BackupSource,
        cut: &[LogAtCut],
        pending_segments: Vec<ObjectId>,
        time_ms: i64,
        uploaded_bytes: &Counter,
    ) -> Result<RestorePoint, BackupError> {
        // A put that fails may have taken effect. So its sequence number is not used again, and a snapshot follows it.
        let chain = self.chain.take();
        let ObjectId { writer, sequence, .. } = self.next_object;
        let point = RestorePoint { writer, sequence, time_ms, is_snapshot: chain.is_none() };
        self.next_object = ObjectId { writer, sequence: sequence + 1, index: 0 };
        source.leases.grant(writer, sequence + 1);

        let (bytes, extent_count) = block_in_place(|| {
            let manifest = self.take_manifest(cut, point.is_snapshot);
            let manifest = Manifest { cluster_id: source.cluster_id.clone(), pending_segments, ..manifest };
            (manifest.encode(), manifest.stored_extents().count())
        });
        let size = bytes.len();
        source.store.put(&point.key(), bytes).await?;
        uploaded_bytes.add(size as u64);

        let needed_bytes = self.needed_bytes(cut);
        self.has_consolidated = false;
        self.chain = Some(match chain {
            Some(chain) => Chain {
                added_extents: chain.added_extents + extent_count,
                peak_bytes: chain.peak_bytes.max(needed_bytes),
                ..chain
            },
            None => {
                Chain { snapshot: point, snapshot_extents: extent_count, added_extents: 0, peak_bytes: needed_bytes }
            }
        });
        Ok(point)
    }

    /// Returns the changes since the last restore point, or everything for a snapshot.
    fn take_manifest(&mut self, cut: &[LogAtCut], is_snapshot: bool) -> Manifest {
        if is_snapshot {
            self.removed_logs.clear();
            self.segments.clear();
        }
        let segments = cut.iter().flat_map(|log| &log.remote_segment_ids).copied().collect();
        let old_segments = std::mem::replace(&mut self.segments, segments);
        Manifest {
            logs: self.logs.values_mut().filter_map(|log| log.take_manifest(is_snapshot)).collect(),
            removed_logs: std::mem::take(&mut self.removed_logs),
            added_segments: self.segments.difference(&old_segments).copied().collect(),
            removed_segments: old_segments.difference(&self.segments).copied().collect(),
            ..Manifest::default()
        }
    }
}

impl Chain {
    fn is_snapshot_due(&self, sequence: u64, time_ms: i64, needed_bytes: u64, retention: Duration) -> bool {
        let age = Duration::from_millis(time_ms.abs_diff(self.snapshot.time_ms));
        // Only a later snapshot lets deleted records leave the store, and the broker may be idle from now on.
        let has_shrunk = needed_bytes < self.peak_bytes / 4 * 3;

        has_shrunk
            || age >= retention / MIN_CHAINS_PER_RETENTION
            || sequence - self.snapshot.sequence > MAX_INCREMENTS_PER_CHAIN
            || self.added_extents > self.snapshot_extents.max(MIN_EXTENTS_PER_CHAIN)
    }
}
