//! Builds batches, either of the broker's own records or of records that are copied from another batch.

use super::compress::CANNOT_COMPRESS;
use super::view::Record;
use super::{Batch, BatchError, BatchHeader, Compression};
use crate::protocol::{Message, ProducerId};
use crate::settings::TopicSettings;

/// The encoded headers of a record that has none: only their count.
const NO_HEADERS: &[u8] = &[0];

/// A record for one of the broker's own compacted logs, in which the last record of each key counts.
#[derive(Clone, Debug)]
pub struct KeyValue {
    pub key: Vec<u8>,
    /// A tombstone has no value.
    pub value: Option<Vec<u8>>,
}

impl KeyValue {
    /// Encodes a key, and a value at the given version.
    pub fn new(key: &impl Message, value: &impl Message, version: i16) -> Self {
        Self { key: key.to_key(), value: Some(value.to_value(version)) }
    }

    /// Returns the record that deletes a key.
    pub fn tombstone(key: &impl Message) -> Self {
        Self { key: key.to_key(), value: None }
    }
}

/// Collects encoded records for one batch.
pub struct BatchBuilder {
    header: BatchHeader,
    records: Vec<u8>,
}

impl BatchBuilder {
    /// Starts a batch of new records, which all get this timestamp.
    pub fn new(timestamp: i64) -> Self {
        Self::with_header(BatchHeader { base_timestamp: timestamp, max_timestamp: timestamp, ..BatchHeader::EMPTY })
    }

    /// Starts a batch that holds these records, all with this timestamp.
    pub fn with_records(records: &[KeyValue], timestamp: i64) -> Self {
        let mut builder = Self::new(timestamp);
        for record in records {
            builder.push(Some(&record.key), record.value.as_deref());
        }
        builder
    }

    /// Starts a batch with the given header, for copied records that keep their offsets and timestamps.
    pub fn with_header(header: BatchHeader) -> Self {
        Self { header: BatchHeader { record_count: 0, ..header }, records: Vec::new() }
    }

    /// Makes the batch part of the producer's transaction. The batch has no sequence number, which only the broker's
    /// own batches may lack.
    pub fn in_transaction(mut self, producer_id: ProducerId, producer_epoch: i16) -> Self {
        self.header.producer_id = producer_id;
        self.header.producer_epoch = producer_epoch;
        self.header.attributes = BatchHeader::TRANSACTIONAL;
        self
    }

    /// Makes the batch a control batch, whose records are markers and not data.
    pub fn into_control_batch(mut self) -> Self {
        self.header.attributes |= BatchHeader::CONTROL;
        self
    }

    /// Adds a new record at the next offset.
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        let offset_delta = self.header.record_count;
        self.header.last_offset_delta = offset_delta;
        self.copy_record(Record { offset_delta, timestamp_delta: 0, key, value, headers: NO_HEADERS });
    }

    /// Adds a record with its deltas unchanged. The header's last offset and timestamps are not updated.
    pub fn copy_record(&mut self, record: Record<'_>) {
        record.write(&mut self.records);
        self.header.record_count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.header.record_count == 0
    }

    /// Returns the batch without compression.
    pub fn finish(mut self) -> Batch<'static> {
        self.header.set_codec(Compression::None);
        Batch::from_parts(self.header, self.records.into())
    }

    /// Returns the batch, compressed at the topic's level for the codec.
    pub fn compress(mut self, codec: Compression, settings: &TopicSettings) -> Result<Batch<'static>, BatchError> {
        self.header.set_codec(codec);
        let payload = codec.compress(self.records, settings).or(Err(CANNOT_COMPRESS))?;
        Ok(Batch::from_parts(self.header, payload.into()))
    }
}
