//! The control batch that ends a transaction in a partition, in Kafka's format.
//!
//! The batch has one record. Its key is a version and the result, each an `i16`. Its value is a version, an `i16`, and
//! the coordinator's epoch, an `i32`.

use super::{Batch, BatchBuilder, BatchHeader, Record, WorkClass};
use crate::protocol::ProducerId;

/// The version that starts both the key and the value.
const VERSION: [u8; 2] = 0_i16.to_be_bytes();

/// How a transaction ended. The numbers are Kafka's types of control records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnResult {
    Abort = 0,
    Commit = 1,
}

/// Ends a producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnMarker {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub result: TxnResult,
    /// On a single node the coordinator never moves, so the broker's own markers have epoch 0.
    pub coordinator_epoch: i32,
}

impl TxnResult {
    /// Converts the flag with which requests say whether to commit.
    pub fn from_committed(committed: bool) -> Self {
        if committed { Self::Commit } else { Self::Abort }
    }

    /// Reads a control record's key, of any version. Returns `None` for other types of control records.
    pub fn from_key(key: &[u8]) -> Option<Self> {
        let after_version = key.get(VERSION.len()..)?;
        let control_type = i16::from_be_bytes(*after_version.first_chunk()?);
        [Self::Abort, Self::Commit].into_iter().find(|result| *result as i16 == control_type)
    }
}

impl TxnMarker {
    /// Returns the control batch that stores this marker.
    pub fn to_batch(self, now_ms: i64) -> Batch<'static> {
        let key = [VERSION, (self.result as i16).to_be_bytes()];
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();

        let mut builder =
            BatchBuilder::new(now_ms).in_transaction(self.producer_id, self.producer_epoch).into_control_batch();
        builder.push(Some(key.as_flattened()), Some(&value));
        builder.finish()
    }

    fn from_record(header: &BatchHeader, record: Record<'_>) -> Option<Self> {
        let after_version = record.value?.get(VERSION.len()..)?;
        Some(Self {
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            result: TxnResult::from_key(record.key?)?,
            coordinator_epoch: i32::from_be_bytes(*after_version.first_chunk()?),
        })
    }
}

impl Batch<'_> {
    /// Returns the transaction marker that this batch stores, or `None` if it is another kind of batch.
    pub fn marker(&self) -> Option<TxnMarker> {
        if !self.header.has_flag(BatchHeader::CONTROL) {
            return None;
        }
        let mut marker = None;
        let mut records = self.records(WorkClass::Large).ok()?;
        while let Some(record) = records.next_record().ok()? {
            marker = TxnMarker::from_record(&self.header, record.head);
        }
        marker
    }
}
