//! The control batch that ends a transaction in a partition, laid out as Kafka's.

use super::{Batch, BatchBuilder, BatchHeader};
use crate::protocol::ProducerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnResult {
    Abort = 0,
    Commit = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnMarker {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub decision: TxnResult,
    /// On one node the coordinator never moves, so its own markers have 0.
    pub coordinator_epoch: i32,
}

impl TxnResult {
    pub fn of(commit: bool) -> Self {
        if commit { Self::Commit } else { Self::Abort }
    }

    /// A control record's key is a version and a type.
    pub fn from_key(key: &[u8]) -> Option<Self> {
        match key {
            [_, _, 0, kind @ (0 | 1), ..] => Some(Self::of(*kind == 1)),
            _ => None,
        }
    }
}

impl TxnMarker {
    pub fn to_batch(self, now_ms: i64) -> Batch<'static> {
        let mut builder =
            BatchBuilder::new(now_ms).in_transaction(self.producer_id, self.producer_epoch, BatchHeader::CONTROL);
        let version_and_epoch = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        builder.push(Some(&[0, 0, 0, self.decision as u8]), Some(&version_and_epoch));
        builder.finish()
    }
}

impl Batch<'_> {
    /// `None` unless the batch is a marker.
    pub fn marker(&self) -> Option<TxnMarker> {
        let (BatchHeader { producer_id, producer_epoch, .. }, mut marker) = (self.header, None);
        let parse = |key: &[u8], value: &[u8]| {
            let coordinator_epoch = i32::from_be_bytes(*value.get(2..)?.first_chunk()?);
            Some(TxnMarker { producer_id, producer_epoch, decision: TxnResult::from_key(key)?, coordinator_epoch })
        };
        if self.header.has(BatchHeader::CONTROL) {
            self.for_each(|record| marker = record.key.zip(record.value).and_then(|(key, value)| parse(key, value)))
                .ok()?;
        }
        marker
    }
}
