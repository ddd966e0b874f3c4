//! Makes batches: of the broker's own records, or of records taken from another batch.

use super::view::Record;
use super::{Batch, BatchError, BatchHeader, Compression};
use crate::protocol::{Message, ProducerId};
use crate::settings::TopicSettings;

/// A record of a log in which the last one for each key counts.
#[derive(Clone, Debug)]
pub struct KeyValue {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

impl KeyValue {
    pub fn new(key: &impl Message, value: &impl Message, version: i16) -> Self {
        Self { key: key.to_key(), value: Some(value.to_value(version)) }
    }

    pub fn tombstone(key: &impl Message) -> Self {
        Self { key: key.to_key(), value: None }
    }
}

pub struct BatchBuilder {
    header: BatchHeader,
    records: Vec<u8>,
}

impl BatchBuilder {
    /// For new records, all of this time.
    pub fn new(timestamp: i64) -> Self {
        Self::like(BatchHeader { base_timestamp: timestamp, max_timestamp: timestamp, ..BatchHeader::EMPTY })
    }

    pub fn of(entries: &[KeyValue], timestamp: i64) -> Self {
        let mut builder = Self::new(timestamp);
        entries.iter().for_each(|entry| builder.push(Some(&entry.key), entry.value.as_deref()));
        builder
    }

    /// For records that keep their place in a batch with this header.
    pub fn like(header: BatchHeader) -> Self {
        Self { header: BatchHeader { count: 0, ..header }, records: Vec::new() }
    }

    /// Makes the batch a part of the producer's transaction. It has no sequence number, as only the broker's can.
    pub fn in_transaction(mut self, producer_id: ProducerId, producer_epoch: i16, flags: i16) -> Self {
        self.header =
            BatchHeader { producer_id, producer_epoch, attributes: BatchHeader::TRANSACTIONAL | flags, ..self.header };
        self
    }

    /// Adds a record at the next offset.
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.header.last_offset_delta = self.header.count;
        self.copy(Record { offset_delta: self.header.count, timestamp_delta: 0, key, value, headers: &[0] });
    }

    pub fn copy(&mut self, record: Record<'_>) {
        record.write(&mut self.records);
        self.header.count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.header.count == 0
    }

    pub fn finish(mut self) -> Batch<'static> {
        self.header.set_codec(Compression::None);
        Batch::sealed(self.header, self.records.into())
    }

    pub fn compress(mut self, codec: Compression, settings: &TopicSettings) -> Result<Batch<'static>, BatchError> {
        self.header.set_codec(codec);
        let payload = codec.compress(self.records, settings).or(Err(BatchError::Invalid("it cannot be compressed")))?;
        Ok(Batch::sealed(self.header, payload.into()))
    }
}
