//! Copies the leader's metadata.
//!
//! The metadata log has no epochs and drops its tombstones at once, so a standby that was away cannot continue it.
//! Each session therefore starts with the leader's whole log, and the standby makes its own metadata equal to that.
//! Later batches are applied as changes.

use super::batches::parse_batches;
use super::session::FollowError;
use crate::log::visit_keyed_records;
use crate::metadata::{MetadataImage, MetadataRecord};
use crate::protocol::{Offset, TopicIdPartition};
use crate::record::has_every_offset;
use crate::replication::ReplicatedBroker;
use crate::replication::messages::LogChunk;
use crate::topics::Topics;

pub struct MetadataCopy {
    /// The leader's metadata as far as it has arrived. This is `None` once all of it has been applied.
    image: Option<MetadataImage>,
    /// The generation of the first chunk.
    first_generation: Option<u32>,
    /// The offset in the leader's log at which the next chunk continues.
    next_offset: Offset,
}

impl MetadataCopy {
    pub fn new() -> Self {
        Self { image: Some(MetadataImage::default()), first_generation: None, next_offset: Offset(0) }
    }

    /// Returns whether this node has the metadata that the leader had at the start of the session.
    pub fn is_complete(&self) -> bool {
        self.image.is_none()
    }

    /// Takes in a chunk. Returns the offsets given to DeleteRecords, which can be applied only once the partitions have
    /// been copied that far. This blocks on the disk.
    pub fn copy(
        &mut self,
        chunk: LogChunk,
        broker: &impl ReplicatedBroker,
    ) -> Result<Vec<(TopicIdPartition, Offset)>, FollowError> {
        let bytes = chunk.records.into_bytes()?;
        let batches = parse_batches(&bytes)?;

        // A compaction between two chunks may have dropped the tombstone of a record that was already copied.
        let was_compacted_meanwhile = *self.first_generation.get_or_insert(chunk.generation) != chunk.generation;
        if was_compacted_meanwhile && !has_every_offset(&batches, self.next_offset..chunk.next_offset) {
            return Err(FollowError::MetadataCompacted);
        }
        self.next_offset = chunk.next_offset;

        let mut records = Vec::new();
        for batch in &batches {
            let decoded = visit_keyed_records(batch, |key, value| {
                records.push(MetadataRecord::decode(key, value)?);
                Some(())
            });
            decoded.ok_or(FollowError::UnreadableMetadata)?;
        }

        if let Some(image) = &mut self.image {
            for record in records {
                image.apply(record);
            }
            return Ok(Vec::new());
        }

        let mut log_starts = Vec::new();
        for record in &records {
            if let MetadataRecord::LogStart(partition, Some(offset)) = record {
                log_starts.push((*partition, *offset));
            }
        }
        broker.follow_metadata(records)?;
        Ok(log_starts)
    }

    /// Returns whether the leader's metadata has a partition that this node does not have.
    pub fn has_partitions_unknown_to(&self, topics: &Topics) -> bool {
        let Some(image) = &self.image else { return false };
        image.topics.iter().filter(|(_, value)| !value.deleted).any(|(id, value)| {
            let own_partitions = topics.get_by_id(*id).map_or(0, |topic| topic.partitions.len());
            own_partitions < value.partitions as usize
        })
    }

    /// Makes this node's metadata equal to the leader's, all of which has arrived. Returns the offsets given to
    /// DeleteRecords, as `copy` does, since the leader may not have applied the last of them yet. This blocks on the disk.
    pub fn complete(&mut self, broker: &impl ReplicatedBroker) -> Result<Vec<(TopicIdPartition, Offset)>, FollowError> {
        let Some(mut image) = self.image.take() else { return Ok(Vec::new()) };
        let log_starts = image.log_starts.drain().collect();
        broker.replace_metadata(image)?;
        Ok(log_starts)
    }
}
