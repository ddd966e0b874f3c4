//! Gives out producer ids, none twice. They are reserved in blocks, so that few need a write.

use std::ops::Range;

use parking_lot::Mutex;

use super::{MetadataLog, MetadataRecord};
use crate::blocking::{Blocking, BlockingPools};
use crate::log::LogError;
use crate::protocol::ProducerId;

const BLOCK: i64 = 1000;
/// The ids that a source has given out and that no copied batch has yet lie within this of those that one has.
const CLEARANCE: i64 = 1 << 32;

pub struct ProducerIds {
    metadata: MetadataLog,
    reserved: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub fn new(metadata: MetadataLog, next: ProducerId) -> Self {
        Self { metadata, reserved: Mutex::new(next.0..next.0) }
    }

    /// From now on, all ids lie far above this one of another cluster. Blocks.
    pub fn stay_clear_of(&self, other: ProducerId) -> Result<(), LogError> {
        let (mut reserved, least) = (self.reserved.lock(), other.0.min(i64::MAX / 2) + CLEARANCE);
        if reserved.start < least {
            // At random, since the source may itself have been a mirror.
            let next = least + fastrand::i64(CLEARANCE / 2..CLEARANCE);
            self.metadata.commit([MetadataRecord::ProducerIdsBelow(ProducerId(next))])?;
            *reserved = next..next;
        }
        Ok(())
    }

    /// Returns an id that was never given out before.
    pub async fn allocate(&self, pools: &BlockingPools) -> Result<ProducerId, LogError> {
        pools.metadata.attempt(|blocking| self.next(blocking)).await
    }

    fn next(&self, on: Blocking) -> Result<ProducerId, LogError> {
        // The lock is held during a write, which a worker must not wait for.
        let mut reserved = match on {
            Blocking::Forbidden => {
                self.reserved.try_lock().filter(|reserved| !reserved.is_empty()).ok_or(LogError::WouldBlock)?
            }
            Blocking::Allowed => self.reserved.lock(),
        };
        if reserved.is_empty() {
            self.metadata.commit([MetadataRecord::ProducerIdsBelow(ProducerId(reserved.end + BLOCK))])?;
            reserved.end += BLOCK;
        }
        reserved.start += 1;
        Ok(ProducerId(reserved.start - 1))
    }
}
