//! The format of a manifest: the CRC-32C of the rest, then a version and a `Manifest`.
//!
//! Fields are stored by position, so their order must not change.

use std::ops::Range;

use bytes::Bytes;

use super::{BackupError, RestorePoint};
use crate::log::{ObjectId, encode_with_crc};
use crate::protocol::TopicIdPartition;
use crate::protocol::schema::*;
use crate::remote::Store;

const VERSION: i16 = 0;

messages! {
    /// The changes since the previous restore point. A snapshot has the changes since an empty backup.
    pub message Manifest [0..=0] flexible[0..] {
        cluster_id: Str [0..];
        logs: Vec<LogManifest> [0..];
        removed_logs: Vec<RemovedLog> [0..];
        /// The tiered segments that the metadata log has gained and lost.
        added_segments: Vec<ObjectId> [0..];
        removed_segments: Vec<ObjectId> [0..];
        /// The tiered segments that were being uploaded. A later point may add them.
        pending_segments: Vec<ObjectId> [0..];
    }
    pub struct LogManifest {
        topic_id: Uuid [0..];
        partition: i32 [0..];
        /// The name of the log's directory.
        name: Str [0..];
        /// The extents cover these offsets. The first one may begin earlier.
        start_offset: Offset [0..];
        end_offset: Offset [0..];
        /// How far the log had been compacted when it was last uploaded from its start.
        compacted_until: Offset [0..];
        /// Whether any extent lacks records, which compaction has dropped or the disk has lost.
        has_gaps: bool [0..];
        /// The log keeps the extents of the previous point that end by this offset, and `extents` follow them.
        kept_until: Offset [0..];
        extents: Vec<Extent> [0..];
    }
    /// Consecutive batches of one segment, in a data object.
    pub struct Extent {
        base_offset: Offset [0..];
        next_offset: Offset [0..];
        /// The leader epoch of the last offset. It shows whether a log still has the history that was uploaded.
        last_epoch: LeaderEpoch [0..];
        starts_segment: bool [0..];
        object: ObjectId [0..];
        object_size: u32 [0..];
        position: u32 [0..];
        /// An extent of size 0 covers offsets that compaction has left without a batch, and has no object.
        size: u32 [0..];
        crc: u32 [0..];
    }
    pub struct RemovedLog {
        topic_id: Uuid [0..];
        partition: i32 [0..];
    }
}

impl Manifest {
    pub async fn get(store: &Store, point: &RestorePoint) -> Result<Self, BackupError> {
        let key = point.key();
        let bytes = store.get(&key).await.map_err(|error| BackupError::of_object(&key, error))?;

        let checked = bytes.split_first_chunk().filter(|(crc, body)| crc32c::crc32c(body) == u32::from_be_bytes(**crc));
        let Some((version, body)) = checked.and_then(|(_, body)| Some((body.first_chunk()?, body))) else {
            return Err(BackupError::Damaged { key });
        };
        if i16::from_be_bytes(*version) > VERSION {
            return Err(BackupError::NewerFormat { key });
        }
        Self::from_value(body).ok_or(BackupError::Damaged { key })
    }

    pub fn encode(&self) -> Bytes {
        encode_with_crc(self, VERSION).into()
    }

    /// Returns the extents that have an object.
    pub fn stored_extents(&self) -> impl Iterator<Item = &Extent> {
        self.logs.iter().flat_map(LogManifest::stored_extents)
    }
}

impl LogManifest {
    pub fn id(&self) -> TopicIdPartition {
        TopicIdPartition::new(self.topic_id, self.partition)
    }

    /// Returns the extents that have an object.
    pub fn stored_extents(&self) -> impl Iterator<Item = &Extent> {
        self.extents.iter().filter(|extent| extent.size > 0)
    }

    pub fn drop_extents_before_start(&mut self) {
        let count = self.extents.partition_point(|extent| extent.next_offset <= self.start_offset);
        self.extents.drain(..count);
    }
}

impl Extent {
    /// Returns where the extent lies in its object.
    pub fn bytes(&self) -> Range<u64> {
        u64::from(self.position)..u64::from(self.position) + u64::from(self.size)
    }

    /// Returns the extent's batches, if `part` holds them intact. `part` begins at `part_start` in the object.
    pub fn find_in<'a>(&self, part: &'a [u8], part_start: u64) -> Option<&'a [u8]> {
        let Range { start, end } = self.bytes();
        let batches = part.get((start - part_start) as usize..(end - part_start) as usize)?;
        (crc32c::crc32c(batches) == self.crc).then_some(batches)
    }
}
