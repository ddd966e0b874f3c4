//! Gives out producer ids, and never the same one twice. Ids are reserved in blocks, so that few of them need a write.

use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};

use super::{MetadataLog, MetadataRecord};
use crate::blocking::{Blocking, BlockingPools};
use crate::log::LogError;
use crate::protocol::{LeaderEpoch, ProducerId};

/// One write to the metadata log reserves this many ids.
const BLOCK_SIZE: i64 = 1000;
/// A mirror's source may have given out ids that no copied batch has yet. They lie within this distance of the ids that
/// copied batches do have.
const SOURCE_ID_MARGIN: i64 = 1 << 32;
/// In a replica set, the ids of a leader begin at its epoch times this number.
const IDS_PER_EPOCH: i64 = 1 << 32;

/// The allocator of producer ids.
pub struct ProducerIds {
    metadata: MetadataLog,
    /// The ids that are reserved in the metadata log and not given out yet. The lock is held during a write.
    reserved: Mutex<Range<i64>>,
}

impl ProducerIds {
    /// Returns an allocator whose first id is `next`.
    pub fn new(metadata: MetadataLog, next: ProducerId) -> Self {
        Self { metadata, reserved: Mutex::new(next.0..next.0) }
    }

    /// Returns the id from which on none has been reserved.
    pub fn first_unreserved(&self) -> ProducerId {
        ProducerId(self.reserved.lock().end)
    }

    /// Makes all later ids at least `next`, which the metadata log has stored. A lower `next` changes nothing.
    pub fn apply(&self, next: ProducerId) {
        let mut reserved = self.reserved.lock();
        if next.0 > reserved.end {
            *reserved = next.0..next.0;
        }
    }

    /// Drops the reserved ids, and makes all later ids differ from those of the leaders before `epoch`, even if this
    /// node has missed their reservations. This blocks on the disk.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) -> Result<(), LogError> {
        let mut reserved = self.reserved.lock();
        let next = first_id_of_epoch(epoch, reserved.end);
        self.metadata.commit_from_reserve([MetadataRecord::ProducerIdsBelow(ProducerId(next))])?;
        *reserved = next..next;
        Ok(())
    }

    /// Makes all later ids lie far above `source_id`, which another cluster gave out. This blocks on the disk.
    pub fn skip_past(&self, source_id: ProducerId) -> Result<(), LogError> {
        let mut reserved = self.reserved.lock();
        // The cap leaves room for the sums below.
        let lowest_safe_id = source_id.0.min(i64::MAX / 2) + SOURCE_ID_MARGIN;
        if reserved.start >= lowest_safe_id {
            return Ok(());
        }

        // The distance is random, since the source may itself have been a mirror and have skipped ahead like this.
        let next = lowest_safe_id + fastrand::i64(SOURCE_ID_MARGIN / 2..SOURCE_ID_MARGIN);
        self.metadata.commit([MetadataRecord::ProducerIdsBelow(ProducerId(next))])?;
        *reserved = next..next;
        Ok(())
    }

    /// Returns an id that was never given out before.
    pub async fn allocate(&self, pools: &BlockingPools) -> Result<ProducerId, LogError> {
        pools.metadata.try_inline_then_run(|blocking| self.take_next(blocking)).await
    }

    fn take_next(&self, blocking: Blocking) -> Result<ProducerId, LogError> {
        let mut reserved = self.lock_reserved(blocking)?;
        if reserved.is_empty() {
            if matches!(blocking, Blocking::Forbidden) {
                return Err(LogError::WouldBlock);
            }
            let block_end = reserved.end + BLOCK_SIZE;
            self.metadata.commit([MetadataRecord::ProducerIdsBelow(ProducerId(block_end))])?;
            reserved.end = block_end;
        }

        let id = ProducerId(reserved.start);
        reserved.start += 1;
        Ok(id)
    }

    /// Locks the reserved ids. An async worker does not wait for the lock, because its holder may be writing.
    fn lock_reserved(&self, blocking: Blocking) -> Result<MutexGuard<'_, Range<i64>>, LogError> {
        match blocking {
            Blocking::Forbidden => self.reserved.try_lock().ok_or(LogError::WouldBlock),
            Blocking::Allowed => Ok(self.reserved.lock()),
        }
    }
}

/// Returns the first id that the leader of `epoch` gives out.
fn first_id_of_epoch(epoch: LeaderEpoch, first_unreserved: i64) -> i64 {
    let start_of_epoch = i64::from(epoch.0) * IDS_PER_EPOCH;
    if first_unreserved <= start_of_epoch {
        return start_of_epoch;
    }

    // The ids are ahead of the epochs, as they can be after a mirror's takeover. An earlier leader may have skipped
    // ahead from the same id, so the distance is random. Near the end of the range, the ids that are left are kept.
    if first_unreserved > i64::MAX - 2 * IDS_PER_EPOCH {
        return first_unreserved;
    }
    first_unreserved + fastrand::i64(IDS_PER_EPOCH / 2..IDS_PER_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_begins_above_all_earlier_ids() {
        assert_eq!(first_id_of_epoch(LeaderEpoch(3), (2 << 32) + 1000), 3 << 32);
        assert!(first_id_of_epoch(LeaderEpoch(3), 1 << 62) >= (1 << 62) + (1 << 31));

        let start_of_last_epoch = first_id_of_epoch(LeaderEpoch(i32::MAX), 0);
        assert_eq!(start_of_last_epoch, i64::from(i32::MAX) << 32);
        assert_eq!(first_id_of_epoch(LeaderEpoch(i32::MAX), start_of_last_epoch + 5), start_of_last_epoch + 5);
    }
}
